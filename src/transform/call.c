/* One graph inside another's trace. Its symbols become dimensions of that trace. */
#include "transform/surgery.h"
#include "transform/transform.h"

typedef struct caller {
    tg_trace *trace;
    const tg_graph *graph;
    const char *prefix; /* for the graph's names, or NULL */
    const tg_symbol_size *fixed;
    tg_dim *sizes; /* by the called graph's expressions: what an input gave for a symbol */
    bool *is_given;
} caller;

static const char *own_name(const caller *self, const char *name) {
    const char *own = self->prefix ? tgi_pool_format(&self->trace->pool, &self->trace->error,
                                                     "%s%s%s", self->prefix, *name ? "." : "", name)
                                   : NULL;
    return own ? own : name;
}

static tg_dim own_symbol(void *context, tg_dim symbol) {
    const caller *self = context;
    for (const tg_symbol_size *size = self->fixed; size && size->symbol; size++)
        if (!strcmp(size->symbol, tgi_dim_symbol_name(symbol)))
            return tg_dim_of(size->value);
    return self->is_given[tgi_dim_index(symbol)]
               ? self->sizes[tgi_dim_index(symbol)]
               : tg_symbol(self->trace, own_name(self, tgi_dim_symbol_name(symbol)));
}

static tg_dim own_dim(const caller *self, tg_dim dim) {
    return tgi_dim_substitute(dim, own_symbol, (void *)self);
}

static tg_shape own_shape(const caller *self, tg_shape shape) {
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = own_dim(self, shape.dims[axis]);
    return shape;
}

static tg_fact own_input_fact(const caller *self, int index) {
    const tg_fact *fact = tg_graph_fact(self->graph, tg_graph_input_at(self->graph, index)->outlet);
    return (tg_fact){fact->dtype, own_shape(self, fact->shape)};
}

static tgi_rewrite_rule translate_node;

static void run_translated(tg_trace *trace, void *context, const tg_var *inputs, tg_var *outputs) {
    const caller *self = context;
    tgi_replay(trace, self->graph, inputs, outputs, translate_node, context);
}

static const tg_graph *own_subgraph(const caller *outer, const tg_graph *graph) {
    caller self = *outer;
    self.graph = graph;
    const int count = tg_graph_input_count(graph);
    /* A custom op's graph may have been traced by itself, with symbols of its own. */
    if (graph->program->dims != outer->graph->program->dims)
        return graph;
    tg_fact *facts = tgi_trace_alloc(self.trace, (size_t)count, sizeof *facts);
    for (int i = 0; facts && i < count; i++)
        facts[i] = own_input_fact(&self, i);
    const tgi_signature signature = {facts, count, tg_graph_output_count(graph)};
    return tgi_trace_body(self.trace, "call", run_translated, &self, signature).graph;
}

static bool translate_node(void *context, tg_trace *trace, int index, const tg_var *inputs,
                           tg_var *outputs) {
    const caller *self = context;
    const tg_node *node = tg_graph_node_at(self->graph, index);
    const tg_op *op = node->op;
    if (op == &tgi_op_state) {
        const tg_fact *fact = &node->outputs[0].fact;
        outputs[0] = tg_state(trace, fact->dtype, own_shape(self, fact->shape), "%s",
                              own_name(self, node->name));
        return true;
    }
    if (op == &tgi_op_bind_size) {
        const int symbol = tgi_dim_index(node->attrs[0].dims.dims[0]);
        self->is_given[symbol] = true;
        self->sizes[symbol] = tg_dim_from_var(inputs[0]);
        return true;
    }
    tg_attr *attrs = tgi_copy_attrs(trace, node);
    for (int i = 0; attrs && i < op->attr_count; i++) {
        if (op->attrs[i].type == TG_ATTR_DIMS)
            attrs[i].dims = own_shape(self, attrs[i].dims);
        if (op->attrs[i].type == TG_ATTR_GRAPH)
            attrs[i].graph = own_subgraph(self, attrs[i].graph);
    }
    if (self->prefix && tgi_trace_ok(trace))
        trace->scopes.items[trace->scopes.count - 1] = own_name(self, node->name);
    tgi_apply_like(trace, node, attrs, inputs, outputs);
    return true;
}

static tg_var take_input(const caller *self, int index, tg_var given) {
    const tg_port *port = tg_graph_input_at(self->graph, index);
    const tg_tensor *fallback = tg_graph_binding(self->graph, port->outlet.node);
    if (tg_is_none(given) && fallback)
        given = tg_param(self->trace, fallback);
    if (given.trace != self->trace || !tgi_var_fact(given))
        return tg_trace_fail(self->trace, TG_ERROR_ARGUMENT, "call",
                             "\"%s\" is given no Var of this trace", port->name);
    const tg_shape *declared = &tg_graph_fact(self->graph, port->outlet)->shape;
    for (int axis = 0; declared->rank == tg_var_rank(given) && axis < declared->rank; axis++) {
        const int symbol = tgi_dim_index(declared->dims[axis]);
        if (tgi_dim_symbol_name(declared->dims[axis]) && !self->is_given[symbol]) {
            self->is_given[symbol] = true;
            self->sizes[symbol] = tg_var_dim(given, axis);
        }
    }
    return given;
}

static void check_sizes(const caller *self, const tg_var *inputs) {
    tg_trace *trace = self->trace;
    const tgi_program *program = self->graph->program;
    trace->building = "call";
    for (int i = 0; tgi_trace_ok(trace) && i < program->input_count; i++) {
        const tg_fact wanted = own_input_fact(self, i);
        const tg_fact *given = tgi_var_fact(inputs[i]);
        if (given && !tgi_guard_same_fact(trace, &wanted, given))
            tg_trace_fail(trace, TG_ERROR_SHAPE, "call", "\"%s\" must be %s, not %s",
                          program->inputs[i].name, tgi_fact_name(&wanted).text,
                          tgi_fact_name(given).text);
    }
}

static void add_guards(const caller *self) {
    tg_trace *trace = self->trace;
    const tgi_program *program = self->graph->program;
    for (const tgi_guard *guard = program->guards;
         tgi_trace_ok(trace) && guard < program->guards + program->guard_count; guard++) {
        trace->inferring = guard->origin;
        trace->body_depth += guard->is_of_body;
        (guard->is_equality ? tg_require_equal : tg_require_at_most)(trace, own_dim(self, guard->a),
                                                                     own_dim(self, guard->b));
        trace->body_depth -= guard->is_of_body;
        trace->inferring = NULL;
        tgi_error_prefix(&trace->error, "%s", guard->origin);
    }
}

static void keep_paths(const caller *self) {
    const tgi_program *program = self->graph->program;
    for (const tgi_path *entry = program->paths; entry < program->paths + program->path_count;
         entry++)
        if (program->nodes[entry->node].op == &tgi_op_param)
            tgi_trace_add_path(
                self->trace, own_name(self, entry->path),
                tg_param(self->trace, self->graph->bindings[entry->node]).outlet.node);
    /* So that the whole of the traced tree can still be bound again. */
    const tg_var unread = tg_scalar(self->trace, TG_BOOL, 0);
    for (int i = 0; i < program->unread_count; i++)
        tgi_trace_add_path(self->trace, own_name(self, program->unread_paths[i]),
                           unread.outlet.node);
}

static caller with_room(caller self) {
    const size_t expressions = self.graph ? tgi_dims_count(self.graph->program->dims) : 0;
    self.sizes = tgi_trace_alloc(self.trace, expressions, sizeof *self.sizes);
    self.is_given = tgi_trace_alloc(self.trace, expressions, sizeof *self.is_given);
    return self;
}

void tgi_call_fixed(tg_trace *trace, const tg_graph *graph, const tg_symbol_size *sizes,
                    tg_var *outputs) {
    caller self = with_room((caller){trace, graph, .fixed = sizes});
    tg_var *inputs = tgi_new_vars(trace, tg_graph_input_count(graph));
    if (!inputs)
        return;
    for (int i = 0; i < tg_graph_input_count(graph); i++)
        inputs[i] = tgi_declare_input(trace, tg_graph_input_at(graph, i)->name,
                                      own_input_fact(&self, i), graph->bindings[i]);
    run_translated(trace, &self, inputs, outputs);
    add_guards(&self);
}

void tgi_call_under(tg_trace *trace, const char *prefix, const tg_graph *graph,
                    const tg_var *inputs, int input_count, tg_var *outputs, int output_count) {
    if (!graph || (input_count && !inputs) || (output_count && !outputs))
        tg_trace_fail(trace, TG_ERROR_ARGUMENT, "call", "the graph or a list of Vars is missing");
    if (input_count != tg_graph_input_count(graph) || output_count != tg_graph_output_count(graph))
        tg_trace_fail(trace, TG_ERROR_ARGUMENT, "call",
                      "the graph has %d inputs and %d outputs, not %d and %d",
                      tg_graph_input_count(graph), tg_graph_output_count(graph), input_count,
                      output_count);
    caller self = with_room((caller){trace, graph, prefix});
    tg_var *taken = tgi_new_vars(trace, input_count);
    if (graph && taken) {
        for (int i = 0; inputs && i < input_count; i++)
            taken[i] = take_input(&self, i, inputs[i]);
        check_sizes(&self, taken);
        run_translated(trace, &self, taken, outputs);
        add_guards(&self);
        if (prefix)
            keep_paths(&self);
    }
    tgi_fail_outputs(trace, outputs, output_count);
}

void tg_call(tg_trace *trace, const tg_graph *graph, const tg_var *inputs, int input_count,
             tg_var *outputs, int output_count) {
    tgi_call_under(trace, NULL, graph, inputs, input_count, outputs, output_count);
}

tg_var tg_call_var(const tg_graph *graph, const tg_var *inputs, int count) {
    tg_var output = tg_none();
    tg_call(tgi_any_trace(inputs, count), graph, inputs, count, &output, 1);
    return output;
}
