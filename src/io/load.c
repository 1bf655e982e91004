/* From a path to the files that it stands for, and from those to a tree. */
#include "base/file.h"
#include "base/json.h"
#include "io/gguf.h"
#include "io/graph_format.h"
#include "io/names.h"
#include "io/source.h"
#include "io/structure.h"

#include <tgraph/io.h>

#include <inttypes.h>

enum { MAX_INDEX_BYTES = 100000000 };

static const char *beside(tgi_pool *pool, const char *path, const char *name, tg_error *err) {
    return tgi_pool_format(pool, err, "%.*s%s", (int)tgi_folder_length(path), path, name);
}

static bool add_shard(tgi_catalog *catalog, const char *path, bool map, tg_error *err) {
    uint64_t size = 0;
    tgi_source *source = tgi_source_of_file(tgi_arena_heap(catalog->arena), path, map, &size, err);
    const bool added = source && tgi_safetensors_add(catalog, source, size, path, false, err);
    tgi_source_release(source);
    return added;
}

/* The name of part `index`, from 0, if `name` is that of part `known` of `count`; else NULL. */
static const char *name_of_part(tgi_pool *pool, const char *name, int64_t known, int64_t index,
                                int64_t count, tg_error *err) {
    const char *own = tgi_pool_format(pool, err, "-%05d-of-%05d.gguf", (int)known + 1, (int)count);
    if (!own || !name || !tgi_has_suffix(name, own))
        return NULL;
    return tgi_pool_format(pool, err, "%.*s-%05d-of-%05d.gguf", (int)(strlen(name) - strlen(own)),
                           name, (int)index + 1, (int)count);
}

static void add_other_parts(tgi_catalog *catalog, const char *path, bool map, tgi_gguf_split first,
                            tg_error *err) {
    int64_t tensors = first.own_tensors;
    if (first.index)
        tg_fail(err, TG_ERROR_ARGUMENT, "%s is part %d of %d: load the first part", path,
                (int)first.index + 1, (int)first.count);
    for (int64_t index = 1; index < first.count && !err->code; index++) {
        const char *other = name_of_part(&catalog->pool, path, 0, index, first.count, err);
        if (!other) {
            tg_fail(err, TG_ERROR_ARGUMENT,
                    "%s is the first of %d parts, so its name must end in -00001-of-%05d.gguf",
                    path, (int)first.count, (int)first.count);
            return;
        }
        uint64_t size = 0;
        tgi_gguf_split split = {0};
        tgi_source *source =
            tgi_source_of_file(tgi_arena_heap(catalog->arena), other, map, &size, err);
        if (source && tgi_gguf_add(catalog, source, size, other, false, &split, err) &&
            (split.index != index || split.count != first.count))
            tg_fail(err, TG_ERROR_FORMAT, "%s says that it is part %d of %d", other,
                    (int)split.index + 1, (int)split.count);
        tgi_source_release(source);
        tensors += split.own_tensors;
    }
    if (first.count > 1 && first.all_tensors >= 0 && tensors != first.all_tensors)
        tg_fail(err, TG_ERROR_FORMAT, "the parts of %s hold %" PRId64 " tensors, not %" PRId64,
                path, tensors, first.all_tensors);
}

/* Adds a file of either format. Unless it is a part of a split GGUF file, it is part 0 of 1. */
static tgi_gguf_split add_source(tgi_catalog *catalog, tgi_source *source, uint64_t size,
                                 const char *file, bool copy, tg_error *err) {
    tgi_gguf_split split = {.count = 1};
    if (source && tgi_is_gguf(source, size, err))
        tgi_gguf_add(catalog, source, size, file, copy, &split, err);
    else
        tgi_safetensors_add(catalog, source, size, file, copy, err);
    tgi_source_release(source);
    return split;
}

static void add_file(tgi_catalog *catalog, const char *path, bool map, tg_error *err) {
    uint64_t size = 0;
    tgi_source *source = tgi_source_of_file(tgi_arena_heap(catalog->arena), path, map, &size, err);
    add_other_parts(catalog, path, map, add_source(catalog, source, size, path, false, err), err);
}

typedef struct shard_reader {
    tgi_catalog *catalog;
    const char *index;
    const tgi_json *weight_map;
    bool map;
    TGI_ARRAY(const char *) opened;
    tgi_table opened_names, tensor_names;
} shard_reader;

/* Drops the entries from `first` on that the index places in another shard than `shard`. */
static void keep_own_tensors(shard_reader *reader, size_t first, const char *shard, tg_error *err) {
    tgi_catalog *catalog = reader->catalog;
    size_t kept = first;
    for (size_t i = first; i < catalog->entries.count && !err->code; i++) {
        const tgi_entry entry = catalog->entries.items[i];
        const char *home = tgi_json_string(tgi_json_get(reader->weight_map, entry.name));
        if (home && strcmp(home, shard) != 0)
            continue;
        const tgi_entry *twin = tgi_catalog_find(catalog, &reader->tensor_names, entry.name);
        if (twin)
            tg_fail(err, TG_ERROR_FORMAT, "tensor %s is in both %s and %s", entry.name, twin->file,
                    entry.file);
        tgi_table_add(&reader->tensor_names, &catalog->pool.allocator,
                      tgi_hash_string(0, entry.name), kept, err);
        catalog->entries.items[kept++] = entry;
    }
    catalog->entries.count = kept;
}

static bool open_shard_once(shard_reader *reader, const char *shard, tg_error *err) {
    tgi_catalog *catalog = reader->catalog;
    const tg_allocator *allocator = &catalog->pool.allocator;
    const uint64_t hash = tgi_hash_string(0, shard);
    for (size_t probe = 0, i = 0;
         reader->opened.items && tgi_table_next(&reader->opened_names, hash, &probe, &i);)
        if (!strcmp(reader->opened.items[i], shard))
            return true;
    const size_t first = catalog->entries.count;
    const char *path = beside(&catalog->pool, reader->index, shard, err);
    if (!path || !add_shard(catalog, path, reader->map, err))
        return false;
    keep_own_tensors(reader, first, shard, err);
    return TGI_PUSH(allocator, &reader->opened, shard, err) &&
           tgi_table_add(&reader->opened_names, allocator, hash, reader->opened.count - 1, err) &&
           !err->code;
}

static bool is_plain_name(const char *name) {
    return name && tgi_stays_in_folder(name) && !strpbrk(name, "/\\");
}

static void add_shards(tgi_catalog *catalog, const char *path, bool map, tg_error *err) {
    const tg_allocator *allocator = &catalog->pool.allocator;
    tgi_json *index = tgi_json_load_bounded(allocator, path, MAX_INDEX_BYTES, err);
    shard_reader reader = {catalog, path, tgi_json_get(index, "weight_map"), map};
    if (tgi_json_type_of(reader.weight_map) != TGI_JSON_OBJECT)
        tg_fail(err, TG_ERROR_FORMAT, "%s is not an index of shards: it has no weight_map", path);
    for (tgi_json_member member = {0}; !err->code && tgi_json_next(reader.weight_map, &member);) {
        const char *shard = tgi_json_string(member.value);
        if (!is_plain_name(shard))
            tg_fail(err, TG_ERROR_FORMAT, "%s: the shard of %s is not a plain file name", path,
                    member.key);
        else if (open_shard_once(&reader, shard, err) &&
                 !tgi_catalog_find(catalog, &reader.tensor_names, member.key))
            tg_fail(err, TG_ERROR_FORMAT, "%s places %s in %s, which does not have it", path,
                    member.key, shard);
    }
    tgi_free(allocator, reader.opened.items);
    tgi_table_free(&reader.opened_names, allocator);
    tgi_table_free(&reader.tensor_names, allocator);
    tgi_json_free(index);
}

/* The folder's only GGUF file, or the first part if all are parts of one. */
static const char *find_gguf(tgi_pool *pool, const char *folder, tg_error *err) {
    const char *name = NULL;
    const int64_t count = (int64_t)tgi_folder_find(pool, folder, ".gguf", &name, err);
    const char *first = count == 1 ? name : NULL;
    for (int64_t known = 0; !first && known < count; known++)
        first = name_of_part(pool, name, known, 0, count, err);
    if (!count)
        tg_fail(err, TG_ERROR_NOT_FOUND,
                "%s has no model.safetensors, nor any other safetensors or GGUF file", folder);
    else if (!first)
        tg_fail(err, TG_ERROR_ARGUMENT,
                "%s has %" PRId64 " files that end in .gguf: name the one to load", folder, count);
    return first;
}

static const char *find_model(tgi_pool *pool, const char *folder, tg_error *err) {
    static const char *const suffixes[] = {".safetensors.index.json", ".safetensors"};
    const char *slash = tgi_has_suffix(folder, "/") ? "" : "/";
    for (size_t i = 0; i < TGI_COUNT(suffixes); i++) {
        const char *path = tgi_pool_format(pool, err, "%s%smodel%s", folder, slash, suffixes[i]);
        if (!path || tgi_file_exists(path))
            return path;
    }
    for (size_t i = 0; i < TGI_COUNT(suffixes) && !err->code; i++) {
        const char *name = NULL;
        const size_t count = tgi_folder_find(pool, folder, suffixes[i], &name, err);
        /* One shard of several is not the model. */
        if (count && strstr(name, "-of-0") && !strstr(name, "-of-00001."))
            tg_fail(err, TG_ERROR_NOT_FOUND, "%s has shards but no model%s", folder, suffixes[0]);
        else if (count > 1)
            tg_fail(err, TG_ERROR_ARGUMENT, "%s has %zu files that end in %s: name the one to load",
                    folder, count, suffixes[i]);
        else if (count)
            return tgi_pool_format(pool, err, "%s%s%s", folder, slash, name);
    }
    const char *name = err->code ? NULL : find_gguf(pool, folder, err);
    return name ? tgi_pool_format(pool, err, "%s%s%s", folder, slash, name) : NULL;
}

static tg_tree *finish(tgi_catalog *catalog, const char *what, const char *config_path,
                       tg_error *err) {
    tg_tree *tree = NULL;
    if (!err->code) {
        tree = catalog->is_graph    ? tgi_tree_from_program(catalog, err)
               : catalog->structure ? tgi_tree_from_structure(catalog, err)
                                    : tgi_tree_from_names(catalog, config_path, err);
        tgi_error_prefix(err, "%s", what);
    }
    tgi_catalog_free(catalog);
    return tree;
}

tg_tree *tg_load(tg_arena *arena, const char *path, const tg_load_options *options, tg_error *err) {
    TGI_ENTER(err, NULL);
    if (!TGI_REQUIRE(arena, err) || !TGI_REQUIRE(path, err))
        return NULL;
    tgi_catalog catalog = tgi_catalog_in(arena);
    const bool map = options && options->map;
    const char *file = tgi_is_folder(path) ? find_model(&catalog.pool, path, err) : path;
    if (file && tgi_has_suffix(file, ".json"))
        add_shards(&catalog, file, map, err);
    else if (file)
        add_file(&catalog, file, map, err);
    const char *config_path = file ? beside(&catalog.pool, file, "config.json", err) : NULL;
    return finish(&catalog, path, config_path, err);
}

tg_tree *tg_load_memory(tg_arena *arena, const void *bytes, size_t size,
                        const tg_load_options *options, tg_error *err) {
    TGI_ENTER(err, NULL);
    if (!TGI_REQUIRE(arena, err) || !TGI_REQUIRE(bytes, err))
        return NULL;
    const char *what = "the buffer";
    tgi_catalog catalog = tgi_catalog_in(arena);
    tgi_source *source = tgi_source_of_memory(tgi_arena_heap(arena), bytes, err);
    if (add_source(&catalog, source, size, what, !(options && options->map), err).count > 1)
        tg_fail(err, TG_ERROR_UNSUPPORTED,
                "the buffer is one part of a split GGUF file, which loads only from a path");
    return finish(&catalog, what, NULL, err);
}
