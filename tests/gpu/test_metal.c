/* The Metal driver over its mock. `.ci/run metal` runs the other GPU tests over that too. */
#include "gpu/harness.h"
#include "gpu/metal/metal.h"
#include "gpu/metal_mock.h"

#include <float.h>
#include <math.h>

static int setup(void **state) {
    mock = (metal_mock){0};
    return arena_setup(state);
}

static int teardown(void **state) {
    return arena_teardown(state) || mock.live_count;
}

static void free_device(void *device) {
    tg_device_free(device);
}

static tg_device *open_device(tg_arena *arena, const char *name, tg_error *err) {
    tg_device *device = tg_device_new(&(tg_device_options){name, 1}, err);
    return tg_arena_defer(arena, free_device, device, err) ? device : NULL;
}

static void an_unfit_machine_is_an_error(void **state) {
    tg_error err = {0};
    assert_null(open_device(*state, "metal:2", &err));
    assert_error(&err, TG_ERROR_DEVICE, "there is no device \"metal:2\"; Metal reports 2");
    mock.lacks_metal_3 = true;
    assert_null(open_device(*state, "metal:1", &err));
    assert_error(&err, TG_ERROR_DEVICE, "metal (mock) does not support Metal 3");
    mock.is_before_macos_15 = true;
    assert_null(open_device(*state, "metal", &err));
    assert_error(&err, TG_ERROR_DEVICE, "needs macOS 15 or later");
    mock.has_no_device = true;
    assert_null(open_device(*state, "metal", &err));
    assert_error(&err, TG_ERROR_DEVICE, "Metal reports 0");
}

static void devices_are_described(void **state) {
    (void)state;
    tg_device_info info = {0};
    assert_true(tgi_metal_backend.describe(1, &info));
    assert_string_equal(info.model, "mock");
    assert_int_equal(info.memory, MOCK_MEMORY);
    assert_false(tgi_metal_backend.describe(2, &info));
}

/* It takes `steps` launches, each of which reverses x. */
static tg_runner *start_reversing(tg_arena *arena, tg_device *device, int steps, tg_error *err) {
    static const float values[] = {1, 2, 3};
    static const int64_t backwards[] = {2, 1, 0};
    tg_trace *trace = tg_trace_new(err);
    tg_var x = tg_input(trace, "x", TG_F32, TG_SHAPE(3));
    const tg_var order = tg_constant(trace, TG_VIEW(backwards, TG_I64, 3));
    for (int i = 0; i < steps; i++)
        x = tg_take(x, order, 0);
    tg_output(trace, "y", x);
    tg_runner *runner = runner_on(arena, graph_of(arena, trace, err), device, err);
    tg_set_input(runner, "x", TG_VIEW(values, TG_F32, 3), err);
    return runner;
}

static void check_reverses(tg_runner *runner) {
    tg_error err = {0};
    tg_run(runner, &err);
    assert_ok(&err);
    assert_values(tg_get_output(runner, "y", NULL), 0, 3, 2, 1);
}

static void any_message_can_fail(void **state) {
    (void)state;
    int failures = 0;
    for (bool has_failed = true; has_failed; failures += has_failed) {
        mock = (metal_mock){.fail_at = failures + 1};
        tg_error err = {0};
        tg_arena *arena = tg_arena_new(NULL, &err);
        tg_runner *runner = start_reversing(arena, open_device(arena, "metal", &err), 41, &err);
        const bool has_started = !err.code;
        has_failed = !tg_run(runner, &err);
        assert_int_equal(has_failed, mock.fallible_count >= mock.fail_at);
        if (has_failed)
            assert_true(err.code == TG_ERROR_DEVICE || err.code == TG_ERROR_MEMORY);
        mock.fail_at = 0;
        if (has_started)
            check_reverses(runner);
        tg_arena_free(arena);
        assert_int_equal(mock.live_count, 0);
    }
    assert_true(failures >= 14);
}

static void a_long_run_is_committed_in_parts(void **state) {
    tg_error err = {0};
    check_reverses(start_reversing(*state, open_device(*state, "metal", &err), 701, &err));
    assert_true(mock.commit_count > mock.most_pending && mock.most_pending > 1);
    assert_int_equal(mock.pending_count, 0);
}

static void a_failed_command_buffer_is_reported_and_the_runner_goes_on(void **state) {
    tg_error err = {0};
    tg_device *device = open_device(*state, "metal", &err);
    for (int steps = 1; steps < 1000; steps += 700) {
        tg_runner *runner = start_reversing(*state, device, steps, &err);
        mock.batch_error = 2;
        assert_false(tg_run(runner, &err));
        assert_error(&err, TG_ERROR_DEVICE, "Metal could not finish its work: mock failure");
        mock.batch_error = 8;
        assert_false(tg_run(runner, &err));
        assert_error(&err, TG_ERROR_MEMORY, "mock failure");
        assert_int_equal(mock.pending_count, 0);
        check_reverses(runner);
    }
}

static void buffers_are_aligned_bounded_and_the_hosts_too(void **state) {
    tg_error err = {0};
    tg_device *device = open_device(*state, "metal", &err);
    for (size_t size = 0; size < 1000; size += 111) {
        char *memory = tg_device_alloc(*state, device, size, &err);
        assert_true(memory && (uintptr_t)memory % 256 == 0);
        assert_int_equal(tgi_metal_remote.reaches(device, memory + size - 1, 1), size > 0);
        assert_false(tgi_metal_remote.reaches(device, memory, size + 1));
        assert_false(tgi_metal_remote.reaches(device, memory - 1, 1));
    }
    float *values = tg_device_alloc(*state, device, 3 * sizeof *values, &err);
    tg_runner *runner = start_reversing(*state, device, 1, &err);
    tg_set_device_output(runner, "y", TG_VIEW(values, TG_F32, 3), &err);
    assert_true(tg_run(runner, &err));
    assert_values(TG_VIEW(values, TG_F32, 3), 0, 3, 2, 1);

    assert_null(tg_device_alloc(*state, device, MOCK_LARGEST_BUFFER, &err));
    assert_error(&err, TG_ERROR_MEMORY, "are needed in one buffer");
    void *half = tgi_metal_allocate(device, MOCK_MEMORY / 2, &err);
    assert_null(tg_device_alloc(*state, device, MOCK_MEMORY / 2, &err));
    assert_error(&err, TG_ERROR_MEMORY, "left");
    tgi_metal_release(device, half);
    assert_non_null(tg_device_alloc(*state, device, MOCK_MEMORY / 2, &err));
}

/* This also shows that the mock's compiler has teeth. */
static void kernels_that_metal_cannot_take_are_refused(void **state) {
    static const char *const cases[][2] = {
        {"FUNCTION float f(float *x) { return *x; }", "__generic"},
        {"FUNCTION float f(GLOBAL float *x) { PRIVATE float *y = x; return *y; }", "cannot init"},
        {"FUNCTION float f() { SHARED float x[2]; return x[0]; }", "local address space"},
        {"FUNCTION float f(float x) { double y = x; return y; }", "poisoned"},
        {"FUNCTION float f(int vertex) { return vertex; }", "poisoned"},
        {"FUNCTION float f(int x) { return sqrt(x); }", "ambiguous"},
        {"", "Metal could not find the kernel f"},
        {"KERNEL(f, tgi_fault) {}", "runs the kernel f in groups of 128; 256 are needed"},
    };
    tg_error err = {0};
    tg_device *device = open_device(*state, "metal", &err);
    mock.has_small_groups = true;
    for (size_t i = 0; i < COUNT(cases); i++) {
        assert_null(tgi_gpu_compile(device, (const char *[]){cases[i][0], NULL}, "f", &err));
        assert_error(&err, TG_ERROR_DEVICE, cases[i][1]);
    }
}

static void build_functions(tg_trace *trace, const tg_var *inputs, const void *context,
                            tg_var *outputs) {
    (void)trace, (void)context;
    outputs[0] = tg_log1p(inputs[0]);
    outputs[1] = tg_expm1(inputs[0]);
    outputs[2] = tg_erf(inputs[0]);
    outputs[3] = tg_gelu(inputs[0]);
}

static double gelu(double x) {
    /* The formula rounds this product, and erfc magnifies that. */
    return x / 2 * erfc((double)(-0.7071067811865476F * (float)x));
}

static void the_functions_that_metal_lacks_are_right_to_four_ulps(void **state) {
    enum { SWEEP = 40000 };
    static float x[SWEEP] = {0, -0.0F, -1, 1, INFINITY, -INFINITY, NAN, FLT_MAX, -FLT_MAX};
    for (int i = 9; i < SWEEP; i++)
        x[i] = (i & 1 ? -1.0F : 1.0F) * (i & 2 ? (float)i / 3000 : exp2f((float)i / 200 - 100));
    tg_error err = {0};
    gpu = open_device(*state, "metal", &err);
    const kernel_case test = {build_functions, NULL, {TG_VIEW(x, TG_F32, SWEEP)}};
    const case_outputs outputs = run_on_gpu(*state, &test);
    double (*const functions[])(double) = {log1p, expm1, erf, gelu};
    for (size_t f = 0; f < COUNT(functions); f++) {
        for (int i = 0; i < SWEEP; i++) {
            const float wanted = (float)functions[f](x[i]);
            const float got = ((const float *)outputs.views[f].data)[i];
            const float room = 4 * FLT_EPSILON * fmaxf(fabsf(wanted), 16 * FLT_MIN);
            const bool is_near = isinf(wanted) ? got == wanted : fabsf(got - wanted) <= room;
            if (isnan(wanted) ? !isnan(got) : !is_near || signbit(got) != signbit(wanted))
                fail_msg("function %zu of %a is %a, not %a", f, x[i], got, wanted);
        }
    }
}

#define mock_test(function) cmocka_unit_test_setup_teardown(function, setup, teardown)

int main(void) {
    const struct CMUnitTest tests[] = {
        mock_test(an_unfit_machine_is_an_error),
        mock_test(devices_are_described),
        mock_test(any_message_can_fail),
        mock_test(a_long_run_is_committed_in_parts),
        mock_test(a_failed_command_buffer_is_reported_and_the_runner_goes_on),
        mock_test(buffers_are_aligned_bounded_and_the_hosts_too),
        mock_test(kernels_that_metal_cannot_take_are_refused),
        mock_test(the_functions_that_metal_lacks_are_right_to_four_ulps),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
