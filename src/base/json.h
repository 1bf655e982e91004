/* JSON documents. Every reader accepts NULL, as a value that is absent. */
#ifndef TGI_BASE_JSON_H
#define TGI_BASE_JSON_H

#include "base/memory.h"

typedef struct json_t tgi_json;

typedef enum tgi_json_type {
    TGI_JSON_ABSENT,
    TGI_JSON_NULL,
    TGI_JSON_BOOL,
    TGI_JSON_INTEGER,
    TGI_JSON_REAL,
    TGI_JSON_STRING,
    TGI_JSON_ARRAY,
    TGI_JSON_OBJECT,
} tgi_json_type;

/* Refuses duplicate keys. `what` names the text in messages. The caller limits `size`. */
tgi_json *tgi_json_parse(const char *text, size_t size, const char *what, tg_error *err);
/*
 * Reads a file of at most `limit` bytes, which may start with a UTF-8 byte order mark. Its
 * strings and keys may hold a NUL, as a vocabulary's do.
 */
tgi_json *tgi_json_load(const tg_allocator *allocator, const char *path, size_t limit,
                        tg_error *err);
/* Copies a key with its NULs, into at most `strlen(key) + 1` bytes, and gives its length. */
size_t tgi_json_copy_key(char *to, const char *key);

/*
 * A parsed value takes up to 250 bytes, however short its text, so a limit on bytes alone is either
 * too tight for real files or too loose for hostile ones. So values are limited too, and the
 * `bounded` readers take fewer.
 */
enum { TGI_JSON_MAX_VALUES = 2000000, TGI_JSON_MAX_LARGE_VALUES = 8000000 };
bool tgi_json_check_bound(const char *text, size_t size, const char *what, tg_error *err);
tgi_json *tgi_json_parse_bounded(const char *text, size_t size, const char *what, tg_error *err);
/* Also takes NULs, and says if there may be any. It changes `text`, which ends in a NUL. */
tgi_json *tgi_json_parse_with_nuls(char *text, size_t size, bool *has_nuls, const char *what,
                                   tg_error *err);
/* Where a key of such a document has its first, or NULL. */
const char *tgi_json_nul_in_key(const char *key);
/* Also takes the NaN and Infinity that Python writes. They read as empty arrays. */
tgi_json *tgi_json_load_bounded(const tg_allocator *allocator, const char *path, size_t limit,
                                tg_error *err);

void tgi_json_free(tgi_json *document);

tgi_json_type tgi_json_type_of(const tgi_json *value);
/* Of another type these give false, 0 or NULL. */
bool tgi_json_bool(const tgi_json *value);
int64_t tgi_json_integer(const tgi_json *value);
double tgi_json_number(const tgi_json *value);
const char *tgi_json_string(const tgi_json *value);
/* The length of an array, an object or a string. */
size_t tgi_json_size(const tgi_json *value);
const tgi_json *tgi_json_item(const tgi_json *array, size_t index);
const tgi_json *tgi_json_get(const tgi_json *object, const char *key);

/* Members in the document's order: `for (tgi_json_member m = {0}; tgi_json_next(object, &m);)`. */
typedef struct tgi_json_member {
    const char *key;
    const tgi_json *value;
    void *position;
} tgi_json_member;
bool tgi_json_next(const tgi_json *object, tgi_json_member *member);

/* JSON being written. Start it as `{.allocator = ...}`, and free `bytes.items`. It has no NUL. */
typedef struct tgi_json_text {
    tg_allocator allocator;
    TGI_ARRAY(char) bytes;
} tgi_json_text;
bool tgi_json_append(tgi_json_text *text, tg_error *err, const char *format, ...) TG_PRINTF(3, 4);
/* Appends `string` in quotes, escaped. It must be UTF-8. */
bool tgi_json_append_string(tgi_json_text *text, const char *string, size_t size, tg_error *err);

#endif
