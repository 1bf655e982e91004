/*
 * Vectors for code that is compiled once per tier. `vec` holds VEC_LANES floats, and `vec_int` and
 * `vec_uint` as many 32-bit integers. C's operators work on all three, and a cast between them
 * keeps the bits. Pointers need only the alignment of an element. A file that defines
 * VEC_OF_DOUBLES gets doubles and 64-bit integers instead, from doubles.h.
 *
 * Each tier's file gives:
 *
 *   TGI_TIERED(name)             `name` with the tier's suffix: _portable, _neon, _avx2 or _avx512
 *   VEC_LANES, VEC_REGISTERS
 *   vec_broadcast
 *   vec_load_part(from, count)   touches `count` elements, 0 to VEC_LANES; other lanes are zero
 *   vec_store_part(to, x, count)
 *   vec_load_f16, vec_load_bf16, vec_store_f16, vec_store_bf16    which round to nearest even
 *   vec_fma(a, b, c)             a * b + c, which the portable tier rounds twice
 *   vec_min(a, b), vec_max(a, b) `b` if either is NaN
 *   vec_sqrt, vec_floor, vec_ceil, vec_round                      the last to nearest even
 *   vec_less, vec_less_equal, vec_equal, vec_not_equal            a `vec_mask`, as C compares
 *   vec_either(mask, mask)
 *   vec_select(mask, a, b), vec_mask_bits(mask), vec_mask_from_bits(bits)
 *   vec_nonzero_bytes(from)      a bit for each of VEC_LANES bytes
 *   vec_store_bools(to, mask)
 *   vec_sum_lanes, vec_max_lanes
 *   vec_transpose(rows)          of VEC_LANES vectors, in place
 */
#ifndef TGI_CPU_VECTOR_VECTOR_H
#define TGI_CPU_VECTOR_VECTOR_H

#include "tensor/dtype.h"

#define VEC_INLINE static inline __attribute__((always_inline))
/*
 * VEC_UNROLL goes before a loop of constant length whose arrays must stay in registers, and
 * KEEP_LOOP before one where unrolling would only add code.
 */
#if defined(__clang__)
#define VEC_UNROLL _Pragma("clang loop unroll(full)")
#define KEEP_LOOP _Pragma("clang loop unroll(disable)")
#else
#define VEC_UNROLL _Pragma("GCC unroll 32")
#define KEEP_LOOP _Pragma("GCC unroll 1")
#endif

/* Few CPUs run the portable tier, so it does not copy long code for a little speed. */
#if defined(TGI_BUILD_AVX512) || defined(TGI_BUILD_AVX2) || defined(TGI_BUILD_NEON)
#define VEC_IS_TUNED 1
#define TUNED_INLINE VEC_INLINE
#define TUNED_UNROLL VEC_UNROLL
#else
#define VEC_IS_TUNED 0
#define TUNED_INLINE static __attribute__((noinline, unused))
#define TUNED_UNROLL KEEP_LOOP
#endif

#if defined(VEC_OF_DOUBLES)
typedef double vec_lane;
typedef uint64_t vec_lane_bits;
#define LANE_FUNCTION(name) name
#else
typedef float vec_lane;
typedef uint32_t vec_lane_bits;
#define LANE_FUNCTION(name) name##f
#endif

#if defined(VEC_OF_DOUBLES)
#include "cpu/vector/doubles.h"
#elif defined(TGI_BUILD_AVX512)
#include "cpu/vector/avx512.h"
#elif defined(TGI_BUILD_AVX2)
#include "cpu/vector/avx2.h"
#elif defined(TGI_BUILD_NEON)
#include "cpu/vector/neon.h"
#else
#include "cpu/vector/portable.h"
#endif

typedef vec_lane_bits vec_uint __attribute__((vector_size(sizeof(vec))));
/* Unlike `memcpy`, a store of this type tells the compiler that only floats change. */
typedef vec_lane vec_unaligned __attribute__((vector_size(sizeof(vec)), aligned(sizeof(vec_lane))));

#define VEC_SIGN_BIT ((vec_lane_bits)1 << (8 * sizeof(vec_lane) - 1))

VEC_INLINE vec vec_zero(void) {
    return (vec){0};
}
VEC_INLINE vec vec_load(const vec_lane *from) {
    return *(const vec_unaligned *)from;
}
VEC_INLINE void vec_store(vec_lane *to, vec x) {
    *(vec_unaligned *)to = x;
}
VEC_INLINE vec vec_abs(vec x) {
    return (vec)((vec_uint)x & ~VEC_SIGN_BIT);
}
VEC_INLINE vec_mask vec_is_nan(vec x) {
    return vec_not_equal(x, x);
}

/* As the `_part` forms, but `count` may be larger than a vector, and is then as fast as one. */
VEC_INLINE vec vec_load_up_to(const vec_lane *from, int64_t count) {
    return count >= VEC_LANES ? vec_load(from) : vec_load_part(from, count);
}
VEC_INLINE void vec_store_up_to(vec_lane *to, vec x, int64_t count) {
    if (count >= VEC_LANES)
        vec_store(to, x);
    else
        vec_store_part(to, x, count);
}

#if !defined(VEC_OF_DOUBLES)

typedef int32_t vec_int __attribute__((vector_size(sizeof(vec))));

/* Stops the compiler from loading `x` again for each use, which it prefers when uses are few. */
VEC_INLINE vec vec_in_register(vec x) {
#if defined(__x86_64__)
    __asm__("" : "+v"(x));
#endif
    return x;
}

/* Hides the sum from the compiler, which would work out each row's address early and spill it. */
VEC_INLINE void *stepped(const void *from, int64_t bytes) {
    char *to = (char *)from + bytes;
    __asm__("" : "+r"(to));
    return to;
}

/* Asks for a line in the second-level cache. Any address will do. */
VEC_INLINE void vec_prefetch(const void *address) {
    __builtin_prefetch(address, 0, 2);
}

VEC_INLINE vec vec_from_int(vec_int x) {
    return __builtin_convertvector(x, vec);
}
/* Truncates. The value must fit. */
VEC_INLINE vec_int vec_to_int(vec x) {
    return __builtin_convertvector(x, vec_int);
}

/* The mask of the first `count` lanes, 0 to VEC_LANES. */
VEC_INLINE vec_mask vec_first_lanes(int64_t count) {
    return vec_mask_from_bits((1U << count) - 1);
}

/* The next four take f32, f16 or bf16. A constant `dtype` costs no branch. */
VEC_INLINE vec vec_load_as(const void *from, tg_dtype dtype) {
    if (dtype == TG_F32)
        return vec_load(from);
    return dtype == TG_F16 ? vec_load_f16(from) : vec_load_bf16(from);
}

VEC_INLINE void vec_store_as(void *to, tg_dtype dtype, vec x) {
    if (dtype == TG_F32)
        vec_store(to, x);
    else if (dtype == TG_F16)
        vec_store_f16(to, x);
    else
        vec_store_bf16(to, x);
}

VEC_INLINE vec vec_load_part_as(const void *from, tg_dtype dtype, int64_t count) {
    if (dtype == TG_F32)
        return vec_load_part(from, count);
    uint16_t halves[VEC_LANES] = {0};
    vec_copy_halves(halves, from, count);
    return vec_load_as(halves, dtype);
}

VEC_INLINE void vec_store_part_as(void *to, tg_dtype dtype, vec x, int64_t count) {
    if (dtype == TG_F32) {
        vec_store_part(to, x, count);
        return;
    }
    uint16_t halves[VEC_LANES];
    vec_store_as(halves, dtype, x);
    vec_copy_halves(to, halves, count);
}

#endif

#endif
