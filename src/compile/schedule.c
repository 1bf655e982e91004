/* The stages of compiling, and a schedule's lifetime. */
#include "compile/schedule.h"

typedef struct collector {
    tgi_schedule *schedule;
    bool *seen; /* by expression */
    tg_error *err;
} collector;

static bool was_seen(const collector *self, tg_dim dim) {
    return tgi_dim_index(dim) >= 0 && self->seen[tgi_dim_index(dim)];
}

static void collect(collector *self, tg_dim dim) {
    tgi_schedule *schedule = self->schedule;
    const tg_allocator *allocator = &schedule->pool.allocator;
    if (!dim.form || !tgi_dim_check(schedule->graph->program->dims, dim, self->err) ||
        was_seen(self, dim))
        return;
    self->seen[tgi_dim_index(dim)] = TGI_PUSH(allocator, &schedule->expressions, dim, self->err);
}

static void collect_symbols(collector *self, const tgi_value *value) {
    for (int axis = 0; axis < value->shape.rank; axis++)
        if (tgi_dim_symbol_name(value->shape.dims[axis]))
            collect(self, value->shape.dims[axis]);
}

static bool check_bound(const void *context, tg_dim symbol, tgi_range *range, tg_error *err) {
    *range = (tgi_range){0, 0};
    return was_seen(context, symbol) ||
           tg_fail(err, TG_ERROR_SHAPE, "no input or state has an axis whose size is the symbol %s",
                   tgi_dim_symbol_name(symbol));
}

static void collect_bound(collector *self, const tg_dim *dims, int count) {
    for (int i = 0; i < count && !self->err->code; i++) {
        tgi_range unused;
        if (dims[i].form && !was_seen(self, dims[i]) &&
            tgi_dim_check(self->schedule->graph->program->dims, dims[i], self->err) &&
            tgi_dim_evaluate(dims[i], check_bound, self, &unused, self->err))
            collect(self, dims[i]);
    }
}

static bool collect_expressions(tgi_schedule *schedule, tg_error *err) {
    const tgi_program *program = schedule->graph->program;
    schedule->expression_limit = tgi_dims_count(program->dims);
    bool *seen =
        tgi_alloc(&schedule->pool.allocator, schedule->expression_limit, sizeof *seen, err);
    if (!seen)
        return false;
    collector self = {schedule, seen, err};
    for (int i = 0; i < program->input_count; i++)
        collect_symbols(&self, schedule->inputs[i]);
    for (size_t i = 0; i < schedule->states.count; i++)
        collect_symbols(&self, schedule->states.items[i].value);
    for (int i = 0; i < program->guard_count; i++)
        collect_bound(&self, (const tg_dim[]){program->guards[i].a, program->guards[i].b}, 2);
    for (size_t i = 0; i < schedule->values.count; i++) {
        const tgi_value *value = schedule->values.items[i];
        collect_bound(&self, value->shape.dims, value->shape.rank);
        collect_bound(&self, value->strides, value->shape.rank);
        collect_bound(&self, &value->offset, 1);
    }
    for (size_t i = 0; i < schedule->buffers.count; i++)
        collect_bound(&self, &schedule->buffers.items[i].bytes, 1);
    for (size_t i = 0; i < schedule->steps.count; i++) {
        const tgi_step *step = &schedule->steps.items[i];
        for (int j = 0; step->op && j < step->op->attr_count; j++)
            if (step->op->attrs[j].type == TG_ATTR_DIMS)
                collect_bound(&self, step->attrs[j].dims.dims, step->attrs[j].dims.rank);
    }
    tgi_free(&schedule->pool.allocator, seen);
    return !err->code;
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
           collect_expressions(schedule, err) && tgi_plan_memory(schedule, err) &&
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
