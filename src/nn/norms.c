/* Norms over the channels of [batch, channels, ...]. */
#include "nn/common.h"

#include <math.h>

static bool check_norm(const char *op, tg_var x, double epsilon) {
    if (!(isfinite(epsilon) && epsilon >= 0))
        tg_trace_fail(x.trace, TG_ERROR_ARGUMENT, op, "epsilon must be finite, and not negative");
    if (tg_var_rank(x) < 2 || !tg_dtype_is_float(tg_var_dtype(x)))
        tgi_fail_shape(op, "x must be floats [batch, channels, ...]", x);
    return !tg_trace_error(x.trace)->code;
}

/* The layer's vector `field`, which has a value for each channel of `x`. */
static tg_var channel_vector(const char *op, tg_var x, const tg_tree *layer, const char *field) {
    return tgi_require_shape(op, field, tg_param_at(x.trace, layer, "%s", field),
                             TG_SHAPE(tg_var_dim(x, 1)));
}

/* `vector` in the dtype of `x`, to broadcast along its channels. */
static tg_var along_channels(tg_var x, tg_var vector) {
    tg_shape shape = {.rank = tg_var_rank(x)};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = axis == 1 ? tg_var_dim(x, 1) : tg_dim_of(1);
    return tg_reshape(tg_cast(vector, tg_var_dtype(x)), shape);
}

/* `x` times `scale`, which may be none, and the layer's weight, plus its bias. */
static tg_var apply_affine(const char *op, tg_var x, tg_var scale, const tg_tree *layer) {
    if (tgi_layer_has(layer, "weight")) {
        const tg_var weight = along_channels(x, channel_vector(op, x, layer, "weight"));
        scale = tg_is_none(scale) ? weight : tg_mul(scale, weight);
    }
    x = tg_is_none(scale) ? x : tg_mul(x, scale);
    return tgi_layer_has(layer, "bias")
               ? tg_add(x, along_channels(x, channel_vector(op, x, layer, "bias")))
               : x;
}

static void track(tg_var running, tg_var batch, double momentum) {
    const tg_var next = tg_add(tgi_scale(tgi_widen(tg_assigned(running)), 1 - momentum),
                               tgi_scale(tg_reshape(batch, tg_var_shape(running)), momentum));
    tg_assign(running, tg_cast(next, tg_var_dtype(running)));
}

static tg_var batch_norm(tg_var x, const tg_tree *layer, double epsilon, double momentum) {
    const char *op = "batch_norm";
    const tg_var running_mean = channel_vector(op, x, layer, "running_mean");
    const tg_var running_variance = channel_vector(op, x, layer, "running_var");
    tg_var centred, variance;
    if (tgi_layer_has(layer, "training") && tgi_is_training(op, x.trace, layer)) {
        tg_axes others = TG_KEEP_AXES(0);
        tg_dim count = tg_var_dim(x, 0);
        for (int axis = 2; axis < tg_var_rank(x); axis++) {
            others.axes[others.count++] = axis;
            count = tg_dim_mul(count, tg_var_dim(x, axis));
        }
        if (tg_dim_is_known(count) && count.value < 2)
            return tgi_fail_shape(op, "training needs two values or more for each channel", x);
        tg_require_at_most(x.trace, tg_dim_of(2), count);
        const tg_var mean = tg_mean(x, others);
        centred = tg_sub(x, mean);
        variance = tg_mean(tg_square(centred), others);
        /* The running variance is the unbiased one. */
        const tg_var n = tg_cast(tg_dim_to_var(x.trace, count), tg_var_dtype(x));
        track(running_mean, mean, momentum);
        track(running_variance, tg_mul(variance, tg_div(n, tg_sub(n, tg_number(1)))), momentum);
    } else {
        centred = tg_sub(x, along_channels(x, running_mean));
        variance = along_channels(x, running_variance);
    }
    return apply_affine(op, centred, tg_rsqrt(tg_add(variance, tg_number(epsilon))), layer);
}

tg_var tg_batch_norm(tg_var x, const tg_tree *model, const char *path,
                     const tg_batch_norm_options *options) {
    const tg_tree *layer = tgi_layer_begin(x.trace, model, path);
    if (!layer)
        return tgi_no_layer(x.trace);
    const double epsilon = options && options->epsilon ? options->epsilon : 1e-5;
    const double momentum = options && options->momentum ? options->momentum : 0.1;
    if (!(momentum > 0 && momentum <= 1))
        tg_trace_fail(x.trace, TG_ERROR_ARGUMENT, "batch_norm", "momentum must be from 0 to 1");
    if (!check_norm("batch_norm", x, epsilon))
        return tgi_no_layer(x.trace);
    const tg_var result = batch_norm(tgi_widen(x), layer, epsilon, momentum);
    return tgi_layer_end(x.trace, tg_cast(result, tg_var_dtype(x)));
}

tg_var tg_group_norm(tg_var x, const tg_tree *model, const char *path, int64_t groups,
                     double epsilon) {
    const char *op = "group_norm";
    const tg_tree *layer = tgi_layer_begin(x.trace, model, path);
    if (!layer || !check_norm(op, x, epsilon))
        return tgi_no_layer(x.trace);
    const tg_shape shape = tg_var_shape(x);
    if (groups < 1 || !tg_dim_is_known(shape.dims[1]) || shape.dims[1].value % groups)
        return tgi_fail_shape(op, "the channels do not divide into that many groups", x);
    tg_shape group = shape;
    group.dims[0] = tg_dim_of(1);
    group.dims[1] = tg_dim_of(shape.dims[1].value / groups);
    const tg_var rows =
        tg_reshape(tgi_widen(x), TG_SHAPE(shape.dims[0], groups, tg_shape_count(group)));
    const tg_var normal =
        tg_reshape(tg_normalize_layer(rows, tg_none(), tg_none(), epsilon), shape);
    return tgi_layer_end(x.trace,
                         tg_cast(apply_affine(op, normal, tg_none(), layer), tg_var_dtype(x)));
}
