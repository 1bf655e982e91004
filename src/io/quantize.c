/* Quantizing one weight, and the reverse. Its values pass through a small buffer. */
#include "io/quantize.h"

#include <math.h>

/* In weights. Both are whole blocks. A read suits a file, and a tile stays in the L1 cache. */
enum { READ_LENGTH = 64 << 10, TILE_LENGTH = 2 << 10 };

bool tgi_quantize_resolve(tg_quant *quant, tg_error *err) {
    return tgi_quant_resolve(quant, err) &&
           (tgi_format_of(quant->mode)->encode ||
            tg_fail(err, TG_ERROR_UNSUPPORTED,
                    "%s weights can be loaded, run and saved, but not made: quantize to affine, "
                    "mxfp4, mxfp8 or nvfp4",
                    tg_quant_mode_name(quant->mode)));
}

static tg_dtype scale_dtype_for(tg_dtype weight) {
    return weight == TG_F64 ? TG_F32 : weight;
}

bool tgi_quantize_check(const tg_view *info, tg_quant quant, tg_error *err) {
    if (!tg_dtype_is_float(info->dtype))
        return tg_fail(err, TG_ERROR_SHAPE, "%s is not of a float dtype", tgi_view_name(info).text);
    return (info->rank > 0 && info->shape[info->rank - 1] % quant.group_size == 0) ||
           tg_fail(err, TG_ERROR_SHAPE, "the rows of %s do not divide into groups of %d",
                   tgi_view_name(info).text, quant.group_size);
}

typedef double pair __attribute__((vector_size(2 * sizeof(double))));

/* Sums of squares, in lanes: one at a time, they take several times as long as the encoding. */
typedef struct squares {
    pair change, weight;
} squares;

static void measure(tg_quant quant, const float *tile, void *const *parts, tg_dtype scale_dtype,
                    int64_t length, squares *sums) {
    float decoded[TILE_LENGTH];
    tgi_quant_decode(quant, parts[0], parts[1], parts[2], scale_dtype, decoded, length);
    pair changes = {0}, weights = {0};
    for (int64_t i = 0; i < length; i += 4) {
        const pair a = {tile[i], tile[i + 1]}, b = {tile[i + 2], tile[i + 3]};
        const pair a_change = (pair){decoded[i], decoded[i + 1]} - a;
        const pair b_change = (pair){decoded[i + 2], decoded[i + 3]} - b;
        changes += a_change * a_change + b_change * b_change;
        weights += a * a + b * b;
    }
    sums->change += changes;
    sums->weight += weights;
}

/* Encodes the `count` weights in `raw`, which start at weight number `first`. */
static bool encode_piece(tg_quant quant, const char *raw, tg_dtype dtype, int64_t first,
                         int64_t count, tg_tensor *const *parts, squares *sums, tg_error *err) {
    const tg_dtype scale_dtype = scale_dtype_for(dtype);
    for (int64_t done = 0; done < count; done += TILE_LENGTH) {
        float tile[TILE_LENGTH];
        void *to[TGI_MAX_PARTS] = {0};
        const int64_t length = tgi_min(TILE_LENGTH, count - done);
        for (int part = 0; part < TGI_MAX_PARTS && parts[part]; part++)
            to[part] = (char *)parts[part]->data +
                       tgi_quant_part_bytes(quant, part, scale_dtype, first + done);
        tgi_convert(tile, TG_F32, 1, raw + done * (int64_t)tg_dtype_size(dtype), dtype, 1, length);
        if (!tgi_quant_encode(quant, tile, to[0], to[1], to[2], scale_dtype, length))
            return tg_fail(err, TG_ERROR_ARGUMENT,
                           "it holds a NaN, an infinity, or a range too wide for %s",
                           quant.mode ? tg_quant_mode_name(quant.mode) : "f32");
        if (sums)
            measure(quant, tile, to, scale_dtype, length, sums);
    }
    return true;
}

bool tgi_quantize_weight(tg_arena *arena, const tg_tensor *weight, tg_quant quant,
                         tg_tensor **parts, const tg_quantize_options *options,
                         tg_quantize_report *layer, tg_error *err) {
    const bool reports = options && options->report;
    tgi_heap *heap = tgi_arena_heap(arena);
    const tg_dtype dtype = weight->info.dtype;
    for (int part = 0; part < tgi_quant_part_count(quant); part++) {
        tg_view info = weight->info;
        int64_t *length = &info.shape[info.rank - 1];
        *length = tgi_quant_part_length(quant, part, *length);
        info.dtype = tgi_quant_part_dtype(quant, part, scale_dtype_for(dtype));
        parts[part] = tgi_arena_adopt(arena, tgi_tensor_new(heap, &info, false, err), err);
    }
    const int64_t count = tgi_view_count(&weight->info);
    const size_t size = tg_dtype_size(dtype);
    squares sums = {0};
    char *raw = tgi_heap_alloc(heap, (size_t)tgi_min(count, READ_LENGTH) * size, err);
    for (int64_t done = 0; done < count && !err->code; done += READ_LENGTH) {
        const int64_t length = tgi_min(READ_LENGTH, count - done);
        if (tgi_tensor_read_bytes(weight, (size_t)done * size, raw, (size_t)length * size, err))
            encode_piece(quant, raw, dtype, done, length, parts, reports ? &sums : NULL, err);
    }
    tgi_heap_free(raw);
    if (reports && !err->code) {
        const double whole = sums.weight[0] + sums.weight[1];
        layer->relative_error = whole > 0 ? sqrt((sums.change[0] + sums.change[1]) / whole) : 0;
        if (!options->report(options->context, layer))
            tg_fail(err, TG_ERROR_CANCELLED, "quantizing was cancelled");
        layer->index++;
    }
    return !err->code;
}

bool tgi_set_quantized_parts(tg_arena *arena, tg_tree *layer, tg_tensor *const *parts,
                             tg_quant quant, tg_error *err) {
    for (int part = 0; part < tgi_quant_part_count(quant); part++)
        tg_tree_set(layer, tgi_part_names[part], tg_buffer(arena, parts[part], err), err);
    const tg_static format = {TG_STATIC_QUANT, .quant = quant};
    return tg_tree_set(layer, "quant", tg_static_field(arena, format, err), err);
}

tg_quantized *tg_quantize_tensor(tg_arena *arena, const tg_tensor *weight, tg_quant quant,
                                 tg_error *err) {
    TGI_ENTER(err, NULL);
    if (!TGI_REQUIRE(arena, err) || !TGI_REQUIRE(weight, err))
        return NULL;
    tg_tensor *parts[TGI_MAX_PARTS] = {0};
    if (!tgi_quantize_resolve(&quant, err) || !tgi_quantize_check(&weight->info, quant, err) ||
        !tgi_quantize_weight(arena, weight, quant, parts, NULL, NULL, err)) {
        tgi_error_prefix(err, "cannot quantize the tensor");
        return NULL;
    }
    tg_tree *layer = tg_record(arena, err);
    return tgi_set_quantized_parts(arena, layer, parts, quant, err) ? layer : NULL;
}

static void decode(tg_quant quant, const tg_tensor *const *parts, tg_tensor *values,
                   tg_error *err) {
    const int64_t count = tgi_view_count(&values->info);
    const int64_t most = tgi_min(count, READ_LENGTH);
    const int part_count = tgi_quant_part_count(quant);
    const tg_dtype dtype = parts[part_count - 1]->info.dtype;
    void *pieces[TGI_MAX_PARTS] = {0};
    for (int part = 0; part < part_count; part++)
        pieces[part] = tgi_heap_alloc(values->heap,
                                      (size_t)tgi_quant_part_bytes(quant, part, dtype, most), err);
    for (int64_t done = 0; done < count && !err->code; done += READ_LENGTH) {
        const int64_t length = tgi_min(READ_LENGTH, count - done);
        for (int part = 0; part < part_count; part++)
            tgi_tensor_read_bytes(
                parts[part], (size_t)tgi_quant_part_bytes(quant, part, dtype, done), pieces[part],
                (size_t)tgi_quant_part_bytes(quant, part, dtype, length), err);
        if (!err->code)
            tgi_quant_decode(quant, pieces[0], pieces[1], pieces[2], dtype,
                             (float *)values->data + done, length);
    }
    for (int part = 0; part < tgi_quant_part_count(quant); part++)
        tgi_heap_free(pieces[part]);
}

tg_tensor *tg_dequantize(tg_arena *arena, const tg_quantized *quantized, tg_error *err) {
    TGI_ENTER(err, NULL);
    if (!TGI_REQUIRE(arena, err) || !TGI_REQUIRE(quantized, err))
        return NULL;
    const tg_static format = tg_tree_static(quantized, "quant", err);
    if (format.type != TG_STATIC_QUANT)
        tg_fail(err, TG_ERROR_ARGUMENT, "its field quant is not a format");
    const tg_tensor *parts[TGI_MAX_PARTS] = {0};
    tg_view infos[TGI_MAX_PARTS] = {0};
    for (int part = 0; !err->code && part < tgi_quant_part_count(format.quant); part++) {
        parts[part] = tg_tree_tensor(quantized, tgi_part_names[part], err);
        infos[part] = tg_tensor_info(parts[part]);
    }
    if (err->code || !tgi_quant_check_parts(format.quant, infos, err)) {
        tgi_error_prefix(err, "tg_dequantize");
        return NULL;
    }
    tg_view info = infos[TGI_CODES];
    info.dtype = TG_F32;
    info.shape[info.rank - 1] = tgi_quant_weight_count(format.quant, info.shape[info.rank - 1]);
    tg_tensor *values = tgi_tensor_new(tgi_arena_heap(arena), &info, false, err);
    if (values)
        decode(format.quant, parts, values, err);
    return tgi_arena_adopt(arena, values, err);
}
