/* Long input, memory and threads. */
#include "fixture.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

#define QWEN2_PATTERN                                                                              \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\\\r\\\\n\\\\p{L}\\\\p{N}]?\\\\p{L}+|\\\\p{N}| "              \
    "?[^\\\\s\\\\p{L}\\\\p{N}]+[\\\\r\\\\n]*|\\\\s*[\\\\r\\\\n]+|\\\\s+(?!\\\\S)|\\\\s+"

static tg_tokens encode_run(tg_arena *arena, const tg_tokenizer *tokenizer, const char *unit,
                            size_t repeats, tg_error *err) {
    const size_t length = strlen(unit) * repeats;
    char *text = tg_arena_alloc(arena, length, err);
    for (size_t i = 0; text && i < length; i++)
        text[i] = unit[i % strlen(unit)];
    return tg_encode(arena, tokenizer, text, length, NULL, err);
}

static void assert_run(void **state, const char *path, const char *unit, size_t repeats, int32_t id,
                       size_t count) {
    tg_error err = {0};
    const tg_tokens tokens = encode_run(*state, load(*state, path), unit, repeats, &err);
    assert_ok(&err);
    assert_int_equal(tokens.count, count);
    for (size_t i = 0; i < count; i++)
        assert_int_equal(tokens.ids[i], id);
}

/* At the larger size, quadratic time would run into the suite's time limit. */
static void long_runs(void **state) {
    static const size_t sizes[] = {43000, 1000000};
    for (size_t i = 0; i < COUNT(sizes); i++) {
        const size_t n = sizes[i];
        assert_run(state, write_bpe(BYTE_LEVEL, ""), "a", n, AAAA, n / 4);
        assert_run(state, write_bpe(BYTE_LEVEL, ""), " ", n, TWO_SPACES, n / 2);
        assert_run(state, write_bpe(SPLIT(QWEN2_PATTERN, "Isolated"), ""), " ", n, TWO_SPACES,
                   n / 2);
        assert_run(state, write_wordpiece(BERT), "a", n, 0, 1);
        assert_run(state, write_wordpiece(BERT), "\u0301\u0323", n, 0, 0);
        assert_run(state, write_bpe("`added_tokens`: [{`content`: ` `, `rstrip`: true}]", ""), " ",
                   n, FIRST_ADDED, n);
    }
}

static void a_pattern_may_outgrow_the_jit_stack(void **state) {
    assert_run(state, write_bpe(SPLIT("(?:a|bc)+", "Isolated"), ""), "a", 43000, AAAA, 43000 / 4);
}

static void an_exponential_pattern_is_stopped(void **state) {
    tg_error err = {0};
    const tg_tokenizer *t = load(*state, write_bpe(SPLIT("(?:a|aa)+[bc]", "Isolated"), ""));
    encode_run(*state, t, "a", 100, &err);
    assert_error(&err, TG_ERROR_LIMIT, "backtracks too much");
}

#define NORMALIZED(pattern, content, token)                                                        \
    "`normalizer`: {`type`: `Replace`, `pattern`: {`Regex`: `" pattern "`}, `content`: `" content  \
    "`}, `added_tokens`: [{`content`: `" token "`}]"
#define FIVE(text) text text text text text

/* The limits for a text would let each token of a small file take seconds, or megabytes. */
static void normalizing_added_tokens_is_cheap(void **state) {
    load(*state, write_bpe(NORMALIZED(" {2,}", "▁", FIVE(FIVE(FIVE("a  ")))), ""));
    assert_refused(state, write_bpe(NORMALIZED("(?:a|aa){1,20}[bc]|a", "a", FIVE(FIVE("aa"))), ""),
                   TG_ERROR_LIMIT, "backtracks too much");
    assert_refused(state, write_bpe(NORMALIZED("$", FIVE(FIVE("bb")), "a"), ""), TG_ERROR_LIMIT,
                   "more than 16 times");
}

/* Quadratic time would take minutes. */
static void a_list_may_repeat_one_token(void **state) {
    enum { COPIES = 500000 };
    const char *path = scratch_path("repeats.json");
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    fputs("{\"added_tokens\": [{\"content\": \"c\"}], \"model\": {\"vocab\": [", file);
    for (int i = 0; i < COPIES; i++)
        fputs("[\"a\", 0],", file);
    fputs("[\"b\", 0]]}}", file);
    fclose(file);
    const tg_tokenizer *t = load(*state, path);
    assert_int_equal(tg_token_id(t, "a"), COPIES - 1);
    assert_int_equal(tg_token_id(t, "b"), COPIES);
    assert_int_equal(tg_token_id(t, "c"), COPIES + 1);
}

static void encoding_keeps_only_the_ids(void **state) {
    const tg_tokenizer *t = load(*state, write_bpe(BYTE_LEVEL, ""));
    const tg_arena_usage before = tg_arena_get_usage(*state);
    tg_error err = {0};
    tg_arena *arena = tg_arena_new(NULL, &err);
    const tg_tokens tokens = encode_run(arena, t, "a", 40000, &err);
    assert_ok(&err);
    assert_in_range(tg_arena_get_usage(arena).used - 40000 - tokens.count * sizeof(int32_t), 0,
                    1024);
    assert_int_equal(tg_arena_get_usage(*state).peak, before.peak);
    tg_arena_free(arena);
}

static void load_and_use(tg_allocator allocator, void *path, tg_error *err) {
    static const char text[] = "Unaffable a\u0301\u0323 hello <s> Café 12 \U0002EBF0 hellhello";
    tg_arena *arena = tg_arena_new(&(tg_arena_options){.allocator = allocator}, err);
    const tg_tokenizer *t = tg_tokenizer_load(arena, path, err);
    tg_decode(arena, t, tg_encode(arena, t, text, sizeof text - 1, NULL, err), NULL, err);
    tg_decoder_push(tg_decoder_new(arena, t, NULL, err), 1, err);
    encode_run(arena, t, "a", 5000, err);
    tg_arena_free(arena);
}

#define EXTRAS                                                                                     \
    ", `added_tokens`: [{`content`: `Café`}, {`content`: `<s>`, `special`: true}], "              \
    "`post_processor`: {`type`: `BertProcessing`, `cls`: [`x`, 1], `sep`: [`y`, 2]}"

static void each_allocation_may_fail(void **state) {
    (void)state;
    write_bpe("`normalizer`: {`type`: `NFC`}, " BYTE_LEVEL ", " BYTE_DECODER EXTRAS, "");
    assert_true(fail_each_allocation(load_and_use, (void *)scratch_path(".")) > 20);
    write_bpe(SPLIT("(?:a|bc)+", "Isolated"), "");
    assert_true(fail_each_allocation(load_and_use, (void *)scratch_path(".")) > 20);
    write_wordpiece(BERT ", `decoder`: {`type`: `WordPiece`}" EXTRAS);
    assert_true(fail_each_allocation(load_and_use, (void *)scratch_path(".")) > 20);
}

/* Returns the tokenizer if every result was right. */
static void *encode_many_times(void *tokenizer) {
    static const char text[] = "hello hello\nlone";
    static const int32_t expected[] = {HELLO, SPACE_HELLO, '\n', 'l', 'o', 'n', 'e'};
    tg_arena *arena = tg_arena_new(NULL, NULL);
    bool right = true;
    for (int i = 0; i < 2000 && right; i++) {
        const tg_tokens tokens = tg_encode(arena, tokenizer, text, sizeof text - 1, NULL, NULL);
        right = tokens.count == COUNT(expected) && !memcmp(tokens.ids, expected, sizeof expected);
    }
    tg_arena_free(arena);
    return right ? tokenizer : NULL;
}

static void threads_share_a_tokenizer(void **state) {
    const tg_tokenizer *t = load(*state, write_bpe(BYTE_LEVEL, ""));
    pthread_t threads[4];
    void *results[COUNT(threads)];
    for (size_t i = 0; i < COUNT(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, encode_many_times, (void *)t), 0);
    for (size_t i = 0; i < COUNT(threads); i++)
        assert_int_equal(pthread_join(threads[i], &results[i]), 0);
    for (size_t i = 0; i < COUNT(threads); i++)
        assert_ptr_equal(results[i], t);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(long_runs),
        arena_test(a_pattern_may_outgrow_the_jit_stack),
        arena_test(an_exponential_pattern_is_stopped),
        arena_test(normalizing_added_tokens_is_cheap),
        arena_test(a_list_may_repeat_one_token),
        arena_test(encoding_keeps_only_the_ids),
        cmocka_unit_test(each_allocation_may_fail),
        arena_test(threads_share_a_tokenizer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
