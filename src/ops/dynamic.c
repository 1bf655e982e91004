/* Reading and writing a window whose start is met at run time. */
#include "ops/index.h"

#include <inttypes.h>

bool tgi_fail_window(int64_t start, int64_t length, int64_t size, tg_error *err) {
    return tg_fail(err, TG_ERROR_INDEX,
                   "%" PRId64 " elements from index %" PRId64
                   " are out of range for an axis of size %" PRId64,
                   length, start, size);
}

static bool check_window(const tg_inference *inference, tg_dim length, tg_error *err) {
    const tg_dim size = inference->inputs[0]->shape.dims[inference->attrs[0].integer];
    if (!tgi_dim_is(tg_shape_count(inference->inputs[1]->shape), 1))
        return tgi_refuse(err, "the start must be a scalar");
    return (tgi_guard_at_most(inference->trace, tg_dim_of(0), length) &&
            tgi_guard_at_most(inference->trace, length, size)) ||
           tgi_refuse(err, "the length must be from 0 to the size of the axis");
}

bool tgi_narrow_to_window(tg_view *view, int axis, const tg_view *start, const tg_view *part,
                          tg_error *err) {
    const int64_t size = view->shape[axis], length = part->shape[axis];
    const int64_t given = *(const int64_t *)start->data, first = tgi_from_start(given, size);
    if (first < 0 || first > size - length)
        return tgi_fail_window(given, length, size, err);
    *view = tgi_view_narrow(view, axis, first, length);
    return true;
}

static bool infer_dynamic_slice(const tg_inference *inference, tg_error *err) {
    const tg_shape *length = &inference->attrs[1].dims;
    if (length->rank != 1)
        return tg_fail(err, TG_ERROR_ARGUMENT, "needs one length");
    if (!tgi_check_indexing(inference, err) || !check_window(inference, length->dims[0], err))
        return false;
    tg_shape shape = inference->inputs[0]->shape;
    shape.dims[inference->attrs[0].integer] = length->dims[0];
    return tgi_infer_result(inference, inference->inputs[0]->dtype, &shape);
}

static bool dynamic_slice_kernel(const tg_kernel_call *call, tg_error *err) {
    tg_view window = call->inputs[0];
    if (!tgi_narrow_to_window(&window, (int)call->attrs[0].integer, &call->inputs[1], call->outputs,
                              err))
        return false;
    tgi_view_copy(call->outputs, &window);
    return true;
}

static bool dynamic_slice_gradient(const tg_backward *backward) {
    backward->gradients[0] =
        tg_dynamic_update(tgi_zeros_like(backward->inputs[0]), (int)backward->attrs[0].integer,
                          backward->inputs[1], backward->cotangents[0]);
    return true;
}

static bool batch_dynamic_slice(const tg_batching *batching) {
    if (!batching->mapped[1])
        batching->outputs[0] =
            tg_dynamic_slice(batching->inputs[0], (int)batching->attrs[0].integer + 1,
                             batching->inputs[1], batching->attrs[1].dims.dims[0]);
    return !batching->mapped[1];
}

const tg_op tgi_op_dynamic_slice = {.name = "dynamic_slice",
                                    TGI_ATTRS(tgi_axis_length_attrs),
                                    TGI_INPUTS(2, 2),
                                    .infer = infer_dynamic_slice,
                                    .kernel = dynamic_slice_kernel,
                                    .gradient = dynamic_slice_gradient,
                                    .batch = batch_dynamic_slice};

tg_var tg_dynamic_slice(tg_var x, int axis, tg_var start, tg_dim length) {
    if (!tgi_operand_axis("dynamic_slice", x, &axis))
        return tgi_failed_var(x.trace);
    const tg_attr attrs[] = {{.integer = axis}, {.dims = TG_SHAPE(length)}};
    const tg_var inputs[] = {x, tgi_as_index("dynamic_slice", x.trace, start)};
    return tg_apply_var(&tgi_op_dynamic_slice, attrs, inputs, 2);
}

static bool infer_dynamic_update(const tg_inference *inference, tg_error *err) {
    if (!tgi_check_indexing(inference, err))
        return false;
    const tg_fact *x = inference->inputs[0];
    const tg_fact *update = inference->inputs[2];
    const int axis = (int)inference->attrs[0].integer;
    if (update->dtype != x->dtype)
        return tgi_refuse(err, "dtypes differ");
    if (!tgi_guard_shapes(inference->trace, &x->shape, &update->shape, axis))
        return tgi_refuse(err, "the update must match the other axes");
    return check_window(inference, update->shape.dims[axis], err) &&
           tgi_infer_result(inference, x->dtype, &x->shape);
}

static bool dynamic_update_kernel(const tg_kernel_call *call, tg_error *err) {
    tg_view window = *call->outputs;
    if (!tgi_narrow_to_window(&window, (int)call->attrs[0].integer, &call->inputs[1],
                              &call->inputs[2], err))
        return false;
    tgi_view_copy(call->outputs, &call->inputs[0]);
    tgi_view_copy(&window, &call->inputs[2]);
    return true;
}

static bool dynamic_update_gradient(const tg_backward *backward) {
    const int axis = (int)backward->attrs[0].integer;
    const tg_var g = backward->cotangents[0];
    const tg_var start = backward->inputs[1];
    const tg_var update = backward->inputs[2];
    backward->gradients[0] = tg_dynamic_update(g, axis, start, tgi_zeros_like(update));
    backward->gradients[2] = tg_dynamic_slice(g, axis, start, tg_var_dim(update, axis));
    return true;
}

static bool batch_dynamic_update(const tg_batching *batching) {
    const tg_var *inputs = batching->inputs;
    const bool *mapped = batching->mapped;
    if (!mapped[1])
        batching->outputs[0] = tg_dynamic_update(tgi_stacked(inputs[0], mapped[0], batching->size),
                                                 (int)batching->attrs[0].integer + 1, inputs[1],
                                                 tgi_stacked(inputs[2], mapped[2], batching->size));
    return !mapped[1];
}

const tg_op tgi_op_dynamic_update = {.name = "dynamic_update",
                                     TGI_ATTRS(tgi_axis_attrs),
                                     TGI_INPUTS(3, 3),
                                     .infer = infer_dynamic_update,
                                     .kernel = dynamic_update_kernel,
                                     .gradient = dynamic_update_gradient,
                                     .batch = batch_dynamic_update};

tg_var tg_dynamic_update(tg_var x, int axis, tg_var start, tg_var update) {
    const char *op = tgi_op_dynamic_update.name;
    const tg_fact *fact = tgi_operand_axis(op, x, &axis);
    if (!fact)
        return tgi_failed_var(x.trace);
    start = tgi_as_index(op, x.trace, start);
    const tg_var inputs[] = {x, start, tgi_as_dtype(op, x.trace, update, fact->dtype)};
    return tg_apply_var(&tgi_op_dynamic_update, &(tg_attr){.integer = axis}, inputs, 3);
}
