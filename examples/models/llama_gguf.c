/* The Llama family's settings and weights, from a GGUF file. */
#include "models/language_model.h"

#include <stdio.h>
#include <string.h>

/* GGUF's names, and Hugging Face's. */
static const char *const top_names[][2] = {{"token_embd", "model.embed_tokens"},
                                           {"output_norm", "model.norm"},
                                           {"output", "lm_head"},
                                           {NULL}};
static const char *const block_names[][2] = {
    {"attn_norm", "input_layernorm"},
    {"attn_q", "self_attn.q_proj"},
    {"attn_k", "self_attn.k_proj"},
    {"attn_v", "self_attn.v_proj"},
    {"attn_output", "self_attn.o_proj"},
    {"attn_q_norm", "self_attn.q_norm"},
    {"attn_k_norm", "self_attn.k_norm"},
    {"ffn_norm", "post_attention_layernorm"},
    {"ffn_gate", "mlp.gate_proj"},
    {"ffn_up", "mlp.up_proj"},
    {"ffn_down", "mlp.down_proj"},
    {"ffn_gate_inp", "mlp.gate"},
    {"ffn_gate_exps", "mlp.switch_mlp.gate_proj"},
    {"ffn_up_exps", "mlp.switch_mlp.up_proj"},
    {"ffn_down_exps", "mlp.switch_mlp.down_proj"},
    {NULL},
};

static tg_tree *renamed(tg_arena *arena, const tg_tree *from, const char *const (*names)[2],
                        tg_error *err) {
    tg_tree *to = tg_record(arena, err);
    for (; **names; names++)
        if (tg_tree_kind(from, (*names)[0]))
            tg_tree_set(to, (*names)[1], tg_tree_get(from, (*names)[0], err), err);
    return to;
}

typedef struct tensor_check {
    const char *unused; /* a pattern, among the names above */
    tg_error *err;
} tensor_check;

/* A tensor that the forward pass would not use means that this is some other architecture. */
static tg_visit_action refuse_unknown(void *context, const char *path, const tg_leaf *leaf) {
    const tensor_check *check = context;
    (void)leaf;
    const bool in_block = tg_pattern_selects("blk.*", path);
    bool known = tg_pattern_selects("rope_freqs.weight", path);
    for (const char *const(*names)[2] = in_block ? block_names : top_names; **names; names++) {
        char pattern[96];
        const char *prefix = in_block ? "blk.*." : "";
        snprintf(pattern, sizeof pattern, "%s%s.weight|%s%s.bias", prefix, **names, prefix,
                 **names);
        known |= tg_pattern_selects(pattern, path);
    }
    if (!known || tg_pattern_selects(check->unused, path))
        tg_fail(check->err, TG_ERROR_UNSUPPORTED, "a model with the tensor %s is not implemented",
                path);
    return TG_CONTINUE;
}

static void check_tensors(const tg_tree *file, const language_model *model, tg_error *err) {
    char unused[160];
    snprintf(unused, sizeof unused, "token_embd.bias|**.*_norm.bias|**.*_exps.bias|blk.%d%s%s",
             model->layers, model->normalizes_heads ? "" : "|blk.*.attn_q_norm|blk.*.attn_k_norm",
             model->experts.chosen ? "" : "|blk.*.ffn_gate_inp|blk.*.*_exps");
    tensor_check check = {unused, err};
    tg_visit(file, &(tg_visitor){.leaf = refuse_unknown, .context = &check}, err);
}

static tg_tree *renamed_weights(tg_arena *arena, const tg_tree *file, tg_error *err) {
    tg_tree *weights = renamed(arena, file, top_names, err), *blocks = tg_list(arena, err);
    for (size_t layer = 0; layer < tg_tree_count(file, "blk"); layer++) {
        char path[32];
        snprintf(path, sizeof path, "blk.%zu", layer);
        tg_tree_append(blocks, renamed(arena, tg_tree_get(file, path, err), block_names, err), err);
    }
    tg_tree_set(weights, "model.layers", blocks, err);
    return weights;
}

language_model llama_open_gguf(tg_arena *arena, const model_files *files, tg_error *err) {
    const char *family = config_string(files->settings, "general.architecture", "", err);
    if (!is_one_of(family, "llama qwen2 qwen3 qwen3moe"))
        config_refuse(files->settings, "general.architecture", err);
    const config settings = config_below(files->settings, family);
    config_expect_flag(settings, "attention.causal", true, err);
    if (config_is_nonzero(settings, "attention.sliding_window"))
        config_refuse(settings, "attention.sliding_window", err);

    language_model model =
        llama_over(renamed_weights(arena, files->gguf, err), !tg_tree_kind(files->gguf, "output"));
    model.layers = config_size(settings, "block_count", REQUIRED, err);
    model.heads = config_size(settings, "attention.head_count", REQUIRED, err);
    model.kv_heads = config_size(settings, "attention.head_count_kv", model.heads, err);
    model.context = config_size(settings, "context_length", REQUIRED, err);
    model.epsilon = config_number(settings, "attention.layer_norm_rms_epsilon", REQUIRED, err);
    model.normalizes_heads = !strncmp(family, "qwen3", 5);
    if (config_is_nonzero(settings, "expert_used_count")) {
        model.experts.chosen = config_size(settings, "expert_used_count", REQUIRED, err);
        model.experts.rescales = true;
    }
    check_tensors(files->gguf, &model, err);
    const int width = config_size(settings, "embedding_length", REQUIRED, err);
    const int head_size = config_size(settings, "attention.key_length", width / model.heads, err);
    model.rope = rope_read_gguf(arena, settings, files->gguf, head_size, err);
    /* For Llama alone, the converter reorders queries and keys so that pairs are neighbours. */
    model.rope.interleaved = !strcmp(family, "llama");
    return model;
}
