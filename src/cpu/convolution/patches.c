#include "cpu/convolution/patches.h"
#include "cpu/kernels.h"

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
            if (block.ahead_bytes) {
                part.ahead = block.x + TGI_ROW_MULTIPLE * block.x_stride;
                part.ahead_bytes = block.ahead_bytes;
                part.ahead_stride = 0;
            }
            part.upcoming_count = is_last && !panel ? block.upcoming_count : 0;
            method->multiply(&part);
            part.weights = next;
            part.first += part.depth;
        } while (part.first < end);
    }
}

const float *tgi_pixel_at(const tgi_sweep *sweep, int64_t image, int64_t row, int64_t column,
                          const float *outside) {
    const int64_t height = sweep->axes[0].length, width = sweep->axes[1].length;
    if (row < 0 || row >= height || column < 0 || column >= width)
        return outside;
    return sweep->x + ((image * height + row) * width + column) * sweep->channels;
}

/* Places in one row of y, from `at` on, whose windows have the same taps within x. */
static void gather_run(const tgi_sweep *sweep, const tgi_cursor *at, int64_t places, tgi_tile to) {
    const tgi_sweep_axis *down = &sweep->axes[0], *across = &sweep->axes[1];
    const bool is_dense = across->dilation == 1 && sweep->channels == sweep->inputs;
    for (int64_t i = 0; i < down->taps; i++) {
        const int64_t row = at->row * down->stride + i * down->dilation - down->padding;
        for (int64_t tap = 0, taps = 1; tap < across->taps; tap += taps) {
            const int64_t column =
                at->column * across->stride + tap * across->dilation - across->padding;
            /* Adjacent taps go together, as far as the next edge of x. */
            const int64_t reach = column < 0                ? -column
                                  : column < across->length ? across->length - column
                                                            : across->taps;
            taps = is_dense ? tgi_min(reach, across->taps - tap) : 1;
            const int64_t count = taps * sweep->inputs;
            float *from = (float *)tgi_pixel_at(sweep, at->image, row, column, NULL);
            float zero = 0;
            const tgi_tile source =
                from ? (tgi_tile){from, across->stride * sweep->channels, 1} : (tgi_tile){&zero};
            if (places > 1)
                sweep->cpu->vector->copy(&to, &source, sizeof zero, places, count);
            else if (from)
                memmove(to.data, from, (size_t)count * sizeof zero);
            else
                memset(to.data, 0, (size_t)count * sizeof zero);
            to.data = (float *)to.data + count;
        }
    }
}

void tgi_gather_patches(const tgi_sweep *sweep, int64_t first, int64_t count, float *to,
                        int64_t stride) {
    const tgi_sweep_axis *across = &sweep->axes[1];
    tgi_cursor at = tgi_cursor_at(first, sweep->axes[0].places, across->places);
    for (int64_t run = 0; count > 0; count -= run, to += run * stride) {
        run = tgi_max(tgi_min(tgi_places_inside(across, at.column), count), 1);
        gather_run(sweep, &at, run, (tgi_tile){to, stride, 1});
        at.column += run - 1;
        tgi_cursor_advance(&at, sweep->axes[0].places, across->places);
    }
}
