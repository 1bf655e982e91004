/* Activations, and the inverse and hyperbolic functions: formulas that are computed wide. */
#include "onnx/maths.h"

#include <math.h>
#include <strings.h>

static tg_var is_positive(tg_var x) {
    return tg_greater(x, tg_number(0));
}

static tg_var one_plus(tg_var x) {
    return tg_add(x, tg_number(1));
}

static tg_var one_minus(tg_var x) {
    return tg_sub(tg_number(1), x);
}

/* `y`, negated where `x` is negative. Unlike with `tg_abs`, the slope at 0 is not lost. */
static tg_var with_sign(tg_var y, tg_var x) {
    return tg_where(tg_less(x, tg_number(0)), tg_neg(y), y);
}

/* exp(x) - 1 where x is not positive. Elsewhere 0, whose gradient cannot overflow. */
static tg_var decay(tg_var x) {
    return tg_expm1(tg_where(is_positive(x), tg_number(0), x));
}

static tg_var affine(tg_var x, const double *p) {
    return tg_add(tgi_onnx_scaled(x, p[0]), tg_number(p[1]));
}

static tg_var elu(tg_var x, const double *p) {
    return tg_where(is_positive(x), x, tgi_onnx_scaled(decay(x), p[0]));
}

static tg_var selu(tg_var x, const double *p) {
    return tgi_onnx_scaled(elu(x, p), p[1]);
}

static tg_var celu(tg_var x, const double *p) {
    const tg_var ratio = tgi_onnx_scaled(x, 1 / p[0]);
    return tg_where(is_positive(x), x,
                    tgi_onnx_scaled(p[0] > 0 ? decay(ratio) : tg_expm1(ratio), p[0]));
}

static tg_var hard_sigmoid(tg_var x, const double *p) {
    return tg_clip(affine(x, p), tg_number(0), tg_number(1));
}

static tg_var hard_swish(tg_var x, const double *p) {
    return tg_mul(x, hard_sigmoid(x, p));
}

static tg_var leaky_relu(tg_var x, const double *p) {
    return tg_where(is_positive(x), x, tgi_onnx_scaled(x, p[0]));
}

static tg_var thresholded_relu(tg_var x, const double *p) {
    return tg_where(tg_greater(x, tg_number(p[0])), x, tg_number(0));
}

static tg_var shrink(tg_var x, const double *p) {
    const tg_var bias = tg_number(p[0]);
    return tg_where(tg_less(x, tg_number(-p[1])), tg_add(x, bias),
                    tg_where(tg_greater(x, tg_number(p[1])), tg_sub(x, bias), tg_number(0)));
}

static tg_var scaled_tanh(tg_var x, const double *p) {
    return tgi_onnx_scaled(tg_tanh(tgi_onnx_scaled(x, p[1])), p[0]);
}

static tg_var swish(tg_var x, const double *p) {
    return p[0] == 1 ? tg_silu(x) : tg_mul(x, tg_sigmoid(tgi_onnx_scaled(x, p[0])));
}

static tg_var softplus(tg_var x, const double *p) {
    (void)p;
    const tg_var tail = tg_log1p(tg_exp(tg_where(is_positive(x), tg_neg(x), x)));
    return tg_where(is_positive(x), tg_add(x, tail), tail);
}

static tg_var mish(tg_var x, const double *p) {
    return tg_mul(x, tg_tanh(softplus(x, p)));
}

static tg_var softsign(tg_var x, const double *p) {
    (void)p;
    return tg_div(x, one_plus(tg_abs(x)));
}

static tg_var relu(tg_var x, const double *p) {
    (void)p;
    return tg_relu(x);
}

static tg_var sigmoid(tg_var x, const double *p) {
    (void)p;
    return tg_sigmoid(x);
}

static tg_var hyperbolic_tangent(tg_var x, const double *p) {
    (void)p;
    return tg_tanh(x);
}

enum {
    /* These are what recurrent layers may name. */
    AFFINE,
    ELU,
    HARD_SIGMOID,
    LEAKY_RELU,
    RELU,
    SCALED_TANH,
    SIGMOID,
    SOFTPLUS,
    SOFTSIGN,
    TANH,
    THRESHOLDED_RELU,
    NAMED_COUNT,

    CELU = NAMED_COUNT,
    HARD_SWISH,
    MISH,
    QUICK_GELU,
    SELU,
    SHRINK,
    SWISH,
};

static const tgi_onnx_activation activations[] = {
    [AFFINE] = {"Affine", affine, {"alpha", "beta"}, {1, 0}},
    [ELU] = {"Elu", elu, {"alpha"}, {1}},
    [HARD_SIGMOID] = {"HardSigmoid", hard_sigmoid, {"alpha", "beta"}, {0.2, 0.5}},
    [LEAKY_RELU] = {"LeakyRelu", leaky_relu, {"alpha"}, {0.01}},
    [RELU] = {"Relu", relu},
    [SCALED_TANH] = {"ScaledTanh", scaled_tanh, {"alpha", "beta"}, {1, 1}},
    [SIGMOID] = {"Sigmoid", sigmoid},
    [SOFTPLUS] = {"Softplus", softplus},
    [SOFTSIGN] = {"Softsign", softsign},
    [TANH] = {"Tanh", hyperbolic_tangent},
    [THRESHOLDED_RELU] = {"ThresholdedRelu", thresholded_relu, {"alpha"}, {1}},
    [CELU] = {NULL, celu, {"alpha"}, {1}},
    [HARD_SWISH] = {NULL, hard_swish, {NULL}, {1.0 / 6, 0.5}},
    [MISH] = {NULL, mish},
    [QUICK_GELU] = {NULL, swish, {"alpha"}, {1.702}},
    [SELU] = {NULL, selu, {"alpha", "gamma"}, {1.6732631921768188, 1.0507010221481323}},
    [SHRINK] = {NULL, shrink, {"bias", "lambd"}, {0, 0.5}},
    [SWISH] = {NULL, swish, {"alpha"}, {1}},
};

const tgi_onnx_activation *tgi_onnx_find_activation(const char *name) {
    for (int i = 0; i < NAMED_COUNT; i++)
        if (!strcasecmp(name, activations[i].name))
            return &activations[i];
    return NULL;
}

static tg_var activate(const tgi_onnx_call *call) {
    tgi_onnx_activation f = activations[call->variant];
    for (int i = 0; i < 2 && f.parameter_names[i]; i++)
        f.parameters[i] = tgi_onnx_real(call, f.parameter_names[i], f.parameters[i]);
    return f.apply(tgi_onnx_widen(call->inputs[0]), f.parameters);
}

static void lower_activation(const tgi_onnx_call *call) {
    tgi_onnx_give(call, activate(call));
}

static void lower_swiglu(const tgi_onnx_call *call) {
    tgi_onnx_give(call, tg_mul(activate(call), call->inputs[1]));
}

static void lower_prelu(const tgi_onnx_call *call) {
    const tg_var x = call->inputs[0];
    tgi_onnx_give(call, tg_where(is_positive(x), x, tg_mul(x, call->inputs[1])));
}

static tg_var chosen_gelu(const tgi_onnx_call *call) {
    static const char *const approximations[] = {"none", "tanh", NULL};
    const tg_var x = tgi_onnx_widen(call->inputs[0]);
    return tgi_onnx_choice(call, "approximate", approximations) ? tg_gelu_tanh(x) : tg_gelu(x);
}

static void lower_gelu(const tgi_onnx_call *call) {
    tgi_onnx_give(call, chosen_gelu(call));
}

static void lower_geglu(const tgi_onnx_call *call) {
    tgi_onnx_give(call, tg_mul(chosen_gelu(call), call->inputs[1]));
}

/* The variant is 1 for the tanh approximation. */
static void lower_biased_gelu(const tgi_onnx_call *call) {
    const tg_var x = tgi_onnx_plus(tgi_onnx_widen(call->inputs[0]), tgi_onnx_input(call, 1));
    tgi_onnx_give(call, call->variant ? tg_gelu_tanh(x) : tg_gelu(x));
}

/* sqrt(1 - x^2), factored so that nothing cancels near 1. */
static tg_var other_side(tg_var x) {
    return tg_sqrt(tg_mul(one_minus(x), one_plus(x)));
}

static tg_var arc_sine(tg_var x) {
    return tg_atan2(x, other_side(x));
}

static tg_var arc_cosine(tg_var x) {
    return tg_atan2(other_side(x), x);
}

static tg_var arc_tangent(tg_var x) {
    return tg_atan2(x, tg_number(1));
}

/* Halving the exponent keeps the results that are finite only once they are halved. */
static tg_var hyperbolic_cosine(tg_var x) {
    const tg_var root = tg_exp(tgi_onnx_scaled(tg_abs(x), 0.5));
    const tg_var half = tg_mul(tgi_onnx_scaled(root, 0.5), root);
    return tg_add(half, tg_div(tg_number(0.25), half));
}

static tg_var hyperbolic_sine(tg_var x) {
    return tg_mul(tg_tanh(x), hyperbolic_cosine(x));
}

/* Past this, 1 is lost beside x^2 even in f64, and both inverses are log(2x). */
#define LARGE 0x1p28

static tg_var unless_large(tg_var x, tg_var result) {
    const tg_var large = tg_number(LARGE);
    return tg_where(tg_greater(x, large), tg_add(tg_log(tg_maximum(x, large)), tg_number(M_LN2)),
                    result);
}

static tg_var area_sine(tg_var x) {
    const tg_var size = with_sign(x, x);
    const tg_var small = tg_minimum(size, tg_number(LARGE));
    const tg_var square = tg_square(small);
    const tg_var excess = tg_add(small, tg_div(square, one_plus(tg_sqrt(one_plus(square)))));
    return with_sign(unless_large(size, tg_log1p(excess)), x);
}

static tg_var area_cosine(tg_var x) {
    const tg_var small = tg_minimum(x, tg_number(LARGE));
    const tg_var above = tg_sub(small, tg_number(1));
    const tg_var excess = tg_add(above, tg_mul(tg_sqrt(above), tg_sqrt(one_plus(small))));
    return unless_large(x, tg_log1p(excess));
}

static tg_var area_tangent(tg_var x) {
    return tgi_onnx_scaled(tg_sub(tg_log1p(x), tg_log1p(tg_neg(x))), 0.5);
}

enum { ACOS, ACOSH, ASIN, ASINH, ATAN, ATANH, COSH, SINH };

static void lower_function(const tgi_onnx_call *call) {
    static tg_var (*const functions[])(tg_var) = {
        [ACOS] = arc_cosine,        [ACOSH] = area_cosine,    [ASIN] = arc_sine,
        [ASINH] = area_sine,        [ATAN] = arc_tangent,     [ATANH] = area_tangent,
        [COSH] = hyperbolic_cosine, [SINH] = hyperbolic_sine,
    };
    tgi_onnx_give(call, functions[call->variant](tgi_onnx_widen(call->inputs[0])));
}

TGI_ONNX_FAMILY(tgi_onnx_activations) = {
    {"Acos", lower_function, 1, ACOS},
    {"Acosh", lower_function, 1, ACOSH},
    {"Asin", lower_function, 1, ASIN},
    {"Asinh", lower_function, 1, ASINH},
    {"Atan", lower_function, 1, ATAN},
    {"Atanh", lower_function, 1, ATANH},
    {"Celu", lower_activation, 1, CELU},
    {"Cosh", lower_function, 1, COSH},
    {"Elu", lower_activation, 1, ELU},
    {"GeGLU", lower_geglu, 2, 0},
    {"Gelu", lower_gelu, 1, 0},
    {"HardSigmoid", lower_activation, 1, HARD_SIGMOID},
    {"HardSwish", lower_activation, 1, HARD_SWISH},
    {"LeakyRelu", lower_activation, 1, LEAKY_RELU},
    {"Mish", lower_activation, 1, MISH},
    {"PRelu", lower_prelu, 2, 0},
    {"Selu", lower_activation, 1, SELU},
    {"Shrink", lower_activation, 1, SHRINK},
    {"Sinh", lower_function, 1, SINH},
    {"Softplus", lower_activation, 1, SOFTPLUS},
    {"Softsign", lower_activation, 1, SOFTSIGN},
    {"SwiGLU", lower_swiglu, 2, SWISH},
    {"Swish", lower_activation, 1, SWISH},
    {"ThresholdedRelu", lower_activation, 1, THRESHOLDED_RELU},
    {"com.microsoft.BiasGelu", lower_biased_gelu, 2, 0},
    {"com.microsoft.FastGelu", lower_biased_gelu, 1, 1},
    {"com.microsoft.Gelu", lower_gelu, 1, 0},
    {"com.microsoft.QuickGelu", lower_activation, 1, QUICK_GELU},
    {0},
};
