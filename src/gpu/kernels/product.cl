/* Matrix products in f32. Needs `formula`, RESULT, INPUTS, PRODUCT_COUNT, FORMAT_0, FORMAT_1,
 * IS_GATHERED and IS_ACROSS: whether the weight is [k, n], which only tiles can read. */

#define WEIGHT(i) MATRIX(weights[i], FORMAT_##i, IS_ACROSS ? args.n : args.k, args.weight_strides[i])
#define INPUT(type, i)                                                                             \
    POINTER(const type, extras[i])                                                                 \
    [row * args.extra_strides[i].row + column * args.extra_strides[i].column]

/* Declares `result`, `x`, `first` and `second` for one index of the batch. */
#define OPERANDS(index)                                                                            \
    int64_t offsets[3];                                                                            \
    locate(&args.batch, args.batch_strides, 3, index, offsets);                                    \
    GLOBAL RESULT *result = POINTER(RESULT, result) + offsets[0];                                  \
    const matrix x = dense_f32(POINTER(const float, x) + offsets[1], args.k, args.x_strides);      \
    matrix first = WEIGHT(0);                                                                      \
    const matrix second = WEIGHT(1);                                                               \
    first.values += IS_GATHERED ? 0 : offsets[2] * 4

FUNCTION matrix dense_f32(GLOBAL const float *values, int64_t columns, tgi_matrix_strides strides) {
    const matrix m = {(GLOBAL const uint8_t *)values, {TGI_AS_F32}, columns, strides};
    return m;
}

/* If so, neighbouring threads take neighbouring rows. */
FUNCTION bool is_transposed(matrix m) {
    return !m.format.bits && m.strides.column != 1;
}

enum { LANES = TGI_GROUP_SIZE / TGI_PRODUCT_COLUMNS };

/* One lane's part of the product of two rows. */
FUNCTION float partial_dot(matrix x, int64_t x_row, matrix weight, int64_t weight_row, int lane) {
    const int step = weight.format.bits ? 1 : LANES;
    float sum = 0;
    for (int64_t k = weight.format.bits ? lane * OCTET : lane; k < x.columns; k += LANES * OCTET) {
        float a[OCTET], b[OCTET];
        read_octet(x, x_row, k, step, a);
        read_octet(weight, weight_row, k, step, b);
        for (int i = 0; i < OCTET; i++)
            sum = fma(a[i], b[i], sum);
    }
    return sum;
}

FUNCTION float sum_lanes(LOCAL const float *parts) {
    float sum = 0;
    for (int lane = 0; lane < LANES; lane++)
        sum += parts[lane];
    return sum;
}

/* For few rows: a group gives a few columns of one. */
KERNEL(multiply_rows, tgi_product_arguments) {
    SHARED float parts[PRODUCT_COUNT][TGI_PRODUCT_COLUMNS][LANES + 1];
    int64_t rest = GROUP_INDEX;
    const int64_t row = split_off(&rest, args.m);
    const int64_t block =
        split_off(&rest, (args.n + TGI_PRODUCT_COLUMNS - 1) / TGI_PRODUCT_COLUMNS);
    OPERANDS(rest);
    const int worker = THREAD_INDEX;
    const int slot = is_transposed(first) ? worker % TGI_PRODUCT_COLUMNS : worker / LANES;
    const int lane = is_transposed(first) ? worker / TGI_PRODUCT_COLUMNS : worker % LANES;
    const int64_t column = block * TGI_PRODUCT_COLUMNS + slot;
    int64_t expert = 0;
    if (IS_GATHERED) {
        expert = checked_index(POINTER(const int64_t, indices)[offsets[2]], args.experts,
                               POINTER(tgi_fault, fault), args.step);
        first.values += expert * args.expert_size;
    }
    const bool is_wanted = column < args.n && expert >= 0;
    if (is_wanted) {
        parts[0][slot][lane] = partial_dot(x, row, first, column, lane);
        if (PRODUCT_COUNT > 1)
            parts[PRODUCT_COUNT - 1][slot][lane] = partial_dot(x, row, second, column, lane);
    }
    BARRIER();
#define PRODUCT(i) sum_lanes(parts[i][slot])
    if (is_wanted && lane == 0)
        result[row * args.result_stride + column] = formula(INPUTS);
#undef PRODUCT
}

FUNCTION void load_tile(LOCAL float *tile, matrix m, int64_t first_row, int64_t rows, int64_t k,
                        int worker) {
    const int row = is_transposed(m) ? worker % TILE : worker / (DEPTH / OCTET);
    const int depth = (is_transposed(m) ? worker / TILE : worker % (DEPTH / OCTET)) * OCTET;
    float values[OCTET] = {0};
    if (first_row + row < rows)
        read_octet(m, first_row + row, k + depth, 1, values);
    for (int i = 0; i < OCTET; i++)
        tile[row * PITCH + depth + i] = values[i];
}

/* The same, from a matrix whose rows are the terms. */
FUNCTION void load_across(LOCAL float *tile, matrix m, int64_t first_column, int64_t k,
                          int64_t terms, int worker) {
    const int column = worker % (TILE / OCTET) * OCTET, depth = worker / (TILE / OCTET);
    float values[OCTET] = {0};
    if (k + depth < terms && first_column + column < m.columns)
        read_octet(m, k + depth, first_column + column, 1, values);
    for (int i = 0; i < OCTET; i++)
        tile[(column + i) * PITCH + depth] = values[i];
}

KERNEL(multiply_tiles, tgi_product_arguments) {
    SHARED float tiles[1 + PRODUCT_COUNT][TILE * PITCH];
    int64_t rest = GROUP_INDEX;
    const int64_t first_row = split_off(&rest, (args.m + TILE - 1) / TILE) * TILE;
    const int64_t first_column = split_off(&rest, (args.n + TILE - 1) / TILE) * TILE;
    OPERANDS(rest);
    const int worker = THREAD_INDEX;
    float sums[PRODUCT_COUNT][SPAN * SPAN] = {{0}};
    for (int64_t k = 0; k < args.k; k += DEPTH) {
        load_tile(tiles[0], x, first_row, args.m, k, worker);
        if (IS_ACROSS)
            load_across(tiles[1], first, first_column, k, args.k, worker);
        else
            load_tile(tiles[1], first, first_column, args.n, k, worker);
        if (PRODUCT_COUNT > 1)
            load_tile(tiles[PRODUCT_COUNT], second, first_column, args.n, k, worker);
        BARRIER();
        multiply_tile(sums[0], tiles[0], tiles[1], worker);
        if (PRODUCT_COUNT > 1)
            multiply_tile(sums[PRODUCT_COUNT - 1], tiles[0], tiles[PRODUCT_COUNT], worker);
        BARRIER();
    }
#define PRODUCT(i) sums[i][at]
#pragma unroll
    for (int at = 0; at < SPAN * SPAN; at++) {
        const int64_t row = first_row + at / SPAN * SIDE + worker / SIDE;
        const int64_t column = first_column + at % SPAN * SIDE + worker % SIDE;
        if (row < args.m && column < args.n)
            result[row * args.result_stride + column] = formula(INPUTS);
    }
}
