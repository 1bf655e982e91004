/* A function whose inner values a gradient computes again. */
#include "transform/transform.h"

static bool infer_checkpoint(const tg_inference *inference, tg_error *err) {
    const tg_graph *graph = inference->attrs[0].graph;
    if (tg_graph_input_count(graph) != inference->input_count ||
        tg_graph_output_count(graph) != inference->output_count ||
        !tgi_body_takes(inference->trace, graph, 0, inference->inputs, inference->input_count))
        return tgi_refuse(err, "the function does not fit the node");
    for (int i = 0; i < inference->output_count; i++)
        inference->outputs[i] = *tgi_result_fact(graph, i);
    return true;
}

static void decompose_checkpoint(const tg_var *inputs, int input_count, const tg_attr *attrs,
                                 tg_var *outputs) {
    (void)input_count;
    tgi_replay(inputs[0].trace, attrs[0].graph, inputs, outputs, NULL, NULL);
}

/* A weight passes no barrier, which would keep it from being packed. */
static bool is_weight(tg_var var) {
    const tg_op *op = tgi_var_record(var)->node.op;
    return op == &tgi_op_param || op == &tgi_op_constant;
}

static bool checkpoint_gradient(const tg_backward *backward) {
    tg_trace *trace = backward->inputs[0].trace;
    tg_var *inputs = tgi_new_vars(trace, backward->input_count + 1 + backward->output_count);
    if (!inputs)
        return true;
    tg_var *waiting = inputs + backward->input_count;
    int count = 1;
    for (int i = 0; i < backward->output_count; i++)
        if (!tg_is_none(backward->cotangents[i]))
            waiting[count++] = backward->cotangents[i];
    for (int i = 0; i < backward->input_count; i++) {
        waiting[0] = backward->inputs[i];
        inputs[i] = is_weight(waiting[0]) ? waiting[0]
                                          : tg_apply_var(&tgi_op_barrier, NULL, waiting, count);
    }
    tgi_pull_back_through(trace, tgi_graph_on(backward->attrs[0].graph, inputs), backward->wanted,
                          backward->cotangents, backward->gradients);
    return true;
}

static void run_mapped(tg_trace *trace, void *context, const tg_var *inputs, tg_var *outputs) {
    const tg_batching *batching = context;
    tgi_map_graph(trace, batching->attrs[0].graph, inputs, batching->mapped, batching->size,
                  outputs);
}

static bool batch_checkpoint(const tg_batching *batching) {
    tg_checkpoint(run_mapped, (void *)batching, batching->inputs, batching->input_count,
                  batching->outputs, batching->output_count);
    return true;
}

const tg_op tgi_op_checkpoint = {.name = "checkpoint",
                                 .attrs = (const tg_attr_spec[]){{"function", TG_ATTR_GRAPH}},
                                 .attr_count = 1,
                                 TGI_INPUTS(1, -1),
                                 .infer = infer_checkpoint,
                                 .decompose = decompose_checkpoint,
                                 .gradient = checkpoint_gradient,
                                 .batch = batch_checkpoint};

void tg_checkpoint(tg_function *function, void *context, const tg_var *inputs, int input_count,
                   tg_var *outputs, int output_count) {
    tg_trace *trace = tgi_any_trace(inputs, input_count);
    const tgi_signature signature = {tgi_facts_of(trace, "checkpoint", inputs, input_count),
                                     input_count, output_count};
    const tgi_body body = tgi_trace_body(trace, "checkpoint", function, context, signature);
    tgi_apply_bodies(trace, &tgi_op_checkpoint, &body, inputs, input_count, outputs, output_count);
}

tg_var tg_checkpoint_var(tg_function *function, void *context, const tg_var *inputs, int count) {
    tg_var output;
    tg_checkpoint(function, context, inputs, count, &output, 1);
    return output;
}
