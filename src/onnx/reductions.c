/* Reductions, running totals and softmax. */
#include "onnx/maths.h"

#include <math.h>
#include <tgraph/loop.h>

tg_axes tgi_onnx_reduced_axes(const tgi_onnx_call *call, tg_var x, tgi_onnx_integers list,
                              bool keep) {
    const int rank = tg_var_rank(x);
    unsigned chosen = list.count ? 0 : ~0U;
    for (int i = 0; i < list.count; i++)
        chosen |= 1U << tgi_onnx_axis(call, list.items[i], rank);
    tg_axes axes = {.keep = keep};
    for (int axis = 0; axis < rank; axis++)
        if (chosen >> axis & 1)
            axes.axes[axes.count++] = axis;
    return axes;
}

static tg_var sum_of_sizes(tg_var x, tg_axes axes) {
    return tg_sum(tg_abs(x), axes);
}

static tg_var sum_of_squares(tg_var x, tg_axes axes) {
    return tg_sum(tg_square(tg_dtype_is_float(tg_var_dtype(x)) ? tgi_onnx_widen(x) : x), axes);
}

static tg_var length(tg_var x, tg_axes axes) {
    return tg_sqrt(sum_of_squares(tgi_onnx_widen(x), axes));
}

static tg_var log_of_sum(tg_var x, tg_axes axes) {
    return tg_log(tg_sum(tgi_onnx_widen(x), axes));
}

static tg_var log_sum_exp(tg_var x, tg_axes axes) {
    return tg_logsumexp(tgi_onnx_widen(x), axes);
}

static tg_var mean(tg_var x, tg_axes axes) {
    return tg_mean(tgi_onnx_widen(x), axes);
}

/* The extreme of nothing is `limit`, so an axis that may be empty gains that element. */
static tg_var never_empty(tg_var x, const tg_axes *axes, double limit) {
    const tg_dtype dtype = tg_var_dtype(x);
    for (int i = 0; i < axes->count; i++)
        if (!tgi_dim_at_most(tg_dim_of(1), tg_var_dim(x, axes->axes[i])))
            x = tg_pad(x, axes->axes[i], tg_dim_of(0), tg_dim_of(1),
                       tgi_rounded_scalar(x.trace, dtype, dtype == TG_BOOL ? limit > 0 : limit));
    return x;
}

static tg_var largest(tg_var x, tg_axes axes) {
    return tg_max(never_empty(x, &axes, -INFINITY), axes);
}

static tg_var smallest(tg_var x, tg_axes axes) {
    return tg_min(never_empty(x, &axes, INFINITY), axes);
}

enum { L1, L2, LOG_SUM, LOG_SUM_EXP, MAXIMUM, MEAN, MINIMUM, PRODUCT, SUM, SUM_SQUARE };

static void lower_reduce(const tgi_onnx_call *call) {
    static tg_var (*const reductions[])(tg_var, tg_axes) = {
        [L1] = sum_of_sizes,           [L2] = length,          [LOG_SUM] = log_of_sum,
        [LOG_SUM_EXP] = log_sum_exp,   [MAXIMUM] = largest,    [MEAN] = mean,
        [MINIMUM] = smallest,          [PRODUCT] = tg_product, [SUM] = tg_sum,
        [SUM_SQUARE] = sum_of_squares,
    };
    const tg_var x = call->inputs[0];
    const tgi_onnx_integers list = tgi_onnx_integer_setting(call, "axes", 1);
    tg_axes axes = tgi_onnx_reduced_axes(call, x, list, tgi_onnx_integer(call, "keepdims", 1));
    if (!list.count && tgi_onnx_integer(call, "noop_with_empty_axes", 0))
        axes.count = 0;
    tgi_onnx_give(call, reductions[call->variant](x, axes));
}

static int axis_attribute(const tgi_onnx_call *call, int64_t fallback) {
    return tgi_onnx_axis(call, tgi_onnx_integer(call, "axis", fallback),
                         tg_var_rank(call->inputs[0]));
}

static void lower_arg_extreme(const tgi_onnx_call *call) {
    const int axis = axis_attribute(call, 0);
    const bool takes_last = tgi_onnx_integer(call, "select_last_index", 0);
    const tg_var x = takes_last ? tg_flip(call->inputs[0], axis) : call->inputs[0];
    tg_var index = call->variant == MAXIMUM ? tg_argmax(x, axis) : tg_argmin(x, axis);
    if (takes_last)
        index = tg_sub(tg_dim_to_var(call->trace, tg_dim_sub(tg_var_dim(x, axis), tg_dim_of(1))),
                       index);
    call->outputs[0] = tgi_onnx_integer(call, "keepdims", 1) ? tg_expand_dims(index, axis) : index;
}

static void multiply_step(tg_trace *trace, void *context, const tg_var *inputs, tg_var *outputs) {
    (void)trace, (void)context;
    outputs[0] = outputs[1] = tg_mul(inputs[0], inputs[1]);
}

static void log_add_step(tg_trace *trace, void *context, const tg_var *inputs, tg_var *outputs) {
    (void)trace, (void)context;
    outputs[0] = outputs[1] = tg_logsumexp(tg_stack(inputs, 2, 0), TG_AXES(0));
}

static tg_var accumulate(tg_var x, int axis, tg_function *step, double first) {
    x = tg_swap_axes(tg_dtype_is_float(tg_var_dtype(x)) ? tgi_onnx_widen(x) : x, 0, axis);
    tg_shape element = tg_var_shape(x);
    if (!element.rank)
        return x;
    tgi_shape_remove(&element, 0);
    const tg_var inputs[] = {tg_full(x.trace, tg_var_dtype(x), element, first), x};
    tg_var outputs[2] = {0};
    tg_scan(step, NULL, inputs, 2, outputs, 2, &(tg_scan_options){.carries = 1});
    return tg_swap_axes(outputs[1], 0, axis);
}

static void lower_cumulative(const tgi_onnx_call *call) {
    tg_var x = call->inputs[0];
    const tgi_onnx_integers axes = tgi_onnx_known_integers(call, call->inputs[1]);
    if (axes.count != 1) {
        tgi_onnx_fail(call, "the axis must be one integer");
        return;
    }
    const int axis = tgi_onnx_axis(call, axes.items[0], tg_var_rank(x));
    const bool reverses = tgi_onnx_integer(call, "reverse", 0);
    const bool multiplies = call->variant == PRODUCT;
    if (reverses)
        x = tg_flip(x, axis);
    if (tgi_onnx_integer(call, "exclusive", 0))
        x = tg_narrow(tg_pad(x, axis, tg_dim_of(1), tg_dim_of(0), tg_number(multiplies)), axis,
                      tg_dim_of(0), tg_var_dim(x, axis));
    x = multiplies ? accumulate(x, axis, multiply_step, 1) : tg_cumsum(x, axis);
    tgi_onnx_give(call, reverses ? tg_flip(x, axis) : x);
}

static void lower_log_cum_sum_exp(const tgi_onnx_call *call) {
    tgi_onnx_give(call,
                  accumulate(call->inputs[0], axis_attribute(call, 0), log_add_step, -INFINITY));
}

static tg_var hardmax(tg_var x, int axis) {
    const tg_var rows = tg_swap_axes(x, axis, -1);
    const tg_var places = tg_iota(x.trace, TG_I64, tg_var_dim(rows, -1));
    const tg_var best = tg_argmax(rows, -1);
    return tg_swap_axes(tg_equal(places, tg_expand_dims(best, -1)), axis, -1);
}

enum { HARDMAX, LOG_SOFTMAX, SOFTMAX };

/* Before opset 13, a row is all the axes from `axis` on. */
static void lower_softmax(const tgi_onnx_call *call) {
    static tg_var (*const functions[])(tg_var, int) = {
        [HARDMAX] = hardmax, [LOG_SOFTMAX] = tg_log_softmax, [SOFTMAX] = tg_softmax};
    const tg_var x = call->inputs[0];
    const bool flattens = call->opset < 13;
    const int axis = axis_attribute(call, flattens && tg_var_rank(x) > 1 ? 1 : -1);
    const tg_var y = functions[call->variant](flattens ? tg_flatten(x, axis, -1) : x, axis);
    tgi_onnx_give(call, flattens ? tg_reshape(y, tg_var_shape(x)) : y);
}

TGI_ONNX_FAMILY(tgi_onnx_reductions) = {
    {"ArgMax", lower_arg_extreme, 1, MAXIMUM},
    {"ArgMin", lower_arg_extreme, 1, MINIMUM},
    {"CumProd", lower_cumulative, 2, PRODUCT},
    {"CumSum", lower_cumulative, 2, SUM},
    {"Hardmax", lower_softmax, 1, HARDMAX},
    {"LogCumSumExp", lower_log_cum_sum_exp, 1, 0},
    {"LogSoftmax", lower_softmax, 1, LOG_SOFTMAX},
    {"ReduceL1", lower_reduce, 1, L1},
    {"ReduceL2", lower_reduce, 1, L2},
    {"ReduceLogSum", lower_reduce, 1, LOG_SUM},
    {"ReduceLogSumExp", lower_reduce, 1, LOG_SUM_EXP},
    {"ReduceMax", lower_reduce, 1, MAXIMUM},
    {"ReduceMean", lower_reduce, 1, MEAN},
    {"ReduceMin", lower_reduce, 1, MINIMUM},
    {"ReduceProd", lower_reduce, 1, PRODUCT},
    {"ReduceSum", lower_reduce, 1, SUM},
    {"ReduceSumSquare", lower_reduce, 1, SUM_SQUARE},
    {"Softmax", lower_softmax, 1, SOFTMAX},
    {0},
};
