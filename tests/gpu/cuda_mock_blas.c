/* NOLINTBEGIN(misc-unused-parameters) */
#pragma GCC diagnostic ignored "-Wunused-parameter"
#include "gpu/cuda_mock.h"

int mock_products;

unsigned cublasLtCreate(tgi_lt_handle *handle) {
    return cuMemHostAlloc((void **)handle, 1, 0);
}

unsigned cublasLtDestroy(tgi_lt_handle handle) {
    return cuMemFreeHost(handle);
}

unsigned cublasLtMatmulDescInit_internal(tgi_lt_operation *operation, size_t size,
                                         unsigned arithmetic, unsigned scale_type) {
    return 0;
}

unsigned cublasLtMatmulDescSetAttribute(tgi_lt_operation *operation, unsigned which,
                                        const void *value, size_t size) {
    return 0;
}

unsigned cublasLtMatrixLayoutInit_internal(tgi_lt_layout *layout, size_t size, unsigned type,
                                           uint64_t rows, uint64_t columns, int64_t stride) {
    mock.misuses += stride < (int64_t)rows;
    return 0;
}

unsigned cublasLtMatrixLayoutSetAttribute(tgi_lt_layout *layout, unsigned which, const void *value,
                                          size_t size) {
    return 0;
}

unsigned cublasLtMatmulPreferenceInit_internal(tgi_lt_preference *preference, size_t size) {
    return 0;
}

unsigned cublasLtMatmulPreferenceSetAttribute(tgi_lt_preference *preference, unsigned which,
                                              const void *value, size_t size) {
    return 0;
}

unsigned cublasLtMatmulAlgoGetHeuristic(tgi_lt_handle handle, tgi_lt_operation *operation,
                                        tgi_lt_layout *a, tgi_lt_layout *b, tgi_lt_layout *c,
                                        tgi_lt_layout *d, tgi_lt_preference *preference, int wanted,
                                        tgi_lt_choice *choices, int *count) {
    *count = 1;
    return 0;
}

unsigned cublasLtMatmul(tgi_lt_handle handle, tgi_lt_operation *operation, const void *alpha,
                        const void *a, tgi_lt_layout *a_layout, const void *b,
                        tgi_lt_layout *b_layout, const void *beta, const void *c,
                        tgi_lt_layout *c_layout, void *d, tgi_lt_layout *d_layout,
                        const tgi_lt_algorithm *algorithm, void *workspace, size_t workspace_size,
                        tgi_cu_stream stream) {
    mock_products++;
    return in_context() ? TGI_CUBLAS_STATUS_ALLOC_FAILED : 0;
}
/* NOLINTEND(misc-unused-parameters) */
