/* The CPU back end: its device, and the kernels that it chooses from. */
#ifndef TGI_CPU_CPU_H
#define TGI_CPU_CPU_H

#include "compile/backend.h"

/* One order for all architectures, so that any `max_tier` has a meaning on any CPU. */
typedef enum tgi_tier {
    TGI_TIER_PORTABLE,
    TGI_TIER_NEON,
    TGI_TIER_AVX2,   /* with FMA and F16C */
    TGI_TIER_AVX512, /* F, BW, DQ, VL and VNNI */
    TGI_TIER_COUNT
} tgi_tier;

typedef struct tgi_cpu {
    tg_device device;
    tgi_tier tier;
    bool has_bf16;        /* AVX-512 BF16, on that tier only */
    bool has_dot_product; /* Arm's extension */
    const struct tgi_vector_kernels *vector;
    const struct tgi_gemm_kernels *gemm;
} tgi_cpu;

static inline const tgi_cpu *tgi_cpu_of(const tg_device *device) {
    return (const tgi_cpu *)device;
}

extern const tgi_backend tgi_cpu_backend;

/* A block of [rows, columns] elements. Strides are in elements, and `step` is the columns'. */
typedef struct tgi_tile {
    void *data;
    int64_t row_stride;
    int64_t step;
} tgi_tile;

/*
 * Computes `formula` over one block, on the calling thread. An element's bits do not depend on the
 * block's size or on where in it the element lies. The result may be an input, element for element,
 * and otherwise overlaps none.
 */
void tgi_cpu_formula(const tgi_cpu *cpu, const tgi_formula *formula, const tgi_tile *inputs,
                     const tgi_tile *result, int64_t rows, int64_t columns);

/* The microkernels for the tier and the extensions of `cpu`. */
const struct tgi_gemm_kernels *tgi_gemm_kernels_for(const tgi_cpu *cpu);
/* As a back end's `choose`, for project, lookup and matmul nodes; NULL for any other. */
const tgi_kernel *tgi_gemm_choose(const tg_op *op, const tg_attr *attrs,
                                  const tg_fact *const *inputs);

#endif
