/* Dropout, and the random state that gives each run new keys. */
#include "nn/common.h"

tg_var tg_random_next(tg_trace *trace, const tg_tree *tree, const char *path) {
    const tg_var state = tg_param_at(trace, tree, "%s", path ? path : "");
    tg_var keys[2];
    tg_random_split(tg_assigned(state), keys, 2);
    tg_assign(state, keys[0]);
    return keys[1];
}

tg_var tg_dropout(tg_var x, tg_var key, double rate, const tg_tree *model) {
    const char *op = "dropout";
    if (!(rate >= 0 && rate < 1))
        return tg_trace_fail(x.trace, TG_ERROR_ARGUMENT, op,
                             "the rate must be at least 0 and below 1");
    if (!tg_dtype_is_float(tg_var_dtype(x)))
        return tgi_fail_shape(op, "x must be floats", x);
    if (!tgi_is_training(op, x.trace, model) || !rate)
        return x;
    if (key.trace != x.trace)
        return tg_trace_fail(x.trace, TG_ERROR_ARGUMENT, op, "training needs a key of this trace");
    const tg_var kept =
        tg_greater_equal(tg_random_uniform(key, TG_F32, tg_var_shape(x)), tg_number(rate));
    const tg_var scaled = tg_cast(tgi_scale(tgi_widen(x), 1 / (1 - rate)), tg_var_dtype(x));
    return tg_where(kept, scaled, tg_number(0));
}
