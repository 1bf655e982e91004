/* The rules of slices, padding, convolution and pooling, whose results lie beside their operands.
 */
#include "ops/convolution.h"
#include "transform/stream_rules.h"

#include <math.h>

/* As `tgi_stream_begin`, for a result that must grow by `numerator / denominator` of what `x` does.
 */
static tgi_flow *begin_from(tgi_streamer *self, const tgi_flow *x, int64_t lead, int64_t numerator,
                            int64_t denominator) {
    tgi_flow *y = tgi_stream_begin(self, 0, lead);
    if (y && (y->chunk * denominator != x->chunk * numerator || x->axis > x->place)) {
        tgi_stream_refuse(self, "it works along an axis that holds more than the sequence");
        return NULL;
    }
    return y;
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
                    tg_dim_to_var(self->trace, tg_dim_add(tg_var_dim(x, axis), margin)));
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
    if (tgi_stream_grows(self, lowest)) {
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
    const tg_var has_passed = tgi_flow_below(self, x, (tgi_span){0, extent}, tg_neg(offset));
    const tg_var caught =
        tg_where(has_passed, held, shifted(self, window, x->axis, offset, extent));
    tgi_stream_keep(held, caught);
    y->var = tgi_slice(caught, x->axis, (tg_dim){start}, (tg_dim){count}, step);
    tgi_flow_await(self, x);
}

void tgi_stream_slice(tgi_streamer *self) {
    const tg_attr *attrs = self->node->attrs;
    const tg_dim *range = attrs[TGI_SLICE_RANGE].dims.dims;
    if (!tgi_stream_runs_along(self, 0, attrs[TGI_SLICE_AXIS].integer)) {
        tgi_stream_locally(self);
        return;
    }
    const int64_t step = tgi_stream_integer(self, (tg_dim){attrs[TGI_SLICE_STEP].integer});
    if (!tgi_stream_grows(self, range[1])) {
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
            before += tgi_stream_integer(self, tgi_stream_operand_shape(self, i)->dims[x->place]);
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
        start = tg_dim_add(start, tgi_stream_operand_shape(self, i)->dims[x->place]);
    }
}

void tgi_stream_concat(tgi_streamer *self) {
    for (int i = 0; i < self->node->input_count; i++) {
        if (tgi_stream_runs_along(self, i, self->node->attrs[0].integer)) {
            pad_sequence(self, i);
            return;
        }
    }
    tgi_stream_locally(self);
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
void tgi_stream_window(tgi_streamer *self) {
    const tg_node *node = self->node;
    tgi_flow *x = self->inputs[0], *y = NULL;
    const bool pools = node->op == &tgi_op_max_pool;
    if (!x->chunk || x->place < 2 || (!pools && self->inputs[1]->chunk)) {
        tgi_stream_batch(self);
        return;
    }
    const int side = x->place - 2;
    const tg_dim *taps = pools ? node->attrs[TGI_WINDOW_TAPS].dims.dims
                               : tgi_stream_operand_shape(self, 1)->dims + 2;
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
        if (tgi_dim_is(taps[!side], 1) &&
            (pools || stride > 1 || !reach || tgi_span_of(y).width < TGI_SHORTEST_TILED_LINE)) {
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
    tg_attr *attrs = tgi_stream_attrs(self, tgi_span_of(y).width);
    if (attrs)
        attrs[TGI_WINDOW_PADDING].dims.dims[side] = (tg_dim){padding};
    y->var = tg_apply_var(node->op, attrs, operands, node->input_count);
}
