/* From a path to a subtree, and back. */
#include "tree/part.h"
#include "tree/tree.h"

/* A route is ordinals of seven bits a byte, with the top bit set in all but the last. */
enum { MORE = 0x80, ROUTE_LOST = UINT8_MAX };

bool tgi_path_check(const char *path, tg_error *err) {
    return !*path || (path[0] != '.' && path[strlen(path) - 1] != '.' && !strstr(path, "..")) ||
           tg_fail(err, TG_ERROR_ARGUMENT, "the path \"%s\" has an empty key", path);
}

tgi_key tgi_path_next(const char **path) {
    const tgi_key key = {*path, strcspn(*path, ".")};
    /* A dot at the very end stays, and so gives an empty key, which nothing has. */
    *path += key.length + (key.text[key.length] && (key.text[key.length + 1] || !key.length));
    return key;
}

bool tgi_key_index(tgi_key key, size_t *index) {
    if (!key.length || (key.length > 1 && key.text[0] == '0'))
        return false;
    *index = 0;
    for (size_t i = 0; i < key.length; i++) {
        if (key.text[i] < '0' || key.text[i] > '9' || *index > SIZE_MAX / 10 - 1)
            return false;
        *index = *index * 10 + (size_t)(key.text[i] - '0');
    }
    return true;
}

const char *tgi_kind_name(tg_kind kind) {
    static const char *const names[] = {"nothing",      "record",   "map",       "list",
                                        "tuple",        "optional", "variant",   "mode",
                                        "static field", "array",    "parameter", "buffer"};
    return (size_t)kind < TGI_COUNT(names) ? names[kind] : "?";
}

static void extend_route(tgi_struct_view *view, size_t ordinal) {
    do {
        if (view->route_size >= sizeof view->route) {
            view->route_size = ROUTE_LOST;
            return;
        }
        view->route[view->route_size++] = (uint8_t)(ordinal % MORE + (ordinal >= MORE ? MORE : 0));
        ordinal /= MORE;
    } while (ordinal);
}

/* False if nothing is there, which sets no error. */
static bool locate(const tg_tree *tree, const char *path, tgi_struct_view *view, tg_error *err) {
    if (!tree || !tgi_tree_open(tree, view, err))
        return false;
    while (tgi_part_unwrap(&view->part)) {
        if (!path || !*path)
            return true;
        const bool in_struct = !tgi_part_node(&view->part);
        size_t ordinal = 0;
        if (!tgi_part_enter(&view->part, tgi_path_next(&path), &ordinal, err))
            break;
        if (in_struct)
            extend_route(view, ordinal);
    }
    return false;
}

static bool locate_quietly(const tg_tree *tree, const char *path, tgi_struct_view *view) {
    tg_error *err = NULL;
    TGI_ENTER(err, false);
    return locate(tree, path, view, err);
}

/* Fails with "<the whole path> is <what><detail>". */
static bool fail_at(const tg_tree *tree, const char *path, tg_code code, const char *what,
                    const char *detail, tg_error *err) {
    char above[sizeof err->message];
    const bool has_above = tg_tree_path(tree, above, sizeof above) > 0;
    const bool has_path = path && *path;
    return tg_fail(err, code, "%s%s%s is %s%s", has_above || has_path ? above : "the tree",
                   has_above && has_path ? "." : "", has_path ? path : "", what, detail);
}

bool tgi_fail_missing(const tg_tree *tree, const char *path, tg_error *err) {
    return fail_at(tree, path, TG_ERROR_NOT_FOUND, "missing", "", err);
}

static bool require(const tg_tree *tree, const char *path, tgi_part *part, tg_error *err) {
    tgi_struct_view view;
    if (!locate(tree, path, &view, err)) {
        tgi_fail_missing(tree, path, err);
        return false;
    }
    *part = view.part;
    return true;
}

tg_tree *tg_tree_get(const tg_tree *tree, const char *path, tg_error *err) {
    TGI_ENTER(err, NULL);
    tgi_part part;
    if (!TGI_REQUIRE(tree, err) || !require(tree, path, &part, err))
        return NULL;
    if (!tgi_part_node(&part))
        fail_at(tree, path, TG_ERROR_ARGUMENT, "part of a C struct: use tg_tree_find", "", err);
    return tgi_tree_of(tgi_part_node(&part));
}

const tg_tree *tg_tree_find(const tg_tree *tree, const char *path, tg_tree *scratch) {
    tgi_struct_view view;
    if (!locate_quietly(tree, path, &view))
        return NULL;
    /* A node that a struct points to goes through `scratch` too, which remembers the way there. */
    if (!view.root || !scratch)
        return tgi_tree_of(tgi_part_node(&view.part));
    memcpy(scratch, &view, sizeof *scratch);
    return scratch;
}

tg_kind tg_tree_kind(const tg_tree *tree, const char *path) {
    tgi_struct_view view;
    return locate_quietly(tree, path, &view) ? (tg_kind)view.part.kind : TG_NO_KIND;
}

size_t tg_tree_count(const tg_tree *tree, const char *path) {
    tg_error *err = NULL;
    TGI_ENTER(err, 0);
    tgi_struct_view view;
    return locate(tree, path, &view, err) ? tgi_part_count(&view.part, err) : 0;
}

tg_leaf tg_tree_leaf(const tg_tree *tree, const char *path, tg_error *err) {
    TGI_ENTER(err, (tg_leaf){0});
    tgi_part part;
    if (!TGI_REQUIRE(tree, err) || !require(tree, path, &part, err))
        return (tg_leaf){0};
    if (tgi_kind_is_leaf(part.kind))
        return tgi_part_leaf(&part);
    fail_at(tree, path, TG_ERROR_ARGUMENT, "not a leaf but a ", tgi_kind_name(part.kind), err);
    return (tg_leaf){0};
}

tg_tensor *tg_tree_tensor(const tg_tree *tree, const char *path, tg_error *err) {
    TGI_ENTER(err, NULL);
    if (!TGI_REQUIRE(tree, err))
        return NULL;
    const tg_leaf leaf = tg_tree_leaf(tree, path, err);
    if (leaf.kind && !leaf.tensor)
        fail_at(tree, path, TG_ERROR_ARGUMENT, "a Var, not a tensor", "", err);
    return leaf.tensor;
}

tg_static tg_tree_static(const tg_tree *tree, const char *path, tg_error *err) {
    TGI_ENTER(err, (tg_static){0});
    tgi_part part;
    if (!TGI_REQUIRE(tree, err) || !require(tree, path, &part, err))
        return (tg_static){0};
    if (part.kind == TG_STATIC || part.kind == TG_MODE)
        return tgi_part_value(&part);
    fail_at(tree, path, TG_ERROR_ARGUMENT,
            part.kind == TG_ARRAY ? "not a static field but an " : "not a static field but a ",
            tgi_kind_name(part.kind), err);
    return (tg_static){0};
}

tg_text tg_tree_text(const tg_tree *tree, const char *path, size_t index, tg_error *err) {
    const tg_static value = tg_tree_static(tree, path, err);
    if (value.type == TG_STATIC_STRING && !index)
        return (tg_text){value.string, strlen(value.string)};
    if (value.type == TG_STATIC_STRINGS && index < value.array.count)
        return value.array.strings[index];
    if (value.type && err)
        fail_at(tree, path, TG_ERROR_NOT_FOUND, "without a string at that index", "", err);
    return (tg_text){"", 0};
}

typedef struct retracing {
    tgi_writer *writer;
    size_t fields_to_pass;
    tgi_part part;
} retracing;

static const char *separator(const tgi_writer *writer) {
    return writer->length ? "." : "";
}

static bool retrace_field(void *context, const char *name, const tgi_part *field) {
    retracing *state = context;
    if (state->fields_to_pass--)
        return true;
    tgi_write(state->writer, "%s%s", separator(state->writer), name);
    state->part = *field;
    return false;
}

/* Writes the part of the path that lies in structs. Returns the node that it leads to, if any. */
static const tgi_subtree *write_route(tgi_writer *writer, const tgi_struct_view *view) {
    tg_error *err = NULL;
    TGI_ENTER(err, NULL);
    tgi_part part = {view->root, view->root_type, .kind = TG_RECORD, .role = TG_ROLE_STRUCT};
    const bool lost = view->route_size == ROUTE_LOST;
    const size_t size = lost ? sizeof view->route : view->route_size;
    size_t ordinal = 0;
    for (size_t i = 0, weight = 1; i < size && part.role && !err->code; i++) {
        ordinal += view->route[i] % MORE * weight;
        weight *= MORE;
        if (view->route[i] >= MORE)
            continue;
        retracing state = {writer, ordinal};
        if (part.kind == TG_RECORD) {
            tgi_part_fields(&part, retrace_field, &state, err);
        } else if (part.kind == TG_LIST && ordinal < part.count) {
            tgi_write(writer, "%s%zu", separator(writer), ordinal);
            tgi_part_item(&part, ordinal, &state.part, err);
        }
        part = state.part;
        ordinal = 0;
        weight = 1;
    }
    if (lost)
        tgi_write(writer, ".**");
    return lost ? NULL : tgi_part_node(&part);
}

/* Writes the path from `top`, or from the root, down to `node`. */
static void write_descent(tgi_writer *writer, const tgi_subtree *top, const tgi_subtree *node) {
    const tgi_subtree *steps[TG_MAX_TREE_DEPTH];
    size_t count = 0;
    for (; node != top && node->parent && count < TGI_COUNT(steps); node = node->parent)
        if (!tgi_kind_is_wrapper(node->parent->kind))
            steps[count++] = node;
    while (count--) {
        if (steps[count]->key)
            tgi_write(writer, "%s%s", separator(writer), steps[count]->key);
        else
            tgi_write(writer, "%s%zu", separator(writer), steps[count]->index);
    }
}

size_t tg_tree_path(const tg_tree *tree, char *buffer, size_t size) {
    tgi_writer writer = tgi_writer_on(buffer, size);
    tgi_struct_view view;
    if (!tree || !tgi_tree_open(tree, &view, NULL))
        return 0;
    const tgi_subtree *top = view.root ? write_route(&writer, &view) : NULL;
    if (tgi_part_node(&view.part))
        write_descent(&writer, top, tgi_part_node(&view.part));
    return writer.length;
}
