/* The loops of the kernels for training; see cpu/backward.h. */
#include "cpu/vector/math.h"
#include "cpu/vector/tier.h"

/* The portable tier is compiled for size. */
#if VEC_IS_TUNED
#define LOOP static
#else
#define LOOP static __attribute__((cold))
#endif

/* These loops mostly wait for memory, so AVX-512 shares those of AVX2. */
#if !defined(TGI_BUILD_AVX512)

VEC_INLINE vec first_lanes(vec x, int64_t count, float rest) {
    return count >= VEC_LANES ? x : vec_select(vec_first_lanes(count), x, vec_broadcast(rest));
}

LOOP void norm(const tgi_norm_row *given) {
    const tgi_norm_row row = *given;
    const float share = 1 / (float)row.count;
    const float mean =
        row.is_centred ? tgi_reduce_row(TGI_REDUCE_SUM, row.x, row.count) / (float)row.count : 0;
    vec sums = vec_zero(), squares = sums, slopes = sums, products = sums;
    for (int64_t i = 0, left = row.count; left > 0; i += VEC_LANES, left -= VEC_LANES) {
        const vec x = first_lanes(vec_load_up_to(row.x + i, left) - mean, left, 0);
        const vec g =
            vec_load_up_to(row.cotangent + i, left) * vec_load_up_to(row.weight + i, left);
        sums += x;
        slopes += g;
        squares = vec_fma(x, x, squares);
        products = vec_fma(g, x, products);
    }
    /* As in the forward kernel, this is the mean's rounding error. */
    const float error = row.is_centred ? vec_sum_lanes(sums) * share : 0;
    const float slope = row.is_centred ? vec_sum_lanes(slopes) * share : 0;
    const float variance = vec_sum_lanes(squares) * share - error * error;
    const float scale = 1 / sqrtf((variance < 0 ? 0 : variance) + row.epsilon);
    const float along = (vec_sum_lanes(products) * share - error * slope) * scale;
    for (int64_t i = 0, left = row.count; left > 0; i += VEC_LANES, left -= VEC_LANES) {
        const vec normal = (vec_load_up_to(row.x + i, left) - mean - error) * scale;
        const vec g = vec_load_up_to(row.cotangent + i, left);
        vec_store_up_to(row.of_x + i,
                        (g * vec_load_up_to(row.weight + i, left) - slope - normal * along) * scale,
                        left);
        if (row.of_weight) {
            vec_store(row.of_weight + i, vec_fma(g, normal, vec_load(row.of_weight + i)));
            vec_store(row.of_bias + i, g + vec_load(row.of_bias + i));
        }
    }
}

LOOP void scale_row(float *to, const float *x, float factor, const float *addend, int64_t count) {
    for (int64_t i = 0; i < count; i += VEC_LANES) {
        const vec product = vec_load_up_to(x + i, count - i) * factor;
        vec_store_up_to(to + i, addend ? product + vec_load_up_to(addend + i, count - i) : product,
                        count - i);
    }
}

LOOP void weigh_keys(float *scores, float *slopes, float scale, int64_t count, int64_t width) {
    const vec unseen = vec_broadcast(-INFINITY);
    vec largest = unseen, sum = vec_zero(), products = vec_zero();
    for (int64_t i = 0; i < width; i += VEC_LANES) {
        const vec score =
            first_lanes(vec_load(scores + i) * scale, tgi_max(count - i, 0), -INFINITY);
        vec_store(scores + i, score);
        largest = vec_max(score, largest);
    }
    const float peak = vec_max_lanes(largest), shift = peak == -INFINITY ? 0 : peak;
    for (int64_t i = 0; i < width; i += VEC_LANES) {
        const vec score = vec_load(scores + i), weight = vec_exp_weight(score - shift);
        const vec slope = vec_select(vec_equal(score, unseen), vec_zero(), vec_load(slopes + i));
        vec_store(scores + i, weight);
        vec_store(slopes + i, slope);
        sum += weight;
        products = vec_fma(weight, slope, products);
    }
    const float total = vec_sum_lanes(sum), share = total == 0 ? 0 : 1 / total;
    const float mean = vec_sum_lanes(products) * share;
    for (int64_t i = 0; i < width; i += VEC_LANES) {
        const vec weight = vec_load(scores + i) * share;
        vec_store(scores + i, weight);
        vec_store(slopes + i, weight * (vec_load(slopes + i) - mean));
    }
}

const tgi_backward_kernels TGI_TIERED(tgi_backward) = {norm, scale_row, weigh_keys};

#endif
