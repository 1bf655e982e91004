/* From symbols to numbers: the shape and the address of every value. */
#include "runtime/runtime.h"

#include <inttypes.h>

enum { DEVICE_ALIGNMENT = 256 };

static int64_t size_of(const tg_runner *runner, tg_dim dim) {
    return dim.form ? runner->sizes[tgi_dim_index(dim)].range.high : dim.value;
}

static bool lookup_bound_symbol(const void *runner, tg_dim symbol, tgi_range *range,
                                tg_error *err) {
    (void)err;
    *range = ((const tg_runner *)runner)->sizes[tgi_dim_index(symbol)].range;
    return true;
}

static bool evaluate(tg_runner *runner, int stage, tgi_symbol_lookup *lookup, const void *context,
                     tg_error *err) {
    const tgi_staged *due = &runner->schedule->staged.expressions;
    for (int i = due->first[stage]; i >= 0; i = due->next[i]) {
        const tg_dim dim = runner->schedule->expressions.items[i];
        tgi_range range;
        if (!tgi_dim_evaluate(dim, lookup, context, &range, err))
            return false;
        runner->sizes[tgi_dim_index(dim)].range = range;
    }
    return true;
}

static bool bind_symbols(tg_runner *runner, const char *name, const tgi_value *value,
                         const tg_view *given, tg_error *err) {
    for (int axis = 0; axis < given->rank; axis++) {
        const char *symbol = tgi_dim_symbol_name(value->shape.dims[axis]);
        if (!symbol)
            continue;
        tgi_size *size = &runner->sizes[tgi_dim_index(value->shape.dims[axis])];
        if (!size->bound_by)
            *size = (tgi_size){{given->shape[axis], given->shape[axis]}, name};
        else if (size->range.high != given->shape[axis])
            return tg_fail(err, TG_ERROR_SHAPE,
                           "%s is %" PRId64 " in %s, but %" PRId64 " in %s, which is %s", symbol,
                           size->range.high, size->bound_by, given->shape[axis], name,
                           tgi_view_name(given).text);
    }
    return true;
}

static bool check_sizes(tg_runner *runner, const char *name, const tgi_value *value,
                        const tg_view *given, tg_error *err) {
    for (int axis = 0; axis < given->rank; axis++) {
        const int64_t wanted = size_of(runner, value->shape.dims[axis]);
        if (given->shape[axis] != wanted)
            return tg_fail(err, TG_ERROR_SHAPE,
                           "%s must be %s, with %" PRId64 " on axis %d, but is %s", name,
                           tgi_fact_name(&(tg_fact){value->dtype, value->shape}).text, wanted, axis,
                           tgi_view_name(given).text);
    }
    return true;
}

typedef bool port_check(tg_runner *runner, const char *name, const tgi_value *value,
                        const tg_view *given, tg_error *err);

static bool check_ports(tg_runner *runner, port_check *check, tg_error *err) {
    const tgi_schedule *schedule = runner->schedule;
    for (int i = 0; i < runner->program->input_count; i++) {
        const char *name = runner->program->inputs[i].name;
        if (!runner->inputs[i].given.dtype)
            return tg_fail(err, TG_ERROR_ARGUMENT, "the input \"%s\" is not set", name);
        if (!check(runner, name, schedule->inputs[i], &runner->inputs[i].given, err))
            return false;
    }
    for (size_t i = 0; i < schedule->states.count; i++) {
        const char *name = tgi_state_name(runner, i);
        if (!runner->states[i])
            return tg_fail(err, TG_ERROR_ARGUMENT, "the state %s is not set: call tg_set_state",
                           name);
        if (!check(runner, name, schedule->states.items[i].value, &runner->states[i]->info, err))
            return false;
    }
    return true;
}

/* `due` is NULL to look at all the guards. */
static const tgi_guard *first_broken_guard(const tg_runner *runner, const tgi_program *program,
                                           const tgi_staged *due, int stage) {
    const tgi_guard *first = NULL;
    for (int i = due ? due->first[stage] : 0; i >= 0 && i < program->guard_count;
         i = due ? due->next[i] : i + 1) {
        const tgi_guard *guard = &program->guards[i];
        const int64_t a = size_of(runner, guard->a);
        const int64_t b = size_of(runner, guard->b);
        if ((guard->is_equality ? a != b : a > b) && (!first || guard->turn < first->turn))
            first = guard;
    }
    return first;
}

static bool check_guard(const tg_runner *runner, const tgi_guard *guard, tg_error *err) {
    if (!guard)
        return true;
    char text[400];
    tgi_writer writer = tgi_writer_on(text, sizeof text);
    tgi_write_guard(&writer, guard);
    return tg_fail(err, TG_ERROR_SHAPE, "%s requires %s, but these are %" PRId64 " and %" PRId64,
                   guard->origin, text, size_of(runner, guard->a), size_of(runner, guard->b));
}

bool tgi_check_branch(const tg_runner *runner, const tgi_program *branch, tg_error *err) {
    return check_guard(runner, first_broken_guard(runner, branch, NULL, 0), err);
}

static void resolve_view(tg_runner *runner, const tgi_value *value) {
    tg_view *view = &runner->views[value->index];
    view->data = NULL;
    view->dtype = value->dtype;
    view->rank = value->shape.rank;
    bool is_empty = false;
    for (int axis = 0; axis < view->rank; axis++) {
        view->shape[axis] = tgi_max(size_of(runner, value->shape.dims[axis]), 0);
        view->strides[axis] = size_of(runner, value->strides[axis]);
        is_empty = is_empty || !view->shape[axis];
    }
    /* An empty slice may start anywhere. */
    runner->offsets[value->index] =
        is_empty
            ? 0
            : (int64_t)((uint64_t)size_of(runner, value->offset) * tg_dtype_size(value->dtype));
}

static size_t resolve_call(tg_runner *runner, size_t index) {
    const tgi_call *call = &runner->calls[index];
    const tgi_step *step = call->step;
    for (int i = 0; call->attrs != step->attrs && i < step->op->attr_count; i++)
        for (int j = 0; step->op->attrs[i].type == TG_ATTR_DIMS && j < step->attrs[i].dims.rank;
             j++)
            ((tg_attr *)call->attrs)[i].dims.dims[j] =
                tg_dim_of(size_of(runner, step->attrs[i].dims.dims[j]));
    bool is_empty = step->result_count > 0 && !(step->op && step->op->flags & TG_OP_EFFECT);
    for (int i = 0; is_empty && i < step->result_count; i++)
        is_empty = !tgi_view_count(call->results[i]);
    runner->is_empty[index] = is_empty;
    if (is_empty || !step->kernel || (runner->remote && tgi_runs_on_host(step)))
        return 0;
    return step->kernel->scratch_size ? step->kernel->scratch_size(call) : 0;
}

/* Whether the slot has to grow. */
static bool need(tgi_slot *slot, int64_t size) {
    slot->needed = tgi_max(slot->needed, size);
    return size > slot->size;
}

/* Works out the views of a stage, and what they need of each slot. True if one has to grow. */
static bool resolve_views(tg_runner *runner, int stage, tg_error *err) {
    const tgi_schedule *schedule = runner->schedule;
    const tgi_staged *due = &schedule->staged.values;
    for (int i = due->first[stage]; i >= 0; i = due->next[i]) {
        resolve_view(runner, schedule->values.items[i]);
        if (!tgi_view_check(&runner->views[i], err)) {
            runner->views[i] = (tg_view){0};
            return false;
        }
    }
    for (int i = 0; !stage && i <= schedule->slot_count; i++)
        runner->slots[i].needed = 0;
    bool grows = false;
    due = &schedule->staged.buffers;
    for (int i = due->first[stage]; i >= 0; i = due->next[i]) {
        const tgi_buffer *buffer = &schedule->buffers.items[i];
        if (buffer->slot >= 0)
            grows |= need(&runner->slots[buffer->slot], size_of(runner, buffer->bytes));
    }
    return grows;
}

static bool need_scratch(tg_runner *runner, size_t step) {
    const size_t size = resolve_call(runner, step);
    return need(&runner->slots[runner->schedule->slot_count],
                size > INT64_MAX ? INT64_MAX : (int64_t)size);
}

/* Works out the calls of the stage that starts with the step `at`. True if the scratch has to grow.
 */
static bool resolve_calls(tg_runner *runner, size_t at) {
    const tgi_schedule *schedule = runner->schedule;
    bool grows = false;
    for (; at < schedule->steps.count && !tgi_binds_size(&schedule->steps.items[at]); at++) {
        const tgi_step *step = &schedule->steps.items[at];
        const tgi_program *branch = tgi_entered_branch(step);
        if (branch && first_broken_guard(runner, branch, NULL, 0)) {
            /* Its sizes make no sense to a kernel, and a run that enters it fails. */
            for (; at + 1 < (size_t)step->target; at++)
                runner->is_empty[at + 1] = true;
        } else {
            grows |= need_scratch(runner, at);
        }
    }
    /* The landing must not be sized for calls that are still to be worked out. */
    for (; runner->remote && at < schedule->steps.count; at++)
        runner->is_empty[at] = true;
    return grows;
}

static int64_t aligned(const tg_runner *runner, int64_t size) {
    return tgi_round_up(size, runner->remote ? DEVICE_ALIGNMENT : TGI_ALIGNMENT);
}

/* Carries the slots, which hold what the run has computed so far, over to a new workspace. */
static bool move_workspace(tg_runner *runner, size_t total, tg_error *err) {
    tgi_block moved = {.space = runner->workspace.space};
    if (!tgi_block_grow(runner, &moved, total, err))
        return false;
    char *to = moved.data;
    for (const tgi_slot *slot = runner->slots; slot < runner->slots + runner->schedule->slot_count;
         to += slot++->needed) {
        const char *from = runner->workspace.data + slot->offset;
        if (!runner->remote)
            memcpy(to, from, (size_t)slot->size);
        else if (slot->size && !err->code)
            runner->remote->copy(runner->on_device.queue, to, from, (size_t)slot->size, err);
    }
    if (runner->remote)
        tgi_remote_finish(runner, err);
    tgi_block_free(runner, &runner->workspace);
    runner->workspace = moved;
    return true;
}

/* Where later stages may want them again, slots never shrink, and they grow with headroom. */
static bool fit_slots(tg_runner *runner, int stage, tg_error *err) {
    tgi_slot *const first = runner->slots, *const last = first + runner->schedule->slot_count;
    int64_t total = 0;
    for (tgi_slot *slot = first; slot <= last; total += slot++->needed) {
        if (slot->needed > (INT64_MAX / 2 - total) / 2)
            return tgi_out_of_memory((size_t)slot->needed, err);
        if (runner->schedule->last_stage && slot->needed <= slot->size)
            slot->needed = slot->size;
        else if (stage > 0)
            slot->needed += slot->needed / 4;
        slot->needed = aligned(runner, slot->needed);
    }
    if (stage > 0 ? !move_workspace(runner, (size_t)total, err)
                  : !tgi_block_grow(runner, &runner->workspace, (size_t)total, err))
        return false;
    total = 0;
    for (tgi_slot *slot = first; slot <= last; total += slot++->needed)
        *slot = (tgi_slot){total, slot->needed, slot->needed};
    return !err->code;
}

static bool size_landing(tg_runner *runner, tg_error *err) {
    return !runner->remote || tgi_remote_size_landing(runner, err);
}

static char *start_on_device(const tg_runner *runner, const tgi_buffer *buffer) {
    const tgi_resident *resident = buffer->kind == TGI_BUFFER_STATE
                                       ? runner->on_device.states[buffer->port]
                                       : buffer->resident;
    return resident ? resident->address : NULL;
}

static char *start_on_host(const tg_runner *runner, const tgi_buffer *buffer) {
    if (buffer->kind == TGI_BUFFER_INPUT)
        return runner->inputs[buffer->port].data;
    if (buffer->kind == TGI_BUFFER_STATE)
        return runner->states[buffer->port]->data;
    return buffer->kind == TGI_BUFFER_OUTPUT ? runner->output_buffers[buffer->port].data
                                             : buffer->data;
}

static void point(tg_runner *runner, int index) {
    const tgi_buffer *buffer =
        &runner->schedule->buffers.items[runner->schedule->values.items[index]->buffer];
    char *start = runner->remote ? start_on_device(runner, buffer) : start_on_host(runner, buffer);
    if (!start && buffer->slot >= 0)
        start = runner->workspace.data + runner->slots[buffer->slot].offset;
    runner->views[index].data = start ? start + runner->offsets[index] : NULL;
}

void tgi_point_outside_values(tg_runner *runner) {
    for (size_t i = 0; i < runner->outside_values.count; i++)
        point(runner, runner->outside_values.items[i]);
}

/* Ends a stage whose sizes have been evaluated, and which starts with the step `at`. */
static bool place(tg_runner *runner, int stage, size_t at, tg_error *err) {
    const tgi_schedule *schedule = runner->schedule;
    const char *old = runner->workspace.data;
    if (!check_guard(runner,
                     first_broken_guard(runner, runner->program, &schedule->staged.guards, stage),
                     err))
        return false;
    const bool views_grow = resolve_views(runner, stage, err);
    if (err->code)
        return false;
    const bool slots_move = resolve_calls(runner, at) || views_grow || !stage;
    if ((slots_move && !fit_slots(runner, stage, err)) || !size_landing(runner, err))
        return false;
    const tgi_staged *due = &schedule->staged.values;
    for (int i = due->first[stage]; i >= 0; i = due->next[i])
        point(runner, i);
    for (size_t i = 0; runner->workspace.data != old && i < schedule->values.count; i++)
        point(runner, (int)i);
    /* Outputs are row-major already, but an axis of size 1 may have any stride. */
    due = &schedule->staged.outputs;
    for (int i = due->first[stage]; i >= 0; i = due->next[i])
        tgi_view_make_dense(&runner->views[schedule->outputs[i]->index]);
    for (size_t i = 0; slots_move && i < schedule->steps.count; i++)
        runner->calls[i].scratch =
            runner->workspace.data + runner->slots[schedule->slot_count].offset;
    runner->stage = stage;
    return true;
}

bool tgi_lay_out(tg_runner *runner, tg_error *err) {
    const tgi_schedule *schedule = runner->schedule;
    for (size_t i = 0; i < schedule->expressions.count; i++)
        runner->sizes[tgi_dim_index(schedule->expressions.items[i])].bound_by = NULL;
    runner->is_laid_out = check_ports(runner, bind_symbols, err) &&
                          evaluate(runner, 0, lookup_bound_symbol, runner, err) &&
                          check_ports(runner, check_sizes, err) && place(runner, 0, 0, err);
    return runner->is_laid_out;
}

bool tgi_lay_out_after(tg_runner *runner, size_t at, int64_t size, tg_error *err) {
    const tgi_step *step = &runner->schedule->steps.items[at];
    const tg_dim symbol = step->attrs[0].dims.dims[0];
    const int stage = tgi_stage_of(runner->schedule, symbol);
    if (size < 0)
        return tg_fail(err, TG_ERROR_SHAPE, "the size %" PRId64 " is negative", size) ||
               tgi_step_blame(step, err);
    if (stage > runner->stage || size != size_of(runner, symbol)) {
        runner->sizes[tgi_dim_index(symbol)].range = (tgi_range){size, size};
        runner->is_laid_out = evaluate(runner, stage, lookup_bound_symbol, runner, err) &&
                              place(runner, stage, at + 1, err);
    }
    return runner->is_laid_out && tgi_check_output_buffers(runner, stage, err);
}

/* Ranges from 0, since a size such as `capacity - tokens` is largest when a symbol is small. */
static bool lookup_bound(const void *bounds, tg_dim symbol, tgi_range *range, tg_error *err) {
    const bool found = tgi_lookup_size(bounds, symbol, range, err);
    range->low = 0;
    return found;
}

bool tg_runner_reserve(tg_runner *runner, const tg_symbol_size *bounds, tg_error *err) {
    TGI_ENTER(err, false);
    if (!TGI_REQUIRE(runner, err))
        return false;
    runner->is_laid_out = runner->has_outputs = false;
    for (int stage = 0; stage <= runner->schedule->last_stage && !err->code; stage++)
        if (evaluate(runner, stage, lookup_bound, bounds, err))
            resolve_views(runner, stage, err);
    for (size_t i = 0; i < runner->schedule->steps.count && !err->code; i++)
        if (!tgi_binds_size(&runner->schedule->steps.items[i]))
            need_scratch(runner, i);
    if (err->code || !fit_slots(runner, 0, err) || !size_landing(runner, err) ||
        !tgi_reserve_input_copies(runner, err))
        return tgi_error_prefix(err, "tg_runner_reserve");
    /* Touching the pages now spares a later run their faults. */
    if (!runner->remote)
        memset(runner->workspace.data, 0, runner->workspace.size);
    return true;
}
