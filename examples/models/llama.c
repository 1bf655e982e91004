/* Llama, and its family: SmolLM2, Qwen2. The same code runs f32, bf16 and quantized weights. */
#include "models/language_model.h"

/* Grouped-query attention over the cache, with rotary positions. */
static tg_var attention(tg_var x, tg_var positions, const tg_tree *weights, int layer,
                        const language_model *model) {
    const tg_rope_options rotation = rope_options(x.trace, &model->rope);

    /* q is [batch, heads, tokens, size]; k and v are [batch, kv_heads, tokens, size]. */
    tg_var q = tg_split_heads(tg_linear(x, weights, "q_proj"), model->heads);
    tg_var k = tg_split_heads(tg_linear(x, weights, "k_proj"), model->kv_heads);
    tg_var v = tg_split_heads(tg_linear(x, weights, "v_proj"), model->kv_heads);
    q = tg_rope(q, positions, &rotation);
    k = tg_rope(k, positions, &rotation);

    tg_var mixed = tg_cached_attention(q, k, v, positions, layer, &model->cache);
    return tg_linear(tg_merge_heads(mixed), weights, "o_proj"); /* [batch, tokens, width] */
}

/* SwiGLU. */
static tg_var feed_forward(tg_var x, const tg_tree *weights) {
    tg_var gate = tg_silu(tg_linear(x, weights, "gate_proj")); /* [batch, tokens, inner] */
    tg_var up = tg_linear(x, weights, "up_proj");              /* [batch, tokens, inner] */
    return tg_linear(tg_mul(gate, up), weights, "down_proj");  /* [batch, tokens, width] */
}

tg_var llama_body(const language_model *model, tg_var ids, tg_var positions) {
    tg_trace *t = ids.trace;
    tg_var x = tg_embedding(ids, model->weights, model->embedding); /* [batch, tokens, width] */

    for (int layer = 0; layer < model->layers; layer++) {
        const tg_tree *block = tg_subtree(t, model->weights, "model.layers.%d", layer);

        tg_var h = tg_rms_norm(x, block, "input_layernorm", model->epsilon);
        x = tg_add(x, attention(h, positions, tg_subtree(t, block, "self_attn"), layer, model));

        h = tg_rms_norm(x, block, "post_attention_layernorm", model->epsilon);
        x = tg_add(x, feed_forward(h, tg_subtree(t, block, "mlp")));
    }
    return x;
}

tg_var llama_head(const language_model *model, tg_var hidden) {
    hidden = tg_rms_norm(hidden, model->weights, "model.norm", model->epsilon);
    return tg_linear(hidden, model->weights, model->unembedding); /* [..., vocabulary] */
}

/* A layer adds a bias if it has one, so the file must agree with config.json. */
static void check_bias(config settings, const char *key, const tg_tree *weights, const char *path,
                       tg_error *err) {
    const bool present = tg_tree_kind(weights, path) != TG_NO_KIND;
    if (config_flag(settings, key, present, err) != present)
        tg_fail(err, TG_ERROR_FORMAT, "%s: \"%s\" is %s, but the weights %s %s", settings.file, key,
                present ? "false" : "true", present ? "hold" : "lack", path);
}

language_model llama_open(tg_arena *arena, tg_tree *weights, config settings, tg_error *err) {
    config_expect_string(settings, "hidden_act", "silu", err);
    config_expect_flag(settings, "use_sliding_window", false, err);
    if (config_has(settings, "sliding_window") && !config_has(settings, "use_sliding_window"))
        config_refuse(settings, "sliding_window", err);
    check_bias(settings, "attention_bias", weights, "model.layers.0.self_attn.q_proj.bias", err);
    check_bias(settings, "mlp_bias", weights, "model.layers.0.mlp.up_proj.bias", err);

    const bool tied = config_flag(settings, "tie_word_embeddings", false, err);
    const int heads = config_size(settings, "num_attention_heads", REQUIRED, err);
    const int width = config_size(settings, "hidden_size", REQUIRED, err);
    const int head_size = config_size(settings, "head_dim", width / heads, err);
    language_model model = {llama_body, llama_head, weights, .heads = heads};
    model.blocks = "model.layers";
    model.embedding = "model.embed_tokens";
    model.unembedding = tied ? model.embedding : "lm_head";
    model.layers = config_size(settings, "num_hidden_layers", REQUIRED, err);
    model.kv_heads = config_size(settings, "num_key_value_heads", heads, err);
    model.context = config_size(settings, "max_position_embeddings", 2048, err);
    model.epsilon = config_number(settings, "rms_norm_eps", 1e-6, err);
    model.rope = rope_read(arena, settings, head_size, err);
    return model;
}
