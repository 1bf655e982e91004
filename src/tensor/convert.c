/* A conversion is a few steps through 32 or 64 bits, of which only the last may round. */
#include "tensor/steps.h"

#include <math.h>

enum { CHUNK = 512 };

/* As `tgi_narrow_for_rounding`: bits that a double cannot hold leave a trace. */
static inline double widen_for_rounding(uint64_t bits, bool is_signed) {
    const bool negative = is_signed && bits >> 63;
    uint64_t magnitude = negative ? -bits : bits;
    if (magnitude >> 53 && magnitude & 0x7ff)
        magnitude = (magnitude & ~(uint64_t)0x7ff) | 0x800;
    return negative ? -(double)magnitude : (double)magnitude;
}

static uint64_t saturate(double value, tg_dtype dtype) {
    const bool is_signed = tgi_dtype_is_signed(dtype);
    const uint64_t largest = UINT64_MAX >> (64 - 8 * tgi_size_of(dtype) + is_signed);
    if (isnan(value))
        return 0;
    if (value >= (double)largest)
        return largest;
    if (!is_signed)
        return value > 0 ? (uint64_t)value : 0;
    return value <= -(double)largest - 1 ? ~largest : (uint64_t)(int64_t)value;
}

static inline uint64_t truncated(double value, double safe, tg_dtype dtype) {
    return __builtin_expect(fabs(value) < safe, 1) ? (uint64_t)(int64_t)value
                                                   : saturate(value, dtype);
}

/* Weights take the steps that are vectorised. */
static __attribute__((noinline)) void
run_step(int step, void *restrict to, const void *restrict from, int64_t count, tg_dtype goal) {
    const double safe =
        tgi_dtype_is_signed(goal) ? (double)((uint64_t)1 << (8 * tgi_size_of(goal) - 1)) : 1;
    /* clang-format off */
    switch (step) {
    TGI_PLAIN_STEPS(TGI_SCALAR_STEP)
    TGI_VECTOR_STEP(TG_F16, TG_F32, uint16_t, float, tgi_f16_to_f32(x))
    TGI_VECTOR_STEP(TG_BF16, TG_F32, uint16_t, float, tgi_bf16_to_f32(x))
    TGI_VECTOR_STEP(TG_F32, TG_BF16, float, uint16_t, tgi_f32_to_bf16(x))
    TGI_SCALAR_STEP(TG_F32, TG_F16, float, uint16_t, tgi_f32_to_f16(x))
    TGI_SCALAR_STEP(TG_I32, TG_BOOL, uint32_t, uint8_t, x != 0)
    TGI_SCALAR_STEP(TG_I64, TG_BOOL, uint64_t, uint8_t, x != 0)
    TGI_SCALAR_STEP(TG_F32, TG_BOOL, float, uint8_t, x != 0)
    TGI_SCALAR_STEP(TG_F64, TG_BOOL, double, uint8_t, x != 0)
    TGI_SCALAR_STEP(TG_I64, TG_F32, int64_t, float, x)
    TGI_SCALAR_STEP(TG_I64, TG_F64, int64_t, double, x)
    TGI_SCALAR_STEP(TG_U64, TG_F32, uint64_t, float, x)
    TGI_SCALAR_STEP(TG_U64, TG_F64, uint64_t, double, x)
    case TGI_STEP(TG_U64, TG_F16):
    TGI_SCALAR_STEP(TG_I64, TG_F16, uint64_t, double,
                    widen_for_rounding(x, step == TGI_STEP(TG_I64, TG_F16)))
    TGI_SCALAR_STEP(TG_F32, TG_I64, float, uint64_t, truncated(x, safe, goal))
    TGI_SCALAR_STEP(TG_F64, TG_I64, double, uint64_t, truncated(x, safe, goal))
    default: /* from f32 to 32 bits, within the range of `goal` */
        for (int64_t i = 0; i < count; i++)
            ((uint32_t *)to)[i] = (uint32_t)truncated(((const float *)from)[i], safe, goal);
    }
    /* clang-format on */
}

static tg_dtype with_sign(tg_dtype dtype) {
    return tgi_dtype_is_unsigned(dtype) ? dtype - (TG_U8 - TG_I8) : dtype;
}

/* Names the first step from `*dtype` towards `goal`, and changes `*dtype` to what that gives. */
static int next_step(tg_dtype *dtype, tg_dtype goal) {
    const tg_dtype from = *dtype;
    const int64_t size = tgi_size_of(from), goal_size = tgi_size_of(goal);
    const bool to_half = goal == TG_F16 || goal == TG_BF16;
    if (from == TG_F16 || from == TG_BF16 || (from == TG_U8 && goal == TG_F32))
        return TGI_STEP(from, *dtype = TG_F32);
    if (size < 4)
        return TGI_STEP(from, *dtype = TG_I32);
    if (size == 8 && to_half) {
        *dtype = from == TG_F64 ? TG_F32 : TG_F64;
        return TGI_STEP(from, TG_F16);
    }
    if (from == TG_F32 && tgi_dtype_is_integer(goal) && goal_size <= 4) {
        *dtype = TG_I32;
        return TGI_STEP(from, goal);
    }
    if (tg_dtype_is_float(from))
        return TGI_STEP(from, *dtype = tgi_dtype_is_integer(goal) ? TG_I64 : goal);
    if (size == 4 && (to_half || goal_size == 8))
        return TGI_STEP(from, *dtype = from == TG_I32 && tg_dtype_is_float(goal) ? TG_F64 : TG_I64);
    if (tg_dtype_is_float(goal))
        return TGI_STEP(from, *dtype = goal);
    return TGI_STEP(with_sign(from),
                    *dtype = size == 8 && goal != TG_BOOL ? TG_I32 : with_sign(goal));
}

#define COPY(size)                                                                                 \
    for (int64_t i = 0; i < count; i++)                                                            \
        memcpy(to + i * to_stride * (size), from + i * from_stride * (size), size);                \
    break

static void copy_elements(char *to, int64_t to_stride, const char *from, int64_t from_stride,
                          int64_t size, int64_t count) {
    if (to_stride == 1 && from_stride == 1) {
        memcpy(to, from, (size_t)(count * size));
        return;
    }
    /* clang-format off */
    switch (size) {
    case 1: COPY(1);
    case 2: COPY(2);
    case 4: COPY(4);
    default: COPY(8);
    }
    /* clang-format on */
}

void tgi_convert_with(tgi_stepper *faster, void *to, tg_dtype to_dtype, int64_t to_stride,
                      const void *from, tg_dtype from_dtype, int64_t from_stride, int64_t count) {
    const int64_t to_size = tgi_size_of(to_dtype), from_size = tgi_size_of(from_dtype);
    int steps[4], step_count = 0;
    for (tg_dtype dtype = from_dtype; with_sign(dtype) != with_sign(to_dtype);)
        steps[step_count++] = next_step(&dtype, to_dtype);
    if (!step_count && count > 0)
        copy_elements(to, to_stride, from, from_stride, to_size, count);
    for (int64_t done = 0, length = 0; step_count && done < count; done += length) {
        /* The last block overlaps the one before it. */
        const bool is_short = count < TGI_STEP_BLOCK;
        done = is_short ? 0 : tgi_min(done, count - TGI_STEP_BLOCK);
        length = is_short ? count : tgi_min(CHUNK, (count - done) & -TGI_STEP_BLOCK);
        const char *source = (const char *)from + done * from_stride * from_size;
        char *target = (char *)to + done * to_stride * to_size;
        /* Strided elements, and fewer than a block, pass through here too. */
        _Alignas(64) char buffers[2][CHUNK * sizeof(uint64_t)];
        for (int i = 0; is_short && i < 2; i++)
            memset(buffers[i], 0, TGI_STEP_BLOCK * sizeof(float)); /* for the vectorised steps */
        if (from_stride != 1 || is_short) {
            copy_elements(buffers[0], 1, source, from_stride, from_size, length);
            source = buffers[0];
        }
        for (int i = 0; i < step_count; i++) {
            const bool is_direct = i == step_count - 1 && to_stride == 1 && !is_short;
            char *const after = is_direct ? target : buffers[source == buffers[0]];
            if (is_short || !faster || !faster(steps[i], after, source, length))
                run_step(steps[i], after, source, length, to_dtype);
            source = after;
        }
        if (source != target)
            copy_elements(target, to_stride, source, 1, to_size, length);
    }
}

void tgi_convert(void *to, tg_dtype to_dtype, int64_t to_stride, const void *from,
                 tg_dtype from_dtype, int64_t from_stride, int64_t count) {
    tgi_convert_with(NULL, to, to_dtype, to_stride, from, from_dtype, from_stride, count);
}
