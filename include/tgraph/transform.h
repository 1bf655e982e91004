/*
 * Transforms. Each adds ordinary ops to the trace, so they nest in any order, and a model's forward
 * pass, its gradient and its update compile into one plan. Errors stick in the trace.
 */
#ifndef TGRAPH_TRANSFORM_H
#define TGRAPH_TRANSFORM_H

#include "graph.h"

TG_BEGIN_DECLS

/*
 * Derivatives follow every path by which the outputs were computed from the inputs, which may be
 * any Vars of a float dtype. An input that the outputs do not depend on gets zeros. An op on such a
 * path that has no gradient is an error. At ties and kinks the values are JAX's.
 */

/**
 * The gradient of `loss`, one float, as a tree with the structure of `model` that lives as long as
 * the trace. A float array or unfrozen parameter gets a Var, and tied ones get their sum. Every
 * other leaf gets a tensor of zeros that takes no memory. A loss that depends on none of the first
 * kind is an error. NULL if the trace has failed.
 */
TG_API tg_tree *tg_grad(tg_var loss, const tg_tree *model);

/** The gradient of `loss`, one float, with respect to `x`. */
TG_API tg_var tg_grad_var(tg_var loss, tg_var x);

/** Reverse mode: pulls one cotangent for each output back to one gradient for each input. */
TG_API void tg_vjp(const tg_var *outputs, const tg_var *cotangents, int output_count,
                   const tg_var *inputs, tg_var *gradients, int input_count);

/** Forward mode: pushes one tangent for each input on to one for each output. */
TG_API void tg_jvp(const tg_var *inputs, const tg_var *tangents, int input_count,
                   const tg_var *outputs, tg_var *output_tangents, int output_count);

/** `x`, as a constant to every derivative. */
TG_API tg_var tg_stop_gradient(tg_var x);

/** Calls `function`. A gradient then computes its inner values again, in place of keeping them. */
TG_API void tg_checkpoint(tg_function *function, void *context, const tg_var *inputs,
                          int input_count, tg_var *outputs, int output_count);
/** For one output: `x = tg_checkpoint_var(block, layer, TG_VARS(x))`. */
TG_API tg_var tg_checkpoint_var(tg_function *function, void *context, const tg_var *inputs,
                                int count);

/** As an input's axis: every example gets the whole input. */
#define TG_UNMAPPED INT32_MIN

typedef struct tg_vmap_options {
    const int *input_axes;  /**< one for each input; default 0 */
    const int *output_axes; /**< one for each output; default 0 */
    void *reserved[4];
} tg_vmap_options;

/**
 * Applies `function`, written for one example, along an axis of the inputs, and stacks its results.
 * It is traced once. It cannot assign state or declare outputs.
 */
TG_API void tg_vmap(tg_function *function, void *context, const tg_var *inputs, int input_count,
                    tg_var *outputs, int output_count, const tg_vmap_options *options);
/** For one output. */
TG_API tg_var tg_vmap_var(tg_function *function, void *context, const tg_var *inputs, int count,
                          const tg_vmap_options *options);

/**
 * Adds the nodes of `graph` to `trace`, with `inputs` and `outputs` in the graph's order. An input
 * that is none takes its default. The shapes of the inputs give the graph's symbols; any other
 * symbol, and any state, is the trace's of the same name. Mutable tensors are read as
 * `tg_assigned` gives them. The graph may be freed afterwards.
 */
TG_API void tg_call(tg_trace *trace, const tg_graph *graph, const tg_var *inputs, int input_count,
                    tg_var *outputs, int output_count);
/** For one output, in the trace of the inputs. */
TG_API tg_var tg_call_var(const tg_graph *graph, const tg_var *inputs, int count);

TG_END_DECLS
#endif
