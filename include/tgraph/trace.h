/* The trace builder, which records Vars into a graph. */
#ifndef TGRAPH_TRACE_H
#define TGRAPH_TRACE_H

#include "dim.h"
#include "tree.h"

TG_BEGIN_DECLS

/** See graph.h. */
typedef struct tg_graph tg_graph;

/*
 * A trace belongs to one thread at a time. Calls on it take no error: the first one sticks in the
 * trace, later calls do nothing, and `tg_trace_finish` reports it. NULL acts as a failed trace.
 */

/** End it with `tg_trace_finish` or `tg_trace_free`. */
TG_API tg_trace *tg_trace_new(tg_error *err);

typedef struct tg_trace_options {
    tg_allocator allocator; /**< the trace's graph, plans and runners use it too */
    void *reserved[4];
} tg_trace_options;

/** As `tg_trace_new`, with options. */
TG_API tg_trace *tg_trace_new_with(const tg_trace_options *options, tg_error *err);

/** Makes the graph, and frees the trace whether or not that works, even if `*err` was set. */
TG_API tg_graph *tg_trace_finish(tg_trace *trace, tg_error *err);
/** Frees a trace that will not be finished. */
TG_API void tg_trace_free(tg_trace *trace);

/** The trace's first error; its code is TG_OK if there is none. */
TG_API const tg_error *tg_trace_error(const tg_trace *trace);
/** Fails the trace with "`op` in <scope>: <message>", and returns a Var to pass on. */
TG_API tg_var tg_trace_fail(tg_trace *trace, tg_code code, const char *op, const char *format, ...)
    TG_PRINTF(4, 5);

/**
 * Until the matching `tg_scope_end`, names new nodes and errors. It replaces the enclosing scope's
 * name. Layers name their own nodes by their path.
 */
TG_API void tg_scope_begin(tg_trace *trace, const char *format, ...) TG_PRINTF(2, 3);
TG_API void tg_scope_end(tg_trace *trace);

/** The size called `name`, 0 or more, which the shape of an input or a state gives at run time. */
TG_API tg_dim tg_symbol(tg_trace *trace, const char *name);
/** The symbol "batch". A Var whose shape depends on it is batched. */
TG_API tg_dim tg_batch(tg_trace *trace);

/** Requires `a == b`, or `a <= b`. What cannot be settled now is checked before each run. */
TG_API void tg_require_equal(tg_trace *trace, tg_dim a, tg_dim b);
TG_API void tg_require_at_most(tg_trace *trace, tg_dim a, tg_dim b);

/** Inputs and outputs are numbered in the order they are declared. */
TG_API tg_var tg_input(tg_trace *trace, const char *name, tg_dtype dtype, tg_shape shape);
TG_API void tg_output(tg_trace *trace, const char *name, tg_var value);

/** Binds each tensor of `tree` under "`name`.<path>". A tied tensor is one binding. */
TG_API void tg_use(tg_trace *trace, const char *name, const tg_tree *tree);

/** The Var of `tensor`. One that no used tree holds gets a binding without a path. */
TG_API tg_var tg_param(tg_trace *trace, const tg_tensor *tensor);

/**
 * The Var of the leaf at a path of `tree`. A missing leaf fails the trace with its whole path. So
 * does a quantized layer's `weight`, which holds codes: `tg_weight_at` reads a layer in any format.
 */
TG_API tg_var tg_param_at(tg_trace *trace, const tg_tree *tree, const char *path_format, ...)
    TG_PRINTF(3, 4);

/** The subtree at a path of any tree, valid while the trace is. A missing one fails the trace. */
TG_API const tg_tree *tg_subtree(tg_trace *trace, const tg_tree *tree, const char *path_format, ...)
    TG_PRINTF(3, 4);

/** A copy of `values`. */
TG_API tg_var tg_constant(tg_trace *trace, tg_view values);
/** An integer or bool dtype must hold `value` exactly. */
TG_API tg_var tg_scalar(tg_trace *trace, tg_dtype dtype, double value);

/**
 * Declares a mutable tensor that each runner supplies, at a path such as "cache.0.keys". Its shape
 * can be symbolic. `tg_graph_make_state` makes a tree for all the state under one name.
 */
TG_API tg_var tg_state(tg_trace *trace, tg_dtype dtype, tg_shape shape, const char *path_format,
                       ...) TG_PRINTF(4, 5);

/**
 * Overwrites `state`, the Var of a state or of a mutable tensor, with `value` when a run succeeds.
 * Every op in the graph sees the old value. The last assignment to one state counts.
 */
TG_API void tg_assign(tg_var state, tg_var value);
/** The value last assigned to `state` in this trace, or else `state`. Updates chain through it. */
TG_API tg_var tg_assigned(tg_var state);

/** An arena that lives as long as the trace, for trees of Vars. NULL if the trace has failed. */
TG_API tg_arena *tg_trace_arena(tg_trace *trace);

/** Traces outputs from inputs, for a loop or a transform. It may also use any Var made before. */
typedef void tg_function(tg_trace *trace, void *context, const tg_var *inputs, tg_var *outputs);

/** Writes `count` results of one branch of `tg_cond`. It may use any Var made before. */
typedef void tg_branch(tg_trace *trace, void *context, tg_var *results);

/**
 * Runs one of two branches by a bool of one element, and writes `count` Vars to `results`. The
 * branches must give equal dtypes and shapes, and cannot assign state or declare outputs.
 */
TG_API void tg_cond(tg_var predicate, tg_branch *if_true, tg_branch *if_false, void *context,
                    tg_var *results, int count);

/* What is known of a Var while tracing. After an error these return zeros. */

TG_API tg_dtype tg_var_dtype(tg_var var);
TG_API int tg_var_rank(tg_var var);
TG_API tg_shape tg_var_shape(tg_var var);
/** A negative `axis` counts from the end. */
TG_API tg_dim tg_var_dim(tg_var var, int axis);
TG_API bool tg_var_is_batched(tg_var var); /**< its shape depends on `tg_batch` */

TG_END_DECLS
#endif
