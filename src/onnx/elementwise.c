/* Elementwise arithmetic, comparisons, logic and casts. */
#include "ops/elementwise.h"
#include "onnx/maths.h"

#include <math.h>

bool tgi_onnx_check_rank(const tgi_onnx_call *call, const char *role, tg_var x, int least,
                         int most) {
    const int rank = tg_var_rank(x);
    if (tg_is_none(x))
        tgi_onnx_fail(call, "%s is missing", role);
    else if (rank < least || rank > most)
        tgi_onnx_fail(call, "%s has rank %d, and needs %s %d", role, rank,
                      rank < least ? "at least" : "at most", rank < least ? least : most);
    return tgi_onnx_ok(call);
}

/* The variant is the op. Unlike the builders it promotes nothing, and neither does ONNX. */
static void lower_plain(const tgi_onnx_call *call) {
    const tg_op *op = tgi_elementwise_op((tgi_elementwise_id)call->variant);
    call->outputs[0] = tg_apply_var(op, NULL, call->inputs, op->min_inputs);
}

static void lower_swapped(const tgi_onnx_call *call) {
    const tg_var operands[] = {call->inputs[1], call->inputs[0]};
    call->outputs[0] =
        tg_apply_var(tgi_elementwise_op((tgi_elementwise_id)call->variant), NULL, operands, 2);
}

static tg_var combine_all(const tgi_onnx_call *call, tgi_elementwise_id id, tg_dtype dtype) {
    tg_var operands[2] = {tg_cast(call->inputs[0], dtype)};
    for (int i = 1; i < call->input_count; i++) {
        operands[1] = tgi_as_dtype(call->node->op, call->trace, call->inputs[i], dtype);
        operands[0] = tg_apply_var(tgi_elementwise_op(id), NULL, operands, 2);
    }
    return operands[0];
}

static void lower_variadic(const tgi_onnx_call *call) {
    call->outputs[0] =
        combine_all(call, (tgi_elementwise_id)call->variant, tg_var_dtype(call->inputs[0]));
}

static void lower_mean(const tgi_onnx_call *call) {
    const tg_var sum = combine_all(call, TGI_ADD, tgi_wide(tg_var_dtype(call->inputs[0])));
    tgi_onnx_give(call, tg_div(sum, tg_number(call->input_count)));
}

/* Where the signs differ, `a` moves almost a whole `b` towards zero, which cannot overflow. */
static tg_var divide_towards_zero(tg_var a, tg_var b) {
    if (!tgi_dtype_is_signed(tg_var_dtype(a)))
        return tg_floor_div(a, b);
    const tg_var zero = tg_number(0);
    const tg_var one = tg_number(1);
    const tg_var if_negative = tg_where(tg_less(zero, b), tg_add(a, tg_sub(b, one)), a);
    const tg_var otherwise = tg_where(tg_less(b, zero), tg_add(a, tg_add(b, one)), a);
    return tg_floor_div(tg_where(tg_less(a, zero), if_negative, otherwise), b);
}

static void lower_div(const tgi_onnx_call *call) {
    const tg_var a = call->inputs[0];
    const tg_var b = call->inputs[1];
    tgi_onnx_give(call,
                  tg_dtype_is_float(tg_var_dtype(a)) ? tg_div(a, b) : divide_towards_zero(a, b));
}

static void lower_mod(const tgi_onnx_call *call) {
    const tg_var a = call->inputs[0];
    const tg_var b = call->inputs[1];
    if (!tgi_onnx_integer(call, "fmod", 0)) {
        tgi_onnx_give(call, tg_mod(a, b));
    } else if (tg_dtype_is_float(tg_var_dtype(a))) {
        const tg_var size = tg_mod(tg_abs(a), tg_abs(b));
        tgi_onnx_give(call, tg_where(tg_less(a, tg_number(0)), tg_neg(size), size));
    } else {
        tgi_onnx_give(call, tg_sub(a, tg_mul(divide_towards_zero(a, b), b)));
    }
}

enum { MAX_PRODUCT_EXPONENT = 8 };

static tg_var whole_power(tg_var x, int exponent) {
    tg_var product = tg_none();
    for (; exponent; exponent >>= 1) {
        if (exponent & 1)
            product = tg_is_none(product) ? x : tg_mul(product, x);
        if (exponent > 1)
            x = tg_square(x);
    }
    return product;
}

tg_var tgi_onnx_power(tg_var x, double exponent) {
    const double size = fabs(exponent);
    if (!(size > 0 && size <= MAX_PRODUCT_EXPONENT && size * 4 == floor(size * 4)))
        return tg_pow(x, tg_number(exponent));
    if (size == floor(size))
        return whole_power(exponent < 0 ? tg_reciprocal(x) : x, (int)size);
    const tg_var root = exponent < 0 ? tg_rsqrt(x) : tg_sqrt(x);
    return size * 2 == floor(size * 2) ? whole_power(root, (int)(size * 2))
                                       : whole_power(tg_sqrt(root), (int)(size * 4));
}

static void lower_pow(const tgi_onnx_call *call) {
    const tg_var x = call->inputs[0];
    const tg_var exponent = call->inputs[1];
    const tg_dtype dtype = tg_var_dtype(x);
    if (!tg_dtype_is_float(dtype)) {
        const tg_dtype computed = tg_dtype_is_float(tg_var_dtype(exponent)) ? TG_F64 : TG_I64;
        tgi_onnx_give(call, tg_pow(tg_cast(x, computed), tg_cast(exponent, computed)));
        return;
    }
    const tgi_onnx_reals constant = tgi_onnx_constant_reals(exponent);
    if (constant.count == 1 && tg_var_rank(exponent) <= tg_var_rank(x))
        tgi_onnx_give(call, tgi_onnx_power(tgi_onnx_widen(x), constant.items[0]));
    else
        tgi_onnx_give(call, tg_pow(tgi_onnx_widen(x), tg_cast(exponent, tgi_wide(dtype))));
}

static void lower_erf(const tgi_onnx_call *call) {
    tgi_onnx_give(call, tg_erf(call->inputs[0]));
}

static tg_var clip_bound(const tgi_onnx_call *call, const char *name, int input) {
    if (tgi_onnx_attribute_of(call, name))
        return tg_number(tgi_onnx_real(call, name, 0));
    const tg_var bound = tgi_onnx_input(call, input);
    return tg_is_none(bound) ? bound : tg_reshape(bound, TG_SCALAR);
}

static void lower_clip(const tgi_onnx_call *call) {
    const tg_var low = clip_bound(call, "min", 1);
    const tg_var high = clip_bound(call, "max", 2);
    const tg_var x = tg_is_none(low) ? call->inputs[0] : tg_maximum(call->inputs[0], low);
    tgi_onnx_give(call, tg_is_none(high) ? x : tg_minimum(x, high));
}

static void lower_is_inf(const tgi_onnx_call *call) {
    const tg_var x = call->inputs[0];
    const bool negative = tgi_onnx_integer(call, "detect_negative", 1);
    const bool positive = tgi_onnx_integer(call, "detect_positive", 1);
    call->outputs[0] = negative && positive ? tg_is_inf(x)
                       : negative || positive
                           ? tg_equal(x, tg_number(negative ? -INFINITY : INFINITY))
                           : tg_full(call->trace, TG_BOOL, tg_var_shape(x), 0);
}

static void lower_bit_shift(const tgi_onnx_call *call) {
    static const char *const directions[] = {"LEFT", "RIGHT", NULL};
    if (!tgi_onnx_attribute_of(call, "direction"))
        tgi_onnx_fail(call, "the attribute direction is missing");
    tgi_onnx_give(call, tgi_onnx_choice(call, "direction", directions)
                            ? tg_shift_right(call->inputs[0], call->inputs[1])
                            : tg_shift_left(call->inputs[0], call->inputs[1]));
}

static tg_dtype target_dtype(const tgi_onnx_call *call) {
    if (!tgi_onnx_attribute_of(call, "to"))
        tgi_onnx_fail(call, "the attribute to is missing");
    return tgi_onnx_dtype_attribute(call, "to", TG_F32);
}

static void lower_cast(const tgi_onnx_call *call) {
    call->outputs[0] = tg_cast(call->inputs[0], target_dtype(call));
}

static void lower_cast_like(const tgi_onnx_call *call) {
    call->outputs[0] = tg_cast(call->inputs[0], tg_var_dtype(call->inputs[1]));
}

/* Casts between integers keep the bits. No arithmetic would keep those of a NaN. */
static void lower_bit_cast(const tgi_onnx_call *call) {
    const tg_dtype from = tg_var_dtype(call->inputs[0]);
    const tg_dtype to = target_dtype(call);
    if (tg_dtype_size(from) != tg_dtype_size(to))
        tgi_onnx_fail(call, "%s and %s differ in width", tg_dtype_name(from), tg_dtype_name(to));
    else if (from != to && (tg_dtype_is_float(from) || tg_dtype_is_float(to)))
        tgi_onnx_refuse(call, "reading the bits of %s as %s", tg_dtype_name(from),
                        tg_dtype_name(to));
    call->outputs[0] = tg_cast(call->inputs[0], to);
}

TGI_ONNX_FAMILY(tgi_onnx_elementwise) = {
    {"Abs", lower_plain, 1, TGI_ABS},
    {"Add", lower_plain, 2, TGI_ADD},
    {"And", lower_plain, 2, TGI_AND},
    {"BitCast", lower_bit_cast, 1, 0},
    {"BitShift", lower_bit_shift, 2, 0},
    {"BitwiseAnd", lower_plain, 2, TGI_AND},
    {"BitwiseNot", lower_plain, 1, TGI_NOT},
    {"BitwiseOr", lower_plain, 2, TGI_OR},
    {"BitwiseXor", lower_plain, 2, TGI_XOR},
    {"Cast", lower_cast, 1, 0},
    {"CastLike", lower_cast_like, 2, 0},
    {"Ceil", lower_plain, 1, TGI_CEIL},
    {"Clip", lower_clip, 1, 0},
    {"Cos", lower_plain, 1, TGI_COS},
    {"Div", lower_div, 2, 0},
    {"Equal", lower_plain, 2, TGI_EQUAL},
    {"Erf", lower_erf, 1, 0},
    {"Exp", lower_plain, 1, TGI_EXP},
    {"Expm1", lower_plain, 1, TGI_EXPM1},
    {"Floor", lower_plain, 1, TGI_FLOOR},
    {"Greater", lower_swapped, 2, TGI_LESS},
    {"GreaterOrEqual", lower_swapped, 2, TGI_LESS_EQUAL},
    {"IsInf", lower_is_inf, 1, 0},
    {"IsNaN", lower_plain, 1, TGI_IS_NAN},
    {"Less", lower_plain, 2, TGI_LESS},
    {"LessOrEqual", lower_plain, 2, TGI_LESS_EQUAL},
    {"Log", lower_plain, 1, TGI_LOG},
    {"Log1p", lower_plain, 1, TGI_LOG1P},
    {"Max", lower_variadic, 1, TGI_MAXIMUM},
    {"Mean", lower_mean, 1, 0},
    {"Min", lower_variadic, 1, TGI_MINIMUM},
    {"Mod", lower_mod, 2, 0},
    {"Mul", lower_plain, 2, TGI_MUL},
    {"Neg", lower_plain, 1, TGI_NEG},
    {"Not", lower_plain, 1, TGI_NOT},
    {"Or", lower_plain, 2, TGI_OR},
    {"Pow", lower_pow, 2, 0},
    {"Reciprocal", lower_plain, 1, TGI_RECIPROCAL},
    {"Relu", lower_plain, 1, TGI_RELU},
    {"Round", lower_plain, 1, TGI_ROUND},
    {"Sigmoid", lower_plain, 1, TGI_SIGMOID},
    {"Sign", lower_plain, 1, TGI_SIGN},
    {"Sin", lower_plain, 1, TGI_SIN},
    {"Sqrt", lower_plain, 1, TGI_SQRT},
    {"Sub", lower_plain, 2, TGI_SUB},
    {"Sum", lower_variadic, 1, TGI_ADD},
    {"Tan", lower_plain, 1, TGI_TAN},
    {"Tanh", lower_plain, 1, TGI_TANH},
    {"Where", lower_plain, 3, TGI_WHERE},
    {"Xor", lower_plain, 2, TGI_XOR},
    {0},
};
