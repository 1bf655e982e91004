/* The nodes that gradients are made of and that back ends may recognise, in the terms of ops.h. */
#ifndef TGI_OPS_BACKWARD_H
#define TGI_OPS_BACKWARD_H

#include "ops/ops.h"

/*
 * The first input, but never before the others are computed, and never merged with an equal node.
 * So what is computed from it is computed again, and late.
 */
extern const tg_op tgi_op_barrier;

/*
 * Values, and i64 indices [count], where `count` is the values' size along the axis. Gives zeros
 * with each slice of the values added at its index. Attributes: the axis, and the result's size
 * along it, as dims.
 */
extern const tg_op tgi_op_take_transposed;

/* As project, but wide x [..., n] times the weight [n, k] itself. */
extern const tg_op tgi_op_project_transposed;

/*
 * The x [..., n] and the weight of a norm, then its result's cotangent. Gives the gradient of x,
 * then if asked to those of the weight and of a bias, [n] each. Attributes: epsilon, whether it is
 * a layer norm and not an RMS norm, and that.
 */
extern const tg_op tgi_op_norm_backward;
enum { TGI_NORM_EPSILON, TGI_NORM_IS_CENTRED, TGI_NORM_OF_PARAMETERS };

/*
 * The inputs of attention, then its result and that result's cotangent. Gives the gradients of the
 * queries, keys and values, all in the queries' dtype, and that of the bias if asked to.
 * Attributes: attention's, and that.
 */
extern const tg_op tgi_op_attention_backward;
enum { TGI_ATTENTION_OF_BIAS = TGI_ATTENTION_HAS_BIAS + 1 };

#endif
