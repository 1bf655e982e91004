#include "cpu/gemm/weight.h"

static const char *name_of(tgi_pool *pool, const tgi_prepared_weight *weight, tg_error *err) {
    static const char forms[][5] = {
        [TGI_ROUND_NONE] = "f32", [TGI_ROUND_BF16] = "bf16", [TGI_ROUND_INT8] = "i8"};
    const tg_quant quant = weight->format.quant;
    const char *x = forms[weight->rounding.kind];
    const char *packed = weight->packed ? "packed " : "";
    if (quant.bits && quant.mode == TG_QUANT_AFFINE)
        return tgi_pool_format(pool, err, "gemm %s x %sq%d", x, packed, quant.bits);
    return tgi_pool_format(pool, err, "gemm %s x %s%s", x, packed,
                           quant.bits ? tg_quant_mode_name(quant.mode)
                                      : tg_dtype_name(weight->format.dtype));
}

void tgi_weight_prepare(const tgi_preparation *preparation, tgi_step *step, tg_quant quant,
                        int operand, tgi_prepared_weight *weight, tg_error *err) {
    const tgi_cpu *cpu = tgi_cpu_of(preparation->device);
    const tgi_value *const *parts = step->operands + operand;
    weight->format = tgi_format_of_parts(quant, parts);
    weight->rounding = tgi_gemm_rounding(cpu, &weight->format, preparation->precision);
    weight->packed = tgi_packed_make(cpu, weight->format, parts, err);
    if (weight->packed)
        step->packed_operands |= tgi_packed_operands(weight->packed, operand);
    const bool is_first = (void *)weight == step->prepared;
    const char *name = is_first ? name_of(preparation->pool, weight, err) : NULL;
    if (name)
        step->kernel_name = name;
}

bool tgi_weight_prepare_only(const tgi_preparation *preparation, tgi_step *step, int operand,
                             tg_error *err) {
    step->prepared = tgi_pool_alloc(preparation->pool, 1, sizeof(tgi_prepared_weight), err);
    if (step->prepared)
        tgi_weight_prepare(preparation, step, tgi_weight_quant(step->attrs), operand,
                           step->prepared, err);
    return !err->code;
}

void tgi_weight_release_only(tgi_step *step) {
    tgi_source_release((tgi_source *)((tgi_prepared_weight *)step->prepared)->packed);
}
