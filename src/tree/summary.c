/* Counting and printing. */
#include "base/signals.h"
#include "tensor/format.h"
#include "tree/outline.h"

#include <tgraph/tree_ops.h>

#include <inttypes.h>

/* Sizes come from file headers, so their sum may not fit. */
static void add(int64_t *total, int64_t amount) {
    if (!tgi_add(*total, amount, total))
        *total = INT64_MAX;
}

/* The format of the quantized layer whose codes `entry` holds, or NULL. */
static const tg_quant *format_of_codes(const tgi_outline_entry *entry) {
    const tgi_subtree *node = tgi_part_node(&entry->part);
    return node && node->key && !strcmp(node->key, "weight") ? tgi_subtree_quant(node->parent)
                                                             : NULL;
}

static tg_summary summarize(tgi_outline *outline) {
    tg_summary summary = {0};
    /* Any path of a tie can make it a parameter, or trainable, so each count has its own pass. */
    int64_t *const totals[] = {&summary.parameters, &summary.trainable, &summary.quantized};
    for (size_t pass = 0; pass < TGI_COUNT(totals); pass++) {
        for (size_t i = 0; i < outline->entries.count; i++) {
            tgi_outline_entry *entry = &outline->entries.items[i];
            tgi_outline_entry *tie = tgi_outline_tie(outline, i);
            entry->marked = false;
            if (!entry->leaf.tensor || tie->marked)
                continue;
            const tg_quant *quant = format_of_codes(entry);
            const bool is_parameter = entry->kind == TG_PARAMETER;
            const bool counts[] = {is_parameter, is_parameter && !entry->leaf.frozen,
                                   quant != NULL};
            tie->marked = counts[pass];
            int64_t count = tgi_view_count(&entry->leaf.tensor->info);
            if (quant)
                count = tgi_quant_weight_count(*quant, count);
            add(totals[pass], counts[pass] ? count : 0);
        }
    }
    for (size_t i = 0; i < outline->entries.count; i++) {
        const tgi_outline_entry *entry = &outline->entries.items[i];
        summary.leaves += tgi_kind_is_leaf(entry->kind);
        if (entry->leaf.tensor && entry->first == i) {
            summary.tensors++;
            add(&summary.bytes, (int64_t)tg_tensor_bytes(entry->leaf.tensor));
        }
    }
    return summary;
}

tg_summary tg_tree_summary(const tg_tree *tree, tg_error *err) {
    TGI_ENTER(err, (tg_summary){0});
    if (!TGI_REQUIRE(tree, err))
        return (tg_summary){0};
    tgi_outline outline;
    tgi_outline_make(&outline, tree, tgi_tree_allocator(tree), err);
    const tg_summary summary = summarize(&outline);
    tgi_outline_free(&outline);
    return summary;
}

static bool print_entries(tgi_outline *outline, FILE *file, tg_error *err) {
    enum { WIDEST_COLUMN = 64 };
    int64_t width = 0;
    for (size_t i = 0; i < outline->entries.count; i++)
        width = tgi_max(width, (int64_t)strlen(outline->entries.items[i].path));
    width = tgi_min(width, WIDEST_COLUMN);
    for (size_t i = 0; i < outline->entries.count; i++) {
        const tgi_outline_entry *entry = &outline->entries.items[i];
        if (entry->kind < TG_VARIANT)
            continue;
        const char *text = tgi_outline_describe(outline, i, err);
        if (err->code || fprintf(file, "%-*s  %s\n", (int)width, entry->path, text) < 0)
            return false;
    }
    return true;
}

static bool print_summary(tg_summary summary, FILE *file) {
    return fprintf(file, "%" PRId64 " tensors, %" PRId64 " parameters (%" PRId64 " trainable), ",
                   summary.tensors, summary.parameters, summary.trainable) >= 0 &&
           (!summary.quantized ||
            fprintf(file, "%" PRId64 " quantized weights, ", summary.quantized) >= 0) &&
           fprintf(file, "%" PRId64 " bytes\n", summary.bytes) >= 0;
}

bool tg_tree_print(const tg_tree *tree, FILE *file, tg_error *err) {
    TGI_ENTER(err, false);
    if (!TGI_REQUIRE(tree, err) || !TGI_REQUIRE(file, err))
        return false;
    tgi_outline outline;
    const unsigned held = tgi_hold_write_signals();
    const bool done = tgi_outline_make(&outline, tree, tgi_tree_allocator(tree), err) &&
                      print_entries(&outline, file, err) &&
                      print_summary(summarize(&outline), file) && !fflush(file) && !ferror(file);
    tgi_release_write_signals(held, ferror(file));
    tgi_outline_free(&outline);
    return done || tg_fail(err, TG_ERROR_IO, "tg_tree_print: could not write to the file");
}
