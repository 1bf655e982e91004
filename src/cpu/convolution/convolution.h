/* The CPU's convolution and pooling, on the nodes of compile/channels_last.h. */
#ifndef TGI_CPU_CONVOLUTION_CONVOLUTION_H
#define TGI_CPU_CONVOLUTION_CONVOLUTION_H

#include "compile/channels_last.h"

/* As a back end's `choose`; NULL for any other node. */
const tgi_kernel *tgi_window_choose(const tg_op *op, const tg_attr *attrs,
                                    const tg_fact *const *inputs);

/*
 * As a back end's `merge_steps`: a convolution or a pooling takes in the map step that is its only
 * reader. It is that formula's first input, and the others follow the node's own operands.
 */
bool tgi_merge_epilogues(struct tgi_schedule *schedule, const tgi_target *target, tg_error *err);

#endif
