/* Norms and softmax of one row, of floats or of doubles. VEC_ROW_KERNELS makes their table. */
#ifndef TGI_CPU_VECTOR_ROWS_H
#define TGI_CPU_VECTOR_ROWS_H

#include "cpu/rows.h"
#include "cpu/vector/math.h"

/* Work is split this many ways, so that a step need not wait for the one before. */
enum { WAYS = 4, WAYS_LANES = WAYS * VEC_LANES };
/* So many terms are summed on their own, so that a long row stays accurate. */
enum { RUN = 64 * VEC_LANES };

/* The last `count` elements of a row, less than a vector, and then `rest`. */
VEC_INLINE vec load_end(const vec_lane *x, int64_t count, vec_lane rest) {
    return vec_select(vec_first_lanes(count), vec_load_part(x, count), vec_broadcast(rest));
}

typedef struct moments {
    vec_lane mean, mean_square;
} moments;

/* Of `x - centre`. */
VEC_CALLED moments moments_of(const vec_lane *x, vec_lane centre, int64_t count) {
    vec sums[WAYS] = {0}, squares[WAYS] = {0};
    int64_t i = 0;
    for (; i + WAYS_LANES <= count; i += WAYS_LANES) {
        VEC_UNROLL
        for (int64_t way = 0; way < WAYS; way++) {
            const vec value = vec_load(x + i + way * VEC_LANES) - centre;
            sums[way] += value;
            squares[way] = vec_fma(value, value, squares[way]);
        }
    }
    for (; i < count; i += VEC_LANES) {
        const vec value =
            (i + VEC_LANES <= count ? vec_load(x + i) : load_end(x + i, count - i, centre)) -
            centre;
        sums[0] += value;
        squares[0] = vec_fma(value, value, squares[0]);
    }
    return (moments){vec_sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3])) / (vec_lane)count,
                     vec_sum_lanes((squares[0] + squares[1]) + (squares[2] + squares[3])) /
                         (vec_lane)count};
}

static void normalize(void *result, const void *row, int64_t count, const tgi_norm *norm) {
    const vec_lane *x = row, *weight = norm->weight, *bias = norm->bias;
    const int64_t of_weight = norm->masks[0], of_bias = norm->masks[1];
    vec_lane *to = result, mean = 0, error = 0;
    moments found = moments_of(x, 0, count);
    if (bias) {
        /* This also finds the mean's rounding error, so that a constant row gives zeros. */
        found = moments_of(x, mean = found.mean, count);
        error = found.mean;
    }
    const vec_lane variance = found.mean_square - error * error;
    const vec scale = vec_broadcast(
        1 / LANE_FUNCTION(sqrt)((variance < 0 ? 0 : variance) + (vec_lane)norm->epsilon));
    int64_t i = 0;
    for (; !bias && i + VEC_LANES <= count; i += VEC_LANES)
        vec_store(to + i, vec_load(x + i) * scale * vec_load(weight + (i & of_weight)));
    for (; i + VEC_LANES <= count; i += VEC_LANES)
        vec_store(to + i,
                  vec_fma((vec_load(x + i) - mean - error) * scale,
                          vec_load(weight + (i & of_weight)), vec_load(bias + (i & of_bias))));
    const int64_t left = count - i;
    if (left)
        vec_store_part(to + i,
                       vec_fma((vec_load_part(x + i, left) - mean - error) * scale,
                               vec_load_part(weight + (i & of_weight), left),
                               bias ? vec_load_part(bias + (i & of_bias), left) : -vec_zero()),
                       left);
}

/* It skips NaN, which spoils the sum that follows anyway. */
VEC_CALLED vec_lane peak_of(const vec_lane *x, int64_t count) {
    const int64_t whole = count & -VEC_LANES;
    vec peak = vec_broadcast(-INFINITY), other = peak;
    int64_t i = 0;
    for (; i + VEC_LANES < whole; i += (int64_t)2 * VEC_LANES) {
        peak = vec_max(vec_load(x + i), peak);
        other = vec_max(vec_load(x + i + VEC_LANES), other);
    }
    if (i < whole)
        peak = vec_max(vec_load(x + i), peak);
    if (whole < count)
        other = vec_max(load_end(x + whole, count - whole, -INFINITY), other);
    return vec_max_lanes(vec_max(peak, other));
}

static void softmax(void *result, const void *row, int64_t count, const tgi_norm *unused) {
    (void)unused;
    const vec_lane *x = row, peak = peak_of(x, count);
    vec_lane *to = result;
    const int64_t left = count % VEC_LANES, whole = count - left;
    vec end = vec_zero();
    if (left)
        end =
            vec_select(vec_first_lanes(left), vec_exp(load_end(x + whole, left, peak) - peak), end);
    vec total = end;
    for (int64_t start = 0; start < whole; start += RUN) {
        vec sum = vec_zero();
        for (int64_t i = start; i < tgi_min(start + RUN, whole); i += VEC_LANES) {
            const vec weight = vec_exp(vec_load(x + i) - peak);
            vec_store(to + i, weight);
            sum += weight;
        }
        total += sum;
    }
    const vec_lane scale = 1 / vec_sum_lanes(total);
    for (int64_t i = 0; i < whole; i += VEC_LANES)
        vec_store(to + i, vec_load(to + i) * scale);
    if (left)
        vec_store_part(to + whole, end * scale, left);
}

VEC_CALLED tgi_log_total log_total(const void *row, int64_t count) {
    const vec_lane *x = row, peak = peak_of(x, count);
    const int64_t left = count % VEC_LANES, whole = count - left;
    vec total = vec_zero();
    if (left)
        total = vec_select(vec_first_lanes(left),
                           vec_exp_weight(load_end(x + whole, left, peak) - peak), total);
    for (int64_t start = 0; start < whole; start += RUN) {
        vec sum = vec_zero();
        for (int64_t i = start; i < tgi_min(start + RUN, whole); i += VEC_LANES)
            sum += vec_exp_weight(vec_load(x + i) - peak);
        total += sum;
    }
    return (tgi_log_total){peak, LANE_FUNCTION(log)(vec_sum_lanes(total))};
}

static void log_softmax(void *result, const void *row, int64_t count, const tgi_norm *unused) {
    (void)unused;
    const tgi_log_total total = log_total(row, count);
    const vec_lane *x = row, peak = (vec_lane)total.peak, rest = (vec_lane)total.rest;
    for (int64_t i = 0; i < count; i += VEC_LANES)
        vec_store_up_to((vec_lane *)result + i, vec_load_up_to(x + i, count - i) - peak - rest,
                        count - i);
}

#define VEC_ROW_KERNELS                                                                            \
    { normalize, softmax, log_softmax, log_total }

#endif
