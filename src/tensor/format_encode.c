/* Choosing codes, scales and biases, as MLX does on the CPU. */
#include "tensor/format_entries.h"

#include <math.h>

enum { MAX_GROUPS = TGI_FIELD_BATCH / TGI_MIN_GROUP };

static bool all_finite(const float *values, int64_t count) {
    uint32_t carries = 0; /* adding one to an exponent of all ones carries into the top bit */
    for (int64_t i = 0; i < count; i++)
        carries |= (tgi_f32_bits(values[i]) & 0x7f800000U) + 0x800000U;
    return !(carries >> 31);
}

static float lesser(float a, float b) {
    return a < b ? a : b;
}

static float greater(float a, float b) {
    return a > b ? a : b;
}

/* Compilers do not reorder a float minimum, so its lanes are spelled out. */
static void find_range(const float *values, int count, float *low, float *high) {
    float lows[4] = {INFINITY, INFINITY, INFINITY, INFINITY};
    float highs[4] = {-INFINITY, -INFINITY, -INFINITY, -INFINITY};
    for (const float *at = values; at < values + count; at += 16) {
#pragma GCC unroll 1 /* unrolled, gcc does not vectorise it */
        for (int i = 0; i < 4; i++) {
            const float a = at[i], b = at[i + 4], c = at[i + 8], d = at[i + 12];
            lows[i] = lesser(lows[i], lesser(lesser(a, b), lesser(c, d)));
            highs[i] = greater(highs[i], greater(greater(a, b), greater(c, d)));
        }
    }
    *low = lesser(lesser(lows[0], lows[1]), lesser(lows[2], lows[3]));
    *high = greater(greater(highs[0], highs[1]), greater(highs[2], highs[3]));
}

/* The end of the range that is farther from zero is exact, and so is zero. */
static void choose_grid(float low, float high, float largest_code, float *scale, float *bias) {
    const bool from_low = fabsf(low) > fabsf(high);
    const float edge = tgi_f32_select(from_low, low, high);
    const float size = greater((high - low) / largest_code, 1e-7F);
    const float step = tgi_f32_select(from_low, size, -size);
    const float steps_to_zero = rintf(edge / step);
    *scale = steps_to_zero != 0 ? edge / steps_to_zero : step;
    *bias = steps_to_zero != 0 ? edge : 0;
}

/* Each stage runs over all the groups, so that one group's divisions overlap with the next's. */
bool tgi_encode_affine(tg_quant quant, const float *values, int64_t groups, tgi_fields fields) {
    const int size = quant.group_size;
    const int largest_code = (1 << quant.bits) - 1;
    float *scales = fields.scales;
    float *biases = fields.biases;
    float lows[MAX_GROUPS];
    float highs[MAX_GROUPS];
    for (int64_t group = 0; group < groups; group++)
        find_range(values + group * size, size, &lows[group], &highs[group]);
    for (int64_t group = 0; group < groups; group++)
        choose_grid(lows[group], highs[group], (float)largest_code, &scales[group], &biases[group]);
    for (int64_t group = 0; group < groups; group++) {
        const float scale = scales[group];
        const float bias = biases[group];
        for (int64_t i = group * size; i < (group + 1) * size; i++) {
            /* The sum's low bits are the quotient, which fits in 16, rounded with ties to even. */
            const float sum = (values[i] - bias) / scale + 0x1.8p23F;
            int16_t code = (int16_t)tgi_f32_bits(sum);
            code = (int16_t)(code > 0 ? code : 0);
            fields.codes[i] =
                (uint8_t)(code < (int16_t)largest_code ? code : (int16_t)largest_code);
        }
    }
    return all_finite(scales, groups);
}

/* A float of a few bits. */
typedef struct small_float {
    int bits, mantissa_bits;
    float smallest_normal, largest;
} small_float;

static const small_float e2m1 = {4, 1, 1, 6};
static const small_float e4m3 = {8, 3, 0x1p-6F, 448};

/* It rounds ties to even, and saturates. */
static inline uint8_t to_small_float(small_float type, float value) {
    const int dropped = 23 - type.mantissa_bits;
    const float size = tgi_f32_select(fabsf(value) < type.largest, fabsf(value), type.largest);
    /* Adding a number whose last place is the step between codes leaves the count of steps. */
    const int32_t least = (int32_t)tgi_f32_bits(type.smallest_normal);
    const int32_t own = (int32_t)(tgi_f32_bits(size) & 0x7f800000U);
    const uint32_t octave = (uint32_t)(own > least ? own : least);
    const uint32_t rounder = octave + ((uint32_t)dropped << 23);
    const uint32_t steps = tgi_f32_bits(size + tgi_f32_from_bits(rounder)) - rounder;
    return (uint8_t)((((octave - (uint32_t)least) >> dropped) + steps) |
                     tgi_f32_bits(value) >> 31 << (type.bits - 1));
}

/* It rounds up, so that no value of the group is clipped. */
static uint8_t to_e8m0(float scale) {
    return scale == 0 ? 127 : (uint8_t)((tgi_f32_bits(scale) + 0x7fffffU) >> 23);
}

bool tgi_encode_floats(tg_quant quant, const float *values, int64_t groups, tgi_fields fields) {
    const small_float type = quant.bits == 4 ? e2m1 : e4m3;
    const bool is_e8m0 = tgi_format_of(quant.mode)->scale == TGI_CODING_E8M0;
    const int size = quant.group_size;
    /* Past these, a value could round to infinity, or be clipped by a saturated scale. */
    const float limit = is_e8m0 ? 0x1p127F : e4m3.largest * type.largest;
    uint8_t *scales = fields.scales;
    for (int64_t group = 0; group < groups; group++) {
        float low = 0;
        float high = 0;
        find_range(values + group * size, size, &low, &high);
        const float peak = greater(fabsf(low), fabsf(high));
        if (peak > limit)
            return false;
        const float wanted = peak / type.largest;
        scales[group] = is_e8m0 ? to_e8m0(wanted) : to_small_float(e4m3, wanted);
    }
    for (int64_t group = 0; group < groups; group++) {
        const uint8_t field = scales[group];
        const float scale = is_e8m0 ? tgi_e8m0_to_f32(field) : tgi_e4m3_levels[field];
        const float divisor = scale == 0 ? INFINITY : scale;
        const float *from = values + group * size;
        uint8_t *to = fields.codes + group * size;
        if (quant.bits == 4) /* adding 0 turns -0 into 0, as MLX does at this width */
            for (int i = 0; i < size; i++)
                to[i] = to_small_float(e2m1, from[i] / divisor + 0.0F);
        else
            for (int i = 0; i < size; i++)
                to[i] = to_small_float(e4m3, from[i] / divisor);
    }
    return true;
}

bool tgi_quant_encode(tg_quant quant, const float *values, void *codes, void *scales, void *biases,
                      tg_dtype dtype, int64_t count) {
    const tgi_format *format = tgi_format_of(quant.mode);
    void *const parts[] = {codes, scales, biases};
    if (!all_finite(values, count))
        return false;
    for (int64_t first = 0; first < count; first += TGI_FIELD_BATCH) {
        tgi_field_buffer chosen;
        float narrowed[2][MAX_GROUPS];
        tgi_fields fields = tgi_fields_in(&chosen);
        const int64_t length = tgi_min(TGI_FIELD_BATCH, count - first);
        const int64_t groups = length / quant.group_size;
        if (!format->encode(quant, values + first, groups, fields))
            return false;
        if (format->scale == TGI_CODING_FLOAT)
            tgi_convert(fields.scales = narrowed[0], dtype, 1, chosen.scales, TG_F32, 1, groups);
        if (format->bias == TGI_CODING_FLOAT)
            tgi_convert(fields.biases = narrowed[1], dtype, 1, chosen.biases, TG_F32, 1, groups);
        tgi_quant_join(quant, parts, dtype, first, length, fields);
    }
    return true;
}
