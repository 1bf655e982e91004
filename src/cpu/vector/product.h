/* The small matrix products inside attention. */
#ifndef TGI_CPU_VECTOR_PRODUCT_H
#define TGI_CPU_VECTOR_PRODUCT_H

#include "cpu/vector/tier.h"

#define tgi_multiply_small TGI_TIERED(tgi_multiply_small)
#define tgi_transpose_keys TGI_TIERED(tgi_transpose_keys)

/* Whether the tier multiplies the integers of pairs.h. */
#if defined(TGI_BUILD_AVX512) || defined(TGI_BUILD_AVX2)
#define TGI_HAS_PAIRS 1
#else
#define TGI_HAS_PAIRS 0
#endif
/* Whether it multiplies by f16 and bf16 without widening them first. */
#define TGI_HAS_HALVES (VEC_IS_TUNED && !TGI_HAS_PAIRS)

/* The widest part of a product whose sums fit in registers. */
enum {
    TGI_PRODUCT_VECTORS = VEC_REGISTERS / 8,
    TGI_PRODUCT_WIDTH = TGI_PRODUCT_VECTORS * VEC_LANES
};

/*
 * Rows to bring into cache in the course of other work. The CPU's own prefetcher runs only a little
 * ahead, and would leave memory idle during all the arithmetic.
 */
typedef struct tgi_upcoming {
    const char *data;
    int64_t rows;
    int64_t stride, element_size; /* in bytes */
} tgi_upcoming;

/* c [rows, vectors] = a [rows, depth] times b [depth, vectors]. Each sum runs in order of depth. */
typedef struct tgi_small_product {
    float *c;
    const float *a;
    const void *b;
    int64_t c_stride, a_stride, b_stride;
    int64_t depth;
    const float *row_steps, *column_steps; /* of pairs; the second may be NULL */
    tgi_upcoming upcoming;                 /* is fetched as far as `b` is long and wide */
} tgi_small_product;

/*
 * `rows` is at most TGI_ATTENTION_TILE. `b_dtype` is f32, or on a tier with pairs i16, which says
 * that each word of a and b is a pair; `vectors` is then even. With TGI_HAS_HALVES it may be
 * f16 or bf16, if `vectors` is a multiple of TGI_PRODUCT_VECTORS.
 */
void tgi_multiply_small(const tgi_small_product *product, int64_t rows, int64_t vectors,
                        tg_dtype b_dtype);

/*
 * Writes `keys [count, size]`, at most VEC_LANES of them, to one vector in each row of f32
 * `to [size, TGI_PRODUCT_WIDTH]`. Zeros fill up the lanes, and the rows to whole vectors.
 */
void tgi_transpose_keys(float *to, const tgi_tile *keys, tg_dtype dtype, int64_t count,
                        int64_t size, const tgi_upcoming *upcoming);

#endif
