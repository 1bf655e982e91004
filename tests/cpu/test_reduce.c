#include "harness.h"

#include <math.h>

static const int64_t shapes[][4] = {{1, 1, 1, 1},    {2, 3, 4, 5},   {3, 1, 130, 17},
                                    {1, 2, 3, 9001}, {5, 300, 2, 1}, {2, 3, 2, 530},
                                    {20000, 1, 1, 3}};

static void build_reductions(tg_trace *trace, const tg_var *inputs, const void *context,
                             tg_var *outputs) {
    const tg_axes *axes = context;
    (void)trace;
    outputs[0] = tg_sum(inputs[0], *axes);
    outputs[1] = tg_max(inputs[0], *axes);
    outputs[2] = tg_min(inputs[0], *axes);
    if (tg_var_rank(inputs[0]) == 4)
        outputs[3] = tg_sum(tg_transpose(inputs[0], TG_AXES(2, 0, 3, 1)), *axes);
}

static void build_searches(tg_trace *trace, const tg_var *inputs, const void *context,
                           tg_var *outputs) {
    (void)trace, (void)context;
    for (int axis = 0; axis < tg_var_rank(inputs[0]); axis++) {
        *outputs++ = tg_argmax(inputs[0], axis);
        *outputs++ = tg_argmin(inputs[0], axis);
    }
}

/* Whole numbers, whose sums are exact in any order and which often tie, and a few special ones. */
static tg_view whole_numbers(tg_arena *arena, uint64_t *seed, const int64_t *shape, bool special) {
    static const float specials[] = {NAN, INFINITY, -INFINITY, NAN};
    const tg_view x = random_view(arena, seed, tg_view_of(NULL, TG_F32, 4, shape));
    const int64_t count = tg_view_count(x);
    float *data = x.data;
    for (int64_t i = 0; i < count; i++)
        data[i] = roundf(data[i] * data[i] * data[i] * 200.6F);
    for (size_t i = 0; special && i < COUNT(specials); i++)
        data[random_between(seed, 0, count - 1)] = specials[i];
    return x;
}

static void reductions_match_over_every_set_of_axes(void **state) {
    uint64_t seed = 1;
    for (size_t i = 1; i < COUNT(shapes); i++) {
        for (int set = 1; set < 16; set++) {
            tg_axes axes = {0};
            for (int axis = 0; axis < 4; axis++)
                if (set >> axis & 1)
                    axes.axes[axes.count++] = axis;
            const tg_view x = whole_numbers(*state, &seed, shapes[i], set % 3 == (int)i % 3);
            assert_matches_reference(*state,
                                     &(kernel_case){build_reductions, &axes, {x}, "reduce"});
        }
    }
}

static void searches_find_the_first_extreme(void **state) {
    uint64_t seed = 2;
    for (size_t i = 0; i < 2 * COUNT(shapes); i++) {
        const tg_view x = whole_numbers(*state, &seed, shapes[i / 2], i % 2);
        assert_matches_reference(*state, &(kernel_case){build_searches, NULL, {x}, "arg_reduce"});
    }
}

static void build_everything(tg_trace *trace, const tg_var *inputs, const void *context,
                             tg_var *outputs) {
    const int axis = *(const int *)context;
    build_reductions(trace, inputs, &(tg_axes){1, {axis}}, outputs);
    outputs[3] = tg_argmax(inputs[0], axis);
    outputs[4] = tg_argmin(inputs[0], axis);
    outputs[5] = tg_cumsum(inputs[0], axis);
    outputs[6] = tg_all(inputs[0], TG_AXES(axis));
    outputs[7] = tg_product(inputs[1], TG_AXES(axis));
}

/* Small whole numbers, and factors of 1 and -1, so that every order gives the same result. */
static void every_dtype_reduces_along_every_axis(void **state) {
    static const int64_t sizes[][3] = {{3, 5, 2},     {70, 1, 37},  {2, 131, 67},
                                       {1, 2, 17001}, {2300, 3, 1}, {1, 7, 2048}};
    uint64_t seed = 4;
    for (tg_dtype dtype = TG_BOOL; dtype <= TG_F64; dtype++) {
        for (size_t i = 0; i < COUNT(sizes); i++) {
            const tg_view info = tg_view_of(NULL, dtype, 3, sizes[i]);
            const tg_view wide = random_view(*state, &seed, tg_view_of(NULL, TG_F64, 3, sizes[i]));
            kernel_case test = {build_everything, .kernel = "cumsum"};
            double *data = wide.data;
            for (int input = 0; input < 2; input++) {
                for (int64_t j = 0; j < tg_view_count(wide); j++)
                    data[j] = input ? copysign(1, data[j]) : round(data[j] * 100);
                if (!input && i % 2)
                    data[random_between(&seed, 0, tg_view_count(wide) - 1)] = NAN;
                test.inputs[input] = random_view(*state, &seed, info);
                assert_true(tg_view_copy(test.inputs[input], wide, NULL));
            }
            for (int axis = 0; axis < 3; axis++) {
                test.context = &axis;
                assert_matches_reference(*state, &test);
            }
        }
    }
}

static void build_bits(tg_trace *trace, const tg_var *inputs, const void *context,
                       tg_var *outputs) {
    (void)trace, (void)context;
    outputs[0] = tg_random_bits(inputs[0], TG_SHAPE(3, 7001));
}

static void random_bits_do_not_depend_on_the_threads(void **state) {
    const tg_view key = TG_VIEW(((uint32_t[]){1, 2}), TG_U32, 2);
    assert_matches_reference(*state, &(kernel_case){build_bits, NULL, {key}, "random_bits"});
}

static void nan_wins(void **state) {
    const tg_view x = TG_VIEW(((float[]){3, NAN, 1, 5}), TG_F32, 4);
    for (int tier = 0; tier_at(tier); tier++) {
        const case_outputs extremes =
            run_case(*state, (&(kernel_case){build_reductions, &(tg_axes){.all = true}, {x}}),
                     tier_at(tier), 1);
        const case_outputs indices =
            run_case(*state, (&(kernel_case){build_searches, NULL, {x}}), tier_at(tier), 1);
        for (int i = 0; i < 2; i++) {
            assert_values(extremes.views[1 + i], 0, NAN);
            assert_values(indices.views[i], 0, 1);
        }
    }
}

static void build_sums(tg_trace *trace, const tg_var *inputs, const void *context,
                       tg_var *outputs) {
    (void)trace, (void)context;
    outputs[0] = tg_sum(inputs[0], TG_ALL_AXES);
    outputs[1] = tg_sum(inputs[0], TG_AXES(0));
    outputs[2] = tg_sum(inputs[0], TG_AXES(1));
}

static void long_sums_stay_accurate(void **state) {
    const tg_view x = random_view(*state, &(uint64_t){3}, TG_VIEW(NULL, TG_F32, 300000, 2));
    for (int64_t i = 0; i < 600000; i++)
        ((float *)x.data)[i] += 10;
    assert_matches_reference(*state, &(kernel_case){build_sums, NULL, {x}, "reduce", 3e-7});
}

static void a_sum_of_nothing_is_zero(void **state) {
    assert_matches_reference(*state,
                             &(kernel_case){build_sums, NULL, {TG_VIEW(NULL, TG_F32, 0, 3)}});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(reductions_match_over_every_set_of_axes),
        arena_test(searches_find_the_first_extreme),
        arena_test(every_dtype_reduces_along_every_axis),
        arena_test(random_bits_do_not_depend_on_the_threads),
        arena_test(nan_wins),
        arena_test(long_sums_stay_accurate),
        arena_test(a_sum_of_nothing_is_zero),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
