/* What the tests from tests/cpu leave out: indexing, other dtypes, and the sizes of models. */
#include "gpu/harness.h"

#include <math.h>

static void build_indexing(tg_trace *trace, const tg_var *inputs, const void *context,
                           tg_var *outputs) {
    (void)trace, (void)context;
    const tg_var x = inputs[0], indices = inputs[1];
    for (int axis = 0; axis < 3; axis++)
        outputs[axis] = tg_take(x, tg_swap_axes(indices, 0, 2), axis);
    outputs[3] = tg_gather(x, indices, 2);
    outputs[4] = tg_gather(tg_flip(tg_slice(x, 0, 0, 1, 1), 1), indices, 1);
    outputs[5] = tg_take(x, tg_index(tg_reshape(indices, TG_SHAPE(-1)), 0, 1), 1);
}

static void take_and_gather_move_elements_of_every_size(void **state) {
    static const tg_dtype dtypes[] = {TG_BOOL, TG_BF16, TG_F32, TG_I64};
    uint64_t seed = 1;
    const tg_view indices = random_view(*state, &seed, TG_VIEW(NULL, TG_I64, 5, 1, 67));
    for (int64_t i = 0; i < tg_view_count(indices); i++)
        ((int64_t *)indices.data)[i] = random_between(&seed, -5, 4);
    for (size_t i = 0; i < COUNT(dtypes); i++) {
        const tg_view x = random_view(*state, &seed, TG_VIEW(NULL, dtypes[i], 5, 7, 67));
        assert_gpu_matches(*state, &(kernel_case){build_indexing, NULL, {x, indices}, "gather"});
    }
}

static void iota_counts_to_a_size_that_is_met_at_run_time(void **state) {
    tg_error err = {0};
    tg_trace *trace = tg_trace_new(&err);
    const tg_dim length = tg_symbol(trace, "length");
    tg_input(trace, "x", TG_U8, TG_SHAPE(length));
    tg_output(trace, "counted", tg_iota(trace, TG_I64, length));
    tg_output(trace, "length", tg_dim_to_var(trace, length));
    tg_runner *runner = runner_on(*state, graph_of(*state, trace, &err), gpu, &err);
    static const uint8_t x[601];
    for (int64_t n = 1; n <= 601; n += 300) {
        tg_set_input(runner, "x", TG_VIEW(x, TG_U8, n), &err);
        tg_run(runner, &err);
        assert_ok(&err);
        assert_values(tg_get_output(runner, "length", NULL), 0, (double)n);
        for (int64_t i = 0; i < n; i++)
            assert_true(tg_view_get(tg_get_output(runner, "counted", NULL), i) == (double)i);
    }
    assert_int_equal(count_host_steps(runner), 0);
}

static void build_reductions(tg_trace *trace, const tg_var *inputs, const void *context,
                             tg_var *outputs) {
    (void)trace, (void)context;
    for (int axis = 0; axis < 2; axis++) {
        *outputs++ = tg_sum(inputs[0], TG_AXES(axis));
        *outputs++ = tg_min(inputs[0], TG_AXES(axis));
        *outputs++ = tg_argmax(inputs[0], axis);
    }
}

static void reductions_take_other_dtypes(void **state) {
    uint64_t seed = 2;
    for (tg_dtype dtype = TG_BOOL; dtype <= widest_dtype(); dtype++) {
        const tg_view x = scaled_view(*state, &seed, TG_VIEW(NULL, dtype, 3, 20011), 3);
        const double tolerance = dtype == TG_F64 ? 1e-12 : dtype == TG_F32 ? 1e-4 : 0x1p-7;
        assert_gpu_matches(*state, &(kernel_case){build_reductions, NULL, {x}, NULL, tolerance});
    }
}

static void build_orders(tg_trace *trace, const tg_var *inputs, const void *context,
                         tg_var *outputs) {
    (void)trace, (void)context;
    const tg_ranked up = tg_sort(inputs[0], 1, false);
    const tg_ranked best = tg_top_k(tg_swap_axes(inputs[0], 0, 2), 2, 1);
    outputs[0] = up.values, outputs[1] = up.indices;
    outputs[2] = best.values, outputs[3] = best.indices;
    outputs[4] = tg_sort(inputs[0], 2, true).indices;
}

static void sorts_are_stable_and_put_nan_on_top(void **state) {
    static const tg_dtype dtypes[] = {TG_F32, TG_BF16, TG_U8, TG_I64, TG_U64, TG_F16, TG_F64};
    static const double specials[] = {NAN, -0.0, INFINITY, 0, -NAN, -INFINITY, -0.0, 1e30, -1e30};
    uint64_t seed = 5;
    for (size_t i = 0; i < (is_thorough ? COUNT(dtypes) : 4); i++) {
        const tg_view x = random_view(*state, &seed, TG_VIEW(NULL, dtypes[i], 2, 4200, 3));
        const tg_view some = narrow_view(narrow_view(x, 0, 1, 1), 1, 2040, COUNT(specials));
        assert_true(tg_view_copy(narrow_view(some, 2, 1, 1),
                                 TG_VIEW(specials, TG_F64, 1, COUNT(specials), 1), NULL));
        assert_gpu_matches(*state, &(kernel_case){build_orders, NULL, {x}, "sort"});
    }
}

static void build_totals(tg_trace *trace, const tg_var *inputs, const void *context,
                         tg_var *outputs) {
    (void)trace, (void)context;
    for (int axis = 0; axis < 3; axis++)
        outputs[axis] = tg_cumsum(inputs[0], axis);
    outputs[3] = tg_product(inputs[0], TG_AXES(0, 2));
    outputs[4] = tg_all(inputs[0], TG_AXES(1));
}

static void running_sums_and_products_match(void **state) {
    uint64_t seed = 6;
    for (int i = 0; i < 2; i++) {
        const tg_view info = TG_VIEW(NULL, i ? TG_I64 : TG_F32, 3, 3001, 5);
        const tg_view x = random_view(*state, &seed, info);
        assert_gpu_matches(*state, &(kernel_case){build_totals, NULL, {x}, "cumsum", 1e-5});
    }
}

static void build_rows(tg_trace *trace, const tg_var *inputs, const void *context,
                       tg_var *outputs) {
    (void)trace, (void)context;
    const tg_var x = inputs[0], length = tg_number((double)tg_var_dim(x, 1).value);
    outputs[0] = tg_normalize_rms(x, inputs[1], 1e-5);
    outputs[1] = tg_normalize_layer(x, inputs[1], tg_flip(inputs[1], 0), 1e-5);
    outputs[2] = tg_mul(tg_softmax(x, 1), length);
    outputs[3] = tg_argmax(x, 1);
}

static void rows_match_at_the_sizes_of_models(void **state) {
    static const int64_t sizes[][2] = {{1, 576},    {1, 4096},  {512, 896}, {77, 8192},
                                       {4000, 128}, {1, 49152}, {3, 151936}};
    only_if_thorough();
    uint64_t seed = 3;
    for (size_t i = 0; i < COUNT(sizes); i++) {
        const tg_view x = scaled_view(*state, &seed, tg_view_of(NULL, TG_F32, 2, sizes[i]), 4);
        const tg_view weight = random_view(*state, &seed, TG_VIEW(NULL, TG_F32, sizes[i][1]));
        assert_gpu_matches(*state, &(kernel_case){build_rows, NULL, {x, weight}, NULL, 5e-6});
    }
}

typedef struct problem {
    int64_t batch, heads, key_heads, tokens, used, capacity, size;
    tg_dtype dtype;
} problem;

static void build_attention(tg_trace *trace, const tg_var *inputs, const void *context,
                            tg_var *outputs) {
    (void)trace, (void)context;
    const tg_var queries = tg_rope(tg_swap_axes(inputs[0], 1, 2), inputs[3], NULL);
    const tg_attention_options options = {.positions = inputs[3]};
    outputs[0] = tg_merge_heads(tg_attention(queries, inputs[1], inputs[2], &options));
}

/* Each sequence is shorter than the one before, and NaN fills the rest of its cache. */
static void check_attention(tg_arena *arena, problem p) {
    uint64_t seed = 4;
    const tg_view cache = TG_VIEW(NULL, p.dtype, p.batch, p.key_heads, p.capacity, p.size);
    kernel_case test = {
        build_attention,
        NULL,
        {scaled_view(arena, &seed, TG_VIEW(NULL, TG_F32, p.batch, p.tokens, p.heads, p.size), 4),
         random_view(arena, &seed, cache), random_view(arena, &seed, cache),
         random_view(arena, &seed, TG_VIEW(NULL, TG_I64, p.batch, p.tokens))},
        "attention",
        1e-5,
        TG_PRECISION_EXACT};
    for (int64_t row = 0; row < p.batch; row++) {
        const int64_t first = (p.used - p.tokens) / (1 + row), end = first + p.tokens;
        for (int64_t i = 0; i < p.tokens; i++)
            ((int64_t *)test.inputs[3].data)[row * p.tokens + i] = first + i;
        for (int i = 1; i <= 2; i++) {
            const tg_view rest =
                narrow_view(narrow_view(test.inputs[i], 0, row, 1), 2, end, p.capacity - end);
            tg_view nans = tg_view_of(&(float){NAN}, TG_F32, 4, rest.shape);
            for (int axis = 0; axis < 4; axis++)
                nans.strides[axis] = 0;
            assert_true(tg_view_copy(rest, nans, NULL));
        }
    }
    const tg_view expected = run_reference(arena, &test).views[0];
    assert_close(run_on_gpu(arena, &test).views[0], expected, test.tolerance);
    /* Queries and weights may then be rounded to the 8 bits of a bf16. */
    test.precision = TG_PRECISION_DEFAULT;
    assert_close(run_on_gpu(arena, &test).views[0], expected, 1e-2);
    tg_arena_reset(arena);
}

static void attention_takes_wide_heads(void **state) {
    check_attention(*state, (problem){2, 2, 1, 3, 40, 50, 258, TG_F16});
}

static void attention_matches_at_the_sizes_of_models(void **state) {
    static const problem problems[] = {
        {1, 9, 3, 1, 1, 2048, 64, TG_F16},      {1, 9, 3, 1, 777, 2048, 64, TG_F32},
        {3, 14, 2, 1, 2048, 2048, 64, TG_BF16}, {2, 32, 8, 1, 4000, 4096, 128, TG_F16},
        {1, 8, 1, 1, 300, 512, 256, TG_BF16},   {1, 32, 8, 4, 1000, 1024, 128, TG_BF16},
        {1, 9, 3, 512, 512, 600, 64, TG_F16},   {2, 8, 2, 131, 400, 512, 128, TG_BF16},
        {2, 12, 12, 128, 128, 128, 32, TG_F32}, {1, 4, 4, 70, 100, 128, 96, TG_F16},
    };
    only_if_thorough();
    for (size_t i = 0; i < COUNT(problems); i++)
        check_attention(*state, problems[i]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(take_and_gather_move_elements_of_every_size),
        arena_test(iota_counts_to_a_size_that_is_met_at_run_time),
        arena_test(reductions_take_other_dtypes),
        arena_test(sorts_are_stable_and_put_nan_on_top),
        arena_test(running_sums_and_products_match),
        arena_test(rows_match_at_the_sizes_of_models),
        arena_test(attention_takes_wide_heads),
        arena_test(attention_matches_at_the_sizes_of_models),
    };
    return run_gpu_tests(tests);
}
