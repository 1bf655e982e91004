#include "common/weights.h"

tg_tree *load_weights(tg_arena *arena, const char *folder, config settings, tg_error *err) {
    /* GPTQ, AWQ, bitsandbytes and the like name a method. MLX, which tg_load reads, does not. */
    if (config_has(config_section(settings, "quantization_config", err), "quant_method"))
        config_refuse(settings, "quantization_config", err);
    return tg_load(arena, folder, NULL, err);
}

void require_dense(const tg_tree *weights, const char *path, tg_quant quant, tg_error *err) {
    if (quant.bits && tg_tree_summary(weights, err).quantized)
        tg_fail(err, TG_ERROR_UNSUPPORTED, "%s is quantized already, and cannot be quantized again",
                path);
}

void require_layers(const tg_tree *weights, const char *path, int count, tg_error *err) {
    const size_t found = tg_tree_count(weights, path);
    if (found < (size_t)count)
        tg_fail(err, TG_ERROR_NOT_FOUND, "the model has %d layers, but its weights have %zu at %s",
                count, found, path);
}

tg_tree *quantize_weights(tg_arena *arena, tg_tree *weights, const char *pattern, tg_quant quant,
                          tg_error *err) {
    return quant.bits ? tg_quantize(arena, weights, pattern, quant, NULL, err) : weights;
}

tg_tree *quantize_tables(tg_arena *arena, tg_tree *weights, const char *pattern, tg_quant quant,
                         tg_error *err) {
    enum { LEAST_BITS = 6 };
    const int bits = quant.bits && quant.bits < LEAST_BITS ? LEAST_BITS : quant.bits;
    return quantize_weights(arena, weights, pattern, (tg_quant){.bits = bits}, err);
}
