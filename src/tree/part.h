/* A place in any tree: an owned node, or a piece of a C struct. Other folders use tree/tree.h. */
#ifndef TGI_TREE_PART_H
#define TGI_TREE_PART_H

#include "tree/node.h"

#include <tgraph/struct.h>
#include <tgraph/visit.h>

typedef struct tgi_part {
    void *address; /* of the node, the struct, a list's first item, or the member */
    const tg_struct_type *type;
    size_t count; /* of a list in a struct */
    uint8_t kind; /* a NULL pointer in a struct is a TG_OPTIONAL */
    uint8_t role; /* 0 for a node; for a list, that of its items */
    uint8_t size; /* of a number */
    bool may_be_absent;
} tgi_part;

/* What a `tg_tree` that is no node holds. */
typedef struct tgi_struct_view {
    const void *no_node;
    tgi_part part;
    /* The way from the root struct to `part`, which only `tg_tree_path` needs. */
    void *root;
    const tg_struct_type *root_type;
    uint8_t route_size;
    uint8_t route[sizeof(tg_tree) - sizeof(tgi_part) - 3 * sizeof(void *) - 1];
} tgi_struct_view;

static inline tgi_part tgi_part_of(const tgi_subtree *node) {
    return (tgi_part){.address = (void *)node, .kind = (uint8_t)node->kind};
}

/* NULL for a piece of a struct. */
static inline tgi_subtree *tgi_part_node(const tgi_part *part) {
    return part->role ? NULL : part->address;
}

/* `root` is NULL for a node. Fails for a `tg_tree` that nothing made. */
bool tgi_tree_open(const tg_tree *tree, tgi_struct_view *view, tg_error *err);

size_t tgi_part_count(const tgi_part *part, tg_error *err);
tg_leaf tgi_part_leaf(const tgi_part *part);
tg_static tgi_part_value(const tgi_part *part);
bool tgi_part_item(const tgi_part *list, size_t index, tgi_part *item, tg_error *err);

/* Returns false to hear of no more fields. */
typedef bool tgi_field_callback(void *context, const char *name, const tgi_part *field);
/* Calls back for each field of a C struct. False if a field is faulty. */
bool tgi_part_fields(const tgi_part *record, tgi_field_callback *callback, void *context,
                     tg_error *err);

/* Looks through optionals and variants. False if it ends at an absent optional. */
bool tgi_part_unwrap(tgi_part *part);
/* Moves to the child `key`, or returns false. Sets `err` only for a faulty field. */
bool tgi_part_enter(tgi_part *part, tgi_key key, size_t *ordinal, tg_error *err);

/* Refuses a path with an empty segment. */
bool tgi_path_check(const char *path, tg_error *err);
/* Takes the first segment off `*path`, which is not empty. */
tgi_key tgi_path_next(const char **path);
/* Whether `key` is an index as paths spell it: "7", not "07". */
bool tgi_key_index(tgi_key key, size_t *index);
/* Fails with "<the whole path> is missing". */
bool tgi_fail_missing(const tg_tree *tree, const char *path, tg_error *err);

/* `tg_visit`, which also points `*current` at the part that each callback is about. */
bool tgi_walk(const tg_tree *tree, const tg_visitor *visitor, const tgi_part **current,
              tg_error *err);

#endif
