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

static bool is_cancelled(tg_runner *runner) {
    return atomic_load_explicit(&runner->cancelled, memory_order_relaxed) &&
           atomic_exchange(&runner->cancelled, false);
}

static bool run_step(tg_runner *runner, size_t index, tg_error *err) {
    const tgi_call *call = &runner->calls[index];
    if (!runner->profiles)
        return call->step->kernel->run(call, err);
    const double start = tgi_seconds();
    const bool done = call->step->kernel->run(call, err);
    runner->profile[index].seconds += tgi_seconds() - start;
    runner->profile[index].calls++;
    return done;
}

static bool run_steps(tg_runner *runner, tg_error *err) {
    const tgi_schedule *schedule = runner->schedule;
    for (size_t at = 0;;) {
        if (at <= schedule->first_commit && is_cancelled(runner))
            return tg_fail(err, TG_ERROR_CANCELLED, "the run was cancelled");
        if (at == schedule->steps.count)
            return true;
        const tgi_step *step = &schedule->steps.items[at];
        if (step->kernel) {
            if (!runner->is_empty[at] && !run_step(runner, at, err))
                return tgi_step_blame(step, err);
            at++;
        } else if (step->kind == TGI_STEP_BRANCH &&
                   *(const uint8_t *)runner->calls[at].operands[0]->data) {
            at++;
        } else {
            at = (size_t)step->target;
        }
    }
}

bool tg_run(tg_runner *runner, tg_error *err) {
    TGI_ENTER(err, false);
    if (!TGI_REQUIRE(runner, err))
        return false;
    runner->has_outputs = false;
    if ((!runner->is_laid_out && !tgi_lay_out(runner, err)) || !tgi_prepare_ports(runner, err))
        return false;
    tgi_point_outside_values(runner);
    const size_t claimed = claim_states(runner, err);
    if (!err->code) {
        const uint64_t float_mode = tgi_float_mode_enter();
        runner->has_outputs = run_steps(runner, err);
        tgi_float_mode_leave(float_mode);
    }
    release_states(runner, claimed);
    return runner->has_outputs;
}

void tg_cancel(tg_runner *runner) {
    if (runner)
        atomic_store(&runner->cancelled, true);
}
