/* The shared kernels' dialect in CUDA. NVRTC has no standard headers, and we need none. */
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned int uint32_t;
typedef unsigned long long uint64_t;

#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fc00000)
#define HAS_F64 1
#define FUNCTION static __device__ __forceinline__
#define GLOBAL
#define LOCAL
#define PRIVATE
#define ARGS
#define SHARED __shared__
#define POINTER(type, field) ((type *)args.field)
#define GROUP_INDEX ((int64_t)blockIdx.x)
#define THREAD_INDEX ((int)threadIdx.x)
#define BARRIER() __syncthreads()
#define CLAIM(flag) (atomicCAS(flag, 0, 1) == 0)

/*
 * Kernels overlap: each lets the next one start at once, which then may read only constants until
 * it has awaited its inputs. Every block must await them, since later kernels rely on that too.
 */
FUNCTION void start_next_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

FUNCTION void await_inputs() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

#if __CUDA_ARCH__ >= 700
#define GRID_CONSTANT __grid_constant__
#else
#define GRID_CONSTANT
#endif

/* The threads of a block follow, and optionally how many blocks a multiprocessor must hold. */
#define ENTRY(name, type, ...)                                                                     \
    extern "C" __global__ void __launch_bounds__(__VA_ARGS__) name(const GRID_CONSTANT type args)

#define KERNEL(name, type) KERNEL_EXPANDED(name, type)
#define KERNEL_EXPANDED(name, type)                                                                \
    FUNCTION void name##_body(const type &args);                                                   \
    ENTRY(name, type, TGI_GROUP_SIZE) {                                                            \
        start_next_kernel();                                                                       \
        await_inputs();                                                                            \
        name##_body(args);                                                                         \
    }                                                                                              \
    FUNCTION void name##_body(const type &args)

FUNCTION uint32_t f32_bits(float value) {
    return __float_as_uint(value);
}

FUNCTION float f32_from_bits(uint32_t bits) {
    return __uint_as_float(bits);
}

FUNCTION float f16_to_f32(uint16_t bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

FUNCTION uint16_t f32_to_f16(float value) {
    uint16_t bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}
