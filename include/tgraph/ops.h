/*
 * Ops on Vars, with NumPy's conventions: negative axes count from the end, operands broadcast and
 * NaN propagates. Operands of different dtypes are promoted; an integer with a float gives that
 * float's dtype. A `tg_number` that its integer operand's dtype cannot hold is an error.
 */
#ifndef TGRAPH_OPS_H
#define TGRAPH_OPS_H

#include "trace.h"

TG_BEGIN_DECLS

/* Elementwise maths. Integers wrap. Functions that give fractions take integers as f32. */

TG_API tg_var tg_neg(tg_var x);
TG_API tg_var tg_abs(tg_var x);
TG_API tg_var tg_sign(tg_var x); /**< -1, 0 or 1 */
TG_API tg_var tg_square(tg_var x);
TG_API tg_var tg_floor(tg_var x);
TG_API tg_var tg_ceil(tg_var x);
/** Ties go to the even neighbour. */
TG_API tg_var tg_round(tg_var x);
TG_API tg_var tg_reciprocal(tg_var x);
TG_API tg_var tg_sqrt(tg_var x);
TG_API tg_var tg_rsqrt(tg_var x);
TG_API tg_var tg_exp(tg_var x);
TG_API tg_var tg_expm1(tg_var x);
TG_API tg_var tg_log(tg_var x);
TG_API tg_var tg_log1p(tg_var x);
TG_API tg_var tg_sin(tg_var x);
TG_API tg_var tg_cos(tg_var x);
TG_API tg_var tg_tan(tg_var x);
TG_API tg_var tg_tanh(tg_var x);
TG_API tg_var tg_erf(tg_var x);
TG_API tg_var tg_sigmoid(tg_var x);
TG_API tg_var tg_relu(tg_var x);
TG_API tg_var tg_silu(tg_var x);
/** The exact GELU. */
TG_API tg_var tg_gelu(tg_var x);
/** The tanh approximation of GELU, which GPT-2 uses. */
TG_API tg_var tg_gelu_tanh(tg_var x);

TG_API tg_var tg_add(tg_var a, tg_var b);
TG_API tg_var tg_sub(tg_var a, tg_var b);
TG_API tg_var tg_mul(tg_var a, tg_var b);
TG_API tg_var tg_div(tg_var a, tg_var b);
/** Rounds down. An integer divided by 0 gives 0. */
TG_API tg_var tg_floor_div(tg_var a, tg_var b);
/** The result has the sign of `b`. An integer modulo 0 gives 0. */
TG_API tg_var tg_mod(tg_var a, tg_var b);
/** An integer to a negative power is the fraction, truncated. */
TG_API tg_var tg_pow(tg_var a, tg_var b);
TG_API tg_var tg_atan2(tg_var y, tg_var x);
TG_API tg_var tg_minimum(tg_var a, tg_var b);
TG_API tg_var tg_maximum(tg_var a, tg_var b);
TG_API tg_var tg_clip(tg_var x, tg_var low, tg_var high); /**< `high` wins if they cross */

/* Logical on bools, bitwise on integers. */

TG_API tg_var tg_not(tg_var x);
TG_API tg_var tg_and(tg_var a, tg_var b);
TG_API tg_var tg_or(tg_var a, tg_var b);
TG_API tg_var tg_xor(tg_var a, tg_var b);
/** A shift by the width or more, or by a negative count, shifts every bit out. */
TG_API tg_var tg_shift_left(tg_var x, tg_var count);
TG_API tg_var tg_shift_right(tg_var x, tg_var count);

/* Comparisons give bools. */

TG_API tg_var tg_equal(tg_var a, tg_var b);
TG_API tg_var tg_not_equal(tg_var a, tg_var b);
TG_API tg_var tg_less(tg_var a, tg_var b);
TG_API tg_var tg_less_equal(tg_var a, tg_var b);
TG_API tg_var tg_greater(tg_var a, tg_var b);
TG_API tg_var tg_greater_equal(tg_var a, tg_var b);
TG_API tg_var tg_is_nan(tg_var x);
TG_API tg_var tg_is_inf(tg_var x);

/** Selects, so a NaN in the element that is not chosen has no effect. Two numbers give f32. */
TG_API tg_var tg_where(tg_var condition, tg_var if_true, tg_var if_false);
/** A float becomes an integer by truncating and saturating, and NaN becomes 0. Integers wrap. */
TG_API tg_var tg_cast(tg_var x, tg_dtype dtype);

/** A set of axes, or an order of them. As in NumPy, reducing over none changes nothing. */
typedef struct tg_axes {
    int count;
    int axes[TG_MAX_RANK];
    bool keep; /**< a reduction leaves these axes in place, with size 1 */
    bool all;  /**< every axis, in place of the list */
} tg_axes;

/** For a list that is not written out. An op reports one that is too long or out of range. */
TG_API tg_axes tg_axes_of(int count, const int *axes, bool keep);
TG_API tg_axes tg_all_axes(bool keep); /**< every axis, whatever the rank */

/* `tg_sum(x, TG_AXES(0, 2))`, `tg_mean(x, TG_KEEP_AXES(-1))`, `tg_max(x, TG_ALL_AXES)`. */
#define TG_ALL_AXES tg_all_axes(false)
#ifdef __cplusplus
#define TG_AXES(...) tg_axes_of_list(false, __VA_ARGS__)
#define TG_KEEP_AXES(...) tg_axes_of_list(true, __VA_ARGS__)
#else
#define TG_AXES(...) tg_axes_of(TG_COUNT_OF(int, __VA_ARGS__), (const int[]){__VA_ARGS__}, false)
#define TG_KEEP_AXES(...)                                                                          \
    tg_axes_of(TG_COUNT_OF(int, __VA_ARGS__), (const int[]){__VA_ARGS__}, true)
#endif

/* Reductions. Sums and products of bools and narrow integers are 64 bits wide, as in NumPy. */

TG_API tg_var tg_sum(tg_var x, tg_axes axes);
TG_API tg_var tg_product(tg_var x, tg_axes axes);
TG_API tg_var tg_mean(tg_var x, tg_axes axes);
/** The population variance. */
TG_API tg_var tg_variance(tg_var x, tg_axes axes);
/** Reducing an axis of size 0 is an error, for `tg_min` and the arg forms too. */
TG_API tg_var tg_max(tg_var x, tg_axes axes);
TG_API tg_var tg_min(tg_var x, tg_axes axes);
TG_API tg_var tg_any(tg_var x, tg_axes axes);
TG_API tg_var tg_all(tg_var x, tg_axes axes);
TG_API tg_var tg_logsumexp(tg_var x, tg_axes axes);
/** The i64 index of the first NaN, or else of the first largest element. */
TG_API tg_var tg_argmax(tg_var x, int axis);
TG_API tg_var tg_argmin(tg_var x, int axis);
/** Each element is included in its own sum. */
TG_API tg_var tg_cumsum(tg_var x, int axis);
TG_API tg_var tg_softmax(tg_var x, int axis);
TG_API tg_var tg_log_softmax(tg_var x, int axis);

/** Values in order, and the i64 index that each came from. */
typedef struct tg_ranked {
    tg_var values;
    tg_var indices;
} tg_ranked;

/** A stable sort in which NaN counts as the largest value. */
TG_API tg_ranked tg_sort(tg_var x, int axis, bool descending);
/** The `k` largest elements, largest first. */
TG_API tg_ranked tg_top_k(tg_var x, int64_t k, int axis);

/**
 * NumPy's `matmul`: leading axes broadcast, and an operand of rank 1 is a vector. Integers and
 * bools give 64 bits, as sums do.
 */
TG_API tg_var tg_matmul(tg_var a, tg_var b);
/** NumPy's `einsum`, such as "bij,bjk->bik". The cheapest pair is multiplied first. */
TG_API tg_var tg_einsum(const char *equation, const tg_var *operands, int count);

/* Shapes. */

/** One dimension may be -1, which takes what is left. */
TG_API tg_var tg_reshape(tg_var x, tg_shape shape);
/** Merges the axes from `first` to `last`, both included. */
TG_API tg_var tg_flatten(tg_var x, int first, int last);
/** These two add and remove an axis of size 1. */
TG_API tg_var tg_expand_dims(tg_var x, int axis);
TG_API tg_var tg_squeeze(tg_var x, int axis);
/** Axis i of the result is `order.axes[i]` of `x`. TG_ALL_AXES reverses the axes. */
TG_API tg_var tg_transpose(tg_var x, tg_axes order);
TG_API tg_var tg_swap_axes(tg_var x, int a, int b); /**< a transpose of these two */
/** NumPy's `broadcast_to`. */
TG_API tg_var tg_broadcast(tg_var x, tg_shape shape);

/** As a slice's `stop`: to the end, in the direction of the step. */
#define TG_END INT64_MAX

/** Python's `x[start:stop:step]` along one axis. */
TG_API tg_var tg_slice(tg_var x, int axis, int64_t start, int64_t stop, int64_t step);
/** `length` elements from `start`, which must all exist. A negative integer counts from the end. */
TG_API tg_var tg_narrow(tg_var x, int axis, tg_dim start, tg_dim length);
/** The elements at `index` along `axis`, without that axis. */
TG_API tg_var tg_index(tg_var x, int axis, int64_t index);
TG_API tg_var tg_flip(tg_var x, int axis); /**< reverses the order along `axis` */
/** Joins Vars along an axis that they have. */
TG_API tg_var tg_concat(const tg_var *parts, int count, int axis);
/** Joins Vars of one shape along a new axis. */
TG_API tg_var tg_stack(const tg_var *parts, int count, int axis);
/** Writes `count` equal parts of `x` to `parts`. */
TG_API void tg_split(tg_var x, int axis, tg_var *parts, int count);
/** Adds copies of `value`, a scalar or a `tg_number`, at both ends of one axis. */
TG_API tg_var tg_pad(tg_var x, int axis, tg_dim before, tg_dim after, tg_var value);

/* Indexing by integers met at run time. An index outside [-n, n-1] fails the run. */

/** NumPy's `take`: the shape of `indices` replaces `axis`. */
TG_API tg_var tg_take(tg_var x, tg_var indices, int axis);
/** NumPy's `take_along_axis`: `indices` has the rank of `x`, and its other axes broadcast. */
TG_API tg_var tg_gather(tg_var x, tg_var indices, int axis);
/**
 * A copy of `x` with `updates` put where `tg_gather` would read. The last of equal indices wins.
 * `indices` broadcasts to the other axes of `x`, and `updates` to the shape that gives.
 */
TG_API tg_var tg_scatter(tg_var x, tg_var indices, tg_var updates, int axis);
/** As `tg_scatter`, but adds every update to what is there. */
TG_API tg_var tg_scatter_add(tg_var x, tg_var indices, tg_var updates, int axis);
/** `length` elements from the scalar `start`. The run fails unless they all exist. */
TG_API tg_var tg_dynamic_slice(tg_var x, int axis, tg_var start, tg_dim length);
/** A copy of `x` with `update` written from the scalar `start`. The run fails unless it fits. */
TG_API tg_var tg_dynamic_update(tg_var x, int axis, tg_var start, tg_var update);

/* Making values. */

TG_API tg_var tg_full(tg_trace *trace, tg_dtype dtype, tg_shape shape, double value);
/** 0, 1, ..., `length` - 1. */
TG_API tg_var tg_iota(tg_trace *trace, tg_dtype dtype, tg_dim length);
/** A dimension as an i64 scalar. */
TG_API tg_var tg_dim_to_var(tg_trace *trace, tg_dim dim);
/**
 * The reverse: one integer as a dimension. Arithmetic on constants and `tg_dim_to_var`s gives an
 * integer or an expression. Anything else gives a new symbol, "?0", "?1" and so on, which each run
 * binds once it has the value; a negative one fails the run. That cannot happen within a branch, a
 * loop or another traced function.
 */
TG_API tg_dim tg_dim_from_var(tg_var size);

/* Random numbers are a pure function of a key, which is a u32[2]. Use each key once. */

/** A constant, so every run draws the same numbers from it. `tg_random_next` moves on. */
TG_API tg_var tg_random_key(tg_trace *trace, uint64_t seed);
/** Writes `count` independent keys. */
TG_API void tg_random_split(tg_var key, tg_var *keys, int count);
/** Random u32 values. */
TG_API tg_var tg_random_bits(tg_var key, tg_shape shape);
/** Floats in [0, 1). */
TG_API tg_var tg_random_uniform(tg_var key, tg_dtype dtype, tg_shape shape);
/** Floats of mean 0 and deviation 1. */
TG_API tg_var tg_random_normal(tg_var key, tg_dtype dtype, tg_shape shape);
/** Draws an i64 index along the last axis, with probability `softmax(logits)`. */
TG_API tg_var tg_random_categorical(tg_var key, tg_var logits);

/* The ops behind the layers of nn.h. Each gives the dtype of its first operand. */

/**
 * A matrix [rows, columns]: dense in `values` alone, or quantized codes with `quant` and whichever
 * of `scales` and `biases` its mode has.
 */
typedef struct tg_weight {
    tg_var values;
    tg_var scales;
    tg_var biases;
    tg_quant quant;
    void *reserved[4];
} tg_weight;

/** `x [..., k]` times the transpose of `weight [n, k]`. */
TG_API tg_var tg_project(tg_var x, tg_weight weight);
/**
 * Projects by the matrices of the stack `weight [experts, n, k]` that `indices [..., chosen]` pick,
 * and gives [..., chosen, n]. Its rank tells whether `x` is [..., k], which all the chosen experts
 * share, or [..., chosen, k]. An index outside [-experts, experts) fails the run.
 */
TG_API tg_var tg_project_gathered(tg_var x, tg_weight weight, tg_var indices);
/** The rows of `table` at `indices`, in f32 (f64 for an f64 table). */
TG_API tg_var tg_lookup(tg_weight table, tg_var indices);
/** The whole matrix, in f32 (f64 for an f64 one). */
TG_API tg_var tg_weight_values(tg_weight weight);

/** Scales the last axis to a root mean square of 1, then by the vector `weight`, if any. */
TG_API tg_var tg_normalize_rms(tg_var x, tg_var weight, double epsilon);
/** Brings the last axis to mean 0 and variance 1. The vectors `weight` and `bias` may be none. */
TG_API tg_var tg_normalize_layer(tg_var x, tg_var weight, tg_var bias, double epsilon);

typedef struct tg_rope_options {
    double base;        /**< default 10000 */
    int64_t dims;       /**< how many leading features turn; default all */
    bool interleaved;   /**< pairs are neighbours, not the two halves */
    tg_var frequencies; /**< [dims / 2] radians per position, in place of `base` */
    void *reserved[4];
} tg_rope_options;

/** Rotates `x [batch, heads, tokens, size]` by `positions [batch, tokens]` or `[tokens]`. */
TG_API tg_var tg_rope(tg_var x, tg_var positions, const tg_rope_options *options);

typedef struct tg_attention_options {
    double scale; /**< default 1 / sqrt(size) */
    /** A query sees the keys up to its position. By default the last query is at the last key. */
    bool causal;
    /** The queries' positions, [batch, tokens] or [tokens]. Setting them implies `causal`. */
    tg_var positions;
    /** Bools, true where a query sees a key, that broadcast to [batch, heads, tokens, keys]. */
    tg_var mask;
    /** Floats that broadcast likewise and are added to the scores. */
    tg_var bias;
    void *reserved[4];
} tg_attention_options;

/**
 * Attention of `queries [batch, heads, tokens, size]` over `keys` and `values [batch, kv_heads,
 * keys, size]`, where `kv_heads` divides `heads`. A key that a query does not see has no effect on
 * it, even if NaN, and a query that sees none gives zeros.
 */
TG_API tg_var tg_attention(tg_var queries, tg_var keys, tg_var values,
                           const tg_attention_options *options);

/**
 * Writes `entries [batch, heads, tokens, size]` into the state `cache [batch, heads, capacity,
 * size]`, in place, at `positions [batch, tokens]` or `[tokens]`, and gives the updated cache.
 * A position outside the cache fails the run.
 */
TG_API tg_var tg_cache_append(tg_var cache, tg_var entries, tg_var positions);

TG_END_DECLS

#ifdef __cplusplus
template <typename... Axes> inline tg_axes tg_axes_of_list(bool keep, Axes... axes) {
    const int list[] = {static_cast<int>(axes)...};
    return tg_axes_of(sizeof...(axes), list, keep);
}
#endif
#endif
