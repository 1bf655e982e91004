#include "gpu/harness.h"

#include "gpu/gpu.h"
#include "support/shorthand.h"
#include "tensor/view.h"

#include <stdlib.h>

#ifdef __APPLE__
#define NATIVE_DEVICE "metal"
#else
#define NATIVE_DEVICE "cuda"
#endif

tg_device *gpu;
const char *gpu_name;
bool is_thorough;

/* In the last plan that `compile_on_gpu` made for the device. */
static int host_steps;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
const char *__lsan_default_suppressions(void);
const char *__asan_default_options(void);

/* Drivers keep some of their memory until the process ends. */
const char *__lsan_default_suppressions(void) {
    /* A stack of their compilers' may end in libstdc++, which nothing of ours calls. */
    return "leak:libpocl\nleak:libLLVM\nleak:libclang-cpp\nleak:libstdc++\n"
           "leak:libcuda\nleak:libnvrtc\n";
}

/* CUDA maps memory in that gap. */
const char *__asan_default_options(void) {
    return "protect_shadow_gap=0";
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

tg_dtype widest_dtype(void) {
    return tgi_gpu_of(gpu)->has_f64 ? TG_F64 : TG_F32;
}

void only_if_thorough(void) {
    if (is_thorough)
        return;
    print_message("Set TGRAPH_TEST_THOROUGH=1 to run this on %s.\n", gpu_name);
    skip();
}

static void this_device(void **state) {
    print_message("Not testing %s: %s.\n", gpu_name, (const char *)*state);
    skip();
}

static int skip_device(const char *reason) {
    const struct CMUnitTest tests[] = {cmocka_unit_test_prestate(this_device, (void *)reason)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Tests from tests/cpu, of what only the CPU promises. */
static bool is_only_for_cpu(const char *name) {
    static const char *const names[] = {
        "a_querys_bits_do_not_depend_on_its_company_or_the_capacity",
        "an_image_has_the_same_bits_in_any_batch",
        "a_key_that_is_not_seen_spreads_nothing", /* test_training.c has its own */
        "weights_of_every_format",                /* likewise */
        "each_allocation_may_fail",
        "joined_updates_give_the_bits_of_their_maps",
        "functions_are_right_to_a_few_ulps",
        "whole_powers_are_exact",
        "every_dtype_reduces_along_every_axis",
        "slots_past_the_position_are_not_touched", /* its input cannot be read, so nor uploaded */
    };
    for (size_t i = 0; i < COUNT(names); i++)
        if (!strcmp(names[i], name))
            return true;
    return false;
}

static int run_on_each(const struct CMUnitTest *tests, size_t count, CMFixtureFunction setup,
                       CMFixtureFunction teardown, bool all_are_thorough) {
    struct CMUnitTest kept[64];
    size_t kept_count = 0;
    assert_true(count <= COUNT(kept));
    for (size_t i = 0; i < count; i++)
        if (!is_only_for_cpu(tests[i].name))
            kept[kept_count++] = tests[i];

    const char *chosen = getenv("TGRAPH_TEST_DEVICE");
    const char *const names[] = {chosen ? chosen : "opencl", chosen ? NULL : NATIVE_DEVICE, NULL};
    int failures = 0;
    for (const char *const *name = names; *name; name++) {
        tg_error err = {0};
        gpu_name = *name;
        gpu = tg_device_new(&(tg_device_options){.name = gpu_name}, &err);
        is_thorough = !strncmp(gpu_name, "cuda", 4) || getenv("TGRAPH_TEST_THOROUGH");
        if (!gpu && chosen) {
            print_error("TGRAPH_TEST_DEVICE is %s, but %s\n", chosen, err.message);
            failures++;
        } else if (!gpu) {
            failures += skip_device(err.message);
        } else if (all_are_thorough && !is_thorough) {
            failures += skip_device("TGRAPH_TEST_THOROUGH is not set");
        } else {
            print_message("Testing %s.\n", tg_device_description(gpu));
            failures += _cmocka_run_group_tests(gpu_name, kept, kept_count, setup, teardown);
        }
        tg_device_free(gpu);
    }
    return failures;
}

int run_on_gpus(const char *name, const struct CMUnitTest *tests, size_t count,
                CMFixtureFunction setup, CMFixtureFunction teardown) {
    (void)name;
    return run_on_each(tests, count, setup, teardown, false);
}

int run_thoroughly_on_gpus(const char *name, const struct CMUnitTest *tests, size_t count,
                           CMFixtureFunction setup, CMFixtureFunction teardown) {
    (void)name;
    return run_on_each(tests, count, setup, teardown, true);
}

int count_host_steps(const tg_runner *runner) {
    size_t count = 0;
    const tg_profile_entry *steps = tg_runner_profile(runner, &count);
    int found = 0;
    for (size_t i = 0; i < count; i++)
        found += strstr(steps[i].kernel, "reference") != NULL;
    return found;
}

tg_plan *compile_on_gpu(const tg_graph *graph, const tg_compile_options *options, tg_error *err) {
    tg_compile_options changed = options ? *options : (tg_compile_options){0};
    if (changed.reference)
        return tg_compile(graph, options, err);
    changed.device = gpu;
    tg_plan *plan = tg_compile(graph, &changed, err);
    /* A test's other dtypes are still worth running. */
    if (err && err->code == TG_ERROR_UNSUPPORTED && strstr(err->message, "has no f64")) {
        print_message("Skipping a graph, which runs on the CPU instead: %s.\n", err->message);
        *err = (tg_error){0};
        return tg_compile(graph, options, err);
    }
    tg_runner *runner = tg_runner_new(plan, NULL, err);
    host_steps = runner ? count_host_steps(runner) : 0;
    tg_runner_free(runner);
    return plan;
}

case_outputs run_on_gpu_at(tg_arena *arena, const kernel_case *test, place where) {
    const case_outputs outputs = run_case_at(arena, test, tier_at(0), 1, where);
    _assert_int_equal((uintmax_t)host_steps, 0, where.file, where.line);
    return outputs;
}

void check_gpu_matches(tg_arena *arena, const kernel_case *test, place where) {
    const case_outputs expected = run_case_at(arena, test, NULL, 1, where);
    const case_outputs actual = run_on_gpu_at(arena, test, where);
    for (int i = 0; i < expected.count; i++)
        if (tg_dtype_is_float(expected.views[i].dtype))
            check_close(actual.views[i], expected.views[i], test->tolerance, where);
        else
            check_same_bits(actual.views[i], expected.views[i], where);
}

void check_any_gpu_kernels(tg_arena *arena, const kernel_case *test, place where) {
    kernel_case unnamed = *test;
    unnamed.kernel = NULL;
    check_gpu_matches(arena, &unnamed, where);
}

tg_runner *runner_on(tg_arena *arena, const tg_graph *graph, tg_device *device, tg_error *err) {
    const tg_compile_options options = {
        .device = device, .precision = TG_PRECISION_EXACT, .reference = !device};
    tg_plan *plan = tg_compile(graph, &options, err);
    tg_runner *runner = tg_runner_new(plan, NULL, err);
    tg_plan_free(plan);
    return tg_arena_defer(arena, free_runner, runner, err) ? runner : NULL;
}

tg_graph *graph_of(tg_arena *arena, tg_trace *trace, tg_error *err) {
    tg_graph *graph = tg_trace_finish(trace, err);
    return tg_arena_defer(arena, free_graph, graph, err) ? graph : NULL;
}

tg_view scaled_view(tg_arena *arena, uint64_t *seed, tg_view info, double scale) {
    const tg_view wide = random_view(arena, seed, tg_view_of(NULL, TG_F32, info.rank, info.shape));
    const int64_t count = tg_view_count(wide);
    for (int64_t i = 0; i < count; i++)
        ((float *)wide.data)[i] *= (float)scale;
    tg_error err = {0};
    info.data = tg_arena_alloc(arena, tgi_view_bytes(&info), &err);
    tg_view_copy(info, wide, &err);
    assert_ok(&err);
    return info;
}
