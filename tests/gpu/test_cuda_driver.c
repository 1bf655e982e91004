/* The CUDA back end over a mock driver, with the real NVRTC if there is one. It needs no GPU. */
#include "base/cache.h"
#include "base/file.h"
#include "gpu/cuda/driver.h"
#include "gpu/cuda_graphs.h"
#include "gpu/cuda_mock.h"
#include "gpu/training_graph.h"

#include <stdio.h>
#include <stdlib.h>

static tg_device *open_device(const char *name, tg_allocator allocator, tg_error *err) {
    return tg_device_new(&(tg_device_options){name, 1, .allocator = allocator}, err);
}

static tg_device *need_device(const char *name) {
    tg_error err = {0};
    tg_device *device = open_device(name, (tg_allocator){0}, &err);
    if (err.code && strstr(err.message, "cannot load NVRTC")) {
        print_message("This needs the CUDA toolkit: %s\n", err.message);
        skip();
    }
    assert_ok(&err);
    tgi_cuda_of(device)->uses_gemm = tgi_cuda_of(device)->has_warpgroups;
    return device;
}

static int setup(void **state) {
    mock = (cuda_mock){.version = 13000, .device_count = 2};
    setenv("TGRAPH_KERNEL_CACHE", scratch_path("kernels"), 1);
    return arena_setup(state);
}

static int teardown(void **state) {
    const int failed = arena_teardown(state);
    return failed || mock.live || mock.misuses || mock.context_depth;
}

static void a_missing_device_is_an_error(void **state) {
    (void)state;
    tg_error err = {0};
    assert_null(open_device("cuda:2", (tg_allocator){0}, &err));
    assert_error(&err, TG_ERROR_DEVICE, "there is no device \"cuda:2\"; the driver has 2");
    mock.version = 11080;
    assert_null(open_device("cuda", (tg_allocator){0}, &err));
    assert_error(&err, TG_ERROR_DEVICE, "NVIDIA's driver is for CUDA 11, and 12 is the least");
    mock.init_status = 100;
    assert_null(open_device("cuda", (tg_allocator){0}, &err));
    assert_error(&err, TG_ERROR_DEVICE,
                 "cannot start NVIDIA's driver: mock failure (CUDA error 100)");
}

static void cards_are_listed_without_being_opened(void **state) {
    (void)state;
    tg_device_info devices[3];
    assert_true(tg_device_list(devices, 3, NULL) >= 3);
    assert_string_equal(devices[2].name, "cuda:1");
    assert_string_equal(devices[2].model, "mock");
    assert_int_equal(devices[2].memory, 1 << 30);
    mock.init_status = 100;
    const int count = tg_device_list(devices, 3, NULL);
    assert_true(count == 1 || strncmp(devices[1].name, "cuda", 4) != 0);
}

static void compile_every_kernel(tg_arena *arena, const char *name) {
    const struct {
        const tg_graph *graph;
        tg_precision precision;
    } cases[] = {
        {shared_kernels_graph(arena)},
        {make_training_step(arena, 1, 32, 1).graph},
        {attention_graph(arena, (head_shape){TG_F16, 4, 2, 64}, NULL)},
        {attention_graph(arena, (head_shape){TG_BF16, 4, 2, 128}, NULL)},
        {block_graph(arena, (weight_format){TG_BF16}, 64, 128)},
        {block_graph(arena, (weight_format){TG_F16}, 64, 64)},
        {block_graph(arena, (weight_format){TG_BF16, 4, 64}, 64, 64)},
        {block_graph(arena, (weight_format){TG_F16, 3, 32}, 64, 64)},
        {experts_graph(arena, format_of_mode(TG_QUANT_MXFP8), 8, 64)},
        {experts_graph(arena, format_of_mode(TG_QUANT_NVFP4), 8, 64)},
        {experts_graph(arena, format_of_mode(TG_QUANT_Q2_K), 8, 256)},
        {block_graph(arena, (weight_format){TG_F32, 8, 64}, 64, 64), TG_PRECISION_EXACT},
    };
    tg_device *device = need_device(name);
    for (size_t i = 0; i < COUNT(cases); i++) {
        tg_error err = {0};
        const tg_runner *runner =
            start_runner(arena, cases[i].graph, device, cases[i].precision, &err);
        assert_ok(&err);
        assert_int_equal(count_steps(runner, "reference"), 0);
        assert_true(count_steps(runner, "cuda"));
    }
    tg_device_free(device);
}

static void every_kernel_compiles_for_sm_80(void **state) {
    compile_every_kernel(*state, "cuda:0");
}

static void every_kernel_compiles_for_sm_90(void **state) {
    compile_every_kernel(*state, "cuda:1");
}

static void run_rows(tg_runner *runner, int rows, tg_error *err) {
    static const float zeros[20 * 64];
    tg_set_input(runner, "x", TG_VIEW(zeros, TG_F32, rows, 64), err);
    tg_run(runner, err);
}

static void an_older_card_gets_the_shared_kernels(void **state) {
    mock.architecture = 75;
    tg_device *device = need_device("cuda");
    tg_error err = {0};
    const tg_graph *graph = experts_graph(*state, (weight_format){TG_BF16}, 8, 64);
    const tg_runner *runner = start_runner(*state, graph, device, 0, &err);
    tg_device_free(device);
    assert_ok(&err);
    assert_int_equal(count_steps(runner, "cuda") + count_steps(runner, "reference"), 0);
}

static void a_card_that_cuda_13_dropped_gets_the_toolkit_before(void **state) {
    mock.architecture = 61;
    tg_error err = {0};
    tg_device *device = open_device("cuda", (tg_allocator){0}, &err);
    if (!device) {
        assert_error(&err, TG_ERROR_DEVICE, "libnvrtc.so.12");
        return;
    }
    start_runner(*state, experts_graph(*state, (weight_format){TG_BF16}, 8, 64), device, 0, &err);
    tg_device_free(device);
    assert_ok(&err);
}

static void a_block_is_three_launches_and_then_a_graph(void **state) {
    for (int index = 0; index < 2; index++) {
        tg_device *device = need_device(index ? "cuda:1" : "cuda:0");
        tg_error err = {0};
        const tg_graph *graph = block_graph(*state, (weight_format){TG_BF16}, 64, 128);
        tg_runner *runner = start_runner(*state, graph, device, 0, &err);
        tg_device_free(device);
        mock.launches = mock.graph_launches = 0;
        for (int run = 0; run < 5; run++)
            run_rows(runner, 1, &err);
        assert_ok(&err);
        assert_int_equal(mock.launches, 2 * 3);
        assert_int_equal(mock.graph_launches, 4);
        assert_int_equal(mock.overlapped_launches, index ? 2 * 2 : 0);
    }
}

static void a_training_step_is_two_graphs(void **state) {
    static const int64_t zeros[2 * 40];
    tg_device *device = need_device("cuda:1");
    tg_error err = {0};
    tg_runner *runner =
        start_runner(*state, make_training_step(*state, 1, 32, 1).graph, device, 0, &err);
    tg_device_free(device);
    for (int run = 0; run < 3; run++) {
        mock.launches = mock.graph_launches = 0;
        tg_set_input(runner, "ids", TG_VIEW(zeros, TG_I64, 2, 40), &err);
        tg_set_input(runner, "labels", TG_VIEW(zeros, TG_I64, 2, 40), &err);
        tg_run(runner, &err);
    }
    assert_ok(&err);
    assert_int_equal(mock.launches, 0);
    assert_int_equal(mock.graph_launches, 2);
    assert_int_equal(count_steps(runner, "cuda sums"), 1);
}

typedef struct compilation {
    training_step step;
    tg_device *device;
} compilation;

static void compile_training(tg_allocator allocator, void *context, tg_error *err) {
    const compilation *own = context;
    tg_graph *graph = trace_training_step(&own->step, allocator, err);
    tg_plan_free(tg_compile(graph, &(tg_compile_options){own->device}, err));
    tg_graph_free(graph);
}

static void joining_a_training_step_may_run_out_of_memory(void **state) {
    compilation own = {make_training_step(*state, 1, 32, 1), need_device("cuda:1")};
    assert_true(fail_each_allocation(compile_training, &own) > 0);
    tg_device_free(own.device);
}

static void a_run_survives_a_spoilt_recording(void **state) {
    tg_device *device = need_device("cuda:1");
    tg_error err = {0};
    const tg_graph *graph = block_graph(*state, (weight_format){TG_BF16}, 64, 128);
    tg_runner *runner = start_runner(*state, graph, device, 0, &err);
    tg_device_free(device);
    for (int run = 0; run < 3; run++) {
        mock.spoils_captures = run == 1;
        run_rows(runner, 1, &err);
    }
    assert_ok(&err);
    assert_int_equal(mock.launches, 4 * 3);
    assert_int_equal(mock.graph_launches, 1);
}

static void quantized_prompts_need_no_cublaslt_on_sm_90(void **state) {
    tg_device *device = need_device("cuda:1");
    tg_error err = {0};
    const tg_graph *graph = block_graph(*state, (weight_format){TG_BF16, 4, 64}, 64, 64);
    run_rows(start_runner(*state, graph, device, 0, &err), 20, &err);
    assert_ok(&err);
    assert_false(tgi_cuda_of(device)->has_tried_lt);
    assert_int_equal(mock.launches, 3 + 2); /* only the norms take launches of their own */
    tg_device_free(device);
}

static void weights_are_on_the_card_once_and_leave_with_their_last_plan(void **state) {
    tg_device *device = need_device("cuda:1");
    tg_error err = {0};
    const tg_graph *graph = experts_graph(*state, format_of_mode(TG_QUANT_NVFP4), 8, 64);
    tg_plan *first = tg_compile(graph, &(tg_compile_options){device}, &err);
    const int64_t with_weights = mock.live;
    tg_plan *second = tg_compile(graph, &(tg_compile_options){device}, &err);
    assert_ok(&err);
    assert_int_equal(mock.live, with_weights);
    tg_plan_free(first);
    assert_int_equal(mock.live, with_weights);
    tg_plan_free(second);
    assert_int_equal(mock.live, with_weights - 1);
    tg_device_free(device);
    assert_int_equal(mock.live, 0);
}

static void attention_places_a_lone_token_itself(void **state) {
    tg_device *device = need_device("cuda:1");
    tg_error err = {0};
    const head_shape shape = {TG_F16, 4, 2, 64};
    const tg_graph *graph = attention_graph(*state, shape, NULL);
    tg_runner *runner = start_runner(*state, graph, device, 0, &err);
    tg_device_free(device);
    tg_set_state(
        runner, "cache",
        tg_graph_make_state(*state, graph, "cache", TG_SIZES({"batch", 1}, {"capacity", 9}), &err),
        &err);
    static const int32_t zeros[2 * 8 * 64];
    int launches[2];
    for (int tokens = 1; tokens <= 2; tokens++) {
        mock.launches = 0;
        tg_set_input(runner, "qkv", TG_VIEW(zeros, TG_F32, 1, tokens, qkv_width(shape)), &err);
        tg_set_input(runner, "positions", TG_VIEW(zeros, TG_I32, 1, tokens), &err);
        tg_run(runner, &err);
        launches[tokens - 1] = mock.launches;
    }
    assert_ok(&err);
    assert_int_equal(launches[0], launches[1] - 1);
}

static void run_a_block(tg_allocator allocator, void *graph, tg_error *err) {
    tg_device *device = open_device("cuda:1", allocator, err);
    tg_arena *arena = tg_arena_new(NULL, err);
    tg_runner *runner = start_runner(arena, graph, device, 0, err);
    for (int run = 0; run < 4; run++)
        run_rows(runner, run ? 20 : 1, err);
    tg_arena_free(arena);
    tg_device_free(device);
}

/* The graph outlives every try, and must keep nothing on the device. */
static void any_driver_call_may_fail(void **state) {
    tg_graph *graph = block_graph(*state, (weight_format){TG_BF16}, 64, 128);
    tg_device_free(need_device("cuda:1"));
    tg_error err = {0};
    run_a_block((tg_allocator){0}, graph, &err);
    assert_ok(&err);
    assert_true(mock_products);
    mock.calls = 0;
    run_a_block((tg_allocator){0}, graph, &err);
    int survived = 0;
    for (mock.fail_at = mock.calls; mock.fail_at; mock.fail_at--) {
        mock.calls = 0;
        run_a_block((tg_allocator){0}, graph, &err);
        if (err.code)
            assert_error(&err, TG_ERROR_MEMORY,
                         strstr(err.message, "cannot") ? "cannot" : "out of memory on the device");
        else
            survived++;
        assert_int_equal(mock.live, 0);
    }
    assert_true(survived > 1); /* without cuBLASLt, or without a recording */
}

static const char kernel_source[] = "KERNEL(store, tgi_fault) { *POINTER(int, index) = 1; }";

static void compile_a_kernel(tg_allocator allocator, void *source, tg_error *err) {
    tg_device *device = open_device("cuda:1", allocator, err);
    if (device)
        tgi_gpu_compile(device, (const char *[]){source, NULL}, "store", err);
    tg_device_free(device);
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    tg_device_free(need_device("cuda:1"));
    compile_a_kernel((tg_allocator){0}, (void *)kernel_source, &(tg_error){0});
    assert_true(fail_each_allocation(compile_a_kernel, (void *)kernel_source) > 5);
    setenv("TGRAPH_KERNEL_CACHE", "", 1);
    assert_true(fail_each_allocation(compile_a_kernel, (void *)kernel_source) > 5);
}

static void compile_experts(tg_allocator allocator, void *context, tg_error *err) {
    (void)context;
    tg_arena *arena = tg_arena_new(NULL, NULL);
    tg_device *device = open_device("cuda:1", allocator, err);
    const tg_graph *graph = experts_graph(arena, format_of_mode(TG_QUANT_NVFP4), 8, 64);
    start_runner(arena, graph, device, 0, err);
    tg_device_free(device);
    tg_arena_free(arena);
}

static void any_allocation_for_packing_may_fail(void **state) {
    (void)state;
    tg_device_free(need_device("cuda:1"));
    compile_experts((tg_allocator){0}, NULL, &(tg_error){0});
    assert_true(fail_each_allocation(compile_experts, NULL) > 5);
}

static void a_source_that_does_not_compile_is_an_error(void **state) {
    (void)state;
    tg_device_free(need_device("cuda:1"));
    tg_error err = {0};
    compile_a_kernel((tg_allocator){0}, "FUNCTION int f() { return missing; }", &err);
    assert_error(&err, TG_ERROR_DEVICE, "\"missing\" is undefined");
}

static unsigned refuse_to_compile(tgi_nvrtc_program program, int count,
                                  const char *const *options) {
    (void)program, (void)count, (void)options;
    return 6;
}

static bool is_cached(const char *name) {
    tg_device *device = need_device(name);
    tgi_cuda_of(device)->nvrtc.compile = refuse_to_compile;
    tg_error err = {0};
    tgi_gpu_compile(device, (const char *[]){kernel_source, NULL}, "store", &err);
    tg_device_free(device);
    return !err.code;
}

static void kernels_are_cached_for_their_architecture(void **state) {
    (void)state;
    setenv("TGRAPH_KERNEL_CACHE", scratch_path("new/folder"), 1);
    assert_false(is_cached("cuda:1"));
    tg_error err = {0};
    compile_a_kernel((tg_allocator){0}, (void *)kernel_source, &err);
    assert_ok(&err);
    assert_true(is_cached("cuda:1"));
    assert_false(is_cached("cuda:0"));
}

static bool cache_holds(const char *key, const char *text) {
    const tg_allocator allocator = {0};
    size_t size = 0;
    char *bytes = tgi_cache_load(&allocator, "text", key, &size, NULL);
    if (bytes) {
        assert_int_equal(size, strlen(text));
        assert_memory_equal(bytes, text, size);
    }
    tgi_free(&allocator, bytes);
    return bytes != NULL;
}

static void a_damaged_or_unwritable_cache_is_harmless(void **state) {
    (void)state;
    setenv("TGRAPH_KERNEL_CACHE", scratch_path("damaged"), 1);
    tgi_cache_store("text", "key", "value", 5);
    assert_true(cache_holds("key", "value"));
    assert_false(cache_holds("other", "value"));

    tg_error err = {0};
    tgi_pool pool = {0};
    const char *name = NULL;
    assert_int_equal(tgi_folder_find(&pool, scratch_path("damaged"), ".text", &name, &err), 1);
    const char *path = tgi_pool_format(&pool, &err, "%s/%s", scratch_path("damaged"), name);
    size_t size = 0;
    char *bytes = tgi_file_read_all(&pool.allocator, path, 100, &size, &err);
    assert_ok(&err);
    for (size_t i = 0; i < size; i++) {
        write_file(path, bytes, i);
        assert_false(cache_holds("key", "value"));
        bytes[i] ^= 1;
        write_file(path, bytes, size);
        assert_false(cache_holds("key", "value"));
        bytes[i] ^= 1;
    }
    tgi_cache_store("text", "key", "mended", 6);
    assert_true(cache_holds("key", "mended"));

    setenv("TGRAPH_KERNEL_CACHE", path, 1); /* a file, where a folder should be */
    tgi_cache_store("text", "key", "value", 5);
    assert_false(cache_holds("key", "value"));
    tgi_free(&pool.allocator, bytes);
    tgi_pool_clear(&pool);
}

#define mock_test(function) cmocka_unit_test_setup_teardown(function, setup, teardown)

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        mock_test(a_missing_device_is_an_error),
        mock_test(cards_are_listed_without_being_opened),
        mock_test(every_kernel_compiles_for_sm_90),
        mock_test(every_kernel_compiles_for_sm_80),
        mock_test(an_older_card_gets_the_shared_kernels),
        mock_test(a_card_that_cuda_13_dropped_gets_the_toolkit_before),
        mock_test(a_block_is_three_launches_and_then_a_graph),
        mock_test(a_training_step_is_two_graphs),
        mock_test(joining_a_training_step_may_run_out_of_memory),
        mock_test(a_run_survives_a_spoilt_recording),
        mock_test(quantized_prompts_need_no_cublaslt_on_sm_90),
        mock_test(weights_are_on_the_card_once_and_leave_with_their_last_plan),
        mock_test(attention_places_a_lone_token_itself),
        mock_test(any_driver_call_may_fail),
        mock_test(any_allocation_may_fail),
        mock_test(any_allocation_for_packing_may_fail),
        mock_test(a_source_that_does_not_compile_is_an_error),
        mock_test(kernels_are_cached_for_their_architecture),
        mock_test(a_damaged_or_unwritable_cache_is_harmless),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
