#include "tensor/format.h"

#include <math.h>

/* Eight codes fill `bits` whole bytes. */
void tgi_codes_unpack(int bits, const uint32_t *words, uint8_t *codes, int64_t count) {
    const uint8_t *bytes = (const uint8_t *)words;
    for (int64_t first = 0; first < count; first += 8) {
        uint64_t eight = 0;
        for (int i = 0; i < bits; i++)
            eight |= (uint64_t)*bytes++ << 8 * i;
        for (int i = 0; i < 8; i++)
            codes[first + i] = (uint8_t)(eight >> bits * i & ((1U << bits) - 1));
    }
}

void tgi_codes_pack(int bits, const uint8_t *codes, uint32_t *words, int64_t count) {
    uint8_t *bytes = (uint8_t *)words;
    for (int64_t first = 0; first < count; first += 8) {
        uint64_t eight = 0;
        for (int i = 0; i < 8; i++)
            eight |= (uint64_t)codes[first + i] << bits * i;
        for (int i = 0; i < bits; i++)
            *bytes++ = (uint8_t)(eight >> 8 * i);
    }
}

/* The end of the range that is farther from zero is exact, and so is zero. Ties round to even. */
static void affine_encode(tg_quant quant, const float *values, uint32_t *words, float *scale,
                          float *bias) {
    float low = values[0];
    float high = values[0];
    for (int i = 1; i < quant.group_size; i++) {
        low = values[i] < low ? values[i] : low;
        high = values[i] > high ? values[i] : high;
    }
    const float largest_code = (float)((1 << quant.bits) - 1);
    const bool from_low = fabsf(low) > fabsf(high);
    const float edge = from_low ? low : high;
    float step = fmaxf((high - low) / largest_code, 1e-7F);
    step = from_low ? step : -step;
    const float steps_to_zero = rintf(edge / step);
    const float origin = steps_to_zero != 0 ? edge : 0;
    step = steps_to_zero != 0 ? edge / steps_to_zero : step;

    uint8_t codes[TGI_MAX_GROUP] = {0};
    for (int i = 0; i < quant.group_size; i++) {
        float code = (values[i] - origin) / step;
        code = code > 0 ? code : 0;
        code = code < largest_code ? code : largest_code;
        /* Adding 2^23 leaves the rounded integer in the low bits. */
        codes[i] = (uint8_t)tgi_f32_bits(code + 0x1p23F);
    }
    tgi_codes_pack(quant.bits, codes, words, quant.group_size);
    *scale = step;
    *bias = origin;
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

void tgi_quant_decode(tg_quant quant, const uint32_t *words, const void *scales, const void *biases,
                      tg_dtype dtype, float *values, int64_t count) {
    const int64_t size = (int64_t)tg_dtype_size(dtype);
    for (int64_t group = 0; group < count / quant.group_size; group++) {
        float scale = 0;
        float bias = 0;
        tgi_convert(&scale, TG_F32, 1, (const char *)scales + group * size, dtype, 1, 1);
        tgi_convert(&bias, TG_F32, 1, (const char *)biases + group * size, dtype, 1, 1);
        formats[quant.mode].decode(quant, words + group * quant.group_size * quant.bits / 32, scale,
                                   bias, values + group * quant.group_size);
    }
}
