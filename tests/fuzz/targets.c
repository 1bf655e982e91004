/* One target for each parser. */
#include "fuzz.h"

#include <jansson.h>
#include <string.h>
#include <tgraph/text.h>

static const char *write_input(const char *name, bytes input) {
    const char *path = scratch_path(name);
    /* Truncating a file makes some file systems write it out. */
    remove(path);
    write_file(path, input.data, input.size);
    return path;
}

static bool holds(bytes input, const char *text) {
    return memmem(input.data, input.size, text, strlen(text)) != NULL;
}

static tg_visit_action read_leaf(void *arena, const char *path, const tg_leaf *leaf) {
    (void)path;
    tg_view info = tg_tensor_info(leaf->tensor);
    info.data = tg_arena_alloc(arena, tg_tensor_bytes(leaf->tensor), NULL);
    tg_tensor_read(leaf->tensor, info, NULL);
    tg_tensor_view(leaf->tensor, NULL);
    return TG_CONTINUE;
}

typedef struct layer_search {
    tg_arena *arena;
    const tg_tree *tree;
    int left;
} layer_search;

static tg_visit_action use_layer(void *context, const char *path, const tg_static *value) {
    layer_search *search = context;
    if (value->type != TG_STATIC_QUANT)
        return TG_CONTINUE;
    char layer[256];
    const char *dot = strrchr(path, '.');
    snprintf(layer, sizeof layer, "%.*s", dot ? (int)(dot - path) : 0, path);
    const tg_quantized *weight = tg_tree_get(search->tree, layer, NULL);
    const tg_tensor *dense = tg_dequantize(search->arena, weight, NULL);
    const tg_view info = dense ? tg_tensor_info(dense) : (tg_view){0};
    tg_trace *trace = tg_trace_new_with(&(tg_trace_options){capped}, NULL);
    if (trace && info.rank) {
        tg_use(trace, "layer", weight);
        const tg_shape shape = TG_SHAPE(tg_batch(trace), info.shape[info.rank - 1]);
        tg_output(trace, "y", tg_linear(tg_input(trace, "x", TG_F32, shape), weight, ""));
    }
    use_graph(search->arena, tg_trace_finish(trace, NULL));
    return --search->left ? TG_CONTINUE : TG_STOP;
}

static void use_tree(tg_arena *arena, const tg_tree *tree) {
    finish_loading();
    if (!tree)
        return;
    tg_error err = {0};
    tg_visit(tree, &(tg_visitor){.leaf = read_leaf, .context = arena}, &err);
    tg_visit(tree,
             &(tg_visitor){.static_field = use_layer, .context = &(layer_search){arena, tree, 2}},
             &err);
    tg_tree_summary(tree, &err);
    must_succeed("walking a tree", &err);
    const char *path = scratch_path("saved.safetensors");
    if (!tg_save(tree, path, NULL))
        return;
    tg_tree_same_structure(tree, tg_load(arena, path, NULL, &err), &err);
    must_succeed("loading a saved tree", &err);
    remove(path);
}

/* The files beside a model are strings of its metadata, so that one input holds them all. */
static void write_neighbours(bytes input) {
    static const char *const names[] = {"config.json", "model.safetensors.index.json"};
    json_t *header = input.size > 8 ? json_loadb((const char *)input.data + 8, input.size - 8,
                                                 JSON_DISABLE_EOF_CHECK, NULL)
                                    : NULL;
    for (size_t i = 0; i < COUNT(names); i++) {
        const char *text =
            json_string_value(json_object_get(json_object_get(header, "__metadata__"), names[i]));
        if (text)
            write_input(names[i], (bytes){(const uint8_t *)text, strlen(text)});
        else
            remove(scratch_path(names[i]));
    }
    json_decref(header);
}

static void fuzz_safetensors(tg_arena *arena, bytes input) {
    tg_error err = {0};
    const tg_load_options options = {.map = input.size % 2};
    if (!holds(input, ".json")) {
        use_tree(arena, tg_load_memory(arena, input.data, input.size, &options, &err));
    } else {
        write_neighbours(input);
        write_input("model.safetensors", input);
        use_tree(arena, tg_load(arena, scratch_path(""), &options, &err));
    }
    succeeded(&err);
}

static void fuzz_npy(tg_arena *arena, bytes input) {
    tg_error err = {0};
    const tg_tensor *tensor = tg_load_npy(arena, write_input("input.npy", input), &err);
    finish_loading();
    const tg_view values = tg_tensor_view(tensor, &err);
    if (!succeeded(&err))
        return;
    const char *path = scratch_path("saved.npy");
    tg_save_npy(values, path, &err);
    const tg_view again = tg_tensor_view(tg_load_npy(arena, path, &err), &err);
    if (must_succeed("saving and loading an array", &err))
        assert_same_bits(again, values);
    remove(path);
}

static void decode(tg_arena *arena, const tg_tokenizer *tokenizer, tg_tokens tokens,
                   bool keep_special) {
    const tg_decode_options options = {keep_special};
    tg_error err = {0};
    const tg_text whole = tg_decode(arena, tokenizer, tokens, &options, &err);
    tg_decoder *decoder = tg_decoder_new(arena, tokenizer, &options, &err);
    size_t at = 0;
    for (size_t i = 0; !err.code && i <= tokens.count; i++) {
        const tg_text part = i < tokens.count ? tg_decoder_push(decoder, tokens.ids[i], &err)
                                              : tg_decoder_finish(decoder);
        if (part.length > whole.length - at ||
            (part.length && memcmp(whole.bytes + at, part.bytes, part.length) != 0))
            report_fault("decoding", "token by token it gives another text");
        at += part.length;
    }
    succeeded(&err);
}

static void use_tokenizer(tg_arena *arena, const tg_tokenizer *tokenizer) {
    static const char text[] = " Hello  hello, aaaa<s>[CLS] it's 2024!\r\n\t\u00C9e\u0301\uFB01 "
                               "\u4E2D\uD55C\U0001F600\u2581\0\u0130 ";
    finish_loading();
    if (!tokenizer)
        return;
    int32_t ids[16];
    for (size_t i = 0; i < COUNT(ids); i++)
        ids[i] = tg_tokenizer_size(tokenizer) - 1 - (int32_t)i;
    for (int i = 0; i < 4; i++) {
        /* The file's own tokens reach what a fixed text cannot. */
        const char *token = tg_token_text(tokenizer, ids[i]);
        const bool is_fixed = i < 2 || !token;
        const tg_encode_options options = {i == 1, i % 2, i == 3};
        tg_error err = {0};
        const tg_tokens tokens =
            tg_encode(arena, tokenizer, is_fixed ? text : token,
                      is_fixed ? sizeof text - 1 : strlen(token), &options, &err);
        if (succeeded(&err))
            decode(arena, tokenizer, tokens, i % 2);
        tg_token_id(tokenizer, token);
    }
    size_t count = 0;
    while (count < COUNT(ids) && ids[count] >= 0)
        count++;
    decode(arena, tokenizer, (tg_tokens){ids, count}, true);
}

static void fuzz_gguf(tg_arena *arena, bytes input) {
    tg_error err = {0};
    const tg_load_options options = {.map = input.size % 2};
    const tg_tree *tree = tg_load_memory(arena, input.data, input.size, &options, &err);
    use_tokenizer(arena, tg_tokenizer_from_gguf(arena, tree, &err));
    succeeded(&err);
    use_tree(arena, tree);
}

static void fuzz_tokenizer(tg_arena *arena, bytes input) {
    tg_error err = {0};
    use_tokenizer(arena, tg_tokenizer_load(arena, write_input("tokenizer.json", input), &err));
    succeeded(&err);
}

static void fuzz_onnx(tg_arena *arena, bytes input) {
    tg_error err = {0};
    const tg_onnx_options options = {capped, .map = input.size % 2};
    if (holds(input, "location")) {
        write_input("weights.bin", input);
        use_graph(arena, tg_onnx_import(write_input("model.onnx", input), &options, &err));
    } else {
        use_graph(arena, tg_onnx_import_memory(input.data, input.size, &options, &err));
    }
    succeeded(&err);
}

static void fuzz_graph(tg_arena *arena, bytes input) {
    tg_error err = {0};
    const tg_graph_load_options options = {capped, .map = input.size % 2};
    tg_graph *graph = tg_graph_load_memory(input.data, input.size, &options, &err);
    if (input.size % 8 == 0)
        tg_load_memory(arena, input.data, input.size, NULL, NULL);
    use_graph(arena, graph);
    succeeded(&err);
}

static void write_resources(void) {
    static const char labels[] = "\xEF\xBB\xBFone\r\ntwo\n\nfour\n";
    static const char list[] = "[\"one\", \"two\"]";
    write_input("labels.txt", (bytes){(const uint8_t *)labels, strlen(labels)});
    write_input("labels.json", (bytes){(const uint8_t *)list, strlen(list)});
    tg_error err = {0};
    tg_trace *trace = tg_trace_new(&err);
    const tg_var x = tg_input(trace, "x", TG_F32, TG_SHAPE(tg_batch(trace), 3, 4, 4));
    tg_output(trace, "y", tg_mean(x, TG_AXES(1, 2)));
    tg_graph *graph = tg_trace_finish(trace, &err);
    tg_graph_save(graph, scratch_path("model.tgraph"), &err);
    tg_graph_free(graph);
    assert_ok(&err);
}

/* A pipeline may name any file, and this opens only its own. */
static bool stays_in_folder(const tg_pipeline *pipeline) {
    const char *folder = scratch_path("");
    for (int i = 0; tg_pipeline_resource_at(pipeline, i); i++) {
        const char *path = tg_pipeline_resource_at(pipeline, i)->path;
        if (path && (strncmp(path, folder, strlen(folder)) != 0 || strstr(path, "..")))
            return false;
    }
    return true;
}

static void fuzz_pipeline(tg_arena *arena, bytes input) {
    static bool has_resources;
    if (!has_resources)
        write_resources();
    has_resources = true;
    tg_error err = {0};
    const tg_pipeline_options options = {capped};
    tg_pipeline *pipeline = tg_pipeline_load(write_input("input.json", input), &options, &err);
    if (!succeeded(&err))
        return;
    const char *path = scratch_path("saved.json");
    tg_pipeline_save(pipeline, path, &err);
    tg_pipeline *loaded = tg_pipeline_load(path, &options, &err);
    if (must_succeed("saving and loading a pipeline", &err) && !tg_pipeline_equal(pipeline, loaded))
        report_fault("loading a saved pipeline", "it differs");
    remove(path);
    if (stays_in_folder(pipeline))
        use_graph(arena, tg_pipeline_graph(pipeline, &err));
    succeeded(&err);
    tg_pipeline_free(loaded);
    tg_pipeline_free(pipeline);
}

const target targets[] = {
    {"onnx", fuzz_onnx, mutate_onnx},
    {"graph", fuzz_graph, mutate_safetensors},
    {"pipeline", fuzz_pipeline, mutate_json},
    {"safetensors", fuzz_safetensors, mutate_safetensors},
    {"gguf", fuzz_gguf, mutate_gguf},
    {"npy", fuzz_npy, mutate_npy},
    {"tokenizer", fuzz_tokenizer, mutate_json},
    {0},
};
