/* Windows on a sequence: its history, and which of its positions exist. */
#include "transform/stream.h"

#include <stdlib.h>

/* Back ends convolve with the channels last, and so copy such a state in runs. */
tg_var tgi_stream_state(tgi_streamer *self, tg_dtype dtype, tg_shape shape) {
    const bool is_moved = shape.rank > 2;
    if (is_moved) {
        const tg_dim channels = shape.dims[1];
        tgi_shape_remove(&shape, 1);
        tgi_shape_insert(&shape, shape.rank, channels);
    }
    const tg_var state =
        tg_state(self->trace, dtype, shape, "%s.%d", self->state, self->state_count++);
    return is_moved ? tgi_move_axis(state, shape.rank - 1, 1) : state;
}

void tgi_stream_keep(tg_var state, tg_var value) {
    const int rank = tg_var_rank(state);
    if (rank > 2) {
        state.outlet = tgi_var_record(state)->node.inputs[0];
        value = tgi_move_axis(value, 1, rank - 1);
    }
    tg_assign(state, value);
}

tg_var tgi_stream_narrow(tg_var x, int axis, int64_t start, int64_t length) {
    return tgi_slice(x, axis, (tg_dim){start}, (tg_dim){length}, 1);
}

tg_shape tgi_flow_shape(const tgi_flow *flow, int64_t width, bool is_split) {
    tg_shape shape = flow->shape;
    if (is_split && flow->axis > flow->place) {
        shape.dims[flow->place] = flow->inner;
        tgi_shape_insert(&shape, flow->place, (tg_dim){width});
        tgi_shape_insert(&shape, flow->place, flow->outer);
    } else {
        shape.dims[flow->place] = tg_dim_mul(tg_dim_mul(flow->outer, flow->inner), (tg_dim){width});
    }
    return shape;
}

tg_var tgi_flow_position(const tgi_streamer *self, const tgi_flow *flow, int64_t delay) {
    const tg_var start = tg_mul(self->run, tgi_stream_number(self, flow->chunk));
    return delay ? tg_sub(start, tgi_stream_number(self, delay)) : start;
}

/* Floats have vector kernels. They hold small offsets exactly, and keep any bound on its side. */
tg_var tgi_flow_below(const tgi_streamer *self, const tgi_flow *flow, tgi_span span, tg_var bound) {
    const bool is_small = span.width + llabs(span.delay) < 1 << 24;
    const tg_dtype dtype = is_small ? TG_F32 : TG_I64;
    tg_var offsets = tgi_count_from(self->trace, (tg_dim){-span.delay}, (tg_dim){span.width});
    for (int axis = tgi_flow_shape(flow, 0, true).rank - 1; axis > flow->axis; axis--)
        offsets = tg_expand_dims(offsets, 1);
    return tg_less(tg_cast(offsets, dtype), tg_cast(bound, dtype));
}

tg_var tgi_flow_before(const tgi_streamer *self, const tgi_flow *flow, tgi_span span,
                       tg_dim bound) {
    return tgi_flow_below(self, flow, span,
                          tg_sub(tgi_stream_value(self, bound), tgi_flow_position(self, flow, 0)));
}

tg_var tgi_flow_inside(const tgi_streamer *self, const tgi_flow *flow, tgi_span span) {
    const tg_var before_end = tgi_flow_before(self, flow, span, flow->length);
    return span.delay > 0
               ? tg_and(before_end, tg_not(tgi_flow_before(self, flow, span, (tg_dim){0})))
               : before_end;
}

/* The flow keeps the history, for its other readers. */
tg_var tgi_flow_window(tgi_streamer *self, tgi_flow *flow, tgi_span span) {
    if (flow->is_uniform)
        return tg_broadcast(tgi_stream_narrow(flow->var, flow->axis, 0, 1),
                            tgi_flow_shape(flow, span.width, true));
    const int64_t missing = span.delay - flow->delay;
    if (missing > 0) {
        const tg_var past =
            tgi_stream_state(self, tg_var_dtype(flow->var), tgi_flow_shape(flow, missing, true));
        flow->var = tg_concat((tg_var[]){past, flow->var}, 2, flow->axis);
        flow->delay = span.delay;
        tgi_stream_keep(past, tgi_stream_narrow(flow->var, flow->axis, flow->chunk, missing));
    }
    return tgi_stream_narrow(flow->var, flow->axis, flow->delay - span.delay, span.width);
}

/* New history starts as zeros, so only what enters it is masked. */
tg_var tgi_flow_zero_padded(tgi_streamer *self, tgi_flow *flow, tgi_span span, bool pads_end) {
    if (!pads_end && !flow->is_uniform && (!flow->delay || span.delay <= 0))
        return tgi_flow_window(self, flow, span);
    if (!flow->zeroed) {
        flow->zeroed =
            tgi_pool_copy(&self->trace->pool, flow, 1, sizeof *flow, &self->trace->error);
        if (!flow->zeroed)
            return flow->var;
        flow->zeroed->is_uniform = false;
        flow->zeroed->var =
            tg_where(tgi_flow_inside(self, flow, tgi_span_of(flow)), flow->var, tg_number(0));
    }
    return tgi_flow_window(self, flow->zeroed, span);
}

void tgi_flow_await(tgi_streamer *self, const tgi_flow *flow) {
    (void)TGI_PUSH(&self->trace->allocator, &self->awaited, *flow, &self->trace->error);
}
