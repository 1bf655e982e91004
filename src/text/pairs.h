/*
 * A table keyed by two numbers: BPE's merges, and the edges of tries. It is the inner loop of
 * encoding and most of a tokenizer's memory, so its values lie in its slots and it is sized to fit.
 */
#ifndef TGI_TEXT_PAIRS_H
#define TGI_TEXT_PAIRS_H

#include "base/memory.h"

typedef struct tgi_pair {
    uint64_t key;    /* 0 in an empty slot */
    int32_t id;      /* the token that a merge makes, or that ends at an edge; at first -1 */
    uint32_t number; /* a merge's rank, or the node that an edge leads to; at first 0 */
} tgi_pair;

/* Start it zeroed, and free `slots`. */
typedef struct tgi_pair_table {
    tgi_pair *slots;
    size_t count, capacity;
} tgi_pair_table;

/* Makes room for `count` pairs in all. */
bool tgi_pair_reserve(tgi_pair_table *table, const tg_allocator *allocator, size_t count,
                      tg_error *err);

/* The pair's entry, which is made if there is none. It is valid until the next is made. */
tgi_pair *tgi_pair_add(tgi_pair_table *table, const tg_allocator *allocator, uint32_t first,
                       uint32_t second, tg_error *err);

/* Makes `text` lead to `id`, by its characters or its bytes. The root is 0, and edges number the
 * rest. */
bool tgi_trie_add(tgi_pair_table *trie, const tg_allocator *allocator, tg_text text,
                  bool by_character, int32_t id, tg_error *err);

static inline uint64_t tgi_pair_key(uint32_t first, uint32_t second) {
    return ~((uint64_t)first << 32 | second);
}

/* The slot that holds `key`, or the empty one where it would go. */
static inline tgi_pair *tgi_pair_slot(const tgi_pair_table *table, uint64_t key) {
    size_t at = (size_t)((key * 0x9E3779B97F4A7C15U >> 32) * table->capacity >> 32);
    while (table->slots[at].key != key && table->slots[at].key)
        at = at + 1 < table->capacity ? at + 1 : 0;
    return &table->slots[at];
}

/* NULL if there is none. */
static inline const tgi_pair *tgi_pair_find(const tgi_pair_table *table, uint32_t first,
                                            uint32_t second) {
    const tgi_pair *slot = table->count ? tgi_pair_slot(table, tgi_pair_key(first, second)) : NULL;
    return slot && slot->key ? slot : NULL;
}

#endif
