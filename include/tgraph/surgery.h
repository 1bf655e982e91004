/*
 * Graphs made from other graphs. Each keeps the bindings, paths and metadata of the old one, which
 * does not change. The caller frees both.
 */
#ifndef TGRAPH_SURGERY_H
#define TGRAPH_SURGERY_H

#include "graph.h"

TG_BEGIN_DECLS

/**
 * Finds an input, else an output, else a bound tensor or state by its path, else the last node
 * called `name`. "%12" is node 12, and "%12.1" its second outlet, as in a listing.
 */
TG_API bool tg_graph_find(const tg_graph *graph, const char *name, tg_outlet *outlet,
                          tg_error *err);

/**
 * The part of `graph` that computes `outputs`. Each of `inputs` becomes an input in place of what
 * computed it, and the old inputs that are still needed follow those. Both are names for
 * `tg_graph_find`, and name the new ports. It assigns a state if it reads that and computes its
 * value anyway, and has only those effects whose results it needs.
 */
TG_API tg_graph *tg_graph_subgraph(const tg_graph *graph, const char *const *inputs,
                                   int input_count, const char *const *outputs, int output_count,
                                   tg_error *err);

/** Replaces symbols by `sizes`, which comes from TG_SIZES. The other symbols stay. */
TG_API tg_graph *tg_graph_fix_symbols(const tg_graph *graph, const tg_symbol_size *sizes,
                                      tg_error *err);

/** Traces `function` in place of a node, from its inputs to outputs with the same facts. */
TG_API tg_graph *tg_graph_replace(const tg_graph *graph, int node, tg_function *function,
                                  void *context, tg_error *err);

/** What a rule is given. */
typedef struct tg_rewrite_site {
    tg_trace *trace;       /**< of the new graph; its scope is the node's name */
    const tg_graph *graph; /**< the old one, or a branch or a loop's function within it */
    int index;
    const tg_node *node;
    const tg_var *inputs;
    tg_var *outputs; /**< to write, with the facts of the node's outputs */
    /** The Vars that stand for the outlets of earlier nodes of `graph`, by node and slot. */
    const tg_var *const *earlier;
} tg_rewrite_site;

/** Writes the outputs and returns true, or returns false to keep the node. */
typedef bool tg_rewrite_rule(void *context, const tg_rewrite_site *site);

/**
 * Traces `graph` again, and asks `rule` about each node but the sources: in order, and in the
 * branches and loops that it keeps too. `tg_trace_fail` stops the pass.
 */
TG_API tg_graph *tg_graph_rewrite(const tg_graph *graph, tg_rewrite_rule *rule, void *context,
                                  tg_error *err);

TG_END_DECLS
#endif
