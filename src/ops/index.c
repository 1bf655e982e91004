/* Reading and writing at places that are met at run time. */
#include "ops/rules.h"

#include <inttypes.h>

bool tgi_fail_index(int64_t index, int64_t size, tg_error *err) {
    return tg_fail(err, TG_ERROR_INDEX,
                   "index %" PRId64 " is out of range for an axis of size %" PRId64, index, size);
}

bool tgi_fail_window(int64_t start, int64_t length, int64_t size, tg_error *err) {
    return tg_fail(err, TG_ERROR_INDEX,
                   "%" PRId64 " elements from index %" PRId64
                   " are out of range for an axis of size %" PRId64,
                   length, start, size);
}

/* Kernels check every index first, even where the result is empty, and then use `from_start`. */
static bool check_indices(const tg_view *indices, int64_t size, tg_error *err) {
    const int64_t *values = indices->data;
    const int64_t count = tgi_view_count(indices);
    for (int64_t i = 0; i < count; i++)
        if (values[i] < -size || values[i] >= size)
            return tgi_fail_index(values[i], size, err);
    return true;
}

static int64_t from_start(int64_t index, int64_t size) {
    return index < 0 ? index + size : index;
}

/* Every op here takes x and then i64 indices, and has the axis as its first attribute. */
static bool check_operands(const tg_inference *inference, tg_error *err) {
    return tgi_check_axis(inference->attrs[0].integer, inference->inputs[0]->shape.rank, err) &&
           (inference->inputs[1]->dtype == TG_I64 || tgi_refuse(err, "indices must be i64"));
}

static tg_var read_at(const tg_op *op, tg_var x, tg_var indices, int axis) {
    if (!tgi_operand_axis(op->name, x, &axis))
        return tgi_failed_var(x.trace);
    const tg_var inputs[] = {x, tgi_as_index(op->name, x.trace, indices)};
    return tgi_apply(op, &(tg_attr){.integer = axis}, inputs, 2);
}

static bool infer_take(const tg_inference *inference, tg_error *err) {
    if (!check_operands(inference, err))
        return false;
    const int axis = (int)inference->attrs[0].integer;
    const tg_shape *indices = &inference->inputs[1]->shape;
    tg_shape shape = inference->inputs[0]->shape;
    tgi_shape_remove(&shape, axis);
    if (shape.rank + indices->rank > TG_MAX_RANK)
        return tg_fail(err, TG_ERROR_LIMIT, "the result's rank is above %d", TG_MAX_RANK);
    for (int i = 0; i < indices->rank; i++)
        tgi_shape_insert(&shape, axis + i, indices->dims[i]);
    return tgi_infer_result(inference, inference->inputs[0]->dtype, &shape);
}

static bool take_kernel(const tg_kernel_call *call, tg_error *err) {
    const tg_view *x = &call->inputs[0];
    const int axis = (int)call->attrs[0].integer;
    const int64_t size = x->shape[axis];
    if (!check_indices(&call->inputs[1], size, err))
        return false;
    if (!tgi_view_count(call->outputs))
        return true;
    int64_t outer = 1;
    for (int before = 0; before < axis; before++)
        outer *= x->shape[before];
    const int64_t row_bytes = (int64_t)tgi_view_bytes(x) / (outer * size);
    const int64_t *indices = call->inputs[1].data;
    const int64_t count = tgi_view_count(&call->inputs[1]);
    const char *from = x->data;
    char *to = call->outputs->data;
    for (int64_t block = 0; block < outer; block++, from += size * row_bytes)
        for (int64_t i = 0; i < count; i++, to += row_bytes)
            memcpy(to, from + from_start(indices[i], size) * row_bytes, (size_t)row_bytes);
    return true;
}

static bool take_gradient(const tg_backward *backward) {
    const int axis = (int)backward->attrs[0].integer;
    backward->gradients[0] = tgi_take_transposed(backward->cotangents[0], backward->inputs[1], axis,
                                                 tg_var_dim(backward->inputs[0], axis));
    return true;
}

/* Each example takes from its own x, which is a gather. */
static tg_var take_in_each(tg_var x, tg_var indices, int axis) {
    const tg_shape places = tg_var_shape(indices);
    tg_shape spread = tg_var_shape(x);
    for (int other = 1; other < spread.rank; other++)
        spread.dims[other] =
            other == axis ? tgi_shape_product(&places, 1, places.rank) : tg_dim_of(1);
    tg_shape shape = tg_var_shape(x);
    tgi_shape_remove(&shape, axis);

    for (int i = 1; i < places.rank; i++)
        tgi_shape_insert(&shape, axis + i - 1, places.dims[i]);
    return tg_reshape(tg_gather(x, tg_reshape(indices, spread), axis), shape);
}

static bool batch_take(const tg_batching *batching) {
    const int axis = (int)batching->attrs[0].integer;
    const tg_var x = batching->inputs[0];
    const tg_var indices = batching->inputs[1];
    batching->outputs[0] = !batching->mapped[1] ? tg_take(x, indices, axis + 1)
                           : !batching->mapped[0]
                               ? tgi_move_axis(tg_take(x, indices, axis), axis, 0)
                               : take_in_each(x, indices, axis + 1);
    return true;
}

const tg_op tgi_op_take = {.name = "take",
                           TGI_ATTRS(tgi_axis_attrs),
                           TGI_INPUTS(2, 2),
                           .infer = infer_take,
                           .kernel = take_kernel,
                           .gradient = take_gradient,
                           .batch = batch_take};

tg_var tg_take(tg_var x, tg_var indices, int axis) {
    return read_at(&tgi_op_take, x, indices, axis);
}

static bool infer_take_transposed(const tg_inference *inference, tg_error *err) {
    const tg_fact *values = inference->inputs[0];
    const tg_fact *indices = inference->inputs[1];
    const int64_t axis = inference->attrs[0].integer;
    const tg_shape *size = &inference->attrs[1].dims;
    if (!check_operands(inference, err))
        return false;
    tg_shape shape = values->shape;
    if (size->rank != 1 ||
        !tgi_guard_fact(inference->trace, indices, TG_I64, TG_SHAPE(shape.dims[axis])))
        return tgi_refuse(err, "needs one size, and an index for each element along the axis");
    shape.dims[axis] = size->dims[0];
    return tgi_infer_result(inference, values->dtype, &shape);
}

static void decompose_take_transposed(const tg_var *inputs, int input_count, const tg_attr *attrs,
                                      tg_var *outputs) {
    (void)input_count;
    const int axis = (int)attrs[0].integer;
    tg_shape shape = tg_var_shape(inputs[0]);
    tg_shape places = shape;
    for (int other = 0; other < shape.rank; other++)
        places.dims[other] = other == axis ? shape.dims[axis] : tg_dim_of(1);
    shape.dims[axis] = attrs[1].dims.dims[0];
    outputs[0] = tg_scatter_add(tg_full(inputs[0].trace, tg_var_dtype(inputs[0]), shape, 0),
                                tg_reshape(inputs[1], places), inputs[0], axis);
}

static bool take_transposed_gradient(const tg_backward *backward) {
    backward->gradients[0] =
        tg_take(backward->cotangents[0], backward->inputs[1], (int)backward->attrs[0].integer);
    return true;
}

static const tg_attr_spec axis_length_attrs[] = {{"axis", TG_ATTR_INT}, {"length", TG_ATTR_DIMS}};

const tg_op tgi_op_take_transposed = {.name = "take_transposed",
                                      TGI_ATTRS(axis_length_attrs),
                                      TGI_INPUTS(2, 2),
                                      .infer = infer_take_transposed,
                                      .decompose = decompose_take_transposed,
                                      .gradient = take_transposed_gradient};

tg_var tgi_take_transposed(tg_var values, tg_var indices, int axis, tg_dim size) {
    const tg_shape places = tg_var_shape(indices);
    const tg_var inputs[] = {places.rank ? tg_flatten(values, axis, axis + places.rank - 1)
                                         : tg_expand_dims(values, axis),
                             tg_reshape(indices, TG_SHAPE(tg_shape_count(&places)))};
    const tg_attr attrs[] = {{.integer = axis}, {.dims = TG_SHAPE(size)}};
    return tgi_apply(&tgi_op_take_transposed, attrs, inputs, 2);
}

static bool infer_gather(const tg_inference *inference, tg_error *err) {
    if (!check_operands(inference, err))
        return false;
    const tg_shape *indices = &inference->inputs[1]->shape;
    tg_shape shape = inference->inputs[0]->shape;
    if (indices->rank != shape.rank)
        return tgi_refuse(err, "ranks differ");
    shape.dims[inference->attrs[0].integer] = tg_dim_of(1);
    if (!tgi_broadcast_shapes(inference->trace, &shape, indices))
        return tgi_refuse(err, "the other axes do not broadcast");
    return tgi_infer_result(inference, inference->inputs[0]->dtype, &shape);
}

static bool gather_kernel(const tg_kernel_call *call, tg_error *err) {
    const tg_view *result = call->outputs;
    const int axis = (int)call->attrs[0].integer;
    const int64_t size = call->inputs[0].shape[axis];
    if (!check_indices(&call->inputs[1], size, err))
        return false;
    const tg_view x = tgi_view_broadcast(&call->inputs[0], result);
    const tg_view indices = tgi_view_broadcast(&call->inputs[1], result);
    const int64_t bytes = (int64_t)tg_dtype_size(x.dtype);
    const int64_t lanes = result->shape[axis] ? tgi_lane_count(result, axis) : 0;
    for (int64_t lane = 0; lane < lanes; lane++) {
        const char *from = tgi_lane(&x, axis, lane);
        const int64_t *places = tgi_lane(&indices, axis, lane);
        char *to = tgi_lane(result, axis, lane);
        for (int64_t i = 0; i < result->shape[axis]; i++) {
            const int64_t place = from_start(places[i * indices.strides[axis]], size);
            memcpy(to + i * result->strides[axis] * bytes, from + place * x.strides[axis] * bytes,
                   (size_t)bytes);
        }
    }
    return true;
}

static bool gather_gradient(const tg_backward *backward) {
    const int axis = (int)backward->attrs[0].integer;
    const tg_var g = backward->cotangents[0];
    tg_shape shape = tg_var_shape(g);
    shape.dims[axis] = tg_var_dim(backward->inputs[0], axis);
    backward->gradients[0] =
        tg_scatter_add(tg_full(g.trace, tg_var_dtype(g), shape, 0), backward->inputs[1], g, axis);
    return true;
}

const tg_op tgi_op_gather = {.name = "gather",
                             TGI_ATTRS(tgi_axis_attrs),
                             TGI_INPUTS(2, 2),
                             .infer = infer_gather,
                             .kernel = gather_kernel,
                             .gradient = gather_gradient,
                             .batch = tgi_batch_along_axis};

tg_var tg_gather(tg_var x, tg_var indices, int axis) {
    return read_at(&tgi_op_gather, x, indices, axis);
}

/* x, indices and updates. The last two have one shape, which is that of x but for the axis. */
static bool infer_scatter(const tg_inference *inference, tg_error *err) {
    if (!check_operands(inference, err))
        return false;
    const tg_fact *x = inference->inputs[0];
    const tg_shape *indices = &inference->inputs[1]->shape;
    if (!tgi_guard_shapes(inference->trace, &x->shape, indices, (int)inference->attrs[0].integer))
        return tgi_refuse(err, "the indices must match the other axes");
    if (!tgi_guard_fact(inference->trace, inference->inputs[2], x->dtype, *indices))
        return tgi_refuse(err, "the updates must have the dtype of x and the shape of the indices");
    return tgi_infer_result(inference, x->dtype, &x->shape);
}

/* One lane of the result, of the indices and of the updates. All three have one stride. */
typedef struct scatter_lane {
    char *result;
    const int64_t *places;
    const char *updates;
    int64_t size, count, stride;
    tg_dtype dtype;
} scatter_lane;

static void overwrite_lane(const scatter_lane *lane) {
    const size_t bytes = tg_dtype_size(lane->dtype);
    const int64_t step = lane->stride * (int64_t)bytes;
    for (int64_t i = 0; i < lane->count; i++)
        memcpy(lane->result + from_start(lane->places[i * lane->stride], lane->size) * step,
               lane->updates + i * step, bytes);
}

/* Sums build up in `totals`, so that each is rounded once. */
static void add_to_lane(const scatter_lane *lane, void *totals) {
    const tg_dtype exact = tgi_exact(lane->dtype);
    const int64_t step = lane->stride * (int64_t)tg_dtype_size(lane->dtype);
    tgi_chunk chunk;
    tgi_convert(totals, exact, 1, lane->result, lane->dtype, lane->stride, lane->size);
    for (int64_t first = 0; first < lane->count; first += TGI_CHUNK) {
        const int64_t count = tgi_min(TGI_CHUNK, lane->count - first);
        tgi_convert(&chunk, exact, 1, lane->updates + first * step, lane->dtype, lane->stride,
                    count);
        for (int64_t i = 0; i < count; i++) {
            const int64_t place = from_start(lane->places[(first + i) * lane->stride], lane->size);
            if (exact == TG_F64)
                ((double *)totals)[place] += chunk.reals[i];
            else
                ((uint64_t *)totals)[place] += chunk.bits[i];
        }
    }
    tgi_convert(lane->result, lane->dtype, lane->stride, totals, exact, 1, lane->size);
}

static size_t scatter_add_scratch_size(const tg_kernel_call *call) {
    int64_t bytes = 0;
    return tgi_mul(call->inputs->shape[call->attrs[0].integer], sizeof(double), &bytes)
               ? (size_t)bytes
               : SIZE_MAX;
}

static bool scatter_kernel(const tg_kernel_call *call, tg_error *err) {
    const tg_view *result = call->outputs;
    const tg_view *indices = &call->inputs[1];
    const int axis = (int)call->attrs[0].integer;
    if (!check_indices(indices, result->shape[axis], err))
        return false;
    tgi_view_copy(result, &call->inputs[0]);
    const int64_t lanes = indices->shape[axis] ? tgi_lane_count(indices, axis) : 0;
    for (int64_t i = 0; i < lanes; i++) {
        const scatter_lane lane = {.result = tgi_lane(result, axis, i),
                                   .places = tgi_lane(indices, axis, i),
                                   .updates = tgi_lane(&call->inputs[2], axis, i),
                                   .size = result->shape[axis],
                                   .count = indices->shape[axis],
                                   .stride = result->strides[axis],
                                   .dtype = result->dtype};
        if (call->op == &tgi_op_scatter_add)
            add_to_lane(&lane, call->scratch);
        else
            overwrite_lane(&lane);
    }
    return true;
}

void tgi_overwrite_gradients(tg_var g, tg_var indices, int axis, tg_var *of_x, tg_var *of_updates) {
    tg_shape along = tg_var_shape(indices);
    for (int other = 0; other < along.rank; other++)
        along.dims[other] = other == axis ? along.dims[axis] : tg_dim_of(1);
    const tg_var turns = tg_reshape(tg_iota(g.trace, TG_I64, along.dims[axis]), along);
    const tg_var winners =
        tg_scatter(tg_full(g.trace, TG_I64, tg_var_shape(g), 0), indices, turns, axis);
    *of_x = tg_scatter(g, indices, tg_number(0), axis);
    *of_updates = tg_where(tg_equal(tg_gather(winners, indices, axis), turns),
                           tg_gather(g, indices, axis), tg_number(0));
}

static bool scatter_gradient(const tg_backward *backward) {
    tgi_overwrite_gradients(backward->cotangents[0], backward->inputs[1],
                            (int)backward->attrs[0].integer, &backward->gradients[0],
                            &backward->gradients[2]);
    return true;
}

const tg_op tgi_op_scatter = {.name = "scatter",
                              TGI_ATTRS(tgi_axis_attrs),
                              TGI_INPUTS(3, 3),
                              .infer = infer_scatter,
                              .kernel = scatter_kernel,
                              .gradient = scatter_gradient,
                              .batch = tgi_batch_along_axis};

static bool scatter_add_gradient(const tg_backward *backward) {
    backward->gradients[2] =
        tg_gather(backward->cotangents[0], backward->inputs[1], (int)backward->attrs[0].integer);
    return tgi_pass_gradient(backward);
}

const tg_op tgi_op_scatter_add = {.name = "scatter_add",
                                  TGI_ATTRS(tgi_axis_attrs),
                                  TGI_INPUTS(3, 3),
                                  .infer = infer_scatter,
                                  .kernel = scatter_kernel,
                                  .scratch_size = scatter_add_scratch_size,
                                  .gradient = scatter_add_gradient,
                                  .batch = tgi_batch_along_axis};

static tg_var scatter(const tg_op *op, tg_var x, tg_var indices, tg_var updates, int axis) {
    const tg_fact *fact = tgi_operand_axis(op->name, x, &axis);
    indices = tgi_as_index(op->name, x.trace, indices);
    const tg_fact *places = tgi_var_fact(indices);
    if (!fact || !places)
        return tgi_failed_var(x.trace);
    if (places->shape.rank != fact->shape.rank)
        return tgi_fail_pair(op->name, "ranks differ", x, indices);
    tg_shape shape = fact->shape;
    shape.dims[axis] = places->shape.dims[axis];
    indices = tgi_fit(op->name, "the indices", indices, shape);
    updates = tgi_as_dtype(op->name, x.trace, updates, fact->dtype);
    const tg_var inputs[] = {x, indices, tgi_fit(op->name, "the updates", updates, shape)};
    return tgi_apply(op, &(tg_attr){.integer = axis}, inputs, 3);
}

tg_var tg_scatter(tg_var x, tg_var indices, tg_var updates, int axis) {
    return scatter(&tgi_op_scatter, x, indices, updates, axis);
}

tg_var tg_scatter_add(tg_var x, tg_var indices, tg_var updates, int axis) {
    return scatter(&tgi_op_scatter_add, x, indices, updates, axis);
}

static bool check_window(const tg_inference *inference, tg_dim length, tg_error *err) {
    const tg_dim size = inference->inputs[0]->shape.dims[inference->attrs[0].integer];
    if (!tgi_dim_is(tg_shape_count(&inference->inputs[1]->shape), 1))
        return tgi_refuse(err, "the start must be a scalar");
    return (tgi_guard_at_most(inference->trace, tg_dim_of(0), length) &&
            tgi_guard_at_most(inference->trace, length, size)) ||
           tgi_refuse(err, "the length must be from 0 to the size of the axis");
}

/* The part of `whole` that begins at the call's start and is as long as `part`. */
static bool find_window(const tg_kernel_call *call, const tg_view *whole, const tg_view *part,
                        tg_view *window, tg_error *err) {
    const int axis = (int)call->attrs[0].integer;
    const int64_t size = whole->shape[axis];
    const int64_t length = part->shape[axis];
    const int64_t given = *(const int64_t *)call->inputs[1].data;
    const int64_t start = from_start(given, size);
    if (start < 0 || start > size - length)
        return tgi_fail_window(given, length, size, err);
    *window = tgi_view_narrow(whole, axis, start, length);
    return true;
}

static bool infer_dynamic_slice(const tg_inference *inference, tg_error *err) {
    const tg_shape *length = &inference->attrs[1].dims;
    if (length->rank != 1)
        return tg_fail(err, TG_ERROR_ARGUMENT, "needs one length");
    if (!check_operands(inference, err) || !check_window(inference, length->dims[0], err))
        return false;
    tg_shape shape = inference->inputs[0]->shape;
    shape.dims[inference->attrs[0].integer] = length->dims[0];
    return tgi_infer_result(inference, inference->inputs[0]->dtype, &shape);
}

static bool dynamic_slice_kernel(const tg_kernel_call *call, tg_error *err) {
    tg_view window;
    if (!find_window(call, &call->inputs[0], call->outputs, &window, err))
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
                                    TGI_ATTRS(axis_length_attrs),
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
    return tgi_apply(&tgi_op_dynamic_slice, attrs, inputs, 2);
}

static bool infer_dynamic_update(const tg_inference *inference, tg_error *err) {
    if (!check_operands(inference, err))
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
    tg_view window;
    if (!find_window(call, call->outputs, &call->inputs[2], &window, err))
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
    return tgi_apply(&tgi_op_dynamic_update, &(tg_attr){.integer = axis}, inputs, 3);
}
