/* How well a language model predicts a text. */
#ifndef EXAMPLES_PERPLEXITY_H
#define EXAMPLES_PERPLEXITY_H

#include "models/language_model.h"

typedef struct scored_text {
    const int32_t *ids;
    int count;
    int32_t start; /* the token that the model wants before a text, or -1 */
    int window;
} scored_text;

/*
 * The mean of the tokens' negative log-likelihoods. They are predicted `window` at a time, each
 * window afresh after the start token, or else after the token before it. So with no start token,
 * the first is not scored.
 */
double mean_loss(tg_arena *arena, const language_model *model, const engine_options *engine,
                 scored_text text, tg_error *err);

#endif
