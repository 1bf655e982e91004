/* Layers that take their weights from a tree. */
#include "nn/common.h"

static tg_weight weight_of(tg_trace *trace, const tg_tree *layer) {
    /* By its path from the layer, `tg_param_at` refuses a weight that holds codes. */
    tg_weight weight = {.values = tg_param_at(trace, tg_subtree(trace, layer, "weight"), "%s", "")};
    const tg_static format = tg_tree_static(layer, "quant", NULL);
    if (format.type == TG_STATIC_QUANT) {
        weight.quant = format.quant;
        if (tg_quant_part_count(format.quant.mode) > 1)
            weight.scales = tg_param_at(trace, layer, "scales");
        if (tg_quant_part_count(format.quant.mode) > 2)
            weight.biases = tg_param_at(trace, layer, "biases");
    } else if (tgi_layer_has(layer, "scales")) {
        weight.values = tg_trace_fail(
            trace, TG_ERROR_FORMAT, "weight",
            "the quantization format is unknown: the layer has `scales` but no `quant` field");
    }
    return weight;
}

/* The layer's `bias` in `dtype`, or none. */
static tg_var bias_of(tg_trace *trace, const tg_tree *layer, tg_dtype dtype) {
    return tgi_layer_has(layer, "bias") ? tg_cast(tg_param_at(trace, layer, "bias"), dtype)
                                        : tg_none();
}

/* A LoRA adapter stands for `scale * up x down`, which is added to the layer's matrix. */
typedef struct adapter {
    tg_var down, up; /* [rank, in] and [out, rank]; none if the layer has no adapter */
    double scale;
} adapter;

static adapter adapter_of(tg_trace *trace, const tg_tree *layer, tg_weight weight) {
    if (tgi_layer_has(layer, "lora_a"))
        tg_trace_fail(trace, TG_ERROR_UNSUPPORTED, "lora",
                      "an adapter's fields are lora_A.weight, lora_B.weight and lora_scale");
    if (!tgi_layer_has(layer, "lora_A") && !tgi_layer_has(layer, "lora_B"))
        return (adapter){0};
    const tg_static scale = tg_tree_static(layer, "lora_scale", NULL);
    if (scale.type != TG_STATIC_FLOAT)
        tg_trace_fail(trace, TG_ERROR_FORMAT, "lora",
                      "an adapter needs the static float `lora_scale`, which is alpha / rank");
    const tg_var matrix = tg_weight_values(weight);
    const tg_var down = tg_param_at(trace, layer, "lora_A.weight");
    const tg_var up = tg_param_at(trace, layer, "lora_B.weight");
    const tg_dim rank = tg_var_dim(down, 0);
    return (adapter){
        tgi_require_shape("lora", "lora_A", down, TG_SHAPE(rank, tg_var_dim(matrix, 1))),
        tgi_require_shape("lora", "lora_B", up, TG_SHAPE(tg_var_dim(matrix, 0), rank)), scale.real};
}

/* `base` plus what the adapter makes of `rows [..., rank]` of its matrix `up`. */
static tg_var add_adapted_rows(tg_var base, tg_var rows, const adapter *lora) {
    const tg_dtype dtype = tg_var_dtype(base);
    return tg_add(
        base, tg_matmul(tgi_scale(tg_cast(rows, dtype), lora->scale), tg_cast(lora->down, dtype)));
}

tg_weight tg_weight_at(tg_trace *trace, const tg_tree *model, const char *path) {
    const tg_tree *layer = tgi_layer_begin(trace, model, path);
    if (!layer)
        return (tg_weight){.values = tgi_no_layer(trace)};
    tg_weight weight = weight_of(trace, layer);
    const adapter lora = adapter_of(trace, layer, weight);
    if (!tg_is_none(lora.up))
        weight = (tg_weight){.values = add_adapted_rows(tg_weight_values(weight), lora.up, &lora)};
    tg_scope_end(trace);
    return weight;
}

tg_var tg_linear(tg_var x, const tg_tree *model, const char *path) {
    const tg_tree *layer = tgi_layer_begin(x.trace, model, path);
    if (!layer)
        return tgi_no_layer(x.trace);
    const tg_weight weight = weight_of(x.trace, layer);
    tg_var y = tg_project(x, weight);
    const tg_var bias = bias_of(x.trace, layer, tg_var_dtype(x));
    if (!tg_is_none(bias))
        y = tg_add(y, tgi_require_shape("linear", "the bias", bias, TG_SHAPE(tg_var_dim(y, -1))));
    const adapter lora = adapter_of(x.trace, layer, weight);
    if (!tg_is_none(lora.up)) {
        const tg_var low = tgi_scale(tg_project(x, (tg_weight){.values = lora.down}), lora.scale);
        y = tg_add(y, tg_project(low, (tg_weight){.values = lora.up}));
    }
    return tgi_layer_end(x.trace, y);
}

tg_var tg_embedding(tg_var ids, const tg_tree *model, const char *path) {
    const tg_tree *layer = tgi_layer_begin(ids.trace, model, path);
    if (!layer)
        return tgi_no_layer(ids.trace);
    const tg_weight table = weight_of(ids.trace, layer);
    tg_var rows = tg_lookup(table, ids);
    const adapter lora = adapter_of(ids.trace, layer, table);
    if (!tg_is_none(lora.up))
        rows = add_adapted_rows(rows, tg_lookup((tg_weight){.values = lora.up}, ids), &lora);
    return tgi_layer_end(ids.trace, rows);
}

tg_var tg_rms_norm(tg_var x, const tg_tree *model, const char *path, double epsilon) {
    const tg_tree *layer = tgi_layer_begin(x.trace, model, path);
    if (!layer)
        return tgi_no_layer(x.trace);
    const tg_var weight = tg_cast(tg_param_at(x.trace, layer, "weight"), tg_var_dtype(x));
    return tgi_layer_end(x.trace, tg_normalize_rms(x, weight, epsilon));
}

tg_var tg_layer_norm(tg_var x, const tg_tree *model, const char *path, double epsilon) {
    const tg_tree *layer = tgi_layer_begin(x.trace, model, path);
    if (!layer)
        return tgi_no_layer(x.trace);
    const tg_var weight = tg_cast(tg_param_at(x.trace, layer, "weight"), tg_var_dtype(x));
    const tg_var bias = bias_of(x.trace, layer, tg_var_dtype(x));
    return tgi_layer_end(x.trace, tg_normalize_layer(x, weight, bias, epsilon));
}

tg_var tg_convolution(tg_var x, const tg_tree *model, const char *path,
                      const tg_convolution_options *options) {
    const tg_tree *layer = tgi_layer_begin(x.trace, model, path);
    if (!layer)
        return tgi_no_layer(x.trace);
    tg_var y = tg_convolve(x, tg_param_at(x.trace, layer, "weight"), options);
    if (tgi_layer_has(layer, "bias")) {
        tg_var bias =
            tgi_require_shape("convolution", "the bias", tg_param_at(x.trace, layer, "bias"),
                              TG_SHAPE(tg_var_dim(y, 1)));
        for (int axis = 2; axis < tg_var_rank(y); axis++)
            bias = tg_expand_dims(bias, -1);
        y = tg_add(y, tg_cast(bias, tg_var_dtype(y)));
    }
    return tgi_layer_end(x.trace, y);
}
