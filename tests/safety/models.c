#include "safety/models.h"

#include <string.h>

static tg_view matrix(uint64_t seed) {
    return random_view(arena, &seed, TG_VIEW(NULL, TG_F32, WIDTH, WIDTH));
}

tg_tree *small_weights(void) {
    tg_tree *weights = tg_record(arena, &err);
    put(weights, "first.weight", tg_tensor_constant(arena, matrix(1), &err));
    put(weights, "second.weight", tg_tensor_constant(arena, matrix(2), &err));
    return weights;
}

tg_var small_forward(tg_var x, const tg_tree *weights) {
    return tg_softmax(tg_linear(tg_gelu(tg_linear(x, weights, "first")), weights, "second"), -1);
}

tg_graph *small_graph(const tg_tree *weights, tg_allocator allocator, tg_error *error) {
    tg_trace *t = tg_trace_new_with(&(tg_trace_options){allocator}, error);
    tg_use(t, "model", weights);
    tg_output(t, "y",
              small_forward(tg_input(t, "x", TG_F32, TG_SHAPE(tg_batch(t), WIDTH)), weights));
    return tg_trace_finish(t, error);
}

proto small_onnx(const char *external) {
    const tg_view second = matrix(2);
    if (external)
        write_file(scratch_path(external), second.data, sizeof(float[WIDTH][WIDTH]));
    return onnx_model(
        17, JOIN(onnx_input("x", TG_F32, "batch,64"), onnx_initializer("first.weight", matrix(1)),
                 external ? onnx_stored(
                                onnx_external_tensor("second.weight", second, external, NULL, NULL))
                          : onnx_initializer("second.weight", second),
                 onnx_node("MatMul", "x,first.weight", "a", NOTHING),
                 onnx_node("Relu", "a", "b", NOTHING),
                 onnx_node("Gemm", "b,second.weight", "c", onnx_integer("transB", 1)),
                 onnx_node("Softmax", "c", "y", NOTHING), onnx_output("y", TG_F32, NULL)));
}

proto little_endian(uint64_t value, size_t width) {
    return JOIN({(const char *)&value, width});
}

void compute(const tg_graph *graph, const tg_compile_options *options, tg_view x, float *y,
             tg_error *error) {
    tg_plan *plan = tg_compile(graph, options, error);
    tg_runner *runner = tg_runner_new(plan, NULL, error);
    tg_set_input(runner, "x", x, error);
    tg_set_output(runner, "y", tg_view_of(y, TG_F32, x.rank, x.shape), error);
    tg_run(runner, error);
    tg_runner_free(runner);
    tg_plan_free(plan);
}

tg_text contents_of(const char *path) {
    tg_text text = {0};
    text.bytes = read_file(arena, path, &text.length);
    return text;
}

bool same_text(tg_text a, tg_text b) {
    return a.length == b.length && !memcmp(a.bytes, b.bytes, a.length);
}
