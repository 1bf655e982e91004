/* Iota, random bits, take, gather, dynamic windows and cache appends. */
#include "gpu/shared.h"

#include "ops/common.h"

/* Each group of an append reads all of the positions. */
enum { MAX_APPEND_GROUPS = 1024 };

extern const char tgi_source_index[];

static bool prepare(const tgi_preparation *preparation, tgi_step *step, tg_error *err) {
    step->prepared =
        tgi_gpu_compile_shared(preparation, "", "", tgi_source_index, step->kernel->name, err);
    return step->prepared;
}

static bool run_iota(const tgi_call *call, tg_error *err) {
    const tgi_iota_arguments arguments = {.result = tgi_address_of(call->results[0]->data),
                                          .start = call->attrs[0].dims.dims[0].value,
                                          .count = call->results[0]->shape[0]};
    return TGI_LAUNCH(call, call->step->prepared, tgi_groups_for(arguments.count), arguments, start,
                      err);
}

static bool run_random_bits(const tgi_call *call, tg_error *err) {
    const tgi_random_arguments arguments = {.result = tgi_address_of(call->results[0]->data),
                                            .key = tgi_address_of(call->operands[0]->data),
                                            .count = tgi_view_count(call->results[0])};
    return TGI_LAUNCH(call, call->step->prepared, tgi_groups_for(tgi_ceil_div(arguments.count, 2)),
                      arguments, count, err);
}

static bool run_dynamic(const tgi_call *call, tg_error *err) {
    const int axis = (int)call->attrs[0].integer;
    const bool is_update = call->step->op == &tgi_op_dynamic_update;
    const tg_view *x = call->operands[0], *result = call->results[0];
    const tg_view *shifted = is_update ? call->operands[2] : x;
    tgi_dynamic_arguments arguments = {.result = tgi_address_of(result->data),
                                       .x = tgi_address_of(x->data),
                                       .start = tgi_address_of(call->operands[1]->data),
                                       .updates = tgi_address_of(shifted->data),
                                       .fault = tgi_address_of(call->queue->fault),
                                       .step = call->index,
                                       .element_size = (int64_t)tg_dtype_size(x->dtype),
                                       .size = x->shape[axis],
                                       .length = (is_update ? shifted : result)->shape[axis],
                                       .is_update = is_update,
                                       .start_stride = shifted->strides[axis]};
    tg_view views[] = {*result, *result, *result};
    for (int i = 0; i < x->rank; i++) {
        views[0].strides[i] = x->strides[i];
        views[1].strides[i] = shifted->strides[i];
        views[2].strides[i] = i == axis;
    }
    tgi_describe_walk(views, TGI_COUNT(views), &arguments.walk, arguments.strides);
    return TGI_LAUNCH(call, call->step->prepared, tgi_groups_for(arguments.walk.count), arguments,
                      step, err);
}

/* Gives x, held at the start of its axis, and the indices the shape of the result. */
static void spread(const tgi_call *call, int axis, tg_view *views) {
    const tg_view *x = call->operands[0], *indices = call->operands[1], *result = call->results[0];
    if (call->step->op == &tgi_op_gather) {
        views[0] = tgi_view_broadcast(x, result);
        views[0].strides[axis] = 0;
        views[1] = tgi_view_broadcast(indices, result);
        return;
    }
    views[0] = views[1] = *result;
    for (int i = 0; i < result->rank; i++) {
        const bool is_of_indices = i >= axis && i < axis + indices->rank;
        views[0].strides[i] = is_of_indices ? 0 : x->strides[i < axis ? i : i + 1 - indices->rank];
        views[1].strides[i] = is_of_indices ? indices->strides[i - axis] : 0;
    }
}

static bool run_gather(const tgi_call *call, tg_error *err) {
    const tg_view *x = call->operands[0];
    const int axis = (int)call->attrs[0].integer;
    tgi_gather_arguments arguments = {.result = tgi_address_of(call->results[0]->data),
                                      .x = tgi_address_of(x->data),
                                      .indices = tgi_address_of(call->operands[1]->data),
                                      .fault = tgi_address_of(call->queue->fault),
                                      .step = call->index,
                                      .element_size = (int64_t)tg_dtype_size(x->dtype),
                                      .axis_size = x->shape[axis],
                                      .axis_stride = x->strides[axis]};
    tg_view views[2];
    spread(call, axis, views);
    tgi_describe_walk(views, 2, &arguments.walk, arguments.strides);
    return TGI_LAUNCH(call, call->step->prepared, tgi_groups_for(arguments.walk.count), arguments,
                      step, err);
}

static bool run_cache_append(const tgi_call *call, tg_error *err) {
    const tg_view *cache = call->results[0], *entries = call->operands[1];
    const tgi_append_arguments arguments = {
        .cache = tgi_address_of(cache->data),
        .entries = tgi_address_of(entries->data),
        .positions = tgi_address_of(call->operands[2]->data),
        .fault = tgi_address_of(call->queue->fault),
        .step = call->index,
        .element_size = (int64_t)tg_dtype_size(cache->dtype),
        .groups = tgi_min(tgi_groups_for(tgi_view_count(entries)), MAX_APPEND_GROUPS),
        .batch = entries->shape[0],
        .heads = entries->shape[1],
        .tokens = entries->shape[2],
        .size = entries->shape[3],
        .capacity = cache->shape[2],
        .cache_strides = tgi_strides4_of(cache),
        .entry_strides = tgi_strides4_of(entries),
        .position_strides = tgi_strides4_of(call->operands[2])};
    return TGI_LAUNCH(call, call->step->prepared, arguments.groups, arguments, step, err);
}

const tgi_kernel tgi_gpu_iota = {.name = "iota", .prepare = prepare, .run = run_iota};
const tgi_kernel tgi_gpu_random_bits = {
    .name = "random_bits", .prepare = prepare, .run = run_random_bits};
const tgi_kernel tgi_gpu_dynamic = {.name = "dynamic_window",
                                    .operand_layout = TGI_STRIDED,
                                    .prepare = prepare,
                                    .run = run_dynamic};
const tgi_kernel tgi_gpu_gather = {
    .name = "gather", .operand_layout = TGI_STRIDED, .prepare = prepare, .run = run_gather};
const tgi_kernel tgi_gpu_cache_append = {.name = "cache_append",
                                         .operand_layout = TGI_STRIDED,
                                         .result_layout = TGI_STRIDED,
                                         .in_place = true,
                                         .prepare = prepare,
                                         .run = run_cache_append};
