/*
 * What each op becomes in a stream. A rule works out how far its result can lead, and then takes
 * the windows of its operands that this needs.
 */
#include "transform/stream_rules.h"
#include "ops/convolution.h"

enum { FAR = 1 << 30 }; /* the lead of what waits for no input */

/* Takes the shape of output `slot`. False unless exactly one of its axes grows. */
static bool find_axis(tgi_streamer *self, int slot) {
    tgi_flow *y = &self->outputs[slot];
    y->shape = self->node->outputs[slot].fact.shape;
    y->place = -1;
    for (int axis = 0; axis < y->shape.rank; axis++) {
        if (y->place < 0 && tgi_stream_grows(self, y->shape.dims[axis]))
            y->place = axis;
        else
            y->shape.dims[axis] = tgi_stream_settle(self, y->shape.dims[axis]);
    }
    return y->place >= 0 && tgi_trace_ok(self->trace);
}

tgi_flow *tgi_stream_begin(tgi_streamer *self, int slot, int64_t lead) {
    tgi_flow *y = &self->outputs[slot];
    if (!find_axis(self, slot)) {
        tgi_stream_refuse(self, TGI_NEEDS_WHOLE);
        return NULL;
    }
    const tg_dim factor = tg_dim_mul(y->outer, y->inner), size = y->shape.dims[y->place];
    y->axis = y->place + !tgi_dim_is(factor, 1);
    y->length = tg_dim_div(size, factor);
    const tg_dim chunk = tgi_stream_growth(self, y->length);
    if (chunk.form || chunk.value < 1 || chunk.value > FAR ||
        !tg_dim_equal(tg_dim_mul(y->length, factor), size) ||
        (y->axis > y->place && y->shape.rank + 2 > TG_MAX_RANK)) {
        tgi_stream_refuse(self, "its result is no sequence of equal chunks");
        return NULL;
    }
    y->chunk = chunk.value;
    const tg_dim chunks =
        tg_dim_div(tgi_stream_eventually(self, self->symbol, 0), (tg_dim){self->chunk});
    const tg_dim spare =
        tg_dim_sub(tgi_stream_eventually(self, y->length, 0), tg_dim_mul(chunks, chunk));
    y->lead = tgi_min(lead, y->chunk + tgi_stream_integer(self, spare));
    y->delay = tgi_max(y->ready * y->chunk, y->chunk - y->lead);
    return tgi_trace_ok(self->trace) ? y : NULL;
}

tg_var *tgi_stream_operands(const tgi_streamer *self) {
    tg_var *operands = tgi_new_vars(self->trace, self->node->input_count + 1);
    for (int i = 0; operands && i < self->node->input_count; i++)
        operands[i] = self->inputs[i]->var;
    return operands;
}

tg_attr *tgi_stream_attrs(tgi_streamer *self, int64_t width) {
    const tg_op *op = self->node->op;
    const tgi_flow *y = self->outputs;
    tg_attr *attrs = tgi_copy_attrs(self->trace, self->node);
    for (int i = 0; attrs && i < op->attr_count; i++) {
        for (int j = 0; op->attrs[i].type == TG_ATTR_DIMS && j < attrs[i].dims.rank; j++) {
            tg_dim *dim = &attrs[i].dims.dims[j];
            *dim = width && op != &tgi_op_slice && tg_dim_equal(*dim, y->shape.dims[y->place])
                       ? tgi_flow_shape(y, width, false).dims[y->place]
                       : tgi_stream_settle(self, *dim);
        }
    }
    return attrs;
}

/* For a node that meets no sequence. */
static void copy_node(tgi_streamer *self) {
    const tg_node *node = self->node;
    const tg_var *operands = tgi_stream_operands(self);
    tg_var *results = tgi_new_vars(self->trace, node->output_count);
    tgi_apply_like(self->trace, node, tgi_stream_attrs(self, 0), operands, results);
    for (int i = 0; results && i < node->output_count; i++)
        self->outputs[i].var = results[i];
}

tg_var tgi_stream_operand_window(tgi_streamer *self, tgi_flow *x, tgi_span span, bool may_index) {
    return may_index && !tg_dtype_is_float(tg_var_dtype(x->var))
               ? tgi_flow_zero_padded(self, x, span, true)
               : tgi_flow_window(self, x, span);
}

const tgi_flow *tgi_stream_last_operand(tgi_streamer *self) {
    const tgi_flow *last = NULL;
    for (int i = 0; i < self->node->input_count; i++) {
        const tgi_flow *x = self->inputs[i];
        if (!x->chunk)
            continue;
        if (last && (x->chunk != last->chunk || !tg_dim_equal(x->outer, last->outer) ||
                     !tg_dim_equal(x->inner, last->inner)))
            tgi_stream_refuse(self, "its operands do not keep step");
        if (!last || x->lead < last->lead)
            last = x;
    }
    for (int i = 0; last && i < self->node->output_count; i++) {
        self->outputs[i].outer = last->outer;
        self->outputs[i].inner = last->inner;
    }
    return last;
}

/* The op treats each position by itself. */
static void apply_locally(tgi_streamer *self, bool may_index) {
    const tg_node *node = self->node;
    const tgi_flow *last = tgi_stream_last_operand(self);
    tg_var *operands = tgi_stream_operands(self);
    tg_var *results = tgi_new_vars(self->trace, node->output_count);
    for (int i = 0; i < node->output_count; i++)
        if (!results || !tgi_stream_begin(self, i, last ? last->lead : FAR))
            return;
    const tgi_span span = tgi_span_of(self->outputs);
    bool is_uniform = !may_index;
    for (int i = 0; i < node->input_count; i++) {
        tgi_flow *x = self->inputs[i];
        if (x->chunk)
            operands[i] = tg_reshape(tgi_stream_operand_window(self, x, span, may_index),
                                     tgi_flow_shape(x, span.width, false));
        is_uniform &= !x->chunk || x->is_uniform;
    }
    tgi_apply_like(self->trace, node, tgi_stream_attrs(self, span.width), operands, results);
    for (int i = 0; i < node->output_count; i++) {
        tgi_flow *y = &self->outputs[i];
        y->var = tg_reshape(results[i], tgi_flow_shape(y, span.width, true));
        y->is_uniform = is_uniform;
    }
}

void tgi_stream_locally(tgi_streamer *self) {
    apply_locally(self, false);
}

bool tgi_stream_runs_along(const tgi_streamer *self, int slot, int64_t axis) {
    const tgi_flow *x = self->inputs[slot];
    return x->chunk && x->place == (axis < 0 ? axis + x->shape.rank : axis);
}

static void stream_across(tgi_streamer *self, int slot, int64_t axis, bool may_index) {
    if (tgi_stream_runs_along(self, slot, axis))
        tgi_stream_refuse(self, TGI_NEEDS_WHOLE);
    else
        apply_locally(self, may_index);
}

static void stream_rows(tgi_streamer *self) {
    stream_across(self, 0, -1, false);
}

/* The sequence must not run along the axis, in x or in the indices. */
static void stream_scatter(tgi_streamer *self) {
    const int64_t axis = self->node->attrs[0].integer;
    stream_across(self, tgi_stream_runs_along(self, 1, axis), axis, true);
}

static void stream_across_axis(tgi_streamer *self) {
    stream_across(self, 0, self->node->attrs[0].integer, true);
}

static void stream_lookup(tgi_streamer *self) {
    stream_across(self, self->node->op == &tgi_op_lookup ? 1 : 2, 0, true);
}

void tgi_stream_batch(tgi_streamer *self) {
    if (tgi_stream_runs_along(self, 0, 0))
        tgi_stream_locally(self);
    else
        tgi_stream_refuse(self, TGI_NEEDS_WHOLE);
}

static void stream_input(tgi_streamer *self) {
    tgi_flow *y = tgi_stream_begin(self, 0, FAR);
    if (!y)
        return;
    if (y->lead != y->chunk)
        tgi_stream_refuse(self, "its length is not in proportion to the symbol");
    y->var = tg_pad(y->var, y->axis, (tg_dim){0}, tg_dim_sub((tg_dim){y->chunk}, y->length),
                    tg_number(0));
}

static void stream_iota(tgi_streamer *self) {
    const tg_dim *range = self->node->attrs[0].dims.dims;
    tgi_flow *y = self->outputs;
    tg_dim length;
    tg_var first;
    if (!tgi_stream_grows(self, range[1])) {
        y->end = y;
        first = tgi_stream_value(self, range[0]);
        length = tgi_stream_settle(self, range[1]);
    } else if (tgi_stream_begin(self, 0, FAR)) {
        first = tgi_flow_position(self, y, y->delay - tgi_stream_integer(self, range[0]));
        length = (tg_dim){tgi_span_of(y).width};
    } else {
        return;
    }
    y->var = tg_add(tgi_count_from(self->trace, (tg_dim){0}, length), first);
}

/* Whether `a` is `b` times something, which `*quotient` then is. */
static bool divides(tg_dim b, tg_dim a, tg_dim *quotient) {
    *quotient = tg_dim_div(a, b);
    return tg_dim_equal(tg_dim_mul(*quotient, b), a);
}

/* What lies before the sequence in memory must stay there. Its elements may split or join. */
static void stream_reshape(tgi_streamer *self) {
    tgi_flow *x = self->inputs[0], *y = self->outputs;
    if (!find_axis(self, 0)) {
        tgi_stream_refuse(self, TGI_NEEDS_WHOLE);
        return;
    }
    const tg_dim before = tg_dim_mul(tgi_shape_product(&x->shape, 0, x->place), x->outer);
    const tg_dim old_size =
        tg_dim_mul(tgi_shape_product(&x->shape, x->place + 1, x->shape.rank), x->inner);
    const tg_dim new_size = tgi_shape_product(&y->shape, y->place + 1, y->shape.rank);
    tg_dim parts, joined = {1};
    if (!divides(new_size, old_size, &parts))
        parts = divides(old_size, new_size, &joined) && !joined.form ? (tg_dim){1} : (tg_dim){0};
    if (!divides(tgi_shape_product(&y->shape, 0, y->place), before, &y->outer) ||
        (!parts.form && (parts.value < 1 || parts.value > FAR))) {
        tgi_stream_refuse(self, "it mixes the sequence with other axes");
        return;
    }
    if (parts.form) {
        y->inner = parts;
        parts = (tg_dim){1};
    }
    if (!tgi_stream_begin(self, 0, tgi_floor_div(x->lead * parts.value, joined.value)))
        return;
    const tgi_span span = {y->delay / parts.value * joined.value,
                           tgi_span_of(y).width / parts.value * joined.value};
    y->var =
        tg_reshape(tgi_flow_window(self, x, span), tgi_flow_shape(y, tgi_span_of(y).width, true));
    y->is_uniform = x->is_uniform && parts.value == 1;
}

static const struct {
    const tg_op *op;
    tgi_stream_rule *apply;
} rules[] = {
    {&tgi_op_input, stream_input},
    {&tgi_op_iota, stream_iota},
    {&tgi_op_reshape, stream_reshape},
    {&tgi_op_slice, tgi_stream_slice},
    {&tgi_op_concat, tgi_stream_concat},
    {&tgi_op_convolution, tgi_stream_window},
    {&tgi_op_convolution_transposed, tgi_stream_window},
    {&tgi_op_max_pool, tgi_stream_window},
    {&tgi_op_cumsum, tgi_stream_cumsum},
    {&tgi_op_scan, tgi_stream_scan},
    {&tgi_op_broadcast, tgi_stream_locally},
    {&tgi_op_transpose, tgi_stream_locally},
    {&tgi_op_sum, tgi_stream_locally},
    {&tgi_op_product, tgi_stream_locally},
    {&tgi_op_max, tgi_stream_locally},
    {&tgi_op_min, tgi_stream_locally},
    {&tgi_op_argmax, tgi_stream_locally},
    {&tgi_op_argmin, tgi_stream_locally},
    {&tgi_op_matmul, tgi_stream_locally},
    {&tgi_op_project, stream_rows},
    {&tgi_op_softmax, stream_rows},
    {&tgi_op_log_softmax, stream_rows},
    {&tgi_op_rms_norm, stream_rows},
    {&tgi_op_layer_norm, stream_rows},
    {&tgi_op_sort, stream_across_axis},
    {&tgi_op_take, stream_across_axis},
    {&tgi_op_gather, stream_across_axis},
    {&tgi_op_scatter, stream_scatter},
    {&tgi_op_scatter_add, stream_scatter},
    {&tgi_op_lookup, stream_lookup},
    {&tgi_op_project_gathered, stream_lookup},
    {&tgi_op_attention, tgi_stream_batch},
};

static tgi_stream_rule *rule_of(const tg_op *op) {
    for (size_t i = 0; i < TGI_COUNT(rules); i++)
        if (rules[i].op == op)
            return rules[i].apply;
    return tgi_elementwise_id_of(op) == TGI_ELEMENTWISE_COUNT ? NULL : tgi_stream_locally;
}

bool tgi_stream_has_rule(const tg_op *op) {
    return rule_of(op);
}

/* Padding up to a multiple has no one width, and needs none as the last part of a sequence. */
static bool is_last_fill(const tgi_streamer *self) {
    const tg_node_output *output = self->node->outputs;
    if (self->node->op != &tgi_op_broadcast || tgi_stream_operand_shape(self, 0)->rank ||
        output->successor_count != 1)
        return false;
    const tg_node *reader = tg_graph_node_at(self->graph, output->successors->node);
    return reader->op == &tgi_op_concat && output->successors->slot == reader->input_count - 1 &&
           tgi_stream_grows(self, reader->outputs->fact.shape.dims[reader->attrs->integer]);
}

void tgi_stream_node(tgi_streamer *self) {
    const tg_node *node = self->node;
    tgi_flow start = {.var = self->outputs->var, .outer = {1}, .inner = {1}};
    bool streams = false;
    for (int i = 0; i < node->input_count; i++) {
        const tgi_flow *x = self->inputs[i];
        if (tg_is_none(x->var))
            tgi_stream_refuse(self, TGI_NEEDS_WHOLE);
        streams |= x->chunk > 0;
        start.ready = tgi_max(start.ready, x->ready);
        if (x->end)
            start.end = start.end && start.end != x->end ? self->outputs : x->end;
    }
    for (int i = 0; i < node->output_count; i++) {
        self->outputs[i] = start;
        const tg_shape *shape = &node->outputs[i].fact.shape;
        for (int axis = 0; axis < shape->rank; axis++)
            streams |= (node->op == &tgi_op_input ? tgi_stream_mentions
                                                  : tgi_stream_grows)(self, shape->dims[axis]);
    }
    tgi_stream_rule *rule = rule_of(node->op);
    if (node->op == &tgi_op_iota && tgi_stream_grows(self, node->attrs[0].dims.dims[0]))
        streams = true;
    const size_t checks = self->checks.count;
    if (streams && start.end && node->op != &tgi_op_concat)
        tgi_stream_refuse(self, "an operand is known only at the end of the sequence");
    else if (streams && !rule)
        tgi_stream_refuse(self, "it has no rule for streaming");
    else if (streams)
        rule(self);
    else if (node->op != &tgi_op_input)
        copy_node(self);
    if (!streams && is_last_fill(self))
        self->checks.count = checks;
    self->ready = tgi_max(self->ready, self->outputs->ready);
}
