/* The dot product instructions of each tier. Activations are never -128. */
#ifndef TGI_CPU_GEMM_DOT_H
#define TGI_CPU_GEMM_DOT_H

#include "cpu/vector/vector.h"

typedef uint8_t vec_bytes __attribute__((vector_size(sizeof(vec))));

/*
 * dot_add(sums, codes, x, small)   adds each lane's four products of bytes to `sums`
 * dot_finish(partial)              32-bit sums from small `dot_add`
 * store_low_bytes(to, words)       stores one byte for each lane
 * load_low_bytes(from)             the reverse
 * look_up_bytes(table, indices)    each byte of `indices` picks one of 16; not on the portable tier
 *
 * `small` says that the codes are below 64. With DOT_HAS_PARTIALS, their products add up modulo
 * 2^16 in each half of a lane. Larger codes have DOT_OFFSET taken from them, so that no pair of
 * products saturates.
 */

#if defined(TGI_BUILD_AVX512)

enum { DOT_OFFSET = 0, DOT_HAS_PARTIALS = false };

/* With the intrinsic, gcc 12 copies the sums to another register and back. */
VEC_INLINE vec_int dot_add(vec_int sums, vec_uint codes, vec_uint x, bool small) {
    (void)small;
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(codes), "v"(x));
    return sums;
}

VEC_INLINE vec_int dot_finish(vec_int partial) {
    return partial;
}

/* Spelled out so that the rest of the tier is built without BF16, which not all its CPUs have. */
VEC_INLINE vec dot_add_bf16(vec sums, vec weights, vec x) {
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(weights), "v"(x));
    return sums;
}

/* The 16 values of `low`, then those of `high`. Subnormals become zero, as in a product. */
VEC_INLINE vec_uint round_to_bf16(vec low, vec high) {
    vec_uint halves;
    __asm__("vcvtne2ps2bf16 %1, %2, %0" : "=v"(halves) : "v"(low), "v"(high));
    return halves;
}

/* Word i takes halves i and i + 16. */
VEC_INLINE vec_uint interleave_halves(vec_uint halves) {
    const vec_uint lanes = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (vec_uint)_mm512_permutexvar_epi16((__m512i)(lanes | (lanes + VEC_LANES) << 16),
                                              (__m512i)halves);
}

VEC_INLINE void store_low_bytes(char *to, vec_uint words) {
    _mm_storeu_si128((__m128i_u *)to, _mm512_cvtepi32_epi8((__m512i)words));
}

VEC_INLINE vec_uint load_low_bytes(const char *from) {
    return (vec_uint)_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i_u *)from));
}

VEC_INLINE vec_uint shuffle_bytes(vec_uint bytes, vec_uint indices) {
    return (vec_uint)_mm512_shuffle_epi8((__m512i)bytes, (__m512i)indices);
}

VEC_INLINE vec_uint look_up_bytes(const uint8_t *table, vec_uint indices) {
    const __m512i tables = _mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i_u *)table));
    return shuffle_bytes((vec_uint)tables, indices);
}

#elif defined(TGI_BUILD_AVX2)

enum { DOT_OFFSET = 128, DOT_HAS_PARTIALS = true };

VEC_INLINE vec_int dot_finish(vec_int partial) {
    return (vec_int)_mm256_madd_epi16((__m256i)partial, _mm256_set1_epi16(1));
}

VEC_INLINE vec_int dot_add(vec_int sums, vec_uint codes, vec_uint x, bool small) {
    if (small) {
        /* With the intrinsic, gcc 12 copies the sums to another register and back. */
        __asm__("vpaddw %1, %0, %0"
                : "+x"(sums)
                : "x"(_mm256_maddubs_epi16((__m256i)codes, (__m256i)x)));
        return sums;
    }
    const __m256i centred = (__m256i)(codes ^ 0x80808080U);
    sums += dot_finish((vec_int)_mm256_maddubs_epi16(_mm256_abs_epi8(centred),
                                                     _mm256_sign_epi8((__m256i)x, centred)));
    /* Or the compiler makes all the products first, and spills them. */
    __asm__("" : "+x"(sums));
    return sums;
}

VEC_INLINE void store_low_bytes(char *to, vec_uint words) {
    const __m256i bytes = _mm256_shuffle_epi8((__m256i)words, _mm256_set1_epi32(0x0c080400));
    _mm_storel_epi64((__m128i_u *)to, _mm_unpacklo_epi32(_mm256_castsi256_si128(bytes),
                                                         _mm256_extracti128_si256(bytes, 1)));
}

VEC_INLINE vec_uint load_low_bytes(const char *from) {
    return (vec_uint)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i_u *)from));
}

VEC_INLINE vec_uint shuffle_bytes(vec_uint bytes, vec_uint indices) {
    return (vec_uint)_mm256_shuffle_epi8((__m256i)bytes, (__m256i)indices);
}

VEC_INLINE vec_uint look_up_bytes(const uint8_t *table, vec_uint indices) {
    const __m256i tables = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i_u *)table));
    return shuffle_bytes((vec_uint)tables, indices);
}

#elif defined(TGI_BUILD_NEON)

/* `sdot` takes both sides as signed. */
enum { DOT_OFFSET = 128, DOT_HAS_PARTIALS = false };

/*
 * The lanes of `x` must be equal. Only the first is read, which lets a plain load stand in for
 * the broadcast; the intrinsic takes a whole vector.
 */
VEC_INLINE vec_int dot_add(vec_int sums, vec_uint codes, vec_uint x, bool small) {
    const vec_uint centred = small ? codes : codes ^ 0x80808080U;
    __asm__("sdot %0.4s, %1.16b, %2.4b[0]" : "+w"(sums) : "w"(centred), "w"(((vec)x)[0]));
    return sums;
}

VEC_INLINE vec_int dot_finish(vec_int partial) {
    return partial;
}

VEC_INLINE void store_low_bytes(char *to, vec_uint words) {
    narrow_to_bytes(to, (uint32x4_t)words);
}

VEC_INLINE vec_uint load_low_bytes(const char *from) {
    uint32_t word = 0;
    memcpy(&word, from, sizeof word);
    return (vec_uint)vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(word))));
}

VEC_INLINE vec_uint look_up_bytes(const uint8_t *table, vec_uint indices) {
    return (vec_uint)vqtbl1q_u8(vld1q_u8(table), (uint8x16_t)indices);
}

#else

enum { DOT_OFFSET = 128, DOT_HAS_PARTIALS = true };

typedef int16_t vec_short __attribute__((vector_size(sizeof(vec))));
typedef uint16_t vec_ushort __attribute__((vector_size(sizeof(vec))));

VEC_INLINE vec_int dot_finish(vec_int partial) {
    return ((vec_int)((vec_uint)partial << 16) >> 16) + (partial >> 16);
}

VEC_INLINE vec_int dot_add(vec_int sums, vec_uint codes, vec_uint x, bool small) {
    const uint16_t offset = small ? 0 : DOT_OFFSET;
    const vec_ushort even = (vec_ushort)((vec_short)((vec_ushort)x << 8) >> 8);
    const vec_ushort odd = (vec_ushort)((vec_short)x >> 8);
    const vec_ushort pairs =
        (((vec_ushort)codes & 0xff) - offset) * even + (((vec_ushort)codes >> 8) - offset) * odd;
    return small ? (vec_int)((vec_ushort)sums + pairs) : sums + dot_finish((vec_int)pairs);
}

VEC_INLINE void store_low_bytes(char *to, vec_uint words) {
    for (int i = 0; i < VEC_LANES; i++)
        ((uint8_t *)to)[i] = (uint8_t)words[i];
}

VEC_INLINE vec_uint load_low_bytes(const char *from) {
    const uint8_t *bytes = (const uint8_t *)from;
    return (vec_uint){bytes[0], bytes[1], bytes[2], bytes[3]};
}

#endif

/* Byte `i` of each word. */
VEC_INLINE vec_uint byte_of_words(vec_uint words, int i) {
#if defined(TGI_BUILD_AVX2) || defined(TGI_BUILD_AVX512)
    /* One shuffle does for a shift and a mask. An index with its top bit set gives zero. */
    static const uint32_t firsts[] = {0, 4, 8, 12, 0, 4, 8, 12, 0, 4, 8, 12, 0, 4, 8, 12};
    vec_uint indices;
    memcpy(&indices, firsts, sizeof indices);
    if (i == 1 || i == 2)
        return shuffle_bytes(words, indices + (0x80808000U + (uint32_t)i));
#endif
    return words >> 8 * i & 0xff;
}

/* Keeps a vector in a register, where gcc would load it again for each use. */
VEC_INLINE vec_uint held(vec_uint words) {
#if defined(TGI_BUILD_AVX2) || defined(TGI_BUILD_AVX512)
    __asm__("" : "+v"(words));
#endif
    return words;
}

/* As `dot_add` of `a + b` and `c + d`, which are sums of bytes. Only for VNNI. */
VEC_INLINE vec_int dot_add_sums(vec_int sums, vec_uint a, vec_uint b, vec_uint c, vec_uint d) {
    return dot_add(sums, (vec_uint)((vec_bytes)a + (vec_bytes)b),
                   (vec_uint)((vec_bytes)c + (vec_bytes)d), false);
}

#endif
