#include "gpu/cuda/blas.h"

static void load(tgi_cuda *cuda) {
#define IMPORT(name, symbol, ...) {#symbol, offsetof(tgi_lt, name)},
    static const tgi_import imports[] = {TGI_LT_FUNCTIONS(IMPORT)};
    tg_error ignored = {0};
    cuda->lt_library =
        tgi_cuda_open_toolkit(cuda, "cublasLt", imports, TGI_COUNT(imports), &cuda->lt, &ignored);
    if (!cuda->lt_library || !tgi_cuda_enter(cuda, &ignored))
        return;
    tgi_lt_handle handle = NULL;
    if (!cuda->lt.create(&handle))
        cuda->lt_handle = handle;
    tgi_cuda_leave(cuda);
}

bool tgi_blas_open(tgi_cuda *cuda) {
    tgi_lock(&cuda->gpu.lock);
    if (!cuda->has_tried_lt)
        load(cuda);
    cuda->has_tried_lt = true;
    tgi_unlock(&cuda->gpu.lock);
    return cuda->lt_handle;
}

/* cuBLASLt is column-major, so it is asked for the transposed result: `b` comes first. */
enum { B, A, ADDEND, RESULT, MATRIX_COUNT };

typedef struct request {
    const tgi_lt *lt;
    const tgi_blas_product *product;
    tgi_lt_operation operation;
    tgi_lt_layout layouts[MATRIX_COUNT];
    tgi_lt_preference preference;
    unsigned status; /* the first failure */
} request;

static void note(request *self, unsigned status) {
    self->status = self->status ? self->status : status;
}

static void describe_matrix(request *self, int which, const tgi_blas_matrix *matrix, int64_t rows,
                            int64_t columns) {
    const tgi_lt *lt = self->lt;
    const tg_dtype dtype = which < ADDEND ? self->product->dtype : TG_F32;
    const unsigned type = dtype == TG_F32   ? TGI_CUDA_R_32F
                          : dtype == TG_F16 ? TGI_CUDA_R_16F
                                            : TGI_CUDA_R_16BF;
    const int64_t inner = matrix->is_transposed ? rows : columns;
    const int64_t outer = matrix->is_transposed ? columns : rows;
    const int64_t row_stride = outer == 1 ? inner : matrix->row_stride;
    const int32_t batch = (int32_t)self->product->batch;
    const int64_t batch_stride = batch == 1 ? 0 : matrix->batch_stride;
    tgi_lt_layout *layout = &self->layouts[which];
    note(self, lt->init_layout(layout, sizeof *layout, type, inner, outer, row_stride));
    note(self,
         lt->set_layout(layout, TGI_CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch, sizeof batch));
    note(self, lt->set_layout(layout, TGI_CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                              &batch_stride, sizeof batch_stride));

    const int32_t transposed = TGI_CUBLAS_OP_T;
    if (matrix->is_transposed)
        note(self, lt->set_operation(&self->operation, TGI_CUBLASLT_MATMUL_DESC_TRANSA + which,
                                     &transposed, sizeof transposed));
    const uint64_t bits =
        tgi_address_of(matrix->data) | (row_stride | batch_stride) * tg_dtype_size(dtype) | 256;
    const uint32_t alignment = (uint32_t)(bits & -bits);
    note(self, lt->set_preference(&self->preference,
                                  TGI_CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + which,
                                  &alignment, sizeof alignment));
}

static void describe(request *self, const tgi_blas_matrix *addend) {
    const tgi_blas_product *product = self->product;
    const tgi_lt *lt = self->lt;
    const uint64_t workspace_size = TGI_BLAS_WORKSPACE;
    const unsigned arithmetic = product->may_use_tf32 && product->dtype == TG_F32
                                    ? TGI_CUBLAS_COMPUTE_32F_FAST_TF32
                                    : TGI_CUBLAS_COMPUTE_32F;
    note(self,
         lt->init_operation(&self->operation, sizeof self->operation, arithmetic, TGI_CUDA_R_32F));
    note(self, lt->init_preference(&self->preference, sizeof self->preference));
    note(self, lt->set_preference(&self->preference, TGI_CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                  &workspace_size, sizeof workspace_size));
    describe_matrix(self, B, &product->b, product->k, product->n);
    describe_matrix(self, A, &product->a, product->m, product->k);
    describe_matrix(self, ADDEND, addend, product->m, product->n);
    describe_matrix(self, RESULT, &product->result, product->m, product->n);
}

bool tgi_blas_multiply(tgi_queue *shared, const tgi_blas_product *product, tg_error *err) {
    tgi_cuda_queue *queue = tgi_cuda_queue_of(shared);
    const tgi_cuda *cuda = queue->cuda;
    if (!tgi_cuda_enter(cuda, err))
        return false;
    const tgi_blas_matrix *addend = product->addend.data ? &product->addend : &product->result;
    const float alpha = 1;
    const float beta = product->addend.data ? 1 : 0;
    request self = {&cuda->lt, product};
    tgi_lt_layout *layouts = self.layouts;
    describe(&self, addend);
    tgi_lt_choice choice;
    int choices = 0;
    if (!self.status)
        note(&self, cuda->lt.choose(cuda->lt_handle, &self.operation, &layouts[B], &layouts[A],
                                    &layouts[ADDEND], &layouts[RESULT], &self.preference, 1,
                                    &choice, &choices));
    if (!self.status)
        note(&self, cuda->lt.multiply(cuda->lt_handle, &self.operation, &alpha, product->b.data,
                                      &layouts[B], product->a.data, &layouts[A], &beta,
                                      addend->data, &layouts[ADDEND], (void *)product->result.data,
                                      &layouts[RESULT], choices ? &choice.algorithm : NULL,
                                      product->workspace, TGI_BLAS_WORKSPACE, queue->stream));
    tgi_cuda_leave(cuda);
    queue->follows_kernel = true;
    return !self.status ||
           tg_fail(err,
                   self.status == TGI_CUBLAS_STATUS_ALLOC_FAILED ? TG_ERROR_MEMORY
                                                                 : TG_ERROR_DEVICE,
                   "cuBLASLt cannot multiply [%lld,%lld] by [%lld,%lld] (status %u)",
                   (long long)product->m, (long long)product->k, (long long)product->k,
                   (long long)product->n, self.status);
}
