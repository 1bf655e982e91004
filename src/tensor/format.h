/*
 * Quantized weight formats: one table entry each.
 *
 * In every format, weight = level(code) * scale + bias, where a group of weights shares the scale
 * and the bias. A format's *parts* are the tensors that store it. Its *fields* hold the same bits
 * in plain arrays, so that a back end needs to know no byte layout but its own.
 *
 * A `tg_quant` given here is resolved, and a `count` of weights is whole blocks. `dtype` is
 * `tgi_quant_dtype` of the parts.
 */
#ifndef TGI_TENSOR_FORMAT_H
#define TGI_TENSOR_FORMAT_H

#include "tensor/view.h"

enum { TGI_MAX_GROUP = 128, TGI_MIN_GROUP = 16, TGI_MAX_BLOCK = 256 };
enum { TGI_CODES, TGI_SCALES, TGI_BIASES, TGI_MAX_PARTS };

/* "weight", "scales" and "biases": the keys of the parts in a quantized layer. */
extern const char *const tgi_part_names[TGI_MAX_PARTS];

/* What a group's scale or bias field holds. */
typedef enum tgi_coding {
    TGI_CODING_NONE,  /* there is no such field */
    TGI_CODING_FLOAT, /* the value itself, in `dtype` */
    TGI_CODING_E8M0,  /* a byte: `tgi_e8m0_to_f32` */
    TGI_CODING_E4M3,  /* a byte: `tgi_e4m3_levels` */
    /*
     * A byte below 2^`field_bits`, and an f16 factor for each block:
     * scale = (field - `scale_zero`) * scale factor, and bias = -field * bias factor.
     */
    TGI_CODING_FACTORED,
} tgi_coding;

/* The fields of consecutive weights. Those that a format lacks are not touched. */
typedef struct tgi_fields {
    uint8_t *codes;                         /* one for each weight, below 2^bits */
    void *scales, *biases;                  /* one for each group, of `tgi_field_size` bytes */
    uint16_t *scale_factors, *bias_factors; /* one for each block */
} tgi_fields;

typedef enum tgi_direction { TGI_SPLIT, TGI_JOIN } tgi_direction;

typedef struct tgi_format {
    const char *name;
    tg_quant defaults;   /* only affine has other bits and group sizes */
    unsigned bit_widths; /* bit n is set if codes can also be n bits wide */
    int smallest_group, largest_group;

    const float *levels; /* 2^bits of them. If NULL, level(code) = code - `zero`. */
    int zero;            /* 0 with a bias field; without one, it acts as a bias of -zero * scale */
    tgi_coding scale, bias;
    int field_bits, scale_zero;

    /* GGUF's formats are one u8 part of blocks. MLX's leave these 0: u32 codes, then the rest. */
    int block_size, block_bytes;
    void (*move_blocks)(tgi_direction direction, uint8_t *blocks, tgi_fields fields, int64_t count);

    /* Optional. It gives float fields as f32, and false for values that are out of its range. */
    bool (*encode)(tg_quant quant, const float *values, int64_t groups, tgi_fields fields);
} tgi_format;

/* NULL if there is no such mode. */
const tgi_format *tgi_format_of(tg_quant_mode mode);
bool tgi_format_by_name(const char *name, tg_quant_mode *mode);

/* Fills the defaults of `quant`, and refuses what its format does not have. */
bool tgi_quant_resolve(tg_quant *quant, tg_error *err);

/* Text such as "q4_k" or "affine, 4 bits, groups of 64". */
tgi_name tgi_quant_name(tg_quant quant);

/* The numbers that codes and scale fields stand for. A byte of all ones, but for a sign, is NaN. */
extern const float tgi_e2m1_levels[16];
extern const float tgi_e4m3_levels[256];
static inline float tgi_e8m0_to_f32(uint8_t field) {
    return tgi_f32_from_bits((uint32_t)field << 23 | (uint32_t)(field == 0 || field == 255) << 22);
}

/* Parts. */

/* 1 to TGI_MAX_PARTS. A dense weight, whose `bits` is 0, has one too. */
int tgi_quant_part_count(tg_quant quant);
/* A row is whole blocks of this many weights, and a block is whole groups. */
int tgi_quant_block_size(tg_quant quant);
/* The dtype of float fields. `last_part` is the dtype of a weight's last part. */
tg_dtype tgi_quant_dtype(tg_quant quant, tg_dtype last_part);
tg_dtype tgi_quant_part_dtype(tg_quant quant, int part, tg_dtype dtype);
/* The elements, and the bytes, that `count` weights take in a part. */
int64_t tgi_quant_part_length(tg_quant quant, int part, int64_t count);
int64_t tgi_quant_part_bytes(tg_quant quant, int part, tg_dtype dtype, int64_t count);
/* The weights in `length` elements of the first part; INT64_MAX if there are more than that. */
int64_t tgi_quant_weight_count(tg_quant quant, int64_t length);

/* Checks that the dtypes and shapes of `parts` agree with each other and with `quant`. */
bool tgi_quant_check_parts(tg_quant quant, const tg_view *parts, tg_error *err);
/* Refuses a NaN among a part's E4M3 or E8M0 bytes, which kernels have no time to look for. */
bool tgi_quant_check_numbers(tg_quant quant, int part, const void *bytes, int64_t size,
                             tg_error *err);

/* Fields. */

static inline int64_t tgi_field_size(tgi_coding coding, tg_dtype dtype) {
    return coding == TGI_CODING_FLOAT ? (int64_t)tg_dtype_size(dtype) : coding != TGI_CODING_NONE;
}

/* Room for the fields of up to TGI_FIELD_BATCH weights. */
enum { TGI_FIELD_BATCH = 1024 };
typedef struct tgi_field_buffer {
    uint8_t codes[TGI_FIELD_BATCH];
    float scales[TGI_FIELD_BATCH / TGI_MIN_GROUP], biases[TGI_FIELD_BATCH / TGI_MIN_GROUP];
    uint16_t scale_factors[TGI_FIELD_BATCH / TGI_MAX_BLOCK];
    uint16_t bias_factors[TGI_FIELD_BATCH / TGI_MAX_BLOCK];
} tgi_field_buffer;

static inline tgi_fields tgi_fields_in(tgi_field_buffer *buffer) {
    return (tgi_fields){buffer->codes, buffer->scales, buffer->biases, buffer->scale_factors,
                        buffer->bias_factors};
}

/*
 * Between `count` weights of `parts`, from weight number `first` on, and the start of `fields`.
 * Each is the exact inverse of the other, whatever the parts' bytes.
 */
void tgi_quant_split(tg_quant quant, const void *const *parts, tg_dtype dtype, int64_t first,
                     int64_t count, tgi_fields fields);
void tgi_quant_join(tg_quant quant, void *const *parts, tg_dtype dtype, int64_t first,
                    int64_t count, tgi_fields fields);

void tgi_fields_decode(tg_quant quant, tgi_fields fields, tg_dtype dtype, int64_t count,
                       float *values);

/* Between a little-endian bit stream and one byte for each code. `count` is a multiple of 8. */
void tgi_codes_unpack(int bits, const uint32_t *words, uint8_t *codes, int64_t count);
void tgi_codes_pack(int bits, const uint8_t *codes, uint32_t *words, int64_t count);

/* Values. Parts that the format lacks may be NULL. */

void tgi_quant_decode(tg_quant quant, const void *codes, const void *scales, const void *biases,
                      tg_dtype dtype, float *values, int64_t count);

/* For a format with `encode`. False if a value is not finite, or is out of its range. */
bool tgi_quant_encode(tg_quant quant, const float *values, void *codes, void *scales, void *biases,
                      tg_dtype dtype, int64_t count);

#endif
