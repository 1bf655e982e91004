/* Matrix products by cuBLASLt. */
#ifndef TGI_GPU_CUDA_BLAS_H
#define TGI_GPU_CUDA_BLAS_H

#include "gpu/cuda/driver.h"

enum { TGI_BLAS_WORKSPACE = 8 << 20 };

/* Row-major matrices. Strides are in elements, and not negative. */
typedef struct tgi_blas_matrix {
    const void *data;
    int64_t row_stride, batch_stride;
    bool is_transposed; /* of `a` and `b`: its rows are the columns of the factor */
} tgi_blas_matrix;

/* `result [m, n]` = `a [m, k]` x `b [k, n]` + `addend`, for each of `batch`. No size is 0. */
typedef struct tgi_blas_product {
    tg_dtype dtype; /* of `a` and `b`; the other two are f32 */
    bool may_use_tf32;
    int64_t batch, m, n, k;
    tgi_blas_matrix a, b, result;
    tgi_blas_matrix addend; /* none if `data` is NULL */
    void *workspace;        /* TGI_BLAS_WORKSPACE bytes, aligned to 256 */
} tgi_blas_product;

/* Loads cuBLASLt, which is large, on first use. False if it cannot be had. For `prepare`. */
bool tgi_blas_open(tgi_cuda *cuda);

bool tgi_blas_multiply(tgi_queue *queue, const tgi_blas_product *product, tg_error *err);

#endif
