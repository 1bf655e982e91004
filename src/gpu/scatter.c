/* Scatter and scatter_add. */
#include "gpu/shared.h"

#include "ops/common.h"

#include <stdio.h>

enum { X, INDICES, UPDATES };
enum { ENTRY_SIZE = 16 };

extern const char tgi_source_scatter[];

typedef struct functions {
    tgi_gpu_function *sort_runs, *merge_runs, *scatter;
} functions;

static bool prepare(const tgi_preparation *preparation, tgi_step *step, tg_error *err) {
    const tg_dtype dtype = step->operands[X]->dtype;
    char text[96];
    snprintf(text, sizeof text, "#define DTYPE %s\n#define IS_SUM %d\n#define TOTAL %s\n",
             tg_dtype_name(dtype), step->op == &tgi_op_scatter_add,
             tg_dtype_is_float(dtype) ? "widest_real" : "uint64_t");
    const functions own = {
        tgi_gpu_compile_shared(preparation, text, "", tgi_source_scatter, "sort_runs", err),
        tgi_gpu_compile_shared(preparation, text, "", tgi_source_scatter, "merge_runs", err),
        tgi_gpu_compile_shared(preparation, text, "", tgi_source_scatter, "scatter", err)};
    step->prepared = tgi_pool_copy(preparation->pool, &own, 1, sizeof own, err);
    return step->prepared;
}

/* The first index of each lane. Lanes that share their indices count once. */
static tg_view distinct_lanes(const tgi_call *call) {
    tg_view lanes = *call->operands[INDICES];
    for (int axis = 0; axis < lanes.rank; axis++)
        if (axis == call->attrs[0].integer || !lanes.strides[axis])
            lanes.shape[axis] = 1;
    return lanes;
}

static size_t scratch_size(const tgi_call *call) {
    const tg_view lanes = distinct_lanes(call);
    const int64_t count = call->operands[INDICES]->shape[call->attrs[0].integer];
    int64_t bytes = 0;
    if (count <= TGI_UNSORTED_ENTRIES)
        return 0;
    return tgi_mul(tgi_view_count(&lanes) * count, (int64_t)2 * ENTRY_SIZE, &bytes) ? (size_t)bytes
                                                                                    : SIZE_MAX;
}

/* Sorts the indices, and makes `lanes` a view of each lane's first entry. */
static bool sort(const tgi_call *call, tgi_scatter_arguments *arguments, tg_view *lanes,
                 tg_error *err) {
    const functions *own = call->step->prepared;
    tg_view walked = *lanes;
    tgi_describe_walk(&walked, 1, &arguments->lanes, &arguments->lane_strides);
    int64_t entries = arguments->count;
    for (int axis = lanes->rank - 1; axis >= 0; entries *= lanes->shape[axis--])
        lanes->strides[axis] = entries;
    arguments->sorted = tgi_address_of(call->scratch);
    arguments->runs = arguments->sorted + (uint64_t)entries * ENTRY_SIZE;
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

static bool run(const tgi_call *call, tg_error *err) {
    const int axis = (int)call->attrs[0].integer;
    const tg_view *x = call->operands[X], *indices = call->operands[INDICES];
    const tg_view *updates = call->operands[UPDATES];
    tgi_scatter_arguments arguments = {.result = tgi_address_of(call->results[0]->data),
                                       .x = tgi_address_of(x->data),
                                       .indices = tgi_address_of(indices->data),
                                       .updates = tgi_address_of(updates->data),
                                       .fault = tgi_address_of(call->queue->fault),
                                       .step = call->index,
                                       .size = x->shape[axis],
                                       .count = indices->shape[axis],
                                       .index_stride = indices->strides[axis],
                                       .update_stride = updates->strides[axis]};
    tg_view lanes = distinct_lanes(call);
    if (arguments.count > TGI_UNSORTED_ENTRIES && !sort(call, &arguments, &lanes, err))
        return false;
    tg_view views[] = {*x, *x, *x, *x};
    for (int i = 0; i < x->rank; i++) {
        views[1].strides[i] = i == axis ? 0 : updates->strides[i];
        views[2].strides[i] = lanes.shape[i] == 1 ? 0 : lanes.strides[i];
        views[3].strides[i] = i == axis;
    }
    tgi_describe_walk(views, TGI_COUNT(views), &arguments.walk, arguments.strides);
    return TGI_LAUNCH(call, ((const functions *)call->step->prepared)->scatter,
                      tgi_groups_for(arguments.walk.count), arguments, step, err);
}

const tgi_kernel tgi_gpu_scatter = {.name = "scatter",
                                    .operand_layout = TGI_STRIDED,
                                    .prepare = prepare,
                                    .scratch_size = scratch_size,
                                    .run = run};
