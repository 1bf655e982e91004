#include "files.h"

#include "base/file.h"
#include "base/json.h"
#include "base/writer.h"

#include <stdlib.h>
#include <string.h>

static const char *write_and_free(const char *name, tgi_json_text *text, const tg_error *err) {
    const char *path = scratch_path(name);
    assert_ok(err);
    write_file(path, text->bytes.items ? text->bytes.items : "", text->bytes.count);
    free(text->bytes.items);
    return path;
}

static void append_json(tgi_json_text *text, const char *json, tg_error *err) {
    for (; *json; json++)
        tgi_json_append(text, err, "%s",
                        *json == '\''  ? "\""
                        : *json == '`' ? "\\\""
                                       : (char[]){*json, '\0'});
}

const char *write_json(const char *name, const char *json) {
    tg_error err = {0};
    tgi_json_text text = {0};
    append_json(&text, json, &err);
    return write_and_free(name, &text, &err);
}

const char *write_safetensors(const char *name, const char *header, size_t data_size) {
    tg_error err = {0};
    tgi_json_text text = {0};
    tgi_json_append(&text, &err, "12345678");
    append_json(&text, header, &err);
    const uint64_t length = text.bytes.count - sizeof length;
    memcpy(text.bytes.items, &length, sizeof length);
    for (size_t i = 0; i < data_size; i++)
        tgi_json_append(&text, &err, "%c", (int)(i % 251));
    return write_and_free(name, &text, &err);
}

const char *write_tensors(const char *name, const char *words) {
    tg_error err = {0};
    tgi_json_text header = {0};
    size_t offset = 0;
    char *copy = strdup(words);
    tgi_json_append(&header, &err, "{");
    for (char *rest = copy; rest;) {
        char *shape = strsep(&rest, " ");
        const char *key = strsep(&shape, ":");
        const char *dtype = shape ? strsep(&shape, ":") : "F32";
        size_t size = strtoul(dtype + strcspn(dtype, "1368"), NULL, 10) / 8;
        for (char *at = shape; at && *at; at += *at == ',')
            size *= strtoul(at, &at, 10);
        tgi_json_append(&header, &err,
                        "'%s':{'dtype':'%s','shape':[%s],'data_offsets':[%zu,%zu]}%s", key, dtype,
                        shape ? shape : "", offset, offset + size, rest ? "," : "}");
        offset += size;
    }
    tgi_json_append(&header, &err, "%c", '\0');
    assert_ok(&err);
    const char *path = write_safetensors(name, header.bytes.items, offset);
    free(header.bytes.items);
    free(copy);
    return path;
}

static void write_key(tgi_writer *text, const char *path) {
    const char *dot = strrchr(path, '.');
    if (*path)
        tgi_write(text, "%s:", dot ? dot + 1 : path);
}

static tg_visit_action on_leaf(void *text, const char *path, const tg_leaf *leaf) {
    static const char *const kinds[] = {"array", "parameter", "buffer"};
    write_key(text, path);
    tgi_write(text, "%s ", leaf->frozen ? "frozen" : kinds[leaf->kind - TG_ARRAY]);
    return TG_CONTINUE;
}

static const char *brackets(tg_kind kind) {
    static const char *const pairs[] = {"{}", "<>", "[]", "()", "??"};
    return pairs[kind - TG_RECORD];
}

static tg_visit_action on_enter(void *text, const char *path, tg_kind kind, size_t count) {
    (void)count;
    write_key(text, path);
    tgi_write(text, "%c", brackets(kind)[0]);
    return TG_CONTINUE;
}

static tg_visit_action on_leave(void *text, const char *path, tg_kind kind) {
    tgi_write(text, "%c%s", brackets(kind)[1], *path ? " " : "");
    return TG_CONTINUE;
}

static tg_visit_action on_variant(void *text, const char *path, const char *tag) {
    (void)path;
    tgi_write(text, "%s|", tag);
    return TG_CONTINUE;
}

static tg_visit_action on_mode(void *text, const char *path, bool training) {
    write_key(text, path);
    tgi_write(text, training ? "train " : "eval ");
    return TG_CONTINUE;
}

static tg_visit_action on_static(void *text, const char *path, const tg_static *value) {
    write_key(text, path);
    if (value->type == TG_STATIC_BOOL)
        tgi_write(text, value->boolean ? "true" : "false");
    else if (value->type == TG_STATIC_INT)
        tgi_write(text, "#%lld", (long long)value->integer);
    else if (value->type == TG_STATIC_FLOAT)
        tgi_write_real(text, value->real);
    else if (value->type == TG_STATIC_STRING)
        tgi_write(text, "'%s'", value->string);
    else
        tgi_write(text, "%dx%d", value->quant.bits, value->quant.group_size);
    tgi_write(text, " ");
    return TG_CONTINUE;
}

const char *describe(const tg_tree *tree) {
    static char buffer[4096];
    tgi_writer text = tgi_writer_on(buffer, sizeof buffer);
    tg_error err = {0};
    tg_visit(tree,
             &(tg_visitor){on_leaf, on_enter, on_leave, on_variant, on_mode, on_static, &text},
             &err);
    assert_ok(&err);
    return buffer;
}
