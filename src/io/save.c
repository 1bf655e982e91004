#include "base/file.h"
#include "base/replacement.h"
#include "io/structure.h"
#include "tree/tree.h"

#include <tgraph/io.h>

#include <inttypes.h>

enum { BUFFER_BYTES = 256 << 10, WIDEST_DTYPE = 8 };

/* Wider dtypes go first, so that every tensor is aligned without holes. */
static const tgi_entry *in_file_order(tgi_catalog *catalog, tg_error *err) {
    const size_t count = catalog->entries.count;
    tgi_entry *ordered = tgi_pool_alloc(&catalog->pool, count, sizeof *ordered, err);
    for (size_t width = WIDEST_DTYPE, placed = 0; ordered && width; width /= 2)
        for (size_t i = 0; i < count; i++)
            if (tg_dtype_size(catalog->entries.items[i].tensor->info.dtype) == width)
                ordered[placed++] = catalog->entries.items[i];
    return ordered;
}

static void describe_tensor(tgi_json_text *header, const tgi_entry *entry, int64_t *offset,
                            tg_error *err) {
    const tg_view *info = &entry->tensor->info;
    const int64_t begin = *offset;
    if (!tgi_add(begin, (int64_t)tgi_view_bytes(info), offset))
        tg_fail(err, TG_ERROR_LIMIT, "the tensors are too large for one file");
    tgi_json_append(header, err, ",");
    tgi_json_append_string(header, entry->name, strlen(entry->name), err);
    tgi_json_append(header, err, ":{\"dtype\":\"%s\",\"shape\":[",
                    tgi_safetensors_dtype_name(info->dtype));
    for (int axis = 0; axis < info->rank; axis++)
        tgi_json_append(header, err, "%s%" PRId64, axis ? "," : "", info->shape[axis]);
    tgi_json_append(header, err, "],\"data_offsets\":[%" PRId64 ",%" PRId64 "]}", begin, *offset);
}

/* Returns the size of the data. What `tg_load` would refuse is refused here. */
static int64_t make_header(tgi_json_text *header, const tgi_json_text *metadata,
                           const tgi_entry *entries, size_t count, tg_error *err) {
    /* transformers refuses metadata that does not name a framework. */
    tgi_json_append(header, err, "{\"" TGI_METADATA_KEY "\":{\"format\":\"pt\",%.*s}",
                    (int)tgi_min((int64_t)metadata->bytes.count, TGI_MAX_HEADER_BYTES),
                    metadata->bytes.items);
    int64_t offset = 0;
    for (size_t i = 0; i < count && !err->code; i++)
        describe_tensor(header, &entries[i], &offset, err);
    tgi_json_append(header, err, "}%*s", (int)(-(header->bytes.count + 1) % WIDEST_DTYPE), "");
    if (header->bytes.count > TGI_MAX_HEADER_BYTES)
        tg_fail(err, TG_ERROR_LIMIT, "the header would have %zu bytes; the limit is %d",
                header->bytes.count, TGI_MAX_HEADER_BYTES);
    tgi_json_check_bound(header->bytes.items, header->bytes.count, "the header", err);
    return offset;
}

static void write_data(tgi_replacement *file, const tgi_entry *entries, size_t count, char *buffer,
                       size_t capacity, tg_error *err) {
    size_t held = 0;
    for (size_t i = 0; i < count && !err->code; i++) {
        const size_t size = tg_tensor_bytes(entries[i].tensor);
        for (size_t done = 0, piece = 0; done < size && !err->code; done += piece) {
            piece = size - done < capacity ? size - done : capacity;
            if (held + piece > capacity) {
                tgi_replacement_write(file, buffer, held, err);
                held = 0;
            }
            tgi_tensor_read_bytes(entries[i].tensor, done, buffer + held, piece, err);
            held += piece;
        }
    }
    tgi_replacement_write(file, buffer, held, err);
}

void tgi_safetensors_save(tgi_catalog *catalog, const tgi_json_text *metadata, const char *path,
                          tg_error *err) {
    const tg_allocator *allocator = &catalog->pool.allocator;
    const size_t count = catalog->entries.count;
    /* Else saving a model over its own file would leave one that no reader of GGUF opens. */
    if (tgi_has_suffix(path, ".gguf"))
        tg_fail(err, TG_ERROR_ARGUMENT, "the library writes safetensors, not GGUF");
    tgi_json_text header = {*allocator};
    const tgi_entry *entries = in_file_order(catalog, err);
    const int64_t data_size = make_header(&header, metadata, entries, count, err);
    const size_t capacity = (size_t)tgi_min(data_size, BUFFER_BYTES);
    char *buffer = tgi_realloc(allocator, NULL, capacity, err);
    tgi_error_prefix(err, "cannot save %s", path);

    tgi_replacement file;
    const uint64_t length = header.bytes.count;
    tgi_replacement_start(&file, path, err);
    tgi_replacement_write(&file, &length, sizeof length, err);
    tgi_replacement_write(&file, header.bytes.items, header.bytes.count, err);
    write_data(&file, entries, count, buffer, capacity, err);
    tgi_replacement_finish(&file, err);
    tgi_free(allocator, buffer);
    tgi_free(allocator, header.bytes.items);
}

static void save(tg_arena *scratch, const tg_tree *tree, const char *path, tg_error *err) {
    tgi_catalog catalog = tgi_catalog_in(scratch);
    const tg_allocator *allocator = &catalog.pool.allocator;
    tgi_json_text structure = {*allocator};
    tgi_json_text metadata = {*allocator};
    /* Copying refuses what loading could not rebuild, such as two struct fields of one name. */
    tgi_structure_write(tgi_rebuild(scratch, tree, NULL, err), &structure, &catalog, err);
    tgi_json_check_bound(structure.bytes.items, structure.bytes.count, "the structure", err);
    tgi_json_append(&metadata, err,
                    "\"" TGI_VERSION_KEY "\":\"" TGI_FILE_VERSION "\",\"" TGI_STRUCTURE_KEY "\":");
    tgi_json_append_string(&metadata, structure.bytes.items, structure.bytes.count, err);
    tgi_free(allocator, structure.bytes.items);
    tgi_safetensors_save(&catalog, &metadata, path, err);
    tgi_free(allocator, metadata.bytes.items);
    tgi_catalog_free(&catalog);
}

bool tg_save(const tg_tree *tree, const char *path, tg_error *err) {
    TGI_ENTER(err, false);
    if (!TGI_REQUIRE(tree, err) || !TGI_REQUIRE(path, err))
        return false;
    tg_arena *scratch = tg_arena_new(&(tg_arena_options){tgi_tree_allocator(tree)}, err);
    if (scratch)
        save(scratch, tree, path, err);
    tg_arena_free(scratch);
    return !err->code;
}
