/* GPT-2. */
#include "models/language_model.h"

#include <stdio.h>
#include <stdlib.h>

static tg_var attention(tg_var x, tg_var positions, const tg_tree *block, int layer,
                        const language_model *model) {
    tg_var qkv[3];
    tg_split(tg_linear(x, block, "attn.c_attn"), -1, qkv, 3);
    for (int i = 0; i < 3; i++)
        qkv[i] = tg_split_heads(qkv[i], model->heads); /* [batch, heads, tokens, size] */

    tg_var mixed = tg_cached_attention(qkv[0], qkv[1], qkv[2], positions, layer, &model->cache);
    return tg_linear(tg_merge_heads(mixed), block, "attn.c_proj"); /* [batch, tokens, width] */
}

static tg_var feed_forward(tg_var x, const tg_tree *block) {
    x = tg_gelu_tanh(tg_linear(x, block, "mlp.c_fc")); /* [batch, tokens, 4 * width] */
    return tg_linear(x, block, "mlp.c_proj");          /* [batch, tokens, width] */
}

static tg_var gpt2_body(const language_model *model, tg_var ids, tg_var positions) {
    tg_var x = tg_embedding(ids, model->weights, "wte"); /* [batch, tokens, width] */
    x = tg_add(x, tg_embedding(positions, model->weights, "wpe"));

    for (int layer = 0; layer < model->layers; layer++) {
        const tg_tree *block = tg_subtree(ids.trace, model->weights, "h.%d", layer);

        tg_var h = tg_layer_norm(x, block, "ln_1", model->epsilon);
        x = tg_add(x, attention(h, positions, block, layer, model));

        h = tg_layer_norm(x, block, "ln_2", model->epsilon);
        x = tg_add(x, feed_forward(h, block));
    }
    return x;
}

static tg_var gpt2_head(const language_model *model, tg_var hidden) {
    hidden = tg_layer_norm(hidden, model->weights, "ln_f", model->epsilon);
    return tg_linear(hidden, model->weights, model->unembedding); /* [..., vocabulary] */
}

/* GPT-2 stores matrices as [in, out]. Layers and quantizing want [out, in]. */
static void transpose_weight(tg_arena *arena, tg_tree *weights, int layer, const char *name,
                             tg_error *err) {
    char path[64];
    snprintf(path, sizeof path, "h.%d.%s.weight", layer, name);
    const tg_tensor *weight = tg_tree_tensor(weights, path, err);
    tg_view values = tg_tensor_info(weight);
    if (values.rank != 2 || !tg_dtype_is_float(values.dtype))
        return; /* quantized already, or a fault that the trace will name */
    values.data = malloc(tg_tensor_bytes(weight));
    if (!values.data)
        tg_fail(err, TG_ERROR_MEMORY, "out of memory while transposing %s", path);
    tg_tensor_read(weight, values, err);

    const tg_view transposed = {values.data, values.dtype, 2,
                                .shape = {values.shape[1], values.shape[0]},
                                .strides = {values.strides[1], values.strides[0]}};
    tg_tensor *tensor = tg_tensor_constant(arena, transposed, err);
    tg_tree_set(weights, path, tg_parameter(arena, tensor, err), err);
    free(values.data);
}

language_model gpt2_open(tg_arena *arena, tg_tree *weights, config settings, tg_error *err) {
    config_expect_string(settings, "activation_function", "gelu_new", err);
    config_expect_flag(settings, "scale_attn_weights", true, err);
    config_expect_flag(settings, "scale_attn_by_inverse_layer_idx", false, err);
    config_expect_flag(settings, "add_cross_attention", false, err);
    const bool tied = config_flag(settings, "tie_word_embeddings", true, err);

    /* Some files keep all but the head under "transformer". */
    language_model model = {gpt2_body, gpt2_head, weights};
    if (tg_tree_kind(weights, "transformer")) {
        model.weights = tg_tree_get(weights, "transformer", err);
        if (!tied)
            tg_tree_set(model.weights, "lm_head", tg_tree_get(weights, "lm_head", err), err);
    }
    model.blocks = model.matrices = "h";
    model.embedding = "wte";
    model.unembedding = tied ? model.embedding : "lm_head";
    model.layers = config_size(settings, "n_layer", REQUIRED, err);
    model.heads = config_size(settings, "n_head", REQUIRED, err);
    model.context = config_size(settings, "n_positions", 1024, err);
    model.epsilon = config_number(settings, "layer_norm_epsilon", 1e-5, err);

    static const char *const matrices[] = {"attn.c_attn", "attn.c_proj", "mlp.c_fc", "mlp.c_proj"};
    for (int layer = 0; layer < model.layers && !err->code; layer++)
        for (int i = 0; i < 4; i++)
            transpose_weight(arena, model.weights, layer, matrices[i], err);
    return model;
}
