/* A file's quantized matrices as affine weights, which are repacked when they are read. */
#ifndef TGI_ONNX_AFFINE_H
#define TGI_ONNX_AFFINE_H

#include "onnx/operator.h"

/* A stored tensor, seen as a matrix. One row stands for all the weight's rows. */
typedef struct tgi_onnx_table {
    const tg_tensor *tensor;
    int64_t rows, columns;
    bool is_transposed; /* the tensor holds it column by column */
    bool is_packed;     /* its columns are bytes of a little-endian stream of codes */
} tgi_onnx_table;

/* A weight [n, k] of (code - zero) * scale. Each `block` columns share a scale and a zero. */
typedef struct tgi_onnx_quantized {
    tgi_onnx_table codes, scales, zeros;
    int64_t k, block;
    int bits;
    int usual_zero; /* if `zeros` has no tensor */
} tgi_onnx_quantized;

/*
 * Binds the parts in the layer of the stored `codes`. The tables' sizes must agree with their
 * tensors and with each other. False if no affine format has groups that suit the matrix.
 */
bool tgi_onnx_affine(const tgi_onnx_call *call, tg_var codes, const tgi_onnx_quantized *matrix,
                     tg_weight *weight);

#endif
