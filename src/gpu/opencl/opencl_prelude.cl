/* The dialect of gpu.h in OpenCL C 1.2. The driver defines HAS_F64. */
#pragma OPENCL FP_CONTRACT OFF
#if HAS_F64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

typedef char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long int64_t;
typedef uchar uint8_t;
typedef ushort uint16_t;
typedef uint uint32_t;
typedef ulong uint64_t;

#define FUNCTION static inline __attribute__((always_inline))
#define GLOBAL __global
#define LOCAL __local
#define PRIVATE __private
#define ARGS __private
#define SHARED __local
#define GROUP_INDEX ((int64_t)get_group_id(0))
#define THREAD_INDEX ((int)get_local_id(0))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define CLAIM(flag) (atomic_cmpxchg(flag, 0, 1) == 0)

/*
 * OpenCL 1.2 cannot pass a pointer in a struct. So the address at place n of the struct holds an
 * offset, into the buffer that is passed as `buffer<n>`.
 */
/* clang-format off */
#define EACH_BUFFER(X) \
    X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12) X(13) X(14) X(15)
/* clang-format on */
#define AS_PARAMETER(n) , GLOBAL char *buffer##n
#define AS_CHOICE(n) place == n ? buffer##n:
#define AS_ARGUMENT(n) , buffer##n

FUNCTION GLOBAL char *buffer_at(int64_t place EACH_BUFFER(AS_PARAMETER)) {
    return EACH_BUFFER(AS_CHOICE) buffer0;
}

#define KERNEL(name, type)                                                                         \
    __kernel __attribute__((reqd_work_group_size(TGI_GROUP_SIZE, 1, 1))) void name(                \
        const type args EACH_BUFFER(AS_PARAMETER))
#define POINTER(type, field)                                                                       \
    ((GLOBAL type *)(buffer_at(&args.field - (const uint64_t *)&args EACH_BUFFER(AS_ARGUMENT)) +   \
                     (int64_t)args.field))

#define f32_bits(value) as_uint((float)(value))
#define f32_from_bits(bits) as_float((uint32_t)(bits))

FUNCTION float f16_to_f32(uint16_t bits) {
    return vload_half(0, (const half *)&bits);
}

FUNCTION uint16_t f32_to_f16(float value) {
    uint16_t bits = 0;
    vstore_half_rte(value, 0, (half *)&bits);
    return bits;
}
