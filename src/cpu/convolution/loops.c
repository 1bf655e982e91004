/* Compiled once per tier. */
#include "cpu/convolution/loops.h"

#include "cpu/gemm/panel.h"
#include "cpu/vector/math.h"

/* Between the two passes over a tile, its lines lie this far apart. */
enum { HALF_STRIDE = 6 * VEC_LANES };

VEC_INLINE vec plus_multiple(vec sum, float factor, vec x) {
    return vec_fma(vec_broadcast(factor), x, sum);
}

/* The points are 0, 1, -1, for m = 4 also 2 and -2, and infinity; filters.c has the third matrix.
 */
VEC_INLINE void spread(int m, const vec *d, float *to, int64_t stride) {
    if (m == 2) {
        vec_store(to, d[0] - d[2]);
        vec_store(to + stride, d[1] + d[2]);
        vec_store(to + 2 * stride, d[2] - d[1]);
        vec_store(to + 3 * stride, d[1] - d[3]);
        return;
    }
    const vec even = plus_multiple(d[4], -4, d[2]), odd = plus_multiple(d[3], -4, d[1]);
    const vec near = d[4] - d[2], far = d[3] - d[1];
    vec_store(to, plus_multiple(near, 4, d[0] - d[2]));
    vec_store(to + stride, even + odd);
    vec_store(to + 2 * stride, even - odd);
    vec_store(to + 3 * stride, plus_multiple(near, 2, far));
    vec_store(to + 4 * stride, plus_multiple(near, -2, far));
    vec_store(to + 5 * stride, plus_multiple(d[5] - d[3], -4, far));
}

VEC_INLINE void collect(int m, const float *from, int64_t from_stride, float *to, int64_t stride) {
    const vec first = vec_load(from), last = vec_load(from + (m + 1) * from_stride);
    const vec one = vec_load(from + from_stride), minus_one = vec_load(from + 2 * from_stride);
    const vec even = one + minus_one, odd = one - minus_one;
    if (m == 2) {
        vec_store(to, first + even);
        vec_store(to + stride, odd - last);
        return;
    }
    const vec two = vec_load(from + 3 * from_stride), minus_two = vec_load(from + 4 * from_stride);
    const vec far_even = two + minus_two, far_odd = two - minus_two;
    vec_store(to, first + even + far_even);
    vec_store(to + stride, plus_multiple(odd, 2, far_odd));
    vec_store(to + 2 * stride, plus_multiple(even, 4, far_even));
    vec_store(to + 3 * stride, plus_multiple(odd, 8, far_odd) + last);
}

static void to_points(int m, const float *const *pixels, int64_t channels, float *points,
                      int64_t point_stride) {
    const int64_t side = m + 2;
    _Alignas(vec) float half[TGI_MAX_WINOGRAD_POINTS * VEC_LANES];
    for (int64_t next = 0; next < channels; next += VEC_LANES) {
        /* A ragged last vector overlaps the one before. */
        const int64_t channel = tgi_min(next, channels - VEC_LANES);
        vec line[6];
        for (int64_t row = 0; row < side; row++) {
            VEC_UNROLL
            for (int64_t i = 0; i < 6; i++)
                line[i] = i < 4 || m == 4 ? vec_load(pixels[row * side + i] + channel) : vec_zero();
            spread(m, line, half + row * VEC_LANES, HALF_STRIDE);
        }
        for (int64_t column = 0; column < side; column++) {
            VEC_UNROLL
            for (int64_t i = 0; i < 6; i++)
                line[i] = i < 4 || m == 4 ? vec_load(half + column * HALF_STRIDE + i * VEC_LANES)
                                          : vec_zero();
            spread(m, line, points + column * point_stride + channel, side * point_stride);
        }
    }
}

static void from_points(int m, const float *points, int64_t point_stride, int64_t channels,
                        float *pixels, int64_t row_stride) {
    const int64_t side = m + 2;
    _Alignas(vec) float half[4 * HALF_STRIDE];
    for (int64_t channel = 0; channel < channels; channel += VEC_LANES) {
        for (int64_t column = 0; column < side; column++)
            collect(m, points + column * point_stride + channel, side * point_stride,
                    half + column * VEC_LANES, HALF_STRIDE);
        for (int64_t row = 0; row < m; row++)
            collect(m, half + row * HALF_STRIDE, VEC_LANES, pixels + row * row_stride + channel,
                    channels);
    }
}

static void line_to_points(const float *const *pixels, int64_t channels, float *points,
                           int64_t point_stride) {
    for (int64_t next = 0; next < channels; next += VEC_LANES) {
        const int64_t channel = tgi_min(next, channels - VEC_LANES);
        vec line[TGI_LINE_POINTS];
        VEC_UNROLL
        for (int i = 0; i < TGI_LINE_POINTS; i++)
            line[i] = vec_load(pixels[i] + channel);
        spread(4, line, points + channel, point_stride);
    }
}

/* Place i weighs each point by its i-th power. Infinity counts only for the last. */
static void line_from_points(int m, const float *points, int64_t point_stride, int64_t channels,
                             float *pixels, int64_t stride) {
    for (int64_t channel = 0; channel < channels; channel += VEC_LANES) {
        vec sums[TGI_LINE_POINTS];
        VEC_UNROLL
        for (int i = 0; i < TGI_LINE_POINTS; i++)
            sums[i] = vec_load(points + i * point_stride + channel);
        float *to = pixels + channel;
        vec place = sums[0] + (sums[1] + sums[2]) + (sums[3] + sums[4]);
        KEEP_LOOP
        for (int i = 1; i < m; i++, to += stride) {
            vec_store(to, place);
            sums[2] = -sums[2];
            sums[3] *= 2;
            sums[4] *= -2;
            place = (sums[1] + sums[2]) + (sums[3] + sums[4]);
        }
        vec_store(to, place + sums[5]);
    }
}

/* Where a part of a vector takes more than a mask, code size matters more than a call. */
#if VEC_LANES >= 8
enum { SLIDING_PLACES = 4 };
#define PART_FUNCTION VEC_INLINE
#else
enum { SLIDING_PLACES = 1 };
#define PART_FUNCTION static __attribute__((noinline))
#endif

PART_FUNCTION vec load_part(const float *from, int64_t count) {
    return vec_load_part(from, count);
}

PART_FUNCTION void store_part(float *to, vec x, int64_t count) {
    vec_store_part(to, x, count);
}

VEC_INLINE vec activate(const tgi_finish *how, vec y) {
    const vec moved = y * vec_broadcast(how->scale) + vec_broadcast(how->shift);
    const vec clamped = vec_min(vec_broadcast(how->high), vec_max(vec_broadcast(how->low), moved));
    return how->gates ? y * clamped : clamped;
}

static void finish(const tgi_finish *given, tgi_tile sums, tgi_tile residual, tgi_tile result,
                   int64_t places, int64_t channels) {
    const tgi_finish how = *given;
    for (int64_t place = 0; place < places; place++) {
        const float *from = (const float *)sums.data + place * sums.row_stride;
        float *to = (float *)result.data + place * result.row_stride;
        for (int64_t i = 0; i < channels; i += VEC_LANES) {
            const int64_t count = tgi_min(channels - i, VEC_LANES);
            vec y = load_part(from + i, count);
            if (how.bias)
                y += load_part(how.bias + i, count);
            if (residual.data)
                y += load_part((const float *)residual.data + place * residual.row_stride + i,
                               count);
            store_part(to + i, activate(&how, y), count);
        }
    }
}

/* A row of taps, where what one place reads is what the place before it reads at the next tap. */
VEC_INLINE void slide_shared(const tgi_slide *at, const float *x, const float *weight,
                             int64_t count, vec *sums) {
    vec held[SLIDING_PLACES];
    if (!at->taps[1])
        return;
    VEC_UNROLL
    for (int i = 1; i < SLIDING_PLACES; i++, x += at->place_stride)
        held[i] = load_part(x, count);
    for (int64_t left = at->taps[1]; left > 0; left--) {
        const vec factor = load_part(weight, count);
        VEC_UNROLL
        for (int i = 0; i < SLIDING_PLACES; i++) {
            held[i] = i + 1 < SLIDING_PLACES ? held[i + 1] : load_part(x, count);
            sums[i] = vec_fma(held[i], factor, sums[i]);
        }
        x += at->place_stride;
        weight += at->weight_strides[1];
    }
}

/* A vector of channels at adjacent places, from where `x` points. */
VEC_INLINE void slide_vector(const tgi_slide *at, const float *x, int places, int64_t channel,
                             int64_t count, vec *sums) {
    VEC_UNROLL
    for (int64_t i = 0; i < places; i++)
        sums[i] = vec_broadcast(at->weights ? 0 : -INFINITY);
    const int64_t lane = channel / TGI_PANEL * at->panel_stride + channel % TGI_PANEL;
    for (int64_t row = 0; row < at->taps[0]; row++) {
        const float *tap = x + row * at->tap_strides[0];
        int64_t weight = lane + row * at->weight_strides[0];
        if (places > 1 && at->weights && at->place_stride == at->tap_strides[1]) {
            slide_shared(at, tap, at->weights + weight, count, sums);
            continue;
        }
        for (int64_t left = at->taps[1]; left > 0; left--) {
            if (at->weights) {
                const vec factor = load_part(at->weights + weight, count);
                VEC_UNROLL
                for (int64_t i = 0; i < places; i++)
                    sums[i] =
                        vec_fma(load_part(tap + i * at->place_stride, count), factor, sums[i]);
            } else {
                VEC_UNROLL
                for (int64_t i = 0; i < places; i++)
                    sums[i] = vec_maximum(sums[i], load_part(tap + i * at->place_stride, count));
            }
            tap += at->tap_strides[1];
            weight += at->weight_strides[1];
        }
    }
}

VEC_INLINE void route(const tgi_slide *at, int64_t start, int64_t count, vec peak, vec pending) {
    for (int64_t row = 0; row < at->taps[0]; row++) {
        int64_t tap = start + row * at->tap_strides[0];
        for (int64_t left = at->taps[1]; left > 0; left--, tap += at->tap_strides[1]) {
            const vec x = load_part(at->x + tap, count);
            const vec_mask is_peak = vec_either(vec_equal(x, peak), vec_is_nan(x));
            const vec share = vec_select(is_peak, pending, vec_zero());
            store_part(at->gradient + tap, load_part(at->gradient + tap, count) + share, count);
            pending = vec_select(is_peak, vec_zero(), pending);
        }
    }
}

/* Only single places have a gradient. */
VEC_INLINE void slide_places(const tgi_slide *at, const tgi_finish *how, int64_t first,
                             int places) {
    for (int64_t channel = 0; channel < at->channels; channel += VEC_LANES) {
        const int64_t count = tgi_min(at->channels - channel, VEC_LANES);
        const int64_t start = first * at->place_stride + channel;
        float *y = at->y + first * at->y_stride + channel;
        vec sums[SLIDING_PLACES];
        slide_vector(at, at->x + start, places, channel, count, sums);
        if (places == 1 && at->gradient) {
            route(at, start, count, sums[0], load_part(y, count));
            continue;
        }
        const vec bias = how->bias ? load_part(how->bias + channel, count) : -vec_zero();
        VEC_UNROLL
        for (int64_t i = 0; i < places; i++)
            store_part(y + i * at->y_stride, activate(how, sums[i] + bias), count);
    }
}

static void slide(const tgi_slide *given) {
    const tgi_slide at = *given;
    const tgi_finish how = at.finish ? *at.finish : TGI_PLAIN_FINISH;
    /* A ragged last group overlaps the one before. */
    if (SLIDING_PLACES > 1 && at.places >= SLIDING_PLACES && !at.gradient)
        for (int64_t next = 0; next < at.places; next += SLIDING_PLACES)
            slide_places(&at, &how, tgi_min(next, at.places - SLIDING_PLACES), SLIDING_PLACES);
    else
        for (int64_t place = 0; place < at.places; place++)
            slide_places(&at, &how, place, 1);
}

#if VEC_LANES >= 8
typedef struct column {
    vec rows[3];
} column;

/* A row in the padding has a count of 0. */
VEC_INLINE column load_column(const tgi_small_slide *at, const int64_t *counts, int64_t index,
                              int64_t channel) {
    column loaded = {0};
    if ((uint64_t)index >= (uint64_t)at->length)
        return loaded;
    VEC_UNROLL
    for (int row = 0; row < 3; row++)
        loaded.rows[row] =
            vec_load_part(at->rows[row] + index * at->channels + channel, counts[row]);
    return loaded;
}

VEC_INLINE vec plus_column(vec sum, column x, column weights) {
    VEC_UNROLL
    for (int row = 0; row < 3; row++)
        sum = vec_fma(x.rows[row], weights.rows[row], sum);
    return sum;
}

/* The weights stay in registers, and each column of x is read once, for all that it adds to. */
static void slide_small(const tgi_small_slide *given) {
    tgi_small_slide at = *given;
    const tgi_finish how = *at.finish;
    for (int64_t channel = 0; channel < at.channels; channel += VEC_LANES) {
        const int64_t count = tgi_min(at.channels - channel, VEC_LANES);
        const float *lines = at.weights + channel / TGI_PANEL * 9 * TGI_PANEL + channel % TGI_PANEL;
        int64_t counts[3];
        column weights[3];
        VEC_UNROLL
        for (int64_t row = 0; row < 3; row++) {
            counts[row] = given->rows[row] ? count : 0;
            at.rows[row] = given->rows[row] ? given->rows[row] : given->rows[1];
            VEC_UNROLL
            for (int64_t tap = 0; tap < 3; tap++)
                weights[tap].rows[row] = vec_load(lines + (3 * row + tap) * TGI_PANEL);
        }
        const vec bias = how.bias ? vec_load_part(how.bias + channel, count) : -vec_zero();
        /* The sums that have had one column of their window, and two. */
        vec begun = vec_zero(), further = begun;
        float *y = at.y + channel;
        for (int64_t i = 0; i < (at.places - 1) * at.stride + 3; i++) {
            const column x = load_column(&at, counts, i - at.padding, channel);
            /* The rows that the next row of y adds. */
            const float *below = at.rows[2] + (at.length + i) * at.channels + channel;
            vec_prefetch(below);
            vec_prefetch(below + (at.stride - 1) * at.length * at.channels);
            if (at.stride == 1 || i % 2 == 0) {
                if (i >= 2) {
                    vec_store_part(y, activate(&how, plus_column(further, x, weights[2]) + bias),
                                   count);
                    y += at.channels;
                }
                if (at.stride == 1)
                    further = plus_column(begun, x, weights[1]);
                begun = plus_column(vec_zero(), x, weights[0]);
            } else {
                further = plus_column(begun, x, weights[1]);
            }
        }
    }
}
#else
#define slide_small NULL
#endif

const tgi_window_loops TGI_TIERED(tgi_window_loops) = {
    to_points, from_points, line_to_points, line_from_points, slide, finish, slide_small};
