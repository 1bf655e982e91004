/* Matrix products and determinants. */
#include "onnx/maths.h"

#include <tgraph/loop.h>

static void lower_matmul(const tgi_onnx_call *call) {
    const tg_var a = call->inputs[0];
    const tg_var b = call->inputs[1];
    const bool projects =
        tg_var_rank(a) && tg_var_rank(b) == 2 && tg_dtype_is_float(tg_var_dtype(b));
    tgi_onnx_give(call, projects ? tgi_onnx_multiply(call, a, b, false) : tg_matmul(a, b));
}

/* Integers stay exact if the factor is 1. */
static tg_var times_attribute(const tgi_onnx_call *call, tg_var x, const char *name) {
    const double factor = tgi_onnx_real(call, name, 1);
    return factor == 1 ? x : tg_mul(tgi_onnx_widen(x), tg_number(factor));
}

static void lower_gemm(const tgi_onnx_call *call) {
    tg_var a = call->inputs[0];
    const tg_var b = call->inputs[1];
    const tg_var c = tgi_onnx_input(call, 2);
    if (!tgi_onnx_check_rank(call, "A", a, 2, 2) || !tgi_onnx_check_rank(call, "B", b, 2, 2))
        return;
    if (tgi_onnx_integer(call, "transA", 0))
        a = tg_swap_axes(a, 0, 1);
    const bool is_transposed = tgi_onnx_integer(call, "transB", 0);
    tg_var y = tg_dtype_is_float(tg_var_dtype(b))
                   ? tgi_onnx_multiply(call, a, b, is_transposed)
                   : tg_matmul(a, is_transposed ? tg_swap_axes(b, 0, 1) : b);
    y = times_attribute(call, y, "alpha");
    if (!tg_is_none(c) && tgi_onnx_real(call, "beta", 1) != 0 &&
        tgi_onnx_check_rank(call, "C", c, 0, 2))
        y = tg_add(y, times_attribute(call, c, "beta"));
    tgi_onnx_give(call, y);
}

static void lower_einsum(const tgi_onnx_call *call) {
    const char *equation = tgi_onnx_string(call, "equation", NULL);
    if (equation)
        tgi_onnx_give(call, tg_einsum(equation, call->inputs, call->input_count));
    else
        tgi_onnx_fail(call, "the attribute equation is missing");
}

/* Clears column k of matrices [count, n, n] below its largest remaining element. */
static void eliminate_column(tg_trace *trace, void *context, const tg_var *inputs,
                             tg_var *outputs) {
    (void)context;
    tg_var matrices = inputs[0];
    const tg_var k = tg_reshape(inputs[2], TG_SHAPE(1));
    const tg_var rows = tg_expand_dims(tg_iota(trace, TG_I64, tg_var_dim(matrices, 1)), 1);
    const tg_var sizes = tg_where(tg_less(rows, k), tg_number(-1), tg_abs(tg_take(matrices, k, 2)));
    const tg_var chosen = tg_expand_dims(tg_argmax(sizes, 1), 1);
    const tg_var pivot_row = tg_gather(matrices, chosen, 1);
    const tg_var pivot = tg_take(pivot_row, k, 2);
    matrices = tg_where(tg_equal(rows, chosen), tg_take(matrices, k, 1), matrices);
    const tg_var divisor = tg_where(tg_equal(pivot, tg_number(0)), tg_number(1), pivot);
    const tg_var factors =
        tg_div(tg_where(tg_greater(rows, k), tg_take(matrices, k, 2), tg_number(0)), divisor);
    outputs[0] = tg_sub(matrices, tg_mul(factors, pivot_row));
    outputs[1] = tg_mul(inputs[1], tg_where(tg_equal(chosen, k), pivot, tg_neg(pivot)));
}

static void lower_det(const tgi_onnx_call *call) {
    if (!tgi_onnx_check_rank(call, "X", call->inputs[0], 2, TG_MAX_RANK))
        return;
    const tg_var x = tgi_onnx_widen(call->inputs[0]);
    const tg_shape shape = tg_var_shape(call->inputs[0]);
    const tg_shape leading = tg_shape_of(shape.rank - 2, shape.dims);
    const tg_dim count = tg_shape_count(leading);
    const tg_dim n = tg_var_dim(x, -1);
    if (!tgi_guard_equal(call->trace, n, tg_var_dim(x, -2)))
        tgi_onnx_fail(call, "the matrices are not square");
    tg_var values[] = {tg_reshape(x, TG_SHAPE(count, n, n)),
                       tg_full(call->trace, tg_var_dtype(x), TG_SHAPE(count, 1, 1), 1),
                       tg_iota(call->trace, TG_I64, n)};
    tg_var results[] = {values[0], values[1]};
    if (!tgi_dim_is(n, 0))
        tg_scan(eliminate_column, NULL, values, 3, results, 2, &(tg_scan_options){.carries = 2});
    tgi_onnx_give(call, tg_reshape(results[1], leading));
}

TGI_ONNX_FAMILY(tgi_onnx_products) = {
    {"Det", lower_det, 1, 0},
    {"Einsum", lower_einsum, 1, 0},
    {"Gemm", lower_gemm, 2, 0},
    {"MatMul", lower_matmul, 2, 0},
    {0},
};
