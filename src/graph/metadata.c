/* The named lists of strings that a graph carries. */
#include "graph/graph.h"

#include <stdlib.h>

struct tgi_metadata {
    atomic_int references;
    tgi_pool pool;
    tg_metadata *entries; /* by name */
    size_t count;
};

tgi_metadata *tgi_metadata_retain(tgi_metadata *metadata) {
    if (metadata)
        tgi_ref(&metadata->references);
    return metadata;
}

void tgi_metadata_release(tgi_metadata *metadata) {
    if (metadata && tgi_unref(&metadata->references))
        tgi_pool_clear(&metadata->pool);
}

static int compare_names(const void *a, const void *b) {
    return strcmp(((const tg_metadata *)a)->name, ((const tg_metadata *)b)->name);
}

const tg_metadata *tg_graph_metadata(const tg_graph *graph, const char *name) {
    const tgi_metadata *metadata = graph && name ? graph->metadata : NULL;
    return metadata ? bsearch(&(tg_metadata){name}, metadata->entries, metadata->count,
                              sizeof(tg_metadata), compare_names)
                    : NULL;
}

int tg_graph_metadata_count(const tg_graph *graph) {
    return graph && graph->metadata ? (int)graph->metadata->count : 0;
}

const tg_metadata *tg_graph_metadata_at(const tg_graph *graph, int index) {
    return index >= 0 && index < tg_graph_metadata_count(graph) ? &graph->metadata->entries[index]
                                                                : NULL;
}

const char *tg_graph_metadata_value(const tg_graph *graph, const char *name, int index,
                                    tg_error *err) {
    TGI_ENTER(err, "");
    if (!TGI_REQUIRE(graph, err) || !TGI_REQUIRE(name, err))
        return "";
    const tg_metadata *entry = tg_graph_metadata(graph, name);
    if (entry && index >= 0 && index < entry->count)
        return entry->values[index];
    tg_fail(err, TG_ERROR_NOT_FOUND,
            "the graph has %d values of the metadata \"%s\", so none at %d",
            entry ? entry->count : 0, name, index);
    return "";
}

static void add_copy(tgi_metadata *metadata, const tg_metadata *entry, tg_error *err) {
    tgi_pool *pool = &metadata->pool;
    const char **values = tgi_pool_alloc(pool, (size_t)entry->count, sizeof *values, err);
    for (int i = 0; values && i < entry->count && TGI_REQUIRE(entry->values[i], err); i++)
        values[i] = tgi_pool_string(pool, entry->values[i], err);
    metadata->entries[metadata->count++] =
        (tg_metadata){tgi_pool_string(pool, entry->name, err), values, entry->count};
}

static bool fill(tgi_metadata *metadata, const tgi_metadata *old, const tg_metadata *entries,
                 size_t count, tg_error *err) {
    const size_t old_count = old ? old->count : 0;
    tg_metadata *added = tgi_pool_copy(&metadata->pool, entries, count, sizeof *added, err);
    metadata->entries = tgi_pool_alloc(&metadata->pool, old_count + count, sizeof *added, err);
    if (!added || !metadata->entries)
        return false;
    qsort(added, count, sizeof *added, compare_names);
    for (size_t i = 0; i < count; i++) {
        if (i && !compare_names(&added[i - 1], &added[i]))
            return tg_fail(err, TG_ERROR_ARGUMENT, "the metadata \"%s\" is given twice",
                           added[i].name);
        if (added[i].values)
            add_copy(metadata, &added[i], err);
    }
    for (size_t i = 0; i < old_count; i++)
        if (!bsearch(&old->entries[i], added, count, sizeof *added, compare_names))
            add_copy(metadata, &old->entries[i], err);
    if (!err->code)
        qsort(metadata->entries, metadata->count, sizeof *added, compare_names);
    return !err->code;
}

tg_graph *tg_graph_with_metadata(const tg_graph *graph, const tg_metadata *entries, int count,
                                 tg_error *err) {
    TGI_ENTER(err, NULL);
    if (!TGI_REQUIRE(graph, err) || (count && !TGI_REQUIRE(entries, err)))
        return NULL;
    bool is_valid = count >= 0;
    for (int i = 0; is_valid && i < count; i++)
        is_valid = entries[i].name && entries[i].count >= 0;
    if (!is_valid)
        tg_fail(err, TG_ERROR_ARGUMENT, "metadata needs a name, and counts of 0 or more");
    tgi_pool pool = {.allocator = *tgi_graph_allocator(graph)};
    tgi_metadata *metadata = tgi_pool_alloc(&pool, 1, sizeof *metadata, err);
    if (!metadata)
        return NULL;
    *metadata = (tgi_metadata){.references = 1, .pool = pool};
    tg_graph *copy = fill(metadata, graph->metadata, entries, (size_t)count, err)
                         ? tgi_graph_copy(graph, err)
                         : NULL;
    tgi_metadata_release(copy ? copy->metadata : metadata);
    if (copy)
        copy->metadata = metadata;
    return copy;
}
