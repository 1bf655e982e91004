/*
 * The nodes of cross-entropy. Both take wide logits [..., classes] and i64 labels [...], and have
 * no attributes. A row whose label is TG_IGNORED_LABEL gives zeros, even if it holds NaN. Any other
 * label outside [0, classes - 1] fails the run, by `tgi_fail_index`.
 */
#ifndef TGI_OPS_CROSS_ENTROPY_H
#define TGI_OPS_CROSS_ENTROPY_H

#include <tgraph/loss.h>
#include <tgraph/op.h>

/* Gives [...]: log(sum(exp(row))) - row[label]. */
extern const tg_op tgi_op_cross_entropy;
/* Also takes a cotangent [...]. Gives [..., classes]: (softmax(row) - one_hot) * cotangent. */
extern const tg_op tgi_op_cross_entropy_gradient;

#endif
