/*
 * Attention in 16-bit integers, two to a lane, which x86 multiplies at twice the rate of floats.
 *
 * Each query, key, value and row of weights becomes codes times one step of its own, so no row
 * depends on another, and the sums are exact. Of each TGI_PAIRED elements along a sum, lane i holds
 * element i and element VEC_LANES + i.
 */
#ifndef TGI_CPU_VECTOR_PAIRS_H
#define TGI_CPU_VECTOR_PAIRS_H

#include "cpu/vector/product.h"

#define tgi_pair_keys TGI_TIERED(tgi_pair_keys)
#define tgi_pair_values TGI_TIERED(tgi_pair_values)
#define tgi_pair_rows TGI_TIERED(tgi_pair_rows)

enum { TGI_PAIRED = 2 * VEC_LANES };

/* Keys or values [count, size] in f16 or bf16, where `size` is a multiple of TGI_PAIRED. */
typedef struct tgi_entries {
    tgi_tile rows;
    tg_dtype dtype;
    int64_t count, size;
    tgi_upcoming upcoming; /* is fetched as far as these are long and wide */
} tgi_entries;

/*
 * These write keys as part of a panel [size / 2, TGI_PRODUCT_WIDTH], values as [count / 2, size],
 * and a step for each, filled up to a multiple of TGI_PAIRED. An entry that is not finite makes NaN
 * of each sum that gives it any weight.
 */
void tgi_pair_keys(float *to, float *steps, const tgi_entries *keys);
void tgi_pair_values(float *to, float *steps, const tgi_entries *values);

/*
 * The other side of a product: `rows` rows of `count` floats, a multiple of TGI_PAIRED, which lie
 * `stride` apart both in `from` and in `to`. Those may be the same. With `factors`, the rows are
 * weights, and each column is first multiplied by its factor.
 */
void tgi_pair_rows(float *to, float *steps, const float *from, const float *factors, int64_t stride,
                   int64_t rows, int64_t count);

#endif
