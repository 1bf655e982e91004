/*
 * Functions of vectors, of floats or of doubles, right to a few units in the last place and with
 * C's results for NaN and the infinities.
 */
#ifndef TGI_CPU_VECTOR_MATH_H
#define TGI_CPU_VECTOR_MATH_H

#include "cpu/vector/constants.h"
#include "cpu/vector/vector.h"
#include "ops/elementwise.h"

#include <float.h>
#include <math.h>

#define VEC_LOG2_E ((vec_lane)1.4426950408889634)
#define VEC_PI ((vec_lane)3.141592653589793)
/* From here on, every number is whole. */
#define VEC_WHOLE ((vec_lane)((vec_lane_bits)1 << VEC_FRACTION_BITS))

/* For functions that several others use. Doubles are too rare to pay for the copies. */
#define VEC_CALLED static __attribute__((noinline, unused))
#if defined(VEC_OF_DOUBLES)
#define VEC_SHARED VEC_CALLED
#else
#define VEC_SHARED TUNED_INLINE
#endif

/* The coefficients run from the highest power down. */
#define VEC_POLYNOMIAL(x, ...)                                                                     \
    vec_polynomial(x, (const vec_lane[]){__VA_ARGS__}, TG_COUNT_OF(vec_lane, __VA_ARGS__))
VEC_INLINE vec vec_polynomial(vec x, const vec_lane *coefficients, int count) {
    /* A long one takes its even and odd powers apart, to halve the wait. */
    const int ways = count > 9 ? 2 : 1;
    const vec step = ways > 1 ? x * x : x;
    vec sums[] = {vec_broadcast(coefficients[0]), vec_broadcast(coefficients[1])};
    VEC_UNROLL
    for (int i = ways; i < count; i++)
        sums[i % ways] = vec_fma(sums[i % ways], step, vec_broadcast(coefficients[i]));
    if (ways == 1)
        return sums[0];
    return vec_fma(sums[count % 2], x, sums[1 - count % 2]);
}

VEC_CALLED __attribute__((cold)) vec vec_by_reference(tgi_elementwise_id op, vec a, vec b) {
    const tg_dtype dtype = sizeof(vec_lane) == sizeof(float) ? TG_F32 : TG_F64;
    vec result;
    tgi_elementwise_run(op, dtype, (const void *[]){&a, &b}, dtype, &result, VEC_LANES);
    return result;
}

/* `result`, but the `hard` lanes get the reference's result of `op`. */
VEC_INLINE vec vec_mended(vec result, vec_mask hard, tgi_elementwise_id op, vec a, vec b) {
    return vec_mask_bits(hard) ? vec_select(hard, vec_by_reference(op, a, b), result) : result;
}

/* `x`, which must not be negative, with the sign of `sign`. */
VEC_INLINE vec vec_signed_as(vec x, vec sign) {
    return (vec)((vec_uint)x | ((vec_uint)sign & VEC_SIGN_BIT));
}

/* NumPy's maximum and minimum: NaN if either is. */
VEC_INLINE vec vec_maximum(vec a, vec b) {
    return vec_select(vec_is_nan(a), a, vec_max(a, b));
}
VEC_INLINE vec vec_minimum(vec a, vec b) {
    return vec_select(vec_is_nan(a), a, vec_min(a, b));
}

/* Exponentials. */

/* A number as n VEC_LN2_HIGH + r. The low bits of `biased` are n + `bias`. */
typedef struct vec_exponent {
    vec n, r;
    vec_uint biased;
} vec_exponent;

VEC_INLINE vec_exponent vec_split_exponent(vec x, vec_lane bias) {
    const vec shifted = vec_fma(x, vec_broadcast(VEC_LOG2_E), vec_broadcast(VEC_ROUNDER + bias));
    const vec n = shifted - (VEC_ROUNDER + bias);
    return (vec_exponent){n, vec_fma(n, vec_broadcast(-VEC_LN2_HIGH), x), (vec_uint)shifted};
}

VEC_SHARED vec vec_exp(vec x) {
    x = vec_min(vec_broadcast(EXP_OVERFLOW), vec_max(vec_broadcast(EXP_UNDERFLOW), x));
    const vec_exponent e = vec_split_exponent(x, 2 * VEC_EXPONENT_BIAS);
    const vec r = vec_fma(e.n, vec_broadcast(-VEC_LN2_LOW), e.r), one = vec_broadcast(1);
    const vec power = vec_fma(vec_fma(VEC_POLYNOMIAL(r, EXP_TERMS), r, one), r, one);
#if defined(TGI_BUILD_AVX512)
    return _mm512_scalef_ps(power, e.n);
#else
    /* Two factors make 2^n, which alone may be out of range. */
    const vec_uint half = e.biased >> 1;
    return power * (vec)(half << VEC_FRACTION_BITS) * (vec)((e.biased - half) << VEC_FRACTION_BITS);
#endif
}

VEC_SHARED vec vec_expm1(vec x) {
    const vec bounded = vec_min(vec_broadcast(EXP_OVERFLOW), vec_max(vec_broadcast(-40), x));
    /* Only half of 2^n is sure to be in range. */
    const vec_exponent e = vec_split_exponent(bounded, VEC_EXPONENT_BIAS - 1);
    const vec half = (vec)(e.biased << VEC_FRACTION_BITS);
    const vec r = vec_fma(e.n, vec_broadcast(-VEC_LN2_LOW), e.r);
    const vec excess = vec_fma(VEC_POLYNOMIAL(r, EXP_TERMS), r * r, r);
    return vec_select(vec_equal(e.n, vec_zero()), vec_signed_as(vec_abs(excess), x),
                      2 * vec_fma(half, excess, half - 0.5F));
}

#if defined(VEC_OF_DOUBLES)
VEC_INLINE vec vec_tanh(vec x) {
    const vec excess = vec_expm1(-2 * vec_abs(x));
    return vec_signed_as(-excess / (excess + 2), x);
}

#define vec_exp_weight vec_exp
#else
VEC_INLINE vec vec_tanh(vec x) {
    const vec size = vec_abs(x), z = x * x;
    /* |x| <= 0.625 */
    const vec series = VEC_POLYNOMIAL(z, -0.0057170447F, 0.0206505861F, -0.0537434965F,
                                      0.133314908F, -0.333332837F);
    const vec large = 1 - 2 / (vec_exp(size + size) + 1);
    const vec_mask is_small = vec_less(size, vec_broadcast(0.625F));
    return vec_signed_as(vec_select(is_small, vec_fma(series * z, size, size), large), x);
}

/*
 * e^x for the x <= 0 of a softmax. It is cheaper since its error is small beside 1, the largest
 * weight, and not always beside the result, and since it gives 0 below about 1e-38.
 */
VEC_INLINE vec vec_exp_weight(vec x) {
    const vec t = vec_max(vec_broadcast(-127), x * VEC_LOG2_E);
    const vec shifted = t + (VEC_ROUNDER + 127);
    const vec r = t - (shifted - (VEC_ROUNDER + 127));
    /* |r| <= 1 / 2 */
    const vec power = VEC_POLYNOMIAL(r, 0.00132647273F, 0.00967151299F, 0.0555073358F, 0.240222424F,
                                     0.693147004F, 1);
    return power * (vec)((vec_uint)shifted << 23);
}
#endif

VEC_INLINE vec vec_sigmoid(vec x) {
    const vec power = vec_exp(-vec_abs(x));
    return vec_select(vec_less(x, vec_zero()), power, vec_broadcast(1)) / (power + 1);
}

/* Logarithms and powers. */

/* A positive number is 2^n (1 + f), and log(1 + f) = 2 atanh(s) = 2s + s rest. */
typedef struct vec_logarithm {
    vec n, f, s, rest;
} vec_logarithm;

VEC_INLINE vec_logarithm vec_split_logarithm(vec x) {
    const vec_uint root_half = (vec_uint)vec_broadcast((vec_lane)0.7071067811865476);
    const vec_mask subnormal = vec_less(x, vec_broadcast(VEC_SMALLEST_NORMAL));
    const vec_uint bits = (vec_uint)vec_select(subnormal, x * VEC_WHOLE, x) +
                          ((vec_uint)vec_broadcast(1) - root_half);
    const vec bias = vec_broadcast(VEC_ROUNDER + VEC_EXPONENT_BIAS);
    const vec n = (vec)(bits >> VEC_FRACTION_BITS | (vec_uint)vec_broadcast(VEC_ROUNDER)) -
                  vec_select(subnormal, bias + VEC_FRACTION_BITS, bias);
    const vec f = (vec)((bits & (((vec_lane_bits)1 << VEC_FRACTION_BITS) - 1)) + root_half) - 1;
    const vec s = f / (f + 2), z = s * s;
    return (vec_logarithm){n, f, s, z * VEC_POLYNOMIAL(z, LOG_TERMS)};
}

VEC_SHARED vec vec_log(vec x) {
    const vec_logarithm l = vec_split_logarithm(x);
    const vec low = vec_fma(l.s, l.rest - l.f, l.n * VEC_LN2_LOW) + l.f;
    vec result = vec_fma(l.n, vec_broadcast(VEC_LN2_HIGH), low);
    result = vec_select(vec_less(x, vec_broadcast(INFINITY)), result, x);
    result = vec_select(vec_equal(x, vec_zero()), vec_broadcast(-INFINITY), result);
    return vec_select(vec_less(x, vec_zero()), vec_broadcast(NAN), result);
}

VEC_INLINE vec vec_log1p(vec x) {
    const vec sum = x + 1, rounding = ((sum - 1) - x) / sum;
    return vec_signed_as(
        vec_abs(vec_log(sum) - vec_select(vec_is_nan(rounding), vec_zero(), rounding)), x);
}

#if VEC_IS_TUNED /* These need `vec_fma` to round once. */

/* b log|a| is carried in two parts, so that the result is close to rounded once. */
VEC_INLINE vec vec_pow(vec a, vec b) {
    const vec one = vec_broadcast(1), infinity = vec_broadcast(INFINITY);
    const vec_mask is_zero = vec_equal(a, vec_zero());
    const vec size = vec_select(is_zero, one, vec_abs(a));
    const vec_logarithm l = vec_split_logarithm(size);
    const vec twice = l.s + l.s, twice_lacks = vec_fma(-l.s, l.f, l.f - twice) * (1 - l.s);
    const vec whole = l.n * VEC_LN2_HIGH, high = whole + twice;
    const vec low = vec_fma(l.s, l.rest, vec_fma(l.n, vec_broadcast(VEC_LN2_LOW), twice_lacks)) +
                    ((whole - high) + twice);
    const vec logarithm = high + low, t = b * logarithm;
    const vec t_lacks = vec_fma(b, (high - logarithm) + low, vec_fma(b, logarithm, -t));

    const vec_exponent e = vec_split_exponent(t, VEC_EXPONENT_BIAS);
    const vec small = vec_fma(e.n, vec_broadcast(-VEC_LN2_LOW), t_lacks), r = e.r + small;
    const vec first = 1 + e.r;
    const vec rest = vec_fma(VEC_POLYNOMIAL(r, EXP_TERMS), r * r, ((1 - first) + e.r) + small);
    vec result = (first + rest) * (vec)(e.biased << VEC_FRACTION_BITS);

    const vec of_zero = vec_select(vec_less(b, vec_zero()), infinity,
                                   vec_select(vec_equal(b, vec_zero()), one, vec_zero()));
    result = vec_select(is_zero, of_zero, result);
    const vec parity = vec_abs(vec_fma(vec_round(b * 0.5F), vec_broadcast(-2), b));
    result = vec_select(vec_equal(parity, one), vec_signed_as(result, a), result);
    const vec of_negative = vec_select(vec_equal(vec_round(b), b), result, vec_broadcast(NAN));
    result = vec_select(vec_less(a, vec_zero()), of_negative, result);
    /* This is NaN unless both operands are finite. */
    const vec reach = vec_fma(size, vec_zero(), vec_abs(t));
    return vec_mended(result, vec_either(vec_less(vec_broadcast(80), reach), vec_is_nan(reach)),
                      TGI_POW, a, b);
}

/* `op` is TGI_FLOOR_DIV or TGI_MOD. */
VEC_CALLED vec vec_divide_down(tgi_elementwise_id op, vec a, vec b) {
    const vec nearly = vec_floor(a / b);
    /* Rounding may have carried the quotient up to the next integer. */
    const vec excess = vec_fma(-nearly, b, a) * vec_signed_as(vec_broadcast(1), b);
    const vec quotient = vec_select(vec_less(excess, vec_zero()), nearly - 1, nearly);
    const vec remainder = vec_signed_as(vec_abs(vec_fma(-quotient, b, a)), b);
    const vec size = vec_select(vec_equal(b, vec_zero()), b, vec_abs(quotient));
    return vec_mended(op == TGI_MOD ? remainder : quotient,
                      vec_either(vec_less(vec_broadcast(VEC_WHOLE / 4), size),
                                 vec_equal(vec_abs(b), vec_broadcast(INFINITY))),
                      op, a, b);
}

#endif

/* The normal distribution. */

/* The chance that a standard normal value exceeds `a >= 0`, given also a^2 / 2. */
VEC_SHARED vec vec_normal_tail(vec a, vec half_square) {
    const vec t = 1 / vec_fma(a, vec_broadcast(TAIL_SLOPE), vec_broadcast(1));
    return VEC_POLYNOMIAL(t - TAIL_CENTRE, TAIL_TERMS) * t * vec_exp(-half_square);
}

VEC_INLINE vec vec_erf(vec x) {
    const vec size = vec_abs(x), z = x * x;
    const vec large = 1 - 2 * vec_normal_tail(size * (vec_lane)1.4142135623730951, z);
    const vec small = vec_fma(VEC_POLYNOMIAL(z, ERF_TERMS), size, size);
    return vec_signed_as(vec_select(vec_less(size, vec_broadcast(1)), small, large), x);
}

VEC_INLINE vec vec_gelu(vec x) {
    const vec tail = vec_normal_tail(vec_abs(x), 0.5F * x * x);
    return x * vec_select(vec_less(x, vec_zero()), tail, 1 - tail);
}

VEC_INLINE vec vec_gelu_slope(vec x) {
    const vec half_square = 0.5F * x * x, tail = vec_normal_tail(vec_abs(x), half_square);
    return vec_fma(x * (vec_lane)0.3989422804014327, vec_exp(-half_square),
                   vec_select(vec_less(x, vec_zero()), tail, 1 - tail));
}

/* (1 + tanh(u)) / 2 is the sigmoid of 2u. */
VEC_INLINE vec vec_gelu_tanh(vec x) {
    return x * vec_sigmoid(x * VEC_POLYNOMIAL(x * x, (vec_lane)(1.5957691216057308 * 0.044715),
                                              (vec_lane)1.5957691216057308));
}

/* Angles. */

/* What is left of `x` after the nearest number of quarter turns, which must be below 2^22. */
VEC_INLINE vec vec_reduce_angle(vec x, vec *turns) {
#if defined(VEC_OF_DOUBLES)
    *turns = vec_round(x * 0.6366197723675814) + 0.0; /* not -0, so that `x` can stay so */
    x = vec_fma(*turns, vec_broadcast(-0x1.921fb54442d18p0), x);
    x = vec_fma(*turns, vec_broadcast(-0x1.1a62633145c06p-54), x);
    return vec_fma(*turns, vec_broadcast(-0x1.c1cd129024e09p-107), x);
#else
    /* Only doubles keep enough of the remainder: rotary angles reach a million. */
    typedef double doubles __attribute__((vector_size(2 * sizeof(vec))));
    const doubles wide = __builtin_convertvector(x, doubles);
    const doubles count = (wide * 0.6366197723675814 + 0x1.8p52) - 0x1.8p52;
    *turns = __builtin_convertvector(count, vec);
    return __builtin_convertvector((wide - count * 0x1.921fb54p0) - count * 0x1.10b4611a62633p-30,
                                   vec);
#endif
}

/* `op` is TGI_SIN, TGI_COS or TGI_TAN. */
VEC_CALLED vec vec_of_angle(tgi_elementwise_id op, vec x) {
    vec turns;
    const vec r = vec_reduce_angle(x, &turns), z = r * r;
    const vec sine = r * VEC_POLYNOMIAL(z, SINE_TERMS, 1);
    const vec cosine = VEC_POLYNOMIAL(z, COSINE_TERMS, 1);
    const vec_uint quadrant = (vec_uint)(turns + VEC_ROUNDER) + (vec_lane_bits)(op == TGI_COS);
    const vec_uint swap = -(quadrant & 1) & ((vec_uint)sine ^ (vec_uint)cosine);
    vec result = (vec)((vec_uint)sine ^ swap);
    if (op == TGI_TAN)
        result /= (vec)((vec_uint)cosine ^ swap);
    const vec_uint sign = quadrant >> (op != TGI_TAN) << (8 * sizeof(vec_lane) - 1);
    return vec_mended((vec)((vec_uint)result ^ sign), vec_less(vec_broadcast(0x1p22F), vec_abs(x)),
                      op, x, x);
}

VEC_INLINE vec vec_atan2(vec y, vec x) {
    const vec across = vec_abs(x), up = vec_abs(y), one = vec_broadcast(1);
    const vec_mask is_steep = vec_less(across, up);
    const vec ratio = vec_select(is_steep, across, up) / vec_select(is_steep, up, across);
    /* Two zeros or two infinities have no ratio. */
    const vec diagonal = vec_select(vec_equal(up, vec_zero()), up, one);
    const vec t = vec_select(vec_equal(across, up), diagonal, ratio), z = t * t;
    vec angle = vec_fma(VEC_POLYNOMIAL(z, ATAN_TERMS), z * t, t);
    angle = vec_select(is_steep, VEC_PI / 2 - angle, angle);
    angle = vec_select(vec_less(vec_signed_as(one, x), vec_zero()), VEC_PI - angle, angle);
    return vec_signed_as(angle, y);
}

#endif
