/* Project steps: `gemv` for a few rows, and for many either `gemm` or cuBLASLt. */
#ifndef TGI_GPU_CUDA_PROJECT_H
#define TGI_GPU_CUDA_PROJECT_H

#include "gpu/cuda/tuned.h"

/* What all the weights of a step have in common. */
typedef struct tgi_weight_kind {
    int k;
    tgi_slab_format format;
    tg_dtype dtype; /* of the last part */
    bool is_exact;
} tgi_weight_kind;

/* In the order of kernels/cuda_gemv.cu. */
typedef enum tgi_gemv_rounding { TGI_GEMV_F32, TGI_GEMV_BF16, TGI_GEMV_I16 } tgi_gemv_rounding;

typedef struct tgi_gemv {
    tgi_gemv_rounding rounding;
    int rows, warps, split, step_k, steps, stages, padded_k;
    int squares_offset, x_offset, x_stride; /* in shared memory */
    int block_rows;                         /* the most that fit; 0 if the kernel cannot run */
    tgi_gpu_function *function;
} tgi_gemv;

typedef struct tgi_bulk {
    tg_dtype factor;    /* in which cuBLASLt multiplies */
    int64_t least_rows; /* from which it is used; 0 for never */
    bool may_use_tf32;
    tgi_gpu_function *round_rows, *decode_weights, *finish_products;
} tgi_bulk;

/* One for each count of rows that a block may take. */
enum { TGI_GEMM_SIZES = 3 };

typedef struct tgi_cuda_gemm {
    int64_t least_rows; /* from which it is used; 0 for never */
    tgi_gpu_function *round_rows, *functions[TGI_GEMM_SIZES];
} tgi_cuda_gemm;

typedef struct tgi_project {
    tgi_weight_kind kind;
    tgi_gemv one_row, several_rows;
    tgi_cuda_gemm gemm;
    tgi_bulk bulk; /* only without `gemm` */
} tgi_project;

static inline bool tgi_project_has_norm(const tgi_step *step) {
    return step->kind == TGI_STEP_PROJECT && step->attrs;
}

static inline bool tgi_project_is_gathered(const tgi_step *step) {
    return step->op == &tgi_op_project_gathered;
}

static inline int tgi_extra_count(const tgi_projection *projection) {
    return projection->formula.input_count - projection->product_count;
}

/* The kernel `name` of `source`, for a step. `settings` come just before `source`. */
tgi_gpu_function *tgi_project_compile(tg_device *device, const tgi_step *step, const char *settings,
                                      const char *source, const char *name, tg_error *err);

/* Of 16 rows of weights, in all of the projections before `end`. */
int64_t tgi_project_tiles(const tgi_step *step, int end);

/* All but what concerns blocks and scratch. */
tgi_project_args tgi_project_arguments(const tgi_call *call);

bool tgi_gemv_fits(const tgi_cuda *cuda, const tgi_step *step, tgi_weight_kind kind);
bool tgi_gemv_prepare(tg_device *device, tgi_step *step, tg_error *err);
bool tgi_gemv_run(const tgi_call *call, tg_error *err);

bool tgi_cuda_gemm_suits(const tgi_cuda *cuda, tgi_weight_kind kind);
bool tgi_cuda_gemm_prepare(tg_device *device, tgi_step *step, tg_error *err);
size_t tgi_cuda_gemm_scratch_size(const tgi_call *call);
bool tgi_cuda_gemm_run(const tgi_call *call, tg_error *err);

/* A kernel of kernels/cuda_bulk.cu. */
tgi_gpu_function *tgi_bulk_compile(tg_device *device, const tgi_step *step, tg_dtype factor,
                                   const char *name, tg_error *err);
bool tgi_bulk_prepare(const tgi_preparation *preparation, tgi_step *step, tg_error *err);
size_t tgi_bulk_scratch_size(const tgi_call *call);
bool tgi_bulk_run(const tgi_call *call, tg_error *err);

#endif
