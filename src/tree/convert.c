#include "tree/convert.h"

enum { CHUNK_BYTES = 16 << 10 };

typedef struct cast_source {
    tgi_source source;
    const tg_tensor *original;
    tg_dtype dtype;
} cast_source;

static bool read_cast(tgi_source *source, uint64_t offset, void *to, size_t size, tg_error *err) {
    const cast_source *cast = (const cast_source *)source;
    const tg_dtype stored_dtype = cast->original->info.dtype;
    const size_t stored_size = tg_dtype_size(stored_dtype);
    const size_t element_size = tg_dtype_size(cast->dtype);
    const int64_t most = CHUNK_BYTES / tgi_max((int64_t)stored_size, (int64_t)element_size);
    _Alignas(TGI_ALIGNMENT) char stored[CHUNK_BYTES];
    _Alignas(TGI_ALIGNMENT) char converted[CHUNK_BYTES];
    /* The range may begin and end inside an element. */
    for (size_t done = 0, piece = 0; done < size; done += piece) {
        const size_t first = (offset + done) / element_size;
        const size_t skipped = (offset + done) % element_size;
        const int64_t count =
            tgi_min(most, tgi_ceil_div((int64_t)(skipped + size - done), (int64_t)element_size));
        if (!tgi_tensor_read_bytes(cast->original, first * stored_size, stored,
                                   (size_t)count * stored_size, err))
            return false;
        tgi_convert(converted, cast->dtype, 1, stored, stored_dtype, 1, count);
        piece = (size_t)count * element_size - skipped;
        piece = piece < size - done ? piece : size - done;
        memcpy((char *)to + done, converted + skipped, piece);
    }
    return true;
}

static void destroy_cast(tgi_source *source) {
    tgi_tensor_release(((cast_source *)source)->original);
    tgi_heap_free(source);
}

static const tgi_source_type cast_type = {read_cast, destroy_cast};

/* Keeping such a tensor costs no memory. Casts are not chained, which bounds the stack. */
static bool lies_in_file(const tg_tensor *tensor) {
    tg_tensor *shared = (tg_tensor *)tensor;
    tgi_lock(&shared->lock);
    const bool in_file = tensor->source && tensor->source->type != &cast_type && !tensor->forms &&
                         !(tensor->data && tensor->owns_data);
    tgi_unlock(&shared->lock);
    return in_file;
}

static tg_tensor *cast_lazily(tgi_heap *heap, const tg_tensor *tensor, const tg_view *info,
                              tg_error *err) {
    cast_source *cast = tgi_heap_alloc(heap, sizeof *cast, err);
    if (!cast)
        return NULL;
    *cast = (cast_source){{&cast_type, 1}, tgi_tensor_retain(tensor), info->dtype};
    tg_tensor *result = tgi_tensor_from_source(heap, info, &cast->source, 0, err);
    tgi_source_release(&cast->source);
    return result;
}

tg_tensor *tgi_tensor_converted(tgi_heap *heap, const tg_tensor *tensor, tg_dtype dtype,
                                bool is_mutable, tg_error *err) {
    tg_view view = tensor->info;
    view.dtype = dtype;
    if (!is_mutable && lies_in_file(tensor))
        return cast_lazily(heap, tensor, &view, err);
    tg_tensor *result = tgi_tensor_new(heap, &view, is_mutable, err);
    if (!result)
        return NULL;
    view.data = result->data;
    if (tg_tensor_read(tensor, view, err))
        return result;
    tgi_tensor_release(result);
    return NULL;
}

bool tgi_tensor_same_bits(const tg_tensor *a, const tg_tensor *b, tg_error *err) {
    char chunks[2][CHUNK_BYTES];
    const size_t size = a == b ? 0 : tg_tensor_bytes(a);
    for (size_t done = 0; done < size; done += CHUNK_BYTES) {
        const size_t piece = size - done < CHUNK_BYTES ? size - done : CHUNK_BYTES;
        if (!tgi_tensor_read_bytes(a, done, chunks[0], piece, err) ||
            !tgi_tensor_read_bytes(b, done, chunks[1], piece, err) ||
            memcmp(chunks[0], chunks[1], piece) != 0)
            return false;
    }
    return true;
}
