/* The first weights of each kind of layer. */
#include "nn/common.h"

#include <math.h>

/* Uniform within `bound` of 0, normal with `deviation`, or else all `value`. */
typedef struct distribution {
    double bound, deviation, value;
} distribution;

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
    tg_leaf leaf = {kind};
    if (from.bound)
        leaf.tensor =
            tg_tensor_uniform(self->arena, self->seed, like, -from.bound, from.bound, self->err);
    else if (from.deviation)
        leaf.tensor = tg_tensor_normal(self->arena, self->seed, like, 0, from.deviation, self->err);
    else
        leaf.tensor = tg_tensor_full(self->arena, like, from.value, self->err);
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
    const double deviation = self->options.deviation;
    const distribution uniform = {.bound = 1 / sqrt(fan)};
    char name[64];
    snprintf(name, sizeof name, "weight%s", suffix);
    add(self, name, TG_PARAMETER, weight,
        deviation ? (distribution){.deviation = deviation} : uniform);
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
        (distribution){.deviation = deviation});
    return finish(&self);
}

static tg_tree *norm_init(const char *function, tg_arena *arena, int64_t width, bool has_statistics,
                          const tg_init_options *options, tg_error *err) {
    const distribution ones = {.value = 1}, zeros = {0};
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
