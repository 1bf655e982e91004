#include "common/model_files.h"

#include <tgraph/tgraph.h>

#include <string.h>

static json_t *json_of(const tg_static *value) {
    switch (value->type) {
    case TG_STATIC_BOOL:
        return json_boolean(value->boolean);
    case TG_STATIC_INT:
        return json_integer(value->integer);
    case TG_STATIC_FLOAT:
        return json_real(value->real);
    case TG_STATIC_STRING:
        return json_string_nocheck(value->string);
    default:
        return NULL;
    }
}

static tg_visit_action add_setting(void *object, const char *path, const tg_static *value) {
    /* A key that others extend, as "tokenizer.chat_template" may be, has "._" added in the tree. */
    const size_t length = strlen(path);
    const bool extended = length > 2 && !strcmp(path + length - 2, "._");
    json_t *json = json_of(value);
    const int failed = json_object_setn_new_nocheck(object, path, extended ? length - 2 : length,
                                                    json ? json : json_array());
    return failed ? TG_STOP : TG_CONTINUE;
}

model_files model_files_open(tg_arena *arena, const char *path, tg_error *err) {
    model_files files = {path, .settings = config_load_optional(arena, path, "config.json", err)};
    /* Some GGUF files are published with a config.json, so the weights decide. */
    tg_tree *tree = tg_load(arena, path, NULL, files.settings.json ? NULL : err);
    if (tg_tree_kind(tree, "metadata.general.architecture") == TG_STATIC)
        files.gguf = tree;
    else if (files.settings.json)
        return files;
    else
        tg_fail(err, TG_ERROR_FORMAT, "%s is neither a GGUF model nor a folder with config.json",
                path);
    files.settings = config_keep(arena, json_object(), path, err);
    tg_visit(tg_tree_get(files.gguf, "metadata", err),
             &(tg_visitor){.static_field = add_setting, .context = files.settings.json}, err);
    return files;
}
