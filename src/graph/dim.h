/* Reasoning about symbolic dimensions. */
#ifndef TGI_GRAPH_DIM_H
#define TGI_GRAPH_DIM_H

#include "base/memory.h"
#include "base/writer.h"

#include <tgraph/dim.h>

/* Interns the expressions of one trace, its graph and their rewrites. Any thread may use it. */
typedef struct tgi_dims tgi_dims;

tgi_dims *tgi_dims_new(const tg_allocator *allocator, tg_error *err);
tgi_dims *tgi_dims_retain(tgi_dims *dims);
void tgi_dims_release(tgi_dims *dims);

/*
 * A result that is only compared or dropped cannot report that it found no memory. So work on
 * dimensions starts by taking this count, and ends with `tgi_dims_check_memory`, which replaces any
 * error that the failure led to.
 */
uint64_t tgi_dims_failures(const tgi_dims *dims);
bool tgi_dims_check_memory(const tgi_dims *dims, uint64_t failures_before, tg_error *err);

tg_dim tgi_dim_symbol(tgi_dims *dims, const char *name);
/* The name, if `dim` is a lone symbol; else NULL. */
const char *tgi_dim_symbol_name(tg_dim dim);

/* Refuses a dimension that failed arithmetic made, or that another trace did. */
bool tgi_dim_check(const tgi_dims *dims, tg_dim dim, tg_error *err);

/* False for what failed arithmetic made. */
bool tgi_dim_is_valid(tg_dim dim);
/* Whether `a` is written with fewer symbols and operations than `b`. */
bool tgi_dim_is_simpler(tg_dim a, tg_dim b);

static inline bool tgi_dim_is(tg_dim dim, int64_t value) {
    return !dim.form && dim.value == value;
}
/* Whether `a <= b` can be proved. Symbols are never negative. */
bool tgi_dim_at_most(tg_dim a, tg_dim b);
/* Whether `a != b` can be proved. */
bool tgi_dim_differs(tg_dim a, tg_dim b);
bool tgi_dim_is_batched(tg_dim dim);
bool tgi_shape_equal(const tg_shape *a, const tg_shape *b);
/* The product of the sizes from `first` up to, but without, `end`. */
tg_dim tgi_shape_product(const tg_shape *shape, int first, int end);

/* Depends on the symbols' names, and not on the trace. */
uint64_t tgi_dim_hash(tg_dim dim);
void tgi_write_dim(tgi_writer *writer, tg_dim dim);
/* "[batch,784]" */
void tgi_write_shape(tgi_writer *writer, const tg_shape *shape);

/* Expressions are numbered from 0 within their `tgi_dims`. -1 for an integer. */
int tgi_dim_index(tg_dim dim);
size_t tgi_dims_count(tgi_dims *dims);

/* `dim` with each of its symbols replaced by what `replace` gives for it. */
tg_dim tgi_dim_substitute(tg_dim dim, tg_dim (*replace)(void *context, tg_dim symbol),
                          void *context);

/* From `low` to `high`. An exact value has both equal. */
typedef struct tgi_range {
    int64_t low, high;
} tgi_range;

typedef bool tgi_symbol_lookup(const void *context, tg_dim symbol, tgi_range *range, tg_error *err);

/* Bounds `dim` by the ranges of its symbols. Exact symbols give an exact result. */
bool tgi_dim_evaluate(tg_dim dim, tgi_symbol_lookup *lookup, const void *context, tgi_range *range,
                      tg_error *err);

#endif
