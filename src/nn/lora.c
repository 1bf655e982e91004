/* Adding, moving and merging adapters. layers.c applies them. */
#include "nn/common.h"

#include <math.h>
#include <string.h>

static const char *const fields[] = {"lora_A", "lora_B", "lora_scale"};

/* Whether `path` ends in the segments `tail`. If so, `layer` gets what comes before them. */
static bool split_path(const char *path, const char *tail, char *layer, tg_error *err) {
    const size_t length = strlen(tgi_join_path(layer, path, "", err)), cut = strlen(tail);
    if (err->code || length < cut || strcmp(path + length - cut, tail) != 0 ||
        (length > cut && path[length - cut - 1] != '.'))
        return false;
    layer[length - cut - (length > cut)] = '\0';
    return true;
}

static bool is_in_adapter(const char *path) {
    return tg_pattern_selects("**.lora_A|**.lora_B", path);
}

static tg_trace *new_trace(tg_arena *arena, tg_error *err) {
    return tg_trace_new_with(&(tg_trace_options){tg_arena_allocator(arena)}, err);
}

/* The shape of a layer's matrix, whatever its format. It checks the layer's adapter too. */
static tg_shape matrix_shape(tg_arena *arena, const tg_tree *model, const char *layer,
                             tg_error *err) {
    tg_trace *trace = new_trace(arena, err);
    const tg_shape shape = tg_var_shape(tg_weight_values(tg_weight_at(trace, model, layer)));
    if (tg_trace_error(trace)->code)
        tg_fail(err, tg_trace_error(trace)->code, "%s", tg_trace_error(trace)->message);
    tg_trace_free(trace);
    return shape;
}

static tg_tree *frozen_copy(tg_arena *arena, const tg_tree *model, tg_error *err) {
    tg_tree *copy = tg_tree_copy(arena, model, err);
    tg_tree_freeze(copy, NULL, err);
    return copy;
}

static tg_tree *free_layer(tg_tree *model, const char *path, tg_error *err) {
    tg_tree *layer = tg_tree_get(model, path, err);
    if (layer && tgi_layer_has(layer, "lora_A"))
        tg_fail(err, TG_ERROR_ARGUMENT, "%s has an adapter already: merge that first", path);
    return layer;
}

static void set_adapter(tg_arena *arena, tg_tree *layer, tg_tensor *down, tg_tensor *up,
                        tg_static scale, tg_error *err) {
    /* A C struct may have left absent optionals in these places. */
    tg_tree_set(layer, "lora_A", tg_record(arena, err), err);
    tg_tree_set(layer, "lora_B", tg_record(arena, err), err);
    tg_tree_set(layer, "lora_A.weight", tg_parameter(arena, down, err), err);
    tg_tree_set(layer, "lora_B.weight", tg_parameter(arena, up, err), err);
    tg_tree_set(layer, "lora_scale", tg_static_field(arena, scale, err), err);
}

static bool is_adaptable(const tg_flat *flat, size_t i, char *layer, tg_error *err) {
    return split_path(flat->paths[i], "weight", layer, err) && !is_in_adapter(layer) &&
           tg_tensor_info(flat->leaves[i].tensor).rank == 2;
}

/* The layers that can take an adapter and that `pattern` selects, as a tree of their weights. */
static tg_flat select_layers(tg_arena *arena, const tg_tree *model, const char *pattern,
                             tg_error *err) {
    const tg_flat flat = tg_tree_flatten(arena, model, err);
    tg_tree *matrices = tg_record(arena, err);
    char layer[TGI_PATH_SIZE];
    for (size_t i = 0; i < flat.count; i++)
        if (is_adaptable(&flat, i, layer, err))
            tg_tree_set(matrices, flat.paths[i], tg_leaf_node(arena, flat.leaves[i], err), err);
    const tg_flat chosen =
        tg_tree_flatten(arena, tg_tree_filter(arena, matrices, pattern, err), err);
    if (!chosen.count)
        tg_fail(err, TG_ERROR_NOT_FOUND, "the model has no layer whose weight is a matrix");
    return chosen;
}

tg_tree *tg_lora_attach(tg_arena *arena, const tg_tree *model, const char *pattern,
                        const tg_lora_options *options, tg_error *err) {
    TGI_ENTER(err, NULL);
    if (!TGI_REQUIRE(arena, err) || !TGI_REQUIRE(model, err))
        return NULL;
    tg_lora_options lora = options ? *options : (tg_lora_options){0};
    lora.rank = lora.rank ? lora.rank : 8;
    const tg_static scale = {TG_STATIC_FLOAT, .real = lora.alpha ? lora.alpha / lora.rank : 2};
    if (lora.rank < 0 || !isfinite(scale.real))
        tg_fail(err, TG_ERROR_ARGUMENT, "an adapter needs a positive rank and a finite alpha");
    const tg_flat chosen = select_layers(arena, model, pattern, err);
    tg_tree *result = frozen_copy(arena, model, err);
    char path[TGI_PATH_SIZE];
    for (size_t i = 0; i < chosen.count && split_path(chosen.paths[i], "weight", path, err); i++) {
        const tg_shape shape = matrix_shape(arena, model, path, err);
        const int64_t outputs = shape.dims[0].value, inputs = shape.dims[1].value;
        const double bound = 1 / sqrt((double)tgi_max(inputs, 1));
        tg_tensor *down = tg_tensor_uniform(
            arena, &lora.seed, TG_VIEW(NULL, TG_F32, lora.rank, inputs), -bound, bound, err);
        tg_tensor *up = tg_tensor_mutable(arena, TG_VIEW(NULL, TG_F32, outputs, lora.rank), err);
        set_adapter(arena, free_layer(result, path, err), down, up, scale, err);
    }
    return err->code ? NULL : result;
}

tg_tree *tg_lora_adapters(tg_arena *arena, const tg_tree *model, tg_error *err) {
    return tg_tree_filter(arena, model, "**.lora_A|**.lora_B|**.lora_scale", err);
}

tg_tree *tg_lora_apply(tg_arena *arena, const tg_tree *model, const tg_tree *adapters,
                       tg_error *err) {
    TGI_ENTER(err, NULL);
    if (!TGI_REQUIRE(arena, err) || !TGI_REQUIRE(model, err) || !TGI_REQUIRE(adapters, err))
        return NULL;
    const tg_flat flat = tg_tree_flatten(arena, adapters, err);
    if (!flat.count)
        tg_fail(err, TG_ERROR_NOT_FOUND, "there are no adapters to apply");
    tg_tree *result = frozen_copy(arena, model, err);
    char path[TGI_PATH_SIZE];
    for (size_t i = 0; i < flat.count && !err->code; i++) {
        const bool is_down = split_path(flat.paths[i], "lora_A.weight", path, err);
        if (!is_down && !split_path(flat.paths[i], "lora_B.weight", path, err))
            tg_fail(err, TG_ERROR_FORMAT, "%s is no part of an adapter", flat.paths[i]);
        tg_tree scratch;
        const tg_tree *source = tg_tree_find(adapters, path, &scratch);
        tg_tensor *down = tg_tree_tensor(source, "lora_A.weight", err);
        if (!is_down)
            continue;
        tg_tensor *up = tg_tree_tensor(source, "lora_B.weight", err);
        const tg_static scale = tg_tree_static(source, "lora_scale", err);
        set_adapter(arena, free_layer(result, path, err), down, up, scale, err);
        matrix_shape(arena, result, path, err);
    }
    return err->code ? NULL : result;
}

static void remove_fields(tg_tree *layer, const char *const *names, size_t count, tg_error *err) {
    for (size_t i = 0; i < count; i++)
        if (tg_tree_kind(layer, names[i]))
            tg_tree_remove(layer, names[i], err);
}

static void merge_layer(tg_arena *arena, tg_tree *layer, tg_error *err) {
    static const char *const quantized[] = {"quant", "scales", "biases"};
    tg_leaf weight = tg_tree_leaf(layer, "weight", err);
    tg_trace *trace = new_trace(arena, err);
    if (!trace)
        return;
    tg_var matrix = tg_weight_values(tg_weight_at(trace, layer, NULL));
    if (tgi_layer_has(layer, "quant")) {
        remove_fields(layer, quantized, TGI_COUNT(quantized), err);
        weight = (tg_leaf){TG_PARAMETER, .frozen = true};
    } else {
        matrix = tg_cast(matrix, tg_tensor_info(weight.tensor).dtype);
    }
    weight.tensor = tg_eval(arena, matrix, err);
    tg_trace_free(trace);
    remove_fields(layer, fields, TGI_COUNT(fields), err);
    tg_tree_set(layer, "weight", tg_leaf_node(arena, weight, err), err);
}

tg_tree *tg_lora_merge(tg_arena *arena, const tg_tree *model, tg_error *err) {
    TGI_ENTER(err, NULL);
    if (!TGI_REQUIRE(arena, err) || !TGI_REQUIRE(model, err))
        return NULL;
    const tg_flat flat = tg_tree_flatten(arena, tg_lora_adapters(arena, model, err), err);
    tg_tree *result = tg_tree_copy(arena, model, err);
    char path[TGI_PATH_SIZE];
    for (size_t i = 0; i < flat.count; i++)
        if (split_path(flat.paths[i], "lora_A.weight", path, err))
            merge_layer(arena, tg_tree_get(result, path, err), err);
    return err->code ? NULL : result;
}
