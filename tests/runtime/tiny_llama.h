/* The example's Llama, with small random weights. */
#ifndef TESTS_RUNTIME_TINY_LLAMA_H
#define TESTS_RUNTIME_TINY_LLAMA_H

#include "graph/workbench.h"

enum { VOCABULARY = 100, CAPACITY = 320 };

typedef enum weight_format { F32_WEIGHTS, BF16_WEIGHTS, FOUR_BIT_WEIGHTS, FORMATS } weight_format;

/* The same values on each call. The embedding is tied to the output layer. */
tg_tree *tiny_llama_weights(weight_format format);

/* The inputs "ids" and "positions", the state "cache", and "logits" for each token or the last. */
tg_graph *tiny_llama_trace(tg_tree *weights, bool only_last, tg_allocator allocator,
                           tg_error *error);
tg_graph *tiny_llama(weight_format format, bool only_last);

/* Gives the runner an empty cache. */
tg_tree *new_cache(tg_runner *runner, const tg_graph *graph, int batch);

/* The next tokens of one of many made-up sequences. */
typedef struct passage {
    int sequence, position;
} passage;

/* Sets the inputs, with one passage for each row. It allocates nothing. */
void set_tokens(tg_runner *runner, const passage *rows, int batch, int tokens, tg_error *error);
/* A copy of the logits. */
tg_view feed(tg_runner *runner, const passage *rows, int batch, int tokens);

#endif
