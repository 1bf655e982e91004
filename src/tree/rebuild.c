/* Copying a tree's structure from the events of a walk. A node joins its parent once complete. */
#include "tree/part.h"
#include "tree/tree.h"

typedef struct rebuilding {
    tg_arena *arena;
    tgi_rebuilder rebuilder;
    tgi_subtree *open; /* the innermost unfinished container; `parent` leads to the others */
    int depth;
    bool is_kept[TG_MAX_TREE_DEPTH + 1];
    tgi_subtree *root;
    const tgi_part *current;
    tg_error *err;
} rebuilding;

static bool keeps(const rebuilding *state, const char *path) {
    return !state->rebuilder.keeps || state->rebuilder.keeps(state->rebuilder.context, path);
}

static tg_visit_action open_node(rebuilding *state, tgi_subtree *node, bool is_kept) {
    if (!node)
        return TG_STOP;
    node->parent = state->open;
    state->open = node;
    state->is_kept[++state->depth] = is_kept;
    return TG_CONTINUE;
}

static tgi_subtree *close_node(rebuilding *state) {
    tgi_subtree *node = state->open;
    state->open = node->parent;
    state->depth--;
    node->parent = NULL;
    return node;
}

/* `node` is NULL for what is left out. */
static tg_visit_action deliver(rebuilding *state, const char *path, tgi_subtree *node) {
    /* A variant has no exit event: it ends with its content. */
    while (state->open && state->open->kind == TG_VARIANT) {
        tgi_subtree *variant = close_node(state);
        if (node)
            tgi_subtree_wrap(variant, node);
        node = node ? variant : NULL;
    }
    tgi_subtree *parent = state->open;
    state->is_kept[state->depth] |= node != NULL;
    if (!node && (!parent || tgi_kind_is_indexed(parent->kind)))
        node = tgi_subtree_new(state->arena, TG_OPTIONAL, state->err);
    if (!node)
        return TG_CONTINUE;
    if (!parent) {
        state->root = node;
    } else if (parent->kind == TG_OPTIONAL) {
        tgi_subtree_wrap(parent, node);
    } else if (tgi_kind_is_indexed(parent->kind)) {
        tgi_subtree_append(parent, node, state->err);
    } else {
        const char *dot = strrchr(path, '.');
        const char *key = dot ? dot + 1 : path;
        tgi_subtree_put(parent, (tgi_key){key, strlen(key)}, node, state->err);
    }
    return TG_CONTINUE;
}

static tg_visit_action on_enter(void *context, const char *path, tg_kind kind, size_t count) {
    rebuilding *state = context;
    return open_node(state, tgi_subtree_new(state->arena, kind, state->err),
                     !count && keeps(state, path));
}

static tg_visit_action on_variant(void *context, const char *path, const char *tag) {
    (void)path;
    rebuilding *state = context;
    return open_node(state, tgi_subtree_of_tag(state->arena, tag, state->err), false);
}

static tg_visit_action on_exit_event(void *context, const char *path, tg_kind kind) {
    (void)kind;
    rebuilding *state = context;
    /* A container that lost all it held goes too, unless it is the root. */
    const bool kept = state->is_kept[state->depth] || !*path;
    tgi_subtree *node = close_node(state);
    return deliver(state, path, kept ? node : NULL);
}

static tg_visit_action on_leaf(void *context, const char *path, const tg_leaf *old) {
    rebuilding *state = context;
    if (!keeps(state, path))
        return deliver(state, path, NULL);
    tg_leaf leaf = *old;
    if (state->rebuilder.leaf)
        state->rebuilder.leaf(state->rebuilder.context, path, &leaf, state->err);
    if (state->err->code)
        return TG_STOP;
    tgi_subtree *node = tgi_subtree_of_leaf(state->arena, &leaf, state->err);
    if (!node)
        tgi_error_prefix(state->err, "%s", tgi_path_name(path));
    return deliver(state, path, node);
}

static tg_visit_action deliver_value(rebuilding *state, const char *path, tg_kind kind,
                                     tg_static value) {
    return deliver(state, path,
                   keeps(state, path) ? tgi_subtree_of_value(state->arena, kind, value, state->err)
                                      : NULL);
}

static tg_visit_action on_mode(void *context, const char *path, bool training) {
    return deliver_value(context, path, TG_MODE, (tg_static){TG_STATIC_BOOL, .boolean = training});
}

static tg_visit_action on_static(void *context, const char *path, const tg_static *value) {
    rebuilding *state = context;
    const tgi_subtree *old = tgi_part_node(state->current);
    if (!old || old->arena != state->arena)
        return deliver_value(state, path, TG_STATIC, *value);
    /* Within an arena, copies share the value: it may be a whole vocabulary. */
    tg_tree *field =
        keeps(state, path) ? tgi_static_field_of_own(state->arena, *value, state->err) : NULL;
    return deliver(state, path, (tgi_subtree *)field);
}

tg_tree *tgi_rebuild(tg_arena *arena, const tg_tree *tree, const tgi_rebuilder *rebuilder,
                     tg_error *err) {
    rebuilding state = {.arena = arena, .err = err};
    if (rebuilder)
        state.rebuilder = *rebuilder;
    const tg_visitor visitor = {.leaf = on_leaf,
                                .enter = on_enter,
                                .exit = on_exit_event,
                                .variant = on_variant,
                                .mode = on_mode,
                                .static_field = on_static,
                                .context = &state};
    return !err->code && TGI_REQUIRE(tree, err) && tgi_walk(tree, &visitor, &state.current, err)
               ? tgi_tree_of(state.root)
               : NULL;
}
