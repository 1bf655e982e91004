/* Project steps: x times the transposes of several weights, each result through its formula. */
#include "cpu/gemm/driver.h"
#include "cpu/gemm/packed.h"

typedef struct prepared_weight {
    tgi_weight_format format;
    tgi_rounding rounding;
    tgi_packed *packed; /* NULL unless the weight is constant */
} prepared_weight;

typedef struct prepared {
    prepared_weight weights[TGI_MAX_PROJECTIONS][TGI_MAX_PRODUCTS];
} prepared;

static const char *name_of(tgi_pool *pool, const prepared_weight *weight, tg_error *err) {
    const char *x = weight->rounding == TGI_ROUND_NONE   ? "f32"
                    : weight->rounding == TGI_ROUND_BF16 ? "bf16"
                                                         : "i8";
    const char *packed = weight->packed ? "packed " : "";
    if (weight->format.bits)
        return tgi_pool_format(pool, err, "gemm %s x %sq%d", x, packed, weight->format.bits);
    return tgi_pool_format(pool, err, "gemm %s x %s%s", x, packed,
                           tg_dtype_name(weight->format.dtype));
}

static bool prepare(const tgi_preparation *preparation, tgi_step *step, tg_error *err) {
    const tgi_cpu *cpu = tgi_cpu_of(preparation->device);
    prepared *state = tgi_pool_alloc(preparation->pool, 1, sizeof *state, err);
    if (!state)
        return false;
    step->prepared = state;
    for (int i = 0; i < step->result_count; i++) {
        for (int j = 0; j < step->projections[i].product_count; j++) {
            const tgi_product *product = &step->projections[i].products[j];
            const tgi_value *const *parts = step->operands + product->operand;
            prepared_weight *weight = &state->weights[i][j];
            weight->format = tgi_weight_format_of(product->quant, parts);
            weight->rounding = tgi_gemm_rounding(cpu, weight->format, preparation->precision);
            weight->packed = tgi_packed_make(cpu, weight->format, parts, err);
            if (weight->packed)
                step->packed_operands |= tgi_packed_operands(weight->packed, product->operand);
        }
    }
    const char *name = name_of(preparation->pool, &state->weights[0][0], err);
    if (name)
        step->kernel_name = name;
    return !err->code;
}

static void release(tgi_step *step) {
    prepared *state = step->prepared;
    for (int i = 0; i < TGI_MAX_PROJECTIONS; i++)
        for (int j = 0; j < TGI_MAX_PRODUCTS; j++)
            tgi_source_release((tgi_source *)state->weights[i][j].packed);
}

/* It sets only what is used: clearing the rest would show in the time of a small layer. */
static void describe(const tgi_call *call, tgi_gemm *gemm) {
    const prepared *state = call->step->prepared;
    gemm->cpu = tgi_cpu_of(call->device);
    gemm->x = tgi_tile_of(call->operands[0]);
    gemm->rows = call->operands[0]->shape[0];
    gemm->k = call->operands[0]->shape[1];
    gemm->batch_rank = 0;
    gemm->output_count = call->step->result_count;
    for (int i = 0; i < gemm->output_count; i++) {
        const tgi_projection *projection = &call->step->projections[i];
        tgi_gemm_output *output = &gemm->outputs[i];
        output->n = call->results[i]->shape[1];
        output->weight_count = projection->product_count;
        output->formula = projection->formula.term_count ? &projection->formula : &tgi_gemm_copy;
        output->extras = call->operands + projection->first_extra;
        output->result = tgi_tile_of(call->results[i]);
        output->dtype = call->results[i]->dtype;
        for (int j = 0; j < projection->product_count; j++) {
            const prepared_weight *known = &state->weights[i][j];
            tgi_gemm_weight *weight = &output->weights[j];
            weight->format = known->format;
            weight->rounding = known->rounding;
            weight->panels = known->packed ? known->packed->panels : NULL;
            const tg_view *const *parts = call->operands + projection->products[j].operand;
            for (int part = 0; !known->packed && part < tgi_weight_part_count(known->format);
                 part++)
                weight->parts[part] = tgi_tile_of(parts[part]);
        }
    }
}

static size_t scratch_size(const tgi_call *call) {
    tgi_gemm gemm;
    describe(call, &gemm);
    return tgi_gemm_scratch_size(&gemm);
}

static bool run(const tgi_call *call, tg_error *err) {
    (void)err;
    tgi_gemm gemm;
    describe(call, &gemm);
    tgi_gemm_run(&gemm, call->scratch);
    return true;
}

const tgi_kernel tgi_project_kernel = {
    .name = "gemm",
    .operand_layout = TGI_ROWS,
    .strided_operands = ~UINT64_C(1),
    .result_layout = TGI_ROWS,
    .prepare = prepare,
    .release = release,
    .scratch_size = scratch_size,
    .run = run,
};
