/*
 * The nodes that passes and back ends recognise, with their inputs and attributes in order. The
 * builders of ops.h reduce every call to these forms: axes are not negative, and operands are
 * promoted. "Wide" means f32 or f64: builders cast 16-bit operands up, and the result back.
 */
#ifndef TGI_OPS_OPS_H
#define TGI_OPS_OPS_H

#include "ops/elementwise.h"

#include <tgraph/ops.h>

/* x. Attributes: the result's shape. */
extern const tg_op tgi_op_reshape;
extern const tg_op tgi_op_broadcast;
/* x. Attributes: the order of axes, as dims. */
extern const tg_op tgi_op_transpose;
/* x. Element i of the result is x[start + i * step]. `range` holds start and length. */
extern const tg_op tgi_op_slice;
enum { TGI_SLICE_AXIS, TGI_SLICE_RANGE, TGI_SLICE_STEP };
/* The parts. Attributes: the axis. */
extern const tg_op tgi_op_concat;

/* x. Attributes: the axes as dims, ascending, which the result keeps with size 1. Same dtype. */
extern const tg_op tgi_op_sum;
extern const tg_op tgi_op_max;
extern const tg_op tgi_op_min;
/* x. Attributes: the axis, which the i64 result keeps with size 1. */
extern const tg_op tgi_op_argmax;
extern const tg_op tgi_op_argmin;
/* x, i64 indices. Attributes: the axis. */
extern const tg_op tgi_op_take;

/* a [..., m, k], b [..., k, n], with equal leading axes and one dtype, wide if a float. */
extern const tg_op tgi_op_matmul;

/*
 * Attributes of the next four; `bits` is 0 for a dense weight. A weight's inputs are its parts:
 * values of any float dtype, or the `tgi_quant_part_count` parts of its format.
 */
enum { TGI_WEIGHT_MODE, TGI_WEIGHT_BITS, TGI_WEIGHT_GROUP_SIZE };
/* Wide x [..., k], then a weight [n, k]. */
extern const tg_op tgi_op_project;
/*
 * Wide x [rows, 1 or chosen, k], i64 indices [rows, chosen], then a weight [experts, n, k]; gives
 * [rows, chosen, n]. Indices may count from the end, and a bad one is `tgi_fail_index`.
 */
extern const tg_op tgi_op_project_gathered;
/* i64 indices, then a weight [n, k]. */
extern const tg_op tgi_op_lookup;
/* A quantized weight [n, k]; gives f32. */
extern const tg_op tgi_op_dequantize;

static inline tg_quant tgi_weight_quant(const tg_attr *attrs) {
    return (tg_quant){(tg_quant_mode)attrs[TGI_WEIGHT_MODE].integer,
                      (int)attrs[TGI_WEIGHT_BITS].integer,
                      (int)attrs[TGI_WEIGHT_GROUP_SIZE].integer};
}

/* Wide x. They work on the last axis. No attributes. */
extern const tg_op tgi_op_softmax, tgi_op_log_softmax;
/* Wide x [..., n], weight [n] of that dtype. Attributes: epsilon. */
extern const tg_op tgi_op_rms_norm;
/* Wide x [..., n], weight [n] and bias [n] of that dtype. Attributes: epsilon. */
extern const tg_op tgi_op_layer_norm;

/*
 * Wide x [batch, heads, tokens, size], then cosines and sines [batch, tokens, pairs] of that dtype.
 * The first 2 * pairs features turn. Attributes: whether pairs are interleaved.
 */
extern const tg_op tgi_op_rope;

/*
 * Wide queries [batch, heads, tokens, size]; keys [batch, kv_heads, keys, size] and values [batch,
 * kv_heads, keys, value_size], of one float dtype. Then, each only if its attribute is set: i64
 * positions [batch, tokens], past which a query sees no key; a bool mask, and a bias of the
 * queries' dtype, both [batch, heads, tokens, keys].
 */
extern const tg_op tgi_op_attention;
enum {
    TGI_ATTENTION_SCALE,
    TGI_ATTENTION_HAS_POSITIONS,
    TGI_ATTENTION_HAS_MASK,
    TGI_ATTENTION_HAS_BIAS
};

/* cache [batch, heads, capacity, size], entries of its dtype, i64 positions [batch, tokens]. */
extern const tg_op tgi_op_cache_append;

/*
 * An i64 scalar, and no outputs. Attributes: the symbol that it gives its value. As an effect, it
 * comes before every node that was traced with that symbol.
 */
extern const tg_op tgi_op_bind_size;

/* Every back end words these failures alike. All return false. */
bool tgi_fail_index(int64_t index, int64_t size, tg_error *err);
bool tgi_fail_window(int64_t start, int64_t length, int64_t size, tg_error *err);
bool tgi_fail_position(int64_t position, int64_t capacity, tg_error *err);

#endif
