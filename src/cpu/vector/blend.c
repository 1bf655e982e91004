/* Weighted sums of rows of f32 or u8. */
#include "cpu/vector/tier.h"
#include "ops/index.h"

/* Four vectors share each tap: of floats as they lie, or of the four bytes in each word. */
enum { WAYS = 4, RUN = WAYS * VEC_LANES };

TUNED_INLINE void blend_run(const tgi_blending *job, int64_t place, int64_t first, bool of_bytes) {
    vec sums[WAYS];
    int64_t columns[WAYS]; /* at a ragged end, vectors overlap */
    TUNED_UNROLL
    for (int64_t way = 0; way < WAYS; way++) {
        sums[way] = vec_broadcast(of_bytes ? 0.5F : 0);
        columns[way] = of_bytes ? tgi_min(first, job->columns - RUN)
                                : tgi_min(first + way * VEC_LANES, job->columns - VEC_LANES);
    }
    for (int64_t left = job->taps, tap = place; left; left--, tap += job->places) {
        const int64_t row = tgi_from_start(job->indices[tap], job->size) * job->inner;
        const vec weight = vec_broadcast(job->weights[tap]);
        vec_uint words = {0};
        if (of_bytes)
            memcpy(&words, job->x + row + columns[0], sizeof words);
        TUNED_UNROLL
        for (int way = 0; way < WAYS; way++)
            sums[way] = vec_fma(of_bytes ? vec_from_int((vec_int)(words >> 8 * way & UINT8_MAX))
                                         : vec_load((const float *)job->x + row + columns[way]),
                                weight, sums[way]);
    }
    const int64_t row = place * job->inner;
    vec_uint words = {0};
    TUNED_UNROLL
    for (int way = 0; way < WAYS; way++) {
        if (of_bytes)
            words |= (vec_uint)vec_to_int(
                         vec_min(vec_max(sums[way], vec_zero()), vec_broadcast(UINT8_MAX)))
                     << 8 * way;
        else
            vec_store((float *)job->result + row + columns[way], sums[way]);
    }
    if (of_bytes)
        memcpy(job->result + row + columns[0], &words, sizeof words);
}

void tgi_blend_places(const tgi_blending *job, int64_t begin, int64_t end) {
    for (int64_t place = begin; place < end; place++) {
        for (int64_t first = 0; first < job->columns; first += RUN) {
            if (job->width == 1)
                blend_run(job, place, first, true);
            else
                blend_run(job, place, first, false);
        }
    }
}
