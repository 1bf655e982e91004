/* The AVX2 tier of vector.h, with FMA and F16C. */
#ifndef TGI_CPU_VECTOR_AVX2_H
#define TGI_CPU_VECTOR_AVX2_H

#include <immintrin.h>

#define TGI_TIERED(name) name##_avx2
#define VEC_LANES 8
#define VEC_REGISTERS 16

typedef float vec __attribute__((vector_size(32)));
typedef __m256 vec_mask;

VEC_INLINE vec vec_broadcast(float x) {
    return _mm256_set1_ps(x);
}

VEC_INLINE __m256i lanes_below(int64_t count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32((int)count),
                              _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}
VEC_INLINE vec vec_load_part(const float *from, int64_t count) {
    return _mm256_maskload_ps(from, lanes_below(count));
}
VEC_INLINE void vec_store_part(float *to, vec x, int64_t count) {
    _mm256_maskstore_ps(to, lanes_below(count), x);
}
VEC_INLINE void vec_copy_halves(uint16_t *to, const uint16_t *from, int64_t count) {
    memcpy(to, from, (size_t)count * sizeof *to);
}

VEC_INLINE vec_mask vec_less(vec a, vec b) {
    return _mm256_cmp_ps(a, b, _CMP_LT_OQ);
}
VEC_INLINE vec_mask vec_less_equal(vec a, vec b) {
    return _mm256_cmp_ps(a, b, _CMP_LE_OQ);
}
VEC_INLINE vec_mask vec_equal(vec a, vec b) {
    return _mm256_cmp_ps(a, b, _CMP_EQ_OQ);
}
VEC_INLINE vec_mask vec_not_equal(vec a, vec b) {
    return _mm256_cmp_ps(a, b, _CMP_NEQ_UQ);
}
VEC_INLINE vec_mask vec_either(vec_mask a, vec_mask b) {
    return _mm256_or_ps(a, b);
}
VEC_INLINE vec vec_select(vec_mask mask, vec a, vec b) {
    return _mm256_blendv_ps(b, a, mask);
}
VEC_INLINE uint32_t vec_mask_bits(vec_mask mask) {
    return (uint32_t)_mm256_movemask_ps(mask);
}
VEC_INLINE vec_mask vec_mask_from_bits(uint32_t bits) {
    const __m256i lane = _mm256_setr_epi32(1, 2, 4, 8, 16, 32, 64, 128);
    return (vec_mask)_mm256_cmpeq_epi32(_mm256_set1_epi32((int)bits) & lane, lane);
}
VEC_INLINE uint32_t vec_nonzero_bytes(const uint8_t *from) {
    const __m128i bytes = _mm_loadl_epi64((const __m128i_u *)from);
    return (uint32_t)_mm_movemask_epi8(_mm_cmpeq_epi8(bytes, _mm_setzero_si128())) ^ 0xffffU;
}
VEC_INLINE void vec_store_bools(uint8_t *to, vec_mask mask) {
    const __m256i ones = _mm256_srli_epi32((__m256i)mask, 31);
    const __m128i halves =
        _mm_packs_epi32(_mm256_castsi256_si128(ones), _mm256_extracti128_si256(ones, 1));
    _mm_storel_epi64((__m128i_u *)to, _mm_packs_epi16(halves, halves));
}

VEC_INLINE vec vec_load_f16(const uint16_t *from) {
    return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i_u *)from));
}
VEC_INLINE vec vec_load_bf16(const uint16_t *from) {
    const __m256i wide = _mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i_u *)from));
    return (vec)_mm256_slli_epi32(wide, 16);
}
VEC_INLINE void vec_store_f16(uint16_t *to, vec x) {
    _mm_storeu_si128((__m128i_u *)to, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}
VEC_INLINE void vec_store_bf16(uint16_t *to, vec x) {
    typedef uint32_t words __attribute__((vector_size(32)));
    const words bits = (words)x;
    const vec rounded = vec_select(vec_not_equal(x, x), (vec)(bits | 0x400000U),
                                   (vec)(bits + 0x7fffU + (bits >> 16 & 1)));
    const __m256i high = (__m256i)((words)rounded >> 16);
    _mm_storeu_si128((__m128i_u *)to, _mm_packus_epi32(_mm256_castsi256_si128(high),
                                                       _mm256_extracti128_si256(high, 1)));
}

VEC_INLINE vec vec_fma(vec a, vec b, vec c) {
    return _mm256_fmadd_ps(a, b, c);
}
VEC_INLINE vec vec_min(vec a, vec b) {
    return _mm256_min_ps(a, b);
}
VEC_INLINE vec vec_max(vec a, vec b) {
    return _mm256_max_ps(a, b);
}
VEC_INLINE vec vec_sqrt(vec x) {
    return _mm256_sqrt_ps(x);
}
VEC_INLINE vec vec_round(vec x) {
    return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}
VEC_INLINE vec vec_floor(vec x) {
    return _mm256_floor_ps(x);
}
VEC_INLINE vec vec_ceil(vec x) {
    return _mm256_ceil_ps(x);
}

VEC_INLINE float vec_sum_lanes(vec x) {
    __m128 half = _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1);
    half += _mm_movehl_ps(half, half);
    return half[0] + half[1];
}
VEC_INLINE float vec_max_lanes(vec x) {
    __m128 half = _mm_max_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
    half = _mm_max_ps(half, _mm_movehl_ps(half, half));
    return _mm_max_ss(half, _mm_movehdup_ps(half))[0];
}

VEC_INLINE void vec_transpose(vec rows[VEC_LANES]) {
    vec quads[VEC_LANES];
    VEC_UNROLL
    for (int i = 0; i < VEC_LANES; i += 4) {
        const vec a = _mm256_unpacklo_ps(rows[i], rows[i + 1]);
        const vec b = _mm256_unpackhi_ps(rows[i], rows[i + 1]);
        const vec c = _mm256_unpacklo_ps(rows[i + 2], rows[i + 3]);
        const vec d = _mm256_unpackhi_ps(rows[i + 2], rows[i + 3]);
        quads[i] = _mm256_shuffle_ps(a, c, 0x44);
        quads[i + 1] = _mm256_shuffle_ps(a, c, 0xee);
        quads[i + 2] = _mm256_shuffle_ps(b, d, 0x44);
        quads[i + 3] = _mm256_shuffle_ps(b, d, 0xee);
    }
    VEC_UNROLL
    for (int i = 0; i < 4; i++) {
        rows[i] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x20);
        rows[i + 4] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x31);
    }
}

#endif
