/* The settings of rotary position embeddings, in each way that config.json and GGUF spell them. */
#ifndef EXAMPLES_ROPE_H
#define EXAMPLES_ROPE_H

#include "common/config.h"

#include <tgraph/tgraph.h>

typedef struct rope {
    double base;
    const tg_tensor *frequencies; /* [head_size / 2], if they are scaled */
    bool interleaved;
} rope;

/* Implements plain RoPE and Llama 3's scaling, and refuses the rest. */
rope rope_read(tg_arena *arena, config settings, int head_size, tg_error *err);

/* The same for a GGUF `file`, with the `settings` below its architecture's name. */
rope rope_read_gguf(tg_arena *arena, config settings, const tg_tree *file, int head_size,
                    tg_error *err);

tg_rope_options rope_options(tg_trace *trace, const rope *settings);

#endif
