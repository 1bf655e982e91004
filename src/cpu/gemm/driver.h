/* The one driver of matrix multiplication: it cuts up the work, and feeds the tiers' kernels. */
#ifndef TGI_CPU_GEMM_DRIVER_H
#define TGI_CPU_GEMM_DRIVER_H

#include "cpu/gemm/kernels.h"

/* A weight [n, k]. */
typedef struct tgi_gemm_weight {
    tgi_weight_format format;
    tgi_rounding rounding;
    const char *panels; /* NULL to pack from `parts` on the way */
    tgi_tile parts[TGI_MAX_PARTS];
} tgi_gemm_weight;

typedef struct tgi_gemm_output {
    int64_t n;
    int weight_count;
    tgi_gemm_weight weights[TGI_MAX_PRODUCTS];
    const tgi_formula *formula;   /* over the products, then `extras`; with no terms, a copy */
    const tg_view *const *extras; /* [rows, n] */
    tgi_tile result;
    tg_dtype dtype;
} tgi_gemm_output;

/* Sends each row of a product to one matrix of a stack. The rows of one matrix are adjacent. */
typedef struct tgi_gemm_routes {
    const int64_t *matrices;
    const int64_t *x_offsets, *result_offsets; /* of each row, in elements */
    int64_t matrix_strides[TGI_MAX_PARTS];     /* of the plain parts */
} tgi_gemm_routes;

typedef struct tgi_gemm {
    const tgi_cpu *cpu;
    tgi_tile x; /* f32 [rows, k]; rounding needs a step of 1 */
    int64_t rows, k;
    int output_count;
    tgi_gemm_output outputs[TGI_MAX_PROJECTIONS];
    /*
     * A batch has one output and one plain f32 weight. The first `batch_rank` axes of these views,
     * of x, the weight and the result, lead from one matrix to the next.
     */
    int batch_rank;
    const tg_view *batch_views[3];
    /* Optional, for a plain product of one weight with no batch. */
    const tgi_gemm_routes *routes;
} tgi_gemm;

/* The formula of a plain product. */
extern const tgi_formula tgi_gemm_copy;

/* The fastest that `precision` allows. */
tgi_rounding tgi_gemm_rounding(const tgi_cpu *cpu, const tgi_weight_format *format,
                               tg_precision precision);

/* It looks at no data pointer, and never shrinks as sizes grow. */
size_t tgi_gemm_scratch_size(const tgi_gemm *gemm);
void tgi_gemm_run(const tgi_gemm *gemm, void *scratch);

/* The last two axes of `view`. */
static inline tgi_tile tgi_tile_of(const tg_view *view) {
    return (tgi_tile){view->data, view->strides[view->rank - 2], view->strides[view->rank - 1]};
}

static inline tgi_tile tgi_tile_transposed(tgi_tile tile) {
    return (tgi_tile){tile.data, tile.step, tile.row_stride};
}

extern const tgi_kernel tgi_project_kernel, tgi_project_gathered_kernel, tgi_lookup_kernel,
    tgi_matmul_kernel, tgi_wide_matmul_kernel, tgi_dots_kernel;

#endif
