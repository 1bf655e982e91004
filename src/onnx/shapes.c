/* Operators that keep the elements and change the shape. */
#include "onnx/importer.h"
#include "onnx/movement.h"
#include "ops/contents.h"

/* An optional is its tensor, or none. */
static void lower_identity(const tgi_onnx_call *call) {
    call->outputs[0] = tgi_onnx_input(call, 0);
}

static void lower_has_element(const tgi_onnx_call *call) {
    call->outputs[0] = tg_scalar(call->trace, TG_BOOL, !tg_is_none(tgi_onnx_input(call, 0)));
}

/* Gives 0 and -1 their meanings in the elements that only a run knows. */
static tg_var resolve_late_sizes(const tgi_onnx_call *call, tg_var sizes, bool copies_zeros) {
    const tg_shape from = tg_var_shape(call->inputs[0]);
    const tg_dim rank = tg_var_rank(sizes) == 1 ? tg_var_dim(sizes, 0) : tg_dim_of(0);
    if (!tg_dim_is_known(rank) || rank.value > TG_MAX_RANK)
        return sizes;
    tg_var elements[TG_MAX_RANK];
    bool is_late[TG_MAX_RANK];
    bool has_late = false;
    bool has_open_size = false;
    tg_var rest = tg_scalar(call->trace, TG_I64, 1);
    for (int axis = 0; axis < rank.value; axis++) {
        tg_dim size;
        elements[axis] = tg_cast(tg_index(sizes, 0, axis), TG_I64);
        is_late[axis] = !tgi_onnx_tell(elements[axis], &size);
        has_late |= is_late[axis];
        has_open_size |= !is_late[axis] && tgi_dim_is(size, -1);
        if (copies_zeros && axis < from.rank && (is_late[axis] || tgi_dim_is(size, 0)))
            elements[axis] = tg_where(tg_equal(elements[axis], tg_number(0)),
                                      tg_dim_to_var(call->trace, from.dims[axis]), elements[axis]);
        rest = tg_mul(rest, tg_abs(elements[axis]));
    }
    if (!has_late)
        return sizes;
    const tg_var open_size = tg_floor_div(tg_dim_to_var(call->trace, tg_shape_count(from)), rest);
    for (int axis = 0; !has_open_size && axis < rank.value; axis++)
        if (is_late[axis])
            elements[axis] =
                tg_where(tg_equal(elements[axis], tg_number(-1)), open_size, elements[axis]);
    return tg_stack(elements, (int)rank.value, 0);
}

static bool is_told(tg_var sizes) {
    const tgi_contents *contents = tgi_contents_of(sizes);
    bool told = contents && contents->dims;
    for (int64_t i = 0; told && i < tgi_view_count(&contents->values); i++)
        told = tgi_dim_is_valid(contents->dims[i]);
    return told;
}

static void lower_reshape(const tgi_onnx_call *call) {
    const tg_shape from = tg_var_shape(call->inputs[0]);
    const bool copies_zeros = !tgi_onnx_integer(call, "allowzero", 0);
    const tg_var sizes = call->inputs[1];
    tg_shape shape = tgi_onnx_shape(
        call, is_told(sizes) ? sizes : resolve_late_sizes(call, sizes, copies_zeros));
    for (int axis = 0; copies_zeros && axis < shape.rank; axis++) {
        if (tgi_dim_is(shape.dims[axis], 0) && axis >= from.rank)
            tgi_onnx_fail(call, "there is no axis %d whose size a 0 could copy", axis);
        if (tgi_dim_is(shape.dims[axis], 0))
            shape.dims[axis] = from.dims[axis];
    }
    call->outputs[0] = tg_reshape(call->inputs[0], shape);
}

static void lower_flatten(const tgi_onnx_call *call) {
    const int rank = tg_var_rank(call->inputs[0]);
    const int64_t axis = tgi_onnx_integer(call, "axis", 1);
    call->outputs[0] =
        tgi_onnx_as_matrix(call->inputs[0], axis == rank ? rank : tgi_onnx_axis(call, axis, rank));
}

/* One bit for each. */
static unsigned set_of_axes(const tgi_onnx_call *call, tgi_onnx_integers axes, int rank) {
    unsigned set = 0;
    for (int i = 0; i < axes.count; i++)
        set |= 1U << tgi_onnx_axis(call, axes.items[i], rank);
    return set;
}

static void lower_squeeze(const tgi_onnx_call *call) {
    tg_var x = call->inputs[0];
    tg_shape shape = tg_var_shape(x);
    const tgi_onnx_integers axes = tgi_onnx_integer_setting(call, "axes", 1);
    const unsigned set = set_of_axes(call, axes, shape.rank);
    const tg_dim one = tg_dim_of(1);
    for (int axis = shape.rank; axis-- > 0;) {
        const tg_dim size = shape.dims[axis];
        if (axes.count ? set >> axis & 1 : tgi_dim_is(size, 1)) {
            if (!tgi_guard_equal(call->trace, size, one))
                tgi_onnx_fail(call, "the size of axis %d is not 1", axis);
            tgi_shape_remove(&shape, axis);
        } else if (!axes.count && !tgi_dim_differs(size, one)) {
            /* The rank would depend on the size. */
            if (call->scope->importer->options->sample_count &&
                !call->scope->importer->has_fixed_sizes)
                tgi_onnx_need_sizes(call, "");
            tg_require_at_most(call->trace, tg_dim_of(2), size);
        }
    }
    call->outputs[0] = tg_reshape(x, shape);
}

static void lower_unsqueeze(const tgi_onnx_call *call) {
    tg_shape shape = tg_var_shape(call->inputs[0]);
    const tgi_onnx_integers axes = tgi_onnx_integer_setting(call, "axes", 1);
    if (axes.count > TG_MAX_RANK - shape.rank) {
        tgi_onnx_refuse(call, "a rank is over %d", TG_MAX_RANK);
        return;
    }
    const int rank = shape.rank + axes.count;
    const unsigned set = set_of_axes(call, axes, rank);
    for (int axis = 0; axis <= shape.rank && axis < rank; axis++)
        if (set >> axis & 1)
            tgi_shape_insert(&shape, axis, tg_dim_of(1));
    if (!axes.items || shape.rank != rank)
        tgi_onnx_fail(call, "the axes are missing or repeated");
    call->outputs[0] = tg_reshape(call->inputs[0], shape);
}

/* Either side may be the one that has a size of 1. */
static void lower_expand(const tgi_onnx_call *call) {
    const tg_shape from = tg_var_shape(call->inputs[0]);
    tg_shape shape = tgi_onnx_shape(call, call->inputs[1]);
    for (int axis = 1; axis <= from.rank && axis <= shape.rank; axis++) {
        const tg_dim size = from.dims[from.rank - axis];
        tg_dim *wanted = &shape.dims[shape.rank - axis];
        /* A symbolic target is then that size or 1. */
        if (tg_dim_is_known(size) && size.value != 1 && !tg_dim_is_known(*wanted)) {
            tg_require_equal(
                call->trace,
                tg_dim_mul(tg_dim_sub(*wanted, size), tg_dim_sub(*wanted, tg_dim_of(1))),
                tg_dim_of(0));
            *wanted = size;
        }
    }
    if (!tgi_broadcast_shapes(call->trace, &shape, &from))
        tgi_onnx_fail(call, "%s does not broadcast to the shape",
                      tgi_fact_name(&(tg_fact){tg_var_dtype(call->inputs[0]), from}).text);
    call->outputs[0] = tg_broadcast(call->inputs[0], shape);
}

static void lower_transpose(const tgi_onnx_call *call) {
    const int rank = tg_var_rank(call->inputs[0]);
    const tgi_onnx_integers given = tgi_onnx_integer_list(call, "perm");
    if (given.items && given.count != rank) {
        tgi_onnx_fail(call, "perm has %d axes, not %d", given.count, rank);
        return;
    }
    tg_axes order = {.count = given.count, .all = !given.items};
    for (int axis = 0; given.items && axis < rank; axis++)
        order.axes[axis] = tgi_onnx_axis(call, given.items[axis], rank);
    call->outputs[0] = tg_transpose(call->inputs[0], order);
}

static void lower_concat(const tgi_onnx_call *call) {
    if (!tgi_onnx_attribute_of(call, "axis"))
        tgi_onnx_fail(call, "the attribute axis is missing");
    /* Exporters write an empty tensor of any rank for what a list starts as. */
    tg_var *parts = tgi_trace_alloc(call->trace, (size_t)call->input_count, sizeof *parts);
    int count = 0;
    for (int i = 0; parts && i < call->input_count; i++)
        if (tg_var_rank(call->inputs[i]) != 1 || !tgi_dim_is(tg_var_dim(call->inputs[i], 0), 0) ||
            (!count && i == call->input_count - 1))
            parts[count++] = call->inputs[i];
    if (parts)
        call->outputs[0] = tg_concat(
            parts, count,
            tgi_onnx_axis(call, tgi_onnx_integer(call, "axis", 0), tg_var_rank(parts[0])));
}

TGI_ONNX_FAMILY(tgi_onnx_shapes) = {
    {"Concat", lower_concat, 1},
    {"Expand", lower_expand, 2},
    {"Flatten", lower_flatten, 1},
    {"Identity", lower_identity, 0},
    {"Optional", lower_identity, 0},
    {"OptionalGetElement", lower_identity, 1},
    {"OptionalHasElement", lower_has_element, 0},
    {"Reshape", lower_reshape, 2},
    {"Squeeze", lower_squeeze, 1},
    {"Transpose", lower_transpose, 1},
    {"Unsqueeze", lower_unsqueeze, 1},
    {0},
};
