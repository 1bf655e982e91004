/* Hashing and comparing structure. An outline's paths and kinds determine its tree. */
#include "tree/outline.h"
#include "tree/static.h"

#include <tgraph/tree_ops.h>

/* All that is compared of an entry, but for its path and value. */
typedef struct signature {
    int64_t kind, frozen, has_content, first, dtype, rank, shape[TG_MAX_RANK];
} signature;

static signature signature_of(const tgi_outline_entry *entry) {
    const tg_view info = tg_tensor_info(entry->leaf.tensor);
    const bool has_content = entry->kind == TG_OPTIONAL && tgi_part_count(&entry->part, NULL);
    signature result = {entry->kind,           entry->leaf.frozen, has_content,
                        (int64_t)entry->first, info.dtype,         info.rank};
    memcpy(result.shape, info.shape, (size_t)info.rank * sizeof info.shape[0]);
    return result;
}

uint64_t tg_tree_hash(const tg_tree *tree, tg_error *err) {
    TGI_ENTER(err, 0);
    if (!TGI_REQUIRE(tree, err))
        return 0;
    tgi_outline outline;
    tgi_outline_make(&outline, tree, tgi_tree_allocator(tree), err);
    uint64_t hash = 0;
    for (size_t i = 0; i < outline.entries.count; i++) {
        const tgi_outline_entry *entry = &outline.entries.items[i];
        const signature traits = signature_of(entry);
        hash = tgi_hash_bytes(tgi_hash_string(hash, entry->path), &traits, sizeof traits);
        hash = tgi_static_hash(hash, &entry->value);
    }
    tgi_outline_free(&outline);
    return hash;
}

/* NULL past the end. */
static const char *path_at(const tgi_outline *outline, size_t index) {
    return index < outline->entries.count ? outline->entries.items[index].path : NULL;
}

static bool same_entry(const tgi_outline_entry *a, const tgi_outline_entry *b) {
    const signature signatures[] = {signature_of(a), signature_of(b)};
    return !strcmp(a->path, b->path) && tgi_static_equal(&a->value, &b->value) &&
           !memcmp(&signatures[0], &signatures[1], sizeof(signature));
}

/* Gives the index of the first entry that differs, or returns false. */
static bool find_difference(const tgi_outline *a, const tgi_outline *b, size_t *index) {
    size_t i = 0;
    while (i < a->entries.count && i < b->entries.count &&
           same_entry(&a->entries.items[i], &b->entries.items[i]))
        i++;
    *index = i;
    return i < a->entries.count || i < b->entries.count;
}

static bool has_path(const tgi_outline *outline, const char *path) {
    for (size_t i = 0; i < outline->entries.count; i++)
        if (!strcmp(path_at(outline, i), path))
            return true;
    return false;
}

static tg_difference explain(tgi_pool *pool, tgi_outline *a, tgi_outline *b, size_t index,
                             tg_error *err) {
    const char *path = path_at(a, index);
    const char *other = path_at(b, index);
    const char *problem = NULL;
    if (path && other && !strcmp(path, other)) {
        problem =
            tgi_pool_format(&a->pool, err, "%s against %s", tgi_outline_describe(a, index, err),
                            tgi_outline_describe(b, index, err));
    } else if (path && (!other || !has_path(b, path))) {
        problem = "only in the first tree";
    } else if (other && (!path || !has_path(a, other))) {
        path = other;
        problem = "only in the second tree";
    } else if (other) {
        problem = tgi_pool_format(&a->pool, err, "comes before %s only in the first tree", other);
    }
    if (!problem)
        return (tg_difference){0};
    return (tg_difference){tgi_pool_string(pool, path, err),
                           tgi_pool_format(pool, err, "%s: %s", tgi_path_name(path), problem)};
}

/* Whether they are the same. If not, and there is an `arena`, it fills `*difference`. */
static bool compare(tg_arena *arena, const tg_tree *a, const tg_tree *b, tg_difference *difference,
                    tg_error *err) {
    const tg_allocator allocator = arena ? tg_arena_allocator(arena) : tgi_tree_allocator(a);
    tgi_outline outlines[2];
    tgi_outline_make(&outlines[0], a, allocator, err);
    tgi_outline_make(&outlines[1], b, allocator, err);
    size_t index = 0;
    const bool differ = !err->code && find_difference(&outlines[0], &outlines[1], &index);
    if (differ && arena)
        *difference = explain(tgi_arena_pool(arena), &outlines[0], &outlines[1], index, err);
    tgi_outline_free(&outlines[0]);
    tgi_outline_free(&outlines[1]);
    return !differ && !err->code;
}

bool tg_tree_same_structure(const tg_tree *a, const tg_tree *b, tg_error *err) {
    TGI_ENTER(err, false);
    return TGI_REQUIRE(a, err) && TGI_REQUIRE(b, err) && compare(NULL, a, b, NULL, err);
}

tg_difference tg_tree_difference(tg_arena *arena, const tg_tree *a, const tg_tree *b,
                                 tg_error *err) {
    TGI_ENTER(err, (tg_difference){0});
    tg_difference difference = {0};
    if (TGI_REQUIRE(arena, err) && TGI_REQUIRE(a, err) && TGI_REQUIRE(b, err))
        compare(arena, a, b, &difference, err);
    return err->code ? (tg_difference){0} : difference;
}
