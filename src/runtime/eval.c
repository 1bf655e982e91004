/* Computing Vars in the middle of a trace. */
#include "runtime/runtime.h"

#include <tgraph/tree_ops.h>

/* NULL, with an error, unless the first Var has a trace that has not failed. */
static tg_trace *trace_of_vars(const tg_leaf *leaves, size_t count, tg_error *err) {
    tg_trace *trace = NULL;
    for (size_t i = 0; !trace && i < count; i++)
        trace = leaves[i].var.trace;
    if (!trace)
        tg_fail(err, TG_ERROR_ARGUMENT, "there is no Var to compute");
    else if (!tgi_dims_check_memory(trace->dims, trace->dim_failures, &trace->error))
        *err = trace->error;
    return err->code ? NULL : trace;
}

static tg_graph *graph_of_vars(tg_trace *trace, const tg_leaf *leaves, size_t count,
                               tg_error *err) {
    tg_port *ports = tgi_alloc(&trace->allocator, count, sizeof *ports, err);
    if (!ports)
        return NULL;
    int port_count = 0;
    for (size_t i = 0; i < count; i++) {
        if (leaves[i].tensor)
            continue;
        if (leaves[i].var.trace != trace || !tgi_var_fact(leaves[i].var))
            tg_fail(err, TG_ERROR_ARGUMENT, "the Vars to compute belong to different traces");
        ports[port_count++] = (tg_port){"", leaves[i].var.outlet};
    }
    tg_graph *graph = tgi_trace_extract(trace, &(tgi_extraction){ports, port_count}, err);
    tgi_free(&trace->allocator, ports);
    for (int i = 0; i < tg_graph_node_count(graph); i++) {
        const tg_node *node = tg_graph_node_at(graph, i);
        if (node->op == &tgi_op_input || node->op == &tgi_op_state)
            tg_fail(err, TG_ERROR_ARGUMENT, "cannot compute a Var that depends on the %s \"%s\"",
                    node->op->name, node->name);
    }
    return graph;
}

/* Gives a tensor to each leaf that has a Var. */
static bool compute_leaves(tg_arena *arena, tg_leaf *leaves, size_t count, tg_error *err) {
    tg_trace *trace = trace_of_vars(leaves, count, err);
    if (!trace)
        return false;
    tg_graph *graph = graph_of_vars(trace, leaves, count, err);
    tg_plan *plan =
        graph && !err->code ? tgi_compile(graph, (tgi_target){.runs_once = true}, err) : NULL;
    /* What compiling failed to allocate is this call's error, and not the trace's. */
    trace->dim_failures = tgi_dims_failures(trace->dims);
    tg_runner *runner = tg_runner_new(plan, NULL, err);
    int port = 0;
    for (size_t i = 0; !err->code && i < count; i++) {
        if (leaves[i].tensor)
            continue;
        tg_view view;
        tgi_fact_view(tgi_var_fact(leaves[i].var), &view);
        leaves[i].var = tg_none();
        leaves[i].tensor =
            tgi_arena_adopt(arena, tgi_tensor_new(tgi_arena_heap(arena), &view, false, err), err);
        view.data = leaves[i].tensor ? leaves[i].tensor->data : NULL;
        tg_set_output_at(runner, port++, view, err);
    }
    tg_run(runner, err);
    tg_runner_free(runner);
    tg_plan_free(plan);
    tg_graph_free(graph);
    return !err->code;
}

tg_tensor *tg_eval(tg_arena *arena, tg_var var, tg_error *err) {
    TGI_ENTER(err, NULL);
    tg_leaf leaf = {.var = var};
    return TGI_REQUIRE(arena, err) && compute_leaves(arena, &leaf, 1, err) ? leaf.tensor : NULL;
}

typedef struct computed {
    tg_arena *arena;
    TGI_ARRAY(tg_leaf) leaves;
    size_t next;
} computed;

static tg_leaf collect_leaf(void *context, const char *path, const tg_leaf *leaves, tg_error *err) {
    (void)path;
    computed *self = context;
    if (!leaves[0].tensor)
        (void)TGI_PUSH(&tgi_arena_pool(self->arena)->allocator, &self->leaves, leaves[0], err);
    return leaves[0];
}

static tg_leaf replace_leaf(void *context, const char *path, const tg_leaf *leaves, tg_error *err) {
    (void)path, (void)err;
    computed *self = context;
    return leaves[0].tensor ? leaves[0] : self->leaves.items[self->next++];
}

/* Mapping meets a tied Var once, so the tie is computed once and holds in the result. */
tg_tree *tg_eval_tree(tg_arena *arena, const tg_tree *tree, tg_error *err) {
    TGI_ENTER(err, NULL);
    if (!TGI_REQUIRE(arena, err))
        return NULL;
    computed self = {.arena = arena};
    tg_tree *result = tg_tree_map(arena, &tree, 1, collect_leaf, &self, err);
    if (result && self.leaves.count) {
        compute_leaves(arena, self.leaves.items, self.leaves.count, err);
        result = tg_tree_map(arena, &tree, 1, replace_leaf, &self, err);
    }
    tgi_free(&tgi_arena_pool(arena)->allocator, self.leaves.items);
    return result;
}
