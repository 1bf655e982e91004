/* Finding a model's parts by path while tracing, with errors that show what is there instead. */
#include "base/writer.h"
#include "graph/trace.h"

#include <tgraph/visit.h>

enum { KEYS_SHOWN = 200 }; /* bytes */

static tg_visit_action write_key(void *context, const char *path, tg_kind kind, size_t count) {
    tgi_writer *keys = context;
    if (!*path || (kind == TG_OPTIONAL && !count))
        return TG_CONTINUE;
    const bool is_full = keys->length > KEYS_SHOWN;
    tgi_write(keys, "%s%s", keys->length ? ", " : "", is_full ? "..." : path);
    return is_full ? TG_STOP : TG_SKIP;
}

static tg_visit_action write_leaf_key(void *context, const char *path, const tg_leaf *leaf) {
    return write_key(context, path, leaf->kind, 0);
}

/* Cuts the last segment off `path`, and gives what is there. */
static const tg_tree *find_parent(const tg_tree *tree, char *path, tg_tree *scratch) {
    char *dot = strrchr(path, '.');
    *(dot ? dot : path) = '\0';
    return tg_tree_find(tree, path, scratch);
}

static void fail_missing(const tg_tree *tree, char *path, tg_error *err) {
    char above[sizeof err->message / 2], keys[2 * KEYS_SHOWN], message[sizeof err->message];
    tg_tree_path(tree, above, sizeof above);
    tgi_writer text = tgi_writer_on(message, sizeof message);
    tgi_write(&text, "%s%s%s is missing from the tree", above, *above && *path ? "." : "", path);
    tg_tree scratch;
    const tg_tree *nearest = NULL;
    while (!nearest && *path)
        nearest = find_parent(tree, path, &scratch);
    tgi_writer list = tgi_writer_on(keys, sizeof keys);
    tg_visit(nearest, &(tg_visitor){write_leaf_key, write_key, .context = &list}, NULL);
    tg_fail(err, TG_ERROR_NOT_FOUND, "%s; %s%s%s has %s", message, above,
            *above && *path ? "." : "", *above || *path ? path : "its top level",
            list.length ? keys : "no parts");
}

static char *format_path(tg_trace *trace, const char *format, va_list arguments) TG_PRINTF(2, 0);

static char *format_path(tg_trace *trace, const char *format, va_list arguments) {
    if (!tgi_trace_ok(trace))
        return NULL;
    return format ? tgi_pool_format_list(&trace->pool, &trace->error, format, arguments)
                  : tgi_trace_alloc(trace, 1, 1);
}

static const tg_tree *find_subtree(tg_trace *trace, const char *function, const tg_tree *tree,
                                   char *path) {
    if (!path || !tgi_require(tree, function, "tree", &trace->error))
        return NULL;
    tg_tree *scratch = tgi_trace_alloc(trace, 1, sizeof *scratch);
    const tg_tree *found = scratch ? tg_tree_find(tree, path, scratch) : NULL;
    if (scratch && !found)
        fail_missing(tree, path, &trace->error);
    return found;
}

const tg_tree *tg_subtree(tg_trace *trace, const tg_tree *tree, const char *path_format, ...) {
    va_list arguments;
    va_start(arguments, path_format);
    char *path = format_path(trace, path_format, arguments);
    va_end(arguments);
    return find_subtree(trace, __func__, tree, path);
}

/* Codes are integers, which ops would promote and compute on as if they were the weight. */
static void refuse_codes(const tg_tree *tree, char *path, tg_error *err) {
    const char *dot = strrchr(path, '.');
    tg_tree scratch;
    if (strcmp(dot ? dot + 1 : path, "weight") != 0)
        return;
    const tg_tree *layer = find_parent(tree, path, &scratch);
    if (tg_tree_kind(layer, "quant") != TG_STATIC)
        return;
    char name[sizeof err->message / 2];
    tg_tree_path(layer, name, sizeof name);
    tg_fail(err, TG_ERROR_ARGUMENT,
            "the layer \"%s\" is quantized, so its weight holds codes: leave it dense, or read it "
            "with tg_weight_at",
            name);
}

tg_var tg_param_at(tg_trace *trace, const tg_tree *tree, const char *path_format, ...) {
    va_list arguments;
    va_start(arguments, path_format);
    char *path = format_path(trace, path_format, arguments);
    va_end(arguments);
    const tg_tree *found = find_subtree(trace, __func__, tree, path);
    if (!found)
        return tgi_failed_var(trace);
    refuse_codes(tree, path, &trace->error);
    const tg_leaf leaf = tg_tree_leaf(found, NULL, &trace->error);
    if (leaf.tensor)
        return tg_param(trace, leaf.tensor);
    return leaf.var.trace == trace ? leaf.var
                                   : tg_trace_fail(trace, TG_ERROR_ARGUMENT, __func__,
                                                   "the leaf holds a Var of another trace");
}
