#include "common/config.h"

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define MAX_FILE_SIZE (16 << 20)

const char *join_path(tg_arena *arena, const char *folder, const char *name, tg_error *err) {
    const size_t size = strlen(folder) + strlen(name) + 2;
    char *path = tg_arena_alloc(arena, size, err);
    if (!path)
        return "";
    snprintf(path, size, "%s/%s", folder, name);
    return path;
}

const char *read_optional_text(tg_arena *arena, const char *path, tg_error *err) {
    struct stat status;
    if (err->code || (stat(path, &status) && (errno == ENOENT || errno == ENOTDIR)))
        return NULL;
    FILE *file = fopen(path, "rb");
    if (!file) {
        tg_fail(err, TG_ERROR_IO, "cannot open %s: %s", path, strerror(errno));
        return NULL;
    }
    const size_t size = (size_t)status.st_size;
    if (size > MAX_FILE_SIZE)
        tg_fail(err, TG_ERROR_LIMIT, "%s is larger than %d MB", path, MAX_FILE_SIZE >> 20);
    char *text = tg_arena_alloc(arena, size + 1, err);
    if (text && fread(text, 1, size, file) != size)
        tg_fail(err, TG_ERROR_IO, "cannot read %s: %s", path, strerror(errno));
    else if (text && strlen(text) != size)
        tg_fail(err, TG_ERROR_FORMAT, "%s is not UTF-8 text", path);
    fclose(file);
    if (!text || err->code)
        return NULL;
    return strncmp(text, "\xEF\xBB\xBF", 3) ? text : text + 3;
}

static void release(void *json) {
    json_decref(json);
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
    return (config){tg_arena_defer(arena, release, json, err) ? json : NULL, path};
}

config config_load(tg_arena *arena, const char *folder, const char *name, tg_error *err) {
    const config settings = config_load_optional(arena, folder, name, err);
    if (!settings.json)
        tg_fail(err, TG_ERROR_NOT_FOUND, "there is no file %s", settings.file);
    return settings;
}

static json_t *value_of(config settings, const char *key) {
    json_t *value = json_object_get(settings.json, key);
    return json_is_null(value) ? NULL : value;
}

static void complain(config settings, const char *key, tg_code code, const char *complaint,
                     tg_error *err) {
    const json_t *value = value_of(settings, key);
    char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(10));
    if (value)
        tg_fail(err, code, "%s: \"%s\": %.300s %s", settings.file, key, text ? text : "its value",
                complaint);
    else
        tg_fail(err, TG_ERROR_FORMAT, "%s: \"%s\" is missing", settings.file, key);
    free(text);
}

bool config_has(config settings, const char *key) {
    return value_of(settings, key) != NULL;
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
