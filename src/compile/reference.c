/* Adapts an op's reference kernel to a step. The scratch holds its views, and then its own. */
#include "compile/schedule.h"

enum { MAX_VIEWS_WITH_SCRATCH = 16 };

static tg_kernel_call gather(const tgi_call *call, tg_view *views) {
    const tgi_step *step = call->step;
    for (int i = 0; i < step->operand_count + step->result_count; i++) {
        views[i] =
            i < step->operand_count ? *call->operands[i] : *call->results[i - step->operand_count];
        /* An axis of size 1 may have come with any stride. */
        tgi_view_make_dense(&views[i]);
    }
    return (tg_kernel_call){
        step->op,          call->attrs, views, step->operand_count, views + step->operand_count,
        step->result_count};
}

static size_t views_size(const tgi_step *step) {
    return (size_t)tgi_round_up(
        (step->operand_count + step->result_count) * (int64_t)sizeof(tg_view), TGI_ALIGNMENT);
}

static bool prepare(const tgi_preparation *preparation, tgi_step *step, tg_error *err) {
    (void)preparation;
    return !step->op->scratch_size ||
           step->operand_count + step->result_count <= MAX_VIEWS_WITH_SCRATCH ||
           tg_fail(err, TG_ERROR_LIMIT, "an op with scratch can have at most %d inputs and outputs",
                   MAX_VIEWS_WITH_SCRATCH);
}

static size_t scratch_size(const tgi_call *call) {
    if (!call->step->op->scratch_size)
        return views_size(call->step);
    tg_view views[MAX_VIEWS_WITH_SCRATCH];
    const tg_kernel_call sizes = gather(call, views);
    const size_t own = call->step->op->scratch_size(&sizes);
    return own > SIZE_MAX / 2 ? own : views_size(call->step) + own;
}

static bool run(const tgi_call *call, tg_error *err) {
    tg_kernel_call own = gather(call, call->scratch);
    own.scratch = (char *)call->scratch + views_size(call->step);
    return (own.op->kernel(&own, err) && !err->code) ||
           tg_fail(err, TG_ERROR_ARGUMENT, "its kernel failed");
}

const tgi_kernel tgi_reference_kernel = {
    .name = "reference", .prepare = prepare, .scratch_size = scratch_size, .run = run};
