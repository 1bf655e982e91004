/* What the files of this folder share. */
#ifndef TGI_CPU_CONVOLUTION_SWEEP_H
#define TGI_CPU_CONVOLUTION_SWEEP_H

#include "cpu/convolution/convolution.h"
#include "cpu/convolution/loops.h"
#include "cpu/gemm/driver.h"

/* How a window moves along one spatial axis, in the terms of ops/convolution.h. */
typedef struct tgi_sweep_axis {
    int64_t length; /* of x */
    int64_t places, taps, stride, dilation, padding;
    int64_t origin, spacing;     /* place i is element origin + i * spacing of the result */
    int64_t first_tap, tap_step; /* likewise, in the plain weight */
} tgi_sweep_axis;

/*
 * A plain convolution, or a pooling. A transposed convolution is several: one for each phase of its
 * strides, with the taps that meet that phase.
 */
typedef struct tgi_sweep {
    const tgi_cpu *cpu;
    const tgi_window_loops *loops;
    tgi_sweep_axis axes[2];
    int64_t batch, groups;
    int64_t inputs, outputs; /* of a group */
    int64_t channels;        /* of a pixel of x */
    bool is_transposed;
    bool is_depthwise; /* it then counts as one group with one input */
    int tile;          /* Winograd's m, or 0 */
    const float *x;
    /*
     * Panels as in gemm/layout.h, of each group in turn. A panel has a line for each tap and input,
     * or for each of Winograd's points and input. NULL for a pooling.
     */
    const float *filters;
    const tgi_formula *formula;
    const tg_view *views[TGI_MAX_FORMULA_INPUTS]; /* the result, then the formula's other inputs */
    bool is_flat; /* in each of those, all places are one stride apart */
    /* If the formula has this form. `residual` is then its index among the views, or 0. */
    bool has_finish;
    tgi_finish finish;
    int residual;
    char *workspaces;
    int64_t workspace_size;
} tgi_sweep;

/* How many places, from `place` on, have windows that lie wholly within x. */
static inline int64_t tgi_places_inside(const tgi_sweep_axis *axis, int64_t place) {
    const int64_t start = place * axis->stride - axis->padding;
    const int64_t room = axis->length - 1 - start - (axis->taps - 1) * axis->dilation;
    return start >= 0 && room >= 0 ? tgi_min(room / axis->stride + 1, axis->places - place) : 0;
}

static inline int64_t tgi_place_count(const tgi_sweep *sweep) {
    return sweep->batch * sweep->axes[0].places * sweep->axes[1].places;
}

static inline int64_t tgi_tap_count(const tgi_sweep *sweep) {
    return sweep->axes[0].taps * sweep->axes[1].taps;
}

/* Whether Winograd's tiles, if there are any, lie along the width alone. */
static inline bool tgi_is_line(const tgi_sweep *sweep) {
    return sweep->axes[0].taps == 1;
}

static inline int64_t tgi_point_count(const tgi_sweep *sweep) {
    if (!sweep->tile)
        return 1;
    return tgi_is_line(sweep) ? TGI_LINE_POINTS : (int64_t)(sweep->tile + 2) * (sweep->tile + 2);
}

/* The tiles of a dilated line interleave: `dilation` of them make a run of adjacent places. */
static inline int64_t tgi_line_tiles(int64_t places, int64_t m, int64_t dilation) {
    return tgi_ceil_div(places, m * dilation) * dilation;
}

/* In floats. */
static inline int64_t tgi_filter_panel_size(const tgi_sweep *sweep) {
    return (sweep->tile ? tgi_point_count(sweep) : tgi_tap_count(sweep)) * sweep->inputs *
           TGI_PANEL;
}

/* sweep.c */

/* All but its length and places. `weight` is a shape, or NULL for a pooling. */
tgi_sweep_axis tgi_axis_of(const tg_attr *attrs, int axis, const int64_t *weight);

/* False past the last. Their filters lie one after another. */
bool tgi_sweep_phase(const tgi_sweep *whole, int64_t index, tgi_sweep *phase);

/* An operation of a window that keeps the channels apart takes as long as so many products. */
enum { TGI_SLIDING_COST = 4 };
/* Runs tasks on the device's threads, if `products` multiplications are worth sharing. */
void tgi_window_share(const tgi_cpu *cpu, double products, int64_t count, tgi_task *task,
                      const void *context);
/* The part of `view` from a place, counted through the batch, and a channel on. */
tgi_tile tgi_sweep_tile(const tgi_sweep *sweep, const tg_view *view, int64_t place,
                        int64_t channel);
/* Takes `sums [places, channels]` through the formula to the result. */
void tgi_sweep_finish(const tgi_sweep *sweep, tgi_tile sums, int64_t place, int64_t places,
                      int64_t channel, int64_t channels);

/* epilogues.c */

/* Whether the formula, on these views, is a `tgi_finish`. It then sets that and the residual. */
bool tgi_match_finish(tgi_sweep *sweep);

/* filters.c */

/* In floats. */
int64_t tgi_filters_size(const tgi_sweep *sweep);
size_t tgi_filters_workspace_size(const tgi_sweep *sweep);
/* Of all phases. */
void tgi_filters_arrange(const tgi_sweep *whole, const tg_view *weight, float *filters);

/* held_filters.c */

typedef struct tgi_held_filters {
    tgi_source source;
    int64_t outputs, inputs, taps; /* as in the sweep */
    _Alignas(TGI_ALIGNMENT) float values[];
} tgi_held_filters;

/* Release its source. */
tgi_held_filters *tgi_filters_hold(const tgi_sweep *sweep, const tg_tensor *weight, tg_error *err);

/* forward.c and weight_gradient.c */

size_t tgi_patches_workspace_size(const tgi_sweep *sweep);
void tgi_patches_convolve(const tgi_sweep *sweep);
size_t tgi_patches_gradient_workspace_size(const tgi_sweep *sweep);
size_t tgi_patches_parts_size(const tgi_sweep *sweep);
/* Both weight gradients take y in `views[1]`. */
void tgi_patches_weight_gradient(const tgi_sweep *sweep, float *parts);

/* planes.c */

/* For a node whose channels are not last, as `choose` sees it. */
bool tgi_planes_suit(tgi_window_kind kind, const tg_attr *attrs, const tg_fact *const *inputs);
extern const tgi_kernel tgi_planes_kernel;

/* depthwise.c */

size_t tgi_depthwise_workspace_size(const tgi_sweep *sweep);
/* A depthwise convolution, or a pooling. */
void tgi_depthwise_slide(const tgi_sweep *sweep);
void tgi_depthwise_weight_gradient(const tgi_sweep *sweep);
/* It takes the cotangent in `views[1]`. */
void tgi_depthwise_pool_gradient(const tgi_sweep *sweep);

#endif
