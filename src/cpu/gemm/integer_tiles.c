/*
 * Quantized weights times int8 activations. Compiled once per tier.
 *
 * A tile sees every format as unsigned codes with f32 factors. Few rows read the codes where they
 * are packed, and for more they are first expanded to a byte each.
 *
 * Winograd's inner product takes codes c and d below 16, and activations x and y a run apart, with
 * one multiplication. With L for the limit,
 *
 *   x c + y d = (x + d + L) (y + c) - (d + L) c - (x + L) y
 *
 * The first two factors fit an unsigned and a signed byte. The other terms belong to the column
 * alone and to the row alone, and are summed over the group beforehand. The last quad of each run
 * is multiplied plainly, which keeps the adders and the multipliers equally busy.
 */
#include "cpu/gemm/activations.h"

/* The most rows that read packed codes: those of four bits, and the other narrow ones. */
#if defined(TGI_BUILD_AVX512)
enum { NIBBLE_ROWS = 12, PLANE_ROWS = 2 };
#elif defined(TGI_BUILD_AVX2)
enum { NIBBLE_ROWS = 8, PLANE_ROWS = 2 };
#elif defined(TGI_BUILD_NEON)
enum { NIBBLE_ROWS = 6, PLANE_ROWS = 1 };
#else
enum { NIBBLE_ROWS = 4, PLANE_ROWS = 0 };
#endif
/* Up to FEW_ROWS go a slab at a time, so that reading from memory never pauses for long. */
enum { FEW_ROWS = 48, DEPTH = 640 };
enum { PREFETCH_DISTANCE = 7 << 10 }; /* in bytes, for few rows */
enum { WORKING_REGISTERS = 5 };       /* that a tile needs besides its dots and sums */

/* A constant wherever a tile is built. */
typedef struct tile_kind {
    int bits; /* as stored */
    bool small;
    bool looks_up; /* the codes are 4-bit floats */
    bool winograd; /* each group starts with a line of column terms */
    int rows, vectors;
} tile_kind;

/* Some k of one panel. Its `weights` are the codes alone. */
typedef struct stretch {
    tgi_gemm_block block;
    const float *factors;
    int64_t group_runs; /* of the activations */
    bool has_biases;
} stretch;

typedef vec_int tile_dots[TILE_ROWS][MAX_VECTORS];

VEC_INLINE vec_uint load_codes(tile_kind kind, const char *codes, int64_t run, int64_t quad) {
    const vec_uint plain = load_quad(codes, kind.bits, run, quad);
    return kind.looks_up ? integers_of_e2m1(plain) : plain;
}

VEC_INLINE void add_quad(tile_kind kind, const char *x, const char *codes, int64_t run, int quad,
                         tile_dots dots) {
    vec_uint weights[MAX_VECTORS];
    VEC_UNROLL
    for (int64_t v = 0; v < kind.vectors; v++)
        weights[v] = load_codes(kind, codes + v * sizeof(vec), run, quad);
    VEC_UNROLL
    for (int64_t r = 0; r < kind.rows; r++) {
        const vec_uint four = broadcast_word(x + r * TGI_RUN + (int64_t)quad * 4);
        VEC_UNROLL
        for (int64_t v = 0; v < kind.vectors; v++)
            dots[r][v] = dot_add(dots[r][v], weights[v], four, kind.small);
    }
}

VEC_INLINE void add_winograd_quads(tile_kind kind, const char *x, const char *codes, int64_t run,
                                   int quad, tile_dots dots) {
    vec_uint c[MAX_VECTORS], d[MAX_VECTORS];
    VEC_UNROLL
    for (int64_t v = 0; v < kind.vectors; v++) {
        c[v] = load_quad(codes + v * sizeof(vec), 8, run, quad);
        d[v] = load_quad(codes + v * sizeof(vec), 8, run + 1, quad);
    }
    VEC_UNROLL
    for (int64_t r = 0; r < kind.rows; r++) {
        const vec_uint first = broadcast_word(x + r * TGI_RUN + (int64_t)quad * 4);
        const vec_uint second = broadcast_word(x + (kind.rows + r) * TGI_RUN + (int64_t)quad * 4);
        VEC_UNROLL
        for (int64_t v = 0; v < kind.vectors; v++)
            dots[r][v] = dot_add_sums(dots[r][v], first, d[v], second, c[v]);
    }
}

/* One run, or two by Winograd. */
VEC_INLINE void add_runs(tile_kind kind, const char *x, const char *codes, int64_t run,
                         tile_dots dots) {
    if (kind.winograd) {
        add_winograd_quads(kind, x, codes, run, 0, dots);
        add_quad(kind, x, codes, run, WINOGRAD_QUADS, dots);
        add_winograd_quads(kind, x, codes, run, 1, dots);
        add_quad(kind, x + (int64_t)kind.rows * TGI_RUN, codes, run + 1, WINOGRAD_QUADS, dots);
        add_winograd_quads(kind, x, codes, run, 2, dots);
        return;
    }
    TUNED_UNROLL
    for (int quad = 0; quad < TGI_RUN_QUADS; quad++)
        add_quad(kind, x, codes, run, quad, dots);
}

VEC_INLINE void start_group(tile_kind kind, const tgi_group_header *headers,
                            const char *column_terms, tile_dots dots) {
    VEC_UNROLL
    for (int64_t r = 0; r < kind.rows; r++) {
        const vec_uint start =
            broadcast_word(kind.winograd ? &headers[r].winograd_start : &headers[r].start);
        VEC_UNROLL
        for (int64_t v = 0; v < kind.vectors; v++)
            dots[r][v] =
                (vec_int)(kind.winograd ? start - load_words(column_terms + v * sizeof(vec))
                                        : start);
    }
}

/* It comes last, since reading ahead in the codes would upset the hardware's prefetching. */
VEC_INLINE void add_excess(tile_kind kind, const tgi_outlier *peaks, const char *codes,
                           tile_dots dots) {
    VEC_UNROLL
    for (int64_t r = 0; r < kind.rows; r++) {
        const vec_uint excess = broadcast_word(peaks[r].excess);
        const uint32_t quad = peaks[r].quad;
        VEC_UNROLL
        for (int64_t v = 0; v < kind.vectors; v++) {
            const char *own = codes + v * sizeof(vec);
            /* With one plane, the quads of one run lead on to those of the next. */
            const vec_uint weights =
                __builtin_popcount((unsigned)kind.bits) == 1
                    ? load_codes(kind, own, 0, quad)
                    : load_codes(kind, own, quad / TGI_RUN_QUADS, quad % TGI_RUN_QUADS);
            dots[r][v] = dot_add(dots[r][v], weights, excess, kind.small);
        }
    }
}

VEC_INLINE void add_biases(tile_kind kind, const tgi_group_header *headers, const float *biases,
                           vec sums[][MAX_VECTORS]) {
    VEC_UNROLL
    for (int64_t r = 0; r < kind.rows; r++) {
        const vec sum = vec_broadcast(headers[r].sum);
        VEC_UNROLL
        for (int64_t v = 0; v < kind.vectors; v++)
            sums[r][v] = vec_fma(vec_load(biases + v * VEC_LANES), sum, sums[r][v]);
    }
}

VEC_INLINE void add_dots(tile_kind kind, const tgi_group_header *headers, const float *factors,
                         bool with_biases, tile_dots dots, vec sums[][MAX_VECTORS]) {
    vec scales[MAX_VECTORS], biases[MAX_VECTORS];
    VEC_UNROLL
    for (int64_t v = 0; v < kind.vectors; v++) {
        scales[v] = vec_load(factors + v * VEC_LANES);
        biases[v] = with_biases ? vec_load(factors + TGI_PANEL + v * VEC_LANES) : vec_zero();
    }
    VEC_UNROLL
    for (int64_t r = 0; r < kind.rows; r++) {
        const vec scale = vec_broadcast(headers[r].scale);
        VEC_UNROLL
        for (int64_t v = 0; v < kind.vectors; v++) {
            const vec dot = vec_from_int(kind.small ? dot_finish(dots[r][v]) : dots[r][v]);
            const vec sum = with_biases
                                ? vec_fma(biases[v], vec_broadcast(headers[r].sum), sums[r][v])
                                : sums[r][v];
            sums[r][v] = vec_fma(dot, scales[v] * scale, sum);
        }
    }
}

/* Makes the compiler keep the sums in memory, where it would otherwise put some of the dots. */
VEC_INLINE void spill(vec sums[][MAX_VECTORS]) {
    __asm__ volatile("" : : "r"(sums) : "memory");
}

/* A full tile's share of `runs` runs. A long x does not stay in L2. */
VEC_INLINE void prefetch_x(const char *x, int64_t runs) {
    VEC_UNROLL
    for (int64_t byte = 0; byte < runs * TILE_ROWS * TGI_RUN; byte += TGI_ALIGNMENT)
        __builtin_prefetch(x + byte);
}

/* One row keeps up with memory. If it reads whole lines in order, the hardware prefetches best. */
VEC_INLINE bool prefetches(tile_kind kind, int64_t rows) {
    return rows > 1 || __builtin_popcount((unsigned)kind.bits) > 1 || PANEL_VECTORS > MAX_VECTORS;
}

VEC_INLINE void multiply_tile(tile_kind kind, const stretch *part, const char *x, int64_t next_tile,
                              int64_t column, float *to, lookahead *ahead) {
    const tgi_gemm_block *block = &part->block;
    const int64_t step = kind.winograd ? 2 : 1;
    const int64_t runs = part->group_runs, end = block->depth / TGI_RUN;
    const int64_t factor_runs = block->format.quant.group_size / TGI_RUN;
    const int64_t factor_step = (int64_t)block->format.fields * TGI_PANEL;
    const bool has_biases = !kind.looks_up && part->has_biases;
    const bool is_tall = kind.rows == TILE_ROWS && kind.bits == 8 && kind.small;
    const bool spills = 2 * kind.rows * kind.vectors + WORKING_REGISTERS > VEC_REGISTERS;
    const char *codes = block->weights + column * 4;
    const float *factors = part->factors + column;
    vec sums[TILE_ROWS][MAX_VECTORS];
    load_sums(block, to, kind.rows, false, kind.vectors, sums);
    int64_t run = 0;
    do {
        const tgi_group_header *headers = (const tgi_group_header *)x;
        const char *group = codes + (kind.bits % 2 ? run / 2 * kind.bits * TGI_LINE : 0);
        tile_dots dots;
        if (spills)
            spill(sums);
        else if (has_biases)
            add_biases(kind, headers, factors + TGI_PANEL, sums);
        x += (int64_t)kind.rows * TGI_GROUP_HEADER;
        start_group(kind, headers, codes, dots);
        codes += kind.winograd ? TGI_LINE : 0;
        group += kind.winograd ? TGI_LINE : 0;
        if (is_tall)
            prefetch_share(ahead, runs * kind.rows * kind.vectors);
        do {
            if (!is_tall && prefetches(kind, kind.rows))
                prefetch_share(ahead, step * kind.rows * kind.vectors);
            if (kind.rows == TILE_ROWS)
                prefetch_x(x + next_tile, step);
            add_runs(kind, x, codes, kind.bits % 2 ? run : 0, dots);
            x += step * kind.rows * TGI_RUN;
            codes += kind.bits % 2 ? 0 : step * kind.bits / 2 * TGI_LINE;
        } while ((run += step) & (runs - 1));
        if (tgi_has_outlier(runs * TGI_RUN)) {
            add_excess(kind, (const tgi_outlier *)x, group, dots);
            x += (int64_t)kind.rows * TGI_OUTLIER;
        }
        if (spills && has_biases) {
            spill(sums);
            add_dots(kind, headers, factors, true, dots, sums);
        } else {
            add_dots(kind, headers, factors, false, dots, sums);
        }
        factors += run & (factor_runs - 1) ? 0 : factor_step;
    } while (run < end);
    store_sums(block, to, kind.rows, false, kind.vectors, sums);
}

/* `rows` rows from `row` on, across the panel. */
VEC_INLINE void multiply_rows(tile_kind kind, const stretch *part, int64_t row, int rows,
                              lookahead *ahead) {
    const tgi_gemm_block *block = &part->block;
    kind.rows = rows;
    kind.vectors = rows == 1 && VEC_LANES == 8 ? 4 : 2;
    const char *x =
        block->x + row * block->x_stride + rows * tgi_int8_bytes(block->rounding, block->first);
    const int64_t next_tile = row + rows + TILE_ROWS <= block->rows ? rows * block->x_stride : 0;
    float *sums = block->sums + row * block->sums_stride;
    for (int64_t column = 0; column < TGI_PANEL; column += (int64_t)kind.vectors * VEC_LANES) {
        if (kind.vectors < PANEL_VECTORS)
            __asm__("" : "+r"(column)); /* or gcc makes a copy of the tile for each pass */
        multiply_tile(kind, part, x, next_tile, column, sums + column, ahead);
    }
}

/* The block has no more than `most` rows. */
VEC_INLINE void multiply_stretch(tile_kind kind, const stretch *part, int most) {
    const tgi_gemm_block *block = &part->block;
    const int64_t busy_rows = block->rows - (block->rows % TILE_ROWS == 1 && !prefetches(kind, 1));
    lookahead ahead = look_ahead(block, busy_rows * PANEL_VECTORS * block->depth / TGI_RUN);
    int64_t row = 0;
    for (; most >= TILE_ROWS && row + TILE_ROWS <= block->rows; row += TILE_ROWS) {
        if (block->upcoming_count)
            prefetch_upcoming(block, row, TILE_ROWS);
        multiply_rows(kind, part, row, TILE_ROWS, &ahead);
    }
    /* Spelled out, since clang unrolls a loop here too late to keep the sums in registers. */
    const int64_t left = block->rows - row;
    if (left == 1 && most >= 1)
        multiply_rows(kind, part, row, 1, &ahead);
    if (left == 2 && TILE_ROWS > 2 && most >= 2)
        multiply_rows(kind, part, row, 2, &ahead);
    if (left == 3 && TILE_ROWS > 3 && most >= 3)
        multiply_rows(kind, part, row, 3, &ahead);
    if (left == 4 && TILE_ROWS > 4 && most >= 4)
        multiply_rows(kind, part, row, 4, &ahead);
    if (left == 5 && TILE_ROWS > 5 && most >= 5)
        multiply_rows(kind, part, row, 5, &ahead);
}

typedef void tiles(const stretch *part);

static void multiply_2_bits(const stretch *part) {
    multiply_stretch((tile_kind){.bits = 2, .small = true}, part, PLANE_ROWS);
}

static void multiply_3_bits(const stretch *part) {
    multiply_stretch((tile_kind){.bits = 3, .small = true}, part, PLANE_ROWS);
}

static void multiply_4_bits(const stretch *part) {
    multiply_stretch((tile_kind){.bits = 4, .small = true}, part, NIBBLE_ROWS);
}

static void multiply_4_bit_floats(const stretch *part) {
    multiply_stretch((tile_kind){.bits = 4, .small = true, .looks_up = true}, part, PLANE_ROWS);
}

static void multiply_5_bits(const stretch *part) {
    multiply_stretch((tile_kind){.bits = 5, .small = true}, part, PLANE_ROWS);
}

static void multiply_6_bits(const stretch *part) {
    multiply_stretch((tile_kind){.bits = 6, .small = true}, part, PLANE_ROWS);
}

static void multiply_bytes(const stretch *part) {
    multiply_stretch((tile_kind){.bits = 8}, part, INT32_MAX);
}

static void multiply_small_bytes(const stretch *part) {
    multiply_stretch((tile_kind){.bits = 8, .small = true}, part, INT32_MAX);
}

/* NULL if so many rows had better expand the codes. */
static tiles *packed_tiles(const tgi_weight_format *format, int64_t rows) {
    static tiles *const narrow[] = {
        [2] = multiply_2_bits, multiply_3_bits, multiply_4_bits, multiply_5_bits, multiply_6_bits};
    if (format->quant.bits == 8)
        return rows <= FEW_ROWS ? multiply_bytes : NULL;
    if (format->entry->levels)
        return rows <= PLANE_ROWS ? multiply_4_bit_floats : NULL;
    const int most = format->quant.bits == 4 ? NIBBLE_ROWS : PLANE_ROWS;
    return rows <= most ? narrow[format->quant.bits] : NULL;
}

/* One vector of two runs. Returns `terms` plus its column terms. */
VEC_INLINE vec_int expand_for_winograd(tile_kind kind, const char *from, int64_t run, char *to,
                                       vec_int terms) {
    VEC_UNROLL
    for (int quad = 0; quad < TGI_RUN_QUADS; quad++) {
        const vec_uint c = load_codes(kind, from, run, quad);
        vec_uint d = load_codes(kind, from, run + 1, quad);
        if (quad < WINOGRAD_QUADS) {
            d = (vec_uint)((vec_bytes)d + TGI_INT8_LIMIT);
            terms = dot_add(terms, d, c, false);
        }
        store_words(to + (int64_t)quad * TGI_LINE, c);
        store_words(to + (int64_t)(quad + TGI_RUN_QUADS) * TGI_LINE, d);
    }
    return terms;
}

/* `runs` runs to a byte for each code, in groups of `group_runs`. Returns the end of the bytes. */
VEC_INLINE char *expand_codes(tile_kind kind, const char *from, int64_t runs, int64_t group_runs,
                              char *to) {
    enum { RUN_BYTES = TGI_RUN_QUADS * TGI_LINE };
    for (int64_t run = 0; !kind.winograd && run < runs; run++, to += RUN_BYTES) {
        KEEP_LOOP
        for (int64_t byte = 0; byte < TGI_LINE; byte += sizeof(vec)) {
            vec_uint quads[TGI_RUN_QUADS];
            VEC_UNROLL
            for (int quad = 0; quad < TGI_RUN_QUADS; quad++)
                quads[quad] = load_codes(kind, from + byte, run, quad);
            VEC_UNROLL
            for (int64_t quad = 0; quad < TGI_RUN_QUADS; quad++)
                store_words(to + quad * TGI_LINE + byte, quads[quad]);
        }
    }
    for (int64_t first = 0; kind.winograd && first < runs; first += group_runs) {
        KEEP_LOOP
        for (int64_t byte = 0; byte < TGI_LINE; byte += sizeof(vec)) {
            vec_int terms = {0};
            for (int64_t run = 0; run < group_runs; run += 2)
                terms = expand_for_winograd(kind, from + byte, first + run,
                                            to + TGI_LINE + run * RUN_BYTES + byte, terms);
            store_words(to + byte, (vec_uint)terms);
        }
        to += TGI_LINE + group_runs * RUN_BYTES;
    }
    return to;
}

typedef char *expansion(const tgi_gemm_block *block, const char *from, int64_t runs, char *to);

static char *expand(const tgi_gemm_block *block, const char *from, int64_t runs, char *to) {
    if (block->format.entry->levels)
        return expand_codes((tile_kind){.bits = 4, .looks_up = true}, from, runs, 0, to);
    VEC_UNROLL
    for (int bits = 2; bits <= 6; bits++)
        if (block->format.quant.bits == bits)
            return expand_codes((tile_kind){.bits = bits}, from, runs, 0, to);
    return expand_codes((tile_kind){.bits = 8}, from, runs, 0, to);
}

/* Symmetric codes in a format with biases have none left once they are centred. */
static bool has_biases(const float *factors, int64_t fields) {
    for (const float *at = factors + TGI_PANEL; at < factors + fields * TGI_PANEL;
         at += 2L * TGI_PANEL)
        for (int64_t i = 0; i < TGI_PANEL; i += VEC_LANES)
            if (vec_mask_bits(vec_not_equal(vec_load(at + i), vec_zero())))
                return true;
    return false;
}

/* Without `widen`, `multiply_part` reads the packed codes. */
static void multiply_by(const tgi_gemm_block *block, expansion *widen, tiles *multiply_part) {
    const tgi_weight_format *format = &block->format;
    const int64_t length = block->rows > FEW_ROWS ? block->depth : TGI_SLAB;
    /* Wide vectors keep up with memory for several rows, and prefetching would slow them. */
    const bool keeps_up = !widen && VEC_LANES > 4 && format->quant.bits % 4 == 0 &&
                          block->rows <= format->quant.bits * VEC_LANES / 32;
    float *factors = (float *)block->spare;
    char *bytes = block->spare + tgi_field_count(format, tgi_min(length, block->depth)) * TGI_LINE;
    stretch part = {*block, factors, block->rounding.group_size / TGI_RUN};
    for (int64_t panel = 0; panel < block->panels; panel++, part.block.sums += TGI_PANEL) {
        const char *from = block->weights + panel * block->panel_stride;
        for (int64_t done = 0; done < block->depth; done += length) {
            const int64_t depth = tgi_min(length, block->depth - done);
            char *to = bytes;
            for (int64_t k = 0; k < depth; k += TGI_SLAB) {
                const int64_t slab = tgi_min(TGI_SLAB, depth - k);
                const char *codes = from + tgi_factor_bytes(format, slab);
                TGI_TIERED(tgi_gemm_read_factors)
                (format, from, slab, true, factors + tgi_field_count(format, k) * TGI_PANEL);
                part.block.weights = widen ? bytes : codes;
                if (widen)
                    to = widen(block, codes, slab / TGI_RUN, to);
                from += tgi_panel_bytes(format, slab);
            }
            part.has_biases = format->fields == 2 &&
                              (!widen || has_biases(factors, tgi_field_count(format, depth)));
            part.block.first = block->first + done;
            part.block.depth = depth;
            part.block.ahead_bytes = keeps_up ? 0 : tgi_panel_bytes(format, depth);
            part.block.ahead =
                from + (block->rows > FEW_ROWS ? 0 : PREFETCH_DISTANCE - part.block.ahead_bytes);
            part.block.upcoming_count = done + depth < block->depth ? 0 : block->upcoming_count;
            multiply_part(&part);
        }
    }
}

static void multiply(const tgi_gemm_block *block) {
    tiles *const packed = packed_tiles(&block->format, block->rows);
    const bool is_small = DOT_OFFSET > 0 && block->format.quant.bits < 8;
    if (packed)
        multiply_by(block, NULL, packed);
    else
        multiply_by(block, expand, is_small ? multiply_small_bytes : multiply_bytes);
}

#define INT8_METHOD(multiplication)                                                                \
    {                                                                                              \
        .round = TGI_TIERED(tgi_gemm_round_int8), .multiply = (multiplication),                    \
        .sums_in_16_bits = DOT_HAS_PARTIALS, .tile_rows = TILE_ROWS,                               \
        .stream_rows = TGI_ROW_MULTIPLE, .panels = 1, .depth = DEPTH                               \
    }

const tgi_gemm_method TGI_TIERED(tgi_gemm_int8) = INT8_METHOD(multiply);

#if defined(TGI_BUILD_AVX512)
static char *expand_with_terms(const tgi_gemm_block *block, const char *from, int64_t runs,
                               char *to) {
    const int64_t group_runs = block->rounding.group_size / TGI_RUN;
    VEC_UNROLL
    for (int bits = 2; bits <= 4; bits++)
        if (block->format.quant.bits == bits)
            to = expand_codes((tile_kind){.bits = bits, .winograd = true}, from, runs, group_runs,
                              to);
    return to;
}

static void multiply_pairs(const stretch *part) {
    multiply_stretch((tile_kind){.bits = 8, .small = true, .winograd = true}, part, INT32_MAX);
}

static void multiply_by_winograd(const tgi_gemm_block *block) {
    if (block->rows > TGI_ROW_MULTIPLE && block->rounding.code_bits <= 4 &&
        block->rounding.group_size > TGI_RUN)
        multiply_by(block, expand_with_terms, multiply_pairs);
    else
        multiply(block);
}

const tgi_gemm_method tgi_gemm_int8_winograd_avx512 = INT8_METHOD(multiply_by_winograd);
#endif
