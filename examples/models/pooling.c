#include "models/pooling.h"

#include "common/config.h"
#include "common/graphs.h"

#include <string.h>

tg_graph *pooled(pooling how, const tg_graph *encoder, tg_error *err) {
    const tg_stage stages[] = {
        {"ids", "source", NULL, TG_OPTIONS({"outputs", .text = "i32[batch,tokens]"})},
        {"mask", "source", NULL, TG_OPTIONS({"outputs", .text = "bool[batch,tokens]"})},
        {"hidden", "model", TG_NAMES("ids", "mask"), TG_OPTIONS({"graph", .text = "encoder"})},
        {"pooled", "pool", how.first_token ? TG_NAMES("hidden") : TG_NAMES("hidden", "mask"),
         TG_OPTIONS({"mode", .text = how.first_token ? "first" : "mean"})},
        {"unit", "l2_normalize", TG_NAMES("pooled")},
        {"vectors", "sink", TG_NAMES(how.normalize ? "unit" : "pooled")},
    };
    return wire_stages(stages, sizeof stages / sizeof *stages,
                       TG_RESOURCES({"encoder", .graph = encoder}), err);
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
