#include "onnx/tensors.h"

#include "base/file.h"
#include "io/catalog.h"
#include "io/source.h"

#include <inttypes.h>
#include <stdlib.h>

/* All sparse tensors together may become this much, and so many times the size of the file. */
enum { SPARSE_BYTES = 64 << 20, SPARSE_RATIO = 100 };

enum {
    TENSOR_DIMS = 1,
    TENSOR_TYPE = 2,
    TENSOR_SEGMENT = 3,
    TENSOR_FLOATS = 4,
    TENSOR_INT32S = 5,
    TENSOR_INT64S = 7,
    TENSOR_NAME = 8,
    TENSOR_RAW = 9,
    TENSOR_DOUBLES = 10,
    TENSOR_UINT64S = 11,
    TENSOR_EXTERNAL = 13,
    TENSOR_LOCATION = 14,
};
enum { ENTRY_KEY = 1, ENTRY_VALUE = 2 };
enum { SPARSE_VALUES = 1, SPARSE_INDICES = 2, SPARSE_DIMS = 3 };

static const struct {
    char name[15];
    uint8_t dtype;
} element_types[] = {
    {"undefined"},
    {"float", TG_F32},
    {"uint8", TG_U8},
    {"int8", TG_I8},
    {"uint16", TG_U16},
    {"int16", TG_I16},
    {"int32", TG_I32},
    {"int64", TG_I64},
    {"string"},
    {"bool", TG_BOOL},
    {"float16", TG_F16},
    {"double", TG_F64},
    {"uint32", TG_U32},
    {"uint64", TG_U64},
    {"complex64"},
    {"complex128"},
    {"bfloat16", TG_BF16},
    {"float8e4m3fn"},
    {"float8e4m3fnuz"},
    {"float8e5m2"},
    {"float8e5m2fnuz"},
    {"uint4"},
    {"int4"},
    {"float4e2m1"},
    {"float8e8m0"},
    {"uint2"},
    {"int2"},
    {"float6e2m3"},
    {"float6e3m2"},
};

tg_dtype tgi_onnx_dtype(int64_t element_type) {
    return (uint64_t)element_type < TGI_COUNT(element_types) ? element_types[element_type].dtype
                                                             : TG_NO_DTYPE;
}

const char *tgi_onnx_type_name(int64_t element_type) {
    return (uint64_t)element_type < TGI_COUNT(element_types) ? element_types[element_type].name
                                                             : "unknown";
}

const char *tgi_onnx_describe_impostor(tgi_source *source, uint64_t size, tg_error *err) {
    char start[256];
    const size_t got = (size_t)tgi_min((int64_t)size, sizeof start);
    return got && source->type->read(source, 0, start, got, err) ? tgi_describe_impostor(start, got)
                                                                 : NULL;
}

/* 4-bit integers, a byte for each. */
typedef struct nibbles {
    tgi_source base;
    const tg_tensor *packed;
    uint8_t sign_bit;
} nibbles;

static bool read_nibbles(tgi_source *source, uint64_t offset, void *to, size_t size,
                         tg_error *err) {
    const nibbles *from = (const nibbles *)source;
    const size_t skipped = offset % 2;
    uint8_t *bytes = to;
    if (size && !tgi_tensor_read_bytes(from->packed, offset / 2, to, (skipped + size + 1) / 2, err))
        return false;
    /* From the end, so that no byte is overwritten before it is spread. */
    for (size_t i = size; i--;) {
        const unsigned code = bytes[(skipped + i) / 2] >> (skipped + i) % 2 * 4 & 0xfU;
        bytes[i] = (uint8_t)((code ^ from->sign_bit) - from->sign_bit);
    }
    return true;
}

static void destroy_nibbles(tgi_source *source) {
    tgi_tensor_release(((nibbles *)source)->packed);
    tgi_heap_free(source);
}

static tg_tensor *spread_nibbles(const tg_tensor *packed, const tg_view *info, tg_error *err) {
    static const tgi_source_type type = {read_nibbles, destroy_nibbles};
    nibbles *source = tgi_heap_alloc(packed->heap, sizeof *source, err);
    if (!source)
        return NULL;
    *source = (nibbles){{&type, 1}, tgi_tensor_retain(packed), info->dtype == TG_I8 ? 8 : 0};
    tg_tensor *tensor = tgi_tensor_from_source(packed->heap, info, &source->base, 0, err);
    tgi_source_release(&source->base);
    return tensor;
}

static tg_tensor *tensor_at(tgi_onnx_reader *reader, const tg_view *info, tgi_source *source,
                            tgi_span bytes) {
    tgi_heap *heap = tgi_arena_heap(reader->arena);
    tg_error *err = reader->wire.err;
    if (bytes.end - bytes.start != tgi_view_bytes(info))
        tg_fail(err, TG_ERROR_FORMAT, "it has %" PRIu64 " bytes, and %s needs %zu",
                bytes.end - bytes.start, tgi_view_name(info).text, tgi_view_bytes(info));
    if (err->code)
        return NULL;
    tgi_source *bools = info->dtype == TG_BOOL ? tgi_source_of_bools(heap, source, err) : NULL;
    source = bools ? bools : source;
    tg_tensor *tensor = reader->path || reader->map
                            ? tgi_tensor_from_source(heap, info, source, bytes.start, err)
                            : tgi_tensor_copy_from_source(heap, info, source, bytes.start, err);
    tgi_source_release(bools);
    return tgi_arena_adopt(reader->arena, tensor, err);
}

static tg_tensor *new_tensor(tgi_onnx_reader *reader, const tg_view *info) {
    tg_error *err = reader->wire.err;
    return tgi_arena_adopt(reader->arena,
                           tgi_tensor_new(tgi_arena_heap(reader->arena), info, false, err), err);
}

static int typed_field_of(tg_dtype dtype) {
    static const uint8_t fields[] = {[TG_F32] = TENSOR_FLOATS,
                                     [TG_F64] = TENSOR_DOUBLES,
                                     [TG_I64] = TENSOR_INT64S,
                                     [TG_U32] = TENSOR_UINT64S,
                                     [TG_U64] = TENSOR_UINT64S};
    return fields[dtype] ? fields[dtype] : TENSOR_INT32S;
}

/* Packed floats stay in the file. Other lists have no fixed stride, so they are decoded now. */
static tg_tensor *read_typed(tgi_onnx_reader *reader, const tgi_message *message,
                             const tg_view *info) {
    const int number = typed_field_of(info->dtype);
    const tgi_fields *fields = &message->fields[number];
    const tgi_wire_type type = info->dtype == TG_F32   ? TGI_WIRE_FIXED32
                               : info->dtype == TG_F64 ? TGI_WIRE_FIXED64
                                                       : TGI_WIRE_VARINT;
    if (type != TGI_WIRE_VARINT && fields->count == 1 && fields->types == 1U << TGI_WIRE_BYTES)
        return tensor_at(reader, info, reader->wire.source, fields->last);
    const int64_t count = tgi_view_count(info);
    const bool can_fit = (uint64_t)count <= fields->last.end - fields->first_tag;
    tg_tensor *tensor = can_fit ? new_tensor(reader, info) : NULL;
    uint8_t *data = tensor ? tensor->data : NULL;
    const int64_t found = tgi_message_numbers(message, number, type, data,
                                              tg_dtype_size(info->dtype), data ? count : 0);
    if (found != count)
        tg_fail(reader->wire.err, TG_ERROR_FORMAT,
                "it has %" PRId64 " values, and %s needs %" PRId64, found, tgi_view_name(info).text,
                count);
    for (int64_t i = 0; data && found == count && info->dtype == TG_BOOL && i < count; i++)
        data[i] = data[i] != 0;
    return tensor;
}

static const tgi_onnx_data_file *open_data_file(tgi_onnx_reader *reader, const char *location) {
    tg_error *err = reader->wire.err;
    tgi_pool *pool = reader->wire.pool;
    const uint64_t hash = tgi_hash_string(0, location);
    for (size_t probe = 0, i = 0; tgi_table_next(&reader->file_table, hash, &probe, &i);)
        if (!strcmp(reader->files.items[i].location, location))
            return &reader->files.items[i];
    if (!reader->path)
        tg_fail(err, TG_ERROR_UNSUPPORTED, "a model in memory cannot have external data (%s)",
                location);
    else if (!tgi_stays_in_folder(location))
        tg_fail(err, TG_ERROR_FORMAT, "its data, \"%s\", is not in or below the model's folder",
                location);
    if (err->code || !TGI_RESERVE(&pool->allocator, &reader->files, reader->files.count + 1, err))
        return NULL;
    const char *path = tgi_pool_format(pool, err, "%.*s%s", (int)tgi_folder_length(reader->path),
                                       reader->path, location);
    tgi_onnx_data_file *file = &reader->files.items[reader->files.count];
    *file = (tgi_onnx_data_file){location};
    if (path)
        file->source =
            tgi_source_of_file(tgi_arena_heap(reader->arena), path, reader->map, &file->size, err);
    if (!file->source)
        return NULL;
    tgi_table_add(&reader->file_table, &pool->allocator, hash, reader->files.count++, err);
    const char *impostor =
        err->code ? NULL : tgi_onnx_describe_impostor(file->source, file->size, err);
    if (impostor)
        tg_fail(err, TG_ERROR_FORMAT, "%s is %s, not a model's data", path, impostor);
    return err->code ? NULL : file;
}

void tgi_onnx_release_files(tgi_onnx_reader *reader) {
    for (size_t i = 0; i < reader->files.count; i++)
        tgi_source_release(reader->files.items[i].source);
    tgi_free(&reader->wire.pool->allocator, reader->files.items);
    tgi_table_free(&reader->file_table, &reader->wire.pool->allocator);
}

static uint64_t parse_byte_count(const char *key, const char *text, tg_error *err) {
    char *end = NULL;
    const long long value = strtoll(text, &end, 10);
    if (*end || value < 0 || value == INT64_MAX)
        tg_fail(err, TG_ERROR_FORMAT, "the %s of its data, \"%s\", is not a number of bytes", key,
                text);
    return (uint64_t)value;
}

static tg_tensor *read_external(tgi_onnx_reader *reader, const tgi_message *message,
                                const tg_view *info) {
    tg_error *err = reader->wire.err;
    const char *location = "";
    uint64_t offset = 0;
    uint64_t length = 0;
    for (tgi_span bytes = {0}; tgi_message_next(message, TENSOR_EXTERNAL, &bytes);) {
        tgi_message entry;
        tgi_message_open(&entry, &reader->wire, bytes);
        const char *key = tgi_message_name(&entry, ENTRY_KEY);
        if (!strcmp(key, "location"))
            location = tgi_message_name(&entry, ENTRY_VALUE);
        else if (!strcmp(key, "offset"))
            offset = parse_byte_count(key, tgi_message_name(&entry, ENTRY_VALUE), err);
        else if (!strcmp(key, "length"))
            length = parse_byte_count(key, tgi_message_name(&entry, ENTRY_VALUE), err);
    }
    const tgi_onnx_data_file *file = err->code ? NULL : open_data_file(reader, location);
    if (!file)
        return NULL;
    const tgi_span bytes = {offset, offset + (length ? length : tgi_view_bytes(info))};
    if (bytes.end > file->size)
        tgi_fail_cut_short(location, file->size, bytes.end, err);
    return tensor_at(reader, info, file->source, bytes);
}

static bool read_shape(const tgi_message *message, int number, tg_view *info) {
    int64_t shape[TG_MAX_RANK];
    tg_error *err = message->wire->err;
    const int64_t rank =
        tgi_message_numbers(message, number, TGI_WIRE_VARINT, shape, sizeof *shape, TG_MAX_RANK);
    if (rank > TG_MAX_RANK)
        return tg_fail(err, TG_ERROR_LIMIT, "it has rank %" PRId64 "; the limit is %d", rank,
                       TG_MAX_RANK);
    *info = tg_view_of(NULL, info->dtype, (int)rank, shape);
    if (!err->code && !tgi_view_check(info, err) && err->code == TG_ERROR_SHAPE)
        err->code = TG_ERROR_FORMAT;
    return !err->code;
}

static tg_tensor *read_values(tgi_onnx_reader *reader, const tgi_message *message,
                              const tg_view *info) {
    if (tgi_message_has(message, TENSOR_SEGMENT))
        tg_fail(reader->wire.err, TG_ERROR_UNSUPPORTED, "segments are not supported");
    if (tgi_message_integer(message, TENSOR_LOCATION, 0))
        return read_external(reader, message, info);
    if (tgi_message_has(message, TENSOR_RAW))
        return tensor_at(reader, info, reader->wire.source, tgi_message_bytes(message, TENSOR_RAW));
    return read_typed(reader, message, info);
}

tgi_onnx_tensor tgi_onnx_read_tensor(tgi_onnx_reader *reader, tgi_span bytes) {
    tg_error *err = reader->wire.err;
    tgi_message message;
    tgi_message_open(&message, &reader->wire, bytes);
    tgi_onnx_tensor read = {tgi_message_name(&message, TENSOR_NAME),
                            tgi_message_integer(&message, TENSOR_TYPE, 0)};
    tg_view info = {.dtype = read.element_type == TGI_ONNX_UINT4 ? TG_U8
                             : read.element_type == TGI_ONNX_INT4
                                 ? TG_I8
                                 : tgi_onnx_dtype(read.element_type)};
    if (err->code || !info.dtype)
        return read;
    if (read_shape(&message, TENSOR_DIMS, &info) && tgi_onnx_dtype(read.element_type)) {
        read.tensor = read_values(reader, &message, &info);
    } else if (!err->code) {
        const int64_t count = tgi_view_count(&info);
        const tg_view pairs = TG_VIEW(NULL, TG_U8, count / 2 + count % 2);
        const tg_tensor *packed = read_values(reader, &message, &pairs);
        if (packed)
            read.tensor = tgi_arena_adopt(reader->arena, spread_nibbles(packed, &info, err), err);
    }
    if (err->code)
        tgi_error_prefix(err, "tensor \"%s\"", read.name);
    return read;
}

/* Each index is a place in row-major order, or else a row of coordinates. */
static void place_values(tg_tensor *dense, const tg_tensor *values, const tg_tensor *indices,
                         tg_error *err) {
    const tg_view flat = TG_VIEW(NULL, TG_U8, tgi_view_count(&dense->info));
    const tg_view *space = indices->info.rank == 1 ? &flat : &dense->info;
    const size_t size = tg_dtype_size(dense->info.dtype);
    const char *from = tgi_tensor_pin(values, err);
    const int64_t *index = tgi_tensor_pin(indices, err);
    for (int64_t i = 0; index && !err->code && i < values->info.shape[0]; i++) {
        int64_t place = 0;
        for (int axis = 0; axis < space->rank && !err->code; axis++) {
            const int64_t at = index[i * space->rank + axis];
            if (at < 0 || at >= space->shape[axis])
                tg_fail(err, TG_ERROR_FORMAT, "its index %" PRId64 " is out of range", at);
            else
                place += at * space->strides[axis];
        }
        if (!err->code)
            memcpy((char *)dense->data + (size_t)place * size, from + (size_t)i * size, size);
    }
    if (from)
        tgi_tensor_unpin(values);
    if (index)
        tgi_tensor_unpin(indices);
}

static tg_tensor *densify(tgi_onnx_reader *reader, const tg_view *info, const tg_tensor *values,
                          const tg_tensor *indices) {
    tg_error *err = reader->wire.err;
    const tg_view *places = indices ? &indices->info : NULL;
    const bool fits = places && places->dtype == TG_I64 &&
                      places->shape[0] == values->info.shape[0] &&
                      (places->rank == 1 || (places->rank == 2 && places->shape[1] == info->rank));
    if (values->info.rank != 1 || (!fits && values->info.shape[0]))
        tg_fail(err, TG_ERROR_FORMAT, "its indices do not match its values");
    const int64_t limit = SPARSE_BYTES + SPARSE_RATIO * (int64_t)reader->wire.size;
    if (!tgi_add(reader->densified, (int64_t)tgi_view_bytes(info), &reader->densified) ||
        reader->densified > limit)
        tg_fail(err, TG_ERROR_LIMIT, "%s takes the sparse tensors past %" PRId64 " bytes",
                tgi_view_name(info).text, limit);
    tg_tensor *dense = new_tensor(reader, info);
    if (dense)
        memset(dense->data, 0, tgi_view_bytes(info));
    if (dense && fits)
        place_values(dense, values, indices, err);
    return dense;
}

tgi_onnx_tensor tgi_onnx_read_sparse(tgi_onnx_reader *reader, tgi_span bytes) {
    tgi_message message;
    tgi_message_open(&message, &reader->wire, bytes);
    tgi_onnx_tensor read = tgi_onnx_read_tensor(reader, tgi_message_bytes(&message, SPARSE_VALUES));
    const tgi_onnx_tensor indices =
        tgi_onnx_read_tensor(reader, tgi_message_bytes(&message, SPARSE_INDICES));
    if (reader->wire.err->code || !read.tensor)
        return read;
    tg_view info = read.tensor->info;
    if (read_shape(&message, SPARSE_DIMS, &info))
        read.tensor = densify(reader, &info, read.tensor, indices.tensor);
    if (reader->wire.err->code)
        tgi_error_prefix(reader->wire.err, "sparse tensor \"%s\"", read.name);
    return read;
}
