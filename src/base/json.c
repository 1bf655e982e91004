/* The only file that sees jansson. Its allocator is global, so it is left as the host set it. */
#include "base/json.h"

#include "base/file.h"

#include <jansson.h>
#include <string.h>

tgi_json *tgi_json_parse(const char *text, size_t size, const char *what, tg_error *err) {
    if (err->code)
        return NULL;
    json_error_t problem;
    json_t *document = json_loadb(text, size, JSON_REJECT_DUPLICATES | JSON_DECODE_ANY, &problem);
    if (document)
        return document;
    const char *impostor = tgi_describe_impostor(text, size);
    if (impostor)
        tg_fail(err, TG_ERROR_FORMAT, "%s is %s, not JSON", what, impostor);
    else if (!problem.text[0] || json_error_code(&problem) == json_error_out_of_memory)
        tg_fail(err, TG_ERROR_MEMORY, "out of memory while reading %s", what);
    else if (memchr(text, '\0', size < 4 ? size : 4))
        tg_fail(err, TG_ERROR_FORMAT, "%s is not UTF-8 text; it may have been saved as UTF-16",
                what);
    else
        tg_fail(err, TG_ERROR_FORMAT, "%s is not valid JSON: %s (line %d, column %d)", what,
                problem.text, problem.line, problem.column);
    return NULL;
}

tgi_json *tgi_json_load(const tg_allocator *allocator, const char *path, size_t limit,
                        tg_error *err) {
    size_t size = 0;
    char *text = tgi_file_read_all(allocator, path, limit, &size, err);
    if (!text)
        return NULL;
    const size_t mark = strncmp(text, "\xEF\xBB\xBF", 3) ? 0 : 3;
    tgi_json *document = tgi_json_parse(text + mark, size - mark, path, err);
    tgi_free(allocator, text);
    return document;
}

void tgi_json_free(tgi_json *document) {
    json_decref(document);
}

tgi_json_type tgi_json_type_of(const tgi_json *value) {
    static const tgi_json_type types[] = {
        [JSON_OBJECT] = TGI_JSON_OBJECT, [JSON_ARRAY] = TGI_JSON_ARRAY,
        [JSON_STRING] = TGI_JSON_STRING, [JSON_INTEGER] = TGI_JSON_INTEGER,
        [JSON_REAL] = TGI_JSON_REAL,     [JSON_TRUE] = TGI_JSON_BOOL,
        [JSON_FALSE] = TGI_JSON_BOOL,    [JSON_NULL] = TGI_JSON_NULL,
    };
    return value ? types[json_typeof(value)] : TGI_JSON_ABSENT;
}

bool tgi_json_bool(const tgi_json *value) {
    return json_is_true(value);
}

int64_t tgi_json_integer(const tgi_json *value) {
    return json_integer_value(value);
}

double tgi_json_number(const tgi_json *value) {
    return json_number_value(value);
}

const char *tgi_json_string(const tgi_json *value) {
    return json_string_value(value);
}

size_t tgi_json_size(const tgi_json *value) {
    return json_array_size(value) + json_object_size(value) + json_string_length(value);
}

const tgi_json *tgi_json_item(const tgi_json *array, size_t index) {
    return json_array_get(array, index);
}

const tgi_json *tgi_json_get(const tgi_json *object, const char *key) {
    return json_object_get(object, key);
}

bool tgi_json_next(const tgi_json *object, tgi_json_member *member) {
    json_t *members = (json_t *)object;
    member->position = member->position ? json_object_iter_next(members, member->position)
                                        : json_object_iter(members);
    member->key = json_object_iter_key(member->position);
    member->value = json_object_iter_value(member->position);
    return member->position != NULL;
}
