/* Cutting and joining along one axis, at places that are known before the run. */
#include "ops/rules.h"

#include <inttypes.h>

/* Each bound also holds for an empty slice at either end, so a symbolic length may be 0. */
static bool guard_slice(tg_trace *trace, tg_dim size, tg_dim start, tg_dim length, int64_t step) {
    const tg_dim zero = tg_dim_of(0);
    const tg_dim one = tg_dim_of(1);
    if (!tgi_guard_at_most(trace, zero, length))
        return false;
    const tg_dim last = tg_dim_add(start, tg_dim_mul(tg_dim_sub(length, one), tg_dim_of(step)));
    const tg_dim lowest = step > 0 ? start : last;
    const tg_dim highest = step > 0 ? last : start;
    return tgi_guard_at_most(trace, zero, lowest) &&
           tgi_guard_at_most(trace, tg_dim_add(highest, one), size);
}

static bool infer_slice(const tg_inference *inference, tg_error *err) {
    const tg_fact *x = inference->inputs[0];
    const int64_t axis = inference->attrs[TGI_SLICE_AXIS].integer;
    const tg_shape *range = &inference->attrs[TGI_SLICE_RANGE].dims;
    const int64_t step = inference->attrs[TGI_SLICE_STEP].integer;
    if (!tgi_check_axis(axis, x->shape.rank, err))
        return false;
    if (range->rank != 2 || !step)
        return tg_fail(err, TG_ERROR_ARGUMENT, "needs a start, a length and a step that is not 0");
    if (!guard_slice(inference->trace, x->shape.dims[axis], range->dims[0], range->dims[1], step)) {
        char start[64];
        char length[64];
        tg_dim_format(range->dims[0], start, sizeof start);
        tg_dim_format(range->dims[1], length, sizeof length);
        return tg_fail(err, TG_ERROR_SHAPE, "axis %" PRId64 " has no range of length %s from %s",
                       axis, length, start);
    }
    tg_shape shape = x->shape;
    shape.dims[axis] = range->dims[1];
    return tgi_infer_result(inference, x->dtype, &shape);
}

static bool slice_kernel(const tg_kernel_call *call, tg_error *err) {
    (void)err;
    const int axis = (int)call->attrs[TGI_SLICE_AXIS].integer;
    const tg_dim *range = call->attrs[TGI_SLICE_RANGE].dims.dims;
    tg_view part = tgi_view_narrow(call->inputs, axis, range[0].value, range[1].value);
    if (range[1].value > 1)
        part.strides[axis] *= call->attrs[TGI_SLICE_STEP].integer;
    tgi_view_copy(call->outputs, &part);
    return true;
}

static const tg_attr_spec slice_attrs[] = {
    [TGI_SLICE_AXIS] = {"axis", TG_ATTR_INT},
    [TGI_SLICE_RANGE] = {"range", TG_ATTR_DIMS},
    [TGI_SLICE_STEP] = {"step", TG_ATTR_INT},
};

static bool slice_gradient(const tg_backward *backward) {
    const int axis = (int)backward->attrs[TGI_SLICE_AXIS].integer;
    const int64_t step = backward->attrs[TGI_SLICE_STEP].integer;
    const tg_dim length = backward->attrs[TGI_SLICE_RANGE].dims.dims[1];
    const tg_dim size = tg_var_dim(backward->inputs[0], axis);
    tg_dim start = backward->attrs[TGI_SLICE_RANGE].dims.dims[0];
    tg_var g = backward->cotangents[0];
    if (step != 1 && step != -1) {
        const tg_var offsets = tgi_multiples(g.trace, length, tg_dim_of(step));
        backward->gradients[0] =
            tgi_take_transposed(g, tg_add(offsets, tg_dim_to_var(g.trace, start)), axis, size);
        return true;
    }
    if (step < 0) {
        g = tg_flip(g, axis);
        start = tg_dim_add(tg_dim_sub(start, length), tg_dim_of(1));
    }
    backward->gradients[0] =
        tg_pad(g, axis, start, tg_dim_sub(size, tg_dim_add(start, length)), tg_number(0));
    return true;
}

const tg_op tgi_op_slice = {.name = "slice",
                            TGI_ATTRS(slice_attrs),
                            TGI_INPUTS(1, 1),
                            .infer = infer_slice,
                            .kernel = slice_kernel,
                            .gradient = slice_gradient,
                            .batch = tgi_batch_along_axis};

tg_var tgi_slice(tg_var x, int axis, tg_dim start, tg_dim length, int64_t step) {
    const tg_fact *fact = tgi_operand_axis("slice", x, &axis);
    if (!fact)
        return tgi_failed_var(x.trace);
    if (tgi_dim_is(length, 1))
        step = 1;
    if (step == 1 && tgi_dim_is(start, 0) && tg_dim_equal(length, fact->shape.dims[axis]))
        return x;
    const tg_attr attrs[] = {
        [TGI_SLICE_AXIS] = {.integer = axis},
        [TGI_SLICE_RANGE] = {.dims = TG_SHAPE(start, length)},
        [TGI_SLICE_STEP] = {.integer = step},
    };
    return tg_apply_var(&tgi_op_slice, attrs, &x, 1);
}

/* Where Python puts a bound: from 0 to `size` going up, and from -1 to `size` - 1 going down. */
static tg_dim clamp_bound(int64_t bound, tg_dim size, bool down) {
    if (bound < 0)
        return tg_dim_max(tg_dim_add(size, tg_dim_of(tgi_max(bound, -INT64_MAX / 2))),
                          tg_dim_of(-down));
    const tg_dim top = tg_dim_sub(size, tg_dim_of(down));
    return bound >= INT64_MAX / 2 ? top : tg_dim_min(tg_dim_of(bound), top);
}

tg_var tg_slice(tg_var x, int axis, int64_t start, int64_t stop, int64_t step) {
    const tg_fact *fact = tgi_operand_axis("slice", x, &axis);
    if (!fact)
        return tgi_failed_var(x.trace);
    if (!step)
        return tg_trace_fail(x.trace, TG_ERROR_ARGUMENT, "slice", "the step is 0");
    step = tgi_clamped_step(step);
    const bool down = step < 0;
    const tg_dim size = fact->shape.dims[axis];
    const tg_dim one = tg_dim_of(1);
    const tg_dim first = clamp_bound(start, size, down);
    const tg_dim end = down && stop == TG_END ? tg_dim_of(-1) : clamp_bound(stop, size, down);
    /* The unclamped start gives the same span, and gives x[1:] and x[:-1] one expression. */
    const tg_dim from = !down && start >= 0 ? tg_dim_of(tgi_min(start, TGI_FAR)) : first;
    const tg_dim span =
        tg_dim_max(down ? tg_dim_sub(from, end) : tg_dim_sub(end, from), tg_dim_of(0));
    const tg_dim stride = tg_dim_of(down ? -step : step);
    const tg_dim length = tg_dim_div(tg_dim_add(span, tg_dim_sub(stride, one)), stride);
    if (tgi_dim_is(length, 0))
        return tgi_slice(x, axis, tg_dim_of(0), length, 1);
    return tgi_slice(x, axis, first, length, step);
}

tg_var tg_narrow(tg_var x, int axis, tg_dim start, tg_dim length) {
    const tg_fact *fact = tgi_operand_axis("narrow", x, &axis);
    if (!fact)
        return tgi_failed_var(x.trace);
    if (tg_dim_is_known(start) && start.value < 0)
        start = tg_dim_add(start, fact->shape.dims[axis]);
    return tgi_slice(x, axis, start, length, 1);
}

tg_var tg_index(tg_var x, int axis, int64_t index) {
    const tg_fact *fact = tgi_operand_axis("index", x, &axis);
    if (!fact)
        return tgi_failed_var(x.trace);
    const tg_dim size = fact->shape.dims[axis];
    if (tg_dim_is_known(size) && (index < -size.value || index >= size.value))
        return tg_trace_fail(x.trace, TG_ERROR_SHAPE, "index",
                             "axis %d has no index %" PRId64 ": %s", axis, index,
                             tgi_fact_name(fact).text);
    return tg_squeeze(tg_narrow(x, axis, tg_dim_of(index), tg_dim_of(1)), axis);
}

tg_var tg_flip(tg_var x, int axis) {
    const tg_fact *fact = tgi_operand_axis("flip", x, &axis);
    if (!fact)
        return tgi_failed_var(x.trace);
    const tg_dim size = fact->shape.dims[axis];
    return tgi_slice(x, axis, tg_dim_sub(size, tg_dim_of(1)), size, -1);
}

void tg_split(tg_var x, int axis, tg_var *parts, int count) {
    if (!parts || count < 1) {
        tg_trace_fail(x.trace, TG_ERROR_ARGUMENT, "split", "there must be at least one part");
        return;
    }
    const tg_fact *fact = tgi_operand_axis("split", x, &axis);
    const tg_dim size = fact ? fact->shape.dims[axis] : tg_dim_of(0);
    const tg_dim length = tg_dim_div(size, tg_dim_of(count));
    if (fact && !tgi_guard_equal(x.trace, tg_dim_mul(length, tg_dim_of(count)), size))
        tg_trace_fail(x.trace, TG_ERROR_SHAPE, "split", "axis %d has no %d equal parts: %s", axis,
                      count, tgi_fact_name(fact).text);
    for (int i = 0; i < count; i++)
        parts[i] = tgi_slice(x, axis, tg_dim_mul(length, tg_dim_of(i)), length, 1);
}

static bool infer_concat(const tg_inference *inference, tg_error *err) {
    const tg_fact *first = inference->inputs[0];
    const int64_t joined = inference->attrs[0].integer;
    tg_shape shape = first->shape;
    if (!tgi_check_axis(joined, shape.rank, err))
        return false;
    for (int i = 1; i < inference->input_count; i++) {
        const tg_fact *part = inference->inputs[i];
        if (part->dtype != first->dtype)
            return tgi_refuse(err, "dtypes differ");
        if (part->shape.rank != shape.rank)
            return tgi_refuse(err, "ranks differ");
        for (int axis = 0; axis < shape.rank; axis++) {
            if (axis == joined)
                shape.dims[axis] = tg_dim_add(shape.dims[axis], part->shape.dims[axis]);
            else if (!tgi_unify(inference->trace, &shape.dims[axis], part->shape.dims[axis]))
                return tg_fail(err, TG_ERROR_SHAPE, "the sizes of axis %d differ", axis);
        }
    }
    return tgi_infer_result(inference, first->dtype, &shape);
}

static bool concat_kernel(const tg_kernel_call *call, tg_error *err) {
    (void)err;
    const int axis = (int)call->attrs[0].integer;
    int64_t start = 0;
    for (int i = 0; i < call->input_count; i++) {
        const tg_view *part = &call->inputs[i];
        const tg_view place = tgi_view_narrow(call->outputs, axis, start, part->shape[axis]);
        tgi_view_copy(&place, part);
        start += part->shape[axis];
    }
    return true;
}

static bool concat_gradient(const tg_backward *backward) {
    const int axis = (int)backward->attrs[0].integer;
    tg_dim start = tg_dim_of(0);
    for (int i = 0; i < backward->input_count; i++) {
        const tg_dim length = tg_var_dim(backward->inputs[i], axis);
        if (backward->wanted[i])
            backward->gradients[i] = tgi_slice(backward->cotangents[0], axis, start, length, 1);
        start = tg_dim_add(start, length);
    }
    return true;
}

const tg_op tgi_op_concat = {.name = "concat",
                             TGI_ATTRS(tgi_axis_attrs),
                             TGI_INPUTS(1, -1),
                             .infer = infer_concat,
                             .kernel = concat_kernel,
                             .gradient = concat_gradient,
                             .batch = tgi_batch_along_axis};

static tg_var join(const char *op, const tg_var *parts, int count, int axis, bool on_new_axis) {
    if (!parts || count < 1)
        return tgi_failed_var(NULL);
    tg_trace *trace = tgi_trace_of(op, parts, count);
    tg_var *ready = trace ? tgi_trace_alloc(trace, (size_t)count, sizeof *ready) : NULL;
    if (!ready)
        return tgi_failed_var(tgi_any_trace(parts, count));
    tg_dtype dtype = TG_NO_DTYPE;
    const tg_shape first = tg_var_shape(parts[0]);
    for (int i = 0; i < count; i++) {
        const tg_shape shape = tg_var_shape(parts[i]);
        if (on_new_axis && !tgi_guard_shapes(trace, &first, &shape, -1))
            return tgi_fail_pair(op, "shapes differ", parts[0], parts[i]);
        dtype = tgi_promote(dtype, tg_var_dtype(parts[i]));
    }
    for (int i = 0; i < count; i++)
        ready[i] = tg_cast(on_new_axis ? tg_expand_dims(parts[i], axis) : parts[i], dtype);
    if (!tgi_operand_axis(op, ready[0], &axis))
        return tgi_failed_var(trace);
    return count == 1 ? ready[0]
                      : tg_apply_var(&tgi_op_concat, &(tg_attr){.integer = axis}, ready, count);
}

tg_var tg_concat(const tg_var *parts, int count, int axis) {
    return join("concat", parts, count, axis, false);
}

tg_var tg_stack(const tg_var *parts, int count, int axis) {
    return join("stack", parts, count, axis, true);
}

tg_var tg_pad(tg_var x, int axis, tg_dim before, tg_dim after, tg_var value) {
    const tg_fact *fact = tgi_operand_axis("pad", x, &axis);
    if (!fact)
        return tgi_failed_var(x.trace);
    if (!tgi_guard_at_most(x.trace, tg_dim_of(0), tg_dim_min(before, after)))
        return tg_trace_fail(x.trace, TG_ERROR_ARGUMENT, "pad", "a width is negative");
    value = tgi_as_dtype("pad", x.trace, value, fact->dtype);
    if (tg_var_rank(value))
        return tg_trace_fail(x.trace, TG_ERROR_SHAPE, "pad", "the value must be a scalar");
    tg_shape margin = fact->shape;
    tg_var parts[3];
    int count = 0;
    margin.dims[axis] = before;
    if (!tgi_dim_is(before, 0))
        parts[count++] = tg_broadcast(value, margin);
    parts[count++] = x;
    margin.dims[axis] = after;
    if (!tgi_dim_is(after, 0))
        parts[count++] = tg_broadcast(value, margin);
    return tg_concat(parts, count, axis);
}
