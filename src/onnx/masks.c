/* Operators that choose each element by its position. */
#include "onnx/movement.h"

/* How far each element of the last two axes lies above the main diagonal. */
static tg_var diagonals(tg_var x) {
    return tg_sub(tgi_onnx_positions(x.trace, tg_var_dim(x, -1), 1, 2),
                  tgi_onnx_positions(x.trace, tg_var_dim(x, -2), 0, 2));
}

static void lower_trilu(const tgi_onnx_call *call) {
    const tg_var x = call->inputs[0];
    if (!tgi_onnx_check_rank(call, "the input", x, 2, TG_MAX_RANK))
        return;
    const tg_var given = tgi_onnx_input(call, 1);
    const tg_var k = tg_is_none(given) ? tg_number(0) : tg_reshape(given, TG_SCALAR);
    const tg_var kept = tgi_onnx_integer(call, "upper", 1) ? tg_greater_equal(diagonals(x), k)
                                                           : tg_less_equal(diagonals(x), k);
    call->outputs[0] = tg_where(kept, x, tg_scalar(call->trace, tg_var_dtype(x), 0));
}

static void lower_eye_like(const tgi_onnx_call *call) {
    const tg_var x = call->inputs[0];
    if (!tgi_onnx_check_rank(call, "the input", x, 2, 2))
        return;
    const tg_var k = tg_dim_value(call->trace, tg_dim_of(tgi_onnx_integer(call, "k", 0)));
    call->outputs[0] = tg_cast(tg_equal(diagonals(x), k),
                               tgi_onnx_dtype_attribute(call, "dtype", tg_var_dtype(x)));
}

static void lower_one_hot(const tgi_onnx_call *call) {
    const int rank = tg_var_rank(call->inputs[0]) + 1;
    const int axis = tgi_onnx_axis(call, tgi_onnx_integer(call, "axis", -1), rank);
    const tg_dim depth = tgi_onnx_size(call, tg_cast(call->inputs[1], TG_I64));
    tg_var indices = tg_expand_dims(tg_cast(call->inputs[0], TG_I64), axis);
    const tg_var values = tg_reshape(call->inputs[2], TG_SHAPE(2));
    if (!tgi_onnx_ok(call))
        return;
    if (call->opset >= 11)
        indices = tg_where(tg_less(indices, tg_number(0)),
                           tg_add(indices, tg_dim_value(call->trace, depth)), indices);
    call->outputs[0] =
        tg_where(tg_equal(indices, tgi_onnx_positions(call->trace, depth, axis, rank)),
                 tg_index(values, 0, 1), tg_index(values, 0, 0));
}

TGI_ONNX_FAMILY(tgi_onnx_masks) = {
    {"EyeLike", lower_eye_like, 1},
    {"OneHot", lower_one_hot, 3},
    {"Trilu", lower_trilu, 1},
    {0},
};
