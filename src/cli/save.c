#include "save.h"

#include "system.h"
#include "text.h"

#include <errno.h>
#include <string.h>

/* What a model folder holds beside its weights. */
static const char *const companions[] = {
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "vocab.json",
    "vocab.txt",
    "merges.txt",
    "added_tokens.json",
    "chat_template.jinja",
    "preprocessor_config.json",
};

static bool writes_folder(const request *job) {
    const char *path = job->destination;
    return is_folder(path) || is_separator(path[strlen(path) - 1]) ||
           (is_folder(job->path) && !path_exists(path) && !has_suffix(path, ".safetensors") &&
            !has_suffix(path, ".npy"));
}

static void check_suffix(request *job) {
    /* A file with such a name would mislead every other program, and this one. */
    static const char *const foreign[] = {".onnx", ".gguf", ".npz", ".pt", ".pth", ".json"};
    for (size_t i = 0; i < COUNT(foreign); i++)
        if (has_suffix(job->destination, foreign[i]))
            tg_fail(job->err, TG_ERROR_UNSUPPORTED,
                    "cannot write this as %s: name a .safetensors file for a tree, or a .tgraph "
                    "file for a graph",
                    foreign[i]);
}

void prepare_destination(request *job, const model *opened) {
    const char *path = job->destination;
    check_suffix(job);
    if (opened->graph && has_suffix(path, ".npy"))
        tg_fail(job->err, TG_ERROR_ARGUMENT,
                "an .npy file cannot hold a graph: --weights and --select take one of its tensors");
    /* The graph, or the tensors that were left out, would be gone. */
    const bool loses_part = job->command == convert_command &&
                            (job->pattern || (job->weights && opened->kind != FILE_TREE));
    const char *file = writes_folder(job) ? join_path(job, path, "model.safetensors") : path;
    const char *source =
        is_folder(job->path) ? join_path(job, job->path, "model.safetensors") : job->path;
    if (loses_part && is_same_file(identify_file(file), identify_file(source)))
        tg_fail(job->err, TG_ERROR_ARGUMENT, "will not replace %s by a part of itself", file);
    if (!writes_folder(job)) {
        make_folders(job, folder_of(job, path));
        return;
    }
    if (opened->graph)
        tg_fail(job->err, TG_ERROR_ARGUMENT, "%s is a folder, and a graph needs a file", path);
    if (path_exists(join_path(job, path, "model.safetensors.index.json")))
        tg_fail(job->err, TG_ERROR_ARGUMENT,
                "%s holds shards, which would be loaded instead of the new model: choose another "
                "folder",
                path);
    make_folders(job, path);
}

/* A file that is there already stays. */
static void copy_if_absent(request *job, const char *from, const char *to) {
    if (job->err->code || !is_regular_file(from) || path_exists(to))
        return;
    FILE *source = open_file(from);
    FILE *copy = source ? create_file(to) : NULL;
    bool is_whole = copy;
    char buffer[1 << 16];
    for (size_t size = 0; is_whole && (size = fread(buffer, 1, sizeof buffer, source));)
        is_whole = fwrite(buffer, 1, size, copy) == size;
    is_whole = copy && !fclose(copy) && is_whole && !ferror(source);
    if (!is_whole)
        tg_fail(job->err, TG_ERROR_IO, "cannot copy %s to %s: %s", from, to, strerror(errno));
    if (copy && !is_whole)
        remove_file(to);
    if (source)
        fclose(source);
}

static void save_config(request *job, const tg_tree *tree, const char *base, const char *path) {
    tg_error err = {0};
    if (job->err->code || !path_exists(base) || tg_save_mlx_config(tree, base, path, &err))
        return;
    /* The weights are saved, and hold their own formats. */
    if (err.code == TG_ERROR_ARGUMENT || err.code == TG_ERROR_UNSUPPORTED)
        say("did not write the config.json that MLX needs: %s", err.message);
    else
        tg_fail(job->err, err.code, "%s", err.message);
}

static void save_folder(request *job, const tg_tree *tree, bool has_new_formats) {
    const char *from = is_folder(job->path) ? job->path : folder_of(job, job->path);
    tg_save(tree, join_path(job, job->destination, "model.safetensors"), job->err);
    for (size_t i = 0; i < COUNT(companions); i++) {
        const char *source = join_path(job, from, companions[i]);
        const char *copy = join_path(job, job->destination, companions[i]);
        if (has_new_formats && !strcmp(companions[i], "config.json"))
            save_config(job, tree, source, copy);
        else
            copy_if_absent(job, source, copy);
    }
}

/* A quantized layer counts as one tensor, its values. */
static const tg_tensor *only_tensor(request *job, const tg_tree *tree) {
    const tg_flat flat = tg_tree_flatten(job->arena, tree, job->err);
    if (flat.count) {
        const char *dot = strrchr(flat.paths[0], '.');
        const char *parent =
            text_of(job, "%.*s", dot ? (int)(dot - flat.paths[0]) : 0, flat.paths[0]);
        const tg_tree *layer = tg_tree_get(tree, parent, NULL);
        const tg_static format = tg_tree_static(layer, "quant", NULL);
        if (format.type == TG_STATIC_QUANT &&
            flat.count == (size_t)tg_quant_part_count(format.quant.mode))
            return tg_dequantize(job->arena, layer, job->err);
    }
    if (flat.count == 1)
        return flat.leaves->tensor;
    tg_fail(job->err, TG_ERROR_ARGUMENT,
            "an .npy file holds one tensor, and there are %zu: choose one with --select",
            flat.count);
    return NULL;
}

void save_model(request *job, const model *result, bool has_new_formats) {
    if (job->err->code)
        return;
    hold_interrupts();
    if (result->graph)
        tg_graph_save(result->graph, job->destination, job->err);
    else if (writes_folder(job))
        save_folder(job, result->tree, has_new_formats);
    else if (has_suffix(job->destination, ".npy"))
        tg_save_npy(tg_tensor_view(only_tensor(job, result->tree), job->err), job->destination,
                    job->err);
    else
        tg_save(result->tree, job->destination, job->err);
    release_interrupts();
}
