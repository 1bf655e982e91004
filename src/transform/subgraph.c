/* Finding outlets by name, and the part of a graph between them. */
#include "transform/surgery.h"
#include "transform/transform.h"

#include <stdlib.h>

static bool find_port(const tg_port *ports, int count, const char *name, tg_outlet *outlet) {
    const int index = tgi_port_find(ports, count, "port", name, NULL);
    if (index >= 0)
        *outlet = ports[index].outlet;
    return index >= 0;
}

/* -1 unless `*text` goes on with `mark` and a number. */
static int32_t take_number(const char **text, char mark) {
    const size_t digits = **text == mark ? strspn(*text + 1, "0123456789") : 0;
    if (!digits || digits > 9)
        return -1;
    const int32_t number = (int32_t)strtol(*text + 1, NULL, 10);
    *text += 1 + digits;
    return number;
}

static bool find_outlet(const tg_graph *graph, const char *name, tg_outlet *outlet) {
    const tgi_program *program = graph->program;
    if (find_port(program->inputs, program->input_count, name, outlet) ||
        find_port(program->outputs, program->output_count, name, outlet))
        return true;
    *outlet = (tg_outlet){-1, 0};
    for (int i = 0; outlet->node < 0 && i < program->path_count; i++)
        if (!strcmp(program->paths[i].path, name))
            outlet->node = program->paths[i].node;
    for (int i = program->node_count; outlet->node < 0 && *name && i--;)
        if (program->nodes[i].output_count && !strcmp(program->nodes[i].name, name))
            outlet->node = i;
    if (outlet->node >= 0)
        return true;
    outlet->node = take_number(&name, '%');
    outlet->slot = *name ? take_number(&name, '.') : 0;
    return !*name && tg_graph_fact(graph, *outlet);
}

bool tg_graph_find(const tg_graph *graph, const char *name, tg_outlet *outlet, tg_error *err) {
    TGI_ENTER(err, false);
    return TGI_REQUIRE(graph, err) && TGI_REQUIRE(name, err) && TGI_REQUIRE(outlet, err) &&
           (find_outlet(graph, name, outlet) ||
            tg_fail(err, TG_ERROR_NOT_FOUND, "the graph has no input, output, path or node \"%s\"",
                    name));
}

typedef struct part {
    tg_trace *trace;
    const tg_graph *graph;
    tg_var **vars;   /* by node and slot. At first only the outlets that are cut have one. */
    bool *is_needed; /* by node */
    bool *is_used, *is_bound; /* by `tgi_dim_index`, for symbols */
} part;

static bool has_var(const part *self, tg_outlet outlet) {
    return self->vars[outlet.node] && tgi_var_of(self->vars, outlet).trace;
}

static void need(const part *self, tg_outlet outlet) {
    self->is_needed[outlet.node] |= !has_var(self, outlet);
}

static bool use_symbol(const void *context, tg_dim symbol, tgi_range *range, tg_error *err) {
    (void)err;
    *range = (tgi_range){0, 0};
    return ((const part *)context)->is_used[tgi_dim_index(symbol)] = true;
}

static bool is_symbol_bound(const void *context, tg_dim symbol, tgi_range *range, tg_error *err) {
    (void)err;
    *range = (tgi_range){0, 0};
    return ((const part *)context)->is_bound[tgi_dim_index(symbol)];
}

static bool ask_symbols(const part *self, tg_dim dim, tgi_symbol_lookup *question) {
    tgi_range unused;
    return tgi_dim_evaluate(dim, question, self, &unused, NULL);
}

/* If the shape is one that `binds`, such as an input's, its lone symbols are then known. */
static void use_shape(const part *self, const tg_shape *shape, bool binds) {
    for (const tg_dim *dim = shape->dims; dim < shape->dims + shape->rank; dim++)
        if (ask_symbols(self, *dim, use_symbol) && binds && tgi_dim_symbol_name(*dim))
            self->is_bound[tgi_dim_index(*dim)] = true;
}

static void use_node(const part *self, const tg_node *node, bool binds) {
    for (int i = 0; i < node->output_count; i++)
        use_shape(self, &node->outputs[i].fact.shape, binds);
    for (int i = 0; i < node->op->attr_count; i++) {
        const tg_attr_type type = node->op->attrs[i].type;
        if (type == TG_ATTR_DIMS)
            use_shape(self, &node->attrs[i].dims, binds);
        const tgi_program *body = type == TG_ATTR_GRAPH ? node->attrs[i].graph->program : NULL;
        for (int j = 0; body && body->dims == self->trace->dims && j < body->node_count; j++)
            use_node(self, &body->nodes[j], false);
    }
}

/* The shape whose lone symbols the node binds, or NULL. */
static const tg_shape *bound_by(const tg_node *node) {
    if (node->op == &tgi_op_input || node->op == &tgi_op_state)
        return &node->outputs[0].fact.shape;
    return node->op == &tgi_op_bind_size ? &node->attrs[0].dims : NULL;
}

static bool binds_missing_symbol(const part *self, const tg_node *node) {
    const tg_shape *shape = bound_by(node);
    for (int axis = 0; shape && axis < shape->rank; axis++) {
        const int symbol =
            tgi_dim_symbol_name(shape->dims[axis]) ? tgi_dim_index(shape->dims[axis]) : -1;
        if (symbol >= 0 && self->is_used[symbol] && !self->is_bound[symbol])
            return true;
    }
    return false;
}

static void find_needed(const part *self) {
    const tgi_program *program = self->graph->program;
    /* A size is bound before it is used, so this meets its uses first. */
    for (int i = program->node_count; i--;) {
        const tg_node *node = &program->nodes[i];
        self->is_needed[i] |= node->op == &tgi_op_bind_size && binds_missing_symbol(self, node);
        if (!self->is_needed[i])
            continue;
        use_node(self, node, bound_by(node));
        for (int j = 0; j < node->input_count; j++)
            need(self, node->inputs[j]);
    }
    /* Then the inputs and states that give nothing but sizes. */
    for (bool has_grown = true; has_grown;) {
        has_grown = false;
        for (int i = 0; i < program->node_count; i++) {
            const tg_node *node = &program->nodes[i];
            if (node->input_count || !binds_missing_symbol(self, node))
                continue;
            use_node(self, node, true);
            has_grown = self->is_needed[i] = true;
        }
    }
}

static void cut(const part *self, const char *name) {
    tg_trace *trace = self->trace;
    tg_outlet outlet;
    if (!tg_graph_find(self->graph, name, &outlet, &trace->error))
        return;
    const tg_node *node = tg_graph_node_at(self->graph, outlet.node);
    const tg_fact *fact = &node->outputs[outlet.slot].fact;
    if (has_var(self, outlet))
        tg_fail(&trace->error, TG_ERROR_ARGUMENT, "\"%s\" is the outlet of an earlier input", name);
    if (!self->vars[outlet.node])
        self->vars[outlet.node] = tgi_new_vars(trace, node->output_count);
    if (!self->vars[outlet.node])
        return;
    self->vars[outlet.node][outlet.slot] = tgi_declare_input(
        trace, name, *fact, node->op == &tgi_op_input ? self->graph->bindings[outlet.node] : NULL);
    use_shape(self, &fact->shape, true);
}

static void copy_needed(const part *self) {
    tg_trace *trace = self->trace;
    const tgi_program *program = self->graph->program;
    for (const tgi_guard *guard = program->guards; guard < program->guards + program->guard_count;
         guard++)
        if (ask_symbols(self, guard->a, is_symbol_bound) &&
            ask_symbols(self, guard->b, is_symbol_bound))
            tgi_trace_add_guard(trace, *guard);
    tg_var *inputs = tgi_new_vars(trace, program->input_count);
    const tgi_retracing retracing = {trace, self->graph, .is_inline = true, .inputs = inputs};
    for (int i = 0; inputs && tgi_trace_ok(trace) && i < program->node_count; i++) {
        const tg_node *node = &program->nodes[i];
        const tg_var *cuts = self->vars[i];
        if (!self->is_needed[i])
            continue;
        if (i < program->input_count)
            inputs[i] = tgi_declare_input(trace, node->name, node->outputs[0].fact,
                                          self->graph->bindings[i]);
        tgi_retrace_node(&retracing, i, self->vars);
        for (int slot = 0; cuts && self->vars[i] && slot < node->output_count; slot++)
            if (cuts[slot].trace)
                self->vars[i][slot] = cuts[slot];
    }
    tgi_carry_paths(trace, self->graph, self->vars, NULL, NULL);
    for (int i = 0; tgi_trace_ok(trace) && i < program->assignment_count; i++) {
        const tgi_assignment *assignment = &program->assignments[i];
        if (self->is_needed[assignment->state] && has_var(self, assignment->value))
            tg_assign(self->vars[assignment->state][0], tgi_var_of(self->vars, assignment->value));
    }
}

tg_graph *tg_graph_subgraph(const tg_graph *graph, const char *const *inputs, int input_count,
                            const char *const *outputs, int output_count, tg_error *err) {
    TGI_ENTER(err, NULL);
    if (!TGI_REQUIRE(graph, err) || (input_count && !TGI_REQUIRE(inputs, err)) ||
        !TGI_REQUIRE(outputs, err))
        return NULL;
    if (input_count < 0 || output_count < 1)
        tg_fail(err, TG_ERROR_ARGUMENT, "a subgraph cannot have %d inputs and %d outputs",
                input_count, output_count);
    const tgi_program *program = graph->program;
    tg_trace *trace = tgi_trace_new(tgi_graph_allocator(graph), program->dims, err);
    const size_t expressions = tgi_dims_count(program->dims);
    part self = {trace, graph};
    self.vars = tgi_trace_alloc(trace, (size_t)program->node_count, sizeof *self.vars);
    self.is_needed = tgi_trace_alloc(trace, (size_t)program->node_count, sizeof(bool));
    self.is_used = tgi_trace_alloc(trace, expressions, sizeof(bool));
    self.is_bound = tgi_trace_alloc(trace, expressions, sizeof(bool));
    tg_outlet *ends = tgi_trace_alloc(trace, (size_t)output_count, sizeof *ends);
    for (int i = 0; tgi_trace_ok(trace) && i < input_count; i++)
        cut(&self, inputs[i]);
    for (int i = 0; tgi_trace_ok(trace) && i < output_count; i++)
        if (tg_graph_find(graph, outputs[i], &ends[i], &trace->error))
            need(&self, ends[i]);
    if (tgi_trace_ok(trace)) {
        find_needed(&self);
        copy_needed(&self);
    }
    for (int i = 0; tgi_trace_ok(trace) && i < output_count; i++)
        tg_output(trace, outputs[i], tgi_var_of(self.vars, ends[i]));
    return tgi_finish_like(trace, graph, err);
}
