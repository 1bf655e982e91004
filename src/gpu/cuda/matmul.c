/* Batched f32 matmuls by cuBLASLt, where their strides allow it. */
#include "gpu/cuda/blas.h"
#include "gpu/cuda/tuned.h"
#include "gpu/shared.h"

/* A product with fewer multiplications is over before cuBLASLt has chosen a kernel. */
enum { LEAST_WORK = 1 << 20, MOST_BATCH = 65535 };

typedef struct prepared {
    const tgi_step *fallback;
    bool may_use_tf32;
} prepared;

static bool prepare(const tgi_preparation *preparation, tgi_step *step, tg_error *err) {
    if (!tgi_blas_open(tgi_cuda_of(preparation->device)))
        return tgi_cuda_hand_over(preparation, step, &tgi_gpu_matmul, err);
    const prepared own = {tgi_gpu_prepare_fallback(preparation, step, &tgi_gpu_matmul, err),
                          preparation->precision == TG_PRECISION_FAST};
    step->prepared = tgi_pool_copy(preparation->pool, &own, 1, sizeof own, err);
    return step->prepared;
}

/* False unless the leading axes step as one, and the rows or the columns are contiguous. */
static bool as_matrices(const tg_view *view, tgi_blas_matrix *matrix, int64_t *batch) {
    const int64_t *shape = view->shape + view->rank - 2;
    const int64_t *strides = view->strides + view->rank - 2;
    *matrix = (tgi_blas_matrix){view->data, .is_transposed = shape[1] > 1 && strides[1] != 1};
    *batch = 1;
    for (int axis = view->rank - 3; axis >= 0; axis--) {
        if (*batch == 1)
            matrix->batch_stride = view->shape[axis] > 1 ? view->strides[axis] : 0;
        else if (view->shape[axis] > 1 && view->strides[axis] != *batch * matrix->batch_stride)
            return false;
        *batch *= view->shape[axis];
    }
    const int outer = matrix->is_transposed;
    const int inner = !outer;
    matrix->row_stride = strides[outer];
    return (shape[inner] == 1 || strides[inner] == 1) &&
           (shape[outer] == 1 || strides[outer] >= shape[inner]) && matrix->batch_stride >= 0 &&
           (shape[0] | shape[1] | tgi_max(strides[outer], 0)) <= INT32_MAX;
}

static size_t scratch_size(const tgi_call *call) {
    (void)call;
    return TGI_BLAS_WORKSPACE;
}

static bool run(const tgi_call *call, tg_error *err) {
    const prepared *own = call->step->prepared;
    const tg_view *a = call->operands[0];
    const tg_view *result = call->results[0];
    tgi_blas_product product = {TG_F32,
                                own->may_use_tf32,
                                .m = result->shape[result->rank - 2],
                                .n = result->shape[result->rank - 1],
                                .k = a->shape[a->rank - 1],
                                .workspace = call->scratch};
    const bool suits = (double)tgi_view_count(result) * (double)product.k >= LEAST_WORK &&
                       as_matrices(a, &product.a, &product.batch) &&
                       as_matrices(call->operands[1], &product.b, &product.batch) &&
                       as_matrices(result, &product.result, &product.batch) &&
                       product.batch <= MOST_BATCH;
    return suits ? tgi_blas_multiply(call->queue, &product, err)
                 : tgi_gpu_run_fallback(own->fallback, call, err);
}

static const tgi_kernel kernel = {.name = "cuda matmul",
                                  .operand_layout = TGI_STRIDED,
                                  .result_layout = TGI_DENSE,
                                  .prepare = prepare,
                                  .scratch_size = scratch_size,
                                  .run = run};

const tgi_kernel *tgi_cuda_offer_matmul(const tg_attr *attrs, const tg_fact *const *inputs) {
    (void)attrs;
    return inputs[0]->dtype == TG_F32 ? &kernel : NULL;
}
