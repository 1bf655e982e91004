#include "models/language_model.h"

#include <stdio.h>
#include <string.h>

/* Errors in the embedding and the head reach the logits directly, so those keep this many bits. */
enum { TABLE_BITS = 6 };

static language_model open_architecture(tg_arena *arena, const char *folder, int bits,
                                        tg_error *err) {
    const config settings = config_load(arena, folder, "config.json", err);
    const char *type = config_string(settings, "model_type", "", err);
    const bool is_gpt2 = !strcmp(type, "gpt2");
    if (!is_gpt2 && strcmp(type, "llama") != 0 && strcmp(type, "qwen2") != 0)
        config_refuse(settings, "model_type", err);
    tg_tree *weights = load_weights(arena, folder, settings, bits, err);
    return (is_gpt2 ? gpt2_open : llama_open)(arena, weights, settings, err);
}

language_model language_model_load(tg_arena *arena, const char *folder, int bits, tg_error *err) {
    language_model model = open_architecture(arena, folder, bits, err);
    require_layers(model.weights, model.blocks, model.layers, err);

    char tables[64];
    snprintf(tables, sizeof tables, "%s|%s", model.embedding, model.unembedding);
    model.weights = quantize_weights(arena, model.weights, model.blocks, bits, err);
    model.weights = quantize_weights(arena, model.weights, tables,
                                     bits && bits < TABLE_BITS ? TABLE_BITS : bits, err);

    /* The cache is as wide as the weights, and never narrower than 16 bits. */
    const tg_tree *table = tg_tree_get(model.weights, model.embedding, err);
    const tg_dtype stored = tg_tensor_info(tg_tree_tensor(table, "weight", err)).dtype;
    model.cache.dtype = bits == BITS_EXACT || stored == TG_F32 ? TG_F32 : TG_F16;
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
