#include "compile/transposed.h"

enum { BAND_ROWS = 64, READ_BYTES = 8 << 10 };

typedef struct transposed {
    tgi_source source;
    tg_tensor *tensor;
} transposed;

/* Each column of the transpose is a row of the tensor, of which the range takes one stretch. */
bool tgi_read_transposed(const tg_tensor *tensor, uint64_t offset, void *to, size_t size,
                         tg_error *err) {
    const int64_t columns = tensor->info.shape[0], rows = tensor->info.shape[1];
    const tg_dtype dtype = tensor->info.dtype;
    const int64_t width = (int64_t)tg_dtype_size(dtype), stride = columns * width;
    const int64_t begin = (int64_t)offset, end = begin + (int64_t)size;
    _Alignas(TGI_ALIGNMENT) char stretch[READ_BYTES];
    for (int64_t column = 0; column < columns; column++) {
        const int64_t end_row = (end - column * width + stride - 1) / stride;
        for (int64_t row = (begin - (column + 1) * width + stride) / stride, count = 0;
             row < end_row; row += count) {
            count = tgi_min(end_row - row, READ_BYTES / width);
            if (!tgi_tensor_read_bytes(tensor, (size_t)((column * rows + row) * width), stretch,
                                       (size_t)(count * width), err))
                return false;
            for (int64_t i = 0, at = row * stride + column * width; i < count; i++, at += stride) {
                const int64_t first = tgi_max(at, begin);
                char *into = (char *)to + (first - begin);
                /* Only the two ends of the range can cut an element. */
                if (at >= begin && at + (count - 1 - i) * stride + width <= end) {
                    tgi_convert(into, dtype, columns, stretch + i * width, dtype, 1, count - i);
                    break;
                }
                memcpy(into, stretch + i * width + (first - at),
                       (size_t)(tgi_min(at + width, end) - first));
            }
        }
    }
    return true;
}

static bool read_matrix(tgi_source *source, uint64_t offset, void *to, size_t size, tg_error *err) {
    return tgi_read_transposed(((const transposed *)source)->tensor, offset, to, size, err);
}

static void destroy(tgi_source *source) {
    tgi_tensor_release(((transposed *)source)->tensor);
    tgi_heap_free(source);
}

typedef struct request {
    const tg_tensor *matrix;
    tg_dtype dtype;
    const tgi_source_type *type;
} request;

static void fill(tg_tensor *tensor, const tg_tensor *matrix, tg_error *err) {
    const int64_t rows = matrix->info.shape[0], columns = matrix->info.shape[1];
    const size_t row_bytes = tg_tensor_bytes(matrix) / (size_t)rows;
    void *band = tgi_heap_alloc(matrix->heap, (size_t)tgi_min(rows, BAND_ROWS) * row_bytes, err);
    tg_view whole = tensor->info;
    whole.data = tensor->data;
    for (int64_t top = 0; top < rows && !err->code; top += BAND_ROWS) {
        const int64_t count = tgi_min(rows - top, BAND_ROWS);
        const tg_view from = {band, matrix->info.dtype, 2, {columns, count}, {1, columns}};
        const tg_view to = {tgi_view_at(&whole, top), whole.dtype, 2, {columns, count}, {rows, 1}};
        if (tgi_tensor_read_bytes(matrix, (size_t)top * row_bytes, band, (size_t)count * row_bytes,
                                  err))
            tgi_view_copy(&to, &from);
    }
    tgi_heap_free(band);
}

static tgi_source *make(void *context, tg_error *err) {
    const request *wanted = context;
    const tg_tensor *matrix = wanted->matrix;
    const tg_view info = TG_VIEW(NULL, wanted->dtype, matrix->info.shape[1], matrix->info.shape[0]);
    transposed *form = tgi_heap_alloc(matrix->heap, sizeof *form, err);
    if (!form)
        return NULL;
    *form = (transposed){{wanted->type, 1}, tgi_tensor_new(matrix->heap, &info, false, err)};
    if (form->tensor)
        fill(form->tensor, matrix, err);
    if (!err->code)
        return &form->source;
    destroy(&form->source);
    return NULL;
}

const tg_tensor *tgi_transposed(const tg_tensor *matrix, tg_dtype dtype, tg_error *err) {
    static const tgi_source_type reversible = {read_matrix, destroy}, converted = {NULL, destroy};
    request wanted = {matrix, dtype, dtype == matrix->info.dtype ? &reversible : &converted};
    tgi_source *form = tgi_tensor_form(&matrix, 1, wanted.type, dtype, make, &wanted, err);
    const tg_tensor *tensor = form ? ((transposed *)form)->tensor : NULL;
    tgi_source_release(form);
    return tensor;
}
