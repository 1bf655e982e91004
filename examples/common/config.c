#include "common/config.h"

#include "common/text_file.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *join_path(tg_arena *arena, const char *folder, const char *name, tg_error *err) {
    const size_t size = strlen(folder) + strlen(name) + 2;
    char *path = tg_arena_alloc(arena, size, err);
    if (!path)
        return "";
    snprintf(path, size, "%s/%s", folder, name);
    return path;
}

bool is_one_of(const char *word, const char *words) {
    for (size_t length = 0; *words; words += length + (words[length] == ' ')) {
        length = strcspn(words, " ");
        if (!strncmp(word, words, length) && !word[length])
            return true;
    }
    return false;
}

static void release(void *json) {
    json_decref(json);
}

config config_keep(tg_arena *arena, json_t *json, const char *file, tg_error *err) {
    return (config){tg_arena_defer(arena, release, json, err) ? json : NULL, file};
}

config config_below(config settings, const char *prefix) {
    return (config){settings.json, settings.file, prefix};
}

config config_load_optional(tg_arena *arena, const char *folder, const char *name, tg_error *err) {
    const char *path = join_path(arena, folder, name, err);
    const char *text = read_optional_text(arena, path, err);
    if (!text)
        return (config){NULL, path};
    /* Tokenizer configs spell "no limit" as an integer of 31 digits. */
    json_error_t problem;
    json_t *json = json_loads(text, JSON_DECODE_INT_AS_REAL | JSON_REJECT_DUPLICATES, &problem);
    if (!json)
        tg_fail(err, TG_ERROR_FORMAT, "%s is not valid JSON: %s (line %d, column %d)", path,
                problem.text, problem.line, problem.column);
    return config_keep(arena, json, path, err);
}

config config_load(tg_arena *arena, const char *folder, const char *name, tg_error *err) {
    const config settings = config_load_optional(arena, folder, name, err);
    if (!settings.json)
        tg_fail(err, TG_ERROR_NOT_FOUND, "there is no file %s", settings.file);
    return settings;
}

typedef struct whole_key {
    char text[128];
} whole_key;

static whole_key whole(config settings, const char *key) {
    whole_key result;
    snprintf(result.text, sizeof result.text, "%s%s%s", settings.prefix ? settings.prefix : "",
             settings.prefix ? "." : "", key);
    return result;
}

static json_t *value_of(config settings, const char *key) {
    json_t *value = json_object_get(settings.json, whole(settings, key).text);
    return json_is_null(value) ? NULL : value;
}

static void complain(config settings, const char *key, tg_code code, const char *complaint,
                     tg_error *err) {
    const json_t *value = value_of(settings, key);
    char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(10));
    if (value)
        tg_fail(err, code, "%s: \"%s\": %.300s %s", settings.file, whole(settings, key).text,
                text ? text : "its value", complaint);
    else
        tg_fail(err, TG_ERROR_FORMAT, "%s: \"%s\" is missing", settings.file,
                whole(settings, key).text);
    free(text);
}

bool config_has(config settings, const char *key) {
    return value_of(settings, key) != NULL;
}

bool config_is_nonzero(config settings, const char *key) {
    const json_t *value = value_of(settings, key);
    return value && !(json_is_number(value) && json_number_value(value) == 0);
}

config config_section(config settings, const char *key, tg_error *err) {
    json_t *value = value_of(settings, key);
    if (value && !json_is_object(value))
        complain(settings, key, TG_ERROR_FORMAT, "should be an object", err);
    return (config){value, settings.file};
}

double config_number(config settings, const char *key, double fallback, tg_error *err) {
    const json_t *value = value_of(settings, key);
    const double number = value ? json_number_value(value) : fallback;
    if (number > 0)
        return number;
    complain(settings, key, TG_ERROR_FORMAT, "should be a positive number", err);
    return 1;
}

int config_size(config settings, const char *key, int fallback, tg_error *err) {
    const double number = config_number(settings, key, fallback, err);
    if (number == floor(number) && number <= INT_MAX)
        return (int)number;
    complain(settings, key, TG_ERROR_FORMAT, "should be a whole number below 2^31", err);
    return 1;
}

bool config_flag(config settings, const char *key, bool fallback, tg_error *err) {
    const json_t *value = value_of(settings, key);
    if (value && !json_is_boolean(value))
        complain(settings, key, TG_ERROR_FORMAT, "should be true or false", err);
    return value ? json_is_true(value) : fallback;
}

const char *config_string(config settings, const char *key, const char *fallback, tg_error *err) {
    const json_t *value = value_of(settings, key);
    if (value && !json_is_string(value))
        complain(settings, key, TG_ERROR_FORMAT, "should be a string", err);
    return json_is_string(value) ? json_string_value(value) : fallback;
}

void config_refuse(config settings, const char *key, tg_error *err) {
    complain(settings, key, TG_ERROR_UNSUPPORTED, "is not implemented", err);
}

void config_expect_flag(config settings, const char *key, bool value, tg_error *err) {
    if (config_flag(settings, key, value, err) != value)
        config_refuse(settings, key, err);
}

void config_expect_string(config settings, const char *key, const char *value, tg_error *err) {
    if (strcmp(config_string(settings, key, value, err), value) != 0)
        config_refuse(settings, key, err);
}
