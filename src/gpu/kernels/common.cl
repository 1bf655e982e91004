/* What every kernel may use. */

#define JOIN_EXPANDED(a, b) a##b
#define JOIN(a, b) JOIN_EXPANDED(a, b)

/*
 * For a dtype's name D, an element is stored as a TYPE(D). LOAD(D) makes it a VALUE(D), to compute
 * with, and STORE(D) rounds or wraps that back.
 */
#define TYPE(dtype) JOIN(type_, dtype)
#define VALUE(dtype) JOIN(value_, dtype)
#define LOAD(dtype) JOIN(load_, dtype)
#define STORE(dtype) JOIN(store_, dtype)

#define DEFINE_DTYPE(name, stored, value, loading, storing)                                        \
    typedef stored type_##name;                                                                    \
    typedef value value_##name;                                                                    \
    FUNCTION value load_##name(stored x) {                                                         \
        return (value)(loading);                                                                   \
    }                                                                                              \
    FUNCTION stored store_##name(value x) {                                                        \
        return (stored)(storing);                                                                  \
    }

FUNCTION uint16_t f32_to_bf16(float value) {
    const uint32_t bits = f32_bits(value);
    return (uint16_t)((isnan(value) ? bits | 0x400000U : bits + 0x7fffU + (bits >> 16 & 1)) >> 16);
}

DEFINE_DTYPE(bool, uint8_t, uint64_t, x != 0, x != 0)
DEFINE_DTYPE(i8, int8_t, int64_t, x, x)
DEFINE_DTYPE(i16, int16_t, int64_t, x, x)
DEFINE_DTYPE(i32, int32_t, int64_t, x, x)
DEFINE_DTYPE(i64, int64_t, int64_t, x, x)
DEFINE_DTYPE(u8, uint8_t, uint64_t, x, x)
DEFINE_DTYPE(u16, uint16_t, uint64_t, x, x)
DEFINE_DTYPE(u32, uint32_t, uint64_t, x, x)
DEFINE_DTYPE(u64, uint64_t, uint64_t, x, x)
DEFINE_DTYPE(f16, uint16_t, float, f16_to_f32(x), f32_to_f16(x))
DEFINE_DTYPE(bf16, uint16_t, float, f32_from_bits((uint32_t)x << 16), f32_to_bf16(x))
DEFINE_DTYPE(f32, float, float, x, x)
#if HAS_F64
DEFINE_DTYPE(f64, double, double, x, x)
#endif

/*
 * Makes the queue's `finish` fail. `step` is the call's index. Later launches still run, so the
 * kernel must go on to stay within bounds. True if this is the fault that will be reported.
 */
FUNCTION bool raise_fault(GLOBAL tgi_fault *fault, int64_t step, int kind, int64_t index,
                          int64_t size) {
    if (!CLAIM(&fault->is_raised))
        return false;
    fault->kind = kind;
    fault->step = step;
    fault->index = index;
    fault->size = size;
    return true;
}

/* What generated formulas call. */

FUNCTION uint64_t tgi_integer_power(uint64_t base, uint64_t exponent) {
    uint64_t power = 1;
    for (; exponent; exponent >>= 1, base *= base)
        power *= exponent & 1 ? base : 1;
    return power;
}

/* These round to odd, so that rounding the result again to 16 bits equals rounding once. */
FUNCTION float narrow_uint64_t(uint64_t value) {
    float scale = 1;
    for (; value >> 24; scale *= 2)
        value = value >> 1 | (value & 1);
    return (float)(uint32_t)value * scale;
}

FUNCTION float narrow_int64_t(int64_t value) {
    return value < 0 ? -narrow_uint64_t(-(uint64_t)value) : narrow_uint64_t((uint64_t)value);
}

#if HAS_F64
typedef double widest_real;

FUNCTION float narrow_double(double value) {
    const float nearest = (float)value;
    if (nearest == value || isnan(value))
        return nearest;
    return f32_from_bits((f32_bits(nearest) - (fabs((double)nearest) > fabs(value))) | 1);
}
#else
typedef float widest_real;
#endif
