/* A branch is traced in line, and then cut out as a graph whose inputs are all that it read. */
#include "graph/trace.h"

static bool branch_fits(const tg_inference *inference, const tg_graph *branch, int first_input) {
    const tgi_program *program = branch->program;
    bool fits = program->dims == inference->trace->dims && !program->assignment_count &&
                program->output_count == inference->output_count &&
                first_input + program->input_count <= inference->input_count;
    for (int i = 0; fits && i < program->input_count; i++)
        fits = tgi_guard_same_fact(inference->trace, inference->inputs[first_input + i],
                                   tg_graph_fact(branch, program->inputs[i].outlet));
    return fits;
}

static bool infer_cond(const tg_inference *inference, tg_error *err) {
    const tg_fact *predicate = inference->inputs[0];
    if (predicate->dtype != TG_BOOL ||
        !tgi_guard_equal(inference->trace, tg_shape_count(&predicate->shape), tg_dim_of(1)))
        return tg_fail(err, TG_ERROR_SHAPE, "the predicate must be one bool");
    const tg_graph *if_true = inference->attrs[0].graph;
    const tg_graph *if_false = inference->attrs[1].graph;
    if (!branch_fits(inference, if_true, 1) ||
        !branch_fits(inference, if_false, 1 + tg_graph_input_count(if_true)))
        return tg_fail(err, TG_ERROR_SHAPE, "the branches do not fit the node");
    for (int i = 0; i < inference->output_count; i++) {
        const tg_fact *a = tg_graph_fact(if_true, tg_graph_output(if_true, i)->outlet);
        const tg_fact *b = tg_graph_fact(if_false, tg_graph_output(if_false, i)->outlet);
        if (!tgi_guard_same_fact(inference->trace, a, b))
            return tg_fail(err, TG_ERROR_SHAPE, "result %d is %s in one branch and %s in the other",
                           i + 1, tgi_fact_name(a).text, tgi_fact_name(b).text);
        inference->outputs[i] = *a;
    }
    return true;
}

const tg_op tgi_op_cond = {
    .name = "cond",
    .attrs = (const tg_attr_spec[]){{"if_true", TG_ATTR_GRAPH}, {"if_false", TG_ATTR_GRAPH}},
    .attr_count = 2,
    .min_inputs = 1,
    .max_inputs = -1,
    .infer = infer_cond,
};

static tg_graph *trace_branch(tg_trace *trace, tg_branch *branch, void *context, int count,
                              tgi_outlets *captures) {
    tg_var *results = tgi_trace_alloc(trace, (size_t)count, sizeof *results);
    tg_port *outputs = tgi_trace_alloc(trace, (size_t)count, sizeof *outputs);
    if (!outputs)
        return NULL;
    const size_t first = trace->records.count;
    trace->branch_depth++;
    branch(trace, context, results);
    trace->branch_depth--;
    for (int i = 0; i < count; i++) {
        if (results[i].trace != trace || !tgi_var_fact(results[i]))
            tg_trace_fail(trace, TG_ERROR_ARGUMENT, "cond", "a branch gave no Var as result %d",
                          i + 1);
        outputs[i] =
            (tg_port){tgi_pool_format(&trace->pool, &trace->error, "%d", i), results[i].outlet};
    }
    const tgi_extraction extraction = {outputs, count, .captures = captures, .first = (int)first};
    tg_graph *graph = tgi_trace_extract(trace, &extraction, &trace->error);
    for (size_t i = first; i < trace->records.count; i++)
        trace->records.items[i]->in_branch = true;
    return graph;
}

void tg_cond(tg_var predicate, tg_branch *if_true, tg_branch *if_false, void *context,
             tg_var *results, int count) {
    tg_trace *trace = predicate.trace;
    tg_branch *const branches[] = {if_true, if_false};
    tg_attr attrs[2] = {{.graph = NULL}, {.graph = NULL}};
    tgi_outlets captures[2] = {{0}, {0}};
    if (!trace || !if_true || !if_false || count < 0)
        tg_trace_fail(trace, TG_ERROR_ARGUMENT, "cond", "it needs two branches and a count");
    else if (trace->branch_depth == TGI_MAX_NESTING)
        tg_trace_fail(trace, TG_ERROR_LIMIT, "cond", "branches nest more than %d deep",
                      TGI_MAX_NESTING);
    else
        for (int i = 0; i < 2; i++)
            attrs[i].graph = trace_branch(trace, branches[i], context, count, &captures[i]);

    tg_var *inputs =
        tgi_trace_alloc(trace, 1 + captures[0].count + captures[1].count, sizeof *inputs);
    int input_count = 0;
    if (inputs)
        inputs[input_count++] = predicate;
    for (int i = 0; inputs && i < 2; i++)
        for (size_t j = 0; j < captures[i].count; j++)
            inputs[input_count++] = tgi_var_at(trace, captures[i].items[j]);
    tg_apply(trace, &tgi_op_cond, attrs, inputs, input_count, results, count);
    for (int i = 0; trace && i < 2; i++) {
        tg_graph_free((tg_graph *)attrs[i].graph);
        tgi_free(&trace->allocator, captures[i].items);
    }
}
