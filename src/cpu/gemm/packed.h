/* Constant weights in the layout of layout.h, held in place of their plain bytes. */
#ifndef TGI_CPU_GEMM_PACKED_H
#define TGI_CPU_GEMM_PACKED_H

#include "cpu/gemm/kernels.h"

typedef struct tgi_packed {
    tgi_source source;
    tgi_weight_format format;
    int64_t matrices, n, k; /* each matrix of a stack starts a panel */
    _Alignas(TGI_ALIGNMENT) char panels[];
} tgi_packed;

/* `parts` are a weight's values or codes, then any scales and biases. */
static inline tgi_weight_format tgi_format_of_parts(tg_quant quant, const tgi_value *const *parts) {
    return tgi_weight_format_of(quant, parts[tgi_quant_part_count(quant) - 1]->dtype);
}

/* Both retain the result, and give NULL with no error for a weight that is not constant. */
tgi_packed *tgi_packed_make(const tgi_cpu *cpu, tgi_weight_format format,
                            const tgi_value *const *parts, tg_error *err);
/* Also NULL if nothing has packed the weight. */
tgi_packed *tgi_packed_find(tgi_weight_format format, const tgi_value *const *parts);

/* For a step's `packed_operands`. */
static inline uint64_t tgi_packed_operands(const tgi_packed *packed, int first_operand) {
    return ((UINT64_C(1) << tgi_quant_part_count(packed->format.quant)) - 1) << first_operand;
}

/* One row's `k` values, with the bits that decoding the plain parts gives. */
void tgi_packed_decode(const tgi_packed *packed, int64_t row, float *values);
/* As a source's `read`: the plain bytes of the parts, one after another. */
bool tgi_packed_read(tgi_source *source, uint64_t offset, void *to, size_t size, tg_error *err);

#endif
