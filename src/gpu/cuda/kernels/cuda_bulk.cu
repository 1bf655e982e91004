/*
 * What goes before and after cuBLASLt in a project step of many rows. FACTOR is the dtype in which
 * it multiplies. With SCALES_ROWS, each row of x is scaled by a power of two to fit f16.
 */

constexpr int WARPS = TGI_GROUP_SIZE / TGI_WARP;

/* A block for each row. */
KERNEL(round_rows, tgi_project_args) {
    __shared__ float warp_squares[WARPS];
    __shared__ uint32_t warp_peaks[WARPS];
    const int64_t row = blockIdx.x;
    float squares = 0;
    float factor = 1;
    if (HAS_NORM || SCALES_ROWS) {
        uint32_t peak = 0;
        for (int i = threadIdx.x; i < K / 8; i += TGI_GROUP_SIZE)
            peak = max(peak, peak_bits(read_input(args, row, i, squares)));
        squares = lanes_sum<TGI_WARP>(squares);
        peak = lanes_max<TGI_WARP>(peak);
        if (threadIdx.x % TGI_WARP == 0) {
            warp_squares[threadIdx.x / TGI_WARP] = squares;
            warp_peaks[threadIdx.x / TGI_WARP] = peak;
        }
        __syncthreads();
        factor = norm_factor(args, lanes_sum<WARPS>(warp_squares[threadIdx.x % WARPS]));
        if (SCALES_ROWS) {
            /* The largest magnitude goes to between 2^14 and 2^15. */
            const int exponent = (int)(lanes_max<WARPS>(warp_peaks[threadIdx.x % WARPS]) >> 23);
            const int scale_exponent = max(exponent - 14, 1);
            if (threadIdx.x == 0)
                POINTER(float, row_scales)[row] = factor * f32_from_bits(scale_exponent << 23);
            factor = f32_from_bits((254 - scale_exponent) << 23);
        }
    }
    for (int i = threadIdx.x; i < K / 8; i += TGI_GROUP_SIZE) {
        octet x = read_input(args, row, i, squares);
        UNROLL
        for (int j = 0; j < 8; j++)
            x.at[j] *= factor;
        WRITE_OCTET(FACTOR)(POINTER(TYPE(FACTOR), rounded) + row * K + 8 * i, x);
    }
}

/* A thread for each octet. */
KERNEL(decode_weights, tgi_decode_args) {
    const int64_t own = GROUP_INDEX * TGI_GROUP_SIZE + threadIdx.x;
    const int64_t index = args.first_octet + own;
    if (own >= args.octets)
        return;
#if BITS
    octet w;
    decode_weights_of(SLAB, POINTER(const uint8_t, weight), K, index / (K / 8), index % (K / 8) * 8,
                      OCTET, w.at);
#else
    const octet w = READ_OCTET(WEIGHT)(POINTER(TYPE(WEIGHT), weight) + 8 * index);
#endif
    WRITE_OCTET(FACTOR)(POINTER(TYPE(FACTOR), result) + 8 * own, w);
}

/* A tile is a thread for each of TGI_GROUP_SIZE columns, and a block takes a few rows of it. */
KERNEL(finish_products, tgi_project_args) {
    const int tiles = args.projections[PROJECTIONS - 1].end;
    const int tile = blockIdx.x % tiles;
    const int64_t first_row = (int64_t)(blockIdx.x / tiles) * TGI_FINISH_ROWS;
    int index = 0;
    while (index < PROJECTIONS - 1 && tile >= args.projections[index].end)
        index++;
    const tgi_projection_args &projection = args.projections[index];
    const int column =
        (tile - (index ? args.projections[index - 1].end : 0)) * TGI_GROUP_SIZE + threadIdx.x;
    if (column >= projection.n)
        return;
    float products[TGI_FINISH_ROWS][2];
    extra_values extras[TGI_FINISH_ROWS];
    UNROLL
    for (int i = 0; i < TGI_FINISH_ROWS; i++) {
        const int64_t row = min(first_row + i, args.rows - 1);
        const float scale = SCALES_ROWS ? POINTER(float, row_scales)[row] : 1;
        UNROLL
        for (int j = 0; j < 2; j++)
            products[i][j] =
                j < projection.product_count
                    ? scale * ((const float *)projection.weights[j])[row * projection.n + column]
                    : 0;
        extras[i] = load_extras(args, index, row, column);
    }
    UNROLL
    for (int i = 0; i < TGI_FINISH_ROWS; i++)
        if (first_row + i < args.rows)
            finish(args, index, first_row + i, column, products[i][0], products[i][1], extras[i]);
}
