/* Convolution as matrix products, on the GEMM's tiles. A row is the patch of x at one place. */
#ifndef TGI_CPU_CONVOLUTION_PATCHES_H
#define TGI_CPU_CONVOLUTION_PATCHES_H

#include "cpu/convolution/sweep.h"

enum { TGI_STRIP = TGI_BLOCK_PANELS * TGI_PANEL };

/* An odd number of cache lines, which keeps rows out of each other's sets. */
static inline int64_t tgi_padded_floats(int64_t floats) {
    enum { LINE = TGI_ALIGNMENT / sizeof(float) };
    return tgi_round_up(floats, LINE) | LINE;
}

/* Moves on to the next of `width` columns, `height` rows and any number of images. */
typedef struct tgi_cursor {
    int64_t image, row, column;
} tgi_cursor;

static inline tgi_cursor tgi_cursor_at(int64_t index, int64_t height, int64_t width) {
    return (tgi_cursor){index / width / height, index / width % height, index % width};
}

static inline void tgi_cursor_advance(tgi_cursor *at, int64_t height, int64_t width) {
    if (++at->column < width)
        return;
    at->column = 0;
    if (++at->row == height)
        *at = (tgi_cursor){at->image + 1};
}

/* Of f32 rows, with sums that are a strip wide. The caller completes it. */
tgi_gemm_block tgi_plain_block(const void *x, int64_t x_stride, int64_t rows, int64_t depth);
/* Any depth and number of panels will do. With `ahead` set, that follows the last of the weights.
 * With `ahead_bytes`, so much of x is prefetched instead. */
void tgi_sweep_multiply(const tgi_sweep *sweep, tgi_gemm_block block);
/* `outside` stands for the padding. */
const float *tgi_pixel_at(const tgi_sweep *sweep, int64_t image, int64_t row, int64_t column,
                          const float *outside);
/* Of `count` places from `first`, counted through the batch. */
void tgi_gather_patches(const tgi_sweep *sweep, int64_t first, int64_t count, float *to,
                        int64_t stride);

#endif
