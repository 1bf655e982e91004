#include "harness.h"

#include "base/threads.h"

#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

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

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(options_show_in_the_description),
        cmocka_unit_test(bad_options_are_refused),
        cmocka_unit_test(failed_allocations_leak_nothing),
        arena_test(a_forked_child_runs_and_frees_a_plan),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
