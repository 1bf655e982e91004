/* Quantizing weights. */
#ifndef TGRAPH_QUANTIZE_H
#define TGRAPH_QUANTIZE_H

#include "tree.h"

TG_BEGIN_DECLS

/**
 * A copy of `tree` in which each layer that `pattern` selects is quantized. A layer is a node with
 * a float leaf `weight` of rank 2 or more; it keeps its other fields. A NULL pattern takes every
 * layer that can be quantized; with a pattern, one that cannot is an error. A tied weight that is
 * selected under one path is quantized under all. Other tensors are shared, and weights still in
 * their file are read a piece at a time.
 */
TG_API tg_tree *tg_quantize(tg_arena *arena, const tg_tree *tree, const char *pattern,
                            tg_quant quant, tg_error *err);

/** Quantizes a float tensor along its last axis. Scales have its dtype, or f32 for f64. */
TG_API tg_quantized *tg_quantize_tensor(tg_arena *arena, const tg_tensor *weight, tg_quant quant,
                                        tg_error *err);

/** The values of `quantized`, as a constant f32 tensor. */
TG_API tg_tensor *tg_dequantize(tg_arena *arena, const tg_quantized *quantized, tg_error *err);

TG_END_DECLS
#endif
