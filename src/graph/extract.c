/*
 * Makes a graph of part of a trace. Nodes are numbered in the order that a depth-first walk from
 * the roots finishes them, so the numbers do not depend on the order of tracing.
 */
#include "graph/trace.h"

#include <stdlib.h>

typedef struct frame {
    int32_t node;
    int next_input;
} frame;

typedef struct extractor {
    tg_trace *trace;
    const tgi_extraction *wanted;
    tg_error *err;
    TGI_ARRAY(frame) stack;
    tgi_records order;
    tgi_table capture_table;
    int capture_count; /* captures become the first nodes */
    tgi_program *program;
} extractor;

static tgi_record *record_at(const extractor *self, int32_t node) {
    return self->trace->records.items[node];
}

static bool is_captured(const extractor *self, tg_outlet outlet) {
    const tg_op *op = record_at(self, outlet.node)->node.op;
    /* An outer constant is captured too, since a gradient may be asked for it. */
    return self->wanted->captures &&
           (outlet.node < self->wanted->first || (tgi_op_is_source(op) && op != &tgi_op_constant));
}

static int capture(extractor *self, tg_outlet outlet) {
    tgi_outlets *captures = self->wanted->captures;
    const uint64_t hash = tgi_hash_bytes(0, &outlet, sizeof outlet);
    for (size_t probe = 0, i = 0; tgi_table_next(&self->capture_table, hash, &probe, &i);)
        if (tgi_outlet_equal(captures->items[i], outlet))
            return (int)i;
    const tg_allocator *allocator = &self->trace->allocator;
    if (TGI_PUSH(allocator, captures, outlet, self->err))
        tgi_table_add(&self->capture_table, allocator, hash, captures->count - 1, self->err);
    return self->capture_count++;
}

/* A body's arguments are its first inputs, whether or not it reads them. */
static void capture_arguments(extractor *self) {
    tgi_outlets *captures = self->wanted->captures;
    const size_t count = captures->count;
    captures->count = 0;
    for (size_t i = 0; i < count; i++)
        capture(self, captures->items[i]);
}

static void reach(extractor *self, tg_outlet outlet) {
    tgi_record *record = record_at(self, outlet.node);
    if (is_captured(self, outlet)) {
        capture(self, outlet);
    } else if (record->visit != self->trace->visits &&
               (self->wanted->captures || outlet.node >= self->wanted->first)) {
        record->visit = self->trace->visits;
        (void)TGI_PUSH(&self->trace->allocator, &self->stack, ((frame){outlet.node, 0}), self->err);
    }
}

static void walk_from(extractor *self, tg_outlet root) {
    reach(self, root);
    while (self->stack.count && !self->err->code) {
        frame *top = &self->stack.items[self->stack.count - 1];
        tgi_record *record = record_at(self, top->node);
        if (top->next_input < record->node.input_count) {
            reach(self, record->node.inputs[top->next_input++]);
            continue;
        }
        self->stack.count--;
        record->number = (int)self->order.count;
        (void)TGI_PUSH(&self->trace->allocator, &self->order, record, self->err);
    }
}

static int compare_assignments(const void *a, const void *b) {
    const tgi_assignment *left = a;
    const tgi_assignment *right = b;
    const int order = strcmp(left->name, right->name);
    return order ? order : left->turn - right->turn;
}

/* Outputs come last, so that adding one renumbers nothing. */
static void walk(extractor *self) {
    tg_trace *trace = self->trace;
    const tgi_extraction *wanted = self->wanted;
    tgi_program *program = self->program;
    trace->visits++;
    for (size_t i = 0; wanted->whole && i < trace->inputs.count; i++)
        walk_from(self, trace->inputs.items[i].outlet);
    if (wanted->whole || wanted->captures)
        for (int32_t node = wanted->first; (size_t)node < trace->records.count; node++)
            if (!record_at(self, node)->in_body && tgi_node_is_effect(&record_at(self, node)->node))
                walk_from(self, (tg_outlet){node, 0});
    for (int i = 0; i < program->assignment_count; i++) {
        walk_from(self, (tg_outlet){program->assignments[i].state, 0});
        walk_from(self, program->assignments[i].value);
    }
    for (int i = 0; i < wanted->output_count; i++)
        walk_from(self, wanted->outputs[i].outlet);
}

static tg_outlet renumber(extractor *self, tg_outlet outlet) {
    if (is_captured(self, outlet))
        return (tg_outlet){capture(self, outlet), 0};
    return (tg_outlet){self->capture_count + record_at(self, outlet.node)->number, outlet.slot};
}

static void add_node(extractor *self, const tg_node *node) {
    tgi_program *program = self->program;
    if (node->op == &tgi_op_argument)
        tg_fail(self->err, TG_ERROR_ARGUMENT,
                "a Var of the function given to %s is used outside it", node->name);
    tg_node *copy = &program->nodes[program->node_count];
    tg_outlet *inputs =
        tgi_pool_alloc(&program->pool, (size_t)node->input_count, sizeof *inputs, self->err);
    if (!inputs || !tgi_node_copy(&program->pool, node, copy, self->err))
        return;
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = renumber(self, node->inputs[i]);
    copy->inputs = inputs;
    tgi_node_retain(copy);
    if (node->op == &tgi_op_input)
        program->inputs[program->input_count++] = (tg_port){copy->name, {program->node_count, 0}};
    program->node_count++;
    program->has_effects = program->has_effects || tgi_node_is_effect(copy);
    for (int i = 0; i < copy->op->attr_count; i++)
        if (copy->op->attrs[i].type == TG_ATTR_GRAPH)
            program->nesting =
                (int)tgi_max(program->nesting, copy->attrs[i].graph->program->nesting + 1);
}

static void add_nodes(extractor *self) {
    tgi_program *program = self->program;
    const size_t captures = (size_t)self->capture_count;
    program->nodes =
        tgi_pool_alloc(&program->pool, captures + self->order.count, sizeof(tg_node), self->err);
    const size_t input_count = self->wanted->captures ? captures : self->trace->inputs.count;
    program->inputs = tgi_pool_alloc(&program->pool, input_count, sizeof(tg_port), self->err);
    for (size_t i = 0; self->wanted->captures && i < captures && !self->err->code; i++) {
        const tg_outlet outlet = self->wanted->captures->items[i];
        const tg_fact *fact = &record_at(self, outlet.node)->node.outputs[outlet.slot].fact;
        /* Not its value: the body may be given another constant, and does not hold this one. */
        const tg_node_output output = {{fact->dtype, fact->shape, .batched = fact->batched}};
        char name[32];
        snprintf(name, sizeof name, "%zu", i);
        add_node(
            self,
            &(tg_node){.op = &tgi_op_input, .name = name, .outputs = &output, .output_count = 1});
    }
    for (size_t i = 0; i < self->order.count && !self->err->code; i++)
        add_node(self, &self->order.items[i]->node);
}

static tg_node_output *output_at(const tgi_program *program, tg_outlet outlet) {
    return (tg_node_output *)&program->nodes[outlet.node].outputs[outlet.slot];
}

static void link_successors(tgi_program *program, tg_error *err) {
    size_t edges = 0;
    for (const tg_node *node = program->nodes; node < program->nodes + program->node_count; node++)
        for (int slot = 0; slot < node->input_count; slot++, edges++)
            output_at(program, node->inputs[slot])->successor_count++;
    tg_inlet *next = tgi_pool_alloc(&program->pool, edges, sizeof *next, err);
    for (int32_t node = 0; next && node < program->node_count; node++) {
        for (int32_t slot = 0; slot < program->nodes[node].output_count; slot++) {
            tg_node_output *output = output_at(program, (tg_outlet){node, slot});
            output->successors = next;
            next += output->successor_count;
            output->successor_count = 0;
        }
        for (int32_t slot = 0; slot < program->nodes[node].input_count; slot++) {
            tg_node_output *output = output_at(program, program->nodes[node].inputs[slot]);
            ((tg_inlet *)output->successors)[output->successor_count++] = (tg_inlet){node, slot};
        }
    }
}

/* Takes the trace's assignments, still with its node numbers, and its guards. */
static void add_whole_trace_parts(extractor *self) {
    const tg_trace *trace = self->trace;
    tgi_program *program = self->program;
    program->assignments =
        tgi_pool_copy(&program->pool, trace->assignments.items, trace->assignments.count,
                      sizeof(tgi_assignment), self->err);
    program->guards = tgi_pool_copy(&program->pool, trace->guards.items, trace->guards.count,
                                    sizeof(tgi_guard), self->err);
    if (!program->guards)
        return;
    program->assignment_count = (int)trace->assignments.count;
    program->guard_count = (int)trace->guards.count;
    for (int i = 0; i < program->assignment_count; i++)
        program->assignments[i].name = record_at(self, program->assignments[i].state)->node.name;
    for (int i = 0; i < program->guard_count; i++)
        program->guards[i].origin =
            tgi_pool_string(&program->pool, program->guards[i].origin, self->err);
    qsort(program->assignments, trace->assignments.count, sizeof(tgi_assignment),
          compare_assignments);
    qsort(program->guards, trace->guards.count, sizeof(tgi_guard), tgi_guard_compare);
}

static void add_names(extractor *self) {
    const tg_trace *trace = self->trace;
    tgi_program *program = self->program;
    const size_t path_count = self->wanted->captures ? 0 : trace->paths.count;
    program->paths = tgi_pool_alloc(&program->pool, path_count, sizeof(tgi_path), self->err);
    program->unread_paths = tgi_pool_alloc(&program->pool, path_count, sizeof(char *), self->err);
    program->outputs = tgi_pool_alloc(&program->pool, (size_t)self->wanted->output_count,
                                      sizeof(tg_port), self->err);
    if (!program->outputs)
        return;
    for (const tg_port *port = self->wanted->outputs;
         program->output_count < self->wanted->output_count; port++)
        program->outputs[program->output_count++] = (tg_port){
            tgi_pool_string(&program->pool, port->name, self->err), renumber(self, port->outlet)};
    for (size_t i = 0; i < path_count; i++) {
        const tgi_record *record = record_at(self, trace->paths.items[i].node);
        const char *path = tgi_pool_string(&program->pool, trace->paths.items[i].path, self->err);
        if (record->visit == trace->visits)
            program->paths[program->path_count++] = (tgi_path){path, record->number};
        else
            program->unread_paths[program->unread_count++] = path;
    }
    for (int i = 0; i < program->assignment_count; i++) {
        tgi_assignment *assignment = &program->assignments[i];
        assignment->state = record_at(self, assignment->state)->number;
        assignment->name = program->nodes[assignment->state].name;
        assignment->value = renumber(self, assignment->value);
    }
}

tg_graph *tgi_trace_extract(tg_trace *trace, const tgi_extraction *extraction, tg_error *err) {
    tgi_pool pool = {.allocator = trace->allocator};
    tgi_program *program = tgi_pool_alloc(&pool, 1, sizeof *program, err);
    if (!program)
        return NULL;
    *program = (tgi_program){.references = 1, .pool = pool, .dims = tgi_dims_retain(trace->dims)};
    extractor self = {.trace = trace, .wanted = extraction, .err = err, .program = program};
    if (extraction->whole)
        add_whole_trace_parts(&self);
    if (extraction->captures)
        capture_arguments(&self);
    walk(&self);
    add_nodes(&self);
    add_names(&self);
    if (!err->code)
        link_successors(program, err);
    if (!err->code)
        program->fingerprint = tgi_program_fingerprint(program);

    tg_graph *graph = tgi_graph_new(program, err);
    for (size_t i = 0; graph && i < self.order.count; i++)
        graph->bindings[(size_t)self.capture_count + i] =
            tgi_tensor_retain(self.order.items[i]->binding);
    tgi_free(&trace->allocator, self.stack.items);
    tgi_free(&trace->allocator, self.order.items);
    tgi_table_free(&self.capture_table, &trace->allocator);
    return graph;
}

tgi_records tgi_trace_order(tg_trace *trace, const tg_var *roots, int count, int first) {
    extractor self = {
        .trace = trace, .wanted = &(tgi_extraction){.first = first}, .err = &trace->error};
    trace->visits++;
    for (int i = 0; i < count; i++)
        walk_from(&self, roots[i].outlet);
    tgi_free(&trace->allocator, self.stack.items);
    return self.order;
}
