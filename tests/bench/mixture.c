/* A Llama whose feed-forward layers are mixtures of experts, as in Mixtral. */
#include "architectures.h"

static tg_var attention(tg_var x, tg_var positions, const tg_tree *weights, int layer,
                        const language_model *model) {
    const tg_rope_options rotation = rope_options(x.trace, &model->rope);
    tg_var q = tg_split_heads(tg_linear(x, weights, "q_proj"), model->heads);
    tg_var k = tg_split_heads(tg_linear(x, weights, "k_proj"), model->kv_heads);
    tg_var v = tg_split_heads(tg_linear(x, weights, "v_proj"), model->kv_heads);
    q = tg_rope(q, positions, &rotation);
    k = tg_rope(k, positions, &rotation);
    tg_var mixed = tg_cached_attention(q, k, v, positions, layer, &model->cache);
    return tg_linear(tg_merge_heads(mixed), weights, "o_proj");
}

static tg_var by_experts(tg_var x, const tg_tree *weights, const char *path, tg_var chosen) {
    return tg_project_gathered(x, tg_weight_at(x.trace, weights, path), chosen);
}

static tg_var feed_forward(tg_var x, const tg_tree *weights) {
    const tg_ranked best = tg_top_k(tg_linear(x, weights, "router"), CHOSEN_EXPERTS, -1);
    tg_var gate = tg_silu(by_experts(x, weights, "gate_proj", best.indices));
    tg_var up = by_experts(x, weights, "up_proj", best.indices); /* [..., chosen, inner] */
    tg_var each = by_experts(tg_mul(gate, up), weights, "down_proj", best.indices);
    tg_var shares = tg_expand_dims(tg_softmax(best.values, -1), -1); /* [..., chosen, 1] */
    return tg_sum(tg_mul(each, shares), TG_AXES(-2));
}

tg_var mixture_body(const language_model *model, tg_var ids, tg_var positions) {
    tg_trace *t = ids.trace;
    tg_var x = tg_embedding(ids, model->weights, model->embedding);
    for (int layer = 0; layer < model->layers; layer++) {
        const tg_tree *block = tg_subtree(t, model->weights, "model.layers.%d", layer);
        tg_var h = tg_rms_norm(x, block, "input_layernorm", model->epsilon);
        x = tg_add(x, attention(h, positions, tg_subtree(t, block, "self_attn"), layer, model));
        h = tg_rms_norm(x, block, "post_attention_layernorm", model->epsilon);
        x = tg_add(x, feed_forward(h, tg_subtree(t, block, "mlp")));
    }
    return x;
}
