#include "models/bert.h"

#include "common/weights.h"

#include <string.h>

/* The first BERT checkpoints call a norm's weight and bias "gamma" and "beta". */
static tg_var norm(tg_var x, const tg_tree *weights, double epsilon) {
    if (!tg_tree_kind(weights, "LayerNorm.gamma"))
        return tg_layer_norm(x, weights, "LayerNorm", epsilon);
    return tg_normalize_layer(x, tg_param_at(x.trace, weights, "LayerNorm.gamma"),
                              tg_param_at(x.trace, weights, "LayerNorm.beta"), epsilon);
}

static tg_var embed(const bert *model, tg_var ids) {
    tg_trace *t = ids.trace;
    const tg_tree *tables = tg_subtree(t, model->weights, "embeddings");
    tg_var positions = tg_iota(t, TG_I32, tg_var_dim(ids, 1)); /* [tokens] */
    positions = tg_add(positions, tg_number(model->first_position));

    tg_var x = tg_embedding(ids, tables, "word_embeddings"); /* [batch, tokens, width] */
    x = tg_add(x, tg_embedding(tg_scalar(t, TG_I32, 0), tables, "token_type_embeddings"));
    x = tg_add(x, tg_embedding(positions, tables, "position_embeddings"));
    return norm(x, tables, model->epsilon);
}

static tg_var attention(tg_var x, tg_var mask, const tg_tree *weights, int heads) {
    tg_var q = tg_split_heads(tg_linear(x, weights, "query"), heads); /* [batch, heads, ...] */
    tg_var k = tg_split_heads(tg_linear(x, weights, "key"), heads);
    tg_var v = tg_split_heads(tg_linear(x, weights, "value"), heads);
    return tg_merge_heads(tg_attention(q, k, v, &(tg_attention_options){.mask = mask}));
}

/* Projects `update` back to the model's width, adds it to `x`, and normalizes the sum. */
static tg_var add_and_norm(tg_var x, tg_var update, const tg_tree *weights, double epsilon) {
    return norm(tg_add(x, tg_linear(update, weights, "dense")), weights, epsilon);
}

tg_var bert_encode(const bert *model, tg_var ids, tg_var mask) {
    tg_trace *t = ids.trace;
    mask = tg_expand_dims(tg_expand_dims(mask, 1), 1); /* [batch, 1, 1, tokens] */
    tg_var x = embed(model, ids);                      /* [batch, tokens, width] */

    for (int layer = 0; layer < model->layers; layer++) {
        const tg_tree *block = tg_subtree(t, model->weights, "encoder.layer.%d", layer);

        tg_var h = attention(x, mask, tg_subtree(t, block, "attention.self"), model->heads);
        x = add_and_norm(x, h, tg_subtree(t, block, "attention.output"), model->epsilon);

        h = tg_gelu(tg_linear(x, block, "intermediate.dense")); /* [batch, tokens, inner] */
        x = add_and_norm(x, h, tg_subtree(t, block, "output"), model->epsilon);
    }
    return x;
}

bert bert_load(tg_arena *arena, const char *folder, int bits, tg_error *err) {
    const config settings = config_load(arena, folder, "config.json", err);
    const char *type = config_string(settings, "model_type", "", err);
    const bool is_roberta = !strcmp(type, "roberta");
    if (!is_roberta && strcmp(type, "bert") != 0)
        config_refuse(settings, "model_type", err);
    config_expect_string(settings, "hidden_act", "gelu", err);
    config_expect_string(settings, "position_embedding_type", "absolute", err);
    config_expect_flag(settings, "is_decoder", false, err);
    config_expect_flag(settings, "add_cross_attention", false, err);

    bert model = {0};
    model.layers = config_size(settings, "num_hidden_layers", REQUIRED, err);
    model.heads = config_size(settings, "num_attention_heads", REQUIRED, err);
    model.first_position = is_roberta ? config_size(settings, "pad_token_id", 1, err) + 1 : 0;
    model.context = config_size(settings, "max_position_embeddings", 512, err);
    model.context -= model.first_position;
    model.epsilon = config_number(settings, "layer_norm_eps", 1e-12, err);

    /* A file with a task's head keeps the encoder under "bert" or "roberta". */
    tg_tree *weights = load_weights(arena, folder, settings, err);
    const tg_quant quant = engine_quant(&(engine_options){.bits = bits});
    require_dense(weights, folder, quant, err);
    if (tg_tree_kind(weights, type))
        weights = tg_tree_get(weights, type, err);
    require_layers(weights, "encoder.layer", model.layers, err);
    model.weights = quantize_weights(arena, weights, "encoder", quant, err);
    return model;
}
