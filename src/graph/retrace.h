/* Tracing a graph again node by node, for those who need more than `tgi_rewrite` or `tgi_replay`.
 */
#ifndef TGI_GRAPH_RETRACE_H
#define TGI_GRAPH_RETRACE_H

#include "graph/trace.h"

typedef struct tgi_retracing {
    tg_trace *trace;
    const tg_graph *graph;
    tgi_rewrite_rule *rule; /* optional */
    void *context;
    bool is_inline;       /* into a trace that has sources of its own */
    const tg_var *inputs; /* for the graph's, if it is inline */
} tgi_retracing;

/* Sets `vars[index]`. They are the new Vars, by node and slot. */
void tgi_retrace_node(const tgi_retracing *self, int index, tg_var **vars);

static inline tg_var tgi_var_of(tg_var *const *vars, tg_outlet outlet) {
    return vars[outlet.node][outlet.slot];
}

#endif
