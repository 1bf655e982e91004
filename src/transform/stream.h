/*
 * What the files of `tg_stream` share. In run k, the Var of a sequence holds its positions from
 * k * chunk - delay up to k * chunk + lead: a chunk, or more where padding put it ahead. Positions
 * outside the sequence hold junk. No Var reaches past the length that the input so far would give
 * it, so that length can always stand for the final one.
 */
#ifndef TGI_TRANSFORM_STREAM_H
#define TGI_TRANSFORM_STREAM_H

#include "transform/transform.h"

/* The outputs that follow the graph's own and their layouts, and the axes of a layout. */
enum { TGI_STREAM_RUNS, TGI_STREAM_LENGTH, TGI_STREAM_DONE };
enum {
    TGI_LAYOUT_AXIS = 1,
    TGI_LAYOUT_CHUNK,
    TGI_LAYOUT_DELAY,
    TGI_LAYOUT_LENGTH,
    TGI_LAYOUT_RANK
};
#define TGI_STREAM_DONE_NAME "stream.done"

/* A bool scalar and the stream's length. Gives true, or fails the run with its one attribute. */
extern const tg_op tgi_op_stream_end;

/* What an outlet has become. */
typedef struct tgi_flow {
    tg_var var;
    int64_t chunk; /* 0 for what is no sequence */
    int64_t delay, lead;
    /* The first run in which all of `var` is right. The delay is at least this many chunks. */
    int64_t ready;
    /* If it is right only once a sequence has ended: that one, or some flow that is no sequence. */
    const struct tgi_flow *end;

    /*
     * The outlet's axis `place` has outer * length * inner elements. Unless both factors are 1,
     * they are axes of `var`, around its `axis`.
     */
    int place, axis;
    tg_dim outer, length, inner;
    tg_shape shape; /* the outlet's */

    bool is_uniform;         /* all positions are alike */
    struct tgi_flow *zeroed; /* the same with zeros outside, once that is needed */
} tgi_flow;

typedef struct tgi_streamer {
    tg_trace *trace;
    const tg_graph *graph;
    const char *state;
    tg_dim symbol;
    int64_t chunk;
    tg_var run, length; /* the run's number, and the input so far with this run's */
    int state_count;
    int64_t ready;               /* the latest of all */
    TGI_ARRAY(tgi_guard) checks; /* of the final length */
    TGI_ARRAY(tgi_flow) awaited; /* the stream is done when these have ended */

    const tg_node *node; /* the one at hand */
    tgi_flow **inputs, *outputs;
} tgi_streamer;

/* Fails the trace in the name of the node at hand, which `cause` describes. Returns false. */
bool tgi_stream_refuse(tgi_streamer *self, const char *cause);
#define TGI_NEEDS_WHOLE "it needs the whole sequence"

/* stream_sizes.c. A dimension here is one of the whole graph. */

bool tgi_stream_mentions(const tgi_streamer *self, tg_dim dim);
/* Its value for a stream that has been running for a long while, and for `chunks` more. */
tg_dim tgi_stream_eventually(const tgi_streamer *self, tg_dim dim, int64_t chunks);
/* What each chunk adds to it. */
tg_dim tgi_stream_growth(const tgi_streamer *self, tg_dim dim);
bool tgi_stream_grows(const tgi_streamer *self, tg_dim dim);
/* The value of one that stops growing, which the end of the stream checks. */
tg_dim tgi_stream_settle(tgi_streamer *self, tg_dim dim);
/* As `tgi_stream_settle`, and it must be an integer. */
int64_t tgi_stream_integer(tgi_streamer *self, tg_dim dim);
/* Multiplies the chunk by the least that makes `dim` grow alike with every chunk. */
void tgi_stream_widen_chunk(tgi_streamer *self, tg_dim dim);
/* Its value for the input so far, as an i64 scalar. */
tg_var tgi_stream_value(const tgi_streamer *self, tg_dim dim);
tg_var tgi_stream_number(const tgi_streamer *self, int64_t value);

/* stream_windows.c. A window is `width` positions from k * chunk - `delay`, within the lead. */

typedef struct tgi_span {
    int64_t delay, width;
} tgi_span;

static inline tgi_span tgi_span_of(const tgi_flow *flow) {
    return (tgi_span){flow->delay, flow->delay + flow->lead};
}

/* A new state, zero at first, as a Var of `shape`; `tgi_stream_keep` assigns to that. */
tg_var tgi_stream_state(tgi_streamer *self, tg_dtype dtype, tg_shape shape);
void tgi_stream_keep(tg_var state, tg_var value);

tg_var tgi_stream_narrow(tg_var x, int axis, int64_t start, int64_t length);
/* The outlet's shape for `width` positions, or with `is_split` that of the flow's Var. */
tg_shape tgi_flow_shape(const tgi_flow *flow, int64_t width, bool is_split);
/* The position `delay` before k * chunk. */
tg_var tgi_flow_position(const tgi_streamer *self, const tgi_flow *flow, int64_t delay);
/* Whether each of `span`, counted from k * chunk, is less than `bound`; to broadcast as the Var. */
tg_var tgi_flow_below(const tgi_streamer *self, const tgi_flow *flow, tgi_span span, tg_var bound);
/* Likewise, for positions that count from the start. */
tg_var tgi_flow_before(const tgi_streamer *self, const tgi_flow *flow, tgi_span span, tg_dim bound);
/* Likewise, whether each lies within the sequence. */
tg_var tgi_flow_inside(const tgi_streamer *self, const tgi_flow *flow, tgi_span span);
/* The window, in the form of the flow's Var. What it needs of the past becomes state. */
tg_var tgi_flow_window(tgi_streamer *self, tgi_flow *flow, tgi_span span);
/* The window with zeros before the start and, if `pads_end`, past the end. */
tg_var tgi_flow_zero_padded(tgi_streamer *self, tgi_flow *flow, tgi_span span, bool pads_end);
void tgi_flow_await(tgi_streamer *self, const tgi_flow *flow);

/* stream_rules.c */

bool tgi_stream_has_rule(const tg_op *op);
/* Fills the outputs of the node at hand, which may be an input but no other source. */
void tgi_stream_node(tgi_streamer *self);

#endif
