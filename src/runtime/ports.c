/* Setting and getting a runner's inputs, outputs and state. */
#include "runtime/runtime.h"

static bool check_index(int index, int count, const char *kind, tg_error *err) {
    return (index >= 0 && index < count) ||
           tg_fail(err, TG_ERROR_NOT_FOUND, "the graph has no %s %d; it has %d", kind, index,
                   count);
}

static int find_port(const tgi_table *names, const tg_port *ports, int count, const char *kind,
                     const char *name, tg_error *err) {
    if (name && names->count) {
        const uint64_t hash = tgi_hash_string(0, name);
        for (size_t probe = 0, i = 0; tgi_table_next(names, hash, &probe, &i);)
            if (!strcmp(ports[i].name, name))
                return (int)i;
    }
    return tgi_port_find(ports, count, kind, name, err);
}

static int find_input(const tg_runner *runner, const char *name, tg_error *err) {
    return runner ? find_port(&runner->plan->input_names, runner->program->inputs,
                              runner->program->input_count, "input", name, err)
                  : -1;
}

static int find_output(const tg_runner *runner, const char *name, tg_error *err) {
    return runner ? find_port(&runner->plan->output_names, runner->program->outputs,
                              runner->program->output_count, "output", name, err)
                  : -1;
}

static bool check_port(const char *kind, const tg_port *port, const tg_runner *runner,
                       const tg_view *given, tg_error *err) {
    if (!tgi_view_check_data(given, err))
        return tgi_error_prefix(err, "the %s \"%s\"", kind, port->name);
    const tg_fact *fact =
        &runner->program->nodes[port->outlet.node].outputs[port->outlet.slot].fact;
    return tgi_fact_admits(fact, given) ||
           tg_fail(err, TG_ERROR_SHAPE, "the %s \"%s\" must be %s, not %s", kind, port->name,
                   tgi_fact_name(fact).text, tgi_view_name(given).text);
}

static bool lies_in_runner(const tg_runner *runner, const void *data) {
    const tgi_block *outputs = runner->remote ? &runner->on_device.landing : &runner->workspace;
    return tgi_overlaps(data, 1, outputs->data, outputs->size);
}

static bool check_on_device(const char *kind, const tg_port *port, const tg_runner *runner,
                            const tg_view *given, tg_error *err) {
    tg_device *device = runner->plan->device;
    const size_t size = tgi_view_bytes(given);
    if (!tgi_view_is_dense(given))
        return tg_fail(err, TG_ERROR_ARGUMENT, "in device memory, the %s \"%s\" must be row-major",
                       kind, port->name);
    return !runner->remote || !size || runner->remote->reaches(device, given->data, size) ||
           tg_fail(err, TG_ERROR_ARGUMENT, "the %s \"%s\" is not %zu bytes of the memory of %s",
                   kind, port->name, size, device->description);
}

static bool set_input(tg_runner *runner, int index, tg_view values, bool is_on_device,
                      tg_error *err) {
    if (!TGI_REQUIRE(runner, err) ||
        !check_index(index, runner->program->input_count, "input", err))
        return false;
    tgi_input *input = &runner->inputs[index];
    const bool keeps_shape = input->given.dtype && tgi_view_same_shape(&input->given, &values);
    /* An input that is refused is left unset, so that no run goes on with the one before. */
    input->given.dtype = TG_NO_DTYPE;
    input->is_on_device = is_on_device && runner->remote;

    const tg_port *port = &runner->program->inputs[index];
    if (check_port("input", port, runner, &values, err) &&
        (!is_on_device || check_on_device("input", port, runner, &values, err))) {
        if (!input->is_on_device && lies_in_runner(runner, values.data))
            tgi_copy_input(runner, input, &values, &input->given, err);
        else
            input->given = values;
    }
    runner->is_laid_out = runner->is_laid_out && keeps_shape && !err->code;
    return !err->code;
}

bool tg_set_input_at(tg_runner *runner, int index, tg_view values, tg_error *err) {
    TGI_ENTER(err, false);
    return set_input(runner, index, values, false, err);
}

bool tg_set_device_input(tg_runner *runner, const char *name, tg_view values, tg_error *err) {
    TGI_ENTER(err, false);
    return set_input(runner, find_input(runner, name, err), values, true, err);
}

bool tg_set_input(tg_runner *runner, const char *name, tg_view values, tg_error *err) {
    TGI_ENTER(err, false);
    return tg_set_input_at(runner, find_input(runner, name, err), values, err);
}

static bool set_output(tg_runner *runner, int index, tg_view buffer, bool is_on_device,
                       tg_error *err) {
    if (!TGI_REQUIRE(runner, err) ||
        !check_index(index, runner->program->output_count, "output", err))
        return false;
    const tg_port *port = &runner->program->outputs[index];
    is_on_device = is_on_device && buffer.data;
    if ((buffer.data && !check_port("output", port, runner, &buffer, err)) ||
        (is_on_device && !check_on_device("output", port, runner, &buffer, err)))
        return false;
    if (buffer.data && (!tgi_view_is_dense(&buffer) || lies_in_runner(runner, buffer.data)))
        return tg_fail(err, TG_ERROR_ARGUMENT,
                       "the buffer for the output \"%s\" must be row-major memory of the caller's",
                       port->name);
    runner->output_buffers[index] = buffer.data ? buffer : (tg_view){0};
    if (runner->remote) {
        /* What the last run left on the device is not in the host's new buffer. */
        runner->has_outputs = runner->has_outputs && !runner->on_device.is_output_on_device[index];
        runner->on_device.is_output_on_device[index] = is_on_device;
    }
    return true;
}

bool tg_set_output_at(tg_runner *runner, int index, tg_view buffer, tg_error *err) {
    TGI_ENTER(err, false);
    return set_output(runner, index, buffer, false, err);
}

bool tg_set_device_output(tg_runner *runner, const char *name, tg_view buffer, tg_error *err) {
    TGI_ENTER(err, false);
    return set_output(runner, find_output(runner, name, err), buffer, true, err);
}

bool tg_set_device_stream(tg_runner *runner, void *stream, tg_error *err) {
    TGI_ENTER(err, false);
    if (!TGI_REQUIRE(runner, err))
        return false;
    if (stream && !(runner->remote && runner->remote->follow))
        return tg_fail(err, TG_ERROR_UNSUPPORTED, "%s has no streams",
                       runner->plan->device->description);
    runner->on_device.callers_stream = stream;
    return true;
}

bool tg_set_output(tg_runner *runner, const char *name, tg_view buffer, tg_error *err) {
    TGI_ENTER(err, false);
    return tg_set_output_at(runner, find_output(runner, name, err), buffer, err);
}

tg_view tg_get_output_at(const tg_runner *runner, int index, tg_error *err) {
    TGI_ENTER(err, (tg_view){0});
    if (!TGI_REQUIRE(runner, err) ||
        !check_index(index, runner->program->output_count, "output", err))
        return (tg_view){0};
    if (!runner->has_outputs) {
        tg_fail(err, TG_ERROR_ARGUMENT, "there are no outputs until a run succeeds");
        return (tg_view){0};
    }
    if (runner->remote && runner->on_device.is_output_on_device[index]) {
        tg_fail(err, TG_ERROR_ARGUMENT, "the output \"%s\" is in the caller's device memory",
                runner->program->outputs[index].name);
        return (tg_view){0};
    }
    tg_view output = runner->views[runner->schedule->outputs[index]->index];
    if (runner->remote)
        output.data = tgi_remote_output(runner, index);
    return output;
}

tg_view tg_get_output(const tg_runner *runner, const char *name, tg_error *err) {
    TGI_ENTER(err, (tg_view){0});
    return tg_get_output_at(runner, find_output(runner, name, err), err);
}

static bool is_state(const tg_graph *graph, int node) {
    return !graph->bindings[node] || graph->bindings[node]->is_mutable;
}

bool tg_set_state(tg_runner *runner, const char *name, const tg_tree *state, tg_error *err) {
    TGI_ENTER(err, false);
    if (!TGI_REQUIRE(runner, err) || !TGI_REQUIRE(name, err) || !TGI_REQUIRE(state, err))
        return false;
    const tgi_schedule *schedule = runner->schedule;
    tgi_graph_match_tree(schedule->graph, name, state, is_state, runner->matched, err);
    for (size_t i = 0; i < schedule->states.count; i++) {
        const tg_tensor *tensor = runner->matched[schedule->states.items[i].node];
        if (tensor && !tensor->is_mutable)
            tg_fail(err, TG_ERROR_ARGUMENT, "%s must be a mutable tensor",
                    tgi_state_name(runner, i));
    }
    for (size_t i = 0; i < schedule->states.count; i++) {
        const tg_tensor *tensor = runner->matched[schedule->states.items[i].node];
        const tg_tensor *old = runner->states[i];
        runner->matched[schedule->states.items[i].node] = NULL;
        if (!tensor || tensor == old || err->code)
            continue;
        if (runner->remote)
            tgi_remote_forget_state(runner, i);
        runner->is_laid_out =
            runner->is_laid_out && old && tgi_view_same_shape(&old->info, &tensor->info);
        runner->states[i] = tgi_tensor_retain(tensor);
        tgi_tensor_release(old);
    }
    return !err->code;
}
