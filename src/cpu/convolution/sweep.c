#include "cpu/convolution/sweep.h"

enum { SHARED_PRODUCTS = 200000 }; /* fewer are done before other threads could help */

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

bool tgi_sweep_phase(const tgi_sweep *whole, int64_t index, tgi_sweep *phase) {
    *phase = *whole;
    if (!whole->is_transposed)
        return !index;
    take_phase(&phase->axes[0], index / whole->axes[1].stride);
    take_phase(&phase->axes[1], index % whole->axes[1].stride);
    phase->is_flat &= whole->axes[0].stride * whole->axes[1].stride == 1;
    return index < whole->axes[0].stride * whole->axes[1].stride;
}
