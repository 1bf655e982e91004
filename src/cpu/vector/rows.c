/* Norms, softmax and rotary embedding of one row. */
#include "cpu/vector/math.h"
#include "cpu/vector/tier.h"

/* Sums are split this many ways, so that an addition need not wait for the one before. */
enum { WAYS = 4 };

/* The sums of `x - center` and of its squares. */
VEC_INLINE void moments(const float *x, float center, int64_t count, float *sum, float *squares) {
    vec sums[WAYS] = {0}, square_sums[WAYS] = {0};
    int64_t i = 0;
    for (; i + (int64_t)WAYS * VEC_LANES <= count; i += (int64_t)WAYS * VEC_LANES) {
        VEC_UNROLL
        for (int64_t way = 0; way < WAYS; way++) {
            const vec value = vec_load(x + i + way * VEC_LANES) - center;
            sums[way] += value;
            square_sums[way] = vec_fma(value, value, square_sums[way]);
        }
    }
    for (; i < count; i += VEC_LANES) {
        const int64_t lanes = tgi_min(count - i, VEC_LANES);
        const vec value =
            vec_select(vec_first_lanes(lanes), vec_load_part(x + i, lanes) - center, vec_zero());
        sums[0] += value;
        square_sums[0] = vec_fma(value, value, square_sums[0]);
    }
    *sum = vec_sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
    *squares = vec_sum_lanes((square_sums[0] + square_sums[1]) + (square_sums[2] + square_sums[3]));
}

void tgi_rms_norm_row(float *to, const float *x, const float *weight, float epsilon,
                      int64_t count) {
    float sum = 0, squares = 0;
    moments(x, 0, count, &sum, &squares);
    const float scale = 1 / sqrtf(squares / (float)count + epsilon);
    int64_t i = 0;
    for (; i + VEC_LANES <= count; i += VEC_LANES)
        vec_store(to + i, vec_load(x + i) * scale * vec_load(weight + i));
    const int64_t left = count - i;
    if (left)
        vec_store_part(to + i, vec_load_part(x + i, left) * scale * vec_load_part(weight + i, left),
                       left);
}

void tgi_layer_norm_row(float *to, const float *x, const float *weight, const float *bias,
                        float epsilon, int64_t count) {
    float sum = 0, squares = 0;
    moments(x, 0, count, &sum, &squares);
    const float mean = sum / (float)count;
    /* The second pass also finds the mean's rounding error, so that a constant row gives zeros. */
    moments(x, mean, count, &sum, &squares);
    const float error = sum / (float)count;
    const float variance = squares / (float)count - error * error;
    const float scale = 1 / sqrtf((variance < 0 ? 0 : variance) + epsilon);
    int64_t i = 0;
    for (; i + VEC_LANES <= count; i += VEC_LANES)
        vec_store(to + i, vec_fma((vec_load(x + i) - mean - error) * scale, vec_load(weight + i),
                                  vec_load(bias + i)));
    const int64_t left = count - i;
    if (left)
        vec_store_part(to + i,
                       vec_fma((vec_load_part(x + i, left) - mean - error) * scale,
                               vec_load_part(weight + i, left), vec_load_part(bias + i, left)),
                       left);
}

void tgi_softmax_row(float *to, const float *x, int64_t count) {
    enum { RUN = 64 * VEC_LANES }; /* summed on its own, so that a long row stays accurate */
    const float largest = tgi_reduce_row(TGI_REDUCE_MAX, x, count);
    const int64_t left = count % VEC_LANES, whole = count - left;
    vec end = vec_zero();
    if (left)
        end = vec_select(vec_first_lanes(left), vec_exp(vec_load_part(x + whole, left) - largest),
                         end);
    vec total = end;
    for (int64_t start = 0; start < whole; start += RUN) {
        vec sum = vec_zero();
        for (int64_t i = start; i < tgi_min(start + RUN, whole); i += VEC_LANES) {
            const vec weight = vec_exp(vec_load(x + i) - largest);
            vec_store(to + i, weight);
            sum += weight;
        }
        total += sum;
    }
    const float scale = 1 / vec_sum_lanes(total);
    for (int64_t i = 0; i < whole; i += VEC_LANES)
        vec_store(to + i, vec_load(to + i) * scale);
    if (left)
        vec_store_part(to + whole, end * scale, left);
}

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
