/* What the tuned kernels use of sm_80: shuffles, asynchronous copies and tensor cores. */

#define UNROLL _Pragma("unroll")

extern __shared__ __align__(1024) char shared_memory[];

__device__ constexpr int ceil_div(int a, int b) {
    return (a + b - 1) / b;
}

/* These two combine each aligned run of `LANES` lanes. */
template <int LANES, typename T> FUNCTION T lanes_sum(T value) {
    UNROLL
    for (int distance = 1; distance < LANES; distance *= 2)
        value += __shfl_xor_sync(~0U, value, distance);
    return value;
}

template <int LANES, typename T> FUNCTION T lanes_max(T value) {
    UNROLL
    for (int distance = 1; distance < LANES; distance *= 2)
        value = max(value, __shfl_xor_sync(~0U, value, distance));
    return value;
}

FUNCTION uint32_t shared_address(const void *pointer) {
    return (uint32_t)__cvta_generic_to_shared(pointer);
}

FUNCTION void prefetch(const void *address) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

/* Starts to copy 16 bytes to shared memory. Unless `is_wanted`, it writes zeros and reads nothing.
 */
FUNCTION void start_copy(void *to, const void *from, bool is_wanted) {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
                 "l"(from), "r"(is_wanted ? 16 : 0)
                 : "memory");
}

/* The same for one float. */
FUNCTION void start_float_copy(float *to, const float *from, bool is_wanted) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(shared_address(to)),
                 "l"(from), "r"(is_wanted ? 4 : 0)
                 : "memory");
}

FUNCTION void close_copy_group() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

template <int LEFT> FUNCTION void await_copy_groups() {
    asm volatile("cp.async.wait_group %0;" ::"n"(LEFT) : "memory");
}

/* Four matrices of 8 rows of 16 bytes. Lane `i` points at row `i % 8` of matrix `i / 8`. */
FUNCTION uint4 load_matrices(const void *row) {
    uint4 m;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                 : "r"(shared_address(row))
                 : "memory");
    return m;
}

FUNCTION uint4 load_transposed_matrices(const void *row) {
    uint4 m;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                 : "r"(shared_address(row))
                 : "memory");
    return m;
}

/*
 * c [16, 8] += a [16, k] x b [k, 8]. Lane `4 * g + t` holds c's columns 2t and 2t + 1, of row g and
 * then of row g + 8.
 */
#define MULTIPLY(shape_and_types, constraint)                                                      \
    asm("mma.sync.aligned." shape_and_types                                                        \
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                         \
        : constraint(c[0]), constraint(c[1]), constraint(c[2]), constraint(c[3])                   \
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1))

FUNCTION void multiply_f16(float c[4], uint4 a, uint32_t b0, uint32_t b1) {
    MULTIPLY("m16n8k16.row.col.f32.f16.f16.f32", "+f");
}

FUNCTION void multiply_bf16(float c[4], uint4 a, uint32_t b0, uint32_t b1) {
    MULTIPLY("m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
}

/* `a` is unsigned and `b` signed. */
FUNCTION void multiply_bytes(int c[4], uint4 a, uint32_t b0, uint32_t b1) {
    MULTIPLY("m16n8k32.row.col.s32.u8.s8.s32", "+r");
}

FUNCTION uint32_t pack_f16(float low, float high) {
    uint32_t pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

FUNCTION uint32_t pack_bf16(float low, float high) {
    uint32_t pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

/* Eight values in a row. In memory they are aligned to 16 bytes. */
struct octet {
    float at[8];
};

FUNCTION octet read_octet_f32(const void *from) {
    const float4 a = ((const float4 *)from)[0], b = ((const float4 *)from)[1];
    return {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
}

FUNCTION void write_octet_f32(void *to, const octet &v) {
    ((float4 *)to)[0] = make_float4(v.at[0], v.at[1], v.at[2], v.at[3]);
    ((float4 *)to)[1] = make_float4(v.at[4], v.at[5], v.at[6], v.at[7]);
}

#define DEFINE_OCTETS(dtype)                                                                       \
    FUNCTION octet read_octet_##dtype(const void *from) {                                          \
        const uint4 w = *(const uint4 *)from;                                                      \
        return {{load_##dtype(w.x), load_##dtype(w.x >> 16), load_##dtype(w.y),                    \
                 load_##dtype(w.y >> 16), load_##dtype(w.z), load_##dtype(w.z >> 16),              \
                 load_##dtype(w.w), load_##dtype(w.w >> 16)}};                                     \
    }                                                                                              \
    FUNCTION void write_octet_##dtype(void *to, const octet &v) {                                  \
        *(uint4 *)to = make_uint4(pack_##dtype(v.at[0], v.at[1]), pack_##dtype(v.at[2], v.at[3]),  \
                                  pack_##dtype(v.at[4], v.at[5]), pack_##dtype(v.at[6], v.at[7])); \
    }
DEFINE_OCTETS(f16)
DEFINE_OCTETS(bf16)

#define READ_OCTET(dtype) JOIN(read_octet_, dtype)
#define WRITE_OCTET(dtype) JOIN(write_octet_, dtype)
