#ifndef TESTS_COMPILE_RANDOM_GRAPH_H
#define TESTS_COMPILE_RANDOM_GRAPH_H

#include "support/support.h"

/*
 * A graph over the symbols "batch", "tokens" and "length", with state under "state". It runs
 * whenever the last two are equal, on the values of `random_operand`. Ops that round feed no step
 * function, so that two right implementations stay close.
 */
tg_graph *random_graph(tg_arena *tensors, uint64_t seed, tg_allocator allocator, tg_error *error);

/*
 * Such a graph, with parts in gradients, maps, scans and checkpoints. One that `is_respelled` gives
 * the same results, with scans for its maps and with no checkpoints.
 */
tg_graph *random_transformed_graph(tg_arena *tensors, uint64_t seed, bool is_respelled,
                                   tg_allocator allocator, tg_error *error);

/* Floats are multiples of 1/8, so every dtype holds them and their sums are exact. */
tg_view random_operand(tg_arena *tensors, uint64_t *seed, tg_view info);

#endif
