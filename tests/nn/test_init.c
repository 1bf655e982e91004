/* Initialisers and dropout, and what the layers that they make refuse. */
#include "ops/harness.h"
#include "support/shorthand.h"

#include <math.h>

typedef struct moments {
    double mean, deviation, largest;
} moments;

static moments moments_of(tg_view values) {
    const int64_t count = tg_view_count(values);
    double sum = 0, squares = 0, largest = 0;
    for (int64_t i = 0; i < count; i++) {
        const double value = tg_view_get(values, i);
        sum += value / (double)count;
        squares += value * value / (double)count;
        largest = fmax(largest, fabs(value));
    }
    return (moments){sum, sqrt(fmax(squares - sum * sum, 0)), largest};
}

static void weights_have_their_distributions(void **state) {
    uint64_t seed = 0;
    const tg_tree *linear = tg_linear_init(*state, &seed, 400, 100, NULL, NULL);
    moments found = moments_of(values_at(linear, "weight"));
    assert_true(fabs(found.mean) < 5e-4 && fabs(found.deviation - 0.05 / sqrt(3)) < 5e-4);
    assert_true(found.largest > 0.0499 && found.largest < 0.05001);
    assert_true(moments_of(values_at(linear, "bias")).deviation > 0.02);

    const tg_init_options normal = {TG_BF16, .deviation = 0.02};
    linear = tg_linear_init(*state, &seed, 400, 100, &normal, NULL);
    found = moments_of(values_at(linear, "weight"));
    assert_true(fabs(found.mean) < 5e-4 && fabs(found.deviation - 0.02) < 5e-4);
    assert_true(found.largest > 0.07 && moments_of(values_at(linear, "bias")).largest == 0);
    assert_int_equal(values_at(linear, "bias").dtype, TG_BF16);

    found = moments_of(values_at(tg_embedding_init(*state, &seed, 300, 99, NULL, NULL), "weight"));
    assert_true(fabs(found.mean) < 0.02 && fabs(found.deviation - 1) < 0.02);

    const tg_tree *norm = tg_batch_norm_init(*state, 2, &(tg_init_options){.no_bias = true}, NULL);
    assert_values(values_at(norm, "weight"), 0, 1, 1);
    assert_values(values_at(norm, "running_var"), 0, 1, 1);
    assert_int_equal(tg_tree_summary(norm, NULL).trainable, 2);

    const tg_tensor *halves = tg_tensor_full(*state, TG_VIEW(NULL, TG_F16, 3), 0.5, NULL);
    assert_true(tg_tensor_is_mutable(halves));
    assert_values(tg_tensor_view(halves, NULL), 0, 0.5, 0.5, 0.5);
    for (int64_t count = 0; count < 30000; count = 3 * count + 1) {
        const tg_view full =
            tg_tensor_view(tg_tensor_full(*state, TG_VIEW(NULL, TG_F64, count), -0.1, NULL), NULL);
        assert_int_equal(tg_view_count(full), count);
        for (int64_t i = 0; i < count; i++)
            assert_true(tg_view_get(full, i) == -0.1);
    }
}

static void a_seed_repeats_and_moves_on(void **state) {
    uint64_t seed = 5, again = 5;
    const tg_view first = values_at(tg_linear_init(*state, &seed, 3, 3, NULL, NULL), "weight");
    const tg_view next = values_at(tg_linear_init(*state, &seed, 3, 3, NULL, NULL), "weight");
    assert_same_bits(values_at(tg_linear_init(*state, &again, 3, 3, NULL, NULL), "weight"), first);
    assert_true(tg_view_get(first, 0) != tg_view_get(next, 0));
}

static void recurrent_layers_take_what_their_initialisers_make(void) {
    uint64_t seed = 0;
    const tg_init_options stacked = {.layers = 2, .bidirectional = true};
    const tg_tree *lstm = tg_lstm_init(arena, &seed, 5, 4, &stacked, NULL);
    assert_int_equal(tg_tree_count(lstm, ""), 16);
    const tg_view deep = values_at(lstm, "weight_ih_l1_reverse");
    assert_true(deep.shape[0] == 16 && deep.shape[1] == 8 && moments_of(deep).largest <= 0.5);
    const tg_recurrence both = tg_lstm(given("f32[3,6,5]"), lstm, NULL, NULL);
    const tg_var first_step = tg_index(both.outputs, 1, 0);
    expect_alike(tg_slice(first_step, 1, 4, 8, 1), tg_index(both.hidden, 0, 3), 0);

    /* A sequence can go through in parts, of which one may be empty. */
    const tg_tree *gru = tg_gru_init(arena, &seed, 5, 4, NULL, NULL);
    const tg_var x = fixed("f32[3,6,5]");
    tg_recurrent_options carried = {tg_gru(tg_slice(x, 1, 0, 2, 1), gru, NULL, NULL).hidden};
    carried.hidden = tg_gru(tg_slice(x, 1, 2, 2, 1), gru, NULL, &carried).hidden;
    expect_alike(tg_gru(tg_slice(x, 1, 2, 6, 1), gru, NULL, &carried).hidden,
                 tg_gru(x, gru, NULL, NULL).hidden, 1e-6);
}

static tg_tree *with_mode(tg_arena *home, bool training) {
    tg_tree *model = tg_record(home, NULL);
    tg_tree_set(model, "training", tg_mode(home, training, NULL), NULL);
    tg_tree_set(model, "random", tg_random_init(home, 1, NULL), NULL);
    return model;
}

static void dropout_follows_the_mode_and_its_gradient_the_mask(void) {
    const tg_var x = given("f32[40,5]"), key = tg_random_key(trace, 3);
    expect_alike(tg_dropout(x, tg_none(), 0.5, with_mode(arena, false)), x, 0);
    const tg_var y = tg_dropout(x, key, 0.5, with_mode(arena, true));
    expect_alike(tg_mul(tg_grad_var(tg_sum(y, TG_ALL_AXES), x), x), y, 0);
}

static void each_run_drops_other_elements(void **state) {
    enum { SIZE = 10000 };
    tg_error err = {0};
    const tg_tree *model = with_mode(*state, true);
    tg_trace *t = tg_trace_new(&err);
    const tg_var ones = tg_full(t, TG_F32, TG_SHAPE(SIZE), 1);
    tg_output(t, "y", tg_dropout(ones, tg_random_next(t, model, "random"), 0.2, model));
    tg_graph *graph = tg_trace_finish(t, &err);
    tg_plan *plan = tg_compile(graph, NULL, &err);
    tg_runner *runner = tg_runner_new(plan, NULL, &err);
    static float runs[2][SIZE];
    for (int i = 0; i < 2; i++) {
        tg_set_output(runner, "y", TG_VIEW(runs[i], TG_F32, SIZE), &err);
        tg_run(runner, &err);
        const moments found = moments_of(TG_VIEW(runs[i], TG_F32, SIZE));
        assert_true(found.largest == 1.25 && fabs(found.mean - 1) < 0.02);
    }
    assert_ok(&err);
    int dropped_twice = 0;
    for (int i = 0; i < SIZE; i++)
        dropped_twice += runs[0][i] == 0 && runs[1][i] == 0;
    assert_in_range(dropped_twice, 320, 480);
    tg_runner_free(runner);
    tg_plan_free(plan);
    tg_graph_free(graph);
}

static void each_use_in_a_trace_moves_the_state_on(void **state) {
    tg_error err = {0};
    const tg_tree *model = with_mode(*state, true);
    const tg_tree *norm = tg_batch_norm_init(*state, 1, NULL, &err);
    tg_trace *t = tg_trace_new(&err);
    const tg_var first = tg_random_next(t, model, "random");
    const tg_var same = tg_any(tg_equal(first, tg_random_next(t, model, "random")), TG_ALL_AXES);
    assert_values(tg_tensor_view(tg_eval(*state, same, &err), &err), 0, 0);
    for (int use = 0; use < 2; use++)
        tg_batch_norm(tg_full(t, TG_F32, TG_SHAPE(2, 1), 10), norm, NULL, NULL);
    const tg_var mean = tg_assigned(tg_param_at(t, norm, "running_mean"));
    assert_values(tg_tensor_view(tg_eval(*state, mean, &err), &err), 1e-6, 1.9);
    assert_ok(&err);
    tg_trace_free(t);
}

static void errors(void **state) {
    tg_error err = {0};
    uint64_t seed = 0;
    assert_null(tg_linear_init(*state, &seed, 0, 3, NULL, &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "tg_linear_init: sizes must be 1 or more");
    assert_null(tg_gru_init(*state, NULL, 3, 3, NULL, &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "tg_gru_init: seed is NULL");
    assert_null(tg_norm_init(*state, 3, &(tg_init_options){TG_I32}, &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "i32 is not a float dtype");
    assert_null(tg_tensor_uniform(*state, &seed, TG_VIEW(NULL, TG_F32, 2), 1, 0, &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "not negative");
    assert_null(tg_lstm_init(*state, &seed, 1, INT64_MAX, NULL, &err));
    assert_error(&err, TG_ERROR_LIMIT, "overflows");

    const tg_code shape = TG_ERROR_SHAPE, argument = TG_ERROR_ARGUMENT;
    const tg_tree *norm = tg_batch_norm_init(*state, 4, NULL, &err);
    const tg_tree *gru = tg_gru_init(*state, &seed, 5, 4, NULL, &err);
    const tg_var none = tg_none();
    assert_refused(tg_batch_norm(given("f32[1,4]"), norm, "", NULL), shape, "two values or more");
    assert_refused(tg_batch_norm(given("f32[2,1]"), norm, "", NULL), shape, "must be f32[1], not");
    assert_refused(tg_group_norm(given("f32[2,4]"), norm, "", 3, 0), shape, "do not divide");
    assert_refused(tg_lstm(given("f32[1,2,5]"), gru, "", NULL), shape, "must be f32[16,4], not");
    assert_refused(tg_gru(given("f32[2,5]"), gru, "", NULL), shape, "[batch, steps, features]");
    assert_refused(tg_dropout(given("f32[2]"), none, 1, norm), argument, "below 1");
    assert_refused(tg_dropout(given("f32[2]"), none, 0.5, norm), argument, "needs a key");
    assert_refused(tg_dropout(given("f32[2]"), none, 0.5, gru), TG_ERROR_NOT_FOUND, "mode flag");
    assert_false(tg_is_none(tg_lstm(none, NULL, NULL, NULL).outputs));
}

static void make_and_trace(tg_allocator allocator, void *context, tg_error *err) {
    (void)context;
    uint64_t seed = 0;
    tg_arena *home = tg_arena_new(&(tg_arena_options){allocator}, err);
    const tg_tree *lstm = tg_lstm_init(home, &seed, 2, 2, &(tg_init_options){.layers = 2}, err);
    const tg_tree *norm = tg_norm_init(home, 4, NULL, err);
    tg_trace *t = tg_trace_new_with(&(tg_trace_options){allocator}, err);
    const tg_var x = tg_input(t, "x", TG_F32, TG_SHAPE(tg_batch(t), 4, 2));
    tg_output(t, "y", tg_lstm(tg_group_norm(x, norm, "", 2, 1e-5), lstm, "", NULL).outputs);
    tg_graph_free(tg_trace_finish(t, err));
    tg_arena_free(home);
}

static void each_allocation_may_fail(void **state) {
    (void)state;
    assert_true(fail_each_allocation(make_and_trace, NULL) > 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(weights_have_their_distributions),
        arena_test(a_seed_repeats_and_moves_on),
        op_test(recurrent_layers_take_what_their_initialisers_make),
        op_test(dropout_follows_the_mode_and_its_gradient_the_mask),
        arena_test(each_run_drops_other_elements),
        arena_test(each_use_in_a_trace_moves_the_state_on),
        arena_test(errors),
        cmocka_unit_test(each_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
