/*
 * A whole project step for a few rows of x, in one launch, from the weights as they are stored.
 *
 * A tile is 16 rows of weights: 16 columns of one product, or the same 8 of two. SPLIT warps share
 * a tile, and take turns along k in steps of STEP_K. Each streams its steps through a ring of
 * STAGES in shared memory, which it fills while earlier kernels still run. The tile is the tensor
 * cores' left factor, and up to ROWS rows of x the right, as ROUNDING says. The norm's factor is
 * applied to the products, so x is read once.
 */

#define ROUND_NONE 0
#define ROUND_BF16 1
#define ROUND_I16 2

constexpr int THREADS = WARPS * TGI_WARP;
constexpr int WEIGHT_BITS = BITS ? BITS : 8 * sizeof(TYPE(WEIGHT));
constexpr int ROW_BYTES = K / 8 * WEIGHT_BITS;
constexpr int STEP_BYTES = STEP_K / 8 * WEIGHT_BITS;
constexpr int STAGE_STRIDE = STEP_BYTES + TGI_ROW_PADDING;
constexpr int STAGE_BYTES = TGI_TILE * STAGE_STRIDE;
constexpr int COPY_BYTES = ROW_BYTES % 16 == 0 ? 16 : ROW_BYTES % 8 == 0 ? 8 : 4;
constexpr bool STARTS_EARLY = IS_CONSTANT && __CUDA_ARCH__ >= 900;
constexpr bool HAS_TAIL = STEPS * SPLIT * STEP_K != K;
constexpr int STEP_GROUPS = BITS ? STEP_K / GROUP : 0;
constexpr int WARP_GROUPS = STEPS * STEP_GROUPS;

/* A group's scales and biases, for rows g and g + 8. */
struct __align__(4 * sizeof(TYPE(WEIGHT))) group_pair {
    TYPE(WEIGHT) scale[2], bias[2];
};

struct warp_work {
    int lane, g, t;
    int projection, split;
    int column; /* the tile's first */
    bool is_live;
    char *ring;
    group_pair *groups; /* [WARP_GROUPS][8] */
};

/* Rows past a weight's end repeat its last. */
FUNCTION const char *weight_row(const tgi_project_args &args, const warp_work &work, int row,
                                int part, int64_t bytes) {
    const tgi_projection_args &projection = args.projections[work.projection];
    const bool is_paired = projection.product_count == 2;
    const int column = min(work.column + (is_paired ? row % 8 : row), projection.n - 1);
    return (const char *)projection.parts[is_paired ? row / 8 : 0][part] + column * bytes;
}

constexpr int ROW_COPIES = STEP_BYTES / COPY_BYTES;
constexpr int LANE_COPIES = TGI_TILE * ROW_COPIES / TGI_WARP;

/* Where this lane's copies for step 0 come from. */
struct sources {
    const char *at[LANE_COPIES];
};

FUNCTION sources find_sources(const tgi_project_args &args, const warp_work &work) {
    sources from;
    UNROLL
    for (int i = 0; i < LANE_COPIES; i++) {
        const int copy = i * TGI_WARP + work.lane;
        from.at[i] = weight_row(args, work, copy / ROW_COPIES, 0, ROW_BYTES) +
                     work.split * STEP_BYTES + copy % ROW_COPIES * COPY_BYTES;
    }
    return from;
}

FUNCTION void start_step(const warp_work &work, const sources &from, int step, int stage) {
    UNROLL
    for (int i = 0; i < LANE_COPIES; i++) {
        const int copy = i * TGI_WARP + work.lane;
        const int within = copy % ROW_COPIES * COPY_BYTES;
        const bool is_wanted =
            !HAS_TAIL || (step * SPLIT + work.split) * STEP_BYTES + within < ROW_BYTES;
        char *to = work.ring + stage * STAGE_BYTES + copy / ROW_COPIES * STAGE_STRIDE + within;
        start_copy<COPY_BYTES>(to, from.at[i] + step * SPLIT * STEP_BYTES, is_wanted);
    }
}

/* Each lane loads every fourth of the warp's groups, for rows g and g + 8, a batch at a time. */
constexpr int LANE_GROUPS = ceil_div(WARP_GROUPS, 4);
constexpr int GROUP_BATCH = LANE_GROUPS < 1 ? 1 : LANE_GROUPS < 4 ? LANE_GROUPS : 4;

struct group_batch {
    group_pair at[GROUP_BATCH];
};

FUNCTION group_batch load_groups(const tgi_project_args &args, const warp_work &work, int first) {
    group_batch batch = {};
#if BITS
    constexpr int64_t BYTES = K / GROUP * sizeof(TYPE(WEIGHT));
    const TYPE(WEIGHT) * rows[4];
    UNROLL
    for (int i = 0; i < 4; i++)
        rows[i] =
            (const TYPE(WEIGHT) *)weight_row(args, work, work.g + i % 2 * 8, 1 + i / 2, BYTES);
    UNROLL
    for (int i = 0; i < GROUP_BATCH; i++) {
        const int own = 4 * (first + i) + work.t;
        const int group =
            (own / STEP_GROUPS * SPLIT + work.split) * STEP_GROUPS + own % STEP_GROUPS;
        if (group < K / GROUP)
            batch.at[i] = {{rows[0][group], rows[1][group]}, {rows[2][group], rows[3][group]}};
    }
#endif
    return batch;
}

FUNCTION void store_groups(const warp_work &work, int first, const group_batch &batch) {
    UNROLL
    for (int i = 0; i < GROUP_BATCH; i++)
        if (4 * (first + i) + work.t < WARP_GROUPS)
            work.groups[(4 * (first + i) + work.t) * 8 + work.g] = batch.at[i];
}

/* A staged row of x holds PADDED_K values, and then for ROUND_I16 a scale and a sum for each group.
 */
FUNCTION char *staged_row(int row) {
    return shared_memory + X_OFFSET + row * X_STRIDE;
}

#if ROUNDING == ROUND_I16
/* Eight bytes of x, in the order in which `load_codes` finds the codes. */
FUNCTION void stage_bytes(char *plane, int index, uint32_t low, uint32_t high) {
    if (BITS == 8) {
        uint32_t *words = (uint32_t *)plane + index % 2 * 4 + index / 2;
        words[0] = low, words[2] = high;
    } else if (BITS == 4) {
        ((uint2 *)plane)[index] = {__byte_perm(low, high, 0x6420), __byte_perm(low, high, 0x7531)};
    } else {
        ((uint2 *)plane)[index] = {low, high};
    }
}

/*
 * One byte is too coarse for a group with an outlier, so a value is 256 times one signed byte plus
 * another. Each 32 values are a plane of the first bytes and then a plane of the second.
 */
FUNCTION void stage_octet(char *row, int index, const octet &x) {
    constexpr float LIMIT = 127 * 256;
    const float peak = f32_from_bits(lanes_max<GROUP / 8>(peak_bits(x)));
    const float inverse = peak > 1e-30F ? __fdividef(LIMIT, fminf(peak, 8e37F)) : 0;
    /* Adding 1.5 * 2^23 leaves an integer in the low bits, and 128 more rounds its high byte. */
    constexpr uint32_t ZERO = 0x4b400080;
    uint32_t pairs[4];
    uint32_t sum = -8 * ZERO;
    UNROLL
    for (int i = 0; i < 4; i++) {
        const uint32_t even = f32_bits(fma(x.at[2 * i], inverse, f32_from_bits(ZERO)));
        const uint32_t odd = f32_bits(fma(x.at[2 * i + 1], inverse, f32_from_bits(ZERO)));
        pairs[i] = __byte_perm(even, odd, 0x4051) ^ 0x80800000;
        sum += even + odd;
    }
    sum = lanes_sum<GROUP / 8>(sum);
    UNROLL
    for (int plane = 0; plane < 2; plane++) {
        const uint32_t halves = plane ? 0x7632 : 0x5410;
        stage_bytes(row + index / 4 * 64 + plane * 32, index % 4,
                    __byte_perm(pairs[0], pairs[1], halves),
                    __byte_perm(pairs[2], pairs[3], halves));
    }
    const float scale = peak > 8e37F ? INFINITY : peak * (1 / LIMIT);
    if (index % (GROUP / 8) == 0)
        ((float2 *)(row + 2 * PADDED_K))[index / (GROUP / 8)] = {scale, (float)(int)sum};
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

/* For `load_matrices`: 32 bytes of each of the tile's rows, as a left factor. */
FUNCTION const char *matrix_rows(const warp_work &work, const char *stage) {
    return stage + work.lane % 16 * STAGE_STRIDE + work.lane / 16 * 16;
}

#if ROUNDING == ROUND_I16
struct sums {
    float at[4];
};

/* Four codes, one in each byte. */
FUNCTION uint32_t spread_codes(uint32_t codes) {
    constexpr uint32_t TWO = (1U << 2 * BITS) - 1, ONE = ((1U << BITS) - 1) * 0x10001U;
    codes = (codes & TWO) | (codes << (16 - 2 * BITS) & TWO << 16);
    return (codes & ONE) | (codes << (8 - BITS) & ONE << 8);
}

/* The eight codes after `skipped` bits. A stage's padding makes the second word safe to read. */
FUNCTION uint2 spread_octet(const uint32_t *words, int skipped) {
    const uint32_t second = BITS == 2 ? 0 : words[1];
    const uint32_t low = __funnelshift_r(words[0], second, skipped);
    const uint32_t high =
        BITS <= 4 ? low >> 4 * BITS : __funnelshift_r(low, second >> skipped, 4 * BITS);
    return make_uint2(spread_codes(low), spread_codes(high));
}

/* The left factors for 64 codes from `k` on. */
FUNCTION void load_codes(const warp_work &work, const char *stage, int k, uint4 factors[2]) {
    constexpr uint32_t LOW = 0x0f0f0f0f;
    if (BITS == 4) {
        const uint4 w = load_matrices(matrix_rows(work, stage) + k / 2);
        factors[0] = make_uint4(w.x & LOW, w.y & LOW, w.x >> 4 & LOW, w.y >> 4 & LOW);
        factors[1] = make_uint4(w.z & LOW, w.w & LOW, w.z >> 4 & LOW, w.w >> 4 & LOW);
        return;
    }
    UNROLL
    for (int i = 0; i < 2; i++) {
        if (BITS == 8) {
            factors[i] = load_matrices(matrix_rows(work, stage) + k + 32 * i);
            continue;
        }
        const uint32_t *words = (const uint32_t *)(stage + work.g * STAGE_STRIDE) +
                                (k / 32 + i) * BITS + work.t * BITS / 4;
        const uint2 top = spread_octet(words, work.t * BITS % 4 * 8);
        const uint2 bottom = spread_octet(words + 2 * STAGE_STRIDE, work.t * BITS % 4 * 8);
        factors[i] = make_uint4(top.x, bottom.x, top.y, bottom.y);
    }
}

/* Columns 2t and 2t + 1 of right factor j are the two planes of row 2t + j of x. */
FUNCTION void multiply_step(const warp_work &work, const char *stage, int step, int rows,
                            sums &total) {
    constexpr int FACTORS = ROWS == 1 ? 1 : 2;
    const int first_k = (step * SPLIT + work.split) * STEP_K;
    int dots[STEP_GROUPS][FACTORS][4] = {};
    UNROLL
    for (int k = 0; k < STEP_K; k += 64) {
        uint4 codes[2];
        load_codes(work, stage, k, codes);
        UNROLL
        for (int i = 0; i < 2 * FACTORS; i++) {
            const int own_k = k + i % 2 * 32;
            const char *row = staged_row(min(work.g / 2 * 2 + i / 2, rows - 1));
            const uint2 b = ((const uint2 *)(row + 2 * (first_k + own_k)))[work.lane % 8];
            multiply_bytes(dots[own_k / GROUP][i / 2], codes[i % 2], b.x, b.y);
        }
    }
    UNROLL
    for (int group = 0; group < STEP_GROUPS; group++) {
        const group_pair w = work.groups[(step * STEP_GROUPS + group) * 8 + work.g];
        UNROLL
        for (int j = 0; j < FACTORS; j++) {
            const char *row = staged_row(min(2 * work.t + j, rows - 1));
            const float2 x_group = ((const float2 *)(row + 2 * PADDED_K))[first_k / GROUP + group];
            UNROLL
            for (int half = 0; half < 2; half++) {
                const int dot = dots[group][j][2 * half] * 256 + dots[group][j][2 * half + 1];
                const float sum = fma((float)dot, LOAD(WEIGHT)(w.scale[half]),
                                      x_group.y * LOAD(WEIGHT)(w.bias[half]));
                total.at[2 * half + j] = fma(sum, x_group.x, total.at[2 * half + j]);
            }
        }
    }
}

FUNCTION float product_at(const warp_work &, const sums &total, int i) {
    return total.at[i];
}

#elif ROUNDING == ROUND_BF16
struct sums {
    float at[2][4];
};

FUNCTION void multiply_step(const warp_work &work, const char *stage, int step, int rows,
                            sums &total) {
    const char *x = staged_row(min(work.lane % 8, rows - 1)) +
                    (step * SPLIT + work.split) * STEP_BYTES + work.lane / 8 * 16;
    UNROLL
    for (int at = 0; at < STEP_BYTES; at += 64) {
        const uint4 b = load_matrices(x + at);
        multiply_bf16(total.at[0], load_matrices(matrix_rows(work, stage) + at), b.x, b.y);
        multiply_bf16(total.at[1], load_matrices(matrix_rows(work, stage) + at + 32), b.z, b.w);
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

FUNCTION octet read_weights(const warp_work &work, const char *stage, int step, int half, int k) {
    const char *row = stage + (work.g + 8 * half) * STAGE_STRIDE;
#if BITS
    const group_pair w = work.groups[(step * STEP_GROUPS + k / GROUP) * 8 + work.g];
    return decode_codes(read_codes(row + k / 8 * BITS, work.t * BITS), LOAD(WEIGHT)(w.scale[half]),
                        LOAD(WEIGHT)(w.bias[half]));
#else
    return READ_OCTET(WEIGHT)(row + (k / 8 + work.t) * WEIGHT_BITS);
#endif
}

FUNCTION void multiply_step(const warp_work &work, const char *stage, int step, int rows,
                            sums &total) {
    const int first_k = (step * SPLIT + work.split) * STEP_K + 8 * work.t;
#pragma unroll 2
    for (int k = 0; k < STEP_K; k += 32) {
        const octet w[2] = {read_weights(work, stage, step, 0, k),
                            read_weights(work, stage, step, 1, k)};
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

FUNCTION warp_work find_work(const tgi_project_args &args) {
    const int warp = threadIdx.x / TGI_WARP;
    const int block = ROWS == 1 ? blockIdx.x : blockIdx.x / args.row_blocks;
    const int tile = block * (WARPS / SPLIT) + warp / SPLIT;
    warp_work work;
    work.lane = threadIdx.x % TGI_WARP;
    work.g = work.lane / 4;
    work.t = work.lane % 4;
    work.split = warp % SPLIT;
    work.projection = 0;
    int first_tile = 0;
    UNROLL
    for (int i = 0; i < PROJECTIONS - 1; i++) {
        if (tile >= args.projections[i].end) {
            work.projection = i + 1;
            first_tile = args.projections[i].end;
        }
    }
    const tgi_projection_args &projection = args.projections[work.projection];
    work.is_live = tile < projection.end;
    work.column = (tile - first_tile) * (projection.product_count == 2 ? 8 : TGI_TILE);
    work.ring = shared_memory + warp * STAGES * STAGE_BYTES;
    work.groups = (group_pair *)(shared_memory + GROUPS_OFFSET) + warp * WARP_GROUPS * 8;
    return work;
}

/* Whether this lane finishes element `i` of its share of the tile, and where that lies. */
FUNCTION bool find_output(const tgi_project_args &args, const warp_work &work, int rows, int i,
                          int &row, int &column) {
    const tgi_projection_args &projection = args.projections[work.projection];
    row = 2 * work.t + i % 2;
    column = work.column + work.g + i / 2 * 8;
    return (ROWS > 1 || i % 2 == 0) && !work.split && work.is_live && row < rows &&
           column < projection.n && (i < 2 || projection.product_count == 1);
}

/* Leaves the sums of a tile's warps with the first of them. The rings are free by now. */
FUNCTION void gather_splits(const warp_work &work, float products[4]) {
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
FUNCTION void fill_ring(const tgi_project_args &args, const warp_work &work, const sources &from) {
    for (int at = threadIdx.x * 32; HAS_NORM && at < K; at += THREADS * 32)
        prefetch((const float *)args.norm + at);
    const group_batch first_groups = load_groups(args, work, 0);
    UNROLL
    for (int stage = 0; stage < STAGES; stage++) {
        if (STARTS_EARLY)
            await_copy_groups<0>();
        start_step(work, from, stage, stage);
        close_copy_group();
    }
    store_groups(work, 0, first_groups);
#pragma unroll 2
    for (int first = GROUP_BATCH; first < LANE_GROUPS; first += GROUP_BATCH)
        store_groups(work, first, load_groups(args, work, first));
}

FUNCTION void multiply_tile(const warp_work &work, const sources &from, int rows,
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
            multiply_step(work, work.ring + stage * STAGE_BYTES, step, rows, total);
            __syncwarp();
            if (step + STAGES < STEPS)
                start_step(work, from, step + STAGES, stage);
            close_copy_group();
        }
    }
    UNROLL
    for (int i = 0; i < 4; i++)
        products[i] = product_at(work, total, i);
}

ENTRY(gemv, tgi_project_args, THREADS, ROWS == 1 ? 2 : 1) {
    float *squares = (float *)(shared_memory + SQUARES_OFFSET);
    const warp_work work = find_work(args);
    const sources from = find_sources(args, work);
    const int64_t first_row =
        ROWS == 1 ? 0 : (int64_t)(blockIdx.x % args.row_blocks) * args.block_rows;
    const int rows = ROWS == 1 ? 1 : (int)min((int64_t)args.block_rows, args.rows - first_row);

    /* Codes mostly fit the ring, so the next kernel's loads are held back until they are in. */
    constexpr bool HOLDS_BACK = BITS && STARTS_EARLY;
    if (!HOLDS_BACK)
        start_next_kernel();
    if (!STARTS_EARLY)
        await_inputs();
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
    stage_inputs(args, first_row, rows, squares);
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
