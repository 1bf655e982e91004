#include "io/catalog.h"

#include <inttypes.h>

tgi_catalog tgi_catalog_in(tg_arena *arena) {
    return (tgi_catalog){.arena = arena, .pool.allocator = tg_arena_allocator(arena)};
}

void tgi_catalog_free(tgi_catalog *catalog) {
    tgi_free(&catalog->pool.allocator, catalog->entries.items);
    tgi_pool_clear(&catalog->pool);
}

tgi_entry *tgi_catalog_find(const tgi_catalog *catalog, const tgi_table *names, const char *name) {
    const uint64_t hash = tgi_hash_string(0, name);
    for (size_t probe = 0, i = 0; tgi_table_next(names, hash, &probe, &i);)
        if (!strcmp(catalog->entries.items[i].name, name))
            return &catalog->entries.items[i];
    return NULL;
}

bool tgi_fail_cut_short(const char *file, uint64_t size, uint64_t needed, tg_error *err) {
    return tg_fail(err, TG_ERROR_FORMAT,
                   "%s is cut short, perhaps by an unfinished download: it has %" PRIu64
                   " bytes and needs at least %" PRIu64,
                   file, size, needed);
}
