/* Dense weights times f32 or bf16 activations. Compiled once per tier. */
#include "cpu/gemm/panel.h"

/* Tiles that convert weights as they go serve few rows, and stop at CONVERTING_ROWS. */
#if defined(TGI_BUILD_AVX512)
enum { TILE_ROWS = 6, CONVERTING_ROWS = 4, STREAM_ROWS = 4, DIRECT_ROWS = 36, DEPTH = 512 };
#elif defined(TGI_BUILD_AVX2)
enum { TILE_ROWS = 6, CONVERTING_ROWS = 4, STREAM_ROWS = 2, DIRECT_ROWS = 24, DEPTH = 512 };
#elif defined(TGI_BUILD_NEON)
enum { TILE_ROWS = 6, CONVERTING_ROWS = 4, STREAM_ROWS = 0, DIRECT_ROWS = 8, DEPTH = 512 };
#else
enum { TILE_ROWS = 4, CONVERTING_ROWS = 1, STREAM_ROWS = 0, DIRECT_ROWS = 1, DEPTH = 512 };
#endif
enum { BLOCK_PANELS = (MAX_VECTORS + PANEL_VECTORS - 1) / PANEL_VECTORS };

/*
 * Where a tile could span two panels, one leaves registers for more rows of f32. The weights are
 * then read fewer times and as one stream, which pays while they come from memory for few rows.
 */
#if defined(TGI_BUILD_AVX512)
enum { TALL_ROWS = 8, NARROW_ROWS = 4 * TALL_ROWS };
#else
enum { TALL_ROWS = TILE_ROWS, NARROW_ROWS = 0 };
#endif

/* A constant wherever a tile is built. */
typedef struct tile_kind {
    int rows, vectors;
    tg_dtype dtype; /* of the weights */
    bool paired;    /* x is bf16 too, and a word of each makes two products */
} tile_kind;

/*
 * `half` picks one of the two k in a line of 16-bit weights. Paired f32 weights take two lines, or
 * with `half` only the last one.
 */
VEC_INLINE vec load_weights(tile_kind kind, const char *line, int64_t column, int64_t half) {
    if (kind.dtype == TG_F16)
        return vec_load_f16((const uint16_t *)line + half * TGI_PANEL + column);
#if defined(TGI_BUILD_AVX512)
    if (kind.dtype == TG_F32 && kind.paired) {
        const vec odd = half ? vec_zero() : vec_load((const float *)line + TGI_PANEL + column);
        return (vec)interleave_halves(round_to_bf16(vec_load((const float *)line + column), odd));
    }
#endif
    const vec_uint words = load_words(line + column * 4);
    if (kind.dtype == TG_F32 || kind.paired)
        return (vec)words;
    return (vec)(half ? words & 0xffff0000U : words << 16);
}

VEC_INLINE vec add_product(tile_kind kind, vec sum, vec weights, vec x) {
#if defined(TGI_BUILD_AVX512)
    if (kind.paired)
        return dot_add_bf16(sum, weights, x);
#endif
    (void)kind;
    return vec_fma(weights, x, sum);
}

/* The rows that one address and one stride reach, with no register for each row's offset. */
enum { REACH = TILE_SEAM };

/* Where a tile has got to. */
typedef struct cursor {
    const char *x[(TALL_ROWS + REACH - 1) / REACH], *line;
    int64_t x_stride, x_step, panel_stride;
    int64_t column;
} cursor;

VEC_INLINE void add_step(tile_kind kind, cursor *at, int64_t half,
                         vec sums[TALL_ROWS][MAX_VECTORS]) {
    vec weights[MAX_VECTORS];
    VEC_UNROLL
    for (int64_t v = 0; v < kind.vectors; v++)
        weights[v] = load_weights(kind, at->line + v / PANEL_VECTORS * at->panel_stride,
                                  at->column + v % PANEL_VECTORS * VEC_LANES, half);
    VEC_UNROLL
    for (int64_t r = 0; r < kind.rows; r++) {
        const vec x = (vec)broadcast_word(at->x[r / REACH] + r % REACH * at->x_stride);
        VEC_UNROLL
        for (int64_t v = 0; v < kind.vectors; v++)
            sums[r][v] = add_product(kind, sums[r][v], weights[v], x);
    }
    VEC_UNROLL
    for (int64_t r = 0; r < kind.rows; r += REACH)
        at->x[r / REACH] = stepped(at->x[r / REACH], at->x_step);
}

/* Whether the tile converts its weights as it goes, two k at a time. */
VEC_INLINE bool converts(tile_kind kind) {
    return (kind.dtype == TG_F32) == kind.paired;
}

VEC_INLINE int height_of(tile_kind kind) {
    return converts(kind) ? CONVERTING_ROWS : TILE_ROWS;
}

/* But for a last odd k of a tile that converts. */
VEC_INLINE int64_t steps_of(const tgi_gemm_block *block, tile_kind kind) {
    return converts(kind) ? block->depth / 2 : (block->depth + kind.paired) >> kind.paired;
}

/*
 * A copy that lives no longer than one tile. gcc keeps what all tiles share in vector registers,
 * and each move from there takes the turn of a multiplication.
 */
VEC_INLINE int64_t own_copy(int64_t value) {
    __asm__ volatile("" : "+r"(value));
    return value;
}

/* Whether steps are left. The odds make a tile's loop first in line for registers. */
VEC_INLINE bool goes_on(int64_t left) {
    return __builtin_expect_with_probability(left > 0, 1, 0.998);
}

VEC_INLINE void multiply_tile(tile_kind kind, const tgi_gemm_block *block, int64_t row,
                              int64_t column, lookahead *ahead) {
    float *to = block->sums + row * block->sums_stride + column;
    const bool is_short =
        kind.rows >= height_of(kind) && kind.rows > TILE_SEAM && row + kind.rows > block->rows;
    vec sums[TALL_ROWS][MAX_VECTORS];
    load_sums(block, to, kind.rows, is_short, kind.vectors, sums);
    cursor at = {
        .x = {block->x + row * block->x_stride + block->first * (kind.paired ? 2 : block->x_step)},
        .line = block->weights + column / TGI_PANEL * block->panel_stride,
        .x_stride = kind.rows > 1 ? own_copy(block->x_stride) : 0,
        .x_step = kind.paired ? 4 : own_copy(block->x_step),
        .panel_stride = kind.vectors > PANEL_VECTORS ? own_copy(block->panel_stride) : 0,
        .column = column % TGI_PANEL};
    VEC_UNROLL
    for (int64_t r = REACH; r < kind.rows; r += REACH)
        at.x[r / REACH] = at.x[0] + (r - is_short) * at.x_stride;
    const bool has_halves = kind.dtype != TG_F32 && !kind.paired;
    const bool narrows = kind.dtype == TG_F32 && kind.paired;
    const int64_t line_stride = own_copy(block->line_stride * (narrows ? 2 : 1));
    const int64_t ahead_stride = kind.vectors > PANEL_VECTORS ? own_copy(block->ahead_stride) : 0;
    lookahead own = {stepped(ahead->start, own_copy(0)), own_copy(ahead->done),
                     own_copy(ahead->step)};
    int64_t left = has_halves ? block->depth : steps_of(block, kind);
    if (left < 1 && !narrows) /* see `multiply_nothing` */
        __builtin_unreachable();
    for (; goes_on(left); left--, at.line += line_stride) {
        if (kind.rows > 1 || kind.vectors < PANEL_VECTORS)
            prefetch(&own, kind.vectors > PANEL_VECTORS ? 2 : 1, ahead_stride);
        add_step(kind, &at, 0, sums);
        if (!has_halves)
            continue;
        if (!goes_on(--left))
            break;
        add_step(kind, &at, 1, sums);
    }
    ahead->done = own.done;
    if (narrows && block->depth % 2)
        add_step(kind, &at, 1, sums);
    store_sums(block, to, kind.rows, is_short, kind.vectors, sums);
}

VEC_INLINE int vectors_for(int64_t rows) {
    return (rows + 1) * MAX_VECTORS + 2 <= VEC_REGISTERS ? MAX_VECTORS : 2;
}

/* How many tiles of `rows` rows prefetch for one panel. */
VEC_INLINE int64_t tiles_across(int64_t rows) {
    return rows > 1 || (rows && MAX_VECTORS < PANEL_VECTORS)
               ? tgi_ceil_div(PANEL_VECTORS, vectors_for(rows))
               : 0;
}

/* `rows` rows from `row` on, across all the block's panels. */
VEC_INLINE void multiply_rows(tile_kind kind, const tgi_gemm_block *block, int64_t row, int rows,
                              lookahead *ahead) {
    kind.rows = rows;
    kind.vectors = vectors_for(rows);
    const int64_t width = (int64_t)kind.vectors * VEC_LANES;
    /* Where a vector is half a panel, only the tile that does most of the work has such a form. */
    const bool halves =
        width < TGI_PANEL || (PANEL_VECTORS == 2 && rows == TILE_ROWS && kind.dtype == TG_F32);
    const int64_t columns =
        block->panels * TGI_PANEL - (halves ? block->idle_columns & TGI_PANEL / 2 : 0);
    int64_t column = 0;
    for (; column + width <= columns; column += width)
        multiply_tile(kind, block, row, column, ahead);
    kind.vectors = 2;
    if (width > TGI_PANEL && column + TGI_PANEL <= columns)
        multiply_tile(kind, block, row, column, ahead);
    kind.vectors = 1;
    if (halves && PANEL_VECTORS == 2 && columns % TGI_PANEL)
        multiply_tile(kind, block, row, columns - VEC_LANES, ahead);
}

/* How many of the block's rows go in tall tiles. One row by itself would be slow. */
VEC_INLINE int64_t tall_rows_of(const tgi_gemm_block *block, tile_kind kind) {
    if (!NARROW_ROWS || kind.dtype != TG_F32 || kind.paired || block->panels > 1 ||
        block->idle_columns >= VEC_LANES)
        return 0;
    const int64_t left = block->rows % TALL_ROWS;
    if (left == 1 && block->rows > 1)
        return block->rows - 1 - TALL_ROWS;
    return left > TILE_ROWS ? block->rows : block->rows - left;
}

/* A block without depth. In the tiles, a way past each loop would take much code. */
static __attribute__((noinline)) void multiply_nothing(const tgi_gemm_block *block) {
    for (int64_t row = 0; !block->first && row < block->rows; row++)
        memset(block->sums + row * block->sums_stride, 0, block->panels * TGI_LINE);
}

VEC_INLINE void multiply_block(const tgi_gemm_block *block, tg_dtype dtype, bool paired) {
    if (block->depth < 1) {
        multiply_nothing(block);
        return;
    }
    const tile_kind kind = {.dtype = dtype, .paired = paired};
    const int height = height_of(kind), least = height - (height > TILE_SEAM);
    const int64_t tall = tall_rows_of(block, kind), rest = block->rows - tall;
    const int64_t tiles = tgi_ceil_div(tall, TALL_ROWS) + rest / height * tiles_across(height) +
                          tiles_across(rest % height);
    lookahead ahead = look_ahead(block, tiles * steps_of(block, kind));
    for (int64_t top = 0; top < tall; top += TALL_ROWS) {
        prefetch_upcoming(block, top, tgi_min(TALL_ROWS, tall - top));
        multiply_tile((tile_kind){TALL_ROWS, 2, dtype}, block, top, 0, &ahead);
    }
    int64_t row = tall;
    /* A small batch is bound by arithmetic, and would feel a sixth row. */
    if (NARROW_ROWS > 0 && dtype == TG_F32 && !paired && block->panels == 1 &&
        rest == TILE_ROWS - 1) {
        multiply_tile((tile_kind){TILE_ROWS - 1, 2, dtype}, block, row, 0, &ahead);
        return;
    }
    for (; row + least <= block->rows; row += height) {
        prefetch_upcoming(block, row, height);
        multiply_rows(kind, block, row, height, &ahead);
    }
    /* Spelled out, since clang unrolls a loop here too late to keep the sums in registers. */
    const int64_t left = block->rows - row;
    if (left == 1 && least > 1)
        multiply_rows(kind, block, row, 1, &ahead);
    if (left == 2 && least > 2)
        multiply_rows(kind, block, row, 2, &ahead);
    if (left == 3 && least > 3)
        multiply_rows(kind, block, row, 3, &ahead);
    if (left == 4 && least > 4)
        multiply_rows(kind, block, row, 4, &ahead);
}

static __attribute__((noinline)) void multiply_f32(const tgi_gemm_block *block) {
    multiply_block(block, TG_F32, false);
}

static void multiply(const tgi_gemm_block *block) {
    if (block->format.quant.bits)
        TGI_TIERED(tgi_gemm_multiply_float_codes)(block);
    else if (block->format.dtype == TG_F32)
        multiply_f32(block);
    else if (block->format.dtype == TG_BF16)
        multiply_block(block, TG_BF16, false);
    else
        multiply_block(block, TG_F16, false);
}

#if defined(TGI_BUILD_AVX512)
static __attribute__((noinline)) void multiply_bf16(const tgi_gemm_block *block) {
    multiply_block(block, TG_BF16, true);
}

static void multiply_as_bf16(const tgi_gemm_block *block) {
    if (block->format.dtype == TG_BF16)
        multiply_bf16(block);
    else
        multiply_block(block, TG_F32, true);
}

/* Rows are padded with zeros to whole lines of 32. */
static void round_bf16(const tgi_rows *x, int64_t first, int64_t rows, int64_t k,
                       tgi_rounding rounding, char *to, int64_t stride) {
    (void)rounding;
    for (int64_t r = 0; r < rows; r++) {
        const float *row = tgi_row_at(x, first + r);
        for (int64_t i = 0; i < k; i += (int64_t)2 * VEC_LANES) {
            const int64_t second = tgi_min(i + VEC_LANES, k);
            store_words(to + r * stride + i * 2,
                        round_to_bf16(vec_load_up_to(row + i, k - i),
                                      vec_load_up_to(row + second, k - second)));
        }
    }
}

/* From f32 weights, under TG_PRECISION_FAST. */
static void narrow(const tgi_weight_format *format, const char *from, char *to, int64_t depth) {
    (void)format;
    const tile_kind kind = {.dtype = TG_F32, .paired = true};
    for (int64_t k = 0; k < depth; k += 2, to += TGI_LINE) {
        VEC_UNROLL
        for (int64_t column = 0; column < TGI_PANEL; column += VEC_LANES) {
            store_words(to + column * 4,
                        (vec_uint)load_weights(kind, from + k * TGI_LINE, column, k + 1 == depth));
        }
    }
}

const tgi_gemm_method tgi_gemm_bf16_avx512 = {.round = round_bf16,
                                              .multiply = multiply_as_bf16,
                                              .expand = narrow,
                                              .multiply_expanded = multiply_bf16,
                                              .stream_rows = TILE_ROWS,
                                              .direct_rows = 16,
                                              .panels = BLOCK_PANELS,
                                              .depth = DEPTH};
#endif

VEC_INLINE void widen(tg_dtype dtype, const char *from, float *to, int64_t depth) {
    for (int64_t k = 0; k < depth; k += 2, from += TGI_LINE) {
        VEC_UNROLL
        for (int64_t half = 0; half < 2; half++) {
            TUNED_UNROLL
            for (int64_t column = 0; column < TGI_PANEL; column += VEC_LANES)
                vec_store(to + (k + half) * TGI_PANEL + column,
                          load_weights((tile_kind){.dtype = dtype}, from, column, half));
        }
    }
}

static void expand(const tgi_weight_format *format, const char *from, char *to, int64_t depth) {
    if (format->quant.bits)
        TGI_TIERED(tgi_gemm_dequantize)(format, from, to, depth);
    else if (format->dtype == TG_BF16)
        widen(TG_BF16, from, (float *)to, depth);
    else
        widen(TG_F16, from, (float *)to, depth);
}

const tgi_gemm_method TGI_TIERED(tgi_gemm_f32) = {.multiply = multiply,
                                                  .expand = expand,
                                                  .multiply_expanded = multiply_f32,
                                                  .stream_rows = STREAM_ROWS,
                                                  .narrow_rows = NARROW_ROWS,
                                                  .tall_rows = TALL_ROWS,
                                                  .direct_rows = DIRECT_ROWS,
                                                  .panels = BLOCK_PANELS,
                                                  .depth = DEPTH};
