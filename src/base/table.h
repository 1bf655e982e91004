/* Hashing, and a hash table of indices into an array that its user keeps. */
#ifndef TGI_BASE_TABLE_H
#define TGI_BASE_TABLE_H

#include "base/memory.h"

uint64_t tgi_hash_bytes(uint64_t seed, const void *bytes, size_t size);
uint64_t tgi_hash_string(uint64_t seed, const char *text);
uint64_t tgi_hash_word(uint64_t seed, uint64_t word);

/* Start it zeroed. */
typedef struct tgi_table {
    struct tgi_table_slot *slots;
    size_t count, capacity;
} tgi_table;

bool tgi_table_add(tgi_table *table, const tg_allocator *allocator, uint64_t hash, size_t index,
                   tg_error *err);

/*
 * Yields each index that was added with `hash`, for the caller to compare keys:
 *     for (size_t probe = 0, i; tgi_table_next(table, hash, &probe, &i);)
 */
bool tgi_table_next(const tgi_table *table, uint64_t hash, size_t *probe, size_t *index);

void tgi_table_free(tgi_table *table, const tg_allocator *allocator);

#endif
