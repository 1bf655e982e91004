/* What ops use of the trace builder. */
#ifndef TGI_GRAPH_BUILD_H
#define TGI_GRAPH_BUILD_H

#include "graph/dim.h"
#include "tensor/var.h"
#include "tensor/view.h"

#include <tgraph/op.h>

/*
 * The trace of `vars`, or NULL if nothing can be built. A none, a number or a Var of another trace
 * among them fails the trace in the name of `op`. Guards take that name too, until the next op.
 */
tg_trace *tgi_trace_of(const char *op, const tg_var *vars, int count);
/* As `tgi_trace_of`, for Vars that must be of `trace`. */
bool tgi_check_operands(tg_trace *trace, const char *op, const tg_var *vars, int count);
/* The first trace that any of `vars` has, failed or not; for `tgi_failed_var`. */
tg_trace *tgi_any_trace(const tg_var *vars, int count);

/* Valid while the trace is. NULL if `var` is no outlet or its trace has failed. */
const tg_fact *tgi_var_fact(tg_var var);

/* False if the relation is provably false. Otherwise true, with a guard if it is not provable. */
bool tgi_guard_equal(tg_trace *trace, tg_dim a, tg_dim b);
bool tgi_guard_at_most(tg_trace *trace, tg_dim a, tg_dim b);
/* Guards equal shapes, but for the axis `except`, which may be -1. */
bool tgi_guard_shapes(tg_trace *trace, const tg_shape *a, const tg_shape *b, int except);

/* A constant of `value`, converted as `tg_cast` would. */
tg_var tgi_rounded_scalar(tg_trace *trace, tg_dtype dtype, double value);

/* Zeroed memory that lives as long as the trace. On failure the trace fails. */
void *tgi_trace_alloc(tg_trace *trace, size_t count, size_t size);

/* "f32[batch,784]", for use within one expression. */
tgi_name tgi_fact_name(const tg_fact *fact);

/* Sources, which have no inputs and no kernel. */
extern const tg_op tgi_op_input;
extern const tg_op tgi_op_param; /* a bound tensor */
extern const tg_op tgi_op_state;
extern const tg_op tgi_op_constant; /* a small tensor that is part of the program */
extern const tg_op tgi_op_argument; /* of a body that is being traced; no graph holds one */

/* A flag of the built-in ops that have no kernel since the runner does their work. */
enum { TGI_OP_CONTROL = 1 << 30 };

#endif
