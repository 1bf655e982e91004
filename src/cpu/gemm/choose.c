/* Which nodes the matrix kernels take, and each tier's table. */
#include "compile/products.h"
#include "cpu/gemm/driver.h"
#include "cpu/gemm/transposed.h"
#include "ops/backward.h"

#if defined(__x86_64__)
#include <cpuid.h>

/* AMD's cores have four vector pipes, of which two multiply. Intel's have two for 512 bits. */
static bool has_spare_adders(void) {
    unsigned leaves = 0, vendor = 0, unused[2] = {0};
    return __get_cpuid(0, &leaves, &vendor, &unused[0], &unused[1]) && vendor == signature_AMD_ebx;
}
#endif

const tgi_gemm_kernels *tgi_gemm_kernels_for(const tgi_cpu *cpu) {
    static const tgi_gemm_kernels portable = {&tgi_gemm_f32_portable, NULL, &tgi_gemm_int8_portable,
                                              tgi_gemm_pack_portable, &tgi_plain_products_portable};
#if defined(__x86_64__)
    static const tgi_gemm_kernels avx2 = {&tgi_gemm_f32_avx2, NULL, &tgi_gemm_int8_avx2,
                                          tgi_gemm_pack_avx2, &tgi_plain_products_avx2};
    static const tgi_gemm_kernels avx512[] = {
        {&tgi_gemm_f32_avx512, NULL, &tgi_gemm_int8_avx512, tgi_gemm_pack_avx512,
         &tgi_plain_products_avx512},
        {&tgi_gemm_f32_avx512, &tgi_gemm_bf16_avx512, &tgi_gemm_int8_avx512, tgi_gemm_pack_avx512,
         &tgi_plain_products_avx512},
        {&tgi_gemm_f32_avx512, &tgi_gemm_bf16_avx512, &tgi_gemm_int8_winograd_avx512,
         tgi_gemm_pack_avx512, &tgi_plain_products_avx512}};
    if (cpu->tier == TGI_TIER_AVX512)
        return &avx512[cpu->has_bf16 ? 1 + has_spare_adders() : 0];
    if (cpu->tier == TGI_TIER_AVX2)
        return &avx2;
#elif defined(__aarch64__)
    static const tgi_gemm_kernels neon[] = {{&tgi_gemm_f32_neon, NULL, &tgi_gemm_int8_portable,
                                             tgi_gemm_pack_neon, &tgi_plain_products_neon},
                                            {&tgi_gemm_f32_neon, NULL, &tgi_gemm_int8_neon,
                                             tgi_gemm_pack_neon, &tgi_plain_products_neon}};
    if (cpu->tier == TGI_TIER_NEON)
        return &neon[cpu->has_dot_product];
#endif
    (void)cpu;
    return &portable;
}

/* Whether the tiles know this mix of codings. Any other is dequantized in each run. */
static bool has_tiles(tg_quant quant) {
    const tgi_format *entry = tgi_format_of(quant.mode);
    const bool is_factored = entry->scale == TGI_CODING_FACTORED;
    if (entry->levels)
        return (entry->levels == tgi_e2m1_levels || entry->levels == tgi_e4m3_levels) &&
               entry->scale != TGI_CODING_FLOAT && !is_factored && !entry->bias &&
               !entry->block_size;
    return quant.bits > 1 && quant.bits != 7 &&
           (entry->bias ? entry->bias == entry->scale : entry->zero == 1 << (quant.bits - 1)) &&
           (is_factored ? entry->field_bits == 6 || entry->field_bits == (entry->bias ? 4 : 8)
                        : entry->scale == TGI_CODING_FLOAT &&
                              tgi_quant_block_size(quant) == quant.group_size);
}

const tgi_kernel *tgi_gemm_choose(const tg_op *op, const tg_attr *attrs,
                                  const tg_fact *const *inputs) {
    if (op == &tgi_op_matmul)
        return inputs[0]->dtype == TG_F32             ? &tgi_matmul_kernel
               : tg_dtype_size(inputs[0]->dtype) == 8 ? &tgi_wide_matmul_kernel
                                                      : NULL;
    if (op == &tgi_op_dots)
        return tg_dtype_is_float(inputs[0]->dtype) ? &tgi_dots_kernel : NULL;
    const bool is_gathered = op == &tgi_op_project_gathered;
    if (op != &tgi_op_project && op != &tgi_op_project_transposed && op != &tgi_op_lookup &&
        !is_gathered)
        return NULL;
    const tg_dtype dtype = inputs[1 + is_gathered]->dtype;
    const tg_quant quant = tgi_weight_quant(attrs);
    if (quant.bits ? !has_tiles(quant) : dtype != TG_F32 && dtype != TG_F16 && dtype != TG_BF16)
        return NULL;
    if (op == &tgi_op_lookup)
        return &tgi_lookup_kernel;
    if (inputs[0]->dtype != TG_F32)
        return NULL;
    if (op == &tgi_op_project_transposed)
        return &tgi_project_transposed_kernel;
    return is_gathered ? &tgi_project_gathered_kernel : &tgi_project_kernel;
}
