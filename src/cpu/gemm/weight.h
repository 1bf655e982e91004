/* A step's weight, as the kernels of projections hold it between runs. */
#ifndef TGI_CPU_GEMM_WEIGHT_H
#define TGI_CPU_GEMM_WEIGHT_H

#include "cpu/gemm/driver.h"
#include "cpu/gemm/packed.h"

typedef struct tgi_prepared_weight {
    tgi_weight_format format;
    tgi_rounding rounding;
    tgi_packed *packed; /* NULL unless the weight is constant; the step releases it */
} tgi_prepared_weight;

/* Packs the weight whose parts start at `operand` if it can. The first one names the kernel. */
void tgi_weight_prepare(const tgi_preparation *preparation, tgi_step *step, tg_quant quant,
                        int operand, tgi_prepared_weight *weight, tg_error *err);

/* For a node with one weight, which is then all that the step has prepared. */
bool tgi_weight_prepare_only(const tgi_preparation *preparation, tgi_step *step, int operand,
                             tg_error *err);
void tgi_weight_release_only(tgi_step *step);

static inline void tgi_weight_describe(const tgi_prepared_weight *known,
                                       const tg_view *const *parts, tgi_gemm_weight *weight) {
    weight->format = known->format;
    weight->rounding = known->rounding;
    weight->panels = known->packed ? known->packed->panels : NULL;
    for (int part = 0; !known->packed && part < tgi_quant_part_count(known->format.quant); part++)
        weight->parts[part] = tgi_tile_of(parts[part]);
}

#endif
