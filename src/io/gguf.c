#include "io/gguf.h"

#include "base/file.h"
#include "io/gguf_reader.h"
#include "io/source.h"
#include "tensor/format.h"

#include <inttypes.h>

#define MAGIC "GGUF"

enum { DEFAULT_ALIGNMENT = 32, MOST_PARTS = 99999 };
/* The fewest bytes that an entry can take. */
enum { LEAST_KEY = 8 + 4 + 1, LEAST_TENSOR = 8 + 4 + 4 + 8 };

typedef struct tensor_type {
    char name[8];
    uint8_t dtype; /* TG_U8 for blocks, and TG_NO_DTYPE if it is not supported */
    uint8_t mode;
} tensor_type;

/* clang-format off */
static const tensor_type tensor_types[] = {
    [0] = {"F32", TG_F32}, {"F16", TG_F16},
    [2] = {"Q4_0", TG_U8, TG_QUANT_Q4_0}, {"Q4_1", TG_U8, TG_QUANT_Q4_1},
    [6] = {"Q5_0", TG_U8, TG_QUANT_Q5_0}, {"Q5_1", TG_U8, TG_QUANT_Q5_1},
    [8] = {"Q8_0", TG_U8, TG_QUANT_Q8_0}, {"Q8_1"},
    [10] = {"Q2_K", TG_U8, TG_QUANT_Q2_K}, {"Q3_K", TG_U8, TG_QUANT_Q3_K},
    [12] = {"Q4_K", TG_U8, TG_QUANT_Q4_K}, {"Q5_K", TG_U8, TG_QUANT_Q5_K},
    [14] = {"Q6_K", TG_U8, TG_QUANT_Q6_K}, {"Q8_K"},
    [16] = {"IQ2_XXS"}, {"IQ2_XS"}, {"IQ3_XXS"}, {"IQ1_S"}, {"IQ4_NL"}, {"IQ3_S"}, {"IQ2_S"},
    [23] = {"IQ4_XS"},
    [24] = {"I8", TG_I8}, {"I16", TG_I16}, {"I32", TG_I32}, {"I64", TG_I64}, {"F64", TG_F64},
    [29] = {"IQ1_M"}, {"BF16", TG_BF16},
    [34] = {"TQ1_0"}, {"TQ2_0"},
    [39] = {"MXFP4"}, {"NVFP4"}, {"Q1_0"},
};
/* clang-format on */

typedef struct extent {
    const char *name;
    tg_view info;
    tg_quant quant; /* `bits` is 0 for a dense tensor */
    uint64_t offset;
} extent;

bool tgi_is_gguf(tgi_source *source, uint64_t size, tg_error *err) {
    /* As the length of a safetensors header, these bytes would be past its limit. */
    char start[sizeof MAGIC] = {0};
    return size >= strlen(MAGIC) && source->type->read(source, 0, start, strlen(MAGIC), err) &&
           !strcmp(start, MAGIC);
}

static void read_version(tgi_gguf_reader *reader) {
    if (!tgi_is_gguf(reader->source, reader->size, reader->err))
        tg_fail(reader->err, TG_ERROR_FORMAT, "it is not a GGUF file");
    const uint32_t version = (uint32_t)(tgi_gguf_number(reader, 8) >> 32);
    if (version && !(version & 0xffffff))
        tg_fail(reader->err, TG_ERROR_UNSUPPORTED, "big-endian GGUF is not supported");
    else if (version != 2 && version != 3)
        tg_fail(reader->err, TG_ERROR_UNSUPPORTED,
                "GGUF version %" PRIu32 " is not supported, only 2 and 3", version);
}

static void add_entry(tgi_gguf_reader *reader, tgi_entry entry) {
    tgi_catalog *catalog = reader->catalog;
    entry.file = reader->file;
    if (!reader->err->code)
        TGI_PUSH(&catalog->pool.allocator, &catalog->entries, entry, reader->err);
}

static void read_metadata(tgi_gguf_reader *reader, uint64_t count, int64_t *alignment,
                          tgi_gguf_split *split) {
    const struct {
        const char *key;
        int64_t *value, least, most;
    } settings[] = {{"general.alignment", alignment, 1, UINT32_MAX},
                    {"split.no", &split->index, 0, MOST_PARTS},
                    {"split.count", &split->count, 0, MOST_PARTS},
                    {"split.tensors.count", &split->all_tensors, 0, INT64_MAX}};
    tg_error *err = reader->err;
    const bool is_kept = !reader->catalog->entries.count;
    for (uint64_t i = 0; i < count; i++) {
        const char *key = tgi_gguf_name(reader);
        if (!key)
            return;
        tg_tree *node = tgi_gguf_value(reader);
        for (size_t s = 0; node && s < TGI_COUNT(settings); s++) {
            if (strcmp(key, settings[s].key) != 0)
                continue;
            const tg_static value = tg_tree_static(node, NULL, NULL);
            if (value.type == TG_STATIC_INT && value.integer >= settings[s].least &&
                value.integer <= settings[s].most)
                *settings[s].value = value.integer;
            else
                tg_fail(err, TG_ERROR_FORMAT, "it is not an integer from %" PRId64 " to %" PRId64,
                        settings[s].least, settings[s].most);
        }
        tgi_error_prefix(err, "key %.300s", key);
        const char *name = tgi_pool_format(&reader->catalog->pool, err, "metadata.%s", key);
        if (is_kept)
            add_entry(reader, (tgi_entry){name, .node = node});
    }
}

/* Turns the shape of the weights into that of the stored values. */
static bool apply_type(uint64_t number, extent *found, tg_error *err) {
    const tensor_type *type = number < TGI_COUNT(tensor_types) ? &tensor_types[number] : NULL;
    if (!type || !*type->name)
        return tg_fail(err, TG_ERROR_UNSUPPORTED, "its type, number %" PRIu64 ", is unknown",
                       number);
    if (!type->dtype)
        return tg_fail(err, TG_ERROR_UNSUPPORTED, "its type %s is not supported", type->name);
    tg_view *info = &found->info;
    info->dtype = type->mode ? TG_F16 : type->dtype; /* so that the blocks' bytes cannot overflow */
    if (!tgi_view_check(info, err))
        return false;
    if (type->mode) {
        found->quant.mode = type->mode;
        tgi_quant_resolve(&found->quant, err);
        const int block = tgi_quant_block_size(found->quant);
        if (!info->rank || info->shape[info->rank - 1] % block)
            return tg_fail(err, TG_ERROR_FORMAT, "its rows are not whole %s blocks of %d",
                           type->name, block);
        int64_t *length = &info->shape[info->rank - 1];
        *length = tgi_quant_part_length(found->quant, TGI_CODES, *length);
    }
    *info = tg_view_of(NULL, type->dtype, info->rank, info->shape);
    return true;
}

static void read_extent(tgi_gguf_reader *reader, extent *found) {
    tg_error *err = reader->err;
    found->name = tgi_gguf_name(reader);
    if (!found->name)
        return;
    const uint64_t rank = tgi_gguf_number(reader, 4);
    if (rank > TG_MAX_RANK)
        tg_fail(err, TG_ERROR_LIMIT, "it has rank %" PRIu64 "; the limit is %d", rank, TG_MAX_RANK);
    else
        found->info.rank = (int)rank;
    for (int axis = found->info.rank - 1; axis >= 0; axis--) /* the file has the innermost first */
        found->info.shape[axis] = (int64_t)tgi_gguf_number(reader, 8);
    const uint64_t type = tgi_gguf_number(reader, 4);
    found->offset = tgi_gguf_number(reader, 8);
    if (err->code || !apply_type(type, found, err))
        tgi_error_prefix(err, "tensor %.300s", found->name);
}

/* Makes offsets count from the start of the file, and checks that the data is all there. */
static bool place(tgi_gguf_reader *reader, extent *extents, size_t count, int64_t alignment) {
    tg_error *err = reader->err;
    if (alignment & (alignment - 1) && alignment % 8)
        return tg_fail(err, TG_ERROR_FORMAT, "general.alignment is %" PRId64, alignment);
    const int64_t start = tgi_round_up((int64_t)reader->position, alignment);
    int64_t last = 0;
    int64_t total = 0;
    bool overlap = false;
    for (size_t i = 0; i < count; i++) {
        const int64_t size = (int64_t)tgi_view_bytes(&extents[i].info);
        int64_t begin = (int64_t)extents[i].offset;
        int64_t end = 0;
        if (begin < 0 || begin % alignment || !tgi_add(begin, start, &begin) ||
            !tgi_add(begin, size, &end))
            return tg_fail(err, TG_ERROR_FORMAT,
                           "tensor %.300s: its offset is misaligned or out of range",
                           extents[i].name);
        extents[i].offset = size ? (uint64_t)begin : 0;
        last = size ? tgi_max(last, end) : last;
        overlap = overlap || !tgi_add(total, size, &total);
    }
    if ((uint64_t)last > reader->size)
        return tgi_fail_cut_short("the file", reader->size, (uint64_t)last, err);
    /* Else a small file could ask for any amount of memory. */
    return !(overlap || total > tgi_max(last - start, 0)) ||
           tg_fail(err, TG_ERROR_FORMAT, "its tensors overlap");
}

/* Blocks go into the `weight` of a layer, beside its `quant`. */
static void add_tensor(tgi_gguf_reader *reader, const extent *found, bool copy) {
    tgi_catalog *catalog = reader->catalog;
    tg_error *err = reader->err;
    const char *name = found->name;
    if (found->quant.bits) {
        if (!tgi_has_suffix(name, ".weight") && strcmp(name, "weight") != 0)
            name = tgi_pool_format(&catalog->pool, err, "%s.weight", name);
        if (!name)
            return;
        const int layer_length = (int)(strlen(name) - strlen("weight"));
        const tg_static format = {TG_STATIC_QUANT, .quant = found->quant};
        add_entry(reader,
                  (tgi_entry){tgi_pool_format(&catalog->pool, err, "%.*squant", layer_length, name),
                              .node = tg_static_field(catalog->arena, format, err)});
    }
    tg_tensor *tensor = (copy ? tgi_tensor_copy_from_source : tgi_tensor_from_source)(
        tgi_arena_heap(catalog->arena), &found->info, reader->source, found->offset, err);
    add_entry(reader, (tgi_entry){name, .tensor = tgi_arena_adopt(catalog->arena, tensor, err)});
}

bool tgi_gguf_add(tgi_catalog *catalog, tgi_source *source, uint64_t size, const char *file,
                  bool copy, tgi_gguf_split *split, tg_error *err) {
    tgi_gguf_reader reader = {catalog, source, size, file, err};
    int64_t alignment = DEFAULT_ALIGNMENT;
    read_version(&reader);
    const size_t count = (size_t)tgi_gguf_entry_count(&reader, LEAST_TENSOR);
    *split = (tgi_gguf_split){.count = 1, .own_tensors = (int64_t)count, .all_tensors = -1};
    read_metadata(&reader, tgi_gguf_entry_count(&reader, LEAST_KEY), &alignment, split);
    extent *extents = tgi_alloc(&catalog->pool.allocator, count, sizeof *extents, err);
    for (size_t i = 0; extents && i < count; i++)
        read_extent(&reader, &extents[i]);
    if (extents && !err->code && place(&reader, extents, count, alignment))
        for (size_t i = 0; i < count && !err->code; i++)
            add_tensor(&reader, &extents[i], copy);
    tgi_free(&catalog->pool.allocator, extents);
    tgi_gguf_reader_free(&reader);
    return !err->code || tgi_error_prefix(err, "%s", file);
}
