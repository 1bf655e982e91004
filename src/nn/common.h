/* What the files of this folder share. */
#ifndef TGI_NN_COMMON_H
#define TGI_NN_COMMON_H

#include "base/error.h"

#include <tgraph/tgraph.h>

/* Room for a path. A longer one would not fit an error message either. */
enum { TGI_PATH_SIZE = sizeof(tg_error) };

/* The dtype that maths on `dtype` is done in. */
static inline tg_dtype tgi_computed_in(tg_dtype dtype) {
    return dtype == TG_F64 ? TG_F64 : TG_F32;
}

static inline tg_var tgi_widen(tg_var x) {
    return tg_cast(x, tgi_computed_in(tg_var_dtype(x)));
}

static inline tg_var tgi_scale(tg_var x, double factor) {
    return factor == 1 ? x : tg_mul(x, tg_number(factor));
}

/* Opens a scope named by the layer's whole path, unless it returns NULL with a failed trace. */
const tg_tree *tgi_layer_begin(tg_trace *trace, const tg_tree *model, const char *path);
tg_var tgi_layer_end(tg_trace *trace, tg_var result);
/* A Var to pass on from a trace that has failed, or is NULL. */
tg_var tgi_no_layer(tg_trace *trace);
bool tgi_layer_has(const tg_tree *layer, const char *field);
/* The mode flag `training`, which `layer` must have. */
bool tgi_is_training(const char *op, tg_trace *trace, const tg_tree *layer);

/* Fails the trace with `cause` and the fact of `x`. */
tg_var tgi_fail_shape(const char *op, const char *cause, tg_var x);
/* `x`, which must have exactly `shape`: any other might broadcast, and so go unnoticed. */
tg_var tgi_require_shape(const char *op, const char *role, tg_var x, tg_shape shape);

/* Writes "`above`.`below`", either of which may be empty, to TGI_PATH_SIZE bytes at `path`. */
const char *tgi_join_path(char *path, const char *above, const char *below, tg_error *err);

#endif
