/* A small GPT over bytes: learned positions, norms first, exact GELU, biases, and a tied head. */
#ifndef EXAMPLES_BYTE_GPT_H
#define EXAMPLES_BYTE_GPT_H

#include <tgraph/tgraph.h>

enum { BYTE_VALUES = 256 };

typedef struct byte_gpt_size {
    int layers, width, heads, context;
    double dropout;
} byte_gpt_size;

/* Random weights, in training mode. The tree also holds `heads` and `dropout`. */
tg_tree *byte_gpt_init(tg_arena *arena, byte_gpt_size size, uint64_t seed, tg_error *err);

/* Logits [batch, tokens, 256] for `bytes [batch, tokens]`. Only dropout needs a `key`. */
tg_var byte_gpt(tg_var bytes, const tg_tree *model, tg_var key);

#endif
