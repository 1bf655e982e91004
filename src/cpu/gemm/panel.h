/* Reading packed panels a vector at a time. */
#ifndef TGI_CPU_GEMM_PANEL_H
#define TGI_CPU_GEMM_PANEL_H

#include "cpu/gemm/dot.h"
#include "cpu/gemm/kernels.h"

/* Under a sanitizer, clang cannot unroll all that it is asked to. */
#if defined(__clang__)
#pragma clang diagnostic ignored "-Wpass-failed"
#endif

/* Goes before a loop over a panel's vectors, which is worth unrolling only where they are few. */
#if VEC_LANES >= 8
#define ACROSS_PANEL VEC_UNROLL
#else
#define ACROSS_PANEL KEEP_LOOP
#endif

enum { PANEL_VECTORS = TGI_PANEL / VEC_LANES, MAX_VECTORS = 4 /* across a tile */ };

VEC_INLINE vec_uint load_words(const void *from) {
    vec_uint words;
    memcpy(&words, from, sizeof words);
    return words;
}

VEC_INLINE void store_words(void *to, vec_uint words) {
    memcpy(to, &words, sizeof words);
}

/*
 * NEON can multiply by a float's lane without a broadcast. On AMD, integer adds are slower on what
 * was broadcast as a float.
 */
VEC_INLINE vec_uint broadcast_word(const void *from) {
#if defined(TGI_BUILD_NEON)
    float word = 0;
    memcpy(&word, from, sizeof word);
    return (vec_uint)vec_broadcast(word);
#else
    uint32_t word = 0;
    memcpy(&word, from, sizeof word);
    return (vec_uint){0} + word;
#endif
}

/* One code in each byte. `codes` points into the first line of run 0. */
VEC_INLINE vec_uint load_quad(const char *codes, int bits, int64_t run, int64_t quad) {
    vec_uint all = {0};
    VEC_UNROLL
    for (int power = 0; power < 4; power++) {
        if (!(bits >> power & 1))
            continue;
        const tgi_plane plane = tgi_plane_of(bits, 1 << power, run, quad);
        const vec_uint words = held(load_words(codes + plane.line * TGI_LINE)) >> plane.run_shift;
        /* gcc does not merge the two shifts by itself. */
        if (!__builtin_constant_p(plane.shift - plane.low))
            all |= (words >> plane.shift & plane.mask) << plane.low;
        else if (plane.shift > plane.low)
            all |= words >> (plane.shift - plane.low) & plane.mask << plane.low;
        else
            all |= words << (plane.low - plane.shift) & plane.mask << plane.low;
    }
    return all;
}

/* From 4-bit floats to twice their values, plus half the range of five bits. */
VEC_INLINE vec_uint integers_of_e2m1(vec_uint codes) {
#if defined(TGI_BUILD_AVX512) || defined(TGI_BUILD_AVX2) || defined(TGI_BUILD_NEON)
    static const uint8_t levels[16] = {16, 17, 18, 19, 20, 22, 24, 28,
                                       16, 15, 14, 13, 12, 10, 8,  4};
    return look_up_bytes(levels, codes);
#else
    typedef int8_t signed_bytes __attribute__((vector_size(sizeof(vec))));
    const signed_bytes low = (signed_bytes)codes & 7, negative = (signed_bytes)codes > 7;
    const signed_bytes size = low + ((low > 4) & (low - 4)) + ((low == 7) & 2);
    return (vec_uint)((size ^ negative) - negative + 16);
#endif
}

/*
 * A tile that `is_short` of a row takes the one before TILE_SEAM twice. Code for one more height
 * would be long, and hardly faster.
 */
enum { TILE_SEAM = 3 };

VEC_INLINE void load_sums(const tgi_gemm_block *block, const float *from, int rows, bool is_short,
                          int vectors, vec sums[][MAX_VECTORS]) {
    VEC_UNROLL
    for (int64_t r = 0; r < rows; r++) {
        VEC_UNROLL
        for (int64_t v = 0; v < vectors; v++)
            sums[r][v] = vec_zero();
    }
    if (!block->first)
        return;
    const int64_t stride = block->sums_stride * 4;
    VEC_UNROLL
    for (int64_t r = 0; r < rows; r++) {
        from = r ? stepped(from, r == TILE_SEAM && is_short ? 0 : stride) : from;
        VEC_UNROLL
        for (int64_t v = 0; v < vectors; v++)
            sums[r][v] = vec_load(from + v * VEC_LANES);
    }
}

VEC_INLINE void store_sums(const tgi_gemm_block *block, float *to, int rows, bool is_short,
                           int vectors, vec sums[][MAX_VECTORS]) {
    const int64_t stride = block->sums_stride * 4;
    VEC_UNROLL
    for (int64_t r = 0; r < rows; r++) {
        to = r ? stepped(to, r == TILE_SEAM && is_short ? 0 : stride) : to;
        VEC_UNROLL
        for (int64_t v = 0; v < vectors; v++)
            vec_store(to + v * VEC_LANES, sums[r][v]);
    }
}

/* Spreads the prefetching of the next block evenly over the steps of this one. */
typedef struct lookahead {
    const char *start;
    int64_t done, step; /* in 256ths of a byte */
} lookahead;

/* Without a next block, it keeps prefetching one address. */
VEC_INLINE lookahead look_ahead(const tgi_gemm_block *block, int64_t steps) {
    return (lookahead){block->ahead, 0,
                       block->ahead_bytes && steps ? (block->ahead_bytes << 8) / steps : 0};
}

/* One step, for `panels` that lie `stride` bytes apart. */
VEC_INLINE void prefetch(lookahead *ahead, int panels, int64_t stride) {
    VEC_UNROLL
    for (int64_t i = 0; i < panels; i++)
        __builtin_prefetch(ahead->start + (ahead->done >> 8) + i * stride, 0, 2);
    ahead->done += ahead->step;
}

/* Several steps, which may cover any number of cache lines. */
VEC_INLINE void prefetch_share(lookahead *ahead, int64_t steps) {
    const char *line = ahead->start + (ahead->done >> 8);
    ahead->done += ahead->step * steps;
    for (; line < ahead->start + (ahead->done >> 8); line += TGI_ALIGNMENT)
        __builtin_prefetch(line, 0, 2);
}

static __attribute__((noinline, unused)) void prefetch_upcoming(const tgi_gemm_block *block,
                                                                int64_t top, int64_t rows) {
    for (int i = 0; i < block->upcoming_count; i++) {
        const tgi_tile *tile = &block->upcoming[i];
        for (int64_t row = top; row < top + rows; row++)
            for (int64_t byte = 0; byte < block->panels * TGI_LINE; byte += TGI_ALIGNMENT)
                __builtin_prefetch((const char *)tile->data + row * tile->row_stride * 4 + byte, 0,
                                   2);
    }
    /* Or gcc finds that the function has no effect, and drops its calls. */
    __asm__ volatile("");
}

/*
 * Writes a line of f32 for each scale and each bias of a slab of `depth`. With `for_integers`, they
 * suit codes of `tgi_integer_bits` less half their range.
 */
void TGI_TIERED(tgi_gemm_read_factors)(const tgi_weight_format *format, const char *slab,
                                       int64_t depth, bool for_integers, float *to);

tgi_gemm_expand TGI_TIERED(tgi_gemm_dequantize);
/* One row of f32 times 8-bit float codes, with the bits that dequantizing them first gives. */
tgi_gemm_multiply TGI_TIERED(tgi_gemm_multiply_float_codes);

#endif
