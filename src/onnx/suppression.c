/*
 * NonMaxSuppression. Each class of each image is a lane, which holds only the boxes that pass the
 * score threshold. In one step of the loop, every lane selects its best box and drops those that
 * overlap it.
 */
#include "onnx/operator.h"

#include <float.h>
#include <math.h>
#include <tgraph/loop.h>

/* Apart from the two scalars, each is [images, classes, candidates]. */
typedef struct suppression {
    tg_var lows[2], highs[2];
    tg_var areas;
    tg_var most, most_overlap;
} suppression;

/* A candidate's score is -infinity once it is out, and its turn is -1 unless it was selected. */
enum { STEP, SCORES, TURNS, STATE_COUNT };

static tg_var is_in(tg_var scores) {
    return tg_not_equal(scores, tg_number(-INFINITY));
}

static void goes_on(tg_trace *trace, void *context, const tg_var *state, tg_var *outputs) {
    (void)trace;
    const suppression *job = context;
    const tg_var best = tg_max(state[SCORES], TG_AXES(2));
    outputs[0] = tg_and(tg_less(state[STEP], job->most), tg_any(is_in(best), TG_ALL_AXES));
}

static void select_best(tg_trace *trace, void *context, const tg_var *state, tg_var *next) {
    const suppression *job = context;
    const tg_var best = tg_expand_dims(tg_argmax(state[SCORES], 2), 2);
    tg_var sides[2];
    for (int axis = 0; axis < 2; axis++) {
        const tg_var low = tg_maximum(job->lows[axis], tg_gather(job->lows[axis], best, 2));
        const tg_var high = tg_minimum(job->highs[axis], tg_gather(job->highs[axis], best, 2));
        sides[axis] = tg_maximum(tg_sub(high, low), tg_number(0));
    }
    const tg_var shared = tg_mul(sides[0], sides[1]);
    const tg_var joined = tg_sub(tg_add(job->areas, tg_gather(job->areas, best, 2)), shared);
    const tg_var left = tg_where(tg_greater(tg_div(shared, joined), job->most_overlap),
                                 tg_number(-INFINITY), state[SCORES]);
    const tg_var turn = tg_where(is_in(tg_gather(state[SCORES], best, 2)), state[STEP],
                                 tg_gather(state[TURNS], best, 2));
    next[STEP] = tg_add(state[STEP], tg_scalar(trace, TG_I64, 1));
    next[SCORES] = tg_scatter(left, best, tg_number(-INFINITY), 2);
    next[TURNS] = tg_scatter(state[TURNS], best, turn, 2);
}

static tg_var with_one_more(tg_var x, int axis, double value) {
    return tg_pad(x, axis, tg_dim_of(0), tg_dim_of(1), tg_number(value));
}

/* The indices of the boxes that pass, in order. The rest of a lane, never none of it, is -1. */
static tg_var find_candidates(const tgi_onnx_call *call, tg_var passes) {
    tg_shape shape = tg_var_shape(passes);
    passes = tg_cast(passes, TG_I64);
    const tg_var boxes = tg_iota(call->trace, TG_I64, shape.dims[2]);
    const tg_var counts = with_one_more(tg_flatten(tg_sum(passes, TG_AXES(2)), 0, 1), 0, 0);
    shape.dims[2] = tg_dim_add(tgi_onnx_size(call, tg_max(counts, TG_ALL_AXES)), tg_dim_of(1));
    /* Those that fail all land in a first place, which is dropped. */
    const tg_var none = tg_pad(tg_full(call->trace, TG_I64, shape, -1), 2, tg_dim_of(1),
                               tg_dim_of(0), tg_number(-1));
    const tg_var placed = tg_scatter(none, tg_mul(tg_cumsum(passes, 2), passes), boxes, 2);
    return tg_narrow(placed, 2, tg_dim_of(1), shape.dims[2]);
}

static void describe_boxes(const tgi_onnx_call *call, tg_var candidates, suppression *job) {
    const bool are_centred = tgi_onnx_integer(call, "center_point_box", 0);
    const tg_var boxes = tg_expand_dims(with_one_more(tg_cast(call->inputs[0], TG_F32), 1, 0), 1);
    tg_var sides[2];
    for (int axis = 0; axis < 2; axis++) {
        const tg_var first = tg_gather(tg_index(boxes, 3, axis), candidates, 2);
        const tg_var second = tg_gather(tg_index(boxes, 3, 2 + axis), candidates, 2);
        const tg_var half = tg_mul(second, tg_number(0.5));
        job->lows[axis] = are_centred ? tg_sub(first, half) : tg_minimum(first, second);
        job->highs[axis] = are_centred ? tg_add(first, half) : tg_maximum(first, second);
        sides[axis] = tg_sub(job->highs[axis], job->lows[axis]);
    }
    job->areas = tg_mul(sides[0], sides[1]);
}

/* Rows of an image, a class and a box, by lane and then by turn. */
static tg_var list_selected(const tgi_onnx_call *call, tg_var candidates, tg_var turns) {
    const tg_shape shape = tg_var_shape(candidates);
    turns = tg_flatten(turns, 0, 1);
    const tg_var is_selected = tg_greater_equal(turns, tg_number(0));
    const tg_var counts = tg_sum(is_selected, TG_KEEP_AXES(1));
    const tg_dim total = tgi_onnx_size(call, tg_sum(counts, TG_ALL_AXES));
    const tg_var rows =
        tg_where(is_selected, tg_add(tg_sub(tg_cumsum(counts, 0), counts), turns), tg_number(-1));
    const tg_var sources =
        tg_scatter(tg_full(call->trace, TG_I64, TG_SHAPE(tg_dim_add(total, tg_dim_of(1))), 0),
                   tg_flatten(rows, 0, 1), tg_iota(call->trace, TG_I64, tg_shape_count(shape)), 0);
    const tg_var chosen = tg_narrow(sources, 0, tg_dim_of(0), total);
    const tg_var lanes = tg_floor_div(chosen, tg_dim_to_var(call->trace, shape.dims[2]));
    const tg_var classes = tg_dim_to_var(call->trace, shape.dims[1]);
    const tg_var columns[] = {tg_floor_div(lanes, classes), tg_mod(lanes, classes),
                              tg_take(tg_flatten(candidates, 0, 2), chosen, 0)};
    return tg_stack(columns, 3, 1);
}

static tg_var scalar_input(const tgi_onnx_call *call, int index, tg_dtype dtype) {
    const tg_var given = tgi_onnx_input(call, index);
    return tg_is_none(given) ? tg_scalar(call->trace, dtype, 0)
                             : tg_cast(tg_reshape(given, TG_SCALAR), dtype);
}

static void lower_suppression(const tgi_onnx_call *call) {
    const tg_var scores = tg_cast(call->inputs[1], TG_F32);
    const tg_shape shape = tg_var_shape(scores), boxes = tg_var_shape(call->inputs[0]);
    const tg_shape wanted = TG_SHAPE(shape.dims[0], shape.dims[2], 4);
    if (shape.rank != 3 || !tgi_guard_shapes(call->trace, &boxes, &wanted, -1)) {
        tgi_onnx_fail(call, "boxes must be [images, count, 4] for scores [images, classes, count]");
        return;
    }
    const tg_var candidates =
        find_candidates(call, tg_is_none(tgi_onnx_input(call, 4))
                                  ? tg_full(call->trace, TG_BOOL, shape, 1)
                                  : tg_greater(scores, scalar_input(call, 4, TG_F32)));
    suppression job = {.most = scalar_input(call, 2, TG_I64),
                       .most_overlap = scalar_input(call, 3, TG_F32)};
    describe_boxes(call, candidates, &job);
    const tg_var own_scores = tg_gather(with_one_more(scores, 2, 0), candidates, 2);
    tg_var state[STATE_COUNT] = {
        [STEP] = tg_scalar(call->trace, TG_I64, 0),
        [SCORES] = tg_where(tg_less(candidates, tg_number(0)), tg_number(-INFINITY),
                            tg_maximum(own_scores, tg_number(-FLT_MAX))),
        [TURNS] = tg_full(call->trace, TG_I64, tg_var_shape(candidates), -1),
    };
    tg_while(goes_on, select_best, &job, state, STATE_COUNT);
    call->outputs[0] = list_selected(call, candidates, state[TURNS]);
}

TGI_ONNX_FAMILY(tgi_onnx_suppression) = {
    {"NonMaxSuppression", lower_suppression, 2},
    {0},
};
