/* The kernel: it chooses a method, holds constant filters, and turns a call into sweeps. */
#include "cpu/convolution/sweep.h"
#include "graph/dim.h"

enum {
    SHARED_PRODUCTS = 200000, /* fewer are done before other threads could help */
    MAX_PHASES = 64,          /* along one axis */
    /* With fewer tiles in an image, reading their larger filters costs more than they save. */
    LEAST_LARGE_TILES = 9,
    LEAST_SMALL_TILES = 6,
    /* If the image's size is unknown, layers that are wider than this are taken to get small ones.
     */
    WIDE_LAYER = 256 * 256,
    LEAST_LINE_CHANNELS = 64,
    LEAST_LINE_TILES = 4,
};

void tgi_window_share(const tgi_cpu *cpu, double products, int64_t count, tgi_task *task,
                      const void *context) {
    tgi_parallel(products < SHARED_PRODUCTS ? NULL : cpu->device.threads, count, task,
                 (void *)context);
}

tgi_tile tgi_sweep_tile(const tgi_sweep *sweep, const tg_view *view, int64_t place,
                        int64_t channel) {
    int64_t offset = channel * view->strides[3];
    for (int i = 1; !sweep->is_flat && i >= 0; i--) {
        const tgi_sweep_axis *axis = &sweep->axes[i];
        offset += (axis->origin + place % axis->places * axis->spacing) * view->strides[1 + i];
        place /= axis->places;
    }
    return (tgi_tile){tgi_view_at(view, offset + place * view->strides[sweep->is_flat ? 2 : 0]),
                      view->strides[2] * sweep->axes[1].spacing, view->strides[3]};
}

void tgi_sweep_finish(const tgi_sweep *sweep, tgi_tile sums, int64_t place, int64_t places,
                      int64_t channel, int64_t channels) {
    const int64_t width = sweep->axes[1].places;
    for (int64_t done = 0, run = 0; done < places; done += run) {
        run = sweep->is_flat ? places : tgi_min(places - done, width - (place + done) % width);
        tgi_tile tiles[TGI_MAX_FORMULA_INPUTS];
        const tgi_tile result = tgi_sweep_tile(sweep, sweep->views[0], place + done, channel);
        tiles[0] = (tgi_tile){(float *)sums.data + done * sums.row_stride, sums.row_stride, 1};
        if (sweep->has_finish) {
            tgi_finish how = sweep->finish;
            how.bias = how.bias ? how.bias + channel : NULL;
            tiles[1] = sweep->residual ? tgi_sweep_tile(sweep, sweep->views[sweep->residual],
                                                        place + done, channel)
                                       : (tgi_tile){0};
            sweep->loops->finish(&how, tiles[0], tiles[1], result, run, channels);
            continue;
        }
        for (int i = 1; i < sweep->formula->input_count; i++)
            tiles[i] = tgi_sweep_tile(sweep, sweep->views[i], place + done, channel);
        tgi_cpu_formula(sweep->cpu, sweep->formula, tiles, &result, run, channels);
    }
}

/* Sweeps. */

const tgi_window_loops *tgi_window_loops_of(const tgi_cpu *cpu) {
#if defined(__x86_64__)
    if (cpu->tier >= TGI_TIER_AVX2)
        return cpu->tier == TGI_TIER_AVX2 ? &tgi_window_loops_avx2 : &tgi_window_loops_avx512;
#elif defined(__aarch64__)
    if (cpu->tier == TGI_TIER_NEON)
        return &tgi_window_loops_neon;
#endif
    (void)cpu;
    return &tgi_window_loops_portable;
}

tgi_sweep_axis tgi_axis_of(const tg_attr *attrs, int axis, const int64_t *weight) {
    return (tgi_sweep_axis){.taps = weight ? weight[2 + axis]
                                           : attrs[TGI_WINDOW_TAPS].dims.dims[axis].value,
                            .stride = attrs[TGI_WINDOW_STRIDE].dims.dims[axis].value,
                            .dilation = attrs[TGI_WINDOW_DILATION].dims.dims[axis].value,
                            .padding = attrs[TGI_WINDOW_PADDING].dims.dims[axis].value,
                            .spacing = 1,
                            .tap_step = 1};
}

/* All that follows from the attributes and from the weight's `shape`, which a pooling ignores. */
static tgi_sweep start_sweep(const tg_device *device, tgi_window_kind kind, const tg_attr *attrs,
                             const int64_t *shape) {
    tgi_sweep sweep = {.cpu = tgi_cpu_of(device),
                       .loops = tgi_window_loops_of(tgi_cpu_of(device)),
                       .is_transposed = kind == TGI_CONVOLUTION_TRANSPOSED,
                       .is_depthwise = true};
    for (int i = 0; i < 2; i++)
        sweep.axes[i] = tgi_axis_of(attrs, i, kind < TGI_MAX_POOL ? shape : NULL);
    if (kind >= TGI_MAX_POOL)
        return sweep;
    const int64_t groups = attrs[TGI_WINDOW_GROUPS].dims.dims[0].value;
    const int64_t sides[] = {groups ? shape[0] / groups : 0, shape[1]};
    sweep.is_depthwise = groups > 1 && sides[0] == 1 && sides[1] == 1;
    sweep.groups = sweep.is_depthwise ? 1 : groups;
    sweep.inputs = sides[!sweep.is_transposed];
    sweep.outputs = sweep.is_depthwise ? groups : sides[sweep.is_transposed];
    return sweep;
}

/* To the plain convolution that makes the elements i for which i + padding leaves `rest`. */
static void take_phase(tgi_sweep_axis *axis, int64_t rest) {
    const tgi_sweep_axis whole = *axis;
    axis->taps = 0;
    for (int64_t tap = 0; tap < whole.taps; tap++) {
        if (tap * whole.dilation % whole.stride != rest)
            continue;
        /* The last tap meets the first element. */
        axis->tap_step = axis->taps++ ? axis->first_tap - tap : 0;
        axis->first_tap = tap;
    }
    axis->origin = ((rest - whole.padding) % whole.stride + whole.stride) % whole.stride;
    axis->spacing = whole.stride;
    axis->places = tgi_ceil_div(tgi_max(whole.places - axis->origin, 0), whole.stride);
    axis->stride = 1;
    axis->dilation = tgi_max(1, -axis->tap_step * whole.dilation / whole.stride);
    axis->padding =
        (axis->first_tap * whole.dilation - axis->origin - whole.padding) / whole.stride;
}

/* False past the last. Their filters lie one after another. */
static bool phase_at(const tgi_sweep *whole, int64_t index, tgi_sweep *phase) {
    *phase = *whole;
    if (!whole->is_transposed)
        return !index;
    take_phase(&phase->axes[0], index / whole->axes[1].stride);
    take_phase(&phase->axes[1], index % whole->axes[1].stride);
    phase->is_flat &= whole->axes[0].stride * whole->axes[1].stride == 1;
    return index < whole->axes[0].stride * whole->axes[1].stride;
}

static void arrange_phases(const tgi_sweep *whole, const tg_view *weight, float *filters) {
    tgi_sweep phase;
    for (int64_t i = 0; phase_at(whole, i, &phase); i++, filters += tgi_filters_size(&phase))
        tgi_filters_arrange(&phase, weight, filters);
}

/* Constant filters. */

typedef struct held_filters {
    tgi_source source;
    int64_t outputs, inputs, taps; /* as in the sweep */
    _Alignas(TGI_ALIGNMENT) float values[];
} held_filters;

static void destroy_filters(tgi_source *source) {
    tgi_heap_free(source);
}

static bool read_weight(tgi_source *source, uint64_t offset, void *to, size_t size, tg_error *err) {
    (void)err;
    const held_filters *held = (const held_filters *)source;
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
    held_filters *held = tgi_heap_alloc(
        job->weight->heap, sizeof *held + (size_t)tgi_filters_size(sweep) * sizeof(float), err);
    if (sweep->workspaces && held &&
        tgi_tensor_read_bytes(job->weight, 0, sweep->workspaces + spare, tgi_view_bytes(&plain),
                              err)) {
        *held = (held_filters){{job->type, 1}, sweep->outputs, sweep->inputs, tgi_tap_count(sweep)};
        plain.data = sweep->workspaces + spare;
        const uint64_t float_mode = tgi_float_mode_enter();
        arrange_phases(sweep, &plain, held->values);
        tgi_float_mode_leave(float_mode);
    }
    tgi_free_aligned(&device->allocator, sweep->workspaces);
    if (!err->code)
        return &held->source;
    tgi_heap_free(held);
    return NULL;
}

typedef struct prepared {
    int tile;
    held_filters *held; /* NULL to arrange the weight in each run */
} prepared;

/* A line's tiles must save a quarter of the products. */
static int choose_line_tile(const tgi_sweep *sweep, tg_dim length) {
    const tgi_sweep_axis *across = &sweep->axes[1];
    if (across->taps < 3 || across->taps > 5 || across->stride > 1 || sweep->is_transposed ||
        length.form || length.value < TGI_SHORTEST_TILED_LINE ||
        tgi_min(sweep->inputs, sweep->outputs) < LEAST_LINE_CHANNELS)
        return 0;
    const int64_t m = TGI_LINE_POINTS + 1 - across->taps;
    const int64_t tiles = tgi_line_tiles(length.value, m, tgi_min(across->dilation, length.value));
    return tiles >= LEAST_LINE_TILES && tiles * 8 <= length.value * across->taps ? (int)m : 0;
}

/* It looks only at what is known of one image, so that the batch changes no bit. */
static int choose_tile(const tgi_sweep *sweep, const tg_dim *size) {
    if (tgi_is_line(sweep))
        return choose_line_tile(sweep, size[1]);
    for (int i = 0; i < 2; i++)
        if (sweep->axes[i].taps != 3 || sweep->axes[i].stride != 1 || sweep->axes[i].dilation != 1)
            return 0;
    if (tgi_min(sweep->inputs, sweep->outputs) < TGI_LEAST_WINOGRAD_CHANNELS)
        return 0;
    if (size[0].form || size[1].form)
        return sweep->inputs * sweep->outputs > WIDE_LAYER ? 2 : 4;
    if (tgi_ceil_div(size[0].value, 4) * tgi_ceil_div(size[1].value, 4) >= LEAST_LARGE_TILES &&
        tgi_min(size[0].value, size[1].value) > 2)
        return 4;
    return size[0].value / 2 * (size[1].value / 2) >= LEAST_SMALL_TILES ? 2 : 0;
}

static bool prepare(const tgi_preparation *preparation, tgi_step *step, tg_error *err) {
    const tgi_window_kind kind = tgi_window_kind_of(step->op);
    prepared *state = step->prepared = tgi_pool_alloc(preparation->pool, 1, sizeof *state, err);
    if (!state || kind > TGI_CONVOLUTION_TRANSPOSED ||
        step->attrs[TGI_WINDOW_GROUPS].dims.dims[0].form)
        return state;
    const tgi_value *weight = step->operands[1];
    int64_t shape[4];
    for (int axis = 0; axis < 4; axis++) {
        shape[axis] = weight->shape.dims[axis].value;
        if (weight->shape.dims[axis].form || !shape[axis])
            return true;
    }
    holding job = {start_sweep(preparation->device, kind, step->attrs, shape), weight->constant};
    tgi_sweep *sweep = &job.sweep;
    if (preparation->precision != TG_PRECISION_EXACT)
        state->tile = sweep->tile = choose_tile(sweep, step->results[0]->shape.dims + 1);
    if (sweep->tile)
        step->kernel_name = tgi_is_line(sweep) ? "winograd line"
                            : sweep->tile == 2 ? "winograd 2x2"
                                               : "winograd 4x4";
    else
        step->kernel_name = sweep->is_depthwise ? "depthwise" : "gemm on patches";
    if (!job.weight)
        return true;
    /* A transposed convolution's phases also depend on these, which MAX_PHASES keeps small. */
    uint64_t variant = (uint64_t)step->attrs[TGI_WINDOW_GROUPS].dims.dims[0].value;
    for (int i = 0; i < 2; i++) {
        const tgi_sweep_axis *axis = &sweep->axes[i];
        const int64_t phasing = axis->stride * axis->stride + axis->dilation % axis->stride;
        variant = variant << 13 | (sweep->is_transposed ? (uint64_t)phasing : 0);
    }
    /* Winograd's filters are rounded as their tier rounds. */
    variant = variant << 8 | (sweep->tile ? (uint64_t)sweep->tile << 4 | sweep->cpu->tier : 0);
    job.type = &filter_types[sweep->tile || sweep->is_transposed];
    state->held =
        (held_filters *)tgi_tensor_form(&job.weight, 1, job.type, variant, make_filters, &job, err);
    step->packed_operands = 1 << 1;
    return state->held;
}

static void release(tgi_step *step) {
    tgi_source_release((tgi_source *)((prepared *)step->prepared)->held);
}

/* Running. */

static void describe_views(const tgi_call *call, int own_operands, tgi_sweep *sweep) {
    sweep->formula = call->step->formula ? call->step->formula : &tgi_gemm_copy;
    sweep->views[0] = call->results[0];
    sweep->views[1] = call->operands[own_operands - 1];
    sweep->is_flat = true;
    for (int i = 0; i < sweep->formula->input_count; i++) {
        const tg_view *view = sweep->views[i] =
            i ? call->operands[own_operands + i - 1] : call->results[0];
        const int64_t row = view->shape[2] * view->strides[2];
        sweep->is_flat &= (view->shape[1] == 1 || view->strides[1] == row) &&
                          (view->shape[0] == 1 || view->strides[0] == view->shape[1] * row);
    }
}

/* Returns the bytes before the workspaces: for filters to arrange, or a gradient's parts. */
static size_t describe(const tgi_call *call, tgi_sweep *sweep) {
    const prepared *state = call->step->prepared;
    const tgi_window_kind kind = tgi_window_kind_of(call->step->op);
    const bool is_of_weight = kind == TGI_CONVOLUTION_WEIGHT_GRADIENT;
    const bool has_filters = kind <= TGI_CONVOLUTION_TRANSPOSED;
    const tg_view *x = call->operands[0], *result = call->results[0];
    const tg_view *y = has_filters || kind == TGI_MAX_POOL ? result : call->operands[1];
    const int64_t *shape = has_filters ? call->operands[1]->shape : result->shape;
    *sweep = start_sweep(call->device, kind, call->attrs, shape);
    sweep->tile = state->tile;
    sweep->x = x->data;
    sweep->batch = x->shape[0];
    sweep->channels = x->shape[3];
    for (int i = 0; i < 2; i++) {
        sweep->axes[i].length = x->shape[1 + i];
        sweep->axes[i].places = y->shape[1 + i];
    }
    describe_views(call, kind == TGI_MAX_POOL ? 1 : 2, sweep);

    /* Symbolic channels may change the method, and the scratch must not shrink with that. */
    const bool is_settled = kind >= TGI_MAX_POOL || state->held;
    size_t size = sweep->is_depthwise || !is_settled ? tgi_depthwise_workspace_size(sweep) : 0;
    if (is_of_weight)
        size += tgi_patches_gradient_workspace_size(sweep);
    else if (!sweep->is_depthwise || !is_settled)
        size += tgi_patches_workspace_size(sweep) +
                (state->held ? 0 : tgi_filters_workspace_size(sweep));
    sweep->workspace_size = tgi_round_up((int64_t)size, TGI_ALIGNMENT);
    if (is_of_weight)
        return tgi_patches_parts_size(sweep);
    return has_filters && !state->held ? (size_t)tgi_filters_size(sweep) * sizeof(float) : 0;
}

static size_t scratch_size(const tgi_call *call) {
    tgi_sweep sweep;
    const size_t shared = describe(call, &sweep);
    return shared + (size_t)sweep.workspace_size * (size_t)tgi_threads_count(call->device->threads);
}

static void convolve(const tgi_call *call, const tgi_sweep *whole) {
    const held_filters *held = ((const prepared *)call->step->prepared)->held;
    const float *filters = held ? held->values : call->scratch;
    if (!held)
        arrange_phases(whole, call->operands[1], call->scratch);
    tgi_sweep phase;
    for (int64_t i = 0; phase_at(whole, i, &phase); i++, filters += tgi_filters_size(&phase)) {
        phase.filters = filters;
        if (tgi_place_count(&phase))
            (phase.is_depthwise ? tgi_depthwise_slide : tgi_patches_convolve)(&phase);
    }
}

static bool run(const tgi_call *call, tg_error *err) {
    (void)err;
    tgi_sweep sweep;
    const size_t shared = describe(call, &sweep);
    sweep.workspaces = (char *)call->scratch + shared;
    sweep.has_finish = tgi_view_count(call->results[0]) && tgi_match_finish(&sweep);
    const tgi_window_kind kind = tgi_window_kind_of(call->step->op);
    if (kind <= TGI_CONVOLUTION_TRANSPOSED)
        convolve(call, &sweep);
    else if (kind == TGI_CONVOLUTION_WEIGHT_GRADIENT && sweep.is_depthwise)
        tgi_depthwise_weight_gradient(&sweep);
    else if (kind == TGI_CONVOLUTION_WEIGHT_GRADIENT)
        tgi_patches_weight_gradient(&sweep, call->scratch);
    else
        (kind == TGI_MAX_POOL ? tgi_depthwise_slide : tgi_depthwise_pool_gradient)(&sweep);
    return true;
}

static const tgi_kernel kernel = {.name = "window",
                                  .operand_layout = TGI_DENSE,
                                  .result_layout = TGI_DENSE,
                                  .prepare = prepare,
                                  .release = release,
                                  .scratch_size = scratch_size,
                                  .run = run};

const tgi_kernel *tgi_window_choose(const tg_op *op, const tg_attr *attrs,
                                    const tg_fact *const *inputs) {
    const tgi_window_kind kind = tgi_window_kind_of(op);
    if (kind == TGI_WINDOW_KIND_COUNT || inputs[0]->dtype != TG_F32)
        return NULL;
    if (op != &tgi_channels_last_ops[kind] && tgi_planes_suit(kind, attrs, inputs))
        return &tgi_planes_kernel;
    const tg_dim *strides = attrs[TGI_WINDOW_STRIDE].dims.dims;
    return kind != TGI_CONVOLUTION_TRANSPOSED ||
                   tgi_max(strides[0].value, strides[1].value) <= MAX_PHASES
               ? &kernel
               : NULL;
}
