/*
 * Layers. Each takes its weights from the subtree at `path` of `model`, names its nodes by that
 * path, and computes in the dtype of `x`, whatever the weights' dtype or format. Those that
 * read a matrix add its LoRA adapter, if it has one (lora.h).
 */
#ifndef TGRAPH_NN_H
#define TGRAPH_NN_H

#include "ops.h"

TG_BEGIN_DECLS

/** The matrix, or stack of them, at `path`: a quantized subtree, or its leaf `weight`. */
TG_API tg_weight tg_weight_at(tg_trace *trace, const tg_tree *model, const char *path);

/** `x` times the transpose of `weight [out, in]`, plus `bias [out]` if there is one. */
TG_API tg_var tg_linear(tg_var x, const tg_tree *model, const char *path);

/** The rows of `weight [vocabulary, width]` at `ids`, in f32. */
TG_API tg_var tg_embedding(tg_var ids, const tg_tree *model, const char *path);

/** RMS norm over the last axis, scaled by `weight`. */
TG_API tg_var tg_rms_norm(tg_var x, const tg_tree *model, const char *path, double epsilon);

/** Layer norm over the last axis, scaled by `weight`, plus `bias` if there is one. */
TG_API tg_var tg_layer_norm(tg_var x, const tg_tree *model, const char *path, double epsilon);

typedef struct tg_batch_norm_options {
    double epsilon;  /**< default 1e-5 */
    double momentum; /**< the share of a batch in the running statistics; default 0.1 */
    void *reserved[4];
} tg_batch_norm_options;

/**
 * Batch norm of `x [batch, channels, ...]` by `running_mean` and `running_var`, and then `weight`
 * and `bias` if there are any. If the layer has the mode flag `training`, and that is set, it uses
 * the batch's statistics instead, and assigns the running ones.
 */
TG_API tg_var tg_batch_norm(tg_var x, const tg_tree *model, const char *path,
                            const tg_batch_norm_options *options);

/** Group norm of `x [batch, channels, ...]`, and then `weight` and `bias` if there are any. */
TG_API tg_var tg_group_norm(tg_var x, const tg_tree *model, const char *path, int64_t groups,
                            double epsilon);

/** A new key for each call and each run, from the random state at `path`, which a run moves on. */
TG_API tg_var tg_random_next(tg_trace *trace, const tg_tree *tree, const char *path);

/**
 * If the mode flag `training` of `model` is set, zeroes elements with the probability `rate`, and
 * scales the others to keep the mean. Otherwise it gives `x`, and `key` may be none.
 */
TG_API tg_var tg_dropout(tg_var x, tg_var key, double rate, const tg_tree *model);

typedef struct tg_recurrent_options {
    /** The first states, [layers * directions, batch, hidden]. Default: zeros. */
    tg_var hidden, cell;
    void *reserved[4];
} tg_recurrent_options;

typedef struct tg_recurrence {
    tg_var outputs;      /**< [batch, steps, directions * hidden] */
    tg_var hidden, cell; /**< the last states; a GRU has no cell */
} tg_recurrence;

/**
 * Runs over `x [batch, steps, features]`, with PyTorch's weights: `weight_ih_l0`, `weight_hh_l0`,
 * their biases if any, and whichever further layers and `_reverse` directions the subtree has.
 */
TG_API tg_recurrence tg_lstm(tg_var x, const tg_tree *model, const char *path,
                             const tg_recurrent_options *options);
TG_API tg_recurrence tg_gru(tg_var x, const tg_tree *model, const char *path,
                            const tg_recurrent_options *options);

/** [batch, tokens, heads * size] to [batch, heads, tokens, size]. It copies nothing. */
TG_API tg_var tg_split_heads(tg_var x, int64_t heads);
/** The reverse of `tg_split_heads`. */
TG_API tg_var tg_merge_heads(tg_var x);

typedef struct tg_cache_options {
    const char *name; /**< of the state tree; default "cache" */
    tg_dtype dtype;   /**< default: that of the keys */
    tg_dim capacity;  /**< positions in each row; default: the symbol "capacity" */
    double scale;     /**< as in `tg_attention_options` */
    bool disabled;    /**< for training: there is no state, and `keys` are whole sequences */
    /** As in `tg_attention_options`. Their last axis is the capacity, or the tokens if disabled. */
    tg_var mask, bias;
    void *reserved[4];
} tg_cache_options;

/**
 * Causal attention over a cache. It declares the state "cache.`layer`.keys" and ".values", appends
 * `keys` and `values` at `positions`, and lets each query see the cache up to its own position.
 */
TG_API tg_var tg_cached_attention(tg_var queries, tg_var keys, tg_var values, tg_var positions,
                                  int layer, const tg_cache_options *options);

TG_END_DECLS
#endif
