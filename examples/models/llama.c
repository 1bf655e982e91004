/* Llama, and its family: SmolLM2, Mistral, Qwen. The same code runs dense and quantized weights. */
#include "models/language_model.h"

/* Grouped-query attention over the cache, with rotary positions. */
static tg_var attention(tg_var x, tg_var positions, const tg_tree *weights, int layer,
                        const language_model *model) {
    const tg_rope_options rotation = rope_options(x.trace, &model->rope);

    /* q is [batch, heads, tokens, size]; k and v are [batch, kv_heads, tokens, size]. */
    tg_var q = tg_split_heads(tg_linear(x, weights, "q_proj"), model->heads);
    tg_var k = tg_split_heads(tg_linear(x, weights, "k_proj"), model->kv_heads);
    tg_var v = tg_split_heads(tg_linear(x, weights, "v_proj"), model->kv_heads);
    if (model->normalizes_heads) {
        q = tg_rms_norm(q, weights, "q_norm", model->epsilon);
        k = tg_rms_norm(k, weights, "k_norm", model->epsilon);
    }
    q = tg_rope(q, positions, &rotation);
    k = tg_rope(k, positions, &rotation);

    tg_var mixed = tg_cached_attention(q, k, v, positions, layer, &model->cache);
    return tg_linear(tg_merge_heads(mixed), weights, "o_proj"); /* [batch, tokens, width] */
}

/* SwiGLU. */
static tg_var feed_forward(tg_var x, const tg_tree *weights, const language_model *model) {
    if (tg_tree_kind(weights, "switch_mlp"))
        return mix_experts(x, weights, model->experts);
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
        x = tg_add(x, feed_forward(h, tg_subtree(t, block, "mlp"), model));
    }
    return x;
}

tg_var llama_head(const language_model *model, tg_var hidden) {
    hidden = tg_rms_norm(hidden, model->weights, "model.norm", model->epsilon);
    return tg_linear(hidden, model->weights, model->unembedding); /* [..., vocabulary] */
}
