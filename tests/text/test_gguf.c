/* Tokenizers from GGUF metadata. */
#include "fixture.h"

#include <stdio.h>
#include <string.h>

#define TEXT(literal)                                                                              \
    { literal, sizeof(literal) - 1 }
#define ARRAY(type, member, item, ...)                                                             \
    ((tg_static){type, .array = {sizeof((item[]){__VA_ARGS__}) / sizeof(item),                     \
                                 .member = (item[]){__VA_ARGS__}}})
#define STRINGS(...) ARRAY(TG_STATIC_STRINGS, strings, const tg_text, __VA_ARGS__)
#define INTEGERS(...) ARRAY(TG_STATIC_INTS, integers, const int64_t, __VA_ARGS__)
#define REALS(...) ARRAY(TG_STATIC_FLOATS, reals, const double, __VA_ARGS__)
#define STRING(text) ((tg_static){TG_STATIC_STRING, .string = (text)})
#define INTEGER(value) ((tg_static){TG_STATIC_INT, .integer = (value)})
#define FLAG(value) ((tg_static){TG_STATIC_BOOL, .boolean = (value)})

static void set(tg_arena *arena, tg_tree *file, const char *key, tg_static value) {
    tg_error err = {0};
    char path[64];
    snprintf(path, sizeof path, "metadata.tokenizer.ggml.%s", key);
    if (value.type)
        tg_tree_set(file, path, tg_static_field(arena, value, &err), &err);
    else
        tg_tree_remove(file, path, &err);
    assert_ok(&err);
}

static tg_tree *byte_level(tg_arena *arena) {
    tg_tree *file = tg_record(arena, NULL);
    set(arena, file, "model", STRING("gpt2"));
    set(arena, file, "pre", STRING("llama-bpe"));
    set(arena, file, "tokens",
        STRINGS(TEXT("a"), TEXT("b"), TEXT("Ġ"), TEXT("ab"), TEXT("Ġab"), TEXT("bb"), TEXT("bab"),
                TEXT("<t>"), TEXT("[PAD]")));
    set(arena, file, "token_type", INTEGERS(1, 1, 1, 1, 1, 1, 3, 4, 5));
    set(arena, file, "merges", STRINGS(TEXT("a b"), TEXT("Ġ ab")));
    set(arena, file, "bos_token_id", INTEGER(6));
    return file;
}

static tg_tree *sentencepiece(tg_arena *arena) {
    tg_tree *file = tg_record(arena, NULL);
    set(arena, file, "model", STRING("llama"));
    set(arena, file, "tokens",
        STRINGS(TEXT("?"), TEXT("aa"), TEXT("</s>"), TEXT("<0x0A>"), TEXT("▁"), TEXT("a"),
                TEXT("b"), TEXT("c"), TEXT("ab"), TEXT("bc"), TEXT("ca"), TEXT("\0")));
    set(arena, file, "token_type", INTEGERS(2, 3, 3, 6, 1, 1, 1, 1, 1, 1, 1, 1));
    set(arena, file, "scores", REALS(0, 0, 0, 0, -9, -9, -9, -9, -2, -1, -2, -9));
    return file;
}

static const tg_tokenizer *make(void **state, const tg_tree *file) {
    tg_error err = {0};
    const tg_tokenizer *tokenizer = tg_tokenizer_from_gguf(*state, file, &err);
    assert_ok(&err);
    return tokenizer;
}

static void byte_level_tokens_follow_their_types(void **state) {
    tg_arena *scratch = tg_arena_new(NULL, NULL);
    const tg_tokenizer *t = make(state, byte_level(scratch));
    tg_arena_free(scratch);
    assert_tokens(t, "bb ab<t>bab", "bab bb Ġab <t> b ab");
    assert_string_equal(
        spell(*state, t, "abab", &(tg_encode_options){.bare = true, .parse_special = true}),
        "a bab");
    assert_string_equal(decode(state, t, IDS(6, 4, 7, 8), false), " ab<t>");
}

static void the_best_score_merges_first_then_the_leftmost(void **state) {
    const tg_tokenizer *t = make(state, sentencepiece(*state));
    assert_tokens(t, "abc cab", "aa ▁ a bc ▁ ca b");
    assert_tokens(t, "aa\néé", "aa ▁ a a <0x0A> ?");
    assert_string_equal(decode(state, t, IDS(1, 4, 8, 4, 3), false), "ab \n");
    assert_int_equal(tg_decode(*state, t, IDS(11, 5), NULL, NULL).length, 2);
}

static void flags_override_the_usual(void **state) {
    tg_tree *file = sentencepiece(*state);
    set(*state, file, "add_bos_token", FLAG(false));
    set(*state, file, "add_eos_token", FLAG(true));
    set(*state, file, "add_space_prefix", FLAG(false));
    const tg_tokenizer *t = make(state, file);
    assert_tokens(t, "ab", "ab </s>");
    assert_string_equal(decode(state, t, IDS(4, 8), false), " ab");
}

static void bad_metadata_is_named(void **state) {
    const struct {
        tg_tree *(*file)(tg_arena *arena);
        const char *key;
        tg_static value;
        tg_code code;
        const char *message;
    } cases[] = {
        {byte_level, "model", STRING("rwkv"), TG_ERROR_UNSUPPORTED, "model \"rwkv\""},
        {byte_level, "pre", STRING("llama"), TG_ERROR_UNSUPPORTED, "pre \"llama\""},
        {byte_level, "pre", {0}, TG_ERROR_FORMAT, "tokenizer.ggml.pre is missing"},
        {byte_level, "tokens", INTEGERS(1), TG_ERROR_FORMAT, "tokens has the wrong type"},
        {byte_level, "tokens", STRINGS(TEXT("\xE2")), TG_ERROR_FORMAT, "token 0 is not UTF-8"},
        {byte_level, "token_type", INTEGERS(1), TG_ERROR_FORMAT, "1 items for 9 tokens"},
        {byte_level, "merges", STRINGS(TEXT("a a")), TG_ERROR_FORMAT, "merge 0: the token \"aa\""},
        {byte_level, "merges", STRINGS(TEXT("")), TG_ERROR_FORMAT, "expected two tokens"},
        {byte_level, "bos_token_id", INTEGER(9), TG_ERROR_FORMAT, "not the id of a token"},
        {byte_level, "add_bos_token", INTEGER(1), TG_ERROR_FORMAT, "has the wrong type"},
        {sentencepiece, "scores", REALS(1), TG_ERROR_FORMAT, "1 items for 12 tokens"},
        {sentencepiece, "remove_extra_whitespaces", FLAG(true), TG_ERROR_UNSUPPORTED,
         "remove_extra"},
    };
    tg_error err = {0};
    for (size_t i = 0; i < COUNT(cases); i++) {
        tg_tree *file = cases[i].file(*state);
        set(*state, file, cases[i].key, cases[i].value);
        assert_null(tg_tokenizer_from_gguf(*state, file, &err));
        assert_error(&err, cases[i].code, cases[i].message);
    }
    assert_null(tg_tokenizer_from_gguf(*state, NULL, &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "file is NULL");
}

static void make_and_use(tg_allocator allocator, void *file, tg_error *err) {
    tg_arena *arena = tg_arena_new(&(tg_arena_options){.allocator = allocator}, err);
    const tg_tokenizer *t = tg_tokenizer_from_gguf(arena, file, err);
    tg_decode(arena, t, tg_encode(arena, t, "ab ba", 5, NULL, err), NULL, err);
    tg_arena_free(arena);
}

static void each_allocation_may_fail(void **state) {
    assert_true(fail_each_allocation(make_and_use, byte_level(*state)) > 10);
    assert_true(fail_each_allocation(make_and_use, sentencepiece(*state)) > 10);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(byte_level_tokens_follow_their_types),
        arena_test(the_best_score_merges_first_then_the_leftmost),
        arena_test(flags_override_the_usual),
        arena_test(bad_metadata_is_named),
        arena_test(each_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
