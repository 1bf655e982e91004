/* As much of vector.h as math.h and rows.h need, for doubles, on AVX2 and NEON. */
#ifndef TGI_CPU_VECTOR_DOUBLES_H
#define TGI_CPU_VECTOR_DOUBLES_H

#if defined(TGI_BUILD_AVX2)
#include <immintrin.h>

#define VEC_LANES 4
typedef double vec __attribute__((vector_size(32)));
typedef int64_t vec_mask __attribute__((vector_size(32)));

#define vec_broadcast _mm256_set1_pd
#define vec_load_floats(from) _mm256_cvtps_pd(_mm_loadu_ps(from))
#define vec_fma _mm256_fmadd_pd
#define vec_min _mm256_min_pd
#define vec_max _mm256_max_pd
#define vec_sqrt _mm256_sqrt_pd
#define vec_floor(x) _mm256_floor_pd(x)
#define vec_ceil(x) _mm256_ceil_pd(x)
#define vec_round(x) _mm256_round_pd(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC)
#define vec_mask_bits(mask) _mm256_movemask_pd((vec)(mask))
#else
#include <arm_neon.h>

#define VEC_LANES 2
typedef float64x2_t vec;
typedef int64x2_t vec_mask;

#define vec_broadcast vdupq_n_f64
#define vec_load_floats(from) vcvt_f64_f32(vld1_f32(from))
#define vec_fma(a, b, c) vfmaq_f64(c, a, b)
#define vec_min(a, b) vec_select(vec_less(a, b), a, b)
#define vec_max(a, b) vec_select(vec_less(b, a), a, b)
#define vec_sqrt vsqrtq_f64
#define vec_floor vrndmq_f64
#define vec_ceil vrndpq_f64
#define vec_round vrndnq_f64
#define vec_mask_bits(mask) vaddvq_s64((mask) & (vec_mask){1, 2})
#endif

VEC_INLINE vec_mask vec_less(vec a, vec b) {
    return (vec_mask)(a < b);
}
VEC_INLINE vec_mask vec_less_equal(vec a, vec b) {
    return (vec_mask)(a <= b);
}
VEC_INLINE vec_mask vec_equal(vec a, vec b) {
    return (vec_mask)(a == b);
}
VEC_INLINE vec_mask vec_not_equal(vec a, vec b) {
    return (vec_mask)(a != b);
}
VEC_INLINE vec_mask vec_either(vec_mask a, vec_mask b) {
    return a | b;
}
VEC_INLINE vec vec_select(vec_mask mask, vec a, vec b) {
    return (vec)((mask & (vec_mask)a) | (~mask & (vec_mask)b));
}

VEC_INLINE vec_mask vec_first_lanes(int64_t count) {
    vec_mask lanes;
    for (int i = 0; i < VEC_LANES; i++)
        lanes[i] = i;
    return lanes < count;
}

#if defined(TGI_BUILD_AVX2)
#define vec_load_part(from, count) (vec) _mm256_maskload_pd(from, (__m256i)vec_first_lanes(count))
#define vec_store_part(to, x, count) _mm256_maskstore_pd(to, (__m256i)vec_first_lanes(count), x)

VEC_INLINE double vec_sum_lanes(vec x) {
    return (x[0] + x[2]) + (x[1] + x[3]);
}
VEC_INLINE double vec_max_lanes(vec x) {
    x = vec_max(x, (vec){x[2], x[3], x[0], x[1]});
    return x[0] > x[1] ? x[0] : x[1];
}
#else
/* A part that is neither empty nor whole is one element. */
#define vec_load_part(from, count) ((void)(count), (vec){*(from)})
#define vec_store_part(to, x, count) ((void)(count), *(to) = (x)[0])
#define vec_sum_lanes vaddvq_f64
#define vec_max_lanes vmaxvq_f64
#endif

#endif
