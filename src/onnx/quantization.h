/* What the importer and the two families of quantized operators need of each other. */
#ifndef TGI_ONNX_QUANTIZATION_H
#define TGI_ONNX_QUANTIZATION_H

#include "onnx/operator.h"

/* The node that made `operand` as its first output, if it is the standard operator `op`. */
const tgi_onnx_call *tgi_onnx_made_by(const tgi_onnx_call *call, tg_var operand, const char *op);

/* Floats of `dtype`: integer `codes`, less their zero point if they have one. */
tg_var tgi_onnx_centred(tg_var codes, tg_var zero, tg_dtype dtype);

/*
 * Whether a DequantizeLinear made `matrix` of stored codes that can be `weight [n, k]`, which is
 * then bound. `matrix` is [k, n], unless it `is_transposed`.
 */
bool tgi_onnx_dequantized_weight(const tgi_onnx_call *call, tg_var matrix, bool is_transposed,
                                 tg_weight *weight);

/* Lowers a node that ends a pattern around a quantized weight. False for any other node. */
bool tgi_onnx_lower_quantized(const tgi_onnx_call *call);

#endif
