/* Which nodes the matrix kernels take, and each tier's table. */
#include "cpu/gemm/driver.h"

static const tgi_gemm_kernels tiers[TGI_TIER_COUNT] = {
    [TGI_TIER_PORTABLE] = {&tgi_float_kernels_portable, &tgi_integer_kernels_portable,
                           tgi_gemm_pack_portable},
#if defined(__x86_64__)
    [TGI_TIER_AVX2] = {&tgi_float_kernels_avx2, &tgi_integer_kernels_avx2, tgi_gemm_pack_avx2},
    [TGI_TIER_AVX512] = {&tgi_float_kernels_avx512, &tgi_integer_kernels_avx512,
                         tgi_gemm_pack_avx512},
#endif
};

const tgi_gemm_kernels *tgi_gemm_kernels_for(const tgi_cpu *cpu) {
    return &tiers[cpu->tier];
}

const tgi_kernel *tgi_gemm_choose(const tg_op *op, const tg_attr *attrs,
                                  const tg_fact *const *inputs) {
    if (op == &tgi_op_matmul)
        return inputs[0]->dtype == TG_F32 ? &tgi_matmul_kernel : NULL;
    if (op != &tgi_op_project && op != &tgi_op_lookup)
        return NULL;
    const tg_quant quant = tgi_weight_quant(attrs);
    const tg_dtype dtype = inputs[1]->dtype;
    const bool has_layout = quant.bits ? quant.mode == TG_QUANT_AFFINE
                                       : dtype == TG_F32 || dtype == TG_F16 || dtype == TG_BF16;
    if (!has_layout || inputs[1]->shape.rank != 2)
        return NULL;
    if (op == &tgi_op_lookup)
        return &tgi_lookup_kernel;
    return inputs[0]->dtype == TG_F32 ? &tgi_project_kernel : NULL;
}
