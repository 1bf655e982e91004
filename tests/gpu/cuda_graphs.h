/* Graphs that reach every CUDA kernel, with symbolic sizes. The arena frees what these make. */
#ifndef TESTS_GPU_CUDA_GRAPHS_H
#define TESTS_GPU_CUDA_GRAPHS_H

#include "support/support.h"

typedef struct weight_format {
    tg_dtype dtype;
    int bits, group_size;
    tg_quant_mode mode; /* if it is not affine, `bits` is only a mark of that */
} weight_format;

static inline weight_format format_of_mode(tg_quant_mode mode) {
    return (weight_format){TG_BF16, 1, .mode = mode};
}

/* Finishes the trace. */
tg_graph *finish_graph(tg_arena *arena, tg_trace *trace);
/* With no device, it runs the CPU's reference kernels. */
tg_runner *start_runner(tg_arena *arena, const tg_graph *graph, tg_device *device,
                        tg_precision precision, tg_error *err);
/* How many of the runner's steps have `text` in their kernel's name or their ops. */
int count_steps(const tg_runner *runner, const char *text);

/* A layer whose products with values from -1 to 1 are near 1. */
tg_tree *random_layer(tg_arena *arena, uint64_t *seed, weight_format format, int64_t n, int64_t k);

/*
 * The projections of a transformer's block, from x [rows, width]: three after one norm, with a bias
 * and a cast, then SwiGLU after another norm, and a residual.
 */
tg_graph *block_graph(tg_arena *arena, weight_format format, int64_t width, int64_t inner);

/* From x [rows, 3, k] and indices [rows, 3] into 5 experts: with x shared, and with x for each. */
tg_graph *experts_graph(tg_arena *arena, weight_format format, int64_t n, int64_t k);

typedef struct head_shape {
    tg_dtype dtype;
    int heads, kv_heads, size;
} head_shape;

static inline int64_t qkv_width(head_shape shape) {
    return (int64_t)(shape.heads + 2 * shape.kv_heads) * shape.size;
}

/*
 * Rope and cached attention, from qkv [batch, tokens, width] and i32 positions. Two layers work on
 * the same values, since the steps of a first layer are joined less than those of later ones.
 */
tg_graph *attention_graph(tg_arena *arena, head_shape shape, const tg_rope_options *rope);

/* A node for each of the shared kernels, and a map with every elementwise op. */
tg_graph *shared_kernels_graph(tg_arena *arena);

#endif
