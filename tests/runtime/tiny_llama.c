#include "runtime/tiny_llama.h"

#include "models/language_model.h"

enum { LAYERS = 2, HEADS = 4, KV_HEADS = 2, WIDTH = 128, KV_WIDTH = 64, INNER = 192 };

/* A vector if `rows` is 0. */
static tg_tensor *random_weight(uint64_t *seed, int64_t rows, int64_t columns) {
    const tg_view values = random_view(
        arena, seed, rows ? TG_VIEW(NULL, TG_F32, rows, columns) : TG_VIEW(NULL, TG_F32, columns));
    for (int64_t i = 0; i < rows * columns; i++)
        ((float *)values.data)[i] /= 8;
    return tg_tensor_constant(arena, values, &err);
}

tg_tree *tiny_llama_weights(weight_format format) {
    static const struct {
        const char *name;
        int rows, columns;
    } parts[] = {
        {"input_layernorm", 0, WIDTH},         {"post_attention_layernorm", 0, WIDTH},
        {"self_attn.q_proj", WIDTH, WIDTH},    {"self_attn.k_proj", KV_WIDTH, WIDTH},
        {"self_attn.v_proj", KV_WIDTH, WIDTH}, {"self_attn.o_proj", WIDTH, WIDTH},
        {"mlp.gate_proj", INNER, WIDTH},       {"mlp.up_proj", INNER, WIDTH},
        {"mlp.down_proj", WIDTH, INNER},
    };
    uint64_t seed = 7;
    tg_tree *tree = tg_record(arena, &err);
    put(tree, "model.embed_tokens.weight", random_weight(&seed, VOCABULARY, WIDTH));
    put(tree, "model.norm.weight", random_weight(&seed, 0, WIDTH));
    for (int layer = 0; layer < LAYERS; layer++) {
        for (size_t i = 0; i < COUNT(parts); i++) {
            char path[80];
            snprintf(path, sizeof path, "model.layers.%d.%s.weight", layer, parts[i].name);
            put(tree, path, random_weight(&seed, parts[i].rows, parts[i].columns));
        }
    }
    if (format == BF16_WEIGHTS)
        tree = tg_tree_cast(arena, tree, NULL, TG_BF16, &err);
    if (format == FOUR_BIT_WEIGHTS)
        tree = tg_quantize(arena, tree, NULL, (tg_quant){.bits = 4}, NULL, &err);
    assert_ok(&err);
    return tree;
}

tg_graph *tiny_llama_trace(tg_tree *weights, bool only_last, tg_allocator allocator,
                           tg_error *error) {
    const tg_tensor *table = tg_tree_tensor(weights, "model.embed_tokens.weight", error);
    const language_model model = {
        .weights = weights,
        .embedding = "model.embed_tokens",
        .unembedding = "model.embed_tokens",
        .layers = LAYERS,
        .heads = HEADS,
        .kv_heads = KV_HEADS,
        .epsilon = 1e-5,
        .cache.dtype = tg_tensor_info(table).dtype == TG_F32 ? TG_F32 : TG_F16,
    };
    tg_trace *t = tg_trace_new_with(&(tg_trace_options){allocator}, error);
    if (!t)
        return NULL;
    tg_use(t, "model", weights);
    const tg_shape shape = TG_SHAPE(tg_batch(t), tg_symbol(t, "tokens"));
    const tg_var ids = tg_input(t, "ids", TG_I32, shape);
    const tg_var hidden = llama_body(&model, ids, tg_input(t, "positions", TG_I32, shape));
    tg_output(t, "logits", llama_head(&model, only_last ? tg_index(hidden, 1, -1) : hidden));
    return tg_trace_finish(t, error);
}

tg_graph *tiny_llama(weight_format format, bool only_last) {
    return keep_graph(
        tiny_llama_trace(tiny_llama_weights(format), only_last, (tg_allocator){0}, &err));
}

tg_tree *new_cache(tg_runner *runner, const tg_graph *graph, int batch) {
    const tg_symbol_size *sizes = TG_SIZES({"batch", batch}, {"capacity", CAPACITY});
    tg_tree *cache = tg_graph_make_state(arena, graph, "cache", sizes, &err);
    tg_set_state(runner, "cache", cache, &err);
    assert_ok(&err);
    return cache;
}

void set_tokens(tg_runner *runner, const passage *rows, int batch, int tokens, tg_error *error) {
    static int32_t ids[4 * CAPACITY];
    static int32_t positions[4 * CAPACITY];
    for (int i = 0; i < batch * tokens; i++) {
        positions[i] = rows[i / tokens].position + i % tokens;
        uint64_t seed = (uint64_t)rows[i / tokens].sequence << 32 | (uint64_t)positions[i];
        ids[i] = (int32_t)random_between(&seed, 0, VOCABULARY - 1);
    }
    tg_set_input(runner, "ids", TG_VIEW(ids, TG_I32, batch, tokens), error);
    tg_set_input(runner, "positions", TG_VIEW(positions, TG_I32, batch, tokens), error);
}

tg_view feed(tg_runner *runner, const passage *rows, int batch, int tokens) {
    set_tokens(runner, rows, batch, tokens, &err);
    tg_run(runner, &err);
    return keep_view(output(runner, "logits"));
}
