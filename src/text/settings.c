#include "text/settings.h"

#include "text/tokenizer.h"

#include <string.h>

enum { DEEPEST_SEQUENCE = 8 };

bool tgi_is_given(const tgi_json *value) {
    return value && tgi_json_type_of(value) != TGI_JSON_NULL;
}

const tgi_json *tgi_field(const tgi_json *json, const char *key, tgi_json_type type,
                          tg_error *err) {
    static const char *const names[] = {
        [TGI_JSON_BOOL] = "true or false", [TGI_JSON_INTEGER] = "an integer",
        [TGI_JSON_STRING] = "a string",    [TGI_JSON_ARRAY] = "an array",
        [TGI_JSON_OBJECT] = "an object",
    };
    const tgi_json *value = tgi_json_get(json, key);
    const char *string = tgi_json_string(value);
    if (string && strlen(string) != tgi_json_size(value))
        tg_fail(err, TG_ERROR_UNSUPPORTED, "a NUL in \"%s\" is not implemented", key);
    else if (tgi_json_type_of(value) == type)
        return value;
    else if (value)
        tg_fail(err, TG_ERROR_FORMAT, "\"%s\" must be %s", key, names[type]);
    else
        tg_fail(err, TG_ERROR_FORMAT, "\"%s\" is missing", key);
    return NULL;
}

bool tgi_flag_field(const tgi_json *json, const char *key, bool fallback, tg_error *err) {
    return tgi_is_given(tgi_json_get(json, key))
               ? tgi_json_bool(tgi_field(json, key, TGI_JSON_BOOL, err))
               : fallback;
}

const char *tgi_string_field(const tgi_json *json, const char *key, const char *fallback,
                             tg_error *err) {
    const tgi_json *value =
        tgi_is_given(tgi_json_get(json, key)) ? tgi_field(json, key, TGI_JSON_STRING, err) : NULL;
    return value ? tgi_json_string(value) : fallback;
}

tg_text tgi_text_field(tgi_loader *loader, const tgi_json *json, const char *key) {
    const tg_text text = tgi_text_of_json(tgi_field(json, key, TGI_JSON_STRING, loader->err));
    return tgi_keep_text(loader->arena, text, loader->err);
}

tg_text tgi_character_field(tgi_loader *loader, const tgi_json *json, const char *key) {
    const tg_text text = tgi_text_field(loader, json, key);
    size_t length = 0;
    if (text.length)
        tgi_utf8_next(text.bytes, &length);
    if (!length || length != text.length)
        tg_fail(loader->err, TG_ERROR_FORMAT, "\"%s\" must be one character", key);
    return text;
}

tg_text tgi_pattern_field(tgi_loader *loader, const tgi_json *json, bool *literal) {
    const tgi_json *pattern = tgi_field(json, "pattern", TGI_JSON_OBJECT, loader->err);
    *literal = tgi_json_get(pattern, "String") != NULL;
    const char *key = *literal ? "String" : "Regex";
    tgi_check_fields(pattern, key, loader->err);
    return tgi_text_field(loader, pattern, key);
}

tg_text tgi_text_of_json(const tgi_json *value) {
    const char *string = tgi_json_string(value);
    return (tg_text){string, string ? tgi_json_size(value) : 0};
}

tg_text tgi_text_of(const char *string) {
    return (tg_text){string, strlen(string)};
}

tg_text tgi_keep_text(tg_arena *arena, tg_text text, tg_error *err) {
    char *copy = tg_arena_alloc(arena, text.length + 1, err);
    if (copy && text.length)
        memcpy(copy, text.bytes, text.length);
    return (tg_text){copy, copy ? text.length : 0};
}

bool tgi_is_listed(const char *key, const char *list) {
    while (*list) {
        const size_t length = strcspn(list, " ");
        if (!strncmp(key, list, length) && !key[length])
            return true;
        list += length + (list[length] == ' ');
    }
    return false;
}

bool tgi_check_fields(const tgi_json *json, const char *fields, tg_error *err) {
    if (tgi_json_type_of(json) != TGI_JSON_OBJECT)
        return tg_fail(err, TG_ERROR_FORMAT, "expected an object");
    for (tgi_json_member member = {0}; tgi_json_next(json, &member);)
        if (!tgi_is_listed(member.key, "type") && !tgi_is_listed(member.key, fields))
            return tg_fail(err, TG_ERROR_UNSUPPORTED, "the field \"%s\" is not implemented",
                           member.key);
    return true;
}

bool tgi_room_for_step(size_t count, tg_error *err) {
    return count < TGI_MOST_STEPS ||
           tg_fail(err, TG_ERROR_LIMIT, "there are more than %d steps", TGI_MOST_STEPS);
}

bool tgi_load_as(tgi_loader *loader, const tgi_json *json, const char *type,
                 const tgi_component *components, size_t count) {
    for (const tgi_component *component = components; component < components + count; component++) {
        if (strcmp(type, component->type) != 0)
            continue;
        if (tgi_check_fields(json, component->fields, loader->err) && component->load)
            component->load(loader, json);
        return !loader->err->code || tgi_error_prefix(loader->err, "%s", type);
    }
    return tg_fail(loader->err, TG_ERROR_UNSUPPORTED, "the type \"%s\" is not implemented", type);
}

bool tgi_load_stage(tgi_loader *loader, const tgi_json *json, const char *list,
                    const tgi_component *components, size_t count) {
    tg_error *err = loader->err;
    if (!tgi_is_given(json))
        return true;
    const char *type = tgi_json_string(tgi_field(json, "type", TGI_JSON_STRING, err));
    if (!type)
        return false;
    if (strcmp(type, "Sequence") != 0)
        return tgi_load_as(loader, json, type, components, count);
    if (loader->depth == DEEPEST_SEQUENCE)
        return tg_fail(err, TG_ERROR_LIMIT, "Sequences nest more than %d deep", DEEPEST_SEQUENCE);
    tgi_check_fields(json, list, err);
    const tgi_json *parts = tgi_field(json, list, TGI_JSON_ARRAY, err);
    loader->depth++;
    for (size_t i = 0; i < tgi_json_size(parts) && !err->code; i++)
        tgi_load_stage(loader, tgi_json_item(parts, i), list, components, count);
    loader->depth--;
    return !err->code;
}
