/* Passes of the user's own, and fixing symbols. */
#include "transform/surgery.h"

#include "transform/transform.h"
#include "transform/uses.h"

tg_var tgi_declare_input(tg_trace *trace, const char *name, tg_fact fact,
                         const tg_tensor *fallback) {
    const tg_var input = tg_input(trace, name, fact.dtype, fact.shape);
    if (!fallback || !tgi_trace_ok(trace))
        return input;
    if (!tgi_fact_admits(&fact, &fallback->info))
        tg_fail(&trace->error, TG_ERROR_SHAPE, "the default of %s must be %s, not %s", name,
                tgi_fact_name(&fact).text, tgi_view_name(&fallback->info).text);
    tgi_var_record(input)->binding = tgi_tensor_retain(fallback);
    return input;
}

void tgi_carry_paths(tg_trace *trace, const tg_graph *graph, tg_var *const *vars,
                     tgi_path_rule *rule, void *context) {
    const tgi_program *program = graph->program;
    for (const tgi_path *entry = program->paths;
         tgi_trace_ok(trace) && entry < program->paths + program->path_count; entry++) {
        const tg_tensor *tensor = graph->bindings[entry->node];
        const tg_var *state = vars && !tensor ? vars[entry->node] : NULL;
        if (tensor && !(rule && rule(context, trace, entry->path, tensor)))
            tgi_trace_add_path(trace, entry->path, tg_param(trace, tensor).outlet.node);
        else if (state && tgi_var_record(*state)->node.op == &tgi_op_state)
            tgi_trace_add_path(trace, entry->path, state->outlet.node);
    }
}

/* A pass within one graph: the whole one, or a body. */
typedef struct pass {
    tg_rewrite_rule *rule;
    void *context;
    const tg_graph *graph;
    const tg_var *captures; /* the body's inputs after its arguments */
    int argument_count;
    tg_var **vars;
    bool has_changed;
} pass;

static tgi_rewrite_rule rewrite_node;

static void rewrite_nodes(pass *self, tg_trace *trace, const tg_var *inputs) {
    const tgi_retracing retracing = {trace, self->graph, rewrite_node, self, true, inputs};
    const int count = self->graph->program->node_count;
    self->vars = tgi_trace_alloc(trace, (size_t)count, sizeof *self->vars);
    for (int i = 0; tgi_trace_ok(trace) && i < count; i++)
        tgi_retrace_node(&retracing, i, self->vars);
}

static void rewrite_body(tg_trace *trace, void *context, const tg_var *arguments, tg_var *results) {
    pass *self = context;
    const tgi_program *program = self->graph->program;
    int count = self->argument_count;
    const tgi_body outer = {NULL, self->captures, program->input_count - count};
    rewrite_nodes(self, trace, tgi_with_captures(trace, arguments, &count, &outer, 1));
    for (int i = 0; tgi_trace_ok(trace) && i < program->output_count; i++)
        results[i] = tgi_var_of(self->vars, program->outputs[i].outlet);
}

/* The bodies are traced in line, so the rule sees the outer Vars, and may use further ones. */
static bool rewrite_bodies(const pass *outer, const tg_rewrite_site *site) {
    tg_trace *trace = site->trace;
    const tg_node *node = site->node;
    const tgi_bodies old = tgi_bodies_of(node);
    tgi_body bodies[2] = {0};
    tg_attr attrs[TGI_SCAN_SEQUENCES + 1] = {0};
    bool has_changed = false;
    for (int i = 0; i < old.count; i++) {
        const tg_graph *graph = node->attrs[i].graph;
        pass inner = {outer->rule, outer->context, graph, site->inputs + old.first_capture[i],
                      old.argument_count};
        tg_fact *facts = tgi_trace_alloc(trace, (size_t)old.argument_count, sizeof *facts);
        for (int j = 0; facts && j < old.argument_count; j++)
            facts[j] = *tg_graph_fact(graph, (tg_outlet){j, 0});
        bodies[i] = tgi_trace_body(
            trace, node->op->name, rewrite_body, &inner,
            (tgi_signature){facts, old.argument_count, tg_graph_output_count(graph)});
        has_changed = has_changed || inner.has_changed;
    }
    if (!has_changed)
        return false;
    for (int i = 0; i < node->op->attr_count; i++)
        attrs[i] = i < old.count ? (tg_attr){.graph = bodies[i].graph} : node->attrs[i];
    int count = old.first_capture[0];
    const tg_var *inputs = tgi_with_captures(trace, site->inputs, &count, bodies, old.count);
    if (count || !tgi_trace_ok(trace))
        tg_apply(trace, node->op, attrs, inputs, count, site->outputs, node->output_count);
    else /* a checkpoint that now reads nothing */
        tgi_replay(trace, bodies[0].graph, NULL, site->outputs, NULL, NULL);
    return true;
}

static bool rewrite_node(void *context, tg_trace *trace, int index, const tg_var *inputs,
                         tg_var *outputs) {
    pass *self = context;
    const tg_node *node = tg_graph_node_at(self->graph, index);
    const tg_rewrite_site site = {
        trace, self->graph, index, node, inputs, outputs, (const tg_var *const *)self->vars};
    if (node->op == &tgi_op_state ||
        !(self->rule(self->context, &site) || rewrite_bodies(self, &site)))
        return false;
    for (int i = 0; i < node->output_count; i++)
        tgi_check_replacement(trace, node, &node->outputs[i].fact, outputs[i]);
    self->has_changed = true;
    return true;
}

tg_graph *tgi_rewrite_deeply(const tg_graph *graph, tg_rewrite_rule *rule, tgi_path_rule *path_rule,
                             void *context, tg_error *err) {
    const tgi_program *program = graph->program;
    tg_trace *trace = tgi_trace_new(tgi_graph_allocator(graph), program->dims, err);
    if (!trace)
        return NULL;
    for (int i = 0; i < program->guard_count; i++)
        tgi_trace_add_guard(trace, program->guards[i]);
    tg_var *inputs = tgi_new_vars(trace, program->input_count);
    for (int i = 0; inputs && i < program->input_count; i++)
        inputs[i] = tgi_declare_input(trace, program->inputs[i].name,
                                      program->nodes[i].outputs[0].fact, graph->bindings[i]);
    pass self = {rule, context, graph};
    rewrite_nodes(&self, trace, inputs);
    tgi_carry_paths(trace, graph, self.vars, path_rule, context);
    for (int i = 0; tgi_trace_ok(trace) && i < program->assignment_count; i++)
        tg_assign(self.vars[program->assignments[i].state][0],
                  tgi_var_of(self.vars, program->assignments[i].value));
    for (int i = 0; tgi_trace_ok(trace) && i < program->output_count; i++)
        tg_output(trace, program->outputs[i].name,
                  tgi_var_of(self.vars, program->outputs[i].outlet));
    return tgi_finish_like(trace, graph, err);
}

tg_graph *tg_graph_rewrite(const tg_graph *graph, tg_rewrite_rule *rule, void *context,
                           tg_error *err) {
    TGI_ENTER(err, NULL);
    if (!rule)
        tg_fail(err, TG_ERROR_ARGUMENT, "%s: rule is NULL", __func__);
    return TGI_REQUIRE(graph, err) ? tgi_rewrite_deeply(graph, rule, NULL, context, err) : NULL;
}

typedef struct replacement {
    const tg_node *node;
    tg_function *function;
    void *context;
} replacement;

static bool replace_node(void *context, const tg_rewrite_site *site) {
    const replacement *self = context;
    if (site->node == self->node)
        self->function(site->trace, self->context, site->inputs, site->outputs);
    return site->node == self->node;
}

tg_graph *tg_graph_replace(const tg_graph *graph, int node, tg_function *function, void *context,
                           tg_error *err) {
    TGI_ENTER(err, NULL);
    replacement self = {tg_graph_node_at(graph, node), function, context};
    if (!graph || !function)
        tg_fail(err, TG_ERROR_ARGUMENT, "%s: the graph or the function is NULL", __func__);
    else if (!self.node)
        tg_fail(err, TG_ERROR_NOT_FOUND, "the graph has no node %d", node);
    else if (tgi_op_is_source(self.node->op))
        tg_fail(err, TG_ERROR_ARGUMENT, "node %d is a source, %s, which cannot be replaced", node,
                self.node->op->name);
    else
        return tgi_rewrite_deeply(graph, replace_node, NULL, &self, err);
    return NULL;
}

/* Only the symbols of inputs and states can be fixed: a run binds the others by values. */
static void check_fixed(tg_trace *trace, const tg_graph *graph, const tg_symbol_size *size) {
    bool is_found = false;
    for (int i = 0; i < graph->program->node_count; i++) {
        const tg_node *node = &graph->program->nodes[i];
        if (node->op != &tgi_op_input && node->op != &tgi_op_state)
            continue;
        const tg_shape *shape = &node->outputs[0].fact.shape;
        for (int axis = 0; axis < shape->rank; axis++) {
            const char *name = tgi_dim_symbol_name(shape->dims[axis]);
            is_found = is_found || (name && !strcmp(name, size->symbol));
        }
    }
    if (!is_found)
        tg_fail(&trace->error, TG_ERROR_NOT_FOUND,
                "no input or state has an axis whose size is the symbol %s", size->symbol);
    if (size->value < 0)
        tg_fail(&trace->error, TG_ERROR_ARGUMENT, "the size %s is negative", size->symbol);
}

tg_graph *tg_graph_fix_symbols(const tg_graph *graph, const tg_symbol_size *sizes, tg_error *err) {
    TGI_ENTER(err, NULL);
    tg_trace *trace = TGI_REQUIRE(graph, err) && TGI_REQUIRE(sizes, err)
                          ? tgi_trace_new(tgi_graph_allocator(graph), NULL, err)
                          : NULL;
    if (!trace)
        return NULL;
    for (const tg_symbol_size *size = sizes; size->symbol; size++)
        check_fixed(trace, graph, size);
    tgi_carry_paths(trace, graph, NULL, NULL, NULL);
    tg_var *outputs = tgi_new_vars(trace, tg_graph_output_count(graph));
    if (outputs)
        tgi_call_fixed(trace, graph, sizes, outputs);
    for (int i = 0; outputs && i < tg_graph_output_count(graph); i++)
        tg_output(trace, tg_graph_output_at(graph, i)->name, outputs[i]);
    return tgi_finish_like(trace, graph, err);
}
