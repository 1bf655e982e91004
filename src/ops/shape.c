/* Reshaping, broadcasting and transposing. */
#include "ops/rules.h"

static tgi_name shape_name(const tg_shape *shape) {
    tgi_name name;
    tgi_writer writer = tgi_writer_on(name.text, sizeof name.text);
    tgi_write_shape(&writer, shape);
    return name;
}

static bool infer_reshape(const tg_inference *inference, tg_error *err) {
    const tg_fact *x = inference->inputs[0];
    const tg_shape *shape = &inference->attrs[0].dims;
    if (!tgi_guard_equal(inference->trace, tg_shape_count(x->shape), tg_shape_count(*shape)))
        return tg_fail(err, TG_ERROR_SHAPE, "%s holds another number of elements",
                       shape_name(shape).text);
    return tgi_infer_result(inference, x->dtype, shape);
}

static bool reshape_kernel(const tg_kernel_call *call, tg_error *err) {
    (void)err;
    const tg_view *x = call->inputs;
    tgi_convert(call->outputs->data, x->dtype, 1, x->data, x->dtype, 1, tgi_view_count(x));
    return true;
}

static bool reshape_gradient(const tg_backward *backward) {
    backward->gradients[0] = tg_reshape(backward->cotangents[0], tg_var_shape(backward->inputs[0]));
    return true;
}

/* The shape attribute, after the axis of examples. */
static tg_shape stacked_shape(const tg_batching *batching) {
    tg_shape shape = batching->attrs[0].dims;
    tgi_shape_insert(&shape, 0, batching->size);
    return shape;
}

static bool batch_reshape(const tg_batching *batching) {
    batching->outputs[0] = tg_reshape(batching->inputs[0], stacked_shape(batching));
    return true;
}

const tg_op tgi_op_reshape = {.name = "reshape",
                              TGI_ATTRS(tgi_shape_attrs),
                              TGI_INPUTS(1, 1),
                              .infer = infer_reshape,
                              .kernel = reshape_kernel,
                              .gradient = reshape_gradient,
                              .batch = batch_reshape};

static tg_var fail_rank(const char *op, tg_var x) {
    return tg_trace_fail(x.trace, TG_ERROR_LIMIT, op, "the rank is not from 0 to %d", TG_MAX_RANK);
}

tg_var tg_reshape(tg_var x, tg_shape shape) {
    const tg_fact *fact = tgi_operand("reshape", x);
    if (!fact)
        return tgi_failed_var(x.trace);
    if (shape.rank < 0 || shape.rank > TG_MAX_RANK)
        return fail_rank("reshape", x);
    for (int axis = 0; axis < shape.rank; axis++) {
        if (!tgi_dim_is(shape.dims[axis], -1))
            continue;
        tg_shape others = shape;
        tgi_shape_remove(&others, axis);
        const tg_dim count = tg_shape_count(fact->shape);
        const tg_dim rest = tg_shape_count(others);
        bool fits = !tgi_dim_is(rest, 0);
        for (int other = 0; other < others.rank; other++)
            fits = fits && !tgi_dim_is(others.dims[other], -1);
        if (!fits || !tgi_guard_equal(x.trace, tg_dim_mul(tg_dim_div(count, rest), rest), count))
            return tg_trace_fail(x.trace, TG_ERROR_SHAPE, "reshape",
                                 "no single size fits the -1 of %s: %s", shape_name(&shape).text,
                                 tgi_fact_name(fact).text);
        shape.dims[axis] = tg_dim_div(count, rest);
    }
    if (tgi_shape_equal(&shape, &fact->shape))
        return x;
    return tg_apply_var(&tgi_op_reshape, &(tg_attr){.dims = shape}, &x, 1);
}

tg_var tg_flatten(tg_var x, int first, int last) {
    const tg_fact *fact = tgi_operand_axis("flatten", x, &first);
    if (!fact || !tgi_operand_axis("flatten", x, &last))
        return tgi_failed_var(x.trace);
    if (first > last)
        return tg_trace_fail(x.trace, TG_ERROR_ARGUMENT, "flatten", "axis %d is after axis %d: %s",
                             first, last, tgi_fact_name(fact).text);
    tg_shape shape = fact->shape;
    shape.dims[first] = tgi_shape_product(&shape, first, last + 1);
    for (int axis = last; axis > first; axis--)
        tgi_shape_remove(&shape, axis);
    return tg_reshape(x, shape);
}

tg_var tg_expand_dims(tg_var x, int axis) {
    const tg_fact *fact = tgi_operand("expand_dims", x);
    if (!fact)
        return tgi_failed_var(x.trace);
    tg_shape shape = fact->shape;
    if (shape.rank == TG_MAX_RANK)
        return fail_rank("expand_dims", x);
    if (axis < -shape.rank - 1 || axis > shape.rank)
        return tg_trace_fail(x.trace, TG_ERROR_SHAPE, "expand_dims", "cannot add axis %d: %s", axis,
                             tgi_fact_name(fact).text);
    tgi_shape_insert(&shape, axis < 0 ? axis + shape.rank + 1 : axis, tg_dim_of(1));
    return tg_reshape(x, shape);
}

tg_var tgi_append_axes(tg_var x, int count) {
    for (; count > 0; count--)
        x = tg_expand_dims(x, -1);
    return x;
}

tg_var tg_squeeze(tg_var x, int axis) {
    const tg_fact *fact = tgi_operand_axis("squeeze", x, &axis);
    if (!fact)
        return tgi_failed_var(x.trace);
    tg_shape shape = fact->shape;
    if (!tgi_guard_equal(x.trace, shape.dims[axis], tg_dim_of(1)))
        return tg_trace_fail(x.trace, TG_ERROR_SHAPE, "squeeze", "the size of axis %d is not 1: %s",
                             axis, tgi_fact_name(fact).text);
    tgi_shape_remove(&shape, axis);
    return tg_reshape(x, shape);
}

static bool broadcasts_to(tg_trace *trace, const tg_shape *from, const tg_shape *to) {
    const int added = to->rank - from->rank;
    bool fits = added >= 0;
    for (int axis = 0; fits && axis < from->rank; axis++)
        fits = tgi_dim_is(from->dims[axis], 1) ||
               tgi_guard_equal(trace, from->dims[axis], to->dims[added + axis]);
    return fits;
}

static bool infer_broadcast(const tg_inference *inference, tg_error *err) {
    const tg_fact *x = inference->inputs[0];
    const tg_shape *shape = &inference->attrs[0].dims;
    if (!broadcasts_to(inference->trace, &x->shape, shape))
        return tg_fail(err, TG_ERROR_SHAPE, "cannot broadcast to %s", shape_name(shape).text);
    return tgi_infer_result(inference, x->dtype, shape);
}

static bool broadcast_kernel(const tg_kernel_call *call, tg_error *err) {
    (void)err;
    const tg_view repeated = tgi_view_broadcast(call->inputs, call->outputs);
    tgi_view_copy(call->outputs, &repeated);
    return true;
}

static bool batch_broadcast(const tg_batching *batching) {
    const tg_var x = tgi_raise_examples(batching->inputs[0], batching->attrs[0].dims.rank);
    batching->outputs[0] = tg_broadcast(x, stacked_shape(batching));
    return true;
}

const tg_op tgi_op_broadcast = {.name = "broadcast",
                                TGI_ATTRS(tgi_shape_attrs),
                                TGI_INPUTS(1, 1),
                                .infer = infer_broadcast,
                                .kernel = broadcast_kernel,
                                .gradient = tgi_pass_gradient,
                                .batch = batch_broadcast};

tg_var tg_broadcast(tg_var x, tg_shape shape) {
    const tg_fact *fact = tgi_operand("broadcast", x);
    if (!fact)
        return tgi_failed_var(x.trace);
    if (tgi_shape_equal(&shape, &fact->shape))
        return x;
    return tg_apply_var(&tgi_op_broadcast, &(tg_attr){.dims = shape}, &x, 1);
}

tg_var tgi_fit(const char *op, const char *role, tg_var x, tg_shape shape) {
    const tg_fact *fact = tgi_operand(op, x);
    if (fact && !broadcasts_to(x.trace, &fact->shape, &shape))
        return tg_trace_fail(x.trace, TG_ERROR_SHAPE, op, "%s must broadcast to %s: %s", role,
                             shape_name(&shape).text, tgi_fact_name(fact).text);
    return tg_broadcast(x, shape);
}

static bool infer_transpose(const tg_inference *inference, tg_error *err) {
    const tg_fact *x = inference->inputs[0];
    const tg_shape *order = &inference->attrs[0].dims;
    tg_shape shape = x->shape;
    unsigned seen = 0;
    for (int axis = 0; order->rank == shape.rank && axis < shape.rank; axis++) {
        const tg_dim from = order->dims[axis];
        if (!tg_dim_is_known(from) || from.value < 0 || from.value >= shape.rank)
            break;
        seen |= 1U << from.value;
        shape.dims[axis] = x->shape.dims[from.value];
    }
    if (order->rank != shape.rank || seen != (1U << shape.rank) - 1)
        return tgi_refuse(err, "the order must name each axis once");
    return tgi_infer_result(inference, x->dtype, &shape);
}

static bool transpose_kernel(const tg_kernel_call *call, tg_error *err) {
    (void)err;
    tg_view turned = *call->outputs;
    turned.data = call->inputs->data;
    for (int axis = 0; axis < turned.rank; axis++)
        turned.strides[axis] = call->inputs->strides[call->attrs[0].dims.dims[axis].value];
    tgi_view_copy(call->outputs, &turned);
    return true;
}

static const tg_attr_spec transpose_attrs[] = {{"order", TG_ATTR_DIMS}};

static bool transpose_gradient(const tg_backward *backward) {
    const tg_shape *order = &backward->attrs[0].dims;
    tg_axes back = {.count = order->rank};
    for (int axis = 0; axis < order->rank; axis++)
        back.axes[order->dims[axis].value] = axis;
    backward->gradients[0] = tg_transpose(backward->cotangents[0], back);
    return true;
}

static bool batch_transpose(const tg_batching *batching) {
    const tg_shape *order = &batching->attrs[0].dims;
    tg_axes stacked = {.count = order->rank + 1};
    for (int axis = 0; axis < order->rank; axis++)
        stacked.axes[axis + 1] = (int)order->dims[axis].value + 1;
    batching->outputs[0] = tg_transpose(batching->inputs[0], stacked);
    return true;
}

const tg_op tgi_op_transpose = {.name = "transpose",
                                TGI_ATTRS(transpose_attrs),
                                TGI_INPUTS(1, 1),
                                .infer = infer_transpose,
                                .kernel = transpose_kernel,
                                .gradient = transpose_gradient,
                                .batch = batch_transpose};

tg_axes tg_axes_of(int count, const int *axes, bool keep) {
    /* An impossible count is kept, for the op to report. */
    tg_axes result = {.count = count && !axes ? -1 : count, .keep = keep};
    for (int i = 0; i < result.count && i < TG_MAX_RANK; i++)
        result.axes[i] = axes[i];
    return result;
}

tg_axes tg_all_axes(bool keep) {
    return (tg_axes){.keep = keep, .all = true};
}

tg_var tg_transpose(tg_var x, tg_axes order) {
    const tg_fact *fact = tgi_operand("transpose", x);
    if (!fact)
        return tgi_failed_var(x.trace);
    const int rank = fact->shape.rank;
    if (!order.all && order.count != rank)
        return tg_trace_fail(x.trace, TG_ERROR_SHAPE, "transpose",
                             "the order must name each axis once: %s", tgi_fact_name(fact).text);
    tg_attr attr = {.dims = {.rank = rank}};
    bool moves = false;
    for (int axis = 0; axis < rank; axis++) {
        int from = order.all ? rank - 1 - axis : order.axes[axis];
        if (!tgi_operand_axis("transpose", x, &from))
            return tgi_failed_var(x.trace);
        attr.dims.dims[axis] = tg_dim_of(from);
        moves = moves || from != axis;
    }
    return moves ? tg_apply_var(&tgi_op_transpose, &attr, &x, 1) : x;
}

tg_var tg_swap_axes(tg_var x, int a, int b) {
    const tg_fact *fact = tgi_operand_axis("swap_axes", x, &a);
    if (!fact || !tgi_operand_axis("swap_axes", x, &b))
        return tgi_failed_var(x.trace);
    tg_axes order = {.count = fact->shape.rank};
    for (int axis = 0; axis < order.count; axis++)
        order.axes[axis] = axis == a ? b : axis == b ? a : axis;
    return tg_transpose(x, order);
}
