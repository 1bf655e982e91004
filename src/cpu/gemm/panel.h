/* Reading packed panels a vector at a time. */
#ifndef TGI_CPU_GEMM_PANEL_H
#define TGI_CPU_GEMM_PANEL_H

#include "cpu/gemm/kernels.h"
#include "cpu/vector/vector.h"

enum { PANEL_VECTORS = TGI_PANEL / VEC_LANES };

VEC_INLINE vec_uint load_words(const void *from) {
    vec_uint words;
    memcpy(&words, from, sizeof words);
    return words;
}

VEC_INLINE void store_words(void *to, vec_uint words) {
    memcpy(to, &words, sizeof words);
}

VEC_INLINE vec_uint broadcast_word(const void *from) {
    uint32_t word = 0;
    memcpy(&word, from, sizeof word);
    return (vec_uint){0} + word;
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
