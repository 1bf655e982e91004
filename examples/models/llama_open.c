/* The Llama family's settings and weights, from a Hugging Face folder. */
#include "models/language_model.h"

#include <string.h>

language_model llama_over(tg_tree *weights, bool tied) {
    return (language_model){llama_body,
                            llama_head,
                            weights,
                            .blocks = "model.layers",
                            .matrices = "model.layers.**.*_proj",
                            .embedding = "model.embed_tokens",
                            .unembedding = tied ? "model.embed_tokens" : "lm_head"};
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

    language_model model =
        llama_over(weights, config_flag(settings, "tie_word_embeddings", false, err));
    model.layers = config_size(settings, "num_hidden_layers", REQUIRED, err);
    model.heads = config_size(settings, "num_attention_heads", REQUIRED, err);
    model.kv_heads = config_size(settings, "num_key_value_heads", model.heads, err);
    model.context = config_size(settings, "max_position_embeddings", 2048, err);
    model.epsilon = config_number(settings, "rms_norm_eps", 1e-6, err);
    model.normalizes_heads = !strncmp(config_string(settings, "model_type", "", err), "qwen3", 5);
    if (config_has(settings, "num_experts_per_tok")) {
        model.experts.chosen = config_size(settings, "num_experts_per_tok", REQUIRED, err);
        model.experts.rescales = config_flag(settings, "norm_topk_prob", false, err);
    }
    const int width = config_size(settings, "hidden_size", REQUIRED, err);
    const int head_size = config_size(settings, "head_dim", width / model.heads, err);
    model.rope = rope_read(arena, settings, head_size, err);
    return model;
}
