/* An arena, an error and a trace for each test, and short ways to run what it traces. */
#ifndef TESTS_GRAPH_WORKBENCH_H
#define TESTS_GRAPH_WORKBENCH_H

#include "support/shorthand.h"

extern tg_arena *arena;
extern tg_error err;
extern tg_trace *trace;

/* The test ends with no error set. The arena frees every graph, plan and runner made here. */
int workbench_setup(void **state);
int workbench_teardown(void **state);
#define workbench_test(function)                                                                   \
    cmocka_unit_test_setup_teardown(function, workbench_setup, workbench_teardown)

extern const char *const tiers[3];

/* Finishes the trace and begins another. NULL if `err` is then set. */
tg_graph *finish(void);
tg_graph *keep_graph(tg_graph *graph);
tg_device *cpu(const char *tier, int threads);
/* A runner that profiles. It asserts success. */
tg_runner *runner_with(const tg_graph *graph, tg_compile_options options);
tg_runner *runner_for(const tg_graph *graph);

/* Sets the first input, runs, and gives the first output. It asserts success. */
tg_view run_on(tg_runner *runner, tg_view input);
tg_view output(const tg_runner *runner, const char *name);
/* A copy in the arena. */
tg_view keep_view(tg_view view);

/* The ops of each step, with " | " between steps. */
const char *steps_of(const tg_runner *runner);
/* What `tg_graph_print` or `tg_graph_print_dot` writes. */
const char *printed(bool (*print)(const tg_graph *, FILE *, tg_error *), const tg_graph *graph);

#define FLOATS(...) TG_VIEW(((float[]){__VA_ARGS__}), TG_F32, TG_COUNT_OF(float, __VA_ARGS__))
#define INDICES(...) TG_VIEW(((int64_t[]){__VA_ARGS__}), TG_I64, TG_COUNT_OF(int64_t, __VA_ARGS__))

tg_view random_values(tg_view info);
tg_tensor *random_tensor(tg_view info);
void put(tg_tree *tree, const char *path, tg_tensor *tensor);

/* An `infer` that gives each output the fact of the first input. */
bool infer_like_input(const tg_inference *inference, tg_error *error);

#endif
