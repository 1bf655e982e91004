/* Products for kernels that keep their own operands in cache, and share out their own work. */
#ifndef TGI_CPU_GEMM_LINES_H
#define TGI_CPU_GEMM_LINES_H

#include "cpu/gemm/kernels.h"

/* A matrix [depth, 32 * panels] of f32, or of bf16 pairs. Strides are in bytes. */
typedef struct tgi_lines {
    const void *data;
    int64_t panels;
    int64_t panel_stride, line_stride;
    /* Rows of f32 with the shape of the sums, to prefetch meanwhile. Those without data are not. */
    tgi_tile upcoming[TGI_MAX_UPCOMING];
} tgi_lines;

/* Writes or `adds` x [rows, depth] times `lines` to `sums`, on the calling thread. */
void tgi_multiply_lines(const tgi_gemm_method *method, const tgi_tile *x, int64_t rows,
                        int64_t depth, const tgi_lines *lines, const tgi_tile *sums, bool adds);

/* Packs the transpose of f32 `from` [rows, depth] as `lines`, whose panels must hold `rows`. */
void tgi_pack_transposed(const tgi_cpu *cpu, const float *from, int64_t stride, int64_t rows,
                         int64_t depth, const tgi_lines *lines);

#endif
