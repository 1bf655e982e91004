/* What `gemm` uses of sm_90a: the tensor copy engine, warpgroup products and clusters. */

/* A barrier is 8 bytes of shared memory, at the address given. */
FUNCTION void make_barrier(uint32_t barrier, int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals)
                 : "memory");
}

/* Shows new barriers to the copy engine. */
FUNCTION void publish_barriers() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

FUNCTION void arrive(uint32_t barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

FUNCTION void await_phase(uint32_t barrier, int parity) {
    asm volatile("{ .reg .pred done;\n"
                 "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
                 "@!done bra again; }" ::"r"(barrier),
                 "r"(parity)
                 : "memory");
}

/* Copies a box of a matrix, with zeros past its edges, and is the barrier's one arrival. */
FUNCTION void start_box(uint32_t to, const void *map, int column, int row, int size,
                        uint32_t barrier) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(size)
                 : "memory");
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3}], [%4];" ::"r"(to),
                 "l"(map), "r"(column), "r"(row), "r"(barrier)
                 : "memory");
}

FUNCTION void prefetch_map(const void *map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory");
}

FUNCTION void open_product_group() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

FUNCTION void close_product_group() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int LEFT> FUNCTION void await_product_groups() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(LEFT) : "memory");
}

/* Keeps the compiler from moving a use of `value` across a fence or a wait. */
FUNCTION void pin(float &value) {
    asm volatile("" : "+f"(value)::"memory");
}

FUNCTION void pin(uint4 &value) {
    asm volatile("" : "+r"(value.x), "+r"(value.y), "+r"(value.z), "+r"(value.w)::"memory");
}

/* clang-format off */
#define SUMS_4(i) "+f"(c[i]), "+f"(c[i + 1]), "+f"(c[i + 2]), "+f"(c[i + 3])
#define SUMS_8(i) SUMS_4(i), SUMS_4(i + 4)
#define SUMS_16(i) SUMS_8(i), SUMS_8(i + 8)
#define SUMS_32(i) SUMS_16(i), SUMS_16(i + 16)
#define NAMES_8 "%0, %1, %2, %3, %4, %5, %6, %7"
#define NAMES_TEN(d) ", %" #d "0, %" #d "1, %" #d "2, %" #d "3, %" #d "4, %" #d "5, %" #d "6, %" #d "7, %" #d "8, %" #d "9"
#define NAMES_30 NAMES_8 ", %8, %9" NAMES_TEN(1) NAMES_TEN(2)
#define START_PRODUCT(n, names, factors, ...)                                                      \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32.bf16.bf16 {" names "}, " factors  \
                 ", 1, 1, 1, 0;"                                                                   \
                 : __VA_ARGS__ : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(described))
/* clang-format on */

/*
 * For four warps, each laid out as in `multiply_bf16`: c [64, N] += a [64, 16] x b [16, N]. The
 * columns of b start at 16 times `b`, in swizzled lines of 128 bytes as `start_box` leaves them.
 */
template <int N> FUNCTION void start_product(float c[N / 2], uint4 a, uint32_t b) {
    constexpr uint64_t SWIZZLED = 1ULL << 62 | 64ULL << 32;
    const uint64_t described = SWIZZLED | b;
    if constexpr (N == 16)
        START_PRODUCT(16, NAMES_8, "{%8, %9, %10, %11}, %12", SUMS_8(0));
    else if constexpr (N == 64)
        START_PRODUCT(64, NAMES_30 ", %30, %31", "{%32, %33, %34, %35}, %36", SUMS_32(0));
    else
        START_PRODUCT(128, NAMES_30 NAMES_TEN(3) NAMES_TEN(4) NAMES_TEN(5) ", %60, %61, %62, %63",
                      "{%64, %65, %66, %67}, %68", SUMS_32(0), SUMS_32(32));
}

FUNCTION void await_cluster() {
    asm volatile("barrier.cluster.arrive.aligned;\nbarrier.cluster.wait.aligned;" ::: "memory");
}

/* From the shared memory of the cluster's block number `rank`. */
FUNCTION float2 load_from_block(uint32_t address, int rank) {
    float2 value;
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
    asm volatile("ld.shared::cluster.v2.f32 {%0, %1}, [%2];"
                 : "=f"(value.x), "=f"(value.y)
                 : "r"(address));
    return value;
}
