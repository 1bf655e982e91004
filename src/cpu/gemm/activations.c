/* Rounding activations to int8. Compiled once per tier. */
#include "cpu/gemm/activations.h"

enum { QUAD_MASK = TGI_WIDEST_GROUP / 4 - 1 };

/* Adding this leaves the rounded integer in the low bits. */
static const float shifter = 0x1.8p23F;

/* Groups are rounded a vector of them at a time, which shares the slow sums across lanes. */
typedef struct batch {
    int count, code_bits;
    int64_t size, run_stride;
    const float *values[VEC_LANES];
    tgi_group_header *headers[VEC_LANES];
    char *bytes[VEC_LANES];
    tgi_outlier *outliers[VEC_LANES];
} batch;

/* Lane i of each is about all the lanes of one vector. */
typedef struct folded {
    vec largest;
    vec sums[2]; /* of the first two lanes of each quad, and of the other two */
} folded;

VEC_INLINE folded fold_lanes(const vec *parts, int count) {
    vec square[VEC_LANES];
    VEC_UNROLL
    for (int i = 0; i < VEC_LANES; i++)
        square[i] = parts[i < count ? i : 0];
    vec_transpose(square);
    folded all = {square[0], {square[0], square[2]}};
    VEC_UNROLL
    for (int i = 1; i < VEC_LANES; i++) {
        all.largest = vec_max(square[i], all.largest);
        if (i != 2)
            all.sums[i / 2 % 2] += square[i];
    }
    return all;
}

static __attribute__((noinline)) vec largest_lanes(const vec *parts, int count) {
    return fold_lanes(parts, count).largest;
}

static __attribute__((noinline)) void sum_lanes(const vec *parts, int count, vec sums[2]) {
    const folded all = fold_lanes(parts, count);
    sums[0] = all.sums[0];
    sums[1] = all.sums[1];
}

/* The quad of each lane, for the vector at `first` of a group. */
VEC_INLINE vec_uint quads_at(int64_t first) {
    static const uint32_t quads[] = {0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3};
    return load_words(quads) + (uint32_t)(first / 4);
}

/* Each lane's two largest magnitudes, with their quads in place of their lowest bits. */
VEC_INLINE void find_peaks(const float *x, int64_t size, vec *largest, vec *second) {
    vec most = vec_zero(), next = vec_zero();
    TUNED_UNROLL
    for (int64_t i = 0; i < size; i += VEC_LANES) {
        const vec_uint magnitudes = (vec_uint)vec_load(x + i) & (INT32_MAX - QUAD_MASK);
        const vec tagged = (vec)(magnitudes | quads_at(i));
        if (i)
            next = i == VEC_LANES ? vec_min(tagged, most) : vec_max(vec_min(tagged, most), next);
        most = i ? vec_max(tagged, most) : tagged;
    }
    *largest = most;
    *second = next;
}

/* The magnitude that each group's steps reach, to within a millionth. Any outlier gets its quad. */
VEC_INLINE vec find_limits(const batch *groups, int64_t size) {
    const int count = groups->count;
    vec largest[VEC_LANES], second[VEC_LANES];
    for (int i = 0; i < count; i++)
        find_peaks(groups->values[i], size, &largest[i], &second[i]);
    const vec_uint peaks = (vec_uint)largest_lanes(largest, count);
    const vec peak_sizes = (vec)(peaks & ~(uint32_t)QUAD_MASK);
    if (!tgi_has_outlier(size))
        return peak_sizes;
    for (int i = 0; i < count; i++) {
        /* A lane holds no two values of one quad. */
        const vec_uint is_peak = (vec_uint)((((vec_uint)largest[i] ^ peaks[i]) & QUAD_MASK) == 0);
        largest[i] = (vec)(((vec_uint)second[i] & is_peak) | ((vec_uint)largest[i] & ~is_peak));
        groups->outliers[i]->quad = peaks[i] & QUAD_MASK;
    }
    const vec_uint others = (vec_uint)largest_lanes(largest, count) & ~(uint32_t)QUAD_MASK;
    return vec_max((vec)others, peak_sizes * 0.5F);
}

VEC_INLINE vec within_limit(vec shifted) {
    return vec_min(vec_max(shifted, vec_broadcast(shifter - TGI_INT8_LIMIT)),
                   vec_broadcast(shifter + TGI_INT8_LIMIT));
}

/* Fills in the excess, and returns its part of the row term. */
VEC_INLINE vec round_excess(const float *x, vec inverse, tgi_outlier *peak) {
    const vec shift = vec_broadcast(shifter);
    const vec steps = vec_fma(vec_load_part(x + (int64_t)peak->quad * 4, 4), inverse, shift);
    const vec excess = steps - within_limit(steps);
    char bytes[VEC_LANES];
    store_low_bytes(bytes, (vec_uint)(excess + shift));
    memcpy(peak->excess, bytes, sizeof peak->excess);
    /* In these quads it meets codes that have had the limit added. */
    const bool is_offset = peak->quad % (2 * TGI_RUN_QUADS) - TGI_RUN_QUADS < WINOGRAD_QUADS;
    return excess * (float)(is_offset * TGI_INT8_LIMIT);
}

/* The lanes of `sum` and `row_term` are still to be added up. */
VEC_INLINE void round_group(const batch *groups, int index, int64_t size, vec inverse, vec *sum,
                            vec *row_term) {
    const bool has_outlier = tgi_has_outlier(size);
    const float *x = groups->values[index];
    char *to = groups->bytes[index];
    const int64_t run_stride = groups->run_stride;
    const vec shift = vec_broadcast(shifter);
    vec terms = has_outlier ? round_excess(x, inverse, groups->outliers[index]) : vec_zero();
    vec total = vec_zero(), kept[TGI_WIDEST_GROUP / VEC_LANES];
    TUNED_UNROLL
    for (int64_t i = 0; i < size; i += VEC_LANES) {
        if (i * 4 % TGI_ALIGNMENT == 0)
            __builtin_prefetch(x + i + VEC_LANES * size); /* the next batch */
        const vec steps = vec_fma(vec_load(x + i), inverse, shift);
        const int64_t v = i / VEC_LANES;
        kept[v] = has_outlier ? within_limit(steps) : steps;
        store_low_bytes(to + i / TGI_RUN * run_stride + i % TGI_RUN, (vec_uint)kept[v]);
        total += steps - shift;
        /* Only a tier whose vector is a run has Winograd's tiles. */
        if (VEC_LANES == TGI_RUN && v % 2)
            terms = vec_fma(kept[v - 1] - (shifter - TGI_INT8_LIMIT), kept[v] - shift, terms);
    }
    *sum = total;
    *row_term = vec_select(vec_first_lanes((int64_t)VEC_LANES / TGI_RUN_QUADS * WINOGRAD_QUADS),
                           terms, vec_zero());
}

VEC_INLINE vec_uint negated_integers(vec x) {
    return tgi_f32_bits(shifter) - (vec_uint)(x + shifter);
}

VEC_INLINE vec_uint negated_row_terms(const vec *terms, int count, int64_t size, int code_bits) {
    if (VEC_LANES != TGI_RUN || size == TGI_RUN || code_bits > 4)
        return (vec_uint){0};
    vec sums[2];
    sum_lanes(terms, count, sums);
    return negated_integers(sums[0] + sums[1]);
}

VEC_INLINE vec_uint starts_of(const vec sums[2], int code_bits) {
    if (DOT_OFFSET > 0 && code_bits == 8)
        return (vec_uint){0};
    const vec_uint low = negated_integers(sums[0]) << (code_bits - 1);
    const vec_uint high = negated_integers(sums[1]) << (code_bits - 1);
    return DOT_HAS_PARTIALS ? (low & 0xffff) | high << 16 : low + high;
}

VEC_INLINE void round_sized(batch *groups, int64_t size) {
    const int count = groups->count;
    const vec limits = find_limits(groups, size);
    const vec inverses = vec_select(vec_less(vec_broadcast(0x1p-120F), limits),
                                    (float)TGI_INT8_LIMIT / limits, vec_zero());
    vec parts[VEC_LANES], terms[VEC_LANES], halves[2];
    for (int i = 0; i < count; i++)
        round_group(groups, i, size, vec_broadcast(inverses[i]), &parts[i], &terms[i]);
    sum_lanes(parts, count, halves);
    const vec totals = halves[0] + halves[1];
    const vec scales = limits * (1.0F / TGI_INT8_LIMIT) + totals * 0.0F;
    const vec sums = scales * totals;
    const vec_uint starts = starts_of(halves, groups->code_bits);
    const vec_uint winograd_starts =
        starts + negated_row_terms(terms, count, size, groups->code_bits);
    for (int i = 0; i < count; i++)
        *groups->headers[i] = (tgi_group_header){scales[i], sums[i], starts[i], winograd_starts[i]};
}

static void round_batch(batch *groups) {
    if (groups->count < 1)
        return;
    if (!VEC_IS_TUNED)
        round_sized(groups, groups->size);
    else if (groups->size == TGI_WIDEST_GROUP)
        round_sized(groups, TGI_WIDEST_GROUP);
    else if (tgi_has_outlier(groups->size))
        round_sized(groups, (int64_t)2 * TGI_RUN);
    else
        round_sized(groups, TGI_RUN);
    groups->count = 0;
}

void TGI_TIERED(tgi_gemm_round_int8)(const tgi_rows *x, int64_t first, int64_t rows, int64_t k,
                                     tgi_rounding rounding, char *to, int64_t stride) {
    const int64_t size = rounding.group_size;
    batch groups;
    groups.count = 0;
    groups.code_bits = rounding.code_bits;
    groups.size = size;
    for (int64_t top = 0; top < rows; top += TILE_ROWS) {
        const int64_t height = tgi_min(TILE_ROWS, rows - top);
        if (height < TILE_ROWS)
            round_batch(&groups);
        groups.run_stride = height * TGI_RUN;
        for (int64_t r = 0; r < height; r++) {
            const float *row = tgi_row_at(x, first + top + r);
            char *group = to + top * stride;
            for (int64_t done = 0; done < k; done += size) {
                groups.values[groups.count] = row + done;
                groups.headers[groups.count] = (tgi_group_header *)group + r;
                group += height * TGI_GROUP_HEADER;
                groups.bytes[groups.count] = group + r * TGI_RUN;
                group += height * size;
                if (tgi_has_outlier(size)) {
                    groups.outliers[groups.count] = (tgi_outlier *)group + r;
                    group += height * TGI_OUTLIER;
                }
                if (++groups.count == VEC_LANES)
                    round_batch(&groups);
            }
        }
    }
    round_batch(&groups);
}
