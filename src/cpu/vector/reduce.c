/* Sums, extremes and their indices, along a row or down columns. */
#include "cpu/vector/math.h"
#include "cpu/vector/tier.h"

enum { WAYS = 4 };

/* The least is the greatest of the negated, so `flip` is VEC_SIGN_BIT for it, or else 0. */
VEC_INLINE vec flipped(bool sums, uint32_t flip, vec x) {
    return sums ? x : (vec)((vec_uint)x ^ flip);
}

VEC_INLINE vec combine(bool sums, vec a, vec b) {
    return sums ? a + b : vec_maximum(a, b);
}

VEC_INLINE float reduce_row(bool sums, uint32_t flip, const float *x, int64_t count) {
    const vec identity = vec_broadcast(sums ? 0 : -INFINITY);
    vec ways[WAYS] = {identity, identity, identity, identity};
    int64_t i = 0;
    for (; i + (int64_t)WAYS * VEC_LANES <= count; i += (int64_t)WAYS * VEC_LANES) {
        VEC_UNROLL
        for (int64_t way = 0; way < WAYS; way++)
            ways[way] =
                combine(sums, ways[way], flipped(sums, flip, vec_load(x + i + way * VEC_LANES)));
    }
    vec all = combine(sums, combine(sums, ways[0], ways[1]), combine(sums, ways[2], ways[3]));
    for (; i + VEC_LANES <= count; i += VEC_LANES)
        all = combine(sums, all, flipped(sums, flip, vec_load(x + i)));
    if (i < count)
        all = combine(sums, all,
                      vec_select(vec_first_lanes(count - i),
                                 flipped(sums, flip, vec_load_part(x + i, count - i)), identity));
    if (sums)
        return vec_sum_lanes(all);
    return vec_mask_bits(vec_is_nan(all))
               ? NAN
               : tgi_f32_from_bits(tgi_f32_bits(vec_max_lanes(all)) ^ flip);
}

float tgi_reduce_row(tgi_reduction kind, const float *x, int64_t count) {
    return kind == TGI_REDUCE_SUM
               ? reduce_row(true, 0, x, count)
               : reduce_row(false, kind == TGI_REDUCE_MIN ? VEC_SIGN_BIT : 0, x, count);
}

/* Takes a band of rows at a time, so that memory is read in a few long streams. */
VEC_INLINE void reduce_columns(bool sums, uint32_t flip, float *to, const float *x, int64_t stride,
                               int64_t count, int64_t columns) {
    enum { BAND = 8 };
    for (int64_t first = 0; first < count; first += BAND) {
        const int64_t end = tgi_min(first + BAND, count);
        for (int64_t column = 0; column < columns; column += VEC_LANES) {
            const int64_t lanes = columns - column;
            vec band = flipped(sums, flip, vec_load_up_to(x + first * stride + column, lanes));
            for (int64_t row = first + 1; row < end; row++)
                band =
                    combine(sums, band,
                            flipped(sums, flip, vec_load_up_to(x + row * stride + column, lanes)));
            const vec before = first ? flipped(sums, flip, vec_load_up_to(to + column, lanes))
                                     : vec_broadcast(sums ? 0 : -INFINITY);
            vec_store_up_to(to + column, flipped(sums, flip, combine(sums, before, band)), lanes);
        }
    }
}

void tgi_reduce_columns(tgi_reduction kind, float *to, const float *x, int64_t stride,
                        int64_t count, int64_t columns) {
    if (kind == TGI_REDUCE_SUM)
        reduce_columns(true, 0, to, x, stride, count, columns);
    else
        reduce_columns(false, kind == TGI_REDUCE_MIN ? VEC_SIGN_BIT : 0, to, x, stride, count,
                       columns);
}

/* Finds the first run that holds the extreme, and searches only that. */
int64_t tgi_find_in_row(tgi_reduction kind, const float *x, int64_t count) {
    enum { RUN = 1024 };
    int64_t start = 0;
    float best = x[0];
    for (int64_t i = 0; i < count && !isnan(best); i += RUN) {
        const float extreme = tgi_reduce_row(kind, x + i, tgi_min(count - i, RUN));
        if (isnan(extreme) || (kind == TGI_REDUCE_MAX ? extreme > best : extreme < best)) {
            best = extreme;
            start = i;
        }
    }
    for (; start < count; start += VEC_LANES) {
        const vec values = vec_load_up_to(x + start, count - start);
        const uint32_t found = vec_mask_bits(isnan(best) ? vec_is_nan(values)
                                                         : vec_equal(values, vec_broadcast(best)));
        if (found)
            return start + __builtin_ctz(found);
    }
    return 0;
}

void tgi_find_in_columns(tgi_reduction kind, int64_t *to, const float *x, int64_t stride,
                         int64_t count, int64_t columns) {
    const float sign = kind == TGI_REDUCE_MAX ? 1 : -1;
    for (int64_t column = 0; column < columns; column += VEC_LANES) {
        const int64_t lanes = tgi_min(columns - column, VEC_LANES);
        vec best = vec_load_up_to(x + column, lanes) * sign;
        vec low = vec_zero(), high = vec_zero(); /* the two halves of each index */
        for (int64_t row = 1; row < count; row++) {
            const vec values = vec_load_up_to(x + row * stride + column, lanes) * sign;
            const vec_mask stays = vec_either(vec_less_equal(values, best), vec_is_nan(best));
            best = vec_select(stays, best, values);
            low = vec_select(stays, low, (vec)((vec_uint){0} + (uint32_t)row));
            high = vec_select(stays, high, (vec)((vec_uint){0} + (uint32_t)(row >> 32)));
        }
        for (int i = 0; i < lanes; i++)
            to[column + i] = (int64_t)((vec_uint)high)[i] << 32 | ((vec_uint)low)[i];
    }
}
