/* Inputs, outputs, lifetimes and threads. */
#include "graph/workbench.h"

#include <fenv.h>
#include <pthread.h>

static tg_var input(const char *name) {
    return tg_input(trace, name, TG_F32, TG_SHAPE(tg_symbol(trace, "n")));
}

/* It would go wrong if the output overwrote the input. */
static tg_runner *start_mirror(void) {
    const tg_var x = input("x");
    tg_output(trace, "y", tg_add(tg_mul(x, tg_number(10)), tg_flip(x, 0)));
    return runner_for(finish());
}

static void inputs_are_read_live_with_any_strides(void **state) {
    (void)state;
    tg_runner *runner = start_mirror();
    float values[] = {1, 2, 3, 4};
    tg_view view = TG_VIEW(&values[3], TG_F32, 2);
    view.strides[0] = -2;
    assert_values(run_on(runner, view), 0, 42, 24);
    values[1] = 0;
    tg_run(runner, &err);
    assert_values(output(runner, "y"), 0, 40, 4);
    view.strides[0] = 0;
    assert_values(run_on(runner, view), 0, 44, 44);
    assert_int_equal(run_on(runner, TG_VIEW(NULL, TG_F32, 0)).shape[0], 0);
}

static void outputs_can_be_fed_back(void **state) {
    (void)state;
    tg_runner *runner = start_mirror();
    assert_values(run_on(runner, run_on(runner, FLOATS(1, 2))), 0, 141, 222);
    tg_runner_reserve(runner, TG_SIZES({"n", 100000}), &err);
    tg_run(runner, &err);
    assert_values(output(runner, "y"), 0, 141, 222);

    const tg_view buffer = FLOATS(1, 2);
    tg_set_output(runner, "y", buffer, &err);
    assert_ptr_equal(run_on(runner, buffer).data, buffer.data);
    tg_run(runner, &err);
    assert_values(buffer, 0, 141, 222);
    tg_set_output(runner, "y", (tg_view){0}, &err);
    assert_values(run_on(runner, FLOATS(1, 0)), 0, 10, 1);
    assert_values(buffer, 0, 141, 222);
}

static void buffers_must_fit_and_lie_apart(void **state) {
    (void)state;
    enum { OUTPUTS = 9 };
    const tg_var x = input("x");
    const tg_var twice = tg_add(x, x);
    for (int i = 0; i < OUTPUTS; i++)
        tg_output(trace, (const char[]){(char)('a' + i), 0}, i % 2 ? twice : x);
    tg_runner *runner = runner_for(finish());
    float memory[4 * OUTPUTS];
    uint64_t seed = 1;
    int refusals = 0;
    for (int turn = 0; turn < 400; turn++) {
        int64_t starts[OUTPUTS];
        bool overlap = false;
        for (int i = 0; i < OUTPUTS; i++) {
            starts[i] = random_bits(&seed) % 2 ? random_between(&seed, 0, COUNT(memory) - 2) : -9;
            for (int j = 0; starts[i] >= 0 && j < i; j++)
                overlap = overlap || (starts[i] < starts[j] + 2 && starts[j] < starts[i] + 2);
            tg_set_output_at(runner, i,
                             TG_VIEW(starts[i] < 0 ? NULL : &memory[starts[i]], TG_F32, 2), &err);
        }
        float *values = &memory[random_between(&seed, 0, COUNT(memory) - 2)];
        values[0] = 1, values[1] = 2;
        tg_set_input(runner, "x", TG_VIEW(values, TG_F32, 2), &err);
        refusals += !tg_run(runner, &err);
        if (overlap)
            assert_error(&err, TG_ERROR_ARGUMENT, "overlaps another");
        for (int i = 0; !overlap && i < OUTPUTS; i++)
            assert_values(tg_get_output_at(runner, i, &err), 0, 1 + i % 2, 2 + 2 * (i % 2));
    }
    assert_in_range(refusals, 50, 350);

    runner = start_mirror();
    tg_set_output(runner, "y", run_on(runner, FLOATS(1, 2)), &err);
    assert_error(&err, TG_ERROR_ARGUMENT, "memory of the caller's");
    tg_set_output(runner, "y", TG_VIEW(memory, TG_F32, 3), &err);
    tg_run(runner, &err);
    assert_error(&err, TG_ERROR_SHAPE, "\"y\" is f32[2], but its buffer is f32[3]");
}

static void errors_name_their_cause(void **state) {
    (void)state;
    const tg_var x = input("x");
    const tg_dim twice = tg_dim_mul(tg_var_dim(x, 0), TG_DIM(2));
    tg_input(trace, "pairs", TG_F32, TG_SHAPE(twice));
    tg_output(trace, "y", x);
    tg_runner *runner = runner_for(finish());
    const tg_view two = FLOATS(1, 2);
    tg_set_input(runner, "x", two, &err);
    tg_run(runner, &err);
    assert_error(&err, TG_ERROR_ARGUMENT, "the input \"pairs\" is not set");
    tg_set_input(runner, "pairs", two, &err);
    tg_run(runner, &err);
    assert_error(&err, TG_ERROR_SHAPE, "pairs must be f32[2*n], with 4 on axis 0, but is f32[2]");
    run_on(runner, FLOATS(1));
    tg_set_input(runner, "x", INDICES(1), &err);
    assert_error(&err, TG_ERROR_SHAPE, "the input \"x\" must be f32[n], not i64[1]");
    tg_run(runner, &err);
    assert_error(&err, TG_ERROR_ARGUMENT, "the input \"x\" is not set");
    tg_set_input(runner, "x", TG_VIEW(NULL, TG_F32, 1), &err);
    assert_error(&err, TG_ERROR_ARGUMENT, "the input \"x\"");
    tg_set_input(runner, "z", two, &err);
    assert_error(&err, TG_ERROR_NOT_FOUND, "no input \"z\"; it has \"x\", \"pairs\"");
    tg_get_output_at(runner, 1, &err);
    assert_error(&err, TG_ERROR_NOT_FOUND, "no output 1");
    tg_runner_reserve(runner, TG_SIZES({"m", 1}), &err);
    assert_error(&err, TG_ERROR_NOT_FOUND, "the symbol n");
    tg_runner_reserve(runner, TG_SIZES({"n", INT64_MAX}), &err);
    assert_error(&err, TG_ERROR_LIMIT, "overflows");
    assert_values(run_on(runner, FLOATS(7)), 0, 7);
    tg_run(NULL, &err);
    assert_error(&err, TG_ERROR_ARGUMENT, "runner is NULL");
    tg_device_new(&(tg_device_options){.name = "abacus"}, &err);
    assert_error(&err, TG_ERROR_DEVICE, "no device \"abacus\"");
}

enum { ARENA, GRAPH, DEVICE, PLAN, RUNNER, OBJECTS, ORDERS = 120 };

/* `order` numbers the permutations. */
static void free_in_order(int order) {
    counting_allocator counter = {0};
    const tg_allocator allocator = allocator_of(&counter);
    tg_arena *own = tg_arena_new(&(tg_arena_options){.allocator = allocator}, &err);
    tg_trace *t = tg_trace_new_with(&(tg_trace_options){allocator}, &err);
    const tg_view twos = TG_VIEW(((float[]){2, 2}), TG_F32, 1, 2);
    const tg_var x = tg_input(t, "x", TG_F32, TG_SHAPE(2));
    const tg_var y = tg_project(x, (tg_weight){tg_param(t, tg_tensor_constant(own, twos, &err))});
    tg_output(t, "y", tg_add(y, tg_state(t, TG_F32, TG_SHAPE(1), "zero")));
    tg_graph *graph = tg_trace_finish(t, &err);
    tg_device *device = tg_device_new(&(tg_device_options){.allocator = allocator}, &err);
    tg_plan *plan = tg_compile(graph, &(tg_compile_options){.device = device}, &err);
    tg_runner *runner = tg_runner_new(plan, NULL, &err);
    tg_set_state(runner, "zero", tg_graph_make_state(own, graph, "zero", NULL, &err), &err);
    int left[] = {ARENA, GRAPH, DEVICE, PLAN, RUNNER};
    for (int count = OBJECTS; count > 0; order /= count--) {
        const int next = left[order % count];
        left[order % count] = left[count - 1];
        tg_arena_free(next == ARENA ? own : NULL);
        tg_graph_free(next == GRAPH ? graph : NULL);
        tg_device_free(next == DEVICE ? device : NULL);
        tg_plan_free(next == PLAN ? plan : NULL);
        tg_runner_free(next == RUNNER ? runner : NULL);
        runner = next == RUNNER ? NULL : runner;
        if (runner)
            assert_values(run_on(runner, FLOATS(1, 2)), 0, 6);
    }
    assert_int_equal(counter.live, 0);
}

static void objects_can_be_freed_in_any_order(void **state) {
    (void)state;
    for (int order = 0; order < ORDERS; order++)
        free_in_order(order);
}

enum { ROWS = 64, WIDTH = 128, THREADS = 4 };

typedef struct worker {
    const tg_graph *graph;
    tg_device *device;
    tg_view x;
    float y[ROWS * WIDTH];
    tg_error error;
} worker;

static void *compile_and_run(void *context) {
    worker *self = context;
    tg_plan *plan =
        tg_compile(self->graph, &(tg_compile_options){.device = self->device}, &self->error);
    tg_runner *runner = tg_runner_new(plan, NULL, &self->error);
    tg_set_input(runner, "x", self->x, &self->error);
    tg_set_output(runner, "y", TG_VIEW(self->y, TG_F32, ROWS, WIDTH), &self->error);
    for (int i = 0; i < 10; i++)
        tg_run(runner, &self->error);
    tg_runner_free(runner);
    tg_plan_free(plan);
    return NULL;
}

static void threads_share_a_graph_and_a_device(void **state) {
    (void)state;
    const tg_var x = tg_input(trace, "x", TG_F32, TG_SHAPE(tg_batch(trace), WIDTH));
    const tg_var weight = tg_param(trace, random_tensor(TG_VIEW(NULL, TG_F32, WIDTH, WIDTH)));
    tg_output(trace, "y", tg_softmax(tg_project(x, (tg_weight){weight}), -1));
    static worker workers[THREADS];
    workers[0] =
        (worker){finish(), cpu(NULL, 2), random_values(TG_VIEW(NULL, TG_F32, ROWS, WIDTH))};
    pthread_t threads[THREADS];
    for (int i = THREADS - 1; i >= 0; i--) {
        workers[i] = workers[0];
        assert_int_equal(pthread_create(&threads[i], NULL, compile_and_run, &workers[i]), 0);
    }
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_join(threads[i], NULL), 0);
    const tg_view expected = run_on(runner_for(workers[0].graph), workers[0].x);
    for (int i = 0; i < THREADS; i++) {
        assert_ok(&workers[i].error);
        assert_same_bits(TG_VIEW(workers[i].y, TG_F32, ROWS, WIDTH), expected);
    }
}

static void the_callers_rounding_mode_is_ignored_and_kept(void **state) {
    (void)state;
    tg_output(trace, "y", tg_div(input("x"), tg_number(3)));
    tg_runner *runner = runner_for(finish());
    const tg_view x = FLOATS(1, 2, 5);
    const tg_view expected = keep_view(run_on(runner, x));
    fesetround(FE_DOWNWARD);
    const tg_view actual = run_on(runner, x);
    const int mode = fegetround();
    fesetround(FE_TONEAREST);
    assert_int_equal(mode, FE_DOWNWARD);
    assert_same_bits(actual, expected);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workbench_test(inputs_are_read_live_with_any_strides),
        workbench_test(outputs_can_be_fed_back),
        workbench_test(buffers_must_fit_and_lie_apart),
        workbench_test(errors_name_their_cause),
        workbench_test(objects_can_be_freed_in_any_order),
        workbench_test(threads_share_a_graph_and_a_device),
        workbench_test(the_callers_rounding_mode_is_ignored_and_kept),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
