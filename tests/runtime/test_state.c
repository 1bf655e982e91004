/* State, and the runs that fail, are cancelled or collide. */
#include "graph/workbench.h"

#include <pthread.h>

static tg_runner *runner;
static tg_tree *tree;
static void (*in_the_middle)(tg_error *error); /* happens once */

static bool pause_kernel(const tg_kernel_call *call, tg_error *error) {
    void (*const action)(tg_error *) = in_the_middle;
    in_the_middle = NULL;
    if (action)
        action(error);
    return tg_view_copy(call->outputs[0], call->inputs[0], error);
}

static const tg_op pause_op = {.name = "pause",
                               .min_inputs = 1,
                               .max_inputs = 1,
                               .infer = infer_like_input,
                               .kernel = pause_kernel};

static void start(const tg_graph *graph) {
    runner = runner_for(graph);
    tree = tg_graph_make_state(arena, graph, "state", TG_SIZES({"n", 2}), &err);
    tg_set_state(runner, "state", tree, &err);
    assert_ok(&err);
}

/* Both new values are ready before the pause, which is the last step before they are stored. */
static const tg_graph *start_counters(void) {
    const tg_shape shape = TG_SHAPE(tg_symbol(trace, "n"));
    const tg_var x = tg_input(trace, "x", TG_F32, shape);
    const tg_var sum = tg_state(trace, TG_F32, shape, "state.sum");
    const tg_var runs = tg_state(trace, TG_I32, TG_SCALAR, "state.runs");
    tg_var y = tg_add(sum, x);
    tg_assign(sum, x);
    tg_assign(sum, y);
    tg_assign(runs, tg_add(runs, tg_number(1)));
    tg_apply(trace, &pause_op, NULL, &y, 1, &y, 1);
    tg_output(trace, "y", y);
    const tg_graph *graph = finish();
    start(graph);
    run_on(runner, FLOATS(1, 2));
    return graph;
}

static void assert_run_is_lost_harmlessly(tg_code code, const char *text) {
    const double runs = tg_view_get(values_at(tree, "runs"), 0);
    tg_set_input(runner, "x", FLOATS(100, 100), &err);
    assert_false(tg_run(runner, &err));
    assert_error(&err, code, text);
    assert_null(tg_get_output(runner, "y", &err).data);
    assert_error(&err, TG_ERROR_ARGUMENT, "no outputs until a run succeeds");
    assert_values(values_at(tree, "runs"), 0, runs);
    assert_values(run_on(runner, FLOATS(1, 2)), 0, runs + 1, 2 * (runs + 1));
}

static void fail_now(tg_error *error) {
    tg_fail(error, TG_ERROR_IO, "no luck");
}

static void cancel_now(tg_error *error) {
    (void)error;
    tg_runner_cancel(runner);
}

static void *cancel_thread(void *unused) {
    tg_runner_cancel(runner);
    return unused;
}

static void cancel_from_a_thread(tg_error *error) {
    (void)error;
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, cancel_thread, NULL), 0);
    assert_int_equal(pthread_join(thread, NULL), 0);
}

static void failed_and_cancelled_runs_change_nothing(void **state) {
    (void)state;
    start_counters();
    tg_runner_cancel(runner);
    assert_run_is_lost_harmlessly(TG_ERROR_CANCELLED, "cancelled");
    in_the_middle = cancel_now;
    assert_run_is_lost_harmlessly(TG_ERROR_CANCELLED, "cancelled");
    in_the_middle = cancel_from_a_thread;
    assert_run_is_lost_harmlessly(TG_ERROR_CANCELLED, "cancelled");
    in_the_middle = fail_now;
    assert_run_is_lost_harmlessly(TG_ERROR_IO, "pause: no luck");
}

static tg_runner *rival;
static tg_error rival_error;

static void run_the_rival(tg_error *error) {
    (void)error;
    tg_run(rival, &rival_error);
}

static void two_runs_cannot_write_one_state(void **state) {
    (void)state;
    rival = runner_for(start_counters());
    const tg_view tens = FLOATS(10, 10);
    tg_set_state(rival, "state", tree, &err);
    tg_set_input(rival, "x", tens, &err);
    in_the_middle = run_the_rival;
    assert_values(run_on(runner, FLOATS(1, 2)), 0, 2, 4);
    assert_error(&rival_error, TG_ERROR_BUSY, "state.runs is being written");
    assert_values(run_on(rival, tens), 0, 12, 14);

    tg_output(trace, "y", tg_param(trace, tg_tree_tensor(tree, "sum", &err)));
    rival = runner_for(finish());
    in_the_middle = run_the_rival;
    run_on(runner, tens);
    assert_error(&rival_error, TG_ERROR_BUSY, "a mutable tensor");
    assert_true(tg_run(rival, &err));
}

static void every_op_sees_the_old_values(void **state) {
    (void)state;
    const tg_shape shape = TG_SHAPE(2);
    const tg_var x = tg_input(trace, "x", TG_F32, shape);
    tg_var vars[4];
    for (int i = 0; i < 4; i++)
        vars[i] = tg_state(trace, TG_F32, shape, "state.%c", 'a' + i);
    tg_assign(vars[0], vars[1]);
    tg_assign(vars[1], vars[0]);
    tg_assign(vars[2], tg_flip(vars[2], 0));
    tg_assign(vars[3], x);
    tg_output(trace, "old", vars[0]);
    start(finish());
    tg_tensor_write(tg_tree_tensor(tree, "a", &err), FLOATS(1, 2), &err);
    tg_tensor_write(tg_tree_tensor(tree, "b", &err), FLOATS(3, 4), &err);
    tg_tensor_write(tg_tree_tensor(tree, "c", &err), FLOATS(5, 6), &err);
    assert_values(run_on(runner, values_at(tree, "a")), 0, 1, 2);
    assert_values(values_at(tree, "a"), 0, 3, 4);
    assert_values(values_at(tree, "b"), 0, 1, 2);
    assert_values(values_at(tree, "c"), 0, 6, 5);
    assert_values(values_at(tree, "d"), 0, 1, 2);

    tg_set_output(runner, "old", values_at(tree, "b"), &err);
    tg_run(runner, &err);
    assert_error(&err, TG_ERROR_ARGUMENT, "\"old\" overlaps another, or a state");
}

static void an_input_may_lie_in_the_cache_that_it_is_appended_to(void **state) {
    (void)state;
    const tg_var entries = tg_input(trace, "x", TG_F32, TG_SHAPE(1, 1, 2, 1));
    const tg_var cache = tg_state(trace, TG_F32, TG_SHAPE(1, 1, 3, 1), "state.cache");
    const tg_var positions = tg_constant(trace, TG_VIEW(((int64_t[]){1, 2}), TG_I64, 1, 2));
    const tg_var updated = tg_cache_append(cache, entries, positions);
    tg_output(trace, "y", tg_add(entries, tg_sum(updated, TG_ALL_AXES)));
    start(finish());
    tg_tensor_write(tg_tree_tensor(tree, "cache", &err),
                    TG_VIEW(((float[]){1, 2, 3}), TG_F32, 1, 1, 3, 1), &err);
    assert_values(run_on(runner, TG_VIEW(values_at(tree, "cache").data, TG_F32, 1, 1, 2, 1)), 0, 5,
                  6);
    assert_values(values_at(tree, "cache"), 0, 1, 1, 2);
}

static void bad_state_is_refused_and_changes_nothing(void **state) {
    (void)state;
    const tg_graph *graph = start_counters();
    tg_tree *other = tg_graph_make_state(arena, graph, "state", TG_SIZES({"n", 3}), &err);
    tg_runner *fresh = runner_for(graph);
    const tg_view x = FLOATS(1, 2);
    tg_set_input(fresh, "x", x, &err);
    tg_run(fresh, &err);
    assert_error(&err, TG_ERROR_ARGUMENT, "state.runs is not set: call tg_set_state");
    tg_set_state(fresh, "state", other, &err);
    tg_run(fresh, &err);
    assert_error(&err, TG_ERROR_SHAPE, "n is 2 in x, but 3 in state.sum");

    tg_set_state(runner, "cache", other, &err);
    assert_error(&err, TG_ERROR_NOT_FOUND, "under \"cache\"");
    put(other, "sum", tg_tensor_constant(arena, x, &err));
    tg_set_state(runner, "state", other, &err);
    assert_error(&err, TG_ERROR_ARGUMENT, "state.sum must be a mutable tensor");
    put(other, "sum", tg_tensor_mutable(arena, INDICES(1, 2), &err));
    tg_set_state(runner, "state", other, &err);
    assert_error(&err, TG_ERROR_SHAPE, "state.sum must be f32[n], not i64[2]");
    tg_tree_remove(other, "sum", &err);
    tg_set_state(runner, "state", other, &err);
    assert_error(&err, TG_ERROR_NOT_FOUND, "state.sum");
    assert_values(run_on(runner, x), 0, 2, 4);
    assert_values(values_at(tree, "runs"), 0, 2);

    assert_null(tg_graph_make_state(arena, graph, "state", NULL, &err));
    assert_error(&err, TG_ERROR_NOT_FOUND, "no size is given for the symbol n");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workbench_test(failed_and_cancelled_runs_change_nothing),
        workbench_test(two_runs_cannot_write_one_state),
        workbench_test(every_op_sees_the_old_values),
        workbench_test(an_input_may_lie_in_the_cache_that_it_is_appended_to),
        workbench_test(bad_state_is_refused_and_changes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
