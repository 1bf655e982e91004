/* Conversions pass through the widest type of the source's class: double, int64 or uint64. */
#include "tensor/dtype.h"

#include <math.h>

enum { CHUNK = 128 };

static const struct {
    char name[5];
    uint8_t size;
} dtypes[] = {
    [TG_NO_DTYPE] = {"?", 0}, [TG_BOOL] = {"bool", 1}, [TG_I8] = {"i8", 1},
    [TG_I16] = {"i16", 2},    [TG_I32] = {"i32", 4},   [TG_I64] = {"i64", 8},
    [TG_U8] = {"u8", 1},      [TG_U16] = {"u16", 2},   [TG_U32] = {"u32", 4},
    [TG_U64] = {"u64", 8},    [TG_F16] = {"f16", 2},   [TG_BF16] = {"bf16", 2},
    [TG_F32] = {"f32", 4},    [TG_F64] = {"f64", 8},
};

const char *tg_dtype_name(tg_dtype dtype) {
    return dtypes[tgi_dtype_is_valid(dtype) ? dtype : TG_NO_DTYPE].name;
}

size_t tg_dtype_size(tg_dtype dtype) {
    return dtypes[tgi_dtype_is_valid(dtype) ? dtype : TG_NO_DTYPE].size;
}

bool tg_dtype_is_float(tg_dtype dtype) {
    return dtype >= TG_F16 && dtype <= TG_F64;
}

/* Rounds to odd, so that rounding the result again to 16 bits equals rounding once. */
static float narrow_for_rounding(double value) {
    const float nearest = (float)value;
    if (nearest == value || isnan(value))
        return nearest;
    return tgi_f32_from_bits((tgi_f32_bits(nearest) - (fabsf(nearest) > fabs(value))) | 1);
}

/* As above: bits that a double cannot hold leave a trace, if it is to be rounded again. */
static double integer_to_real(uint64_t bits, bool is_signed, tg_dtype to_dtype) {
    const bool negative = is_signed && bits >> 63;
    uint64_t magnitude = negative ? -bits : bits;
    if (to_dtype != TG_F64 && magnitude >> 53 && magnitude & 0x7ff)
        magnitude = (magnitude & ~(uint64_t)0x7ff) | 0x800;
    return negative ? -(double)magnitude : (double)magnitude;
}

static uint64_t saturate(double value, tg_dtype dtype) {
    if (dtype == TG_BOOL)
        return value != 0;
    const bool is_signed = tgi_dtype_is_signed(dtype);
    const uint64_t largest = UINT64_MAX >> (64 - 8 * tg_dtype_size(dtype) + is_signed);
    if (isnan(value))
        return 0;
    if (value >= (double)largest)
        return largest;
    if (!is_signed)
        return value > 0 ? (uint64_t)value : 0;
    return value <= -(double)largest - 1 ? ~largest : (uint64_t)(int64_t)value;
}

#define READ(type, expression)                                                                     \
    for (int64_t i = 0; i < count; i++) {                                                          \
        const type value = ((const type *)from)[i];                                                \
        wide[i] = expression;                                                                      \
    }                                                                                              \
    break

#define WRITE(type, expression)                                                                    \
    for (int64_t i = 0; i < count; i++)                                                            \
        ((type *)to)[i] = (type)(expression);                                                      \
    break

/* clang-format off */
static void read_reals(double *wide, const void *from, tg_dtype dtype, int64_t count) {
    switch (dtype) {
    case TG_F16: READ(uint16_t, tgi_f16_to_f32(value));
    case TG_BF16: READ(uint16_t, tgi_bf16_to_f32(value));
    case TG_F32: READ(float, value);
    default: READ(double, value);
    }
}

static void read_integers(uint64_t *wide, const void *from, tg_dtype dtype, int64_t count) {
    switch (dtype) {
    case TG_BOOL: READ(uint8_t, value != 0);
    case TG_I8: READ(int8_t, (uint64_t)(int64_t)value);
    case TG_I16: READ(int16_t, (uint64_t)(int64_t)value);
    case TG_I32: READ(int32_t, (uint64_t)(int64_t)value);
    case TG_U8: READ(uint8_t, value);
    case TG_U16: READ(uint16_t, value);
    case TG_U32: READ(uint32_t, value);
    default: READ(uint64_t, value);
    }
}

static void write_reals(void *to, tg_dtype dtype, const double *wide, int64_t count) {
    switch (dtype) {
    case TG_F16: WRITE(uint16_t, tgi_f32_to_f16(narrow_for_rounding(wide[i])));
    case TG_BF16: WRITE(uint16_t, tgi_f32_to_bf16(narrow_for_rounding(wide[i])));
    case TG_F32: WRITE(float, wide[i]);
    default: WRITE(double, wide[i]);
    }
}

static void write_integers(void *to, tg_dtype dtype, const uint64_t *wide, int64_t count) {
    switch (dtype) {
    case TG_BOOL: WRITE(uint8_t, wide[i] != 0);
    case TG_I8: case TG_U8: WRITE(uint8_t, wide[i]);
    case TG_I16: case TG_U16: WRITE(uint16_t, wide[i]);
    case TG_I32: case TG_U32: WRITE(uint32_t, wide[i]);
    default: WRITE(uint64_t, wide[i]);
    }
}

#define COPY(size)                                                                                 \
    for (int64_t i = 0; i < count; i++)                                                            \
        memcpy(to + i * to_stride * (size), from + i * from_stride * (size), size);                \
    break

static void copy_elements(char *to, int64_t to_stride, const char *from, int64_t from_stride,
                          size_t size, int64_t count) {
    if (to_stride == 1 && from_stride == 1) {
        memcpy(to, from, (size_t)count * size);
        return;
    }
    switch (size) {
    case 1: COPY(1);
    case 2: COPY(2);
    case 4: COPY(4);
    default: COPY(8);
    }
}
/* clang-format on */

/* Weights and activations take these paths, which the compiler can vectorise. */
static bool convert_dense_floats(void *restrict to, tg_dtype to_dtype, const void *restrict from,
                                 tg_dtype from_dtype, int64_t count) {
    if (to_dtype == TG_F32 && from_dtype == TG_BF16)
        for (int64_t i = 0; i < count; i++)
            ((float *)to)[i] = tgi_bf16_to_f32(((const uint16_t *)from)[i]);
    else if (to_dtype == TG_F32 && from_dtype == TG_F16)
        for (int64_t i = 0; i < count; i++)
            ((float *)to)[i] = tgi_f16_to_f32(((const uint16_t *)from)[i]);
    else if (to_dtype == TG_BF16 && from_dtype == TG_F32)
        for (int64_t i = 0; i < count; i++)
            ((uint16_t *)to)[i] = tgi_f32_to_bf16(((const float *)from)[i]);
    else if (to_dtype == TG_F16 && from_dtype == TG_F32)
        for (int64_t i = 0; i < count; i++)
            ((uint16_t *)to)[i] = tgi_f32_to_f16(((const float *)from)[i]);
    else if (to_dtype == TG_F32 && from_dtype == TG_U8)
        for (int64_t i = 0; i < count; i++)
            ((float *)to)[i] = ((const uint8_t *)from)[i];
    else
        return false;
    return true;
}

static void convert_chunk(void *to, tg_dtype to_dtype, const void *from, tg_dtype from_dtype,
                          int64_t count) {
    double reals[CHUNK];
    uint64_t integers[CHUNK];
    const bool to_float = tg_dtype_is_float(to_dtype);
    if (tg_dtype_is_float(from_dtype)) {
        read_reals(reals, from, from_dtype, count);
        for (int64_t i = 0; !to_float && i < count; i++)
            integers[i] = saturate(reals[i], to_dtype);
    } else {
        read_integers(integers, from, from_dtype, count);
        for (int64_t i = 0; to_float && i < count; i++)
            reals[i] = from_dtype == TG_I64 || from_dtype == TG_U64
                           ? integer_to_real(integers[i], from_dtype == TG_I64, to_dtype)
                           : (double)(int64_t)integers[i];
    }
    if (to_float)
        write_reals(to, to_dtype, reals, count);
    else
        write_integers(to, to_dtype, integers, count);
}

void tgi_convert(void *to, tg_dtype to_dtype, int64_t to_stride, const void *from,
                 tg_dtype from_dtype, int64_t from_stride, int64_t count) {
    if (count <= 0)
        return;
    if (to_dtype == from_dtype) {
        copy_elements(to, to_stride, from, from_stride, tg_dtype_size(to_dtype), count);
        return;
    }
    if (to_stride == 1 && from_stride == 1 &&
        convert_dense_floats(to, to_dtype, from, from_dtype, count))
        return;
    const size_t to_size = tg_dtype_size(to_dtype), from_size = tg_dtype_size(from_dtype);
    for (int64_t done = 0; done < count; done += CHUNK) {
        const int64_t length = tgi_min(CHUNK, count - done);
        const char *source = (const char *)from + done * from_stride * (int64_t)from_size;
        char *target = (char *)to + done * to_stride * (int64_t)to_size;
        /* Strided elements pass through here, so that each conversion needs only a dense loop. */
        _Alignas(uint64_t) char dense[CHUNK * sizeof(uint64_t)];
        if (from_stride != 1)
            copy_elements(dense, 1, source, from_stride, from_size, length);
        convert_chunk(to_stride == 1 ? target : dense, to_dtype, from_stride == 1 ? source : dense,
                      from_dtype, length);
        if (to_stride != 1)
            copy_elements(target, to_stride, dense, 1, to_size, length);
    }
}
