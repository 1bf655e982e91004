/* Constant weights in the layout of layout.h, held in place of their plain bytes. */
#ifndef TGI_CPU_GEMM_PACKED_H
#define TGI_CPU_GEMM_PACKED_H

#include "cpu/gemm/kernels.h"

typedef struct tgi_packed {
    tgi_source source;
    tgi_weight_format format;
    int64_t n, k;
    _Alignas(TGI_ALIGNMENT) char panels[];
} tgi_packed;

/* `parts` are a weight's values or codes, then its scales and biases. */
tgi_weight_format tgi_weight_format_of(tg_quant quant, const tgi_value *const *parts);

/* Both retain the result, and give NULL with no error for a weight that is not constant. */
tgi_packed *tgi_packed_make(const tgi_cpu *cpu, tgi_weight_format format,
                            const tgi_value *const *parts, tg_error *err);
/* Also NULL if nothing has packed the weight. */
tgi_packed *tgi_packed_find(tgi_weight_format format, const tgi_value *const *parts);

/* For a step's `packed_operands`. */
static inline uint64_t tgi_packed_operands(const tgi_packed *packed, int first_operand) {
    return ((UINT64_C(1) << tgi_weight_part_count(packed->format)) - 1) << first_operand;
}

/* One row's `k` values, with the bits that decoding the plain parts gives. */
void tgi_packed_decode(const tgi_packed *packed, int64_t row, float *values);

#endif
