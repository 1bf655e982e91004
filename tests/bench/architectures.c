#include "architectures.h"

#include <string.h>

/* driver/models.py has the same sizes, for the peers' files. */
static const architecture architectures[] = {
    {"135M", LLAMA, 30, 576, 1536, 9, 3, 49152},   /* SmolLM2-135M */
    {"1B", LLAMA, 16, 2048, 8192, 32, 8, 128256},  /* Llama-3.2-1B */
    {"0.5B", QWEN2, 24, 896, 4864, 14, 2, 151936}, /* Qwen2.5-0.5B */
    {"GPT-2", GPT2, 12, 768, 3072, 12, 12, 50257}, {"MoE", MIXTURE, 8, 1024, 512, 16, 8, 49152},
};

void parse_architecture(const command *program, int argc, char **argv, architecture *size) {
    const char *name = parse_command_line(program, argc, argv) == 1 ? argv[0] : "";
    const int layers = size->layers;
    for (size_t i = 0; i < sizeof architectures / sizeof *architectures; i++)
        if (!strcmp(name, architectures[i].name))
            *size = architectures[i];
    if (!size->name)
        usage_error(program, "name one architecture");
    size->layers = layers ? layers : size->layers;
}

static tg_tree *random_norm(weight_maker *make, const architecture *size) {
    tg_tree *norm = tg_record(make->arena, make->err);
    const tg_view info = TG_VIEW(NULL, TG_BF16, size->width);
    tg_tensor *weight = random_floats(make, info, 1, 0.1F);
    tg_tree_set(norm, "weight", tg_buffer(make->arena, weight, make->err), make->err);
    if (size->family == GPT2) {
        tg_tensor *bias = random_floats(make, info, 0, 0.1F);
        tg_tree_set(norm, "bias", tg_buffer(make->arena, bias, make->err), make->err);
    }
    return norm;
}

static tg_tree *feed_forward(weight_maker *make, const architecture *size) {
    const int experts = size->family == MIXTURE ? EXPERTS : 0;
    tg_error *err = make->err;
    tg_tree *layers = tg_record(make->arena, err);
    tg_tree_set(layers, "gate_proj", random_stack(make, experts, size->inner, size->width), err);
    tg_tree_set(layers, "up_proj", random_stack(make, experts, size->inner, size->width), err);
    tg_tree_set(layers, "down_proj", random_stack(make, experts, size->width, size->inner), err);
    if (!experts)
        return layers;
    tg_tensor *router = random_floats(make, TG_VIEW(NULL, TG_F32, experts, size->width), 0, 0.05F);
    tg_tree *mixture = tg_record(make->arena, err);
    tg_tree_set(mixture, "gate.weight", tg_buffer(make->arena, router, err), err);
    tg_tree_set(mixture, "switch_mlp", layers, err);
    return mixture;
}

static tg_tree *llama_block(weight_maker *make, const architecture *size) {
    const int width = size->width, kv_width = width / size->heads * size->kv_heads;
    tg_tree *(*projection)(weight_maker *, int64_t, int64_t) =
        size->family == QWEN2 ? random_biased_matrix : random_matrix;
    tg_error *err = make->err;
    tg_tree *block = tg_record(make->arena, err);
    tg_tree_set(block, "input_layernorm", random_norm(make, size), err);
    tg_tree_set(block, "self_attn.q_proj", projection(make, width, width), err);
    tg_tree_set(block, "self_attn.k_proj", projection(make, kv_width, width), err);
    tg_tree_set(block, "self_attn.v_proj", projection(make, kv_width, width), err);
    tg_tree_set(block, "self_attn.o_proj", random_matrix(make, width, width), err);
    tg_tree_set(block, "post_attention_layernorm", random_norm(make, size), err);
    tg_tree_set(block, "mlp", feed_forward(make, size), err);
    return block;
}

/* GPT-2's files hold a dense matrix as [in, out]. */
static tg_tree *gpt2_layer(weight_maker *make, int outputs, int inputs) {
    tg_tree *layer = random_biased_matrix(make, outputs, inputs);
    if (make->format->dtype) {
        tg_tree *transposed = random_matrix(make, inputs, outputs);
        tg_tree_set(layer, "weight", tg_tree_get(transposed, "weight", make->err), make->err);
    }
    return layer;
}

static tg_tree *gpt2_block(weight_maker *make, const architecture *size) {
    const int width = size->width;
    tg_error *err = make->err;
    tg_tree *block = tg_record(make->arena, err);
    tg_tree_set(block, "ln_1", random_norm(make, size), err);
    tg_tree_set(block, "attn.c_attn", gpt2_layer(make, 3 * width, width), err);
    tg_tree_set(block, "attn.c_proj", gpt2_layer(make, width, width), err);
    tg_tree_set(block, "ln_2", random_norm(make, size), err);
    tg_tree_set(block, "mlp.c_fc", gpt2_layer(make, size->inner, width), err);
    tg_tree_set(block, "mlp.c_proj", gpt2_layer(make, width, size->inner), err);
    return block;
}

tg_tree *random_weights(weight_maker *make, const architecture *size, int context) {
    const bool is_gpt2 = size->family == GPT2;
    tg_error *err = make->err;
    tg_tree *blocks = tg_list(make->arena, err), *weights = tg_record(make->arena, err);
    for (int layer = 0; layer < size->layers; layer++)
        tg_tree_append(blocks, (is_gpt2 ? gpt2_block : llama_block)(make, size), err);
    tg_tree_set(weights, is_gpt2 ? "wte" : "model.embed_tokens",
                random_matrix(make, size->vocabulary, size->width), err);
    if (is_gpt2)
        tg_tree_set(weights, "wpe", random_matrix(make, context, size->width), err);
    tg_tree_set(weights, is_gpt2 ? "h" : "model.layers", blocks, err);
    tg_tree_set(weights, is_gpt2 ? "ln_f" : "model.norm", random_norm(make, size), err);
    return weights;
}

language_model model_over(tg_arena *arena, const architecture *size, tg_tree *weights,
                          tg_error *err) {
    json_t *json = json_pack("{si si si si si si sb}", "n_layer", size->layers, "n_head",
                             size->heads, "num_hidden_layers", size->layers, "num_attention_heads",
                             size->heads, "num_key_value_heads", size->kv_heads, "hidden_size",
                             size->width, "tie_word_embeddings", true);
    const config settings = {json, size->name};
    language_model model =
        (size->family == GPT2 ? gpt2_open : llama_open)(arena, weights, settings, err);
    json_decref(json);
    if (size->family == MIXTURE)
        model.experts = (routing){CHOSEN_EXPERTS, .rescales = true};
    model.cache.dtype = TG_F16;
    return model;
}
