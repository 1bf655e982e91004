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

/*
 * Leaves the sums of the terms from `begin` to `end` in shared memory, for `sum_at`. The factors
 * fill their tiles as a `left` and a `right` do.
 */
template <typename A, typename B>
FUNCTION void multiply_tile(const A &a, const B &b, int64_t begin, int64_t end) {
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
