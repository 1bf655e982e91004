/* Every change to a program traces it again, so facts and successors cannot go stale. */
#include "graph/paths.h"
#include "graph/retrace.h"

static void retrace_source(const tgi_retracing *self, int index, tg_var *output) {
    const tg_node *node = &self->graph->program->nodes[index];
    const tg_tensor *binding = self->graph->bindings[index];
    if (self->is_inline && node->op == &tgi_op_input)
        *output = self->inputs[index]; /* inputs are the first nodes */
    else if (self->is_inline && node->op == &tgi_op_param)
        *output = tg_assigned(tg_param(self->trace, binding));
    else if (!self->is_inline || !self->rule || node->op != &tgi_op_state ||
             !self->rule(self->context, self->trace, index, NULL, output))
        *output =
            tgi_trace_add_source(self->trace, node->op, node->name, node->outputs[0].fact, binding);
}

void tgi_retrace_node(const tgi_retracing *self, int index, tg_var **vars) {
    tg_trace *trace = self->trace;
    const tg_node *node = &self->graph->program->nodes[index];
    tg_var *inputs = tgi_trace_alloc(trace, (size_t)node->input_count, sizeof *inputs);
    tg_var *outputs = vars[index] =
        tgi_trace_alloc(trace, (size_t)node->output_count, sizeof *outputs);
    if (!outputs)
        return;
    if (tgi_op_is_source(node->op)) {
        retrace_source(self, index, outputs);
        return;
    }
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = tgi_var_of(vars, node->inputs[i]);
    const char *scope = *node->name ? node->name : tgi_trace_scope(trace);
    if (!TGI_PUSH(&trace->allocator, &trace->scopes, scope, &trace->error))
        return;
    if (!self->rule || !self->rule(self->context, trace, index, inputs, outputs))
        tgi_apply_like(trace, node, node->attrs, inputs, outputs);
    trace->scopes.count--;
}

/* The new Vars, by node and slot; NULL if the trace has failed. */
static tg_var **retrace(const tgi_retracing *self) {
    const tgi_program *program = self->graph->program;
    tg_var **vars = tgi_trace_alloc(self->trace, (size_t)program->node_count, sizeof *vars);
    for (int i = 0; tgi_trace_ok(self->trace) && i < program->node_count; i++)
        tgi_retrace_node(self, i, vars);
    for (int i = 0; tgi_trace_ok(self->trace) && i < program->assignment_count; i++) {
        const int32_t state = program->assignments[i].state;
        const bool is_shared = self->is_inline && program->nodes[state].op == &tgi_op_param;
        tg_assign(is_shared ? tg_param(self->trace, self->graph->bindings[state]) : vars[state][0],
                  tgi_var_of(vars, program->assignments[i].value));
    }
    return tgi_trace_ok(self->trace) ? vars : NULL;
}

void tgi_replay(tg_trace *trace, const tg_graph *graph, const tg_var *inputs, tg_var *outputs,
                tgi_rewrite_rule *rule, void *context) {
    tg_var **vars = retrace(&(tgi_retracing){trace, graph, rule, context, true, inputs});
    for (int i = 0; i < graph->program->output_count; i++)
        outputs[i] =
            vars ? tgi_var_of(vars, graph->program->outputs[i].outlet) : tgi_failed_var(trace);
}

static void rewrite_into(tg_trace *trace, const tg_graph *graph, const tgi_rewriting *rewriting) {
    const tgi_program *program = graph->program;
    for (int i = 0; i < program->guard_count; i++)
        tgi_trace_add_guard(trace, program->guards[i]);
    tg_var **vars = retrace(&(tgi_retracing){trace, graph, rewriting->rule, rewriting->context});
    if (!vars)
        return;
    for (int i = 0; i < program->path_count; i++)
        tgi_trace_add_path(trace, program->paths[i].path,
                           vars[program->paths[i].node][0].outlet.node);
    for (int i = 0; tgi_trace_ok(trace) && i < program->output_count; i++) {
        const tg_outlet old = program->outputs[i].outlet;
        const tg_port port = {program->outputs[i].name, tgi_var_of(vars, old).outlet};
        tgi_check_replacement(trace, &program->nodes[old.node], tg_graph_fact(graph, old),
                              tgi_var_of(vars, old));
        (void)TGI_PUSH(&trace->allocator, &trace->outputs, port, &trace->error);
    }
    if (rewriting->added_output)
        tg_output(trace, rewriting->added_output->name,
                  tgi_var_of(vars, rewriting->added_output->outlet));
}

tg_graph *tgi_finish_like(tg_trace *trace, const tg_graph *old, tg_error *err) {
    tg_graph *graph = tg_trace_finish(trace, err);
    if (graph &&
        tgi_graph_add_unread(graph, old->program->unread_paths, old->program->unread_count, err)) {
        graph->metadata = tgi_metadata_retain(old->metadata);
        return graph;
    }
    tg_graph_free(graph);
    return NULL;
}

tg_graph *tgi_rewrite(const tg_graph *graph, const tgi_rewriting *rewriting, tg_error *err) {
    tg_trace *trace = tgi_trace_new(tgi_graph_allocator(graph), graph->program->dims, err);
    if (!trace)
        return NULL;
    trace->merges_equal_nodes = rewriting->merges_equal_nodes;
    trace->intercept = rewriting->intercept;
    trace->intercept_context = rewriting->context;
    rewrite_into(trace, graph, rewriting);
    return tgi_finish_like(trace, graph, err);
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
    return tgi_rewrite(graph, &(tgi_rewriting){.added_output = &(tg_port){name, outlet}}, err);
}
