/*
 * Operations on whole trees. All take struct views too. A new tree is an owned one in `arena`, and
 * shares the tensors that the operation leaves alone. A change in place is all or nothing. Ties
 * always hold. A NULL pattern selects everything.
 */
#ifndef TGRAPH_TREE_OPS_H
#define TGRAPH_TREE_OPS_H

#include "tree.h"

#include <stdio.h>

TG_BEGIN_DECLS

/* New trees. */

/** The same structure over the same tensors. */
TG_API tg_tree *tg_tree_copy(tg_arena *arena, const tg_tree *tree, tg_error *err);

/** What `pattern` selects, under the same paths: a list's other items become absent optionals. */
TG_API tg_tree *tg_tree_filter(tg_arena *arena, const tg_tree *tree, const char *pattern,
                               tg_error *err);
/** What `tg_tree_filter` leaves out. */
TG_API tg_tree *tg_tree_without(tg_arena *arena, const tg_tree *tree, const char *pattern,
                                tg_error *err);

/** The leaves in the order of `tg_visit`, a tied one under each of its paths. */
typedef struct tg_flat {
    size_t count;
    const char **paths;
    tg_leaf *leaves;
} tg_flat;

/** The lists and the paths live in `arena`. */
TG_API tg_flat tg_tree_flatten(tg_arena *arena, const tg_tree *tree, tg_error *err);

/** The structure of `like` over `leaves`. One with no kind takes kind and `frozen` from `like`. */
TG_API tg_tree *tg_tree_unflatten(tg_arena *arena, const tg_tree *like, const tg_leaf *leaves,
                                  size_t count, tg_error *err);

/** Gets one leaf from each tree. A result without a kind takes kind and `frozen` from the first. */
typedef tg_leaf tg_leaf_mapper(void *context, const char *path, const tg_leaf *leaves,
                               tg_error *err);

/**
 * The structure of `trees[0]` over the leaves that `mapper` gives. The other trees need a leaf at
 * each of its paths, and its ties; they may have more. A tie is mapped once, at its first path.
 */
TG_API tg_tree *tg_tree_map(tg_arena *arena, const tg_tree *const *trees, size_t count,
                            tg_leaf_mapper *mapper, void *context, tg_error *err);

/**
 * Converts the selected float parameters to the float type `dtype`. Those still in their file stay
 * there, and are converted as they are read.
 */
TG_API tg_tree *tg_tree_cast(tg_arena *arena, const tg_tree *tree, const char *pattern,
                             tg_dtype dtype, tg_error *err);

/** A tree to serve from: each mutable tensor is replaced by a constant copy. */
TG_API tg_tree *tg_tree_snapshot(tg_arena *arena, const tg_tree *tree, tg_error *err);

/* Changes in place. `arena` keeps the tensors that are put into a C struct. */

/** Replaces each constant tensor that is trainable (a parameter, not frozen) by a mutable copy. */
TG_API bool tg_tree_make_mutable(tg_arena *arena, tg_tree *tree, tg_error *err);

/** A C struct has no room for the flag: declare TG_AS_FROZEN, or freeze a `tg_tree_copy`. */
TG_API bool tg_tree_freeze(tg_tree *tree, const char *pattern, tg_error *err);
TG_API bool tg_tree_unfreeze(tg_tree *tree, const char *pattern, tg_error *err);

/** Sets the selected mode flags to train or to eval. */
TG_API bool tg_tree_set_training(tg_tree *tree, const char *pattern, bool training, tg_error *err);

/**
 * Gives each leaf of `tree` the values at its path in `source`: a mutable tensor is overwritten, a
 * constant one replaced, and a C struct's NULL tensor or tree filled. Floats are converted to the
 * leaf's dtype. A leaf that is missing, misshapen or left over is an error that names its path, and
 * so is a static field that differs. A tie needs only one of its paths in `source`.
 */
TG_API bool tg_tree_load_into(tg_arena *arena, tg_tree *tree, const tg_tree *source, tg_error *err);

/*
 * Structure is all but the tensors' values and storage: kinds, keys and their order, tags, modes,
 * static values, frozen flags, dtypes, shapes and ties.
 */

/** Equal for equal structures, within one release. */
TG_API uint64_t tg_tree_hash(const tg_tree *tree, tg_error *err);
TG_API bool tg_tree_same_structure(const tg_tree *a, const tg_tree *b, tg_error *err);

/** Both are NULL if there is no difference. */
typedef struct tg_difference {
    const char *path;
    const char *message; /**< such as "fc.bias: parameter f32[4] against parameter f32[8]" */
} tg_difference;

/** The first difference in structure. */
TG_API tg_difference tg_tree_difference(tg_arena *arena, const tg_tree *a, const tg_tree *b,
                                        tg_error *err);

/** All but `leaves` count a tied tensor once. */
typedef struct tg_summary {
    int64_t leaves;
    int64_t tensors;
    int64_t parameters; /**< elements of parameters */
    int64_t trainable;  /**< those of `parameters` that are not frozen */
    int64_t quantized;  /**< the weights that quantized layers stand for */
    int64_t bytes;
    int64_t reserved[4];
} tg_summary;

/** Reads no tensor's values. */
TG_API tg_summary tg_tree_summary(const tg_tree *tree, tg_error *err);

/** Writes a line for each leaf, mode, static field and variant, and then the summary. */
TG_API bool tg_tree_print(const tg_tree *tree, FILE *file, tg_error *err);

TG_END_DECLS
#endif
