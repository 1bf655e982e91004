/* The sliding windows of convolution and pooling, over x [batch, channels, spatial axes...]. */
#ifndef TGI_ONNX_WINDOW_H
#define TGI_ONNX_WINDOW_H

#include "onnx/operator.h"

enum { TGI_ONNX_MAX_SPATIAL = 3 };

/* Place i of y and tap a meet element i * stride + a * dilation - before of x. */
typedef struct tgi_onnx_slide {
    tg_dim size, places; /* of x and of y */
    tg_dim taps, stride, dilation, before, after;
} tgi_onnx_slide;

typedef struct tgi_onnx_window {
    const tgi_onnx_call *call;
    int count;
    tgi_onnx_slide axes[TGI_ONNX_MAX_SPATIAL];
} tgi_onnx_window;

/*
 * Reads the attributes. `image` is the shape of x, or of y if `is_transposed`, and the other one's
 * sizes follow. `taps` is NULL where only kernel_shape gives them. False if the trace has failed.
 */
bool tgi_onnx_window_read(tgi_onnx_window *window, const tgi_onnx_call *call, const tg_shape *image,
                          const tg_dim *taps, bool is_transposed);

/* `shape`, with the sizes of x or of y from its third axis on. */
tg_shape tgi_onnx_window_shape(const tgi_onnx_window *window, tg_shape shape, bool of_y);

/* [taps, places]: the element of x that each meets, which may lie outside it. */
tg_var tgi_onnx_slide_elements(tg_trace *trace, const tgi_onnx_slide *slide);
/* Likewise for all axes, flattened. All that is outside x is the one element after it. */
tg_var tgi_onnx_window_elements(const tgi_onnx_window *window);

/* A node of ops/convolution.h that makes y or x. `last` is its groups or its taps. */
tg_var tgi_onnx_slide_node(const tg_op *op, const tgi_onnx_slide *pair, tg_shape last, tg_var x,
                           tg_var weight);
/* The last two axes. A length gets the height 1. */
void tgi_onnx_window_pair(const tgi_onnx_window *window, tgi_onnx_slide *pair);

/* Conv, in the dtype of `x`, which is f32 or f64. */
tg_var tgi_onnx_convolve(const tgi_onnx_call *call, tg_var x, tg_var weight);
/* A vector of one value for each channel of `x`, as it broadcasts to `x`. A scalar stays. */
tg_var tgi_onnx_per_channel(tg_var values, tg_var x);

#endif
