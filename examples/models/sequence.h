/* One sequence of tokens on its way through a language model. */
#ifndef EXAMPLES_SEQUENCE_H
#define EXAMPLES_SEQUENCE_H

#include "models/language_model.h"

typedef struct sequence {
    tg_runner *runner;
    int vocabulary;
    int length; /* the tokens in the cache; lower it to rewind */
} sequence;

/* Compiles `model`, with a cache for `capacity` tokens. All of it lives in the arena. */
sequence sequence_start(tg_arena *arena, const language_model *model, const engine_options *engine,
                        int capacity, const tg_runner_options *options, tg_error *err);

/* Appends one token or more, and gives the logits [vocabulary] of the token after them. */
const float *sequence_feed(sequence *self, const int32_t *ids, int count, tg_error *err);

#endif
