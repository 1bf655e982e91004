/*
 * A block's tile of an f32 product. Its warps lie ROW_WARPS by COLUMN_WARPS, each with 32 by 32
 * sums, and the remaining factor of the eight splits the terms. A_IS_TRANSPOSED and
 * B_IS_TRANSPOSED say that neighbouring terms are a stride apart.
 */

constexpr int TERM_WARPS = TGI_GROUP_SIZE / TGI_WARP / ROW_WARPS / COLUMN_WARPS;
constexpr int ROWS = 32 * ROW_WARPS, COLUMNS = 32 * COLUMN_WARPS, SUM_PITCH = COLUMNS + 8;

/* The paddings keep the lanes of a fragment on different banks. */
template <int COUNT, bool IS_TRANSPOSED> struct factor {
    static constexpr int PITCH = IS_TRANSPOSED ? COUNT + 8 : DEPTH + 4;
    static constexpr int SIZE = (IS_TRANSPOSED ? DEPTH : COUNT) * PITCH;
    const float *data;
    int64_t stride, count;

    __device__ factor(tgi_address whole, int64_t stride, int64_t first, int64_t end)
        : data((const float *)whole + first * (IS_TRANSPOSED ? 1 : stride)), stride(stride),
          count(end - first) {}

    __device__ __forceinline__ void start(float *tile, int64_t term, int64_t end) const {
        if (IS_TRANSPOSED)
            start_tile<DEPTH, COUNT, PITCH, TGI_GROUP_SIZE>(tile, data + term * stride, stride,
                                                            end - term, count);
        else
            start_tile<COUNT, DEPTH, PITCH, TGI_GROUP_SIZE>(tile, data + term, stride, count,
                                                            end - term);
    }
};

using left = factor<ROWS, A_IS_TRANSPOSED>;
using right = factor<COLUMNS, B_IS_TRANSPOSED>;

/* Tensor cores cut their sums off instead of rounding, so they get only short ones. */
FUNCTION void multiply_stage(float sums[2][2][2][4], float rests[2][2][2][4], const float *tiles,
                             int row, int column, int first_term) {
    float parts[2][2][2][4] = {};
    UNROLL
    for (int term = 0; term < DEPTH / TERM_WARPS; term += 8) {
        fragment a[2], b[2];
        UNROLL
        for (int i = 0; i < 2; i++) {
            a[i] = split(load_fragment<A_IS_TRANSPOSED, left::PITCH>(tiles, row + 16 * i,
                                                                     first_term + term));
            b[i] = split(load_fragment<B_IS_TRANSPOSED, right::PITCH>(
                tiles + left::SIZE, column + 16 * i, first_term + term));
        }
        UNROLL
        for (int i = 0; i < 4; i++)
            multiply((IS_SPLIT ? parts : sums)[i / 2][i % 2], rests[i / 2][i % 2], a[i / 2],
                     b[i % 2]);
    }
    UNROLL
    for (int i = 0; IS_SPLIT && i < 32; i++)
        (&sums[0][0][0][0])[i] += (&parts[0][0][0][0])[i];
}

/* Leaves the sums of the terms from `begin` to `end` in shared memory, for `sum_at`. */
FUNCTION void multiply_tile(const left &a, const right &b, int64_t begin, int64_t end) {
    constexpr int STAGE_SIZE = left::SIZE + right::SIZE;
    float *const tiles = (float *)shared_memory;
    const int warp = threadIdx.x / TGI_WARP, lane = threadIdx.x % TGI_WARP;
    const int column = warp % COLUMN_WARPS * 32, row = warp / COLUMN_WARPS % ROW_WARPS * 32;
    const int share = warp / (COLUMN_WARPS * ROW_WARPS);
    float sums[2][2][2][4] = {}, rests[2][2][2][4] = {};
    int filled = 0;
#pragma unroll 1
    for (int64_t term = begin - (STAGES - 1) * DEPTH; term < end; term += DEPTH) {
        const int64_t ahead = term + (STAGES - 1) * DEPTH;
        if (term >= begin) {
            await_copy_groups<STAGES - 2>();
            __syncthreads();
        }
        if (ahead < end) {
            a.start(tiles + filled * STAGE_SIZE, ahead, end);
            b.start(tiles + filled * STAGE_SIZE + left::SIZE, ahead, end);
        }
        close_copy_group();
        filled = filled == STAGES - 1 ? 0 : filled + 1;
        if (term >= begin)
            multiply_stage(sums, rests, tiles + filled * STAGE_SIZE, row, column,
                           share * (DEPTH / TERM_WARPS));
    }
    __syncthreads();
    float *own = tiles + (share * ROWS + row + lane / 4) * SUM_PITCH + column + lane % 4 * 2;
    UNROLL
    for (int i = 0; i < 16; i++) {
        const float *sum = &sums[0][0][0][0] + 2 * i, *rest = &rests[0][0][0][0] + 2 * i;
        *(float2 *)(own + (i / 8 * 16 + i % 2 * 8) * SUM_PITCH + i / 2 % 4 * 8) =
            make_float2(join(sum[0], rest[0]), join(sum[1], rest[1]));
    }
    __syncthreads();
}

FUNCTION float sum_at(int row, int column) {
    const float *parts = (const float *)shared_memory + row * SUM_PITCH + column;
    float sum = parts[0];
    UNROLL
    for (int i = 1; i < TERM_WARPS; i++)
        sum += parts[i * ROWS * SUM_PITCH];
    return sum;
}

/* A thread finishes one column, in rows ROW_STEP apart. */
constexpr int ROW_STEP = TGI_GROUP_SIZE / COLUMNS, OWN_ROWS = ROWS / ROW_STEP;

#ifdef INPUTS /* a projection, with its `formula` */

#define PRODUCT(i) product
#define INPUT(type, i)                                                                             \
    POINTER(const type, extras[i].data)                                                            \
    [row * args.extras[i].row_stride + column * args.extras[i].column_stride]

ENTRY(project_dense, tgi_dense_args, TGI_GROUP_SIZE, BLOCKS) {
    start_next_kernel();
    const uint32_t across = (args.n + COLUMNS - 1) / COLUMNS;
    const int64_t first_row = (int64_t)(blockIdx.x / across) * ROWS;
    const int64_t first_column = (int64_t)(blockIdx.x % across) * COLUMNS;
    await_inputs();
    multiply_tile(left(args.a, args.a_stride, first_row, args.m),
                  right(args.b, args.b_stride, first_column, args.n), 0, args.k);
    const int64_t column = first_column + threadIdx.x % COLUMNS;
    if (column >= args.n)
        return;
    /* All loads come before the first store, which they could not pass. */
    RESULT results[OWN_ROWS];
    UNROLL
    for (int i = 0; i < OWN_ROWS; i++) {
        const int own = threadIdx.x / COLUMNS + i * ROW_STEP;
        const int64_t row = min(first_row + own, args.m - 1);
        const float product = sum_at(own, threadIdx.x % COLUMNS);
        results[i] = formula(INPUTS);
    }
    UNROLL
    for (int i = 0; i < OWN_ROWS; i++) {
        const int64_t row = first_row + threadIdx.x / COLUMNS + i * ROW_STEP;
        if (row < args.m)
            POINTER(RESULT, result)[row * args.n + column] = results[i];
#if HAS_SEQUEL
        if (row < args.m)
            POINTER(float, sequel)[row * args.n + column] = sequel(results[i]);
#endif
    }
}

#else

/* True for the block that is the last of `count` to have left its partial sums. */
FUNCTION bool arrives_last(uint32_t *counter, int count) {
    __threadfence();
    __syncthreads();
    const bool is_last =
        __syncthreads_or(threadIdx.x == 0 && atomicInc(counter, count - 1) == count - 1);
    __threadfence();
    return is_last;
}

/* Leaves in shared memory, as the first row of a tile, the sums of its columns. */
FUNCTION void sum_columns(const float *x, int64_t stride, int64_t columns, int64_t begin,
                          int64_t end) {
    constexpr int RUN = 32;
    float *parts = (float *)shared_memory, sum = 0;
    for (int64_t row = begin + threadIdx.x / COLUMNS; threadIdx.x % COLUMNS < columns && row < end;
         row += RUN * ROW_STEP) {
        const float *at = x + row * stride + threadIdx.x % COLUMNS;
        float values[RUN];
        UNROLL
        for (int i = 0; i < RUN; i++)
            values[i] = row + i * ROW_STEP < end ? at[i * ROW_STEP * stride] : 0;
        UNROLL
        for (int i = 1; i < RUN; i++)
            values[0] += values[i];
        sum += values[0];
    }
    parts[threadIdx.x] = sum;
    __syncthreads();
    for (int i = 1; threadIdx.x < COLUMNS && i < ROW_STEP; i++)
        parts[threadIdx.x] += parts[i * COLUMNS + threadIdx.x];
}

/*
 * Many sums over rows at once: products of a transpose, or with no `a` plain sums. Several blocks
 * may share a tile, and the last of them adds up their parts in a fixed order.
 */
ENTRY(sum_rows, tgi_sums_args, TGI_GROUP_SIZE, BLOCKS) {
    start_next_kernel();
    int index = 0;
    while (blockIdx.x >= args.sums[index].end)
        index++;
    const tgi_sum_args &own = args.sums[index];
    const uint32_t block = blockIdx.x - (index ? args.sums[index - 1].end : 0);
    const uint32_t tile = block % own.tiles, chunk = block / own.tiles;
    const uint32_t across = (own.n + COLUMNS - 1) / COLUMNS;
    const int first_row = tile / across * ROWS, first_column = tile % across * COLUMNS;
    const int64_t begin = chunk * own.chunk_length, end = min(begin + own.chunk_length, own.k);
    await_inputs();
    if (own.a)
        multiply_tile(left(own.a, own.a_stride, first_row, own.m),
                      right(own.b, own.b_stride, first_column, own.n), begin, end);
    else
        sum_columns((const float *)own.b + first_column, own.b_stride, own.n - first_column, begin,
                    end);
    const int row = threadIdx.x / COLUMNS, column = threadIdx.x % COLUMNS;
    const int rows = first_column + column < own.n ? own.m - first_row - row : 0;
    const int64_t start = (int64_t)(first_row + row) * own.n + first_column + column;
    const int64_t size = (int64_t)own.m * own.n, step = (int64_t)ROW_STEP * own.n;
    float *const result = (float *)own.result + start, *const parts = (float *)own.parts + start;
    float *const to = own.chunks == 1 ? result : parts + chunk * size;
    UNROLL
    for (int i = 0; i < OWN_ROWS; i++)
        if (i * ROW_STEP < rows)
            to[i * step] =
                own.a ? sum_at(row + i * ROW_STEP, column) : ((float *)shared_memory)[column];
    if (own.chunks == 1 ||
        !arrives_last(POINTER(uint32_t, counters) + own.first_counter + tile, own.chunks))
        return;
    float sums[OWN_ROWS] = {};
#pragma unroll 2
    for (int part = 0; part < own.chunks; part++) {
        UNROLL
        for (int i = 0; i < OWN_ROWS; i++)
            sums[i] += i * ROW_STEP < rows ? __ldcg(parts + part * size + i * step) : 0;
    }
    UNROLL
    for (int i = 0; i < OWN_ROWS; i++)
        if (i * ROW_STEP < rows)
            result[i * step] = sums[i];
}

#endif
