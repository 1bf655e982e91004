/* The small matrix products inside attention. */
#include "cpu/vector/tier.h"

enum { MAX_ROWS = TGI_ATTENTION_TILE, MAX_VECTORS = TGI_PRODUCT_VECTORS };

VEC_INLINE void multiply(const tgi_small_product *product, int64_t column, int rows, int vectors,
                         tg_dtype dtype) {
    const int64_t size = tgi_lane_size(dtype);
    float *c = product->c + column;
    vec sums[MAX_ROWS][MAX_VECTORS];
    VEC_UNROLL
    for (int64_t row = 0; row < rows; row++) {
        VEC_UNROLL
        for (int64_t i = 0; i < vectors; i++)
            sums[row][i] = vec_zero();
    }
    const char *b = (const char *)product->b + column * size;
    for (int64_t k = 0; k < product->depth; k++, b += product->b_stride * size) {
        vec right[MAX_VECTORS];
        VEC_UNROLL
        for (int64_t i = 0; i < vectors; i++)
            right[i] = vec_load_as(b + i * VEC_LANES * size, dtype);
        VEC_UNROLL
        for (int64_t row = 0; row < rows; row++) {
            const vec left = vec_broadcast(product->a[row * product->a_stride + k]);
            VEC_UNROLL
            for (int64_t i = 0; i < vectors; i++)
                sums[row][i] = vec_fma(left, right[i], sums[row][i]);
        }
    }
    VEC_UNROLL
    for (int64_t row = 0; row < rows; row++) {
        VEC_UNROLL
        for (int64_t i = 0; i < vectors; i++)
            vec_store(c + row * product->c_stride + i * VEC_LANES, sums[row][i]);
    }
}

VEC_INLINE void multiply_rows(const tgi_small_product *product, int rows, int64_t vectors,
                              tg_dtype dtype) {
    int64_t column = 0;
    for (; vectors >= MAX_VECTORS;
         vectors -= MAX_VECTORS, column += (int64_t)MAX_VECTORS * VEC_LANES)
        if (dtype == TG_F32)
            multiply(product, column, rows, MAX_VECTORS, TG_F32);
        else if (dtype == TG_F16)
            multiply(product, column, rows, MAX_VECTORS, TG_F16);
        else
            multiply(product, column, rows, MAX_VECTORS, TG_BF16);
    if (MAX_VECTORS > 3 && vectors == 3)
        multiply(product, column, rows, 3, TG_F32);
    else if (MAX_VECTORS > 2 && vectors == 2)
        multiply(product, column, rows, 2, TG_F32);
    else if (vectors)
        multiply(product, column, rows, 1, TG_F32);
}

void tgi_multiply_small(const tgi_small_product *product, int64_t rows, int64_t vectors,
                        tg_dtype b_dtype) {
    /* clang-format off */
    switch (rows) {
    case 1: multiply_rows(product, 1, vectors, b_dtype); break;
    case 2: multiply_rows(product, 2, vectors, b_dtype); break;
    case 3: multiply_rows(product, 3, vectors, b_dtype); break;
    case 4: multiply_rows(product, 4, vectors, b_dtype); break;
    case 5: multiply_rows(product, 5, vectors, b_dtype); break;
    default: multiply_rows(product, MAX_ROWS, vectors, b_dtype); break;
    }
    /* clang-format on */
}
