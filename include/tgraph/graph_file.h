/* Graph files: a program, its bindings and its metadata in one safetensors file. */
#ifndef TGRAPH_GRAPH_FILE_H
#define TGRAPH_GRAPH_FILE_H

#include "graph.h"

TG_BEGIN_DECLS

/**
 * Replaces the file at `path` as safely as `tg_save` does. Mutable tensors are saved with the
 * values they have now. The same graph always gives the same bytes. One with a pipeline's callback,
 * a collective or another TG_OP_TRANSIENT op is refused.
 */
TG_API bool tg_graph_save(const tg_graph *graph, const char *path, tg_error *err);

typedef struct tg_graph_load_options {
    tg_allocator allocator; /**< the graph and its tensors use it */
    /** Maps the file. If it is then truncated, the system kills the process. */
    bool map;
    /** The custom ops that the graph uses, which are found by name. */
    const tg_op *const *ops;
    int op_count;
    void *reserved[4];
} tg_graph_load_options;

/**
 * Opens a file from `tg_graph_save`, and verifies it by tracing it again. Each constant weight is
 * read when first needed, which fails if the file was changed meanwhile.
 */
TG_API tg_graph *tg_graph_load(const char *path, const tg_graph_load_options *options,
                               tg_error *err);

/**
 * Loads from memory. It copies the tensors, unless `map` is set: `bytes` must then stay unchanged
 * for as long as any tensor, graph or plan uses them.
 */
TG_API tg_graph *tg_graph_load_memory(const void *bytes, size_t size,
                                      const tg_graph_load_options *options, tg_error *err);

/** Whether `path` has a graph file's header, of whatever version. `tg_load` gives its weights. */
TG_API bool tg_is_graph_file(const char *path);

TG_END_DECLS
#endif
