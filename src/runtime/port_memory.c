/* The caller's memory before a run: what may not overlap, and the inputs that need a copy. */
#include "cpu/kernels.h"
#include "runtime/runtime.h"

bool tgi_copy_input(tg_runner *runner, tgi_input *input, const tg_view *values, tg_view *copy,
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
    return low && tgi_overlaps(data, size, extents[low - 1].start, extents[low - 1].size)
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
        if (!tgi_copy_input(runner, input, given, &copy, err))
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
