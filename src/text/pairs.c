#include "text/pairs.h"

#include "text/unicode.h"

enum { MOST_PAIRS = 1 << 26 };

bool tgi_pair_reserve(tgi_pair_table *table, const tg_allocator *allocator, size_t count,
                      tg_error *err) {
    if (count > MOST_PAIRS)
        return tg_fail(err, TG_ERROR_LIMIT, "it needs a table of more than %d entries", MOST_PAIRS);
    if (2 * count <= table->capacity)
        return true;
    const tgi_pair_table grown = {tgi_alloc(allocator, 2 * count, sizeof(tgi_pair), err),
                                  table->count, 2 * count};
    if (!grown.slots)
        return false;
    for (size_t i = 0; i < table->capacity; i++)
        if (table->slots[i].key)
            *tgi_pair_slot(&grown, table->slots[i].key) = table->slots[i];
    tgi_free(allocator, table->slots);
    *table = grown;
    return true;
}

tgi_pair *tgi_pair_add(tgi_pair_table *table, const tg_allocator *allocator, uint32_t first,
                       uint32_t second, tg_error *err) {
    if (2 * table->count == table->capacity &&
        !tgi_pair_reserve(table, allocator, table->count + table->count / 2 + 16, err))
        return NULL;
    const uint64_t key = tgi_pair_key(first, second);
    tgi_pair *slot = tgi_pair_slot(table, key);
    if (!slot->key) {
        *slot = (tgi_pair){key, .id = -1};
        table->count++;
    }
    return slot;
}

bool tgi_trie_add(tgi_pair_table *trie, const tg_allocator *allocator, tg_text text,
                  bool by_character, int32_t id, tg_error *err) {
    uint32_t node = 0;
    for (size_t at = 0; at < text.length;) {
        const int32_t label =
            by_character ? tgi_utf8_next(text.bytes, &at) : (uint8_t)text.bytes[at++];
        tgi_pair *edge = tgi_pair_add(trie, allocator, node, label, err);
        if (!edge)
            return false;
        node = edge->number = edge->number ? edge->number : (uint32_t)trie->count;
        if (at == text.length)
            edge->id = id;
    }
    return true;
}
