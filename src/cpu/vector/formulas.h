/*
 * The vector forms of the ops of ops/formulas.h that take floats. VEC_FORMULAS(X) gives
 * X(ID, expression) for each, over the vectors `a` and `b`.  An op that is not
 * here runs by the reference.
 */
#ifndef TGI_CPU_VECTOR_FORMULAS_H
#define TGI_CPU_VECTOR_FORMULAS_H

#include "cpu/vector/math.h"

VEC_INLINE vec truth(vec_mask mask) {
#if defined(VEC_OF_DOUBLES)
    return (vec)((vec_uint)mask >> 63);
#else
    return vec_select(mask, vec_broadcast(1), vec_zero());
#endif
}

VEC_INLINE vec sign_of(vec x) {
    return vec_select(vec_less(vec_zero(), vec_abs(x)), vec_signed_as(vec_broadcast(1), x), x);
}

/* The portable tier leaves the rarer ops to the reference. */
/* clang-format off */
#if VEC_IS_TUNED
#define VEC_TUNED_FORMULAS(X)                                                                      \
    X(SIGN, sign_of(a))                                                                            \
    X(FLOOR, vec_floor(a))                                                                         \
    X(CEIL, vec_ceil(a))                                                                           \
    X(ROUND, vec_round(a))                                                                         \
    X(IS_INF, truth(vec_equal(vec_abs(a), vec_broadcast(INFINITY))))                               \
    X(EXPM1, vec_expm1(a))                                                                         \
    X(LOG1P, vec_log1p(a))                                                                         \
    X(TAN, vec_of_angle(TGI_TAN, a))                                                               \
    X(FLOOR_DIV, vec_divide_down(TGI_FLOOR_DIV, a, b))                                             \
    X(MOD, vec_divide_down(TGI_MOD, a, b))                                                         \
    X(POW, vec_pow(a, b))                                                                          \
    X(ATAN2, vec_atan2(a, b))
#else
#define VEC_TUNED_FORMULAS(X)
#endif

#define VEC_FORMULAS(X)                                                                            \
    X(NEG, -a)                                                                                     \
    X(ABS, vec_abs(a))                                                                             \
    X(SQUARE, a * a)                                                                               \
    X(RECIPROCAL, 1 / a)                                                                           \
    X(SQRT, vec_sqrt(a))                                                                           \
    X(RSQRT, 1 / vec_sqrt(a))                                                                      \
    X(EXP, vec_exp(a))                                                                             \
    X(LOG, vec_log(a))                                                                             \
    X(SIN, vec_of_angle(TGI_SIN, a))                                                               \
    X(COS, vec_of_angle(TGI_COS, a))                                                               \
    X(TANH, vec_tanh(a))                                                                           \
    X(ERF, vec_erf(a))                                                                             \
    X(SIGMOID, vec_sigmoid(a))                                                                     \
    X(RELU, vec_max(vec_zero(), a))                                                                \
    X(SILU, a * vec_sigmoid(a))                                                                    \
    X(GELU, vec_gelu(a))                                                                           \
    X(GELU_TANH, vec_gelu_tanh(a))                                                                 \
    X(GELU_SLOPE, vec_gelu_slope(a))                                                               \
    X(ADD, a + b)                                                                                  \
    X(SUB, a - b)                                                                                  \
    X(MUL, a * b)                                                                                  \
    X(DIV, a / b)                                                                                  \
    X(MINIMUM, vec_minimum(a, b))                                                                  \
    X(MAXIMUM, vec_maximum(a, b))                                                                  \
    X(EQUAL, truth(vec_equal(a, b)))                                                               \
    X(NOT_EQUAL, truth(vec_not_equal(a, b)))                                                       \
    X(LESS, truth(vec_less(a, b)))                                                                 \
    X(LESS_EQUAL, truth(vec_less_equal(a, b)))                                                     \
    X(IS_NAN, truth(vec_is_nan(a)))                                                                \
    VEC_TUNED_FORMULAS(X)
/* clang-format on */

/* Defines the `tgi_loop` called `name` by an expression over `a` and `b`, which have `type`. */
#define VEC_LOOP(name, type, expression)                                                           \
    static void name(char *to, const char *end, const char *from_a, int64_t a_step,                \
                     const char *from_b, int64_t b_step) {                                         \
        typedef type unaligned __attribute__((aligned(1), may_alias));                             \
        do {                                                                                       \
            const type a = *(const unaligned *)from_a, b = *(const unaligned *)from_b;             \
            (void)b;                                                                               \
            *(unaligned *)to = (type)(expression);                                                 \
            from_a += a_step;                                                                      \
            from_b += b_step;                                                                      \
        } while ((to += sizeof(vec)) < end);                                                       \
    }

/* Defines a `tgi_reducer` likewise. */
#define VEC_REDUCER(name, type, expression)                                                        \
    VEC_INLINE type name##_of(type a, type b) {                                                    \
        return (type)(expression);                                                                 \
    }                                                                                              \
    static void name(char *to, const char *from, const char *end) {                                \
        typedef type unaligned __attribute__((aligned(1), may_alias));                             \
        const unaligned *next = (const unaligned *)from;                                           \
        type w = next[0], x = next[1], y = next[2], z = next[3];                                   \
        while ((const char *)(next += TGI_REDUCER_GROUP) < end) {                                  \
            w = name##_of(w, next[0]);                                                             \
            x = name##_of(x, next[1]);                                                             \
            y = name##_of(y, next[2]);                                                             \
            z = name##_of(z, next[3]);                                                             \
        }                                                                                          \
        *(unaligned *)to = name##_of(name##_of(w, x), name##_of(y, z));                            \
    }

#endif
