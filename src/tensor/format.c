#include "tensor/format.h"

#include <math.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "codes and files are little-endian");

/* Eight codes fill `bits` whole bytes. They move as halves, then quarters, then singly. */
static inline void unpack_width(int bits, const uint8_t *bytes, uint8_t *codes, int64_t count) {
    const uint64_t fours = ((uint64_t)1 << 4 * bits) - 1;
    const uint64_t twos = (((uint64_t)1 << 2 * bits) - 1) * 0x0000000100000001U;
    const uint64_t ones = (((uint64_t)1 << bits) - 1) * 0x0001000100010001U;
    for (int64_t i = 0; i < count / 8; i++) {
        uint64_t eight = 0;
        for (int byte = 0; byte < bits; byte++)
            eight |= (uint64_t)bytes[i * bits + byte] << 8 * byte;
        eight = (eight & fours) | (eight >> 4 * bits) << 32;
        eight = (eight & twos) | (eight >> 2 * bits & twos) << 16;
        eight = (eight & ones) | (eight >> bits & ones) << 8;
        memcpy(codes + 8 * i, &eight, sizeof eight);
    }
}

static inline void pack_width(int bits, const uint8_t *codes, uint8_t *bytes, int64_t count) {
    const uint64_t ones = 0x00ff00ff00ff00ffU;
    const uint64_t twos = 0x0000ffff0000ffffU;
    for (int64_t i = 0; i < count / 8; i++) {
        uint64_t eight = 0;
        memcpy(&eight, codes + 8 * i, sizeof eight);
        eight = (eight & ones) | (eight & ~ones) >> (8 - bits);
        eight = (eight & twos) | (eight & ~twos) >> (16 - 2 * bits);
        eight = (uint32_t)eight | (eight >> 32) << 4 * bits;
        memcpy(bytes + i * bits, &eight, (size_t)bits);
    }
}

/* A constant width turns the shifts and copies into single instructions. */
/* clang-format off */
#define WITH_CONSTANT_WIDTH(function, bits, ...)                                                   \
    switch (bits) {                                                                                \
    case 2: function(2, __VA_ARGS__); break;                                                       \
    case 3: function(3, __VA_ARGS__); break;                                                       \
    case 4: function(4, __VA_ARGS__); break;                                                       \
    case 5: function(5, __VA_ARGS__); break;                                                       \
    case 6: function(6, __VA_ARGS__); break;                                                       \
    default: function(8, __VA_ARGS__); break;                                                      \
    }
/* clang-format on */

void tgi_codes_unpack(int bits, const uint32_t *words, uint8_t *codes, int64_t count) {
    WITH_CONSTANT_WIDTH(unpack_width, bits, (const uint8_t *)words, codes, count)
}

void tgi_codes_pack(int bits, const uint8_t *codes, uint32_t *words, int64_t count) {
    WITH_CONSTANT_WIDTH(pack_width, bits, codes, (uint8_t *)words, count)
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
static void affine_encode(tg_quant quant, const float *values, int64_t groups, uint32_t *words,
                          float *scales, float *biases) {
    const int size = quant.group_size;
    const int largest_code = (1 << quant.bits) - 1;
    float lows[TGI_MAX_BATCH];
    float highs[TGI_MAX_BATCH];
    uint8_t codes[TGI_MAX_BATCH * TGI_MAX_GROUP];
    for (int64_t group = 0; group < groups; group++)
        find_range(values + group * size, size, &lows[group], &highs[group]);
    for (int64_t group = 0; group < groups; group++)
        choose_grid(lows[group], highs[group], (float)largest_code, &scales[group], &biases[group]);
    for (int64_t group = 0; group < groups; group++) {
        for (int64_t i = group * size; i < (group + 1) * size; i++) {
            /* The sum's low bits are the quotient, which fits in 16, rounded with ties to even. */
            const float sum = (values[i] - biases[group]) / scales[group] + 0x1.8p23F;
            int16_t code = (int16_t)tgi_f32_bits(sum);
            code = (int16_t)(code > 0 ? code : 0);
            codes[i] = (uint8_t)(code < (int16_t)largest_code ? code : (int16_t)largest_code);
        }
    }
    tgi_codes_pack(quant.bits, codes, words, groups * size);
}

static void affine_decode(tg_quant quant, const uint32_t *words, float scale, float bias,
                          float *values) {
    uint8_t codes[TGI_MAX_GROUP] = {0};
    tgi_codes_unpack(quant.bits, words, codes, quant.group_size);
    for (int i = 0; i < quant.group_size; i++)
        values[i] = (float)codes[i] * scale + bias;
}

static const tgi_format formats[] = {
    [TG_QUANT_AFFINE] = {.name = "affine",
                         .bit_widths = 1 << 2 | 1 << 3 | 1 << 4 | 1 << 5 | 1 << 6 | 1 << 8,
                         .smallest_group = 32,
                         .largest_group = 128,
                         .defaults = {.bits = 4, .group_size = 64},
                         .encode = affine_encode,
                         .decode = affine_decode},
};

const tgi_format *tgi_format_of(tg_quant_mode mode) {
    return (size_t)mode < TGI_COUNT(formats) ? &formats[mode] : NULL;
}

bool tgi_format_by_name(const char *name, tg_quant_mode *mode) {
    for (size_t i = 0; i < TGI_COUNT(formats); i++) {
        if (!strcmp(formats[i].name, name)) {
            *mode = (tg_quant_mode)i;
            return true;
        }
    }
    return false;
}

bool tgi_quant_resolve(tg_quant *quant, tg_error *err) {
    const tgi_format *format = tgi_format_of(quant->mode);
    if (!format)
        return tg_fail(err, TG_ERROR_ARGUMENT, "%d is not a quantization mode", (int)quant->mode);
    const int bits = quant->bits ? quant->bits : format->defaults.bits;
    const int group = quant->group_size ? quant->group_size : format->defaults.group_size;
    if (bits < 0 || bits > 8 || !(format->bit_widths >> bits & 1))
        return tg_fail(err, TG_ERROR_UNSUPPORTED, "%s quantization has no width of %d bits",
                       format->name, bits);
    if (group < format->smallest_group || group > format->largest_group || (group & (group - 1)))
        return tg_fail(err, TG_ERROR_UNSUPPORTED,
                       "%s quantization takes groups of a power of two from %d to %d, not %d",
                       format->name, format->smallest_group, format->largest_group, group);
    quant->bits = bits;
    quant->group_size = group;
    return true;
}

bool tgi_quant_check_parts(tg_quant quant, const tg_view *codes, const tg_view *scales,
                           const tg_view *biases, tg_error *err) {
    const int last = codes->rank - 1;
    const int64_t group_words = quant.group_size * quant.bits / 32;
    bool fits = codes->dtype == TG_U32 && last >= 0 && scales->rank == codes->rank &&
                tg_dtype_is_float(scales->dtype) && scales->dtype != TG_F64 &&
                biases->dtype == scales->dtype && tgi_view_same_shape(scales, biases) &&
                codes->shape[last] % group_words == 0 &&
                codes->shape[last] / group_words == scales->shape[last];
    for (int axis = 0; fits && axis < last; axis++)
        fits = codes->shape[axis] == scales->shape[axis];
    return fits ||
           tg_fail(err, TG_ERROR_SHAPE,
                   "weight %s, scales %s and biases %s are not %d-bit codes in groups of %d",
                   tgi_view_name(codes).text, tgi_view_name(scales).text,
                   tgi_view_name(biases).text, quant.bits, quant.group_size);
}

static bool all_finite(const float *values, int64_t count) {
    uint32_t carries = 0; /* adding one to an exponent of all ones carries into the top bit */
    for (int64_t i = 0; i < count; i++)
        carries |= (tgi_f32_bits(values[i]) & 0x7f800000U) + 0x800000U;
    return !(carries >> 31);
}

bool tgi_quant_encode(tg_quant quant, const float *values, uint32_t *words, void *scales,
                      void *biases, tg_dtype dtype, int64_t count) {
    const int64_t size = (int64_t)tg_dtype_size(dtype);
    const int64_t groups = count / quant.group_size;
    const int64_t group_words = quant.group_size * quant.bits / 32;
    if (!all_finite(values, count))
        return false;
    for (int64_t first = 0; first < groups; first += TGI_MAX_BATCH) {
        float scale[TGI_MAX_BATCH];
        float bias[TGI_MAX_BATCH];
        const int64_t batch = tgi_min(TGI_MAX_BATCH, groups - first);
        formats[quant.mode].encode(quant, values + first * quant.group_size, batch,
                                   words + first * group_words, scale, bias);
        if (!all_finite(scale, batch))
            return false;
        tgi_convert((char *)scales + first * size, dtype, 1, scale, TG_F32, 1, batch);
        tgi_convert((char *)biases + first * size, dtype, 1, bias, TG_F32, 1, batch);
    }
    return true;
}

void tgi_quant_decode(tg_quant quant, const uint32_t *words, const void *scales, const void *biases,
                      tg_dtype dtype, float *values, int64_t count) {
    const int64_t size = (int64_t)tg_dtype_size(dtype);
    const int64_t groups = count / quant.group_size;
    const int64_t group_words = quant.group_size * quant.bits / 32;
    for (int64_t first = 0; first < groups; first += TGI_MAX_BATCH) {
        float scale[TGI_MAX_BATCH];
        float bias[TGI_MAX_BATCH];
        const int64_t batch = tgi_min(TGI_MAX_BATCH, groups - first);
        tgi_convert(scale, TG_F32, 1, (const char *)scales + first * size, dtype, 1, batch);
        tgi_convert(bias, TG_F32, 1, (const char *)biases + first * size, dtype, 1, batch);
        for (int64_t i = 0; i < batch; i++)
            formats[quant.mode].decode(quant, words + (first + i) * group_words, scale[i], bias[i],
                                       values + (first + i) * quant.group_size);
    }
}
