/* Rounding activations to int8. Compiled once per tier. */
#include "cpu/gemm/activations.h"

enum { QUAD_MASK = TGI_MAX_GROUP / 4 - 1, HALF_CHUNK = TGI_CHUNK / 2 };

/* Adding this leaves the rounded integer in the low bits. */
static const float shifter = 0x1.8p23F;

/* Groups are rounded a vector of them at a time, which shares the slow sums across lanes. */
typedef struct batch {
    int count;
    int64_t size, chunk_stride;
    const float *values[VEC_LANES];
    group_header *headers[VEC_LANES];
    char *bytes[VEC_LANES];
} batch;

/* Lane i of the result is the largest lane of `parts[i]`, or else the sum of its lanes. */
static __attribute__((noinline)) vec fold_lanes(const vec *parts, int count, bool largest) {
    vec square[VEC_LANES];
    VEC_UNROLL
    for (int i = 0; i < VEC_LANES; i++)
        square[i] = parts[i < count ? i : 0];
    vec_transpose(square);
    vec most = square[0], sum = square[0];
    VEC_UNROLL
    for (int i = 1; i < VEC_LANES; i++) {
        most = vec_max(square[i], most);
        sum += square[i];
    }
    return largest ? most : sum;
}

/* The quad of each lane, for the vector at `first` of a group. */
VEC_INLINE vec_uint quads_at(int64_t first) {
    static const uint32_t quads[] = {0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3};
    return load_words(quads) + (uint32_t)(first / 4);
}

/* The largest magnitudes, each with its quad in place of its lowest bits. */
VEC_INLINE vec peak_lanes(const float *x, int64_t size) {
    vec largest = vec_zero();
    for (int64_t i = 0; i < size; i += VEC_LANES) {
        const vec_uint magnitudes = (vec_uint)vec_load(x + i) & (INT32_MAX - QUAD_MASK);
        largest = vec_max((vec)(magnitudes | quads_at(i)), largest);
    }
    return largest;
}

VEC_INLINE vec largest_outside(const float *x, int64_t size, uint32_t quad) {
    vec largest = vec_zero();
    for (int64_t i = 0; i < size; i += VEC_LANES) {
        const vec_uint others = (vec_uint)(quads_at(i) != quad);
        largest = vec_max((vec)((vec_uint)vec_load(x + i) & INT32_MAX & others), largest);
    }
    return largest;
}

VEC_INLINE vec within_limit(vec shifted) {
    return vec_min(vec_max(shifted, vec_broadcast(shifter - TGI_INT8_LIMIT)),
                   vec_broadcast(shifter + TGI_INT8_LIMIT));
}

/* Fills in the header's excess, and returns its part of the row term. */
VEC_INLINE vec round_excess(const float *x, vec inverse, group_header *header) {
    const vec shift = vec_broadcast(shifter);
    const vec peak = vec_fma(vec_load_part(x + (int64_t)header->peak * 4, 4), inverse, shift);
    const vec excess = peak - within_limit(peak);
    char bytes[VEC_LANES];
    store_low_bytes(bytes, (vec_uint)(excess + shift));
    memcpy(header->excess, bytes, sizeof header->excess);
    /* In these quads it meets codes that have had the limit added. */
    const bool is_offset = header->peak % TGI_CHUNK_QUADS - HALF_QUADS < WINOGRAD_QUADS;
    return excess * (float)(is_offset * TGI_INT8_LIMIT);
}

/* The lanes of `sum` and `row_term` are still to be added up. */
VEC_INLINE void round_group(const batch *groups, int index, int64_t size, vec inverse, vec *sum,
                            vec *row_term) {
    const float *x = groups->values[index];
    char *to = groups->bytes[index];
    const vec shift = vec_broadcast(shifter);
    vec terms = round_excess(x, inverse, groups->headers[index]);
    vec total = vec_zero();
    for (int64_t done = 0; done < size; done += TGI_CHUNK, to += groups->chunk_stride) {
        VEC_UNROLL
        for (int64_t i = 0; i < HALF_CHUNK; i += VEC_LANES) {
            const vec first = vec_fma(vec_load(x + done + i), inverse, shift);
            const vec second = vec_fma(vec_load(x + done + HALF_CHUNK + i), inverse, shift);
            store_low_bytes(to + i, (vec_uint)within_limit(first));
            store_low_bytes(to + HALF_CHUNK + i, (vec_uint)within_limit(second));
            total += (first - shift) + (second - shift);
            terms = vec_fma(within_limit(first) - (shifter - TGI_INT8_LIMIT),
                            within_limit(second) - shift, terms);
        }
    }
    *sum = total;
    *row_term = terms;
}

/* Only Winograd's tiles read them. */
VEC_INLINE vec_uint negated_row_terms(vec *terms, int count) {
#if defined(TGI_BUILD_AVX512)
    for (int i = 0; i < count; i++)
        terms[i] = vec_select(vec_first_lanes((int64_t)4 * WINOGRAD_QUADS), terms[i], vec_zero());
    return tgi_f32_bits(shifter) - (vec_uint)(fold_lanes(terms, count, false) + shifter);
#else
    (void)terms, (void)count;
    return (vec_uint){0};
#endif
}

VEC_INLINE void round_sized(const batch *groups, int64_t size) {
    const int count = groups->count;
    vec parts[VEC_LANES], terms[VEC_LANES];
    for (int i = 0; i < count; i++)
        parts[i] = peak_lanes(groups->values[i], size);
    const vec_uint peaks = (vec_uint)fold_lanes(parts, count, true);
    for (int i = 0; i < count; i++) {
        groups->headers[i]->peak = peaks[i] & QUAD_MASK;
        parts[i] = largest_outside(groups->values[i], size, peaks[i] & QUAD_MASK);
    }
    const vec limits = vec_max(fold_lanes(parts, count, true), (vec)(peaks | QUAD_MASK) * 0.5F);
    const vec inverses = vec_select(vec_less(vec_broadcast(0x1p-120F), limits),
                                    (float)TGI_INT8_LIMIT / limits, vec_zero());
    for (int i = 0; i < count; i++)
        round_group(groups, i, size, vec_broadcast(inverses[i]), &parts[i], &terms[i]);
    const vec scales = limits * (1.0F / TGI_INT8_LIMIT);
    const vec totals = fold_lanes(parts, count, false);
    /* The second term turns an infinity into NaN. */
    const vec sums = scales * totals + totals * 0.0F;
    const vec_uint row_terms = negated_row_terms(terms, count);
    for (int i = 0; i < count; i++) {
        groups->headers[i]->scale = scales[i];
        groups->headers[i]->sum = sums[i];
        groups->headers[i]->row_term = row_terms[i];
    }
}

static void round_batch(batch *groups) {
    if (groups->count < 1)
        return;
    if (groups->size == 64)
        round_sized(groups, 64);
    else
        round_sized(groups, groups->size);
    groups->count = 0;
}

void TGI_TIERED(tgi_gemm_round_int8)(const tgi_tile *x, int64_t rows, int64_t k, int group_size,
                                     char *to, int64_t stride) {
    batch groups;
    groups.count = 0;
    groups.size = group_size;
    for (int64_t top = 0; top < rows; top += TILE_ROWS) {
        const int64_t height = tgi_min(TILE_ROWS, rows - top);
        groups.chunk_stride = height * TGI_CHUNK;
        for (int64_t r = 0; r < height; r++) {
            char *group = to + top * stride;
            for (int64_t first = 0; first < k; first += group_size) {
                groups.values[groups.count] =
                    (const float *)x->data + (top + r) * x->row_stride + first;
                groups.headers[groups.count] = (group_header *)group + r;
                groups.bytes[groups.count] = group + height * TGI_GROUP_HEADER + r * TGI_CHUNK;
                group += height * (TGI_GROUP_HEADER + group_size);
                if (++groups.count == VEC_LANES)
                    round_batch(&groups);
            }
        }
        round_batch(&groups);
    }
}
