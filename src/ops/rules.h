/* What the gradient and batch rules of several families share. */
#ifndef TGI_OPS_RULES_H
#define TGI_OPS_RULES_H

#include "ops/common.h"

typedef bool tgi_gradient_rule(const tg_backward *backward);
typedef bool tgi_batch_rule(const tg_batching *batching);

tg_var tgi_zeros_like(tg_var x);
/* A new node with the value of `x`, which a derivative can tell from other uses of `x`. */
tg_var tgi_alias(tg_var x);
/* `x` with its axis `from` at `to`. Neither is negative. */
tg_var tgi_move_axis(tg_var x, int from, int to);
/* `x`, repeated along a new first axis unless it is `mapped`. */
tg_var tgi_stacked(tg_var x, bool mapped, tg_dim size);
/* A mapped `x`, with axes of size 1 put before each example's to make those `rank` in number. */
tg_var tgi_raise_examples(tg_var x, int rank);

/* The gradients of a scatter, in which only the last update at each index has one. */
void tgi_overwrite_gradients(tg_var g, tg_var indices, int axis, tg_var *of_x, tg_var *of_updates);

/* The cotangent is the gradient of the first input. */
tgi_gradient_rule tgi_pass_gradient;
tgi_gradient_rule tgi_elementwise_gradient;

tgi_batch_rule tgi_batch_elementwise;
/* For an op that takes further leading axes on its first input, if only that is mapped. */
tgi_batch_rule tgi_batch_first_input;
/* For an op whose first attribute is an axis, and whose inputs all have the result's rank. */
tgi_batch_rule tgi_batch_along_axis;
/* For an op whose inputs and outputs all start with one batch axis. */
tgi_batch_rule tgi_batch_into_batch;

#endif
