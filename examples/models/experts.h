/* Mixtures of experts, in which a router sends each token through a few of many feed-forwards. */
#ifndef EXAMPLES_EXPERTS_H
#define EXAMPLES_EXPERTS_H

#include <tgraph/tgraph.h>

typedef struct routing {
    int chosen;    /* for each token */
    bool rescales; /* the chosen experts' shares add up to 1 */
} routing;

/* `mlp` holds the router "gate", and the experts' matrices stacked under "switch_mlp". */
tg_var mix_experts(tg_var x, const tg_tree *mlp, routing settings);

/*
 * Stacks the experts of `mlp`, if it lists them one by one. Each stack is quantized at once, so the
 * dense model is never in memory.
 */
void stack_experts(tg_arena *arena, tg_tree *mlp, tg_quant quant, tg_error *err);

#endif
