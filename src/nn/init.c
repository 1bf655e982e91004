/* Initialisers. Numbers are drawn on the host, so a seed gives one model on every device. */
#include "cpu/kernels.h"
#include "nn/common.h"
#include "tensor/tensor.h"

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
        pairs[i] = (point + 0.5) * 0x1p-31;
        const two_doubles square = pairs[i] * pairs[i];
        squares.each[i] = (float)(square[0] + square[1]);
        i += squares.each[i] < 1;
    }
    for (int64_t i = 0; i * LANES < count; i++)
        squares.vectors[i] = log_over_self(squares.vectors[i]);
    for (int64_t i = 0; i < count; i++)
        pairs[i] *= (double)sqrtf(-2 * squares.each[i]);
    return seed;
}

typedef struct distribution {
    /* Gives the next seed. NULL if all values are `offset`. */
    uint64_t (*fill)(uint64_t seed, two_doubles *pairs, int64_t count);
    double offset, scale;
} distribution;

static tg_tensor *draw(tg_arena *arena, uint64_t *seed, tg_view like, distribution from,
                       tg_error *err) {
    if (!tg_dtype_is_float(like.dtype))
        tg_fail(err, TG_ERROR_ARGUMENT, "%s is not a float dtype", tg_dtype_name(like.dtype));
    if (!isfinite(from.offset) || !isfinite(from.scale) || from.scale < 0)
        tg_fail(err, TG_ERROR_ARGUMENT, "a range or deviation must be finite, and not negative");
    tg_tensor *tensor = err->code ? NULL : tgi_tensor_new(tgi_arena_heap(arena), &like, true, err);
    if (!tensor)
        return NULL;
    const size_t size = tg_dtype_size(like.dtype);
    const int64_t count = tgi_view_count(&like);
    two_doubles chunk[CHUNK / 2] = {0};
    if (!from.fill) {
        tgi_convert(chunk, like.dtype, 1, &from.offset, TG_F64, 1, 1);
        tgi_copy_any_tile(&(tgi_tile){.data = tensor->data, .step = 1},
                          &(tgi_tile){.data = (char *)chunk}, size, 1, count);
    }
    for (int64_t first = 0; from.fill && first < count; first += CHUNK) {
        const int64_t length = tgi_min(CHUNK, count - first);
        *seed = from.fill(*seed, chunk, length);
        for (two_doubles *pair = chunk; pair < chunk + ((length + 1) >> 1); pair++)
            *pair = from.offset + from.scale * *pair;
        tgi_convert((char *)tensor->data + (size_t)first * size, like.dtype, 1, chunk, TG_F64, 1,
                    length);
    }
    return tgi_arena_adopt(arena, tensor, err);
}

tg_tensor *tg_tensor_uniform(tg_arena *arena, uint64_t *seed, tg_view like, double low, double high,
                             tg_error *err) {
    TGI_ENTER(err, NULL);
    return TGI_REQUIRE(arena, err) && TGI_REQUIRE(seed, err)
               ? draw(arena, seed, like, (distribution){fill_uniform, low, high - low}, err)
               : NULL;
}

tg_tensor *tg_tensor_normal(tg_arena *arena, uint64_t *seed, tg_view like, double mean,
                            double deviation, tg_error *err) {
    TGI_ENTER(err, NULL);
    return TGI_REQUIRE(arena, err) && TGI_REQUIRE(seed, err)
               ? draw(arena, seed, like, (distribution){fill_normal, mean, deviation}, err)
               : NULL;
}

tg_tensor *tg_tensor_full(tg_arena *arena, tg_view like, double value, tg_error *err) {
    TGI_ENTER(err, NULL);
    return TGI_REQUIRE(arena, err) ? draw(arena, NULL, like, (distribution){NULL, value}, err)
                                   : NULL;
}

/* A layer in the making. */
typedef struct builder {
    tg_arena *arena;
    uint64_t *seed;
    tg_init_options options;
    tg_tree *layer;
    tg_error *err;
} builder;

static builder begin(const char *function, tg_arena *arena, uint64_t *seed, int64_t least_size,
                     const tg_init_options *options, tg_error *err) {
    builder self = {arena, seed, options ? *options : (tg_init_options){0}, .err = err};
    self.options.dtype = self.options.dtype ? self.options.dtype : TG_F32;
    if (tgi_require(arena, function, "arena", err) && tgi_require(seed, function, "seed", err) &&
        (least_size < 1 || self.options.layers < 0))
        tg_fail(err, TG_ERROR_ARGUMENT, "%s: sizes must be 1 or more", function);
    self.layer = tg_record(arena, err);
    return self;
}

static tg_tree *finish(const builder *self) {
    return self->err->code ? NULL : self->layer;
}

/* The builder gives the dtype, and `like` the shape. */
static void add(const builder *self, const char *name, tg_kind kind, tg_view like,
                distribution from) {
    like.dtype = self->options.dtype;
    const tg_leaf leaf = {kind, .tensor = draw(self->arena, self->seed, like, from, self->err)};
    tg_tree_set(self->layer, name, tg_leaf_node(self->arena, leaf, self->err), self->err);
}

static tg_view vector(int64_t length) {
    return TG_VIEW(NULL, TG_F32, length);
}

static tg_view matrix(int64_t rows, int64_t columns) {
    return TG_VIEW(NULL, TG_F32, rows, columns);
}

/* Adds "weight`suffix`" and, unless the options say otherwise, "bias`suffix`". */
static void add_affine(const builder *self, const char *suffix, tg_view weight, int64_t outputs,
                       double fan) {
    const double bound = 1 / sqrt(fan), deviation = self->options.deviation;
    const distribution uniform = {fill_uniform, -bound, 2 * bound};
    char name[64];
    snprintf(name, sizeof name, "weight%s", suffix);
    add(self, name, TG_PARAMETER, weight,
        deviation ? (distribution){fill_normal, 0, deviation} : uniform);
    snprintf(name, sizeof name, "bias%s", suffix);
    if (!self->options.no_bias)
        add(self, name, TG_PARAMETER, vector(outputs), deviation ? (distribution){0} : uniform);
}

tg_tree *tg_linear_init(tg_arena *arena, uint64_t *seed, int64_t inputs, int64_t outputs,
                        const tg_init_options *options, tg_error *err) {
    TGI_ENTER(err, NULL);
    const builder self = begin(__func__, arena, seed, tgi_min(inputs, outputs), options, err);
    add_affine(&self, "", matrix(outputs, inputs), outputs, (double)inputs);
    return finish(&self);
}

tg_tree *tg_convolution_init(tg_arena *arena, uint64_t *seed, int64_t inputs, int64_t outputs,
                             tg_shape window, const tg_convolution_options *convolution,
                             const tg_init_options *options, tg_error *err) {
    TGI_ENTER(err, NULL);
    const builder self = begin(__func__, arena, seed, tgi_min(inputs, outputs), options, err);
    const int64_t groups = convolution && convolution->groups ? convolution->groups : 1;
    bool fits = (window.rank == 1 || window.rank == 2) && groups > 0 && !(inputs % groups) &&
                !(outputs % groups);
    tg_view like =
        convolution && convolution->transposed ? matrix(inputs, outputs) : matrix(outputs, inputs);
    like.shape[1] /= fits ? groups : 1;
    double fan = (double)like.shape[1];
    for (int axis = 0; fits && axis < window.rank; axis++) {
        fits = tg_dim_is_known(window.dims[axis]) && window.dims[axis].value > 0;
        like.shape[like.rank++] = window.dims[axis].value;
        fan *= (double)window.dims[axis].value;
    }
    if (!fits)
        tg_fail(err, TG_ERROR_ARGUMENT,
                "%s: the window needs one or two axes, sizes must be 1 or more, and the groups "
                "must divide the channels",
                __func__);
    add_affine(&self, "", like, outputs, fan);
    return finish(&self);
}

tg_tree *tg_embedding_init(tg_arena *arena, uint64_t *seed, int64_t vocabulary, int64_t width,
                           const tg_init_options *options, tg_error *err) {
    TGI_ENTER(err, NULL);
    const builder self = begin(__func__, arena, seed, tgi_min(vocabulary, width), options, err);
    const double deviation = self.options.deviation ? self.options.deviation : 1;
    add(&self, "weight", TG_PARAMETER, matrix(vocabulary, width),
        (distribution){fill_normal, 0, deviation});
    return finish(&self);
}

static tg_tree *norm_init(const char *function, tg_arena *arena, int64_t width, bool has_statistics,
                          const tg_init_options *options, tg_error *err) {
    const distribution ones = {.offset = 1}, zeros = {0};
    uint64_t unused = 0;
    builder self = begin(function, arena, &unused, width, options, err);
    add(&self, "weight", TG_PARAMETER, vector(width), ones);
    if (!self.options.no_bias)
        add(&self, "bias", TG_PARAMETER, vector(width), zeros);
    if (has_statistics) {
        self.options.dtype = tgi_computed_in(self.options.dtype);
        add(&self, "running_mean", TG_BUFFER, vector(width), zeros);
        add(&self, "running_var", TG_BUFFER, vector(width), ones);
        tg_tree_set(self.layer, "training", tg_mode(arena, true, err), err);
    }
    return finish(&self);
}

tg_tree *tg_norm_init(tg_arena *arena, int64_t width, const tg_init_options *options,
                      tg_error *err) {
    TGI_ENTER(err, NULL);
    return norm_init(__func__, arena, width, false, options, err);
}

tg_tree *tg_batch_norm_init(tg_arena *arena, int64_t channels, const tg_init_options *options,
                            tg_error *err) {
    TGI_ENTER(err, NULL);
    return norm_init(__func__, arena, channels, true, options, err);
}

static tg_tree *recurrent_init(builder self, int64_t inputs, int64_t hidden, int gates) {
    int64_t rows = 0;
    if (!tgi_mul(hidden, gates, &rows))
        tg_fail(self.err, TG_ERROR_LIMIT, "the hidden size overflows");
    const int directions = 1 + self.options.bidirectional;
    for (int layer = 0; layer < tgi_max(self.options.layers, 1) && !self.err->code; layer++) {
        for (int direction = 0; direction < directions; direction++) {
            char suffix[32];
            snprintf(suffix, sizeof suffix, "_ih_l%d%s", layer, direction ? "_reverse" : "");
            add_affine(&self, suffix, matrix(rows, layer ? directions * hidden : inputs), rows,
                       (double)hidden);
            suffix[1] = 'h';
            add_affine(&self, suffix, matrix(rows, hidden), rows, (double)hidden);
        }
    }
    return finish(&self);
}

tg_tree *tg_lstm_init(tg_arena *arena, uint64_t *seed, int64_t inputs, int64_t hidden,
                      const tg_init_options *options, tg_error *err) {
    TGI_ENTER(err, NULL);
    return recurrent_init(begin(__func__, arena, seed, tgi_min(inputs, hidden), options, err),
                          inputs, hidden, 4);
}

tg_tree *tg_gru_init(tg_arena *arena, uint64_t *seed, int64_t inputs, int64_t hidden,
                     const tg_init_options *options, tg_error *err) {
    TGI_ENTER(err, NULL);
    return recurrent_init(begin(__func__, arena, seed, tgi_min(inputs, hidden), options, err),
                          inputs, hidden, 3);
}

tg_tree *tg_random_init(tg_arena *arena, uint64_t seed, tg_error *err) {
    TGI_ENTER(err, NULL);
    const uint32_t key[] = {(uint32_t)seed, (uint32_t)(seed >> 32)};
    return TGI_REQUIRE(arena, err)
               ? tg_buffer(arena, tg_tensor_mutable(arena, TG_VIEW(key, TG_U32, 2), err), err)
               : NULL;
}
