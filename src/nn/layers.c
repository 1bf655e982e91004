/* Layers that take their weights from a tree. */
#include <tgraph/nn.h>

/* Opens a scope named by the layer's whole path, unless it returns NULL with a failed trace. */
static const tg_tree *begin_layer(tg_trace *trace, const tg_tree *model, const char *path) {
    const tg_tree *layer = tg_subtree(trace, model, "%s", path ? path : "");
    if (!layer)
        return NULL;
    char name[sizeof(tg_error)];
    tg_tree_path(layer, name, sizeof name);
    tg_scope_begin(trace, "%s", name);
    return layer;
}

static tg_var end_layer(tg_trace *trace, tg_var result) {
    tg_scope_end(trace);
    return result;
}

/* The trace has its error by now, or is NULL, so this only makes a Var to pass on. */
static tg_var no_layer(tg_trace *trace) {
    return tg_trace_fail(trace, TG_ERROR_NOT_FOUND, "layer", "there is no such layer");
}

static bool has(const tg_tree *layer, const char *field) {
    const tg_kind kind = tg_tree_kind(layer, field);
    return kind != TG_NO_KIND && kind != TG_OPTIONAL;
}

static tg_weight weight_of(tg_trace *trace, const tg_tree *layer) {
    tg_weight weight = {.values = tg_param_at(trace, layer, "weight")};
    const tg_static format = tg_tree_static(layer, "quant", NULL);
    if (format.type == TG_STATIC_QUANT) {
        weight.quant = format.quant;
        if (tg_quant_part_count(format.quant.mode) > 1)
            weight.scales = tg_param_at(trace, layer, "scales");
        if (tg_quant_part_count(format.quant.mode) > 2)
            weight.biases = tg_param_at(trace, layer, "biases");
    } else if (has(layer, "scales")) {
        weight.values = tg_trace_fail(
            trace, TG_ERROR_FORMAT, "weight",
            "the quantization format is unknown: the layer has `scales` but no `quant` field");
    }
    return weight;
}

/* The layer's `bias` in `dtype`, or none. */
static tg_var bias_of(tg_trace *trace, const tg_tree *layer, tg_dtype dtype) {
    return has(layer, "bias") ? tg_cast(tg_param_at(trace, layer, "bias"), dtype) : tg_none();
}

tg_weight tg_weight_at(tg_trace *trace, const tg_tree *model, const char *path) {
    const tg_tree *layer = begin_layer(trace, model, path);
    if (!layer)
        return (tg_weight){.values = no_layer(trace)};
    const tg_weight weight = weight_of(trace, layer);
    tg_scope_end(trace);
    return weight;
}

tg_var tg_linear(tg_var x, const tg_tree *model, const char *path) {
    const tg_tree *layer = begin_layer(x.trace, model, path);
    if (!layer)
        return no_layer(x.trace);
    const tg_var product = tg_project(x, weight_of(x.trace, layer));
    const tg_var bias = bias_of(x.trace, layer, tg_var_dtype(x));
    if (tg_is_none(bias))
        return end_layer(x.trace, product);
    /* Any other shape might broadcast, and so go unnoticed. */
    const tg_dim outputs = tg_var_dim(product, -1);
    if (tg_var_rank(bias) != 1 || !tg_dim_equal(tg_var_dim(bias, 0), outputs)) {
        char size[64];
        tg_dim_format(outputs, size, sizeof size);
        tg_trace_fail(x.trace, TG_ERROR_SHAPE, "linear", "the bias must have the shape [%s]", size);
    }
    return end_layer(x.trace, tg_add(product, bias));
}

tg_var tg_embedding(tg_var ids, const tg_tree *model, const char *path) {
    const tg_tree *layer = begin_layer(ids.trace, model, path);
    if (!layer)
        return no_layer(ids.trace);
    return end_layer(ids.trace, tg_lookup(weight_of(ids.trace, layer), ids));
}

tg_var tg_rms_norm(tg_var x, const tg_tree *model, const char *path, double epsilon) {
    const tg_tree *layer = begin_layer(x.trace, model, path);
    if (!layer)
        return no_layer(x.trace);
    const tg_var weight = tg_cast(tg_param_at(x.trace, layer, "weight"), tg_var_dtype(x));
    return end_layer(x.trace, tg_normalize_rms(x, weight, epsilon));
}

tg_var tg_layer_norm(tg_var x, const tg_tree *model, const char *path, double epsilon) {
    const tg_tree *layer = begin_layer(x.trace, model, path);
    if (!layer)
        return no_layer(x.trace);
    const tg_var weight = tg_cast(tg_param_at(x.trace, layer, "weight"), tg_var_dtype(x));
    const tg_var bias = bias_of(x.trace, layer, tg_var_dtype(x));
    return end_layer(x.trace, tg_normalize_layer(x, weight, bias, epsilon));
}
