/* Hashing and comparing nodes and programs. */
#include "base/table.h"
#include "graph/graph.h"

static uint64_t hash_shape(uint64_t hash, const tg_shape *shape) {
    uint64_t words[TG_MAX_RANK];
    for (int axis = 0; axis < shape->rank; axis++)
        words[axis] = tgi_dim_hash(shape->dims[axis]);
    return tgi_hash_bytes(hash, words, (size_t)shape->rank * sizeof words[0]);
}

static uint64_t hash_attr(uint64_t hash, tg_attr_type type, const tg_attr *attr) {
    if (type == TG_ATTR_DIMS)
        return hash_shape(hash, &attr->dims);
    if (type == TG_ATTR_STRING)
        return tgi_hash_string(hash, attr->string);
    /* A float counts by its bits, so that 0 and -0 differ and NaN equals itself. */
    return tgi_hash_word(hash, type == TG_ATTR_GRAPH ? tg_graph_fingerprint(attr->graph)
                                                     : (uint64_t)attr->integer);
}

static bool attr_equal(tg_attr_type type, const tg_attr *a, const tg_attr *b) {
    if (type == TG_ATTR_DIMS)
        return tgi_shape_equal(&a->dims, &b->dims);
    if (type == TG_ATTR_STRING)
        return !strcmp(a->string, b->string);
    return type == TG_ATTR_GRAPH ? tg_graph_equal(a->graph, b->graph) : a->integer == b->integer;
}

/* A bound tensor counts by all its paths, and not by the one that happened to name it. */
static bool has_binding_name(const tg_node *node) {
    return node->op == &tgi_op_input || node->op == &tgi_op_state;
}

uint64_t tgi_node_hash(const tg_node *node) {
    uint64_t hash = tgi_hash_string(0, node->op->name);
    for (int i = 0; i < node->op->attr_count; i++)
        hash = hash_attr(hash, node->op->attrs[i].type, &node->attrs[i]);
    hash = tgi_hash_bytes(hash, node->inputs, (size_t)node->input_count * sizeof *node->inputs);
    for (int i = 0; i < node->output_count; i++) {
        const tg_fact *fact = &node->outputs[i].fact;
        hash = hash_shape(hash + fact->dtype, &fact->shape);
        if (fact->constant)
            hash = tgi_hash_bytes(hash, fact->constant->data, tg_tensor_bytes(fact->constant));
    }
    return has_binding_name(node) ? tgi_hash_string(hash, node->name) : hash;
}

bool tgi_node_equal(const tg_node *a, const tg_node *b) {
    bool equal = a->op == b->op && a->input_count == b->input_count &&
                 a->output_count == b->output_count &&
                 (!has_binding_name(a) || !strcmp(a->name, b->name));
    for (int i = 0; equal && i < a->input_count; i++)
        equal = tgi_outlet_equal(a->inputs[i], b->inputs[i]);
    for (int i = 0; equal && i < a->op->attr_count; i++)
        equal = attr_equal(a->op->attrs[i].type, &a->attrs[i], &b->attrs[i]);
    for (int i = 0; equal && i < a->output_count; i++) {
        const tg_fact *left = &a->outputs[i].fact;
        const tg_fact *right = &b->outputs[i].fact;
        equal = left->dtype == right->dtype && tgi_shape_equal(&left->shape, &right->shape) &&
                (!left->constant || !memcmp(left->constant->data, right->constant->data,
                                            tg_tensor_bytes(left->constant)));
    }
    return equal;
}

bool tgi_node_same_bindings(const tg_node *a, const tg_node *b) {
    for (int i = 0; i < a->op->attr_count; i++) {
        if (a->op->attrs[i].type != TG_ATTR_GRAPH)
            continue;
        const tg_graph *left = a->attrs[i].graph;
        const tg_graph *right = b->attrs[i].graph;
        for (int node = 0; left != right && node < left->program->node_count; node++)
            if (left->bindings[node] != right->bindings[node] ||
                !tgi_node_same_bindings(&left->program->nodes[node], &right->program->nodes[node]))
                return false;
    }
    return true;
}

uint64_t tgi_guard_hash(const tgi_guard *guard) {
    return tgi_hash_word(tgi_hash_word(guard->is_equality, tgi_dim_hash(guard->a)),
                         tgi_dim_hash(guard->b));
}

int tgi_guard_compare(const void *a, const void *b) {
    const uint64_t left = tgi_guard_hash(a);
    const uint64_t right = tgi_guard_hash(b);
    return (left > right) - (left < right);
}

/* All of a program but its nodes. Inputs are its first nodes. */
static uint64_t hash_surroundings(const tgi_program *program) {
    uint64_t hash = (uint64_t)program->input_count;
    for (int i = 0; i < program->output_count; i++) {
        hash = tgi_hash_string(hash, program->outputs[i].name);
        hash = tgi_hash_bytes(hash, &program->outputs[i].outlet, sizeof(tg_outlet));
    }
    for (int i = 0; i < program->assignment_count; i++) {
        hash = tgi_hash_word(hash, (uint64_t)program->assignments[i].state);
        hash = tgi_hash_bytes(hash, &program->assignments[i].value, sizeof(tg_outlet));
    }
    for (int i = 0; i < program->guard_count; i++)
        hash = tgi_hash_word(hash, tgi_guard_hash(&program->guards[i]));
    /* A sum, since the order in which trees were used means nothing. */
    for (int i = 0; i < program->path_count; i++)
        hash += tgi_hash_string((uint64_t)program->paths[i].node, program->paths[i].path);
    return hash;
}

uint64_t tgi_program_fingerprint(const tgi_program *program) {
    uint64_t hash = hash_surroundings(program);
    for (int i = 0; i < program->node_count; i++)
        hash = tgi_hash_word(hash, tgi_node_hash(&program->nodes[i]));
    return hash;
}

uint64_t tg_graph_fingerprint(const tg_graph *graph) {
    return graph ? graph->program->fingerprint : 0;
}

bool tg_graph_equal(const tg_graph *a, const tg_graph *b) {
    if (!a || !b || a->program == b->program)
        return !a == !b;
    bool equal = a->program->fingerprint == b->program->fingerprint &&
                 a->program->node_count == b->program->node_count;
    for (int i = 0; equal && i < a->program->node_count; i++)
        equal = tgi_node_equal(&a->program->nodes[i], &b->program->nodes[i]);
    return equal;
}
