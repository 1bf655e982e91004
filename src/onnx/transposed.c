/* ONNX stores a layer's matrix as [inputs, outputs], and a weight here is the other way round. */
#include "compile/transposed.h"
#include "onnx/importer.h"

typedef struct transposed {
    tgi_source source;
    tg_tensor *matrix;
    /* Any row needs the whole matrix, which is kept until all the rows have been read. */
    tgi_mutex lock;
    tg_tensor *copy;
    size_t served;
} transposed;

static tg_tensor *copy_of(const tg_tensor *matrix, tg_error *err) {
    tg_tensor *copy = tgi_tensor_new(matrix->heap, &matrix->info, false, err);
    if (copy && tgi_tensor_read_bytes(matrix, 0, copy->data, tg_tensor_bytes(matrix), err))
        return copy;
    tgi_tensor_release(copy);
    return NULL;
}

static bool read_rows(tgi_source *source, uint64_t offset, void *to, size_t size, tg_error *err) {
    transposed *self = (transposed *)source;
    tgi_lock(&self->lock);
    if (!self->copy) {
        self->copy = copy_of(self->matrix, err);
        self->served = 0;
    }
    const tg_tensor *copy = tgi_tensor_retain(self->copy);
    self->served += size;
    if (self->served >= tg_tensor_bytes(self->matrix)) {
        tgi_tensor_release(self->copy);
        self->copy = NULL;
    }
    tgi_unlock(&self->lock);
    const bool done = copy && tgi_read_transposed(copy, offset, to, size, err);
    tgi_tensor_release(copy);
    return done;
}

static void destroy(tgi_source *source) {
    transposed *self = (transposed *)source;
    tgi_mutex_destroy(&self->lock);
    tgi_tensor_release(self->copy);
    tgi_tensor_release(self->matrix);
    tgi_heap_free(self);
}

static const tg_tensor *matrix_of(tgi_source *source) {
    return ((transposed *)source)->matrix;
}

tg_tensor *tgi_onnx_transpose(const tg_tensor *matrix, tg_error *err) {
    static const tgi_source_type type = {read_rows, destroy, matrix_of};
    transposed *self = tgi_heap_alloc(matrix->heap, sizeof *self, err);
    if (!self)
        return NULL;
    *self = (transposed){{&type, 1}, tgi_tensor_retain(matrix)};
    tgi_mutex_init(&self->lock);
    const tg_view info =
        TG_VIEW(NULL, matrix->info.dtype, matrix->info.shape[1], matrix->info.shape[0]);
    tg_tensor *tensor = tgi_tensor_from_source(matrix->heap, &info, &self->source, 0, err);
    tgi_source_release(&self->source);
    return tensor;
}

static bool starts_alike(const tg_tensor *a, const tg_tensor *b, size_t size, tg_error *err) {
    enum { PIECE = 1 << 18 };
    char *pieces = tgi_heap_alloc(a->heap, 2 * (size_t)tgi_min((int64_t)size, PIECE), err);
    bool is_alike = pieces;
    for (size_t done = 0; is_alike && done < size; done += PIECE) {
        const size_t length = (size_t)tgi_min((int64_t)(size - done), PIECE);
        is_alike = tgi_tensor_read_bytes(a, done, pieces, length, err) &&
                   tgi_tensor_read_bytes(b, done, pieces + length, length, err) &&
                   !memcmp(pieces, pieces + length, length);
    }
    tgi_heap_free(pieces);
    return is_alike;
}

bool tgi_onnx_is_transpose(const tg_tensor *matrix, const tg_tensor *other, tg_error *err) {
    const tg_view *a = &matrix->info, *b = &other->info;
    if (a->dtype != b->dtype || a->shape[0] != b->shape[1] || a->shape[1] != b->shape[0] ||
        !tgi_view_count(a) || !starts_alike(matrix, other, tg_dtype_size(a->dtype), err))
        return false;
    tg_tensor *turned = tgi_onnx_transpose(matrix, err);
    const bool is_same = turned && starts_alike(turned, other, tg_tensor_bytes(other), err);
    tgi_tensor_release(turned);
    return is_same;
}
