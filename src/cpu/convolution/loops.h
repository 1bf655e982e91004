/* What each tier gives convolution besides the GEMM's tiles. Vectors lie along the channels. */
#ifndef TGI_CPU_CONVOLUTION_LOOPS_H
#define TGI_CPU_CONVOLUTION_LOOPS_H

#include "cpu/gemm/kernels.h"

#include <math.h>

/*
 * Winograd's F(m x m, 3 x 3), for m of 2 or 4, makes a tile of m x m from (m + 2)^2 products. Along
 * a line, F(m, 7 - m) makes m places from 6 products, at the points of the larger tile.
 */
enum { TGI_LINE_POINTS = 6, TGI_MAX_WINOGRAD_POINTS = 36, TGI_LEAST_WINOGRAD_CHANNELS = 16 };

/*
 * The epilogues that networks mostly have, in one pass: y = sum + bias + residual, and then
 * clamp(y * scale + shift), or y times that if it `gates`.
 */
typedef struct tgi_finish {
    const float *bias; /* optional, of the first channel */
    float scale, shift, low, high;
    bool gates;
} tgi_finish;

#define TGI_PLAIN_FINISH ((tgi_finish){NULL, 1, -0.0F, -INFINITY, INFINITY})

/* Adjacent places in a row of y, whose windows have the same taps within x. Strides count floats.
 */
typedef struct tgi_slide {
    int64_t places, channels, taps[2];
    const float *x;
    int64_t place_stride, tap_strides[2];
    const float *weights; /* NULL for a maximum */
    int64_t panel_stride, weight_strides[2];
    float *y;
    int64_t y_stride;
    const tgi_finish *finish; /* optional */
    /* If set, y is read instead, and added to this, which is like x, at each window's maximum. */
    float *gradient;
} tgi_slide;

/* A whole row of y, for dense windows of 3 x 3 that are one or two columns apart. */
typedef struct tgi_small_slide {
    const float *rows[3]; /* of x; NULL in the padding */
    int64_t length, channels, places, stride, padding;
    const float *weights;
    float *y;
    const tgi_finish *finish;
} tgi_small_slide;

typedef struct tgi_window_loops {
    /* From the pixels that a tile reads, row by row, to its points. */
    void (*to_points)(int m, const float *const *pixels, int64_t channels, float *points,
                      int64_t point_stride);
    /* From points to the tile's pixels. `channels` are half panels, and also a pixel's stride. */
    void (*from_points)(int m, const float *points, int64_t point_stride, int64_t channels,
                        float *pixels, int64_t row_stride);
    /* Likewise along a line, whose places are `stride` apart. */
    void (*line_to_points)(const float *const *pixels, int64_t channels, float *points,
                           int64_t point_stride);
    void (*line_from_points)(int m, const float *points, int64_t point_stride, int64_t channels,
                             float *pixels, int64_t stride);
    /* Writes y: each channel's sum of products, or its maximum. */
    void (*slide)(const tgi_slide *slide);
    /* Tiles have a step of 1, and `residual` may have no data. */
    void (*finish)(const tgi_finish *how, tgi_tile sums, tgi_tile residual, tgi_tile result,
                   int64_t places, int64_t channels);
    /* NULL where registers are too few or narrow. */
    void (*slide_small)(const tgi_small_slide *slide);
} tgi_window_loops;

extern const tgi_window_loops tgi_window_loops_portable, tgi_window_loops_neon,
    tgi_window_loops_avx2, tgi_window_loops_avx512;

const tgi_window_loops *tgi_window_loops_of(const tgi_cpu *cpu);

#endif
