#include "io/source.h"

#include "base/file.h"

typedef struct stored {
    tgi_source base;
    union {
        tgi_file file;
        tgi_source *inner;
        const char *dtype;
    };
    char name[];
} stored;

static stored *new_source(tgi_heap *heap, const tgi_source_type *type, const char *name,
                          tg_error *err) {
    const size_t size = strlen(name) + 1;
    stored *source = tgi_heap_alloc(heap, sizeof *source + size, err);
    if (source) {
        source->base = (tgi_source){.type = type, .references = 1};
        memcpy(source->name, name, size);
    }
    return source;
}

static void destroy_plain(tgi_source *source) {
    tgi_heap_free(source);
}

/* Copies bypass any mapping: that keeps its pages out of memory, and notices a changed file. */
static bool read_file(tgi_source *source, uint64_t offset, void *to, size_t size, tg_error *err) {
    return tgi_file_read(&((stored *)source)->file, offset, to, size, err);
}

static void destroy_file(tgi_source *source) {
    tgi_file *file = &((stored *)source)->file;
    tgi_file_unmap(file, source->mapped);
    tgi_file_close(file);
    tgi_heap_free(source);
}

tgi_source *tgi_source_of_file(tgi_heap *heap, const char *path, bool map, uint64_t *size,
                               tg_error *err) {
    static const tgi_source_type type = {read_file, destroy_file};
    stored *source = new_source(heap, &type, path, err);
    if (!source)
        return NULL;
    if (tgi_file_open(&source->file, source->name, err) && map && source->file.size)
        source->base.mapped = tgi_file_map(&source->file, err);
    *size = source->file.size;
    if (!err->code)
        return &source->base;
    destroy_file(&source->base);
    return NULL;
}

static bool read_memory(tgi_source *source, uint64_t offset, void *to, size_t size, tg_error *err) {
    (void)err;
    memcpy(to, source->mapped + offset, size);
    return true;
}

tgi_source *tgi_source_of_memory(tgi_heap *heap, const void *bytes, tg_error *err) {
    static const tgi_source_type type = {read_memory, destroy_plain};
    stored *source = new_source(heap, &type, "", err);
    if (source)
        source->base.mapped = bytes;
    return (tgi_source *)source;
}

static bool read_bools(tgi_source *source, uint64_t offset, void *to, size_t size, tg_error *err) {
    tgi_source *inner = ((stored *)source)->inner;
    if (!inner->type->read(inner, offset, to, size, err))
        return false;
    uint8_t *bytes = to;
    for (size_t i = 0; i < size; i++)
        bytes[i] = bytes[i] != 0;
    return true;
}

static void destroy_bools(tgi_source *source) {
    tgi_source_release(((stored *)source)->inner);
    tgi_heap_free(source);
}

tgi_source *tgi_source_of_bools(tgi_heap *heap, tgi_source *inner, tg_error *err) {
    static const tgi_source_type type = {read_bools, destroy_bools};
    stored *source = new_source(heap, &type, "", err);
    if (source) {
        source->inner = inner;
        tgi_ref(&inner->references);
    }
    return (tgi_source *)source;
}

static bool refuse(tgi_source *source, uint64_t offset, void *to, size_t size, tg_error *err) {
    (void)offset, (void)to, (void)size;
    const stored *tensor = (const stored *)source;
    return tg_fail(err, TG_ERROR_UNSUPPORTED, "cannot read %s: its dtype %s is not supported",
                   tensor->name, tensor->dtype);
}

tgi_source *tgi_source_of_unsupported(tgi_heap *heap, const char *name, const char *dtype,
                                      tg_error *err) {
    static const tgi_source_type type = {refuse, destroy_plain};
    stored *source = new_source(heap, &type, name, err);
    if (source)
        source->dtype = dtype;
    return (tgi_source *)source;
}

tg_tensor *tgi_tensor_copy_from_source(tgi_heap *heap, const tg_view *info, tgi_source *source,
                                       uint64_t offset, tg_error *err) {
    tg_tensor *tensor = tgi_tensor_new(heap, info, false, err);
    if (!tensor || source->type->read(source, offset, tensor->data, tgi_view_bytes(info), err))
        return tensor;
    tgi_tensor_release(tensor);
    return NULL;
}
