/* The one walk over a tree. */
#ifndef TGRAPH_VISIT_H
#define TGRAPH_VISIT_H

#include "tree.h"

TG_BEGIN_DECLS

typedef enum tg_visit_action {
    TG_CONTINUE = 0,
    TG_SKIP, /**< from `enter` or `variant`: pass over the children, and any `exit` */
    TG_STOP, /**< end the walk; it is no error */
} tg_visit_action;

/**
 * Every callback is optional, and none may change the structure that is being walked. `enter` and
 * `exit` bracket records, maps, lists, tuples and optionals.
 */
typedef struct tg_visitor {
    tg_visit_action (*leaf)(void *context, const char *path, const tg_leaf *leaf);
    tg_visit_action (*enter)(void *context, const char *path, tg_kind kind, size_t count);
    tg_visit_action (*exit)(void *context, const char *path, tg_kind kind);
    tg_visit_action (*variant)(void *context, const char *path, const char *tag);
    tg_visit_action (*mode)(void *context, const char *path, bool training);
    tg_visit_action (*static_field)(void *context, const char *path, const tg_static *value);
    void *context;
    void *reserved[4];
} tg_visitor;

/**
 * Walks `tree` in its fixed order and reports each event to `visitor`.
 * The path given to a callback is valid only during that call. A callback that sets `*err` ends
 * the walk. The walk allocates nothing for paths of ordinary length.
 */
TG_API bool tg_visit(const tg_tree *tree, const tg_visitor *visitor, tg_error *err);

TG_END_DECLS
#endif
