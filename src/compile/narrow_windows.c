#include "compile/narrow_windows.h"

#include "graph/dim.h"
#include "ops/common.h"

enum { NARROW = 8, WIDEST_WINDOW = 1 << 16 };

static tg_var apply(tgi_window_kind kind, const tg_attr *attrs, tg_var first, tg_var second) {
    return tg_apply_var(&tgi_channels_last_ops[kind], attrs, (tg_var[]){first, second},
                        kind == TGI_MAX_POOL ? 1 : 2);
}

/* `x` viewed as `shape`, with its axes in the order of those digits, and viewed as `result`. */
static tg_var shuffled(tg_var x, const tg_shape *shape, const char *digits,
                       const tg_shape *result) {
    tg_axes order = {0};
    for (; digits[order.count]; order.count++)
        order.axes[order.count] = digits[order.count] - '0';
    return tg_reshape(tg_transpose(tg_reshape(x, *shape), order), *result);
}

/*
 * Narrow groups run as one depthwise convolution. Each output gets its own copy of its group's
 * inputs, and those become adjacent columns.
 */
static tg_var as_depthwise(tgi_window_kind kind, tg_attr *attrs, const tg_var *operands,
                           const tg_shape *weight) {
    tg_dim *size = attrs[TGI_WINDOW_SIZE].dims.dims;
    const tg_shape image = kind == TGI_CONVOLUTION_TRANSPOSED ? attrs[TGI_WINDOW_SIZE].dims
                                                              : tg_var_shape(operands[0]);
    const tg_dim *x = image.dims, *w = weight->dims;
    const tg_dim groups = attrs[TGI_WINDOW_GROUPS].dims.dims[0],
                 outputs = {w[0].value / groups.value};
    const tg_shape copies = {6, {x[0], x[1], x[2], w[1], groups, outputs}};
    const tg_shape spread = {4, {x[0], x[1], tg_dim_mul(x[2], w[1]), w[0]}};
    const tg_shape own_weight = {4, {w[0], {1}, w[2], {w[3].value * w[1].value}}};
    attrs[TGI_WINDOW_STRIDE].dims.dims[1].value *= w[1].value;
    attrs[TGI_WINDOW_PADDING].dims.dims[1].value *= w[1].value;
    attrs[TGI_WINDOW_GROUPS].dims.dims[0] = w[0];
    tg_var second = operands[1];
    if (kind != TGI_CONVOLUTION_WEIGHT_GRADIENT)
        second = shuffled(second, weight, "0231", &own_weight);
    if (kind != TGI_CONVOLUTION)
        memcpy(size, kind == TGI_CONVOLUTION_TRANSPOSED ? spread.dims : own_weight.dims,
               4 * sizeof *size);
    tg_shape single = copies;
    single.dims[5] = tg_dim_of(1);
    if (kind == TGI_CONVOLUTION_TRANSPOSED) {
        const tg_var parts = tg_reshape(apply(kind, attrs, operands[0], second), copies);
        return shuffled(tg_sum(parts, (tg_axes){1, {5}}), &single, "012435", &image);
    }
    const tg_var each =
        shuffled(operands[0], &(tg_shape){5, {x[0], x[1], x[2], groups, w[1]}}, "01243", &single);
    const tg_var y = apply(kind, attrs, tg_reshape(tg_broadcast(each, copies), spread), second);
    return kind == TGI_CONVOLUTION
               ? y
               : shuffled(y, &(tg_shape){4, {w[0], w[2], w[3], w[1]}}, "0312", weight);
}

/* The phases of a transposed convolution's strides become the outputs of one without strides. */
static tg_var merge_phases(tg_attr *attrs, const tg_var *operands, const tg_shape *weight) {
    tg_dim *size = attrs[TGI_WINDOW_SIZE].dims.dims;
    const tg_dim *w = weight->dims;
    tg_dim strides[2], taps[2], starts[2], lengths[2];
    for (int i = 0; i < 2; i++) {
        strides[i] = attrs[TGI_WINDOW_STRIDE].dims.dims[i];
        starts[i] = attrs[TGI_WINDOW_PADDING].dims.dims[i];
        lengths[i] = size[1 + i];
        taps[i] = tg_dim_of(w[2 + i].value / strides[i].value);
        size[1 + i] = tg_dim_div(
            tg_dim_add(lengths[i], tg_dim_of(starts[i].value + strides[i].value - 1)), strides[i]);
        attrs[TGI_WINDOW_STRIDE].dims.dims[i].value = 1;
        attrs[TGI_WINDOW_PADDING].dims.dims[i].value = 0;
    }
    size[3] = tg_dim_of(strides[0].value * strides[1].value * w[1].value);
    const tg_var phases = shuffled(
        operands[1], &(tg_shape){6, {w[0], w[1], taps[0], strides[0], taps[1], strides[1]}},
        "035124", &(tg_shape){4, {w[0], size[3], taps[0], taps[1]}});
    tg_var x = shuffled(
        apply(TGI_CONVOLUTION_TRANSPOSED, attrs, operands[0], phases),
        &(tg_shape){6, {size[0], size[1], size[2], strides[0], strides[1], w[1]}}, "013245",
        &(tg_shape){
            4, {size[0], tg_dim_mul(size[1], strides[0]), tg_dim_mul(size[2], strides[1]), w[1]}});
    for (int i = 0; i < 2; i++)
        x = tgi_slice(x, 1 + i, starts[i], lengths[i], 1);
    return x;
}

static bool is_within(tg_dim dim, int64_t least, int64_t most) {
    return !dim.form && dim.value >= least && dim.value <= most;
}

tg_var tgi_apply_window(tgi_window_kind kind, tg_attr *attrs, const tg_var *operands) {
    const tg_shape weight = kind == TGI_CONVOLUTION_WEIGHT_GRADIENT ? attrs[TGI_WINDOW_SIZE].dims
                                                                    : tg_var_shape(operands[1]);
    const tg_dim *w = weight.dims, *strides = attrs[TGI_WINDOW_STRIDE].dims.dims;
    const tg_dim groups = attrs[TGI_WINDOW_GROUPS].dims.dims[0];
    bool is_plain =
        kind < TGI_MAX_POOL && is_within(groups, 1, INT32_MAX) && is_within(w[1], 1, NARROW);
    bool has_whole_phases = kind == TGI_CONVOLUTION_TRANSPOSED && groups.value == 1;
    for (int i = 0; is_plain && i < 2; i++) {
        is_plain = is_within(w[2 + i], 1, WIDEST_WINDOW) &&
                   attrs[TGI_WINDOW_DILATION].dims.dims[i].value == 1 &&
                   is_within(attrs[TGI_WINDOW_PADDING].dims.dims[i], 0, WIDEST_WINDOW);
        has_whole_phases &= w[2 + i].value % strides[i].value == 0;
    }
    if (is_plain && has_whole_phases && strides[0].value * strides[1].value > 1)
        return merge_phases(attrs, operands, &weight);
    if (is_plain && groups.value > 1 && strides[1].value <= NARROW &&
        is_within(w[0], 1, NARROW * groups.value) && w[0].value * w[1].value > groups.value)
        return as_depthwise(kind, attrs, operands, &weight);
    return apply(kind, attrs, operands[0], operands[1]);
}
