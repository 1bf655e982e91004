/* The immutable graph: a program and its bindings. Any number of threads may read one. */
#ifndef TGRAPH_GRAPH_H
#define TGRAPH_GRAPH_H

#include "op.h"

#include <stdio.h>

TG_BEGIN_DECLS

/** One input of one node. */
typedef struct tg_inlet {
    int32_t node;
    int32_t slot;
} tg_inlet;

/** What is known of an outlet, and who reads it. */
typedef struct tg_node_output {
    tg_fact fact;
    const tg_inlet *successors; /**< in order of node, then slot */
    int successor_count;
} tg_node_output;

/** One use of an op. A source, such as an input, is a node too. */
typedef struct tg_node {
    const tg_op *op;
    const char *name;     /**< an input's name, a binding's path, or the scope; may be "" */
    const tg_attr *attrs; /**< one for each entry of `op->attrs` */
    const tg_outlet *inputs;
    int input_count;
    const tg_node_output *outputs;
    int output_count;
} tg_node;

/** An input or output of a graph. */
typedef struct tg_port {
    const char *name;
    tg_outlet outlet;
} tg_port;

/** Another handle on the same graph, made in constant time. Free both. */
TG_API tg_graph *tg_graph_clone(const tg_graph *graph);
TG_API void tg_graph_free(tg_graph *graph); /**< its clones and plans stay usable */

/*
 * Reading. What these return lives as long as the graph; they return NULL for an index out of
 * range. A node's inputs come before it, and its number does not depend on the order of tracing.
 */

TG_API int tg_graph_node_count(const tg_graph *graph);
TG_API const tg_node *tg_graph_node_at(const tg_graph *graph, int index);
TG_API const tg_fact *tg_graph_fact(const tg_graph *graph, tg_outlet outlet);
TG_API int tg_graph_input_count(const tg_graph *graph);
TG_API const tg_port *tg_graph_input_at(const tg_graph *graph, int index);
TG_API int tg_graph_output_count(const tg_graph *graph);
TG_API const tg_port *tg_graph_output_at(const tg_graph *graph, int index);
/** The tensor bound to a node, or an input's default; NULL if it has none. */
TG_API const tg_tensor *tg_graph_binding(const tg_graph *graph, int node);

/**
 * The tensors bound under `name`, or all that have a path if that is NULL, as a tree that shares
 * them with the graph. Ties hold, and the parts of a quantized weight make a quantized layer.
 * `tg_graph_rebind` and `tg_use` take it back under the same name, which is "" for NULL.
 */
TG_API tg_tree *tg_graph_tree(tg_arena *arena, const tg_graph *graph, const char *name,
                              tg_error *err);

/**
 * A named list of strings, such as a classifier's labels. It is saved with its graph, passes to the
 * graphs made from that one, and is no part of the program.
 */
typedef struct tg_metadata {
    const char *name;
    const char *const *values;
    int count;
} tg_metadata;

/** NULL if the graph has none called `name`. */
TG_API const tg_metadata *tg_graph_metadata(const tg_graph *graph, const char *name);
TG_API int tg_graph_metadata_count(const tg_graph *graph);
/** Each in turn, in the byte order of their names; NULL past the last. */
TG_API const tg_metadata *tg_graph_metadata_at(const tg_graph *graph, int index);
/** One of the values called `name`. On failure it is "", so it can be used before the check. */
TG_API const char *tg_graph_metadata_value(const tg_graph *graph, const char *name, int index,
                                           tg_error *err);

/** A hash of the program. Bindings and scope names do not count. */
TG_API uint64_t tg_graph_fingerprint(const tg_graph *graph);
/** Whether the programs are the same. Bindings and scope names do not count. */
TG_API bool tg_graph_equal(const tg_graph *a, const tg_graph *b);

/* Each of these makes a new graph, without tracing again. The caller frees both. */

/**
 * Takes the tensors bound under `name` from `tree`, which needs the same paths, dtypes, shapes and
 * ties.
 */
TG_API tg_graph *tg_graph_rebind(const tg_graph *graph, const char *name, const tg_tree *tree,
                                 tg_error *err);
/** Uses `value` for `input` whenever a runner has not set it. NULL removes the default. */
TG_API tg_graph *tg_graph_with_default(const tg_graph *graph, const char *input,
                                       const tg_tensor *value, tg_error *err);
/** Makes `outlet` a further output. */
TG_API tg_graph *tg_graph_with_output(const tg_graph *graph, const char *name, tg_outlet outlet,
                                      tg_error *err);
/**
 * Adds a copy of each of `entries`, in place of any of its name. One whose `values` is NULL is
 * removed.
 */
TG_API tg_graph *tg_graph_with_metadata(const tg_graph *graph, const tg_metadata *entries,
                                        int count, tg_error *err);

/** Writes text such as "f32[batch,784]" as `snprintf` does. */
TG_API size_t tg_fact_format(const tg_fact *fact, char *buffer, size_t size);

/* In what these write, a name's control characters and invalid UTF-8 appear as escapes. */

/** Writes a listing with one line for each node. */
TG_API bool tg_graph_print(const tg_graph *graph, FILE *file, tg_error *err);
/** Writes the graph in Graphviz's DOT language. */
TG_API bool tg_graph_print_dot(const tg_graph *graph, FILE *file, tg_error *err);
/** Writes the graph as one JSON object, which docs/tracing.md describes. */
TG_API bool tg_graph_print_json(const tg_graph *graph, FILE *file, tg_error *err);

/** A symbol's value. A list of them ends with a zeroed entry. */
typedef struct tg_symbol_size {
    const char *symbol;
    int64_t value;
} tg_symbol_size;

/** `TG_SIZES({"batch", 1}, {"capacity", 2048})`, as an argument. */
#ifdef __cplusplus
#define TG_SIZES(...) (std::initializer_list<tg_symbol_size>{__VA_ARGS__, {NULL, 0}}.begin())
#else
#define TG_SIZES(...) ((const tg_symbol_size[]){__VA_ARGS__, {NULL, 0}})
#endif

/**
 * A tree of zeroed mutable tensors for the state that `graph` declares under `name`, for
 * `tg_set_state`. `sizes` gives the symbols of its shapes, and may be NULL if they have none.
 */
TG_API tg_tree *tg_graph_make_state(tg_arena *arena, const tg_graph *graph, const char *name,
                                    const tg_symbol_size *sizes, tg_error *err);

TG_END_DECLS
#endif
