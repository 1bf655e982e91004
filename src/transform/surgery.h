/* What the ways of making one graph from another share. */
#ifndef TGI_TRANSFORM_SURGERY_H
#define TGI_TRANSFORM_SURGERY_H

#include "graph/retrace.h"

#include <tgraph/surgery.h>

/* `tg_input`, with a default that may be NULL. */
tg_var tgi_declare_input(tg_trace *trace, const char *name, tg_fact fact,
                         const tg_tensor *fallback);

/* As `tg_call`, on inputs like the graph's that it declares, and with some symbols fixed. */
void tgi_call_fixed(tg_trace *trace, const tg_graph *graph, const tg_symbol_size *sizes,
                    tg_var *outputs);

/* May give a bound tensor's `path` to other tensors. False leaves it with that one. */
typedef bool tgi_path_rule(void *context, tg_trace *trace, const char *path,
                           const tg_tensor *tensor);

/* `tg_graph_rewrite`, with an optional `path_rule`. */
tg_graph *tgi_rewrite_deeply(const tg_graph *graph, tg_rewrite_rule *rule, tgi_path_rule *path_rule,
                             void *context, tg_error *err);

/* Gives `trace` the graph's paths. `vars`, which may be NULL, has the states that it declared. */
void tgi_carry_paths(tg_trace *trace, const tg_graph *graph, tg_var *const *vars,
                     tgi_path_rule *rule, void *context);

#endif
