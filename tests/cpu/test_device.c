#include "harness.h"

#include "base/threads.h"
#include "cpu/gemm/kernels.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#ifndef _WIN32
#include <sys/wait.h>
#endif

static void options_show_in_the_description(void **state) {
    (void)state;
    tg_error err = {0};
    tg_device *device =
        tg_device_new(&(tg_device_options){.threads = 3, .max_tier = "portable"}, &err);
    assert_ok(&err);
    assert_string_equal(tg_device_description(device), "cpu (portable, 3 threads)");
    tg_device_free(device);

    char expected[32];
    snprintf(expected, sizeof expected, ", %d thread", tgi_usable_cores());
    device = tg_device_new(NULL, &err);
    assert_ok(&err);
    assert_non_null(strstr(tg_device_description(device), expected));
    tg_device_free(device);
}

static tgi_cpu cpu_with(const char *max_tier) {
    tg_error err = {0};
    tg_device *device = tg_device_new(&(tg_device_options){.max_tier = max_tier}, &err);
    assert_ok(&err);
    const tgi_cpu cpu = *tgi_cpu_of(device);
    tg_device_free(device);
    return cpu;
}

static void the_default_tier_is_the_best(void **state) {
    (void)state;
    int last = 0;
    while (tier_at(last + 1))
        last++;
    assert_non_null(strstr(cpu_with(NULL).device.description, tier_at(last)));
}

static void another_architectures_tier_is_a_limit_too(void **state) {
    (void)state;
#if defined(__aarch64__)
    assert_int_equal(cpu_with("avx2").tier, TGI_TIER_NEON);
#else
    assert_int_equal(cpu_with("neon").tier, TGI_TIER_PORTABLE);
#endif
}

#if defined(__aarch64__) && defined(__linux__)
static void the_dot_product_is_used_where_the_cpu_has_it(void **state) {
    (void)state;
    uint64_t features = 0;
    __asm__("mrs %0, id_aa64isar0_el1" : "=r"(features));
    const bool has_dot_product = features >> 44 & 0xf;
    assert_ptr_equal(cpu_with(NULL).gemm->int8,
                     has_dot_product ? &tgi_gemm_int8_neon : &tgi_gemm_int8_portable);
}
#endif

/* Audio hosts do this. Returns whether it was on. */
static bool set_flush_to_zero(bool on) {
    uint64_t mode = 0, flush = 0;
#if defined(__aarch64__)
    flush = 1 << 24;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    __asm__ volatile("msr fpcr, %0" : : "r"(on ? mode | flush : mode & ~flush));
#elif defined(__x86_64__)
    flush = 0x8040;
    mode = __builtin_ia32_stmxcsr();
    __builtin_ia32_ldmxcsr((unsigned)(on ? mode | flush : mode & ~flush));
#else
    (void)on;
    skip();
#endif
    return mode & flush;
}

static void build_doubling(tg_trace *trace, const tg_var *x, const void *context, tg_var *y) {
    (void)trace, (void)context;
    *y = tg_add(*x, *x);
}

static void subnormals_survive_the_callers_flush_to_zero(void **state) {
    const kernel_case test = {build_doubling, NULL, {TG_VIEW(&(float){0x1p-140F}, TG_F32, 1)}};
    for (int tier = 0; tier_at(tier); tier++) {
        set_flush_to_zero(true);
        const tg_view doubled = run_case(*state, &test, tier_at(tier), 1).views[0];
        assert_true(set_flush_to_zero(false));
        assert_true(tg_view_get(doubled, 0) == 0x1p-139);
    }
}

static void bad_options_are_refused(void **state) {
    (void)state;
    tg_error err = {0};
    assert_null(tg_device_new(&(tg_device_options){.max_tier = "avx9"}, &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "avx9");
    assert_null(tg_device_new(&(tg_device_options){.name = "cpu:1"}, &err));
    assert_error(&err, TG_ERROR_DEVICE, "cpu:1");
}

static void open_device(tg_allocator allocator, void *context, tg_error *err) {
    (void)context;
    tg_device_free(tg_device_new(&(tg_device_options){.threads = 2, .allocator = allocator}, err));
}

static void failed_allocations_leak_nothing(void **state) {
    (void)state;
    assert_true(fail_each_allocation(open_device, NULL) >= 2);
}

#ifndef _WIN32
static void a_forked_child_runs_and_frees_a_plan(void **state) {
    enum { LENGTH = 200000 };
    tg_error err = {0};
    tg_trace *trace = tg_trace_new(&err);
    tg_output(trace, "y", tg_neg(tg_input(trace, "x", TG_F32, TG_SHAPE(LENGTH))));
    tg_graph *graph = tg_trace_finish(trace, &err);
    tg_device *device = tg_device_new(&(tg_device_options){.threads = 4}, &err);
    tg_plan *plan = tg_compile(graph, &(tg_compile_options){.device = device}, &err);
    tg_runner *runner = tg_runner_new(plan, NULL, &err);
    const tg_view x = random_view(*state, &(uint64_t){1}, TG_VIEW(NULL, TG_F32, LENGTH));
    tg_set_input(runner, "x", x, &err);
    tg_run(runner, &err);
    assert_ok(&err);

    const pid_t child = fork();
    ((float *)x.data)[LENGTH - 1] = 5;
    tg_run(runner, &err);
    const bool is_right = tg_view_get(tg_get_output(runner, "y", &err), LENGTH - 1) == -5;
    tg_runner_free(runner);
    tg_plan_free(plan);
    tg_device_free(device);
    tg_graph_free(graph);
    if (!child)
        _exit(!is_right);
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    assert_true(is_right);
}
#endif

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(options_show_in_the_description),
        cmocka_unit_test(the_default_tier_is_the_best),
        cmocka_unit_test(another_architectures_tier_is_a_limit_too),
#if defined(__aarch64__) && defined(__linux__)
        cmocka_unit_test(the_dot_product_is_used_where_the_cpu_has_it),
#endif
        arena_test(subnormals_survive_the_callers_flush_to_zero),
        cmocka_unit_test(bad_options_are_refused),
        cmocka_unit_test(failed_allocations_leak_nothing),
        posix_arena_test(a_forked_child_runs_and_frees_a_plan),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
