/* The AVX-512 tier of vector.h: F, BW, DQ, VL and VNNI. */
#ifndef TGI_CPU_VECTOR_AVX512_H
#define TGI_CPU_VECTOR_AVX512_H

#include <immintrin.h>

#define TGI_TIERED(name) name##_avx512
#define VEC_LANES 16
#define VEC_REGISTERS 32

typedef float vec __attribute__((vector_size(64)));
typedef __mmask16 vec_mask;

VEC_INLINE vec vec_broadcast(float x) {
    return _mm512_set1_ps(x);
}

VEC_INLINE vec_mask lanes_below(int64_t count) {
    return (vec_mask)((1U << count) - 1);
}
VEC_INLINE vec vec_load_part(const float *from, int64_t count) {
    return _mm512_maskz_loadu_ps(lanes_below(count), from);
}
VEC_INLINE void vec_store_part(float *to, vec x, int64_t count) {
    _mm512_mask_storeu_ps(to, lanes_below(count), x);
}
VEC_INLINE void vec_copy_halves(uint16_t *to, const uint16_t *from, int64_t count) {
    const vec_mask lanes = lanes_below(count);
    _mm256_mask_storeu_epi16(to, lanes, _mm256_maskz_loadu_epi16(lanes, from));
}

VEC_INLINE vec_mask vec_less(vec a, vec b) {
    return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ);
}
VEC_INLINE vec_mask vec_less_equal(vec a, vec b) {
    return _mm512_cmp_ps_mask(a, b, _CMP_LE_OQ);
}
VEC_INLINE vec_mask vec_equal(vec a, vec b) {
    return _mm512_cmp_ps_mask(a, b, _CMP_EQ_OQ);
}
VEC_INLINE vec_mask vec_not_equal(vec a, vec b) {
    return _mm512_cmp_ps_mask(a, b, _CMP_NEQ_UQ);
}
VEC_INLINE vec_mask vec_either(vec_mask a, vec_mask b) {
    return _kor_mask16(a, b);
}
VEC_INLINE vec vec_select(vec_mask mask, vec a, vec b) {
    return _mm512_mask_blend_ps(mask, b, a);
}
VEC_INLINE uint32_t vec_mask_bits(vec_mask mask) {
    return mask;
}
VEC_INLINE vec_mask vec_mask_from_bits(uint32_t bits) {
    return (vec_mask)bits;
}
VEC_INLINE uint32_t vec_nonzero_bytes(const uint8_t *from) {
    const __m128i bytes = _mm_loadu_si128((const __m128i_u *)from);
    return _mm_test_epi8_mask(bytes, bytes);
}
VEC_INLINE void vec_store_bools(uint8_t *to, vec_mask mask) {
    _mm_storeu_si128((__m128i_u *)to, _mm_maskz_set1_epi8(mask, 1));
}

VEC_INLINE vec vec_load_f16(const uint16_t *from) {
    return _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i_u *)from));
}
VEC_INLINE vec vec_load_bf16(const uint16_t *from) {
    const __m512i wide = _mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i_u *)from));
    return (vec)_mm512_slli_epi32(wide, 16);
}
VEC_INLINE void vec_store_f16(uint16_t *to, vec x) {
    _mm256_storeu_si256((__m256i_u *)to, _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}
VEC_INLINE void vec_store_bf16(uint16_t *to, vec x) {
    typedef uint32_t words __attribute__((vector_size(64)));
    const words bits = (words)x;
    const vec rounded = vec_select(vec_not_equal(x, x), (vec)(bits | 0x400000U),
                                   (vec)(bits + 0x7fffU + (bits >> 16 & 1)));
    _mm256_storeu_si256((__m256i_u *)to, _mm512_cvtepi32_epi16((__m512i)((words)rounded >> 16)));
}

VEC_INLINE vec vec_fma(vec a, vec b, vec c) {
    return _mm512_fmadd_ps(a, b, c);
}
VEC_INLINE vec vec_min(vec a, vec b) {
    return _mm512_min_ps(a, b);
}
VEC_INLINE vec vec_max(vec a, vec b) {
    return _mm512_max_ps(a, b);
}
VEC_INLINE vec vec_sqrt(vec x) {
    return _mm512_sqrt_ps(x);
}
VEC_INLINE vec vec_round(vec x) {
    return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}
VEC_INLINE vec vec_floor(vec x) {
    return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
}
VEC_INLINE vec vec_ceil(vec x) {
    return _mm512_roundscale_ps(x, _MM_FROUND_TO_POS_INF | _MM_FROUND_NO_EXC);
}

VEC_INLINE float vec_sum_lanes(vec x) {
    const __m256 half = _mm512_castps512_ps256(x) + _mm512_extractf32x8_ps(x, 1);
    __m128 quarter = _mm256_castps256_ps128(half) + _mm256_extractf128_ps(half, 1);
    quarter += _mm_movehl_ps(quarter, quarter);
    return quarter[0] + quarter[1];
}
VEC_INLINE float vec_max_lanes(vec x) {
    return _mm512_reduce_max_ps(x);
}

VEC_INLINE void vec_transpose(vec rows[VEC_LANES]) {
    vec quads[VEC_LANES];
    VEC_UNROLL
    for (int i = 0; i < VEC_LANES; i += 4) {
        const vec a = _mm512_unpacklo_ps(rows[i], rows[i + 1]);
        const vec b = _mm512_unpackhi_ps(rows[i], rows[i + 1]);
        const vec c = _mm512_unpacklo_ps(rows[i + 2], rows[i + 3]);
        const vec d = _mm512_unpackhi_ps(rows[i + 2], rows[i + 3]);
        quads[i] = _mm512_shuffle_ps(a, c, 0x44);
        quads[i + 1] = _mm512_shuffle_ps(a, c, 0xee);
        quads[i + 2] = _mm512_shuffle_ps(b, d, 0x44);
        quads[i + 3] = _mm512_shuffle_ps(b, d, 0xee);
    }
    VEC_UNROLL
    for (int i = 0; i < 4; i++) {
        const vec a = _mm512_shuffle_f32x4(quads[i], quads[i + 4], 0x88);
        const vec b = _mm512_shuffle_f32x4(quads[i], quads[i + 4], 0xdd);
        const vec c = _mm512_shuffle_f32x4(quads[i + 8], quads[i + 12], 0x88);
        const vec d = _mm512_shuffle_f32x4(quads[i + 8], quads[i + 12], 0xdd);
        rows[i] = _mm512_shuffle_f32x4(a, c, 0x88);
        rows[i + 4] = _mm512_shuffle_f32x4(b, d, 0x88);
        rows[i + 8] = _mm512_shuffle_f32x4(a, c, 0xdd);
        rows[i + 12] = _mm512_shuffle_f32x4(b, d, 0xdd);
    }
}

#endif
