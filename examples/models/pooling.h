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

/* [batch, width], from `hidden [batch, tokens, width]` where `mask [batch, tokens]` is true. */
tg_var pool(pooling how, tg_var hidden, tg_var mask);

#endif
