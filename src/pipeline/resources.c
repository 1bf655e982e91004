/* The files that resources name. */
#include "base/file.h"
#include "pipeline/pipeline.h"

#include <string.h>
#include <tgraph/graph_file.h>
#include <tgraph/onnx.h>

/* A blank line is a label too, since a label's line is its number, unless only blank ones follow.
 */
static const char **split_labels(tgi_pool *pool, const char *path, char *text, tg_error *err) {
    size_t most = 2;
    for (const char *at = text; *at; at++)
        most += *at == '\n' || *at == '\r';
    const char **labels = tgi_pool_alloc(pool, most, sizeof *labels, err);
    tgi_json_text checked = {.allocator = pool->allocator};
    size_t kept = 0;
    for (size_t line = 0; *text && !err->code; line++) {
        size_t length = strcspn(text, "\r\n");
        char *next = text + length + (strncmp(text + length, "\r\n", 2) ? text[length] != 0 : 2);
        while (length && (text[length - 1] == ' ' || text[length - 1] == '\t'))
            length--;
        text[length] = '\0';
        labels[line] = text;
        kept = length ? line + 1 : kept;
        checked.bytes.count = 0;
        if (!tgi_json_append_string(&checked, text, length, err))
            tgi_error_prefix(err, "%s, line %zu", path, line + 1);
        text = next;
    }
    tgi_free(&pool->allocator, checked.bytes.items);
    if (labels)
        labels[kept] = NULL;
    return labels;
}

static const char **read_lines(tgi_pool *pool, const char *path, tg_error *err) {
    size_t size = 0;
    char *bytes = tgi_file_read_all(&pool->allocator, path, TGI_LARGEST_PIPELINE_FILE, &size, err);
    if (!bytes)
        return NULL;
    const char *impostor = tgi_describe_impostor(bytes, size);
    if (strlen(bytes) < size)
        impostor = "binary or UTF-16";
    if (impostor)
        tg_fail(err, TG_ERROR_FORMAT, "%s is %s, not UTF-8 text with a label on each line", path,
                impostor);
    char *text = tgi_pool_string(pool, bytes + (strncmp(bytes, "\xEF\xBB\xBF", 3) ? 0 : 3), err);
    tgi_free(&pool->allocator, bytes);
    return text ? split_labels(pool, path, text, err) : NULL;
}

static const char **read_labels(tgi_pool *pool, const char *path, tg_error *err) {
    const bool is_json = tgi_has_suffix(path, ".json");
    tgi_json *list =
        is_json ? tgi_json_load_bounded(&pool->allocator, path, TGI_LARGEST_PIPELINE_FILE, err)
                : NULL;
    const char **labels = is_json ? tgi_read_names(pool, list, err) : read_lines(pool, path, err);
    tgi_json_free(list);
    if (!tgi_name_count(labels))
        tg_fail(err, TG_ERROR_FORMAT, "%s holds no list of labels", path);
    return labels;
}

bool tgi_resource_open(tgi_pool *pool, tg_resource *resource, bool as_graph, tg_error *err) {
    const char *path = resource->path;
    if (!as_graph)
        resource->labels = read_labels(pool, path, err);
    else if (tg_is_graph_file(path))
        resource->graph = tg_graph_load(path, &(tg_graph_load_options){pool->allocator}, err);
    else
        resource->graph = tg_onnx_import(path, &(tg_onnx_options){pool->allocator}, err);
    return !err->code;
}
