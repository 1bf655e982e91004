#include "models/rope.h"

#include <math.h>
#include <string.h>

/* Slows the long waves by `factor`, keeps the short ones, and blends those in between. */
static tg_tensor *llama3_frequencies(tg_arena *arena, config scaling, double base, int pairs,
                                     tg_error *err) {
    const double factor = config_number(scaling, "factor", REQUIRED, err);
    const double low = config_number(scaling, "low_freq_factor", REQUIRED, err);
    const double high = config_number(scaling, "high_freq_factor", REQUIRED, err);
    const int trained = config_size(scaling, "original_max_position_embeddings", REQUIRED, err);
    float *frequencies = tg_arena_alloc(arena, pairs * sizeof(float), err);
    for (int i = 0; frequencies && i < pairs; i++) {
        const double frequency = pow(base, -(double)i / pairs);
        const double turns = trained * frequency / (2 * M_PI);
        const double kept = fmin(fmax((turns - low) / (high - low), 0), 1);
        frequencies[i] = (float)(frequency * (kept + (1 - kept) / factor));
    }
    return tg_tensor_constant(arena, TG_VIEW(frequencies, TG_F32, pairs), err);
}

rope rope_read(tg_arena *arena, config settings, int head_size, tg_error *err) {
    /* Version 5 of transformers moved all of this into "rope_parameters". */
    const char *key = config_has(settings, "rope_scaling") ? "rope_scaling" : "rope_parameters";
    const config section = config_section(settings, key, err);
    config_expect_flag(settings, "rope_interleaved", false, err);
    config_expect_flag(settings, "rope_traditional", false, err);
    if (config_number(settings, "partial_rotary_factor", 1, err) != 1)
        config_refuse(settings, "partial_rotary_factor", err);
    if (config_number(section, "partial_rotary_factor", 1, err) != 1)
        config_refuse(settings, key, err);

    rope result = {.base = config_number(settings, "rope_theta", 10000, err)};
    result.base = config_number(config_section(settings, "rope_parameters", err), "rope_theta",
                                result.base, err);
    result.base = config_number(section, "rope_theta", result.base, err);

    const char *type = config_string(section, "type", "default", err);
    type = config_string(section, "rope_type", type, err);
    if (!strcmp(type, "llama3"))
        result.frequencies = llama3_frequencies(arena, section, result.base, head_size / 2, err);
    else if (strcmp(type, "default") != 0 || config_has(section, "factor"))
        config_refuse(settings, key, err);
    return result;
}

rope rope_read_gguf(tg_arena *arena, config settings, const tg_tree *file, int head_size,
                    tg_error *err) {
    if (config_size(settings, "rope.dimension_count", head_size, err) != head_size)
        config_refuse(settings, "rope.dimension_count", err);
    config_expect_string(settings, "rope.scaling.type", "none", err);
    static const char *const factors[] = {"rope.scaling.factor", "rope.scale_linear"};
    for (int i = 0; i < 2 && !config_has(settings, "rope.scaling.type"); i++)
        if (config_is_nonzero(settings, factors[i]) &&
            config_number(settings, factors[i], 1, err) != 1)
            config_refuse(settings, factors[i], err);
    rope result = {.base = config_number(settings, "rope.freq_base", 10000, err)};
    if (!tg_tree_kind(file, "rope_freqs"))
        return result;

    /* Llama 3's scaling is stored as a divisor for each frequency. */
    const int pairs = head_size / 2;
    const tg_tensor *divisors = tg_tree_tensor(file, "rope_freqs.weight", err);
    const tg_view stored = tg_tensor_info(divisors);
    if (stored.rank != 1 || stored.shape[0] != pairs)
        tg_fail(err, TG_ERROR_FORMAT, "%s: rope_freqs should have %d values", settings.file, pairs);
    float *frequencies = tg_arena_alloc(arena, pairs * sizeof(float), err);
    tg_tensor_read(divisors, TG_VIEW(frequencies, TG_F32, pairs), err);
    for (int i = 0; frequencies && i < pairs; i++)
        frequencies[i] = (float)(pow(result.base, -(double)i / pairs) / frequencies[i]);
    result.frequencies = tg_tensor_constant(arena, TG_VIEW(frequencies, TG_F32, pairs), err);
    return result;
}

tg_rope_options rope_options(tg_trace *trace, const rope *settings) {
    tg_rope_options options = {.interleaved = settings->interleaved};
    if (settings->frequencies)
        options.frequencies = tg_param(trace, settings->frequencies);
    else
        options.base = settings->base;
    return options;
}
