/* The transpose of a constant matrix, which belongs to its storage and so serves every plan. */
#ifndef TGI_COMPILE_TRANSPOSED_H
#define TGI_COMPILE_TRANSPOSED_H

#include "tensor/tensor.h"

/*
 * The transpose of `matrix` in `dtype`, which lives as long as `matrix` does. In the matrix's own
 * dtype it takes the place of its bytes.
 */
const tg_tensor *tgi_transposed(const tg_tensor *matrix, tg_dtype dtype, tg_error *err);

/* As `tgi_tensor_read_bytes`, from the transpose of a matrix. It reads a little of every row. */
bool tgi_read_transposed(const tg_tensor *tensor, uint64_t offset, void *to, size_t size,
                         tg_error *err);

#endif
