#include "io/safetensors.h"

#include "base/file.h"
#include "base/json.h"
#include "io/source.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct file_dtype {
    char name[12];
    uint8_t dtype; /* TG_NO_DTYPE for those that are listed but cannot be read */
    uint8_t bits;
} file_dtype;

static const file_dtype file_dtypes[] = {
    {"BOOL", TG_BOOL, 8},  {"I8", TG_I8, 8},      {"I16", TG_I16, 16}, {"I32", TG_I32, 32},
    {"I64", TG_I64, 64},   {"U8", TG_U8, 8},      {"U16", TG_U16, 16}, {"U32", TG_U32, 32},
    {"U64", TG_U64, 64},   {"F16", TG_F16, 16},   {"F32", TG_F32, 32}, {"F64", TG_F64, 64},
    {"BF16", TG_BF16, 16}, {"F8_E4M3", 0, 8},     {"F8_E5M2", 0, 8},   {"F8_E8M0", 0, 8},
    {"F8_E4M3FNUZ", 0, 8}, {"F8_E5M2FNUZ", 0, 8}, {"F6_E2M3", 0, 6},   {"F6_E3M2", 0, 6},
    {"F4", 0, 4},          {"C64", 0, 64},
};

const char *tgi_safetensors_dtype_name(tg_dtype dtype) {
    const file_dtype *found = file_dtypes;
    while (found->dtype != dtype)
        found++;
    return found->name;
}

/* One entry of a header. */
typedef struct extent {
    const char *name;
    const file_dtype *type;
    tg_view info;
    uint64_t begin, end;
} extent;

static const char *describe_other_format(const char *start, size_t size) {
    static const struct {
        const char *magic, *description;
    } others[] = {
        {"PK\3\4", "a zip archive, such as a PyTorch checkpoint or an .npz file"},
        {"GGUF", "a GGUF file"},
        {"\x93NUMPY", "an .npy file"},
    };
    for (size_t i = 0; i < TGI_COUNT(others); i++)
        if (size >= strlen(others[i].magic) &&
            !memcmp(start, others[i].magic, strlen(others[i].magic)))
            return others[i].description;
    return tgi_describe_impostor(start, size);
}

static bool read_header_length(tgi_source *source, uint64_t size, const char *file,
                               uint64_t *length, tg_error *err) {
    char start[256] = {0};
    const size_t got = size < sizeof start ? (size_t)size : sizeof start;
    if (!size)
        return tg_fail(err, TG_ERROR_FORMAT, "%s is empty", file);
    if (!source->type->read(source, 0, start, got, err))
        return false;
    memcpy(length, start, sizeof *length);
    const bool opens_json = got > 8 && start[8] && strchr("{ \t\r\n", start[8]);
    /* Text in the first eight bytes reads as a length far beyond this. */
    if (!(opens_json || got <= 8) || *length >> 40) {
        const char *other = describe_other_format(start, got);
        return other ? tg_fail(err, TG_ERROR_FORMAT, "%s is %s, not safetensors", file, other)
                     : tg_fail(err, TG_ERROR_FORMAT, "%s is not a safetensors file", file);
    }
    if (*length > TGI_MAX_HEADER_BYTES)
        return tg_fail(err, TG_ERROR_LIMIT,
                       "the header of %s has %" PRIu64 " bytes; the limit is %d", file, *length,
                       TGI_MAX_HEADER_BYTES);
    return 8 + *length <= size || tgi_fail_cut_short(file, size, 8 + *length, err);
}

static tgi_json *read_header(tgi_catalog *catalog, tgi_source *source, size_t length,
                             const char *file, bool *has_nuls, tg_error *err) {
    const char *what = tgi_pool_format(&catalog->pool, err, "the header of %s", file);
    char *text = tgi_alloc(&catalog->pool.allocator, length + 1, 1, err);
    tgi_json *header = text && source->type->read(source, 8, text, length, err)
                           ? tgi_json_parse_with_nuls(text, length, has_nuls, what, err)
                           : NULL;
    tgi_free(&catalog->pool.allocator, text);
    if (header && tgi_json_type_of(header) != TGI_JSON_OBJECT)
        tg_fail(err, TG_ERROR_FORMAT, "%s is not a JSON object", what);
    return header;
}

/* A string that we read, and so cannot cut short at a NUL. */
static const char *whole_string(const tgi_json *object, const char *key, tg_error *err) {
    const tgi_json *value = tgi_json_get(object, key);
    const char *string = tgi_json_string(value);
    if (string && strlen(string) != tgi_json_size(value))
        tg_fail(err, TG_ERROR_FORMAT, "its %s holds a NUL", key);
    return string;
}

static bool check_version(const char *version, const char *known, const char *file, tg_error *err) {
    return !version || !strcmp(version, known) ||
           tg_fail(err, TG_ERROR_UNSUPPORTED,
                   "%s has format version %s, which needs a later libtgraph than %s", file, version,
                   tg_version());
}

static bool read_metadata(tgi_catalog *catalog, const tgi_json *metadata, const char *file,
                          tg_error *err) {
    const tgi_json_type type = tgi_json_type_of(metadata);
    bool valid = type == TGI_JSON_ABSENT || type == TGI_JSON_NULL || type == TGI_JSON_OBJECT;
    for (tgi_json_member member = {0}; valid && tgi_json_next(metadata, &member);)
        valid = tgi_json_string(member.value) != NULL;
    if (!valid)
        return tg_fail(err, TG_ERROR_FORMAT, "%s: the metadata must map strings to strings", file);
    const char *version = whole_string(metadata, TGI_VERSION_KEY, err);
    const char *structure = whole_string(metadata, TGI_STRUCTURE_KEY, err);
    const char *graph_version = whole_string(metadata, TGI_GRAPH_KEY, err);
    if (err->code)
        return tgi_error_prefix(err, "%s", file);
    catalog->is_graph = catalog->is_graph || graph_version;
    if (!check_version(version, TGI_FILE_VERSION, file, err) ||
        !check_version(graph_version, TGI_GRAPH_VERSION, file, err))
        return false;
    if (!version != !structure)
        return tg_fail(err, TG_ERROR_FORMAT, "%s: the metadata lacks %s", file,
                       version ? TGI_STRUCTURE_KEY : TGI_VERSION_KEY);
    if (structure && catalog->structure && strcmp(structure, catalog->structure) != 0)
        return tg_fail(err, TG_ERROR_FORMAT, "%s was saved from another tree than the other shards",
                       file);
    if (structure)
        catalog->structure = tgi_pool_string(&catalog->pool, structure, err);
    return !err->code;
}

static bool read_sizes(const tgi_json *array, int64_t *sizes) {
    bool valid = tgi_json_type_of(array) == TGI_JSON_ARRAY;
    for (size_t i = 0; valid && i < tgi_json_size(array); i++) {
        const tgi_json *item = tgi_json_item(array, i);
        sizes[i] = tgi_json_integer(item);
        valid = tgi_json_type_of(item) == TGI_JSON_INTEGER && sizes[i] >= 0;
    }
    return valid;
}

static const file_dtype *read_dtype(const tgi_json *entry, tg_error *err) {
    const char *name = whole_string(entry, "dtype", err);
    for (size_t i = 0; name && i < TGI_COUNT(file_dtypes); i++)
        if (!strcmp(file_dtypes[i].name, name))
            return &file_dtypes[i];
    if (name)
        tg_fail(err, TG_ERROR_UNSUPPORTED, "the dtype %s is unknown", name);
    else
        tg_fail(err, TG_ERROR_FORMAT, "it has no dtype");
    return NULL;
}

static bool read_extent(const tgi_json *entry, extent *found, tg_error *err) {
    const tgi_json *shape = tgi_json_get(entry, "shape");
    const tgi_json *offsets = tgi_json_get(entry, "data_offsets");
    const size_t rank = tgi_json_size(shape);
    int64_t sizes[TG_MAX_RANK] = {0};
    int64_t range[2] = {0};
    found->type = read_dtype(entry, err);
    if (!found->type || err->code)
        return false;
    if (rank > TG_MAX_RANK)
        return tg_fail(err, TG_ERROR_LIMIT, "it has rank %zu; the limit is %d", rank, TG_MAX_RANK);
    if (!read_sizes(shape, sizes))
        return tg_fail(err, TG_ERROR_FORMAT, "its shape is not a list of sizes");
    if (tgi_json_size(offsets) != 2 || !read_sizes(offsets, range) || range[0] > range[1])
        return tg_fail(err, TG_ERROR_FORMAT, "its data_offsets are not a start and an end");
    found->begin = (uint64_t)range[0];
    found->end = (uint64_t)range[1];
    found->info =
        tg_view_of(NULL, found->type->dtype ? found->type->dtype : TG_U8, (int)rank, sizes);
    if (!tgi_view_check(&found->info, err))
        return false;
    const int64_t count = tgi_view_count(&found->info);
    int64_t bits = 0;
    return (tgi_mul(count, found->type->bits, &bits) && bits % 8 == 0 &&
            bits / 8 == range[1] - range[0]) ||
           tg_fail(err, TG_ERROR_FORMAT, "%" PRId64 " values of %s do not take %" PRId64 " bytes",
                   count, found->type->name, range[1] - range[0]);
}

static int compare_extents(const void *first, const void *second) {
    const extent *a = first;
    const extent *b = second;
    if (a->begin != b->begin)
        return a->begin < b->begin ? -1 : 1;
    return (a->end > b->end) - (a->end < b->end);
}

static bool check_tiling(extent *extents, size_t count, uint64_t start, uint64_t size,
                         const char *file, tg_error *err) {
    qsort(extents, count, sizeof *extents, compare_extents);
    uint64_t end = 0;
    for (size_t i = 0; i < count; end = extents[i++].end)
        if (extents[i].begin != end)
            return tg_fail(err, TG_ERROR_FORMAT, "%s: tensor %s %s", file, extents[i].name,
                           extents[i].begin < end ? "overlaps another"
                                                  : "follows a hole in the data");
    if (start + end > size)
        return tgi_fail_cut_short(file, size, start + end, err);
    return start + end == size ||
           tg_fail(err, TG_ERROR_FORMAT, "%s has %" PRIu64 " bytes after its last tensor", file,
                   size - start - end);
}

static tg_tensor *make_tensor(tg_arena *arena, const extent *found, tgi_source *source,
                              uint64_t start, bool copy, tg_error *err) {
    tgi_heap *heap = tgi_arena_heap(arena);
    const tg_dtype dtype = found->type->dtype;
    tgi_source *own = NULL;
    if (!dtype)
        source = own = tgi_source_of_unsupported(heap, found->name, found->type->name, err);
    else if (dtype == TG_BOOL)
        source = own = tgi_source_of_bools(heap, source, err);
    if (!source)
        return NULL;
    tg_tensor *tensor = (copy && dtype ? tgi_tensor_copy_from_source : tgi_tensor_from_source)(
        heap, &found->info, source, start + found->begin, err);
    tgi_source_release(own);
    return tgi_arena_adopt(arena, tensor, err);
}

bool tgi_safetensors_add(tgi_catalog *catalog, tgi_source *source, uint64_t size, const char *file,
                         bool copy, tg_error *err) {
    const tg_allocator *allocator = &catalog->pool.allocator;
    uint64_t length = 0;
    if (err->code || !read_header_length(source, size, file, &length, err))
        return false;
    bool has_nuls = false;
    tgi_json *header = read_header(catalog, source, (size_t)length, file, &has_nuls, err);
    extent *extents = tgi_alloc(allocator, tgi_json_size(header), sizeof *extents, err);
    size_t count = 0;
    for (tgi_json_member member = {0}; extents && !err->code && tgi_json_next(header, &member);) {
        const char *nul = has_nuls ? tgi_json_nul_in_key(member.key) : NULL;
        if (nul)
            tg_fail(err, TG_ERROR_UNSUPPORTED, "%s: a tensor's name holds a NUL, after \"%.*s\"",
                    file, (int)(nul - member.key), member.key);
        else if (!strcmp(member.key, TGI_METADATA_KEY))
            read_metadata(catalog, member.value, file, err);
        else if (read_extent(member.value, &extents[count], err))
            extents[count++].name = member.key;
        else
            tgi_error_prefix(err, "%s: tensor %s", file, member.key);
    }
    if (extents && !err->code)
        check_tiling(extents, count, 8 + length, size, file, err);
    for (size_t i = 0; i < count && !err->code; i++) {
        const tgi_entry entry = {
            .name = tgi_pool_string(&catalog->pool, extents[i].name, err),
            .file = file,
            .tensor = make_tensor(catalog->arena, &extents[i], source, 8 + length, copy, err)};
        TGI_PUSH(allocator, &catalog->entries, entry, err);
    }
    tgi_free(allocator, extents);
    tgi_json_free(header);
    return !err->code;
}
