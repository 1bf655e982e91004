/* Copies of tensors in another dtype or kind of storage. */
#ifndef TGI_TREE_CONVERT_H
#define TGI_TREE_CONVERT_H

#include "tensor/tensor.h"

/*
 * A new tensor, for the caller to release. A constant copy of a tensor that is still in its file
 * holds no bytes either: it converts them as they are read.
 */
tg_tensor *tgi_tensor_converted(tgi_heap *heap, const tg_tensor *tensor, tg_dtype dtype,
                                bool is_mutable, tg_error *err);

/* Whether two tensors of one dtype and shape have the same bits. */
bool tgi_tensor_same_bits(const tg_tensor *a, const tg_tensor *b, tg_error *err);

#endif
