/* How a sentence-transformers folder makes one vector of a text's hidden states. */
#ifndef EXAMPLES_POOLING_H
#define EXAMPLES_POOLING_H

#include <tgraph/tgraph.h>

typedef struct pooling {
    bool first_token; /* takes [CLS] instead of the mean */
    bool normalize;   /* scales the vector to length 1 */
} pooling;

/* A folder without modules.json takes the mean. */
pooling pooling_load(tg_arena *arena, const char *folder, tg_error *err);

/*
 * From "ids" and "mask" [batch, tokens] to "vectors" [batch, width]. `encoder` takes the same, and
 * gives [batch, tokens, width].
 */
tg_graph *pooled(pooling how, const tg_graph *encoder, tg_error *err);

#endif
