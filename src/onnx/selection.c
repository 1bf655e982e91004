/* Slice and Gather. */
#include "onnx/importer.h"
#include "onnx/movement.h"

typedef struct cut {
    int axis;
    tg_var start, end; /* i64 scalars */
    int64_t step;
} cut;

/* A bound counted from the start, and clamped from `low` to the size plus `high`. */
static tg_var clamped(tg_var bound, tg_dim size, int low, int high) {
    tg_trace *trace = bound.trace;
    const tg_var length = tg_dim_to_var(trace, size);
    const tg_var top = tg_add(length, tg_number(high));
    tg_dim told;
    /* Exporters write the largest integer of either width for "to the end". */
    if (tgi_onnx_tell(bound, &told) && tg_dim_is_known(told)) {
        if (told.value >= TGI_FAR || (told.value == INT32_MAX && size.form))
            return top;
        if (told.value <= -TGI_FAR)
            return tg_minimum(tg_scalar(trace, TG_I64, low), top);
    }
    bound = tg_where(tg_less(bound, tg_number(0)), tg_add(bound, length), bound);
    return tg_minimum(tg_maximum(bound, tg_number(low)), top);
}

/* Takes `*var` back through reshapes, casts and additions of constants, and gives their sum. */
static int64_t strip_offset(tg_var *var) {
    uint64_t offset = 0;
    while (tgi_var_fact(*var)) {
        const tg_node *node = &tgi_var_record(*var)->node;
        tg_dim added = tg_dim_of(0);
        int kept = 0;
        if (node->op == tgi_elementwise_op(TGI_ADD)) {
            kept = tgi_onnx_tell(tgi_var_at(var->trace, node->inputs[0]), &added);
            if ((!kept && !tgi_onnx_tell(tgi_var_at(var->trace, node->inputs[1]), &added)) ||
                !tg_dim_is_known(added))
                break;
        } else if (node->op != &tgi_op_reshape &&
                   (node->op != tgi_elementwise_op(TGI_CAST) ||
                    tg_dtype_is_float(tg_var_dtype(tgi_var_at(var->trace, node->inputs[0]))))) {
            break;
        }
        offset += (uint64_t)added.value;
        *var = tgi_var_at(var->trace, node->inputs[kept]);
    }
    return (int64_t)offset;
}

/* A loop cannot bind a size, but x[i : i + n] needs none. The run fails unless that range exists.
 */
static tg_var slice_window(tg_var x, cut own) {
    tg_var start = own.start;
    tg_var end = own.end;
    const int64_t length = (int64_t)((uint64_t)strip_offset(&end) - (uint64_t)strip_offset(&start));
    tg_dim told;
    if (!x.trace->body_depth || own.step != 1 || length < 0 ||
        !tgi_outlet_equal(start.outlet, end.outlet) || tgi_onnx_tell(start, &told))
        return tg_none();
    /* x[-n : 0] is empty, and not the last n. */
    const tg_var first = tg_where(tg_equal(own.end, tg_number(0)),
                                  tg_dim_to_var(x.trace, tg_var_dim(x, own.axis)), own.start);
    return tg_dynamic_slice(x, own.axis, first, tg_dim_of(length));
}

static tg_var slice(const tgi_onnx_call *call, tg_var x, cut own) {
    const tg_var window = slice_window(x, own);
    if (!tg_is_none(window))
        return window;
    const tg_dim size = tg_var_dim(x, own.axis);
    const bool down = own.step < 0;
    tg_dim start;
    tg_dim end;
    if (!down && tgi_onnx_tell(own.start, &start) && tgi_onnx_tell(own.end, &end) &&
        tg_dim_is_known(start) && tg_dim_is_known(end))
        return tg_slice(x, own.axis, start.value,
                        end.value == INT32_MAX && size.form ? TG_END : end.value, own.step);
    const tg_var first = clamped(own.start, size, 0, -down);
    const tg_var last = clamped(own.end, size, -down, -down);
    const tg_var span = tg_maximum(down ? tg_sub(first, last) : tg_sub(last, first), tg_number(0));
    const int64_t stride = down ? -own.step : own.step;
    const tg_var count = tg_floor_div(tg_add(span, tg_dim_to_var(x.trace, tg_dim_of(stride - 1))),
                                      tg_dim_to_var(x.trace, tg_dim_of(stride)));
    const tg_dim length = tgi_onnx_size(call, count);
    if (tgi_dim_is(length, 0))
        return tgi_slice(x, own.axis, length, length, 1);
    return tgi_slice(x, own.axis, tgi_onnx_size(call, tg_maximum(first, tg_number(0))), length,
                     own.step);
}

static tg_var bounds_of(const tgi_onnx_call *call, const char *name, int input) {
    const tg_var bounds = tgi_onnx_list_operand(call, name, input);
    if (tg_var_rank(bounds) != 1)
        return tgi_onnx_fail(call, "%s must be a vector", name);
    if (!tg_dim_is_known(tg_var_dim(bounds, 0)))
        tgi_onnx_need_sizes(call, "the number of axes is only known while running");
    return tgi_as_index("Slice", call->trace, bounds);
}

static void lower_slice(const tgi_onnx_call *call) {
    tg_var x = call->inputs[0];
    const tg_var starts = bounds_of(call, "starts", 1);
    const tg_var ends = bounds_of(call, "ends", 2);
    const tgi_onnx_integers axes = tgi_onnx_integer_setting(call, "axes", 3);
    const tgi_onnx_integers steps = tgi_onnx_known_integers(call, tgi_onnx_input(call, 4));
    const int64_t count = tg_var_dim(starts, 0).value;
    if (count != tg_var_dim(ends, 0).value || count > tg_var_rank(x) ||
        (axes.items && axes.count != count) || (steps.items && steps.count != count))
        tgi_onnx_fail(call, "starts, ends, axes and steps need one length, of at most the rank");
    for (int i = 0; tgi_onnx_ok(call) && i < count; i++) {
        const cut own = {tgi_onnx_axis(call, axes.items ? axes.items[i] : i, tg_var_rank(x)),
                         tg_index(starts, 0, i), tg_index(ends, 0, i),
                         steps.items ? tgi_clamped_step(steps.items[i]) : 1};
        x = own.step ? slice(call, x, own) : tgi_onnx_fail(call, "a step is 0");
    }
    call->outputs[0] = x;
}

static void lower_gather(const tgi_onnx_call *call) {
    const tg_var x = call->inputs[0];
    const tg_var indices = call->inputs[1];
    const int axis = tgi_onnx_axis(call, tgi_onnx_integer(call, "axis", 0), tg_var_rank(x));
    tg_dim index;
    if (!tg_var_rank(indices) && tgi_onnx_tell(indices, &index) && tg_dim_is_known(index))
        call->outputs[0] = tg_index(x, axis, index.value);
    else if (!axis && tg_var_rank(indices) < TG_MAX_RANK && tgi_onnx_take_as_embedding(call, x))
        call->outputs[0] = tg_cast(tg_lookup((tg_weight){x}, indices), tg_var_dtype(x));
    else
        call->outputs[0] = tg_take(x, indices, axis);
}

TGI_ONNX_FAMILY(tgi_onnx_selection) = {
    {"Gather", lower_gather, 2},
    {"Slice", lower_slice, 1},
    {0},
};
