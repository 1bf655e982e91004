/*
 * Quantized weights times int8 activations. Compiled once per tier.
 *
 * The rows of a tile are interleaved, so that it reads one stream. Each group has every row's scale
 * and sum, then for each chunk every row's 32 bytes.
 */
#include "cpu/gemm/dot.h"
#include "cpu/gemm/panel.h"

#if defined(TGI_BUILD_AVX512)
enum { TILE_ROWS = 6, DIRECT_ROWS = 18, DEPTH = 512 };
#elif defined(TGI_BUILD_AVX2)
enum { TILE_ROWS = 4, DIRECT_ROWS = 8, DEPTH = 512 };
#else
enum { TILE_ROWS = 2, DIRECT_ROWS = 4, DEPTH = 512 };
#endif
enum { MAX_VECTORS = 4 };

/* Everything but `block` is a constant wherever a tile is built. */
typedef struct tile_kind {
    int rows, vectors;
    int bits; /* as stored */
    bool small;
} tile_kind;

VEC_INLINE void add_chunk(tile_kind kind, const char *x, const char *codes,
                          vec_int dots[TILE_ROWS][MAX_VECTORS]) {
    const bool has_partials = DOT_HAS_PARTIALS && kind.small;
    vec_int partials[TILE_ROWS][MAX_VECTORS];
    VEC_UNROLL
    for (int64_t r = 0; r < kind.rows; r++) {
        VEC_UNROLL
        for (int64_t v = 0; v < kind.vectors; v++)
            partials[r][v] = has_partials ? (vec_int){0} : dots[r][v];
    }
    VEC_UNROLL
    for (int quad = 0; quad < TGI_CHUNK_QUADS; quad++) {
        vec_uint weights[MAX_VECTORS];
        VEC_UNROLL
        for (int64_t v = 0; v < kind.vectors; v++)
            weights[v] = load_quad(codes + v * sizeof(vec), kind.bits, quad);
        VEC_UNROLL
        for (int64_t r = 0; r < kind.rows; r++) {
            const vec_uint four = broadcast_word(x + r * TGI_CHUNK + (int64_t)quad * 4);
            VEC_UNROLL
            for (int64_t v = 0; v < kind.vectors; v++)
                partials[r][v] = dot_add(partials[r][v], weights[v], four, kind.small);
        }
    }
    VEC_UNROLL
    for (int64_t r = 0; r < kind.rows; r++) {
        VEC_UNROLL
        for (int64_t v = 0; v < kind.vectors; v++)
            dots[r][v] = has_partials ? dots[r][v] + dot_finish(partials[r][v]) : partials[r][v];
    }
}

VEC_INLINE void add_group(tile_kind kind, const float *headers, const affine *factors,
                          vec_int dots[TILE_ROWS][MAX_VECTORS], vec sums[TILE_ROWS][MAX_VECTORS]) {
    VEC_UNROLL
    for (int64_t r = 0; r < kind.rows; r++) {
        const vec scale = vec_broadcast(headers[2 * r]);
        const vec sum = vec_broadcast(headers[2 * r + 1]);
        VEC_UNROLL
        for (int64_t v = 0; v < kind.vectors; v++) {
            sums[r][v] = vec_fma(factors[v].bias, sum, sums[r][v]);
            sums[r][v] = vec_fma(vec_from_int(dots[r][v]), factors[v].scale * scale, sums[r][v]);
        }
    }
}

VEC_INLINE void multiply_tile(tile_kind kind, const tgi_gemm_block *block, tg_dtype dtype,
                              const char *x, const char *panel, int64_t column, float *to) {
    const int64_t chunks = block->format.group_size / TGI_CHUNK;
    const int64_t stride = block->sums_stride;
    vec sums[TILE_ROWS][MAX_VECTORS];
    VEC_UNROLL
    for (int64_t r = 0; r < kind.rows; r++) {
        VEC_UNROLL
        for (int64_t v = 0; v < kind.vectors; v++)
            sums[r][v] = block->first ? vec_load(to + r * stride + v * VEC_LANES) : vec_zero();
    }
    for (int64_t left = tgi_group_count(block->format, block->depth); left > 0; left--) {
        const float *headers = (const float *)x;
        x += (int64_t)kind.rows * TGI_GROUP_HEADER;
        vec_int dots[TILE_ROWS][MAX_VECTORS] = {0};
        int64_t chunk = 0;
        do {
            add_chunk(kind, x, panel + column * 4, dots);
            x += (int64_t)kind.rows * TGI_CHUNK;
            panel += (int64_t)kind.bits * TGI_LINE;
        } while (++chunk < chunks);
        affine factors[MAX_VECTORS];
        VEC_UNROLL
        for (int64_t v = 0; v < kind.vectors; v++) {
            factors[v] = load_affine(panel, dtype, column + v * VEC_LANES);
            if (DOT_OFFSET > 0 && !kind.small)
                factors[v].bias += factors[v].scale * (float)DOT_OFFSET;
        }
        panel += dtype == TG_F32 ? 2 * TGI_LINE : TGI_LINE;
        add_group(kind, headers, factors, dots, sums);
    }
    VEC_UNROLL
    for (int64_t r = 0; r < kind.rows; r++) {
        VEC_UNROLL
        for (int64_t v = 0; v < kind.vectors; v++)
            vec_store(to + r * stride + v * VEC_LANES, sums[r][v]);
    }
}

/* `rows` rows from `row` on, across all the block's panels. */
VEC_INLINE void multiply_rows(const tgi_gemm_block *block, tg_dtype dtype, int64_t row, int rows,
                              int bits, bool small) {
    const tile_kind kind = {rows, rows == 1 && PANEL_VECTORS >= 4 ? 4 : 2, bits, small};
    const int64_t skipped =
        block->first + tgi_group_count(block->format, block->first) * TGI_GROUP_HEADER;
    const char *x = block->x + row * block->x_stride + rows * skipped;
    float *sums = block->sums + row * block->sums_stride;
    for (int64_t panel = 0; panel < block->panels; panel++)
        for (int64_t column = 0; column < TGI_PANEL; column += (int64_t)kind.vectors * VEC_LANES)
            multiply_tile(kind, block, dtype, x, block->weights + panel * block->panel_stride,
                          column, sums + panel * TGI_PANEL + column);
}

VEC_INLINE void multiply_block(const tgi_gemm_block *block, tg_dtype dtype, int bits, bool small) {
    int64_t row = 0;
    for (; row + TILE_ROWS <= block->rows; row += TILE_ROWS)
        multiply_rows(block, dtype, row, TILE_ROWS, bits, small);
    VEC_UNROLL
    for (int rows = 1; rows < TILE_ROWS; rows++)
        if (block->rows - row == rows)
            multiply_rows(block, dtype, row, rows, bits, small);
}

static __attribute__((noinline)) void multiply_bytes(const tgi_gemm_block *block, tg_dtype dtype) {
    multiply_block(block, dtype, 8, false);
}

static void multiply(const tgi_gemm_block *block) {
    const tg_dtype dtype = block->format.dtype;
    switch (block->format.bits) {
    case 2:
        multiply_rows(block, dtype, 0, 1, 2, true);
        break;
    case 3:
        multiply_rows(block, dtype, 0, 1, 3, true);
        break;
    case 4:
        multiply_block(block, dtype, 4, true);
        break;
    case 5:
        multiply_rows(block, dtype, 0, 1, 5, false);
        break;
    case 6:
        multiply_rows(block, dtype, 0, 1, 6, false);
        break;
    default:
        multiply_bytes(block, dtype);
    }
}

static void multiply_expanded(const tgi_gemm_block *block) {
    if (DOT_HAS_PARTIALS && block->format.bits <= 4)
        multiply_block(block, TG_F32, 8, true);
    else
        multiply_bytes(block, TG_F32);
}

VEC_INLINE void expand_codes(tgi_weight_format format, int bits, const char *from, char *to,
                             int64_t depth) {
    for (int64_t left = tgi_group_count(format, depth); left > 0; left--) {
        for (int chunk = 0; chunk < format.group_size / TGI_CHUNK; chunk++) {
            for (int64_t byte = 0; byte < TGI_LINE; byte += sizeof(vec)) {
                VEC_UNROLL
                for (int quad = 0; quad < TGI_CHUNK_QUADS; quad++)
                    store_words(to + (int64_t)quad * TGI_LINE + byte,
                                load_quad(from + byte, bits, quad));
            }
            from += (int64_t)bits * TGI_LINE;
            to += (int64_t)TGI_CHUNK_QUADS * TGI_LINE;
        }
        for (int64_t column = 0; column < TGI_PANEL; column += VEC_LANES) {
            const affine factors = load_affine(from, format.dtype, column);
            vec_store((float *)to + column, factors.scale);
            vec_store((float *)to + TGI_PANEL + column, factors.bias);
        }
        from += tgi_weight_float_size(format) * 2 * TGI_PANEL;
        to += (int64_t)2 * TGI_LINE;
    }
}

static void expand(tgi_weight_format format, const char *from, char *to, int64_t depth) {
    VEC_UNROLL
    for (int bits = 2; bits <= 6; bits++)
        if (format.bits == bits)
            expand_codes(format, bits, from, to, depth);
}

/*
 * The sum is that of the rounded values, whose errors then cancel against the bias. A NaN or an
 * infinity makes it NaN, and with it the row's results.
 */
VEC_INLINE void round_group(const float *x, int64_t size, float *header, char *to,
                            int64_t chunk_stride) {
    vec largest = vec_zero();
    for (int64_t i = 0; i < size; i += VEC_LANES)
        largest = vec_max(vec_abs(vec_load(x + i)), largest);
    const float limit = vec_max_lanes(largest);
    const vec inverse = vec_broadcast(limit > 0x1p-120F ? 127 / limit : 0);
    /* Adding this leaves the rounded integer in the low bits. */
    const vec shifter = vec_broadcast(0x1.8p23F);
    vec sum = vec_zero();
    for (int64_t chunk = 0; chunk < size; chunk += TGI_CHUNK, to += chunk_stride) {
        VEC_UNROLL
        for (int64_t i = 0; i < TGI_CHUNK; i += VEC_LANES) {
            const vec shifted = vec_fma(vec_load(x + chunk + i), inverse, shifter);
            store_low_bytes(to + i, (vec_uint)shifted);
            sum += shifted - shifter;
        }
    }
    header[0] = limit * (1.0F / 127);
    header[1] = header[0] * vec_sum_lanes(sum);
}

static void round_rows(const tgi_tile *x, int64_t rows, int64_t k, int group_size, char *to,
                       int64_t stride) {
    for (int64_t top = 0; top < rows; top += TILE_ROWS) {
        const int64_t height = tgi_min(TILE_ROWS, rows - top);
        for (int64_t r = 0; r < height; r++) {
            const float *row = (const float *)x->data + (top + r) * x->row_stride;
            char *group = to + top * stride;
            for (int64_t first = 0; first < k; first += group_size) {
                round_group(row + first, group_size, (float *)(group + r * TGI_GROUP_HEADER),
                            group + height * TGI_GROUP_HEADER + r * TGI_CHUNK, height * TGI_CHUNK);
                group += height * (TGI_GROUP_HEADER + group_size);
            }
        }
    }
}

const tgi_integer_kernels TGI_TIERED(tgi_integer_kernels) = {
    .sizes = {TILE_ROWS, DIRECT_ROWS, DEPTH},
    .multiply = multiply,
    .multiply_expanded = multiply_expanded,
    .round = round_rows,
    .expand = expand,
};
