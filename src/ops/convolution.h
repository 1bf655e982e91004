/*
 * The nodes of convolution and pooling, in the terms of ops.h. They have two spatial axes, and wide
 * operands of one dtype; builders give a length the height 1.
 *
 * Three arrays take part: x [batch, inputs, height, width], the weight [outputs, inputs / groups,
 * window height, window width] and y [batch, outputs, height, width]. Along each spatial axis,
 * place i of y and tap a of the window meet place i * stride + a * dilation - padding of x. A place
 * outside x is padding. Each node makes one of the three from the others, and is told its spatial
 * size. So the sizes need not agree in any way, and padding at the far end is implied.
 *
 * Average pooling is a convolution with a group for each channel and a broadcast weight.
 */
#ifndef TGI_OPS_CONVOLUTION_H
#define TGI_OPS_CONVOLUTION_H

#include "ops/ops.h"

#include <tgraph/convolution.h>

/* The attributes of all five nodes. Each is dims, of height and width unless it says otherwise. */
enum {
    TGI_WINDOW_STRIDE,                   /* known, and 1 or more */
    TGI_WINDOW_DILATION,                 /* likewise */
    TGI_WINDOW_PADDING,                  /* before the first element; it may be negative */
    TGI_WINDOW_SIZE,                     /* of the result; for both pooling nodes, of y */
    TGI_WINDOW_GROUPS,                   /* of a convolution: one dim */
    TGI_WINDOW_TAPS = TGI_WINDOW_GROUPS, /* of pooling: the window's size */
    TGI_WINDOW_ATTR_COUNT
};

/* In a shorter line, or one with a stride, a place is touched only by what its own window meets. */
enum { TGI_SHORTEST_TILED_LINE = 8 };

extern const tg_attr_spec tgi_convolution_attrs[TGI_WINDOW_ATTR_COUNT];

/* x and the weight give y. */
extern const tg_op tgi_op_convolution;
/* y and the weight give x. It is also the gradient of a convolution's input. */
extern const tg_op tgi_op_convolution_transposed;
/* x and y give the weight. */
extern const tg_op tgi_op_convolution_weight_gradient;

/* x gives y. Padding is -infinity, and NaN wins. */
extern const tg_op tgi_op_max_pool;
/* x and a cotangent of y give x's: each goes to its window's first NaN, or else first maximum. */
extern const tg_op tgi_op_max_pool_gradient;

/* What convolution.c and pooling.c share. */

/* Checks the operands' ranks and dtypes, and the attributes but for the last one's rank. */
bool tgi_window_check(const tg_inference *inference, tg_error *err);
/* [batch, channels, taps, places]: what each tap meets at each place of y, or else `fill`. */
tg_var tgi_window_patches(tg_var x, const tg_attr *attrs, const tg_dim *taps, const tg_dim *places,
                          double fill);
/* Its transpose, from any shape with those elements, to an x of `shape`. */
tg_var tgi_window_sum_patches(tg_var patches, const tg_attr *attrs, const tg_dim *taps,
                              const tg_dim *places, const tg_shape *shape);

/* A builder's operand and options, with two spatial axes. */
typedef struct tgi_window {
    const char *op;
    const tg_fact *given; /* of the user's x, as is the rank */
    int rank;
    tg_var x; /* wide */
    tg_attr attrs[TGI_WINDOW_ATTR_COUNT];
} tgi_window;

/* Starts `window` from `x`, with the attributes before the size. False if the trace has failed. */
bool tgi_window_begin(tgi_window *window, const char *op, tg_var x, const int64_t *stride,
                      const int64_t *dilation, const int64_t *padding);
/* An option's values for both axes. `usual` stands for 0, and for the height of a length. */
tg_shape tgi_window_option(const tgi_window *window, const char *name, const int64_t *values,
                           int64_t usual);
/* Sets the size to the number of places that a window of `taps` has in the padded x. */
void tgi_window_count_places(tgi_window *window, const tg_dim *taps, bool round_up);
/* `y` in the user's rank and dtype. */
tg_var tgi_window_end(const tgi_window *window, tg_var y);

#endif
