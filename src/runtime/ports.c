/* A runner's inputs, outputs and state. */
#include "cpu/kernels.h"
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

static bool overlaps(const void *a, size_t a_size, const void *b, size_t b_size) {
    return a_size && b_size &&
           ((uintptr_t)a - (uintptr_t)b < b_size || (uintptr_t)b - (uintptr_t)a < a_size);
}

static bool lies_in_runner(const tg_runner *runner, const void *data) {
    const tgi_block *outputs = runner->remote ? &runner->on_device.landing : &runner->workspace;
    return overlaps(data, 1, outputs->data, outputs->size);
}

static bool copy_input(tg_runner *runner, tgi_input *input, const tg_view *values, tg_view *copy,
                       tg_error *err) {
    if (!tgi_block_grow(runner, &input->copy, tgi_view_bytes(values), err))
        return false;
    *copy = tg_view_of(input->copy.data, values->dtype, values->rank, values->shape);
    if (runner->plan->device->backend == &tgi_cpu_backend)
        tgi_cpu_copy(tgi_cpu_of(runner->plan->device), copy, values);
    else
        tgi_view_copy(copy, values);
    return true;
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
            copy_input(runner, input, &values, &input->given, err);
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

/* Shell sort, since `qsort` may allocate. */
static void sort_extents(tgi_extent *extents, int count) {
    for (int gap = count / 2; gap > 0; gap = (gap + 1) / 3) {
        for (int i = gap; i < count; i++) {
            for (int j = i;
                 j >= gap && (uintptr_t)extents[j - gap].start > (uintptr_t)extents[j].start;
                 j -= gap) {
                const tgi_extent moved = extents[j];
                extents[j] = extents[j - gap];
                extents[j - gap] = moved;
            }
        }
    }
}

/* The port of the one among `count` sorted, disjoint extents that overlaps the bytes; or -1. */
static int overlapping(const tgi_extent *extents, int count, const void *data, size_t size) {
    int low = 0;
    for (int high = count; low < high;) {
        const int middle = low + (high - low) / 2;
        if ((uintptr_t)extents[middle].start < (uintptr_t)data + size)
            low = middle + 1;
        else
            high = middle;
    }
    return low && overlaps(data, size, extents[low - 1].start, extents[low - 1].size)
               ? extents[low - 1].port
               : -1;
}

bool tgi_check_output_buffers(const tg_runner *runner, int stage, tg_error *err) {
    const tgi_staged *due = &runner->schedule->staged.outputs;
    for (int i = due->first[stage]; i >= 0; i = due->next[i]) {
        const tg_view *buffer = &runner->output_buffers[i];
        const int value = runner->schedule->outputs[i]->index;
        if (buffer->data && !tgi_view_same_shape(buffer, &runner->views[value]))
            return tg_fail(err, TG_ERROR_SHAPE, "the output \"%s\" is %s, but its buffer is %s",
                           runner->program->outputs[i].name,
                           tgi_view_name(&runner->views[value]).text, tgi_view_name(buffer).text);
    }
    return true;
}

/* Lists the caller's buffers that hold anything, and gives their count. */
static int list_buffers(const tg_runner *runner, tgi_extent *extents) {
    int count = 0;
    for (int i = 0; i < runner->program->output_count; i++) {
        const tg_view *buffer = &runner->output_buffers[i];
        if (buffer->data && tgi_view_count(buffer))
            extents[count++] = (tgi_extent){buffer->data, tgi_view_bytes(buffer), i};
    }
    sort_extents(extents, count);
    return count;
}

/* Lists the states that a run changes while it may still have to read its inputs. */
static int list_caches(const tg_runner *runner, tgi_extent *extents) {
    int count = 0;
    for (size_t i = 0; !runner->remote && i < runner->schedule->states.count; i++) {
        const tg_tensor *state = runner->states[i];
        if (runner->schedule->states.items[i].changes_early && tgi_view_count(&state->info))
            extents[count++] = (tgi_extent){state->data, tg_tensor_bytes(state), (int)i};
    }
    sort_extents(extents, count);
    return count;
}

static bool check_buffers_apart(const tg_runner *runner, int count, tg_error *err) {
    const tgi_extent *buffers = runner->extents;
    int shared = -1;
    for (int i = 1; shared < 0 && i < count; i++)
        shared = overlapping(buffers, i, buffers[i].start, buffers[i].size);
    for (size_t i = 0; count && shared < 0 && i < runner->schedule->states.count; i++)
        shared = overlapping(buffers, count, runner->states[i]->data,
                             tg_tensor_bytes(runner->states[i]));
    return shared < 0 || tg_fail(err, TG_ERROR_ARGUMENT,
                                 "the buffer for the output \"%s\" overlaps another, or a state",
                                 runner->program->outputs[shared].name);
}

static bool lies_in(const tgi_extent *extents, int count, const tg_view *dense) {
    return count && overlapping(extents, count, dense->data, tgi_view_bytes(dense)) >= 0;
}

bool tgi_prepare_ports(tg_runner *runner, tg_error *err) {
    const int buffers = list_buffers(runner, runner->extents);
    const int caches = list_caches(runner, runner->extents + buffers);
    if (!tgi_check_output_buffers(runner, 0, err) || !check_buffers_apart(runner, buffers, err))
        return false;
    for (int i = 0; i < runner->program->input_count; i++) {
        tgi_input *input = &runner->inputs[i];
        const tg_view *given = &input->given;
        input->data = given->data;
        if (tgi_view_is_dense(given) && !lies_in(runner->extents + buffers, caches, given) &&
            (input->is_on_device || !lies_in(runner->extents, buffers, given)))
            continue;
        tg_view copy;
        if (!copy_input(runner, input, given, &copy, err))
            return false;
        input->data = copy.data;
    }
    return true;
}

bool tgi_reserve_input_copies(tg_runner *runner, tg_error *err) {
    for (int i = 0; i < runner->program->input_count; i++) {
        tgi_input *input = &runner->inputs[i];
        const size_t size = tgi_view_bytes(&runner->views[runner->schedule->inputs[i]->index]);
        tgi_block grown = {0};
        if (input->copy.data && size <= input->copy.size)
            continue;
        if (!tgi_block_grow(runner, &grown, size, err))
            return false;
        memset(grown.data, 0, grown.size);
        /* An output that was fed back lives only here. */
        if (input->copy.data && input->given.data == input->copy.data)
            input->given.data = memcpy(grown.data, input->copy.data, input->copy.size);
        tgi_block_free(runner, &input->copy);
        input->copy = grown;
    }
    return true;
}
