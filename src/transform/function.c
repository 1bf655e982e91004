/* What the nodes and transforms that take functions share. */
#include "transform/transform.h"

void tgi_run_graph(tg_trace *trace, void *graph, const tg_var *inputs, tg_var *outputs) {
    tgi_replay(trace, graph, inputs, outputs, NULL, NULL);
}

void tgi_run_decomposition(tg_trace *trace, void *context, const tg_var *inputs, tg_var *outputs) {
    const tg_node *node = context;
    node->op->decompose(inputs, node->input_count, node->attrs, outputs);
    for (int i = 0; i < node->output_count; i++)
        tgi_check_replacement(trace, node, &node->outputs[i].fact, outputs[i]);
}

bool tgi_is_predicate(tg_trace *trace, const tg_fact *fact) {
    return fact->dtype == TG_BOOL &&
           tgi_guard_equal(trace, tg_shape_count(fact->shape), tg_dim_of(1));
}

bool tgi_infer_carries(const tg_inference *inference, const tg_graph *step, int count,
                       tg_error *err) {
    for (int i = 0; i < count; i++) {
        const tg_fact *first = inference->inputs[i];
        const tg_fact *next = tgi_result_fact(step, i);
        if (!tgi_guard_same_fact(inference->trace, first, next))
            return tg_fail(err, TG_ERROR_SHAPE, "value %d starts as %s, but the step gives %s",
                           i + 1, tgi_fact_name(first).text, tgi_fact_name(next).text);
        inference->outputs[i] = *first;
    }
    return true;
}

void tgi_check_call(tg_trace *trace, const char *op, const tg_var *inputs, int input_count,
                    const tg_var *outputs, int output_count) {
    if (output_count < 0 || (output_count && !outputs))
        tg_trace_fail(trace, TG_ERROR_ARGUMENT, op, "a list of Vars is missing");
    tgi_facts_of(trace, op, inputs, input_count);
}
