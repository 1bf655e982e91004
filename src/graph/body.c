#include "graph/body.h"

const tg_op tgi_op_argument = {.name = "argument"};

static tg_port *check_results(tg_trace *trace, const char *op, const tg_var *results, int count) {
    tg_port *ports = tgi_trace_alloc(trace, (size_t)count, sizeof *ports);
    for (int i = 0; ports && i < count; i++) {
        if (results[i].trace != trace || !tgi_var_fact(results[i]))
            tg_trace_fail(trace, TG_ERROR_ARGUMENT, op, "a function gave no Var as result %d",
                          i + 1);
        ports[i] =
            (tg_port){tgi_pool_format(&trace->pool, &trace->error, "%d", i), results[i].outlet};
    }
    return tgi_trace_ok(trace) ? ports : NULL;
}

static tgi_body cut_out(tg_trace *trace, tgi_extraction extraction, const tg_var *arguments,
                        int argument_count) {
    tgi_outlets read = {0};
    for (int i = 0; i < argument_count; i++)
        (void)TGI_PUSH(&trace->allocator, &read, arguments[i].outlet, &trace->error);
    extraction.captures = &read;
    tg_graph *graph = tgi_trace_extract(trace, &extraction, &trace->error);
    if (graph && !TGI_PUSH(&trace->allocator, &trace->bodies, graph, &trace->error))
        tg_graph_free(graph);
    const int count = (int)read.count - argument_count;
    tg_var *captures = tgi_trace_alloc(trace, (size_t)count, sizeof *captures);
    for (int i = 0; captures && i < count; i++)
        captures[i] = tgi_var_at(trace, read.items[argument_count + i]);
    tgi_free(&trace->allocator, read.items);
    return captures ? (tgi_body){graph, captures, count} : (tgi_body){0};
}

tgi_body tgi_trace_body(tg_trace *trace, const char *op, tg_function *function, void *context,
                        tgi_signature signature) {
    if (!function || signature.result_count < 0)
        tg_trace_fail(trace, TG_ERROR_ARGUMENT, op, "it needs a function and a count of results");
    if (trace && trace->body_depth == TGI_MAX_NESTING)
        tg_trace_fail(trace, TG_ERROR_LIMIT, op, "functions nest more than %d deep",
                      TGI_MAX_NESTING);
    tg_var *arguments = tgi_trace_alloc(trace, (size_t)signature.argument_count, sizeof(tg_var));
    tg_var *results = tgi_trace_alloc(trace, (size_t)signature.result_count, sizeof(tg_var));
    for (int i = 0; results && i < signature.argument_count; i++) {
        const tg_fact fact = {signature.arguments[i].dtype, signature.arguments[i].shape};
        arguments[i] = tgi_trace_add_source(trace, &tgi_op_argument, op, fact, NULL);
    }
    if (!function || !results || !tgi_trace_ok(trace))
        return (tgi_body){0};

    const size_t first = trace->records.count;
    trace->body_depth++;
    function(trace, context, arguments, results);
    trace->body_depth--;
    const tg_port *ports = check_results(trace, op, results, signature.result_count);
    if (!ports)
        return (tgi_body){0};
    const tgi_body body =
        cut_out(trace, (tgi_extraction){ports, signature.result_count, .first = (int)first},
                arguments, signature.argument_count);
    for (size_t i = first; i < trace->records.count; i++)
        trace->records.items[i]->in_body = true;
    return body;
}

tg_var *tgi_with_captures(tg_trace *trace, const tg_var *inputs, int *count, const tgi_body *bodies,
                          int body_count) {
    size_t total = (size_t)*count;
    for (int i = 0; i < body_count; i++)
        total += (size_t)bodies[i].capture_count;
    tg_var *all = tgi_trace_alloc(trace, total, sizeof *all);
    for (int i = 0; all && i < *count; i++)
        all[i] = inputs[i];
    for (int i = 0; all && i < body_count; i++)
        for (int j = 0; j < bodies[i].capture_count; j++)
            all[(*count)++] = bodies[i].captures[j];
    return all;
}

void tgi_apply_bodies(tg_trace *trace, const tg_op *op, const tgi_body *bodies,
                      const tg_var *inputs, int input_count, tg_var *outputs, int output_count) {
    const tg_attr attrs[] = {{.graph = bodies[0].graph},
                             {.graph = bodies[op->attr_count - 1].graph}};
    inputs = tgi_with_captures(trace, inputs, &input_count, bodies, op->attr_count);
    tg_apply(trace, op, attrs, inputs, input_count, outputs, output_count);
}

tg_fact *tgi_facts_of(tg_trace *trace, const char *op, const tg_var *vars, int count) {
    if (count < 0 || (count && !vars)) {
        tg_trace_fail(trace, TG_ERROR_ARGUMENT, op, "a list of Vars is missing");
        return NULL;
    }
    tg_fact *facts = tgi_trace_alloc(trace, (size_t)count, sizeof *facts);
    if (!facts || !tgi_check_operands(trace, op, vars, count))
        return NULL;
    for (int i = 0; i < count; i++)
        facts[i] = *tgi_var_fact(vars[i]);
    return facts;
}

bool tgi_body_takes(tg_trace *trace, const tg_graph *body, int first, const tg_fact *const *facts,
                    int count) {
    const tgi_program *program = body->program;
    bool fits = program->dims == trace->dims && !program->assignment_count &&
                !program->path_count && count >= 0 && first + count <= program->input_count;
    for (int i = 0; fits && i < count; i++)
        fits = tgi_guard_same_fact(trace, facts[i],
                                   tg_graph_fact(body, program->inputs[first + i].outlet));
    return fits;
}
