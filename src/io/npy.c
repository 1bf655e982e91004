/* NumPy's .npy: a magic string, a version, a Python dict as text, and the elements. */
#include "base/replacement.h"
#include "io/source.h"

#include <tgraph/io.h>

#include <inttypes.h>
#include <stdio.h>

#define MAGIC "\x93NUMPY"

enum { MAGIC_BYTES = 6, MAX_HEADER_BYTES = 10000, HEADER_MULTIPLE = 64, CHUNK_BYTES = 32 << 10 };

static const char type_codes[][3] = {
    [TG_BOOL] = "b1", [TG_I8] = "i1",  [TG_I16] = "i2", [TG_I32] = "i4",
    [TG_I64] = "i8",  [TG_U8] = "u1",  [TG_U16] = "u2", [TG_U32] = "u4",
    [TG_U64] = "u8",  [TG_F16] = "f2", [TG_F32] = "f4", [TG_F64] = "f8",
};

typedef struct npy_header {
    tg_view info;
    bool big_endian, fortran_order;
    uint64_t data_offset;
} npy_header;

/* Passes over spaces, and then over `token` if it is there. */
static bool take(const char **at, const char *token) {
    *at += strspn(*at, " \t\r\n");
    const bool found = !strncmp(*at, token, strlen(token));
    *at += found ? strlen(token) : 0;
    return found;
}

static bool take_string(const char **at, char *text, size_t size) {
    const char *end = take(at, "'") || take(at, "\"") ? strchr(*at, (*at)[-1]) : NULL;
    if (!end)
        return false;
    snprintf(text, size, "%.*s", (int)(end - *at), *at);
    *at = end + 1;
    return true;
}

static bool take_dtype(const char **at, npy_header *header, tg_error *err) {
    char text[32];
    if (take(at, "["))
        return tg_fail(err, TG_ERROR_UNSUPPORTED, "structured arrays are not supported");
    if (!take_string(at, text, sizeof text))
        return false;
    header->big_endian = text[0] == '>';
    const char *code = text + (text[0] && strchr("<>|=", text[0]));
    for (tg_dtype dtype = TG_BOOL; dtype <= TG_F64; dtype++) {
        if (*code && !strcmp(type_codes[dtype], code)) {
            header->info.dtype = dtype;
            return true;
        }
    }
    return tg_fail(err, TG_ERROR_UNSUPPORTED,
                   "the dtype %s is not supported: only bools, integers and floats of up to 64 "
                   "bits are",
                   text);
}

static bool take_shape(const char **at, tg_view *info, tg_error *err) {
    info->rank = 0;
    if (!take(at, "("))
        return false;
    while (!take(at, ")")) {
        int64_t size = 0;
        const size_t digits = strspn(*at, "0123456789");
        for (size_t i = 0; i < digits; i++, ++*at)
            if (!tgi_mul(size, 10, &size) || !tgi_add(size, **at - '0', &size))
                return false;
        if (!digits)
            return false;
        if (info->rank == TG_MAX_RANK)
            return tg_fail(err, TG_ERROR_LIMIT, "its rank is over the limit of %d", TG_MAX_RANK);
        info->shape[info->rank++] = size;
        take(at, "L"); /* Python 2 wrote this */
        if (!take(at, ","))
            return take(at, ")");
    }
    return true;
}

static bool parse_header(const char *at, npy_header *header, tg_error *err) {
    static const char *const keys[] = {"descr", "fortran_order", "shape"};
    bool seen[TGI_COUNT(keys)] = {false};
    bool valid = take(&at, "{");
    for (size_t count = 0; valid && count < TGI_COUNT(keys); count++) {
        char key[32] = "";
        valid = (!count || take(&at, ",")) && take_string(&at, key, sizeof key) && take(&at, ":");
        if (valid && !seen[0] && !strcmp(key, keys[0])) {
            valid = seen[0] = take_dtype(&at, header, err);
        } else if (valid && !seen[1] && !strcmp(key, keys[1])) {
            header->fortran_order = take(&at, "True");
            valid = seen[1] = header->fortran_order || take(&at, "False");
        } else {
            valid = seen[2] =
                valid && !seen[2] && !strcmp(key, keys[2]) && take_shape(&at, &header->info, err);
        }
    }
    take(&at, ",");
    if (!valid || !take(&at, "}"))
        return tg_fail(err, TG_ERROR_FORMAT,
                       "its header is not a dict of descr, fortran_order and shape");
    tgi_view_make_dense(&header->info);
    return tgi_view_check(&header->info, err);
}

static bool read_header(tgi_source *source, uint64_t size, const char *path, npy_header *header,
                        tg_error *err) {
    char text[MAX_HEADER_BYTES + 16] = {0};
    const size_t got = size < sizeof text ? (size_t)size : sizeof text - 1;
    if (!source->type->read(source, 0, text, got, err))
        return false;
    if (memcmp(text, MAGIC, MAGIC_BYTES) != 0) {
        const char *other = strncmp(text, "PK\3\4", 4) ? tgi_describe_impostor(text, got)
                                                       : "a zip archive, such as an .npz file";
        return other ? tg_fail(err, TG_ERROR_FORMAT, "%s is %s, not .npy", path, other)
                     : tg_fail(err, TG_ERROR_FORMAT, "%s is not an .npy file", path);
    }
    const int version = (uint8_t)text[MAGIC_BYTES];
    const int minor = (uint8_t)text[MAGIC_BYTES + 1];
    if (got >= MAGIC_BYTES + 2 && (version < 1 || version > 3 || minor))
        return tg_fail(err, TG_ERROR_UNSUPPORTED, "%s has .npy version %d.%d; 1.0 to 3.0 are known",
                       path, version, minor);
    const size_t start = version == 1 ? 10 : 12;
    uint32_t length = 0;
    memcpy(&length, text + 8, start - 8);
    if (length > MAX_HEADER_BYTES)
        return tg_fail(err, TG_ERROR_LIMIT,
                       "the header of %s has %" PRIu32 " bytes; the limit is %d", path, length,
                       MAX_HEADER_BYTES);
    header->data_offset = start + length;
    if (header->data_offset > size)
        return tg_fail(err, TG_ERROR_FORMAT, "%s is cut short within its header", path);
    text[header->data_offset] = '\0';
    if (!parse_header(text + start, header, err))
        return tgi_error_prefix(err, "%s", path);
    const uint64_t needed = header->data_offset + tgi_view_bytes(&header->info);
    return needed == size ||
           tg_fail(err, TG_ERROR_FORMAT, "%s %s: it has %" PRIu64 " bytes, and %s needs %" PRIu64,
                   path, needed > size ? "is cut short" : "holds more than one array", size,
                   tgi_view_name(&header->info).text, needed);
}

static void fix_bytes(const npy_header *header, uint8_t *bytes) {
    const size_t size = tg_dtype_size(header->info.dtype);
    const size_t total = tgi_view_bytes(&header->info);
    for (size_t i = 0; header->info.dtype == TG_BOOL && i < total; i++)
        bytes[i] = bytes[i] != 0;
    for (size_t first = 0; header->big_endian && first < total; first += size) {
        for (size_t low = first, high = first + size - 1; low < high; low++, high--) {
            const uint8_t swapped = bytes[low];
            bytes[low] = bytes[high];
            bytes[high] = swapped;
        }
    }
}

static tg_tensor *from_column_major(tg_arena *arena, const tg_tensor *stored, tg_error *err) {
    tg_view values = stored->info;
    values.data = stored->data;
    int64_t stride = 1;
    for (int axis = 0; axis < values.rank; axis++) {
        values.strides[axis] = stride;
        stride *= values.shape[axis];
    }
    return tg_tensor_constant(arena, values, err);
}

tg_tensor *tg_load_npy(tg_arena *arena, const char *path, tg_error *err) {
    TGI_ENTER(err, NULL);
    if (!TGI_REQUIRE(arena, err) || !TGI_REQUIRE(path, err))
        return NULL;
    tgi_heap *heap = tgi_arena_heap(arena);
    uint64_t size = 0;
    npy_header header = {0};
    tgi_source *source = tgi_source_of_file(heap, path, false, &size, err);
    tg_tensor *stored =
        source && read_header(source, size, path, &header, err)
            ? tgi_tensor_copy_from_source(heap, &header.info, source, header.data_offset, err)
            : NULL;
    tgi_source_release(source);
    if (!stored)
        return NULL;
    fix_bytes(&header, stored->data);
    if (!header.fortran_order)
        return tgi_arena_adopt(arena, stored, err);
    tg_tensor *tensor = from_column_major(arena, stored, err);
    tgi_tensor_release(stored);
    return tensor;
}

static void write_header(tgi_replacement *file, const tg_view *values, tg_dtype dtype,
                         tg_error *err) {
    char text[512] = MAGIC "\1";
    const size_t start = 10;
    tgi_writer writer = tgi_writer_on(text + start, sizeof text - start);
    tgi_write(&writer, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
              tg_dtype_size(dtype) > 1 ? '<' : '|', type_codes[dtype]);
    for (int axis = 0; axis < values->rank; axis++)
        tgi_write(&writer, "%s%" PRId64, axis ? ", " : "", values->shape[axis]);
    tgi_write(&writer, "%s), }", values->rank == 1 ? "," : "");
    tgi_write(&writer, "%*s\n", (int)(-(start + writer.length + 1) % HEADER_MULTIPLE), "");
    const uint16_t length = (uint16_t)writer.length;
    memcpy(text + 8, &length, sizeof length);
    tgi_replacement_write(file, text, start + length, err);
}

static void write_converted(tgi_replacement *file, tg_view values, tg_dtype dtype, tg_error *err) {
    _Alignas(TGI_ALIGNMENT) char chunk[CHUNK_BYTES];
    const int64_t count = tgi_view_count(&values);
    const int64_t size = (int64_t)tg_dtype_size(dtype);
    tgi_views_simplify(&values, 1);
    const int last = values.rank - 1;
    for (int64_t done = 0, held = 0; done < count && !err->code;) {
        const int64_t piece =
            tgi_min(CHUNK_BYTES / size - held, values.shape[last] - done % values.shape[last]);
        tgi_convert(chunk + held * size, dtype, 1,
                    tgi_view_at(&values, tgi_view_offset(&values, values.rank, done)), values.dtype,
                    values.strides[last], piece);
        done += piece;
        held += piece;
        if (held * size == CHUNK_BYTES || done == count) {
            tgi_replacement_write(file, chunk, (size_t)(held * size), err);
            held = 0;
        }
    }
}

bool tg_save_npy(tg_view values, const char *path, tg_error *err) {
    TGI_ENTER(err, false);
    if (!TGI_REQUIRE(path, err))
        return false;
    if (!tgi_view_check_data(&values, err))
        return tgi_error_prefix(err, "tg_save_npy");
    const tg_dtype dtype = values.dtype == TG_BF16 ? TG_F32 : values.dtype;
    tgi_replacement file;
    tgi_replacement_start(&file, path, err);
    write_header(&file, &values, dtype, err);
    if (dtype == values.dtype && tgi_view_is_dense(&values))
        tgi_replacement_write(&file, values.data, tgi_view_bytes(&values), err);
    else
        write_converted(&file, values, dtype, err);
    return tgi_replacement_finish(&file, err);
}
