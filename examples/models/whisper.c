#include "models/whisper.h"

#include "common/weights.h"

#include <string.h>

static tg_var norm(tg_var x, const tg_tree *weights, const char *path) {
    return tg_layer_norm(x, weights, path, 1e-5);
}

/* From [1, tokens, width] to [1, heads, tokens, size]. */
static tg_var project(tg_var x, const tg_tree *block, const char *path, int heads) {
    return tg_split_heads(tg_linear(x, block, path), heads);
}

/* The decoder gives `positions`, and so sees only the past, which it caches. */
static tg_var self_attention(tg_var x, const tg_tree *block, int heads, tg_var positions, int layer,
                             const tg_cache_options *cache) {
    x = norm(x, block, "self_attn_layer_norm");
    tg_var q = project(x, block, "self_attn.q_proj", heads);
    tg_var k = project(x, block, "self_attn.k_proj", heads);
    tg_var v = project(x, block, "self_attn.v_proj", heads);
    if (tg_is_none(positions))
        x = tg_attention(q, tg_cast(k, cache->dtype), tg_cast(v, cache->dtype), NULL);
    else
        x = tg_cached_attention(q, k, v, positions, layer, cache);
    return tg_linear(tg_merge_heads(x), block, "self_attn.out_proj");
}

/* The "keys" or "values" that a layer of the decoder makes of the encoder's result. */
static tg_var audio_state(tg_trace *t, const whisper *model, int layer, const char *part) {
    const int heads = model->decoder.heads;
    const tg_shape shape = TG_SHAPE(1, heads, WHISPER_STATES, model->width / heads);
    return tg_state(t, model->cache, shape, "audio.%d.%s", layer, part);
}

static tg_var cross_attention(tg_var x, const tg_tree *block, const whisper *model, int layer) {
    x = norm(x, block, "encoder_attn_layer_norm");
    tg_var q = project(x, block, "encoder_attn.q_proj", model->decoder.heads);
    tg_var k = audio_state(x.trace, model, layer, "keys");
    tg_var v = audio_state(x.trace, model, layer, "values");
    return tg_linear(tg_merge_heads(tg_attention(q, k, v, NULL)), block, "encoder_attn.out_proj");
}

static tg_var feed_forward(tg_var x, const tg_tree *block) {
    x = tg_gelu(tg_linear(norm(x, block, "final_layer_norm"), block, "fc1"));
    return tg_linear(x, block, "fc2");
}

/* [1, bands, 3000]: 80 dB below the loudest band count as silence, and all is scaled to about 1. */
static tg_var spectrogram(tg_var sound, int bands) {
    const tg_dim rest =
        tg_dim_sub(TG_DIM((int64_t)WHISPER_SECONDS * WHISPER_RATE), tg_var_dim(sound, 1));
    sound = tg_pad(sound, 1, TG_DIM(0), rest, tg_number(0));
    tg_var x = tg_log_mel(sound, &(tg_mel_options){.stft.drop_last = true, .bands = bands});
    x = tg_maximum(x, tg_sub(tg_max(x, TG_ALL_AXES), tg_number(8)));
    return tg_div(tg_add(x, tg_number(4)), tg_number(4));
}

void whisper_encode(const whisper *model, tg_var sound) {
    tg_trace *t = sound.trace;
    const tg_tree *weights = model->encoder.weights;
    const tg_var positions = tg_iota(t, TG_I32, TG_DIM(WHISPER_STATES));
    const tg_cache_options cache = {.dtype = model->cache};

    tg_var x = spectrogram(sound, model->bands);
    x = tg_gelu(tg_convolution(x, weights, "conv1", &(tg_convolution_options){.padding = {1}}));
    x = tg_gelu(tg_convolution(x, weights, "conv2",
                               &(tg_convolution_options){.stride = {2}, .padding = {1}}));
    x = tg_swap_axes(x, 1, 2); /* [1, 1500, width] */
    x = tg_add(x, tg_embedding(positions, weights, "embed_positions"));

    for (int layer = 0; layer < model->encoder.layers; layer++) {
        const tg_tree *block = tg_subtree(t, weights, "layers.%d", layer);
        x = tg_add(x, self_attention(x, block, model->encoder.heads, tg_none(), layer, &cache));
        x = tg_add(x, feed_forward(x, block));
    }
    x = norm(x, weights, "layer_norm");

    /* These are the same for every token, so they are computed here, once. */
    for (int layer = 0; layer < model->decoder.layers; layer++) {
        const tg_tree *block = tg_subtree(t, model->decoder.weights, "layers.%d", layer);
        tg_var k = project(x, block, "encoder_attn.k_proj", model->decoder.heads);
        tg_var v = project(x, block, "encoder_attn.v_proj", model->decoder.heads);
        tg_cache_append(audio_state(t, model, layer, "keys"), k, positions);
        tg_cache_append(audio_state(t, model, layer, "values"), v, positions);
    }
}

tg_var whisper_decode(const whisper *model, tg_var ids, tg_var positions) {
    const tg_tree *weights = model->decoder.weights;
    const tg_cache_options cache = {.dtype = model->cache, .capacity = TG_DIM(model->context)};

    tg_var x = tg_embedding(ids, weights, "embed_tokens"); /* [1, tokens, width] */
    x = tg_add(x, tg_embedding(positions, weights, "embed_positions"));

    for (int layer = 0; layer < model->decoder.layers; layer++) {
        const tg_tree *block = tg_subtree(ids.trace, weights, "layers.%d", layer);
        x = tg_add(x, self_attention(x, block, model->decoder.heads, positions, layer, &cache));
        x = tg_add(x, cross_attention(x, block, model, layer));
        x = tg_add(x, feed_forward(x, block));
    }
    x = norm(tg_index(x, 1, -1), weights, "layer_norm"); /* [1, width] */
    return tg_linear(x, weights, "embed_tokens");
}

whisper whisper_load(tg_arena *arena, const engine_options *engine, tg_error *err) {
    const config settings = config_load(arena, engine->folder, "config.json", err);
    if (strcmp(config_string(settings, "model_type", "", err), "whisper") != 0)
        config_refuse(settings, "model_type", err);
    if (config_size(settings, "max_source_positions", WHISPER_STATES, err) != WHISPER_STATES)
        config_refuse(settings, "max_source_positions", err);
    config_expect_string(settings, "activation_function", "gelu", err);
    config_expect_flag(settings, "scale_embedding", false, err);
    config_expect_flag(settings, "tie_word_embeddings", true, err);

    whisper model = {0};
    model.encoder.layers = config_size(settings, "encoder_layers", REQUIRED, err);
    model.encoder.heads = config_size(settings, "encoder_attention_heads", REQUIRED, err);
    model.decoder.layers = config_size(settings, "decoder_layers", REQUIRED, err);
    model.decoder.heads = config_size(settings, "decoder_attention_heads", REQUIRED, err);
    model.bands = config_size(settings, "num_mel_bins", 80, err);
    model.width = config_size(settings, "d_model", REQUIRED, err);
    model.vocabulary = config_size(settings, "vocab_size", REQUIRED, err);
    model.context = config_size(settings, "max_target_positions", 448, err);

    tg_tree *weights = load_weights(arena, engine->folder, settings, err);
    const tg_quant quant = engine_quant(engine);
    require_dense(weights, engine->folder, quant, err);
    require_layers(weights, "model.encoder.layers", model.encoder.layers, err);
    require_layers(weights, "model.decoder.layers", model.decoder.layers, err);
    weights = quantize_weights(arena, weights, "model.*.layers", quant, err);
    model.weights = quantize_tables(arena, weights, "model.decoder.embed_tokens", quant, err);
    model.encoder.weights = tg_tree_get(model.weights, "model.encoder", err);
    model.decoder.weights = tg_tree_get(model.weights, "model.decoder", err);
    model.cache = engine_cache(engine, tg_tree_get(model.decoder.weights, "embed_tokens", err));
    return model;
}
