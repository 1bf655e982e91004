/* New trees, made leaf by leaf. */
#include "base/heap.h"
#include "tensor/var.h"
#include "tree/tree.h"

#include <tgraph/tree_ops.h>
#include <tgraph/visit.h>

tg_tree *tg_tree_copy(tg_arena *arena, const tg_tree *tree, tg_error *err) {
    TGI_ENTER(err, NULL);
    return TGI_REQUIRE(arena, err) && TGI_REQUIRE(tree, err) ? tgi_rebuild(arena, tree, NULL, err)
                                                             : NULL;
}

static bool is_selected(void *selection, const char *path) {
    return tgi_selects(selection, path);
}

static bool is_unselected(void *selection, const char *path) {
    return !tgi_selects(selection, path);
}

static tg_tree *filter(tg_arena *arena, const tg_tree *tree, const char *pattern,
                       bool (*keeps)(void *, const char *), tg_error *err) {
    tgi_pool pool = {.allocator = tg_arena_allocator(arena)};
    tgi_selection selection = tgi_selection_new(&pool, pattern, err);
    const tgi_rebuilder rebuilder = {.keeps = keeps, .context = &selection};
    tg_tree *result = tgi_rebuild(arena, tree, &rebuilder, err);
    tgi_selection_check(&selection, "part of the tree", err);
    tgi_pool_clear(&pool);
    return err->code ? NULL : result;
}

tg_tree *tg_tree_filter(tg_arena *arena, const tg_tree *tree, const char *pattern, tg_error *err) {
    TGI_ENTER(err, NULL);
    return TGI_REQUIRE(arena, err) && TGI_REQUIRE(tree, err)
               ? filter(arena, tree, pattern, is_selected, err)
               : NULL;
}

tg_tree *tg_tree_without(tg_arena *arena, const tg_tree *tree, const char *pattern, tg_error *err) {
    TGI_ENTER(err, NULL);
    return TGI_REQUIRE(arena, err) && TGI_REQUIRE(tree, err)
               ? filter(arena, tree, pattern, is_unselected, err)
               : NULL;
}

static tg_visit_action count_leaf(void *count, const char *path, const tg_leaf *leaf) {
    (void)path, (void)leaf;
    ++*(size_t *)count;
    return TG_CONTINUE;
}

static size_t leaf_count(const tg_tree *tree, tg_error *err) {
    size_t count = 0;
    tg_visit(tree, &(tg_visitor){.leaf = count_leaf, .context = &count}, err);
    return count;
}

typedef struct flattening {
    tg_arena *arena;
    tg_flat flat;
    size_t capacity;
    tg_error *err;
} flattening;

static tg_visit_action collect_leaf(void *context, const char *path, const tg_leaf *leaf) {
    flattening *state = context;
    tg_flat *flat = &state->flat;
    flat->paths[flat->count] = tgi_pool_string(tgi_arena_pool(state->arena), path, state->err);
    flat->leaves[flat->count++] = *leaf;
    tgi_arena_keep(state->arena, leaf->tensor, state->err);
    return flat->count < state->capacity ? TG_CONTINUE : TG_STOP;
}

tg_flat tg_tree_flatten(tg_arena *arena, const tg_tree *tree, tg_error *err) {
    TGI_ENTER(err, (tg_flat){0});
    if (!TGI_REQUIRE(arena, err) || !TGI_REQUIRE(tree, err))
        return (tg_flat){0};
    flattening state = {.arena = arena, .capacity = leaf_count(tree, err), .err = err};
    state.flat.paths = tgi_pool_alloc(tgi_arena_pool(arena), state.capacity, sizeof(char *), err);
    state.flat.leaves = tgi_pool_alloc(tgi_arena_pool(arena), state.capacity, sizeof(tg_leaf), err);
    if (state.capacity)
        tg_visit(tree, &(tg_visitor){.leaf = collect_leaf, .context = &state}, err);
    return err->code ? (tg_flat){0} : state.flat;
}

static void overwrite(tg_leaf *leaf, tg_leaf given) {
    *leaf = given.kind ? given : (tg_leaf){leaf->kind, leaf->frozen, given.tensor, given.var};
}

typedef struct leaf_queue {
    const tg_leaf *next;
    size_t left;
} leaf_queue;

static void take_leaf(void *context, const char *path, tg_leaf *leaf, tg_error *err) {
    (void)path, (void)err;
    leaf_queue *queue = context;
    overwrite(leaf, queue->left ? *queue->next++ : (tg_leaf){0});
    queue->left -= queue->left > 0;
}

tg_tree *tg_tree_unflatten(tg_arena *arena, const tg_tree *like, const tg_leaf *leaves,
                           size_t count, tg_error *err) {
    TGI_ENTER(err, NULL);
    if (!TGI_REQUIRE(arena, err) || !TGI_REQUIRE(like, err) || (count && !TGI_REQUIRE(leaves, err)))
        return NULL;
    const size_t needed = leaf_count(like, err);
    if (needed != count)
        tg_fail(err, TG_ERROR_ARGUMENT, "tg_tree_unflatten: the tree has %zu leaves, not %zu",
                needed, count);
    leaf_queue queue = {leaves, count};
    return tgi_rebuild(arena, like, &(tgi_rebuilder){.leaf = take_leaf, .context = &queue}, err);
}

typedef struct mapped_leaf {
    const char *path;
    const tg_leaf *operands;
    tg_leaf result;
} mapped_leaf;

typedef struct mapping {
    const tg_tree *const *trees;
    size_t count;
    tg_leaf_mapper *mapper;
    void *context;
    tgi_pool pool;
    TGI_ARRAY(mapped_leaf) mapped;
    tgi_table table;
} mapping;

static bool hold_the_same(const tg_leaf *a, const tg_leaf *b) {
    if (a->tensor || b->tensor)
        return a->tensor == b->tensor;
    return a->var.trace == b->var.trace && a->var.outlet.node == b->var.outlet.node &&
           a->var.outlet.slot == b->var.outlet.slot;
}

static uint64_t hash_held(uint64_t seed, const tg_leaf *leaf) {
    if (leaf->tensor)
        return tgi_hash_word(seed, (uintptr_t)leaf->tensor);
    return tgi_hash_bytes(seed, &leaf->var.outlet, sizeof leaf->var.outlet);
}

/*
 * How many operands decide whether two paths are tied. One Var can lie under untied paths, as the
 * gradients of a sum do, so Vars are a tie only if all trees agree. A number is none.
 */
static size_t deciding_count(const mapping *state, const tg_leaf *operands) {
    return operands[0].tensor ? 1 : tgi_is_number(operands[0].var) ? 0 : state->count;
}

static const mapped_leaf *find_tie(const mapping *state, const char *path, const tg_leaf *operands,
                                   uint64_t hash, tg_error *err) {
    for (size_t probe = 0, i = 0; tgi_table_next(&state->table, hash, &probe, &i);) {
        const mapped_leaf *earlier = &state->mapped.items[i];
        size_t same = 0;
        while (same < state->count && hold_the_same(&operands[same], &earlier->operands[same]))
            same++;
        if (same < deciding_count(state, operands))
            continue;
        if (same < state->count)
            tg_fail(err, TG_ERROR_ARGUMENT, "tg_tree_map: %s is tied to %s, but not in tree %zu",
                    path, earlier->path, same);
        return earlier;
    }
    return NULL;
}

static tg_leaf *gather_operands(mapping *state, const char *path, const tg_leaf *first,
                                tg_error *err) {
    tg_leaf *operands = tgi_pool_alloc(&state->pool, state->count, sizeof *operands, err);
    if (!operands)
        return NULL;
    operands[0] = *first;
    for (size_t i = 1; i < state->count; i++) {
        operands[i] = tg_tree_leaf(state->trees[i], path, err);
        if (err->code) {
            tgi_error_prefix(err, "tg_tree_map: in tree %zu", i);
            return NULL;
        }
    }
    return operands;
}

static void map_leaf(void *context, const char *path, tg_leaf *leaf, tg_error *err) {
    mapping *state = context;
    const tg_leaf *operands = gather_operands(state, path, leaf, err);
    if (!operands)
        return;
    const size_t deciding = deciding_count(state, operands);
    uint64_t hash = 0;
    for (size_t i = 0; i < deciding; i++)
        hash = hash_held(hash, &operands[i]);
    const mapped_leaf *tie = deciding ? find_tie(state, path, operands, hash, err) : NULL;
    if (tie) {
        overwrite(leaf, tie->result);
        return;
    }
    mapped_leaf mapped = {.operands = operands};
    mapped.result = state->mapper(state->context, path, operands, err);
    tgi_error_prefix(err, "%s", tgi_path_name(path));
    overwrite(leaf, mapped.result);
    mapped.path = tgi_pool_string(&state->pool, path, err);
    if (deciding && TGI_PUSH(&state->pool.allocator, &state->mapped, mapped, err))
        tgi_table_add(&state->table, &state->pool.allocator, hash, state->mapped.count - 1, err);
}

tg_tree *tg_tree_map(tg_arena *arena, const tg_tree *const *trees, size_t count,
                     tg_leaf_mapper *mapper, void *context, tg_error *err) {
    TGI_ENTER(err, NULL);
    if (!TGI_REQUIRE(arena, err) || !TGI_REQUIRE(trees, err))
        return NULL;
    if (!mapper || !count) {
        tg_fail(err, TG_ERROR_ARGUMENT, "tg_tree_map: it needs a mapper and at least one tree");
        return NULL;
    }
    for (size_t i = 0; i < count; i++)
        if (!TGI_REQUIRE(trees[i], err))
            return NULL;
    const tg_allocator allocator = tg_arena_allocator(arena);
    mapping state = {trees, count, mapper, context, .pool.allocator = allocator};
    const tgi_rebuilder rebuilder = {.leaf = map_leaf, .context = &state};
    tg_tree *result = tgi_rebuild(arena, trees[0], &rebuilder, err);
    tgi_table_free(&state.table, &allocator);
    tgi_free(&allocator, state.mapped.items);
    tgi_pool_clear(&state.pool);
    return result;
}
