/* The NEON tier of vector.h. It needs no more than Armv8.0. */
#ifndef TGI_CPU_VECTOR_NEON_H
#define TGI_CPU_VECTOR_NEON_H

#include <arm_neon.h>

#define TGI_TIERED(name) name##_neon
#define VEC_LANES 4
#define VEC_REGISTERS 32

typedef float32x4_t vec;
typedef uint32x4_t vec_mask;

VEC_INLINE vec vec_broadcast(float x) {
    return vdupq_n_f32(x);
}

VEC_INLINE vec vec_load_part(const float *from, int64_t count) {
    if (count < 2)
        return (vec){count ? from[0] : 0};
    if (count == VEC_LANES)
        return vld1q_f32(from);
    return vcombine_f32(vld1_f32(from), (float32x2_t){count == 3 ? from[2] : 0});
}
VEC_INLINE void vec_store_part(float *to, vec x, int64_t count) {
    if (count == VEC_LANES)
        vst1q_f32(to, x);
    if (count & 2)
        vst1_f32(to, vget_low_f32(x));
    if (count & 1)
        to[count - 1] = count == 1 ? x[0] : x[2];
}
VEC_INLINE void vec_copy_halves(uint16_t *to, const uint16_t *from, int64_t count) {
    memcpy(to, from, (size_t)count * sizeof *to);
}

VEC_INLINE vec_mask vec_less(vec a, vec b) {
    return vcltq_f32(a, b);
}
VEC_INLINE vec_mask vec_less_equal(vec a, vec b) {
    return vcleq_f32(a, b);
}
VEC_INLINE vec_mask vec_equal(vec a, vec b) {
    return vceqq_f32(a, b);
}
VEC_INLINE vec_mask vec_not_equal(vec a, vec b) {
    return ~vceqq_f32(a, b);
}
VEC_INLINE vec_mask vec_either(vec_mask a, vec_mask b) {
    return a | b;
}
VEC_INLINE vec vec_select(vec_mask mask, vec a, vec b) {
    return vbslq_f32(mask, a, b);
}
VEC_INLINE uint32_t vec_mask_bits(vec_mask mask) {
    return vaddvq_u32(mask & (vec_mask){1, 2, 4, 8});
}
VEC_INLINE vec_mask vec_mask_from_bits(uint32_t bits) {
    return vtstq_u32(vdupq_n_u32(bits), (vec_mask){1, 2, 4, 8});
}
VEC_INLINE uint32_t vec_nonzero_bytes(const uint8_t *from) {
    uint32_t word = 0;
    memcpy(&word, from, sizeof word);
    return vec_mask_bits(
        vtstq_u32(vdupq_n_u32(word), (vec_mask){0xff, 0xff00, 0xff0000, 0xff000000}));
}

VEC_INLINE void narrow_to_bytes(void *to, uint32x4_t words) {
    const uint8x8_t bytes = vqtbl1_u8((uint8x16_t)words, (uint8x8_t){0, 4, 8, 12});
    const uint32_t word = ((uint32x2_t)bytes)[0];
    memcpy(to, &word, sizeof word);
}
VEC_INLINE void vec_store_bools(uint8_t *to, vec_mask mask) {
    narrow_to_bytes(to, mask >> 31);
}

VEC_INLINE vec vec_load_f16(const uint16_t *from) {
    return vcvt_f32_f16((float16x4_t)vld1_u16(from));
}
VEC_INLINE vec vec_load_bf16(const uint16_t *from) {
    return (vec)vshll_n_u16(vld1_u16(from), 16);
}
VEC_INLINE void vec_store_f16(uint16_t *to, vec x) {
    vst1_u16(to, (uint16x4_t)vcvt_f16_f32(x));
}
VEC_INLINE void vec_store_bf16(uint16_t *to, vec x) {
    const uint32x4_t bits = (uint32x4_t)x;
    const uint32x4_t rounded =
        vbslq_u32(vec_equal(x, x), bits + 0x7fffU + (bits >> 16 & 1), bits | 0x400000U);
    vst1_u16(to, vshrn_n_u32(rounded, 16));
}

VEC_INLINE vec vec_fma(vec a, vec b, vec c) {
    return vfmaq_f32(c, a, b);
}
/* Neither `fmin` nor `fminnm` gives `b` for every NaN. */
VEC_INLINE vec vec_min(vec a, vec b) {
    return vec_select(vec_less(a, b), a, b);
}
VEC_INLINE vec vec_max(vec a, vec b) {
    return vec_select(vec_less(b, a), a, b);
}
VEC_INLINE vec vec_sqrt(vec x) {
    return vsqrtq_f32(x);
}
VEC_INLINE vec vec_round(vec x) {
    return vrndnq_f32(x);
}
VEC_INLINE vec vec_floor(vec x) {
    return vrndmq_f32(x);
}
VEC_INLINE vec vec_ceil(vec x) {
    return vrndpq_f32(x);
}

VEC_INLINE float vec_sum_lanes(vec x) {
    return vaddvq_f32(x);
}
VEC_INLINE float vec_max_lanes(vec x) {
    return vmaxvq_f32(x);
}

VEC_INLINE void vec_transpose(vec rows[VEC_LANES]) {
    const vec a = vzip1q_f32(rows[0], rows[2]), b = vzip2q_f32(rows[0], rows[2]);
    const vec c = vzip1q_f32(rows[1], rows[3]), d = vzip2q_f32(rows[1], rows[3]);
    rows[0] = vzip1q_f32(a, c);
    rows[1] = vzip2q_f32(a, c);
    rows[2] = vzip1q_f32(b, d);
    rows[3] = vzip2q_f32(b, d);
}

#endif
