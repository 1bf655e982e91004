/* The dialect of gpu.h in the Metal Shading Language 3.2. */
#include <metal_stdlib>

#pragma METAL fp contract(off)

/* Not the whole namespace, which has names that kernels use, such as `matrix`. */
using metal::ceil;
using metal::copysign;
using metal::fabs;
using metal::floor;
using metal::fma;
using metal::fmax;
using metal::fmin;
using metal::fmod;
using metal::isinf;
using metal::isnan;
using metal::rint;
using metal::precise::atan2;
using metal::precise::cos;
using metal::precise::exp;
using metal::precise::log;
using metal::precise::pow;
using metal::precise::sin;
using metal::precise::sqrt;
using metal::precise::tan;
using metal::precise::tanh;

#define HAS_F64 0
#define FUNCTION static inline __attribute__((always_inline))
#define GLOBAL device
#define LOCAL threadgroup
#define PRIVATE thread
#define ARGS constant
#define SHARED threadgroup
#define POINTER(type, field) (reinterpret_cast<device type *>(args.field))
#define GROUP_INDEX ((int64_t)group_in_grid)
#define THREAD_INDEX ((int)thread_in_group)
#define BARRIER()                                                                                  \
    metal::threadgroup_barrier(metal::mem_flags::mem_device | metal::mem_flags::mem_threadgroup)
#define CLAIM(flag)                                                                                \
    (metal::atomic_exchange_explicit(reinterpret_cast<device metal::atomic_int *>(flag), 1,        \
                                     metal::memory_order_relaxed) == 0)

/* The limit makes the compiler leave registers for a whole group. */
#define KERNEL(name, type)                                                                         \
    [[max_total_threads_per_threadgroup(TGI_GROUP_SIZE)]] kernel void name(                        \
        constant type &args [[buffer(0)]], uint group_in_grid [[threadgroup_position_in_grid]],    \
        uint thread_in_group [[thread_position_in_threadgroup]])

FUNCTION uint32_t f32_bits(float value) {
    return as_type<uint32_t>(value);
}

FUNCTION float f32_from_bits(uint32_t bits) {
    return as_type<float>(bits);
}

FUNCTION float f16_to_f32(uint16_t bits) {
    return float(as_type<half>(bits));
}

FUNCTION uint16_t f32_to_f16(float value) {
    return as_type<uint16_t>(half(value));
}

/* Metal lacks the four functions that follow. */

/* The quotient makes up for the rounding of the sum. */
FUNCTION float log1p(float x) {
    const float sum = 1 + x;
    return sum == 1 || x == INFINITY ? x : log(sum) * (x / (sum - 1));
}

/* Taylor's series, where the subtraction would cancel. */
FUNCTION float expm1(float x) {
    if (!(fabs(x) < 1))
        return exp(x) - 1;
    float series = 1;
#pragma unroll
    for (int n = 11; n > 1; n--)
        series = fma(series, x * (1 / (float)n), 1.0F);
    return x * series;
}

/* The polynomial in q is a least-squares fit to (1 + 2a) exp(a^2) erfc(a), for a up to 10.5. */
FUNCTION float erfc(float x) {
    const float a = fabs(x) > 10.5F ? 10.5F : fabs(x), q = (a - 2) / (a + 2);
    float fit = -0.000405091822F;
    fit = fma(fit, q, -0.00123300584F);
    fit = fma(fit, q, 0.00132105992F);
    fit = fma(fit, q, 0.00863628919F);
    fit = fma(fit, q, -0.00806372906F);
    fit = fma(fit, q, -0.0542061695F);
    fit = fma(fit, q, 0.164056081F);
    fit = fma(fit, q, -0.166031204F);
    fit = fma(fit, q, -0.0927640206F);
    fit = fma(fit, q, 1.27697839F);
    const float square = a * a, lost = fma(a, a, -square);
    const float tail = fma(fit, -lost, fit) / fma(a, 2.0F, 1.0F) * exp(-square);
    return x < 0 ? 2 - tail : tail;
}

/* Taylor's series again, which starts at 2 / sqrt(pi). */
FUNCTION float erf(float x) {
    if (!(fabs(x) < 1))
        return copysign(1 - erfc(fabs(x)), x);
    float series = 1;
#pragma unroll
    for (int n = 10; n > 0; n--)
        series = fma(series, x * x * ((float)(1 - 2 * n) / (float)(n * (2 * n + 1))), 1.0F);
    return x * (1.12837917F * series);
}
