/* The reference kernels share these loops, so the results are checked against plain ones here. */
#include "harness.h"
#include "ops/ranking.h"
#include "ops/vision.h"

#include <math.h>
#include <stdlib.h>

static const tg_dtype dtypes[] = {TG_BOOL, TG_I8,  TG_U8,   TG_I16, TG_I32, TG_U32,
                                  TG_I64,  TG_F16, TG_BF16, TG_F32, TG_F64};
static const int thread_counts[] = {1, 2, 5};

static void set(tg_view view, int64_t index, double value) {
    tgi_convert(tgi_view_at(&view, index), view.dtype, 1, &value, TG_F64, 1, 1);
}

static void assert_gives(tg_arena *arena, const kernel_case *test, const tg_view *expected) {
    for (size_t turn = 0; turn <= COUNT(thread_counts); turn++) {
        const case_outputs actual =
            run_case(arena, test, turn ? tier_at(0) : NULL, turn ? thread_counts[turn - 1] : 1);
        for (int i = 0; i < actual.count; i++)
            assert_same_bits(actual.views[i], expected[i]);
    }
}

typedef enum operation { TAKE, GATHER, SCATTER, SCATTER_ADD, OPERATION_COUNT } operation;

/* Along the middle one of three axes. The operands go through a flip, which leaves them strided. */
typedef struct indexing {
    operation operation;
    bool is_strided;
} indexing;

static void build_indexing(tg_trace *trace, const tg_var *inputs, const void *context,
                           tg_var *outputs) {
    (void)trace;
    const indexing *how = context;
    tg_var in[3];
    for (int i = 0; i < 3; i++)
        in[i] = how->is_strided ? tg_flip(inputs[i], 2) : inputs[i];
    const tg_var y = how->operation == TAKE      ? tg_take(in[0], tg_flatten(in[1], 0, 2), 1)
                     : how->operation == GATHER  ? tg_gather(in[0], in[1], 1)
                     : how->operation == SCATTER ? tg_scatter(in[0], in[1], in[2], 1)
                                                 : tg_scatter_add(in[0], in[1], in[2], 1);
    outputs[0] = how->is_strided ? tg_flip(y, 2) : y;
}

static void check_indexing(tg_arena *arena, uint64_t *seed, const int64_t *sizes, tg_dtype dtype,
                           indexing how, bool by_rows) {
    const int64_t outer = sizes[0], size = sizes[1], count = sizes[2], inner = sizes[3];
    const bool reads = how.operation <= GATHER;
    const tg_view x = random_view(arena, seed, TG_VIEW(NULL, dtype, outer, size, inner));
    const tg_view plain = random_view(arena, seed, TG_VIEW(NULL, dtype, outer, count, inner));
    const tg_view places = random_view(
        arena, seed, TG_VIEW(NULL, TG_I64, by_rows ? 1 : outer, count, by_rows ? 1 : inner));
    for (int64_t i = 0; i < tg_view_count(places); i++)
        ((int64_t *)places.data)[i] = random_between(seed, -size, size - 1);
    const tg_view expected = random_view(arena, seed, reads ? plain : x);
    for (int64_t i = 0; !reads && i < tg_view_count(x); i++) {
        set(x, i, (double)random_between(seed, 0, 9));
        set(expected, i, tg_view_get(x, i));
    }
    for (int64_t i = 0; i < tg_view_count(plain); i++) {
        const int64_t index = ((int64_t *)places.data)[by_rows ? i / inner % count : i];
        const int64_t at = (i / inner / count * size + (index + size) % size) * inner + i % inner;
        if (how.operation == SCATTER_ADD)
            set(plain, i, (double)random_between(seed, 0, 1));
        if (reads)
            set(expected, i, tg_view_get(x, at));
        else
            set(expected, at,
                tg_view_get(plain, i) + (how.operation == SCATTER ? 0 : tg_view_get(expected, at)));
    }
    assert_gives(arena, &(kernel_case){build_indexing, &how, {x, places, plain}, "picks"},
                 &expected);
}

static void indexing_matches_plain_loops(void **state) {
    static const int64_t sizes[][4] = {{1, 1, 1, 1},    {2, 5, 7, 3},      {1, 900, 13001, 1},
                                       {3001, 6, 5, 1}, {1, 70, 301, 131}, {3, 40, 90, 67}};
    uint64_t seed = 1;
    for (size_t i = 0; i < COUNT(sizes); i++) {
        for (int turn = 0; turn < 4 * OPERATION_COUNT; turn++) {
            const indexing how = {(operation)(turn / 4), turn % 4 == 3};
            const int64_t least = how.operation == SCATTER_ADD ? 4 : 0;
            check_indexing(*state, &seed, sizes[i],
                           dtypes[random_between(&seed, least, COUNT(dtypes) - 1)], how,
                           how.operation == TAKE || turn % 2 == (int)i % 2);
        }
    }
}

static void the_first_bad_index_is_reported(void **state) {
    enum { PLACES = 100000 };
    const tg_view places = random_view(*state, &(uint64_t){2}, TG_VIEW(NULL, TG_I64, PLACES));
    ((int64_t *)places.data)[PLACES / 3] = -101;
    ((int64_t *)places.data)[PLACES / 2 + 9] = INT64_MIN;
    for (int64_t inner = 1; inner < 40; inner += 32) {
        for (int writes = 0; writes < 2; writes++) {
            tg_error err = {0};
            tg_trace *trace = tg_trace_new(&err);
            const tg_var x = tg_full(trace, TG_F32, TG_SHAPE(100, inner), 1);
            const tg_var at = tg_expand_dims(tg_input(trace, "at", TG_I64, TG_SHAPE(PLACES)), 1);
            tg_output(trace, "y",
                      writes ? tg_scatter(x, at, tg_number(2), 0) : tg_gather(x, at, 0));
            tg_graph *graph = tg_trace_finish(trace, &err);
            tg_plan *plan = tg_compile(graph, NULL, &err);
            tg_runner *runner = tg_runner_new(plan, NULL, &err);
            tg_set_input(runner, "at", places, &err);
            tg_run(runner, &err);
            assert_error(&err, TG_ERROR_INDEX,
                         "index -101 is out of range for an axis of size 100");
            tg_runner_free(runner);
            tg_plan_free(plan);
            tg_graph_free(graph);
        }
    }
}

typedef struct ranked {
    double value;
    int64_t index;
    bool descending;
} ranked;

static int compare(const void *left, const void *right) {
    const ranked *a = left, *b = right;
    const int order = isnan(a->value) || isnan(b->value)
                          ? !!isnan(a->value) - !!isnan(b->value)
                          : (a->value > b->value) - (a->value < b->value);
    return order ? (a->descending ? -order : order) : a->index < b->index ? -1 : 1;
}

typedef struct sorting {
    int64_t length;
    bool descending;
} sorting;

static void build_sort(tg_trace *trace, const tg_var *inputs, const void *context,
                       tg_var *outputs) {
    (void)trace;
    const sorting *how = context;
    const tg_ranked first = tgi_sort_first(inputs[0], 1, how->descending, tg_dim_of(how->length));
    outputs[0] = first.values;
    outputs[1] = first.indices;
}

/* Spread out, with ties, rising, or with many special values. */
static double value_to_sort(uint64_t *seed, int style, int64_t index) {
    static const double specials[] = {NAN, -NAN, INFINITY, -INFINITY, 0.0, -0.0, 1e-42, -1e-42};
    const double any = (double)random_between(seed, -999999, 999999);
    if (style == 3 ? random_between(seed, 0, 9) : !random_between(seed, 0, 999))
        return specials[random_between(seed, style == 3 && index % 501 ? 3 : 0,
                                       COUNT(specials) - 1)];
    return style == 0   ? ldexp(any, (int)random_between(seed, -30, 10))
           : style == 2 ? (double)index / 4
                        : round(any / 2e5);
}

static void check_sort(tg_arena *arena, uint64_t *seed, tg_view info, sorting how, int style) {
    const int64_t outer = info.shape[0], size = info.shape[1], inner = info.shape[2];
    const tg_view x = random_view(arena, seed, info);
    for (int64_t i = 0; i < tg_view_count(x); i++)
        set(x, i, value_to_sort(seed, style, i));
    const tg_view expected[] = {
        random_view(arena, seed, TG_VIEW(NULL, x.dtype, outer, how.length, inner)),
        random_view(arena, seed, TG_VIEW(NULL, TG_I64, outer, how.length, inner))};
    ranked *order = calloc((size_t)size, sizeof *order);
    for (int64_t lane = 0; lane < outer * inner; lane++) {
        const int64_t from = lane / inner * size * inner + lane % inner;
        for (int64_t i = 0; i < size; i++)
            order[i] = (ranked){tg_view_get(x, from + i * inner), i, how.descending};
        qsort(order, (size_t)size, sizeof *order, compare);
        for (int64_t i = 0; i < how.length; i++) {
            const int64_t at = (lane / inner * how.length + i) * inner + lane % inner;
            memcpy(tgi_view_at(expected, at), tgi_view_at(&x, from + order[i].index * inner),
                   tg_dtype_size(x.dtype));
            ((int64_t *)expected[1].data)[at] = order[i].index;
        }
    }
    free(order);
    assert_gives(arena, &(kernel_case){build_sort, &how, {x}, "sort"}, expected);
}

static void sorts_are_stable_with_nan_as_the_largest(void **state) {
    /* The shape, and how many to keep. */
    static const int64_t sizes[][4] = {{1, 1, 1, 1},     {300, 7, 2, 7},    {9, 24, 1, 3},
                                       {9, 25, 1, 25},   {9, 25, 1, 23},    {3, 1001, 1, 1},
                                       {40, 333, 1, 23}, {2, 500, 3, 5},    {3, 3001, 1, 24},
                                       {2, 900, 2, 500}, {1, 9001, 1, 9001}};
    uint64_t seed = 3;
    for (size_t i = 0; i < COUNT(sizes) * COUNT(dtypes) * 2; i++) {
        const int64_t *own = sizes[i / 2 / COUNT(dtypes)];
        check_sort(*state, &seed, tg_view_of(NULL, dtypes[i / 2 % COUNT(dtypes)], 3, own),
                   (sorting){own[3], i % 2}, (int)random_between(&seed, 0, 3));
    }
}

static void build_windows(tg_trace *trace, const tg_var *inputs, const void *context,
                          tg_var *outputs) {
    (void)trace, (void)context;
    const tg_var turned = tg_swap_axes(inputs[0], 0, 1);
    outputs[0] = tg_dynamic_slice(turned, 1, inputs[1], TG_DIM(201));
    outputs[1] = tg_dynamic_update(turned, 0, inputs[1], tg_slice(turned, 0, 7, 207, 2));
}

static void windows_match_the_reference(void **state) {
    const tg_view x = random_view(*state, &(uint64_t){4}, TG_VIEW(NULL, TG_F16, 300, 401));
    const tg_view start = tg_view_of(&(int64_t){-250}, TG_I64, 0, NULL);
    assert_matches_reference(*state, &(kernel_case){build_windows, NULL, {x, start}, "window"});
}

/* The weights are eighths, so that the sums of whole numbers are exact, and often end in a half. */
static void build_blend(tg_trace *trace, const tg_var *inputs, const void *context,
                        tg_var *outputs) {
    (void)trace, (void)context;
    const tg_var weights =
        tg_div(tg_sub(tg_mod(inputs[1], tg_number(13)), tg_number(3)), tg_number(8));
    const tg_var x = tg_cast(tg_mul(inputs[0], tg_number(2)), tg_var_dtype(inputs[2]));
    outputs[0] = tgi_blend(x, tg_sub(inputs[1], tg_number(50)), tg_cast(weights, TG_F32), 1);
}

static void blends_match_the_reference(void **state) {
    /* The elements before the axis and after it, the taps, and the places. */
    static const int64_t sizes[][4] = {{1, 1, 1, 1},   {3, 2, 0, 5},   {130, 1, 2, 77},
                                       {67, 3, 5, 41}, {5, 15, 3, 9},  {2, 16, 3, 9},
                                       {33, 63, 2, 7}, {3, 64, 4, 90}, {2, 301, 3, 50}};
    uint64_t seed = 5;
    for (size_t i = 0; i < 2 * COUNT(sizes); i++) {
        const int64_t *own = sizes[i / 2];
        const tg_view x = random_view(*state, &seed, TG_VIEW(NULL, TG_U8, own[0], 50, own[1]));
        const tg_view taps = random_view(*state, &seed, TG_VIEW(NULL, TG_I64, own[2], own[3]));
        assert_matches_reference(
            *state,
            &(kernel_case){
                build_blend, NULL, {x, taps, TG_VIEW(NULL, i % 2 ? TG_U8 : TG_F32, 0)}, "blend"});
    }
}

enum { MANY = 1100001 }; /* too many to fold */

static void build_counting(tg_trace *trace, const tg_var *inputs, const void *context,
                           tg_var *outputs) {
    (void)inputs, (void)context;
    outputs[0] = tgi_count_from(trace, TG_DIM(-7), TG_DIM(MANY));
}

static void counting_is_shared_out(void **state) {
    const tg_view expected = random_view(*state, &(uint64_t){6}, TG_VIEW(NULL, TG_I64, MANY));
    for (int64_t i = 0; i < expected.shape[0]; i++)
        ((int64_t *)expected.data)[i] = i - 7;
    assert_gives(*state, &(kernel_case){build_counting, .kernel = "iota"}, &expected);
}

static void build_nested(tg_trace *trace, const tg_var *inputs, const void *context,
                         tg_var *outputs) {
    (void)trace, (void)context;
    tg_var x = inputs[0];
    for (int turn = 0; turn < 9; turn++) {
        x = tg_pad(x, turn % 3, TG_DIM(turn % 2), TG_DIM(1), tg_number(turn));
        outputs[turn > 1] = x;
    }
}

static void concats_within_concats_match_the_reference(void **state) {
    const tg_view x = random_view(*state, &(uint64_t){7}, TG_VIEW(NULL, TG_I16, 3, 4, 5));
    assert_matches_reference(*state, &(kernel_case){build_nested, NULL, {x}});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(indexing_matches_plain_loops),
        arena_test(the_first_bad_index_is_reported),
        arena_test(sorts_are_stable_with_nan_as_the_largest),
        arena_test(windows_match_the_reference),
        arena_test(blends_match_the_reference),
        arena_test(counting_is_shared_out),
        arena_test(concats_within_concats_match_the_reference),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
