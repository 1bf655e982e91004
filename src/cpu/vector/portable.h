/* The portable tier of vector.h: the compiler's generic vectors, which become SSE2 or NEON. */
#ifndef TGI_CPU_VECTOR_PORTABLE_H
#define TGI_CPU_VECTOR_PORTABLE_H

#define TGI_TIERED(name) name##_portable
#define VEC_LANES 4
#define VEC_REGISTERS 16

typedef float vec __attribute__((vector_size(16)));
typedef int32_t vec_mask __attribute__((vector_size(16)));

VEC_INLINE vec vec_broadcast(float x) {
    return (vec){x, x, x, x};
}

TUNED_INLINE vec vec_load_part(const float *from, int64_t count) {
    return (vec){count > 0 ? from[0] : 0, count > 1 ? from[1] : 0, count > 2 ? from[2] : 0,
                 count > 3 ? from[3] : 0};
}
TUNED_INLINE void vec_store_part(float *to, vec x, int64_t count) {
    VEC_UNROLL
    for (int i = 0; i < VEC_LANES; i++)
        if (i < count)
            to[i] = x[i];
}
VEC_INLINE void vec_copy_halves(uint16_t *to, const uint16_t *from, int64_t count) {
    memcpy(to, from, (size_t)count * sizeof *to);
}

VEC_INLINE vec_mask vec_less(vec a, vec b) {
    return a < b;
}
VEC_INLINE vec_mask vec_less_equal(vec a, vec b) {
    return a <= b;
}
VEC_INLINE vec_mask vec_equal(vec a, vec b) {
    return a == b;
}
VEC_INLINE vec_mask vec_not_equal(vec a, vec b) {
    return a != b;
}
VEC_INLINE vec_mask vec_either(vec_mask a, vec_mask b) {
    return a | b;
}
VEC_INLINE vec vec_select(vec_mask mask, vec a, vec b) {
    return (vec)((mask & (vec_mask)a) | (~mask & (vec_mask)b));
}
VEC_INLINE uint32_t vec_mask_bits(vec_mask mask) {
    const vec_mask bits = mask & (vec_mask){1, 2, 4, 8};
    return (uint32_t)(bits[0] | bits[1] | bits[2] | bits[3]);
}
VEC_INLINE vec_mask vec_mask_from_bits(uint32_t bits) {
    return ((vec_mask){1, 2, 4, 8} & (int32_t)bits) != 0;
}
VEC_INLINE uint32_t vec_nonzero_bytes(const uint8_t *from) {
    return vec_mask_bits((vec_mask){from[0], from[1], from[2], from[3]} != 0);
}
VEC_INLINE void vec_store_bools(uint8_t *to, vec_mask mask) {
    for (int i = 0; i < VEC_LANES; i++)
        to[i] = mask[i] & 1;
}

VEC_INLINE vec vec_load_f16(const uint16_t *from) {
    const vec_mask bits = {from[0], from[1], from[2], from[3]};
    const vec_mask magnitude = bits & 0x7fff;
    const vec_mask normal = (magnitude << 13) + (112 << 23) + ((magnitude >= 0x7c00) & (112 << 23));
    const vec subnormal = __builtin_convertvector(magnitude, vec) * 0x1p-24F;
    const vec_mask wide = (vec_mask)vec_select(magnitude < 0x400, subnormal, (vec)normal);
    return (vec)(wide | ((bits > 0x7fff) & INT32_MIN));
}
VEC_INLINE vec vec_load_bf16(const uint16_t *from) {
    return (vec){tgi_bf16_to_f32(from[0]), tgi_bf16_to_f32(from[1]), tgi_bf16_to_f32(from[2]),
                 tgi_bf16_to_f32(from[3])};
}
TUNED_INLINE void vec_store_f16(uint16_t *to, vec x) {
    KEEP_LOOP
    for (int i = 0; i < VEC_LANES; i++)
        to[i] = tgi_f32_to_f16(x[i]);
}
TUNED_INLINE void vec_store_bf16(uint16_t *to, vec x) {
    for (int i = 0; i < VEC_LANES; i++)
        to[i] = tgi_f32_to_bf16(x[i]);
}

VEC_INLINE vec vec_fma(vec a, vec b, vec c) {
    return a * b + c;
}
VEC_INLINE vec vec_min(vec a, vec b) {
    return vec_select(a < b, a, b);
}
VEC_INLINE vec vec_max(vec a, vec b) {
    return vec_select(a > b, a, b);
}
VEC_INLINE vec vec_sqrt(vec x) {
    return (vec){__builtin_sqrtf(x[0]), __builtin_sqrtf(x[1]), __builtin_sqrtf(x[2]),
                 __builtin_sqrtf(x[3])};
}

VEC_INLINE vec vec_with_sign_of(vec x, vec sign) {
    return (vec)(((vec_mask)x & INT32_MAX) | ((vec_mask)sign & INT32_MIN));
}
VEC_INLINE vec vec_round(vec x) {
    const vec size = (vec)((vec_mask)x & INT32_MAX);
    return vec_with_sign_of(vec_select(size < 0x1p23F, (size + 0x1p23F) - 0x1p23F, size), x);
}
VEC_INLINE vec vec_floor(vec x) {
    const vec nearest = vec_round(x);
    return vec_select(nearest > x, nearest - 1, nearest);
}
VEC_INLINE vec vec_ceil(vec x) {
    return -vec_floor(-x);
}

VEC_INLINE float vec_sum_lanes(vec x) {
    return (x[0] + x[2]) + (x[1] + x[3]);
}
VEC_INLINE float vec_max_lanes(vec x) {
    x = vec_max(x, (vec){x[2], x[3], x[0], x[1]});
    return x[0] > x[1] ? x[0] : x[1];
}

VEC_INLINE void vec_transpose(vec rows[VEC_LANES]) {
    const vec a = rows[0], b = rows[1], c = rows[2], d = rows[3];
    VEC_UNROLL
    for (int i = 0; i < VEC_LANES; i++)
        rows[i] = (vec){a[i], b[i], c[i], d[i]};
}

#endif
