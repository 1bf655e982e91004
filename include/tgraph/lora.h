/*
 * LoRA. An adapter is three fields of a dense or quantized layer: the parameters `lora_A.weight
 * [rank, in]` and `lora_B.weight [out, rank]`, and the static float `lora_scale`. The layer then
 * acts as if `lora_scale * B x A` were added to its matrix, so a model's code stays as it is.
 * Each function gives a new tree in `arena`, which shares the tensors that it leaves alone.
 */
#ifndef TGRAPH_LORA_H
#define TGRAPH_LORA_H

#include "tree.h"

TG_BEGIN_DECLS

typedef struct tg_lora_options {
    int rank;      /**< default 8 */
    double alpha;  /**< the scale is alpha / rank; default twice the rank */
    uint64_t seed; /**< of the first values of `lora_A` */
    void *reserved[4];
} tg_lora_options;

/**
 * `model` with a new f32 adapter, which changes nothing yet, on each layer that `pattern` selects
 * and whose `weight` is a matrix. All parameters but the new ones are frozen.
 */
TG_API tg_tree *tg_lora_attach(tg_arena *arena, const tg_tree *model, const char *pattern,
                               const tg_lora_options *options, tg_error *err);

/** The adapters of `model` alone, under the same paths: the tree to give to `tg_save`. */
TG_API tg_tree *tg_lora_adapters(tg_arena *arena, const tg_tree *model, tg_error *err);

/**
 * As `tg_lora_attach`, but with the tensors of `adapters`, such as a file that `tg_load` opened.
 * An adapter that fits no layer is an error that names its path.
 */
TG_API tg_tree *tg_lora_apply(tg_arena *arena, const tg_tree *model, const tg_tree *adapters,
                              tg_error *err);

/**
 * `model` with each adapter added into a constant matrix, and gone. A quantized layer becomes a
 * dense f32 one, since its few bits would round most of the adapter away. A tied matrix is untied.
 */
TG_API tg_tree *tg_lora_merge(tg_arena *arena, const tg_tree *model, tg_error *err);

TG_END_DECLS
#endif
