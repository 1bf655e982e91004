/* Changes one value of a JSON text or of a safetensors header, or one part of a graph's program. */
#include "fuzz.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_TEXT = 512, MAX_TENSOR_BYTES = 8192 };

/* A value, and where it hangs. */
typedef struct spot {
    json_t *parent, *value;
    const char *key; /* NULL in an array */
    size_t index;
} spot;

static bool is_container(const json_t *value) {
    return json_is_object(value) || json_is_array(value);
}

/* A random walk, so that a long vocabulary gets no more turns than a setting. */
static spot pick_spot(buffer *input, json_t *root) {
    spot own = {.value = root};
    for (size_t count = 0; (count = json_object_size(own.value) + json_array_size(own.value));) {
        if (own.parent && !pick(input, 6))
            break;
        own = (spot){own.value, .index = pick(input, count)};
        void *member = json_object_iter(own.parent);
        for (size_t i = 0; member && i < own.index; i++)
            member = json_object_iter_next(own.parent, member);
        own.key = member ? json_object_iter_key(member) : NULL;
        own.value = member ? json_object_iter_value(member) : json_array_get(own.parent, own.index);
    }
    return own;
}

static json_t *parse(bytes text) {
    return json_loadb((const char *)text.data, text.size, JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL,
                      NULL);
}

static json_t *parse_string(const json_t *string) {
    const char *text = json_string_value(string);
    return text ? parse((bytes){(const uint8_t *)text, json_string_length(string)}) : NULL;
}

static json_t *changed_string(buffer *input, const char *old) {
    char text[MAX_TEXT];
    const size_t digits = strcspn(old, "0123456789");
    if (old[digits] && pick(input, 2)) {
        snprintf(text, sizeof text, "%.*s%lld%s", (int)digits, old,
                 (long long)pick_number(input, 1),
                 old + digits + strspn(old + digits, "0123456789"));
        return json_string(text);
    }
    snprintf(text, sizeof text, "%s", old);
    return json_stringn(text, LLVMFuzzerMutate((uint8_t *)text, strlen(text), sizeof text));
}

static void change(buffer *input, json_t *root, json_t *donor);

/* A string that holds JSON is changed as JSON. */
static json_t *changed_within(buffer *input, json_t *inner) {
    json_t *copy = json_deep_copy(inner);
    change(input, inner, copy);
    char *text = json_dumps(inner, JSON_COMPACT);
    json_t *string = json_string(text);
    free(text);
    json_decref(copy);
    json_decref(inner);
    return string;
}

static json_t *changed_scalar(buffer *input, const json_t *old) {
    if (json_is_string(old))
        return changed_string(input, json_string_value(old));
    if (json_is_boolean(old))
        return json_boolean(json_is_false(old));
    if (json_is_real(old) || !pick(input, 8))
        return json_real(pick_real(input));
    return json_integer(pick_number(input, json_integer_value(old)));
}

/* A value of the donor, if possible from a like place. */
static spot pick_alike(buffer *input, json_t *donor, spot own) {
    spot other = {0};
    for (size_t tries = 1 + pick(input, 32); tries; tries--) {
        other = pick_spot(input, donor);
        if (own.key ? other.key && !strcmp(own.key, other.key)
                    : !other.key && json_typeof(own.value) == json_typeof(other.value))
            break;
    }
    return other;
}

static void change(buffer *input, json_t *root, json_t *donor) {
    const spot own = pick_spot(input, root);
    if (!own.parent)
        return;
    const spot other = pick_alike(input, donor, own);
    const size_t way = pick(input, 10);
    json_t *inner = way > 1 ? parse_string(own.value) : NULL;
    if (way == 0) {
        (void)(own.key ? json_object_del(own.parent, own.key)
                       : json_array_remove(own.parent, own.index));
    } else if (way == 1 && own.key) {
        json_t *key = changed_string(input, own.key);
        const spot any = pick_spot(input, donor);
        const bool renames = !any.key || pick(input, 2);
        json_object_set_new(own.parent, renames ? json_string_value(key) : any.key,
                            json_deep_copy(renames ? own.value : any.value));
        json_decref(key);
    } else if (way == 1) {
        json_array_insert_new(own.parent, own.index, json_deep_copy(other.value));
    } else {
        json_t *value = inner                                ? changed_within(input, inner)
                        : way < 5 || is_container(own.value) ? json_deep_copy(other.value)
                                                             : changed_scalar(input, own.value);
        (void)(own.key ? json_object_set_new(own.parent, own.key, value)
                       : json_array_set_new(own.parent, own.index, value));
    }
}

/* Replaces `size` bytes at `start`, and frees `value`. Returns the length of its text, or 0. */
static size_t replace_by_json(buffer *input, size_t start, size_t size, json_t *value) {
    char *text = json_dumps(value, JSON_COMPACT);
    const size_t length = text ? strlen(text) : 0;
    const bool fits = text && replace(input, start, size, (bytes){(uint8_t *)text, length});
    free(text);
    json_decref(value);
    return fits ? length : 0;
}

static void change_with(buffer *input, json_t *root, bytes donor_text) {
    json_t *donor = parse(donor_text);
    change(input, root, donor ? donor : root);
    json_decref(donor);
}

bool mutate_json(buffer *input) {
    json_t *root = parse((bytes){input->data, input->size});
    if (root)
        change_with(input, root, input->donor);
    return root && replace_by_json(input, 0, input->size, root);
}

static bytes header_of(bytes file) {
    uint64_t length = UINT64_MAX;
    if (file.size >= sizeof length)
        memcpy(&length, file.data, sizeof length);
    return file.size >= 8 && length <= file.size - 8 ? (bytes){file.data + 8, length}
                                                     : (bytes){file.data, 0};
}

/* The bytes that an entry names, if the file has them. */
static bytes data_of(bytes file, const json_t *entry) {
    const json_t *offsets = json_object_get(entry, "data_offsets");
    const size_t base = 8 + header_of(file).size;
    const uint64_t begin = (uint64_t)json_integer_value(json_array_get(offsets, 0));
    const uint64_t end = (uint64_t)json_integer_value(json_array_get(offsets, 1));
    return begin <= end && base <= file.size && end <= file.size - base
               ? (bytes){file.data + base + begin, end - begin}
               : (bytes){file.data, 0};
}

static uint64_t size_of(const json_t *entry) {
    const char *dtype = json_string_value(json_object_get(entry, "dtype"));
    const uint64_t bits = dtype ? strtoull(dtype + strcspn(dtype, "0123456789"), NULL, 10) : 0;
    uint64_t size = bits ? bits / 8 : 1;
    const json_t *shape = json_object_get(entry, "shape");
    for (size_t axis = 0; axis < json_array_size(shape); axis++)
        size *= (uint64_t)json_integer_value(json_array_get(shape, axis));
    return size;
}

/* A program is mostly varints, of which the signed ones are zigzag. Names stay as they are. */
static void change_program(buffer *program) {
    size_t start = pick(program, program->size);
    for (int tries = 0; tries < 8 && program->data[start] > ' '; tries++)
        start = pick(program, program->size);
    size_t end = start;
    uint64_t old = 0;
    read_varint((bytes){program->data, program->size}, &end, &old);
    const size_t way = pick(program, 12);
    const int64_t number = pick_number(program, (int64_t)(way % 2 ? old : old / 2));
    const uint64_t doubled = (uint64_t)number * 2;
    const tg_op *op = tg_op_at((int)pick(program, 160));
    if (way > 1) {
        replace_by_varint(program, start, end - start,
                          way % 2      ? (uint64_t)number
                          : number < 0 ? ~doubled
                                       : doubled);
    } else if (way && op) {
        end = start + 1 + strnlen((char *)program->data + start + 1, program->size - start - 1);
        replace(program, start + 1, end - start - 1,
                (bytes){(const uint8_t *)op->name, strlen(op->name)});
    } else {
        program->size = LLVMFuzzerMutate(program->data, program->size, program->capacity);
    }
}

/* Lays the tensors out anew in `data`, each as large as its entry says. */
static void lay_out(buffer *data, bytes file, json_t *header, bool changes_program) {
    const char *name = NULL;
    json_t *entry = NULL;
    json_object_foreach(header, name, entry) {
        const bytes old = data_of(file, entry);
        const size_t start = data->size;
        if (!json_object_get(entry, "dtype") || !replace(data, start, 0, old))
            continue;
        uint64_t size = size_of(entry);
        if (changes_program && old.size && !strcmp(name, "tgraph.program")) {
            buffer program = {data->data + start, old.size, data->capacity - start, data->seed};
            change_program(&program);
            size = program.size;
            data->size = start + size;
            json_object_set_new(entry, "shape", json_pack("[I]", (json_int_t)size));
        } else if (size <= old.size) {
            data->size = start + size;
        } else if (size <= MAX_TENSOR_BYTES) {
            replace(data, data->size, 0, (bytes){NULL, size - old.size});
        }
        json_object_set_new(entry, "data_offsets",
                            json_pack("[II]", (json_int_t)start, (json_int_t)data->size));
    }
}

bool mutate_safetensors(buffer *input) {
    const bytes file = {input->data, input->size};
    const bytes text = header_of(file);
    json_t *header = parse(text);
    if (!header)
        return false;
    const bool changes_program = json_object_get(header, "tgraph.program") && pick(input, 16);
    if (!changes_program)
        change_with(input, header, header_of(input->donor));
    if (changes_program || pick(input, 8)) {
        buffer data = {malloc(input->capacity), 0, input->capacity, random_bits(&input->seed)};
        lay_out(&data, file, header, changes_program);
        replace(input, 8 + text.size, file.size - 8 - text.size, (bytes){data.data, data.size});
        free(data.data);
    }
    const uint64_t length = replace_by_json(input, 8, text.size, header);
    memcpy(input->data, &length, sizeof length);
    return true;
}
