#include "cpu/gemm/lines.h"

static const tgi_weight_format f32_format = {.dtype = TG_F32};

void tgi_multiply_lines(const tgi_gemm_method *method, const tgi_tile *x, int64_t rows,
                        int64_t depth, const tgi_lines *lines, const tgi_tile *sums, bool adds) {
    /* A block adds to its sums unless it is the first, so this poses as the one from k = 1. */
    const int64_t step = x->step * (method->round ? 2 : 4);
    const tgi_gemm_block block = {.x = (const char *)x->data - adds * step,
                                  .x_stride = x->row_stride * (method->round ? 2 : 4),
                                  .x_step = step,
                                  .rows = rows,
                                  .first = adds,
                                  .depth = depth,
                                  .format = f32_format,
                                  .weights = lines->data,
                                  .panels = lines->panels,
                                  .panel_stride = lines->panel_stride,
                                  .line_stride = lines->line_stride,
                                  .sums = sums->data,
                                  .sums_stride = sums->row_stride,
                                  .ahead = x->data,
                                  .upcoming_count =
                                      !!lines->upcoming[0].data + !!lines->upcoming[1].data,
                                  .upcoming = {lines->upcoming[0], lines->upcoming[1]}};
    method->multiply_expanded(&block);
}

void tgi_pack_transposed(const tgi_cpu *cpu, const float *from, int64_t stride, int64_t rows,
                         int64_t depth, const tgi_lines *lines) {
    for (int64_t row = 0; row < rows; row += TGI_PANEL)
        cpu->gemm->pack(&f32_format, &(tgi_tile){(float *)from + row * stride, stride, 1},
                        tgi_min(TGI_PANEL, rows - row), depth,
                        (char *)lines->data + row / TGI_PANEL * lines->panel_stride);
}
