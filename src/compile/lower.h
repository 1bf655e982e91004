/* The state of lowering one graph, or one branch of it. */
#ifndef TGI_COMPILE_LOWER_H
#define TGI_COMPILE_LOWER_H

#include "compile/emit.h"
#include "compile/fuse.h"
#include "ops/backward.h"
#include "transform/control.h"

typedef struct tgi_lowering {
    tgi_emitter *emitter;
    const tg_graph *graph;
    const bool *exported;
    tgi_group **groups;
    const tg_outlet **assigned; /* by node: a state's new value, or NULL */
    const tgi_value ***values;  /* by node, then slot; NULL until the node is lowered */
} tgi_lowering;

static inline const tgi_value *tgi_lowered(const tgi_lowering *self, tg_outlet outlet) {
    return self->values[outlet.node][outlet.slot];
}

void tgi_lower_graph(tgi_emitter *emitter, const tg_graph *graph, const tgi_value *const *inputs,
                     const tgi_value **outputs);

typedef void tgi_node_lowering(tgi_lowering *self, const tg_node *node, const tgi_value **results);
tgi_node_lowering tgi_lower_cond, tgi_lower_scan, tgi_lower_while;

/* Lowers a group, unless an earlier projection of the same x has taken it along. */
void tgi_lower_group(tgi_lowering *self, const tgi_group *group);

static inline tgi_layout tgi_operand_layout(const tgi_kernel *kernel, int operand) {
    return operand < 64 && kernel->strided_operands >> operand & 1 ? TGI_STRIDED
                                                                   : kernel->operand_layout;
}

#endif
