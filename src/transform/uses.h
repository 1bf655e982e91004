/* Following a graph's values into the branches, loops and checkpoints that capture them. */
#ifndef TGI_TRANSFORM_USES_H
#define TGI_TRANSFORM_USES_H

#include "graph/graph.h"

/* How a node's operands reach the graphs that are its first attributes. */
typedef struct tgi_bodies {
    int count;            /* 0 for any other op, a custom one too */
    int argument_count;   /* the first inputs of each body. The rest are captures. */
    int first_capture[2]; /* by body, among the operands */
} tgi_bodies;

tgi_bodies tgi_bodies_of(const tg_node *node);

/* `node` is NULL where the tensor is an output, or is assigned to a state. */
typedef void tgi_use_visitor(void *context, const tg_tensor *tensor, const tg_node *node, int slot);

/* Reports each place where the graph reads a bound tensor. */
void tgi_visit_uses(const tg_graph *graph, tgi_use_visitor *visitor, void *context);

/* The operand at which an op's weight starts; -1 if it takes none. */
int tgi_weight_slot(const tg_op *op);

#endif
