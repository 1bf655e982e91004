/*
 * The packed layout of a weight [n, k], which is the same for every tier and precision.
 *
 * A panel holds 32 rows of the weight, which are 32 columns of the result; the last is padded with
 * zeros. A panel is a run of lines, and a line has one 32-bit word for each column:
 *
 *   f32     a line for each k
 *   bf16    a line for each two k, which share a word
 *   f16     a line for each two k: the 32 values of the first, then those of the second
 *   affine  for each group: `bits` lines for each chunk of 32 codes, then 32 scales and 32 biases
 *
 * A chunk is eight quads of consecutive codes. Each code is cut into planes of 8, 4, 2 or 1 bits,
 * so that a shift and a mask give a plane of a whole quad, with one code in each byte.
 */
#ifndef TGI_CPU_GEMM_LAYOUT_H
#define TGI_CPU_GEMM_LAYOUT_H

#include "tensor/format.h"

enum {
    TGI_PANEL = 32,
    TGI_LINE = TGI_PANEL * 4, /* bytes */
    TGI_CHUNK = 32,
    TGI_CHUNK_QUADS = TGI_CHUNK / 4,
    TGI_WEIGHT_PARTS = 3, /* values or codes, scales, biases */
};

typedef struct tgi_weight_format {
    tg_dtype dtype; /* of the values, or of the scales and biases */
    int bits;       /* 0 if dense */
    int group_size;
} tgi_weight_format;

static inline int tgi_weight_part_count(tgi_weight_format format) {
    return format.bits ? TGI_WEIGHT_PARTS : 1;
}

/* Bytes in a value, scale or bias. */
static inline int64_t tgi_weight_float_size(tgi_weight_format format) {
    return format.dtype == TG_F32 ? 4 : 2;
}

/* Bytes in an element of a plain part. */
static inline int64_t tgi_weight_element_size(tgi_weight_format format, int part) {
    return format.bits && part == 0 ? 4 : tgi_weight_float_size(format);
}

static inline int64_t tgi_group_count(tgi_weight_format format, int64_t k) {
    return k >> __builtin_ctz((unsigned)format.group_size);
}

/* The elements of a plain part that hold `k` weights of one row. */
static inline int64_t tgi_weight_elements(tgi_weight_format format, int part, int64_t k) {
    if (!format.bits)
        return k;
    return part ? tgi_group_count(format, k) : k / TGI_CHUNK * format.bits;
}

static inline int64_t tgi_group_code_bytes(tgi_weight_format format) {
    return (int64_t)format.group_size / TGI_CHUNK * format.bits * TGI_LINE;
}

/* Also where `k` starts in a longer panel, if it starts a line or a group. */
static inline int64_t tgi_panel_bytes(tgi_weight_format format, int64_t k) {
    const int64_t size = tgi_weight_float_size(format);
    if (!format.bits)
        return (k * size + 3) / 4 * TGI_LINE;
    return tgi_group_count(format, k) * (tgi_group_code_bytes(format) + size * 2 * TGI_PANEL);
}

/* Where a dense value lies in its panel, in elements. */
static inline int64_t tgi_dense_place(tg_dtype dtype, int64_t column, int64_t k) {
    return dtype == TG_BF16 ? (k / 2 * TGI_PANEL + column) * 2 + k % 2 : k * TGI_PANEL + column;
}

/* The plane is `(word >> shift & mask) << low` of the quad, where `word` is from line `line`. */
typedef struct tgi_plane {
    int line, shift, low;
    uint32_t mask;
} tgi_plane;

/* Codes have a plane of each `width` that is a bit of `bits`. */
static inline tgi_plane tgi_plane_of(int bits, int width, int quad) {
    const int low = bits & -(2 * width);
    return (tgi_plane){low + quad * width / 8, quad * width % 8, low,
                       0x01010101U * ((1U << width) - 1)};
}

#endif
