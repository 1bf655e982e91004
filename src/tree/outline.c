#include "tree/outline.h"

#include "tree/static.h"

typedef struct outlining {
    tgi_outline *outline;
    const tgi_part *current;
    tgi_ties ties;
    TGI_ARRAY(size_t) firsts; /* the first entry of each tensor */
    tg_error *err;
} outlining;

static tg_visit_action add(outlining *state, const char *path, tgi_outline_entry entry) {
    tgi_outline *outline = state->outline;
    const tg_allocator *allocator = &outline->pool.allocator;
    entry.path = tgi_pool_string(&outline->pool, path, state->err);
    entry.part = *state->current;
    entry.kind = entry.part.kind;
    entry.first = outline->entries.count;
    size_t number = 0;
    if (entry.leaf.tensor && tgi_ties_find(&state->ties, entry.leaf.tensor, &number))
        entry.first = state->firsts.items[number];
    else if (entry.leaf.tensor && TGI_PUSH(allocator, &state->firsts, entry.first, state->err))
        tgi_ties_add(&state->ties, allocator, entry.leaf.tensor, state->err);
    return TGI_PUSH(allocator, &outline->entries, entry, state->err) ? TG_CONTINUE : TG_STOP;
}

static tg_visit_action add_leaf(void *context, const char *path, const tg_leaf *leaf) {
    return add(context, path, (tgi_outline_entry){.leaf = *leaf});
}

static tg_visit_action add_container(void *context, const char *path, tg_kind kind, size_t count) {
    (void)kind, (void)count;
    return add(context, path, (tgi_outline_entry){0});
}

static tg_visit_action add_static(void *context, const char *path, const tg_static *value) {
    return add(context, path, (tgi_outline_entry){.value = *value});
}

static tg_visit_action add_variant(void *context, const char *path, const char *tag) {
    return add_static(context, path, &(tg_static){TG_STATIC_STRING, .string = tag});
}

static tg_visit_action add_mode(void *context, const char *path, bool training) {
    return add_static(context, path, &(tg_static){TG_STATIC_BOOL, .boolean = training});
}

bool tgi_outline_make(tgi_outline *outline, const tg_tree *tree, tg_allocator allocator,
                      tg_error *err) {
    *outline = (tgi_outline){.pool.allocator = allocator};
    outlining state = {.outline = outline, .err = err};
    const tg_visitor visitor = {.leaf = add_leaf,
                                .enter = add_container,
                                .variant = add_variant,
                                .mode = add_mode,
                                .static_field = add_static,
                                .context = &state};
    const bool done = tgi_walk(tree, &visitor, &state.current, err);
    tgi_ties_free(&state.ties, &allocator);
    tgi_free(&allocator, state.firsts.items);
    if (!done)
        outline->entries.count = 0;
    return done;
}

void tgi_outline_free(tgi_outline *outline) {
    tgi_free(&outline->pool.allocator, outline->entries.items);
    tgi_pool_clear(&outline->pool);
}

static void write_entry(tgi_writer *writer, const tgi_outline *outline, size_t index) {
    const tgi_outline_entry *entry = &outline->entries.items[index];
    if (entry->kind == TG_STATIC) {
        tgi_write(writer, entry->value.type == TG_STATIC_FLOAT ? "static float " : "static ");
        tgi_static_write(writer, &entry->value);
        return;
    }
    const bool absent = entry->kind == TG_OPTIONAL && !tgi_part_count(&entry->part, NULL);
    tgi_write(writer, "%s%s",
              entry->leaf.frozen ? "frozen "
              : absent           ? "absent "
                                 : "",
              tgi_kind_name(entry->kind));
    if (entry->kind == TG_MODE)
        tgi_write(writer, entry->value.boolean ? " train" : " eval");
    else if (entry->kind == TG_VARIANT)
        tgi_write(writer, " \"%s\"", entry->value.string);
    else if (entry->leaf.tensor)
        tgi_write(writer, " %s", tgi_view_name(&entry->leaf.tensor->info).text);
    else if (entry->leaf.kind)
        tgi_write(writer, " Var");
    if (entry->first != index)
        tgi_write(writer, " tied to %s", tgi_outline_tie(outline, index)->path);
}

const char *tgi_outline_describe(tgi_outline *outline, size_t index, tg_error *err) {
    tgi_writer writer = tgi_writer_on(NULL, 0);
    write_entry(&writer, outline, index);
    char *text = tgi_pool_alloc(&outline->pool, writer.length + 1, 1, err);
    if (!text)
        return "?";
    writer = tgi_writer_on(text, writer.length + 1);
    write_entry(&writer, outline, index);
    return text;
}

typedef struct leaf_cursor {
    const tgi_outline *outline;
    size_t next;
} leaf_cursor;

static void take_replacement(void *context, const char *path, tg_leaf *leaf, tg_error *err) {
    leaf_cursor *cursor = context;
    const tgi_outline *outline = cursor->outline;
    while (cursor->next < outline->entries.count && !outline->entries.items[cursor->next].leaf.kind)
        cursor->next++;
    if (cursor->next == outline->entries.count) {
        tg_fail(err, TG_ERROR_ARGUMENT, "%s appeared while the tree was being read", path);
        return;
    }
    tg_tensor *replacement = tgi_outline_tie(outline, cursor->next++)->replacement;
    leaf->tensor = replacement ? replacement : leaf->tensor;
}

tg_tree *tgi_outline_rebuild(const tgi_outline *outline, size_t start, tg_arena *arena,
                             const tg_tree *tree, tg_error *err) {
    leaf_cursor cursor = {outline, start};
    const tgi_rebuilder rebuilder = {.leaf = take_replacement, .context = &cursor};
    return tgi_rebuild(arena, tree, &rebuilder, err);
}

bool tgi_outline_replace(const tgi_outline *outline, const tg_arena *arena, tg_error *err) {
    for (size_t i = 0; i < outline->entries.count; i++) {
        const tgi_subtree *node = tgi_part_node(&outline->entries.items[i].part);
        if (node && node->arena != arena)
            tgi_arena_keep(node->arena, tgi_outline_tie(outline, i)->replacement, err);
    }
    if (err->code)
        return false;
    for (size_t i = 0; i < outline->entries.count; i++) {
        const tgi_part *part = &outline->entries.items[i].part;
        tg_tensor *replacement = tgi_outline_tie(outline, i)->replacement;
        if (replacement && part->role)
            memcpy(part->address, &replacement, sizeof replacement);
        else if (replacement)
            tgi_part_node(part)->leaf.tensor = replacement;
    }
    return true;
}
