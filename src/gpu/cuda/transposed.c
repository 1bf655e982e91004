/* x times a frozen weight itself, by cuBLASLt. The weight is decoded a band of rows at a time. */
#include "gpu/cuda/blas.h"
#include "gpu/cuda/tuned.h"
#include "gpu/shared.h"

/* A band is still in L2 when it is multiplied. */
enum { BAND_WEIGHTS = 4 << 20, LEAST_WORK = 1 << 20 };

typedef struct prepared {
    const tgi_step *fallback;
    tgi_slab_format format;
    tgi_gpu_function *decode; /* NULL for an f32 weight */
    bool may_use_tf32;
} prepared;

static bool prepare(const tgi_preparation *preparation, tgi_step *step, tg_error *err) {
    if (!tgi_blas_open(tgi_cuda_of(preparation->device)))
        return tgi_cuda_hand_over(preparation, step, &tgi_gpu_transposed, err);
    const bool is_f32 = step->operands[1]->dtype == TG_F32;
    const prepared own = {tgi_gpu_prepare_fallback(preparation, step, &tgi_gpu_transposed, err),
                          tgi_slab_format_at(tgi_weight_quant(step->attrs), step->operands + 1),
                          is_f32 ? NULL : tgi_gpu_compile_lookup(preparation, step, 1, err),
                          is_f32 ? preparation->precision == TG_PRECISION_FAST
                                 : preparation->precision != TG_PRECISION_EXACT};
    step->prepared = tgi_pool_copy(preparation->pool, &own, 1, sizeof own, err);
    return step->prepared;
}

static size_t scratch_size(const tgi_call *call) {
    const prepared *own = call->step->prepared;
    const int64_t columns = tgi_rows_of(call->results[0]).shape[1];
    const int64_t weights = call->operands[1]->shape[0] * columns;
    return TGI_BLAS_WORKSPACE +
           (own->decode ? (size_t)tgi_min(weights, BAND_WEIGHTS) : 0) * sizeof(float);
}

static const void *decode_band(const tgi_call *call, int64_t first, int64_t rows, int64_t columns,
                               tg_error *err) {
    const prepared *own = call->step->prepared;
    const tg_view *weight = call->operands[1];
    const int64_t skipped =
        own->format.bits
            ? first / TGI_SLAB_ROWS * tgi_ceil_div(columns, TGI_SLAB_COLUMNS) * own->format.size
            : first * columns * (int64_t)tg_dtype_size(weight->dtype);
    const char *band = (const char *)call->scratch + TGI_BLAS_WORKSPACE;
    const tgi_lookup_arguments arguments = {.result = tgi_address_of(band),
                                            .table = tgi_address_of(weight->data) + skipped,
                                            .count = rows * columns,
                                            .rows = rows,
                                            .columns = columns,
                                            .strides = {columns, 1}};
    TGI_LAUNCH(call, own->decode, tgi_groups_for(arguments.count), arguments, step, err);
    return band;
}

static bool run(const tgi_call *call, tg_error *err) {
    const prepared *own = call->step->prepared;
    const tg_view x = tgi_rows_of(call->operands[0]), result = tgi_rows_of(call->results[0]);
    const int64_t m = x.shape[0], k = x.shape[1], n = result.shape[1];
    const int64_t band = own->decode ? BAND_WEIGHTS / n / TGI_SLAB_ROWS * TGI_SLAB_ROWS : k;
    if ((double)(m * n) * (double)k < LEAST_WORK || !band || (m | n | k) > INT32_MAX)
        return tgi_gpu_run_fallback(own->fallback, call, err);
    tgi_blas_product product = {TG_F32,
                                own->may_use_tf32,
                                .batch = 1,
                                .m = m,
                                .n = n,
                                .b = {call->operands[1]->data, n},
                                .result = {result.data, n},
                                .workspace = call->scratch};
    for (int64_t first = 0; !err->code && first < k; first += band) {
        product.k = tgi_min(band, k - first);
        product.a = (tgi_blas_matrix){(const float *)x.data + first, k};
        if (own->decode)
            product.b.data = decode_band(call, first, product.k, n, err);
        if (!err->code)
            tgi_blas_multiply(call->queue, &product, err);
        product.addend = product.result;
    }
    return !err->code;
}

const tgi_kernel *tgi_cuda_offer_transposed(const tg_attr *attrs, const tg_fact *const *inputs) {
    static const tgi_kernel kernel = {
        .name = "cuda transposed", .prepare = prepare, .scratch_size = scratch_size, .run = run};
    (void)attrs, (void)inputs;
    return &kernel;
}
