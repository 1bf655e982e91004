#include "fixture.h"

#include <string.h>

static const tg_encode_options parse_special = {.parse_special = true};

static void pairs_merge_by_rank_then_from_the_left(void **state) {
    const tg_tokenizer *t = load(*state, write_bpe(BYTE_LEVEL, ""));
    /* The second pass meets what the first has learnt about whole words. */
    for (int pass = 0; pass < 2; pass++) {
        assert_tokens(t, "hello hello", "hello Ġhello");
        assert_tokens(t, "helll", "hell l");
        assert_tokens(t, "aaaaaaa", "aaaa aa a");
        assert_tokens(t, "lone", "l o n e");
        assert_tokens(t, "a   hello", "a ĠĠ Ġhello");
        assert_tokens(t, "é\n", "Ã © Ċ");
        assert_tokens(t, "", "");
    }
}

static void ignore_merges_takes_whole_words(void **state) {
    const char *stages = BYTE_LEVEL ", `added_tokens`: [{`content`: `stop`, `special`: true}]";
    const tg_tokenizer *t = load(*state, write_bpe(stages, "`ignore_merges`: true,"));
    assert_tokens(t, "lone", "lone");
    assert_tokens(t, "lonell", "l o n e ll");
    assert_tokens(t, "stop", "s t o p");
}

static void merges_may_be_pairs_and_the_last_listing_counts(void **state) {
    const tg_tokenizer *t =
        load(*state, write_json("{`model`: {`vocab`: {`a`: 0, `b`: 1, ` `: 2, `ab`: 3, `b `: 4}, "
                                "`merges`: [[`a`, `b`], [`b`, ` `], [`a`, `b`]]}}"));
    assert_tokens(t, "ab ab", "a b  ab");
}

static void characters_outside_a_vocabulary(void **state) {
    assert_tokens(load(*state, write_bpe("`decoder`: null", "")), "h你好e", "he");
    assert_tokens(load(*state, write_bpe("`decoder`: null", "")), "你", "");
    assert_tokens(load(*state, write_bpe("`decoder`: null", "`unk_token`: `?`,")), "h你好e",
                  "h ? ? e");
    assert_tokens(load(*state, write_bpe("`decoder`: null", "`unk_token`: `?`, `fuse_unk`: true,")),
                  "h你好e你", "h ? e ?");

    const tg_tokenizer *t = load(*state, write_bpe("`decoder`: null", "`unk_token`: `<unk>`,"));
    assert_tokens(t, "he", "he");
    tg_error err = {0};
    tg_encode(*state, t, "你", strlen("你"), NULL, &err);
    assert_error(&err, TG_ERROR_FORMAT, "neither \"你\" nor its unk_token");
}

static void wordpiece_takes_the_longest_pieces(void **state) {
    const tg_tokenizer *t = load(*state, write_wordpiece(BERT));
    assert_tokens(t, "Unaffable,\tCAFÉ$", "un ##aff ##able , cafe $");
    assert_tokens(t, "unaffx a", "[UNK] a");
    assert_tokens(t, "a你好\001a\u200Ba", "a 你 好 a ##a");
    assert_tokens(t, "aaaaaaaaaaa", "[UNK]");

    t = load(*state,
             write_wordpiece("`normalizer`: {`type`: `BertNormalizer`, `lowercase`: false}, "
                             "`pre_tokenizer`: {`type`: `BertPreTokenizer`}"));
    assert_tokens(t, "Café Cafe aéééééé", "Café [UNK] a ##é ##é ##é ##é ##é ##é");
}

static void splits_follow_their_behavior(void **state) {
    static const char *const cases[][2] = {
        {SPLIT("-", "Isolated"), "a - - b +c -"},
        {SPLIT("-", "Removed"), "a b +c"},
        {SPLIT("-", "Contiguous"), "a - +- b +c -"},
        {SPLIT("-", "MergedWithPrevious"), "a +- - b +c +-"},
        {SPLIT("-", "MergedWithNext"), "a - - +b +c -"},
        {SPLIT("-*", "Isolated"), "a - +- b c -"},
        {SPLIT("[^a[bc]]\\\\u002d", "Removed"), "a b +c +-"},
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        assert_tokens(load(*state, write_letters(cases[i][0])), "a--bc-", cases[i][1]);
}

static void digits_and_a_prefix_space(void **state) {
    const tg_tokenizer *t = load(
        *state, write_letters("`pre_tokenizer`: {`type`: `Sequence`, `pretokenizers`: [{`type`: "
                              "`Digits`, `individual_digits`: true}, " THEN_BYTES));
    assert_tokens(t, "ab12", "a +b 1 2");
    t = load(*state, write_letters("`pre_tokenizer`: {`type`: `ByteLevel`}"));
    assert_tokens(t, "a's 12", "Ġ +a ' +s Ġ +1 +2");
    assert_tokens(t, " a", "Ġ +a");
}

static void classes_are_those_of_the_tokenizers_package(void **state) {
    const tg_tokenizer *t = load(*state, write_letters(SPLIT("\\\\s|\\\\p{L}", "Removed")));
    assert_tokens(t, "1\u30002", "1 2");
    assert_tokens(t, "\u180E", "á +ł +İ");
    assert_tokens(t, "1\U0002EBF02", "1 2"); /* an ideograph of Unicode 15.1 */
}

static void assert_normal_form(void **state, const char *stages, const char *text,
                               const char *expected) {
    tg_error err = {0};
    const tg_tokenizer *t = load(*state, write_bpe(stages, ""));
    const tg_tokens tokens = tg_encode(*state, t, text, strlen(text), NULL, &err);
    const tg_text decoded = tg_decode(*state, t, tokens, NULL, &err);
    assert_ok(&err);
    assert_string_equal(decoded.bytes, expected);
}
#define FORM(type) "`normalizer`: {`type`: `" type "`}, " BYTE_LEVEL ", " BYTE_DECODER

static void normal_forms(void **state) {
    assert_normal_form(state, FORM("NFC"), "e\u0301 a\u0302\u0323 \u1112\u1161 ﬁ",
                       "\u00E9 \u1EAD \uD558 ﬁ");
    assert_normal_form(state, FORM("NFC"), "\uAC00\u11A7", "\uAC00\u11A7");
    assert_normal_form(state, FORM("NFD"), "\u1EAD", "a\u0323\u0302");
    assert_normal_form(state, FORM("NFKC"), "ﬁ\u0301", "f\u00ED");
    assert_normal_form(state, FORM("NFKD"), "²\u00E9", "2e\u0301");
    assert_normal_form(state, FORM("Lowercase"), "AÉİ", "aéi\u0307");
}

static void special_tokens_are_plain_text_unless_asked_for(void **state) {
    const tg_tokenizer *t =
        load(*state, write_bpe(BYTE_LEVEL ", `added_tokens`: [{`content`: `<s>`, `special`: true}, "
                                          "{`content`: `<t>`}, {`content`: `<t>>`}]",
                               ""));
    assert_tokens(t, "<s>he<t><t>><t", "< s > he <t> <t>> < t");
    assert_string_equal(spell(*state, t, "<s>he<t>", &parse_special), "<s> he <t>");
}

static void added_tokens_follow_their_flags(void **state) {
    const tg_tokenizer *t = load(
        *state, write_bpe("`normalizer`: {`type`: `Lowercase`}, " BYTE_LEVEL ", `added_tokens`: ["
                          "{`content`: `<l>`, `lstrip`: true}, {`content`: `<r>`, `rstrip`: true}, "
                          "{`content`: `word`, `single_word`: true}, {`content`: `Any`}, "
                          "{`content`: `Raw`, `normalized`: false}]",
                          ""));
    assert_tokens(t, "a \u3000<l> b <r>\n c", "a <l> Ġ b Ġ <r> c");
    assert_tokens(t, "word,word_", "word , w o r d _");
    assert_tokens(t, "éword", "Ã © w o r d");
    assert_tokens(t, "ANYRawRAW", "Any Raw r a w");
}

#define CLS_AND_SEP "`cls`: [`[CLS]`, 1], `sep`: [`[SEP]`, 2]"

static void post_processors_wrap_the_text(void **state) {
    static const char *const cases[][2] = {
        {"`post_processor`: {`type`: `BertProcessing`, " CLS_AND_SEP "}", "[CLS] a [SEP]"},
        {"`post_processor`: {`type`: `RobertaProcessing`, " CLS_AND_SEP "}", "[CLS] a [SEP]"},
        {"`post_processor`: {`type`: `Sequence`, `processors`: [{`type`: `ByteLevel`}, "
         "{`type`: `BertProcessing`, " CLS_AND_SEP "}, {`type`: `TemplateProcessing`, `single`: "
         "[{`SpecialToken`: {`id`: `x`}}, {`Sequence`: {`id`: `A`}}, {`SpecialToken`: {`id`: "
         "`x`}}], `special_tokens`: {`x`: {`ids`: [3, 9]}}}]}",
         "un , [CLS] a [SEP] un ,"},
        {"`truncation`: {`max_length`: 0}, `padding`: {`strategy`: {`Fixed`: 8}}", "a"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        const tg_tokenizer *t = load(*state, write_wordpiece(cases[i][0]));
        assert_tokens(t, "a", cases[i][1]);
        assert_string_equal(spell(*state, t, "a", &(tg_encode_options){.bare = true}), "a");
    }
}

static void invalid_text_is_refused_with_its_offset(void **state) {
    const tg_tokenizer *t = load(*state, write_bpe(BYTE_LEVEL, ""));
    static const char *const texts[] = {
        "01234567é\x80",         "01234567é\xC0\xAF",         "01234567é\xE2\x82",
        "01234567é\xED\xA0\x80", "01234567é\xF4\x90\x80\x80", "01234567é\xE0\x9F\xBF",
    };
    tg_error err = {0};
    for (size_t i = 0; i < COUNT(texts); i++) {
        assert_null(tg_encode(*state, t, texts[i], strlen(texts[i]), NULL, &err).ids);
        assert_error(&err, TG_ERROR_ARGUMENT, "not valid UTF-8 at byte 10");
    }
    tg_encode(*state, t, NULL, 1, NULL, &err);
    assert_error(&err, TG_ERROR_ARGUMENT, "text is NULL");
    tg_encode(*state, NULL, "a", 1, NULL, &err);
    assert_error(&err, TG_ERROR_ARGUMENT, "tokenizer is NULL");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(pairs_merge_by_rank_then_from_the_left),
        arena_test(ignore_merges_takes_whole_words),
        arena_test(merges_may_be_pairs_and_the_last_listing_counts),
        arena_test(characters_outside_a_vocabulary),
        arena_test(wordpiece_takes_the_longest_pieces),
        arena_test(splits_follow_their_behavior),
        arena_test(digits_and_a_prefix_space),
        arena_test(classes_are_those_of_the_tokenizers_package),
        arena_test(normal_forms),
        arena_test(special_tokens_are_plain_text_unless_asked_for),
        arena_test(added_tokens_follow_their_flags),
        arena_test(post_processors_wrap_the_text),
        arena_test(invalid_text_is_refused_with_its_offset),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
