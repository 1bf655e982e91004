/*
 * A whole project step for a few rows of x, in one launch.
 *
 * SPLIT warps share a tile, and take turns along k in steps of STEP_K. Each streams its steps
 * through a ring of STAGES in shared memory, which it fills while earlier kernels still run. The
 * tile is the tensor cores' left factor, and up to ROWS rows of x the right, as ROUNDING says. The
 * norm's factor is applied to the products, so x is read once.
 */

#define ROUND_NONE 0
#define ROUND_BF16 1
#define ROUND_I16 2

constexpr int THREADS = WARPS * TGI_WARP;
constexpr bool STARTS_EARLY = IS_CONSTANT && !IS_GATHERED && __CUDA_ARCH__ >= 900;
constexpr bool HAS_TAIL = STEPS * SPLIT * STEP_K != K;

#if !BITS
constexpr int ROW_BYTES = K * sizeof(TYPE(WEIGHT));
constexpr int STEP_BYTES = STEP_K * sizeof(TYPE(WEIGHT));
constexpr int STAGE_STRIDE = STEP_BYTES + TGI_ROW_PADDING;
constexpr int STAGE_BYTES = TGI_TILE * STAGE_STRIDE;
constexpr int ROW_COPIES = STEP_BYTES / 16;
constexpr int LANE_COPIES = TGI_TILE * ROW_COPIES / TGI_WARP;

/* Where this lane's copies for step 0 come from. */
struct sources {
    const char *at[LANE_COPIES];
};

FUNCTION sources find_sources(const tgi_project_args &args, const warp_work &work, int64_t offset) {
    sources from;
    UNROLL
    for (int i = 0; i < LANE_COPIES; i++) {
        int row = (i * TGI_WARP + work.lane) / ROW_COPIES;
        from.at[i] = find_row(args, work, row) + offset + work.lane % ROW_COPIES * 16;
        from.at[i] += (int64_t)row * ROW_BYTES;
    }
    return from;
}
#endif

/* A warp's work, and its part in that. */
struct warp_share : warp_work {
    int split;
    char *ring;
};

/* `step` counts the warp's own. */
FUNCTION void start_own_step(const warp_share &work, const sources &from, int step, int stage) {
    step = step * SPLIT + work.split;
    char *to = work.ring + stage * STAGE_BYTES;
#if BITS
    start_step(work, from, step, !HAS_TAIL || step < ROW_SLABS, to);
#else
    const int within = work.lane % ROW_COPIES * 16;
    const bool is_wanted = !HAS_TAIL || step * STEP_BYTES + within < ROW_BYTES;
    UNROLL
    for (int i = 0; i < LANE_COPIES; i++)
        start_copy(to + (i * TGI_WARP + work.lane) / ROW_COPIES * STAGE_STRIDE + within,
                   from.at[i] + step * STEP_BYTES, is_wanted);
#endif
}

/* It holds PADDED_K values. For ROUND_I16, each group's sum and then each chunk's scale follow. */
FUNCTION char *staged_row(int row) {
    return shared_memory + X_OFFSET + row * X_STRIDE;
}

#if ROUNDING == ROUND_I16
constexpr int SUMS_AT = 2 * PADDED_K;
constexpr int SCALES_AT = SUMS_AT + PADDED_K / TGI_CHUNK * CHUNK_GROUPS * 4;

/*
 * One byte is too coarse for a chunk with an outlier, so a value is 256 times one signed byte plus
 * another. A step is [run of a chunk][chunk][which byte][quad], as `multiply_step` loads it.
 */
FUNCTION void stage_octet(char *row, int index, const octet &x) {
    constexpr float LIMIT = 127 * 256;
    const float peak = f32_from_bits(lanes_max<TGI_CHUNK / 8>(peak_bits(x)));
    const float inverse = peak > 1e-30F ? __fdividef(LIMIT, fminf(peak, 8e37F)) : 0;
    /* Adding 1.5 * 2^23 leaves an integer in the low bits, and 128 more rounds its high byte. */
    constexpr uint32_t ZERO = 0x4b400080;
    words<4> quads;
    uint32_t sum = -8 * ZERO;
    UNROLL
    for (int i = 0; i < 4; i++) {
        const uint32_t even = f32_bits(fma(x.at[2 * i], inverse, f32_from_bits(ZERO)));
        const uint32_t odd = f32_bits(fma(x.at[2 * i + 1], inverse, f32_from_bits(ZERO)));
        const uint32_t pairs = __byte_perm(even, odd, 0x4051) ^ 0x80800000;
        /* Of a run's two lanes, the first takes the high bytes and the second the low ones. */
        quads.at[i] =
            __byte_perm(pairs, __shfl_xor_sync(~0U, pairs, 1), index & 1 ? 0x3276 : 0x5410);
        sum += even + odd;
    }
    ((words<4> *)row)[(index & ~31) | (index & 6) << 2 | (index & 24) >> 2 | (index & 1)] = quads;
    sum = lanes_sum<2 * GROUP_RUNS>(sum);
    if (index % (2 * GROUP_RUNS) == 0)
        ((float *)(row + SUMS_AT))[index / (2 * GROUP_RUNS)] = (float)(int)sum;
    if (index % 8 == 0)
        ((float *)(row + SCALES_AT))[index / 8] = peak > 8e37F ? INFINITY : peak * (1 / LIMIT);
}
#elif ROUNDING == ROUND_BF16
FUNCTION void stage_octet(char *row, int index, const octet &x) {
    write_octet_bf16(row + 16 * index, x);
}
#else
FUNCTION void stage_octet(char *row, int index, const octet &x) {
    write_octet_f32(row + 32 * index, x);
}
#endif

/* How many warps stage each row of x. */
FUNCTION int row_warps(int rows) {
    return rows > 4 ? WARPS / 8 : rows > 2 ? WARPS / 4 : WARPS / rows;
}

/* `squares` gets each warp's sum of them. */
FUNCTION void stage_inputs(const tgi_project_args &args, int64_t first_row, int rows,
                           float *squares) {
    constexpr int OCTETS = PADDED_K / 8;
    constexpr int BATCH = ROWS == 1 && OCTETS < 4 * THREADS ? ceil_div(OCTETS, THREADS) : 4;
    const int team = row_warps(rows) * TGI_WARP;
    const int row = ROWS == 1 ? 0 : threadIdx.x / team;
    float sum = 0;
    for (int first = threadIdx.x - row * team; row < rows && first < OCTETS;
         first += BATCH * team) {
        octet x[BATCH] = {};
        UNROLL
        for (int i = 0; i < BATCH; i++)
            if (first + i * team < K / 8)
                x[i] = read_input(args, first_row + row, first + i * team, sum);
        UNROLL
        for (int i = 0; i < BATCH; i++)
            if (OCTETS % (BATCH * THREADS) == 0 || first + i * team < OCTETS)
                stage_octet(staged_row(row), first + i * team, x[i]);
    }
    if (HAS_NORM) {
        sum = lanes_sum<TGI_WARP>(sum);
        if (threadIdx.x % TGI_WARP == 0)
            squares[threadIdx.x / TGI_WARP] = sum;
    }
}

FUNCTION float row_factor(const tgi_project_args &args, const float *squares, int rows, int row) {
    const int warps = row_warps(rows);
    float sum = 0;
    UNROLL
    for (int i = 0; HAS_NORM && i < warps; i++)
        sum += squares[min(row, rows - 1) * warps + i];
    return norm_factor(args, sum);
}

#if ROUNDING == ROUND_BF16
struct sums {
    float at[2][4];
};

FUNCTION void multiply_step(const warp_work &work, const char *stage, int first_k, int rows,
                            sums &total) {
    const char *x = staged_row(min(work.lane % 8, rows - 1)) + 2 * first_k + work.lane / 8 * 16;
#if BITS
    tile_numbers numbers;
#endif
    UNROLL
    for (int unit = 0; unit < STEP_K / TGI_UNIT; unit++) {
        uint4 a[2];
#if BITS
        if (unit % 2 == 0)
            numbers = load_tile_numbers(work, stage, unit / 2);
        load_factors(work, stage, unit, numbers, a);
#else
        const char *own = stage + work.lane % 16 * STAGE_STRIDE + work.lane / 16 * 16 + 64 * unit;
        a[0] = load_matrices(own), a[1] = load_matrices(own + 32);
#endif
        const uint4 b = load_matrices(x + 64 * unit);
        multiply_bf16(total.at[0], a[0], b.x, b.y);
        multiply_bf16(total.at[1], a[1], b.z, b.w);
    }
}

FUNCTION float product_at(const warp_work &, const sums &total, int i) {
    return total.at[0][i] + total.at[1][i];
}

#else
/* Each lane has a quarter of k, for every row of x. */
struct sums {
    float at[ROWS][2];
};

#if ROUNDING == ROUND_I16
/*
 * Lane t takes chunk t of the step, so that only it has to decode that chunk's scales. Its codes
 * meet the two bytes of x in columns 2t and 2t + 1 of the right factor, and zeros in the others.
 */
FUNCTION void multiply_step(const warp_work &work, const char *stage, int first_k, int rows,
                            sums &total) {
    uint2 codes[2][2][4]; /* by unit and half */
    UNROLL
    for (int i = 0; i < 4; i++)
        load_unit(stage + i % 2 * SLAB_BYTES, work.g, 2 * work.t + i / 2, codes[i / 2][i % 2]);
    const chunk_numbers numbers[2] = {load_numbers(stage, work.g, work.t, 0),
                                      load_numbers(stage + SLAB_BYTES, work.g, work.t, 0)};
    const int chunk = first_k / TGI_CHUNK + work.t;
    uint4 b[2] = {};
    UNROLL
    for (int row = 0; row < ROWS; row++) {
        if (row >= rows)
            break;
        const char *x = staged_row(row);
        int dots[CHUNK_GROUPS][4] = {};
        UNROLL
        for (int run = 0; run < 4; run++) {
            uint4 &own = b[run % 2];
            if (work.g / 2 == work.t)
                own = ((const uint4 *)(x + 2 * first_k))[8 * run + work.g];
            const auto quad = [&](int half, int t) {
                return run % 2 ? codes[run / 2][half][t].y : codes[run / 2][half][t].x;
            };
            int *dot = dots[run / GROUP_RUNS];
            multiply_bytes(dot, {quad(0, 0), quad(1, 0), quad(0, 1), quad(1, 1)}, own.x, own.y);
            multiply_bytes(dot, {quad(0, 2), quad(1, 2), quad(0, 3), quad(1, 3)}, own.z, own.w);
        }
        const words<CHUNK_GROUPS> x_sums = ((const words<CHUNK_GROUPS> *)(x + SUMS_AT))[chunk];
        const float x_scale = ((const float *)(x + SCALES_AT))[chunk];
        UNROLL
        for (int half = 0; half < 2; half++) {
            float sum = -0.0F;
            UNROLL
            for (int i = 0; i < CHUNK_GROUPS; i++) {
                const group_numbers group = numbers[half].of[i];
                const int dot = dots[i][2 * half] * 256 + dots[i][2 * half + 1];
                sum =
                    fma((float)dot, group.scale, fma(f32_from_bits(x_sums.at[i]), group.bias, sum));
            }
            total.at[row][half] = fma(sum, x_scale, total.at[row][half]);
        }
    }
}

#else
FUNCTION octet read_weights(const warp_work &work, const char *stage, int half, int k) {
#if BITS
    octet w;
    decode_weights_at(SLAB, (const uint8_t *)stage + half * SLAB_BYTES, work.g, k, OCTET, w.at);
    return w;
#else
    return READ_OCTET(WEIGHT)((const TYPE(WEIGHT) *)(stage + (work.g + 8 * half) * STAGE_STRIDE) +
                              k);
#endif
}

FUNCTION void multiply_step(const warp_work &work, const char *stage, int first_k, int rows,
                            sums &total) {
#pragma unroll 2
    for (int unit = 0; unit < STEP_K / TGI_UNIT; unit++) {
        const int k = unit * TGI_UNIT + 8 * work.t;
        const octet w[2] = {read_weights(work, stage, 0, k), read_weights(work, stage, 1, k)};
        UNROLL
        for (int row = 0; row < ROWS; row++) {
            if (row >= rows)
                break;
            const octet x = read_octet_f32(staged_row(row) + 4 * (first_k + k));
            UNROLL
            for (int i = 0; i < 16; i++)
                total.at[row][i % 2] = fma(w[i % 2].at[i / 2], x.at[i / 2], total.at[row][i % 2]);
        }
    }
}
#endif

FUNCTION float product_at(const warp_work &work, const sums &total, int i) {
    float own = 0;
    UNROLL
    for (int row = i % 2; row < ROWS; row += 2) {
        const float sum = lanes_sum<4>(total.at[row][i / 2]);
        own = row / 2 == work.t ? sum : own;
    }
    return own;
}
#endif

/* Neighbouring blocks take the same weights, for different rows. */
constexpr bool HAS_ROW_BLOCKS = ROWS > 1 || IS_GATHERED;

FUNCTION warp_share find_share(const tgi_project_args &args) {
    const int warp = threadIdx.x / TGI_WARP;
    const int block = HAS_ROW_BLOCKS ? blockIdx.x / args.row_blocks : blockIdx.x;
    return {find_work(args, block * (WARPS / SPLIT) + warp / SPLIT), warp % SPLIT,
            shared_memory + warp * STAGES * STAGE_BYTES};
}

/* Whether this lane finishes element `i` of its share of the tile, and where that lies. */
FUNCTION bool find_output(const tgi_project_args &args, const warp_share &work, int rows, int i,
                          int &row, int &column) {
    const tgi_projection_args &projection = args.projections[work.projection];
    row = 2 * work.t + i % 2;
    column = work.column + work.g + i / 2 * 8;
    return (ROWS > 1 || i % 2 == 0) && !work.split && work.is_live && row < rows &&
           column < projection.n && (i < 2 || projection.product_count == 1);
}

/* Leaves the sums of a tile's warps with the first of them. The rings are free by now. */
FUNCTION void gather_splits(const warp_share &work, float products[4]) {
    ((float4 *)work.ring)[work.lane] =
        make_float4(products[0], products[1], products[2], products[3]);
    __syncthreads();
    UNROLL
    for (int i = 1; i < SPLIT && !work.split; i++) {
        const float4 other = ((const float4 *)(work.ring + i * STAGES * STAGE_BYTES))[work.lane];
        products[0] += other.x, products[1] += other.y;
        products[2] += other.z, products[3] += other.w;
    }
}

/*
 * Starts on the weights. While earlier kernels run, their loads would wait behind a burst of ours,
 * so the stages then come one at a time.
 */
FUNCTION void fill_ring(const tgi_project_args &args, const warp_share &work, const sources &from) {
    for (int at = threadIdx.x * 32; HAS_NORM && at < K; at += THREADS * 32)
        prefetch((const float *)args.norm + at);
    UNROLL
    for (int stage = 0; stage < STAGES; stage++) {
        if (STARTS_EARLY)
            await_copy_groups<0>();
        start_own_step(work, from, stage, stage);
        close_copy_group();
    }
}

FUNCTION void multiply_tile(const warp_share &work, const sources &from, int rows,
                            float products[4]) {
    sums total = {};
    for (int first = 0; first < STEPS; first += STAGES) {
#pragma unroll(ROUNDING == ROUND_NONE ? 1 : STAGES)
        for (int stage = 0; stage < STAGES; stage++) {
            const int step = first + stage;
            if (STEPS % STAGES && step >= STEPS)
                break;
            await_copy_groups<STAGES - 1>();
            __syncwarp();
            multiply_step(work, work.ring + stage * STAGE_BYTES,
                          (step * SPLIT + work.split) * STEP_K, rows, total);
            __syncwarp();
            if (step + STAGES < STEPS)
                start_own_step(work, from, step + STAGES, stage);
            close_copy_group();
        }
    }
    UNROLL
    for (int i = 0; i < 4; i++)
        products[i] = product_at(work, total, i);
}

ENTRY(gemv, tgi_project_args, THREADS, ROWS == 1 ? 2 : 1) {
    float *squares = (float *)(shared_memory + SQUARES_OFFSET);
    const warp_share work = find_share(args);
    const int64_t first_row =
        HAS_ROW_BLOCKS ? (int64_t)(blockIdx.x % args.row_blocks) * args.block_rows : 0;
    const int rows = ROWS == 1 ? 1 : (int)min((int64_t)args.block_rows, args.rows - first_row);

    /* Codes mostly fit the ring, so the next kernel's loads are held back until they are in. */
    constexpr bool HOLDS_BACK = BITS && STARTS_EARLY;
    if (!HOLDS_BACK)
        start_next_kernel();
    if (!STARTS_EARLY)
        await_inputs();
    int64_t expert = 0;
    if (IS_GATHERED) {
        expert = checked_index(POINTER(const int64_t, indices)[first_row], args.experts,
                               POINTER(tgi_fault, fault), args.step);
        if (expert < 0)
            return;
    }
    const sources from = find_sources(args, work, expert * args.expert_size);
    fill_ring(args, work, from);
    if (HOLDS_BACK) {
        await_copy_groups<0>();
        start_next_kernel();
    }
    await_inputs();

    int row, column;
    extra_values extras[4];
    UNROLL
    for (int i = 0; i < 4; i++)
        if (find_output(args, work, rows, i, row, column))
            extras[i] = load_extras(args, work.projection, first_row + row, column);
    stage_inputs(args, IS_GATHERED ? (int)first_row / args.x_sharers : first_row, rows, squares);
    __syncthreads();
    float factors[2] = {};
    UNROLL
    for (int i = 0; i < (ROWS == 1 ? 1 : 2) && !work.split; i++)
        factors[i] = row_factor(args, squares, rows, 2 * work.t + i);

    float products[4];
    multiply_tile(work, from, rows, products);
    if (SPLIT > 1)
        gather_splits(work, products);
    UNROLL
    for (int i = 0; i < 4; i++)
        if (find_output(args, work, rows, i, row, column))
            finish(args, work.projection, first_row + row, column, products[i] * factors[i % 2],
                   products[i % 2 + 2] * factors[i % 2], extras[i]);
}
