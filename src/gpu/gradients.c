/* Cross-entropy, its gradient, and the gradients of norms. */
#include "gpu/shared.h"

#include "ops/backward.h"
#include "ops/cross_entropy.h"

extern const char tgi_source_gradients[], tgi_source_rows[];

void tgi_gpu_define_norm(tgi_writer *writer, const tgi_step *step) {
    tgi_write(writer, "#define IS_CENTRED %d\n#define HAS_ADDEND %d\n#define HAS_PRODUCTS %d\n",
              step->op != &tgi_op_norm_backward || step->attrs[TGI_NORM_IS_CENTRED].integer,
              step->operand_count > TGI_NORM_ADDEND, step->result_count > 1);
}

static bool prepare(const tgi_preparation *preparation, tgi_step *step, tg_error *err) {
    char text[96];
    tgi_writer writer = tgi_writer_on(text, sizeof text);
    tgi_gpu_define_norm(&writer, step);
    step->kernel_name = step->op->name;
    step->prepared = tgi_gpu_compile_shared(preparation, text, tgi_source_rows,
                                            tgi_source_gradients, step->op->name, err);
    return step->prepared;
}

static tgi_rows_arguments describe_loss(const tgi_call *call) {
    tgi_rows_arguments arguments = tgi_describe_rows(call->results[0], call->operands[0]);
    arguments.labels = tgi_address_of(call->operands[1]->data);
    if (call->step->op == &tgi_op_cross_entropy_gradient)
        arguments.cotangent = tgi_address_of(call->operands[2]->data);
    arguments.fault = tgi_address_of(call->queue->fault);
    arguments.step = call->index;
    arguments.ignored_label = TG_IGNORED_LABEL;
    return arguments;
}

static bool run(const tgi_call *call, tg_error *err) {
    const bool is_norm = call->step->op == &tgi_op_norm_backward;
    return tgi_launch_rows(call, is_norm ? tgi_describe_norm(call) : describe_loss(call), err);
}

const tgi_kernel tgi_gpu_gradients = {.name = "gradients", .prepare = prepare, .run = run};

static void emit_sum_of_rows(tgi_emitter *emitter, const tgi_value *sum, const tgi_value *x) {
    static const tg_attr first_axis = {.dims = {.rank = 1}};
    tg_shape rows = x->shape;
    const tg_dim length = rows.dims[--rows.rank];
    const tg_shape matrix = TG_SHAPE(tg_shape_count(rows), length), row = TG_SHAPE(1, length);
    x = tgi_emit_reshape(emitter, x, &matrix);
    sum = tgi_emit_reshape(emitter, sum, &row);
    tgi_emit_step(emitter, (tgi_step){.kind = TGI_STEP_NODE,
                                      .op = &tgi_op_sum,
                                      .attrs = &first_axis,
                                      .operands = &x,
                                      .operand_count = 1,
                                      .results = &sum,
                                      .result_count = 1,
                                      .kernel = &tgi_gpu_reduce,
                                      .ops = tgi_op_sum.name});
}

void tgi_gpu_split_norm_backward(tgi_emitter *emitter) {
    tgi_step *step = &emitter->schedule->steps.items[emitter->schedule->steps.count - 1];
    if (step->op != &tgi_op_norm_backward || tgi_runs_on_host(step) || step->result_count == 1)
        return;
    const tgi_value *cotangent = step->operands[2];
    const tgi_value *of_weight = step->results[1], *of_bias = step->results[2];
    const tgi_value *products = tgi_emit_work(emitter, TG_F32, &cotangent->shape);
    if (emitter->err->code)
        return;
    step->results[1] = products;
    step->result_count = 2;
    emit_sum_of_rows(emitter, of_weight, products);
    emit_sum_of_rows(emitter, of_bias, cotangent);
}
