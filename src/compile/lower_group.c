/* Turns fused groups into map steps and project steps. */
#include "compile/lower.h"

enum { MAX_OPERANDS = 1 + TGI_MAX_PROJECTIONS * (TGI_MAX_FORMULA_INPUTS + 2 * TGI_MAX_PRODUCTS) };

/* Looking through all the readers of x for each of them would take quadratic time. */
enum { NEARBY_READERS = 32 };

static const tg_node *node_at(const tgi_lowering *self, int index) {
    return &self->graph->program->nodes[index];
}

static const tg_fact *result_of(const tgi_lowering *self, const tgi_group *group) {
    return &node_at(self, group->root)->outputs[0].fact;
}

static void write_ops(const tgi_lowering *self, const tgi_group *group, tgi_writer *writer) {
    for (int i = 0; i < group->product_count + group->member_count; i++) {
        const int node = i < group->product_count
                             ? group->inputs[i].node
                             : group->members[group->product_count + group->member_count - 1 - i];
        tgi_write(writer, "%s%s", i ? "+" : "", node_at(self, node)->op->name);
    }
}

static void emit_named(tgi_lowering *self, tgi_step step, const char *ops) {
    step.ops = tgi_pool_string(&self->emitter->schedule->pool, ops, self->emitter->err);
    tgi_emit_step(self->emitter, step);
}

static void lower_map(tgi_lowering *self, const tgi_group *group) {
    tgi_emitter *emitter = self->emitter;
    const tg_fact *fact = result_of(self, group);
    tgi_formula *formula = tgi_emit_alloc(emitter, 1, sizeof *formula);
    if (!formula)
        return;
    tgi_group_formula(self->graph, group, formula);
    const tgi_value *operands[TGI_MAX_FORMULA_INPUTS];
    for (int i = 0; i < group->input_count; i++)
        operands[i] =
            tgi_emit_broadcast(emitter, tgi_lowered(self, group->inputs[i]), &fact->shape);
    self->values[group->root][0] = tgi_emit_work(emitter, fact->dtype, &fact->shape);
    char ops[256];
    tgi_writer writer = tgi_writer_on(ops, sizeof ops);
    write_ops(self, group, &writer);
    emit_named(self,
               (tgi_step){.kind = TGI_STEP_MAP,
                          .formula = formula,
                          .operands = operands,
                          .operand_count = group->input_count,
                          .results = self->values[group->root],
                          .result_count = 1,
                          .kernel = emitter->target->device->backend->map},
               ops);
}

static const tgi_value *as_matrix(tgi_emitter *emitter, const tgi_value *value) {
    if (emitter->err->code)
        return value;
    tg_shape leading = value->shape;
    leading.rank--;
    const tg_shape matrix = TG_SHAPE(tg_shape_count(leading), value->shape.dims[leading.rank]);
    return tgi_emit_reshape(emitter, value, &matrix);
}

static const tgi_value *as_extra(tgi_emitter *emitter, const tgi_value *value,
                                 const tg_shape *shape) {
    const tgi_value *matrix = as_matrix(emitter, tgi_emit_broadcast(emitter, value, shape));
    return tgi_dim_is(matrix->strides[1], 0) || tgi_dim_is(matrix->strides[1], 1)
               ? matrix
               : tgi_emit_clone(emitter, matrix);
}

static void add_projection(tgi_lowering *self, const tgi_group *group, tgi_step *step,
                           tgi_projection *projection) {
    tgi_emitter *emitter = self->emitter;
    const tg_fact *fact = result_of(self, group);
    tgi_group_formula(self->graph, group, &projection->formula);
    projection->product_count = group->product_count;
    for (int i = 0; i < group->product_count; i++) {
        const tg_node *node = node_at(self, group->inputs[i].node);
        projection->products[i] = (tgi_product){tgi_weight_quant(node->attrs), step->operand_count};
        for (int slot = 1; slot < node->input_count; slot++, step->operand_count++)
            step->operands[step->operand_count] =
                tgi_emit_with_layout(emitter, tgi_lowered(self, node->inputs[slot]),
                                     projection->products[i].quant.bits
                                         ? TGI_DENSE
                                         : tgi_operand_layout(step->kernel, step->operand_count));
    }
    projection->first_extra = step->operand_count;
    for (int i = group->product_count; i < group->input_count; i++)
        step->operands[step->operand_count++] =
            as_extra(emitter, tgi_lowered(self, group->inputs[i]), &fact->shape);
    self->values[group->root][0] = tgi_emit_work(emitter, fact->dtype, &fact->shape);
    step->results[step->result_count++] = as_matrix(emitter, self->values[group->root][0]);
}

static bool is_ready(const tgi_lowering *self, const tgi_group *group) {
    bool ready = !self->values[group->root][0];
    for (int i = 0; ready && i < group->product_count; i++) {
        const tg_node *node = node_at(self, group->inputs[i].node);
        for (int slot = 1; ready && slot < node->input_count; slot++)
            ready = tgi_lowered(self, node->inputs[slot]);
    }
    for (int i = group->product_count; ready && i < group->input_count; i++)
        ready = tgi_lowered(self, group->inputs[i]);
    return ready;
}

/* The place of `node` among the successors. */
static int find_reader(const tg_node_output *output, int node) {
    int low = 0;
    for (int high = output->successor_count - 1; low < high;) {
        const int middle = low + (high - low) / 2;
        if (output->successors[middle].node < node)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/*
 * Adds to `groups[0]` others of the same x, and gives the count. All are chosen before any is
 * lowered, since a step's projections run side by side and cannot read each other's results.
 */
static int gather_groups(const tgi_lowering *self, tg_outlet x, const tgi_group **groups) {
    const tg_node_output *shared = &node_at(self, x.node)->outputs[x.slot];
    const int place = find_reader(shared, groups[0]->inputs[0].node);
    const int64_t end = tgi_min(shared->successor_count, (int64_t)place + NEARBY_READERS);
    int count = 1;
    for (int64_t i = tgi_max(0, place - NEARBY_READERS); i < end && count < TGI_MAX_PROJECTIONS;
         i++) {
        const tg_inlet reader = shared->successors[i];
        const tgi_group *group = self->groups[reader.node];
        if (!reader.slot && group && group != groups[0] &&
            group->project_kernel == groups[0]->project_kernel &&
            group->inputs[0].node == reader.node && is_ready(self, group))
            groups[count++] = group;
    }
    return count;
}

static void lower_projections(tgi_lowering *self, const tgi_group *first) {
    tgi_emitter *emitter = self->emitter;
    const tg_node *product = node_at(self, first->inputs[0].node);
    const tg_outlet x = product->inputs[0];
    tgi_projection *projections = tgi_emit_alloc(emitter, TGI_MAX_PROJECTIONS, sizeof *projections);
    if (!projections)
        return;
    emitter->name = product->name;
    const tgi_value *operands[MAX_OPERANDS];
    const tgi_value *results[TGI_MAX_PROJECTIONS];
    tgi_step step = {.kind = TGI_STEP_PROJECT,
                     .projections = projections,
                     .operands = operands,
                     .operand_count = 1,
                     .results = results,
                     .kernel = first->project_kernel};
    operands[0] = tgi_emit_with_layout(emitter, as_matrix(emitter, tgi_lowered(self, x)),
                                       tgi_operand_layout(step.kernel, 0));
    char ops[256];
    tgi_writer writer = tgi_writer_on(ops, sizeof ops);
    const tgi_group *groups[TGI_MAX_PROJECTIONS] = {first};
    const int count = gather_groups(self, x, groups);
    for (int i = 0; i < count; i++) {
        add_projection(self, groups[i], &step, &projections[i]);
        tgi_write(&writer, "%s", i ? ", " : "");
        write_ops(self, groups[i], &writer);
    }
    emit_named(self, step, ops);
}

/* Whether the group is one cast, which the kernel of its only reader can do on the way. */
static bool is_cast_by_reader(const tgi_lowering *self, const tgi_group *group) {
    const tg_node *nodes = self->graph->program->nodes, *cast = &nodes[group->root];
    if (group->member_count != 1 || cast->op != tgi_elementwise_op(TGI_CAST) ||
        self->exported[group->root] || cast->outputs[0].successor_count != 1)
        return false;
    const tg_inlet reader = cast->outputs[0].successors[0];
    const tgi_kernel *kernel =
        self->groups[reader.node]
            ? NULL
            : tgi_graph_kernel(self->graph, self->emitter->target, &nodes[reader.node]);
    if (!kernel || reader.slot >= 64)
        return false;
    const tg_dtype to = cast->outputs[0].fact.dtype;
    if (kernel->casts_first && !reader.slot)
        return to != TG_F16 && to != TG_BF16;
    return kernel->cast_operands >> reader.slot & 1 &&
           tgi_lowered(self, cast->inputs[0])->dtype == TG_F32;
}

void tgi_lower_group(tgi_lowering *self, const tgi_group *group) {
    if (self->values[group->root][0])
        return;
    if (group->product_count)
        lower_projections(self, group);
    else if (is_cast_by_reader(self, group))
        self->values[group->root][0] = tgi_lowered(self, group->inputs[0]);
    else
        lower_map(self, group);
}
