/* Writes GGUF field by field into one buffer, so that a test can get any field wrong. */
#ifndef TESTS_IO_GGUF_WRITER_H
#define TESTS_IO_GGUF_WRITER_H

#include <stdint.h>
#include <string.h>

enum { U32 = 4, I32 = 5, F32 = 6, BOOL = 7, STRING = 8, ARRAY = 9, U64 = 10 };

static _Alignas(32) uint8_t bytes[1024];
static size_t size;

static inline void put(uint64_t number, size_t width) {
    memcpy(bytes + size, &number, width);
    size += width;
}

static inline void put_text(const char *text, size_t length) {
    put(length, 8);
    memcpy(bytes + size, text, length);
    size += length;
}

static inline void begin(uint64_t version, uint64_t tensors, uint64_t keys) {
    memset(bytes, 0, sizeof bytes);
    size = 0;
    put(0x46554747 | version << 32, 8);
    put(tensors, 8);
    put(keys, 8);
}

static inline void put_key(const char *key, int type) {
    put_text(key, strlen(key));
    put((uint64_t)type, 4);
}

static inline void put_integer(const char *key, uint64_t value) {
    put_key(key, U32);
    put(value, 4);
}

static inline void put_array(const char *key, int type, uint64_t count) {
    put_key(key, ARRAY);
    put((uint64_t)type, 4);
    put(count, 8);
}

static inline void put_tensor(const char *name, int type, uint64_t rows, uint64_t columns,
                              uint64_t offset) {
    put_key(name, 2);
    put(columns, 8);
    put(rows, 8);
    put((uint64_t)type, 4);
    put(offset, 8);
}

#endif
