/* The stages of compiling, and a schedule's lifetime. */
#include "compile/schedule.h"

#include "compile/layout.h"

bool tgi_fills_buffer(const tgi_schedule *schedule, const tgi_value *value) {
    return tgi_dim_is(value->offset, 0) && tgi_value_has_layout(value, TGI_DENSE) &&
           tg_dim_equal(tgi_value_bytes(value), tgi_buffer_of(schedule, value)->bytes);
}

static bool prepare_kernels(tgi_schedule *schedule, const tgi_target *target, bool last,
                            tg_error *err) {
    const tgi_preparation preparation = {target->device, target->precision, &schedule->pool};
    for (size_t i = 0; i < schedule->steps.count; i++) {
        tgi_step *step = &schedule->steps.items[i];
        if (step->kernel && step->kernel->prepare && step->kernel->prepares_last == last &&
            !step->kernel->prepare(&preparation, step, err))
            return tgi_step_blame(step, err);
    }
    return true;
}

bool tgi_step_blame(const tgi_step *step, tg_error *err) {
    return tgi_error_prefix(err, "%s%s%s", step->ops, *step->name ? " in " : "", step->name);
}

static bool pin(tg_device *device, tgi_buffer *buffer, tg_error *err) {
    if (!buffer->tensor || buffer->data || buffer->resident)
        return true;
    if (device->backend->remote && buffer->kind == TGI_BUFFER_CONSTANT)
        buffer->resident = tgi_resident_of(device, buffer->tensor, err);
    else
        buffer->data = tgi_tensor_pin_with(buffer->tensor, device->threads, err);
    return !err->code;
}

/* Only what no kernel has packed needs its plain bytes. */
static bool pin_tensors(tgi_schedule *schedule, tg_device *device, tg_error *err) {
    tgi_buffer *buffers = schedule->buffers.items;
    for (int i = 0; i < schedule->graph->program->input_count; i++)
        pin(device, &buffers[schedule->inputs[i]->buffer], err);
    for (size_t at = 0; !err->code && at < schedule->steps.count; at++) {
        const tgi_step *step = &schedule->steps.items[at];
        for (int i = 0; i < step->operand_count; i++)
            if (!(i < 64 && step->packed_operands >> i & 1) &&
                !pin(device, &buffers[step->operands[i]->buffer], err))
                return tgi_step_blame(step, err);
    }
    return !err->code;
}

bool tgi_schedule_build(tgi_schedule *schedule, const tg_graph *graph, const tgi_target *target,
                        tg_error *err) {
    schedule->pool.allocator = *tgi_graph_allocator(graph);
    schedule->is_remote = target->device->backend->remote;
    schedule->graph = tgi_optimize(graph, target, err);
    const tgi_backend *backend = target->device->backend;
    return schedule->graph && tgi_lower(schedule, target, err) &&
           tgi_reorder_steps(schedule, target, err) &&
           (!backend->merge_steps || backend->merge_steps(schedule, target, err)) &&
           tgi_find_stages(schedule, err) && tgi_plan_memory(schedule, err) &&
           prepare_kernels(schedule, target, false, err) &&
           prepare_kernels(schedule, target, true, err) &&
           pin_tensors(schedule, target->device, err);
}

void tgi_schedule_clear(tgi_schedule *schedule) {
    for (size_t i = 0; i < schedule->steps.count; i++) {
        tgi_step *step = &schedule->steps.items[i];
        if (step->prepared && step->kernel->release)
            step->kernel->release(step);
    }
    for (size_t i = 0; i < schedule->buffers.count; i++) {
        if (schedule->buffers.items[i].data)
            tgi_tensor_unpin(schedule->buffers.items[i].tensor);
        tgi_resident_release(schedule->buffers.items[i].resident);
    }
    void *const arrays[] = {schedule->steps.items, schedule->values.items, schedule->buffers.items,
                            schedule->states.items, schedule->expressions.items};
    for (size_t i = 0; i < TGI_COUNT(arrays); i++)
        tgi_free(&schedule->pool.allocator, arrays[i]);
    tg_graph_free(schedule->graph);
    tgi_pool_clear(&schedule->pool);
}
