/* Listing devices, their memory, and inputs and outputs that lie in it. */
#include "gpu/harness.h"

#include <string.h>

enum { WIDTH = 3 };

static void every_listed_device_has_a_name_to_open(void **state) {
    (void)state;
    tg_error err = {0};
    tg_device_info devices[64];
    const int count = tg_device_list(devices, COUNT(devices), &err);
    assert_int_equal(tg_device_list(NULL, 0, &err), count);
    assert_ok(&err);
    assert_string_equal(devices[0].name, "cpu");
    int own = 1;
    while (own < count && strncmp(devices[own].name, gpu_name, strlen(gpu_name)) != 0)
        own++;
    assert_true(own < count && devices[own].memory && *devices[own].model);
    tg_device *device = tg_device_new(&(tg_device_options){devices[own].name}, &err);
    assert_ok(&err);
    assert_string_equal(tg_device_description(device), tg_device_description(gpu));
    tg_device_free(device);

    devices[1].memory = 7;
    assert_int_equal(tg_device_list(devices, 1, &err), count);
    assert_int_equal(devices[1].memory, 7);
    assert_int_equal(tg_device_list(NULL, 1, &err), 0);
    assert_error(&err, TG_ERROR_ARGUMENT, "devices");
}

static tg_runner *start_doubling(tg_arena *arena, tg_device *device) {
    tg_error err = {0};
    tg_trace *trace = tg_trace_new(&err);
    const tg_var x = tg_input(trace, "x", TG_F32, TG_SHAPE(tg_batch(trace), WIDTH));
    tg_output(trace, "y", tg_add(x, x));
    tg_runner *runner = runner_on(arena, graph_of(arena, trace, &err), device, &err);
    assert_ok(&err);
    return runner;
}

/* The middle runner works in place, and its pointer moves while its launches are replayed. */
static void check_chain(tg_arena *arena, tg_device *device) {
    tg_error err = {0};
    tg_runner *first = start_doubling(arena, device), *middle = start_doubling(arena, device),
              *last = start_doubling(arena, device);
    float *memory = tg_device_alloc(arena, device, 64 * sizeof(float), &err);
    for (int turn = 0; turn < 5; turn++) {
        const int rows = turn < 4 ? 2 : 0;
        const float x[2 * WIDTH] = {1, 2, 3, 4, 5, (float)turn};
        const float wanted[2 * WIDTH] = {8, 16, 24, 32, 40, (float)turn * 8};
        const tg_view between = TG_VIEW(memory + 7LL * turn, TG_F32, rows, WIDTH);
        tg_set_input(first, "x", TG_VIEW(x, TG_F32, rows, WIDTH), &err);
        tg_set_device_output(first, "y", between, &err);
        tg_set_device_input(middle, "x", between, &err);
        tg_set_device_output(middle, "y", between, &err);
        tg_set_device_input(last, "x", between, &err);
        tg_run(first, &err), tg_run(middle, &err), tg_run(last, &err);
        const tg_view y = tg_get_output(last, "y", &err);
        assert_ok(&err);
        assert_same_bits(y, TG_VIEW(wanted, TG_F32, rows, WIDTH));
    }
}

static void runners_pass_values_in_device_memory(void **state) {
    check_chain(*state, gpu);
    tg_device *cpu = tg_device_new(NULL, NULL);
    check_chain(*state, cpu);
    tg_device_free(cpu);
}

static void memory_of_the_wrong_kind_is_refused(void **state) {
    tg_error err = {0};
    tg_runner *runner = start_doubling(*state, gpu);
    float host[WIDTH] = {1, 2, 3};
    const tg_view on_host = TG_VIEW(host, TG_F32, 1, WIDTH);
    tg_set_device_input(runner, "x", on_host, &err);
    assert_error(&err, TG_ERROR_ARGUMENT, "the input \"x\" is not 12 bytes of the memory of");
    tg_set_device_output(runner, "y", on_host, &err);
    assert_error(&err, TG_ERROR_ARGUMENT, "the output \"y\" is not 12 bytes of the memory of");

    void *memory = tg_device_alloc(*state, gpu, 256, &err);
    tg_set_device_input(runner, "x", TG_VIEW(memory, TG_F32, 1LL << 36, WIDTH), &err);
    assert_error(&err, TG_ERROR_ARGUMENT, "bytes of the memory of");
    tg_view strided = TG_VIEW(memory, TG_F32, 2, WIDTH);
    strided.strides[0] = 8;
    tg_set_device_input(runner, "x", strided, &err);
    assert_error(&err, TG_ERROR_ARGUMENT, "must be row-major");

    tg_set_input(runner, "x", on_host, &err);
    tg_set_device_output(runner, "y", TG_VIEW(memory, TG_F32, 1, WIDTH), &err);
    assert_true(tg_run(runner, &err));
    tg_get_output(runner, "y", &err);
    assert_error(&err, TG_ERROR_ARGUMENT, "is in the caller's device memory");
    tg_set_device_output(runner, "y", (tg_view){0}, &err);
    tg_get_output(runner, "y", &err);
    assert_error(&err, TG_ERROR_ARGUMENT, "no outputs until a run succeeds");
    tg_run(runner, &err);
    assert_same_bits(tg_get_output(runner, "y", &err),
                     TG_VIEW(((float[]){2, 4, 6}), TG_F32, 1, WIDTH));

    tg_set_device_stream(start_doubling(*state, NULL), host, &err);
    assert_error(&err, TG_ERROR_UNSUPPORTED, "has no streams");
}

static void too_large_a_block_is_an_error(void **state) {
    tg_error err = {0};
    assert_null(tg_device_alloc(*state, gpu, (size_t)1 << 41, &err));
    assert_error(&err, TG_ERROR_MEMORY, "out of memory on the device: 2199023255552 bytes");
    check_chain(*state, gpu);
}

static void allocate_a_block(tg_allocator allocator, void *context, tg_error *err) {
    (void)context;
    tg_arena *arena = tg_arena_new(&(tg_arena_options){.allocator = allocator}, err);
    tg_device_alloc(arena, gpu, 100, err);
    tg_arena_free(arena);
}

static void any_allocation_for_a_block_can_fail(void **state) {
    (void)state;
    assert_true(fail_each_allocation(allocate_a_block, NULL));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(every_listed_device_has_a_name_to_open),
        arena_test(runners_pass_values_in_device_memory),
        arena_test(memory_of_the_wrong_kind_is_refused),
        arena_test(too_large_a_block_is_an_error),
        arena_test(any_allocation_for_a_block_can_fail),
    };
    return run_gpu_tests(tests);
}
