/* What the rest of the library needs of trees, beyond their public interface. */
#ifndef TGI_TREE_TREE_H
#define TGI_TREE_TREE_H

#include "base/table.h"

#include <tgraph/tree.h>

/* "record", "parameter" and so on. */
const char *tgi_kind_name(tg_kind kind);

/* For messages: the path of the root is empty. */
static inline const char *tgi_path_name(const char *path) {
    return *path ? path : "the root";
}

/* Keeps `tensor`, which may be NULL or another arena's, alive until `arena` is reset. */
bool tgi_arena_keep(tg_arena *arena, const tg_tensor *tensor, tg_error *err);

/* For scratch memory: that of the tree's arena or, for a C struct, of its first tensor. */
tg_allocator tgi_tree_allocator(const tg_tree *tree);

/* As `tg_static_field`, for a valid value whose memory `arena` owns. It is not copied. */
tg_tree *tgi_static_field_of_own(tg_arena *arena, tg_static value, tg_error *err);

/* A pattern, which remembers the alternatives that have selected something. */
typedef struct tgi_selection {
    const char *pattern; /* NULL selects everything, and never fails */
    bool *used;
} tgi_selection;

/* Lives in `pool`. After an error it selects nothing. */
tgi_selection tgi_selection_new(tgi_pool *pool, const char *pattern, tg_error *err);
/* Ask only about paths that the operation could act on. */
bool tgi_selects(const tgi_selection *selection, const char *path);
/* Fails with `the pattern "x" selects no <what>` for the first unused alternative. */
bool tgi_selection_check(const tgi_selection *selection, const char *what, tg_error *err);

/* Both callbacks are optional. */
typedef struct tgi_rebuilder {
    /* May change `*leaf`, which starts as the old one. Setting `err` ends the rebuild. */
    void (*leaf)(void *context, const char *path, tg_leaf *leaf, tg_error *err);
    /* Asked of all that has no children. A container that keeps none of its own goes too. */
    bool (*keeps)(void *context, const char *path);
    void *context;
} tgi_rebuilder;

/* An owned copy of any tree's structure, which keeps its tensors alive. `rebuilder` may be NULL. */
tg_tree *tgi_rebuild(tg_arena *arena, const tg_tree *tree, const tgi_rebuilder *rebuilder,
                     tg_error *err);

/* Numbers distinct tensors from 0 as they come, which finds ties. Start it zeroed. */
typedef struct tgi_ties {
    tgi_table table;
    TGI_ARRAY(const tg_tensor *) tensors;
} tgi_ties;

/* False if `tensor` has no number yet. */
bool tgi_ties_find(const tgi_ties *ties, const tg_tensor *tensor, size_t *number);
/* Gives `tensor`, which has no number, the next one. */
bool tgi_ties_add(tgi_ties *ties, const tg_allocator *allocator, const tg_tensor *tensor,
                  tg_error *err);
void tgi_ties_free(tgi_ties *ties, const tg_allocator *allocator);

#endif
