#include "nn/common.h"

static const tg_loss_options defaults = {0};

/* `counted` says which losses a mean is over; none means all. */
static tg_var reduce(const char *op, tg_var losses, tg_var counted, tg_reduction reduction) {
    if (reduction == TG_REDUCE_NONE)
        return losses;
    const tg_var total = tg_sum(losses, TG_ALL_AXES);
    if (reduction == TG_REDUCE_SUM)
        return total;
    if (reduction != TG_REDUCE_MEAN)
        return tg_trace_fail(losses.trace, TG_ERROR_ARGUMENT, op, "%d is no reduction", reduction);
    const tg_shape shape = tg_var_shape(losses);
    const tg_var count = tg_is_none(counted)
                             ? tg_dim_to_var(losses.trace, tg_shape_count(shape))
                             : tg_sum(tg_cast(counted, tg_var_dtype(losses)), TG_ALL_AXES);
    return tg_div(total, tg_maximum(count, tg_number(1)));
}

static tg_var require_var(const char *op, const char *role, tg_var x, tg_var given) {
    return given.trace ? given
                       : tg_trace_fail(x.trace, TG_ERROR_ARGUMENT, op,
                                       "the %s must be a Var, not a tg_number or none", role);
}

tg_var tg_cross_entropy(tg_var logits, tg_var labels, const tg_loss_options *options) {
    const char *op = "cross_entropy";
    options = options ? options : &defaults;
    labels = require_var(op, "labels", logits, labels);
    const tg_dtype dtype = tg_var_dtype(labels);
    if (tg_dtype_is_float(dtype) || dtype == TG_BOOL)
        return tgi_fail_shape(op, "the labels must be integers", labels);
    /* The largest u64 values must not wrap around to the ignored label. */
    labels = tg_cast(dtype == TG_U64 ? tg_minimum(labels, tg_number(0x1p62)) : labels, TG_I64);
    const tg_var ignored = tg_number(TG_IGNORED_LABEL);
    if (!tg_is_none(options->ignored))
        labels = tg_where(tg_equal(labels, options->ignored), ignored, labels);
    const tg_var losses = tg_apply_var(tg_op_find(op), NULL, TG_VARS(tgi_widen(logits), labels));
    return reduce(op, losses, tg_not_equal(labels, ignored), options->reduction);
}

static tg_var targets_for(const char *op, tg_var x, tg_var targets) {
    targets = require_var(op, "targets", x, targets);
    return tg_cast(tgi_require_shape(op, "the targets", targets, tg_var_shape(x)), tg_var_dtype(x));
}

tg_var tg_squared_error(tg_var predictions, tg_var targets, const tg_loss_options *options) {
    const char *op = "squared_error";
    const tg_var x = tgi_widen(predictions);
    const tg_var losses = tg_square(tg_sub(x, targets_for(op, x, targets)));
    return reduce(op, losses, tg_none(), (options ? options : &defaults)->reduction);
}

tg_var tg_binary_cross_entropy(tg_var logits, tg_var targets, const tg_loss_options *options) {
    const char *op = "binary_cross_entropy";
    const tg_var x = tgi_widen(logits);
    const tg_var y = targets_for(op, x, targets);
    /* One smooth formula for each sign: `abs` and `maximum` would spoil the gradient at 0. */
    const tg_var positive = tg_greater(x, tg_number(0));
    const tg_var falling = tg_where(positive, tg_neg(x), x);
    const tg_var miss = tg_where(positive, tg_sub(tg_number(1), y), y);
    const tg_var losses = tg_sub(tg_log1p(tg_exp(falling)), tg_mul(falling, miss));
    return reduce(op, losses, tg_none(), (options ? options : &defaults)->reduction);
}
