#include "io/structure.h"

#include "io/names.h"
#include "io/static_json.h"
#include "tree/tree.h"

#include <tgraph/visit.h>

typedef struct node_type {
    char name[10];
    tg_kind kind;
    int detail; /* a static field's type, or whether a parameter is frozen */
} node_type;

/* These names are part of the file format. */
static const node_type node_types[] = {
    {"record", TG_RECORD},
    {"map", TG_MAP},
    {"list", TG_LIST},
    {"tuple", TG_TUPLE},
    {"optional", TG_OPTIONAL},
    {"variant", TG_VARIANT},
    {"mode", TG_MODE},
    {"array", TG_ARRAY},
    {"parameter", TG_PARAMETER},
    {"frozen", TG_PARAMETER, true},
    {"buffer", TG_BUFFER},
    {"bool", TG_STATIC, TG_STATIC_BOOL},
    {"int", TG_STATIC, TG_STATIC_INT},
    {"float", TG_STATIC, TG_STATIC_FLOAT},
    {"string", TG_STATIC, TG_STATIC_STRING},
    {"quant", TG_STATIC, TG_STATIC_QUANT},
    {"ints", TG_STATIC, TG_STATIC_INTS},
    {"floats", TG_STATIC, TG_STATIC_FLOATS},
    {"strings", TG_STATIC, TG_STATIC_STRINGS},
};

typedef struct writer {
    tgi_json_text *text;
    tgi_catalog *catalog;
    tgi_ties ties; /* numbered as the catalog's entries are */
    bool started;
    tg_error *err;
} writer;

static void write_string(writer *w, const char *string) {
    tgi_json_append_string(w->text, string, strlen(string), w->err);
}

static void open_node(writer *w, const char *path, tg_kind kind, int detail) {
    const node_type *type = node_types;
    while (type->kind != kind || type->detail != detail)
        type++;
    tgi_json_append(w->text, w->err, w->started ? ",[" : "[[");
    w->started = true;
    write_string(w, path);
    tgi_json_append(w->text, w->err, ",\"%s\"", type->name);
}

static void add_string(writer *w, const char *string) {
    tgi_json_append(w->text, w->err, ",");
    write_string(w, string);
}

static tg_visit_action close_node(writer *w, const char *path) {
    if (!tgi_json_append(w->text, w->err, "]"))
        tgi_error_prefix(w->err, "%.300s", tgi_path_name(path));
    return TG_CONTINUE;
}

static tg_visit_action write_container(void *context, const char *path, tg_kind kind,
                                       size_t count) {
    writer *w = context;
    open_node(w, path, kind, 0);
    tgi_json_append(w->text, w->err, ",%zu", count);
    return close_node(w, path);
}

static tg_visit_action write_variant(void *context, const char *path, const char *tag) {
    open_node(context, path, TG_VARIANT, 0);
    add_string(context, tag);
    return close_node(context, path);
}

static tg_visit_action write_mode(void *context, const char *path, bool training) {
    writer *w = context;
    open_node(w, path, TG_MODE, 0);
    tgi_json_append(w->text, w->err, training ? ",true" : ",false");
    return close_node(w, path);
}

static tg_visit_action write_static(void *context, const char *path, const tg_static *value) {
    writer *w = context;
    open_node(w, path, TG_STATIC, (int)value->type);
    tgi_json_append(w->text, w->err, ",");
    tgi_static_to_json(value, w->text, w->err);
    return close_node(w, path);
}

/* The name under which `tensor` is stored: that of its first path. */
static const char *name_tensor(writer *w, const char *path, tg_tensor *tensor) {
    tgi_catalog *catalog = w->catalog;
    size_t number = 0;
    if (tgi_ties_find(&w->ties, tensor, &number))
        return catalog->entries.items[number].name;
    /* The format reserves this one name. No path ends in a dot. */
    const char *name = strcmp(path, TGI_METADATA_KEY) ? path : TGI_METADATA_KEY ".";
    const tgi_entry entry = {tgi_pool_string(&catalog->pool, name, w->err), .tensor = tensor};
    if (TGI_PUSH(&catalog->pool.allocator, &catalog->entries, entry, w->err))
        tgi_ties_add(&w->ties, &catalog->pool.allocator, tensor, w->err);
    return name;
}

static tg_visit_action write_leaf(void *context, const char *path, const tg_leaf *leaf) {
    writer *w = context;
    if (!leaf->tensor)
        tg_fail(w->err, TG_ERROR_ARGUMENT, "it holds a Var, and only tensors can be saved");
    const char *name = name_tensor(w, path, leaf->tensor);
    open_node(w, path, leaf->kind, leaf->frozen);
    if (strcmp(name, path) != 0)
        add_string(w, name);
    return close_node(w, path);
}

bool tgi_structure_write(const tg_tree *tree, tgi_json_text *text, tgi_catalog *catalog,
                         tg_error *err) {
    writer w = {.text = text, .catalog = catalog, .err = err};
    const tg_visitor visitor = {.leaf = write_leaf,
                                .enter = write_container,
                                .variant = write_variant,
                                .mode = write_mode,
                                .static_field = write_static,
                                .context = &w};
    tg_visit(tree, &visitor, err);
    tgi_ties_free(&w.ties, &catalog->pool.allocator);
    return tgi_json_append(text, err, "]");
}

typedef struct reader {
    tgi_catalog *catalog;
    tgi_table names;
    bool *used; /* by entry */
    const tgi_json *nodes;
    size_t next;
    tg_error *err;
} reader;

/* One node of the list: `[path, type, value]`. */
typedef struct node {
    const char *path;
    const node_type *type;
    const tgi_json *value;
} node;

static tg_tree *broken(reader *r, const char *path, const char *problem) {
    tg_fail(r->err, TG_ERROR_FORMAT, "the saved structure is broken at %.300s: %s",
            tgi_path_name(path), problem);
    return NULL;
}

static tg_tree *read_node(reader *r, const char *parent, int depth, const char **key);

static void read_fields(reader *r, tg_tree *tree, const node *at, int64_t count, int depth) {
    for (int64_t i = 0; i < count && !r->err->code; i++) {
        const char *key = "";
        tg_tree *child = read_node(r, at->path, depth + 1, &key);
        if (!*key)
            broken(r, at->path, "a field has no name");
        if (tg_tree_set(tree, key, child, r->err) && tg_tree_count(tree, NULL) != (size_t)i + 1)
            broken(r, at->path, "two fields have one name");
    }
}

static tg_tree *read_items(reader *r, const node *at, int64_t count, int depth) {
    tg_arena *arena = r->catalog->arena;
    const tg_allocator *allocator = &r->catalog->pool.allocator;
    TGI_ARRAY(tg_tree *) items = {0};
    for (int64_t i = 0; i < count && !r->err->code; i++) {
        tg_tree *item = read_node(r, at->path, depth + 1, NULL);
        TGI_PUSH(allocator, &items, item, r->err);
    }
    const bool is_list = at->type->kind == TG_LIST;
    tg_tree *tree =
        is_list ? tg_list(arena, r->err) : tg_tuple(arena, items.items, items.count, r->err);
    for (size_t i = 0; is_list && i < items.count; i++)
        tg_tree_append(tree, items.items[i], r->err);
    tgi_free(allocator, items.items);
    return tree;
}

static tg_tree *read_container(reader *r, const node *at, int depth) {
    tg_arena *arena = r->catalog->arena;
    const tg_kind kind = at->type->kind;
    const int64_t count = tgi_json_integer(at->value);
    if (depth == TG_MAX_TREE_DEPTH)
        return broken(r, at->path, "it nests too deeply");
    if (kind == TG_VARIANT) {
        const char *tag = tgi_json_string(at->value);
        return tag ? tg_variant(arena, tag, read_node(r, at->path, depth + 1, NULL), r->err)
                   : broken(r, at->path, "a variant has no tag");
    }
    if (tgi_json_type_of(at->value) != TGI_JSON_INTEGER || count < 0 ||
        (kind == TG_OPTIONAL && count > 1))
        return broken(r, at->path, "its number of children is wrong");
    if (kind == TG_OPTIONAL)
        return tg_optional(arena, count ? read_node(r, at->path, depth + 1, NULL) : NULL, r->err);
    if (kind == TG_LIST || kind == TG_TUPLE)
        return read_items(r, at, count, depth);
    tg_tree *tree = (kind == TG_MAP ? tg_sorted_map : tg_record)(arena, r->err);
    read_fields(r, tree, at, count, depth);
    return tree;
}

static tg_tree *read_value(reader *r, const node *at) {
    const bool is_mode = at->type->kind == TG_MODE;
    tg_static value = {is_mode ? TG_STATIC_BOOL : (tg_static_type)at->type->detail};
    if (!tgi_static_from_json(at->value, &r->catalog->pool, &value, r->err)) {
        tgi_error_prefix(r->err, "%.300s", tgi_path_name(at->path));
        return broken(r, at->path, "its value is of the wrong type");
    }
    return is_mode ? tg_mode(r->catalog->arena, value.boolean, r->err)
                   : tg_static_field(r->catalog->arena, value, r->err);
}

static tg_tree *read_leaf(reader *r, const node *at) {
    const char *name = at->value ? tgi_json_string(at->value) : at->path;
    const tgi_entry *entry = name ? tgi_catalog_find(r->catalog, &r->names, name) : NULL;
    if (!entry)
        return broken(r, at->path, "its tensor is not in the file");
    r->used[entry - r->catalog->entries.items] = true;
    const tg_leaf leaf = {at->type->kind, at->type->detail, entry->tensor};
    return tg_leaf_node(r->catalog->arena, leaf, r->err);
}

static tg_tree *read_node(reader *r, const char *parent, int depth, const char **key) {
    const tgi_json *item = tgi_json_item(r->nodes, r->next++);
    const char *type = tgi_json_string(tgi_json_item(item, 1));
    node at = {tgi_json_string(tgi_json_item(item, 0)), NULL, tgi_json_item(item, 2)};
    if (!at.path || !type)
        return broken(r, parent, item ? "a node lacks its path or type" : "a node is missing");
    for (size_t i = 0; i < TGI_COUNT(node_types) && !at.type; i++)
        if (!strcmp(node_types[i].name, type))
            at.type = &node_types[i];
    if (!at.type)
        return broken(r, at.path, "its type is unknown");
    if (key)
        *key = tgi_last_key(at.path);
    return at.type->kind <= TG_VARIANT  ? read_container(r, &at, depth)
           : at.type->kind <= TG_STATIC ? read_value(r, &at)
                                        : read_leaf(r, &at);
}

tg_tree *tgi_tree_from_structure(tgi_catalog *catalog, tg_error *err) {
    const size_t count = catalog->entries.count;
    tgi_json *nodes = tgi_json_parse_bounded(catalog->structure, strlen(catalog->structure),
                                             "the saved structure", err);
    reader r = {.catalog = catalog, .nodes = nodes, .err = err};
    r.used = tgi_pool_alloc(&catalog->pool, count, sizeof *r.used, err);
    for (size_t i = 0; i < count && !err->code; i++)
        tgi_table_add(&r.names, &catalog->pool.allocator,
                      tgi_hash_string(0, catalog->entries.items[i].name), i, err);
    tg_tree *tree = err->code ? NULL : read_node(&r, "", 0, NULL);
    if (r.next != tgi_json_size(nodes))
        broken(&r, "", "nodes are left over");
    for (size_t i = 0; i < count && !err->code; i++)
        if (!r.used[i])
            tg_fail(err, TG_ERROR_FORMAT,
                    "the saved structure has no place for tensor %s; if another program changed "
                    "the file, drop " TGI_VERSION_KEY " and " TGI_STRUCTURE_KEY
                    " from its metadata",
                    catalog->entries.items[i].name);
    tgi_table_free(&r.names, &catalog->pool.allocator);
    tgi_json_free(nodes);
    return err->code ? NULL : tree;
}
