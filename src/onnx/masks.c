/* Operators that choose each element by its position. */
#include "onnx/movement.h"

enum { EXACT_IN_F32 = 1 << 24 };

/* Compares each column of `x` with that of the diagonal `k` in its row. Floats are far quicker. */
static tg_var compare_to_diagonal(tg_var (*compare)(tg_var, tg_var), tg_var x, tg_var k) {
    const tg_dim width = tg_var_dim(x, -1);
    const tg_dtype dtype =
        tgi_guard_at_most(x.trace, width, tg_dim_of(EXACT_IN_F32)) ? TG_F32 : TG_F64;
    const tg_var diagonal = tg_add(tg_iota(x.trace, TG_F64, tg_var_dim(x, -2)), k);
    return compare(tg_iota(x.trace, dtype, width), tg_expand_dims(tg_cast(diagonal, dtype), 1));
}

static void lower_trilu(const tgi_onnx_call *call) {
    const tg_var x = call->inputs[0];
    if (!tgi_onnx_check_rank(call, "the input", x, 2, TG_MAX_RANK))
        return;
    const tg_var given = tgi_onnx_input(call, 1);
    const tg_var k = tg_is_none(given) ? tg_number(0) : tg_reshape(given, TG_SCALAR);
    const tg_var kept = compare_to_diagonal(
        tgi_onnx_integer(call, "upper", 1) ? tg_greater_equal : tg_less_equal, x, k);
    call->outputs[0] = tg_where(kept, x, tg_scalar(call->trace, tg_var_dtype(x), 0));
}

static void lower_eye_like(const tgi_onnx_call *call) {
    const tg_var x = call->inputs[0];
    if (!tgi_onnx_check_rank(call, "the input", x, 2, 2))
        return;
    const tg_var k = tg_number((double)tgi_onnx_integer(call, "k", 0));
    call->outputs[0] = tg_cast(compare_to_diagonal(tg_equal, x, k),
                               tgi_onnx_dtype_attribute(call, "dtype", tg_var_dtype(x)));
}

static void lower_one_hot(const tgi_onnx_call *call) {
    const int rank = tg_var_rank(call->inputs[0]) + 1;
    const int axis = tgi_onnx_axis(call, tgi_onnx_integer(call, "axis", -1), rank);
    const tg_dim depth = tgi_onnx_size(call, tg_cast(call->inputs[1], TG_I64));
    tg_var indices = tg_expand_dims(call->inputs[0], axis);
    indices = tg_var_dtype(indices) == TG_U64 ? tgi_as_index("OneHot", call->trace, indices)
                                              : tg_cast(indices, TG_I64);
    const tg_var values = tg_reshape(call->inputs[2], TG_SHAPE(2));
    if (!tgi_onnx_ok(call))
        return;
    const tg_var size = tg_dim_to_var(call->trace, depth), zero = tg_number(0);
    if (call->opset >= 11)
        indices = tg_where(tg_less(indices, zero), tg_add(indices, size), indices);
    const tg_var is_inside = tg_and(tg_greater_equal(indices, zero), tg_less(indices, size));
    const tg_var off = tg_index(values, 0, 0);
    tg_shape shape = tg_var_shape(indices);
    shape.dims[axis] = depth;
    call->outputs[0] = tg_scatter(tg_broadcast(off, shape), tg_where(is_inside, indices, zero),
                                  tg_where(is_inside, tg_index(values, 0, 1), off), axis);
}

TGI_ONNX_FAMILY(tgi_onnx_masks) = {
    {"EyeLike", lower_eye_like, 1},
    {"OneHot", lower_one_hot, 3},
    {"Trilu", lower_trilu, 1},
    {0},
};
