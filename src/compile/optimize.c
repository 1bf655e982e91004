/* The order of the passes, and what they share. */
#include "compile/channels_last.h"
#include "transform/control.h"

const tgi_kernel *tgi_choose_kernel(const tgi_target *target, const tg_node *node,
                                    const tg_fact *const *inputs) {
    if (target->reference || node->input_count > TGI_MAX_KERNEL_INPUTS)
        return NULL;
    return target->device->backend->choose(target->device, node->op, node->attrs, inputs,
                                           node->input_count);
}

bool *tgi_find_exported(const tg_graph *graph, tg_error *err) {
    const tgi_program *program = graph->program;
    bool *exported =
        tgi_alloc(tgi_graph_allocator(graph), (size_t)program->node_count, sizeof(bool), err);
    for (int i = 0; exported && i < program->output_count; i++)
        exported[program->outputs[i].outlet.node] = true;
    for (int i = 0; exported && i < program->assignment_count; i++)
        exported[program->assignments[i].value.node] = true;
    return exported;
}

typedef struct nested {
    const tg_graph *graph;
    const tgi_target *target;
} nested;

/* A body's guards belong to the graph around it, until a compile has a branch check its own. */
static tg_graph *pass_over_body(tg_trace *trace, const tg_op *op, const tg_graph *body,
                                tgi_pass *pass, const tgi_target *target) {
    tg_graph *result = pass(body, target, &trace->error);
    if (!result || !result->program->guard_count || (op == &tgi_op_cond && pass == tgi_optimize))
        return result;
    tgi_program *program = result->program;
    for (int i = 0; i < program->guard_count; i++) {
        tgi_guard guard = program->guards[i];
        guard.origin = tgi_pool_string(&trace->pool, guard.origin, &trace->error);
        guard.turn = (int)trace->guards.count;
        guard.is_of_body = pass != tgi_optimize;
        tgi_trace_add_guard(trace, guard);
    }
    /* Only a program that the pass has just made is no one else's. */
    if (program != body->program) {
        program->guard_count = 0;
        program->fingerprint = tgi_program_fingerprint(program);
    }
    return result;
}

bool tgi_apply_with_bodies(tg_trace *trace, const tg_node *node, const tg_var *inputs,
                           tg_var *outputs, tgi_pass *pass, const tgi_target *target) {
    const tg_op *op = node->op;
    if (!(op->flags & TGI_OP_CONTROL))
        return false;
    tg_attr *attrs = tgi_copy_attrs(trace, node);
    for (int i = 0; attrs && i < op->attr_count; i++)
        if (op->attrs[i].type == TG_ATTR_GRAPH)
            attrs[i].graph = pass_over_body(trace, op, attrs[i].graph, pass, target);
    tgi_apply_like(trace, node, attrs, inputs, outputs);
    for (int i = 0; attrs && i < op->attr_count; i++)
        if (op->attrs[i].type == TG_ATTR_GRAPH)
            tg_graph_free((tg_graph *)attrs[i].graph);
    return true;
}

static bool optimize_bodies(void *context, tg_trace *trace, int index, const tg_var *inputs,
                            tg_var *outputs) {
    const nested *outer = context;
    return tgi_apply_with_bodies(trace, &outer->graph->program->nodes[index], inputs, outputs,
                                 tgi_optimize, outer->target);
}

static tg_graph *optimize_subgraphs(const tg_graph *graph, const tgi_target *target,
                                    tg_error *err) {
    if (!graph->program->nesting)
        return tg_graph_clone(graph);
    nested outer = {graph, target};
    return tgi_rewrite(graph, &(tgi_rewriting){.rule = optimize_bodies, .context = &outer}, err);
}

static tg_graph *then(tg_graph *graph, tgi_pass *pass, const tgi_target *target, tg_error *err) {
    tg_graph *next = graph ? pass(graph, target, err) : NULL;
    tg_graph_free(graph);
    return next;
}

tg_graph *tgi_optimize(const tg_graph *graph, const tgi_target *target, tg_error *err) {
    tgi_fold_cost folded = {0};
    tgi_target shared = *target;
    shared.folded = target->folded ? target->folded : &folded;
    target = &shared;
    tg_graph *result = then(tgi_simplify(graph, target, err), optimize_subgraphs, target, err);
    if (!target->reference)
        result = then(result, tgi_move_channels_last, target, err);
    if (!target->reference)
        result = then(result, tgi_hoist_slices, target, err);
    if (!target->reference && !target->runs_once)
        result = then(result, tgi_fold, target, err);
    return result;
}
