/* New tensors of random numbers. The host draws them, so a seed gives one model on every device. */
#include "tensor/dtype.h"
#include "tensor/tensor.h"
#include "tensor/view.h"

#include <tgraph/init.h>

#include <math.h>

enum { CHUNK = 256, LANES = 4 };

typedef float floats __attribute__((vector_size(4 * LANES)));
typedef int32_t integers __attribute__((vector_size(4 * LANES)));
typedef int32_t two_integers __attribute__((vector_size(8)));
typedef double two_doubles __attribute__((vector_size(16)));

/* SplitMix64. */
static inline __attribute__((always_inline)) int64_t next_bits(uint64_t *seed) {
    uint64_t bits = *seed += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return (int64_t)(bits ^ bits >> 31);
}

/* Numbers in [0, 1). */
static uint64_t fill_uniform(uint64_t seed, two_doubles *pairs, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        ((double *)pairs)[i] = (double)(int64_t)((uint64_t)next_bits(&seed) >> 11) * 0x1p-53;
    return seed;
}

/* log(x) / x, by atanh's series. The system's `log` is scalar, and rounds in its own way. */
static floats log_over_self(floats x) {
    enum { ROOT_OF_HALF = 0x3f3504f3, FRACTION_BITS = 23 };
    const integers exponent = ((integers)x - ROOT_OF_HALF) >> FRACTION_BITS;
    const floats near_one = (floats)((integers)x - exponent * (1 << FRACTION_BITS));
    const floats t = (near_one - 1) / (near_one + 1), tt = t * t;
    const floats series = 1 + tt * (1.0F / 3) + tt * tt * (0.2F + tt * (1.0F / 7));
    return (__builtin_convertvector(exponent, floats) * 0.693147181F + 2 * t * series) / x;
}

/* Marsaglia's polar method, which makes pairs. Rejection has a loop of its own, with no branch. */
static uint64_t fill_normal(uint64_t seed, two_doubles *pairs, int64_t count) {
    union {
        floats vectors[CHUNK / 2 / LANES];
        float each[CHUNK / 2];
    } squares = {0};
    count = (count + 1) >> 1;
    for (int64_t i = 0; i < count;) {
        const int64_t bits = next_bits(&seed);
        const two_doubles point = __builtin_convertvector((two_integers)bits, two_doubles);
        const two_doubles pair = (point + 0.5) * 0x1p-31, square = pair * pair;
        const float radius = (float)(square[0] + square[1]);
        pairs[i] = pair;
        squares.each[i] = radius;
        i += radius < 1;
    }
    for (int64_t i = 0; i * LANES < count; i++)
        squares.vectors[i] = log_over_self(squares.vectors[i]);
    for (int64_t i = 0; i < count; i++)
        pairs[i] *= (double)sqrtf(-2 * squares.each[i]);
    return seed;
}

typedef struct distribution {
    uint64_t (*fill)(uint64_t seed, two_doubles *pairs, int64_t count); /* gives the next seed */
    double offset, scale;
} distribution;

static tg_tensor *new_floats(tg_arena *arena, const tg_view *like, distribution from,
                             tg_error *err) {
    if (!tg_dtype_is_float(like->dtype))
        tg_fail(err, TG_ERROR_ARGUMENT, "%s is not a float dtype", tg_dtype_name(like->dtype));
    if (!isfinite(from.offset) || !isfinite(from.scale) || from.scale < 0)
        tg_fail(err, TG_ERROR_ARGUMENT, "a range or deviation must be finite, and not negative");
    return err->code ? NULL : tgi_tensor_new(tgi_arena_heap(arena), like, true, err);
}

static tg_tensor *draw(tg_arena *arena, uint64_t *seed, const tg_view *like, distribution from,
                       tg_error *err) {
    tg_tensor *tensor = TGI_REQUIRE(arena, err) && TGI_REQUIRE(seed, err)
                            ? new_floats(arena, like, from, err)
                            : NULL;
    if (!tensor)
        return NULL;
    const size_t size = tg_dtype_size(like->dtype);
    const int64_t count = tgi_view_count(like);
    two_doubles chunk[CHUNK / 2] = {0};
    for (int64_t first = 0; first < count; first += CHUNK) {
        const int64_t length = tgi_min(CHUNK, count - first);
        *seed = from.fill(*seed, chunk, length);
        for (two_doubles *pair = chunk; pair < chunk + ((length + 1) >> 1); pair++)
            *pair = from.offset + from.scale * *pair;
        tgi_convert((char *)tensor->data + (size_t)first * size, like->dtype, 1, chunk, TG_F64, 1,
                    length);
    }
    return tgi_arena_adopt(arena, tensor, err);
}

tg_tensor *tg_tensor_uniform(tg_arena *arena, uint64_t *seed, tg_view like, double low, double high,
                             tg_error *err) {
    TGI_ENTER(err, NULL);
    return draw(arena, seed, &like, (distribution){fill_uniform, low, high - low}, err);
}

tg_tensor *tg_tensor_normal(tg_arena *arena, uint64_t *seed, tg_view like, double mean,
                            double deviation, tg_error *err) {
    TGI_ENTER(err, NULL);
    return draw(arena, seed, &like, (distribution){fill_normal, mean, deviation}, err);
}

tg_tensor *tg_tensor_full(tg_arena *arena, tg_view like, double value, tg_error *err) {
    enum { CACHED_BYTES = 16384 };
    TGI_ENTER(err, NULL);
    tg_tensor *tensor = TGI_REQUIRE(arena, err)
                            ? new_floats(arena, &like, (distribution){.offset = value}, err)
                            : NULL;
    if (!tensor)
        return NULL;
    const int64_t bytes = (int64_t)tgi_view_bytes(&like);
    if (bytes)
        tgi_convert(tensor->data, like.dtype, 1, &value, TG_F64, 1, 1);
    for (int64_t done = (int64_t)tg_dtype_size(like.dtype), more = 0; done < bytes; done += more) {
        more = tgi_min(tgi_min(done, CACHED_BYTES), bytes - done);
        memcpy((char *)tensor->data + done, tensor->data, (size_t)more);
    }
    return tgi_arena_adopt(arena, tensor, err);
}
