/*
 * Convolution and pooling, with PyTorch's layouts and rules. `x` is [batch, channels, length] or
 * [batch, channels, height, width], and a result has its dtype. An option with two values has one
 * for each spatial axis, so a length reads only the first.
 */
#ifndef TGRAPH_CONVOLUTION_H
#define TGRAPH_CONVOLUTION_H

#include "init.h"
#include "ops.h"

TG_BEGIN_DECLS

typedef struct tg_convolution_options {
    int64_t stride[2];   /**< default 1 */
    int64_t padding[2];  /**< zeros at both ends */
    int64_t dilation[2]; /**< default 1 */
    int64_t groups;      /**< default 1 */
    /** In place of `padding`, as much as keeps the size, with any odd one last. Strides are 1. */
    bool same_size;
    /** The transpose of the convolution with these options, by [inputs, outputs / groups, ...]. */
    bool transposed;
    int64_t output_padding[2]; /**< lengthens the result of a transposed one */
    void *reserved[4];
} tg_convolution_options;

/** Slides `weight [outputs, inputs / groups, window...]` over `x`, without flipping it. */
TG_API tg_var tg_convolve(tg_var x, tg_var weight, const tg_convolution_options *options);

/** The layer: `tg_convolve` by the `weight` at `path`, plus `bias [outputs]` if there is one. */
TG_API tg_var tg_convolution(tg_var x, const tg_tree *model, const char *path,
                             const tg_convolution_options *options);

/**
 * Makes that layer's subtree, as the initialisers of init.h do. `window` is such as TG_SHAPE(3, 3).
 * Of `convolution`, only `groups` and `transposed` count.
 */
TG_API tg_tree *tg_convolution_init(tg_arena *arena, uint64_t *seed, int64_t inputs,
                                    int64_t outputs, tg_shape window,
                                    const tg_convolution_options *convolution,
                                    const tg_init_options *options, tg_error *err);

typedef struct tg_pool_options {
    int64_t window[2];    /**< required */
    int64_t stride[2];    /**< default: the window */
    int64_t padding[2];   /**< at both ends; at most half the window */
    int64_t dilation[2];  /**< default 1; only for the maximum */
    bool round_up;        /**< a last window may hang over the end: PyTorch's `ceil_mode` */
    bool exclude_padding; /**< an average does not count the padding */
    void *reserved[4];
} tg_pool_options;

/** Padding is never the maximum. The gradient goes to the first of equal maxima. */
TG_API tg_var tg_max_pool(tg_var x, const tg_pool_options *options);
/** The average of a whole image is `tg_mean(x, TG_AXES(2, 3))`. */
TG_API tg_var tg_average_pool(tg_var x, const tg_pool_options *options);

TG_END_DECLS
#endif
