/* The only file that sees jansson. Its allocator is global, so it is left as the host set it. */
#include "base/json.h"

#include "base/file.h"
#include "base/os.h"

#include <errno.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>

enum { PARSE_FLAGS = JSON_REJECT_DUPLICATES | JSON_DECODE_ANY };

/* The index of the quote that closes the string opening at `at`, or `size` and beyond. */
static size_t string_end(const char *text, size_t size, size_t at) {
    for (at++; at < size && text[at] != '"'; at++)
        at += text[at] == '\\';
    return at;
}

/* No token is longer. */
static size_t longest_run(const char *text, size_t size) {
    size_t longest = 0;
    for (size_t at = 0, start = 0; at < size; at++) {
        if (text[at] == '"')
            at = string_end(text, size, at);
        else if (text[at] == ',' || text[at] == ':')
            start = at;
        longest = at - start > longest ? at - start : longest;
    }
    return longest + 1;
}

/*
 * When jansson's buffer for tokens cannot grow, it drops bytes unnoticed, and then aborts or reads
 * past the buffer. So it is given `["<padding>",<text>]`: only the padding makes the buffer grow,
 * and the input ends before the closing quote if there was no room for the byte before that.
 */
enum { OPENING, PADDING, LAST_PADDING, QUOTE, TEXT, CLOSING, PIECES };

typedef struct padded_text {
    tg_text pieces[PIECES]; /* NULL bytes are spaces */
    int at;
} padded_text;

static size_t read_padded(void *buffer, size_t room, void *context) {
    padded_text *self = context;
    while (self->at < PIECES && !self->pieces[self->at].length)
        self->at++;
    if (self->at == LAST_PADDING)
        errno = 0;
    if (self->at == PIECES || (self->at == QUOTE && errno == ENOMEM))
        return 0;
    tg_text *piece = &self->pieces[self->at];
    const size_t size = piece->length < room ? piece->length : room;
    if (piece->bytes) {
        memcpy(buffer, piece->bytes, size);
        piece->bytes += size;
    } else {
        memset(buffer, ' ', size);
    }
    piece->length -= size;
    return size;
}

/* If it fails for want of memory, `errno` says so: jansson blames the text. */
static json_t *parse_padded(const char *text, size_t size, size_t flags) {
    /* The buffer doubles, so just over half of a size is enough to reach it. */
    size_t half = 16;
    for (const size_t needed = longest_run(text, size) + 8; 2 * half < needed;)
        half *= 2;
    padded_text input = {
        {{"[\"", 2}, {NULL, half + 1}, {NULL, 1}, {"\",", 2}, {text, size}, {"]", 1}}};
    errno = 0;
    json_t *pair = json_load_callback(read_padded, &input, flags, NULL);
    if (!pair)
        return NULL;
    const bool is_whole = json_string_length(json_array_get(pair, 0)) == half + 2;
    json_t *document =
        is_whole && json_array_size(pair) == 2 ? json_incref(json_array_get(pair, 1)) : NULL;
    json_decref(pair);
    errno = is_whole ? 0 : ENOMEM;
    return document;
}

static json_t *parse(const char *text, size_t size, size_t flags, const char *what, tg_error *err) {
    if (err->code)
        return NULL;
    /* jansson aborts on a fraction if the locale's decimal point has several bytes. */
    const tgi_os_locale hosts = tgi_os_narrow_decimal_point();
    json_error_t problem = {0};
    json_t *document = parse_padded(text, size, flags);
    /* A mistake is described as it stands in the text itself. */
    if (!document && errno != ENOMEM)
        document = json_loadb(text, size, flags, &problem);
    tgi_os_restore_locale(hosts);
    if (document)
        return document;
    const char *impostor = tgi_describe_impostor(text, size);
    if (!size)
        tg_fail(err, TG_ERROR_FORMAT, "%s is empty", what);
    else if (impostor)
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

tgi_json *tgi_json_parse(const char *text, size_t size, const char *what, tg_error *err) {
    return parse(text, size, PARSE_FLAGS, what, err);
}

static bool check_values(const char *text, size_t size, size_t most, const char *what,
                         tg_error *err) {
    size_t values = 0;
    for (size_t at = 0; at < size && values <= most; at++) {
        values += text[at] == ',' || text[at] == '[' || text[at] == '{';
        if (text[at] == '"')
            at = string_end(text, size, at);
    }
    return values <= most || tg_fail(err, TG_ERROR_LIMIT,
                                     "%s has more JSON values than the limit of %zu", what, most);
}

bool tgi_json_check_bound(const char *text, size_t size, const char *what, tg_error *err) {
    return check_values(text, size, TGI_JSON_MAX_VALUES, what, err);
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

/* jansson refuses a NUL in a key, so two noncharacters stand in for its escape. */
static const char escaped_nul[] = "\\u0000", hidden_nul[] = "\xEF\xBF\xBF\xEF\xBF\xBE";
enum { NUL_SIZE = sizeof escaped_nul - 1 };

/* `text` ends in a NUL. */
static void hide_nuls_in_keys(char *text, size_t size) {
    for (size_t at = 0; at < size; at++) {
        const size_t end = text[at] == '"' ? string_end(text, size, at) : at;
        if (at < end && end < size && text[end + 1 + strspn(text + end + 1, " \t\r\n")] == ':')
            for (; at < end; at += text[at] == '\\' ? 2 : 1)
                if (text[at] == '\\' && !strncmp(text + at, escaped_nul, NUL_SIZE))
                    memcpy(text + at, hidden_nul, NUL_SIZE);
        at = end;
    }
}

tgi_json *tgi_json_parse_with_nuls(char *text, size_t size, bool *has_nuls, const char *what,
                                   tg_error *err) {
    *has_nuls = tgi_json_check_bound(text, size, what, err) && strstr(text, escaped_nul);
    if (*has_nuls)
        hide_nuls_in_keys(text, size);
    return parse(text, size, PARSE_FLAGS | JSON_ALLOW_NUL, what, err);
}

const char *tgi_json_nul_in_key(const char *key) {
    return strstr(key, hidden_nul);
}

size_t tgi_json_copy_key(char *to, const char *key) {
    size_t length = 0;
    while (*key) {
        const bool is_nul = *key == *hidden_nul && !strncmp(key, hidden_nul, NUL_SIZE);
        to[length++] = (char)(is_nul ? '\0' : *key);
        key += is_nul ? NUL_SIZE : 1;
    }
    to[length] = '\0';
    return length;
}

static tgi_json *load(const tg_allocator *allocator, const char *path, size_t limit,
                      size_t most_values, void (*prepare)(char *text, size_t size), size_t flags,
                      tg_error *err) {
    size_t size = 0;
    char *text = tgi_file_read_all(allocator, path, limit, &size, err);
    if (!text)
        return NULL;
    if (check_values(text, size, most_values, path, err))
        prepare(text, size);
    const size_t mark = strncmp(text, "\xEF\xBB\xBF", 3) ? 0 : 3;
    tgi_json *document = parse(text + mark, size - mark, flags, path, err);
    tgi_free(allocator, text);
    return document;
}

tgi_json *tgi_json_load(const tg_allocator *allocator, const char *path, size_t limit,
                        tg_error *err) {
    return load(allocator, path, limit, TGI_JSON_MAX_LARGE_VALUES, hide_nuls_in_keys,
                PARSE_FLAGS | JSON_ALLOW_NUL, err);
}

tgi_json *tgi_json_load_bounded(const tg_allocator *allocator, const char *path, size_t limit,
                                tg_error *err) {
    return load(allocator, path, limit, TGI_JSON_MAX_VALUES, blank_python_constants, PARSE_FLAGS,
                err);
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
    errno = 0;
    const size_t length =
        json_dumpb(value, text->bytes.items + text->bytes.count, room, JSON_ENCODE_ANY);
    if (!length && errno == ENOMEM)
        tgi_out_of_memory(size, err);
    json_decref(value);
    text->bytes.count += length;
    return length || tg_fail(err, TG_ERROR_ARGUMENT, "a name or string is not UTF-8");
}
