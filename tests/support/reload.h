/* Graphs that have been through a file. */
#ifndef TESTS_SUPPORT_RELOAD_H
#define TESTS_SUPPORT_RELOAD_H

#include "support/support.h"

/* The bytes of the graph's file, kept in `owner`. */
char *saved_bytes(tg_arena *owner, const tg_graph *graph, size_t *size);

/*
 * Saves and loads `graph`, and checks that the result is equal, has the same names and tensors, and
 * saves as the same bytes. The caller frees it.
 */
tg_graph *reloaded(const tg_graph *graph, const tg_graph_load_options *options);

#endif
