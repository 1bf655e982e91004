#include "cpu/vector/product.h"

enum { MAX_ROWS = TGI_ATTENTION_TILE, MAX_VECTORS = TGI_PRODUCT_VECTORS };

/* With the intrinsics, gcc 12 copies or spills the sums. */
VEC_INLINE vec add_products(vec a, vec b, vec sums, tg_dtype dtype) {
    if (dtype != TG_I16)
        return vec_fma(a, b, sums);
#if defined(TGI_BUILD_AVX512)
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
#elif defined(TGI_BUILD_AVX2)
    __asm__("vpaddd %1, %0, %0" : "+x"(sums) : "x"(_mm256_madd_epi16((__m256i)a, (__m256i)b)));
#endif
    return sums;
}

/* Five rows run as six, whose last two are the same. Tiles of their own would take much code. */
VEC_INLINE int64_t row_at(int64_t row, int64_t last) {
    return row == MAX_ROWS - 1 ? last : row;
}

VEC_INLINE void multiply(const tgi_small_product *product, int64_t column, int rows, int64_t last,
                         int vectors, tg_dtype dtype) {
    const tg_dtype stored = dtype == TG_I16 ? TG_F32 : dtype;
    const int64_t size = tgi_lane_size(stored);
    float *c = product->c + column;
    vec sums[MAX_ROWS][MAX_VECTORS];
    VEC_UNROLL
    for (int64_t row = 0; row < rows; row++) {
        VEC_UNROLL
        for (int64_t i = 0; i < vectors; i++)
            sums[row][i] = vec_zero();
    }
    const char *b = (const char *)product->b + column * size;
    tgi_upcoming next = product->upcoming;
    int64_t offset = column * next.element_size;
    for (int64_t k = 0; k < product->depth; k++, b += product->b_stride * size) {
        if (dtype != TG_I16 && next.rows) {
            VEC_UNROLL
            for (int64_t i = 0; i < size * vectors * VEC_LANES; i += TGI_ALIGNMENT)
                vec_prefetch(next.data + offset + i);
            offset += next.stride;
            next.rows--;
        }
        vec right[MAX_VECTORS];
        VEC_UNROLL
        for (int64_t i = 0; i < vectors; i++)
            right[i] = vec_in_register(vec_load_as(b + i * VEC_LANES * size, stored));
        VEC_UNROLL
        for (int64_t row = 0; row < rows; row++) {
            const vec left = vec_broadcast(product->a[row_at(row, last) * product->a_stride + k]);
            VEC_UNROLL
            for (int64_t i = 0; i < vectors; i++)
                sums[row][i] = add_products(left, right[i], sums[row][i], dtype);
        }
    }
    vec steps[MAX_VECTORS];
    VEC_UNROLL
    for (int64_t i = 0; i < vectors; i++)
        steps[i] = dtype == TG_I16 && product->column_steps
                       ? vec_load(product->column_steps + column + i * VEC_LANES)
                       : vec_broadcast(1);
    VEC_UNROLL
    for (int64_t row = 0; row < rows; row++) {
        c += row && row_at(row, last) == row ? product->c_stride : 0;
        const float step = dtype == TG_I16 ? product->row_steps[row_at(row, last)] : 1;
        VEC_UNROLL
        for (int64_t i = 0; i < vectors; i++)
            vec_store(c + i * VEC_LANES, dtype == TG_I16
                                             ? vec_from_int((vec_int)sums[row][i]) * step * steps[i]
                                             : sums[row][i]);
    }
}

VEC_INLINE void multiply_rows(const tgi_small_product *product, int rows, int64_t last,
                              int64_t vectors, tg_dtype dtype) {
    int64_t column = 0;
    for (; vectors >= MAX_VECTORS;
         vectors -= MAX_VECTORS, column += (int64_t)MAX_VECTORS * VEC_LANES)
        if (dtype == TG_F32 || !VEC_IS_TUNED)
            multiply(product, column, rows, last, MAX_VECTORS, TG_F32);
        else if (TGI_HAS_PAIRS)
            multiply(product, column, rows, last, MAX_VECTORS, TG_I16);
        else if (dtype == TG_F16)
            multiply(product, column, rows, last, MAX_VECTORS, TG_F16);
        else
            multiply(product, column, rows, last, MAX_VECTORS, TG_BF16);
    if (TGI_HAS_PAIRS && MAX_VECTORS > 2 && vectors && dtype == TG_I16)
        multiply(product, column, rows, last, 2, TG_I16);
    else if (MAX_VECTORS > 3 && vectors == 3)
        multiply(product, column, rows, last, 3, TG_F32);
    else if (MAX_VECTORS > 2 && vectors == 2)
        multiply(product, column, rows, last, 2, TG_F32);
    else if (vectors)
        multiply(product, column, rows, last, 1, TG_F32);
}

void tgi_multiply_small(const tgi_small_product *product, int64_t rows, int64_t vectors,
                        tg_dtype b_dtype) {
    /* clang-format off */
    switch (rows) {
    case 1: multiply_rows(product, 1, rows - 1, vectors, b_dtype); break;
    case 2: multiply_rows(product, 2, rows - 1, vectors, b_dtype); break;
    case 3: multiply_rows(product, 3, rows - 1, vectors, b_dtype); break;
    case 4: multiply_rows(product, 4, rows - 1, vectors, b_dtype); break;
    default: multiply_rows(product, MAX_ROWS, rows - 1, vectors, b_dtype); break;
    }
    /* clang-format on */
}

VEC_INLINE void transpose_square(float *to, const char *from, int64_t stride, tg_dtype dtype) {
    vec square[VEC_LANES];
    VEC_UNROLL
    for (int i = 0; i < VEC_LANES; i++, from += stride)
        square[i] = vec_load_as(from, dtype);
    vec_transpose(square);
    VEC_UNROLL
    for (int64_t i = 0; i < VEC_LANES; i++)
        vec_store(to + i * TGI_PRODUCT_WIDTH, square[i]);
}

/* Inlined in a loop, these would have an address kept for each row, more than fit in registers. */
typedef void square_transposer(float *to, const char *from, int64_t stride);
static __attribute__((noinline)) void transpose_f32(float *to, const char *from, int64_t stride) {
    transpose_square(to, from, stride, TG_F32);
}
static __attribute__((noinline)) void transpose_f16(float *to, const char *from, int64_t stride) {
    transpose_square(to, from, stride, TG_F16);
}
static __attribute__((noinline)) void transpose_bf16(float *to, const char *from, int64_t stride) {
    transpose_square(to, from, stride, TG_BF16);
}

void tgi_transpose_keys(float *to, const tgi_tile *keys, tg_dtype dtype, int64_t count,
                        int64_t size, const tgi_upcoming *upcoming) {
    square_transposer *transpose = dtype == TG_F32   ? transpose_f32
                                   : dtype == TG_F16 ? transpose_f16
                                                     : transpose_bf16;
    const int64_t element_size = tgi_lane_size(dtype);
    for (int64_t column = 0; column < size; column += VEC_LANES) {
        const int64_t offset = column * element_size;
        for (int64_t row = 0; offset % TGI_ALIGNMENT == 0 && row < upcoming->rows; row++)
            vec_prefetch(upcoming->data + row * upcoming->stride + offset);
        const tgi_tile from = {(char *)keys->data + offset, keys->row_stride, 1};
        float *target = to + column * TGI_PRODUCT_WIDTH;
        if (count == VEC_LANES && size - column >= VEC_LANES) {
            transpose(target, from.data, from.row_stride * element_size);
        } else {
            vec padded[VEC_LANES];
            for (int i = 0; i < VEC_LANES; i++)
                padded[i] = vec_zero();
            tgi_widen_tile(&(tgi_tile){padded, VEC_LANES, 1}, &from, dtype, count,
                           tgi_min(size - column, VEC_LANES));
            transpose_f32(target, (const char *)padded, sizeof(vec));
        }
    }
}
