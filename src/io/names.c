#include "io/names.h"

#include "graph/paths.h"
#include "io/mlx_config.h"

#include <stdio.h>
#include <stdlib.h>

#define DIGITS "0123456789"

/* Of a leaf whose new name leads to others again. Each takes a sort. */
enum { MAX_RENAMINGS = 4 };

typedef struct builder {
    tg_arena *arena;
    tgi_pool *pool;
    tgi_mlx_config config;
    tg_error *err;
} builder;

/* The entries under one node. Their names share their first `prefix` bytes, last dot included. */
typedef struct run {
    const tgi_entry *entries;
    size_t count;
    size_t prefix;
} run;

const char *tgi_last_key(const char *path) {
    const char *dot = strrchr(path, '.');
    return dot ? dot + 1 : path;
}

int tgi_parent_length(const char *path) {
    return (int)tgi_max(tgi_last_key(path) - path - 1, 0);
}

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static int rank_of(char c) {
    return c == '.' ? 1 : 2 * (unsigned char)c;
}

/* By bytes, except that a dot comes first and that a longer run of digits comes later. */
static int compare_entries(const void *first, const void *second) {
    const char *a = ((const tgi_entry *)first)->name;
    const char *b = ((const tgi_entry *)second)->name;
    for (bool in_number = false;; a++, b++) {
        const bool digits = is_digit(*a) && is_digit(*b);
        if (digits && !in_number) {
            const size_t a_length = strspn(a, DIGITS);
            const size_t b_length = strspn(b, DIGITS);
            if (a_length != b_length)
                return a_length < b_length ? -1 : 1;
        }
        if (*a != *b || !*a)
            return rank_of(*a) - rank_of(*b);
        in_number = digits;
    }
}

/* Whether `name` is `parent` or lies below it. */
static bool lies_within(const char *name, const char *parent) {
    const size_t length = strlen(parent);
    return !strncmp(name, parent, length) && (!name[length] || name[length] == '.');
}

/* Sorts the entries, and renames those that could not otherwise be leaves of a tree. */
static bool arrange(tgi_catalog *catalog, tg_error *err) {
    tgi_entry *entries = catalog->entries.items;
    const size_t count = catalog->entries.count;
    for (size_t i = 0; i < count; i++)
        entries[i].name = tgi_path_filled(&catalog->pool, entries[i].name, err);
    for (int round = 0; count && !err->code; round++) {
        qsort(entries, count, sizeof *entries, compare_entries);
        bool renamed = false;
        for (size_t i = 0; i + 1 < count && !err->code; i++) {
            const char *name = entries[i].name;
            if (!lies_within(entries[i + 1].name, name))
                continue;
            if (round == MAX_RENAMINGS || !strcmp(entries[i + 1].name, name))
                return tg_fail(err, TG_ERROR_FORMAT, "two %s would have the path %s",
                               entries[i].tensor ? "tensors" : "fields", name);
            entries[i].name = tgi_pool_format(&catalog->pool, err, "%s." TGI_FILLER, name);
            renamed = true;
        }
        if (!renamed)
            break;
    }
    return !err->code;
}

static const char *key_of(run child, size_t prefix, size_t *length) {
    const char *key = child.entries->name + prefix;
    *length = strcspn(key, ".");
    return key;
}

/* The child of `parent` that starts with its entry number `first`. */
static run child_at(run parent, size_t first) {
    run child = {parent.entries + first, 1, 0};
    size_t length = 0;
    const char *key = key_of(child, parent.prefix, &length);
    child.prefix = parent.prefix + length + 1;
    while (first + child.count < parent.count &&
           !strncmp(child.entries[child.count].name + parent.prefix, key, length + 1))
        child.count++;
    return child;
}

static bool is_list(run parent) {
    for (size_t first = 0, index = 0; first < parent.count; index++) {
        char digits[24];
        snprintf(digits, sizeof digits, "%zu", index);
        if (!lies_within(parent.entries[first].name + parent.prefix, digits))
            return false;
        first += child_at(parent, first).count;
    }
    return parent.count > 0;
}

static const tg_view *info_of(run parent, const char *key) {
    for (size_t i = 0; i < parent.count; i++)
        if (parent.entries[i].tensor && !strcmp(parent.entries[i].name + parent.prefix, key))
            return &parent.entries[i].tensor->info;
    return NULL;
}

static bool holds_codes(run layer) {
    const tg_view *weight = info_of(layer, "weight");
    return weight && weight->dtype == TG_U32 && info_of(layer, "scales");
}

static tg_tree *build_leaf(builder *b, const tgi_entry *entry, const char *key, bool in_quantized) {
    tg_tensor *tensor = entry->tensor;
    if (!tensor)
        return entry->node;
    const bool is_buffer = !tg_dtype_is_float(tensor->info.dtype) || !strcmp(key, "running_mean") ||
                           !strcmp(key, "running_var") ||
                           (in_quantized && (!strcmp(key, "scales") || !strcmp(key, "biases")));
    return (is_buffer ? tg_buffer : tg_parameter)(b->arena, tensor, b->err);
}

/* Programs name it differently, as `global_scale` or `weight_scale_2`. It must not be ignored. */
static void refuse_global_scale(run layer, tg_error *err) {
    for (size_t i = 0; i < layer.count; i++) {
        const char *key = layer.entries[i].name + layer.prefix;
        if (strstr(key, "global_scale") || strstr(key, "weight_scale"))
            tg_fail(err, TG_ERROR_UNSUPPORTED, "%s: nvfp4 with a global scale is not supported",
                    layer.entries[i].name);
    }
}

static void add_quant(builder *b, tg_tree *node, run layer) {
    const char *path = tgi_pool_format(
        b->pool, b->err, "%.*s", layer.prefix ? (int)layer.prefix - 1 : 0, layer.entries->name);
    tg_static field = {.type = TG_STATIC_QUANT};
    if (!path || !tgi_mlx_config_find(&b->config, path, &field.quant, b->err))
        return;
    if (field.quant.mode == TG_QUANT_NVFP4)
        refuse_global_scale(layer, b->err);
    if (b->err->code)
        return;
    tg_view parts[TGI_MAX_PARTS] = {0};
    for (int part = 0; part < TGI_MAX_PARTS; part++) {
        const tg_view *info = info_of(layer, tgi_part_names[part]);
        if (!info != (part >= tgi_quant_part_count(field.quant)))
            tg_fail(b->err, TG_ERROR_FORMAT,
                    info ? "it has %s, which its mode has not" : "it has no %s",
                    tgi_part_names[part]);
        else if (info)
            parts[part] = *info;
    }
    if (tg_tree_kind(node, "quant"))
        tg_fail(b->err, TG_ERROR_FORMAT, "a tensor has taken the name quant");
    if (!b->err->code)
        tgi_quant_check_parts(field.quant, parts, b->err);
    if (b->err->code)
        tgi_error_prefix(b->err, "layer %s does not fit %s", path, b->config.path);
    tg_tree_set(node, "quant", tg_static_field(b->arena, field, b->err), b->err);
}

static tg_tree *build(builder *b, run parent, int depth) {
    if (depth == TG_MAX_TREE_DEPTH) {
        tg_fail(b->err, TG_ERROR_LIMIT,
                "a tree nests at most %d deep, which is too little for %.200s", TG_MAX_TREE_DEPTH,
                parent.entries->name);
        return NULL;
    }
    const bool listed = is_list(parent);
    const bool quantized = holds_codes(parent);
    tg_tree *node = (listed ? tg_list : tg_record)(b->arena, b->err);
    for (size_t first = 0; first < parent.count && !b->err->code;) {
        const run child = child_at(parent, first);
        size_t length = 0;
        const char *key = key_of(child, parent.prefix, &length);
        tg_tree *value =
            key[length] ? build(b, child, depth + 1) : build_leaf(b, child.entries, key, quantized);
        if (listed)
            tg_tree_append(node, value, b->err);
        else if (key[length])
            tg_tree_set(node, tgi_pool_format(b->pool, b->err, "%.*s", (int)length, key), value,
                        b->err);
        else
            tg_tree_set(node, key, value, b->err);
        first += child.count;
    }
    if (quantized)
        add_quant(b, node, parent);
    return b->err->code ? NULL : node;
}

tg_tree *tgi_tree_from_names(tgi_catalog *catalog, const char *config_path, tg_error *err) {
    if (!arrange(catalog, err))
        return NULL;
    builder b = {.arena = catalog->arena,
                 .pool = &catalog->pool,
                 .config = {.path = config_path, .allocator = catalog->pool.allocator},
                 .err = err};
    tg_tree *tree = build(&b, (run){catalog->entries.items, catalog->entries.count, 0}, 0);
    tgi_mlx_config_free(&b.config);
    return tree;
}
