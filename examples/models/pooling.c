#include "models/pooling.h"

#include "common/config.h"

#include <string.h>

tg_var pool(pooling how, tg_var hidden, tg_var mask) {
    mask = tg_expand_dims(mask, -1); /* [batch, tokens, 1] */
    tg_var sum = tg_sum(tg_where(mask, hidden, tg_number(0)), TG_AXES(1));
    tg_var mean = tg_div(sum, tg_sum(mask, TG_AXES(1))); /* [batch, width] */

    tg_var x = how.first_token ? tg_index(hidden, 1, 0) : mean;
    tg_var length = tg_sqrt(tg_sum(tg_square(x), TG_KEEP_AXES(-1))); /* [batch, 1] */
    return how.normalize ? tg_div(x, tg_maximum(length, tg_number(1e-12))) : x;
}

/* Newer files name the mode. Older ones have a flag for each, and join the vectors of several. */
static bool pools_first_token(config settings, tg_error *err) {
    if (config_has(settings, "pooling_mode")) {
        const char *mode = config_string(settings, "pooling_mode", "", err);
        if (strcmp(mode, "cls") != 0)
            config_expect_string(settings, "pooling_mode", "mean", err);
        return !strcmp(mode, "cls");
    }
    const bool first = config_flag(settings, "pooling_mode_cls_token", false, err);
    config_expect_flag(settings, "pooling_mode_max_tokens", false, err);
    config_expect_flag(settings, "pooling_mode_mean_sqrt_len_tokens", false, err);
    config_expect_flag(settings, "pooling_mode_weightedmean_tokens", false, err);
    config_expect_flag(settings, "pooling_mode_lasttoken", false, err);
    config_expect_flag(settings, "pooling_mode_mean_tokens", !first, err);
    return first;
}

pooling pooling_load(tg_arena *arena, const char *folder, tg_error *err) {
    pooling how = {0};
    const config modules = config_load_optional(arena, folder, "modules.json", err);
    for (size_t i = 0; i < json_array_size(modules.json); i++) {
        const config module = {json_array_get(modules.json, i), modules.file};
        const char *type = config_string(module, "type", "", err);
        const char *name = strrchr(type, '.') ? strrchr(type, '.') + 1 : type;
        const char *path = join_path(arena, folder, config_string(module, "path", "", err), err);
        if (!strcmp(name, "Pooling"))
            how.first_token = pools_first_token(config_load(arena, path, "config.json", err), err);
        else if (!strcmp(name, "Normalize"))
            how.normalize = true;
        else if (strcmp(name, "Transformer") != 0)
            config_refuse(module, "type", err);
    }
    return how;
}
