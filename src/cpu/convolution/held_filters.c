/* Constant filters: arranged once, and shared by all plans. */
#include "cpu/convolution/sweep.h"

static void destroy_filters(tgi_source *source) {
    tgi_heap_free(source);
}

static bool read_weight(tgi_source *source, uint64_t offset, void *to, size_t size, tg_error *err) {
    (void)err;
    const tgi_held_filters *held = (const tgi_held_filters *)source;
    const int64_t lines = held->inputs * held->taps;
    for (size_t done = 0, count = 0; done < size; done += count) {
        const int64_t index = (int64_t)((offset + done) / sizeof(float)), k = index % lines;
        const int64_t group = index / lines / held->outputs, output = index / lines % held->outputs;
        const int64_t panel = group * tgi_ceil_div(held->outputs, TGI_PANEL) + output / TGI_PANEL;
        const int64_t line = panel * lines + k % held->taps * held->inputs + k / held->taps;
        const size_t skipped = (offset + done) % sizeof(float);
        count = (size_t)tgi_min((int64_t)(sizeof(float) - skipped), (int64_t)(size - done));
        memcpy((char *)to + done,
               (const char *)&held->values[line * TGI_PANEL + output % TGI_PANEL] + skipped, count);
    }
    return true;
}

/* Only the first can stand in for the plain weight. */
static const tgi_source_type filter_types[] = {{read_weight, destroy_filters},
                                               {NULL, destroy_filters}};

typedef struct holding {
    tgi_sweep sweep;
    const tg_tensor *weight;
    const tgi_source_type *type;
} holding;

static tgi_source *make_filters(void *context, tg_error *err) {
    holding *job = context;
    tgi_sweep *sweep = &job->sweep;
    const tg_device *device = &sweep->cpu->device;
    tg_view plain = job->weight->info;
    sweep->workspace_size = (int64_t)tgi_filters_workspace_size(sweep);
    const size_t spare = (size_t)sweep->workspace_size * (size_t)tgi_threads_count(device->threads);
    sweep->workspaces = tgi_alloc_aligned(&device->allocator, spare + tgi_view_bytes(&plain), err);
    tgi_held_filters *held = tgi_heap_alloc(
        job->weight->heap, sizeof *held + (size_t)tgi_filters_size(sweep) * sizeof(float), err);
    if (sweep->workspaces && held &&
        tgi_tensor_read_bytes(job->weight, 0, sweep->workspaces + spare, tgi_view_bytes(&plain),
                              err)) {
        *held =
            (tgi_held_filters){{job->type, 1}, sweep->outputs, sweep->inputs, tgi_tap_count(sweep)};
        plain.data = sweep->workspaces + spare;
        const uint64_t float_mode = tgi_float_mode_enter();
        tgi_filters_arrange(sweep, &plain, held->values);
        tgi_float_mode_leave(float_mode);
    }
    tgi_free_aligned(&device->allocator, sweep->workspaces);
    if (!err->code)
        return &held->source;
    tgi_heap_free(held);
    return NULL;
}

tgi_held_filters *tgi_filters_hold(const tgi_sweep *sweep, const tg_tensor *weight, tg_error *err) {
    /* A transposed convolution's phases also depend on these, which the kernel keeps small. */
    uint64_t variant = (uint64_t)(sweep->is_depthwise ? sweep->outputs : sweep->groups);
    for (int i = 0; i < 2; i++) {
        const tgi_sweep_axis *axis = &sweep->axes[i];
        const int64_t phasing = axis->stride * axis->stride + axis->dilation % axis->stride;
        variant = variant << 13 | (sweep->is_transposed ? (uint64_t)phasing : 0);
    }
    /* Winograd's filters are rounded as their tier rounds. */
    variant = variant << 8 | (sweep->tile ? (uint64_t)sweep->tile << 4 | sweep->cpu->tier : 0);
    holding job = {*sweep, weight};
    job.type = &filter_types[sweep->tile || sweep->is_transposed];
    return (tgi_held_filters *)tgi_tensor_form(&job.weight, 1, job.type, variant, make_filters,
                                               &job, err);
}
