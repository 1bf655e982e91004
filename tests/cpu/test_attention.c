#include "harness.h"

#include "tensor/view.h"

#include <float.h>
#include <math.h>
#include <unistd.h>

#ifndef _WIN32
#include <sys/mman.h>
#endif

enum { QUERIES, KEYS, VALUES, POSITIONS, MASK, BIAS };
enum { BATCH, TOKENS, HEADS, SIZE }; /* the inputs' axes, which the graph transposes */
enum { USE_POSITIONS = 1, USE_MASK = 2, USE_BIAS = 4, USE_ALL = 7 };

typedef struct problem {
    int64_t batch, heads, key_heads, tokens, keys, size, value_size;
    tg_dtype dtype;
    int uses;
    bool rounds; /* runs at the default precision */
} problem;

static void build_attention(tg_trace *trace, const tg_var *inputs, const void *context,
                            tg_var *outputs) {
    const int uses = ((const problem *)context)->uses;
    (void)trace;
    const tg_attention_options options = {.scale = 0.7,
                                          .positions =
                                              uses & USE_POSITIONS ? inputs[POSITIONS] : tg_none(),
                                          .mask = uses & USE_MASK ? inputs[MASK] : tg_none(),
                                          .bias = uses & USE_BIAS ? inputs[BIAS] : tg_none()};
    tg_var by_head[3];
    for (int i = QUERIES; i <= VALUES; i++)
        by_head[i] = tg_swap_axes(inputs[i], 1, 2);
    outputs[0] = tg_swap_axes(tg_attention(by_head[0], by_head[1], by_head[2], &options), 1, 2);
}

/* The last query of the first sequence is at the last key, and each other sequence is shorter. */
static kernel_case case_of(tg_arena *arena, const problem *p) {
    const tg_view infos[] = {
        TG_VIEW(NULL, TG_F32, p->batch, p->tokens, p->heads, p->size),
        TG_VIEW(NULL, p->dtype, p->batch, p->keys, p->key_heads, p->size),
        TG_VIEW(NULL, p->dtype, p->batch, p->keys, p->key_heads, p->value_size),
        TG_VIEW(NULL, TG_I64, p->batch, p->tokens),
        TG_VIEW(NULL, TG_BOOL, p->batch, 1, p->tokens, p->keys),
        TG_VIEW(NULL, TG_F32, 1, p->heads, p->tokens, p->keys)};
    kernel_case test = {build_attention, p, .kernel = "attention",
                        .tolerance = p->rounds ? 5e-4 : 2e-6,
                        .precision = p->rounds ? TG_PRECISION_DEFAULT : TG_PRECISION_EXACT};
    uint64_t seed = 1;
    for (size_t i = 0; i < COUNT(infos); i++)
        test.inputs[i] = random_view(arena, &seed, infos[i]);
    for (int64_t i = 0; i < p->batch * p->tokens; i++)
        ((int64_t *)test.inputs[POSITIONS].data)[i] =
            p->keys / (1 + i / p->tokens) - p->tokens + i % p->tokens;
    return test;
}

static void fill(tg_view view, float value) {
    tg_view source = view;
    source.data = &value;
    source.dtype = TG_F32;
    memset(source.strides, 0, sizeof source.strides);
    assert_true(tg_view_copy(view, source, NULL));
}

static void attention_matches_at_odd_sizes(void **state) {
    static const problem problems[] = {
        {1, 1, 1, 1, 1, 1, 1},     {2, 6, 2, 1, 700, 64, 64}, {1, 4, 4, 17, 17, 32, 32},
        {2, 3, 1, 37, 290, 7, 19}, {1, 8, 1, 1, 530, 80, 96}, {1, 2, 1, 2, 300, 128, 128},
        {1, 5, 1, 1, 45, 33, 48},  {1, 1, 1, 9, 4, 16, 5},
    };
    static const tg_dtype dtypes[] = {TG_F32, TG_F16, TG_BF16};
    for (size_t i = 0; i < COUNT(problems); i++) {
        for (int uses = 0; uses <= USE_ALL; uses++) {
            problem p = problems[i];
            p.dtype = dtypes[uses % 3];
            p.uses = uses;
            const kernel_case test = case_of(*state, &p);
            assert_matches_reference(*state, &test);
        }
    }
}

/* The default precision rounds nothing for f32 keys. */
static void f32_is_not_rounded(void **state) {
    const problem p = {1, 2, 1, 9, 70, 64, 64, TG_F32};
    kernel_case test = case_of(*state, &p);
    test.precision = TG_PRECISION_DEFAULT;
    assert_matches_reference(*state, &test);
}

/* Equal values at their limit under equal weights make the largest sums; so do equal queries. */
static void rounded_sums_do_not_overflow(void **state) {
    static const float sizes[] = {0, 1e-7F, 1, -65504};
    for (size_t i = 0; i < 2 * COUNT(sizes); i++) {
        const problem p = {1, 1, 1, 7, 512, 256, 256, i % 2 ? TG_F16 : TG_BF16, .rounds = true};
        const kernel_case test = case_of(*state, &p);
        fill(test.inputs[QUERIES], 0.01F);
        fill(test.inputs[KEYS], 1);
        fill(narrow_view(test.inputs[KEYS], TOKENS, 300, 5), -1);
        fill(test.inputs[VALUES], sizes[i / 2]);
        fill(narrow_view(test.inputs[VALUES], TOKENS, 300, 5), 0);
        assert_matches_reference(*state, &test);
    }
}

static void rounding_hides_no_special_value(void **state) {
    const problem p = {1, 1, 1, 12, 262, 32, 32, TG_F16, USE_POSITIONS, true};
    for (int turn = 0; turn < 6; turn++) {
        const int input = turn / 2;
        const kernel_case test = case_of(*state, &p);
        const tg_view row = narrow_view(test.inputs[input], TOKENS, input ? 256 : 6, 1);
        fill(narrow_view(row, SIZE, 3, 1), turn % 2 ? NAN : INFINITY);
        if (input == VALUES || turn % 2)
            assert_matches_reference(*state, &test);
        for (int tier = 0; input == QUERIES && tier_at(tier); tier++)
            assert_true(
                isnan(tg_view_get(run_case(*state, &test, tier_at(tier), 1).views[0], 6L * 32)));
    }
}

/* Positions in any order, and for each query a window of keys that may be empty. */
static void random_problems_match(void **state) {
    uint64_t seed = 2;
    for (int turn = 0; turn < 100; turn++) {
        problem p = {.dtype = (tg_dtype)(TG_F16 + turn % 3), .uses = turn % (USE_ALL + 1)};
        p.batch = random_between(&seed, 1, 2);
        p.key_heads = random_between(&seed, 1, 3);
        p.heads = p.key_heads * random_between(&seed, 1, 4);
        p.tokens = random_between(&seed, 1, turn % 5 ? 4 : 70);
        p.keys = random_between(&seed, 1, 600);
        p.size = random_between(&seed, 1, 40);
        p.value_size = random_between(&seed, 1, 70);
        if (turn >= 60) {
            p.rounds = true;
            p.dtype = turn % 3 ? TG_F16 : TG_BF16;
            p.size = 32 * random_between(&seed, 1, 3);
            p.value_size = 32 * random_between(&seed, 1, 5);
        }
        const kernel_case test = case_of(*state, &p);
        for (int64_t row = 0; row < p.batch * p.tokens; row++) {
            ((int64_t *)test.inputs[POSITIONS].data)[row] = random_between(&seed, -2, p.keys);
            const int64_t first = random_between(&seed, -p.keys / 2, p.keys);
            const int64_t end = first + random_between(&seed, 0, p.keys);
            for (int64_t key = 0; key < p.keys; key++)
                ((bool *)test.inputs[MASK].data)[row * p.keys + key] = key >= first && key < end;
        }
        assert_matches_reference(*state, &test);
    }
}

static void build_with_strided_mask(tg_trace *trace, const tg_var *inputs, const void *context,
                                    tg_var *outputs) {
    tg_var changed[] = {inputs[0],
                        inputs[1],
                        inputs[2],
                        inputs[3],
                        tg_flip(inputs[MASK], 3),
                        tg_swap_axes(inputs[BIAS], 2, 3)};
    build_attention(trace, changed, context, outputs);
}

static void masks_and_biases_take_any_strides(void **state) {
    const problem p = {1, 2, 2, 70, 70, 8, 8, TG_F32, USE_MASK | USE_BIAS};
    kernel_case test = case_of(*state, &p);
    test.build = build_with_strided_mask;
    assert_matches_reference(*state, &test);
}

static void unseen_keys_have_no_effect_and_blind_queries_give_zeros(void **state) {
    for (int turn = 0; turn < 4; turn++) {
        const int64_t tokens = turn % 2 ? 20 : 2;
        const problem p = {1, 2, 1, tokens, 800, turn / 2 ? 32 : 24, 64, TG_F16, USE_ALL, turn / 2};
        const kernel_case test = case_of(*state, &p);
        const tg_view *inputs = test.inputs;
        fill(narrow_view(inputs[MASK], 2, 0, 1), 0);
        /* A hidden start, a hole, a whole chunk, and what lies past all queries but the last. */
        static const int64_t hidden[][2] = {{0, 70}, {100, 1}, {250, 270}, {799, 1}};
        for (size_t i = 0; i < COUNT(hidden) - 1; i++)
            fill(narrow_view(inputs[MASK], 3, hidden[i][0], hidden[i][1]), 0);
        assert_matches_reference(*state, &test);
        case_outputs clean[3];
        for (int tier = 0; tier_at(tier); tier++)
            clean[tier] = run_case(*state, &test, tier_at(tier), 1);

        for (size_t i = 0; i < COUNT(hidden); i++) {
            fill(narrow_view(inputs[KEYS], TOKENS, hidden[i][0], hidden[i][1]), NAN);
            fill(narrow_view(inputs[VALUES], TOKENS, hidden[i][0], hidden[i][1]),
                 i % 2 ? INFINITY : NAN);
            fill(narrow_view(inputs[BIAS], 3, hidden[i][0], hidden[i][1]), NAN);
        }
        assert_matches_reference(*state, &test);
        for (int tier = 0; tier_at(tier); tier++) {
            const tg_view result = run_case(*state, &test, tier_at(tier), 2).views[0];
            assert_same_bits(narrow_view(result, TOKENS, 0, tokens - 1),
                             narrow_view(clean[tier].views[0], TOKENS, 0, tokens - 1));
            for (int64_t i = 0; i < p.heads * p.value_size; i++)
                assert_true(tg_view_get(result, i) == 0);
        }
    }
}

static void special_values_that_are_seen_show(void **state) {
    static const float specials[] = {NAN, INFINITY, -INFINITY};
    const problem p = {1, 2, 2, 12, 262, 8, 8, TG_F32, USE_POSITIONS | USE_BIAS};
    for (size_t i = 0; i < COUNT(specials); i++) {
        for (int input = KEYS; input <= VALUES; input++) {
            const kernel_case test = case_of(*state, &p);
            *(float *)narrow_view(test.inputs[input], TOKENS, 256, 1).data = specials[i];
            assert_matches_reference(*state, &test);
        }
    }
}

static void extreme_biases_and_positions_match(void **state) {
    const problem p = {1, 1, 1, 6, 600, 8, 8, TG_F32, USE_POSITIONS | USE_BIAS};
    const kernel_case test = case_of(*state, &p);
    fill(narrow_view(test.inputs[BIAS], 3, 0, 300), -INFINITY);
    fill(narrow_view(test.inputs[BIAS], 2, 0, 1), -INFINITY);
    fill(narrow_view(test.inputs[BIAS], 2, 1, 1), -FLT_MAX);
    int64_t *positions = test.inputs[POSITIONS].data;
    positions[2] = INT64_MAX;
    positions[3] = INT64_MIN;
    assert_matches_reference(*state, &test);

    const problem no_keys = {1, 2, 1, 3, 0, 8, 8, TG_F32, 0};
    const kernel_case empty = case_of(*state, &no_keys);
    assert_matches_reference(*state, &empty);
}

/* Some of one sequence's queries, with only the first `keys` keys. */
static kernel_case part_of(kernel_case test, int64_t batch, int64_t first, int64_t tokens,
                           int64_t keys) {
    tg_view *inputs = test.inputs;
    for (int i = QUERIES; i <= MASK; i++)
        inputs[i] = narrow_view(inputs[i], BATCH, batch, 1);
    inputs[QUERIES] = narrow_view(inputs[QUERIES], TOKENS, first, tokens);
    inputs[POSITIONS] = narrow_view(inputs[POSITIONS], TOKENS, first, tokens);
    for (int i = KEYS; i <= VALUES; i++)
        inputs[i] = narrow_view(inputs[i], TOKENS, 0, keys);
    for (int i = MASK; i <= BIAS; i++)
        inputs[i] = narrow_view(narrow_view(inputs[i], 2, first, tokens), 3, 0, keys);
    return test;
}

static void a_querys_bits_do_not_depend_on_its_company_or_the_capacity(void **state) {
    static const problem problems[] = {{2, 3, 1, 512, 1100, 64, 64, TG_F16, USE_POSITIONS, true},
                                       {2, 1, 1, 512, 1100, 32, 96, TG_BF16, USE_ALL, true},
                                       {2, 2, 2, 512, 1100, 20, 32, TG_BF16, USE_ALL},
                                       {2, 2, 1, 512, 1100, 16, 16, TG_F32, USE_POSITIONS}};
    static const int64_t parts[][3] = {{0, 511, 1}, {0, 177, 7}, {0, 0, 1},
                                       {1, 0, 1},   {1, 218, 1}, {1, 200, 40}};
    for (size_t turn = 0; tier_at((int)(turn / COUNT(problems))); turn++) {
        const char *tier = tier_at((int)(turn / COUNT(problems)));
        const kernel_case test = case_of(*state, &problems[turn % COUNT(problems)]);
        const tg_view all = run_case(*state, &test, tier, 2).views[0];
        for (size_t i = 0; i < 2 * COUNT(parts); i++) {
            const int64_t batch = parts[i / 2][0], first = parts[i / 2][1],
                          tokens = parts[i / 2][2];
            const int64_t last =
                (int64_t)tg_view_get(test.inputs[POSITIONS], batch * 512 + first + tokens - 1);
            const kernel_case part = part_of(test, batch, first, tokens, i % 2 ? last + 1 : 1100);
            assert_same_bits(run_case(*state, &part, tier, i % 2 ? 1 : 5).views[0],
                             narrow_view(narrow_view(all, BATCH, batch, 1), TOKENS, first, tokens));
        }
    }
}

/* The slots past the last position lie in pages that cannot be read. */
#ifndef _WIN32
static void slots_past_the_position_are_not_touched(void **state) {
    enum { CAPACITY = 4096, USED = 11, ROOM = 1 << 21 };
    for (int64_t turn = 0; turn < 4; turn++) {
        const problem p = {1,
                           3,
                           1,
                           turn % 2 ? USED : 1,
                           USED,
                           turn / 2 ? 64 : 21,
                           turn / 2 ? 64 : 21,
                           TG_F16,
                           USE_POSITIONS,
                           true};
        const kernel_case test = case_of(*state, &p);
        kernel_case roomy = test;
        const size_t page = (size_t)sysconf(_SC_PAGESIZE), used = USED * (size_t)p.size * 2;
        char *memory = mmap(NULL, ROOM, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        assert_true(memory != MAP_FAILED);
        assert_int_equal(mprotect(memory, page, PROT_READ | PROT_WRITE), 0);
        memcpy(memory + page - used, test.inputs[KEYS].data, used);
        roomy.inputs[KEYS] = roomy.inputs[VALUES] =
            TG_VIEW(memory + page - used, TG_F16, 1, CAPACITY, 1, p.size);
        memcpy(test.inputs[VALUES].data, test.inputs[KEYS].data, used);
        for (int tier = 0; tier_at(tier); tier++)
            assert_same_bits(run_case(*state, &roomy, tier_at(tier), 2).views[0],
                             run_case(*state, &test, tier_at(tier), 1).views[0]);
        assert_int_equal(munmap(memory, ROOM), 0);
    }
}
#endif

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(attention_matches_at_odd_sizes),
        arena_test(f32_is_not_rounded),
        arena_test(rounded_sums_do_not_overflow),
        arena_test(rounding_hides_no_special_value),
        arena_test(random_problems_match),
        arena_test(masks_and_biases_take_any_strides),
        arena_test(unseen_keys_have_no_effect_and_blind_queries_give_zeros),
        arena_test(special_values_that_are_seen_show),
        arena_test(extreme_biases_and_positions_match),
        arena_test(a_querys_bits_do_not_depend_on_its_company_or_the_capacity),
        posix_arena_test(slots_past_the_position_are_not_touched),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
