#include "cpu/vector/pairs.h"

#include "cpu/vector/math.h"

#if TGI_HAS_PAIRS

/* An entry's codes reach ENTRY_LIMIT, and those of a row total ROW_TOTAL: no sum overflows. */
enum { ENTRY_LIMIT = 1 << 13, ROW_LIMIT = INT16_MAX, ROW_TOTAL = (1 << 18) - TGI_MAX_PAIRED_SIZE };

/* A step is no smaller, so that its inverse is finite. */
static const float least_step = 0x1p-125F;

#if defined(TGI_BUILD_AVX512)
#define WIDE(name) _mm512_##name
typedef __m512i halves;

VEC_INLINE halves fold_quads(halves a, halves b) {
    return _mm512_max_epu16(_mm512_shuffle_i32x4(a, b, 0x88), _mm512_shuffle_i32x4(a, b, 0xdd));
}
VEC_INLINE vec low_halves(vec a, vec b) {
    const halves doubled = _mm512_set4_epi32(0x0d0c0d0c, 0x09080908, 0x05040504, 0x01000100);
    return (vec)_mm512_mask_shuffle_epi8((halves)a, 0xccccccccccccccccU, (halves)b, doubled);
}
#else
#define WIDE(name) _mm256_##name
typedef __m256i halves;

VEC_INLINE halves fold_quads(halves a, halves b) {
    return _mm256_max_epu16(_mm256_blend_epi32(a, b, 0xf0), _mm256_permute2x128_si256(a, b, 0x21));
}
VEC_INLINE vec low_halves(vec a, vec b) {
    return (vec)_mm256_blend_epi16((halves)a, _mm256_slli_epi32((halves)b, 16), 0xaa);
}
#endif

VEC_INLINE vec pair(vec a, vec a_scale, vec b, vec b_scale) {
    const vec rounder = vec_broadcast(VEC_ROUNDER);
    return low_halves(vec_fma(a, a_scale, rounder), vec_fma(b, b_scale, rounder));
}

/* Lane i of the result has the largest half of `parts[i]` as its high half, and a low half of 0. */
VEC_INLINE vec_uint fold_halves(halves parts[VEC_LANES]) {
    VEC_UNROLL
    for (int64_t i = 0; i < VEC_LANES / 4; i++) {
        const halves *four = parts + 4 * i;
        const halves a = WIDE(max_epu16)(WIDE(unpacklo_epi32)(four[0], four[1]),
                                         WIDE(unpackhi_epi32)(four[0], four[1]));
        const halves b = WIDE(max_epu16)(WIDE(unpacklo_epi32)(four[2], four[3]),
                                         WIDE(unpackhi_epi32)(four[2], four[3]));
        parts[i] = WIDE(max_epu16)(WIDE(unpacklo_epi64)(a, b), WIDE(unpackhi_epi64)(a, b));
    }
    halves all = fold_quads(parts[0], parts[1]);
    if (VEC_LANES > 8)
        all = fold_quads(all, fold_quads(parts[2], parts[3]));
    return (vec_uint)WIDE(max_epu16)(all, WIDE(slli_epi32)(all, 16)) & 0xffff0000U;
}

VEC_INLINE halves magnitudes(const char *from) {
    return (halves)((vec_uint)vec_load((const float *)from) & 0x7fff7fffU);
}

/* At least the largest magnitude in each of VEC_LANES rows. Their bits order as integers do. */
static vec find_peaks(const char *from, int64_t stride, int64_t size, tg_dtype dtype) {
    halves peaks[VEC_LANES];
    const char *row = from;
    VEC_UNROLL
    for (int i = 0; i < VEC_LANES; i++, row = stepped(row, stride))
        peaks[i] = magnitudes(row);
    for (int64_t column = TGI_PAIRED; column < size; column += TGI_PAIRED) {
        row = from + column * 2;
        VEC_UNROLL
        for (int i = 0; i < VEC_LANES; i++, row = stepped(row, stride))
            peaks[i] = WIDE(max_epu16)(peaks[i], magnitudes(row));
    }
    const vec_uint bits = fold_halves(peaks);
    if (dtype == TG_BF16)
        return (vec)bits;
    const uint32_t rebias = 112U << 23;
    return (vec)((bits >> 3) + rebias + ((vec_uint)((vec_int)bits >= 0x7c000000) & rebias));
}

/* TGI_PAIRED entries, ready to round. Strides are in bytes. */
typedef struct block {
    const char *rows, *upcoming;
    int64_t stride, upcoming_stride;
    float scales[TGI_PAIRED];
} block;

/* A last block that is not whole is copied to `spare`, and filled up with zeros. */
static void measure(block *to, float *steps, const tgi_entries *all, int64_t first, float *spare) {
    const int64_t count = all->count - first, words = all->size / 2;
    const bool fetches = first < all->upcoming.rows;
    to->stride = all->rows.row_stride * 2;
    to->rows = (const char *)all->rows.data + first * to->stride;
    to->upcoming_stride = fetches ? all->upcoming.stride : 0;
    to->upcoming = fetches ? all->upcoming.data + first * to->upcoming_stride : to->rows;
    if (count < TGI_PAIRED) {
        memset(spare + count * words, 0, (size_t)((TGI_PAIRED - count) * words * 4));
        for (int64_t row = 0; row < count; row++)
            memcpy(spare + row * words, to->rows + row * to->stride, (size_t)words * 4);
        to->rows = (const char *)spare;
        to->stride = words * 4;
    }
    for (int64_t i = 0; i < TGI_PAIRED; i += VEC_LANES) {
        const vec peaks = find_peaks(to->rows + i * to->stride, to->stride, all->size, all->dtype);
        const vec step = vec_max(vec_broadcast(least_step), peaks * (1.0F / ENTRY_LIMIT));
        vec_store(steps + first + i, step);
        vec_store(to->scales + i, 1 / step);
    }
}

VEC_INLINE void round_keys(float *to, const block *keys, int64_t size, tg_dtype dtype) {
    const int64_t stride = keys->stride, next_stride = keys->upcoming_stride;
    for (int64_t turn = 0; turn < size / VEC_LANES; turn++) {
        const int64_t first = turn % 2 * VEC_LANES, column = turn / 2 * TGI_PAIRED;
        const char *row = keys->rows + first * stride + column * 2;
        const char *next = keys->upcoming + first * next_stride + column * 2;
        const float *scales = stepped(keys->scales, first * 4);
        vec square[VEC_LANES];
        VEC_UNROLL
        for (int i = 0; i < VEC_LANES; i++) {
            const vec scale = vec_broadcast(scales[i]);
            vec_prefetch(next);
            square[i] = pair(vec_load_as(row, dtype), scale,
                             vec_load_as(row + sizeof(vec) / 2, dtype), scale);
            row = stepped(row, stride);
            next = stepped(next, next_stride);
        }
        vec_transpose(square);
        float *lines = stepped(to + first, column * 2 * TGI_PRODUCT_WIDTH);
        VEC_UNROLL
        for (int64_t i = 0; i < VEC_LANES; i++)
            vec_store(lines + i * TGI_PRODUCT_WIDTH, square[i]);
    }
}

VEC_INLINE void round_values(float *to, const block *values, int64_t size, tg_dtype dtype) {
    const int64_t stride = values->stride, next_stride = values->upcoming_stride;
    const char *a = values->rows, *b = a + VEC_LANES * stride, *next = values->upcoming;
    for (int row = 0; row < VEC_LANES; row++) {
        const vec a_scale = vec_broadcast(values->scales[row]);
        const vec b_scale = vec_broadcast(values->scales[VEC_LANES + row]);
        for (int64_t column = 0; column < size; column += TGI_PAIRED_SIZES) {
            vec_prefetch(next + 2 * column);
            vec_prefetch(next + 2 * column + next_stride);
            VEC_UNROLL
            for (int64_t i = 0; i < TGI_PAIRED_SIZES; i += VEC_LANES)
                vec_store(to + column + i, pair(vec_load_as(a + 2 * (column + i), dtype), a_scale,
                                                vec_load_as(b + 2 * (column + i), dtype), b_scale));
        }
        a += stride, b += stride, next += 2 * next_stride, to += size;
    }
}

/* Each block is measured before the one before is rounded, which hides the wait for its scales. */
static void pair_entries(float *to, float *steps, const tgi_entries *all, bool are_keys) {
    _Alignas(TGI_ALIGNMENT) float spare[TGI_PAIRED * TGI_MAX_PAIRED_SIZE / 2];
    block blocks[2];
    measure(&blocks[0], steps, all, 0, spare);
    for (int64_t first = 0, turn = 0; first < all->count; first += TGI_PAIRED, turn ^= 1) {
        if (first + TGI_PAIRED < all->count)
            measure(&blocks[turn ^ 1], steps, all, first + TGI_PAIRED, spare);
        float *place = to + (are_keys ? first : first / 2 * all->size);
        if (are_keys && all->dtype == TG_F16)
            round_keys(place, &blocks[turn], all->size, TG_F16);
        else if (are_keys)
            round_keys(place, &blocks[turn], all->size, TG_BF16);
        else if (all->dtype == TG_F16)
            round_values(place, &blocks[turn], all->size, TG_F16);
        else
            round_values(place, &blocks[turn], all->size, TG_BF16);
    }
}

void tgi_pair_keys(float *to, float *steps, const tgi_entries *keys) {
    pair_entries(to, steps, keys, true);
}

void tgi_pair_values(float *to, float *steps, const tgi_entries *values) {
    pair_entries(to, steps, values, false);
    /* So that a step times a weight is NaN only where the weight is 0. */
    for (int64_t i = 0; i < values->count; i += VEC_LANES)
        vec_store(steps + i, vec_min(vec_load(steps + i), vec_broadcast(INFINITY)));
}

VEC_INLINE vec element(const float *row, const float *factors, int64_t i) {
    return factors ? vec_max(vec_load(row + i) * vec_load(factors + i), vec_zero())
                   : vec_load(row + i);
}

VEC_INLINE void pair_rows(float *to, float *steps, const float *from, const float *factors,
                          int64_t stride, int64_t rows, int64_t count) {
    for (int64_t row = 0; row < rows; row++) {
        vec largest = vec_zero(), sum = vec_zero();
        for (int64_t i = 0; i < count; i += TGI_PAIRED) {
            vec a = element(from + row * stride, factors, i);
            vec b = element(from + row * stride, factors, i + VEC_LANES);
            if (!factors)
                a = vec_abs(a), b = vec_abs(b);
            largest = vec_max(vec_max(a, b), largest);
            sum += a + b;
        }
        const float by_largest = vec_max_lanes(largest) * (1.0F / ROW_LIMIT) + least_step;
        const float by_sum = vec_sum_lanes(sum) * (1.0F / ROW_TOTAL);
        steps[row] = by_largest > by_sum ? by_largest : by_sum;
    }
    for (int64_t row = 0; row < rows; row++, from += stride, to += stride) {
        const vec scale = vec_broadcast(1 / steps[row]);
        for (int64_t i = 0; i < count; i += TGI_PAIRED)
            vec_store(to + i / 2, pair(element(from, factors, i), scale,
                                       element(from, factors, i + VEC_LANES), scale));
    }
}

void tgi_pair_rows(float *to, float *steps, const float *from, const float *factors, int64_t stride,
                   int64_t rows, int64_t count) {
    if (factors)
        pair_rows(to, steps, from, factors, stride, rows, count);
    else
        pair_rows(to, steps, from, NULL, stride, rows, count);
}

#endif
