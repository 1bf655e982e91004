/* Looking back from a node of the old graph, and building on the new Vars of what is found. */
#ifndef TGI_ONNX_PATTERNS_MATCH_H
#define TGI_ONNX_PATTERNS_MATCH_H

#include "compile/passes.h"
#include "ops/common.h"

typedef struct tgi_matcher {
    const tg_graph *graph;
    const bool *exported;
    tg_trace *trace;
    tg_outlet *first_outlets; /* by old node, once one of its readers is reached */
} tgi_matcher;

/* No search follows a chain further, so a graph of any shape takes linear time. */
enum { TGI_MATCH_DEPTH = 12 };

/* The Var that replaces `last`, or none if the pattern is not there. */
typedef tg_var tgi_onnx_pattern(const tgi_matcher *in, tg_outlet last);
tgi_onnx_pattern tgi_fuse_activation, tgi_fuse_norm, tgi_fuse_shifted_norm, tgi_fuse_rope,
    tgi_fuse_attention;

static inline const tg_node *tgi_maker(const tgi_matcher *in, tg_outlet x) {
    return &in->graph->program->nodes[x.node];
}

static inline const tg_fact *tgi_old_fact(const tgi_matcher *in, tg_outlet x) {
    return &tgi_maker(in, x)->outputs[x.slot].fact;
}

static inline const tg_shape *tgi_old_shape(const tgi_matcher *in, tg_outlet x) {
    return &tgi_old_fact(in, x)->shape;
}

static inline tg_var tgi_new_var(const tgi_matcher *in, tg_outlet x) {
    const tg_outlet first = in->first_outlets[x.node];
    return tgi_var_at(in->trace, (tg_outlet){first.node, first.slot + x.slot});
}

/* The size of the axis that is `back` from the end, where 1 is the last; 1 if there is none. */
tg_dim tgi_size_from_end(const tgi_matcher *in, tg_outlet x, int back);

/* The inputs of the node that made `x`, if it is of that op; else NULL. */
const tg_outlet *tgi_made_by(const tgi_matcher *in, tg_outlet x, const tg_op *op);
const tg_outlet *tgi_made_as(const tgi_matcher *in, tg_outlet x, tgi_elementwise_id id);

/* How many nodes read `x`; more than any pattern has if it is an output too. */
int tgi_reader_count(const tgi_matcher *in, tg_outlet x);

/* Whether `x` is a constant with one value throughout. */
bool tgi_is_uniform(const tgi_matcher *in, tg_outlet x, double *value);
/* Whether `x` is `op` of a uniform value and of `*other`, in either order. */
bool tgi_has_uniform(const tgi_matcher *in, tg_outlet x, tgi_elementwise_id op, double *value,
                     tg_outlet *other);
/* Whether the two differ by no more than a few roundings to the dtype of `x`. */
bool tgi_is_about(const tgi_matcher *in, tg_outlet x, double value, double expected);
/* Whether `whole`, which an elementwise op made of `part`, has no more elements or axes. */
bool tgi_keeps_shape(const tgi_matcher *in, tg_outlet whole, tg_outlet part);

enum { TGI_MAX_FACTORS = 4 };

/* Multiplications and divisions in any order. An inner result that others read is one factor. */
typedef struct tgi_factors {
    double coefficient;
    int count;
    tg_outlet items[TGI_MAX_FACTORS];
    bool divides[TGI_MAX_FACTORS];
} tgi_factors;

/* False if `x` is not of floats, or has too many. */
bool tgi_factorize(const tgi_matcher *in, tg_outlet x, tgi_factors *factors);

#endif
