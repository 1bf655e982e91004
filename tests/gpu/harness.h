/*
 * Runs tests on each GPU device that opens, or only on that named in TGRAPH_TEST_DEVICE.
 *
 * Large cases, and those that compile many kernels, are thorough. They run on CUDA, and on OpenCL
 * only if TGRAPH_TEST_THOROUGH is set, since that is mostly PoCL on the CPU.
 */
#ifndef TESTS_GPU_HARNESS_H
#define TESTS_GPU_HARNESS_H

#include "cpu/harness.h"

/* The device under test. */
extern tg_device *gpu;
extern const char *gpu_name;
extern bool is_thorough;

/* TG_F64, or TG_F32 if the device has no f64. It computes in every dtype up to this. */
tg_dtype widest_dtype(void);

/* Skips the test that calls it, unless `is_thorough`. */
void only_if_thorough(void);

/* `_cmocka_run_group_tests`, once for each device. */
int run_on_gpus(const char *name, const struct CMUnitTest *tests, size_t count,
                CMFixtureFunction setup, CMFixtureFunction teardown);
/* The same, but all of the tests are thorough. */
int run_thoroughly_on_gpus(const char *name, const struct CMUnitTest *tests, size_t count,
                           CMFixtureFunction setup, CMFixtureFunction teardown);
#define run_gpu_tests(tests) run_on_gpus(#tests, tests, COUNT(tests), NULL, NULL)

/* `tg_compile`, on `gpu` unless the plan is a reference. */
tg_plan *compile_on_gpu(const tg_graph *graph, const tg_compile_options *options, tg_error *err);

/* How many of the runner's steps run on the host. */
int count_host_steps(const tg_runner *runner);

/* The outputs of a case by the CPU's reference kernels, and on `gpu` with no step on the host. */
#define run_reference(arena, test) run_case_at(arena, test, NULL, 1, HERE)
#define run_on_gpu(arena, test) run_on_gpu_at(arena, test, HERE)
case_outputs run_on_gpu_at(tg_arena *arena, const kernel_case *test, place where);

/* Floats are within the case's tolerance of the reference, and all else is exact. */
#define assert_gpu_matches(arena, ...) check_gpu_matches(arena, __VA_ARGS__, HERE)
void check_gpu_matches(tg_arena *arena, const kernel_case *test, place where);
/* The same, whatever kernel the case names. */
void check_any_gpu_kernels(tg_arena *arena, const kernel_case *test, place where);

/* A runner of `graph` on `device`, or of the reference if that is NULL. The arena frees it. */
tg_runner *runner_on(tg_arena *arena, const tg_graph *graph, tg_device *device, tg_error *err);
/* Finishes the trace. The arena frees the graph. */
tg_graph *graph_of(tg_arena *arena, tg_trace *trace, tg_error *err);

/* Random values from `-scale` to `scale`, with the dtype and shape of `info`. */
tg_view scaled_view(tg_arena *arena, uint64_t *seed, tg_view info, double scale);

#endif
