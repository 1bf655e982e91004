/* The Vars that are not outlets. */
#ifndef TGI_TENSOR_VAR_H
#define TGI_TENSOR_VAR_H

#include <tgraph/var.h>

enum { TGI_FAILED_NODE = -1, TGI_NUMBER_NODE = -2 };

static inline bool tgi_is_number(tg_var var) {
    return var.outlet.node == TGI_NUMBER_NODE;
}

/* What an op returns once `trace`, which may be NULL, has failed. */
static inline tg_var tgi_failed_var(tg_trace *trace) {
    return (tg_var){.trace = trace, .outlet = {TGI_FAILED_NODE, 0}};
}

#endif
