/* Cross-entropy. Its gradient computes the softmax again, so only the logits are kept for it. */
#include "ops/cross_entropy.h"

#include "ops/common.h"

enum { LOGITS, LABELS, COTANGENT };

static bool infer_cross_entropy(const tg_inference *inference, tg_error *err) {
    const tg_fact *logits = inference->inputs[LOGITS];
    if (!tgi_check_wide(logits, err))
        return false;
    tg_shape rows = logits->shape;
    if (!rows.rank--)
        return tgi_refuse(err, "the logits are a scalar");
    if (!tgi_guard_fact(inference->trace, inference->inputs[LABELS], TG_I64, rows))
        return tgi_refuse(err, "the labels must be integers, one for each row of the logits");
    if (inference->op == &tgi_op_cross_entropy)
        return tgi_infer_result(inference, logits->dtype, &rows);
    if (!tgi_guard_fact(inference->trace, inference->inputs[COTANGENT], logits->dtype, rows))
        return tgi_refuse(err, "the cotangent must be like the losses");
    return tgi_infer_result(inference, logits->dtype, &logits->shape);
}

/* Both are [..., 1]. */
typedef struct labelling {
    tg_var ignored, indices;
} labelling;

/* A negative index would count from the end, so a negative label is moved out of that range. */
static labelling labelling_of(const tg_var *inputs) {
    const tg_var labels = tg_expand_dims(inputs[LABELS], -1);
    const tg_var classes = tg_dim_to_var(labels.trace, tg_var_dim(inputs[LOGITS], -1));
    const tg_var ignored = tg_equal(labels, tg_number(TG_IGNORED_LABEL));
    const tg_var indices = tg_where(tg_less(labels, tg_number(0)), tg_sub(labels, classes), labels);
    return (labelling){ignored, tg_where(ignored, tg_number(0), indices)};
}

static void decompose_loss(const tg_var *inputs, int input_count, const tg_attr *attrs,
                           tg_var *outputs) {
    (void)input_count, (void)attrs;
    const labelling labels = labelling_of(inputs);
    const tg_var logs = tg_log_softmax(inputs[LOGITS], -1);
    const tg_var loss = tg_sub(tg_number(0), tg_gather(logs, labels.indices, -1));
    outputs[0] = tg_squeeze(tg_where(labels.ignored, tg_number(0), loss), -1);
}

static void decompose_gradient(const tg_var *inputs, int input_count, const tg_attr *attrs,
                               tg_var *outputs) {
    (void)input_count, (void)attrs;
    const labelling labels = labelling_of(inputs);
    const tg_var logits = inputs[LOGITS];
    const tg_dim count = tg_var_dim(logits, -1);
    /* Floats compare fastest, and hold up to 2^24 classes exactly. */
    const bool fits = tg_dim_is_known(count) && count.value <= 1 << 24;
    const tg_var classes = tg_iota(logits.trace, fits ? TG_F32 : TG_I64, count);
    /* Taking checks the labels, for a step may compute the gradient without the loss. */
    const tg_var is_label = tg_equal(classes, tg_take(classes, labels.indices, 0));
    const tg_var softmax = tg_softmax(logits, -1);
    const tg_var slope = tg_where(is_label, tg_sub(softmax, tg_number(1)), softmax);
    outputs[0] = tg_where(labels.ignored, tg_number(0),
                          tg_mul(slope, tg_expand_dims(inputs[COTANGENT], -1)));
}

static bool differentiate_loss(const tg_backward *backward) {
    const tg_var inputs[] = {backward->inputs[LOGITS], backward->inputs[LABELS],
                             backward->cotangents[0]};
    backward->gradients[LOGITS] = tg_apply_var(&tgi_op_cross_entropy_gradient, NULL, inputs, 3);
    return true;
}

const tg_op tgi_op_cross_entropy = {.name = "cross_entropy",
                                    TGI_INPUTS(2, 2),
                                    .infer = infer_cross_entropy,
                                    .decompose = decompose_loss,
                                    .gradient = differentiate_loss};

const tg_op tgi_op_cross_entropy_gradient = {.name = "cross_entropy_gradient",
                                             TGI_INPUTS(3, 3),
                                             .infer = infer_cross_entropy,
                                             .decompose = decompose_gradient};
