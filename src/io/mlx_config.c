#include "io/mlx_config.h"

#include "base/file.h"
#include "base/replacement.h"
#include "io/names.h"
#include "tree/tree.h"

#include <tgraph/io.h>
#include <tgraph/visit.h>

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

void tgi_quant_to_json(tg_quant quant, tgi_json_text *text, tg_error *err) {
    tgi_json_append(text, err, "\"mode\":\"%s\",\"bits\":%d,\"group_size\":%d",
                    tg_quant_mode_name(quant.mode), quant.bits, quant.group_size);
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

typedef struct config_writer {
    tgi_json_text text;
    tg_quant common; /* the first layer's format */
    tg_error *err;
} config_writer;

static tg_visit_action write_layer(void *context, const char *path, const tg_static *value) {
    config_writer *w = context;
    if (value->type != TG_STATIC_QUANT ||
        (!tgi_has_suffix(path, ".quant") && strcmp(path, "quant") != 0))
        return TG_CONTINUE;
    if (tgi_format_of(value->quant.mode)->block_bytes) {
        tg_fail(w->err, TG_ERROR_UNSUPPORTED, "%.300s: MLX has no mode %s", path,
                tg_quant_mode_name(value->quant.mode));
    } else if (!w->common.bits) {
        w->common = value->quant;
        tgi_json_append(&w->text, w->err, "\n  \"quantization\": {");
        tgi_quant_to_json(value->quant, &w->text, w->err);
    } else if (memcmp(&w->common, &value->quant, sizeof w->common) != 0) {
        tgi_json_append(&w->text, w->err, ",\n    ");
        tgi_json_append_string(&w->text, path, (size_t)tgi_parent_length(path), w->err);
        tgi_json_append(&w->text, w->err, ": {");
        tgi_quant_to_json(value->quant, &w->text, w->err);
        tgi_json_append(&w->text, w->err, "}");
    }
    return TG_CONTINUE;
}

/* The number of settings in the file, which must state no quantization. */
static size_t check_base(const tg_allocator *allocator, const char *base, tg_error *err) {
    tgi_json *document = tgi_json_load_bounded(allocator, base, MAX_CONFIG_BYTES, err);
    if (tgi_json_type_of(document) != TGI_JSON_OBJECT)
        tg_fail(err, TG_ERROR_FORMAT, "%s is not a JSON object", base);
    else if (tgi_json_get(document, "quantization") ||
             is_stated(tgi_json_get(document, "quantization_config")))
        tg_fail(err, TG_ERROR_ARGUMENT, "%s has its own quantization: give the dense model's",
                base);
    const size_t count = tgi_json_size(document);
    tgi_json_free(document);
    return count;
}

/* The other settings are copied as text, so that each stays exactly as it was written. */
bool tg_save_mlx_config(const tg_tree *tree, const char *base, const char *path, tg_error *err) {
    TGI_ENTER(err, false);
    if (!TGI_REQUIRE(tree, err) || !TGI_REQUIRE(base, err) || !TGI_REQUIRE(path, err))
        return false;
    const tg_allocator allocator = tgi_tree_allocator(tree);
    config_writer w = {.text.allocator = allocator, .err = err};
    const size_t settings = check_base(&allocator, base, err);
    size_t size = 0;
    char *old =
        err->code ? NULL : tgi_file_read_all(&allocator, base, MAX_CONFIG_BYTES, &size, err);
    const char *brace = old ? strchr(old, '{') : NULL;
    if (!brace)
        tg_fail(err, TG_ERROR_IO, "%s was changed while it was read", base);
    tgi_json_append(&w.text, err, "{");
    tg_visit(tree, &(tg_visitor){.static_field = write_layer, .context = &w}, err);
    tgi_json_append(&w.text, err, "%s%s",
                    !w.common.bits ? ""
                    : settings     ? "},"
                                   : "}",
                    brace ? brace + 1 : "");

    tgi_replacement file;
    tgi_replacement_start(&file, path, err);
    tgi_replacement_write(&file, w.text.bytes.items, w.text.bytes.count, err);
    tgi_replacement_finish(&file, err);
    tgi_free(&allocator, w.text.bytes.items);
    tgi_free(&allocator, old);
    return !err->code;
}
