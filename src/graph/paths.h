/* A graph's paths, which may come from a file and so need not be paths that a tree can have. */
#ifndef TGI_GRAPH_PATHS_H
#define TGI_GRAPH_PATHS_H

#include "graph/graph.h"

/* The key of an empty segment, and of a leaf whose path also leads to others. */
#define TGI_FILLER "_"

/* `path` with no empty segment. */
const char *tgi_path_filled(tgi_pool *pool, const char *path, tg_error *err);
/* The path, with any fillers, of the leaf that stands for `path` in `tree`; else `path`. */
const char *tgi_path_in_tree(tgi_pool *pool, const tg_tree *tree, const char *path, tg_error *err);

/* Adds to the unread paths of a graph that is not shared yet. */
bool tgi_graph_add_unread(tg_graph *graph, const char *const *paths, int count, tg_error *err);

#endif
