#include "io/gguf_reader.h"

#include "tree/tree.h"

#include <inttypes.h>

enum { WINDOW_BYTES = 64 << 10, STRING_BLOCK = 4 << 10, DEEPEST_ARRAY = 8 };

/* The types of values, by their numbers in the file. */
enum { STRING = 8, ARRAY = 9 };
static const tg_dtype number_types[] = {TG_U8,  TG_I8,   TG_U16,        TG_I16, TG_U32, TG_I32,
                                        TG_F32, TG_BOOL, [10] = TG_U64, TG_I64, TG_F64};

void tgi_gguf_reader_free(tgi_gguf_reader *reader) {
    tgi_free(&reader->catalog->pool.allocator, reader->window.items);
}

/* Whether `count` things of `size` bytes can follow. So nothing is allocated on a count's word. */
static bool has_room(tgi_gguf_reader *reader, uint64_t count, uint64_t size) {
    if (reader->err->code)
        return false;
    uint64_t end = 0;
    if (__builtin_mul_overflow(count, size, &end) ||
        __builtin_add_overflow(end, reader->position, &end))
        end = UINT64_MAX;
    if (end > reader->size)
        return tgi_fail_cut_short("the file", reader->size, end, reader->err);
    return end <= TGI_GGUF_MAX_HEADER ||
           tg_fail(reader->err, TG_ERROR_LIMIT, "the header has more than %d bytes",
                   TGI_GGUF_MAX_HEADER);
}

static bool spend(tgi_gguf_reader *reader, uint64_t *spent, uint64_t count, int limit,
                  const char *what) {
    *spent += count;
    return *spent <= (uint64_t)limit ||
           tg_fail(reader->err, TG_ERROR_LIMIT, "the header has more than %d %s", limit, what);
}

/* The next `size` bytes, which are valid until the next call. */
static const char *take(tgi_gguf_reader *reader, uint64_t size) {
    if (!has_room(reader, 1, size))
        return NULL;
    if (reader->position + size > reader->window_start + reader->window.count) {
        const size_t wanted = (size_t)tgi_min(tgi_max((int64_t)size, WINDOW_BYTES),
                                              (int64_t)(reader->size - reader->position));
        if (!TGI_RESERVE(&reader->catalog->pool.allocator, &reader->window, wanted, reader->err) ||
            !reader->source->type->read(reader->source, reader->position, reader->window.items,
                                        wanted, reader->err))
            return NULL;
        reader->window_start = reader->position;
        reader->window.count = wanted;
    }
    reader->position += size;
    return reader->window.items + (reader->position - size - reader->window_start);
}

uint64_t tgi_gguf_number(tgi_gguf_reader *reader, size_t size) {
    uint64_t number = 0;
    const char *bytes = take(reader, size);
    if (bytes)
        memcpy(&number, bytes, size);
    return number;
}

uint64_t tgi_gguf_entry_count(tgi_gguf_reader *reader, size_t least_size) {
    const uint64_t count = tgi_gguf_number(reader, 8);
    return has_room(reader, count, least_size) &&
                   spend(reader, &reader->entries, count, TGI_GGUF_MAX_ENTRIES, "entries")
               ? count
               : 0;
}

/* It is not terminated, and is valid until the next read. */
static tg_text take_text(tgi_gguf_reader *reader, uint64_t length) {
    const char *bytes = take(reader, length);
    return bytes ? (tg_text){bytes, (size_t)length} : (tg_text){"", 0};
}

static tg_text take_string(tgi_gguf_reader *reader) {
    return take_text(reader, tgi_gguf_number(reader, 8));
}

static const char *terminated(tgi_gguf_reader *reader, tg_text text) {
    char *copy = tgi_pool_alloc(&reader->catalog->pool, text.length + 1, 1, reader->err);
    return copy ? memcpy(copy, text.bytes, text.length) : NULL;
}

const char *tgi_gguf_name(tgi_gguf_reader *reader) {
    const uint64_t length = tgi_gguf_number(reader, 8);
    if (has_room(reader, 1, length))
        spend(reader, &reader->name_bytes, length, TGI_GGUF_MAX_NAMES, "bytes of names");
    const tg_text name = take_text(reader, length);
    if (memchr(name.bytes, 0, name.length))
        tg_fail(reader->err, TG_ERROR_FORMAT, "a name holds a NUL");
    return terminated(reader, name);
}

static tg_dtype number_type(tgi_gguf_reader *reader, uint64_t type) {
    if (type < TGI_COUNT(number_types))
        return number_types[type];
    tg_fail(reader->err, TG_ERROR_FORMAT, "%" PRIu64 " is not a type of value", type);
    return TG_NO_DTYPE;
}

/* Widens the next number to a double, if it is a float, and else to an int64_t. */
static void read_number(tgi_gguf_reader *reader, tg_dtype dtype, void *wide) {
    uint64_t bits = tgi_gguf_number(reader, tg_dtype_size(dtype));
    bits = dtype == TG_BOOL ? bits != 0 : bits;
    tgi_convert(wide, tg_dtype_is_float(dtype) ? TG_F64 : TG_I64, 1, &bits,
                dtype == TG_U64 ? TG_I64 : dtype, 1, 1);
}

static tg_tree *field_of(tgi_gguf_reader *reader, tg_static value) {
    return tg_static_field(reader->catalog->arena, value, reader->err);
}

/* Arrays are read straight into the arena, since a vocabulary takes many megabytes. */
static tg_tree *read_numbers(tgi_gguf_reader *reader, tg_dtype dtype, size_t count) {
    tg_arena *arena = reader->catalog->arena;
    int64_t *items = tgi_pool_alloc(tgi_arena_pool(arena), count, sizeof *items, reader->err);
    for (size_t i = 0; items && i < count; i++)
        read_number(reader, dtype, items + i);
    const tg_static_type type = tg_dtype_is_float(dtype) ? TG_STATIC_FLOATS : TG_STATIC_INTS;
    return tgi_static_field_of_own(arena, (tg_static){type, .array = {count, .integers = items}},
                                   reader->err);
}

static tg_tree *read_strings(tgi_gguf_reader *reader, size_t count) {
    tg_arena *arena = reader->catalog->arena;
    tg_text *items = tgi_pool_alloc(tgi_arena_pool(arena), count, sizeof *items, reader->err);
    char *next = NULL;
    for (size_t i = 0, room = 0; items && i < count; i++) {
        const tg_text item = take_string(reader);
        if (item.length >= room) {
            room = 2 * item.length + 1 + (size_t)tgi_min((int64_t)(count - i), STRING_BLOCK);
            next = tgi_pool_alloc(tgi_arena_pool(arena), room, 1, reader->err);
        }
        if (!next)
            return NULL;
        items[i] = (tg_text){memcpy(next, item.bytes, item.length), item.length};
        next += item.length + 1;
        room -= item.length + 1;
    }
    return tgi_static_field_of_own(
        arena, (tg_static){TG_STATIC_STRINGS, .array = {count, .strings = items}}, reader->err);
}

static tg_tree *read_array(tgi_gguf_reader *reader, int depth) {
    const uint64_t type = tgi_gguf_number(reader, 4);
    if (type == ARRAY) {
        if (depth == DEEPEST_ARRAY)
            tg_fail(reader->err, TG_ERROR_LIMIT, "arrays nest more than %d deep", DEEPEST_ARRAY);
        tg_tree *list = tg_list(reader->catalog->arena, reader->err);
        for (uint64_t left = tgi_gguf_entry_count(reader, 12); left && !reader->err->code; left--)
            tg_tree_append(list, read_array(reader, depth + 1), reader->err);
        return reader->err->code ? NULL : list;
    }
    const tg_dtype dtype = number_type(reader, type);
    const uint64_t count = tgi_gguf_number(reader, 8);
    if (!has_room(reader, count, type == STRING ? 8 : tg_dtype_size(dtype)) ||
        !spend(reader, &reader->items, count, TGI_GGUF_MAX_ITEMS, "items of arrays"))
        return NULL;
    return type == STRING ? read_strings(reader, (size_t)count)
                          : read_numbers(reader, dtype, (size_t)count);
}

static tg_tree *read_string(tgi_gguf_reader *reader) {
    const tg_text text = take_string(reader);
    if (memchr(text.bytes, 0, text.length))
        return field_of(reader, (tg_static){TG_STATIC_STRINGS, .array = {1, .strings = &text}});
    return field_of(reader, (tg_static){TG_STATIC_STRING, .string = terminated(reader, text)});
}

tg_tree *tgi_gguf_value(tgi_gguf_reader *reader) {
    const uint64_t type = tgi_gguf_number(reader, 4);
    if (type == STRING || type == ARRAY)
        return type == STRING ? read_string(reader) : read_array(reader, 1);
    const tg_dtype dtype = number_type(reader, type);
    if (!dtype)
        return NULL;
    tg_static value = {tg_dtype_is_float(dtype) ? TG_STATIC_FLOAT : TG_STATIC_INT};
    read_number(reader, dtype, &value.integer);
    return field_of(reader, dtype == TG_BOOL ? (tg_static){TG_STATIC_BOOL, .boolean = value.integer}
                                             : value);
}
