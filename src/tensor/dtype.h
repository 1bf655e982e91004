/* Dtype classes and conversions. */
#ifndef TGI_TENSOR_DTYPE_H
#define TGI_TENSOR_DTYPE_H

#include "base/error.h"

#include <tgraph/tensor.h>

#include <string.h>

static inline bool tgi_dtype_is_valid(tg_dtype dtype) {
    return dtype >= TG_BOOL && dtype <= TG_F64;
}
static inline bool tgi_dtype_is_signed(tg_dtype dtype) {
    return dtype >= TG_I8 && dtype <= TG_I64;
}
static inline bool tgi_dtype_is_unsigned(tg_dtype dtype) {
    return dtype >= TG_U8 && dtype <= TG_U64;
}
static inline bool tgi_dtype_is_integer(tg_dtype dtype) {
    return dtype >= TG_I8 && dtype <= TG_U64;
}

/* Converts `count` elements as `tg_cast` does. Strides are in elements; pointers are aligned. */
void tgi_convert(void *to, tg_dtype to_dtype, int64_t to_stride, const void *from,
                 tg_dtype from_dtype, int64_t from_stride, int64_t count);

static inline uint32_t tgi_f32_bits(float value) {
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float tgi_f32_from_bits(uint32_t bits) {
    float value = 0;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* gcc vectorises this, but not a `?:` around arithmetic that could trap. */
static inline float tgi_f32_select(bool condition, float if_true, float if_false) {
    const uint32_t mask = -(uint32_t)condition;
    return tgi_f32_from_bits((tgi_f32_bits(if_true) & mask) | (tgi_f32_bits(if_false) & ~mask));
}

static inline float tgi_bf16_to_f32(uint16_t bits) {
    return tgi_f32_from_bits((uint32_t)bits << 16);
}

static inline uint16_t tgi_f32_to_bf16(float value) {
    const uint32_t bits = tgi_f32_bits(value);
    const bool is_nan = (bits & 0x7fffffffU) > 0x7f800000U;
    return (uint16_t)((is_nan ? bits | 0x400000U : bits + 0x7fffU + (bits >> 16 & 1)) >> 16);
}

static inline float tgi_f16_to_f32(uint16_t bits) {
    const uint32_t magnitude = bits & 0x7fffU;
    const uint32_t normal = (magnitude << 13) + (magnitude >= 0x7c00U ? 224U << 23 : 112U << 23);
    const float wide = tgi_f32_select(magnitude < 0x400U, (float)(int32_t)magnitude * 0x1p-24F,
                                      tgi_f32_from_bits(normal));
    return tgi_f32_from_bits(tgi_f32_bits(wide) | (uint32_t)(bits & 0x8000U) << 16);
}

static inline uint16_t tgi_f32_to_f16(float value) {
    const uint32_t bits = tgi_f32_bits(value);
    const uint32_t magnitude = bits & 0x7fffffffU;
    uint32_t narrow = 0x7c00U;
    if (magnitude > 0x7f800000U)
        narrow = 0x7e00U;
    else if (magnitude < 113U << 23) /* adding 0.5 rounds to a multiple of the subnormal step */
        narrow = tgi_f32_bits(tgi_f32_from_bits(magnitude) + 0.5F) - tgi_f32_bits(0.5F);
    else if (magnitude < 143U << 23)
        narrow = (magnitude - (112U << 23) + 0xfffU + (magnitude >> 13 & 1)) >> 13;
    return (uint16_t)(narrow | (bits >> 16 & 0x8000U));
}

#endif
