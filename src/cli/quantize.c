#include "save.h"
#include "system.h"
#include "text.h"
#include "values.h"

#include <stdlib.h>
#include <string.h>

typedef struct progress {
    request *job;
    tg_quantize_report *layers;
    int count;
} progress;

static bool note_layer(void *context, const tg_quantize_report *layer) {
    progress *done = context;
    request *job = done->job;
    if (!done->layers)
        done->layers = tg_arena_alloc(job->arena, (size_t)layer->count * sizeof *layer, job->err);
    if (job->err->code)
        return false;
    say("quantized %d of %d: %s", layer->index + 1, layer->count, layer->path);
    done->layers[done->count] = *layer;
    done->layers[done->count++].path = text_of(job, "%s", layer->path);
    return true;
}

/* A float matrix at one of its paths. */
typedef struct matrix {
    const tg_tensor *tensor;
    const char *path;
    const char *layer; /* NULL if it is no layer's weight, or the layer has no room for a format */
    size_t place;      /* in the tree's order */
    size_t first;      /* the place of the first of its ties */
} matrix;

static const char *const layer_fields[] = {"weight", "scales", "biases", "quant"};

static const char *layer_of(request *job, const tg_tree *tree, const char *path) {
    const char *dot = strrchr(path, '.');
    if (strcmp(dot ? dot + 1 : path, "weight") != 0)
        return NULL;
    const char *layer = text_of(job, "%.*s", dot ? (int)(dot - path) : 0, path);
    for (size_t i = 1; i < COUNT(layer_fields); i++)
        if (tg_tree_kind(tg_tree_get(tree, layer, NULL), layer_fields[i]))
            return NULL;
    return layer;
}

static int order_of(uintptr_t a, uintptr_t b) {
    return (a > b) - (a < b);
}

static int by_tensor(const void *left, const void *right) {
    const matrix *a = left, *b = right;
    return a->tensor != b->tensor ? order_of((uintptr_t)a->tensor, (uintptr_t)b->tensor)
                                  : order_of(a->place, b->place);
}

static int by_first_place(const void *left, const void *right) {
    const matrix *a = left, *b = right;
    return a->first != b->first ? order_of(a->first, b->first) : order_of(a->place, b->place);
}

/* In the tree's order, but with ties side by side. An entry without a tensor ends the list. */
static matrix *list_matrices(request *job, const tg_tree *tree) {
    const tg_flat flat = tg_tree_flatten(job->arena, tree, job->err);
    matrix *list = tg_arena_alloc(job->arena, (flat.count + 1) * sizeof *list, job->err);
    if (!list)
        return NULL;
    size_t count = 0;
    for (size_t i = 0; i < flat.count; i++) {
        const tg_view info = tg_tensor_info(flat.leaves[i].tensor);
        if (tg_dtype_is_float(info.dtype) && info.rank >= 2)
            list[count++] = (matrix){flat.leaves[i].tensor, flat.paths[i],
                                     layer_of(job, tree, flat.paths[i]), i, i};
    }
    qsort(list, count, sizeof *list, by_tensor);
    for (size_t i = 1; i < count; i++)
        if (list[i].tensor == list[i - 1].tensor)
            list[i].first = list[i - 1].first;
    qsort(list, count, sizeof *list, by_first_place);
    return list;
}

static size_t tie_count(const matrix *first) {
    size_t count = 1;
    while (first[count].tensor == first->tensor)
        count++;
    return count;
}

static bool is_wanted(request *job, const matrix *first, int group_size) {
    const tg_view info = tg_tensor_info(first->tensor);
    bool is_selected = !job->pattern;
    for (const matrix *tie = first; tie->tensor == first->tensor; tie++) {
        if (!tie->layer)
            return false;
        is_selected = is_selected || tg_pattern_selects(job->pattern, tie->path);
    }
    return is_selected && info.shape[info.rank - 1] % group_size == 0;
}

static double error_of(request *job, const tg_tensor *weight, const tg_quantized *quantized) {
    tg_arena *scratch = tg_arena_new(NULL, job->err);
    const tg_view dense =
        tg_tensor_view(tg_tensor_mutable(scratch, tg_tensor_info(weight), job->err), job->err);
    tg_tensor_read(weight, dense, job->err);
    const tg_view decoded = tg_tensor_view(tg_dequantize(scratch, quantized, job->err), job->err);
    const double error = job->err->code ? 0 : distance_between(dense, decoded).norm;
    tg_arena_free(scratch);
    return error;
}

/* Returns the relative error. */
static double quantize_layer(request *job, tg_tree *tree, const matrix *first) {
    const tg_quantized *parts = tg_quantize_tensor(job->arena, first->tensor, job->quant, job->err);
    explain_error(job, job->err->code == TG_ERROR_ARGUMENT ? TG_ERROR_FORMAT : job->err->code,
                  "%s: ", first->path);
    for (const matrix *tie = first; tie->tensor == first->tensor; tie++)
        for (size_t i = 0; i < COUNT(layer_fields); i++)
            if (tg_tree_kind(parts, layer_fields[i]))
                tg_tree_set(tg_tree_get(tree, tie->layer, job->err), layer_fields[i],
                            tg_tree_get(parts, layer_fields[i], job->err), job->err);
    return error_of(job, first->tensor, parts);
}

/*
 * `tg_quantize` reports no progress, so the layers that it would take are done here one by one. It
 * then has the last word, and refuses a pattern that asks for more.
 */
static tg_tree *quantize_tree(request *job, tg_tree *tree, int group_size, progress *done) {
    const matrix *list = list_matrices(job, tree);
    if (!list)
        return NULL;
    tg_quantize_report report = {0};
    for (const matrix *next = list; next->tensor; next += tie_count(next))
        report.count += is_wanted(job, next, group_size);
    for (const matrix *next = list; next->tensor && !job->err->code; next += tie_count(next)) {
        if (!is_wanted(job, next, group_size))
            continue;
        report.path = next->layer;
        report.relative_error = quantize_layer(job, tree, next);
        note_layer(done, &report);
        report.index++;
    }
    return tg_quantize(job->arena, tree, job->pattern, job->quant, job->err);
}

/* The format that the options ask for, checked and with its defaults filled in. */
static tg_quant resolve_format(request *job) {
    const tg_tensor *zeros = tg_tensor_mutable(job->arena, TG_VIEW(NULL, TG_F32, 1, 256), job->err);
    const tg_quantized *layer = tg_quantize_tensor(job->arena, zeros, job->quant, job->err);
    return tg_tree_static(layer, "quant", job->err).quant;
}

static int64_t weight_bytes(request *job, const model *own) {
    return own->graph ? summarize_weights(job, own->graph).bytes
                      : tg_tree_summary(own->tree, job->err).bytes;
}

static void print_report(request *job, const progress *done, int64_t before, int64_t after) {
    if (job->json) {
        json_t *layers = json_array();
        for (int i = 0; i < done->count; i++)
            append_json(job, layers,
                        json_pack("{so so}", "path", text_json(done->layers[i].path), "error",
                                  real_json(done->layers[i].relative_error)));
        print_json(job, json_pack("{so sI sI}", "layers", layers, "bytes_before",
                                  (json_int_t)before, "bytes_after", (json_int_t)after));
        return;
    }
    print_line(job, "%9s  %s", "error", "layer");
    for (int i = 0; i < done->count; i++)
        print_line(job, "%9.6f  %s", done->layers[i].relative_error, done->layers[i].path);
    print_line(job, "%d layer%s quantized: %s became %s", done->count, done->count > 1 ? "s" : "",
               bytes_text(job, (double)before), bytes_text(job, (double)after));
}

void quantize_command(request *job) {
    if (has_suffix(job->destination, ".npy"))
        tg_fail(job->err, TG_ERROR_ARGUMENT, "an .npy file cannot hold quantized layers");
    const tg_quant format = resolve_format(job);
    model opened = open_and_fix(job);
    prepare_destination(job, &opened);
    if (job->err->code)
        return;
    const int64_t before = weight_bytes(job, &opened);
    progress done = {job};
    const tg_graph_quantize_options options = {note_layer, &done};
    if (opened.graph)
        opened.graph = keep_graph(
            job, tg_graph_quantize(opened.graph, job->pattern, job->quant, &options, job->err));
    else
        opened.tree = quantize_tree(job, opened.tree, format.group_size, &done);
    if (!done.count)
        tg_fail(
            job->err, TG_ERROR_UNSUPPORTED,
            "%s has no layer to quantize: that takes a float weight of rank 2 or more, whose rows "
            "divide into groups of %d",
            job->path, format.group_size);
    save_model(job, &opened, true);
    if (!job->err->code)
        print_report(job, &done, before, weight_bytes(job, &opened));
}
