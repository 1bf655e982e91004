/* Convolution and pooling: known values, the layer, and what is refused. */
#include "ops/harness.h"

#include <math.h>

#define CONVOLUTION(...) (&(tg_convolution_options){__VA_ARGS__})
#define POOL(...) (&(tg_pool_options){__VA_ARGS__})
#define SQUARE "f32[1,1,3,3] 1 2 3  4 5 6  7 8 9"

static void convolutions(void) {
    const tg_var x = given(SQUARE), corner = given("f32[1,1,2,2] 1 0  0 10");
    expect(tg_convolve(x, corner, NULL), "f32[1,1,2,2] 51 62  84 95");
    expect(tg_convolve(x, corner, CONVOLUTION(.dilation = {2, 2})), "f32[1,1,1,1] 91");
    expect(tg_convolve(x, corner, CONVOLUTION({2, 2}, {1, 1})), "f32[1,1,2,2] 10 30  70 95");
    expect(tg_convolve(x, corner, CONVOLUTION(.same_size = true)),
           "f32[1,1,3,3] 51 62 3  84 95 6  7 8 9");
    const tg_var pair = given("bf16[1,2,3] 1 2 3  4 5 6"), taps = given("f64[2,1,2] 1 1  1 -1");
    expect(tg_convolve(pair, taps, CONVOLUTION(.groups = 2)), "bf16[1,2,2] 3 5  -1 -1");
    expect(
        tg_convolve(pair, taps, CONVOLUTION({2}, {1}, .transposed = true, .output_padding = {1})),
        "bf16[1,1,5] -3 7 -3 9 -3");
}

static void poolings(void) {
    const tg_var x = given(SQUARE);
    expect(tg_max_pool(tg_neg(x), POOL({2, 2}, .padding = {1, 1})), "f32[1,1,2,2] -1 -2  -4 -5");
    expect(tg_max_pool(x, POOL({2, 2}, .round_up = true)), "f32[1,1,2,2] 5 6  8 9");
    expect(tg_max_pool(given("f16[1,1,4] 1 nan 3 4"), POOL({2}, {1})), "f16[1,1,3] nan nan 4");
    expect(tg_average_pool(x, POOL({2, 2}, .padding = {1, 1})), "f32[1,1,2,2] .25 1.25  2.75 7");
    expect(tg_average_pool(x, POOL({2, 2}, .padding = {1, 1}, .exclude_padding = true)),
           "f32[1,1,2,2] 1 2.5  5.5 7");
    expect(tg_average_pool(x, POOL({2, 2}, .round_up = true)), "f32[1,1,2,2] 3 4.5  7.5 9");
    const tg_var ties = given("f32[1,1,4] 2 2 2 1");
    expect(tg_grad_var(tg_sum(tg_max_pool(ties, POOL({2}, {1})), TG_ALL_AXES), ties),
           "f32[1,1,4] 1 1 1 0");
}

static void nothing_to_sum_gives_zeros(void) {
    expect(tg_convolve(given("f32[1,0,3]"), given("f32[2,0,2]"), NULL), "f32[1,2,2] 0 0 0 0");
    const tg_var weight = given("f32[1,1,2]");
    const tg_var y = tg_convolve(given("f32[0,1,3]"), weight, NULL);
    expect(y, "f32[0,1,2]");
    expect(tg_grad_var(tg_sum(y, TG_ALL_AXES), weight), "f32[1,1,2] 0 0");
}

static void mistakes_are_named(void **state) {
    (void)state;
    assert_refused(tg_convolve(given("f32[3,3]"), given("f32[1,1,2,2]"), NULL), TG_ERROR_SHAPE,
                   "x");
    assert_refused(tg_convolve(given(SQUARE), given("f32[1,1,2]"), NULL), TG_ERROR_SHAPE,
                   "the weight");
    assert_refused(tg_convolve(given(SQUARE), given("f32[1,2,2,2]"), NULL), TG_ERROR_SHAPE,
                   "the channels do not match");
    assert_refused(tg_convolve(given("f32[1,2,3]"), given("f32[3,1,2]"), CONVOLUTION(.groups = 2)),
                   TG_ERROR_SHAPE, "does not divide into the groups: f32[1,2,3], f32[3,1,2]");
    assert_refused(
        tg_convolve(given("bf16[1,2,3]"), given("f16[3,1,2]"), CONVOLUTION(.transposed = true)),
        TG_ERROR_SHAPE, "and the groups: bf16[1,2,3], f16[3,1,2]");
    assert_refused(tg_convolve(given("f16[1,1,3]"), given("f16[1,1,4]"), NULL), TG_ERROR_SHAPE,
                   "no place in f16[1,1,3]");
    assert_refused(tg_max_pool(given("f32[1,2,3]"), &(tg_pool_options){.window = {4}}),
                   TG_ERROR_SHAPE, "no place in f32[1,2,3]");
    assert_refused(tg_convolve(given(SQUARE), given("f32[1,1,4,1]"), NULL), TG_ERROR_SHAPE,
                   "no place in f32[1,1,3,3]");
    assert_refused(tg_convolve(given(SQUARE), given(SQUARE), CONVOLUTION({-1})), TG_ERROR_ARGUMENT,
                   "the stride is negative");
    assert_refused(tg_convolve(given(SQUARE), given(SQUARE), CONVOLUTION({2}, .same_size = true)),
                   TG_ERROR_ARGUMENT, "same_size");
    assert_refused(tg_convolve(given(SQUARE), given(SQUARE), CONVOLUTION(.output_padding = {1})),
                   TG_ERROR_ARGUMENT, "output padding");
    assert_refused(tg_max_pool(given(SQUARE), NULL), TG_ERROR_ARGUMENT, "needs a window");
    assert_refused(tg_average_pool(given(SQUARE), POOL({2})), TG_ERROR_ARGUMENT, "needs a window");
    assert_refused(tg_max_pool(given(SQUARE), POOL({2, 2}, .padding = {INT64_MAX})),
                   TG_ERROR_ARGUMENT, "the padding");
    assert_refused(tg_average_pool(given(SQUARE), POOL({2, 2}, .dilation = {2})), TG_ERROR_ARGUMENT,
                   "no dilation");
    assert_run_fails(tg_max_pool(given(SQUARE), POOL({4, 2})), TG_ERROR_SHAPE, "max_pool");
    assert_false(tg_is_none(tg_convolve(tg_none(), tg_number(1), NULL)));
    assert_false(tg_is_none(tg_average_pool(tg_none(), NULL)));
}

static void the_initialiser_follows_the_groups(void **state) {
    tg_error err = {0};
    uint64_t seed = 1;
    const tg_tree *layer =
        tg_convolution_init(*state, &seed, 40, 6, TG_SHAPE(4, 3),
                            CONVOLUTION(.groups = 2, .transposed = true), NULL, &err);
    const tg_view weight = tg_tensor_view(tg_tree_tensor(layer, "weight", &err), &err);
    assert_int_equal(tg_tensor_info(tg_tree_tensor(layer, "bias", &err)).shape[0], 6);
    assert_ok(&err);
    assert_memory_equal(weight.shape, ((int64_t[]){40, 3, 4, 3}), 4 * sizeof(int64_t));
    double peak = 0;
    for (int64_t i = 0; i < tg_view_count(weight); i++)
        peak = fmax(peak, fabs(tg_view_get(weight, i)));
    assert_true(peak > 0.16 && peak < 0.1667);
    assert_null(tg_convolution_init(*state, &seed, 3, 4, TG_SHAPE(3), CONVOLUTION(.groups = 2),
                                    NULL, &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "the groups must divide the channels");
}

/* Through the reference too, so that the decompositions are built. */
static void train_a_layer(tg_allocator allocator, void *reference, tg_error *err) {
    uint64_t seed = 1;
    tg_arena *own = tg_arena_new(&(tg_arena_options){.allocator = allocator}, err);
    const tg_tree *layer = tg_convolution_init(own, &seed, 2, 3, TG_SHAPE(3), NULL, NULL, err);
    tg_trace *t = tg_trace_new_with(&(tg_trace_options){allocator}, err);
    const tg_var x = tg_input(t, "x", TG_F32, TG_SHAPE(tg_batch(t), 2, tg_symbol(t, "length")));
    const tg_var y = tg_max_pool(tg_convolution(x, layer, "", NULL), POOL({2}));
    const tg_var loss = tg_sum(tg_average_pool(y, POOL({2}, .round_up = true)), TG_ALL_AXES);
    tg_output(t, "of x", tg_grad_var(loss, x));
    tg_output(t, "of the weight", tg_grad_var(loss, tg_param_at(t, layer, "weight")));
    tg_graph *graph = tg_trace_finish(t, err);
    tg_plan_free(tg_compile(graph, &(tg_compile_options){.reference = reference}, err));
    tg_graph_free(graph);
    tg_arena_free(own);
}

static void each_allocation_may_fail(void **state) {
    assert_true(fail_each_allocation(train_a_layer, NULL) > 0);
    assert_true(fail_each_allocation(train_a_layer, (void *)state) > 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        op_test(convolutions),
        op_test(poolings),
        op_test(nothing_to_sum_gives_zeros),
        cmocka_unit_test(mistakes_are_named),
        arena_test(the_initialiser_follows_the_groups),
        cmocka_unit_test(each_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
