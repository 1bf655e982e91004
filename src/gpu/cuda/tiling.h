/* How the blocks of a kernel that is built on kernels/cuda_tile.cu cut up an f32 product. */
#ifndef TGI_GPU_CUDA_TILING_H
#define TGI_GPU_CUDA_TILING_H

#include "gpu/cuda/tuned.h"

typedef struct tgi_tiling {
    int row_warps, column_warps, depth, stages;
    int blocks; /* that a multiprocessor must hold */
    bool transposes_a, transposes_b;
    tgi_gpu_function *function;
} tgi_tiling;

/* Compiles the kernel `name` of `source`, which comes after `definitions`. */
void tgi_tiling_compile(const tgi_preparation *preparation, tgi_tiling *own,
                        const char *definitions, const char *source, const char *name,
                        tg_error *err);

int64_t tgi_tiling_count(const tgi_tiling *own, int64_t m, int64_t n);

bool tgi_tiling_launch(const tgi_call *call, const tgi_tiling *own, int64_t blocks,
                       const void *arguments, tg_error *err);

#endif
