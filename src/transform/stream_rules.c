/*
 * What each op becomes in a stream. A rule works out how far its result can lead, and then takes
 * the windows of its operands that this needs.
 */
#include "graph/expression.h"
#include "ops/convolution.h"
#include "transform/stream.h"

#include <math.h>

enum { FAR = 1 << 30 }; /* the lead of what waits for no input */

static bool grows(const tgi_streamer *self, tg_dim dim) {
    return !tgi_dim_is(tgi_stream_growth(self, dim), 0);
}

static const tg_shape *input_shape(const tgi_streamer *self, int slot) {
    return &tg_graph_fact(self->graph, self->node->inputs[slot])->shape;
}

/* Takes the shape of output `slot`. False unless exactly one of its axes grows. */
static bool find_axis(tgi_streamer *self, int slot) {
    tgi_flow *y = &self->outputs[slot];
    y->shape = self->node->outputs[slot].fact.shape;
    y->place = -1;
    for (int axis = 0; axis < y->shape.rank; axis++) {
        if (y->place < 0 && grows(self, y->shape.dims[axis]))
            y->place = axis;
        else
            y->shape.dims[axis] = tgi_stream_settle(self, y->shape.dims[axis]);
    }
    return y->place >= 0 && tgi_trace_ok(self->trace);
}

/* Makes output `slot` a sequence that leads by at most `lead`. Its factors are set already. */
static tgi_flow *begin(tgi_streamer *self, int slot, int64_t lead) {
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

/* As `begin`, for a result that must grow by `numerator / denominator` of what `x` does. */
static tgi_flow *begin_from(tgi_streamer *self, const tgi_flow *x, int64_t lead, int64_t numerator,
                            int64_t denominator) {
    tgi_flow *y = begin(self, 0, lead);
    if (y && (y->chunk * denominator != x->chunk * numerator || x->axis > x->place)) {
        tgi_stream_refuse(self, "it works along an axis that holds more than the sequence");
        return NULL;
    }
    return y;
}

static tg_var *new_operands(const tgi_streamer *self) {
    tg_var *operands = tgi_new_vars(self->trace, self->node->input_count + 1);
    for (int i = 0; operands && i < self->node->input_count; i++)
        operands[i] = self->inputs[i]->var;
    return operands;
}

/* The node's attributes, where a size that grows as the result does becomes `width` of it. */
static tg_attr *new_attrs(tgi_streamer *self, int64_t width) {
    const tg_op *op = self->node->op;
    const tgi_flow *y = self->outputs;
    tg_attr *attrs = tgi_pool_copy(&self->trace->pool, self->node->attrs, (size_t)op->attr_count,
                                   sizeof *attrs, &self->trace->error);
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
    const tg_var *operands = new_operands(self);
    tg_var *results = tgi_new_vars(self->trace, node->output_count);
    tg_apply(self->trace, node->op, new_attrs(self, 0), operands, node->input_count, results,
             node->output_count);
    for (int i = 0; results && i < node->output_count; i++)
        self->outputs[i].var = results[i];
}

/* Junk must not index anything. */
static tg_var operand_window(tgi_streamer *self, tgi_flow *x, tgi_span span, bool may_index) {
    return may_index && !tg_dtype_is_float(tg_var_dtype(x->var))
               ? tgi_flow_zero_padded(self, x, span, true)
               : tgi_flow_window(self, x, span);
}

/* The operand that is furthest behind, whose factors the results take; NULL if there is none. */
static const tgi_flow *last_operand(tgi_streamer *self) {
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
    const tgi_flow *last = last_operand(self);
    tg_var *operands = new_operands(self);
    tg_var *results = tgi_new_vars(self->trace, node->output_count);
    for (int i = 0; i < node->output_count; i++)
        if (!results || !begin(self, i, last ? last->lead : FAR))
            return;
    const tgi_span span = tgi_span_of(self->outputs);
    bool is_uniform = !may_index;
    for (int i = 0; i < node->input_count; i++) {
        tgi_flow *x = self->inputs[i];
        if (x->chunk)
            operands[i] = tg_reshape(operand_window(self, x, span, may_index),
                                     tgi_flow_shape(x, span.width, false));
        is_uniform &= !x->chunk || x->is_uniform;
    }
    tg_apply(self->trace, node->op, new_attrs(self, span.width), operands, node->input_count,
             results, node->output_count);
    for (int i = 0; i < node->output_count; i++) {
        tgi_flow *y = &self->outputs[i];
        y->var = tg_reshape(results[i], tgi_flow_shape(y, span.width, true));
        y->is_uniform = is_uniform;
    }
}

/* An op that reduces or contracts the sequence is refused too, as its result is none. */
static void stream_locally(tgi_streamer *self) {
    apply_locally(self, false);
}

/* Whether operand `slot` is a sequence along `axis`, which may count from the end. */
static bool runs_along(const tgi_streamer *self, int slot, int64_t axis) {
    const tgi_flow *x = self->inputs[slot];
    return x->chunk && x->place == (axis < 0 ? axis + x->shape.rank : axis);
}

static void stream_across(tgi_streamer *self, int slot, int64_t axis, bool may_index) {
    if (runs_along(self, slot, axis))
        tgi_stream_refuse(self, TGI_NEEDS_WHOLE);
    else
        apply_locally(self, may_index);
}

static void stream_rows(tgi_streamer *self) {
    stream_across(self, 0, -1, false);
}

static void stream_across_axis(tgi_streamer *self) {
    stream_across(self, 0, self->node->attrs[0].integer, true);
}

static void stream_lookup(tgi_streamer *self) {
    stream_across(self, self->node->op == &tgi_op_lookup ? 1 : 2, 0, true);
}

/* The first axis of the first operand is a batch, and only that may be the sequence. */
static void stream_batch(tgi_streamer *self) {
    if (runs_along(self, 0, 0))
        stream_locally(self);
    else
        tgi_stream_refuse(self, TGI_NEEDS_WHOLE);
}

static void stream_input(tgi_streamer *self) {
    tgi_flow *y = begin(self, 0, FAR);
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
    if (!grows(self, range[1])) {
        y->end = y;
        first = tgi_stream_value(self, range[0]);
        length = tgi_stream_settle(self, range[1]);
    } else if (begin(self, 0, FAR)) {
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
    if (!begin(self, 0, tgi_floor_div(x->lead * parts.value, joined.value)))
        return;
    const tgi_span span = {y->delay / parts.value * joined.value,
                           tgi_span_of(y).width / parts.value * joined.value};
    y->var =
        tg_reshape(tgi_flow_window(self, x, span), tgi_flow_shape(y, tgi_span_of(y).width, true));
    y->is_uniform = x->is_uniform && parts.value == 1;
}

/* Result i reads `reach` + 1 positions of `x` from i * stride - padding. Gives all those. */
static tgi_flow *begin_sliding(tgi_streamer *self, int64_t stride, int64_t padding, int64_t reach,
                               tgi_span *span) {
    const tgi_flow *x = self->inputs[0];
    tgi_flow *y =
        begin_from(self, x, tgi_floor_div(x->lead - 1 + padding - reach, stride) + 1, 1, stride);
    if (y)
        *span = (tgi_span){y->delay * stride + padding,
                           (tgi_span_of(y).width - 1) * stride + reach + 1};
    return y;
}

/* `length` elements from the scalar `start`, with junk for those that `x` lacks. */
static tg_var shifted(const tgi_streamer *self, tg_var x, int axis, tg_var start, int64_t length) {
    const tg_dim margin = {length};
    start = tg_clip(tg_add(start, tgi_stream_number(self, length)), tg_number(0),
                    tg_dim_value(self->trace, tg_dim_add(tg_var_dim(x, axis), margin)));
    return tg_dynamic_slice(tg_pad(x, axis, margin, margin, tg_number(0)), axis, start, margin);
}

/* A few elements at either end, as for reflecting it, are caught as they pass and then held. */
static void hold_slice(tgi_streamer *self, const tg_dim *range, int64_t step) {
    tgi_flow *x = self->inputs[0], *y = self->outputs;
    const int64_t count = tgi_stream_integer(self, range[1]);
    const int64_t extent = count ? (count - 1) * (step < 0 ? -step : step) + 1 : 0;
    const int64_t start = step < 0 ? extent - 1 : 0;
    const tg_dim lowest = tg_dim_sub(range[0], (tg_dim){start});
    if (x->axis > x->place)
        tgi_stream_refuse(self, TGI_NEEDS_WHOLE);
    int64_t delay = x->delay;
    if (grows(self, lowest)) {
        delay = x->chunk - x->lead + tgi_stream_integer(self, tg_dim_sub(x->length, lowest));
        delay = tgi_max(delay, x->ready * x->chunk);
        y->end = x;
    } else {
        const int64_t missing = tgi_stream_integer(self, lowest) + extent - x->lead;
        y->ready = tgi_max(y->ready, tgi_ceil_div(missing, x->chunk));
    }
    const tg_var window = tgi_flow_window(self, x, (tgi_span){delay, delay + x->lead});
    const tg_var held =
        tgi_stream_state(self, tg_var_dtype(window), tgi_flow_shape(x, extent, true));
    const tg_var offset = tg_sub(tgi_stream_value(self, lowest), tgi_flow_position(self, x, delay));
    tg_var indices = tg_add(tgi_count_from(self->trace, (tg_dim){0}, (tg_dim){extent}), offset);
    for (int axis = x->axis + 1; axis < x->shape.rank; axis++)
        indices = tg_expand_dims(indices, 1);
    const tg_var caught = tg_where(tg_less(indices, tg_number(0)), held,
                                   shifted(self, window, x->axis, offset, extent));
    tgi_stream_keep(held, caught);
    y->var = tgi_slice(caught, x->axis, (tg_dim){start}, (tg_dim){count}, step);
    tgi_flow_await(self, x);
}

static void stream_slice(tgi_streamer *self) {
    const tg_attr *attrs = self->node->attrs;
    const tg_dim *range = attrs[TGI_SLICE_RANGE].dims.dims;
    if (!runs_along(self, 0, attrs[TGI_SLICE_AXIS].integer)) {
        stream_locally(self);
        return;
    }
    const int64_t step = tgi_stream_integer(self, (tg_dim){attrs[TGI_SLICE_STEP].integer});
    if (!grows(self, range[1])) {
        hold_slice(self, range, step);
        return;
    }
    if (step < 1) {
        tgi_stream_refuse(self, "it reverses the sequence, and so needs the whole of it");
        return;
    }
    /* A short sequence may clamp the start, which does no harm if the slice is then empty. */
    const tg_dim start = tgi_stream_eventually(self, range[0], 0);
    tgi_stream_settle(self, tg_dim_mul(tg_dim_sub(range[0], start), range[1]));
    tgi_span span;
    tgi_flow *y = begin_sliding(self, step, -tgi_stream_integer(self, start), 0, &span);
    if (y)
        y->var = tgi_slice(tgi_flow_window(self, self->inputs[0], span), y->axis, (tg_dim){0},
                           (tg_dim){tgi_span_of(y).width}, step);
}

/* The scalar that `part` repeats, or none. */
static tg_var fill_of(tg_var part) {
    const tg_node *node = tgi_var_fact(part) ? &tgi_var_record(part)->node : NULL;
    if (!node || node->op != &tgi_op_broadcast)
        return tg_none();
    part.outlet = node->inputs[0];
    return tg_var_rank(part) ? tg_none() : part;
}

static bool is_zeros(tg_var part) {
    const tg_fact *fill = tgi_var_fact(fill_of(part));
    return fill && fill->constant &&
           !memcmp(fill->constant->data, &(int64_t){0}, tg_dtype_size(fill->dtype));
}

/* One sequence, with padding around it. */
static void pad_sequence(tgi_streamer *self, int middle) {
    tgi_flow *x = self->inputs[middle];
    const int count = self->node->input_count;
    int64_t before = 0;
    bool only_zeros = true;
    for (int i = 0; i < count; i++) {
        const tgi_flow *part = self->inputs[i];
        if (i == middle)
            continue;
        if (part->chunk || (part->end && (i < middle || part->end != x)))
            tgi_stream_refuse(self, TGI_NEEDS_WHOLE);
        if (i < middle)
            before += tgi_stream_integer(self, input_shape(self, i)->dims[x->place]);
        only_zeros &= is_zeros(part->var);
    }
    tgi_flow *y = begin_from(self, x, x->lead + before, 1, 1);
    if (!y)
        return;
    y->end = NULL;
    const tgi_span span = tgi_span_of(y), own = {span.delay + before, span.width};
    if (only_zeros) {
        y->var = tgi_flow_zero_padded(self, x, own, middle < count - 1);
        return;
    }
    tg_dim start = {0};
    for (int i = 0; i < count; i++) {
        const tg_var part = self->inputs[i]->var;
        tg_var values = i == middle ? tgi_flow_window(self, x, own) : fill_of(part);
        if (tg_is_none(values))
            values = shifted(
                self, part, y->axis,
                tg_sub(tgi_flow_position(self, y, span.delay), tgi_stream_value(self, start)),
                span.width);
        y->var = i ? tg_where(tgi_flow_before(self, y, span, start), y->var, values) : values;
        start = tg_dim_add(start, input_shape(self, i)->dims[x->place]);
    }
}

static void stream_concat(tgi_streamer *self) {
    for (int i = 0; i < self->node->input_count; i++) {
        if (runs_along(self, i, self->node->attrs[0].integer)) {
            pad_sequence(self, i);
            return;
        }
    }
    stream_locally(self);
}

/* Whether the last of `size` windows can reach past the end of `x`. */
static bool may_overhang(const tgi_flow *x, tg_dim size, int64_t stride, int64_t overhang) {
    const tgi_expression *form = size.form;
    const tg_dim covered = form->kind == TGI_QUOTIENT && tgi_dim_is(form->b, stride)
                               ? form->a
                               : tg_dim_mul(size, (tg_dim){stride});
    return !tgi_dim_at_most(tg_dim_add(covered, (tg_dim){overhang + 1 - stride}), x->length);
}

/* Convolution, its transpose, and pooling. */
static void stream_window(tgi_streamer *self) {
    const tg_node *node = self->node;
    tgi_flow *x = self->inputs[0], *y = NULL;
    const bool pools = node->op == &tgi_op_max_pool;
    if (!x->chunk || x->place < 2 || (!pools && self->inputs[1]->chunk)) {
        stream_batch(self);
        return;
    }
    const int side = x->place - 2;
    const tg_dim *taps =
        pools ? node->attrs[TGI_WINDOW_TAPS].dims.dims : input_shape(self, 1)->dims + 2;
    const int64_t stride = node->attrs[TGI_WINDOW_STRIDE].dims.dims[side].value;
    const int64_t reach = (tgi_stream_integer(self, taps[side]) - 1) *
                          node->attrs[TGI_WINDOW_DILATION].dims.dims[side].value;
    int64_t padding = tgi_stream_integer(self, node->attrs[TGI_WINDOW_PADDING].dims.dims[side]);
    tgi_span span = {0};
    bool pads_start = true, pads_end = true;
    if (node->op == &tgi_op_convolution_transposed) {
        y = begin_from(self, x, x->lead * stride - padding, stride, 1);
        if (!y)
            return;
        span.delay = -tgi_floor_div(padding - y->delay - tgi_max(reach + 1 - stride, 0), stride);
        span.width = span.delay + tgi_floor_div(y->lead - 1 + padding, stride) + 1;
        padding += span.delay * stride - y->delay;
    } else {
        y = begin_sliding(self, stride, padding, reach, &span);
        if (!y)
            return;
        /* In Winograd's tiles, junk would spoil the results beside it. */
        if (tgi_dim_is(taps[!side], 1)) {
            pads_end = may_overhang(x, y->length, stride, reach - padding);
            pads_start = padding > 0;
        }
        padding = 0;
    }
    tg_var operands[] = {x->var, self->inputs[!pools]->var};
    if (!pads_start && !pads_end)
        operands[0] = tgi_flow_window(self, x, span);
    else if (pools)
        operands[0] = tg_where(tgi_flow_inside(self, x, span), tgi_flow_window(self, x, span),
                               tg_number(-INFINITY));
    else
        operands[0] = tgi_flow_zero_padded(self, x, span, pads_end);
    tg_attr *attrs = new_attrs(self, tgi_span_of(y).width);
    if (attrs)
        attrs[TGI_WINDOW_PADDING].dims.dims[side] = (tg_dim){padding};
    y->var = tgi_apply(node->op, attrs, operands, node->input_count);
}

/* As `begin`, for an op that must see each position once. */
static tgi_flow *begin_in_turn(tgi_streamer *self, int slot, const tgi_flow *x) {
    tgi_flow *y = begin(self, slot, x->lead);
    if (y)
        y->lead = y->chunk - y->delay;
    if (x->axis > x->place)
        tgi_stream_refuse(self, "it works along an axis that holds more than the sequence");
    return y;
}

/* The total is as exact as the kernel's own, or a long stream would drift from the whole. */
static void stream_cumsum(tgi_streamer *self) {
    tgi_flow *x = self->inputs[0], *y = self->outputs;
    if (!runs_along(self, 0, self->node->attrs[0].integer)) {
        stream_locally(self);
    } else if (begin_in_turn(self, 0, x)) {
        const tg_dtype dtype = tg_var_dtype(x->var), exact = tgi_exact(dtype);
        const tg_var total = tgi_stream_state(self, exact, tgi_flow_shape(y, 1, true));
        const tg_var terms = tg_cast(tgi_flow_zero_padded(self, x, tgi_span_of(y), false), exact);
        const tg_var sums = tg_add(total, tg_cumsum(terms, y->axis));
        tgi_stream_keep(total, tgi_stream_narrow(sums, y->axis, y->chunk - 1, 1));
        y->var = tg_cast(sums, dtype);
    }
}

static bool is_read(const tgi_streamer *self, int slot) {
    const tgi_program *program = self->graph->program;
    const tg_outlet outlet = {(int32_t)(self->node - program->nodes), slot};
    bool found = self->node->outputs[slot].successor_count;
    for (int i = 0; i < program->output_count; i++)
        found |= tgi_outlet_equal(program->outputs[i].outlet, outlet);
    return found;
}

typedef struct gated_step {
    const tg_graph *step;
    const tg_var *operands; /* the old node's */
    int carries, arguments;
    bool is_gated; /* a further sequence says whether the step counts */
} gated_step;

static void run_step(tg_trace *trace, void *context, const tg_var *arguments, tg_var *results) {
    const gated_step *self = context;
    const int count = tg_graph_input_count(self->step);
    tg_var *inputs = tgi_new_vars(trace, count);
    if (!inputs)
        return;
    for (int i = 0; i < count; i++)
        inputs[i] = i < self->arguments ? arguments[i] : self->operands[i];
    tgi_replay(trace, self->step, inputs, results, NULL, NULL);
    for (int i = 0; self->is_gated && i < self->carries; i++) {
        const tg_var next = results[i];
        const tg_var gated = tg_where(arguments[self->arguments], next, arguments[i]);
        /* A stack that is a carry too takes the gated one, so that all stays one fused step. */
        results[i] = gated;
        for (int j = self->carries; j < tg_graph_output_count(self->step); j++)
            if (tgi_outlet_equal(results[j].outlet, next.outlet))
                results[j] = gated;
    }
}

static void stream_scan(tgi_streamer *self) {
    const tg_node *node = self->node;
    const int carries = (int)node->attrs[TGI_SCAN_CARRIES].integer;
    gated_step step = {node->attrs[TGI_SCAN_STEP].graph, new_operands(self), carries,
                       carries + (int)node->attrs[TGI_SCAN_SEQUENCES].integer};
    const int count = tg_graph_output_count(step.step);
    for (int i = 0; i < node->input_count; i++)
        if (i >= carries && i < step.arguments ? !runs_along(self, i, 0) : self->inputs[i]->chunk)
            tgi_stream_refuse(self, "only a loop along the sequence can stream");
    const tgi_flow *last = last_operand(self), *y = NULL;
    tg_var *operands = new_operands(self), *results = tgi_new_vars(self->trace, count + carries);
    for (int i = carries; results && i < node->output_count; i++)
        y = begin_in_turn(self, i, last);
    if (!y)
        return;
    const tgi_span span = tgi_span_of(y);
    const tg_var starts = tg_less_equal(self->run, tgi_stream_number(self, y->delay / y->chunk));
    tg_var *states = results + count;
    for (int i = 0; i < carries; i++) {
        states[i] = tgi_stream_state(self, tg_var_dtype(operands[i]), tg_var_shape(operands[i]));
        operands[i] = tg_where(starts, operands[i], states[i]);
        step.is_gated |= y->delay % y->chunk || is_read(self, i);
    }
    for (int i = carries; i < step.arguments; i++)
        operands[i] = operand_window(self, self->inputs[i], span, true);
    tgi_flow turns = *y;
    turns.shape.rank = 1;
    operands[step.arguments] = tgi_flow_inside(self, &turns, span);
    tg_scan(run_step, &step, operands, step.arguments + step.is_gated, results, count,
            &(tg_scan_options){.carries = carries});
    for (int i = 0; i < count; i++) {
        self->outputs[i].var = results[i];
        if (i < carries) {
            tgi_stream_keep(states[i], results[i]);
            self->outputs[i].end = &self->outputs[i];
            if (is_read(self, i))
                tgi_flow_await(self, y);
        }
    }
}

typedef void stream_rule(tgi_streamer *self);

/* clang-format off */
static const struct {
    const tg_op *op;
    stream_rule *apply;
} rules[] = {
    {&tgi_op_input, stream_input}, {&tgi_op_iota, stream_iota},
    {&tgi_op_reshape, stream_reshape}, {&tgi_op_slice, stream_slice}, {&tgi_op_concat, stream_concat},
    {&tgi_op_convolution, stream_window}, {&tgi_op_convolution_transposed, stream_window},
    {&tgi_op_max_pool, stream_window}, {&tgi_op_cumsum, stream_cumsum}, {&tgi_op_scan, stream_scan},
    {&tgi_op_broadcast, stream_locally}, {&tgi_op_transpose, stream_locally},
    {&tgi_op_sum, stream_locally}, {&tgi_op_product, stream_locally},
    {&tgi_op_max, stream_locally}, {&tgi_op_min, stream_locally},
    {&tgi_op_argmax, stream_locally}, {&tgi_op_argmin, stream_locally},
    {&tgi_op_matmul, stream_locally}, {&tgi_op_project, stream_rows},
    {&tgi_op_softmax, stream_rows}, {&tgi_op_rms_norm, stream_rows}, {&tgi_op_layer_norm, stream_rows},
    {&tgi_op_sort, stream_across_axis}, {&tgi_op_take, stream_across_axis},
    {&tgi_op_gather, stream_across_axis},
    {&tgi_op_lookup, stream_lookup}, {&tgi_op_project_gathered, stream_lookup},
    {&tgi_op_attention, stream_batch},
};
/* clang-format on */

static stream_rule *rule_of(const tg_op *op) {
    for (size_t i = 0; i < TGI_COUNT(rules); i++)
        if (rules[i].op == op)
            return rules[i].apply;
    return tgi_elementwise_id_of(op) == TGI_ELEMENTWISE_COUNT ? NULL : stream_locally;
}

bool tgi_stream_has_rule(const tg_op *op) {
    return rule_of(op);
}

/* Padding up to a multiple has no one width, and needs none as the last part of a sequence. */
static bool is_last_fill(const tgi_streamer *self) {
    const tg_node_output *output = self->node->outputs;
    if (self->node->op != &tgi_op_broadcast || input_shape(self, 0)->rank ||
        output->successor_count != 1)
        return false;
    const tg_node *reader = tg_graph_node(self->graph, output->successors->node);
    return reader->op == &tgi_op_concat && output->successors->slot == reader->input_count - 1;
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
        for (int axis = 0; axis < node->outputs[i].fact.shape.rank; axis++)
            streams |= grows(self, node->outputs[i].fact.shape.dims[axis]);
    }
    stream_rule *rule = rule_of(node->op);
    if (node->op == &tgi_op_iota && tgi_stream_mentions(self, node->attrs[0].dims.dims[0]))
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
