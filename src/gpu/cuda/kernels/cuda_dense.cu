/* The f32 products of training: projections, and sums over rows. */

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
