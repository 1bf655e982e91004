#include "tree/tree.h"

static uint64_t hash_of(const tg_tensor *tensor) {
    return tgi_hash_word(0, (uintptr_t)tensor);
}

bool tgi_ties_find(const tgi_ties *ties, const tg_tensor *tensor, size_t *number) {
    const uint64_t hash = hash_of(tensor);
    for (size_t probe = 0, i = 0; tgi_table_next(&ties->table, hash, &probe, &i);) {
        if (ties->tensors.items[i] == tensor) {
            *number = i;
            return true;
        }
    }
    return false;
}

bool tgi_ties_add(tgi_ties *ties, const tg_allocator *allocator, const tg_tensor *tensor,
                  tg_error *err) {
    return TGI_PUSH(allocator, &ties->tensors, tensor, err) &&
           tgi_table_add(&ties->table, allocator, hash_of(tensor), ties->tensors.count - 1, err);
}

void tgi_ties_free(tgi_ties *ties, const tg_allocator *allocator) {
    tgi_table_free(&ties->table, allocator);
    tgi_free(allocator, ties->tensors.items);
    *ties = (tgi_ties){0};
}
