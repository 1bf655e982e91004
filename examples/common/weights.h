/* Loading a model's weights, checking them against its settings, and quantizing them. */
#ifndef EXAMPLES_WEIGHTS_H
#define EXAMPLES_WEIGHTS_H

#include "common/config.h"

#include <tgraph/tgraph.h>

/* The weights in `folder`, whose config.json is `settings`. */
tg_tree *load_weights(tg_arena *arena, const char *folder, config settings, tg_error *err);

/* Fails if `quant` would quantize the weights from `path` a second time. */
void require_dense(const tg_tree *weights, const char *path, tg_quant quant, tg_error *err);

/* Fails unless the list at `path` has the `count` layers that the model's settings promise. */
void require_layers(const tg_tree *weights, const char *path, int count, tg_error *err);

/* `weights` with the layers that `pattern` selects quantized, unless `quant` has no bits. */
tg_tree *quantize_weights(tg_arena *arena, tg_tree *weights, const char *pattern, tg_quant quant,
                          tg_error *err);

/* Likewise for an embedding or a head. Their errors reach the logits directly, so they keep 6 bits.
 */
tg_tree *quantize_tables(tg_arena *arena, tg_tree *weights, const char *pattern, tg_quant quant,
                         tg_error *err);

#endif
