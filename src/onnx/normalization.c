/* The normalizations. */
#include "onnx/maths.h"

#include <inttypes.h>

static double epsilon_of(const tgi_onnx_call *call) {
    return tgi_onnx_real(call, "epsilon", 1e-5);
}

static tg_var inverse_deviation(const tgi_onnx_call *call, tg_var variance) {
    return tg_rsqrt(tg_add(variance, tg_number(epsilon_of(call))));
}

/* Lines `values` up with the axes of `x` from its second. */
static tg_var per_channel(tg_var values, tg_var x) {
    tg_shape shape = tg_var_shape(values);
    while (shape.rank < tg_var_rank(x) - 1)
        shape.dims[shape.rank++] = tg_dim_of(1);
    return tg_reshape(values, shape);
}

static tg_var scale_channels(const tgi_onnx_call *call, tg_var x, tg_var scale, tg_var shift) {
    const tg_dtype dtype = tg_var_dtype(x);
    const tg_var y = tg_add(tg_mul(x, per_channel(tg_cast(scale, dtype), x)),
                            per_channel(tg_cast(shift, dtype), x));
    const tg_shape before = tg_var_shape(x);
    const tg_shape after = tg_var_shape(y);
    if (!tgi_guard_shapes(call->trace, &before, &after, -1))
        return tgi_onnx_fail(call, "the parameters do not have one value for each channel");
    return y;
}

static tg_var running_average(const tgi_onnx_call *call, tg_var before, tg_var current) {
    const double momentum = tgi_onnx_real(call, "momentum", 0.9);
    return tg_cast(tg_add(tgi_onnx_scaled(tgi_onnx_widen(before), momentum),
                          tgi_onnx_scaled(current, 1 - momentum)),
                   tg_var_dtype(before));
}

static void lower_batch_training(const tgi_onnx_call *call, tg_var x) {
    const bool is_spatial = tgi_onnx_integer(call, "spatial", 1);
    tg_axes others = {.count = 1};
    for (int axis = 2; is_spatial && axis < tg_var_rank(x); axis++)
        others.axes[others.count++] = axis;
    const tg_var mean = tg_mean(x, others);
    const tg_var variance = tg_variance(x, others);
    const tg_var scale = tg_mul(call->inputs[1], inverse_deviation(call, variance));
    tgi_onnx_give(call,
                  scale_channels(call, tg_sub(x, per_channel(mean, x)), scale, call->inputs[2]));
    call->outputs[1] = running_average(call, call->inputs[3], mean);
    call->outputs[2] = running_average(call, call->inputs[4], variance);
    call->outputs[3] = tg_cast(mean, tg_var_dtype(call->inputs[3]));
    call->outputs[4] = tg_cast(variance, tg_var_dtype(call->inputs[4]));
}

static void lower_batch(const tgi_onnx_call *call) {
    if (!tgi_onnx_check_rank(call, "X", call->inputs[0], 1, TG_MAX_RANK))
        return;
    const tg_var x = tgi_onnx_widen(call->inputs[0]);
    if (call->opset < 14 ? tgi_onnx_wants(call, 1) : tgi_onnx_integer(call, "training_mode", 0)) {
        lower_batch_training(call, x);
        return;
    }
    const tg_var scale =
        tg_mul(call->inputs[1], inverse_deviation(call, tgi_onnx_widen(call->inputs[4])));
    const tg_var shift = tg_sub(call->inputs[2], tg_mul(call->inputs[3], scale));
    tgi_onnx_give(call, scale_channels(call, x, scale, shift));
}

/* `x` as [batch, groups, rest], with each row at mean 0 and variance 1. */
static tg_var normalize_groups(const tgi_onnx_call *call, tg_dim groups, tg_dim members) {
    const tg_var x = call->inputs[0];
    const tg_shape shape = tg_var_shape(x);
    if (shape.rank < 2)
        return tgi_onnx_fail(call, "the input has no axis of channels");
    const tg_dim rest = tg_dim_mul(members, tgi_shape_product(&shape, 2, shape.rank));
    return tg_normalize_layer(tg_reshape(tgi_onnx_widen(x), TG_SHAPE(shape.dims[0], groups, rest)),
                              tg_none(), tg_none(), epsilon_of(call));
}

static void lower_instance(const tgi_onnx_call *call) {
    const tg_var x = call->inputs[0];
    if (!tgi_onnx_check_rank(call, "the input", x, 2, TG_MAX_RANK))
        return;
    const tg_var rows = normalize_groups(call, tg_var_dim(x, 1), tg_dim_of(1));
    tgi_onnx_give(call, scale_channels(call, tg_reshape(rows, tg_var_shape(x)), call->inputs[1],
                                       call->inputs[2]));
}

static void lower_group(const tgi_onnx_call *call) {
    const tg_var x = call->inputs[0];
    const tg_dim groups = tg_dim_of(tgi_onnx_integer(call, "num_groups", 0));
    if (!tgi_onnx_check_rank(call, "X", x, 2, TG_MAX_RANK))
        return;
    const tg_dim channels = tg_var_dim(x, 1);
    const tg_dim members = tg_dim_div(channels, groups);
    if (groups.value < 1 || !tgi_guard_equal(call->trace, tg_dim_mul(groups, members), channels)) {
        tgi_onnx_fail(call, "%" PRId64 " groups do not divide the channels", groups.value);
        return;
    }
    tg_var y = normalize_groups(call, groups, members);
    /* Before opset 21 there is a scale and a bias for each group. */
    if (call->opset >= 21)
        y = tg_reshape(y, tg_var_shape(x));
    y = scale_channels(call, y, call->inputs[1], call->inputs[2]);
    tgi_onnx_give(call, tg_reshape(y, tg_var_shape(x)));
}

/* What the layer and RMS normalizations have in common. */
typedef struct layer {
    tg_var x, scale, bias;
    int axis;
    bool is_centred;
    double epsilon;
} layer;

static bool is_within_row(const layer *l, tg_var parameter) {
    return tg_is_none(parameter) || tg_var_rank(parameter) <= tg_var_rank(l->x) - l->axis;
}

static tg_var as_row(const layer *l, const char *role, tg_var parameter) {
    const tg_shape shape = tg_var_shape(l->x);
    if (tg_is_none(parameter) || shape.rank <= l->axis)
        return tg_none();
    const tg_shape row = tg_shape_of(shape.rank - l->axis, shape.dims + l->axis);
    return tg_flatten(tgi_fit("normalization", role, parameter, row), 0, -1);
}

static tg_var normalize_layer(const layer *l) {
    const bool is_fused = is_within_row(l, l->scale) && is_within_row(l, l->bias);
    const tg_var rows = tg_flatten(tgi_onnx_widen(l->x), l->axis, -1);
    const tg_var scale = is_fused ? as_row(l, "the scale", l->scale) : tg_none();
    const tg_var bias = is_fused ? as_row(l, "the bias", l->bias) : tg_none();
    tg_var y = l->is_centred ? tg_normalize_layer(rows, scale, bias, l->epsilon)
                             : tg_normalize_rms(rows, scale, l->epsilon);
    y = tg_reshape(y, tg_var_shape(l->x));
    if (!is_fused)
        y = tg_mul(y, l->scale);
    return is_fused && l->is_centred ? y : tgi_onnx_plus(y, l->bias);
}

/* Sets the mean and the inverse deviation of each row. A negative output is left out. */
static void give_statistics(const tgi_onnx_call *call, const layer *l, int mean, int inverse) {
    if (!tgi_onnx_wants(call, inverse) && (mean < 0 || !tgi_onnx_wants(call, mean)))
        return;
    const tg_dtype dtype = tgi_onnx_dtype_attribute(call, "stash_type", TG_F32);
    const tg_var x = tgi_onnx_widen(l->x);
    tg_axes row = {.keep = true};
    for (int axis = l->axis; axis < tg_var_rank(x); axis++)
        row.axes[row.count++] = axis;
    const tg_var spread = l->is_centred ? tg_variance(x, row) : tg_mean(tg_square(x), row);
    if (mean >= 0)
        call->outputs[mean] = tg_cast(tg_mean(x, row), dtype);
    call->outputs[inverse] = tg_cast(tg_rsqrt(tg_add(spread, tg_number(l->epsilon))), dtype);
}

enum { ROOT_MEAN_SQUARE, CENTRED };

static void lower_layer(const tgi_onnx_call *call) {
    const tg_var x = call->inputs[0];
    const bool is_centred = call->variant == CENTRED;
    const layer l = {
        .x = x,
        .scale = call->inputs[1],
        .bias = is_centred ? tgi_onnx_input(call, 2) : tg_none(),
        .axis = tgi_onnx_axis(call, tgi_onnx_integer(call, "axis", -1), tg_var_rank(x)),
        .is_centred = is_centred,
        .epsilon = epsilon_of(call),
    };
    call->outputs[0] = tg_cast(normalize_layer(&l), tg_var_dtype(is_centred ? x : l.scale));
    give_statistics(call, &l, is_centred ? 1 : -1, is_centred ? 2 : 1);
}

/* The inputs are x, the residual, the scale, the shift if it is centred, and a bias for x. */
static void lower_skip_layer(const tgi_onnx_call *call) {
    const bool is_centred = call->variant == CENTRED;
    const tg_var sum = tg_add(
        tgi_onnx_plus(tgi_onnx_widen(call->inputs[0]), tgi_onnx_input(call, is_centred ? 4 : 3)),
        call->inputs[1]);
    const layer l = {
        .x = sum,
        .scale = call->inputs[2],
        .bias = is_centred ? tgi_onnx_input(call, 3) : tg_none(),
        .axis = tgi_onnx_axis(call, -1, tg_var_rank(sum)),
        .is_centred = is_centred,
        .epsilon = tgi_onnx_real(call, "epsilon", 1e-12),
    };
    tgi_onnx_give(call, normalize_layer(&l));
    give_statistics(call, &l, 1, 2);
    call->outputs[3] = tg_cast(sum, tg_var_dtype(call->inputs[0]));
}

static void lower_lp(const tgi_onnx_call *call) {
    const tg_var x = tgi_onnx_widen(call->inputs[0]);
    const tg_axes axis =
        TG_KEEP_AXES(tgi_onnx_axis(call, tgi_onnx_integer(call, "axis", -1), tg_var_rank(x)));
    const int64_t p = tgi_onnx_integer(call, "p", 2);
    if (p != 1 && p != 2)
        tgi_onnx_fail(call, "p is %" PRId64 ", and must be 1 or 2", p);
    tg_var total = tg_sum(p == 1 ? tg_abs(x) : tg_square(x), axis);
    total = tg_where(tg_equal(total, tg_number(0)), tg_number(1), total);
    tgi_onnx_give(call, tg_div(x, p == 1 ? total : tg_sqrt(total)));
}

static void lower_mean_variance(const tgi_onnx_call *call) {
    static const int64_t all_but_channels[] = {0, 2, 3};
    const tg_var x = tgi_onnx_widen(call->inputs[0]);
    const tgi_onnx_integers list = tgi_onnx_attribute_of(call, "axes")
                                       ? tgi_onnx_integer_list(call, "axes")
                                       : (tgi_onnx_integers){all_but_channels, 3};
    const tg_axes axes = tgi_onnx_reduced_axes(call, x, list, true);
    const tg_var deviation =
        tg_add(tg_sqrt(tg_variance(x, axes)), tg_number(tgi_onnx_real(call, "epsilon", 1e-9)));
    tgi_onnx_give(call, tg_div(tg_sub(x, tg_mean(x, axes)), deviation));
}

/* Each channel of the window costs two nodes. */
enum { MAX_RESPONSE_WINDOW = 256 };

static void lower_local_response(const tgi_onnx_call *call) {
    const int64_t size = tgi_onnx_integer(call, "size", 0);
    if (size < 1)
        tgi_onnx_fail(call, "the attribute size must be given, and be positive");
    else if (size > MAX_RESPONSE_WINDOW)
        tgi_onnx_refuse(call, "a window of more than %d channels", MAX_RESPONSE_WINDOW);
    if (!tgi_onnx_check_rank(call, "X", call->inputs[0], 2, TG_MAX_RANK))
        return;
    const tg_var x = tgi_onnx_widen(call->inputs[0]);
    const tg_var padded =
        tg_pad(x, 1, tg_dim_of((size - 1) / 2), tg_dim_of(size / 2), tg_number(0));
    tg_var sum = tg_none();
    for (int64_t i = 0; i < size; i++)
        sum = tgi_onnx_plus(tg_square(tg_narrow(padded, 1, tg_dim_of(i), tg_var_dim(x, 1))), sum);
    sum = tg_add(tgi_onnx_scaled(sum, tgi_onnx_real(call, "alpha", 1e-4) / (double)size),
                 tg_number(tgi_onnx_real(call, "bias", 1)));
    tgi_onnx_give(call, tg_mul(x, tgi_onnx_power(sum, -tgi_onnx_real(call, "beta", 0.75))));
}

TGI_ONNX_FAMILY(tgi_onnx_normalization) = {
    {"BatchNormalization", lower_batch, 5, 0},
    {"GroupNormalization", lower_group, 3, 0},
    {"InstanceNormalization", lower_instance, 3, 0},
    {"LRN", lower_local_response, 1, 0},
    {"LayerNormalization", lower_layer, 2, CENTRED},
    {"LpNormalization", lower_lp, 1, 0},
    {"MeanVarianceNormalization", lower_mean_variance, 1, 0},
    {"RMSNormalization", lower_layer, 2, ROOT_MEAN_SQUARE},
    /* ONNX Runtime's optimizer writes this one into the default domain. */
    {"SimplifiedLayerNormalization", lower_layer, 2, ROOT_MEAN_SQUARE},
    {"com.microsoft.SkipLayerNormalization", lower_skip_layer, 3, CENTRED},
    {"com.microsoft.SkipSimplifiedLayerNormalization", lower_skip_layer, 3, ROOT_MEAN_SQUARE},
    {0},
};
