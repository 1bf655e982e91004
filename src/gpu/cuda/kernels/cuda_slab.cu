/*
 * A warp's quick ways through slabs. A step of a tile is two slabs in shared memory, and lane
 * 4g + t reads row g of each.
 */
#if BITS

#define SLAB (tgi_slab_format{FORMAT})

constexpr int SLAB_BYTES = SLAB.size;
constexpr int ROW_SLABS = ceil_div(K, TGI_SLAB_COLUMNS);
constexpr int STAGE_BYTES = 2 * SLAB_BYTES;
constexpr int LOW_BITS = TGI_LOW_BITS(BITS), HIGH_BITS = BITS - LOW_BITS;
constexpr int CHUNK_GROUPS = ceil_div(TGI_CHUNK, SLAB.group_size);
constexpr int GROUP_RUNS = 4 / CHUNK_GROUPS; /* a run is 16 columns */

/* Where this lane's copies for step 0 come from. */
struct sources {
    const char *at[2];
};

FUNCTION sources find_sources(const tgi_project_args &args, const warp_work &work, int64_t offset) {
    sources from;
    UNROLL
    for (int half = 0; half < 2; half++) {
        int row = half * TGI_SLAB_ROWS;
        from.at[half] = find_row(args, work, row) + offset + work.lane * 16;
        from.at[half] += (int64_t)(row / TGI_SLAB_ROWS) * (ROW_SLABS * SLAB_BYTES);
    }
    return from;
}

/* A step that is not wanted is zeros. */
FUNCTION void start_step(const warp_work &work, const sources &from, int step, bool is_wanted,
                         char *stage) {
    UNROLL
    for (int half = 0; half < 2; half++) {
        const char *slab = from.at[half] + (is_wanted ? step * SLAB_BYTES : 0);
        UNROLL
        for (int at = 0; at < SLAB_BYTES; at += 16 * TGI_WARP)
            if (at + 16 * TGI_WARP <= SLAB_BYTES || at + work.lane * 16 < SLAB_BYTES)
                start_copy(stage + half * SLAB_BYTES + at + work.lane * 16, slab + at, is_wanted);
    }
}

/* What one load brings into registers. */
template <int COUNT> struct __align__(4 * COUNT) words {
    uint32_t at[COUNT];
};

/* What a byte of `translate` is above the code's level, and the size of its unit. */
constexpr int BYTE_ZERO = SLAB.codes == TGI_AS_E2M1 ? 12 : SLAB.zero;
constexpr float BYTE_UNIT = SLAB.codes == TGI_AS_E2M1 ? 0.5F : SLAB.codes == TGI_AS_E4M3 ? 256 : 1;

/* For a chunk of a row: a weight is (`offset` + its byte) * scale + bias. */
struct chunk_numbers {
    group_numbers of[CHUNK_GROUPS];
};

FUNCTION chunk_numbers load_numbers(const char *slab, int row, int chunk, int offset) {
    const uint8_t *data = (const uint8_t *)slab;
    constexpr int SIZE = CHUNK_GROUPS * SLAB.pair_size;
    const uint8_t *first = pair_at(SLAB, data, row, (unsigned)chunk * TGI_CHUNK / SLAB.group_size);
    words<ceil_div(SIZE, 4)> pairs;
    if (SIZE < 4)
        pairs.at[0] = read_bits(first, SIZE, 0);
    else
        pairs = *(const decltype(pairs) *)first;
    const auto field = [&](int byte) { return pairs.at[byte / 4] >> byte % 4 * 8; };
    const uint32_t factors = read_factors(SLAB, data, row);
    chunk_numbers numbers;
    UNROLL
    for (int i = 0; i < CHUNK_GROUPS; i++) {
        group_numbers &group = numbers.of[i];
        group = decode_pair(SLAB, field(i * SLAB.pair_size),
                            field((i + 1) * SLAB.pair_size - SLAB.field_size), factors);
        group.scale *= BYTE_UNIT;
        if (offset + BYTE_ZERO)
            group.bias = fma(group.scale, -(float)(offset + BYTE_ZERO), group.bias);
    }
    return numbers;
}

/* Unlike `__byte_perm`, it fills a byte with its sign if the selector's top bit is set. */
FUNCTION uint32_t permute(uint32_t low, uint32_t high, uint32_t selectors) {
    uint32_t picked;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(picked) : "r"(low), "r"(high), "r"(selectors));
    return picked;
}

/* Lane t's two quads of a unit, from the words that hold them, as unsigned bytes. */
FUNCTION uint2 translate(uint32_t low, uint32_t second_low, uint32_t high, int t) {
    if (SLAB.codes == TGI_AS_E2M1) {
        /* Each code picks twice its size from a table, if it has the sign sought, and else 0. */
        uint32_t mixed[2];
        UNROLL
        for (int i = 0; i < 2; i++)
            mixed[i] = 0x0c0c0c0c + permute(0x03020100, 0x0c080604, low >> 16 * i) -
                       permute(0x03020100, 0x0c080604, (low ^ 0x88888888) >> 16 * i);
        return {permute(mixed[0], mixed[1], 0x6420), permute(mixed[0], mixed[1], 0x7531)};
    }
    uint2 quads = {quad_in_word(low, LOW_BITS, 2 * t),
                   quad_in_word(second_low, LOW_BITS, 2 * t + 1)};
    if (HIGH_BITS) {
        quads.x |= quad_in_word(high, HIGH_BITS, 2 * t) << LOW_BITS;
        quads.y |= quad_in_word(high, HIGH_BITS, 2 * t + 1) << LOW_BITS;
    }
    return quads;
}

template <int WIDTH, int COUNT = 1>
FUNCTION words<COUNT> load_words(const char *plane, int row, int unit, int quad) {
    return *(const words<COUNT> *)(plane + TGI_QUAD_OFFSET(WIDTH, (unsigned)row, (unsigned)unit,
                                                           (unsigned)quad));
}

/* All of a unit. */
FUNCTION void load_unit(const char *slab, int row, int unit, uint2 quads[4]) {
    constexpr int LOW_WORDS = LOW_BITS < 4 ? LOW_BITS : 4, HIGH_WORDS = HIGH_BITS ? HIGH_BITS : 1;
    const auto low = load_words<LOW_BITS, LOW_WORDS>(slab, row, unit, 0);
    const auto second_low = BITS == 8 ? load_words<LOW_BITS, LOW_WORDS>(slab, row, unit, 1) : low;
    words<HIGH_WORDS> high = {};
    if (HIGH_BITS)
        high = load_words<HIGH_BITS, HIGH_WORDS>(slab + TGI_PLANE_SIZE(LOW_BITS), row, unit, 0);
    UNROLL
    for (int t = 0; t < 4; t++)
        quads[t] = translate(low.at[t * LOW_WORDS / 4], second_low.at[t * LOW_WORDS / 4],
                             high.at[t * HIGH_WORDS / 4], t);
}

/* Where bf16 holds the levels and the fields exactly, two weights take one rounding together. */
constexpr bool IS_PAIRED = BITS < 8 && (SLAB.fields == TGI_AS_BF16 || SLAB.fields == TGI_AS_E8M0 ||
                                        SLAB.fields == TGI_AS_E4M3);

FUNCTION uint32_t fma_bf16_pairs(uint32_t a, uint32_t b, uint32_t c) {
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    return a;
}

/* Elsewhere a byte becomes an f32 by being placed in the fraction of this. */
constexpr int FLOAT_OFFSET = IS_PAIRED                   ? -BYTE_ZERO
                             : SLAB.codes == TGI_AS_E4M3 ? 0
                             : BITS == 8                 ? 32768
                                                         : 128;

/* The weights of bytes 2i and 2i + 1 of a quad, in bf16. */
FUNCTION uint32_t round_pair(uint32_t quad, int i, group_numbers group) {
    if (IS_PAIRED) {
        constexpr uint32_t ONES = 0x3f803f80, LESS_OFFSETS = (0xc300 + BYTE_ZERO) * 0x10001U;
        const uint32_t raised = __byte_perm(quad, 0x43, i ? 0x4342 : 0x4140);
        return fma_bf16_pairs(fma_bf16_pairs(raised, ONES, LESS_OFFSETS),
                              pack_bf16(group.scale, group.scale),
                              pack_bf16(group.bias, group.bias));
    }
    float levels[2];
    /* An E4M3 with a zero after its sign is an f16, 256 times as small. */
    const uint32_t halves = permute(quad, 0, i ? 0xb3a2 : 0x9180) << 7 & 0xbf80bf80;
    UNROLL
    for (int j = 0; j < 2; j++)
        levels[j] = SLAB.codes == TGI_AS_E4M3 ? load_f16(halves >> 16 * j)
                    : BITS == 8
                        ? f32_from_bits(__byte_perm(quad, 0x47000000, 0x7404 | (2 * i + j) << 4))
                        : f32_from_bits(__byte_perm(quad, 0x43000000, 0x7044 | (2 * i + j) << 8));
    return pack_bf16(fma(levels[0], group.scale, group.bias),
                     fma(levels[1], group.scale, group.bias));
}

struct tile_numbers {
    chunk_numbers half[2];
};

FUNCTION tile_numbers load_tile_numbers(const warp_work &work, const char *stage, int chunk) {
    return {load_numbers(stage, work.g, chunk, FLOAT_OFFSET),
            load_numbers(stage + SLAB_BYTES, work.g, chunk, FLOAT_OFFSET)};
}

/* The two left factors that a unit of the tile is, in bf16. */
FUNCTION void load_factors(const warp_work &work, const char *stage, int unit,
                           const tile_numbers &numbers, uint4 factors[2]) {
    uint2 quads[2];
    UNROLL
    for (int half = 0; half < 2; half++) {
        const char *slab = stage + half * SLAB_BYTES, *high = slab + TGI_PLANE_SIZE(LOW_BITS);
        const uint32_t low = load_words<LOW_BITS>(slab, work.g, unit, 2 * work.t).at[0];
        quads[half] = translate(
            low, BITS == 8 ? load_words<8>(slab, work.g, unit, 2 * work.t + 1).at[0] : low,
            HIGH_BITS ? load_words<HIGH_BITS>(high, work.g, unit, 2 * work.t).at[0] : 0, work.t);
    }
    UNROLL
    for (int i = 0; i < 2; i++) {
        const int group = (unit % 2 * 2 + i) / GROUP_RUNS;
        const group_numbers top = numbers.half[0].of[group], bottom = numbers.half[1].of[group];
        const uint32_t upper = i ? quads[0].y : quads[0].x, lower = i ? quads[1].y : quads[1].x;
        factors[i] = make_uint4(round_pair(upper, 0, top), round_pair(lower, 0, bottom),
                                round_pair(upper, 1, top), round_pair(lower, 1, bottom));
    }
}

#endif
