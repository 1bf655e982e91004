/* Norms, softmax and rotary embedding. */
#include "gpu/shared.h"

#include "ops/backward.h"

enum { ELEMENTS_PER_THREAD = 4 };

extern const char tgi_source_rows[];

static bool prepare(const tgi_preparation *preparation, tgi_step *step, tg_error *err) {
    step->kernel_name = step->op->name;
    step->prepared =
        tgi_gpu_compile_shared(preparation, "", "", tgi_source_rows, step->op->name, err);
    return step->prepared;
}

tgi_rows_arguments tgi_describe_rows(const tg_view *result, const tg_view *x) {
    tg_view views[] = {*result, *x};
    const int64_t length = x->shape[x->rank - 1];
    tgi_rows_arguments arguments = {.result = tgi_address_of(result->data),
                                    .x = tgi_address_of(x->data),
                                    .length = length,
                                    .lanes = tgi_lanes_for(length / ELEMENTS_PER_THREAD)};
    views[0].rank = --views[1].rank;
    tgi_describe_walk(views, 2, &arguments.rows, arguments.strides);
    return arguments;
}

static tgi_address address_at(const tg_view *const *views, int count, int index) {
    return index < count ? tgi_address_of(views[index]->data) : 0;
}

tgi_rows_arguments tgi_describe_norm(const tgi_call *call) {
    const tgi_step *step = call->step;
    tgi_rows_arguments arguments = tgi_describe_rows(call->results[0], call->operands[0]);
    arguments.weight = address_at(call->operands, step->operand_count, 1);
    *(step->op == &tgi_op_norm_backward ? &arguments.cotangent : &arguments.bias) =
        address_at(call->operands, step->operand_count, 2);
    arguments.addend = address_at(call->operands, step->operand_count, TGI_NORM_ADDEND);
    arguments.products = address_at(call->results, step->result_count, 1);
    arguments.epsilon = step->op->attr_count ? (float)call->attrs[TGI_NORM_EPSILON].real : 0;
    return arguments;
}

bool tgi_launch_rows(const tgi_call *call, tgi_rows_arguments arguments, tg_error *err) {
    return TGI_LAUNCH(call, call->step->prepared,
                      tgi_groups_for(arguments.rows.count * arguments.lanes), arguments, length,
                      err);
}

static bool run_rows(const tgi_call *call, tg_error *err) {
    return tgi_launch_rows(call, tgi_describe_norm(call), err);
}

static bool run_rope(const tgi_call *call, tg_error *err) {
    const tg_view *const *operands = call->operands;
    const tgi_rope_arguments arguments = {.result = tgi_address_of(call->results[0]->data),
                                          .x = tgi_address_of(operands[0]->data),
                                          .cosines = tgi_address_of(operands[1]->data),
                                          .sines = tgi_address_of(operands[2]->data),
                                          .count = tgi_view_count(operands[0]),
                                          .heads = operands[0]->shape[1],
                                          .tokens = operands[0]->shape[2],
                                          .size = operands[0]->shape[3],
                                          .pairs = operands[1]->shape[2],
                                          .is_interleaved = call->attrs[0].integer,
                                          .result_strides = tgi_strides4_of(call->results[0]),
                                          .x_strides = tgi_strides4_of(operands[0]),
                                          .cosine_strides = tgi_strides4_of(operands[1]),
                                          .sine_strides = tgi_strides4_of(operands[2])};
    return TGI_LAUNCH(call, call->step->prepared, tgi_groups_for(arguments.count), arguments, count,
                      err);
}

const tgi_kernel tgi_gpu_rows = {.name = "rows",
                                 .operand_layout = TGI_ROWS,
                                 .result_layout = TGI_ROWS,
                                 .prepare = prepare,
                                 .run = run_rows};
const tgi_kernel tgi_gpu_rope = {.name = "rope",
                                 .operand_layout = TGI_ROWS,
                                 .result_layout = TGI_ROWS,
                                 .prepare = prepare,
                                 .run = run_rope};
