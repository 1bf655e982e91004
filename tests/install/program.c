/* A user's program, built against the installed libraries alone. */
#include <stdio.h>
#include <tgraph/text.h>
#include <tgraph/tgraph.h>

typedef struct layer {
    tg_tensor *weight;
} layer;
TG_STRUCT(layer_type, layer, TG_FIELD(layer, weight, TG_AS_PARAMETER));

/* It uses each macro that C and C++ spell differently. */
static double sum_of_squares(tg_arena *arena, tg_error *err) {
    const float values[] = {0, 1, 2, 3};
    layer model = {tg_tensor_constant(arena, TG_VIEW(values, TG_F32, 1, 4), err)};
    const tg_tree view = tg_struct_view(&layer_type, &model);
    tg_save(&view, "layer.safetensors", err);
    const tg_tree *loaded = tg_load(arena, "layer.safetensors", NULL, err);
    tg_trace *trace = tg_trace_new(err);
    const tg_var x = tg_input(trace, "x", TG_F32, TG_SHAPE(tg_batch(trace), 4));
    const tg_var first = tg_narrow(tg_linear(x, loaded, NULL), 0, TG_DIM(0), TG_DIM(1));
    tg_output(trace, "y", tg_sum(tg_max(first, TG_KEEP_AXES(0)), TG_AXES(0, 1)));
    tg_graph *graph = tg_trace_finish(trace, err);
    tg_plan *plan = tg_compile(graph, NULL, err);
    tg_runner *runner = tg_runner_new(plan, NULL, err);
    tg_runner_reserve(runner, TG_SIZES({"batch", 8}), err);
    tg_set_input(runner, "x", TG_VIEW(values, TG_F32, 1, 4), err);
    tg_run(runner, err);
    const double sum = tg_view_get(tg_get_output(runner, "y", err), 0);
    tg_runner_free(runner);
    tg_plan_free(plan);
    tg_graph_free(graph);
    return sum;
}

int main(void) {
    tg_error err = {TG_OK, ""};
    tg_arena *arena = tg_arena_new(NULL, &err);
    const double sum = sum_of_squares(arena, &err);
    printf("%s %g%s\n", tg_version(), sum, err.message);

    const bool refused = !tg_tokenizer_load(arena, "no such folder", &err);
    tg_arena_free(arena);
    return refused && err.code == TG_ERROR_NOT_FOUND ? 0 : 1;
}
