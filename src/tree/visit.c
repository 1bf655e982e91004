#include "tree/part.h"
#include "tree/tree.h"

enum { ORDINARY_PATH = 512, LONGEST_INDEX = 20 };

typedef struct walk {
    tg_visitor visitor;
    const tgi_part **current;
    char *path;
    size_t length, capacity;
    bool path_is_allocated;
    tg_allocator allocator;
    int depth;
    bool stopped;
    tg_error *err;
} walk;

static bool walk_part(walk *state, const tgi_part *part);

/* Whether the walk goes on after a callback gave `step`. */
static inline bool goes_on(walk *state, tg_visit_action step) {
    if (step != TG_STOP && !state->err->code)
        return true;
    state->stopped = true;
    return false;
}

static bool grow_path(walk *state, size_t needed) {
    char *path = tgi_realloc(&state->allocator, state->path_is_allocated ? state->path : NULL,
                             2 * needed, state->err);
    if (!path)
        return false;
    if (!state->path_is_allocated)
        memcpy(path, state->path, state->length + 1);
    state->path = path;
    state->capacity = 2 * needed;
    state->path_is_allocated = true;
    return true;
}

/* Makes the path its first `above` bytes and then `key`. */
static inline bool set_key(walk *state, size_t above, const char *key, size_t length) {
    const size_t needed = above + length + 2;
    if (needed > state->capacity && !grow_path(state, needed))
        return false;
    char *end = state->path + above;
    if (above)
        *end++ = '.';
    memcpy(end, key, length);
    end[length] = '\0';
    state->length = (size_t)(end - state->path) + length;
    return true;
}

static inline bool set_index(walk *state, size_t above, size_t index) {
    char digits[LONGEST_INDEX];
    char *start = digits + sizeof digits;
    do
        *--start = (char)('0' + index % 10);
    while (index /= 10);
    return set_key(state, above, start, (size_t)(digits + sizeof digits - start));
}

static inline bool report_leaf(walk *state, const tgi_part *part, const tg_leaf *leaf) {
    *state->current = part;
    return !state->visitor.leaf ||
           goes_on(state, state->visitor.leaf(state->visitor.context, state->path, leaf));
}

static inline bool walk_node(walk *state, const tgi_subtree *node) {
    const tgi_part part = tgi_part_of(node);
    return tgi_kind_is_leaf(node->kind) ? report_leaf(state, &part, &node->leaf)
                                        : walk_part(state, &part);
}

static bool walk_node_children(walk *state, const tgi_subtree *node) {
    const size_t above = state->length;
    if (tgi_kind_is_wrapper(node->kind))
        return !node->content || walk_node(state, node->content);
    if (tgi_kind_is_keyed(node->kind)) {
        for (const tgi_subtree *child = node->first; child; child = child->next)
            if (!set_key(state, above, child->key, child->key_length) || !walk_node(state, child))
                return false;
        return true;
    }
    for (size_t i = 0; i < node->count; i++)
        if (!set_index(state, above, i) || !walk_node(state, node->items[i]))
            return false;
    return true;
}

static void cut_path(walk *state, size_t length) {
    state->length = length;
    state->path[length] = '\0';
}

static bool walk_field(void *context, const char *name, const tgi_part *field) {
    walk *state = context;
    const size_t above = state->length;
    const bool done = set_key(state, above, name, strlen(name)) && walk_part(state, field);
    state->stopped = !done;
    cut_path(state, above);
    return done;
}

/* Says where a struct's fault lies. Errors from further down are complete already. */
static bool fail_in_struct(walk *state) {
    if (!state->stopped && state->length)
        tgi_error_prefix(state->err, "%s", state->path);
    state->stopped = true;
    return false;
}

static bool walk_struct_children(walk *state, const tgi_part *part) {
    if (part->kind == TG_RECORD)
        return tgi_part_fields(part, walk_field, state, state->err) ? !state->stopped
                                                                    : fail_in_struct(state);
    const size_t above = state->length;
    for (size_t i = 0; part->kind == TG_LIST && i < part->count; i++) {
        tgi_part item;
        if (!set_index(state, above, i))
            return false;
        if (!tgi_part_item(part, i, &item, state->err))
            return fail_in_struct(state);
        if (!walk_part(state, &item))
            return false;
    }
    return true;
}

/* Not inlined, so that its locals are not in every frame of the recursion. */
static __attribute__((noinline)) bool report_end(walk *state, const tgi_part *part) {
    const tg_visitor *visitor = &state->visitor;
    if (tgi_kind_is_leaf(part->kind)) {
        const tg_leaf leaf = tgi_part_leaf(part);
        return report_leaf(state, part, &leaf);
    }
    const tg_static value = tgi_part_value(part);
    if (part->kind == TG_MODE)
        return !visitor->mode ||
               goes_on(state, visitor->mode(visitor->context, state->path, value.boolean));
    return !visitor->static_field ||
           goes_on(state, visitor->static_field(visitor->context, state->path, &value));
}

static bool walk_part(walk *state, const tgi_part *part) {
    const tg_visitor *visitor = &state->visitor;
    const tg_kind kind = part->kind;
    *state->current = part;
    if (kind > TG_VARIANT)
        return report_end(state, part);
    if (state->depth == TG_MAX_TREE_DEPTH)
        return tg_fail(state->err, TG_ERROR_LIMIT,
                       "the tree is more than %d deep, or holds itself, at %s", TG_MAX_TREE_DEPTH,
                       state->path);
    const tgi_subtree *node = tgi_part_node(part);
    tg_visit_action step = TG_CONTINUE;
    if (kind == TG_VARIANT && node && visitor->variant) {
        step = visitor->variant(visitor->context, state->path, node->tag);
    } else if (kind != TG_VARIANT && visitor->enter) {
        const size_t count = tgi_part_count(part, state->err);
        if (state->err->code)
            return fail_in_struct(state);
        step = visitor->enter(visitor->context, state->path, kind, count);
    }
    if (!goes_on(state, step) || step == TG_SKIP)
        return !state->stopped;

    const size_t length = state->length;
    state->depth++;
    if (!(node ? walk_node_children(state, node) : walk_struct_children(state, part)))
        return false;
    state->depth--;
    cut_path(state, length);
    *state->current = part;
    return kind == TG_VARIANT || !visitor->exit ||
           goes_on(state, visitor->exit(visitor->context, state->path, kind));
}

bool tgi_walk(const tg_tree *tree, const tg_visitor *visitor, const tgi_part **current,
              tg_error *err) {
    tgi_struct_view view;
    if (err->code || !tgi_tree_open(tree, &view, err))
        return false;
    const tgi_subtree *root = tgi_part_node(&view.part);
    char path[ORDINARY_PATH];
    path[0] = '\0';
    walk state = {.visitor = *visitor,
                  .current = current,
                  .path = path,
                  .capacity = sizeof path,
                  .allocator = tg_arena_allocator(root ? root->arena : NULL),
                  .err = err};
    walk_part(&state, &view.part);
    *current = NULL;
    if (state.path_is_allocated)
        tgi_free(&state.allocator, state.path);
    return !err->code;
}

bool tg_visit(const tg_tree *tree, const tg_visitor *visitor, tg_error *err) {
    TGI_ENTER(err, false);
    const tgi_part *current = NULL;
    return TGI_REQUIRE(tree, err) && TGI_REQUIRE(visitor, err) &&
           tgi_walk(tree, visitor, &current, err);
}

typedef struct allocator_search {
    const tgi_part *current;
    tg_allocator found;
} allocator_search;

static tg_visit_action find_arena(void *context, const char *path, tg_kind kind, size_t count) {
    (void)path, (void)kind, (void)count;
    allocator_search *search = context;
    const tgi_subtree *node = tgi_part_node(search->current);
    if (node)
        search->found = tg_arena_allocator(node->arena);
    return node ? TG_STOP : TG_CONTINUE;
}

static tg_visit_action find_heap(void *context, const char *path, const tg_leaf *leaf) {
    (void)path;
    allocator_search *search = context;
    if (leaf->tensor)
        search->found = tgi_heap_allocator(leaf->tensor->heap);
    return leaf->tensor ? TG_STOP : TG_CONTINUE;
}

tg_allocator tgi_tree_allocator(const tg_tree *tree) {
    tg_error *err = NULL;
    TGI_ENTER(err, (tg_allocator){0});
    allocator_search search = {0};
    const tg_visitor visitor = {.enter = find_arena, .leaf = find_heap, .context = &search};
    tgi_walk(tree, &visitor, &search.current, err);
    return search.found;
}
