#include "onnx/wire.h"

#include <inttypes.h>

enum { LONGEST_VARINT = 10 };

typedef struct field {
    uint64_t number;
    tgi_wire_type type;
    tgi_span payload;
} field;

static bool fail_broken(tgi_wire *wire, uint64_t position, const char *cause) {
    return tg_fail(wire->err, TG_ERROR_FORMAT, "it is broken at byte %" PRIu64 ": %s", position,
                   cause);
}

static bool fail_overrun(tgi_wire *wire, const tgi_span *rest) {
    if (rest->end < wire->size)
        return fail_broken(wire, rest->start, "a field is longer than what holds it");
    return tg_fail(wire->err, TG_ERROR_FORMAT,
                   "it is cut short: it ends at byte %" PRIu64 ", within a field", wire->size);
}

/* Valid until the next call. The bytes must lie in the file and fit the window. */
static const uint8_t *peek(tgi_wire *wire, uint64_t start, size_t size) {
    if (wire->source->mapped)
        return (const uint8_t *)wire->source->mapped + start;
    if (start < wire->window_start || start + size > wire->window_end) {
        const size_t wanted = (size_t)tgi_min(sizeof wire->window, (int64_t)(wire->size - start));
        if (!wire->source->type->read(wire->source, start, wire->window, wanted, wire->err))
            return NULL;
        wire->window_start = start;
        wire->window_end = start + wanted;
    }
    return wire->window + (start - wire->window_start);
}

static size_t fixed_size(tgi_wire_type type) {
    return type == TGI_WIRE_FIXED32 ? 4 : 8;
}

static bool take_number(tgi_wire *wire, tgi_span *rest, tgi_wire_type type, uint64_t *value) {
    const size_t size = (size_t)tgi_min(LONGEST_VARINT, (int64_t)(rest->end - rest->start));
    const uint8_t *bytes = wire->err->code ? NULL : peek(wire, rest->start, size);
    *value = 0;
    if (!bytes)
        return false;
    if (type != TGI_WIRE_VARINT) {
        if (size < fixed_size(type))
            return fail_overrun(wire, rest);
        memcpy(value, bytes, fixed_size(type));
        rest->start += fixed_size(type);
        return true;
    }
    for (size_t i = 0; i < size; i++) {
        *value |= (uint64_t)(bytes[i] & 0x7fU) << 7 * i;
        if (bytes[i] < 0x80) {
            rest->start += i + 1;
            return true;
        }
    }
    return size < LONGEST_VARINT ? fail_overrun(wire, rest)
                                 : fail_broken(wire, rest->start, "a number is too long");
}

static bool take_field(tgi_wire *wire, tgi_span *rest, field *next) {
    const uint64_t start = rest->start;
    uint64_t tag = 0;
    if (start >= rest->end || !take_number(wire, rest, TGI_WIRE_VARINT, &tag))
        return false;
    *next = (field){tag >> 3, (tgi_wire_type)(tag & 7), {rest->start}};
    if (!next->number || (next->type > TGI_WIRE_BYTES && next->type != TGI_WIRE_FIXED32))
        return fail_broken(wire, start, "no field starts there");
    uint64_t value = 0;
    const bool has_length = next->type == TGI_WIRE_BYTES;
    if (!take_number(wire, rest, has_length ? TGI_WIRE_VARINT : next->type, &value))
        return false;
    if (has_length) {
        if (value > rest->end - rest->start)
            return fail_overrun(wire, rest);
        next->payload.start = rest->start;
        rest->start += value;
    }
    next->payload.end = rest->start;
    return true;
}

void *tgi_wire_alloc(tgi_wire *wire, int64_t count, size_t size) {
    if (count > (TGI_WIRE_MAX_BYTES - wire->spent) / (int64_t)size)
        tg_fail(wire->err, TG_ERROR_LIMIT, "its structure takes more than %d bytes",
                TGI_WIRE_MAX_BYTES);
    if (wire->err->code)
        return NULL;
    wire->spent += tgi_round_up(count * (int64_t)size, sizeof(max_align_t));
    return tgi_pool_alloc(wire->pool, (size_t)count, size, wire->err);
}

const char *tgi_wire_string(tgi_wire *wire, tgi_span bytes, bool is_name) {
    const size_t length = (size_t)(bytes.end - bytes.start);
    char *text = length ? tgi_wire_alloc(wire, (int64_t)length + 1, 1) : NULL;
    for (size_t done = 0, size = 0; text && done < length; done += size) {
        size = (size_t)tgi_min((int64_t)(length - done), sizeof wire->window);
        const uint8_t *piece = peek(wire, bytes.start + done, size);
        if (!piece)
            return "";
        memcpy(text + done, piece, size);
    }
    if (text && is_name && strlen(text) < length)
        fail_broken(wire, bytes.start, "a name holds a NUL");
    return text ? text : "";
}

void tgi_message_open(tgi_message *message, tgi_wire *wire, tgi_span bytes) {
    *message = (tgi_message){.wire = wire};
    field next;
    for (uint64_t tag = bytes.start; take_field(wire, &bytes, &next); tag = bytes.start) {
        if (next.number >= TGI_COUNT(message->fields))
            continue;
        tgi_fields *fields = &message->fields[next.number];
        if (!fields->count++)
            fields->first_tag = tag;
        fields->last = next.payload;
        fields->types |= 1U << next.type;
    }
}

/* NULL unless there are some, all of the allowed `types`. */
static const tgi_fields *fields_of(const tgi_message *message, int number, unsigned types) {
    const tgi_fields *fields = &message->fields[number];
    if (fields->types & ~types)
        fail_broken(message->wire, fields->first_tag, "a field has the wrong type");
    return fields->count && !message->wire->err->code ? fields : NULL;
}

int64_t tgi_message_integer(const tgi_message *message, int number, int64_t fallback) {
    const tgi_fields *fields = fields_of(message, number, 1U << TGI_WIRE_VARINT);
    if (!fields)
        return fallback;
    tgi_span bytes = fields->last;
    uint64_t value = 0;
    return take_number(message->wire, &bytes, TGI_WIRE_VARINT, &value) ? (int64_t)value : fallback;
}

tgi_span tgi_message_bytes(const tgi_message *message, int number) {
    const tgi_fields *fields = fields_of(message, number, 1U << TGI_WIRE_BYTES);
    return fields ? fields->last : (tgi_span){0};
}

const char *tgi_message_name(const tgi_message *message, int number) {
    return tgi_wire_string(message->wire, tgi_message_bytes(message, number), true);
}

static bool next_payload(const tgi_message *message, int number, unsigned types, tgi_span *bytes) {
    const tgi_fields *fields = fields_of(message, number, types);
    if (!fields)
        return false;
    tgi_span rest = {bytes->end ? bytes->end : fields->first_tag, fields->last.end};
    for (field next; take_field(message->wire, &rest, &next);)
        if (next.number == (uint64_t)number) {
            *bytes = next.payload;
            return true;
        }
    return false;
}

bool tgi_message_next(const tgi_message *message, int number, tgi_span *bytes) {
    return next_payload(message, number, 1U << TGI_WIRE_BYTES, bytes);
}

int64_t tgi_message_numbers(const tgi_message *message, int number, tgi_wire_type type, void *to,
                            size_t width, int64_t room) {
    int64_t count = 0;
    uint64_t value = 0;
    /* The payload of one plain number is that of a packed list of one. */
    for (tgi_span list = {0};
         next_payload(message, number, 1U << type | 1U << TGI_WIRE_BYTES, &list);)
        for (; list.start < list.end && take_number(message->wire, &list, type, &value); count++)
            if (count < room)
                memcpy((char *)to + (size_t)count * width, &value, width);
    return count;
}
