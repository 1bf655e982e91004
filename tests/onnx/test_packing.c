/* A weight that a file stores as [in, out] is packed without being transposed first. */
#include "onnx/importer.h"

/* Later, since its globals share names with parameters above. */
#include "graph/workbench.h"

static tg_view project_by(const tg_tensor *weight, tg_view x) {
    const tg_var rows = tg_input(trace, "x", TG_F32, TG_SHAPE(x.shape[0], x.shape[1]));
    tg_output(trace, "y", tg_project(rows, (tg_weight){tg_param(trace, weight)}));
    return run_on(runner_with(finish(), (tg_compile_options){.device = cpu(NULL, 3)}), x);
}

static void it_multiplies_and_reads_as_its_transpose_does(void **state) {
    (void)state;
    static const tg_dtype dtypes[] = {TG_F32, TG_F16, TG_BF16};
    static const int64_t sizes[][2] = {{1, 700}, {700, 1}, {301, 1003}, {19, 20011}};
    for (size_t i = 0; i < COUNT(dtypes) * COUNT(sizes); i++) {
        const int64_t k = sizes[i / COUNT(dtypes)][0], n = sizes[i / COUNT(dtypes)][1];
        const tg_view stored = random_values(TG_VIEW(NULL, dtypes[i % COUNT(dtypes)], k, n));
        const tg_view turned = {stored.data, stored.dtype, 2, {n, k}, {1, n}};
        const tg_tensor *weight = tgi_arena_adopt(
            arena, tgi_onnx_transpose(tg_tensor_constant(arena, stored, &err), &err), &err);
        const tg_view x = random_values(TG_VIEW(NULL, TG_F32, 3, k));
        assert_same_bits(project_by(weight, x),
                         project_by(tg_tensor_constant(arena, turned, &err), x));
        /* The packed form has taken the stored matrix's place. */
        assert_null(tgi_tensor_transpose_of(weight));
        assert_same_bits(tg_tensor_view(weight, &err), keep_view(turned));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workbench_test(it_multiplies_and_reads_as_its_transpose_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
