#include "compile/emit.h"

static const tgi_value dummy = {.dtype = TG_F32};

void *tgi_emit_alloc(tgi_emitter *emitter, size_t count, size_t size) {
    return tgi_pool_alloc(&emitter->schedule->pool, count, size, emitter->err);
}

static const tgi_value *add_value(tgi_emitter *emitter, const tgi_value *value) {
    tgi_schedule *schedule = emitter->schedule;
    tgi_value *added = tgi_pool_copy(&schedule->pool, value, 1, sizeof *value, emitter->err);
    if (!added || !TGI_PUSH(&schedule->pool.allocator, &schedule->values, added, emitter->err))
        return &dummy;
    added->index = (int)schedule->values.count - 1;
    return added;
}

const tgi_value *tgi_emit_buffer(tgi_emitter *emitter, tgi_buffer buffer, tg_dtype dtype,
                                 const tg_shape *shape, const tg_shape *order) {
    tgi_schedule *schedule = emitter->schedule;
    tgi_value value = {.dtype = dtype,
                       .shape = *shape,
                       .buffer = (int)schedule->buffers.count,
                       .constant = buffer.kind == TGI_BUFFER_CONSTANT ? buffer.tensor : NULL};
    tgi_value_lay_out(&value, order);
    buffer.bytes = tgi_value_bytes(&value);
    return TGI_PUSH(&schedule->pool.allocator, &schedule->buffers, buffer, emitter->err)
               ? add_value(emitter, &value)
               : &dummy;
}

const tgi_value *tgi_emit_work(tgi_emitter *emitter, tg_dtype dtype, const tg_shape *shape) {
    return tgi_emit_buffer(emitter, (tgi_buffer){.kind = TGI_BUFFER_WORK}, dtype, shape, NULL);
}

const tgi_value *tgi_emit_view(tgi_emitter *emitter, tgi_value view) {
    view.constant = NULL;
    return add_value(emitter, &view);
}

int tgi_emit_step(tgi_emitter *emitter, tgi_step step) {
    tgi_schedule *schedule = emitter->schedule;
    step.operands = tgi_pool_copy(&schedule->pool, step.operands, (size_t)step.operand_count,
                                  sizeof *step.operands, emitter->err);
    step.results = tgi_pool_copy(&schedule->pool, step.results, (size_t)step.result_count,
                                 sizeof *step.results, emitter->err);
    step.name = emitter->name;
    step.kernel_name = step.kernel ? step.kernel->name : "runner";
    if (step.results)
        (void)TGI_PUSH(&schedule->pool.allocator, &schedule->steps, step, emitter->err);
    return (int)schedule->steps.count - 1;
}

void tgi_emit_copy(tgi_emitter *emitter, const tgi_value *to, const tgi_value *from) {
    tgi_formula *formula = tgi_emit_alloc(emitter, 1, sizeof *formula);
    if (!formula)
        return;
    *formula = (tgi_formula)TGI_COPY_FORMULA(from->dtype);
    tgi_emit_step(emitter, (tgi_step){.kind = TGI_STEP_MAP,
                                      .formula = formula,
                                      .operands = &from,
                                      .operand_count = 1,
                                      .results = &to,
                                      .result_count = 1,
                                      .kernel = emitter->target->device->backend->map,
                                      .ops = "copy"});
}

const tgi_value *tgi_emit_clone(tgi_emitter *emitter, const tgi_value *value) {
    const tgi_value *clone = tgi_emit_work(emitter, value->dtype, &value->shape);
    tgi_emit_copy(emitter, clone, value);
    return clone;
}

const tgi_value *tgi_emit_with_layout(tgi_emitter *emitter, const tgi_value *value,
                                      tgi_layout layout) {
    return tgi_value_has_layout(value, layout) ? value : tgi_emit_clone(emitter, value);
}

const tgi_value *tgi_emit_reshape(tgi_emitter *emitter, const tgi_value *value,
                                  const tg_shape *shape) {
    if (tgi_shape_equal(&value->shape, shape))
        return value;
    tgi_value view = *value;
    if (!tgi_value_reshape(&view, shape)) {
        view = *tgi_emit_clone(emitter, value);
        view.shape = *shape;
        tgi_value_lay_out(&view, NULL);
    }
    return tgi_emit_view(emitter, view);
}

const tgi_value *tgi_emit_broadcast(tgi_emitter *emitter, const tgi_value *value,
                                    const tg_shape *shape) {
    if (tgi_shape_equal(&value->shape, shape))
        return value;
    tgi_value view = *value;
    tgi_value_broadcast(&view, shape);
    return tgi_emit_view(emitter, view);
}
