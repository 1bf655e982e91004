/* Turns a graph into steps. Ops that only move elements become strided views. */
#include "compile/lower.h"

static void lower_reshape(tgi_lowering *self, const tg_node *node, const tgi_value **results) {
    results[0] = tgi_emit_reshape(self->emitter, tgi_lowered(self, node->inputs[0]),
                                  &node->outputs[0].fact.shape);
}

static void lower_broadcast(tgi_lowering *self, const tg_node *node, const tgi_value **results) {
    results[0] = tgi_emit_broadcast(self->emitter, tgi_lowered(self, node->inputs[0]),
                                    &node->outputs[0].fact.shape);
}

static void lower_transpose(tgi_lowering *self, const tg_node *node, const tgi_value **results) {
    tgi_value view = *tgi_lowered(self, node->inputs[0]);
    tgi_value_transpose(&view, &node->attrs[0].dims);
    results[0] = tgi_emit_view(self->emitter, view);
}

static void lower_slice(tgi_lowering *self, const tg_node *node, const tgi_value **results) {
    tgi_value view = *tgi_lowered(self, node->inputs[0]);
    const tg_dim *range = node->attrs[TGI_SLICE_RANGE].dims.dims;
    tgi_value_slice(&view, (int)node->attrs[TGI_SLICE_AXIS].integer, range[0], range[1],
                    node->attrs[TGI_SLICE_STEP].integer);
    results[0] = tgi_emit_view(self->emitter, view);
}

/* Fills `whole`. A part that has no value is a concat too, whose own parts go straight there. */
static void place_parts(tgi_lowering *self, const tg_node *node, const tgi_value *whole) {
    const int axis = (int)node->attrs[0].integer;
    tg_dim start = tg_dim_of(0);
    for (int i = 0; i < node->input_count; i++) {
        const tgi_value *part = tgi_lowered(self, node->inputs[i]);
        const tg_dim length = tg_graph_fact(self->graph, node->inputs[i])->shape.dims[axis];
        tgi_value place = *whole;
        tgi_value_slice(&place, axis, start, length, 1);
        if (part)
            tgi_emit_copy(self->emitter, tgi_emit_view(self->emitter, place), part);
        else
            place_parts(self, &self->graph->program->nodes[node->inputs[i].node], &place);
        start = tg_dim_add(start, length);
    }
}

/* Whether only a concat reads this one, as when several axes are padded, and not too deep. */
static bool is_placed_by_reader(const tgi_lowering *self, const tg_node *node) {
    enum { MOST_NESTED = 3 };
    const tg_node *nodes = self->graph->program->nodes;
    for (int depth = 0; depth <= MOST_NESTED; depth++) {
        if (self->exported[node - nodes] || node->outputs->successor_count != 1)
            return depth;
        node = &nodes[node->outputs->successors->node];
        if (node->op != &tgi_op_concat)
            return depth;
    }
    return false;
}

static void lower_concat(tgi_lowering *self, const tg_node *node, const tgi_value **results) {
    if (is_placed_by_reader(self, node))
        return;
    results[0] =
        tgi_emit_work(self->emitter, node->outputs[0].fact.dtype, &node->outputs[0].fact.shape);
    place_parts(self, node, results[0]);
}

static void lower_barrier(tgi_lowering *self, const tg_node *node, const tgi_value **results) {
    results[0] = tgi_lowered(self, node->inputs[0]);
}

static void lower_bind_size(tgi_lowering *self, const tg_node *node, const tgi_value **results) {
    (void)results;
    if (self->graph != self->emitter->schedule->graph)
        tg_fail(self->emitter->err, TG_ERROR_UNSUPPORTED, "a subgraph cannot bind a size");
    const tgi_value *size = tgi_lowered(self, node->inputs[0]);
    tgi_emit_step(self->emitter, (tgi_step){.kind = TGI_STEP_NODE,
                                            .op = node->op,
                                            .attrs = node->attrs,
                                            .operands = &size,
                                            .operand_count = 1,
                                            .ops = node->op->name});
}

static const struct {
    const tg_op *op;
    tgi_node_lowering *lower;
} without_kernels[] = {
    {&tgi_op_reshape, lower_reshape},     {&tgi_op_broadcast, lower_broadcast},
    {&tgi_op_transpose, lower_transpose}, {&tgi_op_slice, lower_slice},
    {&tgi_op_concat, lower_concat},       {&tgi_op_barrier, lower_barrier},
    {&tgi_op_cond, tgi_lower_cond},       {&tgi_op_scan, tgi_lower_scan},
    {&tgi_op_while, tgi_lower_while},     {&tgi_op_bind_size, lower_bind_size},
};

/* Whether the node is all that reads its first input, a state, and gives that state's new value. */
static bool updates_state(const tgi_lowering *self, int index) {
    const tgi_program *program = self->graph->program;
    const int state = program->nodes[index].inputs[0].node;
    return !self->exported[state] && program->nodes[state].outputs[0].successor_count == 1 &&
           self->assigned[state] && tgi_outlet_equal(*self->assigned[state], (tg_outlet){index, 0});
}

/* A result is written so that its transpose is row-major, unless another reader would mind. */
static const tg_shape *preferred_order(const tgi_lowering *self, const tg_node_output *output,
                                       tgi_layout layout) {
    const tg_shape *order = NULL;
    for (int i = 0; layout != TGI_DENSE && i < output->successor_count; i++) {
        const tg_node *reader = &self->graph->program->nodes[output->successors[i].node];
        if (reader->op == &tgi_op_transpose && !order)
            order = &reader->attrs[0].dims;
        else if (reader->op != &tgi_op_attention_backward)
            return NULL;
    }
    return order && order->rank && order->dims[order->rank - 1].value == order->rank - 1 ? order
                                                                                         : NULL;
}

static void lower_with_kernel(tgi_lowering *self, int index) {
    tgi_emitter *emitter = self->emitter;
    const tg_node *node = &self->graph->program->nodes[index];
    const tgi_kernel *kernel = tgi_graph_kernel(self->graph, emitter->target, node);
    kernel = kernel ? kernel : &tgi_reference_kernel;
    const tgi_value **operands =
        tgi_emit_alloc(emitter, (size_t)node->input_count, sizeof *operands);
    const tgi_value **results = self->values[index];
    if (!operands)
        return;
    for (int i = 0; i < node->input_count; i++) {
        operands[i] = tgi_lowered(self, node->inputs[i]);
        if (i == 0 && kernel->in_place)
            results[0] = operands[0] =
                updates_state(self, index) ? operands[0] : tgi_emit_clone(emitter, operands[0]);
        else
            operands[i] = tgi_emit_with_layout(emitter, operands[i], tgi_operand_layout(kernel, i));
    }
    if (kernel->in_place && !emitter->err->code &&
        tgi_buffer_of(emitter->schedule, results[0])->kind == TGI_BUFFER_STATE)
        emitter->schedule->states.items[tgi_buffer_of(emitter->schedule, results[0])->port]
            .changes_early = true;
    for (int i = kernel->in_place; i < node->output_count; i++) {
        const tg_node_output *output = &node->outputs[i];
        results[i] = tgi_emit_buffer(emitter, (tgi_buffer){.kind = TGI_BUFFER_WORK},
                                     output->fact.dtype, &output->fact.shape,
                                     preferred_order(self, output, kernel->result_layout));
    }
    tgi_emit_step(emitter, (tgi_step){.kind = TGI_STEP_NODE,
                                      .op = node->op,
                                      .attrs = node->attrs,
                                      .operands = operands,
                                      .operand_count = node->input_count,
                                      .results = results,
                                      .result_count = node->output_count,
                                      .kernel = kernel,
                                      .ops = node->op->name});
}

static void lower_node(tgi_lowering *self, int index) {
    const tg_node *node = &self->graph->program->nodes[index];
    const tgi_group *group = self->groups[index];
    self->emitter->name = node->name;
    if (group) {
        if (group->root == index)
            tgi_lower_group(self, group);
        return;
    }
    for (size_t i = 0; i < TGI_COUNT(without_kernels); i++) {
        if (without_kernels[i].op == node->op &&
            !(self->emitter->target->reference && node->op->kernel)) {
            without_kernels[i].lower(self, node, self->values[index]);
            return;
        }
    }
    lower_with_kernel(self, index);
}

static const tgi_value *lower_tensor(tgi_emitter *emitter, const tg_graph *graph, int index) {
    tgi_schedule *schedule = emitter->schedule;
    const tg_fact *fact = &graph->program->nodes[index].outputs[0].fact;
    const tg_tensor *tensor = fact->constant ? fact->constant : graph->bindings[index];
    if (tensor && !tensor->is_mutable)
        return tgi_emit_buffer(emitter, (tgi_buffer){.kind = TGI_BUFFER_CONSTANT, .tensor = tensor},
                               fact->dtype, &fact->shape, NULL);
    const tgi_buffer buffer = {.kind = TGI_BUFFER_STATE, .port = (int)schedule->states.count};
    const tgi_state state = {index,
                             tgi_emit_buffer(emitter, buffer, fact->dtype, &fact->shape, NULL)};
    (void)TGI_PUSH(&schedule->pool.allocator, &schedule->states, state, emitter->err);
    return state.value;
}

/* An output has a buffer to itself, so that the caller can supply it. */
static const tgi_value *export_output(tgi_emitter *emitter, const tgi_value *value, int port) {
    if (tgi_buffer_of(emitter->schedule, value)->kind != TGI_BUFFER_WORK ||
        !tgi_fills_buffer(emitter->schedule, value))
        value = tgi_emit_clone(emitter, value);
    if (!emitter->err->code) {
        tgi_buffer_of(emitter->schedule, value)->kind = TGI_BUFFER_OUTPUT;
        tgi_buffer_of(emitter->schedule, value)->port = port;
    }
    return value;
}

/* New values are complete, and in memory of the plan's own, before the first state changes. */
static void lower_results(tgi_lowering *self) {
    tgi_emitter *emitter = self->emitter;
    tgi_schedule *schedule = emitter->schedule;
    const tgi_program *program = self->graph->program;
    const tgi_value **sources =
        tgi_emit_alloc(emitter, (size_t)program->assignment_count, sizeof *sources);
    for (int i = 0; !emitter->err->code && i < program->output_count; i++) {
        emitter->name = program->outputs[i].name;
        schedule->outputs[i] = export_output(emitter, schedule->outputs[i], i);
    }
    for (int i = 0; !emitter->err->code && i < program->assignment_count; i++) {
        const tgi_value *state = self->values[program->assignments[i].state][0];
        const tgi_value *value = tgi_lowered(self, program->assignments[i].value);
        const tgi_buffer_kind kind = tgi_buffer_of(emitter->schedule, value)->kind;
        schedule->states.items[tgi_buffer_of(emitter->schedule, state)->port].is_written = true;
        emitter->name = program->assignments[i].name;
        if (value != state)
            sources[i] = kind == TGI_BUFFER_STATE || kind == TGI_BUFFER_INPUT
                             ? tgi_emit_clone(emitter, value)
                             : value;
    }
    schedule->first_commit = schedule->steps.count;
    for (int i = 0; !emitter->err->code && i < program->assignment_count; i++) {
        emitter->name = program->assignments[i].name;
        if (sources[i])
            tgi_emit_copy(emitter, self->values[program->assignments[i].state][0], sources[i]);
    }
}

static void lower_nodes(tgi_lowering *self, tgi_pool *pool, const tgi_value *const *inputs,
                        const tgi_value **outputs) {
    tg_error *err = self->emitter->err;
    const tgi_program *program = self->graph->program;
    self->assigned = tgi_pool_alloc(pool, (size_t)program->node_count, sizeof *self->assigned, err);
    for (int i = 0; self->assigned && i < program->assignment_count; i++)
        self->assigned[program->assignments[i].state] = &program->assignments[i].value;
    self->values = tgi_pool_alloc(pool, (size_t)program->node_count, sizeof *self->values, err);
    for (int i = 0; !err->code && i < program->node_count; i++) {
        const tg_node *node = &program->nodes[i];
        self->values[i] =
            tgi_pool_alloc(pool, (size_t)node->output_count, sizeof(tgi_value *), err);
        /* Inputs are the first nodes. */
        if (self->values[i] && tgi_op_is_source(node->op))
            self->values[i][0] =
                node->op == &tgi_op_input ? inputs[i] : lower_tensor(self->emitter, self->graph, i);
    }
    for (int i = 0; !err->code && i < program->node_count; i++)
        if (!tgi_op_is_source(program->nodes[i].op))
            lower_node(self, i);
    for (int i = 0; !err->code && i < program->output_count; i++)
        outputs[i] = tgi_lowered(self, program->outputs[i].outlet);
    if (!err->code && self->graph == self->emitter->schedule->graph)
        lower_results(self);
}

void tgi_lower_graph(tgi_emitter *emitter, const tg_graph *graph, const tgi_value *const *inputs,
                     const tgi_value **outputs) {
    tgi_pool pool = {.allocator = *tgi_graph_allocator(graph)};
    bool *exported = tgi_find_exported(graph, emitter->err);
    tgi_lowering self = {emitter, graph, exported,
                         tgi_find_groups(graph, emitter->target, exported, &pool, emitter->err)};
    if (self.groups)
        lower_nodes(&self, &pool, inputs, outputs);
    tgi_free(&pool.allocator, exported);
    tgi_pool_clear(&pool);
}

bool tgi_lower(tgi_schedule *schedule, const tgi_target *target, tg_error *err) {
    tgi_emitter emitter = {schedule, target, err, ""};
    const tg_graph *graph = schedule->graph;
    const tgi_program *program = graph->program;
    schedule->inputs = tgi_emit_alloc(&emitter, (size_t)program->input_count, sizeof(tgi_value *));
    schedule->outputs =
        tgi_emit_alloc(&emitter, (size_t)program->output_count, sizeof(tgi_value *));
    if (!schedule->outputs)
        return false;
    for (int i = 0; i < program->input_count; i++) {
        const tg_fact *fact = &program->nodes[i].outputs[0].fact;
        const tgi_buffer buffer = {
            .kind = TGI_BUFFER_INPUT, .port = i, .tensor = graph->bindings[i]};
        schedule->inputs[i] = tgi_emit_buffer(&emitter, buffer, fact->dtype, &fact->shape, NULL);
    }
    tgi_lower_graph(&emitter, graph, schedule->inputs, schedule->outputs);
    return !err->code;
}
