/* A training step with every kind of node that a transformer's has. */
#ifndef TESTS_GPU_TRAINING_GRAPH_H
#define TESTS_GPU_TRAINING_GRAPH_H

#include "support/support.h"

enum { TRAINED_CLASSES = 50 };

typedef struct training_step {
    tg_tree *model, *state;
    int64_t heads;
    tg_graph *graph; /* the arena frees it */
} training_step;

/* AdamW, from "ids" and "labels", both i64 [batch, tokens], to "loss". Each call starts alike. */
training_step make_training_step(tg_arena *arena, int layers, int64_t width, int64_t heads);
/* Another graph for the same trees. */
tg_graph *trace_training_step(const training_step *step, tg_allocator allocator, tg_error *err);

#endif
