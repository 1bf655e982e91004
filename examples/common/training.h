/* The loop that teaches a language model a text: batches, progress, evaluation and checkpoints. */
#ifndef EXAMPLES_TRAINING_H
#define EXAMPLES_TRAINING_H

#include "common/engine.h"

typedef struct training_options {
    int steps, batch, tokens, seed;
    double learning_rate;
    const char *checkpoint, *curve;
} training_options;

/* clang-format off */
#define TRAINING_OPTIONS(how, STEPS, BATCH, RATE)                                                  \
    {"--steps", "N", "updates in all (default: " STEPS ")", .integer = &(how).steps, .min = 1,     \
     .max = 1e8},                                                                                  \
    {"--batch", "N", "pieces of text in an update (default: " BATCH ")", .integer = &(how).batch,  \
     .min = 1, .max = 65536},                                                                      \
    {"--tokens", "N", "the length of a piece (default: 128)", .integer = &(how).tokens, .min = 1,  \
     .max = 65536},                                                                                \
    {"--rate", "X", "the peak learning rate (default: " RATE ")", .number = &(how).learning_rate,  \
     .min = 1e-9, .max = 1},                                                                       \
    {"--seed", "N", "of the first weights and the batches (default: 0)", .integer = &(how).seed,   \
     .max = INT32_MAX},                                                                            \
    {"--checkpoint", "FILE", "save progress here, and resume from it if it exists",                \
     .text = &(how).checkpoint},                                                                   \
    {"--curve", "FILE", "where to draw the losses (default: loss.svg)", .text = &(how).curve}
/* clang-format on */

/* Warms up over a twentieth of the steps, and then falls to a tenth. */
tg_schedule training_schedule(const training_options *how);

/* Declares the input "text" [batch, tokens + 1], and splits it into two of [batch, tokens]. */
void next_token_inputs(tg_trace *trace, tg_var *ids, tg_var *labels);

typedef struct lesson {
    tg_view text;   /* integers [tokens]; the last tenth is held out */
    tg_tree *state; /* all that a step changes, with the optimizer's state at "optimizer" */
    /* Both have the input "text" and the output "loss". */
    tg_graph *step, *evaluation;
} lesson;

/* Trains, frees the graphs, and returns the held-out loss. Ctrl-C saves a checkpoint and fails. */
double run_training(tg_arena *arena, const training_options *how, const engine_options *engine,
                    lesson job, tg_error *err);

#endif
