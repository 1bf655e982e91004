/* Scatter and scatter_add. */
#include "gpu/sort.h"

#include "ops/common.h"

#include <stdio.h>

enum { X, INDICES, UPDATES };

extern const char tgi_source_scatter[];

static bool prepare(const tgi_preparation *preparation, tgi_step *step, tg_error *err) {
    const tg_dtype dtype = step->operands[X]->dtype;
    char text[96];
    snprintf(text, sizeof text, "#define DTYPE %s\n#define IS_SUM %d\n#define TOTAL %s\n",
             tg_dtype_name(dtype), step->op == &tgi_op_scatter_add, tgi_gpu_total_type(dtype));
    return tgi_gpu_prepare_sorter(preparation, step, text, tgi_source_scatter, "scatter", err);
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
    return count > TGI_UNSORTED_ENTRIES ? tgi_gpu_sort_scratch_size(tgi_view_count(&lanes) * count)
                                        : 0;
}

/* Sorts the indices, and makes `lanes` a view of each lane's first entry. */
static bool sort(const tgi_call *call, tgi_scatter_arguments *arguments, tg_view *lanes,
                 tg_error *err) {
    tgi_sort_arguments sorting = {
        .size = arguments->size, .count = arguments->count, .key_stride = arguments->index_stride};
    tgi_gpu_sort_lanes(call, &sorting, *lanes, err);
    arguments->sorted = sorting.sorted;
    int64_t entries = arguments->count;
    for (int axis = lanes->rank - 1; axis >= 0; entries *= lanes->shape[axis--])
        lanes->strides[axis] = entries;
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
    return TGI_LAUNCH(call, ((const tgi_gpu_sorter *)call->step->prepared)->reader,
                      tgi_groups_for(arguments.walk.count), arguments, step, err);
}

const tgi_kernel tgi_gpu_scatter = {.name = "scatter",
                                    .operand_layout = TGI_STRIDED,
                                    .prepare = prepare,
                                    .scratch_size = scratch_size,
                                    .run = run};
