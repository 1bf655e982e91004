/* Making and editing owned trees. */
#include "tree/part.h"
#include "tree/tree.h"

static tg_tree *container(tg_arena *arena, tg_kind kind, const char *function, tg_error *err) {
    TGI_ENTER(err, NULL);
    return tgi_require(arena, function, "arena", err)
               ? tgi_tree_of(tgi_subtree_new(arena, kind, err))
               : NULL;
}

tg_tree *tg_record(tg_arena *arena, tg_error *err) {
    return container(arena, TG_RECORD, __func__, err);
}

tg_tree *tg_sorted_map(tg_arena *arena, tg_error *err) {
    return container(arena, TG_MAP, __func__, err);
}

tg_tree *tg_list(tg_arena *arena, tg_error *err) {
    return container(arena, TG_LIST, __func__, err);
}

/* `value` itself if it can become a child of `parent`, or else a copy. */
static tgi_subtree *child_for(const tgi_subtree *parent, const tg_tree *value, tg_error *err) {
    tgi_struct_view view;
    if (!parent || !tgi_tree_open(value, &view, err))
        return NULL;
    const tgi_subtree *root = parent;
    while (root->parent)
        root = root->parent;
    tgi_subtree *node = tgi_part_node(&view.part);
    if (node && !node->parent && node->arena == parent->arena && node != root)
        return node;
    return (tgi_subtree *)tgi_rebuild(parent->arena, value, NULL, err);
}

static bool check_depth(const tgi_subtree *parent, size_t added, tg_error *err) {
    size_t depth = added;
    for (; parent; parent = parent->parent)
        depth++;
    return depth <= TG_MAX_TREE_DEPTH ||
           tg_fail(err, TG_ERROR_LIMIT, "the tree would be more than %d deep", TG_MAX_TREE_DEPTH);
}

static bool append(tgi_subtree *list, const tg_tree *item, tg_error *err) {
    tgi_subtree *child = child_for(list, item, err);
    return child && tgi_subtree_append(list, child, err);
}

tg_tree *tg_tuple(tg_arena *arena, tg_tree *const *items, size_t count, tg_error *err) {
    TGI_ENTER(err, NULL);
    if (!TGI_REQUIRE(arena, err) || (count && !TGI_REQUIRE(items, err)))
        return NULL;
    tgi_subtree *tuple = tgi_subtree_new(arena, TG_TUPLE, err);
    for (size_t i = 0; i < count; i++)
        if (!TGI_REQUIRE(items[i], err) || !append(tuple, items[i], err))
            return NULL;
    return tgi_tree_of(tuple);
}

static tg_tree *wrap(tgi_subtree *wrapper, const tg_tree *value, tg_error *err) {
    tgi_subtree *child = child_for(wrapper, value, err);
    if (!child)
        return NULL;
    tgi_subtree_wrap(wrapper, child);
    return tgi_tree_of(wrapper);
}

tg_tree *tg_optional(tg_arena *arena, tg_tree *value, tg_error *err) {
    TGI_ENTER(err, NULL);
    if (!TGI_REQUIRE(arena, err))
        return NULL;
    tgi_subtree *optional = tgi_subtree_new(arena, TG_OPTIONAL, err);
    return value ? wrap(optional, value, err) : tgi_tree_of(optional);
}

tg_tree *tg_variant(tg_arena *arena, const char *tag, tg_tree *value, tg_error *err) {
    TGI_ENTER(err, NULL);
    return TGI_REQUIRE(arena, err) && TGI_REQUIRE(tag, err) && TGI_REQUIRE(value, err)
               ? wrap(tgi_subtree_of_tag(arena, tag, err), value, err)
               : NULL;
}

tg_tree *tg_mode(tg_arena *arena, bool training, tg_error *err) {
    TGI_ENTER(err, NULL);
    const tg_static value = {TG_STATIC_BOOL, .boolean = training};
    return TGI_REQUIRE(arena, err) ? tgi_tree_of(tgi_subtree_of_value(arena, TG_MODE, value, err))
                                   : NULL;
}

tg_tree *tg_static_field(tg_arena *arena, tg_static value, tg_error *err) {
    TGI_ENTER(err, NULL);
    return TGI_REQUIRE(arena, err) ? tgi_tree_of(tgi_subtree_of_value(arena, TG_STATIC, value, err))
                                   : NULL;
}

static tg_tree *tensor_leaf(tg_arena *arena, tg_kind kind, tg_tensor *tensor, const char *function,
                            tg_error *err) {
    TGI_ENTER(err, NULL);
    const tg_leaf leaf = {.kind = kind, .tensor = tensor};
    return tgi_require(arena, function, "arena", err) &&
                   tgi_require(tensor, function, "tensor", err)
               ? tgi_tree_of(tgi_subtree_of_leaf(arena, &leaf, err))
               : NULL;
}

tg_tree *tg_array(tg_arena *arena, tg_tensor *tensor, tg_error *err) {
    return tensor_leaf(arena, TG_ARRAY, tensor, __func__, err);
}

tg_tree *tg_parameter(tg_arena *arena, tg_tensor *tensor, tg_error *err) {
    return tensor_leaf(arena, TG_PARAMETER, tensor, __func__, err);
}

tg_tree *tg_buffer(tg_arena *arena, tg_tensor *tensor, tg_error *err) {
    return tensor_leaf(arena, TG_BUFFER, tensor, __func__, err);
}

tg_tree *tg_leaf_node(tg_arena *arena, tg_leaf leaf, tg_error *err) {
    TGI_ENTER(err, NULL);
    return TGI_REQUIRE(arena, err) ? tgi_tree_of(tgi_subtree_of_leaf(arena, &leaf, err)) : NULL;
}

/* The deepest place on a path that exists. */
typedef struct site {
    tgi_subtree *parent;
    tgi_key key;
    tgi_subtree *child; /* what `parent` has under `key`, or NULL */
    const char *rest;   /* the path below `key` */
} site;

static bool refuse_struct(tg_error *err) {
    return tg_fail(err, TG_ERROR_ARGUMENT,
                   "the structure of a C struct is fixed: set the member, or edit a tg_tree_copy");
}

static bool find_site(const tg_tree *tree, const char *path, site *found, tg_error *err) {
    tgi_struct_view view;
    if (!*path)
        return tg_fail(err, TG_ERROR_ARGUMENT, "the path must name something inside the tree");
    if (!tgi_path_check(path, err) || !tgi_tree_open(tree, &view, err))
        return false;
    tgi_part part = view.part;
    tgi_part_unwrap(&part);
    bool descends = false;
    do {
        found->parent = tgi_part_node(&part);
        found->key = tgi_path_next(&path);
        found->rest = path;
        size_t ordinal = 0;
        const bool exists = tgi_part_enter(&part, found->key, &ordinal, err);
        found->child = exists ? tgi_part_node(&part) : NULL;
        descends = exists && *path && tgi_part_unwrap(&part);
    } while (descends);
    return !err->code && (found->parent || refuse_struct(err));
}

static bool check_room(const site *at, tg_error *err) {
    const tg_kind kind = at->parent->kind;
    size_t index = 0;
    if (at->child || tgi_kind_is_keyed(kind) ||
        (kind == TG_LIST && tgi_key_index(at->key, &index) && index == at->parent->count))
        return true;
    if (tgi_kind_is_indexed(kind))
        return tg_fail(err, TG_ERROR_ARGUMENT, "a %s of %zu has no place for item %.*s",
                       tgi_kind_name(kind), at->parent->count, (int)at->key.length, at->key.text);
    return tg_fail(err, TG_ERROR_ARGUMENT, "the %s above %.*s cannot have children",
                   tgi_kind_name(kind), (int)at->key.length, at->key.text);
}

static size_t segment_count(const char *path) {
    size_t count = 0;
    for (; *path; count++)
        tgi_path_next(&path);
    return count;
}

/* Puts `child` below new records, one for each key of `path`. Returns the outermost. */
static tgi_subtree *nest(tgi_subtree *child, const char *path, tg_error *err) {
    for (const char *end = path + strlen(path); child && end > path;) {
        const char *start = end;
        while (start > path && start[-1] != '.')
            start--;
        tgi_subtree *record = tgi_subtree_new(child->arena, TG_RECORD, err);
        const tgi_key key = {start, (size_t)(end - start)};
        child = record && tgi_subtree_put(record, key, child, err) ? record : NULL;
        end = start > path ? start - 1 : path;
    }
    return child;
}

static bool set(const tg_tree *tree, const char *path, const tg_tree *value, tg_error *err) {
    site at = {0};
    if (!find_site(tree, path, &at, err) || !check_room(&at, err) ||
        !check_depth(at.parent, segment_count(at.rest), err))
        return false;
    if (!*at.rest && tgi_tree_of(at.child) == value)
        return true;
    tgi_subtree *child = child_for(at.parent, value, err);
    tgi_subtree *top = nest(child, at.rest, err);
    if (top && at.child)
        tgi_subtree_replace(at.child, top);
    else if (top && at.parent->kind == TG_LIST)
        tgi_subtree_append(at.parent, top, err);
    else if (top)
        tgi_subtree_put(at.parent, at.key, top, err);
    if (err->code && child && child->parent)
        tgi_subtree_remove(child);
    return !err->code;
}

bool tg_tree_set(tg_tree *tree, const char *path, tg_tree *value, tg_error *err) {
    TGI_ENTER(err, false);
    path = path ? path : "";
    return TGI_REQUIRE(tree, err) && TGI_REQUIRE(value, err) &&
           (set(tree, path, value, err) || tgi_error_prefix(err, "setting \"%.300s\"", path));
}

bool tg_tree_append(tg_tree *list, tg_tree *item, tg_error *err) {
    TGI_ENTER(err, false);
    tgi_struct_view view;
    if (!TGI_REQUIRE(list, err) || !TGI_REQUIRE(item, err) || !tgi_tree_open(list, &view, err))
        return false;
    tgi_part_unwrap(&view.part);
    tgi_subtree *node = tgi_part_node(&view.part);
    if (!node)
        return refuse_struct(err);
    if (node->kind != TG_LIST)
        return tg_fail(err, TG_ERROR_ARGUMENT, "tg_tree_append: the %s is not a list",
                       tgi_kind_name(node->kind));
    return check_depth(node, 0, err) && append(node, item, err);
}

bool tg_tree_remove(tg_tree *tree, const char *path, tg_error *err) {
    TGI_ENTER(err, false);
    path = path ? path : "";
    site at = {0};
    if (!TGI_REQUIRE(tree, err))
        return false;
    if (!find_site(tree, path, &at, err))
        return tgi_error_prefix(err, "removing \"%.300s\"", path);
    if (!at.child || *at.rest)
        return tgi_fail_missing(tree, path, err);
    if (at.parent->kind == TG_TUPLE)
        return tg_fail(err, TG_ERROR_ARGUMENT, "removing \"%s\": a tuple's length is fixed", path);
    tgi_subtree_remove(at.child);
    return true;
}
