/* Running on a device with memory of its own. */
#include "runtime/runtime.h"

/* A recording holds every turn of a scan, and takes time and memory to match. */
enum { MAX_RECORDED_STEPS = 1 << 15 };

static tg_device *device_of(const tg_runner *runner) {
    return runner->plan->device;
}

bool tgi_remote_open(tg_runner *runner, tg_error *err) {
    const tgi_schedule *schedule = runner->schedule;
    tgi_remote_run *own = &runner->on_device;
    runner->workspace.space = TGI_DEVICE_SPACE;
    own->landing.space = TGI_TRANSFER_SPACE;
    own->can_record = runner->remote->begin_recording && !runner->profiles && !schedule->last_stage;
    for (size_t i = 0; i < schedule->steps.count; i++)
        if (schedule->steps.items[i].kind == TGI_STEP_BRANCH ||
            tgi_runs_on_host(&schedule->steps.items[i]))
            own->can_record = false;
    own->states = tgi_pool_alloc(&runner->pool, schedule->states.count, sizeof *own->states, err);
    own->is_output_on_device =
        tgi_pool_alloc(&runner->pool, (size_t)runner->program->output_count, sizeof(bool), err);
    own->output_offsets = tgi_pool_alloc(&runner->pool, (size_t)runner->program->output_count + 1,
                                         sizeof(size_t), err);
    own->queue = own->output_offsets ? runner->remote->open_queue(device_of(runner), err) : NULL;
    return own->queue != NULL;
}

static void forget_recording(tg_runner *runner) {
    tgi_remote_run *own = &runner->on_device;
    for (size_t i = 0; i < TGI_COUNT(own->recordings); i++) {
        if (own->recordings[i])
            runner->remote->free_recording(own->queue, own->recordings[i]);
        own->recordings[i] = NULL;
    }
    own->has_run = false;
}

void tgi_remote_forget_state(tg_runner *runner, size_t state) {
    forget_recording(runner);
    tgi_resident_release(runner->on_device.states[state]);
    runner->on_device.states[state] = NULL;
}

void tgi_remote_close(tg_runner *runner) {
    tgi_remote_run *own = &runner->on_device;
    forget_recording(runner);
    for (size_t i = 0; own->states && i < runner->schedule->states.count; i++)
        tgi_resident_release(own->states[i]);
    tgi_block_free(runner, &own->landing);
    if (own->queue)
        runner->remote->close_queue(own->queue);
}

static size_t aligned(size_t size) {
    return (size_t)tgi_round_up((int64_t)size, TGI_ALIGNMENT);
}

static const tg_view *view_of(const tgi_call *call, int i) {
    return i < call->step->operand_count ? call->operands[i]
                                         : call->results[i - call->step->operand_count];
}

/* A host step's room holds its views, the pointers to them, their data, and then its scratch. */
static size_t host_step_tables(int count) {
    return aligned((size_t)count * (sizeof(tg_view) + sizeof(tg_view *)));
}

bool tgi_remote_size_landing(tg_runner *runner, tg_error *err) {
    tgi_remote_run *own = &runner->on_device;
    const int output_count = runner->program->output_count;
    forget_recording(runner);
    for (int i = 0; i < output_count; i++)
        own->output_offsets[i + 1] =
            own->output_offsets[i] +
            aligned(tgi_view_bytes(&runner->views[runner->schedule->outputs[i]->index]));
    size_t room = sizeof(int64_t); /* for a size, or the predicate of a branch */
    for (size_t at = 0; at < runner->schedule->steps.count; at++) {
        const tgi_call *call = &runner->calls[at];
        if (!tgi_runs_on_host(call->step) || runner->is_empty[at])
            continue;
        const int count = call->step->operand_count + call->step->result_count;
        size_t size = host_step_tables(count);
        for (int i = 0; i < count; i++)
            size += aligned(tgi_view_bytes(view_of(call, i)));
        const size_t scratch = call->step->kernel->scratch_size(call);
        if (scratch > SIZE_MAX / 4)
            return tgi_out_of_memory(scratch, err);
        room = size + scratch > room ? size + scratch : room;
    }
    return tgi_block_grow(runner, &own->landing, own->output_offsets[output_count] + room, err);
}

void *tgi_remote_output(const tg_runner *runner, int index) {
    return runner->output_buffers[index].data
               ? runner->output_buffers[index].data
               : runner->on_device.landing.data + runner->on_device.output_offsets[index];
}

static char *host_room(const tg_runner *runner) {
    return runner->on_device.landing.data +
           runner->on_device.output_offsets[runner->program->output_count];
}

static void upload(const tg_runner *runner, const tg_view *to, const void *host, tg_error *err) {
    if (!err->code && tgi_view_count(to))
        runner->remote->upload(device_of(runner), runner->on_device.queue, to->data, host,
                               tgi_view_bytes(to), err);
}

static void download(const tg_runner *runner, void *host, const tg_view *from, tg_error *err) {
    if (!err->code && tgi_view_count(from))
        runner->remote->download(device_of(runner), runner->on_device.queue, host, from->data,
                                 tgi_view_bytes(from), err);
}

bool tgi_remote_finish(const tg_runner *runner, tg_error *err) {
    const bool had_failed = err->code;
    int step = -1;
    if (!runner->remote->finish(runner->on_device.queue, &step, err) && !had_failed && step >= 0)
        tgi_step_blame(&runner->schedule->steps.items[step], err);
    return !err->code;
}

bool tgi_remote_run_on_host(const tg_runner *runner, const tgi_call *call, tg_error *err) {
    const tgi_step *step = call->step;
    const int count = step->operand_count + step->result_count;
    tg_view *views = (tg_view *)host_room(runner);
    const tg_view **pointers = (const tg_view **)(views + count);
    char *next = host_room(runner) + host_step_tables(count);
    /* The last host step's results may still be on their way out of this room. */
    if (!tgi_remote_finish(runner, err))
        return false;
    for (int i = 0; i < count; i++) {
        views[i] = *view_of(call, i);
        views[i].data = next;
        pointers[i] = &views[i];
        if (i < step->operand_count)
            download(runner, next, call->operands[i], err);
        next += aligned(tgi_view_bytes(&views[i]));
    }
    if (!tgi_remote_finish(runner, err))
        return false;
    const tgi_call on_host = {
        step, call->device, call->attrs, pointers, pointers + step->operand_count, next};
    if (!step->kernel->run(&on_host, err))
        return tgi_step_blame(step, err);
    for (int i = 0; i < step->result_count; i++)
        upload(runner, call->results[i], on_host.results[i]->data, err);
    return !err->code;
}

const void *tgi_remote_read_scalar(const tg_runner *runner, const tg_view *scalar, tg_error *err) {
    download(runner, host_room(runner), scalar, err);
    return tgi_remote_finish(runner, err) ? host_room(runner) : NULL;
}

static bool refresh_states(tg_runner *runner, tg_error *err) {
    tgi_resident **states = runner->on_device.states;
    for (size_t i = 0; i < runner->schedule->states.count; i++) {
        if (!states[i])
            states[i] = tgi_resident_of(device_of(runner), runner->states[i], err);
        if (!states[i] || !tgi_mirror_refresh(runner->states[i], &states[i]->mirror, err))
            return tgi_error_prefix(err, "%s", tgi_state_name(runner, i));
    }
    return true;
}

/* How many steps a run takes within the scans from `begin` up to `end`. */
static double count_repeated_steps(const tg_runner *runner, size_t begin, size_t end) {
    double count = 0;
    for (size_t at = begin; at < end; at++) {
        const tgi_call *call = &runner->calls[at];
        if (call->step->kind != TGI_STEP_SCAN)
            continue;
        const size_t after = (size_t)call->step->target;
        count += (double)call->operands[0]->shape[0] *
                 ((double)(after - at) + count_repeated_steps(runner, at + 1, after));
        at = after - 1;
    }
    return count;
}

/*
 * The run goes on if this fails. It does when another thread of the program synchronises the whole
 * device meanwhile, or there is no room for the recording.
 */
static tgi_recording *record(tg_runner *runner, size_t begin, size_t end, tg_error *err) {
    tgi_queue *queue = runner->on_device.queue;
    tg_error failure = {0};
    if (count_repeated_steps(runner, begin, end) > MAX_RECORDED_STEPS ||
        !runner->remote->begin_recording(queue, &failure))
        return NULL;
    tgi_run_steps(runner, begin, end, &failure);
    tgi_recording *recording = runner->remote->end_recording(queue, &failure);
    if (failure.code == TG_ERROR_CANCELLED)
        *err = failure;
    return recording;
}

/* Shapes and addresses that come twice in a row tend to come again, so that run is recorded. */
static void compute(tg_runner *runner, bool is_commit, tg_error *err) {
    tgi_remote_run *own = &runner->on_device;
    const size_t begin = is_commit ? runner->schedule->first_commit : 0;
    const size_t end = is_commit ? runner->schedule->steps.count : runner->schedule->first_commit;
    tgi_recording **recording = &own->recordings[is_commit];
    if (own->can_record && own->has_run && !*recording)
        *recording = record(runner, begin, end, err);
    if (*recording)
        runner->remote->replay(own->queue, *recording, err);
    else
        tgi_run_steps(runner, begin, end, err);
}

static bool has_port_on_device(const tg_runner *runner) {
    bool has = false;
    for (int i = 0; i < runner->program->input_count; i++)
        has = has || runner->inputs[i].is_on_device;
    for (int i = 0; i < runner->program->output_count; i++)
        has = has || runner->on_device.is_output_on_device[i];
    return has;
}

static void copy(const tg_runner *runner, void *to, const void *from, size_t size, tg_error *err) {
    if (!err->code && size)
        runner->remote->copy(runner->on_device.queue, to, from, size, err);
}

/* Device memory is copied too, so that a recording outlives a change of the caller's pointers. */
static void send_inputs(const tg_runner *runner, tg_error *err) {
    if (runner->remote->follow && has_port_on_device(runner))
        runner->remote->follow(runner->on_device.queue, runner->on_device.callers_stream, err);
    for (int i = 0; i < runner->program->input_count; i++) {
        const tg_view *to = &runner->views[runner->schedule->inputs[i]->index];
        if (runner->inputs[i].is_on_device)
            copy(runner, to->data, runner->inputs[i].data, tgi_view_bytes(to), err);
        else
            upload(runner, to, runner->inputs[i].data, err);
    }
}

static void fetch_outputs(const tg_runner *runner, tg_error *err) {
    for (int i = 0; i < runner->program->output_count; i++) {
        const tg_view *from = &runner->views[runner->schedule->outputs[i]->index];
        if (runner->on_device.is_output_on_device[i])
            copy(runner, runner->output_buffers[i].data, from->data, tgi_view_bytes(from), err);
        else
            download(runner, tgi_remote_output(runner, i), from, err);
    }
}

bool tgi_remote_run_all(tg_runner *runner, tg_error *err) {
    const tgi_schedule *schedule = runner->schedule;
    if (!refresh_states(runner, err))
        return false;
    tgi_point_outside_values(runner);
    send_inputs(runner, err);
    if (!err->code)
        compute(runner, false, err);
    fetch_outputs(runner, err);
    /* Kernels report bad indices only now, so no state has been overwritten yet. */
    if (!tgi_remote_finish(runner, err) || !tgi_check_not_cancelled(runner, err))
        return false;
    if (schedule->first_commit < schedule->steps.count) {
        compute(runner, true, err);
        tgi_remote_finish(runner, err);
    }
    runner->on_device.has_run = !err->code;
    for (size_t i = 0; !err->code && i < schedule->states.count; i++)
        if (schedule->states.items[i].is_written)
            tgi_mirror_changed(runner->states[i], &runner->on_device.states[i]->mirror, err);
    return !err->code;
}
