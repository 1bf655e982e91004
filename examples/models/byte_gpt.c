#include "models/byte_gpt.h"

#include <math.h>

tg_tree *byte_gpt_init(tg_arena *arena, byte_gpt_size size, uint64_t seed, tg_error *err) {
    const int64_t width = size.width;
    const tg_init_options *small = &(tg_init_options){.deviation = 0.02};
    /* Each block adds to the residual stream twice, so its outputs start smaller. */
    const tg_init_options *smaller = &(tg_init_options){.deviation = 0.02 / sqrt(2 * size.layers)};

    tg_tree *blocks = tg_list(arena, err);
    for (int layer = 0; layer < size.layers; layer++) {
        tg_tree *block = tg_record(arena, err);
        tg_tree_set(block, "norm1", tg_norm_init(arena, width, NULL, err), err);
        tg_tree_set(block, "qkv", tg_linear_init(arena, &seed, width, 3 * width, small, err), err);
        tg_tree_set(block, "out", tg_linear_init(arena, &seed, width, width, smaller, err), err);
        tg_tree_set(block, "norm2", tg_norm_init(arena, width, NULL, err), err);
        tg_tree_set(block, "up", tg_linear_init(arena, &seed, width, 4 * width, small, err), err);
        tg_tree_set(block, "down", tg_linear_init(arena, &seed, 4 * width, width, smaller, err),
                    err);
        tg_tree_append(blocks, block, err);
    }

    const tg_static heads = {TG_STATIC_INT, .integer = size.heads};
    const tg_static dropout = {TG_STATIC_FLOAT, .real = size.dropout};
    tg_tree *model = tg_record(arena, err);
    tg_tree_set(model, "bytes", tg_embedding_init(arena, &seed, BYTE_VALUES, width, small, err),
                err);
    tg_tree_set(model, "places", tg_embedding_init(arena, &seed, size.context, width, small, err),
                err);
    tg_tree_set(model, "blocks", blocks, err);
    tg_tree_set(model, "norm", tg_norm_init(arena, width, NULL, err), err);
    tg_tree_set(model, "head", tg_tree_get(model, "bytes", err), err); /* a tie */
    tg_tree_set(model, "heads", tg_static_field(arena, heads, err), err);
    tg_tree_set(model, "dropout", tg_static_field(arena, dropout, err), err);
    tg_tree_set(model, "training", tg_mode(arena, true, err), err);
    return model;
}

static tg_var attention(tg_var x, const tg_tree *block, int64_t heads) {
    tg_var qkv[3];
    tg_split(tg_linear(x, block, "qkv"), -1, qkv, 3);
    for (int i = 0; i < 3; i++)
        qkv[i] = tg_split_heads(qkv[i], heads); /* [batch, heads, tokens, size] */
    x = tg_attention(qkv[0], qkv[1], qkv[2], &(tg_attention_options){.causal = true});
    return tg_linear(tg_merge_heads(x), block, "out"); /* [batch, tokens, width] */
}

tg_var byte_gpt(tg_var bytes, const tg_tree *model, tg_var key) {
    tg_trace *t = bytes.trace;
    const int64_t heads = tg_tree_static(model, "heads", NULL).integer;
    const double dropout = tg_tree_static(model, "dropout", NULL).real;

    tg_var x = tg_embedding(bytes, model, "bytes"); /* [batch, tokens, width] */
    x = tg_add(x, tg_embedding(tg_iota(t, TG_I64, tg_var_dim(bytes, 1)), model, "places"));

    for (size_t layer = 0; layer < tg_tree_count(model, "blocks"); layer++) {
        const tg_tree *block = tg_subtree(t, model, "blocks.%zu", layer);
        tg_var keys[3] = {0};
        if (!tg_is_none(key))
            tg_random_split(key, keys, 3);
        key = keys[2];

        tg_var h = attention(tg_layer_norm(x, block, "norm1", 1e-5), block, heads);
        x = tg_add(x, tg_dropout(h, keys[0], dropout, model));

        h = tg_gelu(tg_linear(tg_layer_norm(x, block, "norm2", 1e-5), block, "up"));
        x = tg_add(x, tg_dropout(tg_linear(h, block, "down"), keys[1], dropout, model));
    }
    return tg_linear(tg_layer_norm(x, model, "norm", 1e-5), model, "head");
}
