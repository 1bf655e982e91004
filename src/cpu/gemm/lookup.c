/* Lookup nodes: rows of a table, read from its packed form if a projection has made one. */
#include "cpu/gemm/driver.h"
#include "cpu/gemm/packed.h"
#include "cpu/kernels.h"
#include "ops/index.h"

enum { DECODING_COST = 4 }; /* of a value, in copies */

static int64_t row_length(const tgi_call *call) {
    return call->results[0]->shape[call->results[0]->rank - 1];
}

static void decode_plain(const tgi_call *call, int64_t row, float *values) {
    const tg_quant quant = tgi_weight_quant(call->attrs);
    const tg_view *const *views = call->operands + 1;
    const int count = tgi_quant_part_count(quant);
    const void *parts[TGI_MAX_PARTS] = {0};
    for (int part = 0; part < count; part++)
        parts[part] = tgi_view_at(views[part], row * views[part]->strides[0]);
    if (quant.bits)
        tgi_quant_decode(quant, parts[0], parts[1], parts[2], views[count - 1]->dtype, values,
                         row_length(call));
    else
        tgi_cpu_convert(tgi_cpu_of(call->device), values, TG_F32, parts[0], views[0]->dtype,
                        row_length(call));
}

static void look_up(void *context, int64_t begin, int64_t end) {
    const tgi_call *call = context;
    const int64_t *indices = call->operands[0]->data;
    for (int64_t i = begin; i < end; i++) {
        const int64_t row = tgi_from_start(indices[i], call->operands[1]->shape[0]);
        float *values = (float *)call->results[0]->data + i * row_length(call);
        if (call->step->prepared)
            tgi_packed_decode(call->step->prepared, row, values);
        else
            decode_plain(call, row, values);
    }
}

static bool run(const tgi_call *call, tg_error *err) {
    const int64_t count = tgi_view_count(call->operands[0]);
    if (!tgi_check_indices(call->operands[0], call->operands[1]->shape[0], err))
        return false;
    tgi_cpu_split(tgi_cpu_of(call->device), count, DECODING_COST * row_length(call), look_up,
                  (void *)call);
    return true;
}

static bool prepare(const tgi_preparation *preparation, tgi_step *step, tg_error *err) {
    (void)preparation;
    (void)err;
    const tgi_value *const *parts = step->operands + 1;
    tgi_packed *packed =
        tgi_packed_find(tgi_format_of_parts(tgi_weight_quant(step->attrs), parts), parts);
    if (packed) {
        step->prepared = packed;
        step->packed_operands = tgi_packed_operands(packed, 1);
        step->kernel_name = "lookup packed";
    }
    return true;
}

static void release(tgi_step *step) {
    tgi_source_release(step->prepared);
}

const tgi_kernel tgi_lookup_kernel = {
    .name = "lookup",
    .operand_layout = TGI_DENSE,
    .result_layout = TGI_DENSE,
    .prepares_last = true,
    .prepare = prepare,
    .release = release,
    .run = run,
};
