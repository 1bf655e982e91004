/* Weighted sums of elements along one axis, which is how pictures are resized. */
#include "ops/index.h"
#include "ops/vision.h"

static bool infer_blend(const tg_inference *inference, tg_error *err) {
    const tg_fact *x = inference->inputs[0];
    const tg_shape *taps = &inference->inputs[1]->shape;
    if (!tgi_check_indexing(inference, err) || (x->dtype != TG_U8 && !tgi_check_wide(x, err)))
        return false;
    if (taps->rank != 2 || !tgi_guard_fact(inference->trace, inference->inputs[2], TG_F32, *taps))
        return tgi_refuse(err, "indices and f32 weights must be matrices of one shape");
    tg_shape shape = x->shape;
    shape.dims[inference->attrs[0].integer] = taps->dims[1];
    return tgi_infer_result(inference, x->dtype, &shape);
}

static void decompose_blend(const tg_var *inputs, int input_count, const tg_attr *attrs,
                            tg_var *outputs) {
    (void)input_count;
    const int axis = (int)attrs[0].integer;
    const tg_var weights = tgi_append_axes(inputs[2], tg_var_rank(inputs[0]) - 1 - axis);
    const tg_var x = tg_sum(tg_mul(tg_take(inputs[0], inputs[1], axis), weights), TG_AXES(axis));
    /* A cast truncates and clips. */
    outputs[0] = tg_var_dtype(inputs[0]) == TG_U8 ? tg_cast(tg_add(x, tg_number(0.5)), TG_U8) : x;
}

const tg_op tgi_op_blend = {.name = "blend",
                            TGI_ATTRS(tgi_axis_attrs),
                            TGI_INPUTS(3, 3),
                            .infer = infer_blend,
                            .decompose = decompose_blend};

tg_var tgi_blend(tg_var x, tg_var indices, tg_var weights, int axis) {
    const tg_var inputs[] = {x, indices, weights};
    return tg_apply_var(&tgi_op_blend, &(tg_attr){.integer = axis}, inputs, 3);
}
