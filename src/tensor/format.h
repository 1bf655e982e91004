/* Quantized weight formats: one table entry each. */
#ifndef TGI_TENSOR_FORMAT_H
#define TGI_TENSOR_FORMAT_H

#include "tensor/view.h"

enum { TGI_MAX_GROUP = 128, TGI_MAX_BATCH = 32 };

/* A group's codes are one little-endian bit stream of `group_size * bits / 32` words. */
typedef struct tgi_format {
    const char *name;
    unsigned bit_widths; /* bit n is set if codes can be n bits wide */
    int smallest_group, largest_group;
    tg_quant defaults;
    /* Takes up to TGI_MAX_BATCH groups. Scales and biases are not yet in their stored dtype. */
    void (*encode)(tg_quant quant, const float *values, int64_t groups, uint32_t *words,
                   float *scales, float *biases);
    void (*decode)(tg_quant quant, const uint32_t *words, float scale, float bias, float *values);
} tgi_format;

/* NULL if there is no such mode. */
const tgi_format *tgi_format_of(tg_quant_mode mode);
bool tgi_format_by_name(const char *name, tg_quant_mode *mode);

/* Fills the defaults of `quant`, and refuses what its format does not have. */
bool tgi_quant_resolve(tg_quant *quant, tg_error *err);

/* Checks that the dtypes and shapes of the three parts agree with each other and with `quant`. */
bool tgi_quant_check_parts(tg_quant quant, const tg_view *codes, const tg_view *scales,
                           const tg_view *biases, tg_error *err);

/* Between a bit stream and one byte for each code. `count` is a multiple of 32. */
void tgi_codes_unpack(int bits, const uint32_t *words, uint8_t *codes, int64_t count);
void tgi_codes_pack(int bits, const uint8_t *codes, uint32_t *words, int64_t count);

/* The reverse of `tgi_quant_decode`. False if a value, or a group's range, is not finite. */
bool tgi_quant_encode(tg_quant quant, const float *values, uint32_t *words, void *scales,
                      void *biases, tg_dtype dtype, int64_t count);

/* Decodes `count` values, in whole groups. `scales` and `biases` are of `dtype`. */
void tgi_quant_decode(tg_quant quant, const uint32_t *words, const void *scales, const void *biases,
                      tg_dtype dtype, float *values, int64_t count);

#endif
