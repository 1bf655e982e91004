/*
 * Initialisers. Each makes the subtree that the layer of its name reads, of mutable tensors, with
 * PyTorch's names and distributions. One that draws numbers moves `*seed` on, so a single variable
 * serves a whole model.
 */
#ifndef TGRAPH_INIT_H
#define TGRAPH_INIT_H

#include "tree.h"

TG_BEGIN_DECLS

/** Floats with the dtype and shape of `like`, drawn evenly from `low` to `high`. */
TG_API tg_tensor *tg_tensor_uniform(tg_arena *arena, uint64_t *seed, tg_view like, double low,
                                    double high, tg_error *err);
/** Likewise, from a normal distribution. */
TG_API tg_tensor *tg_tensor_normal(tg_arena *arena, uint64_t *seed, tg_view like, double mean,
                                   double deviation, tg_error *err);
/** Likewise, with `value` everywhere. */
TG_API tg_tensor *tg_tensor_full(tg_arena *arena, tg_view like, double value, tg_error *err);

typedef struct tg_init_options {
    tg_dtype dtype; /**< default f32 */
    bool no_bias;
    /** Draws weights from a normal distribution with this deviation, and makes biases zero. */
    double deviation;
    int layers;         /**< of an LSTM or GRU; default 1 */
    bool bidirectional; /**< of an LSTM or GRU */
    void *reserved[4];
} tg_init_options;

/** `weight [outputs, inputs]` and `bias [outputs]`, uniform within 1 / sqrt(inputs). */
TG_API tg_tree *tg_linear_init(tg_arena *arena, uint64_t *seed, int64_t inputs, int64_t outputs,
                               const tg_init_options *options, tg_error *err);

/** `weight [vocabulary, width]`, normal with deviation 1. */
TG_API tg_tree *tg_embedding_init(tg_arena *arena, uint64_t *seed, int64_t vocabulary,
                                  int64_t width, const tg_init_options *options, tg_error *err);

/** `weight` of ones and `bias` of zeros, for layer and group norm; with `no_bias`, for RMS norm. */
TG_API tg_tree *tg_norm_init(tg_arena *arena, int64_t width, const tg_init_options *options,
                             tg_error *err);

/** Adds the buffers `running_mean` and `running_var` to that, and the flag `training`, set. */
TG_API tg_tree *tg_batch_norm_init(tg_arena *arena, int64_t channels,
                                   const tg_init_options *options, tg_error *err);

/** `weight_ih_l0`, `weight_hh_l0`, `bias_ih_l0` and so on, uniform within 1 / sqrt(hidden). */
TG_API tg_tree *tg_lstm_init(tg_arena *arena, uint64_t *seed, int64_t inputs, int64_t hidden,
                             const tg_init_options *options, tg_error *err);
TG_API tg_tree *tg_gru_init(tg_arena *arena, uint64_t *seed, int64_t inputs, int64_t hidden,
                            const tg_init_options *options, tg_error *err);

/** The buffer that `tg_random_next` reads. Keep it in a tree that is saved with the model. */
TG_API tg_tree *tg_random_init(tg_arena *arena, uint64_t seed, tg_error *err);

TG_END_DECLS
#endif
