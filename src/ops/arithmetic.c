/* Builders of elementwise ops: promotion, and numbers as operands. */
#include "ops/common.h"
#include "ops/formulas.h"
#include "tensor/tensor.h"

/* The dtype in which an op with `traits` takes `operands`. */
static tg_dtype common_dtype(unsigned traits, const tg_var *operands, int count) {
    tg_dtype dtype = TG_NO_DTYPE;
    for (int i = 0; i < count; i++)
        if (!tgi_is_number(operands[i]))
            dtype = tgi_promote(dtype, tg_var_dtype(operands[i]));
    return !dtype || !(traits & TGI_TAKES_INTEGERS) ? tgi_fractional(dtype) : dtype;
}

static tg_var unary(tgi_elementwise_id id, tg_var x) {
    const tg_op *op = tgi_elementwise_op(id);
    if (!tgi_operand(op->name, x))
        return tgi_failed_var(x.trace);
    x = tg_cast(x, common_dtype(tgi_elementwise_traits(id), &x, 1));
    return tg_apply_var(op, NULL, &x, 1);
}

/* With `swaps`, the node takes `b` first, so a mismatch is reported here as the user wrote it. */
static tg_var binary_as(const char *name, tgi_elementwise_id id, tg_var a, tg_var b, bool swaps) {
    tg_var operands[] = {swaps ? b : a, swaps ? a : b};
    const tg_var vars[] = {tgi_is_number(a) ? b : a, tgi_is_number(b) ? a : b};
    tg_trace *trace = tgi_trace_of(name, vars, 2);
    if (!trace)
        return tgi_failed_var(tgi_any_trace(vars, 2));
    tg_shape shape = tg_var_shape(vars[0]);
    const tg_shape other = tg_var_shape(vars[1]);
    /* The node's own error would show the operands after they are swapped or promoted. */
    const bool is_changed = swaps || tg_var_dtype(vars[0]) != tg_var_dtype(vars[1]);
    if (is_changed && !tgi_broadcast_shapes(trace, &shape, &other))
        return tgi_fail_pair(name, "shapes do not broadcast", a, b);
    const unsigned traits = tgi_elementwise_traits(id);
    tg_dtype dtype = common_dtype(traits, operands, 2);
    /* As in NumPy, `true + 1` is 2. */
    const bool is_arithmetic = traits & TGI_TAKES_FLOATS && !(traits & TGI_GIVES_BOOLS);
    if (dtype == TG_BOOL && is_arithmetic && (tgi_is_number(a) || tgi_is_number(b)))
        dtype = TG_I64;
    for (int i = 0; i < 2; i++)
        operands[i] = tgi_as_dtype(name, trace, operands[i], dtype);
    return tg_apply_var(tgi_elementwise_op(id), NULL, operands, 2);
}

static tg_var binary(tgi_elementwise_id id, tg_var a, tg_var b) {
    return binary_as(tgi_elementwise_op(id)->name, id, a, b, false);
}

bool tgi_is_single_value(tg_var x, double *value) {
    const tg_fact *fact = tgi_var_fact(x);
    if (!fact || !fact->constant || !fact->constant->data ||
        tgi_view_count(&fact->constant->info) != 1)
        return false;
    tgi_convert(value, TG_F64, 1, fact->constant->data, fact->dtype, 1, 1);
    return true;
}

tg_var tg_cast(tg_var x, tg_dtype dtype) {
    const tg_fact *fact = tgi_operand("cast", x);
    if (!fact)
        return tgi_failed_var(x.trace);
    if (fact->dtype == dtype)
        return x;
    return tg_apply_var(tgi_elementwise_op(TGI_CAST), &(tg_attr){.integer = dtype}, &x, 1);
}

tg_var tg_where(tg_var condition, tg_var if_true, tg_var if_false) {
    tg_var operands[] = {condition, if_true, if_false};
    const tg_var vars[] = {condition, tgi_is_number(if_true) ? condition : if_true,
                           tgi_is_number(if_false) ? condition : if_false};
    tg_trace *trace = tgi_trace_of("where", vars, 3);
    if (!trace)
        return tgi_failed_var(tgi_any_trace(vars, 3));
    const tg_dtype dtype = common_dtype(TGI_TAKES_ALL, operands + 1, 2);
    operands[0] = tg_cast(condition, TG_BOOL);
    for (int i = 1; i < 3; i++)
        operands[i] = tgi_as_dtype("where", trace, operands[i], dtype);
    return tg_apply_var(tgi_elementwise_op(TGI_WHERE), NULL, operands, 3);
}

tg_var tg_clip(tg_var x, tg_var low, tg_var high) {
    return binary_as("clip", TGI_MINIMUM, binary_as("clip", TGI_MAXIMUM, x, low, false), high,
                     false);
}

tg_var tg_greater(tg_var a, tg_var b) {
    return binary_as("greater", TGI_LESS, a, b, true);
}

tg_var tg_greater_equal(tg_var a, tg_var b) {
    return binary_as("greater_equal", TGI_LESS_EQUAL, a, b, true);
}

/* Each row of the table is a public function: `tg_exp`, `tg_add` and the rest. */
#define BUILDER_1(id, function)                                                                    \
    tg_var function(tg_var x) {                                                                    \
        return unary(id, x);                                                                       \
    }
#define BUILDER_2(id, function)                                                                    \
    tg_var function(tg_var a, tg_var b) {                                                          \
        return binary(id, a, b);                                                                   \
    }
#define BUILDER(id, name, arity, ...) BUILDER_##arity(TGI_##id, tg_##name)
TGI_FORMULAS(BUILDER)
