#include "models/language_model.h"

#include "common/weights.h"

#include <stdio.h>
#include <string.h>

static language_model open_folder(tg_arena *arena, const model_files *files, tg_error *err) {
    const char *type = config_string(files->settings, "model_type", "", err);
    if (!is_one_of(type, "gpt2 llama mistral qwen2 qwen3 qwen3_moe"))
        config_refuse(files->settings, "model_type", err);
    tg_tree *weights = load_weights(arena, files->path, files->settings, err);
    return (strcmp(type, "gpt2") ? llama_open : gpt2_open)(arena, weights, files->settings, err);
}

language_model language_model_open(tg_arena *arena, const model_files *files,
                                   const engine_options *engine, tg_error *err) {
    language_model model = (files->gguf ? llama_open_gguf : open_folder)(arena, files, err);
    const tg_quant quant = engine_quant(engine);
    require_layers(model.weights, model.blocks, model.layers, err);
    require_dense(model.weights, files->path, quant, err);

    char path[64];
    for (int layer = 0; model.experts.chosen && layer < model.layers && !err->code; layer++) {
        snprintf(path, sizeof path, "%s.%d.mlp", model.blocks, layer);
        stack_experts(arena, tg_tree_get(model.weights, path, err), quant, err);
    }
    snprintf(path, sizeof path, "%s|%s", model.embedding, model.unembedding);
    model.weights = quantize_weights(arena, model.weights, model.matrices, quant, err);
    model.weights = quantize_tables(arena, model.weights, path, quant, err);
    model.cache.dtype = engine_cache(engine, tg_tree_get(model.weights, model.embedding, err));
    return model;
}

tg_graph *language_model_trace(const language_model *model, tg_error *err) {
    tg_trace *trace = tg_trace_new(err);
    if (!trace)
        return NULL;
    tg_use(trace, "model", model->weights);
    const tg_shape shape = TG_SHAPE(tg_batch(trace), tg_symbol(trace, "tokens"));
    const tg_var ids = tg_input(trace, "ids", TG_I32, shape);
    const tg_var positions = tg_input(trace, "positions", TG_I32, shape);

    const tg_var hidden = model->body(model, ids, positions); /* [batch, tokens, width] */
    const tg_var last = tg_index(hidden, 1, -1);              /* [batch, width] */
    tg_output(trace, "logits", model->head(model, last));     /* [batch, vocabulary] */
    return tg_trace_finish(trace, err);
}
