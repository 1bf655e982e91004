#include "tree/node.h"

#include "base/table.h"
#include "tensor/format.h"
#include "tree/static.h"
#include "tree/tree.h"

_Static_assert(sizeof(tgi_subtree) >= sizeof(tg_tree), "a node can be read as a tg_tree");

tgi_subtree *tgi_subtree_new(tg_arena *arena, tg_kind kind, tg_error *err) {
    tgi_subtree *node = tgi_pool_alloc(tgi_arena_pool(arena), 1, sizeof *node, err);
    if (node) {
        node->self = node;
        node->kind = kind;
        node->arena = arena;
    }
    return node;
}

bool tgi_arena_keep(tg_arena *arena, const tg_tensor *tensor, tg_error *err) {
    return !tensor || tgi_arena_adopt(arena, tgi_tensor_retain(tensor), err);
}

static bool check_leaf(const tg_leaf *leaf, tg_error *err) {
    if (!tgi_kind_is_leaf(leaf->kind))
        return tg_fail(err, TG_ERROR_ARGUMENT, "a leaf is an array, a parameter or a buffer");
    return leaf->tensor || !tg_is_none(leaf->var) ||
           tg_fail(err, TG_ERROR_ARGUMENT, "a leaf needs a tensor or a Var");
}

tgi_subtree *tgi_subtree_of_leaf(tg_arena *arena, const tg_leaf *leaf, tg_error *err) {
    tgi_subtree *node = check_leaf(leaf, err) && tgi_arena_keep(arena, leaf->tensor, err)
                            ? tgi_subtree_new(arena, leaf->kind, err)
                            : NULL;
    if (node) {
        node->leaf = *leaf;
        node->leaf.frozen = leaf->frozen && leaf->kind == TG_PARAMETER;
    }
    return node;
}

static tgi_subtree *holding(tg_arena *arena, tg_kind kind, const tg_static *value, tg_error *err) {
    tgi_subtree *node = tgi_subtree_new(arena, kind, err);
    if (node)
        node->value = *value;
    return node;
}

tgi_subtree *tgi_subtree_of_value(tg_arena *arena, tg_kind kind, tg_static value, tg_error *err) {
    tgi_static_keep(tgi_arena_pool(arena), &value, err);
    return holding(arena, kind, &value, err);
}

tg_tree *tgi_static_field_of_own(tg_arena *arena, tg_static value, tg_error *err) {
    return tgi_tree_of(holding(arena, TG_STATIC, &value, err));
}

tgi_subtree *tgi_subtree_of_tag(tg_arena *arena, const char *tag, tg_error *err) {
    tag = tgi_pool_string(tgi_arena_pool(arena), tag, err);
    tgi_subtree *node = tgi_subtree_new(arena, TG_VARIANT, err);
    if (node)
        node->tag = tag;
    return node;
}

static tgi_key key_of(const tgi_subtree *node) {
    return (tgi_key){node->key, node->key_length};
}

static int compare(tgi_key key, const tgi_subtree *node) {
    const size_t shared = key.length < node->key_length ? key.length : node->key_length;
    const int order = memcmp(key.text, node->key, shared);
    return order ? order : (key.length > shared) - (node->key_length > shared);
}

/* From the key's address, which a replacement inherits and no file can choose. */
static uint64_t priority(const tgi_subtree *node) {
    return tgi_hash_word(0, (uintptr_t)node->key);
}

/* The link that holds `key`, or the empty one where it would be. */
static tgi_subtree **treap_link(tgi_subtree *parent, tgi_key key) {
    tgi_subtree **link = &parent->treap;
    for (int order = 0; *link && (order = compare(key, *link)) != 0;)
        link = &(*link)->branches[order > 0];
    return link;
}

tgi_subtree *tgi_subtree_find(const tgi_subtree *parent, tgi_key key) {
    return *treap_link((tgi_subtree *)parent, key);
}

/* Returns the child with the next larger key, or NULL. */
static tgi_subtree *treap_insert(tgi_subtree *parent, tgi_subtree *child) {
    const uint64_t own_priority = priority(child);
    tgi_subtree *successor = NULL;
    tgi_subtree **link = &parent->treap;
    while (*link && priority(*link) > own_priority) {
        const bool after = compare(key_of(child), *link) > 0;
        successor = after ? successor : *link;
        link = &(*link)->branches[after];
    }
    tgi_subtree **ends[2] = {&child->branches[0], &child->branches[1]};
    for (tgi_subtree *rest = *link; rest;) {
        const bool larger = compare(key_of(child), rest) < 0;
        successor = larger ? rest : successor;
        *ends[larger] = rest;
        ends[larger] = &rest->branches[!larger];
        rest = *ends[larger];
    }
    *ends[0] = *ends[1] = NULL;
    *link = child;
    return successor;
}

static void treap_remove(tgi_subtree *child) {
    tgi_subtree **link = treap_link(child->parent, key_of(child));
    tgi_subtree *halves[2] = {child->branches[0], child->branches[1]};
    while (halves[0] && halves[1]) {
        const bool side = priority(halves[1]) > priority(halves[0]);
        *link = halves[side];
        link = &halves[side]->branches[!side];
        halves[side] = *link;
    }
    *link = halves[0] ? halves[0] : halves[1];
}

/* Either may be NULL, for an end of the chain. */
static void chain(tgi_subtree *parent, tgi_subtree *before, tgi_subtree *after) {
    *(before ? &before->next : &parent->first) = after;
    *(after ? &after->previous : &parent->last) = before;
}

static tgi_subtree *child_named(const tgi_subtree *parent, const char *name) {
    return tgi_subtree_find(parent, (tgi_key){name, strlen(name)});
}

const tg_quant *tgi_subtree_quant(const tgi_subtree *node) {
    const tgi_subtree *field =
        node && tgi_kind_is_keyed(node->kind) ? child_named(node, "quant") : NULL;
    return field && field->kind == TG_STATIC && field->value.type == TG_STATIC_QUANT
               ? &field->value.quant
               : NULL;
}

/* However a quantized layer is put together, its parts end up as buffers. */
static void protect_quantized(tgi_subtree *parent) {
    if (!tgi_subtree_quant(parent))
        return;
    for (size_t i = 0; i < TGI_MAX_PARTS; i++) {
        tgi_subtree *part = child_named(parent, tgi_part_names[i]);
        while (part && tgi_kind_is_wrapper(part->kind))
            part = part->content;
        if (part && part->kind == TG_PARAMETER) {
            part->kind = part->leaf.kind = TG_BUFFER;
            part->leaf.frozen = false;
        }
    }
}

static void orphan(tgi_subtree *node) {
    node->parent = node->previous = node->next = NULL;
    node->key = NULL;
}

bool tgi_subtree_put(tgi_subtree *parent, tgi_key key, tgi_subtree *child, tg_error *err) {
    if (tgi_subtree_find(parent, key))
        return tg_fail(err, TG_ERROR_ARGUMENT, "there are two fields called %.*s", (int)key.length,
                       key.text);
    char *text = tgi_pool_alloc(tgi_arena_pool(parent->arena), key.length + 1, 1, err);
    if (!text)
        return false;
    child->key = memcpy(text, key.text, key.length);
    child->key_length = key.length;
    child->parent = parent;
    tgi_subtree *successor = treap_insert(parent, child);
    tgi_subtree *after = parent->kind == TG_MAP ? successor : NULL;
    chain(parent, after ? after->previous : parent->last, child);
    chain(parent, child, after);
    parent->count++;
    protect_quantized(parent);
    return true;
}

bool tgi_subtree_append(tgi_subtree *list, tgi_subtree *child, tg_error *err) {
    if (list->count == list->capacity) {
        const size_t capacity = list->capacity ? 2 * list->capacity : 4;
        tgi_subtree **items =
            tgi_pool_alloc(tgi_arena_pool(list->arena), capacity, sizeof *items, err);
        if (!items)
            return false;
        for (size_t i = 0; i < list->count; i++)
            items[i] = list->items[i];
        list->items = items;
        list->capacity = capacity;
    }
    child->parent = list;
    child->index = list->count;
    list->items[list->count++] = child;
    return true;
}

void tgi_subtree_wrap(tgi_subtree *wrapper, tgi_subtree *child) {
    wrapper->content = child;
    wrapper->count = 1;
    child->parent = wrapper;
}

void tgi_subtree_replace(tgi_subtree *old, tgi_subtree *child) {
    tgi_subtree *parent = child->parent = old->parent;
    if (old->key) {
        child->key = old->key;
        child->key_length = old->key_length;
        memcpy(child->branches, old->branches, sizeof child->branches);
        *treap_link(parent, key_of(old)) = child;
        chain(parent, old->previous, child);
        chain(parent, child, old->next);
        protect_quantized(parent);
    } else {
        child->index = old->index;
        parent->items[old->index] = child;
    }
    orphan(old);
}

void tgi_subtree_remove(tgi_subtree *child) {
    tgi_subtree *parent = child->parent;
    parent->count--;
    if (child->key) {
        treap_remove(child);
        chain(parent, child->previous, child->next);
    } else {
        for (size_t i = child->index; i < parent->count; i++) {
            parent->items[i] = parent->items[i + 1];
            parent->items[i]->index = i;
        }
    }
    orphan(child);
}
