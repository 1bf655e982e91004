#include "support/support.h"

#include <dlpack/dlpack.h>

static void count_deletion(DLManagedTensor *managed) {
    ++*(int *)managed->manager_ctx;
}

static void every_dtype_and_stride_comes_back(void **state) {
    tg_error err = {0};
    double memory[8] = {0};
    for (tg_dtype dtype = TG_BOOL; dtype <= TG_F64; dtype++) {
        const tg_view view = {memory + 2, dtype, 2, {2, 3}, {-1, 2}};
        DLManagedTensor *managed = tg_view_to_dlpack(*state, view, &err);
        const tg_view back = tg_view_from_dlpack(managed, &err);
        assert_ok(&err);
        assert_memory_equal(&back, &view, sizeof view);
        managed->deleter(managed);
    }
}

static void a_graph_keeps_foreign_memory_alive(void **state) {
    (void)state;
    tg_error err = {0};
    float memory[] = {9, 1, 2};
    int deletions = 0;
    DLManagedTensor managed = {
        {memory, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, (int64_t[]){2}, NULL, sizeof(float)},
        &deletions,
        count_deletion};
    tg_arena *arena = tg_arena_new(NULL, &err);
    tg_trace *trace = tg_trace_new(&err);
    const tg_var x = tg_param(trace, tg_tensor_from_dlpack(arena, &managed, &err));
    tg_assign(x, tg_square(tg_add(x, x)));
    tg_graph *graph = tg_trace_finish(trace, &err);
    tg_plan *plan = tg_compile(graph, NULL, &err);
    tg_runner *runner = tg_runner_new(plan, NULL, &err);
    tg_arena_free(arena);
    tg_graph_free(graph);
    tg_plan_free(plan);
    tg_run(runner, &err);
    assert_ok(&err);
    assert_values(TG_VIEW(memory, TG_F32, 3), 0, 9, 4, 16);
    assert_int_equal(deletions, 0);
    tg_runner_free(runner);
    assert_int_equal(deletions, 1);
}

static void what_does_not_fit_stays_the_callers(void **state) {
    tg_error err = {0};
    float memory[4];
    int64_t shape[TG_MAX_RANK + 1] = {2, 2};
    int deletions = 0;
    const DLTensor good = {memory, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape};
    DLManagedTensor managed = {good, &deletions, count_deletion};
    managed.dl_tensor.device.device_type = kDLCUDA;
    assert_null(tg_tensor_from_dlpack(*state, &managed, &err));
    assert_error(&err, TG_ERROR_UNSUPPORTED, "not the host");
    managed.dl_tensor = good;
    managed.dl_tensor.dtype = (DLDataType){kDLComplex, 64, 1};
    assert_null(tg_tensor_from_dlpack(*state, &managed, &err));
    assert_error(&err, TG_ERROR_UNSUPPORTED, "code 5 with 64 bits");
    managed.dl_tensor = good;
    managed.dl_tensor.strides = (int64_t[]){1, 2};
    assert_null(tg_tensor_from_dlpack(*state, &managed, &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "not row-major");
    managed.dl_tensor = good;
    managed.dl_tensor.ndim = TG_MAX_RANK + 1;
    assert_null(tg_tensor_from_dlpack(*state, &managed, &err));
    assert_error(&err, TG_ERROR_LIMIT, "rank");
    tg_arena_reset(*state);
    assert_int_equal(deletions, 0);
}

static void pass_on(tg_allocator allocator, void *context, tg_error *err) {
    (void)context;
    const int32_t values[] = {3, 4};
    tg_arena *first = tg_arena_new(&(tg_arena_options){allocator}, err);
    tg_arena *second = tg_arena_new(&(tg_arena_options){allocator}, err);
    DLManagedTensor *managed =
        tg_tensor_to_dlpack(tg_tensor_constant(first, TG_VIEW(values, TG_I32, 2), err), err);
    tg_arena_free(first);
    const tg_tensor *tensor = tg_tensor_from_dlpack(second, managed, err);
    if (tensor)
        assert_values(tg_tensor_view(tensor, err), 0, 3, 4);
    else if (managed)
        managed->deleter(managed);
    tg_arena_free(second);
}

static void an_export_outlives_its_arena_and_any_allocation_can_fail(void **state) {
    (void)state;
    assert_true(fail_each_allocation(pass_on, NULL) > 4);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(every_dtype_and_stride_comes_back),
        cmocka_unit_test(a_graph_keeps_foreign_memory_alive),
        arena_test(what_does_not_fit_stays_the_callers),
        cmocka_unit_test(an_export_outlives_its_arena_and_any_allocation_can_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
