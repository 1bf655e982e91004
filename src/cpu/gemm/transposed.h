/* Products that gradients need, whose operands lie the other way round. */
#ifndef TGI_CPU_GEMM_TRANSPOSED_H
#define TGI_CPU_GEMM_TRANSPOSED_H

#include "cpu/gemm/kernels.h"

extern const tgi_kernel tgi_project_transposed_kernel;

/*
 * Runs a matmul node whose a is transposed and whose sums are long, such as a weight's gradient.
 * False if the driver suits it better.
 */
bool tgi_multiply_in_place(const tgi_call *call);
size_t tgi_in_place_scratch_size(const tgi_call *call);

#endif
