/* Reading an image between its elements. */
#ifndef TGI_ONNX_INTERPOLATION_H
#define TGI_ONNX_INTERPOLATION_H

#include "onnx/operator.h"

/* Each is also how far it reaches to either side. */
typedef enum tgi_onnx_filter { TGI_ONNX_NEAREST, TGI_ONNX_LINEAR, TGI_ONNX_CUBIC } tgi_onnx_filter;

/* The attribute "mode", by its older names too. */
tgi_onnx_filter tgi_onnx_filter_of(const tgi_onnx_call *call, const char *fallback);

/* The weight of an element that is `offset` away. `sharpness` is the a of Keys's cubic. */
tg_var tgi_onnx_filter_weight(tgi_onnx_filter filter, tg_var offset, double sharpness);

/* The i64 index, among `size`, that is nearest to a float that holds a whole number. */
tg_var tgi_onnx_clamped_index(tg_var place, tg_dim size);

static inline tg_var tgi_onnx_real_size(tg_trace *trace, tg_dim size, tg_dtype dtype) {
    return tg_cast(tg_dim_to_var(trace, size), dtype);
}

/* An interpolated value in the dtype of the image. */
static inline tg_var tgi_onnx_pixel(tg_var value, tg_dtype dtype) {
    return tg_cast(tg_dtype_is_float(dtype) ? value : tg_round(value), dtype);
}

#endif
