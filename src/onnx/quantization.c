/* Quantizing, dequantizing, and exact products of integers. */
#include "onnx/quantization.h"

#include "onnx/window.h"

#include <math.h>

enum {
    UINT8_TYPE = 2,
    EXACT_TERMS = 256, /* so many products of centred bytes add up in f32 without rounding */
    MOST_PIECES = 64,
};

const tgi_onnx_call *tgi_onnx_made_by(const tgi_onnx_call *call, tg_var operand, const char *op) {
    const tgi_onnx_call *maker = tg_is_none(operand) ? NULL : tgi_onnx_producer(call, operand);
    return maker && !*maker->node->domain && !strcmp(maker->node->op, op) &&
                   tgi_var_fact(maker->outputs[0]) == tgi_var_fact(operand)
               ? maker
               : NULL;
}

tg_var tgi_onnx_centred(tg_var codes, tg_var zero, tg_dtype dtype) {
    codes = tg_cast(codes, dtype);
    return tg_is_none(zero) ? codes : tg_sub(codes, tg_cast(zero, dtype));
}

static bool is_single(tg_var x) {
    const tg_shape shape = tg_var_shape(x);
    return tgi_dim_is(tg_shape_count(shape), 1);
}

/* The node's scales or zero points, as they broadcast to its first input. */
static tg_var spread(const tgi_onnx_call *call, int input) {
    tg_var values = tgi_onnx_input(call, input);
    if (tg_is_none(values))
        return values;
    if (is_single(values))
        return tg_reshape(values, TG_SCALAR);
    const tg_shape shape = tg_var_shape(call->inputs[0]), own = tg_var_shape(values);
    const int axis = tgi_onnx_axis(call, tgi_onnx_integer(call, "axis", 1), shape.rank);
    const int64_t block = tgi_onnx_integer(call, "block_size", 0);
    if (!block)
        return tgi_append_axes(tg_reshape(values, TG_SHAPE(shape.dims[axis])),
                               shape.rank - 1 - axis);
    tg_shape blocks = shape;
    blocks.dims[axis] = tg_dim_add(
        tg_dim_div(tg_dim_sub(shape.dims[axis], tg_dim_of(1)), tg_dim_of(block)), tg_dim_of(1));
    if (block < 0 || !tgi_guard_shapes(call->trace, &blocks, &own, -1))
        return tgi_onnx_fail(call, "there must be a scale and a zero point for each block");
    return tg_take(values,
                   tg_floor_div(tg_iota(call->trace, TG_I64, shape.dims[axis]),
                                tg_dim_to_var(call->trace, tg_dim_of(block))),
                   axis);
}

typedef struct code_type {
    tg_dtype dtype;
    int bits;
} code_type;

/* Codes of four bits are held in bytes. */
static code_type code_type_of(const tgi_onnx_call *call, tg_var zero) {
    const tgi_onnx_tensor *stored = tg_is_none(zero) ? NULL : tgi_onnx_stored(call, zero);
    const int64_t type = stored ? stored->element_type : tgi_onnx_integer(call, "output_dtype", 0);
    if (type == TGI_ONNX_UINT4 || type == TGI_ONNX_INT4)
        return (code_type){type == TGI_ONNX_INT4 ? TG_I8 : TG_U8, 4};
    const tg_dtype dtype =
        tg_is_none(zero) ? tgi_onnx_dtype(type ? type : UINT8_TYPE) : tg_var_dtype(zero);
    if (tgi_dtype_is_integer(dtype) && tg_dtype_size(dtype) <= 2)
        return (code_type){dtype, 8 * (int)tg_dtype_size(dtype)};
    tgi_onnx_refuse(call, "codes of %s", dtype ? tg_dtype_name(dtype) : tgi_onnx_type_name(type));
    return (code_type){TG_U8, 8};
}

/* The nearest codes, still as floats. */
static tg_var saturate(tg_var steps, tg_var zero, code_type type) {
    const double count = ldexp(1, type.bits);
    const double low = tgi_dtype_is_signed(type.dtype) ? -count / 2 : 0;
    steps = tg_round(tg_cast(steps, tgi_wide(tg_var_dtype(steps))));
    return tg_clip(tg_is_none(zero) ? steps : tg_add(steps, tg_cast(zero, tg_var_dtype(steps))),
                   tg_number(low), tg_number(low + count - 1));
}

/* Of a QuantizeLinear. */
static tg_var real_codes(const tgi_onnx_call *call) {
    const tg_dtype usual = tgi_fractional(tg_var_dtype(call->inputs[1]));
    const tg_dtype dtype = tgi_onnx_integer(call, "precision", 0)
                               ? tgi_onnx_dtype_attribute(call, "precision", usual)
                               : usual;
    return saturate(tg_div(tg_cast(call->inputs[0], dtype), tg_cast(spread(call, 1), dtype)),
                    spread(call, 2), code_type_of(call, tgi_onnx_input(call, 2)));
}

static void lower_quantize(const tgi_onnx_call *call) {
    call->outputs[0] = tg_cast(real_codes(call), code_type_of(call, tgi_onnx_input(call, 2)).dtype);
}

static void lower_dequantize(const tgi_onnx_call *call) {
    const tg_dtype usual = tg_var_dtype(call->inputs[1]);
    const tg_dtype dtype = tgi_onnx_integer(call, "output_dtype", 0)
                               ? tgi_onnx_dtype_attribute(call, "output_dtype", usual)
                               : usual;
    if (!tgi_dtype_is_integer(tg_var_dtype(call->inputs[0])) || !tg_dtype_is_float(dtype)) {
        tgi_onnx_fail(call, "it makes floats of integers");
        return;
    }
    /* A pair stays in floats, and so in one elementwise step. */
    const tgi_onnx_call *quantizing = tgi_onnx_made_by(call, call->inputs[0], "QuantizeLinear");
    const tg_var codes = quantizing ? real_codes(quantizing) : call->inputs[0];
    call->outputs[0] = tg_cast(tg_mul(tgi_onnx_centred(codes, spread(call, 2), tgi_wide(dtype)),
                                      tg_cast(spread(call, 1), tgi_wide(dtype))),
                               dtype);
}

static void lower_dynamic_quantize(const tgi_onnx_call *call) {
    const code_type bytes = {TG_U8, 8};
    const tg_var x = tg_cast(call->inputs[0], TG_F32);
    const tg_shape shape = tg_var_shape(x);
    const tg_var with_zero = tg_pad(tg_reshape(x, TG_SHAPE(tg_shape_count(shape))), 0, tg_dim_of(0),
                                    tg_dim_of(1), tg_number(0));
    const tg_var low = tg_min(with_zero, TG_ALL_AXES);
    const tg_var range = tg_sub(tg_max(with_zero, TG_ALL_AXES), low);
    const tg_var scale =
        tg_where(tg_equal(range, tg_number(0)), tg_number(1), tg_div(range, tg_number(UINT8_MAX)));
    const tg_var zero = saturate(tg_neg(tg_div(low, scale)), tg_none(), bytes);
    call->outputs[0] = tg_cast(saturate(tg_div(x, scale), zero, bytes), TG_U8);
    call->outputs[1] = scale;
    call->outputs[2] = tg_cast(zero, TG_U8);
}

/* Products. */

static tg_var centred_bytes(const tgi_onnx_call *call, tg_var codes, tg_var zero, tg_dtype dtype) {
    const tg_dtype own = tg_var_dtype(codes);
    if ((own != TG_U8 && own != TG_I8) || (!tg_is_none(zero) && tg_var_dtype(zero) != own))
        return tgi_onnx_fail(call, "codes and their zero points must be bytes of one type");
    return tgi_onnx_centred(codes, zero, dtype);
}

/* A vector gets `trailing` axes of size 1. Anything else broadcasts as it is. */
static tg_var per_row(tg_var values, int trailing) {
    if (tg_is_none(values))
        return values;
    if (is_single(values))
        return tg_reshape(values, TG_SCALAR);
    return tgi_append_axes(values, tg_var_rank(values) == 1 ? trailing : 0);
}

static tg_var multiply_codes(const tgi_onnx_call *call, tg_var a, tg_var a_zero, tg_var b,
                             tg_var b_zero) {
    a = centred_bytes(call, a, per_row(a_zero, 1), TG_F32);
    b = centred_bytes(call, b, per_row(b_zero, 0), TG_F32);
    const tg_dim k = tg_var_dim(a, -1);
    const int inner = tg_var_rank(b) > 1 ? -2 : 0;
    tg_require_equal(call->trace, k, tg_var_dim(b, inner));
    if (!tg_dim_is_known(k) || k.value < 1 || k.value > (int64_t)EXACT_TERMS * MOST_PIECES)
        return tg_cast(tg_matmul(tg_cast(a, TG_I32), tg_cast(b, TG_I32)), TG_I32);
    tg_var sum = tg_none();
    for (int64_t done = 0; done < k.value; done += EXACT_TERMS) {
        const tg_var piece = tg_cast(tg_matmul(tg_slice(a, -1, done, done + EXACT_TERMS, 1),
                                               tg_slice(b, inner, done, done + EXACT_TERMS, 1)),
                                     TG_I32);
        sum = done ? tg_add(sum, piece) : piece;
    }
    return sum;
}

static tg_var convolve_codes(const tgi_onnx_call *call, tg_var x, tg_var x_zero, tg_var weight,
                             tg_var weight_zero) {
    x = centred_bytes(call, x, tg_is_none(x_zero) ? x_zero : tg_reshape(x_zero, TG_SCALAR), TG_F64);
    weight = centred_bytes(call, weight, per_row(weight_zero, tg_var_rank(weight) - 1), TG_F64);
    return tg_cast(tg_cast(tgi_onnx_convolve(call, x, weight), TG_I64), TG_I32);
}

static void lower_integer_product(const tgi_onnx_call *call) {
    call->outputs[0] = (call->variant ? convolve_codes : multiply_codes)(
        call, call->inputs[0], tgi_onnx_input(call, 2), call->inputs[1], tgi_onnx_input(call, 3));
}

static void lower_linear_product(const tgi_onnx_call *call) {
    enum { A, A_SCALE, A_ZERO, B, B_SCALE, B_ZERO, Y_SCALE, Y_ZERO, BIAS };
    const tg_var *in = call->inputs, bias = tgi_onnx_input(call, BIAS);
    tg_var sums = (call->variant ? convolve_codes : multiply_codes)(call, in[A], in[A_ZERO], in[B],
                                                                    in[B_ZERO]);
    if (call->variant && !tg_is_none(bias))
        sums = tg_add(sums, tgi_onnx_per_channel(bias, sums));
    const tg_var b_scale =
        call->variant ? tgi_onnx_per_channel(in[B_SCALE], sums) : per_row(in[B_SCALE], 0);
    const tg_var factor =
        tg_div(tg_mul(tg_cast(per_row(in[A_SCALE], 1), TG_F32), b_scale), per_row(in[Y_SCALE], 1));
    const code_type type = code_type_of(call, in[Y_ZERO]);
    call->outputs[0] =
        tg_cast(saturate(tg_mul(sums, factor), per_row(in[Y_ZERO], 1), type), type.dtype);
}

TGI_ONNX_FAMILY(tgi_onnx_quantization) = {
    {"QuantizeLinear", lower_quantize, 2},
    {"DequantizeLinear", lower_dequantize, 2},
    {"DynamicQuantizeLinear", lower_dynamic_quantize, 1},
    {"MatMulInteger", lower_integer_product, 2, false},
    {"ConvInteger", lower_integer_product, 2, true},
    {"QLinearMatMul", lower_linear_product, 8, false},
    {"QLinearConv", lower_linear_product, 8, true},
    {0},
};
