/*
 * f32 products on tensor cores. These read only 11 bits of a significand, so with IS_SPLIT each
 * factor is those bits plus a rest, and three products stand for one.
 */

/* Starts to copy ROWS by COLUMNS floats, with zeros outside the first `rows` and `columns`. */
template <int ROWS, int COLUMNS, int PITCH, int THREADS>
FUNCTION void start_tile(float *tile, const float *from, int64_t stride, int64_t rows,
                         int64_t columns) {
    constexpr int QUADS = COLUMNS / 4;
    const int live_rows = (int)min(max(rows, 0LL), (int64_t)ROWS);
    const int live_columns = (int)min(max(columns, 0LL), (int64_t)COLUMNS);
    if (((uint64_t)from | (stride | live_columns) * 4) % 16 == 0) {
        UNROLL
        for (int first = 0; first < ROWS * QUADS; first += THREADS) {
            const uint32_t i = first + threadIdx.x;
            const int row = i / QUADS, column = i % QUADS * 4;
            if (ROWS * QUADS % THREADS == 0 || row < ROWS)
                start_copy(tile + row * PITCH + column, from + row * stride + column,
                           row < live_rows && column < live_columns);
        }
        return;
    }
#pragma unroll 4
    for (int i = threadIdx.x; i < ROWS * COLUMNS; i += THREADS) {
        const int row = i / COLUMNS, column = i % COLUMNS;
        tile[row * PITCH + column] =
            row < live_rows && column < live_columns ? from[row * stride + column] : 0;
    }
}

/* What a lane holds of 16 rows by 8 terms: rows g and g + 8 of term t, then those of t + 4. */
struct fragment {
    uint4 high, low;
};

FUNCTION uint32_t rest_of(uint32_t bits) {
    return f32_bits(f32_from_bits(bits) - f32_from_bits(bits & 0xffffe000));
}

/* Without a rest, cutting bits off would make every product too small, so they are rounded. */
FUNCTION uint32_t round_to_tf32(uint32_t bits) {
    return f32_bits(fma(f32_from_bits(bits & 0xff800000), 0x1p-11F, f32_from_bits(bits)));
}

FUNCTION fragment split(uint4 v) {
    if (IS_SPLIT)
        return {v, make_uint4(rest_of(v.x), rest_of(v.y), rest_of(v.z), rest_of(v.w))};
    return {
        make_uint4(round_to_tf32(v.x), round_to_tf32(v.y), round_to_tf32(v.z), round_to_tf32(v.w))};
}

FUNCTION uint4 bits_of(float x, float y, float z, float w) {
    return make_uint4(f32_bits(x), f32_bits(y), f32_bits(z), f32_bits(w));
}

/* From a tile whose rows hold terms or, if transposed, whose columns do. */
template <bool IS_TRANSPOSED, int PITCH>
FUNCTION uint4 load_fragment(const float *tile, int row, int term) {
    const int lane = threadIdx.x % TGI_WARP;
    if (!IS_TRANSPOSED)
        return load_matrices(tile + (row + lane % 16) * PITCH + term + lane / 16 * 4);
    const float *at = tile + (term + lane % 4) * PITCH + row + lane / 4;
    return bits_of(at[0], at[8], at[4 * PITCH], at[4 * PITCH + 8]);
}

FUNCTION void multiply_tf32(float c[4], uint4 a, uint32_t b0, uint32_t b1) {
    MULTIPLY("m16n8k8.row.col.f32.tf32.tf32.f32", "+f");
}

/* Adds `a` times the transpose of `b`, as two halves of 8 columns. `rests` may be `sums`. */
FUNCTION void multiply(float sums[2][4], float rests[2][4], const fragment &a, const fragment &b) {
    if (IS_SPLIT) {
        multiply_tf32(rests[0], a.low, b.high.x, b.high.z);
        multiply_tf32(rests[1], a.low, b.high.y, b.high.w);
    }
    multiply_tf32(sums[0], a.high, b.high.x, b.high.z);
    multiply_tf32(sums[1], a.high, b.high.y, b.high.w);
    if (IS_SPLIT) {
        multiply_tf32(rests[0], a.high, b.low.x, b.low.z);
        multiply_tf32(rests[1], a.high, b.low.y, b.low.w);
    }
}

/* The rest of an infinity is NaN, and so is an infinity times a rest of 0. */
FUNCTION float join(float sum, float rest) {
    return IS_SPLIT && !isinf(sum) ? sum + rest : sum;
}
