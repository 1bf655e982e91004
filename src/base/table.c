#include "base/table.h"

#include <string.h>
#include <xxhash.h>

typedef struct tgi_table_slot {
    uint64_t hash;
    size_t ordinal; /* the index plus one; 0 in an empty slot */
} slot;

uint64_t tgi_hash_bytes(uint64_t seed, const void *bytes, size_t size) {
    return XXH3_64bits_withSeed(bytes, size, seed);
}

uint64_t tgi_hash_string(uint64_t seed, const char *text) {
    return tgi_hash_bytes(seed, text, strlen(text));
}

uint64_t tgi_hash_word(uint64_t seed, uint64_t word) {
    const uint64_t pair[] = {seed, word};
    return XXH3_64bits(pair, sizeof pair);
}

static void place(slot *slots, size_t capacity, slot entry) {
    size_t at = entry.hash & (capacity - 1);
    while (slots[at].ordinal)
        at = (at + 1) & (capacity - 1);
    slots[at] = entry;
}

bool tgi_table_add(tgi_table *table, const tg_allocator *allocator, uint64_t hash, size_t index,
                   tg_error *err) {
    if (2 * (table->count + 1) > table->capacity) {
        const size_t capacity = table->capacity ? 2 * table->capacity : 16;
        slot *slots = tgi_alloc(allocator, capacity, sizeof *slots, err);
        if (!slots)
            return false;
        for (size_t i = 0; i < table->capacity; i++)
            if (table->slots[i].ordinal)
                place(slots, capacity, table->slots[i]);
        tgi_free(allocator, table->slots);
        table->slots = slots;
        table->capacity = capacity;
    }
    place(table->slots, table->capacity, (slot){hash, index + 1});
    table->count++;
    return true;
}

bool tgi_table_next(const tgi_table *table, uint64_t hash, size_t *probe, size_t *index) {
    while (table->capacity) {
        const slot entry = table->slots[(hash + (*probe)++) & (table->capacity - 1)];
        if (!entry.ordinal)
            break;
        if (entry.hash == hash) {
            *index = entry.ordinal - 1;
            return true;
        }
    }
    return false;
}

void tgi_table_free(tgi_table *table, const tg_allocator *allocator) {
    tgi_free(allocator, table->slots);
    *table = (tgi_table){0};
}
