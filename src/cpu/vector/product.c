#include "cpu/vector/product.h"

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
    tgi_upcoming next = product->upcoming;
    int64_t offset = column * next.element_size;
    for (int64_t k = 0; k < product->depth; k++, b += product->b_stride * size) {
        if (next.rows) {
            VEC_UNROLL
            for (int64_t i = 0; i < size * vectors * VEC_LANES; i += TGI_ALIGNMENT)
                vec_prefetch(next.data + offset + i);
            offset += next.stride;
            next.rows--;
        }
        vec right[MAX_VECTORS];
        VEC_UNROLL
        for (int64_t i = 0; i < vectors; i++)
            right[i] = vec_in_register(vec_load_as(b + i * VEC_LANES * size, dtype));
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

#if defined(TGI_BUILD_AVX512)
/* Eight columns of 16-bit floats. Widening them last halves the work of shuffling. */
VEC_INLINE void transpose_halves(float *to, const char *from, int64_t stride, tg_dtype dtype) {
    enum { SIDE = 8 };
    __m256i rows[SIDE], mixed[SIDE];
    VEC_UNROLL
    for (int i = 0; i < SIDE; i++, from += stride)
        rows[i] =
            _mm256_loadu2_m128i((const __m128i_u *)(from + SIDE * stride), (const __m128i_u *)from);
    /* Three perfect shuffles transpose an 8 x 8 square, here one in each half. */
    VEC_UNROLL
    for (int turn = 0; turn < 3; turn++) {
        VEC_UNROLL
        for (int i = 0; i < SIDE; i += 2) {
            mixed[i] = _mm256_unpacklo_epi16(rows[i / 2], rows[(i + SIDE) / 2]);
            mixed[i + 1] = _mm256_unpackhi_epi16(rows[i / 2], rows[(i + SIDE) / 2]);
        }
        VEC_UNROLL
        for (int i = 0; i < SIDE; i++)
            rows[i] = mixed[i];
    }
    VEC_UNROLL
    for (int64_t i = 0; i < SIDE; i++)
        vec_store(to + i * TGI_PRODUCT_WIDTH, vec_load_as(&rows[i], dtype));
}
#endif

VEC_INLINE void transpose_square(float *to, const char *from, int64_t stride, tg_dtype dtype) {
#if defined(TGI_BUILD_AVX512)
    if (dtype != TG_F32) {
        transpose_halves(to, from, stride, dtype);
        transpose_halves(to + 8L * TGI_PRODUCT_WIDTH, from + 8 * sizeof(uint16_t), stride, dtype);
        return;
    }
#endif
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
