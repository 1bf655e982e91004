/* The kernel: it chooses a method, and turns a call into sweeps. */
#include "cpu/convolution/sweep.h"
#include "graph/dim.h"

enum {
    MAX_PHASES = 64, /* along one axis */
    /* With fewer tiles in an image, reading their larger filters costs more than they save. */
    LEAST_LARGE_TILES = 9,
    LEAST_SMALL_TILES = 6,
    /* If the image's size is unknown, layers that are wider than this are taken to get small ones.
     */
    WIDE_LAYER = 256 * 256,
    LEAST_LINE_CHANNELS = 64,
    LEAST_LINE_TILES = 4,
};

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

typedef struct prepared {
    int tile;
    tgi_held_filters *held; /* NULL to arrange the weight in each run */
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
    tgi_sweep sweep = start_sweep(preparation->device, kind, step->attrs, shape);
    if (preparation->precision != TG_PRECISION_EXACT)
        state->tile = sweep.tile = choose_tile(&sweep, step->results[0]->shape.dims + 1);
    if (sweep.tile)
        step->kernel_name = tgi_is_line(&sweep) ? "winograd line"
                            : sweep.tile == 2   ? "winograd 2x2"
                                                : "winograd 4x4";
    else
        step->kernel_name = sweep.is_depthwise ? "depthwise" : "gemm on patches";
    if (!weight->constant)
        return true;
    state->held = tgi_filters_hold(&sweep, weight->constant, err);
    step->packed_operands = 1 << 1;
    return state->held;
}

static void release(tgi_step *step) {
    tgi_source_release((tgi_source *)((prepared *)step->prepared)->held);
}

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
    const tgi_held_filters *held = ((const prepared *)call->step->prepared)->held;
    const float *filters = held ? held->values : call->scratch;
    if (!held)
        tgi_filters_arrange(whole, call->operands[1], call->scratch);
    tgi_sweep phase;
    for (int64_t i = 0; tgi_sweep_phase(whole, i, &phase);
         i++, filters += tgi_filters_size(&phase)) {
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
