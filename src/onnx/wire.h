/*
 * Protobuf messages, read in place. After an error, messages are empty and values are fallbacks.
 * A field that should come once and comes more often has its last value.
 */
#ifndef TGI_ONNX_WIRE_H
#define TGI_ONNX_WIRE_H

#include "tensor/tensor.h"

/* Of what is kept in memory, weights aside. */
enum { TGI_WIRE_MAX_BYTES = 256 << 20 };

typedef enum tgi_wire_type {
    TGI_WIRE_VARINT = 0,
    TGI_WIRE_FIXED64 = 1,
    TGI_WIRE_BYTES = 2,
    TGI_WIRE_FIXED32 = 5,
} tgi_wire_type;

/* Start it with the first four members. */
typedef struct tgi_wire {
    tgi_source *source;
    uint64_t size;
    tgi_pool *pool;
    tg_error *err;
    int64_t spent;
    uint64_t window_start, window_end;
    uint8_t window[4096];
} tgi_wire;

typedef struct tgi_span {
    uint64_t start, end;
} tgi_span;

/* Where the fields of one number lie. */
typedef struct tgi_fields {
    int64_t count;
    uint64_t first_tag;
    tgi_span last;  /* its payload */
    unsigned types; /* a bit for each */
} tgi_fields;

/* Fields of higher numbers are skipped. */
typedef struct tgi_message {
    tgi_wire *wire;
    tgi_fields fields[26];
} tgi_message;

/* Zeroed room in the pool, within TGI_WIRE_MAX_BYTES. */
void *tgi_wire_alloc(tgi_wire *wire, int64_t count, size_t size);
/* It is cut at a NUL, which is an error in a name. */
const char *tgi_wire_string(tgi_wire *wire, tgi_span bytes, bool is_name);

/* Finds the fields without reading their payloads. */
void tgi_message_open(tgi_message *message, tgi_wire *wire, tgi_span bytes);

static inline bool tgi_message_has(const tgi_message *message, int number) {
    return message->fields[number].count > 0;
}
int64_t tgi_message_integer(const tgi_message *message, int number, int64_t fallback);
/* A string's or an inner message's. They are empty if the field is absent. */
tgi_span tgi_message_bytes(const tgi_message *message, int number);
const char *tgi_message_name(const tgi_message *message, int number);

/* Yields the strings or messages of a repeated field in turn. Start `bytes` zeroed. */
bool tgi_message_next(const tgi_message *message, int number, tgi_span *bytes);

/*
 * Counts the numbers of a repeated field, packed or not, and stores the low `width` bytes of the
 * first `room` of them.
 */
int64_t tgi_message_numbers(const tgi_message *message, int number, tgi_wire_type type, void *to,
                            size_t width, int64_t room);

#endif
