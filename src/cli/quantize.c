#include "save.h"
#include "system.h"
#include "text.h"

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
    const tg_quantize_options options = {note_layer, &done};
    if (opened.graph)
        opened.graph = keep_graph(
            job, tg_graph_quantize(opened.graph, job->pattern, job->quant, &options, job->err));
    else
        opened.tree =
            tg_quantize(job->arena, opened.tree, job->pattern, job->quant, &options, job->err);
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
