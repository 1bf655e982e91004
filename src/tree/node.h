/* The nodes that an arena owns. Other folders use tree/tree.h. */
#ifndef TGI_TREE_NODE_H
#define TGI_TREE_NODE_H

#include "tensor/tensor.h"

#include <tgraph/tree.h>

typedef struct tgi_subtree tgi_subtree;

/*
 * Named children are in a chain, which gives their order, and in a treap, which finds them. Neither
 * allocates, and readers never have to sort.
 */
struct tgi_subtree {
    tgi_subtree *self; /* tells a node, even one copied as a `tg_tree`, from a view */
    tgi_subtree *next;
    const char *key; /* NULL unless the parent is a record or a map */
    union {
        size_t key_length;
        size_t index; /* in a list or a tuple */
    };
    tg_kind kind;
    union {
        tg_leaf leaf;
        tg_static value; /* of a static field or a mode */
        struct {
            size_t count;
            union {
                struct { /* record, map */
                    tgi_subtree *first, *last, *treap;
                };
                struct { /* list, tuple */
                    tgi_subtree **items;
                    size_t capacity;
                };
                struct { /* optional, variant */
                    tgi_subtree *content;
                    const char *tag;
                };
            };
        };
    };
    tg_arena *arena;
    tgi_subtree *parent, *previous;
    tgi_subtree *branches[2];
};

/* A key or an index: one segment of a path. It is not terminated. */
typedef struct tgi_key {
    const char *text;
    size_t length;
} tgi_key;

static inline bool tgi_kind_is_keyed(tg_kind kind) {
    return kind == TG_RECORD || kind == TG_MAP;
}
static inline bool tgi_kind_is_indexed(tg_kind kind) {
    return kind == TG_LIST || kind == TG_TUPLE;
}
static inline bool tgi_kind_is_wrapper(tg_kind kind) {
    return kind == TG_OPTIONAL || kind == TG_VARIANT;
}
static inline bool tgi_kind_is_leaf(tg_kind kind) {
    return kind == TG_ARRAY || kind == TG_PARAMETER || kind == TG_BUFFER;
}

static inline tg_tree *tgi_tree_of(const tgi_subtree *node) {
    return (tg_tree *)node;
}

tgi_subtree *tgi_subtree_new(tg_arena *arena, tg_kind kind, tg_error *err);
/* These copy strings, and keep tensors alive. */
tgi_subtree *tgi_subtree_of_leaf(tg_arena *arena, const tg_leaf *leaf, tg_error *err);
tgi_subtree *tgi_subtree_of_value(tg_arena *arena, tg_kind kind, tg_static value, tg_error *err);
tgi_subtree *tgi_subtree_of_tag(tg_arena *arena, const char *tag, tg_error *err);

/* The child of a record or a map, or NULL. */
tgi_subtree *tgi_subtree_find(const tgi_subtree *parent, tgi_key key);

/* The `child` of these has no parent. If they fail, nothing has changed. */
bool tgi_subtree_put(tgi_subtree *parent, tgi_key key, tgi_subtree *child, tg_error *err);
bool tgi_subtree_append(tgi_subtree *list, tgi_subtree *child, tg_error *err);
void tgi_subtree_wrap(tgi_subtree *wrapper, tgi_subtree *child);
/* Puts `child` where `old` is in a record, map, list or tuple. */
void tgi_subtree_replace(tgi_subtree *old, tgi_subtree *child);
/* Takes `child` out of a record, map or list. */
void tgi_subtree_remove(tgi_subtree *child);

/* The format of a quantized layer, or NULL if `node` is none. */
const tg_quant *tgi_subtree_quant(const tgi_subtree *node);

#endif
