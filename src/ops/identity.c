/* Ops that give their first input unchanged, and matter only to transforms and passes. */
#include "ops/rules.h"

#include <tgraph/transform.h>

static bool infer_same(const tg_inference *inference, tg_error *err) {
    (void)err;
    return tgi_infer_result(inference, inference->inputs[0]->dtype, &inference->inputs[0]->shape);
}

static void pass_on(const tg_var *inputs, int input_count, const tg_attr *attrs, tg_var *outputs) {
    (void)input_count, (void)attrs;
    outputs[0] = inputs[0];
}

const tg_op tgi_op_identity = {.name = "identity",
                               TGI_INPUTS(1, 1),
                               .infer = infer_same,
                               .decompose = pass_on,
                               .gradient = tgi_pass_gradient,
                               .batch = tgi_batch_first_input};

tg_var tgi_alias(tg_var x) {
    return tg_apply_var(&tgi_op_identity, NULL, &x, 1);
}

const tg_op tgi_op_stop_gradient = {.name = "stop_gradient",
                                    TGI_INPUTS(1, 1),
                                    .infer = infer_same,
                                    .decompose = pass_on,
                                    .batch = tgi_batch_first_input};

tg_var tg_stop_gradient(tg_var x) {
    return tg_apply_var(&tgi_op_stop_gradient, NULL, &x, 1);
}

static bool barrier_kernel(const tg_kernel_call *call, tg_error *err) {
    (void)err;
    tgi_view_copy(call->outputs, call->inputs);
    return true;
}

static bool batch_barrier(const tg_batching *batching) {
    const tg_var held = tg_apply_var(batching->op, NULL, batching->inputs, batching->input_count);
    batching->outputs[0] = tgi_stacked(held, batching->mapped[0], batching->size);
    return true;
}

const tg_op tgi_op_barrier = {.name = "barrier",
                              TGI_INPUTS(1, -1),
                              .flags = TG_OP_BARRIER,
                              .infer = infer_same,
                              .kernel = barrier_kernel,
                              .gradient = tgi_pass_gradient,
                              .batch = batch_barrier};
