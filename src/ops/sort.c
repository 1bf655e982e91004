/* Sorting, and top-k as a sort that keeps only its first elements. */
#include "ops/ranking.h"
#include "ops/rules.h"

tgi_ranking tgi_ranking_of(const tg_attr *attrs, const tg_view *x, const tg_view *values,
                           const tg_view *indices) {
    const int axis = (int)attrs[TGI_SORT_AXIS].integer;
    tgi_ranking ranking = {x->data,
                           values->data,
                           indices->data,
                           x->dtype,
                           attrs[TGI_SORT_DESCENDING].integer,
                           x->shape[axis],
                           values->shape[axis],
                           tgi_view_count_after(x, axis)};
    ranking.lanes = ranking.length ? tgi_lane_count(x, axis) : 0;
    return ranking;
}

static size_t sort_scratch_size(const tg_kernel_call *call) {
    const tgi_ranking ranking =
        tgi_ranking_of(call->attrs, call->inputs, call->outputs, call->outputs + 1);
    return tgi_ranking_scratch_size(&ranking);
}

static bool sort_kernel(const tg_kernel_call *call, tg_error *err) {
    (void)err;
    tgi_ranking ranking =
        tgi_ranking_of(call->attrs, call->inputs, call->outputs, call->outputs + 1);
    tgi_rank_lanes(&ranking, 0, ranking.lanes, call->scratch);
    return true;
}

static bool infer_sort(const tg_inference *inference, tg_error *err) {
    const tg_fact *x = inference->inputs[0];
    const int64_t axis = inference->attrs[TGI_SORT_AXIS].integer;
    const tg_shape *length = &inference->attrs[TGI_SORT_LENGTH].dims;
    if (inference->output_count != 2)
        return tg_fail(err, TG_ERROR_ARGUMENT, "it has 2 outputs");
    if (!tgi_check_axis(axis, x->shape.rank, err))
        return false;
    if (length->rank != 1 || !tgi_guard_at_most(inference->trace, tg_dim_of(0), length->dims[0]) ||
        !tgi_guard_at_most(inference->trace, length->dims[0], x->shape.dims[axis]))
        return tgi_refuse(err, "the length must be from 0 to the size of the axis");
    for (int i = 0; i < 2; i++) {
        inference->outputs[i].dtype = i ? TG_I64 : x->dtype;
        inference->outputs[i].shape = x->shape;
        inference->outputs[i].shape.dims[axis] = length->dims[0];
    }
    return true;
}

static const tg_attr_spec sort_attrs[] = {
    [TGI_SORT_AXIS] = {"axis", TG_ATTR_INT},
    [TGI_SORT_DESCENDING] = {"descending", TG_ATTR_BOOL},
    [TGI_SORT_LENGTH] = {"length", TG_ATTR_DIMS},
};

static bool sort_gradient(const tg_backward *backward) {
    backward->gradients[0] =
        tg_scatter(tgi_zeros_like(backward->inputs[0]), backward->outputs[1],
                   backward->cotangents[0], (int)backward->attrs[TGI_SORT_AXIS].integer);
    return true;
}

const tg_op tgi_op_sort = {.name = "sort",
                           TGI_ATTRS(sort_attrs),
                           TGI_INPUTS(1, 1),
                           .infer = infer_sort,
                           .kernel = sort_kernel,
                           .scratch_size = sort_scratch_size,
                           .gradient = sort_gradient,
                           .batch = tgi_batch_along_axis};

tg_ranked tgi_sort_first(tg_var x, int axis, bool descending, tg_dim length) {
    const tg_attr attrs[] = {
        [TGI_SORT_AXIS] = {.integer = axis},
        [TGI_SORT_DESCENDING] = {.integer = descending},
        [TGI_SORT_LENGTH] = {.dims = TG_SHAPE(length)},
    };
    tg_var outputs[] = {tgi_failed_var(x.trace), tgi_failed_var(x.trace)};
    tg_apply(x.trace, &tgi_op_sort, attrs, &x, 1, outputs, 2);
    return (tg_ranked){outputs[0], outputs[1]};
}

tg_ranked tg_sort(tg_var x, int axis, bool descending) {
    const tg_fact *fact = tgi_operand_axis("sort", x, &axis);
    return tgi_sort_first(x, axis, descending, fact ? fact->shape.dims[axis] : tg_dim_of(0));
}

tg_ranked tg_top_k(tg_var x, int64_t k, int axis) {
    const tg_fact *fact = tgi_operand_axis("top_k", x, &axis);
    if (fact && (k < 0 || !tgi_guard_at_most(x.trace, tg_dim_of(k), fact->shape.dims[axis])))
        tg_trace_fail(x.trace, TG_ERROR_SHAPE, "top_k", "axis %d does not have %lld elements: %s",
                      axis, (long long)k, tgi_fact_name(fact).text);
    return tgi_sort_first(x, axis, true, tg_dim_of(k));
}
