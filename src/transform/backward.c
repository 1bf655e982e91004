/*
 * Reverse mode. It walks the nodes in a graph's canonical order, so that cotangents add up alike
 * whatever order the C compiler traced them in.
 */
#include "transform/transform.h"

/* The cotangents of slices that follow each other along one axis, and so need no adding up. */
typedef struct piece {
    tg_var cotangent;
    int axis;
    int64_t start, end;
    struct piece *next;
} piece;

enum { MAX_PIECES = 256 };

typedef struct adjoint {
    bool is_active; /* the outlet is a float that depends on an input */
    tg_var cotangent;
    piece *pieces; /* which it still lacks */
} adjoint;

typedef struct sweep {
    tg_trace *trace;
    tgi_pool pool;
    int first, end;     /* the nodes that can be active */
    adjoint **adjoints; /* by node from `first`, then slot; NULL for a node that is not active */
} sweep;

static adjoint *active_at(const sweep *self, tg_outlet outlet) {
    adjoint *slots = outlet.node >= self->first && outlet.node < self->end
                         ? self->adjoints[outlet.node - self->first]
                         : NULL;
    return slots && slots[outlet.slot].is_active ? &slots[outlet.slot] : NULL;
}

static void activate(sweep *self, tg_outlet outlet) {
    const tg_node *node = &self->trace->records.items[outlet.node]->node;
    if (outlet.node >= self->end || !tg_dtype_is_float(node->outputs[outlet.slot].fact.dtype))
        return;
    adjoint **slots = &self->adjoints[outlet.node - self->first];
    if (!*slots)
        *slots = tgi_pool_alloc(&self->pool, (size_t)node->output_count, sizeof **slots,
                                &self->trace->error);
    if (*slots)
        (*slots)[outlet.slot].is_active = true;
}

/* A barrier's further inputs only say when it runs. */
int tgi_sloped_inputs(const tg_node *node) {
    return node->op == &tgi_op_stop_gradient ? 0
           : node->op == &tgi_op_barrier     ? 1
                                             : node->input_count;
}

tg_var tgi_add_gradients(tg_var a, tg_var b) {
    return tg_is_none(a) ? b : tg_is_none(b) ? a : tg_add(a, b);
}

tg_var tgi_or_zeros(tg_var gradient, tg_var x) {
    return tg_is_none(gradient) ? tgi_zeros_like(x) : gradient;
}

static bool reads_active(const sweep *self, const tg_node *node) {
    for (int i = 0; i < tgi_sloped_inputs(node); i++)
        if (active_at(self, node->inputs[i]))
            return true;
    return false;
}

/* Undoes the broadcasting and the cast that a rule may have left in a gradient. */
static tg_var fit_to(tg_var gradient, const tg_fact *fact) {
    const tg_shape given = tg_var_shape(gradient);
    const int added = given.rank - fact->shape.rank;
    tg_axes axes = {.keep = true};
    for (int axis = 0; axis < given.rank; axis++)
        if ((axis < added || tgi_dim_is(fact->shape.dims[axis - added], 1)) &&
            !tgi_dim_is(given.dims[axis], 1))
            axes.axes[axes.count++] = axis;
    gradient = tg_sum(gradient, axes);
    const tg_shape summed = tg_var_shape(gradient);
    if (added > 0 && summed.rank)
        gradient = tg_reshape(gradient, tg_shape_of(fact->shape.rank, summed.dims + added));
    return tgi_fit("grad", "a gradient", tg_cast(gradient, fact->dtype), fact->shape);
}

static void accumulate(const sweep *self, tg_outlet outlet, tg_var gradient) {
    adjoint *own = active_at(self, outlet);
    if (!own || tg_is_none(gradient) || !tgi_check_operands(self->trace, "grad", &gradient, 1))
        return;
    gradient = fit_to(gradient, tgi_var_fact(tgi_var_at(self->trace, outlet)));
    own->cotangent = tgi_add_gradients(own->cotangent, gradient);
}

static tg_var zeros_along(tg_var like, int axis, tg_dim length) {
    tg_shape shape = tg_var_shape(like);
    shape.dims[axis] = length;
    return tg_full(like.trace, tg_var_dtype(like), shape, 0);
}

/* Adds the outlet's pieces to its cotangent, as one array. */
static void join_pieces(sweep *self, tg_outlet outlet) {
    adjoint *own = active_at(self, outlet);
    if (!own || !own->pieces)
        return;
    const tg_var whole = tgi_var_at(self->trace, outlet);
    const int axis = own->pieces->axis;
    size_t room = 1;
    for (const piece *at = own->pieces; at; at = at->next)
        room += 2;
    tg_var *parts = tgi_pool_alloc(&self->pool, room, sizeof *parts, &self->trace->error);
    if (!parts)
        return;
    int count = 0;
    int64_t end = 0;
    for (; own->pieces; end = own->pieces->end, own->pieces = own->pieces->next) {
        if (own->pieces->start > end)
            parts[count++] = zeros_along(whole, axis, tg_dim_of(own->pieces->start - end));
        parts[count++] = own->pieces->cotangent;
    }
    const tg_dim rest = tg_dim_sub(tg_var_dim(whole, axis), tg_dim_of(end));
    if (!tgi_dim_is(rest, 0))
        parts[count++] = zeros_along(whole, axis, rest);
    accumulate(self, outlet, tg_concat(parts, count, axis));
}

/* Takes the place of a slice's rule, which pads. False unless its range is known and unbroken. */
static bool add_piece(sweep *self, const tg_node *slice, tg_var cotangent) {
    const tg_dim *range = slice->attrs[TGI_SLICE_RANGE].dims.dims;
    if (slice->attrs[TGI_SLICE_STEP].integer != 1 || !tg_dim_is_known(range[0]) ||
        !tg_dim_is_known(range[1]) || !range[1].value)
        return false;
    piece added = {cotangent, (int)slice->attrs[TGI_SLICE_AXIS].integer, range[0].value,
                   range[0].value + range[1].value};
    adjoint *own = active_at(self, slice->inputs[0]);
    piece **link = &own->pieces;
    int passed = 0;
    for (; *link && (*link)->end <= added.start; link = &(*link)->next)
        passed++;
    if (passed >= MAX_PIECES || (own->pieces && own->pieces->axis != added.axis) ||
        (*link && (*link)->start < added.end)) {
        join_pieces(self, slice->inputs[0]);
        link = &own->pieces;
    }
    added.next = *link;
    *link = tgi_pool_copy(&self->pool, &added, 1, sizeof added, &self->trace->error);
    return true;
}

static void apply_rule(tg_trace *trace, const tg_node *node, const tg_backward *backward) {
    if (node->op->gradient && node->op->gradient(backward))
        return;
    if (!node->op->decompose) {
        tg_trace_fail(trace, TG_ERROR_UNSUPPORTED, node->op->name, "it has no gradient");
        return;
    }
    const tgi_application decomposition = {tgi_run_decomposition, (void *)node, backward->inputs,
                                           node->input_count, node->output_count};
    tgi_pull_back_through(trace, decomposition, backward->wanted, backward->cotangents,
                          backward->gradients);
}

/* Inside a function, the zeros of an unused result could meet an infinite slope and give NaN. */
static bool needs_every_cotangent(const tg_op *op) {
    return op->gradient && !(op->flags & TGI_OP_CONTROL) && op != &tgi_op_checkpoint;
}

static void visit(sweep *self, const tgi_record *record) {
    tg_trace *trace = self->trace;
    const tg_node *node = &record->node;
    const adjoint *own = self->adjoints[record->index - self->first];
    bool has_cotangent = false;
    for (int32_t i = 0; own && i < node->output_count; i++) {
        join_pieces(self, (tg_outlet){record->index, i});
        has_cotangent = has_cotangent || !tg_is_none(own[i].cotangent);
    }
    if (!has_cotangent || !reads_active(self, node) ||
        (node->op == &tgi_op_slice && add_piece(self, node, own->cotangent)))
        return;
    const size_t input_count = (size_t)node->input_count;
    bool *wanted = tgi_pool_alloc(&self->pool, input_count, sizeof *wanted, &trace->error);
    tg_var *inputs = tgi_pool_alloc(&self->pool, 2 * (input_count + (size_t)node->output_count),
                                    sizeof *inputs, &trace->error);
    if (!inputs || !TGI_PUSH(&trace->allocator, &trace->scopes, node->name, &trace->error))
        return;
    tg_var *gradients = inputs + input_count;
    tg_var *outputs = gradients + input_count;
    tg_var *cotangents = outputs + node->output_count;
    for (size_t i = 0; i < input_count; i++) {
        inputs[i] = tgi_var_at(trace, node->inputs[i]);
        wanted[i] = active_at(self, node->inputs[i]);
    }
    for (int32_t i = 0; i < node->output_count; i++) {
        outputs[i] = tgi_var_at(trace, (tg_outlet){record->index, i});
        cotangents[i] = own[i].is_active && needs_every_cotangent(node->op)
                            ? tgi_or_zeros(own[i].cotangent, outputs[i])
                            : own[i].cotangent;
    }
    if (tgi_trace_ok(trace))
        apply_rule(trace, node,
                   &(tg_backward){node->op, node->attrs, inputs, node->input_count, outputs,
                                  node->output_count, cotangents, wanted, gradients});
    for (size_t i = 0; i < input_count; i++)
        accumulate(self, node->inputs[i], gradients[i]);
    trace->scopes.count--;
}

void tgi_pull_back(tg_trace *trace, const tg_var *outputs, const tg_var *cotangents,
                   int output_count, const tg_var *inputs, tg_var *gradients, int input_count) {
    sweep self = {trace, {.allocator = trace->allocator}, .first = INT32_MAX};
    for (int i = 0; i < output_count; i++)
        self.end = (int)tgi_max(self.end, outputs[i].outlet.node + 1);
    for (int i = 0; i < input_count; i++)
        self.first = (int)tgi_min(self.first, inputs[i].outlet.node);
    self.adjoints = tgi_pool_alloc(&self.pool, (size_t)tgi_max(self.end - self.first, 0),
                                   sizeof *self.adjoints, &trace->error);
    const tgi_records order = self.adjoints
                                  ? tgi_trace_order(trace, outputs, output_count, self.first)
                                  : (tgi_records){0};
    for (int i = 0; self.adjoints && i < input_count; i++)
        activate(&self, inputs[i].outlet);
    for (size_t i = 0; i < order.count; i++) {
        const tgi_record *record = order.items[i];
        const int32_t count = reads_active(&self, &record->node) ? record->node.output_count : 0;
        for (int32_t slot = 0; slot < count; slot++)
            activate(&self, (tg_outlet){record->index, slot});
    }
    for (int i = 0; self.adjoints && tgi_trace_ok(trace) && i < output_count; i++)
        accumulate(&self, outputs[i].outlet, cotangents[i]);
    for (size_t i = order.count; tgi_trace_ok(trace) && i > 0; i--)
        visit(&self, order.items[i - 1]);
    for (int i = 0; self.adjoints && i < input_count; i++) {
        const adjoint *own = active_at(&self, inputs[i].outlet);
        gradients[i] = own ? own->cotangent : tg_none();
    }
    tgi_fail_outputs(trace, gradients, input_count);
    tgi_free(&trace->allocator, order.items);
    tgi_pool_clear(&self.pool);
}

static void refuse_effects(tg_trace *trace, size_t first) {
    for (size_t i = first; i < trace->records.count; i++)
        if (tgi_node_is_effect(&trace->records.items[i]->node))
            tg_trace_fail(trace, TG_ERROR_UNSUPPORTED, trace->records.items[i]->node.op->name,
                          "it is an effect, and a gradient would run it again");
}

void tgi_pull_back_through(tg_trace *trace, tgi_application application, const bool *wanted,
                           const tg_var *cotangents, tg_var *gradients) {
    const int count = application.input_count;
    tg_var *inputs = tgi_new_vars(trace, 3 * count + application.output_count);
    if (trace->body_depth == TGI_MAX_NESTING)
        tg_trace_fail(trace, TG_ERROR_LIMIT, "grad", "functions nest more than %d deep",
                      TGI_MAX_NESTING);
    if (!tgi_trace_ok(trace))
        return;
    tg_var *sources = inputs + count;
    tg_var *found = sources + count;
    tg_var *outputs = found + count;
    const size_t first = trace->records.count;
    int source_count = 0;
    for (int i = 0; i < count; i++) {
        inputs[i] = wanted[i] ? tgi_alias(application.inputs[i]) : application.inputs[i];
        if (wanted[i])
            sources[source_count++] = inputs[i];
    }
    trace->body_depth++;
    application.function(trace, application.context, inputs, outputs);
    refuse_effects(trace, first);
    if (tgi_trace_ok(trace))
        tgi_pull_back(trace, outputs, cotangents, application.output_count, sources, found,
                      source_count);
    trace->body_depth--;
    for (int i = 0; i < count; i++)
        gradients[i] = wanted[i] ? *found++ : tg_none();
}
