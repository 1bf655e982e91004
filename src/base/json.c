/* The only file that sees jansson. Its allocator is global, so it is left as the host set it. */
#include "base/json.h"

#include "base/file.h"

#include <jansson.h>
#include <stdio.h>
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

/* The index of the quote that closes the string opening at `at`, or `size` and beyond. */
static size_t string_end(const char *text, size_t size, size_t at) {
    for (at++; at < size && text[at] != '"'; at++)
        at += text[at] == '\\';
    return at;
}

bool tgi_json_check_bound(const char *text, size_t size, const char *what, tg_error *err) {
    size_t values = 0;
    for (size_t at = 0; at < size && values <= TGI_JSON_MAX_VALUES; at++) {
        values += text[at] == ',' || text[at] == '[' || text[at] == '{';
        if (text[at] == '"')
            at = string_end(text, size, at);
    }
    return values <= TGI_JSON_MAX_VALUES ||
           tg_fail(err, TG_ERROR_LIMIT, "%s has more JSON values than the limit of %d", what,
                   TGI_JSON_MAX_VALUES);
}

tgi_json *tgi_json_parse_bounded(const char *text, size_t size, const char *what, tg_error *err) {
    return tgi_json_check_bound(text, size, what, err) ? tgi_json_parse(text, size, what, err)
                                                       : NULL;
}

/* `text` ends in a NUL. */
static void blank_python_constants(char *text, size_t size) {
    static const char *const constants[] = {"NaN", "Infinity", "-Infinity"};
    for (size_t at = 0; at < size; at++) {
        for (size_t i = 0; i < TGI_COUNT(constants); i++) {
            const size_t length = text[at] == constants[i][0] ? strlen(constants[i]) : 0;
            if (length && !strncmp(text + at, constants[i], length)) {
                memset(text + at, ' ', length);
                text[at] = '[';
                text[at + 1] = ']';
            }
        }
        if (text[at] == '"')
            at = string_end(text, size, at);
    }
}

static tgi_json *load(const tg_allocator *allocator, const char *path, size_t limit, bool bounded,
                      tg_error *err) {
    size_t size = 0;
    char *text = tgi_file_read_all(allocator, path, limit, &size, err);
    if (!text)
        return NULL;
    if (bounded && tgi_json_check_bound(text, size, path, err))
        blank_python_constants(text, size);
    const size_t mark = strncmp(text, "\xEF\xBB\xBF", 3) ? 0 : 3;
    tgi_json *document = tgi_json_parse(text + mark, size - mark, path, err);
    tgi_free(allocator, text);
    return document;
}

tgi_json *tgi_json_load(const tg_allocator *allocator, const char *path, size_t limit,
                        tg_error *err) {
    return load(allocator, path, limit, false, err);
}

tgi_json *tgi_json_load_bounded(const tg_allocator *allocator, const char *path, size_t limit,
                                tg_error *err) {
    return load(allocator, path, limit, true, err);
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

bool tgi_json_append(tgi_json_text *text, tg_error *err, const char *format, ...) {
    for (size_t room = 64; !err->code && TGI_RESERVE(&text->allocator, &text->bytes,
                                                     text->bytes.count + room, err);) {
        va_list arguments;
        va_start(arguments, format);
        const int length =
            vsnprintf(text->bytes.items + text->bytes.count, room, format, arguments);
        va_end(arguments);
        if (length < 0)
            return tg_fail(err, TG_ERROR_LIMIT, "a JSON text is too long");
        if ((size_t)length < room) {
            text->bytes.count += (size_t)length;
            return true;
        }
        room = (size_t)length + 1;
    }
    return false;
}

bool tgi_json_append_string(tgi_json_text *text, const char *string, size_t size, tg_error *err) {
    /* No byte takes more than the six of "\u0001". */
    const size_t room = 6 * size + 2;
    if (err->code || !TGI_RESERVE(&text->allocator, &text->bytes, text->bytes.count + room, err))
        return false;
    json_t *value = json_stringn_nocheck(string, size);
    if (!value)
        return tgi_out_of_memory(size, err);
    const size_t length =
        json_dumpb(value, text->bytes.items + text->bytes.count, room, JSON_ENCODE_ANY);
    json_decref(value);
    text->bytes.count += length;
    return length || tg_fail(err, TG_ERROR_ARGUMENT, "a name or string is not UTF-8");
}
