/* Weights on a device: dense ones as they are stored, and quantized ones in slabs. */
#ifndef TGI_GPU_WEIGHTS_H
#define TGI_GPU_WEIGHTS_H

#include "compile/schedule.h"
#include "gpu/kernels/slab.h"
#include "tensor/format.h"

/* kernels/slab.h and kernels/decode.cl. */
extern const char tgi_source_slab[], tgi_source_decode[];

/* `last_part` is the dtype of the weight's last part. `codes` is 0 if no kernel can read it. */
tgi_slab_format tgi_slab_format_of(tg_quant quant, tg_dtype last_part);

static inline tgi_slab_format tgi_slab_format_at(tg_quant quant, const tgi_value *const *parts) {
    return tgi_slab_format_of(quant, parts[tgi_quant_part_count(quant) - 1]->dtype);
}

/* Defines the macro `name` as the fields of `format`, for an initialiser. */
void tgi_define_slab_format(tgi_writer *writer, const char *name, tgi_slab_format format);

static inline tgi_projection tgi_plain_projection(tg_quant quant, int operand) {
    return (tgi_projection){
        .product_count = 1, .products = {{quant, operand}}, .formula = TGI_COPY_FORMULA(TG_F32)};
}

/* The bytes from one expert's matrix to the next, in a call of `project_gathered`. */
int64_t tgi_expert_size(const tgi_call *call);

/*
 * Every GPU back end's `merge_steps` starts with this. Afterwards each part of a quantized weight
 * that a kernel gets has the shape and dtype that it had, and its data is the weight's slabs.
 * Constants are packed and uploaded here, and other weights by a step on the host. Since it
 * renumbers the steps anyway, it also calls `tgi_gpu_split_norm_backward`.
 */
bool tgi_gpu_pack_weights(tgi_schedule *schedule, const tgi_target *target, tg_error *err);

#endif
