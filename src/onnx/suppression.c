/* NonMaxSuppression. Each class of each image is a lane, with its boxes in order of score. */
#include "onnx/movement.h"
#include "ops/ranking.h"
#include "ops/vision.h"

#include <math.h>

static tg_var scalar_input(const tgi_onnx_call *call, int index, tg_dtype dtype) {
    const tg_var given = tgi_onnx_input(call, index);
    return tg_is_none(given) ? tg_scalar(call->trace, dtype, 0)
                             : tg_cast(tg_reshape(given, TG_SCALAR), dtype);
}

/* Each box as its low corner and then its high one. The maths goes along the boxes. */
static tg_var corners_of(const tgi_onnx_call *call, tg_var boxes) {
    const bool are_centred = tgi_onnx_integer(call, "center_point_box", 0);
    tg_var corners[4];
    for (int axis = 0; axis < 2; axis++) {
        const tg_var first = tg_index(boxes, -1, axis), second = tg_index(boxes, -1, 2 + axis);
        const tg_var half = tg_mul(second, tg_number(0.5));
        corners[axis] = are_centred ? tg_sub(first, half) : tg_minimum(first, second);
        corners[2 + axis] = are_centred ? tg_add(first, half) : tg_maximum(first, second);
    }
    return tg_stack(corners, 4, -1);
}

/* The boxes [images, classes, candidates], best first, and how many of each lane's pass. */
static tg_var find_candidates(const tgi_onnx_call *call, tg_var scores, tg_var *counts) {
    const tg_shape shape = tg_var_shape(scores);
    tg_dim most = shape.dims[2];
    *counts =
        tg_broadcast(tg_dim_to_var(call->trace, most), TG_SHAPE(tgi_shape_product(&shape, 0, 2)));
    if (!tg_is_none(tgi_onnx_input(call, 4))) {
        const tg_var passes = tg_greater(scores, scalar_input(call, 4, TG_F32));
        *counts = tg_flatten(tg_sum(passes, TG_AXES(2)), 0, 1);
        most =
            tgi_onnx_size(call, tg_max(tg_pad(*counts, 0, tg_dim_of(0), tg_dim_of(1), tg_number(0)),
                                       TG_ALL_AXES));
        scores = tg_where(passes, scores, tg_number(-INFINITY));
    }
    return tgi_sort_first(scores, 2, true, most).indices;
}

static void lower_suppression(const tgi_onnx_call *call) {
    const tg_var scores = tg_cast(call->inputs[1], TG_F32);
    const tg_shape shape = tg_var_shape(scores), given = tg_var_shape(call->inputs[0]);
    const tg_shape wanted = TG_SHAPE(shape.dims[0], shape.dims[2], 4);
    if (shape.rank != 3 || !tgi_guard_shapes(call->trace, &given, &wanted, -1)) {
        tgi_onnx_fail(call, "boxes must be [images, count, 4] for scores [images, classes, count]");
        return;
    }
    tg_var inputs[] = {tg_none(), tg_none(), scalar_input(call, 2, TG_I64),
                       scalar_input(call, 3, TG_F32)};
    const tg_var candidates = find_candidates(call, scores, &inputs[1]);
    const tg_var boxes =
        tg_gather(tg_expand_dims(corners_of(call, tg_cast(call->inputs[0], TG_F32)), 1),
                  tg_expand_dims(candidates, 3), 2);
    inputs[0] = tg_flatten(boxes, 0, 1);
    const tg_var chosen =
        tgi_onnx_places(call, tg_flatten(tg_apply_var(&tgi_op_suppress, NULL, inputs, 4), 0, 1));
    const tg_var lanes =
        tg_floor_div(chosen, tg_dim_to_var(call->trace, tg_var_dim(candidates, 2)));
    const tg_var classes = tg_dim_to_var(call->trace, shape.dims[1]);
    const tg_var columns[] = {tg_floor_div(lanes, classes), tg_mod(lanes, classes),
                              tg_take(tg_flatten(candidates, 0, 2), chosen, 0)};
    call->outputs[0] = tg_stack(columns, 3, 1);
}

TGI_ONNX_FAMILY(tgi_onnx_suppression) = {
    {"NonMaxSuppression", lower_suppression, 2},
    {0},
};
