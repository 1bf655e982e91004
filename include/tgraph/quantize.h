/* Quantizing weights, into MLX's formats. GGUF's can only be loaded. */
#ifndef TGRAPH_QUANTIZE_H
#define TGRAPH_QUANTIZE_H

#include "graph.h"

TG_BEGIN_DECLS

/** A weight that has just been quantized. */
typedef struct tg_quantize_report {
    const char *path; /**< the layer's; valid only during the call */
    int index;        /**< from 0 */
    int count;
    double relative_error; /**< the norm of the change over the norm of the weight */
} tg_quantize_report;

typedef struct tg_quantize_options {
    /** Called after each weight. Returns false to stop, with TG_ERROR_CANCELLED. */
    bool (*report)(void *context, const tg_quantize_report *layer);
    void *context;
    void *reserved[4];
} tg_quantize_options;

/**
 * A copy of `tree` in which each layer that `pattern` selects is quantized. A layer is a node with
 * a float leaf `weight` of rank 2 or more; it keeps its other fields. A NULL pattern takes every
 * layer that can be quantized; with a pattern, one that cannot is an error. A tied weight that is
 * selected under one path is quantized under all. Other tensors are shared, and weights still in
 * their file are read a piece at a time.
 */
TG_API tg_tree *tg_quantize(tg_arena *arena, const tg_tree *tree, const char *pattern,
                            tg_quant quant, const tg_quantize_options *options, tg_error *err);

/** Quantizes a float tensor along its last axis. Scales have its dtype, or f32 for f64. */
TG_API tg_quantized *tg_quantize_tensor(tg_arena *arena, const tg_tensor *weight, tg_quant quant,
                                        tg_error *err);

/** The values of `quantized`, as a constant f32 tensor. */
TG_API tg_tensor *tg_dequantize(tg_arena *arena, const tg_quantized *quantized, tg_error *err);

/**
 * A graph whose projections and lookups by constant dense weights use quantized ones. `pattern`
 * selects layers by their whole paths, such as "model.layers.*.mlp.*", and otherwise acts as in
 * `tg_quantize`.
 */
TG_API tg_graph *tg_graph_quantize(const tg_graph *graph, const char *pattern, tg_quant quant,
                                   const tg_quantize_options *options, tg_error *err);

TG_END_DECLS
#endif
