/* Reading and writing at places that are met at run time. */
#include "ops/index.h"

#include "ops/picks.h"

#include <inttypes.h>

bool tgi_fail_index(int64_t index, int64_t size, tg_error *err) {
    return tg_fail(err, TG_ERROR_INDEX,
                   "index %" PRId64 " is out of range for an axis of size %" PRId64, index, size);
}

bool tgi_check_indices(const tg_view *indices, int64_t size, tg_error *err) {
    const int64_t *values = indices->data;
    const int64_t count = tgi_view_count(indices);
    for (int64_t i = 0; i < count; i++)
        if (values[i] < -size || values[i] >= size)
            return tgi_fail_index(values[i], size, err);
    return true;
}

bool tgi_check_indexing(const tg_inference *inference, tg_error *err) {
    return tgi_check_axis(inference->attrs[0].integer, inference->inputs[0]->shape.rank, err) &&
           (inference->inputs[1]->dtype == TG_I64 || tgi_refuse(err, "indices must be i64"));
}

static tg_var read_at(const tg_op *op, tg_var x, tg_var indices, int axis) {
    if (!tgi_operand_axis(op->name, x, &axis))
        return tgi_failed_var(x.trace);
    const tg_var inputs[] = {x, tgi_as_index(op->name, x.trace, indices)};
    return tg_apply_var(op, &(tg_attr){.integer = axis}, inputs, 2);
}

/* The stride along `axis` of a view that is repeated where it has no such axis, or size 1. */
static int64_t stride_along(const tg_view *view, int axis) {
    return axis >= 0 && axis < view->rank && view->shape[axis] != 1 ? view->strides[axis] : 0;
}

void tgi_picks_of(tgi_picks *picks, const tg_op *op, int axis, const tg_view *source,
                  const tg_view *indices, const tg_view *result) {
    const bool reads = op == &tgi_op_take || op == &tgi_op_gather;
    const tg_view *plain = reads ? result : source, *indexed = reads ? source : result;
    const int added = plain->rank - indexed->rank;
    const int skipped = op == &tgi_op_take || op == &tgi_op_take_transposed ? axis : 0;
    tg_view *views = picks->views;
    picks->picking = reads ? TGI_PICK_READ : op == &tgi_op_scatter ? TGI_PICK_WRITE : TGI_PICK_ADD;
    picks->first = 0;
    picks->end = picks->size = indexed->shape[axis];
    picks->stride = indexed->strides[axis];
    for (int i = 0; i < TGI_PICK_VIEWS; i++)
        views[i] = *plain;
    views[TGI_INDEXED].data = indexed->data;
    views[TGI_PLACES].data = indices->data;
    views[TGI_PLACES].dtype = TG_I64;
    for (int own = 0; own < plain->rank; own++) {
        views[TGI_INDEXED].strides[own] = stride_along(indexed, own < axis           ? own
                                                                : own > axis + added ? own - added
                                                                                     : -1);
        views[TGI_PLACES].strides[own] = stride_along(indices, own - skipped);
    }
    tgi_views_simplify(views, TGI_PICK_VIEWS);
    for (tg_view *view = views; view < views + TGI_PICK_VIEWS && view->rank == 1; view++) {
        view->rank = 2;
        view->shape[1] = view->shape[0];
        view->strides[1] = view->strides[0];
        view->shape[0] = 1;
    }
}

bool tgi_run_picks(const tgi_picks *picks, tg_error *err) {
    const int64_t *bad = tgi_move_picks(picks);
    return !bad || tgi_fail_index(*bad, picks->size, err);
}

static bool picks_kernel(const tg_kernel_call *call, tg_error *err) {
    const int axis = (int)call->attrs[0].integer;
    if (!tgi_check_indices(&call->inputs[1], call->inputs->shape[axis], err))
        return false;
    tgi_picks picks;
    tgi_picks_of(&picks, call->op, axis, &call->inputs[call->input_count > 2 ? 2 : 0],
                 &call->inputs[1], call->outputs);
    if (picks.picking != TGI_PICK_READ)
        tgi_view_copy(call->outputs, call->inputs);
    return tgi_run_picks(&picks, err);
}

static bool infer_take(const tg_inference *inference, tg_error *err) {
    if (!tgi_check_indexing(inference, err))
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

static bool take_gradient(const tg_backward *backward) {
    const int axis = (int)backward->attrs[0].integer;
    backward->gradients[0] = tgi_take_transposed(backward->cotangents[0], backward->inputs[1], axis,
                                                 tg_var_dim(backward->inputs[0], axis));
    return true;
}

/* Each example takes from its own x, which is a gather. */
static tg_var take_in_each(tg_var x, tg_var indices, int axis) {
    const tg_shape places = tg_var_shape(indices);
    tg_shape spread =
        tgi_shape_along(tg_var_rank(x), axis, tgi_shape_product(&places, 1, places.rank));
    spread.dims[0] = tg_var_dim(x, 0);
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
                           .kernel = picks_kernel,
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
    if (!tgi_check_indexing(inference, err))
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
    const tg_shape places = tgi_shape_along(shape.rank, axis, shape.dims[axis]);
    shape.dims[axis] = attrs[1].dims.dims[0];
    outputs[0] = tg_scatter_add(tg_full(inputs[0].trace, tg_var_dtype(inputs[0]), shape, 0),
                                tg_reshape(inputs[1], places), inputs[0], axis);
}

static bool take_transposed_gradient(const tg_backward *backward) {
    backward->gradients[0] =
        tg_take(backward->cotangents[0], backward->inputs[1], (int)backward->attrs[0].integer);
    return true;
}

const tg_attr_spec tgi_axis_length_attrs[2] = {{"axis", TG_ATTR_INT}, {"length", TG_ATTR_DIMS}};

const tg_op tgi_op_take_transposed = {.name = "take_transposed",
                                      TGI_ATTRS(tgi_axis_length_attrs),
                                      TGI_INPUTS(2, 2),
                                      .infer = infer_take_transposed,
                                      .decompose = decompose_take_transposed,
                                      .gradient = take_transposed_gradient};

tg_var tgi_take_transposed(tg_var values, tg_var indices, int axis, tg_dim size) {
    const tg_shape places = tg_var_shape(indices);
    const tg_var inputs[] = {places.rank ? tg_flatten(values, axis, axis + places.rank - 1)
                                         : tg_expand_dims(values, axis),
                             tg_reshape(indices, TG_SHAPE(tg_shape_count(places)))};
    const tg_attr attrs[] = {{.integer = axis}, {.dims = TG_SHAPE(size)}};
    return tg_apply_var(&tgi_op_take_transposed, attrs, inputs, 2);
}

static bool infer_gather(const tg_inference *inference, tg_error *err) {
    if (!tgi_check_indexing(inference, err))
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
                             .kernel = picks_kernel,
                             .gradient = gather_gradient,
                             .batch = tgi_batch_along_axis};

tg_var tg_gather(tg_var x, tg_var indices, int axis) {
    return read_at(&tgi_op_gather, x, indices, axis);
}

/* x, indices and updates. The last two have one shape, which is that of x but for the axis. */
static bool infer_scatter(const tg_inference *inference, tg_error *err) {
    if (!tgi_check_indexing(inference, err))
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
            const int64_t place =
                tgi_from_start(lane->places[(first + i) * lane->stride], lane->size);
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

static bool scatter_add_kernel(const tg_kernel_call *call, tg_error *err) {
    const tg_view *result = call->outputs;
    const tg_view *indices = &call->inputs[1];
    const int axis = (int)call->attrs[0].integer;
    if (!tgi_check_indices(indices, result->shape[axis], err))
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
        add_to_lane(&lane, call->scratch);
    }
    return true;
}

void tgi_overwrite_gradients(tg_var g, tg_var indices, int axis, tg_var *of_x, tg_var *of_updates) {
    const tg_shape along = tgi_shape_along(tg_var_rank(indices), axis, tg_var_dim(indices, axis));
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
                              .kernel = picks_kernel,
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
                                  .kernel = scatter_add_kernel,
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
    return tg_apply_var(op, &(tg_attr){.integer = axis}, inputs, 3);
}

tg_var tg_scatter(tg_var x, tg_var indices, tg_var updates, int axis) {
    return scatter(&tgi_op_scatter, x, indices, updates, axis);
}

tg_var tg_scatter_add(tg_var x, tg_var indices, tg_var updates, int axis) {
    const tg_dtype dtype = tg_var_dtype(x);
    if (dtype != TG_F16 && dtype != TG_BF16)
        return scatter(&tgi_op_scatter_add, x, indices, updates, axis);
    updates = tgi_as_dtype(tgi_op_scatter_add.name, x.trace, updates, dtype);
    return tg_cast(scatter(&tgi_op_scatter_add, tg_cast(x, TG_F32), indices, updates, axis), dtype);
}
