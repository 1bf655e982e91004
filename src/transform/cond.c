/* A choice between two branches. */
#include "transform/transform.h"

static bool branch_fits(const tg_inference *inference, const tg_graph *branch, int first_input) {
    const int count = tg_graph_input_count(branch);
    return tg_graph_output_count(branch) == inference->output_count &&
           first_input + count <= inference->input_count &&
           tgi_body_takes(inference->trace, branch, 0, inference->inputs + first_input, count);
}

static bool infer_cond(const tg_inference *inference, tg_error *err) {
    const tg_graph *if_true = inference->attrs[0].graph;
    const tg_graph *if_false = inference->attrs[1].graph;
    if (!tgi_is_predicate(inference->trace, inference->inputs[0]))
        return tg_fail(err, TG_ERROR_SHAPE, "the predicate must be one bool");
    if (!branch_fits(inference, if_true, 1) ||
        !branch_fits(inference, if_false, 1 + tg_graph_input_count(if_true)))
        return tg_fail(err, TG_ERROR_SHAPE, "the branches do not fit the node");
    for (int i = 0; i < inference->output_count; i++) {
        const tg_fact *a = tgi_result_fact(if_true, i);
        const tg_fact *b = tgi_result_fact(if_false, i);
        if (!tgi_guard_same_fact(inference->trace, a, b))
            return tg_fail(err, TG_ERROR_SHAPE, "result %d is %s in one branch and %s in the other",
                           i + 1, tgi_fact_name(a).text, tgi_fact_name(b).text);
        inference->outputs[i] = *a;
    }
    return true;
}

/* One side of a choice. `first` is where the inputs of the old node's branch start. */
typedef struct side {
    const void *context;
    tg_branch *branch;
    const tg_graph *graph;
    int first;
} side;

static void choose(tg_var predicate, tg_function *function, side *sides, tg_var *results,
                   int count) {
    tg_trace *trace = predicate.trace;
    tgi_body bodies[2];
    for (int i = 0; i < 2; i++)
        bodies[i] = tgi_trace_body(trace, "cond", function, &sides[i],
                                   (tgi_signature){.result_count = count});
    tgi_apply_bodies(trace, &tgi_op_cond, bodies, &predicate, 1, results, count);
}

/* A cond on the old predicate, in which `function` stands for each old branch. */
static void choose_again(const void *context, const tg_attr *attrs, tg_var predicate,
                         tg_function *function, tg_var *results, int count) {
    side sides[] = {
        {context, .graph = attrs[0].graph, .first = 1},
        {context, .graph = attrs[1].graph, .first = 1 + tg_graph_input_count(attrs[0].graph)}};
    choose(predicate, function, sides, results, count);
}

/* It leaves its gradients in the node's, where they show which inputs have any. */
static void differentiate_branch(tg_trace *trace, void *context, const tg_var *arguments,
                                 tg_var *results) {
    (void)arguments;
    const side *own = context;
    const tg_backward *backward = own->context;
    const int end = own->first + tg_graph_input_count(own->graph);
    tgi_pull_back_through(trace, tgi_graph_on(own->graph, backward->inputs + own->first),
                          backward->wanted + own->first, backward->cotangents,
                          backward->gradients + own->first);
    for (int i = 0; i < backward->input_count; i++)
        if (backward->wanted[i])
            *results++ =
                tgi_or_zeros(i >= own->first && i < end ? backward->gradients[i] : tg_none(),
                             backward->inputs[i]);
}

static bool cond_gradient(const tg_backward *backward) {
    int count = 0;
    for (int i = 0; i < backward->input_count; i++)
        count += backward->wanted[i];
    tg_var *found = tgi_new_vars(backward->inputs[0].trace, count);
    choose_again(backward, backward->attrs, backward->inputs[0], differentiate_branch, found,
                 count);
    for (int i = 0; found && i < backward->input_count; found += backward->wanted[i++])
        if (!tg_is_none(backward->gradients[i]))
            backward->gradients[i] = *found;
    return true;
}

static void map_branch(tg_trace *trace, void *context, const tg_var *arguments, tg_var *results) {
    (void)arguments;
    const side *own = context;
    const tg_batching *batching = own->context;
    tgi_map_graph(trace, own->graph, batching->inputs + own->first, batching->mapped + own->first,
                  batching->size, results);
}

/* Examples that may choose differently take the loop, so that no branch runs where it would fail.
 */
static bool batch_cond(const tg_batching *batching) {
    if (!batching->mapped[0])
        choose_again(batching, batching->attrs, batching->inputs[0], map_branch, batching->outputs,
                     batching->output_count);
    return !batching->mapped[0];
}

const tg_op tgi_op_cond = {
    .name = "cond",
    .attrs = (const tg_attr_spec[]){{"if_true", TG_ATTR_GRAPH}, {"if_false", TG_ATTR_GRAPH}},
    .attr_count = 2,
    TGI_INPUTS(1, -1),
    .flags = TGI_OP_CONTROL,
    .infer = infer_cond,
    .gradient = cond_gradient,
    .batch = batch_cond,
};

static void run_branch(tg_trace *trace, void *context, const tg_var *arguments, tg_var *results) {
    (void)arguments;
    const side *own = context;
    own->branch(trace, (void *)own->context, results);
}

void tg_cond(tg_var predicate, tg_branch *if_true, tg_branch *if_false, void *context,
             tg_var *results, int count) {
    if (!if_true || !if_false || count < 0)
        tg_trace_fail(predicate.trace, TG_ERROR_ARGUMENT, "cond",
                      "it needs two branches and a count");
    choose(predicate, run_branch, (side[]){{context, if_true}, {context, if_false}}, results,
           count);
}
