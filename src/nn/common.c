#include "nn/common.h"

const tg_tree *tgi_layer_begin(tg_trace *trace, const tg_tree *model, const char *path) {
    const tg_tree *layer = tg_subtree(trace, model, "%s", path ? path : "");
    if (!layer)
        return NULL;
    char name[TGI_PATH_SIZE];
    tg_tree_path(layer, name, sizeof name);
    tg_scope_begin(trace, "%s", name);
    return layer;
}

tg_var tgi_layer_end(tg_trace *trace, tg_var result) {
    tg_scope_end(trace);
    return result;
}

tg_var tgi_no_layer(tg_trace *trace) {
    return tg_trace_fail(trace, TG_ERROR_NOT_FOUND, "layer", "there is no such layer");
}

bool tgi_layer_has(const tg_tree *layer, const char *field) {
    const tg_kind kind = tg_tree_kind(layer, field);
    return kind != TG_NO_KIND && kind != TG_OPTIONAL;
}

bool tgi_is_training(const char *op, tg_trace *trace, const tg_tree *layer) {
    if (tg_tree_kind(layer, "training") == TG_MODE)
        return tg_tree_static(layer, "training", NULL).boolean;
    tg_trace_fail(trace, TG_ERROR_NOT_FOUND, op, "the tree needs a mode flag called `training`");
    return false;
}

typedef struct fact_name {
    char text[200];
} fact_name;

static fact_name name_of(tg_dtype dtype, tg_shape shape) {
    fact_name name;
    tg_fact_format(&(tg_fact){.dtype = dtype, .shape = shape}, name.text, sizeof name.text);
    return name;
}

tg_var tgi_fail_shape(const char *op, const char *cause, tg_var x) {
    return tg_trace_fail(x.trace, TG_ERROR_SHAPE, op, "%s: %s", cause,
                         name_of(tg_var_dtype(x), tg_var_shape(x)).text);
}

tg_var tgi_require_shape(const char *op, const char *role, tg_var x, tg_shape shape) {
    const tg_shape own = tg_var_shape(x);
    bool fits = own.rank == shape.rank;
    for (int axis = 0; fits && axis < own.rank; axis++) {
        const tg_dim difference = tg_dim_sub(own.dims[axis], shape.dims[axis]);
        fits = !tg_dim_is_known(difference) || !difference.value;
        if (fits)
            tg_require_equal(x.trace, own.dims[axis], shape.dims[axis]);
    }
    const tg_dtype dtype = tg_var_dtype(x);
    return fits ? x
                : tg_trace_fail(x.trace, TG_ERROR_SHAPE, op, "%s must be %s, not %s", role,
                                name_of(dtype, shape).text, name_of(dtype, own).text);
}

const char *tgi_join_path(char *path, const char *above, const char *below, tg_error *err) {
    const char *dot = *above && *below ? "." : "";
    if (snprintf(path, TGI_PATH_SIZE, "%s%s%s", above, dot, below) >= TGI_PATH_SIZE)
        tg_fail(err, TG_ERROR_LIMIT, "the path %.100s... is over %d bytes", path,
                TGI_PATH_SIZE - 1);
    return path;
}
