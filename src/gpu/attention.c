/* Attention. */
#include "gpu/shared.h"

#include <stdio.h>

extern const char tgi_source_attention[];

static bool prepare(const tgi_preparation *preparation, tgi_step *step, tg_error *err) {
    char text[32];
    snprintf(text, sizeof text, "#define DTYPE %s\n", tg_dtype_name(step->operands[1]->dtype));
    step->prepared =
        tgi_gpu_compile_shared(preparation, text, "", tgi_source_attention, "attention", err);
    return step->prepared;
}

static void describe(const tg_view *view, tgi_address *address, tgi_strides4 *strides) {
    *address = tgi_address_of(view->data);
    *strides = tgi_strides4_of(view);
}

static bool run(const tgi_call *call, tg_error *err) {
    const tg_view *const *next = call->operands;
    const int64_t *queries = next[0]->shape, *keys = next[1]->shape, *values = next[2]->shape;
    tgi_attention_arguments arguments = {
        .has_positions = call->attrs[TGI_ATTENTION_HAS_POSITIONS].integer,
        .has_mask = call->attrs[TGI_ATTENTION_HAS_MASK].integer,
        .has_bias = call->attrs[TGI_ATTENTION_HAS_BIAS].integer,
        .key_heads = keys[1],
        .sharers = queries[1] / keys[1],
        .tokens = queries[2],
        .key_count = keys[2],
        .size = keys[3],
        .value_size = values[3],
        .query_blocks = tgi_ceil_div(queries[1] / keys[1] * queries[2], TGI_ATTENTION_QUERIES),
        .feature_blocks = tgi_ceil_div(values[3], TGI_ATTENTION_FEATURES),
        .scale = (float)call->attrs[TGI_ATTENTION_SCALE].real};
    describe(call->results[0], &arguments.result, &arguments.result_strides);
    describe(*next++, &arguments.queries, &arguments.query_strides);
    describe(*next++, &arguments.keys, &arguments.key_strides);
    describe(*next++, &arguments.values, &arguments.value_strides);
    if (arguments.has_positions)
        describe(*next++, &arguments.positions, &arguments.position_strides);
    if (arguments.has_mask)
        describe(*next++, &arguments.mask, &arguments.mask_strides);
    if (arguments.has_bias)
        describe(*next, &arguments.bias, &arguments.bias_strides);
    const int64_t groups = keys[0] * keys[1] * arguments.query_blocks * arguments.feature_blocks;
    return TGI_LAUNCH(call, call->step->prepared, groups, arguments, has_positions, err);
}

const tgi_kernel tgi_gpu_attention = {
    .name = "attention",
    .operand_layout = TGI_ROWS,
    .strided_operands = 7U << 3, /* positions, mask and bias */
    .result_layout = TGI_ROWS,
    .prepare = prepare,
    .run = run,
};
