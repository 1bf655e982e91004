/*
 * Large graphs, on a small stack. `test_compile_scale FACTOR` multiplies their sizes and prints the
 * processor time of each, which shows whether it grows in proportion.
 */
#include "graph/workbench.h"

#include <pthread.h>
#include <stdlib.h>
#include <time.h>

static int factor;

/* Adds to the trace a graph whose output "y" is x + `size`, for x = 1. */
typedef void shape_of_graph(tg_var x, int size);

static void chain(tg_var x, int size) {
    const tg_var one = x;
    for (int i = 0; i < size; i++)
        x = tg_add(x, one);
    tg_output(trace, "y", x);
}

static void many_ports(tg_var x, int size) {
    for (int i = 0; i < size; i++) {
        char name[32];
        snprintf(name, sizeof name, "port.%d", i);
        x = tg_add(x, tg_input(trace, name, TG_F32, TG_SHAPE(1)));
        tg_output(trace, name, x);
    }
    tg_output(trace, "y", x);
}

static void many_caches(tg_var x, int size) {
    const tg_var entry = tg_reshape(x, TG_SHAPE(1, 1, 1, 1));
    const tg_var position = tg_full(trace, TG_I64, TG_SHAPE(1, 1), 0);
    for (int i = 0; i < size; i++) {
        const tg_var cache = tg_state(trace, TG_F32, TG_SHAPE(1, 1, 1, 1), "state.%d", i);
        x = tg_add(x, tg_cache_append(cache, entry, position));
    }
    tg_output(trace, "y", x);
}

static void many_projections(tg_var x, int size) {
    tg_var *parts = tg_arena_alloc(arena, (size_t)size * sizeof *parts, &err);
    for (int i = 0; i < size; i++) {
        const tg_tensor *one = tg_tensor_constant(arena, TG_VIEW(&(float){1}, TG_F32, 1, 1), &err);
        parts[i] = tg_project(x, (tg_weight){tg_param(trace, one)});
    }
    tg_output(trace, "y", tg_add(x, tg_sum(tg_concat(parts, size, 0), TG_ALL_AXES)));
}

static void increment(tg_trace *t, void *x, tg_var *results) {
    (void)t;
    results[0] = tg_add(*(tg_var *)x, tg_number(1));
}

static void many_conds(tg_var x, int size) {
    for (int i = 0; i < size; i++)
        tg_cond(tg_greater(x, tg_number(0)), increment, increment, &x, &x, 1);
    tg_output(trace, "y", x);
}

typedef struct job {
    shape_of_graph *build;
    int size;
    double result;
} job;

/* It asserts nothing, since cmocka can fail only on its own thread. */
static void *trace_compile_and_run(void *context) {
    job *self = context;
    self->build(tg_input(trace, "x", TG_F32, TG_SHAPE(1)), self->size);
    tg_graph *graph = tg_trace_finish(trace, &err);
    trace = NULL;
    tg_plan *plan = tg_compile(graph, NULL, &err);
    tg_runner *runner = tg_runner_new(plan, NULL, &err);
    if (self->build == many_caches)
        tg_set_state(runner, "state", tg_graph_make_state(arena, graph, "state", NULL, &err), &err);
    const float one = 1;
    for (int i = 0; i < tg_graph_input_count(graph); i++)
        tg_set_input_at(runner, i, TG_VIEW(&one, TG_F32, 1), &err);
    const int buffers = tg_graph_output_count(graph) - 1;
    float *results = tg_arena_alloc(arena, (size_t)buffers * sizeof(float), &err);
    for (int i = 0; results && i < buffers; i++)
        tg_set_output_at(runner, i, TG_VIEW(&results[buffers - 1 - i], TG_F32, 1), &err);
    tg_run(runner, &err);
    self->result = tg_view_get(tg_get_output(runner, "y", &err), 0);
    tg_runner_free(runner);
    tg_plan_free(plan);
    tg_graph_free(graph);
    return NULL;
}

static void works_on_a_small_stack(void **state) {
    job self = *(job *)*state;
    self.size *= factor ? factor : 1;
    pthread_attr_t attributes;
    pthread_t thread;
    const clock_t start = clock();
    assert_int_equal(pthread_attr_init(&attributes), 0);
    assert_int_equal(pthread_attr_setstacksize(&attributes, 256 << 10), 0);
    assert_int_equal(pthread_create(&thread, &attributes, trace_compile_and_run, &self), 0);
    assert_int_equal(pthread_join(thread, NULL), 0);
    pthread_attr_destroy(&attributes);
    assert_ok(&err);
    assert_true(self.result == self.size + 1);
    if (factor)
        print_message("%d: %.3f s\n", self.size, (double)(clock() - start) / CLOCKS_PER_SEC);
}

#define scale_test(build, size)                                                                    \
    {                                                                                              \
#build, works_on_a_small_stack, workbench_setup, workbench_teardown, &(job) {              \
            build, size                                                                            \
        }                                                                                          \
    }

int main(int argc, char **argv) {
    factor = argc == 2 ? (int)strtol(argv[1], NULL, 10) : 0;
    const struct CMUnitTest tests[] = {
        scale_test(chain, 100000),     scale_test(many_ports, 5000),
        scale_test(many_caches, 5000), scale_test(many_projections, 5000),
        scale_test(many_conds, 2000),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
