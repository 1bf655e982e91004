/* One small model, as a tree, a graph and an ONNX file. Each takes "x" as f32[batch,WIDTH]. */
#ifndef TESTS_SAFETY_MODELS_H
#define TESTS_SAFETY_MODELS_H

#include "graph/workbench.h"
#include "onnx/builder.h"

enum { WIDTH = 64 };

/* The layers "first" and "second", in the workbench's arena. */
tg_tree *small_weights(void);
tg_var small_forward(tg_var x, const tg_tree *weights);
tg_graph *small_graph(const tg_tree *weights, tg_allocator allocator, tg_error *error);
/* A non-NULL `external` names a file beside the model, which is written to hold a weight. */
proto small_onnx(const char *external);
/* As safetensors and GGUF files hold a number. */
proto little_endian(uint64_t value, size_t width);

/* Compiles, and gives the output "y" in `y`, which has the shape of `x`. It asserts nothing. */
void compute(const tg_graph *graph, const tg_compile_options *options, tg_view x, float *y,
             tg_error *error);

/* The bytes of a file, in the workbench's arena. */
tg_text contents_of(const char *path);
bool same_text(tg_text a, tg_text b);

#endif
