/* Differentiating and mapping whole functions, for the rules of nodes that hold them. */
#ifndef TGI_TRANSFORM_TRANSFORM_H
#define TGI_TRANSFORM_TRANSFORM_H

#include "graph/body.h"
#include "ops/rules.h"
#include "transform/control.h"

#include <tgraph/loop.h>
#include <tgraph/transform.h>

/* A function and what it is applied to. */
typedef struct tgi_application {
    tg_function *function;
    void *context;
    const tg_var *inputs;
    int input_count;
    int output_count;
} tgi_application;

/* Two such functions: their contexts are a `tg_graph` and a `tg_node`. */
tg_function tgi_run_graph;
tg_function tgi_run_decomposition;

static inline tgi_application tgi_graph_on(const tg_graph *graph, const tg_var *inputs) {
    return (tgi_application){tgi_run_graph, (void *)graph, inputs, tg_graph_input_count(graph),
                             tg_graph_output_count(graph)};
}

/* As `tg_vjp`, on checked Vars. A cotangent may be none, and a gradient of zeros is none. */
void tgi_pull_back(tg_trace *trace, const tg_var *outputs, const tg_var *cotangents,
                   int output_count, const tg_var *inputs, tg_var *gradients, int input_count);

/* How many of the node's inputs, from the first, a derivative passes through. */
int tgi_sloped_inputs(const tg_node *node);
/* Either may be none. */
tg_var tgi_add_gradients(tg_var a, tg_var b);
/* `gradient`, or for none the zeros of `x`. */
tg_var tgi_or_zeros(tg_var gradient, tg_var x);

/* Traces the function again, and writes the gradients of its `wanted` inputs, or none. */
void tgi_pull_back_through(tg_trace *trace, tgi_application application, const bool *wanted,
                           const tg_var *cotangents, tg_var *gradients);

/* Applies `graph` to inputs of which the `mapped` hold `size` examples, as all outputs then do. */
void tgi_map_graph(tg_trace *trace, const tg_graph *graph, const tg_var *inputs, const bool *mapped,
                   tg_dim size, tg_var *outputs);

/*
 * As `tg_call`, but the graph's tensors keep their paths. Those, its state, its nodes and the
 * symbols that no input gives are named "`prefix`.<name>", so that two graphs share none.
 */
void tgi_call_under(tg_trace *trace, const char *prefix, const tg_graph *graph,
                    const tg_var *inputs, int input_count, tg_var *outputs, int output_count);

/* A 1 in the form of `loss`, which must be one float. */
tg_var tgi_loss_cotangent(tg_var loss);

bool tgi_is_predicate(tg_trace *trace, const tg_fact *fact);
/* Checks that `step` gives its first `count` inputs back alike, and makes them the first outputs.
 */
bool tgi_infer_carries(const tg_inference *inference, const tg_graph *step, int count,
                       tg_error *err);

/* Fails the trace unless the inputs are its Vars, and there is room for the outputs. */
void tgi_check_call(tg_trace *trace, const char *op, const tg_var *inputs, int input_count,
                    const tg_var *outputs, int output_count);

static inline tg_var *tgi_new_vars(tg_trace *trace, int count) {
    return tgi_trace_alloc(trace, (size_t)count, sizeof(tg_var));
}

#endif
