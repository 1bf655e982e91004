/* One run. */
#include "runtime/runtime.h"

static bool claim(tg_tensor *tensor, bool writes) {
    int users = atomic_load_explicit(&tensor->users, memory_order_relaxed);
    while (writes ? users == 0 : users >= 0)
        if (atomic_compare_exchange_weak(&tensor->users, &users, writes ? -1 : users + 1))
            return true;
    return false;
}

/* Returns how many states were claimed. */
static size_t claim_states(const tg_runner *runner, tg_error *err) {
    const tgi_schedule *schedule = runner->schedule;
    size_t count = 0;
    while (count < schedule->states.count &&
           claim((tg_tensor *)runner->states[count], schedule->states.items[count].is_written))
        count++;
    if (count < schedule->states.count)
        tg_fail(err, TG_ERROR_BUSY,
                "%s is being written while it is also in use, by another run or under another path",
                tgi_state_name(runner, count));
    return count;
}

static void release_states(const tg_runner *runner, size_t count) {
    for (size_t i = 0; i < count; i++)
        atomic_fetch_add(&((tg_tensor *)runner->states[i])->users,
                         runner->schedule->states.items[i].is_written ? 1 : -1);
}

bool tgi_check_not_cancelled(tg_runner *runner, tg_error *err) {
    return !atomic_load_explicit(&runner->cancelled, memory_order_relaxed) ||
           !atomic_exchange(&runner->cancelled, false) ||
           tg_fail(err, TG_ERROR_CANCELLED, "the run was cancelled");
}

static bool call_kernel(const tg_runner *runner, const tgi_call *call, tg_error *err) {
    if (runner->remote && tgi_runs_on_host(call->step))
        return tgi_remote_run_on_host(runner, call, err);
    return call->step->kernel->run(call, err) || tgi_step_blame(call->step, err);
}

static bool run_step(tg_runner *runner, size_t index, tg_error *err) {
    if (!runner->profiles)
        return call_kernel(runner, &runner->calls[index], err);
    const double start = tgi_seconds();
    const bool done = call_kernel(runner, &runner->calls[index], err) &&
                      (!runner->remote || tgi_remote_finish(runner, err));
    runner->profile[index].seconds += tgi_seconds() - start;
    runner->profile[index].calls++;
    return done;
}

static int64_t read_scalar(const tg_runner *runner, const tg_view *scalar, tg_error *err) {
    const void *data = runner->remote ? tgi_remote_read_scalar(runner, scalar, err) : scalar->data;
    return !data ? 0 : scalar->dtype == TG_BOOL ? *(const uint8_t *)data : *(const int64_t *)data;
}

/* Points a scan's cursors at the elements of its next turn. False if there is none. */
static bool begin_turn(tg_runner *runner, size_t at, bool came_back) {
    const tgi_call *call = &runner->calls[at];
    const int64_t turn = runner->turns[at] = came_back ? runner->turns[at] + 1 : 0;
    if (turn == call->operands[0]->shape[0])
        return false;
    for (int i = 0; i < call->step->result_count; i++)
        if (tgi_view_count(call->results[i]))
            ((tg_view *)call->results[i])->data =
                tgi_view_at(call->operands[i], turn * call->operands[i]->strides[0]);
    return true;
}

/* Whether a step that has no kernel lets the run go on to the next. */
static bool falls_through(tg_runner *runner, size_t at, bool came_back, tg_error *err) {
    const tgi_call *call = &runner->calls[at];
    if (call->step->kind == TGI_STEP_SCAN)
        return begin_turn(runner, at, came_back);
    if (call->step->kind == TGI_STEP_JUMP)
        return false;
    if (tgi_entered_branch(call->step))
        return tgi_check_branch(runner, tgi_entered_branch(call->step), err);
    const int64_t value = read_scalar(runner, call->operands[0], err);
    return tgi_binds_size(call->step) ? !err->code && tgi_lay_out_after(runner, at, value, err)
                                      : value != 0;
}

bool tgi_run_steps(tg_runner *runner, size_t begin, size_t end, tg_error *err) {
    const tgi_schedule *schedule = runner->schedule;
    for (size_t at = begin, previous = begin; at < end && !err->code;) {
        const tgi_step *step = &schedule->steps.items[at];
        if (at < schedule->first_commit && !tgi_check_not_cancelled(runner, err))
            break;
        if (step->kernel && !runner->is_empty[at])
            run_step(runner, at, err);
        /* Only a scan's own jump comes from just before its target. */
        const bool goes_on =
            step->kernel ||
            falls_through(runner, at, previous + 1 == (size_t)step->target && previous > at, err);
        previous = at;
        at = goes_on ? at + 1 : (size_t)step->target;
    }
    return !err->code;
}

static bool run_all_on_host(tg_runner *runner, tg_error *err) {
    const tgi_schedule *schedule = runner->schedule;
    for (size_t i = 0; i < schedule->states.count; i++) {
        if (!tgi_host_refresh(runner->states[i], err))
            return false;
        if (schedule->states.items[i].is_written)
            tgi_host_changed(runner->states[i]);
    }
    tgi_point_outside_values(runner);
    return tgi_run_steps(runner, 0, schedule->first_commit, err) &&
           tgi_check_not_cancelled(runner, err) &&
           tgi_run_steps(runner, schedule->first_commit, schedule->steps.count, err);
}

bool tg_run(tg_runner *runner, tg_error *err) {
    TGI_ENTER(err, false);
    if (!TGI_REQUIRE(runner, err))
        return false;
    runner->has_outputs = false;
    if (!tgi_check_not_cancelled(runner, err) ||
        (!runner->is_laid_out && !tgi_lay_out(runner, err)) || !tgi_prepare_ports(runner, err))
        return false;
    const size_t claimed = claim_states(runner, err);
    if (!err->code) {
        const uint64_t float_mode = tgi_float_mode_enter();
        runner->has_outputs =
            runner->remote ? tgi_remote_run_all(runner, err) : run_all_on_host(runner, err);
        tgi_float_mode_leave(float_mode);
    }
    release_states(runner, claimed);
    return runner->has_outputs;
}

void tg_runner_cancel(tg_runner *runner) {
    if (runner)
        atomic_store(&runner->cancelled, true);
}
