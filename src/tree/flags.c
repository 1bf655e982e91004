/* Frozen flags and mode flags. */
#include "tree/outline.h"

#include <tgraph/tree_ops.h>

static bool must_change(const tgi_outline *outline, size_t index, bool frozen) {
    const tgi_outline_entry *entry = &outline->entries.items[index];
    return entry->kind == TG_PARAMETER && entry->leaf.frozen != frozen &&
           tgi_outline_tie(outline, index)->marked;
}

static bool set_frozen(tg_tree *tree, const char *pattern, bool frozen, tg_error *err) {
    tgi_outline outline;
    tgi_outline_make(&outline, tree, tgi_tree_allocator(tree), err);
    const tgi_selection selection = tgi_selection_new(&outline.pool, pattern, err);
    const tgi_outline_entry *entries = outline.entries.items;
    /* A buffer is as good as frozen, so one pattern serves a dense and a quantized model. */
    for (size_t i = 0; i < outline.entries.count; i++)
        if ((frozen ? tgi_kind_is_leaf(entries[i].kind) : entries[i].kind == TG_PARAMETER) &&
            tgi_selects(&selection, entries[i].path))
            tgi_outline_tie(&outline, i)->marked = true;
    tgi_selection_check(&selection, frozen ? "leaf" : "parameter", err);
    for (size_t i = 0; i < outline.entries.count; i++)
        if (must_change(&outline, i, frozen) && !tgi_part_node(&entries[i].part))
            tg_fail(err, TG_ERROR_ARGUMENT,
                    "%s lies in a C struct, whose type says what is frozen: change a tg_tree_copy",
                    tgi_path_name(entries[i].path));
    for (size_t i = 0; i < outline.entries.count && !err->code; i++) {
        tgi_subtree *node = tgi_part_node(&entries[i].part);
        if (node && must_change(&outline, i, frozen))
            node->leaf.frozen = frozen;
    }
    tgi_outline_free(&outline);
    return !err->code;
}

bool tg_tree_freeze(tg_tree *tree, const char *pattern, tg_error *err) {
    TGI_ENTER(err, false);
    return TGI_REQUIRE(tree, err) && set_frozen(tree, pattern, true, err);
}

bool tg_tree_unfreeze(tg_tree *tree, const char *pattern, tg_error *err) {
    TGI_ENTER(err, false);
    return TGI_REQUIRE(tree, err) && set_frozen(tree, pattern, false, err);
}

bool tg_tree_set_training(tg_tree *tree, const char *pattern, bool training, tg_error *err) {
    TGI_ENTER(err, false);
    if (!TGI_REQUIRE(tree, err))
        return false;
    tgi_outline outline;
    tgi_outline_make(&outline, tree, tgi_tree_allocator(tree), err);
    const tgi_selection selection = tgi_selection_new(&outline.pool, pattern, err);
    tgi_outline_entry *entries = outline.entries.items;
    for (size_t i = 0; i < outline.entries.count; i++)
        entries[i].marked = entries[i].kind == TG_MODE && tgi_selects(&selection, entries[i].path);
    tgi_selection_check(&selection, "mode flag", err);
    for (size_t i = 0; i < outline.entries.count && !err->code; i++) {
        const tgi_part *part = &entries[i].part;
        if (entries[i].marked && part->role)
            *(bool *)part->address = training;
        else if (entries[i].marked)
            tgi_part_node(part)->value.boolean = training;
    }
    tgi_outline_free(&outline);
    return !err->code;
}
