/* Choosing the next token. */
#ifndef EXAMPLES_SAMPLE_H
#define EXAMPLES_SAMPLE_H

#include <tgraph/arena.h>

/* The filters apply in this order, as they do in transformers. */
typedef struct sampling {
    double temperature; /* divides the logits; 0 always takes the likeliest token */
    int top_k;          /* keeps this many tokens; 0 keeps all */
    double top_p;       /* keeps the fewest tokens whose probabilities add up to this */
    int seed;
} sampling;

typedef struct sampler sampler;

sampler *sampler_new(tg_arena *arena, sampling settings, int vocabulary, tg_error *err);

/* Draws a token by its `logits [vocabulary]`. Logits that are NaN or +infinity are an error. */
int32_t sample(sampler *self, const float *logits, tg_error *err);

#endif
