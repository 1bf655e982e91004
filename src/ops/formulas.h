/*
 * The meaning of each elementwise op but `cast` and `where`, as C expressions over `a` and `b`.
 *
 * TGI_FORMULAS(X) gives X(ID, name, arity, traits, real, signed, unsigned) for each op. The three
 * formulas see double, int64_t and uint64_t. The result is then rounded or wrapped to its dtype.
 * A bool is unsigned: all ones if true, and true again if the result is not 0.
 */
#ifndef TGI_OPS_FORMULAS_H
#define TGI_OPS_FORMULAS_H

#include "ops/elementwise.h"

#include <math.h>

enum {
    TGI_TAKES_FLOATS = 1 << 0,
    TGI_TAKES_INTEGERS = 1 << 1,
    TGI_TAKES_BOOLS = 1 << 2,
    TGI_GIVES_BOOLS = 1 << 3,
    /* Signed integers take the unsigned formula, which wraps where theirs would overflow. */
    TGI_IGNORES_SIGN = 1 << 4,

    TGI_TAKES_NUMBERS = TGI_TAKES_FLOATS | TGI_TAKES_INTEGERS,
    TGI_TAKES_BITS = TGI_TAKES_INTEGERS | TGI_TAKES_BOOLS,
    TGI_TAKES_ALL = TGI_TAKES_NUMBERS | TGI_TAKES_BOOLS,
};

unsigned tgi_elementwise_traits(tgi_elementwise_id id);

static inline uint64_t tgi_integer_power(uint64_t base, uint64_t exponent) {
    uint64_t power = 1;
    for (; exponent; exponent >>= 1, base *= base)
        power *= exponent & 1 ? base : 1;
    return power;
}

/* Kinds of row, for ops that need fewer than three formulas. */
#define TGI_FRACTION(X, id, name, arity, real) X(id, name, arity, TGI_TAKES_FLOATS, real, 0, 0)
#define TGI_ROUNDING(X, id, name, real) X(id, name, 1, TGI_TAKES_ALL | TGI_IGNORES_SIGN, real, 0, a)
#define TGI_WRAPPING(X, id, name, arity, takes, formula)                                           \
    X(id, name, arity, (takes) | TGI_IGNORES_SIGN, formula, 0, formula)
#define TGI_BITWISE(X, id, name, arity, formula)                                                   \
    X(id, name, arity, TGI_TAKES_BITS | TGI_IGNORES_SIGN, 0, 0, formula)
#define TGI_COMPARISON(X, id, name, formula)                                                       \
    X(id, name, 2, TGI_TAKES_ALL | TGI_GIVES_BOOLS, formula, formula, formula)
#define TGI_FLOAT_TEST(X, id, name, real)                                                          \
    X(id, name, 1, TGI_TAKES_ALL | TGI_GIVES_BOOLS | TGI_IGNORES_SIGN, real, 0, 0)

/* Whether a remainder that has the sign of `a` must move by `b` to have the sign of `b`. */
#define TGI_OPPOSES_B(remainder) (((remainder) != 0) & (((remainder) < 0) != (b < 0)))

/* clang-format off */
#define TGI_FORMULAS(X)                                                                            \
    TGI_WRAPPING(X, NEG, neg, 1, TGI_TAKES_NUMBERS, -a)                                            \
    X(ABS, abs, 1, TGI_TAKES_ALL, fabs(a), a < 0 ? -(uint64_t)a : (uint64_t)a, a)                  \
    X(SIGN, sign, 1, TGI_TAKES_NUMBERS, a > 0 ? 1 : a < 0 ? -1 : a, (a > 0) - (a < 0), a > 0)      \
    TGI_WRAPPING(X, SQUARE, square, 1, TGI_TAKES_ALL, a * a)                                       \
    TGI_ROUNDING(X, FLOOR, floor, floor(a))                                                        \
    TGI_ROUNDING(X, CEIL, ceil, ceil(a))                                                           \
    TGI_ROUNDING(X, ROUND, round, rint(a))                                                         \
    TGI_FRACTION(X, RECIPROCAL, reciprocal, 1, 1 / a)                                              \
    TGI_FRACTION(X, SQRT, sqrt, 1, sqrt(a))                                                        \
    TGI_FRACTION(X, RSQRT, rsqrt, 1, 1 / sqrt(a))                                                  \
    TGI_FRACTION(X, EXP, exp, 1, exp(a))                                                           \
    TGI_FRACTION(X, EXPM1, expm1, 1, expm1(a))                                                     \
    TGI_FRACTION(X, LOG, log, 1, log(a))                                                           \
    TGI_FRACTION(X, LOG1P, log1p, 1, log1p(a))                                                     \
    TGI_FRACTION(X, SIN, sin, 1, sin(a))                                                           \
    TGI_FRACTION(X, COS, cos, 1, cos(a))                                                           \
    TGI_FRACTION(X, TAN, tan, 1, tan(a))                                                           \
    TGI_FRACTION(X, TANH, tanh, 1, tanh(a))                                                        \
    TGI_FRACTION(X, ERF, erf, 1, erf(a))                                                           \
    TGI_FRACTION(X, SIGMOID, sigmoid, 1, 1 / (1 + exp(-a)))                                        \
    X(RELU, relu, 1, TGI_TAKES_ALL, a < 0 ? 0 : a, a < 0 ? 0 : a, a)                               \
    TGI_FRACTION(X, SILU, silu, 1, a / (1 + exp(-a)))                                              \
    TGI_FRACTION(X, GELU, gelu, 1, a / 2 * erfc(-0.7071067811865476 * a))                          \
    TGI_FRACTION(X, GELU_TANH, gelu_tanh, 1,                                                       \
                 a / (1 + exp(-1.5957691216057308 * (a + 0.044715 * a * a * a))))                  \
    TGI_FRACTION(X, GELU_SLOPE, gelu_slope, 1,                                                     \
                 erfc(-0.7071067811865476 * a) / 2 + 0.3989422804014327 * a * exp(-a * a / 2))     \
    TGI_WRAPPING(X, ADD, add, 2, TGI_TAKES_ALL, a + b)                                             \
    TGI_WRAPPING(X, SUB, sub, 2, TGI_TAKES_NUMBERS, a - b)                                         \
    TGI_WRAPPING(X, MUL, mul, 2, TGI_TAKES_ALL, a * b)                                             \
    TGI_FRACTION(X, DIV, div, 2, a / b)                                                            \
    X(FLOOR_DIV, floor_div, 2, TGI_TAKES_NUMBERS,                                                  \
      b == 0 ? a / b : copysign(rint((a - fmod(a, b)) / b) - TGI_OPPOSES_B(fmod(a, b)), a / b),    \
      b == 0 ? 0 : b == -1 ? -(uint64_t)a : (uint64_t)(a / b - TGI_OPPOSES_B(a % b)),              \
      b == 0 ? 0 : a / b)                                                                          \
    X(MOD, mod, 2, TGI_TAKES_NUMBERS,                                                              \
      TGI_OPPOSES_B(fmod(a, b)) ? fmod(a, b) + b : copysign(fmod(a, b), b),                        \
      b == 0 || b == -1 ? 0 : a % b + TGI_OPPOSES_B(a % b) * b,                                    \
      b == 0 ? 0 : a % b)                                                                          \
    X(POW, pow, 2, TGI_TAKES_NUMBERS, pow(a, b),                                                   \
      b < 0 && a != 1 && a != -1 ? 0 : tgi_integer_power((uint64_t)a, (uint64_t)b),                \
      tgi_integer_power(a, b))                                                                     \
    TGI_FRACTION(X, ATAN2, atan2, 2, atan2(a, b))                                                  \
    X(MINIMUM, minimum, 2, TGI_TAKES_ALL, a < b || isnan(a) ? a : b, a < b ? a : b, a < b ? a : b) \
    X(MAXIMUM, maximum, 2, TGI_TAKES_ALL, a > b || isnan(a) ? a : b, a > b ? a : b, a > b ? a : b) \
    TGI_BITWISE(X, NOT, not, 1, ~a)                                                                \
    TGI_BITWISE(X, AND, and, 2, a & b)                                                             \
    TGI_BITWISE(X, OR, or, 2, a | b)                                                               \
    TGI_BITWISE(X, XOR, xor, 2, a ^ b)                                                             \
    X(SHIFT_LEFT, shift_left, 2, TGI_TAKES_INTEGERS | TGI_IGNORES_SIGN, 0, 0, b < 64 ? a << b : 0) \
    X(SHIFT_RIGHT, shift_right, 2, TGI_TAKES_INTEGERS, 0,                                          \
      a >> (b >= 0 && b < 64 ? b : 63), b < 64 ? a >> b : 0)                                       \
    TGI_COMPARISON(X, EQUAL, equal, a == b)                                                        \
    TGI_COMPARISON(X, NOT_EQUAL, not_equal, a != b)                                                \
    TGI_COMPARISON(X, LESS, less, a < b)                                                           \
    TGI_COMPARISON(X, LESS_EQUAL, less_equal, a <= b)                                              \
    TGI_FLOAT_TEST(X, IS_NAN, is_nan, isnan(a) != 0)                                               \
    TGI_FLOAT_TEST(X, IS_INF, is_inf, isinf(a) != 0)
/* clang-format on */

#endif
