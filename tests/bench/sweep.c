/* The sweep's work of many calls, in C so that Python's cost of a call is no part of its times. */
#include "sweep.h"

void tg_sweep_run(tg_runner *runner, const tg_view *inputs, int input_count, int output_count,
                  int calls, tg_error *err) {
    for (int call = 0; call < calls; call++) {
        for (int i = 0; i < input_count; i++)
            tg_set_input_at(runner, i, inputs[i], err);
        tg_run(runner, err);
        for (int i = 0; i < output_count; i++)
            tg_get_output_at(runner, i, err);
    }
}

tg_tree *tg_sweep_load(tg_arena *arena, const char *path, const tg_load_options *options,
                       tg_error *err) {
    tg_tree *tree = tg_load(arena, path, options, err);
    const tg_flat flat = tg_tree_flatten(arena, tree, err);
    for (size_t i = 0; i < flat.count; i++)
        tg_tensor_view(flat.leaves[i].tensor, err);
    return tree;
}

void tg_sweep_first_result(const char *path, bool is_onnx, tg_view input, tg_view output,
                           const tg_compile_options *options, tg_error *err) {
    tg_graph *graph = is_onnx ? tg_onnx_import(path, NULL, err) : tg_graph_load(path, NULL, err);
    tg_plan *plan = tg_compile(graph, options, err);
    tg_runner *runner = tg_runner_new(plan, NULL, err);
    tg_set_output_at(runner, 0, output, err);
    tg_sweep_run(runner, &input, 1, 1, 1, err);
    tg_runner_free(runner);
    tg_plan_free(plan);
    tg_graph_free(graph);
}
