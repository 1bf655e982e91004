#include "harness.h"

#include "tensor/view.h"

#include <math.h>

static const int64_t lengths[] = {1, 3, 16, 63, 64, 100, 577, 5003};

static void build_rms_norm(tg_trace *trace, const tg_var *inputs, const void *context,
                           tg_var *outputs) {
    (void)trace, (void)context;
    outputs[0] = tg_normalize_rms(tg_swap_axes(inputs[0], 0, 1), inputs[1], 1e-5);
    outputs[1] = tg_swap_axes(tg_normalize_rms(inputs[0], tg_none(), 1e-5), 0, 1);
}

static void build_layer_norm(tg_trace *trace, const tg_var *inputs, const void *context,
                             tg_var *outputs) {
    (void)trace, (void)context;
    outputs[0] = tg_normalize_layer(inputs[0], tg_none(), tg_none(), 1e-5);
    if (!tg_is_none(inputs[1]))
        outputs[1] = tg_normalize_layer(tg_swap_axes(inputs[0], 0, 1), inputs[1],
                                        tg_flip(inputs[2], 0), 1e-5);
}

static void build_softmax(tg_trace *trace, const tg_var *inputs, const void *context,
                          tg_var *outputs) {
    (void)trace, (void)context;
    /* Scaled up, so that the tolerance means as much for a long row. */
    const tg_var length = tg_number((double)tg_var_dim(inputs[0], -1).value);
    outputs[0] = tg_mul(tg_softmax(inputs[0], -1), length);
    outputs[1] = tg_softmax(tg_mul(inputs[0], tg_number(200)), 1);
    outputs[2] = tg_log_softmax(inputs[0], -1);
    outputs[3] = tg_log_softmax(tg_mul(inputs[0], tg_number(200)), -1);
}

static void norms_and_softmax_match_at_any_length(void **state) {
    uint64_t seed = 1;
    for (size_t i = 0; i < COUNT(lengths); i++) {
        const int64_t n = lengths[i];
        const tg_view x = random_view(*state, &seed, TG_VIEW(NULL, TG_F32, 3, 5, n));
        const tg_view weight = random_view(*state, &seed, TG_VIEW(NULL, TG_F32, n));
        const tg_view bias = random_view(*state, &seed, TG_VIEW(NULL, TG_F32, n));
        float *data = x.data;
        data[2 * n - 1] = NAN;
        data[3 * n] = INFINITY;
        data[4 * n + n / 2] = -INFINITY;
        for (int64_t column = 0; column < n; column++)
            data[6 * n + column] = -INFINITY;
        assert_matches_reference(
            *state, &(kernel_case){build_rms_norm, NULL, {x, weight}, "rms_norm", 1e-6});
        assert_matches_reference(
            *state, &(kernel_case){build_layer_norm, NULL, {x, weight, bias}, "layer_norm", 1e-6});
        assert_matches_reference(*state, &(kernel_case){build_softmax, NULL, {x}, "softmax", 1e-6});
    }
}

static void build_all(tg_trace *trace, const tg_var *inputs, const void *context, tg_var *outputs) {
    build_softmax(trace, inputs, context, outputs);
    build_rms_norm(trace, inputs, context, outputs + 4);
    build_layer_norm(trace, inputs, context, outputs + 6);
}

static void build_one_softmax(tg_trace *trace, const tg_var *inputs, const void *context,
                              tg_var *outputs) {
    (void)trace, (void)context;
    outputs[0] = tg_softmax(tg_cast(inputs[0], TG_F32), -1);
}

static void rows_take_other_dtypes(void **state) {
    uint64_t seed = 4;
    for (size_t i = 0; i < COUNT(lengths); i++) {
        const tg_view x = random_view(*state, &seed, TG_VIEW(NULL, TG_F64, 3, 5, lengths[i]));
        const tg_view weight = random_view(*state, &seed, TG_VIEW(NULL, TG_F64, lengths[i]));
        ((double *)x.data)[2 * lengths[i] - 1] = NAN;
        assert_matches_reference(*state,
                                 &(kernel_case){build_all, NULL, {x, weight, weight}, NULL, 1e-13});
        const tg_view narrow =
            random_view(*state, &seed, TG_VIEW(NULL, i % 2 ? TG_BF16 : TG_I8, 3, 5, lengths[i]));
        assert_matches_reference(
            *state, &(kernel_case){build_one_softmax, NULL, {narrow}, "softmax", 1e-6});
    }
}

static void layer_norm_of_a_constant_row_is_zeros(void **state) {
    static const struct {
        float value;
        int64_t length;
    } rows[] = {{1234, 256}, {1234.567F, 100}, {-0.1F, 231}};
    static const float zeros[256];
    for (size_t i = 0; i < COUNT(rows); i++) {
        float x[COUNT(zeros)];
        for (size_t column = 0; column < COUNT(x); column++)
            x[column] = rows[i].value;
        const kernel_case test = {
            build_layer_norm, NULL, {TG_VIEW(x, TG_F32, rows[i].length)}, "layer_norm"};
        for (int tier = 0; tier_at(tier); tier++)
            assert_close(run_case(*state, &test, tier_at(tier), 1).views[0],
                         TG_VIEW(zeros, TG_F32, rows[i].length), 0);
    }
}

static void build_rope(tg_trace *trace, const tg_var *inputs, const void *context,
                       tg_var *outputs) {
    (void)trace;
    outputs[0] = tg_rope(tg_swap_axes(inputs[0], 1, 2), inputs[1], context);
}

static void rope_matches_in_both_pairings(void **state) {
    static const int64_t sizes[][2] = {{2, 0}, {64, 0}, {70, 0}, {80, 32}, {9, 6}};
    uint64_t seed = 2;
    for (size_t i = 0; i < 2 * COUNT(sizes); i++) {
        const tg_rope_options options = {.dims = sizes[i / 2][1], .interleaved = i % 2};
        const kernel_case test = {
            build_rope,
            &options,
            {random_view(*state, &seed, TG_VIEW(NULL, TG_F32, 2, 41, 3, sizes[i / 2][0])),
             random_view(*state, &seed, TG_VIEW(NULL, TG_I32, 2, 41))},
            "rope",
            1e-6};
        assert_matches_reference(*state, &test);
    }
}

static void rope_turns_equal_rows_alike(void **state) {
    tg_view x = random_view(*state, &(uint64_t){3}, TG_VIEW(NULL, TG_F32, 2, 1, 4, 128));
    x.strides[0] = x.strides[2] = 0;
    const kernel_case test = {build_rope, NULL, {x, TG_VIEW(&(int64_t){5}, TG_I64, 1)}, "rope"};
    for (int tier = 0; tier_at(tier); tier++) {
        const tg_view turned = run_case(*state, &test, tier_at(tier), 2).views[0];
        tg_view first_row = turned;
        first_row.strides[0] = first_row.strides[1] = 0;
        assert_same_bits(turned, first_row);
    }
}

/* Appends entries [batch, tokens, heads, size] to `cache` in place. */
static void append(tg_arena *arena, const char *tier, tg_view cache, tg_view entries,
                   tg_view positions, tg_error *err) {
    tg_trace *trace = tg_trace_new(err);
    const tg_var state = tg_param(trace, tg_tensor_borrow(arena, cache, err));
    const tg_var where =
        tg_input(trace, "positions", TG_I64, TG_SHAPE(entries.shape[0], entries.shape[1]));
    tg_cache_append(state, tg_swap_axes(tg_constant(trace, entries), 1, 2), where);
    tg_graph *graph = tg_trace_finish(trace, err);
    tg_device *device = tg_device_new(&(tg_device_options){.threads = 2, .max_tier = tier}, err);
    tg_plan *plan = tg_compile(graph, &(tg_compile_options){.device = device}, err);
    tg_runner *runner = tg_runner_new(plan, NULL, err);
    tg_set_input(runner, "positions", positions, err);
    assert_ok(err);
    tg_run(runner, err);
    size_t count = 0;
    const tg_profile_entry *steps = tg_runner_profile(runner, &count);
    assert_string_equal(steps[count - 1].kernel, "cache_append");
    tg_runner_free(runner);
    tg_plan_free(plan);
    tg_device_free(device);
    tg_graph_free(graph);
}

static void cache_append_writes_only_its_slots_and_only_on_success(void **state) {
    enum { BATCH = 2, HEADS = 3, CAPACITY = 100, TOKENS = 90, SIZE = 67 };
    static const tg_dtype dtypes[] = {TG_F16, TG_F32, TG_F64};
    for (int turn = 0; tier_at(turn / 3); turn++) {
        const tg_view info = TG_VIEW(NULL, dtypes[turn % 3], BATCH, HEADS, CAPACITY, SIZE);
        const tg_view cache = random_view(*state, &(uint64_t){4}, info);
        const tg_view expected = random_view(*state, &(uint64_t){4}, info);
        const tg_view entries = random_view(*state, &(uint64_t){5},
                                            TG_VIEW(NULL, info.dtype, BATCH, TOKENS, HEADS, SIZE));
        const tg_view positions =
            random_view(*state, &(uint64_t){6}, TG_VIEW(NULL, TG_I64, BATCH, TOKENS));
        int64_t *slots = positions.data;
        tg_error err = {0};
        for (int64_t bad = -1; bad <= CAPACITY; bad += CAPACITY + 1) {
            slots[BATCH * TOKENS - 1] = bad;
            append(*state, tier_at(turn / 3), cache, entries, positions, &err);
            assert_error(&err, TG_ERROR_INDEX, "outside a cache");
            assert_same_bits(cache, expected);
        }
        slots[BATCH * TOKENS - 1] = CAPACITY - 1;
        append(*state, tier_at(turn / 3), cache, entries, positions, &err);
        assert_ok(&err);
        for (int64_t row = 0; row < (int64_t)BATCH * TOKENS * HEADS; row++) {
            const int64_t head = row / HEADS / TOKENS * HEADS + row % HEADS;
            memcpy(tgi_view_at(&expected, (head * CAPACITY + slots[row / HEADS]) * SIZE),
                   tgi_view_at(&entries, row * SIZE), SIZE * tg_dtype_size(info.dtype));
        }
        assert_same_bits(cache, expected);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(norms_and_softmax_match_at_any_length),
        arena_test(rows_take_other_dtypes),
        arena_test(layer_norm_of_a_constant_row_is_zeros),
        arena_test(rope_matches_in_both_pairings),
        arena_test(rope_turns_equal_rows_alike),
        arena_test(cache_append_writes_only_its_slots_and_only_on_success),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
