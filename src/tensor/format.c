/* The table of formats, and the shapes of their parts. */
#include "tensor/format_entries.h"

#include <math.h>

const char *const tgi_part_names[TGI_MAX_PARTS] = {"weight", "scales", "biases"};

/* clang-format off */
const float tgi_e2m1_levels[16] = {
     0.0F,  0.5F,  1,  1.5F,  2,  3,  4,  6,
    -0.0F, -0.5F, -1, -1.5F, -2, -3, -4, -6,
};

#define SEVEN(first, step)                                                                         \
    (first) * (step), ((first) + 1) * (step), ((first) + 2) * (step), ((first) + 3) * (step),      \
    ((first) + 4) * (step), ((first) + 5) * (step), ((first) + 6) * (step)
#define OCTAVE(step) SEVEN(8, step), 15 * (step)
#define TWO_OCTAVES(step) OCTAVE(step), OCTAVE(2 * (step))
#define E4M3_HALF(step)                                                                            \
    SEVEN(0, step), 7 * (step), TWO_OCTAVES(step), TWO_OCTAVES(0x1p2F * (step)),                   \
    TWO_OCTAVES(0x1p4F * (step)), TWO_OCTAVES(0x1p6F * (step)), TWO_OCTAVES(0x1p8F * (step)),      \
    TWO_OCTAVES(0x1p10F * (step)), TWO_OCTAVES(0x1p12F * (step)), SEVEN(8, 0x1p14F * (step)), NAN
const float tgi_e4m3_levels[256] = {E4M3_HALF(0x1p-9F), E4M3_HALF(-0x1p-9F)};

#define CODES(width, group)                                                                        \
    .defaults = {.bits = (width), .group_size = (group)},                                          \
    .smallest_group = (group), .largest_group = (group)
#define BLOCKS(size, bytes, mover)                                                                 \
    .block_size = (size), .block_bytes = (bytes), .move_blocks = (mover)

static const tgi_format formats[] = {
    [TG_QUANT_AFFINE] = {"affine", .defaults = {.bits = 4, .group_size = 64},
        .bit_widths = 1 << 2 | 1 << 3 | 1 << 5 | 1 << 6 | 1 << 8,
        .smallest_group = 32, .largest_group = 128,
        .scale = TGI_CODING_FLOAT, .bias = TGI_CODING_FLOAT, .encode = tgi_encode_affine},
    [TG_QUANT_MXFP4] = {"mxfp4", CODES(4, 32), .levels = tgi_e2m1_levels,
        .scale = TGI_CODING_E8M0, .encode = tgi_encode_floats},
    [TG_QUANT_MXFP8] = {"mxfp8", CODES(8, 32), .levels = tgi_e4m3_levels,
        .scale = TGI_CODING_E8M0, .encode = tgi_encode_floats},
    [TG_QUANT_NVFP4] = {"nvfp4", CODES(4, 16), .levels = tgi_e2m1_levels,
        .scale = TGI_CODING_E4M3, .encode = tgi_encode_floats},

    [TG_QUANT_Q4_0] = {"q4_0", CODES(4, 32), BLOCKS(32, 18, tgi_move_q4_0), .zero = 8,
        .scale = TGI_CODING_FLOAT},
    [TG_QUANT_Q4_1] = {"q4_1", CODES(4, 32), BLOCKS(32, 20, tgi_move_q4_1),
        .scale = TGI_CODING_FLOAT, .bias = TGI_CODING_FLOAT},
    [TG_QUANT_Q5_0] = {"q5_0", CODES(5, 32), BLOCKS(32, 22, tgi_move_q5_0), .zero = 16,
        .scale = TGI_CODING_FLOAT},
    [TG_QUANT_Q5_1] = {"q5_1", CODES(5, 32), BLOCKS(32, 24, tgi_move_q5_1),
        .scale = TGI_CODING_FLOAT, .bias = TGI_CODING_FLOAT},
    [TG_QUANT_Q8_0] = {"q8_0", CODES(8, 32), BLOCKS(32, 34, tgi_move_q8_0), .zero = 128,
        .scale = TGI_CODING_FLOAT},

    [TG_QUANT_Q2_K] = {"q2_k", CODES(2, 16), BLOCKS(256, 84, tgi_move_q2_k),
        .scale = TGI_CODING_FACTORED, .bias = TGI_CODING_FACTORED, .field_bits = 4},
    [TG_QUANT_Q3_K] = {"q3_k", CODES(3, 16), BLOCKS(256, 110, tgi_move_q3_k), .zero = 4,
        .scale = TGI_CODING_FACTORED, .field_bits = 6, .scale_zero = 32},
    [TG_QUANT_Q4_K] = {"q4_k", CODES(4, 32), BLOCKS(256, 144, tgi_move_q4_k),
        .scale = TGI_CODING_FACTORED, .bias = TGI_CODING_FACTORED, .field_bits = 6},
    [TG_QUANT_Q5_K] = {"q5_k", CODES(5, 32), BLOCKS(256, 176, tgi_move_q5_k),
        .scale = TGI_CODING_FACTORED, .bias = TGI_CODING_FACTORED, .field_bits = 6},
    [TG_QUANT_Q6_K] = {"q6_k", CODES(6, 16), BLOCKS(256, 210, tgi_move_q6_k), .zero = 32,
        .scale = TGI_CODING_FACTORED, .field_bits = 8, .scale_zero = 128},
};
/* clang-format on */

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

const char *tg_quant_mode_name(tg_quant_mode mode) {
    return tgi_format_of(mode) ? formats[mode].name : NULL;
}

int tg_quant_part_count(tg_quant_mode mode) {
    const tgi_format *format = tgi_format_of(mode);
    return !format ? 0 : format->block_bytes ? 1 : format->bias ? 3 : 2;
}

bool tgi_quant_resolve(tg_quant *quant, tg_error *err) {
    const tgi_format *format = tgi_format_of(quant->mode);
    if (!format)
        return tg_fail(err, TG_ERROR_ARGUMENT, "%d is not a quantization mode", (int)quant->mode);
    const int bits = quant->bits ? quant->bits : format->defaults.bits;
    const int group = quant->group_size ? quant->group_size : format->defaults.group_size;
    if (bits != format->defaults.bits &&
        (bits < 0 || bits > 8 || !(format->bit_widths >> bits & 1)))
        return tg_fail(err, TG_ERROR_UNSUPPORTED, "%s quantization has no width of %d bits",
                       format->name, bits);
    if (format->smallest_group == format->largest_group && group != format->largest_group)
        return tg_fail(err, TG_ERROR_UNSUPPORTED, "%s quantization takes groups of %d, not %d",
                       format->name, format->largest_group, group);
    if (group < format->smallest_group || group > format->largest_group || (group & (group - 1)))
        return tg_fail(err, TG_ERROR_UNSUPPORTED,
                       "%s quantization takes groups of a power of two from %d to %d, not %d",
                       format->name, format->smallest_group, format->largest_group, group);
    quant->bits = bits;
    quant->group_size = group;
    return true;
}

tgi_name tgi_quant_name(tg_quant quant) {
    const tgi_format *format = &formats[quant.mode];
    tgi_name name;
    tgi_writer writer = tgi_writer_on(name.text, sizeof name.text);
    tgi_write(&writer, "%s", format->name);
    if (format->bit_widths)
        tgi_write(&writer, ", %d bits, groups of %d", quant.bits, quant.group_size);
    return name;
}

int tgi_quant_part_count(tg_quant quant) {
    return quant.bits ? tg_quant_part_count(quant.mode) : 1;
}

int tgi_quant_block_size(tg_quant quant) {
    return formats[quant.mode].block_size ? formats[quant.mode].block_size : quant.group_size;
}

tg_dtype tgi_quant_dtype(tg_quant quant, tg_dtype last_part) {
    return formats[quant.mode].block_bytes ? TG_F16 : last_part;
}

tg_dtype tgi_quant_part_dtype(tg_quant quant, int part, tg_dtype dtype) {
    const tgi_format *format = &formats[quant.mode];
    if (part == TGI_CODES)
        return format->block_bytes ? TG_U8 : TG_U32;
    return format->scale == TGI_CODING_FLOAT ? dtype : TG_U8;
}

int64_t tgi_quant_part_length(tg_quant quant, int part, int64_t count) {
    const tgi_format *format = &formats[quant.mode];
    if (format->block_bytes)
        return count / format->block_size * format->block_bytes;
    return count / quant.group_size * (part == TGI_CODES ? quant.group_size * quant.bits / 32 : 1);
}

int64_t tgi_quant_part_bytes(tg_quant quant, int part, tg_dtype dtype, int64_t count) {
    return tgi_quant_part_length(quant, part, count) *
           (int64_t)tg_dtype_size(tgi_quant_part_dtype(quant, part, dtype));
}

int64_t tgi_quant_weight_count(tg_quant quant, int64_t length) {
    const int block_bytes = formats[quant.mode].block_bytes;
    const int64_t blocks =
        length / (block_bytes ? block_bytes : quant.group_size * quant.bits / 32);
    int64_t count = 0;
    return tgi_mul(blocks, tgi_quant_block_size(quant), &count) ? count : INT64_MAX;
}

static bool parts_fit(tg_quant quant, const tg_view *parts) {
    const int count = tgi_quant_part_count(quant);
    const tg_dtype dtype = tgi_quant_dtype(quant, parts[count - 1].dtype);
    tg_view expected = parts[TGI_CODES];
    if (!expected.rank || (formats[quant.mode].scale == TGI_CODING_FLOAT &&
                           (!tg_dtype_is_float(dtype) || dtype == TG_F64)))
        return false;
    int64_t *length = &expected.shape[expected.rank - 1];
    const int64_t weights = tgi_quant_weight_count(quant, *length);
    bool fit = weights < INT64_MAX;
    for (int part = 0; fit && part < count; part++) {
        *length = tgi_quant_part_length(quant, part, weights);
        fit = parts[part].dtype == tgi_quant_part_dtype(quant, part, dtype) &&
              tgi_view_same_shape(&parts[part], &expected);
    }
    return fit;
}

bool tgi_quant_check_parts(tg_quant quant, const tg_view *parts, tg_error *err) {
    if (parts_fit(quant, parts))
        return true;
    const tgi_format *format = &formats[quant.mode];
    if (format->block_bytes)
        return tg_fail(err, TG_ERROR_SHAPE, "weight %s is not rows of u8 in %s blocks of %d bytes",
                       tgi_view_name(parts).text, format->name, format->block_bytes);
    if (!format->bias)
        return tg_fail(err, TG_ERROR_SHAPE,
                       "weight %s and scales %s are not %s: %d-bit codes in groups of %d",
                       tgi_view_name(parts).text, tgi_view_name(parts + 1).text, format->name,
                       quant.bits, quant.group_size);
    return tg_fail(err, TG_ERROR_SHAPE,
                   "weight %s, scales %s and biases %s are not %d-bit codes in groups of %d",
                   tgi_view_name(parts).text, tgi_view_name(parts + 1).text,
                   tgi_view_name(parts + 2).text, quant.bits, quant.group_size);
}

bool tgi_quant_check_numbers(tg_quant quant, int part, const void *bytes, int64_t size,
                             tg_error *err) {
    const tgi_format *format = &formats[quant.mode];
    if (part == TGI_CODES ? format->levels != tgi_e4m3_levels : !format->levels)
        return true;
    const bool has_sign = part == TGI_CODES || format->scale == TGI_CODING_E4M3;
    return !(memchr(bytes, 0xff, (size_t)size) ||
             (has_sign && memchr(bytes, 0x7f, (size_t)size))) ||
           tg_fail(err, TG_ERROR_FORMAT, "an %s layer holds a NaN in its %s", format->name,
                   tgi_part_names[part]);
}
