/* Pooling. Only the maximum has nodes of its own. */
#include "ops/convolution.h"
#include "ops/rules.h"

#include <math.h>

static bool infer(const tg_inference *inference, tg_error *err) {
    if (!tgi_window_check(inference, err))
        return false;
    const tg_shape *taps = &inference->attrs[TGI_WINDOW_TAPS].dims;
    if (taps->rank != 2 || !tgi_guard_at_most(inference->trace, tg_dim_of(1),
                                              tg_dim_min(taps->dims[0], taps->dims[1])))
        return tgi_refuse(err, "the window is empty");
    const tg_fact *x = inference->inputs[0];
    tg_shape y = x->shape;
    memcpy(y.dims + 2, inference->attrs[TGI_WINDOW_SIZE].dims.dims, 2 * sizeof *y.dims);
    if (inference->op == &tgi_op_max_pool)
        return tgi_infer_result(inference, x->dtype, &y);
    if (!tgi_guard_fact(inference->trace, inference->inputs[1], x->dtype, y))
        return tgi_refuse(err, "the cotangent must be like the pooled result");
    return tgi_infer_result(inference, x->dtype, &x->shape);
}

/* Both nodes: with a cotangent, the gradient. */
static void decompose(const tg_var *inputs, int input_count, const tg_attr *attrs,
                      tg_var *outputs) {
    const tg_dim *taps = attrs[TGI_WINDOW_TAPS].dims.dims;
    const tg_dim *places = attrs[TGI_WINDOW_SIZE].dims.dims;
    const tg_var patches = tgi_window_patches(inputs[0], attrs, taps, places, -INFINITY);
    tg_shape shape = tg_var_shape(inputs[0]);
    if (input_count == 1) {
        memcpy(shape.dims + 2, places, 2 * sizeof *places);
        outputs[0] = tg_reshape(tg_max(patches, TG_AXES(2)), shape);
        return;
    }
    const tg_var tap = tg_expand_dims(tg_iota(patches.trace, TG_I64, tg_var_dim(patches, 2)), 1);
    const tg_var chosen = tg_where(tg_equal(tap, tg_expand_dims(tg_argmax(patches, 2), 2)),
                                   tg_expand_dims(tg_flatten(inputs[1], 2, 3), 2), tg_number(0));
    outputs[0] = tgi_window_sum_patches(chosen, attrs, taps, places, &shape);
}

static bool differentiate(const tg_backward *backward) {
    const tg_var inputs[] = {backward->inputs[0], backward->cotangents[0]};
    backward->gradients[0] = tg_apply_var(&tgi_op_max_pool_gradient, backward->attrs, inputs, 2);
    return true;
}

static const tg_attr_spec attr_specs[] = {{"stride", TG_ATTR_DIMS},
                                          {"dilation", TG_ATTR_DIMS},
                                          {"padding", TG_ATTR_DIMS},
                                          {"size", TG_ATTR_DIMS},
                                          {"window", TG_ATTR_DIMS}};

const tg_op tgi_op_max_pool = {.name = "max_pool",
                               TGI_ATTRS(attr_specs),
                               TGI_INPUTS(1, 1),
                               .infer = infer,
                               .decompose = decompose,
                               .gradient = differentiate,
                               .batch = tgi_batch_into_batch};

const tg_op tgi_op_max_pool_gradient = {.name = "max_pool_gradient",
                                        TGI_ATTRS(attr_specs),
                                        TGI_INPUTS(2, 2),
                                        .infer = infer,
                                        .decompose = decompose,
                                        .batch = tgi_batch_into_batch};

static bool begin(tgi_window *window, const char *op, tg_var x, const tg_pool_options *options) {
    const tg_pool_options chosen = options ? *options : (tg_pool_options){0};
    int64_t stride[2];
    for (int i = 0; i < 2; i++)
        stride[i] = chosen.stride[i] ? chosen.stride[i] : tgi_max(chosen.window[i], 0);
    if (!tgi_window_begin(window, op, x, stride, chosen.dilation, chosen.padding))
        return false;
    window->attrs[TGI_WINDOW_TAPS].dims = tgi_window_option(window, "window", chosen.window, 1);
    for (int i = 0; i < window->rank - 2; i++)
        if (chosen.window[i] < 1 || chosen.window[i] / 2 < chosen.padding[i])
            tg_trace_fail(x.trace, TG_ERROR_ARGUMENT, op,
                          "each spatial axis needs a window, of at least twice its padding");
    tgi_window_count_places(window, window->attrs[TGI_WINDOW_TAPS].dims.dims, chosen.round_up);
    return tgi_operand(op, x);
}

tg_var tg_max_pool(tg_var x, const tg_pool_options *options) {
    tgi_window window;
    if (!begin(&window, "max_pool", x, options))
        return tgi_failed_var(x.trace);
    return tgi_window_end(&window, tg_apply_var(&tgi_op_max_pool, window.attrs, &window.x, 1));
}

static tg_var sum_windows(tg_var x, tg_attr *attrs, const tg_dim *taps) {
    const tg_dim channels = tg_var_dim(x, 1);
    const tg_shape shape = {4, {channels, {1}, taps[0], taps[1]}};
    const tg_var inputs[] = {x, tg_full(x.trace, tg_var_dtype(x), shape, 1)};
    attrs[TGI_WINDOW_GROUPS].dims = (tg_shape){1, {channels}};
    return tg_apply_var(&tgi_op_convolution, attrs, inputs, 2);
}

tg_var tg_average_pool(tg_var x, const tg_pool_options *options) {
    tgi_window window;
    if (!begin(&window, "average_pool", x, options))
        return tgi_failed_var(x.trace);
    if (options->dilation[0] > 1 || options->dilation[1] > 1)
        return tg_trace_fail(x.trace, TG_ERROR_ARGUMENT, window.op, "it takes no dilation");
    const tg_shape taps = window.attrs[TGI_WINDOW_TAPS].dims;
    const tg_var sums = sum_windows(window.x, window.attrs, taps.dims);
    if (!options->round_up && !options->exclude_padding)
        return tgi_window_end(&window, tg_div(sums, tg_number((double)tg_shape_count(taps).value)));
    /* The divisors are the sums over an image of ones, which covers what counts. */
    tg_shape counted = tg_var_shape(window.x);
    counted.dims[0] = counted.dims[1] = tg_dim_of(1);
    for (int axis = 0; !options->exclude_padding && axis < 2; axis++) {
        tg_dim *padding = &window.attrs[TGI_WINDOW_PADDING].dims.dims[axis];
        counted.dims[2 + axis] = tg_dim_add(counted.dims[2 + axis], tg_dim_of(2 * padding->value));
        padding->value = 0;
    }
    const tg_var ones = tg_full(x.trace, tg_var_dtype(sums), counted, 1);
    return tgi_window_end(&window, tg_div(sums, sum_windows(ones, window.attrs, taps.dims)));
}
