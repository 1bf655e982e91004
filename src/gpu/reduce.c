/* Reductions. A long one with few results is cut into chunks, which a second launch joins. */
#include "gpu/shared.h"

#include "ops/common.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    MAX_PARTIALS = 1 << 16,
    WANTED_GROUPS = 1024,
    MEMBERS_PER_THREAD = 8,
    NEIGHBOURS = 32, /* threads whose loads are made as one */
};

extern const char tgi_source_reduce[];

static bool prepare(const tgi_preparation *preparation, tgi_step *step, tg_error *err) {
    if (step->op == &tgi_op_argmax || step->op == &tgi_op_argmin)
        step->kernel_name = "arg_reduce";
    /* A product can pass out of range on its way. */
    const tg_dtype dtype = step->operands[0]->dtype;
    const bool is_product = step->op == &tgi_op_product;
    char text[128];
    snprintf(text, sizeof text,
             "#define DTYPE %s\n#define IS_SUM %d\n#define IS_PRODUCT %d\n#define TOTAL %s\n",
             tg_dtype_name(dtype), step->op == &tgi_op_sum, is_product,
             is_product ? tgi_gpu_total_type(dtype) : "VALUE(DTYPE)");
    step->prepared =
        tgi_gpu_compile_shared(preparation, text, "", tgi_source_reduce, "reduce", err);
    return step->prepared;
}

static size_t scratch_size(const tgi_call *call) {
    const int64_t members = tgi_view_count(call->operands[0]);
    return (size_t)tgi_min(members, MAX_PARTIALS) * TGI_PARTIAL_SIZE;
}

/* Reduces `x` to `shape`. It may instead leave partials, and then `chunks` is above 1. */
static bool launch(const tgi_call *call, tgi_reduce_arguments *arguments, const tg_view *x,
                   const int64_t *shape, tg_error *err) {
    tg_view places = *x, members = *x;
    for (int axis = 0; axis < x->rank; axis++)
        (shape[axis] == x->shape[axis] ? &members : &places)->shape[axis] = 1;
    tgi_describe_walk(&places, 1, &arguments->places, &arguments->place_strides);
    tgi_describe_walk(&members, 1, &arguments->members, &arguments->member_strides);
    const int64_t place_count = arguments->places.count, member_count = arguments->members.count;

    const bool places_are_nearer = place_count > 1 && llabs(arguments->place_strides.of[0]) <
                                                          llabs(arguments->member_strides.of[0]);
    int64_t lanes = tgi_lanes_for(member_count / MEMBERS_PER_THREAD);
    if (places_are_nearer)
        lanes = tgi_min(lanes, TGI_GROUP_SIZE / tgi_lanes_for(tgi_min(place_count, NEIGHBOURS)));
    const int64_t blocks = tgi_ceil_div(place_count, TGI_GROUP_SIZE / lanes);
    const int64_t chunks = tgi_min(member_count / (lanes * MEMBERS_PER_THREAD * 4),
                                   tgi_min(WANTED_GROUPS / blocks, MAX_PARTIALS / place_count));
    arguments->lanes = lanes;
    arguments->lane_step = places_are_nearer ? TGI_GROUP_SIZE / lanes : 1;
    arguments->chunks = arguments->reads_partials ? 1 : tgi_max(chunks, 1);
    arguments->chunk_length = tgi_ceil_div(member_count, arguments->chunks);
    return TGI_LAUNCH(call, call->step->prepared, blocks * arguments->chunks, *arguments,
                      reads_partials, err);
}

static bool run(const tgi_call *call, tg_error *err) {
    const tg_op *op = call->step->op;
    tgi_reduce_arguments arguments = {.result = tgi_address_of(call->results[0]->data),
                                      .x = tgi_address_of(call->operands[0]->data),
                                      .partials = tgi_address_of(call->scratch),
                                      .wants_smallest = op == &tgi_op_min || op == &tgi_op_argmin,
                                      .wants_index = op == &tgi_op_argmax || op == &tgi_op_argmin};
    if (!launch(call, &arguments, call->operands[0], call->results[0]->shape, err))
        return false;
    if (arguments.chunks == 1)
        return true;
    const tg_view partials = TG_VIEW(NULL, TG_U8, arguments.places.count, arguments.chunks);
    arguments.reads_partials = true;
    return launch(call, &arguments, &partials, (const int64_t[TG_MAX_RANK]){partials.shape[0], 1},
                  err);
}

const tgi_kernel tgi_gpu_reduce = {.name = "reduce",
                                   .operand_layout = TGI_STRIDED,
                                   .prepare = prepare,
                                   .scratch_size = scratch_size,
                                   .run = run};
