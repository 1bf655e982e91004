/* The losses. */
#include "onnx/maths.h"

static tg_var is_counted(const tgi_onnx_call *call, tg_var targets) {
    if (!tgi_onnx_attribute_of(call, "ignore_index"))
        return tg_full(call->trace, TG_BOOL, tg_var_shape(targets), 1);
    const int64_t ignored = tgi_onnx_integer(call, "ignore_index", 0);
    return tg_not_equal(targets, tg_constant(call->trace, tg_view_of(&ignored, TG_I64, 0, NULL)));
}

/* The variant is 1 where the input is scores, and not yet their log softmax. */
static void lower_loss(const tgi_onnx_call *call) {
    enum { MEAN, SUM, NONE };
    static const char *const reductions[] = {"mean", "sum", "none", NULL};
    const int reduction = tgi_onnx_choice(call, "reduction", reductions);
    const tg_var class_weights = tgi_onnx_input(call, 2);
    const int rank = tg_var_rank(call->inputs[0]);
    if (!tgi_onnx_check_rank(call, "the input", call->inputs[0], 2, TG_MAX_RANK) ||
        !tgi_onnx_check_rank(call, "the target", call->inputs[1], rank - 1, rank - 1) ||
        (!tg_is_none(class_weights) &&
         !tgi_onnx_check_rank(call, "the weight", class_weights, 1, 1)))
        return;
    tg_var logs = tgi_onnx_widen(call->inputs[0]);
    if (call->variant) {
        logs = tg_log_softmax(logs, 1);
        call->outputs[1] = tg_cast(logs, tg_var_dtype(call->inputs[0]));
    }
    const tg_var zero = tg_number(0);
    const tg_var counted = is_counted(call, call->inputs[1]);
    const tg_var classes = tg_where(counted, call->inputs[1], zero);
    const tg_var weights =
        tg_is_none(class_weights)
            ? tg_cast(counted, tg_var_dtype(logs))
            : tg_where(counted, tgi_onnx_widen(tg_take(class_weights, classes, 0)), zero);
    const tg_var picked = tg_squeeze(tg_gather(logs, tg_expand_dims(classes, 1), 1), 1);
    tg_var loss = tg_where(counted, tg_neg(tg_mul(picked, weights)), zero);
    if (reduction != NONE)
        loss = tg_sum(loss, TG_ALL_AXES);
    tgi_onnx_give(call, reduction == MEAN ? tg_div(loss, tg_sum(weights, TG_ALL_AXES)) : loss);
}

TGI_ONNX_FAMILY(tgi_onnx_losses) = {
    {"NegativeLogLikelihoodLoss", lower_loss, 2, 0},
    {"SoftmaxCrossEntropyLoss", lower_loss, 2, 1},
    {0},
};
