/*
 * When only the last token's logits are used, the last layer needs to work on only that row. A
 * backward sweep finds the nodes whose successors all want one slice, and those compute just that.
 */
#include "compile/passes.h"

typedef struct demand {
    int axis; /* negative, so that it survives broadcasting; 0 for the whole */
    tg_dim start, length;
} demand;

typedef struct hoister {
    const tg_graph *graph;
    demand *demands; /* by node */
} hoister;

static bool is_elementwise(const tg_node *node) {
    return tgi_elementwise_id_of(node->op) != TGI_ELEMENTWISE_COUNT;
}

static bool works_row_by_row(const tg_op *op) {
    return op == &tgi_op_project || op == &tgi_op_rms_norm || op == &tgi_op_layer_norm ||
           op == &tgi_op_softmax || op == &tgi_op_log_softmax;
}

static demand demand_on_input(const hoister *self, tg_inlet inlet) {
    const tg_node *node = &self->graph->program->nodes[inlet.node];
    const tg_shape *shape = &tg_graph_fact(self->graph, node->inputs[inlet.slot])->shape;
    if (node->op == &tgi_op_slice && node->attrs[TGI_SLICE_STEP].integer == 1) {
        const tg_dim *range = node->attrs[TGI_SLICE_RANGE].dims.dims;
        return (demand){(int)node->attrs[TGI_SLICE_AXIS].integer - shape->rank, range[0], range[1]};
    }
    const demand own = self->demands[inlet.node];
    if (!own.axis || -own.axis > shape->rank || (inlet.slot && !is_elementwise(node)))
        return (demand){0};
    const bool broadcasts =
        is_elementwise(node) && tgi_dim_is(shape->dims[shape->rank + own.axis], 1);
    return broadcasts ? (demand){0} : own;
}

static demand common_demand(const hoister *self, const tg_node *node) {
    const tg_node_output *output = &node->outputs[0];
    demand common = {0};
    for (int i = 0; i < output->successor_count; i++) {
        const demand one = demand_on_input(self, output->successors[i]);
        if (i && (one.axis != common.axis || !tg_dim_equal(one.start, common.start) ||
                  !tg_dim_equal(one.length, common.length)))
            return (demand){0};
        common = one;
    }
    if (!common.axis || (common.axis == -1 && !is_elementwise(node)))
        return (demand){0};
    /* An axis of size 1 could not be told from one that broadcasts. */
    const tg_shape *shape = &output->fact.shape;
    return tgi_dim_is(shape->dims[shape->rank + common.axis], 1) ? (demand){0} : common;
}

static bool compute_slice(void *context, tg_trace *trace, int index, const tg_var *inputs,
                          tg_var *outputs) {
    const hoister *self = context;
    const tg_node *node = &self->graph->program->nodes[index];
    if (node->op == &tgi_op_slice && self->demands[node->inputs[0].node].axis) {
        outputs[0] = inputs[0];
        return true;
    }
    if (!self->demands[index].axis)
        return false;
    tg_var sliced[4];
    for (int32_t slot = 0; slot < node->input_count; slot++) {
        const demand wanted = demand_on_input(self, (tg_inlet){index, slot});
        sliced[slot] = wanted.axis && !self->demands[node->inputs[slot].node].axis
                           ? tg_narrow(inputs[slot], wanted.axis, wanted.start, wanted.length)
                           : inputs[slot];
    }
    tgi_apply_like(trace, node, node->attrs, sliced, outputs);
    return true;
}

tg_graph *tgi_hoist_slices(const tg_graph *graph, const tgi_target *target, tg_error *err) {
    (void)target;
    const tgi_program *program = graph->program;
    const tg_allocator *allocator = tgi_graph_allocator(graph);
    bool *exported = tgi_find_exported(graph, err);
    hoister self = {graph, tgi_alloc(allocator, (size_t)program->node_count, sizeof(demand), err)};
    bool any = false;
    for (int i = program->node_count - 1; self.demands && i >= 0; i--) {
        const tg_node *node = &program->nodes[i];
        if (!exported[i] && (is_elementwise(node) || works_row_by_row(node->op)))
            self.demands[i] = common_demand(&self, node);
        any = any || self.demands[i].axis;
    }
    const tgi_rewriting rewriting = {
        .rule = compute_slice, .context = &self, .merges_equal_nodes = true};
    tg_graph *result = any            ? tgi_rewrite(graph, &rewriting, err)
                       : self.demands ? tg_graph_clone(graph)
                                      : NULL;
    tgi_free(allocator, self.demands);
    tgi_free(allocator, exported);
    return result;
}
