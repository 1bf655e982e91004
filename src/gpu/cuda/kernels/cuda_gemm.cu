/*
 * A project step with quantized weights, for many rows of x in bf16, on sm_90a.
 *
 * A block takes TOKENS rows, and a tile for each warp. A warp streams its slabs through a ring of
 * STAGES, and decodes each unit into registers while the tensor cores multiply the one before. The
 * copy engine streams x through a ring that the block shares. The blocks of a cluster split k, and
 * then the rows, for which they add their sums in order and apply the formulas.
 */

constexpr int THREADS = TGI_GEMM_WARPS * TGI_WARP;
constexpr int STEP_CHUNKS = TGI_SLAB_COLUMNS / TGI_CHUNK;
constexpr int BOX_BYTES = TOKENS * TGI_CHUNK * 2;

/* Its boxes come first in shared memory, and each has a barrier for "full" and then for "free". */
struct x_ring {
    const tgi_cuda_gemm_args &args;
    uint32_t barriers;
    int first_k, first_row, chunks;

    __device__ uint32_t box(int stage) const {
        return shared_address(shared_memory) + stage * BOX_BYTES;
    }
    __device__ uint32_t full(int stage) const {
        return barriers + 16 * stage;
    }
    __device__ uint32_t free(int stage) const {
        return full(stage) + 8;
    }
    __device__ void fill(int stage, int chunk) const {
        start_box(box(stage), args.x_map, first_k + chunk * TGI_CHUNK, first_row, BOX_BYTES,
                  full(stage));
    }
};

struct ring_place {
    int stage, parity;
};

FUNCTION void advance(ring_place &place, int stages) {
    place.parity ^= ++place.stage == stages;
    place.stage = place.stage == stages ? 0 : place.stage;
}

/* The warp has finished with `chunk`. Once all have, its stage takes a later one. */
FUNCTION void release_chunk(const x_ring &x, ring_place &place, int chunk) {
    const int later = chunk + x.args.x_stages;
    if (chunk < 0 || later >= x.chunks)
        return;
    if (threadIdx.x % TGI_WARP == 0)
        arrive(x.free(place.stage));
    if (threadIdx.x == 0) {
        await_phase(x.free(place.stage), place.parity);
        x.fill(place.stage, later);
    }
    advance(place, x.args.x_stages);
    __syncwarp();
}

FUNCTION void multiply_tile(const warp_work &work, const sources &from, char *ring, const x_ring &x,
                            float sums[TOKENS / 2]) {
    const int steps = x.chunks / STEP_CHUNKS;
    const uint32_t first_box = x.box(0) / 16 & 0x3fff; /* without the block's rank */
    ring_place reading = {}, freeing = {};
    UNROLL
    for (int i = 0; i < TOKENS / 2; i++)
        pin(sums[i]);
    uint4 factors[2][2];
#pragma unroll 1
    for (int step = 0; step < steps; step++) {
        char *stage = ring + step % STAGES * STAGE_BYTES;
        await_copy_groups<STAGES - 1>();
        __syncwarp();
        tile_numbers numbers;
        UNROLL
        for (int unit = 0; unit < 2 * STEP_CHUNKS; unit++) {
            const int half = unit % 2;
            if (!half)
                numbers = load_tile_numbers(work, stage, unit / 2);
            if (half)
                release_chunk(x, freeing, step * STEP_CHUNKS + unit / 2 - 1);
            load_factors(work, stage, unit, numbers, factors[half]);
            if (!half)
                await_phase(x.full(reading.stage), reading.parity);
            const uint32_t columns = first_box + reading.stage * (BOX_BYTES / 16) + half * 4;
            pin(factors[half][0]), pin(factors[half][1]);
            open_product_group();
            start_product<TOKENS>(sums, factors[half][0], columns);
            start_product<TOKENS>(sums, factors[half][1], columns + 2);
            close_product_group();
            /* Were this later, past a branch, the assembler would wait for every product. */
            await_product_groups<1>();
            if (half)
                advance(reading, x.args.x_stages);
        }
        __syncwarp();
        if (step + STAGES < steps)
            start_step(work, from, step + STAGES, true, stage);
        close_copy_group();
    }
    await_product_groups<0>();
    UNROLL
    for (int i = 0; i < TOKENS / 2; i++)
        pin(sums[i]);
}

/* The sums lie as [token][tile][g] pairs, for rows g and g + 8 of the tile. */
FUNCTION void store_sums(const warp_work &work, const float sums[TOKENS / 2]) {
    float2 *own = (float2 *)shared_memory + threadIdx.x / TGI_WARP * 8 + work.g;
    UNROLL
    for (int i = 0; i < TOKENS / 4; i++)
        own[(i / 2 * 8 + 2 * work.t + i % 2) * TGI_SUM_PITCH] =
            make_float2(sums[i / 2 * 4 + i % 2], sums[i / 2 * 4 + i % 2 + 2]);
}

FUNCTION void finish_rows(const tgi_project_args &args, int first_tile, int first_row, int split,
                          int splits) {
    constexpr int PAIRS = 8 * TGI_GEMM_WARPS, TEAMS = THREADS / PAIRS, BATCH = TOKENS > 16 ? 8 : 2;
    const int pair = threadIdx.x % PAIRS;
    const warp_work work = find_work(args, first_tile + pair / 8);
    const tgi_projection_args &projection = args.projections[work.projection];
    const int column = work.column + pair % 8;
    const bool has_second = projection.product_count == 1 && column + 8 < projection.n;
    const int rows =
        work.is_live && column < projection.n ? min(TOKENS, (int)args.rows - first_row) : 0;
    const int stride = TEAMS * splits;
    for (int first = threadIdx.x / PAIRS * splits + split; first < rows; first += BATCH * stride) {
        extra_values extras[BATCH][2];
        float2 products[BATCH] = {};
        UNROLL
        for (int i = 0; i < 2 * BATCH; i++)
            if (first + i / 2 * stride < rows && (i % 2 == 0 || has_second))
                extras[i / 2][i % 2] = load_extras(
                    args, work.projection, first_row + first + i / 2 * stride, column + i % 2 * 8);
#pragma unroll(BATCH > 2 ? 1 : 4)
        for (int rank = 0; rank < splits; rank++) {
            UNROLL
            for (int i = 0; i < BATCH; i++) {
                const int at = min(first + i * stride, rows - 1) * TGI_SUM_PITCH + pair;
                const float2 part = load_from_block(shared_address(shared_memory) + 8 * at, rank);
                products[i].x += part.x, products[i].y += part.y;
            }
        }
        UNROLL
        for (int i = 0; i < BATCH && first + i * stride < rows; i++) {
            const int row = first_row + first + i * stride;
            finish(args, work.projection, row, column, products[i].x, products[i].y, extras[i][0]);
            if (has_second)
                finish(args, work.projection, row, column + 8, products[i].y, 0, extras[i][1]);
        }
    }
}

ENTRY(gemm, tgi_cuda_gemm_args, THREADS, 2) {
    const int warp = threadIdx.x / TGI_WARP;
    const int split = blockIdx.x % args.splits, block = blockIdx.x / args.splits;
    const int first_tile = block / args.project.row_blocks * TGI_GEMM_WARPS;
    const int first_step = ROW_SLABS * split / args.splits;
    const int steps = ROW_SLABS * (split + 1) / args.splits - first_step;
    const warp_work work = find_work(args.project, first_tile + warp);
    const sources from = find_sources(args.project, work, first_step * SLAB_BYTES);
    char *rings = shared_memory + args.x_stages * BOX_BYTES;
    char *ring = rings + warp * STAGES * STAGE_BYTES;
    const x_ring x = {args, shared_address(rings + TGI_GEMM_WARPS * STAGES * STAGE_BYTES),
                      first_step * TGI_SLAB_COLUMNS, block % args.project.row_blocks * TOKENS,
                      steps * STEP_CHUNKS};

    start_next_kernel();
    if (!IS_CONSTANT)
        await_inputs();
    for (int stage = 0; stage < STAGES; stage++) {
        if (stage < steps)
            start_step(work, from, stage, true, ring + stage * STAGE_BYTES);
        close_copy_group();
    }
    if (threadIdx.x < args.x_stages) {
        prefetch_map(args.x_map);
        make_barrier(x.full(threadIdx.x), 1);
        make_barrier(x.free(threadIdx.x), TGI_GEMM_WARPS);
        publish_barriers();
    }
    __syncthreads();
    await_inputs();
    if (threadIdx.x == 0)
        for (int stage = 0; stage < min(args.x_stages, x.chunks); stage++)
            x.fill(stage, stage);

    float sums[TOKENS / 2] = {};
    multiply_tile(work, from, ring, x, sums);
    __syncthreads();
    store_sums(work, sums);
    await_cluster();
    finish_rows(args.project, first_tile, x.first_row, split, args.splits);
    __syncwarp();
    if (args.splits > 1)
        await_cluster();
}
