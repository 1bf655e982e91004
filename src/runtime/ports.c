/* A runner's inputs, outputs and state. */
#include "runtime/runtime.h"

static bool check_index(int index, int count, const char *kind, tg_error *err) {
    return (index >= 0 && index < count) ||
           tg_fail(err, TG_ERROR_NOT_FOUND, "the graph has no %s %d; it has %d", kind, index,
                   count);
}

static int find_input(const tg_runner *runner, const char *name, tg_error *err) {
    return runner ? tgi_port_find(runner->program->inputs, runner->program->input_count, "input",
                                  name, err)
                  : -1;
}

static int find_output(const tg_runner *runner, const char *name, tg_error *err) {
    return runner ? tgi_port_find(runner->program->outputs, runner->program->output_count, "output",
                                  name, err)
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
    tgi_view_copy(copy, values);
    return true;
}

bool tg_set_input_at(tg_runner *runner, int index, tg_view values, tg_error *err) {
    TGI_ENTER(err, false);
    if (!TGI_REQUIRE(runner, err) ||
        !check_index(index, runner->program->input_count, "input", err))
        return false;
    tgi_input *input = &runner->inputs[index];
    const bool keeps_shape = input->given.dtype && tgi_view_same_shape(&input->given, &values);
    /* An input that is refused is left unset, so that no run goes on with the one before. */
    input->given.dtype = TG_NO_DTYPE;

    if (check_port("input", &runner->program->inputs[index], runner, &values, err)) {
        if (lies_in_runner(runner, values.data))
            copy_input(runner, input, &values, &input->given, err);
        else
            input->given = values;
    }
    runner->is_laid_out = runner->is_laid_out && keeps_shape && !err->code;
    return !err->code;
}

bool tg_set_input(tg_runner *runner, const char *name, tg_view values, tg_error *err) {
    TGI_ENTER(err, false);
    return tg_set_input_at(runner, find_input(runner, name, err), values, err);
}

bool tg_set_output_at(tg_runner *runner, int index, tg_view buffer, tg_error *err) {
    TGI_ENTER(err, false);
    if (!TGI_REQUIRE(runner, err) ||
        !check_index(index, runner->program->output_count, "output", err))
        return false;
    const tg_port *port = &runner->program->outputs[index];
    if (buffer.data && !check_port("output", port, runner, &buffer, err))
        return false;
    if (buffer.data && (!tgi_view_is_dense(&buffer) || lies_in_runner(runner, buffer.data)))
        return tg_fail(err, TG_ERROR_ARGUMENT,
                       "the buffer for the output \"%s\" must be row-major memory of the caller's",
                       port->name);
    runner->output_buffers[index] = buffer.data ? buffer : (tg_view){0};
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
    tg_view output = runner->views[runner->schedule->outputs[index]->index];
    tgi_view_make_dense(&output);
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

/* The index of a buffer of the caller's, other than `except`, that overlaps the bytes; or -1. */
static int overlapping_output(const tg_runner *runner, const void *data, size_t size, int except) {
    for (int i = 0; i < runner->program->output_count; i++) {
        const tg_view *buffer = &runner->output_buffers[i];
        if (i != except && buffer->data &&
            overlaps(data, size, buffer->data, tgi_view_bytes(buffer)))
            return i;
    }
    return -1;
}

static bool check_output_buffer(const tg_runner *runner, int index, tg_error *err) {
    const tg_view *buffer = &runner->output_buffers[index];
    const tg_view *output = &runner->views[runner->schedule->outputs[index]->index];
    const char *name = runner->program->outputs[index].name;
    if (!tgi_view_same_shape(buffer, output))
        return tg_fail(err, TG_ERROR_SHAPE, "the output \"%s\" is %s, but its buffer is %s", name,
                       tgi_view_name(output).text, tgi_view_name(buffer).text);
    const size_t size = tgi_view_bytes(buffer);
    bool is_shared = overlapping_output(runner, buffer->data, size, index) >= 0;
    for (size_t i = 0; !is_shared && i < runner->schedule->states.count; i++)
        is_shared = overlaps(buffer->data, size, runner->states[i]->data,
                             tg_tensor_bytes(runner->states[i]));
    return !is_shared ||
           tg_fail(err, TG_ERROR_ARGUMENT,
                   "the buffer for the output \"%s\" overlaps another, or a state", name);
}

bool tgi_prepare_ports(tg_runner *runner, tg_error *err) {
    for (int i = 0; i < runner->program->output_count; i++)
        if (runner->output_buffers[i].data && !check_output_buffer(runner, i, err))
            return false;
    for (int i = 0; i < runner->program->input_count; i++) {
        tgi_input *input = &runner->inputs[i];
        const tg_view *given = &input->given;
        input->data = given->data;
        if (tgi_view_is_dense(given) &&
            overlapping_output(runner, given->data, tgi_view_bytes(given), -1) < 0)
            continue;
        tg_view copy;
        if (!copy_input(runner, input, given, &copy, err))
            return false;
        input->data = copy.data;
    }
    return true;
}
