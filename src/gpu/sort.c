#include "gpu/sort.h"

#include "ops/ranking.h"

#include <stdio.h>

enum { ENTRY_SIZE = 16 };

bool tgi_gpu_prepare_sorter(const tgi_preparation *preparation, tgi_step *step,
                            const char *definitions, const char *source, const char *reader,
                            tg_error *err) {
    const char *const names[] = {"sort_runs", "merge_runs", reader};
    tgi_gpu_function *found[TGI_COUNT(names)];
    for (size_t i = 0; i < TGI_COUNT(names); i++)
        found[i] = tgi_gpu_compile_shared(preparation, definitions, tgi_source_sort, source,
                                          names[i], err);
    const tgi_gpu_sorter own = {found[0], found[1], found[2]};
    step->prepared = tgi_pool_copy(preparation->pool, &own, 1, sizeof own, err);
    return step->prepared;
}

size_t tgi_gpu_sort_scratch_size(int64_t keys) {
    int64_t bytes = 0;
    return tgi_mul(keys, (int64_t)2 * ENTRY_SIZE, &bytes) ? (size_t)bytes : SIZE_MAX;
}

bool tgi_gpu_sort_lanes(const tgi_call *call, tgi_sort_arguments *arguments, tg_view lanes,
                        tg_error *err) {
    const tgi_gpu_sorter *own = call->step->prepared;
    tgi_describe_walk(&lanes, 1, &arguments->lanes, &arguments->lane_strides);
    const int64_t entries = arguments->lanes.count * arguments->count;
    arguments->keys = tgi_address_of(lanes.data);
    arguments->sorted = tgi_address_of(call->scratch);
    arguments->runs = arguments->sorted + (uint64_t)entries * ENTRY_SIZE;
    arguments->fault = tgi_address_of(call->queue->fault);
    arguments->step = call->index;
    TGI_LAUNCH(call, own->sort_runs,
               arguments->lanes.count * tgi_ceil_div(arguments->count, TGI_RANKED_ENTRIES),
               *arguments, step, err);
    for (arguments->run_length = TGI_SORTED_RUN;
         !err->code && arguments->run_length < arguments->count; arguments->run_length *= 2) {
        const tgi_address spare = arguments->runs;
        arguments->runs = arguments->sorted;
        arguments->sorted = spare;
        TGI_LAUNCH(call, own->merge_runs, tgi_groups_for(entries), *arguments, step, err);
    }
    return !err->code;
}

static bool prepare(const tgi_preparation *preparation, tgi_step *step, tg_error *err) {
    const tg_dtype dtype = step->operands[0]->dtype;
    const char *infinite = dtype == TG_F64    ? "0x7ff0000000000000"
                           : dtype == TG_F32  ? "0x7f800000"
                           : dtype == TG_BF16 ? "0x7f80"
                           : dtype == TG_F16  ? "0x7c00"
                                              : "0";
    const bool is_unsigned = dtype >= TG_U8 && dtype <= TG_U64;
    char text[128];
    snprintf(text, sizeof text,
             "#define BITS_AS %sint%d_t\n#define IS_UNSIGNED %d\n#define INFINITE %s\n",
             is_unsigned ? "u" : "", 8 * (int)tg_dtype_size(dtype), is_unsigned, infinite);
    return tgi_gpu_prepare_sorter(preparation, step, text, "", "keep_first", err);
}

static size_t scratch_size(const tgi_call *call) {
    return tgi_gpu_sort_scratch_size(tgi_view_count(call->operands[0]));
}

static bool run(const tgi_call *call, tg_error *err) {
    const int axis = (int)call->attrs[TGI_SORT_AXIS].integer;
    const tg_view *values = call->results[0];
    tg_view lanes = *call->operands[0];
    tgi_sort_arguments arguments = {.values = tgi_address_of(values->data),
                                    .indices = tgi_address_of(call->results[1]->data),
                                    .count = lanes.shape[axis],
                                    .key_stride = lanes.strides[axis],
                                    .kept = values->shape[axis],
                                    .inner = tgi_view_count_after(values, axis),
                                    .is_descending = call->attrs[TGI_SORT_DESCENDING].integer};
    lanes.shape[axis] = 1;
    return tgi_gpu_sort_lanes(call, &arguments, lanes, err) &&
           TGI_LAUNCH(call, ((const tgi_gpu_sorter *)call->step->prepared)->reader,
                      tgi_groups_for(tgi_view_count(values)), arguments, step, err);
}

const tgi_kernel tgi_gpu_sort = {.name = "sort",
                                 .operand_layout = TGI_STRIDED,
                                 .prepare = prepare,
                                 .scratch_size = scratch_size,
                                 .run = run};
