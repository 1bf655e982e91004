/*
 * Functions of vectors, right to a few units in the last place, with C's results for NaN and the
 * infinities. The polynomials are minimax fits over the ranges named.
 */
#ifndef TGI_CPU_VECTOR_MATH_H
#define TGI_CPU_VECTOR_MATH_H

#include "cpu/vector/vector.h"

#include <float.h>
#include <math.h>

#define VEC_LOG2_E 1.44269504F
/* The first part is short, so that its product with an exponent is exact. */
#define VEC_LN2_HIGH 0x1.62e4p-1F
#define VEC_LN2_LOW 1.42860677e-6F
/* Adding this rounds to an integer, which is then the low bits of the sum. */
#define VEC_ROUNDER 0x1.8p23F

/* The coefficients run from the highest power down. */
#define VEC_POLYNOMIAL(x, ...)                                                                     \
    vec_polynomial(x, (const float[]){__VA_ARGS__}, TG_COUNT_OF(float, __VA_ARGS__))
VEC_INLINE vec vec_polynomial(vec x, const float *coefficients, int count) {
    vec sum = vec_broadcast(coefficients[0]);
    VEC_UNROLL
    for (int i = 1; i < count; i++)
        sum = vec_fma(sum, x, vec_broadcast(coefficients[i]));
    return sum;
}

/* `x`, which must not be negative, with the sign of `sign`. */
VEC_INLINE vec vec_signed_as(vec x, vec sign) {
    return (vec)((vec_uint)x | ((vec_uint)sign & 0x80000000U));
}

/* NumPy's maximum and minimum: NaN if either is. */
VEC_INLINE vec vec_maximum(vec a, vec b) {
    return vec_select(vec_is_nan(a), a, vec_max(a, b));
}
VEC_INLINE vec vec_minimum(vec a, vec b) {
    return vec_select(vec_is_nan(a), a, vec_min(a, b));
}

TUNED_INLINE vec vec_exp(vec x) {
    x = vec_min(vec_broadcast(89), vec_max(vec_broadcast(-104.5F), x));
    const vec shifted = vec_fma(x, vec_broadcast(VEC_LOG2_E), vec_broadcast(VEC_ROUNDER + 254));
    const vec n = shifted - (VEC_ROUNDER + 254);
    const vec r =
        vec_fma(n, vec_broadcast(-VEC_LN2_LOW), vec_fma(n, vec_broadcast(-VEC_LN2_HIGH), x));
    /* |r| <= ln(2) / 2 */
    const vec power = VEC_POLYNOMIAL(r, 0.00138145592F, 0.0083687352F, 0.041668389F, 0.166665211F,
                                     0.49999994F, 1, 1);
#if defined(TGI_BUILD_AVX512)
    return _mm512_scalef_ps(power, n);
#else
    /* Two factors make 2^n, which alone may be out of range. */
    const vec_uint exponents = (vec_uint)shifted, half = exponents >> 1;
    return power * (vec)(half << 23) * (vec)((exponents - half) << 23);
#endif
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

VEC_INLINE vec vec_log(vec x) {
    const uint32_t root_half = 0x3f3504f3;
    const vec_mask subnormal = vec_less(x, vec_broadcast(FLT_MIN));
    const vec_uint bits = (vec_uint)vec_select(subnormal, x * 0x1p23F, x) - root_half;
    const vec n =
        vec_from_int((vec_int)bits >> 23) - vec_select(subnormal, vec_broadcast(23), vec_zero());
    /* x = 2^n (1 + f), and log(1 + f) = 2 atanh(s) by its series. */
    const vec f = (vec)((bits & 0x7fffffU) + root_half) - 1;
    const vec s = f / (f + 2), z = s * s;
    const vec rest = z * VEC_POLYNOMIAL(z, 2.0F / 9, 2.0F / 7, 2.0F / 5, 2.0F / 3);
    const vec low = vec_fma(s, rest - f, n * VEC_LN2_LOW) + f;
    vec result = vec_fma(n, vec_broadcast(VEC_LN2_HIGH), low);
    result = vec_select(vec_less(x, vec_broadcast(INFINITY)), result, x);
    result = vec_select(vec_equal(x, vec_zero()), vec_broadcast(-INFINITY), result);
    return vec_select(vec_less(x, vec_zero()), vec_broadcast(NAN), result);
}

VEC_INLINE vec vec_tanh(vec x) {
    const vec size = vec_abs(x), z = x * x;
    /* |x| <= 0.625 */
    const vec series = VEC_POLYNOMIAL(z, -0.0057170447F, 0.0206505861F, -0.0537434965F,
                                      0.133314908F, -0.333332837F);
    const vec large = 1 - 2 / (vec_exp(size + size) + 1);
    const vec_mask is_small = vec_less(size, vec_broadcast(0.625F));
    return vec_signed_as(vec_select(is_small, vec_fma(series * z, size, size), large), x);
}

VEC_INLINE vec vec_sigmoid(vec x) {
    const vec power = vec_exp(-vec_abs(x));
    return vec_select(vec_less(x, vec_zero()), power, vec_broadcast(1)) / (power + 1);
}

/* The chance that a standard normal value exceeds `a >= 0`, given also a^2 / 2. */
TUNED_INLINE vec vec_normal_tail(vec a, vec half_square) {
    const vec t = 1 / vec_fma(a, vec_broadcast(0.3F), vec_broadcast(1));
    /* a <= 14.5, past which the other factor is 0 */
    const vec ratio = VEC_POLYNOMIAL(t, 0.0354237221F, -0.156158388F, 0.204556704F, -0.0520339459F,
                                     0.127691746F, 0.100175954F, 0.120712139F, 0.119632006F);
    return ratio * t * vec_exp(-half_square);
}

VEC_INLINE vec vec_erf(vec x) {
    const vec size = vec_abs(x), z = x * x;
    /* |x| <= 1 */
    const vec series = VEC_POLYNOMIAL(z, 7.88912294e-05F, -0.000802084222F, 0.00518953567F,
                                      -0.0268544443F, 0.112836003F, -0.37612626F, 0.128379166F);
    const vec large = 1 - 2 * vec_normal_tail(size * 1.41421356F, z);
    const vec_mask is_small = vec_less(size, vec_broadcast(1));
    return vec_signed_as(vec_select(is_small, vec_fma(series, size, size), large), x);
}

VEC_INLINE vec vec_gelu(vec x) {
    const vec tail = vec_normal_tail(vec_abs(x), 0.5F * x * x);
    return x * vec_select(vec_less(x, vec_zero()), tail, 1 - tail);
}

VEC_INLINE vec vec_gelu_slope(vec x) {
    const vec half_square = 0.5F * x * x, tail = vec_normal_tail(vec_abs(x), half_square);
    return vec_fma(x * 0.39894228F, vec_exp(-half_square),
                   vec_select(vec_less(x, vec_zero()), tail, 1 - tail));
}

/* (1 + tanh(u)) / 2 is the sigmoid of 2u. */
VEC_INLINE vec vec_gelu_tanh(vec x) {
    return x * vec_sigmoid(x * VEC_POLYNOMIAL(x * x, 0.0713548163F, 1.59576912F));
}

/* The sine of `x` plus 0 or 1 quarter turns. */
TUNED_INLINE vec vec_sine(vec x, uint32_t quarters) {
    typedef double doubles __attribute__((vector_size(2 * sizeof(vec))));
    const float limit = 0x1p22F;
    /* Only doubles keep enough of the remainder: rotary angles reach a million. */
    const doubles wide = __builtin_convertvector(x, doubles);
    const doubles turns = (wide * 0.6366197723675814 + 0x1.8p52) - 0x1.8p52;
    const vec r = __builtin_convertvector(
        (wide - turns * 0x1.921fb54p0) - turns * 0x1.10b4611a62633p-30, vec);
    const vec_uint quadrant =
        (vec_uint)(__builtin_convertvector(turns, vec) + VEC_ROUNDER) + quarters;
    /* |r| <= pi / 4 */
    const vec z = r * r;
    const vec sine = r * VEC_POLYNOMIAL(z, -0.000195168061F, 0.00833217427F, -0.166666552F, 1);
    const vec cosine = VEC_POLYNOMIAL(z, 2.44378989e-05F, -0.0013887363F, 0.0416666456F, -0.5F, 1);
    const vec_uint odd = -(quadrant & 1);
    vec result = (vec)((((vec_uint)cosine & odd) | ((vec_uint)sine & ~odd)) ^ (quadrant & 2) << 30);
    for (uint32_t large = vec_mask_bits(vec_less(vec_broadcast(limit), vec_abs(x))); large;
         large &= large - 1) {
        const int lane = __builtin_ctz(large);
        result[lane] = quarters ? cosf(x[lane]) : sinf(x[lane]);
    }
    return result;
}

#endif
