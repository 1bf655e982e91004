#include "onnx/movement.h"

#include "ops/ranking.h"

tg_var tgi_onnx_positions(tg_trace *trace, tg_dim length, int axis, int rank) {
    return tg_reshape(tg_iota(trace, TG_I64, length), tgi_shape_along(rank, axis, length));
}

tg_var tgi_onnx_as_matrix(tg_var x, int axis) {
    /* After an error the rank is 0, and an axis that was worked out from it means nothing. */
    if (!tgi_var_fact(x))
        return tgi_failed_var(x.trace);
    const tg_shape shape = tg_var_shape(x);
    return tg_reshape(x, TG_SHAPE(tgi_shape_product(&shape, 0, axis),
                                  tgi_shape_product(&shape, axis, shape.rank)));
}

tg_var tgi_onnx_places(const tgi_onnx_call *call, tg_var vector) {
    const tg_var flags = tg_cast(vector, TG_BOOL);
    return tgi_sort_first(flags, 0, true, tgi_onnx_size(call, tg_sum(flags, TG_ALL_AXES))).indices;
}

tg_axes tgi_onnx_listed_axes(const tgi_onnx_call *call, tgi_onnx_integers list) {
    const int rank = tg_var_rank(call->inputs[0]);
    tg_axes axes = {0};
    unsigned seen = 0;
    for (int i = 0; i < (list.items ? list.count : rank) && tgi_onnx_ok(call); i++) {
        const int axis = list.items ? tgi_onnx_axis(call, list.items[i], rank) : i;
        if (seen >> axis & 1)
            tgi_onnx_fail(call, "axis %d is named twice", axis);
        else
            axes.axes[axes.count++] = axis;
        seen |= 1U << axis;
    }
    return axes;
}

bool tgi_onnx_check_list(const tgi_onnx_call *call, const char *role, tg_var operand, int length) {
    if (tgi_onnx_check_rank(call, role, operand, 1, 1) &&
        (!tgi_dtype_is_integer(tg_var_dtype(operand)) ||
         !tgi_guard_equal(call->trace, tg_var_dim(operand, 0), tg_dim_of(length))))
        tgi_onnx_fail(call, "%s must be %d integers, not %s", role, length,
                      tgi_fact_name(tgi_var_fact(operand)).text);
    return tgi_onnx_ok(call);
}

tg_dim tgi_onnx_size_at(const tgi_onnx_call *call, tg_var list, int index) {
    return tgi_onnx_size(call, tg_index(list, 0, index));
}

tg_var tgi_onnx_list_operand(const tgi_onnx_call *call, const char *name, int input) {
    const tgi_onnx_integers list = tgi_onnx_integer_list(call, name);
    return list.items ? tg_constant(call->trace, TG_VIEW(list.items, TG_I64, list.count))
                      : tgi_onnx_input(call, input);
}
