/*
 * Quantized weights times int8 activations. Compiled once per tier.
 *
 * Winograd's inner product takes codes c and d below 16, and activations x and y half a chunk
 * apart, with one multiplication. With L for the limit,
 *
 *   x c + y d = (x + d + L) (y + c) - (d + L) c - (x + L) y
 *
 * The first two factors fit an unsigned and a signed byte. The other terms belong to the column
 * alone and to the row alone, and are summed over the group beforehand. The last quad of each half
 * is multiplied plainly, which keeps the adders and the multipliers equally busy.
 */
#include "cpu/gemm/activations.h"

#if defined(TGI_BUILD_AVX512)
enum { STREAM_ROWS = 6, DIRECT_ROWS = 12, DEPTH = 640 };
#elif defined(TGI_BUILD_AVX2)
enum { STREAM_ROWS = 1, DIRECT_ROWS = 12, DEPTH = 640 };
#else
enum { STREAM_ROWS = 0, DIRECT_ROWS = 4, DEPTH = 640 };
#endif

/* A constant wherever a tile is built. */
typedef struct tile_kind {
    int bits; /* as stored */
    bool small;
    bool winograd; /* each group starts with a line of column terms */
    int rows, vectors;
} tile_kind;

typedef vec_int tile_dots[TILE_ROWS][MAX_VECTORS];

VEC_INLINE void add_quad(tile_kind kind, const char *x, const char *codes, int quad,
                         tile_dots dots) {
    vec_uint weights[MAX_VECTORS];
    VEC_UNROLL
    for (int64_t v = 0; v < kind.vectors; v++)
        weights[v] = held(load_quad(codes + v * sizeof(vec), kind.bits, quad));
    VEC_UNROLL
    for (int64_t r = 0; r < kind.rows; r++) {
        const vec_uint four = broadcast_word(x + r * TGI_CHUNK + (int64_t)quad * 4);
        VEC_UNROLL
        for (int64_t v = 0; v < kind.vectors; v++)
            dots[r][v] = dot_add(dots[r][v], weights[v], four, kind.small);
    }
}

VEC_INLINE void add_winograd_quads(tile_kind kind, const char *x, const char *codes, int quad,
                                   tile_dots dots) {
    vec_uint c[MAX_VECTORS], d[MAX_VECTORS];
    VEC_UNROLL
    for (int64_t v = 0; v < kind.vectors; v++) {
        c[v] = load_quad(codes + v * sizeof(vec), 8, quad);
        d[v] = load_quad(codes + v * sizeof(vec), 8, quad + HALF_QUADS);
    }
    VEC_UNROLL
    for (int64_t r = 0; r < kind.rows; r++) {
        const vec_uint first = broadcast_word(x + r * TGI_CHUNK + (int64_t)quad * 4);
        const vec_uint second =
            broadcast_word(x + r * TGI_CHUNK + (int64_t)(quad + HALF_QUADS) * 4);
        VEC_UNROLL
        for (int64_t v = 0; v < kind.vectors; v++)
            dots[r][v] = dot_add_sums(dots[r][v], first, d[v], second, c[v]);
    }
}

VEC_INLINE void add_chunk(tile_kind kind, const char *x, const char *codes, tile_dots dots) {
    if (kind.winograd) {
        add_winograd_quads(kind, x, codes, 0, dots);
        add_quad(kind, x, codes, WINOGRAD_QUADS, dots);
        add_winograd_quads(kind, x, codes, 1, dots);
        add_quad(kind, x, codes, HALF_QUADS + WINOGRAD_QUADS, dots);
        add_winograd_quads(kind, x, codes, 2, dots);
        return;
    }
    const bool has_partials = DOT_HAS_PARTIALS && kind.small;
    tile_dots partials = {0};
    /* Two quads of 4 or 8 bits fill whole lines. Only AVX2's full tile gains from more at once. */
    const bool unrolls = VEC_LANES == 8 && kind.small && kind.rows == TILE_ROWS;
    const int period = kind.bits % 4 || unrolls ? TGI_CHUNK_QUADS : 2;
    KEEP_LOOP
    for (int64_t first = 0; first < TGI_CHUNK_QUADS; first += period) {
        VEC_UNROLL
        for (int quad = 0; quad < period; quad++)
            add_quad(kind, x + first * 4, codes, quad, has_partials ? partials : dots);
        codes += (int64_t)period * kind.bits / 8 * TGI_LINE;
    }
    if (!has_partials)
        return;
    VEC_UNROLL
    for (int64_t r = 0; r < kind.rows; r++) {
        VEC_UNROLL
        for (int64_t v = 0; v < kind.vectors; v++)
            dots[r][v] += dot_finish(partials[r][v]);
    }
}

VEC_INLINE vec_uint load_peak(tile_kind kind, const char *codes, int64_t quad) {
    if (kind.bits % 4 == 0)
        return load_quad(codes + quad / (8 / kind.bits) * TGI_LINE, kind.bits,
                         (int)(quad % (8 / kind.bits)));
    return load_quad(codes + quad / TGI_CHUNK_QUADS * kind.bits * TGI_LINE, kind.bits,
                     (int)(quad % TGI_CHUNK_QUADS));
}

VEC_INLINE void start_group(tile_kind kind, const group_header *headers, const char *column_terms,
                            tile_dots dots) {
    VEC_UNROLL
    for (int64_t r = 0; r < kind.rows; r++) {
        VEC_UNROLL
        for (int64_t v = 0; v < kind.vectors; v++)
            dots[r][v] =
                kind.winograd
                    ? (vec_int)(headers[r].row_term - load_words(column_terms + v * sizeof(vec)))
                    : (vec_int){0};
    }
}

/* It comes last, since reading ahead in the codes would upset the hardware's prefetching. */
VEC_INLINE void add_excess(tile_kind kind, const group_header *headers, const char *codes,
                           tile_dots dots) {
    VEC_UNROLL
    for (int64_t r = 0; r < kind.rows; r++) {
        const vec_uint excess = broadcast_word(headers[r].excess);
        VEC_UNROLL
        for (int64_t v = 0; v < kind.vectors; v++) {
            const vec_uint weights = load_peak(kind, codes + v * sizeof(vec), headers[r].peak);
            if (DOT_HAS_PARTIALS && kind.small)
                dots[r][v] += dot_finish(dot_add((vec_int){0}, weights, excess, true));
            else
                dots[r][v] = dot_add(dots[r][v], weights, excess, kind.small);
        }
    }
}

VEC_INLINE void finish_group(tile_kind kind, const group_header *headers, const affine *factors,
                             tile_dots dots, vec sums[][MAX_VECTORS]) {
    VEC_UNROLL
    for (int64_t r = 0; r < kind.rows; r++) {
        const vec scale = vec_broadcast(headers[r].scale);
        const vec sum = vec_broadcast(headers[r].sum);
        VEC_UNROLL
        for (int64_t v = 0; v < kind.vectors; v++) {
            sums[r][v] = vec_fma(factors[v].bias, sum, sums[r][v]);
            sums[r][v] = vec_fma(vec_from_int(dots[r][v]), factors[v].scale * scale, sums[r][v]);
        }
    }
}

VEC_INLINE void load_factors(tile_kind kind, const char *scales, tg_dtype dtype, int64_t column,
                             affine *factors) {
    VEC_UNROLL
    for (int64_t v = 0; v < kind.vectors; v++) {
        factors[v] = load_affine(scales, dtype, column + v * VEC_LANES);
        if (DOT_OFFSET > 0 && !kind.small)
            factors[v].bias += factors[v].scale * (float)DOT_OFFSET;
    }
}

/* A chunk's worth of a full tile. A long x does not stay in L2. */
VEC_INLINE void prefetch_x(const char *x) {
    VEC_UNROLL
    for (int64_t byte = 0; byte <= (int64_t)TILE_ROWS * TGI_CHUNK; byte += TGI_ALIGNMENT)
        __builtin_prefetch(x + byte);
}

VEC_INLINE void multiply_tile(tile_kind kind, const tgi_gemm_block *block, tg_dtype dtype,
                              const char *x, int64_t next_tile, const char *panel, int64_t column,
                              float *to, lookahead *ahead) {
    const int64_t chunks = block->format.group_size / TGI_CHUNK;
    vec sums[TILE_ROWS][MAX_VECTORS];
    load_sums(block, to, kind.rows, kind.vectors, sums);
    for (int64_t left = tgi_group_count(block->format, block->depth); left > 0; left--) {
        const group_header *headers = (const group_header *)x;
        tile_dots dots;
        x += (int64_t)kind.rows * TGI_GROUP_HEADER;
        start_group(kind, headers, panel + column * 4, dots);
        panel += kind.winograd ? TGI_LINE : 0;
        const char *codes = panel + column * 4;
        int64_t chunk = 0;
        do {
            prefetch_share(ahead, kind.rows * kind.vectors);
            if (kind.rows == TILE_ROWS)
                prefetch_x(x + next_tile);
            add_chunk(kind, x, panel + column * 4, dots);
            x += (int64_t)kind.rows * TGI_CHUNK;
            panel += (int64_t)kind.bits * TGI_LINE;
        } while (++chunk < chunks);
        add_excess(kind, headers, codes, dots);
        affine factors[MAX_VECTORS];
        if (dtype == TG_BF16)
            load_factors(kind, panel, TG_BF16, column, factors);
        else if (dtype == TG_F16)
            load_factors(kind, panel, TG_F16, column, factors);
        else
            load_factors(kind, panel, TG_F32, column, factors);
        panel += dtype == TG_F32 ? 2 * TGI_LINE : TGI_LINE;
        finish_group(kind, headers, factors, dots, sums);
    }
    store_sums(block, to, kind.rows, kind.vectors, sums);
}

/* `rows` rows from `row` on, across all the block's panels. */
VEC_INLINE void multiply_rows(tile_kind kind, const tgi_gemm_block *block, tg_dtype dtype,
                              int64_t row, int rows, lookahead *ahead) {
    kind.rows = rows;
    kind.vectors = rows == 1 && VEC_LANES == 8 && kind.bits % 4 == 0 ? 4 : 2;
    const int64_t skipped =
        block->first + tgi_group_count(block->format, block->first) * TGI_GROUP_HEADER;
    const char *x = block->x + row * block->x_stride + rows * skipped;
    const int64_t next_tile = row + rows + TILE_ROWS <= block->rows ? rows * block->x_stride : 0;
    float *sums = block->sums + row * block->sums_stride;
    KEEP_LOOP
    for (int64_t column = 0; column < block->panels * TGI_PANEL;
         column += (int64_t)kind.vectors * VEC_LANES)
        multiply_tile(kind, block, dtype, x, next_tile,
                      block->weights + column / TGI_PANEL * block->panel_stride,
                      kind.vectors == PANEL_VECTORS ? 0 : column % TGI_PANEL, sums + column, ahead);
}

VEC_INLINE void multiply_block(tile_kind kind, const tgi_gemm_block *block, tg_dtype dtype) {
    lookahead ahead = look_ahead(block, block->rows * PANEL_VECTORS * block->depth / TGI_CHUNK);
    int64_t row = 0;
    for (; row + TILE_ROWS <= block->rows; row += TILE_ROWS) {
        prefetch_upcoming(block, row, TILE_ROWS);
        multiply_rows(kind, block, dtype, row, TILE_ROWS, &ahead);
    }
    /* Spelled out, since clang unrolls a loop here too late to keep the sums in registers. */
    const int64_t left = block->rows - row;
    if (left == 1)
        multiply_rows(kind, block, dtype, row, 1, &ahead);
    if (left == 2 && TILE_ROWS > 2)
        multiply_rows(kind, block, dtype, row, 2, &ahead);
    if (left == 3 && TILE_ROWS > 3)
        multiply_rows(kind, block, dtype, row, 3, &ahead);
    if (left == 4 && TILE_ROWS > 4)
        multiply_rows(kind, block, dtype, row, 4, &ahead);
    if (left == 5 && TILE_ROWS > 5)
        multiply_rows(kind, block, dtype, row, 5, &ahead);
}

/* 8-bit codes, or narrower ones that have been expanded. */
static __attribute__((noinline)) void multiply_bytes(const tgi_gemm_block *block) {
    multiply_block((tile_kind){.bits = 8}, block,
                   block->format.bits == 8 ? block->format.dtype : TG_F32);
}

static void multiply(const tgi_gemm_block *block) {
    const tg_dtype dtype = block->format.dtype;
    if (block->format.bits == 8)
        multiply_bytes(block);
    if (block->format.bits == 4)
        multiply_block((tile_kind){.bits = 4, .small = true}, block, dtype);
    lookahead ahead = {block->x};
    if (block->format.bits == 2)
        multiply_rows((tile_kind){.bits = 2, .small = true}, block, dtype, 0, 1, &ahead);
    if (block->format.bits == 3)
        multiply_rows((tile_kind){.bits = 3, .small = true}, block, dtype, 0, 1, &ahead);
    if (block->format.bits == 5)
        multiply_rows((tile_kind){.bits = 5}, block, dtype, 0, 1, &ahead);
    if (block->format.bits == 6)
        multiply_rows((tile_kind){.bits = 6}, block, dtype, 0, 1, &ahead);
}

static void multiply_expanded(const tgi_gemm_block *block) {
    if (DOT_OFFSET > 0 && block->format.bits <= 4)
        multiply_block((tile_kind){.bits = 8, .small = true}, block, TG_F32);
    else
        multiply_bytes(block);
}

/* One vector of a chunk. Returns `terms` plus its column terms. */
VEC_INLINE vec_int expand_chunk(int bits, bool winograd, const char *from, char *to,
                                vec_int terms) {
    VEC_UNROLL
    for (int quad = 0; quad < HALF_QUADS; quad++) {
        vec_uint c = load_quad(from, bits, quad);
        vec_uint d = load_quad(from, bits, quad + HALF_QUADS);
        if (winograd && quad < WINOGRAD_QUADS) {
            d = (vec_uint)((vec_bytes)d + TGI_INT8_LIMIT);
            terms = dot_add(terms, d, c, false);
        }
        store_words(to + (int64_t)quad * TGI_LINE, c);
        store_words(to + (int64_t)(quad + HALF_QUADS) * TGI_LINE, d);
    }
    return terms;
}

/* To a byte for each code, with f32 scales and biases. */
VEC_INLINE void expand_codes(tgi_weight_format format, int bits, bool winograd, const char *from,
                             char *to, int64_t depth) {
    const int64_t chunks = format.group_size / TGI_CHUNK;
    for (int64_t left = tgi_group_count(format, depth); left > 0; left--) {
        char *codes = winograd ? to + TGI_LINE : to;
        float *scales = (float *)(codes + chunks * TGI_CHUNK_QUADS * TGI_LINE);
        KEEP_LOOP
        for (int64_t column = 0; column < TGI_PANEL; column += VEC_LANES) {
            vec_int terms = {0};
            for (int64_t chunk = 0; chunk < chunks; chunk++)
                terms =
                    expand_chunk(bits, winograd, from + chunk * bits * TGI_LINE + column * 4,
                                 codes + chunk * TGI_CHUNK_QUADS * TGI_LINE + column * 4, terms);
            if (winograd)
                store_words(to + column * 4, (vec_uint)terms);
            const affine factors =
                load_affine(from + chunks * bits * TGI_LINE, format.dtype, column);
            vec_store(scales + column, factors.scale);
            vec_store(scales + TGI_PANEL + column, factors.bias);
        }
        from += tgi_panel_bytes(format, format.group_size);
        to = (char *)scales + (int64_t)2 * TGI_LINE;
    }
}

static __attribute__((noinline)) void expand(tgi_weight_format format, const char *from, char *to,
                                             int64_t depth) {
    VEC_UNROLL
    for (int bits = 2; bits <= 6; bits++)
        if (format.bits == bits)
            expand_codes(format, bits, false, from, to, depth);
}

const tgi_gemm_method TGI_TIERED(tgi_gemm_int8) = {.round = TGI_TIERED(tgi_gemm_round_int8),
                                                   .multiply = multiply,
                                                   .expand = expand,
                                                   .multiply_expanded = multiply_expanded,
                                                   .stream_rows = STREAM_ROWS,
                                                   .direct_rows = DIRECT_ROWS,
                                                   .panels = 1,
                                                   .depth = DEPTH};

#if defined(TGI_BUILD_AVX512)
static void expand_for_winograd(tgi_weight_format format, const char *from, char *to,
                                int64_t depth) {
    if (format.bits > 4)
        expand(format, from, to, depth);
    VEC_UNROLL
    for (int bits = 2; bits <= 4; bits++)
        if (format.bits == bits)
            expand_codes(format, bits, true, from, to, depth);
}

static void multiply_by_winograd(const tgi_gemm_block *block) {
    if (block->format.bits > 4)
        multiply_bytes(block);
    else
        multiply_block((tile_kind){.bits = 8, .small = true, .winograd = true}, block, TG_F32);
}

const tgi_gemm_method tgi_gemm_int8_winograd_avx512 = {.round = TGI_TIERED(tgi_gemm_round_int8),
                                                       .multiply = multiply,
                                                       .expand = expand_for_winograd,
                                                       .multiply_expanded = multiply_by_winograd,
                                                       .stream_rows = STREAM_ROWS,
                                                       .direct_rows = DIRECT_ROWS,
                                                       .panels = 1,
                                                       .depth = DEPTH};
#endif
