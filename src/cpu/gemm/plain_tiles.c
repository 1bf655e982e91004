/* Products of matrices that are not in panels. Compiled once per tier. */
#include "cpu/gemm/panel.h"

typedef double vec_double __attribute__((vector_size(sizeof(vec))));
typedef uint64_t vec_long __attribute__((vector_size(sizeof(vec))));

enum { WIDE_LANES = VEC_LANES / 2, WIDE_ROWS = 6, ROW_VECTORS = 4 };
enum { DOT_VECTORS = 4, DOT_STEP = DOT_VECTORS * VEC_LANES, DOT_LOOKAHEAD = 2048 /* bytes */ };

/* `a * b + sum` on the bits of any of three dtypes. */
VEC_INLINE vec add_product(tg_dtype dtype, vec a, vec b, vec sum) {
    if (dtype == TG_I64)
        return (vec)((vec_long)a * (vec_long)b + (vec_long)sum);
    if (dtype != TG_F64)
        return vec_fma(a, b, sum);
#if defined(TGI_BUILD_AVX512)
    return (vec)_mm512_fmadd_pd((__m512d)a, (__m512d)b, (__m512d)sum);
#elif defined(TGI_BUILD_AVX2)
    return (vec)_mm256_fmadd_pd((__m256d)a, (__m256d)b, (__m256d)sum);
#elif defined(TGI_BUILD_NEON)
    return (vec)vfmaq_f64((float64x2_t)sum, (float64x2_t)a, (float64x2_t)b);
#else
    return (vec)((vec_double)a * (vec_double)b + (vec_double)sum);
#endif
}

VEC_INLINE void multiply_wide_rows(const tgi_wide_block *block, tg_dtype dtype, int64_t top,
                                   int rows, int vectors) {
    for (int64_t column = 0; column < block->columns; column += (int64_t)vectors * WIDE_LANES) {
        uint64_t *to = block->sums + top * TGI_WIDE_STRIP + column;
        const uint64_t *x = (const uint64_t *)block->x.data + top * block->x.row_stride;
        const uint64_t *line = (const uint64_t *)block->lines.data + column;
        vec sums[2 * WIDE_ROWS];
        VEC_UNROLL
        for (int64_t i = 0; i < (int64_t)rows * vectors; i++)
            sums[i] = (vec)load_words(to + i / vectors * TGI_WIDE_STRIP + i % vectors * WIDE_LANES);
        int64_t left = block->depth;
        do {
            VEC_UNROLL
            for (int64_t r = 0; r < rows; r++) {
                uint64_t bits = 0;
                memcpy(&bits, x + r * block->x.row_stride, sizeof bits);
                VEC_UNROLL
                for (int64_t v = 0; v < vectors; v++)
                    sums[r * vectors + v] =
                        add_product(dtype, (vec)((vec_long){0} + bits),
                                    (vec)load_words(line + v * WIDE_LANES), sums[r * vectors + v]);
            }
            x += block->x.step;
            line += block->lines.row_stride;
        } while (--left);
        VEC_UNROLL
        for (int64_t i = 0; i < (int64_t)rows * vectors; i++)
            store_words(to + i / vectors * TGI_WIDE_STRIP + i % vectors * WIDE_LANES,
                        (vec_uint)sums[i]);
    }
}

static void multiply_wide(const tgi_wide_block *block) {
    for (int64_t top = 0; top < block->rows; top++) {
        if (block->is_integer) {
            multiply_wide_rows(block, TG_I64, top, 1, VEC_LANES / 4);
        } else if (VEC_IS_TUNED && top + WIDE_ROWS <= block->rows) {
            multiply_wide_rows(block, TG_F64, top, WIDE_ROWS, 2);
            top += WIDE_ROWS - 1;
        } else {
            multiply_wide_rows(block, TG_F64, top, 1, ROW_VECTORS);
        }
    }
}

/* Several vectors at a time, for the dtypes that most need it. */
VEC_INLINE vec start_dot(const char *x, const float *y, int64_t count, tg_dtype dtype) {
    const int64_t size = dtype == TG_F32 ? 4 : 2;
    vec sums[DOT_VECTORS] = {0};
    for (int64_t i = 0; i < count; i += DOT_STEP) {
        VEC_UNROLL
        for (int64_t v = 0; v < DOT_VECTORS; v++) {
            const int64_t at = i + v * VEC_LANES;
            if (v * VEC_LANES * size % TGI_ALIGNMENT == 0)
                __builtin_prefetch(x + at * size + DOT_LOOKAHEAD);
            sums[v] = vec_fma(vec_load_as(x + at * size, dtype), vec_load(y + at), sums[v]);
        }
    }
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

/* A double counts as two words. */
static double dot(const char *x, const char *y, int64_t count, tg_dtype dtype) {
    const tg_dtype word = dtype == TG_F64 ? TG_F32 : dtype;
    const int64_t words = dtype == TG_F64 ? 2 * count : count;
    const float *right = (const float *)y;
    int64_t done = count & -DOT_STEP;
    vec sum = vec_zero();
    if (dtype == TG_F32)
        sum = start_dot(x, right, done, TG_F32);
    else if (dtype == TG_BF16 && VEC_IS_TUNED)
        sum = start_dot(x, right, done, TG_BF16);
    else
        done = 0;
    for (; done < words; done += VEC_LANES) {
        const char *from = x + done * (word == TG_F32 ? 4 : 2);
        const int64_t lanes = tgi_min(words - done, VEC_LANES);
        const vec a = VEC_IS_TUNED && lanes == VEC_LANES ? vec_load_as(from, word)
                                                         : vec_load_part_as(from, word, lanes);
        sum = add_product(dtype == TG_F64 ? TG_F64 : TG_F32, a, vec_load_part(right + done, lanes),
                          sum);
    }
    if (dtype != TG_F64)
        return vec_sum_lanes(sum);
    double total = 0;
    KEEP_LOOP
    for (int i = 0; i < WIDE_LANES; i++)
        total += ((vec_double)sum)[i];
    return total;
}

static void multiply_tiny(const tgi_tile *left, const tgi_tile *right, float *result, int64_t m,
                          int64_t n, int64_t k) {
    const tgi_tile a = *left, b = *right;
    const int64_t lanes = b.step == 1 ? VEC_LANES : 1;
    for (int64_t column = 0; column < n; column += lanes) {
        const int64_t count = tgi_min(lanes, n - column);
        for (int64_t row = 0; row < m; row++) {
            const float *x = (const float *)a.data + row * a.row_stride;
            const float *line = (const float *)b.data + column * b.step;
            vec sums = vec_zero();
            for (int64_t i = 0; i < k; i++, x += a.step, line += b.row_stride)
                sums = vec_fma(VEC_LANES < 16 && count == 1 ? vec_broadcast(*line)
                                                            : vec_load_part(line, count),
                               vec_broadcast(*x), sums);
            vec_store_part(result + row * n + column, sums, count);
        }
    }
}

const tgi_plain_products TGI_TIERED(tgi_plain_products) = {multiply_tiny, dot, multiply_wide};
