/*
 * The packed layout of a weight [n, k], which is the same for every tier and precision.
 *
 * A panel holds 32 rows of the weight, which are 32 columns of the result; the last is padded with
 * zeros. A panel is a run of lines, and a line has one 32-bit word for each column:
 *
 *   f32        a line for each k
 *   bf16       a line for each two k, which share a word
 *   f16        a line for each two k: the 32 values of the first, then those of the second
 *   quantized  a slab for each 256 k, or for the fewer that are left: its factors, then its codes
 *
 * Codes come in runs of four quads. Each code is cut into planes of 8, 4, 2 or 1 bits, so that a
 * shift and a mask give a plane of a whole quad, with one code in each byte.
 *
 * The factors are each group's 32 scales, and then its 32 biases if the format has any. If those
 * are factored, 32 scale factors and any 32 bias factors come first, and the fields follow in the
 * same order, cut like codes. So a weight takes as many bits as it does in its file.
 */
#ifndef TGI_CPU_GEMM_LAYOUT_H
#define TGI_CPU_GEMM_LAYOUT_H

#include "tensor/format.h"

enum {
    TGI_PANEL = 32,
    TGI_LINE = TGI_PANEL * 4, /* bytes */
    TGI_RUN = TGI_MIN_GROUP,
    TGI_RUN_QUADS = TGI_RUN / 4,
    TGI_SLAB = TGI_MAX_BLOCK,
    TGI_SLAB_FIELDS = 2 * TGI_SLAB / TGI_MIN_GROUP, /* the most scales and biases of one column */
};

typedef struct tgi_weight_format {
    tg_dtype dtype; /* of the values, or of float fields */
    tg_quant quant; /* `bits` is 0 if dense, and the rest is then unset */
    const tgi_format *entry;
    int fields;       /* of a group: a scale, and perhaps a bias */
    int factor_bytes; /* of a whole slab */
} tgi_weight_format;

/* `dtype` is that of the weight's last part. */
tgi_weight_format tgi_weight_format_of(tg_quant quant, tg_dtype dtype);

/* The elements of a plain part that hold `k` weights of one row. */
static inline int64_t tgi_weight_elements(const tgi_weight_format *format, int part, int64_t k) {
    return format->quant.bits ? tgi_quant_part_length(format->quant, part, k) : k;
}

static inline int64_t tgi_weight_bytes(const tgi_weight_format *format, int part, int64_t k) {
    if (format->quant.bits)
        return tgi_quant_part_bytes(format->quant, part, format->dtype, k);
    return k * (format->dtype == TG_F32 ? 4 : 2);
}

/* The scales and biases of `k` weights of one row. */
static inline int64_t tgi_field_count(const tgi_weight_format *format, int64_t k) {
    return (k >> __builtin_ctz((unsigned)format->quant.group_size)) * format->fields;
}

/* Also where the codes start in a slab of that depth. */
static inline int64_t tgi_factor_bytes(const tgi_weight_format *format, int64_t k) {
    return (int64_t)((uint64_t)k * (uint64_t)format->factor_bytes / TGI_SLAB);
}

/* Also where `k` starts in a longer panel, if it starts a line or a slab. */
static inline int64_t tgi_panel_bytes(const tgi_weight_format *format, int64_t k) {
    if (!format->quant.bits)
        return (format->dtype == TG_F32 ? k : (k + 1) / 2) * TGI_LINE;
    return tgi_factor_bytes(format, k) + k * format->quant.bits * (TGI_PANEL / 8);
}

/* Codes that are 8-bit floats span too wide a range to become integers. */
static inline bool tgi_has_float_codes(const tgi_weight_format *format) {
    return format->quant.bits == 8 && format->entry->levels;
}

/* The width of a code as the integer tiles see it. Twice a 4-bit float takes five bits. */
static inline int tgi_integer_bits(const tgi_weight_format *format) {
    return format->quant.bits + (format->entry->levels != NULL);
}

/* Where a dense value lies in its panel, in elements. */
static inline int64_t tgi_dense_place(tg_dtype dtype, int64_t column, int64_t k) {
    return dtype == TG_BF16 ? (k / 2 * TGI_PANEL + column) * 2 + k % 2 : k * TGI_PANEL + column;
}

/* The plane is `(word >> run_shift >> shift & mask) << low` of the quad; `word` is from `line`. */
typedef struct tgi_plane {
    int64_t line;
    int run_shift, shift, low;
    uint32_t mask;
} tgi_plane;

/*
 * Codes have a plane of each `width` that is a bit of `bits`. Two runs share the line of their
 * one-bit planes, which comes before their others.
 */
static inline tgi_plane tgi_plane_of(int bits, int width, int64_t run, int64_t quad) {
    const int low = bits & -(2 * width);
    const uint32_t mask = 0x01010101U * ((1U << width) - 1);
    if (width == 1)
        return (tgi_plane){(run >> 1) * bits, (int)(run & 1) * TGI_RUN_QUADS, (int)quad, low, mask};
    const int64_t first = run * (bits >> 1) + (bits & 1) * ((run >> 1) + 1);
    return (tgi_plane){first + (low >> 1) + (quad * width >> 3), 0, (int)(quad * width & 7), low,
                       mask};
}

#endif
