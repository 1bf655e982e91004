#include "cpu/convolution/patches.h"

tgi_gemm_block tgi_plain_block(const void *x, int64_t x_stride, int64_t rows, int64_t depth) {
    return (tgi_gemm_block){.x = x,
                            .x_stride = x_stride * 4,
                            .x_step = 4,
                            .rows = rows,
                            .depth = depth,
                            .line_stride = TGI_LINE,
                            .sums_stride = TGI_STRIP};
}

void tgi_sweep_multiply(const tgi_sweep *sweep, tgi_gemm_block block) {
    const tgi_gemm_method *method = sweep->cpu->gemm->f32;
    const int64_t end = block.first + block.depth;
    const int64_t depth = tgi_ceil_div(block.depth, block.depth / (method->depth + 1) + 1);
    block.format.dtype = TG_F32;
    block.ahead_stride = block.panel_stride;
    for (int64_t panel = 0; panel < block.panels; panel += method->panels) {
        tgi_gemm_block part = block;
        part.panels = tgi_min(method->panels, block.panels - panel);
        part.idle_columns = panel + part.panels < block.panels ? 0 : block.idle_columns;
        part.sums += panel * TGI_PANEL;
        part.weights += panel * block.panel_stride;
        do {
            part.depth = tgi_min(depth, end - part.first);
            const bool is_last = part.first + part.depth == end;
            const char *next = part.weights + part.depth * block.line_stride;
            part.ahead = is_last && block.ahead ? block.ahead + panel * block.panel_stride : next;
            part.ahead_bytes = block.ahead || !is_last ? depth * TGI_LINE : 0;
            part.upcoming_count = is_last && !panel ? block.upcoming_count : 0;
            method->multiply(&part);
            part.weights = next;
            part.first += part.depth;
        } while (part.first < end);
    }
}

/* Images of a few channels have such short runs that a call would cost more than the copy. */
static void copy_run(float *to, const float *from, size_t bytes) {
    typedef struct half {
        float values[8];
    } half;
    if (bytes < sizeof(half) || bytes > 2 * sizeof(half)) {
        memmove(to, from, bytes);
        return;
    }
    *(half *)to = *(const half *)from;
    ((half *)(to + bytes / sizeof *to))[-1] = ((const half *)(from + bytes / sizeof *to))[-1];
}

void tgi_gather_patches(const tgi_sweep *sweep, int64_t first, int64_t count, float *to,
                        int64_t stride) {
    const tgi_sweep_axis down = sweep->axes[0], across = sweep->axes[1];
    const int64_t inputs = sweep->inputs;
    const int64_t tap_stride = across.dilation * sweep->channels,
                  reach = (across.taps - 1) * across.dilation;
    tgi_cursor at = tgi_cursor_at(first, down.places, across.places);
    for (; count > 0; count--, to += stride, tgi_cursor_advance(&at, down.places, across.places)) {
        const int64_t left = at.column * across.stride - across.padding;
        const bool is_one_run = tap_stride == inputs && left >= 0 && left + reach < across.length;
        const int64_t run = is_one_run ? across.taps : 1;
        const size_t bytes = (size_t)(run * inputs) * sizeof *to;
        for (int64_t tap = 0; tap < across.taps; tap += run) {
            const int64_t column = left + tap * across.dilation;
            const bool is_inside = column >= 0 && column < across.length;
            int64_t row = at.row * down.stride - down.padding;
            int64_t offset =
                ((at.image * down.length + row) * across.length + column) * sweep->channels;
            float *next = to + tap * inputs;
            for (int64_t i = 0; i < down.taps; i++, row += down.dilation) {
                if (is_inside && (uint64_t)row < (uint64_t)down.length)
                    copy_run(next, sweep->x + offset, bytes);
                else
                    memset(next, 0, bytes);
                offset += down.dilation * across.length * sweep->channels;
                next += across.taps * inputs;
            }
        }
    }
}
