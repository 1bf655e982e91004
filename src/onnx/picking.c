/* Operators that keep some of the elements, by their values. */
#include "onnx/movement.h"
#include "ops/ranking.h"

#include <tgraph/loop.h>

static tg_var flattened(tg_var x) {
    const tg_shape shape = tg_var_shape(x);
    return tg_reshape(x, TG_SHAPE(tg_shape_count(shape)));
}

static tg_var zeros(tg_trace *trace, tg_dim length) {
    return tg_full(trace, TG_I64, TG_SHAPE(length), 0);
}

static void lower_non_zero(const tgi_onnx_call *call) {
    const tg_shape shape = tg_var_shape(call->inputs[0]);
    tg_var places = tgi_onnx_places(call, flattened(call->inputs[0]));
    if (!shape.rank) {
        call->outputs[0] = tg_full(call->trace, TG_I64, TG_SHAPE(0, tg_var_dim(places, 0)), 0);
        return;
    }
    tg_var coordinates[TG_MAX_RANK];
    for (int axis = shape.rank - 1; axis > 0; axis--) {
        const tg_var size = tg_dim_to_var(call->trace, shape.dims[axis]);
        const tg_var outer = tg_floor_div(places, size);
        coordinates[axis] = tg_sub(places, tg_mul(outer, size));
        places = outer;
    }
    coordinates[0] = places;
    call->outputs[0] = tg_stack(coordinates, shape.rank, 0);
}

/* Without an axis, these operators work on the flattened input. */
static tg_var input_along(const tgi_onnx_call *call, int *axis) {
    const tg_var x =
        tgi_onnx_attribute_of(call, "axis") ? call->inputs[0] : flattened(call->inputs[0]);
    *axis = tgi_onnx_axis(call, tgi_onnx_integer(call, "axis", 0), tg_var_rank(x));
    return x;
}

static void lower_compress(const tgi_onnx_call *call) {
    int axis = 0;
    const tg_var x = input_along(call, &axis);
    if (tgi_onnx_check_rank(call, "the condition", call->inputs[1], 1, 1))
        call->outputs[0] = tg_take(x, tgi_onnx_places(call, call->inputs[1]), axis);
}

static void lower_top_k(const tgi_onnx_call *call) {
    const tg_var given = tgi_onnx_input(call, 1);
    const tg_dim k =
        tg_is_none(given) ? tg_dim_of(tgi_onnx_integer(call, "k", -1)) : tgi_onnx_size(call, given);
    const int axis =
        tgi_onnx_axis(call, tgi_onnx_integer(call, "axis", -1), tg_var_rank(call->inputs[0]));
    const tg_ranked first =
        tgi_sort_first(call->inputs[0], axis, tgi_onnx_integer(call, "largest", 1), k);
    call->outputs[0] = first.values;
    call->outputs[1] = first.indices;
}

static void sort_by_key(tg_trace *trace, void *context, const tg_var *inputs, tg_var *outputs) {
    (void)trace, (void)context;
    outputs[0] = tg_take(inputs[0], tg_sort(tg_take(inputs[1], inputs[0], 0), 0, false).indices, 0);
}

/* The lexicographic order of the rows: a stable sort by each column, from the last. */
static tg_var order_of_rows(tg_var rows) {
    if (tgi_dim_is(tg_var_dim(rows, 1), 1))
        return tg_sort(tg_squeeze(rows, 1), 0, false).indices;
    const tg_var inputs[] = {tg_iota(rows.trace, TG_I64, tg_var_dim(rows, 0)),
                             tg_swap_axes(rows, 0, 1)};
    tg_var order = inputs[0];
    tg_scan(sort_by_key, NULL, inputs, 2, &order, 1,
            &(tg_scan_options){.carries = 1, .reverse = true});
    return order;
}

/* Whether each row differs from the one before. As in NumPy, NaNs are all one value. */
static tg_var starts_of_runs(tg_var rows) {
    const tg_var positions = tg_iota(rows.trace, TG_I64, tg_var_dim(rows, 0));
    const tg_var previous = tg_take(rows, tg_sub(positions, tg_number(1)), 0);
    tg_var differs = tg_not_equal(rows, previous);
    if (tg_dtype_is_float(tg_var_dtype(rows)))
        differs = tg_and(differs, tg_not(tg_and(tg_is_nan(rows), tg_is_nan(previous))));
    differs =
        tgi_dim_is(tg_var_dim(rows, 1), 1) ? tg_squeeze(differs, 1) : tg_any(differs, TG_AXES(1));
    return tg_or(differs, tg_equal(positions, tg_number(0)));
}

static void lower_unique(const tgi_onnx_call *call) {
    tg_trace *trace = call->trace;
    int axis = 0;
    const tg_var x = input_along(call, &axis);
    tg_axes to_front = {tg_var_rank(x), {axis}};
    for (int other = 1; other < to_front.count; other++)
        to_front.axes[other] = other - (other <= axis);
    const tg_var rows = tgi_onnx_as_matrix(tg_transpose(x, to_front), 1);
    const tg_var order = order_of_rows(rows);
    const tg_var starts = starts_of_runs(tg_take(rows, order, 0));
    tg_var firsts = tg_take(order, tgi_onnx_places(call, starts), 0);
    const tg_dim count = tg_var_dim(firsts, 0);
    tg_var groups = tg_sub(tg_cumsum(tg_cast(starts, TG_I64), 0), tg_number(1));
    if (!tgi_onnx_integer(call, "sorted", 1)) {
        const tg_ranked met = tg_sort(firsts, 0, false);
        firsts = met.values;
        groups =
            tg_take(tg_scatter(zeros(trace, count), met.indices, tg_iota(trace, TG_I64, count), 0),
                    groups, 0);
    }
    call->outputs[0] = tg_take(x, firsts, axis);
    call->outputs[1] = firsts;
    call->outputs[2] = tg_scatter(zeros(trace, tg_var_dim(rows, 0)), order, groups, 0);
    call->outputs[3] = tg_scatter_add(zeros(trace, count), groups, tg_number(1), 0);
}

TGI_ONNX_FAMILY(tgi_onnx_picking) = {
    {"Compress", lower_compress, 2},
    {"NonZero", lower_non_zero, 1},
    {"TopK", lower_top_k, 1},
    {"Unique", lower_unique, 1},
    {0},
};
