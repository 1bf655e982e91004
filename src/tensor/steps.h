/* The steps that `tgi_convert` is made of, for code that can run some with wider vectors. */
#ifndef TGI_TENSOR_STEPS_H
#define TGI_TENSOR_STEPS_H

#include "tensor/dtype.h"

/* `tg_dtype_size` for loops, which cannot afford a call. */
static inline int64_t tgi_size_of(tg_dtype dtype) {
    return INT64_C(0x84228421842110) >> 4 * dtype & 15;
}

/* A step may go on to a whole block, which saves a vectorised loop the code for a ragged end. */
enum { TGI_STEP_BLOCK = 32 };

/* Names a step. Where the sign makes no difference, the signed dtype stands for both. */
#define TGI_STEP(from, to) ((from)*16 + (to))

/* Converts whole blocks. False if it does not have that step. */
typedef bool tgi_stepper(int step, void *restrict to, const void *restrict from, int64_t count);

/* `tgi_convert`, which tries `faster` for each step, unless that is NULL. */
void tgi_convert_with(tgi_stepper *faster, void *to, tg_dtype to_dtype, int64_t to_stride,
                      const void *from, tg_dtype from_dtype, int64_t from_stride, int64_t count);

typedef uint64_t tgi_f64_bits __attribute__((may_alias));

static inline double tgi_f64_from_bits(uint64_t bits) {
    double value = 0;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Rounds to odd at 16 bits, which f32 holds, so that rounding again to f16 or bf16 is as once. */
static inline float tgi_narrow_for_rounding(uint64_t bits) {
    const uint64_t lost = ((uint64_t)1 << 37) - 1;
    return (float)tgi_f64_from_bits((bits | ((bits & lost) + lost)) & ~lost);
}

/* X(from, to, their C types, the result from `x`). F64 to F16 stops at an f32 that will round. */
/* clang-format off */
#define TGI_PLAIN_STEPS(X)                                                                         \
    X(TG_BOOL, TG_I32, uint8_t, int32_t, x != 0)                                                   \
    X(TG_I8, TG_I32, int8_t, int32_t, x)                                                           \
    X(TG_U8, TG_I32, uint8_t, int32_t, x)                                                          \
    X(TG_U8, TG_F32, uint8_t, float, x)                                                            \
    X(TG_I16, TG_I32, int16_t, int32_t, x)                                                         \
    X(TG_U16, TG_I32, uint16_t, int32_t, x)                                                        \
    X(TG_I32, TG_I8, uint32_t, uint8_t, x)                                                         \
    X(TG_I32, TG_I16, uint32_t, uint16_t, x)                                                       \
    X(TG_I32, TG_I64, int32_t, int64_t, x)                                                         \
    X(TG_I32, TG_F32, int32_t, float, x)                                                           \
    X(TG_I32, TG_F64, int32_t, double, x)                                                          \
    X(TG_U32, TG_I64, uint32_t, uint64_t, x)                                                       \
    X(TG_U32, TG_F32, uint32_t, float, x)                                                          \
    X(TG_I64, TG_I32, uint64_t, uint32_t, x)                                                       \
    X(TG_F32, TG_F64, float, double, x)                                                            \
    X(TG_F64, TG_F32, double, float, x)                                                            \
    X(TG_F64, TG_F16, tgi_f64_bits, float, tgi_narrow_for_rounding(x))
/* clang-format on */

/* A case of a switch over the step, which converts `end` elements. */
#define TGI_STEP_CASE(end, from_dtype, to_dtype, from_type, to_type, expression)                   \
    case TGI_STEP(from_dtype, to_dtype):                                                           \
        for (int64_t i = 0; i < (end); i++) {                                                      \
            const from_type x = ((const from_type *)from)[i];                                      \
            ((to_type *)to)[i] = (to_type)(expression);                                            \
        }                                                                                          \
        break;
#define TGI_SCALAR_STEP(...) TGI_STEP_CASE(count, __VA_ARGS__)
#define TGI_VECTOR_STEP(...)                                                                       \
    TGI_STEP_CASE((count + TGI_STEP_BLOCK - 1) & -TGI_STEP_BLOCK, __VA_ARGS__)

#endif
