/* A graph's lifetime, and reading it. */
#include "graph/graph.h"

bool tgi_op_is_source(const tg_op *op) {
    return op == &tgi_op_input || op == &tgi_op_param || op == &tgi_op_state ||
           op == &tgi_op_constant || op == &tgi_op_argument;
}

bool tgi_attrs_are_known(const tg_node *node) {
    for (int i = 0; i < node->op->attr_count; i++)
        for (int j = 0; node->op->attrs[i].type == TG_ATTR_DIMS && j < node->attrs[i].dims.rank;
             j++)
            if (!tg_dim_is_known(node->attrs[i].dims.dims[j]))
                return false;
    return true;
}

bool tgi_node_is_effect(const tg_node *node) {
    bool is_effect = node->op->flags & TG_OP_EFFECT;
    for (int i = 0; i < node->op->attr_count; i++)
        if (node->op->attrs[i].type == TG_ATTR_GRAPH)
            is_effect = is_effect || node->attrs[i].graph->program->has_effects;
    return is_effect;
}

void tgi_node_retain(const tg_node *node) {
    if (node->op == &tgi_op_constant)
        tgi_tensor_retain(node->outputs[0].fact.constant);
    for (int i = 0; i < node->op->attr_count; i++)
        if (node->op->attrs[i].type == TG_ATTR_GRAPH)
            tg_graph_clone(node->attrs[i].graph);
}

void tgi_node_release(const tg_node *node) {
    if (node->op == &tgi_op_constant)
        tgi_tensor_release(node->outputs[0].fact.constant);
    for (int i = 0; i < node->op->attr_count; i++)
        if (node->op->attrs[i].type == TG_ATTR_GRAPH)
            tg_graph_free((tg_graph *)node->attrs[i].graph);
}

bool tgi_node_copy(tgi_pool *pool, const tg_node *node, tg_node *copy, tg_error *err) {
    const tg_op *op = node->op;
    tg_attr *attrs = tgi_pool_copy(pool, node->attrs, (size_t)op->attr_count, sizeof *attrs, err);
    for (int i = 0; attrs && i < op->attr_count; i++)
        if (op->attrs[i].type == TG_ATTR_STRING)
            attrs[i].string = tgi_pool_string(pool, attrs[i].string, err);
    *copy = *node;
    copy->attrs = attrs;
    copy->name = tgi_pool_string(pool, node->name, err);
    copy->outputs =
        tgi_pool_copy(pool, node->outputs, (size_t)node->output_count, sizeof *node->outputs, err);
    return copy->outputs != NULL;
}

static void release_program(tgi_program *program) {
    if (!tgi_unref(&program->references))
        return;
    for (int i = 0; i < program->node_count; i++)
        tgi_node_release(&program->nodes[i]);
    tgi_dims_release(program->dims);
    tgi_pool_clear(&program->pool);
}

tg_graph *tgi_graph_new(tgi_program *program, tg_error *err) {
    const size_t size = sizeof(tg_graph) + (size_t)program->node_count * sizeof(tg_tensor *);
    tg_graph *graph = tgi_alloc(&program->pool.allocator, 1, size, err);
    if (!graph) {
        release_program(program);
        return NULL;
    }
    graph->references = 1;
    graph->program = program;
    return graph;
}

tg_graph *tg_graph_clone(const tg_graph *graph) {
    tg_graph *shared = (tg_graph *)graph;
    if (shared)
        tgi_ref(&shared->references);
    return shared;
}

void tg_graph_free(tg_graph *graph) {
    if (!graph || !tgi_unref(&graph->references))
        return;
    tgi_program *program = graph->program;
    for (int i = 0; i < program->node_count; i++)
        tgi_tensor_release(graph->bindings[i]);
    tgi_metadata_release(graph->metadata);
    tgi_free(&program->pool.allocator, graph);
    release_program(program);
}

int tg_graph_node_count(const tg_graph *graph) {
    return graph ? graph->program->node_count : 0;
}

const tg_node *tg_graph_node_at(const tg_graph *graph, int index) {
    return index >= 0 && index < tg_graph_node_count(graph) ? &graph->program->nodes[index] : NULL;
}

const tg_fact *tg_graph_fact(const tg_graph *graph, tg_outlet outlet) {
    const tg_node *node = tg_graph_node_at(graph, outlet.node);
    return node && outlet.slot >= 0 && outlet.slot < node->output_count
               ? &node->outputs[outlet.slot].fact
               : NULL;
}

int tg_graph_input_count(const tg_graph *graph) {
    return graph ? graph->program->input_count : 0;
}

const tg_port *tg_graph_input_at(const tg_graph *graph, int index) {
    return index >= 0 && index < tg_graph_input_count(graph) ? &graph->program->inputs[index]
                                                             : NULL;
}

int tg_graph_output_count(const tg_graph *graph) {
    return graph ? graph->program->output_count : 0;
}

const tg_port *tg_graph_output_at(const tg_graph *graph, int index) {
    return index >= 0 && index < tg_graph_output_count(graph) ? &graph->program->outputs[index]
                                                              : NULL;
}

const tg_tensor *tg_graph_binding(const tg_graph *graph, int node) {
    return tg_graph_node_at(graph, node) ? graph->bindings[node] : NULL;
}

bool tgi_outlet_is_used(const tgi_program *program, const tg_node *node, int slot) {
    const tg_outlet outlet = {(int32_t)(node - program->nodes), slot};
    bool is_used = node->outputs[slot].successor_count;
    for (int i = 0; !is_used && i < program->output_count; i++)
        is_used = tgi_outlet_equal(program->outputs[i].outlet, outlet);
    for (int i = 0; !is_used && i < program->assignment_count; i++)
        is_used = tgi_outlet_equal(program->assignments[i].value, outlet);
    return is_used;
}

int tgi_port_find(const tg_port *ports, int count, const char *kind, const char *name,
                  tg_error *err) {
    for (int i = 0; name && i < count; i++)
        if (!strcmp(ports[i].name, name))
            return i;
    char names[400];
    tgi_writer writer = tgi_writer_on(names, sizeof names);
    for (int i = 0; i < count; i++)
        tgi_write(&writer, "%s\"%s\"", i ? ", " : "", ports[i].name);
    tg_fail(err, TG_ERROR_NOT_FOUND, "the graph has no %s \"%s\"; it has %s", kind,
            name ? name : "", count ? names : "none");
    return -1;
}
