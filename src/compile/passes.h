/* Portable passes. Each makes a new graph that computes the same outputs. */
#ifndef TGI_COMPILE_PASSES_H
#define TGI_COMPILE_PASSES_H

#include "compile/backend.h"
#include "graph/trace.h"

typedef struct tgi_fold_cost {
    double bytes, work;
} tgi_fold_cost;

typedef struct tgi_target {
    tg_device *device;
    tg_precision precision;
    bool reference;        /* reference kernels only */
    bool runs_once;        /* so folding would gain nothing */
    tgi_fold_cost *folded; /* set by `tgi_optimize`, so that subgraphs share one budget */
} tgi_target;

typedef tg_graph *tgi_pass(const tg_graph *graph, const tgi_target *target, tg_error *err);

/* Merges equal nodes and chains of views, finds projections, and decomposes what has no kernel. */
tgi_pass tgi_simplify;
/* Slices the inputs of row-wise nodes of which only a slice is used. */
tgi_pass tgi_hoist_slices;
/* Computes what depends only on constants. */
tgi_pass tgi_fold;

/* Runs the passes that suit `target`, on the graph and on its subgraphs. */
tgi_pass tgi_optimize;

/* For a rewrite's rule: adds a branch or a loop, after `pass` over its graphs. Else false. */
bool tgi_apply_with_bodies(tg_trace *trace, const tg_node *node, const tg_var *inputs,
                           tg_var *outputs, tgi_pass *pass, const tgi_target *target);

/* The back end's kernel for a node, or NULL. `inputs` are the facts of its first inputs. */
enum { TGI_MAX_KERNEL_INPUTS = 16 };
const tgi_kernel *tgi_choose_kernel(const tgi_target *target, const tg_node *node,
                                    const tg_fact *const *inputs);

/* The reference kernel of an op that only a pass makes, and only for a back end that runs it. */
bool tgi_refuse_to_fold(const tg_kernel_call *call, tg_error *err);

/* The tensor of a constant or of a constant parameter; else NULL. */
const tg_tensor *tgi_constant_of(tg_var var);

/* For each node, whether an output or an assignment takes one of its outlets. Free it. */
bool *tgi_find_exported(const tg_graph *graph, tg_error *err);

#endif
