/* Losses. Each is computed and given in f32, or in f64 for f64 predictions. */
#ifndef TGRAPH_LOSS_H
#define TGRAPH_LOSS_H

#include "ops.h"

TG_BEGIN_DECLS

/** A label that `tg_cross_entropy` leaves out. */
#define TG_IGNORED_LABEL (-100)

typedef enum tg_reduction {
    TG_REDUCE_MEAN = 0, /**< over what is not ignored; 0 if that is nothing */
    TG_REDUCE_SUM,
    TG_REDUCE_NONE, /**< one loss for each label or target */
} tg_reduction;

typedef struct tg_loss_options {
    tg_reduction reduction;
    /** For `tg_cross_entropy`: a further label to leave out, such as `tg_number(padding)`. */
    tg_var ignored;
    void *reserved[4];
} tg_loss_options;

/**
 * The negative log probability that `logits [..., classes]` give to the integer `labels [...]`.
 * A label outside [0, classes - 1] that is not ignored fails the run with TG_ERROR_INDEX.
 */
TG_API tg_var tg_cross_entropy(tg_var logits, tg_var labels, const tg_loss_options *options);

/** The mean squared error. `targets` has the shape of `predictions`: it does not broadcast. */
TG_API tg_var tg_squared_error(tg_var predictions, tg_var targets, const tg_loss_options *options);

/** Cross-entropy of `sigmoid(logits)` against probabilities or bools of the same shape. */
TG_API tg_var tg_binary_cross_entropy(tg_var logits, tg_var targets,
                                      const tg_loss_options *options);

TG_END_DECLS
#endif
