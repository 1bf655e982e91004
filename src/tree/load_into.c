/*
 * Loading values into an existing tree: match everything, then prepare everything, and only then
 * change the tree, by steps that cannot fail.
 */
#include "tensor/mirror.h"
#include "tree/convert.h"
#include "tree/outline.h"
#include "tree/static.h"

#include <tgraph/tree_ops.h>

typedef tgi_outline_entry entry;

/* What one entry of the target gets. */
typedef struct transfer {
    entry *from;       /* in the source, or NULL */
    tg_tensor *staged; /* the values for a mutable tensor */
    tg_tree *subtree;  /* for a struct's NULL tree */
} transfer;

/* A source entry is marked once it has a place. Its replacement is the tensor given out for it. */
typedef struct loading {
    tg_arena *arena;
    const tg_tree *source_tree;
    tgi_outline target, source;
    tgi_table source_paths;
    transfer *transfers;
    tg_error *err;
} loading;

static bool wants_tree(const entry *to) {
    return to->kind == TG_OPTIONAL && to->part.role == TG_ROLE_TREE;
}

static bool wants_tensor(const entry *to) {
    return to->kind == TG_OPTIONAL && to->part.role >= TG_ROLE_PARAMETER &&
           to->part.role <= TG_ROLE_ARRAY;
}

static bool fits_place(const entry *from, const entry *to) {
    if (wants_tree(to))
        return !tgi_kind_is_wrapper(from->kind);
    return to->leaf.kind || wants_tensor(to) ? tgi_kind_is_leaf(from->kind)
                                             : from->kind == to->kind;
}

/* Several entries share a path where there are optionals and variants. */
static entry *find_source(const loading *state, const entry *to) {
    const uint64_t hash = tgi_hash_string(0, to->path);
    entry *found = NULL;
    for (size_t probe = 0, i = 0; tgi_table_next(&state->source_paths, hash, &probe, &i);) {
        entry *from = &state->source.entries.items[i];
        if (!from->marked && fits_place(from, to) && !strcmp(from->path, to->path) &&
            (!found || from < found))
            found = from;
    }
    return found;
}

static size_t source_index(const loading *state, const entry *from) {
    return (size_t)(from - state->source.entries.items);
}

static bool fail_mismatch(loading *state, tg_code code, size_t index, const entry *from) {
    const char *own = tgi_outline_describe(&state->target, index, state->err);
    const char *given = tgi_outline_describe(&state->source, source_index(state, from), state->err);
    return tg_fail(state->err, code, "%s is %s, but in the source it is %s",
                   tgi_path_name(from->path), own, given);
}

static bool same_value(const entry *to, const entry *from) {
    const bool narrow = to->part.size == sizeof(float) || from->part.size == sizeof(float);
    tg_static values[] = {to->value, from->value};
    for (size_t i = 0; narrow && i < TGI_COUNT(values); i++)
        if (values[i].type == TG_STATIC_FLOAT)
            values[i].real = (float)values[i].real;
    return tgi_static_equal(&values[0], &values[1]);
}

static bool can_hold(const tg_view *to, const tg_view *from) {
    return tgi_view_same_shape(to, from) &&
           (to->dtype == from->dtype ||
            (tg_dtype_is_float(to->dtype) && tg_dtype_is_float(from->dtype)));
}

static bool match_leaf(loading *state, size_t index, entry *from) {
    const entry *to = &state->target.entries.items[index];
    const tg_tensor *given = from->leaf.tensor;
    if (!given || (to->leaf.kind && !to->leaf.tensor))
        return fail_mismatch(state, TG_ERROR_ARGUMENT, index, from);
    if (to->leaf.tensor && !can_hold(&to->leaf.tensor->info, &given->info))
        return fail_mismatch(state, TG_ERROR_SHAPE, index, from);
    transfer *tie = &state->transfers[to->first];
    if (!tie->from) {
        tie->from = from;
        return true;
    }
    const tg_tensor *earlier = tie->from->leaf.tensor;
    return (earlier->info.dtype == given->info.dtype &&
            tgi_tensor_same_bits(earlier, given, state->err)) ||
           tg_fail(state->err, TG_ERROR_ARGUMENT, "%s is tied to %s, but in the source they differ",
                   to->path, tie->from->path);
}

/* The number of source entries from `top` on that are it or lie below it. */
static size_t subtree_size(const loading *state, const entry *top) {
    const size_t length = strlen(top->path);
    const entry *end = state->source.entries.items + state->source.entries.count;
    const entry *next = top + 1;
    while (next < end && !strncmp(next->path, top->path, length) && next->path[length] == '.')
        next++;
    return (size_t)(next - top);
}

static bool match(loading *state, size_t index) {
    const entry *to = &state->target.entries.items[index];
    const bool has_value = to->kind == TG_STATIC || to->kind == TG_VARIANT;
    entry *from = has_value || to->leaf.kind || wants_tensor(to) || wants_tree(to)
                      ? find_source(state, to)
                      : NULL;
    if (!from)
        return true;
    from->marked = true;
    if (has_value)
        return same_value(to, from) || fail_mismatch(state, TG_ERROR_ARGUMENT, index, from);
    if (!wants_tree(to))
        return match_leaf(state, index, from);
    for (size_t i = subtree_size(state, from); i--;)
        from[i].marked = true;
    state->transfers[index].from = from;
    return true;
}

static bool check_complete(const loading *state) {
    for (size_t i = 0; i < state->target.entries.count; i++) {
        const entry *to = &state->target.entries.items[i];
        const bool needed =
            to->leaf.kind || ((wants_tensor(to) || wants_tree(to)) && !to->part.may_be_absent);
        if (needed && !state->transfers[to->first].from)
            return tg_fail(state->err, TG_ERROR_NOT_FOUND, "%s is missing from the source",
                           tgi_path_name(to->path));
    }
    for (size_t i = 0; i < state->source.entries.count; i++) {
        const entry *from = &state->source.entries.items[i];
        if (!from->marked && (from->leaf.kind || from->value.type == TG_STATIC_QUANT))
            return tg_fail(state->err, TG_ERROR_NOT_FOUND,
                           "%s has no place in the tree (tg_tree_without can leave it out)",
                           tgi_path_name(from->path));
    }
    return true;
}

static tg_tensor *copy_of(loading *state, const tg_tensor *tensor, tg_dtype dtype,
                          bool is_mutable) {
    tgi_heap *heap = tgi_arena_heap(state->arena);
    return tgi_arena_adopt(state->arena,
                           tgi_tensor_converted(heap, tensor, dtype, is_mutable, state->err),
                           state->err);
}

/* The same tensor for every path of a tie in the source. */
static tg_tensor *give_out(loading *state, const entry *from) {
    entry *tie = &state->source.entries.items[from->first];
    tg_tensor *tensor = tie->leaf.tensor;
    if (!tensor || tie->replacement)
        return tie->replacement;
    tie->replacement =
        tensor->is_mutable ? copy_of(state, tensor, tensor->info.dtype, true) : tensor;
    tgi_arena_keep(state->arena, tie->replacement, state->err);
    return tie->replacement;
}

static void prepare_subtree(loading *state, transfer *step) {
    for (size_t i = subtree_size(state, step->from); i--;)
        give_out(state, &step->from[i]);
    tg_tree scratch;
    step->subtree = tgi_outline_rebuild(
        &state->source, source_index(state, step->from), state->arena,
        tg_tree_find(state->source_tree, step->from->path, &scratch), state->err);
    /* The variants and optionals around it come just before it, with the same path. */
    for (const entry *inner = step->from;
         source_index(state, inner) && !strcmp(inner[-1].path, inner->path); inner--)
        step->subtree =
            inner[-1].kind == TG_VARIANT
                ? tg_variant(state->arena, inner[-1].value.string, step->subtree, state->err)
                : tg_optional(state->arena, step->subtree, state->err);
}

static void prepare_tensor(loading *state, entry *to, transfer *step) {
    const tg_tensor *own = to->leaf.tensor;
    const tg_tensor *given = step->from->leaf.tensor;
    if (own && own->is_mutable) {
        /* Reading can fail, and the source may be the very memory that is about to be written. */
        if (own != given)
            step->staged = tgi_tensor_converted(tgi_arena_heap(state->arena), given,
                                                own->info.dtype, true, state->err);
        return;
    }
    /* Leaves that were not tied must not become so. */
    const bool is_taken = state->source.entries.items[step->from->first].replacement;
    to->replacement = own && (is_taken || given->is_mutable || given->info.dtype != own->info.dtype)
                          ? copy_of(state, given, own->info.dtype, false)
                          : give_out(state, step->from);
}

static bool plan(loading *state) {
    const tg_allocator *allocator = &state->target.pool.allocator;
    for (size_t i = 0; i < state->source.entries.count; i++)
        if (!tgi_table_add(&state->source_paths, allocator,
                           tgi_hash_string(0, state->source.entries.items[i].path), i, state->err))
            return false;
    for (size_t i = 0; i < state->target.entries.count; i++)
        if (!match(state, i))
            return false;
    if (!check_complete(state))
        return false;
    for (size_t i = 0; i < state->target.entries.count; i++) {
        entry *to = &state->target.entries.items[i];
        transfer *step = &state->transfers[i];
        if (step->from && wants_tree(to))
            prepare_subtree(state, step);
        else if (step->from)
            prepare_tensor(state, to, step);
        if (state->err->code)
            return tgi_error_prefix(state->err, "%s", tgi_path_name(to->path));
    }
    return true;
}

static void commit(const entry *to, const transfer *step) {
    if (step->staged) {
        memcpy(to->leaf.tensor->data, step->staged->data, tg_tensor_bytes(step->staged));
        tgi_host_changed(to->leaf.tensor);
    }
    if (step->subtree)
        memcpy(to->part.address, &step->subtree, sizeof step->subtree);
}

bool tg_tree_load_into(tg_arena *arena, tg_tree *tree, const tg_tree *source, tg_error *err) {
    TGI_ENTER(err, false);
    if (!TGI_REQUIRE(arena, err) || !TGI_REQUIRE(tree, err) || !TGI_REQUIRE(source, err))
        return false;
    const tg_allocator allocator = tg_arena_allocator(arena);
    loading state = {.arena = arena, .source_tree = source, .err = err};
    tgi_outline_make(&state.target, tree, allocator, err);
    tgi_outline_make(&state.source, source, allocator, err);
    const size_t count = state.target.entries.count;
    state.transfers = tgi_pool_alloc(&state.target.pool, count, sizeof(transfer), err);
    const bool done =
        state.transfers && plan(&state) && tgi_outline_replace(&state.target, arena, err);
    for (size_t i = 0; state.transfers && i < count; i++) {
        if (done)
            commit(&state.target.entries.items[i], &state.transfers[i]);
        tgi_tensor_release(state.transfers[i].staged);
    }
    tgi_table_free(&state.source_paths, &allocator);
    tgi_outline_free(&state.source);
    tgi_outline_free(&state.target);
    return done || tgi_error_prefix(err, "tg_tree_load_into");
}
