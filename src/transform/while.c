/* A loop that ends on a condition. */
#include "transform/transform.h"

static bool loop_takes(const tg_inference *inference, const tg_graph *body, int first_capture) {
    const int count = inference->output_count;
    const int captures = tg_graph_input_count(body) - count;
    return first_capture + captures <= inference->input_count &&
           tgi_body_takes(inference->trace, body, count, inference->inputs + first_capture,
                          captures) &&
           tgi_body_takes(inference->trace, body, 0, inference->inputs, count);
}

static bool infer_while(const tg_inference *inference, tg_error *err) {
    const tg_graph *condition = inference->attrs[0].graph;
    const tg_graph *step = inference->attrs[1].graph;
    const int count = inference->output_count;
    if (tg_graph_output_count(condition) != 1 || tg_graph_output_count(step) != count ||
        !loop_takes(inference, condition, count) ||
        !loop_takes(inference, step, tg_graph_input_count(condition)))
        return tgi_refuse(err, "the functions do not fit the node");
    if (!tgi_is_predicate(inference->trace, tgi_result_fact(condition, 0)))
        return tg_fail(err, TG_ERROR_SHAPE, "the condition must give one bool, not %s",
                       tgi_fact_name(tgi_result_fact(condition, 0)).text);
    return tgi_infer_carries(inference, step, count, err);
}

const tg_op tgi_op_while = {
    .name = "while",
    .attrs = (const tg_attr_spec[]){{"condition", TG_ATTR_GRAPH}, {"step", TG_ATTR_GRAPH}},
    .attr_count = 2,
    TGI_INPUTS(1, -1),
    .flags = TGI_OP_CONTROL,
    .infer = infer_while,
};

void tg_while(tg_function *condition, tg_function *step, void *context, tg_var *values, int count) {
    tg_trace *trace = tgi_any_trace(values, count);
    const tg_fact *facts = tgi_facts_of(trace, "while", values, count);
    tgi_body bodies[2];
    bodies[0] =
        tgi_trace_body(trace, "while", condition, context, (tgi_signature){facts, count, 1});
    bodies[1] = tgi_trace_body(trace, "while", step, context, (tgi_signature){facts, count, count});
    tgi_apply_bodies(trace, &tgi_op_while, bodies, values, count, values, count);
}
