/*
 * Convolution and its two gradients on tensor cores, as kernels/convolution.cl lays them out. A
 * tile's rows are channels and its columns are rows of the patches, which are gathered as they go
 * to shared memory. Lanes lie along the places, so those are the terms unless B_IS_TRANSPOSED. A
 * transposed convolution meets only the multiples of SPREAD_Y and SPREAD_X.
 */

constexpr int WARPS = TGI_GROUP_SIZE / TGI_WARP;
static_assert(DEPTH == TGI_WARP, "a lane has one term of a stage");

/* What a row or a term adds to a place in the image, and its offset in the other array. */
struct point {
    int image, y, x, offset;
};

/* It lies outside the image, whatever is added to it. */
constexpr int NOWHERE = -(1 << 30);

FUNCTION point point_at(const tgi_digit_args &args, uint32_t index, uint32_t end) {
    const uint32_t own = min(index, end - 1), line = own / args.sizes[2];
    const uint32_t first = line / args.sizes[1];
    const int y = line - first * args.sizes[1], x = own - line * args.sizes[2];
    return {(int)first * args.image_stride,
            index < end ? y * args.steps[0] + args.origins[0] : NOWHERE,
            x * args.steps[1] + args.origins[1],
            (int)first * args.strides[0] + y * args.strides[1] + x * args.strides[2]};
}

FUNCTION point point_of_lane(const point &own, int lane) {
    return {__shfl_sync(~0U, own.image, lane), __shfl_sync(~0U, own.y, lane),
            __shfl_sync(~0U, own.x, lane)};
}

struct channels {
    const tgi_convolve_args &args;
    const float *data;
    int count;

    __device__ __forceinline__ void start(float *tile, int first_term, int end) const {
        const int lane = threadIdx.x % TGI_WARP;
        const int offset = point_at(args.terms, first_term + lane, end).offset;
        UNROLL
        for (int i = 0; i < ROWS / WARPS; i++) {
            const int row = i * WARPS + threadIdx.x / TGI_WARP;
            start_float_copy(tile + row * left::PITCH + lane,
                             data + (offset + min(row, count - 1) * args.other_stride),
                             first_term + lane < end);
        }
    }
};

struct patches {
    static constexpr int OWN = B_IS_TRANSPOSED ? COLUMNS / TGI_WARP : 1;
    const tgi_convolve_args &args;
    const float *image;
    point rows[OWN]; /* the lane's own, or else one of the warp's */

    __device__ patches(const tgi_convolve_args &args, const float *image, int first)
        : args(args), image(image) {
        const int lane = threadIdx.x % TGI_WARP, warp = threadIdx.x / TGI_WARP;
        UNROLL
        for (int i = 0; i < OWN; i++)
            rows[i] = point_at(
                args.rows, first + (B_IS_TRANSPOSED ? i * TGI_WARP + lane : lane * WARPS + warp),
                args.rows.count);
    }

    __device__ __forceinline__ void copy(float *to, const point &row, const point &term) const {
        const uint32_t y = row.y + term.y, x = row.x + term.x;
        const bool is_inside =
            y < args.extents[0] && x < args.extents[1] && y % SPREAD_Y == 0 && x % SPREAD_X == 0;
        const int offset = row.image + term.image + y / SPREAD_Y * args.image_strides[0] +
                           x / SPREAD_X * args.image_strides[1];
        start_float_copy(to, image + (is_inside ? offset : 0), is_inside);
    }

    __device__ __forceinline__ void start(float *tile, int first_term, int end) const {
        const int lane = threadIdx.x % TGI_WARP, warp = threadIdx.x / TGI_WARP;
        const point own = point_at(args.terms, first_term + lane, end);
        UNROLL
        for (int i = 0; i < (B_IS_TRANSPOSED ? DEPTH : COLUMNS) / WARPS; i++) {
            float *const line = tile + (i * WARPS + warp) * right::PITCH + lane;
            if (!B_IS_TRANSPOSED) {
                copy(line, point_of_lane(rows[0], i), own);
                continue;
            }
            const point term = point_of_lane(own, i * WARPS + warp);
            UNROLL
            for (int j = 0; j < OWN; j++)
                copy(line + j * TGI_WARP, rows[j], term);
        }
    }
};

ENTRY(convolve, tgi_convolve_args, TGI_GROUP_SIZE, BLOCKS) {
    start_next_kernel();
    const uint32_t down = ceil_div(args.n, ROWS), across = ceil_div(args.rows.count, COLUMNS);
    const int first_channel = blockIdx.x % down * ROWS;
    const int first_row = blockIdx.x / down % across * COLUMNS;
    const int group = blockIdx.x / down / across % args.groups;
    const int chunk = blockIdx.x / down / across / args.groups;
    const int begin = chunk * args.chunk_length;
    const channels a = {args,
                        POINTER(const float, other) +
                            (group * args.other_group_stride + first_channel * args.other_stride),
                        args.n - first_channel};
    const patches b(args, POINTER(const float, image) + group * args.image_group_stride, first_row);
    await_inputs();
    multiply_tile(a, b, begin, min(begin + args.chunk_length, args.terms.count));
    const int column = threadIdx.x % COLUMNS;
    if (first_row + column >= args.rows.count)
        return;
    float *const result = POINTER(float, result) + chunk * args.chunk_stride +
                          group * args.result_group_stride +
                          point_at(args.rows, first_row + column, args.rows.count).offset;
    UNROLL
    for (int i = 0; i < OWN_ROWS; i++) {
        const int row = threadIdx.x / COLUMNS + i * ROW_STEP;
        if (row < a.count)
            result[(first_channel + row) * args.result_stride] = sum_at(row, column);
    }
}
