/* The Vars that are not outlets. */
#ifndef TGI_TENSOR_VAR_H
#define TGI_TENSOR_VAR_H

#include <tgraph/var.h>

enum { TGI_FAILED_NODE = -1 };

/*
 * A number lies in the outlet, which keeps a Var to two registers. The slot has the inverse of its
 * high half, and so is never 0: only a NaN that `tg_number` replaces has all those bits set.
 */
static inline bool tgi_is_number(tg_var var) {
    return !var.trace && var.outlet.slot;
}
double tgi_number_value(tg_var number);

/* What an op returns once `trace`, which may be NULL, has failed. */
static inline tg_var tgi_failed_var(tg_trace *trace) {
    return (tg_var){.trace = trace, .outlet = {TGI_FAILED_NODE, 0}};
}

#endif
