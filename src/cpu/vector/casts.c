/* The steps of a conversion that vectors do faster. */
#include "cpu/formula.h"

/* Exact but for the last addition, which rounds. Few CPUs can convert such vectors directly. */
static inline double from_halves(uint64_t high, uint64_t low, double bias) {
    return (tgi_f64_from_bits(high ^ 0x4530000000000000U) - bias) +
           tgi_f64_from_bits((low & UINT32_MAX) | 0x4330000000000000U);
}

static inline int32_t saturated(float x) {
    const int32_t is_high = -(x >= 0x1p31F), is_low = -(x <= -0x1p31F);
    const uint32_t fits = (uint32_t)(-(x > -0x1p31F) & ~is_high);
    return (int32_t)tgi_f32_from_bits(tgi_f32_bits(x) & fits) | (is_high & INT32_MAX) |
           (is_low & INT32_MIN);
}

static inline int32_t clamped(int32_t x, int32_t low, int32_t high) {
    return x < low ? low : x > high ? high : x;
}

bool tgi_tuned_step(int step, void *restrict to, const void *restrict from, int64_t count) {
    /* clang-format off */
    switch (step) {
    TGI_PLAIN_STEPS(TGI_VECTOR_STEP)
    TGI_VECTOR_STEP(TG_I64, TG_F64, uint64_t, double,
                    from_halves(x >> 32 ^ 0x80000000U, x, 0x1p84 + 0x1p63 + 0x1p52))
    TGI_VECTOR_STEP(TG_U64, TG_F64, uint64_t, double, from_halves(x >> 32, x, 0x1p84 + 0x1p52))
    TGI_VECTOR_STEP(TG_F32, TG_I32, float, int32_t, saturated(x))
    TGI_VECTOR_STEP(TG_F32, TG_U8, float, int32_t, clamped(saturated(x), 0, UINT8_MAX))
    TGI_VECTOR_STEP(TG_F32, TG_I8, float, int32_t, clamped(saturated(x), INT8_MIN, INT8_MAX))
    default: return false;
    }
    /* clang-format on */
    return true;
}
