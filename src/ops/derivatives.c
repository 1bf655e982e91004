/* The derivatives of the elementwise ops. At a kink each takes the value that JAX does. */
#include "ops/rules.h"

#include <math.h>

static tg_var times(tg_var x, double factor) {
    return tg_mul(x, tg_number(factor));
}

static tg_var plus(tg_var x, double term) {
    return tg_add(x, tg_number(term));
}

/* For a slope of several steps, which 16 bits would overflow or round away. */
static tg_var wide(tg_var x) {
    return tg_cast(x, tgi_wide(tg_var_dtype(x)));
}

static tg_var one_minus(tg_var x) {
    return tg_sub(tg_number(1), x);
}

static tg_var is_zero(tg_var x) {
    return tg_equal(x, tg_number(0));
}

static tg_var only_where(tg_var condition, tg_var g) {
    return tg_where(condition, g, tg_number(0));
}

/* The slope of x * sigmoid(u), given x times the slope of u. */
static tg_var gated_slope(tg_var u, tg_var x_by_slope) {
    const tg_var gate = tg_sigmoid(u);
    return tg_mul(gate, plus(tg_mul(x_by_slope, one_minus(gate)), 1));
}

static tg_var gelu_curvature(tg_var x) {
    const tg_var density = times(tg_exp(times(tg_square(x), -0.5)), M_2_SQRTPI * M_SQRT1_2 / 2);
    return tg_mul(density, tg_sub(tg_number(2), tg_square(x)));
}

static tg_var gelu_tanh_slope(tg_var x) {
    const tg_var linear = times(x, 1.5957691216057308);
    const tg_var cubic = tg_mul(linear, times(tg_square(x), 0.044715));
    return gated_slope(tg_add(linear, cubic), tg_add(linear, times(cubic, 3)));
}

/* What `x` gets of `g` when `y` is the larger or smaller of it and `other`: half at a tie. */
static tg_var share(tg_var g, tg_var x, tg_var other, tg_var y) {
    return only_where(tg_equal(x, y), tg_where(tg_equal(other, y), times(g, 0.5), g));
}

static tg_var power_slope(tg_var a, tg_var b) {
    double exponent = 0;
    if (tgi_is_single_value(b, &exponent) && exponent != 0)
        return tg_mul(b, tg_pow(a, tg_number(exponent - 1)));
    /* 0 to the power of 0 must not become 0 times infinity. */
    const tg_var base = tg_where(tg_and(is_zero(a), is_zero(b)), tg_number(1), a);
    return tg_mul(b, tg_pow(base, plus(b, -1)));
}

static tg_var over_squared_norm(tg_var x, tg_var a, tg_var b) {
    return tg_div(x, tg_add(tg_square(wide(a)), tg_square(wide(b))));
}

/* X(ID, by a, by b), from the cotangent `g`, the operands and the result `y`. */
#define ZERO tg_none()
/* clang-format off */
#define DERIVATIVES(X)                                                                             \
    X(CAST, g, ZERO)                                                                               \
    X(NEG, tg_neg(g), ZERO)                                                                        \
    X(ABS, tg_where(tg_less(a, tg_number(0)), tg_neg(g), g), ZERO)                                 \
    X(SIGN, ZERO, ZERO)                                                                            \
    X(SQUARE, tg_mul(g, times(a, 2)), ZERO)                                                        \
    X(FLOOR, ZERO, ZERO)                                                                           \
    X(CEIL, ZERO, ZERO)                                                                            \
    X(ROUND, ZERO, ZERO)                                                                           \
    X(RECIPROCAL, tg_mul(g, tg_neg(tg_square(wide(y)))), ZERO)                                     \
    X(SQRT, tg_div(g, times(y, 2)), ZERO)                                                          \
    X(RSQRT, tg_mul(g, times(tg_div(wide(y), a), -0.5)), ZERO)                                     \
    X(EXP, tg_mul(g, y), ZERO)                                                                     \
    X(EXPM1, tg_mul(g, tg_exp(a)), ZERO)                                                           \
    X(LOG, tg_div(g, a), ZERO)                                                                     \
    X(LOG1P, tg_div(g, plus(a, 1)), ZERO)                                                          \
    X(SIN, tg_mul(g, tg_cos(a)), ZERO)                                                             \
    X(COS, tg_mul(g, tg_neg(tg_sin(a))), ZERO)                                                     \
    X(TAN, tg_mul(g, plus(tg_square(y), 1)), ZERO)                                                 \
    X(TANH, tg_mul(g, one_minus(tg_square(y))), ZERO)                                              \
    X(ERF, tg_mul(g, times(tg_exp(tg_neg(tg_square(a))), M_2_SQRTPI)), ZERO)                       \
    X(SIGMOID, tg_mul(g, tg_mul(y, one_minus(y))), ZERO)                                           \
    X(RELU, only_where(tg_greater(y, tg_number(0)), g), ZERO)                                      \
    X(SILU, tg_mul(g, gated_slope(wide(a), wide(a))), ZERO)                                        \
    X(GELU, tg_mul(g, tg_gelu_slope(wide(a))), ZERO)                                               \
    X(GELU_TANH, tg_mul(g, gelu_tanh_slope(wide(a))), ZERO)                                        \
    X(GELU_SLOPE, tg_mul(g, gelu_curvature(wide(a))), ZERO)                                        \
    X(ADD, g, g)                                                                                   \
    X(SUB, g, tg_neg(g))                                                                           \
    X(MUL, tg_mul(g, b), tg_mul(g, a))                                                             \
    X(DIV, tg_div(g, b), tg_mul(g, tg_neg(tg_div(wide(y), b))))                                    \
    X(FLOOR_DIV, ZERO, ZERO)                                                                       \
    X(MOD, g, tg_mul(g, tg_neg(tg_floor_div(a, b))))                                               \
    X(POW, tg_mul(g, power_slope(wide(a), wide(b))),                                               \
      tg_mul(g, tg_mul(y, tg_log(tg_where(is_zero(a), tg_number(1), a)))))                         \
    X(ATAN2, tg_mul(g, over_squared_norm(b, a, b)), tg_mul(g, over_squared_norm(tg_neg(a), a, b))) \
    X(MINIMUM, share(g, a, b, y), share(g, b, a, y))                                               \
    X(MAXIMUM, share(g, a, b, y), share(g, b, a, y))
/* clang-format on */

typedef tg_var derivative(bool by_b, tg_var g, tg_var a, tg_var b, tg_var y);

#define FUNCTION(id, of_a, of_b)                                                                   \
    static tg_var derive_##id(bool by_b, tg_var g, tg_var a, tg_var b, tg_var y) {                 \
        (void)g, (void)a, (void)b, (void)y;                                                        \
        if (by_b)                                                                                  \
            return of_b;                                                                           \
        return of_a;                                                                               \
    }
DERIVATIVES(FUNCTION)

#define ENTRY(id, ...) [TGI_##id] = derive_##id,
static derivative *const derivatives[TGI_ELEMENTWISE_COUNT] = {DERIVATIVES(ENTRY)};

bool tgi_elementwise_gradient(const tg_backward *backward) {
    const tgi_elementwise_id id = tgi_elementwise_id_of(backward->op);
    const tg_var *inputs = backward->inputs;
    const tg_var g = backward->cotangents[0];
    if (id == TGI_WHERE) {
        backward->gradients[1] = only_where(inputs[0], g);
        backward->gradients[2] = tg_where(inputs[0], tg_number(0), g);
        return true;
    }
    for (int i = 0; derivatives[id] && i < backward->input_count; i++)
        if (backward->wanted[i])
            backward->gradients[i] = derivatives[id](
                i, g, inputs[0], inputs[backward->input_count - 1], backward->outputs[0]);
    return derivatives[id] != NULL;
}
