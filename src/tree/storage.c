/* Giving a tree's tensors another dtype or kind of storage. */
#include "tree/convert.h"
#include "tree/outline.h"

#include <tgraph/tree_ops.h>

/* Gives a tie its replacement, unless it has one. */
static void convert(tgi_outline_entry *tie, tg_arena *arena, tg_dtype dtype, bool is_mutable,
                    tg_error *err) {
    if (tie->replacement || err->code)
        return;
    tie->replacement = tgi_arena_adopt(
        arena,
        tgi_tensor_converted(tgi_arena_heap(arena), tie->leaf.tensor, dtype, is_mutable, err), err);
    tgi_error_prefix(err, "%s", tgi_path_name(tie->path));
}

tg_tree *tg_tree_cast(tg_arena *arena, const tg_tree *tree, const char *pattern, tg_dtype dtype,
                      tg_error *err) {
    TGI_ENTER(err, NULL);
    if (!TGI_REQUIRE(arena, err) || !TGI_REQUIRE(tree, err))
        return NULL;
    if (!tg_dtype_is_float(dtype)) {
        tg_fail(err, TG_ERROR_ARGUMENT, "tg_tree_cast: %s is not a float type",
                tg_dtype_name(dtype));
        return NULL;
    }
    tgi_outline outline;
    tgi_outline_make(&outline, tree, tg_arena_allocator(arena), err);
    const tgi_selection selection = tgi_selection_new(&outline.pool, pattern, err);
    for (size_t i = 0; i < outline.entries.count; i++) {
        const tgi_outline_entry *entry = &outline.entries.items[i];
        const tg_tensor *tensor = entry->leaf.tensor;
        if (entry->kind != TG_PARAMETER || (tensor && !tg_dtype_is_float(tensor->info.dtype)) ||
            !tgi_selects(&selection, entry->path))
            continue;
        if (!tensor)
            tg_fail(err, TG_ERROR_ARGUMENT, "tg_tree_cast: %s is a Var: map tg_cast over the tree",
                    tgi_path_name(entry->path));
        else if (tensor->info.dtype != dtype)
            tgi_outline_tie(&outline, i)->marked = true;
    }
    tgi_selection_check(&selection, "float parameter", err);
    for (size_t i = 0; i < outline.entries.count; i++) {
        tgi_outline_entry *entry = &outline.entries.items[i];
        if (entry->marked)
            convert(entry, arena, dtype, tg_tensor_is_mutable(entry->leaf.tensor), err);
    }
    tg_tree *result = tgi_outline_rebuild(&outline, 0, arena, tree, err);
    tgi_outline_free(&outline);
    return result;
}

tg_tree *tg_tree_snapshot(tg_arena *arena, const tg_tree *tree, tg_error *err) {
    TGI_ENTER(err, NULL);
    if (!TGI_REQUIRE(arena, err) || !TGI_REQUIRE(tree, err))
        return NULL;
    tgi_outline outline;
    tgi_outline_make(&outline, tree, tg_arena_allocator(arena), err);
    for (size_t i = 0; i < outline.entries.count; i++) {
        const tg_tensor *tensor = outline.entries.items[i].leaf.tensor;
        if (tensor && tensor->is_mutable)
            convert(tgi_outline_tie(&outline, i), arena, tensor->info.dtype, false, err);
    }
    tg_tree *result = tgi_outline_rebuild(&outline, 0, arena, tree, err);
    tgi_outline_free(&outline);
    return result;
}

bool tg_tree_make_mutable(tg_arena *arena, tg_tree *tree, tg_error *err) {
    TGI_ENTER(err, false);
    if (!TGI_REQUIRE(arena, err) || !TGI_REQUIRE(tree, err))
        return false;
    tgi_outline outline;
    tgi_outline_make(&outline, tree, tg_arena_allocator(arena), err);
    for (size_t i = 0; i < outline.entries.count; i++) {
        const tg_leaf *leaf = &outline.entries.items[i].leaf;
        if (leaf->kind == TG_PARAMETER && !leaf->frozen && leaf->tensor &&
            !leaf->tensor->is_mutable)
            convert(tgi_outline_tie(&outline, i), arena, leaf->tensor->info.dtype, true, err);
    }
    const bool done = tgi_outline_replace(&outline, arena, err);
    tgi_outline_free(&outline);
    return done;
}
