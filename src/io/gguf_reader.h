/* Reads the numbers, strings and values of a GGUF header. After an error, each gives 0 or NULL. */
#ifndef TGI_IO_GGUF_READER_H
#define TGI_IO_GGUF_READER_H

#include "io/catalog.h"

enum {
    TGI_GGUF_MAX_HEADER = 100000000,
    TGI_GGUF_MAX_ENTRIES = 200000, /* keys, tensors and inner arrays, together */
    TGI_GGUF_MAX_ITEMS = 8000000,  /* of all arrays */
    TGI_GGUF_MAX_NAMES = 16 << 20, /* bytes of all keys and tensor names */
};

/* Start it with the members up to `err`, and end it with `tgi_gguf_reader_free`. */
typedef struct tgi_gguf_reader {
    tgi_catalog *catalog;
    tgi_source *source;
    uint64_t size;
    const char *file;
    tg_error *err;

    uint64_t position;
    TGI_ARRAY(char) window; /* the bytes from `window_start` on */
    uint64_t window_start;
    uint64_t entries, items, name_bytes; /* so far */
} tgi_gguf_reader;

void tgi_gguf_reader_free(tgi_gguf_reader *reader);

/* An unsigned integer of `size` bytes. */
uint64_t tgi_gguf_number(tgi_gguf_reader *reader, size_t size);
/* The count of some entries, each of which takes `least_size` bytes or more. */
uint64_t tgi_gguf_entry_count(tgi_gguf_reader *reader, size_t least_size);
/* A key or a tensor's name, in the catalog's pool. */
const char *tgi_gguf_name(tgi_gguf_reader *reader);
/* A type and a value, as a static field or a list. */
tg_tree *tgi_gguf_value(tgi_gguf_reader *reader);

#endif
