/* Reading and writing at the places that an operand lists. */
#include "onnx/movement.h"

#include <tgraph/loop.h>

typedef enum reduction { OVERWRITE, ADD, MULTIPLY, MAXIMUM, MINIMUM, MEAN } reduction;

static reduction reduction_of(const tgi_onnx_call *call) {
    static const char *const names[] = {"none", "add", "mul", "max", "min", "mean", NULL};
    return (reduction)tgi_onnx_choice(call, "reduction", names);
}

/* `indices` from 0, times `stride`. One outside the axis fails the run. */
static tg_var checked_offsets(tg_var indices, tg_dim size, tg_dim stride) {
    return tg_take(tgi_multiples(indices.trace, size, stride), indices, 0);
}

/* The last of equal indices wins, so the updates go in rising order of merit, with NaN last. */
static tg_var scatter_extreme(tg_var x, tg_var indices, tg_var updates, int axis, bool is_minimum) {
    const bool negates = is_minimum && tg_dtype_is_float(tg_var_dtype(x));
    const tg_var present = tg_gather(x, indices, axis);
    const tg_var best = is_minimum ? tg_minimum(present, updates) : tg_maximum(present, updates);
    const tg_var order =
        tg_sort(negates ? tg_neg(best) : best, axis, is_minimum && !negates).indices;
    return tg_scatter(x, tg_gather(indices, order, axis), tg_gather(best, order, axis), axis);
}

/* Running products within each run of equal indices, over a reach that doubles with every step. */
typedef struct product_scan {
    tg_var sorted, positions;
    int axis;
} product_scan;

static tg_var reach_back(const product_scan *scan, tg_var x, tg_var reach) {
    const tg_var earlier = tg_maximum(tg_sub(scan->positions, reach), tg_number(0));
    return tg_gather(x, earlier, scan->axis);
}

static tg_var is_in_run(const product_scan *scan, tg_var reach) {
    return tg_and(tg_greater_equal(scan->positions, reach),
                  tg_equal(reach_back(scan, scan->sorted, reach), scan->sorted));
}

static void has_longer_runs(tg_trace *trace, void *scan, const tg_var *inputs, tg_var *outputs) {
    (void)trace;
    outputs[0] = tg_any(is_in_run(scan, inputs[0]), TG_ALL_AXES);
}

static void double_reach(tg_trace *trace, void *scan, const tg_var *inputs, tg_var *outputs) {
    (void)trace;
    outputs[0] = tg_mul(inputs[0], tg_number(2));
    outputs[1] = tg_where(is_in_run(scan, inputs[0]),
                          tg_mul(inputs[1], reach_back(scan, inputs[1], inputs[0])), inputs[1]);
}

static tg_var scatter_product(tg_var x, tg_var indices, tg_var updates, int axis) {
    const tg_ranked places =
        tg_sort(checked_offsets(indices, tg_var_dim(x, axis), tg_dim_of(1)), axis, false);
    product_scan scan = {
        places.values, tgi_onnx_positions(x.trace, tg_var_dim(indices, axis), axis, tg_var_rank(x)),
        axis};
    tg_var state[] = {tg_scalar(x.trace, TG_I64, 1), tg_gather(updates, places.indices, axis)};
    tg_while(has_longer_runs, double_reach, &scan, state, 2);
    return tg_scatter(x, places.values, tg_mul(tg_gather(x, places.values, axis), state[1]), axis);
}

/* Integers are split into quotients and remainders first, since their sum may overflow. */
static tg_var scatter_mean(tg_var x, tg_var indices, tg_var updates, int axis) {
    const tg_dtype dtype = tg_var_dtype(x);
    const tg_var ones = tg_full(x.trace, tgi_exact(dtype), tg_var_shape(x), 1);
    const tg_var counts = tg_scatter_add(ones, indices, tg_number(1), axis);
    x = tg_cast(x, tgi_exact(dtype));
    updates = tg_cast(updates, tgi_exact(dtype));
    if (tg_dtype_is_float(dtype))
        return tg_cast(tg_div(tg_scatter_add(x, indices, updates, axis), counts), dtype);
    const tg_var shares = tg_gather(counts, indices, axis);
    const tg_var whole =
        tg_scatter_add(tg_floor_div(x, counts), indices, tg_floor_div(updates, shares), axis);
    const tg_var rest = tg_scatter_add(tg_mod(x, counts), indices, tg_mod(updates, shares), axis);
    return tg_cast(tg_add(whole, tg_floor_div(rest, counts)), dtype);
}

/* `indices` broadcasts to `updates`, which matches `x` on the other axes. */
static tg_var scatter(tg_var x, tg_var indices, tg_var updates, int axis, reduction kind) {
    /* On bools, a sum is a maximum and a product a minimum. */
    if (tg_var_dtype(x) == TG_BOOL && (kind == ADD || kind == MULTIPLY))
        kind = kind == ADD ? MAXIMUM : MINIMUM;
    switch (kind) {
    case OVERWRITE:
        return tg_scatter(x, indices, updates, axis);
    case ADD:
        return tg_scatter_add(x, indices, updates, axis);
    case MULTIPLY:
        return scatter_product(x, indices, updates, axis);
    case MEAN:
        return scatter_mean(x, indices, updates, axis);
    default:
        return scatter_extreme(x, indices, updates, axis, kind == MINIMUM);
    }
}

static bool check_updates(const tgi_onnx_call *call, tg_var updates, tg_shape shape) {
    const tg_fact *fact = tgi_var_fact(updates);
    const tg_fact wanted = {.dtype = tg_var_dtype(call->inputs[0]), .shape = shape};
    if (fact && !tgi_guard_fact(call->trace, fact, wanted.dtype, shape))
        tgi_onnx_fail(call, "the updates are %s, not %s", tgi_fact_name(fact).text,
                      tgi_fact_name(&wanted).text);
    return tgi_onnx_ok(call);
}

/*
 * The indices may be shorter than the data on the other axes. `parts[i]` becomes the data, cut to
 * the indices on the axes before i. Returns the axis.
 */
static int cut_to_indices(const tgi_onnx_call *call, tg_var parts[TG_MAX_RANK + 1]) {
    const int rank = tg_var_rank(call->inputs[0]);
    const int axis = tgi_onnx_axis(call, tgi_onnx_integer(call, "axis", 0), rank);
    tgi_onnx_check_rank(call, "indices", call->inputs[1], rank, rank);
    parts[0] = call->inputs[0];
    for (int i = 0; i < TG_MAX_RANK; i++)
        parts[i + 1] = i == axis || i >= rank
                           ? parts[i]
                           : tg_narrow(parts[i], i, tg_dim_of(0), tg_var_dim(call->inputs[1], i));
    return axis;
}

static void lower_gather_elements(const tgi_onnx_call *call) {
    tg_var parts[TG_MAX_RANK + 1];
    const int axis = cut_to_indices(call, parts);
    call->outputs[0] = tg_gather(parts[TG_MAX_RANK], call->inputs[1], axis);
}

static void lower_scatter_elements(const tgi_onnx_call *call) {
    tg_var parts[TG_MAX_RANK + 1];
    const int axis = cut_to_indices(call, parts);
    if (!check_updates(call, call->inputs[2], tg_var_shape(call->inputs[1])))
        return;
    tg_var result =
        scatter(parts[TG_MAX_RANK], call->inputs[1], call->inputs[2], axis, reduction_of(call));
    for (int i = tg_var_rank(result) - 1; i >= 0; i--)
        if (!tg_dim_equal(tg_var_dim(result, i), tg_var_dim(parts[i], i)))
            result = tg_dynamic_update(parts[i], i, tg_number(0), result);
    call->outputs[0] = result;
}

/* What tuples of indices pick: the `rows` of the data as a matrix that is split at `end`. */
typedef struct slices {
    tg_var rows;
    int end;
    tg_shape shape; /* of all that is picked */
} slices;

static bool check_tuples(const tgi_onnx_call *call, int64_t batch_rank) {
    const tg_shape data = tg_var_shape(call->inputs[0]);
    const tg_shape indices = tg_var_shape(call->inputs[1]);
    if (batch_rank < 0 || batch_rank >= tgi_min(data.rank, indices.rank)) {
        tgi_onnx_fail(call, "the data and the indices need ranks above %lld",
                      (long long)batch_rank);
        return false;
    }
    const tg_dim width = indices.dims[indices.rank - 1];
    if (!tg_dim_is_known(width))
        tgi_onnx_refuse(call, "the last size of the indices is not known");
    else if (batch_rank + tgi_min(width.value, TG_MAX_RANK + 1) > data.rank)
        tgi_onnx_fail(call, "the indices address more axes than the data has");
    else if (indices.rank - 1 + data.rank - batch_rank - width.value > TG_MAX_RANK)
        tgi_onnx_refuse(call, "the slices have a rank above %d", TG_MAX_RANK);
    return tgi_onnx_ok(call);
}

static bool find_slices(const tgi_onnx_call *call, int64_t batch_rank, slices *found) {
    if (!check_tuples(call, batch_rank))
        return false;
    const tg_var indices = call->inputs[1];
    const tg_shape data = tg_var_shape(call->inputs[0]);
    tg_shape places = tg_var_shape(indices);
    const int end = (int)(batch_rank + places.dims[--places.rank].value);
    tg_var rows = end ? tg_none() : tg_scalar(call->trace, TG_I64, 0);
    for (int axis = 0; axis < end; axis++) {
        tg_var along = axis < batch_rank
                           ? tgi_onnx_positions(call->trace, places.dims[axis], axis, places.rank)
                           : tg_index(indices, -1, axis - batch_rank);
        if (end > 1)
            along =
                checked_offsets(along, data.dims[axis], tgi_shape_product(&data, axis + 1, end));
        rows = tgi_onnx_plus(along, rows);
    }
    rows = tg_reshape(tg_broadcast(rows, places), TG_SHAPE(tg_shape_count(places)));
    *found = (slices){rows, end, places};
    for (int axis = end; axis < data.rank; axis++)
        found->shape.dims[found->shape.rank++] = data.dims[axis];
    return tgi_onnx_ok(call);
}

static void lower_gather_nd(const tgi_onnx_call *call) {
    slices picked;
    if (find_slices(call, tgi_onnx_integer(call, "batch_dims", 0), &picked))
        call->outputs[0] = tg_reshape(
            tg_take(tgi_onnx_as_matrix(call->inputs[0], picked.end), picked.rows, 0), picked.shape);
}

static void lower_scatter_nd(const tgi_onnx_call *call) {
    slices picked;
    if (!find_slices(call, 0, &picked) || !check_updates(call, call->inputs[2], picked.shape))
        return;
    const tg_var matrix = tgi_onnx_as_matrix(call->inputs[0], picked.end);
    const tg_var updates =
        tg_reshape(call->inputs[2], TG_SHAPE(tg_var_dim(picked.rows, 0), tg_var_dim(matrix, 1)));
    call->outputs[0] =
        tg_reshape(scatter(matrix, tg_expand_dims(picked.rows, 1), updates, 0, reduction_of(call)),
                   tg_var_shape(call->inputs[0]));
}

static void lower_tensor_scatter(const tgi_onnx_call *call) {
    static const char *const modes[] = {"linear", "circular", NULL};
    const tg_var cache = call->inputs[0];
    tg_shape shape = tg_var_shape(cache);
    const int axis = tgi_onnx_axis(call, tgi_onnx_integer(call, "axis", -2), shape.rank);
    if (!axis)
        tgi_onnx_fail(call, "the axis is that of the batch");
    const tg_var capacity = tg_dim_to_var(call->trace, shape.dims[axis]);
    shape.dims[axis] = tg_var_dim(call->inputs[1], axis);
    if (!check_updates(call, call->inputs[1], shape))
        return;
    tg_var places = tgi_onnx_positions(call->trace, shape.dims[axis], axis, shape.rank);
    const tg_var starts = tgi_onnx_input(call, 2);
    for (int other = 1; other < shape.rank; other++)
        shape.dims[other] = tg_dim_of(1);
    if (!tg_is_none(starts))
        places = tg_add(places, tg_reshape(starts, shape));
    if (tgi_onnx_choice(call, "mode", modes))
        places = tg_mod(places, capacity);
    call->outputs[0] = tg_scatter(cache, places, call->inputs[1], axis);
}

static void lower_reverse_sequence(const tgi_onnx_call *call) {
    const tg_var x = call->inputs[0];
    const int64_t time = tgi_onnx_integer(call, "time_axis", 0);
    if ((time != 0 && time != 1) || tgi_onnx_integer(call, "batch_axis", 1) != 1 - time)
        tgi_onnx_fail(call, "of time_axis and batch_axis, one must be 0 and the other 1");
    if (!tgi_onnx_check_rank(call, "the input", x, 2, TG_MAX_RANK))
        return;
    const int batch = 1 - (int)time;
    const tg_var steps = tgi_onnx_positions(call->trace, tg_var_dim(x, (int)time), (int)time, 2);
    const tg_var examples = tgi_onnx_positions(call->trace, tg_var_dim(x, batch), batch, 2);
    const tg_var lengths = tg_reshape(call->inputs[1], tg_var_shape(examples));
    const tg_var mirrored =
        tg_where(tg_less(steps, lengths), tg_sub(tg_sub(lengths, steps), tg_number(1)), steps);
    const tg_var rows =
        tg_add(checked_offsets(time ? examples : mirrored, tg_var_dim(x, 0), tg_var_dim(x, 1)),
               checked_offsets(time ? mirrored : examples, tg_var_dim(x, 1), tg_dim_of(1)));
    call->outputs[0] = tg_take(tg_flatten(x, 0, 1), rows, 0);
}

TGI_ONNX_FAMILY(tgi_onnx_gather_scatter) = {
    {"GatherElements", lower_gather_elements, 2},   {"GatherND", lower_gather_nd, 2},
    {"ReverseSequence", lower_reverse_sequence, 2}, {"Scatter", lower_scatter_elements, 3},
    {"ScatterElements", lower_scatter_elements, 3}, {"ScatterND", lower_scatter_nd, 3},
    {"TensorScatter", lower_tensor_scatter, 2},     {0},
};
