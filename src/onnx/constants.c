/* Operators that make values from attributes and sizes. */
#include "onnx/importer.h"

static void lower_constant(const tgi_onnx_call *call) {
    const tgi_onnx_attribute *value = tgi_onnx_attribute_of(call, "value");
    value = value ? value : tgi_onnx_attribute_of(call, "sparse_value");
    if (value && value->tensor && call->output_count) {
        call->outputs[0] =
            tgi_onnx_add_stored(call->scope->importer, call->node->outputs[0], value->tensor, true);
        return;
    }
    static const char *const names[] = {"value_int", "value_ints", "value_float", "value_floats"};
    for (size_t i = 0; i < TGI_COUNT(names); i++) {
        if (!tgi_onnx_attribute_of(call, names[i]))
            continue;
        const tgi_onnx_integers integers =
            i < 2 ? tgi_onnx_integer_list(call, names[i]) : (tgi_onnx_integers){0};
        const tgi_onnx_reals reals =
            i < 2 ? (tgi_onnx_reals){0} : tgi_onnx_real_list(call, names[i]);
        const tg_var list =
            i < 2 ? tg_constant(call->trace, TG_VIEW(integers.items, TG_I64, integers.count))
                  : tg_cast(tg_constant(call->trace, TG_VIEW(reals.items, TG_F64, reals.count)),
                            TG_F32);
        call->outputs[0] = i % 2 ? list : tg_reshape(list, TG_SCALAR);
        return;
    }
    tgi_onnx_refuse(call, "only numbers are supported");
}

static void lower_constant_of_shape(const tgi_onnx_call *call) {
    const tgi_onnx_attribute *value = tgi_onnx_attribute_of(call, "value");
    const tg_var fill = value && value->tensor ? tgi_onnx_add_stored(call->scope->importer, "value",
                                                                     value->tensor, true)
                                               : tg_scalar(call->trace, TG_F32, 0);
    call->outputs[0] =
        tg_broadcast(tg_reshape(fill, TG_SCALAR), tgi_onnx_shape(call, call->inputs[0]));
}

static int64_t clamped_axis(int64_t axis, int rank) {
    return axis < 0 ? tgi_max(axis + rank, 0) : tgi_min(axis, rank);
}

static void lower_shape(const tgi_onnx_call *call) {
    const tg_shape shape = tg_var_shape(call->inputs[0]);
    const int64_t start = clamped_axis(tgi_onnx_integer(call, "start", 0), shape.rank);
    const int64_t end = clamped_axis(tgi_onnx_integer(call, "end", shape.rank), shape.rank);
    const tg_shape part = tg_shape_of((int)tgi_max(end - start, 0), shape.dims + start);
    call->outputs[0] = tgi_onnx_shape_value(call->trace, &part);
}

static void lower_size(const tgi_onnx_call *call) {
    const tg_shape shape = tg_var_shape(call->inputs[0]);
    call->outputs[0] = tg_dim_to_var(call->trace, tg_shape_count(shape));
}

/* As an i64 scalar, if it is an integer, a whole constant, or a cast of an integer; else none. */
static tg_var whole_number(tg_var operand) {
    const tg_node *node = &tgi_var_record(operand)->node;
    if (node->op == tgi_elementwise_op(TGI_CAST) && tg_var_dtype(operand) >= TG_F32)
        operand = tgi_var_at(operand.trace, node->inputs[0]);
    const tgi_onnx_reals known = tgi_onnx_constant_reals(operand);
    const bool is_whole =
        !tg_dtype_is_float(tg_var_dtype(operand)) ||
        (known.count == 1 && known.items[0] >= INT32_MIN && known.items[0] <= INT32_MAX &&
         known.items[0] == (int32_t)known.items[0]);
    return is_whole ? tg_reshape(tg_cast(operand, TG_I64), TG_SCALAR) : tg_none();
}

static void lower_range(const tgi_onnx_call *call) {
    tg_trace *trace = call->trace;
    const tg_dtype dtype = tg_var_dtype(call->inputs[0]);
    tg_var bounds[3] = {0};
    bool is_whole = true;
    for (int i = 0; tgi_onnx_ok(call) && i < 3; i++) {
        bounds[i] = whole_number(call->inputs[i]);
        is_whole = is_whole && !tg_is_none(bounds[i]);
    }
    if (!tgi_onnx_ok(call))
        return;
    for (int i = 0; !is_whole && i < 3; i++)
        bounds[i] = tg_reshape(tg_cast(call->inputs[i], TG_F64), TG_SCALAR);
    const tg_var start = bounds[0], limit = bounds[1], delta = bounds[2];
    const tg_var steps = is_whole ? tg_neg(tg_floor_div(tg_sub(start, limit), delta))
                                  : tg_cast(tg_ceil(tg_div(tg_sub(limit, start), delta)), TG_I64);
    const tg_dim length = tgi_onnx_size(call, tg_maximum(steps, tg_number(0)));
    tg_dim first;
    tg_dim step;
    const bool counts =
        tgi_onnx_tell(start, &first) && tgi_onnx_tell(delta, &step) && tgi_dim_is(step, 1);
    call->outputs[0] =
        tg_cast(counts ? tgi_count_from(trace, first, length)
                       : tg_add(start, tg_mul(tg_iota(trace, tg_var_dtype(start), length), delta)),
                dtype);
}

TGI_ONNX_FAMILY(tgi_onnx_constants) = {
    {"Constant", lower_constant, 0}, {"ConstantOfShape", lower_constant_of_shape, 1},
    {"Range", lower_range, 3},       {"Shape", lower_shape, 1},
    {"Size", lower_size, 1},         {0},
};
