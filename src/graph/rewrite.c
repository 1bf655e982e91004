/* Every change to a program traces it again, so facts and successors cannot go stale. */
#include "graph/trace.h"

static tg_var var_of(tg_var *const *vars, tg_outlet outlet) {
    return vars[outlet.node][outlet.slot];
}

static void rewrite_node(tg_trace *trace, const tg_graph *graph, const tgi_rewriting *rewriting,
                         int index, tg_var **vars) {
    const tg_node *node = &graph->program->nodes[index];
    tg_var *inputs = tgi_trace_alloc(trace, (size_t)node->input_count, sizeof *inputs);
    tg_var *outputs = vars[index] =
        tgi_trace_alloc(trace, (size_t)node->output_count, sizeof *outputs);
    if (!outputs)
        return;
    if (tgi_op_is_source(node->op)) {
        outputs[0] = tgi_trace_add_source(trace, node->op, node->name, node->outputs[0].fact,
                                          graph->bindings[index]);
        return;
    }
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = var_of(vars, node->inputs[i]);
    if (!TGI_PUSH(&trace->allocator, &trace->scopes, node->name, &trace->error))
        return;
    if (!rewriting->rule || !rewriting->rule(rewriting->context, trace, index, inputs, outputs))
        tg_apply(trace, node->op, node->attrs, inputs, node->input_count, outputs,
                 node->output_count);
    trace->scopes.count--;
}

static void rewrite_into(tg_trace *trace, const tg_graph *graph, const tgi_rewriting *rewriting) {
    const tgi_program *program = graph->program;
    for (int i = 0; i < program->guard_count; i++)
        tgi_trace_add_guard(trace, program->guards[i]);
    tg_var **vars = tgi_trace_alloc(trace, (size_t)program->node_count, sizeof *vars);
    for (int i = 0; tgi_trace_ok(trace) && i < program->node_count; i++)
        rewrite_node(trace, graph, rewriting, i, vars);
    if (!tgi_trace_ok(trace))
        return;
    for (int i = 0; i < program->path_count; i++)
        tgi_trace_add_path(trace, program->paths[i].path,
                           vars[program->paths[i].node][0].outlet.node);
    for (int i = 0; i < program->assignment_count; i++)
        tg_assign(vars[program->assignments[i].state][0],
                  var_of(vars, program->assignments[i].value));
    for (int i = 0; tgi_trace_ok(trace) && i < program->output_count; i++) {
        const tg_outlet old = program->outputs[i].outlet;
        const tg_port port = {program->outputs[i].name, var_of(vars, old).outlet};
        tgi_check_replacement(trace, &program->nodes[old.node], tg_graph_fact(graph, old),
                              var_of(vars, old));
        (void)TGI_PUSH(&trace->allocator, &trace->outputs, port, &trace->error);
    }
    if (rewriting->added_output)
        tg_output(trace, rewriting->added_output->name,
                  var_of(vars, rewriting->added_output->outlet));
}

tg_graph *tgi_rewrite(const tg_graph *graph, const tgi_rewriting *rewriting, tg_error *err) {
    tg_trace *trace = tgi_trace_new(tgi_graph_allocator(graph), graph->program->dims, err);
    if (!trace)
        return NULL;
    trace->merges_equal_nodes = rewriting->merges_equal_nodes;
    trace->intercept = rewriting->intercept;
    trace->intercept_context = rewriting->context;
    rewrite_into(trace, graph, rewriting);
    return tg_trace_finish(trace, err);
}

static bool copy_unread_paths(tgi_program *to, const tgi_program *from, tg_error *err) {
    to->unread_paths = tgi_pool_alloc(&to->pool, (size_t)from->unread_count, sizeof(char *), err);
    for (to->unread_count = 0; !err->code && to->unread_count < from->unread_count;
         to->unread_count++)
        to->unread_paths[to->unread_count] =
            tgi_pool_string(&to->pool, from->unread_paths[to->unread_count], err);
    return !err->code;
}

tg_graph *tg_graph_with_output(const tg_graph *graph, const char *name, tg_outlet outlet,
                               tg_error *err) {
    TGI_ENTER(err, NULL);
    if (!TGI_REQUIRE(graph, err))
        return NULL;
    if (!tg_graph_fact(graph, outlet)) {
        tg_fail(err, TG_ERROR_NOT_FOUND, "the graph has no outlet %d of node %d", outlet.slot,
                outlet.node);
        return NULL;
    }
    tg_graph *extended =
        tgi_rewrite(graph, &(tgi_rewriting){.added_output = &(tg_port){name, outlet}}, err);
    if (extended && copy_unread_paths(extended->program, graph->program, err))
        return extended;
    tg_graph_free(extended);
    return NULL;
}
