#include "inspect.h"

#include <inttypes.h>
#include <string.h>

enum { PATH_COLUMN = 56, SHOWN_ITEMS = 6, SHOWN_BYTES = 60 };

typedef struct listing {
    request *job;
    json_t *entries;
    json_t *first_paths; /* by the address of a tensor, to find ties */
    /* DOT's numbers of the nodes that are open. */
    int64_t parents[TG_MAX_TREE_DEPTH + 2];
    int depth;
    int64_t node_count;
} listing;

const char *summary_text(request *job, tg_summary summary) {
    const char *quantized =
        summary.quantized ? text_of(job, "%" PRId64 " quantized weights, ", summary.quantized) : "";
    return text_of(job, "%" PRId64 " tensors, %" PRId64 " parameters, %s%s", summary.tensors,
                   summary.parameters, quantized, bytes_text(job, (double)summary.bytes));
}

json_t *summary_json(tg_summary summary) {
    return json_pack("{sI sI sI sI}", "tensors", (json_int_t)summary.tensors, "parameters",
                     (json_int_t)summary.parameters, "quantized", (json_int_t)summary.quantized,
                     "bytes", (json_int_t)summary.bytes);
}

static void put_dot_text(const char *text) {
    for (size_t length = 0; *text; text += length ? length : 1) {
        length = printable_length(text);
        if (!length)
            printf("\\\\x%02x", (unsigned char)*text);
        else if (*text == '&')
            fputs("&amp;", stdout);
        else
            printf("%s%.*s", strchr("\"\\", *text) ? "\\" : "", (int)length, text);
    }
}

static void put_dot_node(listing *out, const char *path, const char *description) {
    const char *dot = strrchr(path, '.');
    printf("  n%" PRId64 " [label=\"", out->node_count);
    put_dot_text(dot ? dot + 1 : path);
    fputs(*path ? "\\n" : "", stdout);
    put_dot_text(description);
    puts("\"];");
    if (out->depth)
        printf("  n%" PRId64 " -> n%" PRId64 ";\n", out->parents[out->depth - 1], out->node_count);
    out->node_count++;
}

/* Takes over `details`, which are for JSON as `description` is for the others. */
static tg_visit_action put_entry(listing *out, const char *path, const char *kind,
                                 const char *description, json_t *details) {
    request *job = out->job;
    if (job->json) {
        json_t *entry = json_pack("{so ss}", "path", text_json(path), "kind", kind);
        if (json_object_update(entry, details))
            tg_fail(job->err, TG_ERROR_MEMORY, "out of memory");
        append_json(job, out->entries, entry);
    } else if (job->dot) {
        put_dot_node(out, path, description);
    } else {
        print_line(job, "%-*s %-9s %s", PATH_COLUMN, path, kind, description);
    }
    json_decref(details);
    return TG_CONTINUE;
}

static tg_visit_action put_leaf(void *context, const char *path, const tg_leaf *leaf) {
    listing *out = context;
    request *job = out->job;
    const tg_view info = tg_tensor_info(leaf->tensor);
    const char *description = view_text(job, info);
    json_t *details =
        json_pack("{ss so sI}", "dtype", tg_dtype_name(info.dtype), "shape", shape_json(job, info),
                  "bytes", (json_int_t)tg_tensor_bytes(leaf->tensor));
    const char *address = text_of(job, "%p", (void *)leaf->tensor);
    json_t *first = json_object_get(out->first_paths, address);
    if (first) {
        description = text_of(job, "%s, tied to %s", description, json_string_value(first));
        set_json(job, details, "tied_to", json_incref(first));
    } else {
        set_json(job, out->first_paths, address, text_json(path));
    }
    const char *kind = leaf->kind == TG_ARRAY    ? "array"
                       : leaf->kind == TG_BUFFER ? "buffer"
                       : leaf->frozen            ? "frozen"
                                                 : "parameter";
    return put_entry(out, path, kind, description, details);
}

static bool is_array(const tg_static *value) {
    return value->type >= TG_STATIC_INTS;
}

static tg_static item_of(const tg_static *value, size_t index) {
    if (value->type == TG_STATIC_INTS)
        return (tg_static){TG_STATIC_INT, .integer = value->array.integers[index]};
    if (value->type == TG_STATIC_FLOATS)
        return (tg_static){TG_STATIC_FLOAT, .real = value->array.reals[index]};
    return (tg_static){TG_STATIC_STRING, .string = value->array.strings[index].bytes};
}

static const char *scalar_text(request *job, tg_static value) {
    if (value.type == TG_STATIC_BOOL)
        return value.boolean ? "true" : "false";
    if (value.type == TG_STATIC_INT)
        return text_of(job, "%" PRId64, value.integer);
    if (value.type == TG_STATIC_FLOAT)
        return text_of(job, "%.7g", value.real);
    if (value.type == TG_STATIC_QUANT)
        return quant_text(job, value.quant);
    size_t shown = 0;
    while (value.string[shown] && shown < SHOWN_BYTES)
        shown +=
            printable_length(value.string + shown) ? printable_length(value.string + shown) : 1;
    return text_of(job, "\"%.*s\"%s", (int)shown, value.string, value.string[shown] ? "..." : "");
}

static json_t *scalar_json(tg_static value) {
    if (value.type == TG_STATIC_BOOL)
        return json_boolean(value.boolean);
    if (value.type == TG_STATIC_INT)
        return json_integer(value.integer);
    if (value.type == TG_STATIC_FLOAT)
        return real_json(value.real);
    if (value.type == TG_STATIC_STRING)
        return text_json(value.string);
    return json_pack("{ss si si}", "mode", tg_quant_mode_name(value.quant.mode), "bits",
                     value.quant.bits, "group_size", value.quant.group_size);
}

static json_t *array_json(request *job, const tg_static *value) {
    json_t *items = json_array();
    for (size_t i = 0; i < value->array.count; i++) {
        /* A token may hold a NUL. */
        json_t *whole = NULL;
        if (value->type == TG_STATIC_STRINGS)
            whole = json_stringn(value->array.strings[i].bytes, value->array.strings[i].length);
        append_json(job, items, whole ? whole : scalar_json(item_of(value, i)));
    }
    return items;
}

static const char *array_text(request *job, const tg_static *value) {
    const size_t count = value->array.count;
    const char *items = "";
    for (size_t i = 0; i < count && i < SHOWN_ITEMS; i++)
        items = list_with(job, items, scalar_text(job, item_of(value, i)));
    return text_of(job, "[%s%s]", items,
                   count > SHOWN_ITEMS ? text_of(job, ", ... %zu in all", count) : "");
}

static tg_visit_action put_static(void *context, const char *path, const tg_static *value) {
    listing *out = context;
    request *job = out->job;
    if (!job->json)
        return put_entry(out, path, "static",
                         is_array(value) ? array_text(job, value) : scalar_text(job, *value), NULL);
    json_t *shown = is_array(value) ? array_json(job, value) : scalar_json(*value);
    return put_entry(out, path, "static", "", json_pack("{so}", "value", shown));
}

static tg_visit_action put_mode(void *context, const char *path, bool training) {
    const char *mode = training ? "train" : "eval";
    return put_entry(context, path, "mode", mode, json_pack("{ss}", "value", mode));
}

static tg_visit_action put_variant(void *context, const char *path, const char *tag) {
    return put_entry(context, path, "variant", tag, json_pack("{so}", "value", text_json(tag)));
}

static tg_visit_action enter_dot(void *context, const char *path, tg_kind kind, size_t count) {
    static const char *const kinds[] = {"", "record", "map", "list", "tuple", "optional"};
    (void)count;
    listing *out = context;
    put_dot_node(out, path, kinds[kind]);
    out->parents[out->depth++] = out->node_count - 1;
    return TG_CONTINUE;
}

static tg_visit_action exit_dot(void *context, const char *path, tg_kind kind) {
    (void)path, (void)kind;
    ((listing *)context)->depth--;
    return TG_CONTINUE;
}

void inspect_tree(request *job, const tg_tree *tree, const char *format) {
    const tg_summary summary = tg_tree_summary(tree, job->err);
    if (job->err->code)
        return;
    listing out = {job, json_array(), json_object()};
    if (job->dot)
        puts("digraph {\n  rankdir=LR;\n  node [shape=box];");
    const tg_visitor visitor = {.leaf = put_leaf,
                                .enter = job->dot ? enter_dot : NULL,
                                .exit = job->dot ? exit_dot : NULL,
                                .variant = put_variant,
                                .mode = put_mode,
                                .static_field = put_static,
                                .context = &out};
    tg_visit(tree, &visitor, job->err);
    if (job->json)
        print_json(job, json_pack("{ss so sO}", "format", format, "weights", summary_json(summary),
                                  "tree", out.entries));
    else
        print_line(job, "%s", job->dot ? "}" : summary_text(job, summary));
    json_decref(out.entries);
    json_decref(out.first_paths);
}
