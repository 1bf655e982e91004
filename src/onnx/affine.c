#include "onnx/affine.h"

#include "onnx/importer.h"
#include "tensor/format.h"

/* The source of one part. */
typedef struct repacker {
    tgi_source source;
    tgi_onnx_quantized matrix;
    tg_quant quant;
    int part;
} repacker;

static int64_t row_bytes_of(const repacker *self) {
    return tgi_quant_part_bytes(self->quant, self->part, TG_F32, self->matrix.k);
}

/* `count` rows from `first` on, in `dtype`, for the caller to free. */
static void *fetch(const tgi_onnx_table *table, int64_t first, int64_t count, tg_dtype dtype,
                   tg_error *err) {
    const tg_tensor *tensor = table->tensor;
    const int64_t rows = table->rows > 1 ? count : 1, top = table->rows > 1 ? first : 0;
    const bool is_cut = table->is_transposed && rows < table->rows;
    const size_t size = tg_dtype_size(tensor->info.dtype);
    const size_t run = (size_t)(is_cut ? rows : rows * table->columns) * size;
    tg_view to = TG_VIEW(NULL, dtype, count, table->columns), from = to;
    from.dtype = tensor->info.dtype;
    from.strides[0] = rows == 1 ? 0 : table->is_transposed ? 1 : table->columns;
    from.strides[1] = table->is_transposed ? rows : 1;
    from.data = tgi_heap_alloc(tensor->heap, (size_t)(rows * table->columns) * size, err);
    to.data = tgi_heap_alloc(tensor->heap, tgi_view_bytes(&to), err);
    for (int64_t i = 0; i < (is_cut ? table->columns : 1) && !err->code; i++)
        tgi_tensor_read_bytes(
            tensor, (size_t)(is_cut ? i * table->rows + top : top * table->columns) * size,
            (char *)from.data + (size_t)i * run, run, err);
    if (!err->code)
        tgi_view_copy(&to, &from);
    tgi_heap_free(from.data);
    return to.data;
}

/* What makes signed codes, and their zeros, count from 0. */
static int lift_of(const tgi_onnx_quantized *matrix) {
    return matrix->codes.tensor->info.dtype == TG_I8 ? 1 << (matrix->bits - 1) : 0;
}

static void make_codes(const repacker *self, int64_t first, int64_t count, char *to,
                       tg_error *err) {
    const tgi_onnx_table *table = &self->matrix.codes;
    const int64_t row_bytes = row_bytes_of(self), total = count * table->columns;
    const int lift = lift_of(&self->matrix);
    uint8_t *codes = fetch(table, first, count, table->tensor->info.dtype, err);
    if (!err->code && table->is_packed) {
        for (int64_t row = 0; row < count; row++)
            memcpy(to + row * row_bytes, codes + row * table->columns, (size_t)row_bytes);
    } else if (!err->code) {
        for (int64_t i = 0; i < total; i++)
            codes[i] = (uint8_t)(codes[i] + lift);
        tgi_codes_pack(self->quant.bits, codes, (uint32_t *)to, total);
    }
    tgi_heap_free(codes);
}

static float zero_at(const tgi_onnx_quantized *matrix, const float *row, int64_t block) {
    if (!matrix->zeros.is_packed)
        return row[block];
    const int64_t bit = block * matrix->bits;
    return (float)((int)row[bit / 8] >> bit % 8 & ((1 << matrix->bits) - 1));
}

static void make_factors(const repacker *self, int64_t first, int64_t count, float *to,
                         tg_error *err) {
    const tgi_onnx_quantized *matrix = &self->matrix;
    const bool are_biases = self->part == TGI_BIASES;
    const float lift = (float)lift_of(matrix);
    float *scales = fetch(&matrix->scales, first, count, TG_F32, err);
    float *zeros = are_biases && matrix->zeros.tensor
                       ? fetch(&matrix->zeros, first, count, TG_F32, err)
                       : NULL;
    for (int64_t row = 0; row < count && !err->code; row++) {
        for (int64_t column = 0; column < matrix->k; column += self->quant.group_size) {
            const int64_t block = column / matrix->block;
            const float scale = scales[row * matrix->scales.columns + block];
            const float zero = zeros ? zero_at(matrix, zeros + row * matrix->zeros.columns, block)
                                     : (float)matrix->usual_zero;
            *to++ = are_biases ? -(zero + lift) * scale : scale;
        }
    }
    tgi_heap_free(zeros);
    tgi_heap_free(scales);
}

static bool read_part(tgi_source *source, uint64_t offset, void *to, size_t size, tg_error *err) {
    const repacker *self = (const repacker *)source;
    const int64_t row_bytes = row_bytes_of(self), first = (int64_t)offset / row_bytes;
    const int64_t count = tgi_ceil_div((int64_t)(offset + size), row_bytes) - first;
    void *rows = tgi_heap_alloc(self->matrix.codes.tensor->heap, (size_t)(count * row_bytes), err);
    if (rows && self->part == TGI_CODES)
        make_codes(self, first, count, rows, err);
    else if (rows)
        make_factors(self, first, count, rows, err);
    if (rows && !err->code)
        memcpy(to, (char *)rows + (int64_t)offset % row_bytes, size);
    tgi_heap_free(rows);
    return !err->code;
}

static void destroy(tgi_source *source) {
    const tgi_onnx_quantized *matrix = &((repacker *)source)->matrix;
    tgi_tensor_release(matrix->codes.tensor);
    tgi_tensor_release(matrix->scales.tensor);
    tgi_tensor_release(matrix->zeros.tensor);
    tgi_heap_free(source);
}

static tg_tensor *make_part(const tgi_onnx_quantized *matrix, tg_quant quant, int part,
                            tg_error *err) {
    static const tgi_source_type type = {read_part, destroy};
    tgi_heap *heap = matrix->codes.tensor->heap;
    repacker *self = tgi_heap_alloc(heap, sizeof *self, err);
    if (!self)
        return NULL;
    *self = (repacker){{&type, 1}, *matrix, quant, part};
    tgi_tensor_retain(matrix->codes.tensor);
    tgi_tensor_retain(matrix->scales.tensor);
    tgi_tensor_retain(matrix->zeros.tensor);
    const tg_view info = TG_VIEW(NULL, tgi_quant_part_dtype(quant, part, TG_F32),
                                 matrix->codes.rows, tgi_quant_part_length(quant, part, matrix->k));
    tg_tensor *tensor = tgi_tensor_from_source(heap, &info, &self->source, 0, err);
    tgi_source_release(&self->source);
    return tensor;
}

typedef struct tgi_onnx_bound {
    tgi_onnx_quantized matrix;
    tg_weight weight;
} tgi_onnx_bound;

/* Of two that have the same codes. */
static bool is_same(const tgi_onnx_quantized *a, const tgi_onnx_quantized *b) {
    return a->scales.tensor == b->scales.tensor && a->zeros.tensor == b->zeros.tensor &&
           a->codes.is_transposed == b->codes.is_transposed &&
           a->codes.is_packed == b->codes.is_packed && a->k == b->k && a->block == b->block &&
           a->bits == b->bits;
}

bool tgi_onnx_affine(const tgi_onnx_call *call, tg_var codes, const tgi_onnx_quantized *matrix,
                     tg_weight *weight) {
    tg_quant quant = {TG_QUANT_AFFINE, matrix->bits, TGI_MAX_GROUP};
    while (matrix->k % quant.group_size || matrix->block % quant.group_size)
        quant.group_size /= 2;
    if (quant.group_size < tgi_format_of(quant.mode)->smallest_group || !matrix->k ||
        !matrix->codes.rows || !tgi_onnx_ok(call))
        return false;
    tgi_onnx_origin *origin = tgi_onnx_origin_of(call->scope->importer, codes);
    if (origin && origin->bound && is_same(&origin->bound->matrix, matrix)) {
        *weight = origin->bound->weight;
        return true;
    }
    tgi_onnx_bound *bound = tgi_trace_alloc(call->trace, 1, sizeof *bound);
    if (!origin || !bound)
        return false;
    origin->bound = bound;
    tg_var parts[TGI_MAX_PARTS];
    for (int part = 0; part < TGI_MAX_PARTS; part++)
        parts[part] = tgi_onnx_bind(call, codes, tgi_part_names[part],
                                    make_part(matrix, quant, part, &call->trace->error));
    *weight = (tg_weight){parts[TGI_CODES], parts[TGI_SCALES], parts[TGI_BIASES], quant};
    *bound = (tgi_onnx_bound){*matrix, *weight};
    return true;
}
