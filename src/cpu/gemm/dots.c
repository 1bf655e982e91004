/* Dots nodes. Long sums are cut at fixed places, so the threads change no bit. */
#include "cpu/gemm/driver.h"
#include "cpu/kernels.h"

enum { PIECE = 8192 };

static int64_t piece_count(const tgi_call *call) {
    const tg_view *x = call->operands[0];
    return tgi_max(tgi_ceil_div(x->shape[x->rank - 1], PIECE), 1);
}

static size_t scratch_size(const tgi_call *call) {
    const int64_t pieces = piece_count(call);
    return pieces > 1 ? (size_t)(pieces * tgi_view_count(call->results[0])) * sizeof(double) : 0;
}

static void store(const tg_view *result, int64_t index, double sum) {
    if (result->dtype == TG_F64)
        ((double *)result->data)[index] = sum;
    else
        ((float *)result->data)[index] = (float)sum;
}

/* An item is one piece of one row of x. Those that read the same part of y are adjacent. */
static void multiply_rows(void *context, int64_t begin, int64_t end) {
    const tgi_call *call = context;
    const tg_view *x = call->operands[0], *y = call->operands[1];
    const int rank = x->rank - 2;
    const int64_t m = x->shape[rank], n = y->shape[rank], k = x->shape[rank + 1];
    const int64_t pieces = piece_count(call);
    const int64_t x_size = (int64_t)tg_dtype_size(x->dtype), y_size = y->dtype == TG_F64 ? 8 : 4;
    tgi_gemm_dot *dot = tgi_cpu_of(call->device)->gemm->plain->dot;
    while (begin < end) {
        const int64_t matrix = begin / m / pieces, piece = begin / m % pieces,
                      first = piece * PIECE;
        const char *left = (char *)x->data + (tgi_view_offset(x, rank, matrix) + first) * x_size;
        const char *right = (char *)y->data + (tgi_view_offset(y, rank, matrix) + first) * y_size;
        for (int64_t row = begin % m; row < m && begin < end; row++, begin++) {
            for (int64_t column = 0; column < n; column++) {
                const int64_t index = (matrix * m + row) * n + column;
                const double sum = dot(left + row * x->strides[rank] * x_size,
                                       right + column * y->strides[rank] * y_size,
                                       tgi_min(PIECE, k - first), x->dtype);
                if (pieces > 1)
                    ((double *)call->scratch)[index * pieces + piece] = sum;
                else
                    store(call->results[0], index, sum);
            }
        }
    }
}

static bool run(const tgi_call *call, tg_error *err) {
    (void)err;
    const tg_view *x = call->operands[0], *result = call->results[0];
    const int64_t count = tgi_view_count(result), n = result->shape[x->rank - 1];
    const int64_t pieces = piece_count(call);
    tgi_cpu_split(tgi_cpu_of(call->device), count / n * pieces,
                  n * (tgi_min(x->shape[x->rank - 1], PIECE) / 2 + TGI_PANEL), multiply_rows,
                  (void *)call);
    const double *next = call->scratch;
    for (int64_t i = 0; pieces > 1 && i < count; i++) {
        double sum = 0;
        for (int64_t piece = 0; piece < pieces; piece++)
            sum += *next++;
        store(result, i, sum);
    }
    return true;
}

const tgi_kernel tgi_dots_kernel = {.name = "gemm by dot products",
                                    .operand_layout = TGI_ROWS,
                                    .scratch_size = scratch_size,
                                    .run = run};
