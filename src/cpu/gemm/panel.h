/* Reading packed panels a vector at a time. */
#ifndef TGI_CPU_GEMM_PANEL_H
#define TGI_CPU_GEMM_PANEL_H

#include "cpu/gemm/kernels.h"
#include "cpu/vector/vector.h"

/* Under a sanitizer, clang cannot unroll all that it is asked to. */
#if defined(__clang__)
#pragma clang diagnostic ignored "-Wpass-failed"
#endif

/* Keeps a loop of constant length from being unrolled, where that would only add code. */
#if defined(__clang__)
#define KEEP_LOOP _Pragma("clang loop unroll(disable)")
#else
#define KEEP_LOOP _Pragma("GCC unroll 1")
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

VEC_INLINE vec_uint broadcast_word(const void *from) {
    float word = 0; /* as which NEON can multiply by it without a broadcast */
    memcpy(&word, from, sizeof word);
    return (vec_uint)vec_broadcast(word);
}

/* One code in each byte. `chunk` points into the chunk's first line. */
VEC_INLINE vec_uint load_quad(const char *chunk, int bits, int quad) {
    vec_uint codes = {0};
    VEC_UNROLL
    for (int power = 0; power < 4; power++) {
        const tgi_plane plane = tgi_plane_of(bits, 1 << power, quad);
        if (bits >> power & 1)
            codes |=
                (load_words(chunk + (int64_t)plane.line * TGI_LINE) >> plane.shift & plane.mask)
                << plane.low;
    }
    return codes;
}

VEC_INLINE void load_sums(const tgi_gemm_block *block, const float *from, int rows, int vectors,
                          vec sums[][MAX_VECTORS]) {
    VEC_UNROLL
    for (int64_t r = 0; r < rows; r++) {
        VEC_UNROLL
        for (int64_t v = 0; v < vectors; v++)
            sums[r][v] = vec_zero();
    }
    if (!block->first)
        return;
    VEC_UNROLL
    for (int64_t r = 0; r < rows; r++) {
        VEC_UNROLL
        for (int64_t v = 0; v < vectors; v++)
            sums[r][v] = vec_load(from + r * block->sums_stride + v * VEC_LANES);
    }
}

VEC_INLINE void store_sums(const tgi_gemm_block *block, float *to, int rows, int vectors,
                           vec sums[][MAX_VECTORS]) {
    VEC_UNROLL
    for (int64_t r = 0; r < rows; r++) {
        VEC_UNROLL
        for (int64_t v = 0; v < vectors; v++)
            vec_store(to + r * block->sums_stride + v * VEC_LANES, sums[r][v]);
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
VEC_INLINE void prefetch_share(lookahead *ahead, int steps) {
    const int64_t share = ahead->step * steps;
    for (int64_t part = 0; part < share; part += TGI_ALIGNMENT << 8)
        __builtin_prefetch(ahead->start + ((ahead->done + part) >> 8), 0, 2);
    ahead->done += share;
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

typedef struct affine {
    vec scale, bias;
} affine;

/* `scales` is the end of a group's codes. */
VEC_INLINE affine load_affine(const char *scales, tg_dtype dtype, int64_t column) {
    const int64_t size = dtype == TG_F32 ? 4 : 2;
    return (affine){vec_load_as(scales + column * size, dtype),
                    vec_load_as(scales + (TGI_PANEL + column) * size, dtype)};
}

#endif
