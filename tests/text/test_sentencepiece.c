/* What models from SentencePiece need: byte fallback, Unigram, and the stages around them. */
#include "fixture.h"

#include <stdio.h>
#include <string.h>

#define CHARSMAP(base64)                                                                           \
    "`normalizer`: {`type`: `Precompiled`, `precompiled_charsmap`: `" base64 "`}"
/* It replaces "A" by "xy". */
#define SMALL_CHARSMAP CHARSMAP("DAAAAAAAAQBBDQAAAAAAgHh5AA==")
#define METASPACE(stage, scheme)                                                                   \
    "`" stage "`: {`type`: `Metaspace`, `replacement`: `▁`, `prepend_scheme`: `" scheme "`}"
#define REPLACE(from, to)                                                                          \
    "{`type`: `Replace`, `pattern`: {`String`: `" from "`}, `content`: `" to "`}"
#define NORMALIZERS(list) "`normalizer`: {`type`: `Sequence`, `normalizers`: [" list "]}"
#define DECODERS(list) "`decoder`: {`type`: `Sequence`, `decoders`: [" list "]}"
#define STRIP "{`type`: `Strip`, `content`: ` `, `start`: 1, `stop`: 0}"
#define LLAMA2                                                                                     \
    NORMALIZERS("{`type`: `Prepend`, `prepend`: `▁`}, " REPLACE(" ", "▁"))                         \
    ", " DECODERS(REPLACE("▁", " ") ", {`type`: `ByteFallback`}, {`type`: `Fuse`}, " STRIP)
#define SPECIAL "`added_tokens`: [{`content`: `<s>`, `special`: true}]"

enum { E2 = 2, X82, AC, SPACE, A, B, SPACE_A };

static const char *write_model(const char *stages, const char *model) {
    char json[2048];
    snprintf(json, sizeof json, "{%s, " SPECIAL ", `model`: {%s}}", stages, model);
    return write_json(json);
}

static const char *write_fallback(const char *stages) {
    return write_model(
        stages,
        "`byte_fallback`: true, `fuse_unk`: true, `unk_token`: `<unk>`, "
        "`vocab`: {`<unk>`: 0, `<s>`: 1, `<0xE2>`: 2, `<0x82>`: 3, `<0xAC>`: 4, `▁`: 5, `a`: 6, "
        "`b`: 7, `▁a`: 8, `b▁`: 9, `▁▁`: 10}, `merges`: [`b ▁`, `▁ a`, `▁ ▁`]");
}

static const char *write_unigram(const char *stages) {
    return write_model(
        stages,
        "`unk_id`: 0, `vocab`: [[`<unk>`, 0], [`<s>`, 0.0], [`▁`, -2], "
        "[`a`, -3], [`b`, -3], [`ab`, -5], [`abb`, -9], [`bb`, -4.5], [`<`, -9], [`s>`, -9], "
        "[`xy`, -1]]");
}

static void what_the_vocabulary_lacks_is_bytes_or_unknown(void **state) {
    const tg_tokenizer *t = load(*state, write_fallback(LLAMA2));
    assert_tokens(t, "a€xyb", "▁a <0xE2> <0x82> <0xAC> <unk> b");
    assert_tokens(t, "", "");
}

static void a_token_may_span_words(void **state) {
    assert_tokens(load(*state, write_fallback(LLAMA2)), "a ab a   a", "▁a ▁a b▁ a ▁▁ ▁a");
}

static void a_token_may_hold_a_nul(void **state) {
    static const char *const models[] = {
        "`vocab`: {`<s>`: 0, `\\u0000` : 1, `a`: 2, `a\\u0000`: 3, `\\\\u0000`: 4}, "
        "`merges`: [`a \\u0000`]",
        "`vocab`: [[`<s>`, 0], [`\\u0000`, -1], [`a`, -1], [`a\\u0000`, -1], [`\\\\u0000`, -1]]"};
    for (size_t i = 0; i < COUNT(models); i++) {
        tg_error err = {0};
        const tg_tokenizer *t = load(*state, write_model(DECODERS("{`type`: `Fuse`}"), models[i]));
        const tg_tokens tokens = tg_encode(*state, t, "\0a\0a", 4, NULL, &err);
        const tg_text text = tg_decode(*state, t, tokens, NULL, &err);
        assert_ok(&err);
        assert_values(TG_VIEW(tokens.ids, TG_I32, (int64_t)tokens.count), 0, 1, 3, 2);
        assert_int_equal(text.length, 4);
        assert_memory_equal(text.bytes, "\0a\0a", 4);
        assert_int_equal(tg_token_id(t, "\\u0000"), 4);
    }
    assert_refused(state, write_fallback(NORMALIZERS(REPLACE("\\u0000", ""))), TG_ERROR_UNSUPPORTED,
                   "a NUL in \"String\"");
}

static void metaspace_prepends_by_its_scheme(void **state) {
    const tg_encode_options special = {.parse_special = true}, continues = {.continues = true};
    const tg_tokenizer *t = load(*state, write_fallback(METASPACE("pre_tokenizer", "first")));
    assert_string_equal(spell(*state, t, "ab a<s>a", &special), "▁a b ▁a <s> a");
    assert_string_equal(spell(*state, t, "a", &continues), "a");
    t = load(*state, write_fallback(METASPACE("pre_tokenizer", "always")));
    assert_string_equal(spell(*state, t, " a<s>a", &special), "▁a <s> ▁a");
    assert_tokens(load(*state, write_fallback(METASPACE("pre_tokenizer", "never"))), "a a", "a ▁a");
}

static void decoding_drops_one_space_and_keeps_whole_characters(void **state) {
    const tg_tokenizer *t = load(*state, write_fallback(LLAMA2));
    assert_string_equal(decode(state, t, IDS(1, SPACE, SPACE_A, SPACE_A), false), " a a");
    assert_string_equal(decode(state, t, IDS(1, SPACE_A), true), "<s> a");
    assert_string_equal(decode(state, t, IDS(E2, X82, AC, E2, X82, A, E2, X82), false),
                        "€" BAD BAD "a" BAD BAD);
    t = load(*state, write_fallback(METASPACE("decoder", "always")));
    assert_string_equal(decode(state, t, IDS(SPACE_A, B, SPACE_A), false), "ab a");
}

static void unigram_takes_the_best_cut(void **state) {
    const tg_tokenizer *t = load(*state, write_unigram(METASPACE("pre_tokenizer", "always")));
    assert_tokens(t, "ab abb qé€a", "▁ ab ▁ a bb ▁ <unk> a");
    /* A word that is a token need not be the best cut of itself. */
    assert_tokens(load(*state, write_unigram("`decoder`: null")), "abb", "a bb");
}

static void plain_text_cannot_forge_a_unigram_special_token(void **state) {
    const tg_tokenizer *t = load(*state, write_unigram(NORMALIZERS(REPLACE("[", "<"))));
    assert_string_equal(spell(*state, t, "[s>", &(tg_encode_options){.parse_special = true}),
                        "<s>");
    assert_tokens(t, "<s>", "< s>");
}

static void a_charsmap_replaces_clusters(void **state) {
    assert_tokens(load(*state, write_unigram(SMALL_CHARSMAP)), "aAbA\u0301", "a xy b xy");
}

static void bad_files_are_refused(void **state) {
    static const struct {
        const char *stages;
        tg_code code;
        const char *message;
    } cases[] = {
        {CHARSMAP("A!"), TG_ERROR_FORMAT, "not base64"},
        {CHARSMAP(""), TG_ERROR_FORMAT, "damaged"},
        {CHARSMAP("DAAAAAAAAQBBDQAACQAAgHh5AA=="), TG_ERROR_FORMAT, "damaged"},
        {CHARSMAP("kAEAAAAAAQBBDQAAAAAAgHh5AA=="), TG_ERROR_FORMAT, "damaged"},
        {CHARSMAP("DAAAAAAAAQBBDQAAAQAAgMOpAA=="), TG_ERROR_FORMAT, "damaged"},
        {"`decoder`: {`type`: `Metaspace`, `replacement`: `ab`}", TG_ERROR_FORMAT, "one character"},
        {METASPACE("decoder", "last"), TG_ERROR_UNSUPPORTED, "prepend_scheme \"last\""},
        {DECODERS(STRIP), TG_ERROR_UNSUPPORTED, "Strip: only one, after Fuse"},
        {DECODERS(REPLACE("a", "bb")), TG_ERROR_UNSUPPORTED, "no longer than"},
        {DECODERS("{`type`: `Fuse`}, " REPLACE("a", "b")), TG_ERROR_UNSUPPORTED, "after Fuse"},
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        assert_refused(state, write_unigram(cases[i].stages), cases[i].code, cases[i].message);
    assert_refused(state, write_json("{`model`: {`vocab`: [[`a`, `1`]]}}"), TG_ERROR_FORMAT,
                   "token 0: expected a token and its score");
    assert_refused(state, write_json("{`model`: {`vocab`: [[`a`, 1]], `unk_id`: 1}}"),
                   TG_ERROR_FORMAT, "unk_id");
}

static void text_that_cannot_be_encoded_is_an_error(void **state) {
    tg_error err = {0};
    const tg_tokenizer *t = load(*state, write_json("{`model`: {`vocab`: [[`a`, 1]]}}"));
    tg_encode(*state, t, "ab", 2, NULL, &err);
    assert_error(&err, TG_ERROR_FORMAT, "neither \"b\" nor an unk_id");
#define GROW REPLACE("a", "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa")
    tg_encode(*state, load(*state, write_unigram(NORMALIZERS(GROW "," GROW "," GROW))), "a", 1,
              NULL, &err);
    assert_error(&err, TG_ERROR_LIMIT, "times as long");
}

/* Quadratic time would run into the suite's time limit. */
static void long_runs(void **state) {
    enum { LENGTH = 1000000 };
    tg_error err = {0};
    char *text = tg_arena_alloc(*state, LENGTH, &err);
    const tg_tokenizer *t = load(*state, write_unigram(SMALL_CHARSMAP));
    assert_int_equal(tg_encode(*state, t, memset(text, 'b', LENGTH), LENGTH, NULL, &err).count,
                     LENGTH / 2);
    assert_int_equal(tg_encode(*state, t, memset(text, '?', LENGTH), LENGTH, NULL, &err).count, 1);
    t = load(*state, write_fallback(LLAMA2));
    assert_int_equal(tg_encode(*state, t, memset(text, ' ', LENGTH), LENGTH, NULL, &err).count,
                     LENGTH / 2 + 1);
    assert_ok(&err);
}

static void load_and_use(tg_allocator allocator, void *path, tg_error *err) {
    static const char text[] = "ab  Aa€ \U0002EBF0 abb";
    tg_arena *arena = tg_arena_new(&(tg_arena_options){.allocator = allocator}, err);
    const tg_tokenizer *t = tg_tokenizer_load(arena, path, err);
    tg_decode(arena, t, tg_encode(arena, t, text, sizeof text - 1, NULL, err), NULL, err);
    tg_arena_free(arena);
}

static void each_allocation_may_fail(void **state) {
    (void)state;
    write_fallback(LLAMA2);
    assert_true(fail_each_allocation(load_and_use, (void *)scratch_path(".")) > 10);
    write_unigram(SMALL_CHARSMAP
                  ", " METASPACE("pre_tokenizer", "first") ", " METASPACE("decoder", "first"));
    assert_true(fail_each_allocation(load_and_use, (void *)scratch_path(".")) > 10);
    write_unigram(NORMALIZERS(
        "{`type`: `Strip`, `strip_left`: true, `strip_right`: true}, " REPLACE("  ", " ")));
    assert_true(fail_each_allocation(load_and_use, (void *)scratch_path(".")) > 10);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(what_the_vocabulary_lacks_is_bytes_or_unknown),
        arena_test(a_token_may_span_words),
        arena_test(a_token_may_hold_a_nul),
        arena_test(metaspace_prepends_by_its_scheme),
        arena_test(decoding_drops_one_space_and_keeps_whole_characters),
        arena_test(unigram_takes_the_best_cut),
        arena_test(plain_text_cannot_forge_a_unigram_special_token),
        arena_test(a_charsmap_replaces_clusters),
        arena_test(bad_files_are_refused),
        arena_test(text_that_cannot_be_encoded_is_an_error),
        arena_test(long_runs),
        cmocka_unit_test(each_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
