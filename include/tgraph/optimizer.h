/*
 * Optimizers. The settings are a plain struct, and the state is a tree.
 *
 *     const tg_optimizer adamw = {.learning_rate = 3e-4, .weight_decay = 0.1, .clip_norm = 1};
 *     tg_tree *state = tg_optimizer_init(arena, &adamw, model, &err);
 *     ...
 *     tg_optimizer_step(trace, &adamw, state, model, tg_grad(loss, model));
 */
#ifndef TGRAPH_OPTIMIZER_H
#define TGRAPH_OPTIMIZER_H

#include "trace.h"

TG_BEGIN_DECLS

/** Each computes what PyTorch's of that name does. */
typedef enum tg_optimizer_method {
    TG_ADAMW = 0, /**< weight decay shrinks the weights */
    TG_ADAM,      /**< weight decay is added to the gradient, as it is for SGD */
    TG_SGD,
} tg_optimizer_method;

typedef enum tg_schedule_decay {
    TG_DECAY_NONE = 0,
    TG_DECAY_LINEAR,
    TG_DECAY_COSINE,
} tg_schedule_decay;

/** A factor on every learning rate, which the graph computes from the count of updates. */
typedef struct tg_schedule {
    int64_t warmup;          /**< it rises in this many equal steps to 1 */
    tg_schedule_decay decay; /**< it then falls from 1 to `floor` */
    int64_t steps;           /**< the count, warmup included, at which it has reached `floor` */
    double floor;
    /** A further scalar factor: an input, or your own function of the state's "step". */
    tg_var factor;
    void *reserved[4];
} tg_schedule;

/** Other settings for the parameters that `pattern` selects. Zero keeps the optimizer's. */
typedef struct tg_parameter_group {
    const char *pattern;
    double learning_rate;
    double weight_decay;
    bool no_decay;
    void *reserved[4];
} tg_parameter_group;

typedef struct tg_optimizer {
    tg_optimizer_method method;
    double learning_rate; /**< default 0.001 */
    double weight_decay;  /**< default 0 */
    double momentum;      /**< of SGD */
    bool nesterov;        /**< of SGD */
    double beta1;         /**< of Adam and AdamW; default 0.9 */
    double beta2;         /**< default 0.999 */
    double epsilon;       /**< default 1e-8 */
    /** Scales the gradients down to this norm, taken over all of them. Default: no clipping. */
    double clip_norm;
    /** Updates on every this many runs, by the mean of their gradients. */
    int accumulate;
    tg_schedule schedule;
    /** Ends with a zeroed entry. The first that selects a parameter, by any path, counts. */
    const tg_parameter_group *groups;
    void *reserved[8];
} tg_optimizer;

/**
 * Zeroed state for the parameters of `model` that are not frozen, which must be mutable. It has
 * "step", the i64 count of updates, and f32 moments (f64 for f64), such as "momentum.<path>".
 */
TG_API tg_tree *tg_optimizer_init(tg_arena *arena, const tg_optimizer *optimizer,
                                  const tg_tree *model, tg_error *err);

/** Scalars to show or log. They cost nothing unless they are used. */
typedef struct tg_update {
    tg_var learning_rate; /**< after the schedule */
    tg_var gradient_norm; /**< before clipping */
    void *reserved[4];
} tg_update;

/**
 * Assigns the next weights to `model` and the next moments to `state`, once in each run that
 * succeeds. `gradients` has a Var at the path of each parameter that is not frozen.
 */
TG_API tg_update tg_optimizer_step(tg_trace *trace, const tg_optimizer *optimizer,
                                   const tg_tree *state, const tg_tree *model,
                                   const tg_tree *gradients);

TG_END_DECLS
#endif
