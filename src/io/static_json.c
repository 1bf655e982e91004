#include "io/static_json.h"

#include "io/mlx_config.h"

#include <inttypes.h>
#include <math.h>

static void write_real(double value, tgi_json_text *text, tg_error *err) {
    char digits[40];
    tgi_writer writer = tgi_writer_on(digits, sizeof digits);
    tgi_write_real(&writer, value);
    if (!isfinite(value))
        tgi_json_append(text, err, "\"%s\"", isnan(value) ? "nan" : value > 0 ? "inf" : "-inf");
    else /* Read as an integer, -0 would lose its sign. */
        tgi_json_append(text, err, "%s%s", digits, strpbrk(digits, ".e") ? "" : ".0");
}

/* A token may hold a NUL or a part of a character. It is then written as its bytes. */
static void write_text(tg_text item, tgi_json_text *text, tg_error *err) {
    tg_error refusal = {0};
    if (strlen(item.bytes) == item.length &&
        tgi_json_append_string(text, item.bytes, item.length, &refusal))
        return;
    if (refusal.code == TG_ERROR_MEMORY)
        tg_fail(err, refusal.code, "%s", refusal.message);
    for (size_t i = 0; i < item.length; i++)
        tgi_json_append(text, err, "%c%d", i ? ',' : '[', (unsigned char)item.bytes[i]);
    tgi_json_append(text, err, "]");
}

static void write_array(tg_static_type type, tg_static_array array, tgi_json_text *text,
                        tg_error *err) {
    tgi_json_append(text, err, "[");
    for (size_t i = 0; i < array.count && !err->code; i++) {
        if (i)
            tgi_json_append(text, err, ",");
        if (type == TG_STATIC_INTS)
            tgi_json_append(text, err, "%" PRId64, array.integers[i]);
        else if (type == TG_STATIC_FLOATS)
            write_real(array.reals[i], text, err);
        else
            write_text(array.strings[i], text, err);
    }
    tgi_json_append(text, err, "]");
}

static void write_quant(tg_quant quant, tgi_json_text *text, tg_error *err) {
    tgi_json_append(text, err, "{");
    tgi_quant_to_json(quant, text, err);
    tgi_json_append(text, err, "}");
}

void tgi_static_to_json(const tg_static *value, tgi_json_text *text, tg_error *err) {
    if (value->type == TG_STATIC_BOOL)
        tgi_json_append(text, err, value->boolean ? "true" : "false");
    else if (value->type == TG_STATIC_INT)
        tgi_json_append(text, err, "%" PRId64, value->integer);
    else if (value->type == TG_STATIC_FLOAT)
        write_real(value->real, text, err);
    else if (value->type == TG_STATIC_STRING)
        tgi_json_append_string(text, value->string, strlen(value->string), err);
    else if (value->type == TG_STATIC_QUANT)
        write_quant(value->quant, text, err);
    else
        write_array(value->type, value->array, text, err);
}

static bool read_integer(const tgi_json *json, int64_t *integer) {
    *integer = tgi_json_integer(json);
    return tgi_json_type_of(json) == TGI_JSON_INTEGER;
}

static bool read_real(const tgi_json *json, double *real) {
    const char *word = tgi_json_string(json);
    if (!word) {
        *real = tgi_json_number(json);
        return tgi_json_type_of(json) == TGI_JSON_REAL ||
               tgi_json_type_of(json) == TGI_JSON_INTEGER;
    }
    *real = !strcmp(word, "inf") ? INFINITY : !strcmp(word, "-inf") ? -INFINITY : NAN;
    return !isnan(*real) || !strcmp(word, "nan");
}

static bool read_text(const tgi_json *json, tgi_pool *pool, tg_text *item, tg_error *err) {
    *item = (tg_text){tgi_json_string(json), tgi_json_size(json)};
    if (tgi_json_type_of(json) != TGI_JSON_ARRAY)
        return item->bytes != NULL;
    unsigned char *bytes = tgi_pool_alloc(pool, item->length, 1, err);
    item->bytes = (const char *)bytes;
    for (size_t i = 0; bytes && i < item->length; i++) {
        int64_t byte = 0;
        if (!read_integer(tgi_json_item(json, i), &byte) || byte < 0 || byte > UINT8_MAX)
            return false;
        bytes[i] = (unsigned char)byte;
    }
    return bytes != NULL;
}

static bool read_array(const tgi_json *json, tgi_pool *pool, tg_static *value, tg_error *err) {
    const size_t count = tgi_json_size(json);
    const size_t size = value->type == TG_STATIC_STRINGS ? sizeof(tg_text) : sizeof(int64_t);
    void *items = tgi_pool_alloc(pool, count, size, err);
    bool valid = items && tgi_json_type_of(json) == TGI_JSON_ARRAY;
    for (size_t i = 0; valid && i < count; i++) {
        const tgi_json *item = tgi_json_item(json, i);
        valid = value->type == TG_STATIC_INTS ? read_integer(item, (int64_t *)items + i)
                : value->type == TG_STATIC_FLOATS
                    ? read_real(item, (double *)items + i)
                    : read_text(item, pool, (tg_text *)items + i, err);
    }
    value->array = (tg_static_array){count, .integers = items};
    return valid;
}

bool tgi_static_from_json(const tgi_json *json, tgi_pool *pool, tg_static *value, tg_error *err) {
    switch (value->type) {
    case TG_STATIC_BOOL:
        value->boolean = tgi_json_bool(json);
        return tgi_json_type_of(json) == TGI_JSON_BOOL;
    case TG_STATIC_INT:
        return read_integer(json, &value->integer);
    case TG_STATIC_FLOAT:
        return read_real(json, &value->real);
    case TG_STATIC_STRING:
        value->string = tgi_json_string(json);
        return value->string != NULL;
    case TG_STATIC_QUANT:
        return tgi_quant_from_json(json, true, &value->quant, err);
    default:
        return read_array(json, pool, value, err);
    }
}
