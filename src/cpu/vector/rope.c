/* Rotary embedding of one row. */
#include "cpu/vector/tier.h"

typedef uint64_t vec_pairs __attribute__((vector_size(sizeof(vec))));

/* Half a vector of floats, each as the first of a pair. */
VEC_INLINE vec_pairs spread(const float *from) {
    uint32_t __attribute__((vector_size(sizeof(vec) / 2))) bits;
    memcpy(&bits, from, sizeof bits);
    return __builtin_convertvector(bits, vec_pairs);
}

static void rope_neighbours(float *restrict to, const float *x, const float *cosines,
                            const float *sines, int64_t pairs) {
    int64_t i = 0;
    for (; VEC_IS_TUNED && i + VEC_LANES / 2 <= pairs; i += VEC_LANES / 2) {
        const vec_pairs cosine = spread(cosines + i), sine = spread(sines + i);
        const vec_pairs both = (vec_pairs)vec_load(x + 2 * i);
        const vec signed_sine = (vec)((sine | sine << 32) ^ 0x80000000U);
        vec_store(to + 2 * i, (vec)both * (vec)(cosine | cosine << 32) +
                                  (vec)(both << 32 | both >> 32) * signed_sine);
    }
    for (; i < pairs; i++) {
        to[2 * i] = x[2 * i] * cosines[i] - x[2 * i + 1] * sines[i];
        to[2 * i + 1] = x[2 * i + 1] * cosines[i] + x[2 * i] * sines[i];
    }
}

void tgi_rope_row(float *to, const float *x, const float *cosines, const float *sines,
                  int64_t pairs, bool interleaved) {
    if (interleaved) {
        rope_neighbours(to, x, cosines, sines, pairs);
        return;
    }
    for (int64_t i = 0; i < pairs; i += VEC_LANES) {
        const int64_t lanes = pairs - i;
        const vec a = vec_load_up_to(x + i, lanes), b = vec_load_up_to(x + pairs + i, lanes);
        const vec cosine = vec_load_up_to(cosines + i, lanes),
                  sine = vec_load_up_to(sines + i, lanes);
        vec_store_up_to(to + i, a * cosine - b * sine, lanes);
        vec_store_up_to(to + pairs + i, b * cosine + a * sine, lanes);
    }
}
