/* A walk written down, for operations that check everything before they change anything. */
#ifndef TGI_TREE_OUTLINE_H
#define TGI_TREE_OUTLINE_H

#include "tree/part.h"
#include "tree/tree.h"

/* One node of the tree. Parents come before their children. */
typedef struct tgi_outline_entry {
    const char *path;
    tg_kind kind;
    tgi_part part;
    tg_leaf leaf;
    tg_static value; /* of a static field or a mode, or a variant's tag */
    size_t first;    /* the first entry with this tensor; for what has none, this entry */

    /* For the operation's use. They start zeroed. */
    bool marked;
    tg_tensor *replacement;
} tgi_outline_entry;

typedef struct tgi_outline {
    tgi_pool pool;
    TGI_ARRAY(tgi_outline_entry) entries;
} tgi_outline;

/* Free the outline even if this fails. */
bool tgi_outline_make(tgi_outline *outline, const tg_tree *tree, tg_allocator allocator,
                      tg_error *err);
void tgi_outline_free(tgi_outline *outline);

/* The entry that speaks for all that are tied to the one at `index`. */
static inline tgi_outline_entry *tgi_outline_tie(const tgi_outline *outline, size_t index) {
    return &outline->entries.items[outline->entries.items[index].first];
}

/* Text in the outline's pool, such as "parameter f32[4]". "?" after an error. */
const char *tgi_outline_describe(tgi_outline *outline, size_t index, tg_error *err);

/* A copy of `tree`, whose entries begin at `start`, with each tie's `replacement` if it has one. */
tg_tree *tgi_outline_rebuild(const tgi_outline *outline, size_t start, tg_arena *arena,
                             const tg_tree *tree, tg_error *err);

/* Puts the replacements, all or none, into the outlined tree. They belong to `arena`. */
bool tgi_outline_replace(const tgi_outline *outline, const tg_arena *arena, tg_error *err);

#endif
