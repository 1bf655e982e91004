/* Matmul nodes in f32, with the transpose of b as the weight. */
#include "compile/products.h"
#include "cpu/gemm/driver.h"
#include "cpu/gemm/transposed.h"
#include "cpu/kernels.h"

enum { NARROW = 12 }; /* with no more columns, a tile's lanes are better spent on the rows */

/* Turns the innermost batch axes into more rows, while they share b and continue a's rows. */
static void merge_batch(tgi_gemm *gemm, const tg_view *a, const tg_view *b) {
    for (; gemm->batch_rank; gemm->batch_rank--) {
        const int axis = gemm->batch_rank - 1;
        if (a->shape[axis] == 1)
            continue;
        if (gemm->rows == 1)
            gemm->x.row_stride = a->strides[axis];
        if (b->strides[axis] || a->strides[axis] != gemm->rows * gemm->x.row_stride)
            return;
        gemm->rows *= a->shape[axis];
    }
}

/* Computes the transpose of the result from the transposes, which gives the same bits. */
static void swap_sides(tgi_gemm *gemm) {
    tgi_gemm_output *output = &gemm->outputs[0];
    const tgi_tile x = gemm->x;
    const int64_t rows = gemm->rows;
    const tg_view *x_view = gemm->batch_views[0];
    gemm->x = output->weights[0].parts[0];
    gemm->rows = output->n;
    gemm->batch_views[0] = gemm->batch_views[1];
    output->weights[0].parts[0] = x;
    output->n = rows;
    gemm->batch_views[1] = x_view;
    output->result = tgi_tile_transposed(output->result);
}

static void describe(const tgi_call *call, tgi_gemm *gemm) {
    const tg_view *a = call->operands[0];
    const tg_view *b = call->operands[1];
    const tg_view *result = call->results[0];
    const int64_t n = b->shape[b->rank - 1];
    gemm->cpu = tgi_cpu_of(call->device);
    gemm->x = tgi_tile_of(a);
    gemm->rows = a->shape[a->rank - 2];
    gemm->k = a->shape[a->rank - 1];
    gemm->batch_rank = a->rank - 2;
    gemm->batch_views[0] = a;
    gemm->batch_views[1] = b;
    gemm->batch_views[2] = result;
    gemm->routes = NULL;
    gemm->output_count = 1;
    gemm->outputs[0] = (tgi_gemm_output){
        .n = n,
        .weight_count = 1,
        .weights = {{.format = {.dtype = TG_F32}, .parts = {tgi_tile_transposed(tgi_tile_of(b))}}},
        .formula = &tgi_gemm_copy,
        .result = {result->data, n, 1},
        .dtype = TG_F32};
}

/* Enough for the whole batch as rows, and for either side. */
static size_t scratch_size(const tgi_call *call) {
    tgi_gemm gemm;
    describe(call, &gemm);
    for (int axis = 0; axis < gemm.batch_rank; axis++)
        gemm.rows *= call->results[0]->shape[axis];
    return tgi_gemm_scratch_size(&gemm) + tgi_in_place_scratch_size(call);
}

static void multiply_tiny(void *context, int64_t begin, int64_t end) {
    const tgi_call *call = context;
    const tg_view *a = call->operands[0];
    const tg_view *b = call->operands[1];
    const int rank = a->rank - 2;
    const int64_t m = a->shape[rank], k = a->shape[rank + 1], n = b->shape[rank + 1];
    const int64_t stack = rank ? a->shape[rank - 1] : 1;
    tgi_tile left = tgi_tile_of(a), right = tgi_tile_of(b);
    while (begin < end) {
        float *x = (float *)a->data + tgi_view_offset(a, rank, begin / m);
        right.data = (float *)b->data + tgi_view_offset(b, rank, begin / m);
        /* Along the last axis of the batch, the next matrices are a stride away. */
        for (int64_t top = begin % m, index = begin / m % stack;; top = 0) {
            const int64_t rows = tgi_min(m - top, end - begin);
            left.data = x + top * left.row_stride;
            tgi_cpu_of(call->device)
                ->gemm->plain->multiply_tiny(
                    &left, &right, (float *)call->results[0]->data + begin * n, rows, n, k);
            if ((begin += rows) == end || ++index == stack)
                break;
            x += a->strides[rank - 1];
            right.data = (float *)right.data + b->strides[rank - 1];
        }
    }
}

static bool run(const tgi_call *call, tg_error *err) {
    (void)err;
    const tg_view *result = call->results[0];
    const int last = result->rank - 1;
    const int64_t m = result->shape[last - 1], n = result->shape[last];
    const int64_t k = call->operands[0]->shape[last];
    /* Packing would cost more than it saves. But each sum waits for its last term. */
    if (n <= TGI_TINY_PRODUCT &&
        (m * n == 1 || k <= (m <= TGI_TINY_PRODUCT ? TGI_PANEL : TGI_TINY_PRODUCT))) {
        tgi_cpu_split(tgi_cpu_of(call->device), tgi_view_count(result) / n, 4 * (k + 8),
                      multiply_tiny, (void *)call);
        return true;
    }
    if (tgi_multiply_in_place(call))
        return true;
    tgi_gemm gemm;
    describe(call, &gemm);
    merge_batch(&gemm, call->operands[0], call->operands[1]);
    if (gemm.outputs[0].n <= NARROW && gemm.rows > 2 * gemm.outputs[0].n)
        swap_sides(&gemm);
    tgi_gemm_run(&gemm, call->scratch);
    return true;
}

const tgi_kernel tgi_matmul_kernel = {
    .name = "gemm f32 x f32",
    .operand_layout = TGI_STRIDED,
    .result_layout = TGI_DENSE,
    .scratch_size = scratch_size,
    .run = run,
};
