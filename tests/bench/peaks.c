#include "peaks.h"

#include <stdint.h>
#include <string.h>

/* Enough independent sums to hide the latency, and few enough for sixteen registers. */
enum { SUMS = 12, STEPS = 100000 };

/* One stream of addresses does not keep a core's prefetchers busy. */
enum { STREAMS = 4 };

#ifdef __aarch64__
#define REGISTER "+w"
#else
#define REGISTER "+v"
#endif

/* The empty statements keep the compiler from merging or dropping any of the work. */
#define REPEAT(type, next)                                                                         \
    type sums[SUMS] = {0}, a = {0}, b = {0};                                                       \
    for (int step = 0; step < STEPS; step++) {                                                     \
        _Pragma("GCC unroll 12") for (int i = 0; i < SUMS; i++) {                                  \
            __asm__ volatile("" : REGISTER(a), REGISTER(b));                                       \
            const type sum = sums[i];                                                              \
            sums[i] = next;                                                                        \
            __asm__ volatile("" : REGISTER(sums[i]));                                              \
        }                                                                                          \
    }

#define READ(type)                                                                                 \
    const size_t length = size / STREAMS;                                                          \
    for (size_t at = 0; at < length; at += sizeof(type)) {                                         \
        _Pragma("GCC unroll 4") for (int stream = 0; stream < STREAMS; stream++) {                 \
            (void)*(const volatile type *)(memory + stream * length + at);                         \
        }                                                                                          \
    }

static peak peak_of(void (*run)(void), int products) {
    return (peak){run, 2.0 * products * SUMS * STEPS};
}

typedef float four_floats __attribute__((vector_size(16)));

static void portable_f32(void) {
    REPEAT(four_floats, sum + a * b)
}

static void portable_read(const char *memory, size_t size) {
    READ(four_floats)
}

#ifdef __x86_64__
#include <immintrin.h>

#define AVX2 __attribute__((target("avx2,fma")))
#define AVX512 __attribute__((target("avx512f,avx512vnni,avx512bf16")))

/* Typed as the instruction wants it, or gcc copies each sum on every step. */
typedef int32_t sixteen_ints __attribute__((vector_size(64)));

AVX2 static void avx2_f32(void){REPEAT(__m256, _mm256_fmadd_ps(a, b, sum))}

/* Sums of 16 bits, which a kernel must widen now and then: none can be faster. */
AVX2 static void avx2_int8(void){REPEAT(__m256i, _mm256_add_epi16(sum, _mm256_maddubs_epi16(a, b)))}

AVX2 static void avx2_read(const char *memory, size_t size){READ(__m256)}

AVX512 static void avx512_f32(void){REPEAT(__m512, _mm512_fmadd_ps(a, b, sum))}

AVX512
    static void avx512_bf16(void){REPEAT(__m512, _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b))}

AVX512 static void avx512_int8(void){
    REPEAT(sixteen_ints, (sixteen_ints)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)a, (__m512i)b))}

AVX512 static void avx512_read(const char *memory, size_t size) {
    READ(__m512)
}
#endif

#ifdef __aarch64__
#include <arm_neon.h>

static void neon_f32(void) {
    REPEAT(float32x4_t, vfmaq_f32(sum, a, b))
}

static inline int32x4_t signed_dot(int32x4_t sum, int32x4_t a, int32x4_t b) {
    __asm__(".arch armv8.2-a+dotprod\nsdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(a), "w"(b));
    return sum;
}

static void neon_int8(void){REPEAT(int32x4_t, signed_dot(sum, a, b))}
#endif

tier_peaks peaks_for(const char *description) {
#ifdef __x86_64__
    if (strstr(description, "avx512")) {
        const peak f32 = peak_of(avx512_f32, 16);
        const peak bf16 = __builtin_cpu_supports("avx512bf16") ? peak_of(avx512_bf16, 32) : f32;
        return (tier_peaks){f32, bf16, peak_of(avx512_int8, 64), avx512_read};
    }
    if (strstr(description, "avx2")) {
        const peak f32 = peak_of(avx2_f32, 8);
        return (tier_peaks){f32, f32, peak_of(avx2_int8, 32), avx2_read};
    }
#endif
#ifdef __aarch64__
    if (strstr(description, "neon")) {
        const peak f32 = peak_of(neon_f32, 4);
        return (tier_peaks){f32, f32, peak_of(neon_int8, 16), portable_read};
    }
#endif
    (void)description;
    const peak f32 = peak_of(portable_f32, 4);
    return (tier_peaks){f32, f32, f32, portable_read};
}
