/* Softmax and the norms: ops that rescale each row. */
#include "ops/rules.h"

#include <math.h>

/* Wide rows, and then vectors as long as a row. A norm's only attribute is its epsilon. */
static bool infer_rows(const tg_inference *inference, tg_error *err) {
    const tg_fact *x = inference->inputs[0];
    if (!tgi_check_wide(x, err))
        return false;
    if (!x->shape.rank)
        return tgi_refuse(err, "x is a scalar");
    const tg_shape row = TG_SHAPE(x->shape.dims[x->shape.rank - 1]);
    for (int i = 1; i < inference->input_count; i++)
        if (!tgi_guard_fact(inference->trace, inference->inputs[i], x->dtype, row))
            return tg_fail(err, TG_ERROR_SHAPE, "the %s must be a vector like a row of x",
                           i == 1 ? "weight" : "bias");
    if (inference->op->attr_count &&
        !(isfinite(inference->attrs[0].real) && inference->attrs[0].real >= 0))
        return tg_fail(err, TG_ERROR_ARGUMENT, "epsilon must be finite, and not negative");
    return tgi_infer_result(inference, x->dtype, &x->shape);
}

static tg_var composed_softmax(tg_var x, int axis, bool gives_logs) {
    x = tg_sub(x, tgi_peak(x, TG_AXES(axis)));
    const tg_var weights = tg_exp(x), total = tg_sum(weights, TG_KEEP_AXES(axis));
    return gives_logs ? tg_sub(x, tg_log(total)) : tg_div(weights, total);
}

static void decompose_softmax(const tg_var *inputs, int input_count, const tg_attr *attrs,
                              tg_var *outputs) {
    (void)input_count, (void)attrs;
    outputs[0] = composed_softmax(inputs[0], -1, false);
}

static void decompose_log_softmax(const tg_var *inputs, int input_count, const tg_attr *attrs,
                                  tg_var *outputs) {
    (void)input_count, (void)attrs;
    outputs[0] = composed_softmax(inputs[0], -1, true);
}

static bool softmax_gradient(const tg_backward *backward) {
    const tg_var y = backward->outputs[0];
    const tg_var g = backward->cotangents[0];
    const bool of_logs = backward->op == &tgi_op_log_softmax;
    const tg_var total = tg_sum(of_logs ? g : tg_mul(g, y), TG_KEEP_AXES(-1));
    backward->gradients[0] =
        of_logs ? tg_sub(g, tg_mul(tg_exp(y), total)) : tg_mul(y, tg_sub(g, total));
    return true;
}

#define SOFTMAX                                                                                    \
    TGI_INPUTS(1, 1), .infer = infer_rows, .gradient = softmax_gradient,                           \
                      .batch = tgi_batch_first_input
const tg_op tgi_op_softmax = {.name = "softmax", SOFTMAX, .decompose = decompose_softmax};
const tg_op tgi_op_log_softmax = {
    .name = "log_softmax", SOFTMAX, .decompose = decompose_log_softmax};

static tg_var softmax(const tg_op *op, tg_var x, int axis) {
    const tg_fact *fact = tgi_operand_axis(op->name, x, &axis);
    if (!fact)
        return tgi_failed_var(x.trace);
    x = tg_cast(x, tgi_wide(fact->dtype));
    /* Transposing there and back would cost more than the node saves. */
    if (tgi_dim_is(tgi_shape_product(&fact->shape, axis + 1, fact->shape.rank), 1)) {
        x = tg_swap_axes(x, axis, -1);
        x = tg_swap_axes(tg_apply_var(op, NULL, &x, 1), axis, -1);
    } else {
        x = composed_softmax(x, axis, op == &tgi_op_log_softmax);
    }
    return tg_cast(x, tgi_fractional(fact->dtype));
}

tg_var tg_softmax(tg_var x, int axis) {
    return softmax(&tgi_op_softmax, x, axis);
}

tg_var tg_log_softmax(tg_var x, int axis) {
    return softmax(&tgi_op_log_softmax, x, axis);
}

static tg_var centre(tg_var x) {
    return tg_sub(x, tg_mean(x, TG_KEEP_AXES(-1)));
}

static tg_var scale_of(tg_var x, double epsilon) {
    return tg_rsqrt(tg_add(tg_mean(tg_square(x), TG_KEEP_AXES(-1)), tg_number(epsilon)));
}

static tg_var scale_rows(tg_var x, tg_var weight, double epsilon) {
    return tg_mul(tg_mul(x, scale_of(x, epsilon)), weight);
}

static void decompose_rms_norm(const tg_var *inputs, int input_count, const tg_attr *attrs,
                               tg_var *outputs) {
    (void)input_count;
    outputs[0] = scale_rows(inputs[0], inputs[1], attrs[0].real);
}

static void decompose_layer_norm(const tg_var *inputs, int input_count, const tg_attr *attrs,
                                 tg_var *outputs) {
    (void)input_count;
    outputs[0] = tg_add(scale_rows(centre(inputs[0]), inputs[1], attrs[0].real), inputs[2]);
}

static bool infer_norm_backward(const tg_inference *inference, tg_error *err) {
    const tg_fact *x = inference->inputs[0];
    tg_inference forward = *inference;
    forward.input_count = 2;
    if (!infer_rows(&forward, err))
        return false;
    if (!tgi_guard_fact(inference->trace, inference->inputs[2], x->dtype, x->shape))
        return tgi_refuse(err, "the cotangent must be like x");
    if (inference->output_count != (inference->attrs[TGI_NORM_OF_PARAMETERS].integer ? 3 : 1))
        return tg_fail(err, TG_ERROR_ARGUMENT,
                       "the outputs are not those that the attributes name");
    for (int i = 1; i < inference->output_count; i++)
        inference->outputs[i] = (tg_fact){x->dtype, inference->inputs[1]->shape};
    return true;
}

static tg_var sum_of_rows(tg_var x) {
    tg_axes leading = {.keep = true};
    for (; leading.count < tg_var_rank(x) - 1; leading.count++)
        leading.axes[leading.count] = leading.count;
    return tg_reshape(tg_sum(x, leading), TG_SHAPE(tg_var_dim(x, -1)));
}

static void decompose_norm_backward(const tg_var *inputs, int input_count, const tg_attr *attrs,
                                    tg_var *outputs) {
    (void)input_count;
    const bool is_centred = attrs[TGI_NORM_IS_CENTRED].integer;
    const tg_var x = is_centred ? centre(inputs[0]) : inputs[0];
    const tg_var scale = scale_of(x, attrs[TGI_NORM_EPSILON].real);
    const tg_var normal = tg_mul(x, scale);
    const tg_var g = tg_mul(inputs[2], inputs[1]);
    const tg_var along = tg_mul(normal, tg_mean(tg_mul(g, normal), TG_KEEP_AXES(-1)));
    outputs[0] = tg_mul(tg_sub(is_centred ? centre(g) : g, along), scale);
    if (attrs[TGI_NORM_OF_PARAMETERS].integer) {
        outputs[1] = sum_of_rows(tg_mul(inputs[2], normal));
        outputs[2] = sum_of_rows(inputs[2]);
    }
}

static const tg_attr_spec norm_attrs[] = {
    [TGI_NORM_EPSILON] = {"epsilon", TG_ATTR_FLOAT},
    /* These are only for the backward op. */
    [TGI_NORM_IS_CENTRED] = {"is_centred", TG_ATTR_BOOL},
    [TGI_NORM_OF_PARAMETERS] = {"of_parameters", TG_ATTR_BOOL},
};

const tg_op tgi_op_norm_backward = {.name = "norm_backward",
                                    TGI_ATTRS(norm_attrs),
                                    TGI_INPUTS(3, 3),
                                    .infer = infer_norm_backward,
                                    .decompose = decompose_norm_backward};

static bool norm_gradient(const tg_backward *backward) {
    const bool of_parameters = backward->wanted[1] || backward->wanted[backward->input_count - 1];
    const tg_attr attrs[] = {backward->attrs[TGI_NORM_EPSILON],
                             {.integer = backward->op == &tgi_op_layer_norm},
                             {.integer = of_parameters}};
    const tg_var inputs[] = {backward->inputs[0], backward->inputs[1], backward->cotangents[0]};
    tg_var gradients[3] = {0};
    tg_apply(inputs[0].trace, &tgi_op_norm_backward, attrs, inputs, 3, gradients,
             of_parameters ? 3 : 1);
    memcpy(backward->gradients, gradients, (size_t)backward->input_count * sizeof *gradients);
    return true;
}

const tg_op tgi_op_rms_norm = {.name = "rms_norm",
                               .attrs = norm_attrs,
                               .attr_count = TGI_NORM_IS_CENTRED,
                               TGI_INPUTS(2, 2),
                               .infer = infer_rows,
                               .decompose = decompose_rms_norm,
                               .gradient = norm_gradient,
                               .batch = tgi_batch_first_input};

const tg_op tgi_op_layer_norm = {.name = "layer_norm",
                                 .attrs = norm_attrs,
                                 .attr_count = TGI_NORM_IS_CENTRED,
                                 TGI_INPUTS(3, 3),
                                 .infer = infer_rows,
                                 .decompose = decompose_layer_norm,
                                 .gradient = norm_gradient,
                                 .batch = tgi_batch_first_input};

static tg_var normalize(const tg_op *op, tg_var x, tg_var weight, tg_var bias, double epsilon) {
    const tg_fact *fact = tgi_float_operand(op->name, "x", x, 1, TG_MAX_RANK);
    if (!fact)
        return tgi_failed_var(x.trace);
    const tg_dtype wide = tgi_wide(fact->dtype);
    const tg_shape row = TG_SHAPE(fact->shape.dims[fact->shape.rank - 1]);
    tg_var inputs[] = {tg_cast(x, wide), weight, bias};
    for (int i = 1; i < 3 && i < op->min_inputs; i++)
        inputs[i] = tg_is_none(inputs[i]) ? tg_full(x.trace, wide, row, i == 1)
                                          : tgi_as_dtype(op->name, x.trace, inputs[i], wide);
    return tg_cast(tg_apply_var(op, &(tg_attr){.real = epsilon}, inputs, op->min_inputs),
                   fact->dtype);
}

tg_var tg_normalize_rms(tg_var x, tg_var weight, double epsilon) {
    return normalize(&tgi_op_rms_norm, x, weight, tg_none(), epsilon);
}

tg_var tg_normalize_layer(tg_var x, tg_var weight, tg_var bias, double epsilon) {
    return normalize(&tgi_op_layer_norm, x, weight, bias, epsilon);
}
