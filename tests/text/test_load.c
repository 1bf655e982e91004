#include "fixture.h"

#include <string.h>

static void tokens_are_found_by_id_and_by_spelling(void **state) {
    write_bpe("`added_tokens`: [{`id`: 256, `content`: `he`}, {`id`: 265, `content`: `<s>`}]", "");
    const tg_tokenizer *t = load(*state, scratch_path("."));
    assert_int_equal(tg_tokenizer_size(t), FIRST_ADDED + 1);
    assert_int_equal(tg_token_id(t, "<s>"), FIRST_ADDED);
    assert_int_equal(tg_token_id(t, "he"), HE);
    assert_int_equal(tg_token_id(t, "hel"), -1);
    assert_string_equal(tg_token_text(t, SPACE_HELLO), "Ġhello");
    assert_null(tg_token_text(t, -1));
    assert_null(tg_token_text(t, FIRST_ADDED + 1));
    assert_int_equal(tg_token_id(NULL, "he"), -1);

    t = load(*state, write_json("\xEF\xBB\xBF{`model`: {`vocab`: {`a`: 5}, `merges`: []}}"));
    assert_int_equal(tg_tokenizer_size(t), 6);
    assert_null(tg_token_text(t, 4));
}

static void what_is_not_implemented_is_named(void **state) {
    static const char *const cases[][3] = {
        {"`normalizer`: {`type`: `Nmt`}", "", "normalizer: the type \"Nmt\""},
        {"`pre_tokenizer`: {`type`: `Sequence`, `pretokenizers`: [{`type`: `FixedLength`}]}", "",
         "pre_tokenizer: the type \"FixedLength\""},
        {"`pre_tokenizer`: {`type`: `Sequence`, `pretokenizers`: [{`type`: "
         "`ByteLevel`}, " THEN_BYTES,
         "", "ByteLevel: a second one"},
        {"`post_processor`: {`type`: `Future`}", "", "post_processor: the type \"Future\""},
        {"`decoder`: {`type`: `CTC`}", "", "decoder: the type \"CTC\""},
        {"`decoder`: {`type`: `ByteLevel`, `trim`: true}", "", "ByteLevel: the field \"trim\""},
        {"`decoder`: {`type`: `Sequence`, `decoders`: [{`type`: `ByteLevel`}, {`type`: "
         "`WordPiece`}]}",
         "", "this decoder after ByteLevel"},
        {"`added_tokens`: [{`content`: `a`, `weight`: 1}]", "", "item 0: the field \"weight\""},
        {"`extras`: 1", "", "the field \"extras\""},
        {"`version`: `2.0`", "", "the version \"2.0\""},
        {BYTE_LEVEL, "`type`: `WordLevel`,", "model: the type \"WordLevel\""},
        {BYTE_LEVEL, "`dropout`: 0.1,", "dropout"},
        {BYTE_LEVEL, "`end_of_word_suffix`: `</w>`,", "end_of_word_suffix"},
        {BYTE_LEVEL, "`continuing_subword_prefix`: `##`,", "continuing_subword_prefix"},
        {SPLIT("a", "Sideways"), "", "the behavior \"Sideways\""},
        {SPLIT("a\\\\h+", "Isolated"), "", "at \"\\h+\""},
        {SPLIT("a{1,2}+", "Isolated"), "", "at \"{1,2}+\""},
        {SPLIT("[a&&b]", "Isolated"), "", "at \"&&b]\""},
        {SPLIT("(?m).", "Isolated"), "", "at \"(?m).\""},
        {SPLIT("a\\\\", "Isolated"), "", "at \"\\\""},
        {SPLIT("(a", "Isolated"), "", "in the regular expression \"(a\""},
        {"`post_processor`: {`type`: `TemplateProcessing`, `single`: [], `special_tokens`: {}}", "",
         "0 copies of the text"},
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        assert_refused(state, write_bpe(cases[i][0], cases[i][1]), TG_ERROR_UNSUPPORTED,
                       cases[i][2]);
}

static void broken_files_are_refused(void **state) {
    static const char *const files[][2] = {
        {"{`model`: {`vocab`: {", "not valid JSON"},
        {"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"},
        {"{`model_max_length`: 512}", "not a tokenizer.json"},
        {"{`model`: {`merges`: []}}", "\"vocab\" is missing"},
        {"{`model`: {`vocab`: {`a`: `b`}, `merges`: []}}", "the id of \"a\""},
        {"{`model`: {`vocab`: {`a`: -1}, `merges`: []}}", "the id -1"},
        {"{`model`: {`vocab`: {`a`: 0, `b`: 0}, `merges`: []}}", "share the id 0"},
        {"{`model`: {`vocab`: {`a`: 0}, `merges`: [`a a`]}}", "merge 0: the token \"aa\""},
        {"{`model`: {`vocab`: {`a`: 0}, `merges`: [`a bcd`]}}", "the token \"bcd\""},
        {"{`model`: {`vocab`: {`a`: 0}, `merges`: [`a`]}}", "expected two tokens"},
        {"{`model`: {`vocab`: {`a`: 0}, `merges`: [[`a`, 1]]}}", "expected two tokens"},
        {"{`model`: {`vocab`: {}, `max_input_chars_per_word`: 9}}", "the token \"[UNK]\""},
    };
    for (size_t i = 0; i < COUNT(files); i++)
        assert_refused(state, write_json(files[i][0]), TG_ERROR_FORMAT, files[i][1]);
    static const char *const stages[][2] = {
        {"`normalizer`: 1", "normalizer: \"type\" is missing"},
        {"`pre_tokenizer`: {`type`: `Split`}", "\"pattern\" is missing"},
        {"`pre_tokenizer`: {`type`: `ByteLevel`, `use_regex`: 1}", "must be true or false"},
        {"`added_tokens`: [{`id`: 1}]", "\"content\" is missing"},
        {"`post_processor`: {`type`: `BertProcessing`, `cls`: [`x`, 999]}", "cls: expected the id"},
    };
    for (size_t i = 0; i < COUNT(stages); i++)
        assert_refused(state, write_bpe(stages[i][0], ""), TG_ERROR_FORMAT, stages[i][1]);
    assert_refused(state, scratch_path("absent.json"), TG_ERROR_NOT_FOUND, "cannot open");
}

#define FOUR(text) text text text text
#define NEST(inner) "{`type`: `Sequence`, `normalizers`: [" inner "]}"

static void limits_are_kept(void **state) {
    assert_refused(state, write_json("{`model`: {`vocab`: {`a`: 4000000000}, `merges`: []}}"),
                   TG_ERROR_LIMIT, "the id 4000000000");
    assert_refused(
        state,
        write_bpe("`normalizer`: " NEST(FOUR(FOUR("{`type`: `NFC`},")) "{`type`: `NFC`}"), ""),
        TG_ERROR_LIMIT, "more than 16 steps");
    assert_refused(
        state,
        write_bpe("`normalizer`: " NEST(NEST(NEST(NEST(NEST(NEST(NEST(NEST(NEST(""))))))))), ""),
        TG_ERROR_LIMIT, "more than 8 deep");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(tokens_are_found_by_id_and_by_spelling),
        arena_test(what_is_not_implemented_is_named),
        arena_test(broken_files_are_refused),
        arena_test(limits_are_kept),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
