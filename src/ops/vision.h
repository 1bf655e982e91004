/* Nodes for pictures, in the terms of ops.h. Only the library builds them. */
#ifndef TGI_OPS_VISION_H
#define TGI_OPS_VISION_H

#include "ops/common.h"

/*
 * Wide or u8 x, then i64 indices and f32 weights, both [taps, places]. Along the axis, each place
 * is the weighted sum of its taps' elements, which for u8 is rounded half up and clipped.
 * Attributes: the axis.
 */
extern const tg_op tgi_op_blend;
tg_var tgi_blend(tg_var x, tg_var indices, tg_var weights, int axis);

/*
 * f32 boxes [lanes, count, 4], each its low corner and then its high one; i64 [lanes], how many of
 * them count; then two scalars: the i64 most to keep, and the f32 most overlap. Gives bools [lanes,
 * count]: in order, a box is kept unless its intersection over union with a kept one is more.
 */
extern const tg_op tgi_op_suppress;

#endif
