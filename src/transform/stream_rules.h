/* The rules of streaming, and what they share. Each works on the streamer's node at hand. */
#ifndef TGI_TRANSFORM_STREAM_RULES_H
#define TGI_TRANSFORM_STREAM_RULES_H

#include "graph/expression.h"
#include "transform/stream.h"

typedef void tgi_stream_rule(tgi_streamer *self);

/* An op that reduces or contracts the sequence is refused too, as its result is none. */
tgi_stream_rule tgi_stream_locally;
/* The first axis of the first operand is a batch, and only that may be the sequence. */
tgi_stream_rule tgi_stream_batch;
tgi_stream_rule tgi_stream_slice, tgi_stream_concat, tgi_stream_window;
tgi_stream_rule tgi_stream_cumsum, tgi_stream_scan;

/* Makes output `slot` a sequence that leads by at most `lead`. Its factors are set already. */
tgi_flow *tgi_stream_begin(tgi_streamer *self, int slot, int64_t lead);
/* The node's attributes, where a size that grows as the result does becomes `width` of it. */
tg_attr *tgi_stream_attrs(tgi_streamer *self, int64_t width);

/* The operands' Vars as they are, with room for one more. */
tg_var *tgi_stream_operands(const tgi_streamer *self);
/* Whether operand `slot` is a sequence along `axis`, which may count from the end. */
bool tgi_stream_runs_along(const tgi_streamer *self, int slot, int64_t axis);
/* The operand that is furthest behind, whose factors the results take; NULL if there is none. */
const tgi_flow *tgi_stream_last_operand(tgi_streamer *self);
/* As `tgi_flow_window`, but integers that `may_index` are 0 where they would be junk. */
tg_var tgi_stream_operand_window(tgi_streamer *self, tgi_flow *x, tgi_span span, bool may_index);

static inline const tg_shape *tgi_stream_operand_shape(const tgi_streamer *self, int slot) {
    return &tg_graph_fact(self->graph, self->node->inputs[slot])->shape;
}

#endif
