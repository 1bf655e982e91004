#include "tree/static.h"

#include "base/table.h"
#include "tensor/format.h"

#include <inttypes.h>
#include <math.h>

enum { ITEMS_SHOWN = 4 };

/* Their bytes share one block, since a vocabulary's strings are short and many. */
static const tg_text *copy_strings(tgi_pool *pool, tg_static_array array, tg_error *err) {
    size_t size = 0;
    for (size_t i = 0; i < array.count && !err->code; i++) {
        const size_t length = array.strings[i].length;
        if (length && !tgi_require(array.strings[i].bytes, "tg_static_field", "a string", err))
            return NULL;
        size = length < SIZE_MAX - size ? size + length + 1 : SIZE_MAX;
    }
    tg_text *copies = tgi_pool_alloc(pool, array.count, sizeof *copies, err);
    char *bytes = tgi_pool_alloc(pool, size, 1, err);
    for (size_t i = 0; bytes && i < array.count; i++) {
        copies[i] = (tg_text){bytes, array.strings[i].length};
        if (copies[i].length)
            memcpy(bytes, array.strings[i].bytes, copies[i].length);
        bytes += copies[i].length + 1;
    }
    return copies;
}

bool tgi_static_keep(tgi_pool *pool, tg_static *value, tg_error *err) {
    tg_static_array *array = &value->array;
    if (value->type < TG_STATIC_BOOL || value->type > TG_STATIC_STRINGS)
        return tg_fail(err, TG_ERROR_ARGUMENT, "%d is not a type of static field",
                       (int)value->type);
    if (value->type == TG_STATIC_QUANT)
        return tgi_quant_resolve(&value->quant, err);
    if (value->type == TG_STATIC_STRING &&
        tgi_require(value->string, "tg_static_field", "the string", err))
        value->string = tgi_pool_string(pool, value->string, err);
    if (!tgi_static_is_array(value->type) || !array->count ||
        !tgi_require(array->integers, "tg_static_field", "the array", err))
        return !err->code;
    if (value->type == TG_STATIC_INTS)
        array->integers = tgi_pool_copy(pool, array->integers, array->count, sizeof(int64_t), err);
    else if (value->type == TG_STATIC_FLOATS)
        array->reals = tgi_pool_copy(pool, array->reals, array->count, sizeof(double), err);
    else
        array->strings = copy_strings(pool, *array, err);
    return !err->code;
}

static size_t item_count(const tg_static *value) {
    return tgi_static_is_array(value->type) ? value->array.count : 1;
}

static tg_text real_identity(const double *real) {
    return (tg_text){(const char *)real, isnan(*real) ? 0 : sizeof *real};
}

/* The bytes that tell a value, or its item number `index`, from others of its type. */
static tg_text identity(const tg_static *value, size_t index) {
    switch (value->type) {
    case TG_STATIC_BOOL:
        return (tg_text){"1", value->boolean};
    case TG_STATIC_INT:
        return (tg_text){(const char *)&value->integer, sizeof(int64_t)};
    case TG_STATIC_FLOAT:
        return real_identity(&value->real);
    case TG_STATIC_STRING:
        return (tg_text){value->string, strlen(value->string)};
    case TG_STATIC_QUANT:
        return (tg_text){(const char *)&value->quant, sizeof value->quant};
    case TG_STATIC_INTS:
        return (tg_text){(const char *)&value->array.integers[index], sizeof(int64_t)};
    case TG_STATIC_FLOATS:
        return real_identity(&value->array.reals[index]);
    case TG_STATIC_STRINGS:
        return value->array.strings[index];
    }
    return (tg_text){"", 0};
}

bool tgi_static_equal(const tg_static *a, const tg_static *b) {
    bool equal = a->type == b->type && item_count(a) == item_count(b);
    for (size_t i = 0; equal && i < item_count(a); i++) {
        const tg_text first = identity(a, i);
        const tg_text second = identity(b, i);
        equal = first.length == second.length && !memcmp(first.bytes, second.bytes, first.length);
    }
    return equal;
}

uint64_t tgi_static_hash(uint64_t hash, const tg_static *value) {
    hash = tgi_hash_word(hash, value->type);
    for (size_t i = 0; i < item_count(value); i++) {
        const tg_text item = identity(value, i);
        hash = tgi_hash_bytes(hash, item.bytes, item.length);
    }
    return hash;
}

static void write_array(tgi_writer *writer, tg_static_type type, tg_static_array array) {
    tgi_write(writer, "[");
    for (size_t i = 0; i < array.count && i < ITEMS_SHOWN; i++) {
        tgi_write(writer, "%s", i ? ", " : "");
        if (type == TG_STATIC_INTS)
            tgi_write(writer, "%" PRId64, array.integers[i]);
        else if (type == TG_STATIC_FLOATS)
            tgi_write_real(writer, array.reals[i]);
        else
            tgi_write(writer, "\"%s\"", array.strings[i].bytes);
    }
    if (array.count > ITEMS_SHOWN)
        tgi_write(writer, ", and %zu more", array.count - ITEMS_SHOWN);
    tgi_write(writer, "]");
}

void tgi_static_write(tgi_writer *writer, const tg_static *value) {
    if (value->type == TG_STATIC_BOOL)
        tgi_write(writer, value->boolean ? "true" : "false");
    else if (value->type == TG_STATIC_INT)
        tgi_write(writer, "%" PRId64, value->integer);
    else if (value->type == TG_STATIC_FLOAT)
        tgi_write_real(writer, value->real);
    else if (value->type == TG_STATIC_STRING)
        tgi_write(writer, "\"%s\"", value->string);
    else if (value->type == TG_STATIC_QUANT)
        tgi_write(writer, "%s", tgi_quant_name(value->quant).text);
    else
        write_array(writer, value->type, value->array);
}
