#include "io/mlx_config.h"

#include "base/file.h"

enum { MAX_CONFIG_BYTES = 16 << 20, LARGEST_SETTING = 1 << 20 };

static bool is_stated(const tgi_json *value) {
    return value && tgi_json_type_of(value) != TGI_JSON_NULL;
}

static bool read_setting(const tgi_json *object, const char *key, bool required, int *setting,
                         tg_error *err) {
    const tgi_json *value = tgi_json_get(object, key);
    if (!is_stated(value))
        return !required || tg_fail(err, TG_ERROR_FORMAT, "\"%s\" is missing", key);
    const double number = tgi_json_number(value);
    if (number < 1 || number > LARGEST_SETTING || number != (int)number)
        return tg_fail(err, TG_ERROR_FORMAT, "\"%s\" is not a small positive integer", key);
    *setting = (int)number;
    return true;
}

bool tgi_quant_from_json(const tgi_json *object, bool complete, tg_quant *quant, tg_error *err) {
    *quant = (tg_quant){0};
    if (tgi_json_type_of(object) != TGI_JSON_OBJECT)
        return tg_fail(err, TG_ERROR_FORMAT, "the format is not a JSON object");
    const tgi_json *mode = tgi_json_get(object, "mode");
    const char *name = tgi_json_string(mode);
    if (is_stated(mode) && !name)
        return tg_fail(err, TG_ERROR_FORMAT, "\"mode\" is not a string");
    if (name && !tgi_format_by_name(name, &quant->mode))
        return tg_fail(err, TG_ERROR_UNSUPPORTED, "the mode \"%s\" is not supported", name);
    return read_setting(object, "bits", complete, &quant->bits, err) &&
           read_setting(object, "group_size", complete, &quant->group_size, err) &&
           tgi_quant_resolve(quant, err);
}

bool tgi_mlx_config_find(tgi_mlx_config *config, const char *layer, tg_quant *quant,
                         tg_error *err) {
    if (!config->document) {
        if (config->path && !tgi_file_exists(config->path))
            config->path = NULL;
        if (!config->path)
            return false;
        config->document =
            tgi_json_load_bounded(&config->allocator, config->path, MAX_CONFIG_BYTES, err);
    }
    if (tgi_json_type_of(config->document) != TGI_JSON_OBJECT)
        return tg_fail(err, TG_ERROR_FORMAT, "%s is not a JSON object", config->path);
    const tgi_json *all = tgi_json_get(config->document, "quantization");
    const tgi_json *own = tgi_json_get(all, layer);
    const bool is_flag = tgi_json_type_of(own) == TGI_JSON_BOOL;
    if (!is_stated(all) || (is_flag && !tgi_json_bool(own)))
        return false;
    /* As in MLX, what a layer's own object leaves out takes the mode's default, not the model's. */
    const bool overridden = is_stated(own) && !is_flag;
    return tgi_quant_from_json(overridden ? own : all, !overridden, quant, err) ||
           tgi_error_prefix(err, "%s: quantization of %s", config->path, layer);
}

void tgi_mlx_config_free(tgi_mlx_config *config) {
    tgi_json_free(config->document);
}
