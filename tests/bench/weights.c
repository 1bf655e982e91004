#include "weights.h"

#include "support/support.h"
#include "support/weights.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* A matrix repeats this many rows: drawing and quantizing a billion weights takes many seconds. */
enum { DISTINCT_ROWS = 31 };

static const weight_format formats[] = {
    {"f32", TG_F32},
    {"f16", TG_F16},
    {"bf16", TG_BF16},
    {"affine2", .quant = {.bits = 2}},
    {"affine3", .quant = {.bits = 3}},
    {"affine4", .quant = {.bits = 4}},
    {"affine5", .quant = {.bits = 5}},
    {"affine6", .quant = {.bits = 6}},
    {"affine8", .quant = {.bits = 8}},
    {"mxfp4", .quant = {TG_QUANT_MXFP4}},
    {"mxfp8", .quant = {TG_QUANT_MXFP8}},
    {"nvfp4", .quant = {TG_QUANT_NVFP4}},
    {"q4_0", .quant = {TG_QUANT_Q4_0}},
    {"q4_1", .quant = {TG_QUANT_Q4_1}},
    {"q5_0", .quant = {TG_QUANT_Q5_0}},
    {"q5_1", .quant = {TG_QUANT_Q5_1}},
    {"q8_0", .quant = {TG_QUANT_Q8_0}},
    {"q2_k", .quant = {TG_QUANT_Q2_K}},
    {"q3_k", .quant = {TG_QUANT_Q3_K}},
    {"q4_k", .quant = {TG_QUANT_Q4_K}},
    {"q5_k", .quant = {TG_QUANT_Q5_K}},
    {"q6_k", .quant = {TG_QUANT_Q6_K}},
};

const weight_format *weight_format_named(const command *program, const char *name) {
    char names[512] = "";
    for (size_t i = 0, length = 0; i < COUNT(formats); i++) {
        if (!strcasecmp(name, formats[i].name))
            return &formats[i];
        length += snprintf(names + length, sizeof names - length, " %s", formats[i].name);
    }
    usage_error(program, "there is no format '%s'. These exist:%s", name, names);
}

tg_tensor *random_floats(weight_maker *make, tg_view info, float centre, float spread) {
    const size_t count = tg_view_count(info);
    float *floats = malloc(count * sizeof *floats);
    info.data = malloc(count * tg_dtype_size(info.dtype));
    if (!floats || !info.data)
        tg_fail(make->err, TG_ERROR_MEMORY, "out of memory");
    for (size_t i = 0; floats && i < count; i++)
        floats[i] = centre + spread * ((float)(random_bits(&make->seed) >> 40) * 0x1p-23F - 1);
    tg_view_copy(info, tg_view_of(floats, TG_F32, info.rank, info.shape), make->err);
    tg_tensor *tensor = tg_tensor_constant(make->arena, info, make->err);
    free(floats);
    free(info.data);
    return tensor;
}

/* Replaces the leaf `name`, if `layer` has one, by one that repeats its rows. */
static void repeat_rows(weight_maker *make, tg_tree *layer, const char *name, int64_t count,
                        int64_t rows) {
    if (!tg_tree_kind(layer, name))
        return;
    const tg_view few = tg_tensor_view(tg_tree_tensor(layer, name, make->err), make->err);
    if (!few.data)
        return;
    const size_t row_bytes = few.shape[1] * tg_dtype_size(few.dtype);
    const int64_t all_rows = count ? count * rows : rows;
    char *bytes = malloc(all_rows * row_bytes);
    if (!bytes)
        tg_fail(make->err, TG_ERROR_MEMORY, "out of memory");
    for (int64_t row = 0; bytes && row < all_rows; row++)
        memcpy(bytes + row * row_bytes, (char *)few.data + row % few.shape[0] * row_bytes,
               row_bytes);
    const tg_view all = count ? TG_VIEW(bytes, few.dtype, count, rows, few.shape[1])
                              : TG_VIEW(bytes, few.dtype, rows, few.shape[1]);
    tg_tensor *tensor = tg_tensor_constant(make->arena, all, make->err);
    tg_tree_set(layer, name, tg_buffer(make->arena, tensor, make->err), make->err);
    free(bytes);
}

static tg_tree *distinct_rows(weight_maker *make, int64_t columns) {
    const tg_dtype dense = make->format->dtype;
    const tg_view info = TG_VIEW(NULL, dense ? dense : TG_BF16, DISTINCT_ROWS, columns);
    if (make->format->quant.mode != TG_QUANT_AFFINE) {
        tg_tree *layer = random_quantized(make->arena, &make->seed, make->format->quant, info);
        if (!layer)
            tg_fail(make->err, TG_ERROR_UNSUPPORTED, "cannot make %s weights with rows of %lld",
                    make->format->name, (long long)columns);
        return layer;
    }
    tg_tensor *values = random_floats(make, info, 0, sqrtf(3.0F / (float)columns));
    if (!dense)
        return tg_quantize_tensor(make->arena, values, make->format->quant, make->err);
    tg_tree *layer = tg_record(make->arena, make->err);
    tg_tree_set(layer, "weight", tg_buffer(make->arena, values, make->err), make->err);
    return layer;
}

tg_tree *random_stack(weight_maker *make, int64_t count, int64_t rows, int64_t columns) {
    tg_tree *layer = distinct_rows(make, columns);
    repeat_rows(make, layer, "weight", count, rows);
    repeat_rows(make, layer, "scales", count, rows);
    repeat_rows(make, layer, "biases", count, rows);
    return layer;
}

tg_tree *random_matrix(weight_maker *make, int64_t rows, int64_t columns) {
    return random_stack(make, 0, rows, columns);
}

tg_tree *random_biased_matrix(weight_maker *make, int64_t rows, int64_t columns) {
    tg_tree *layer = random_matrix(make, rows, columns);
    tg_tensor *bias = random_floats(make, TG_VIEW(NULL, TG_F32, rows), 0, 0.1F);
    tg_tree_set(layer, "bias", tg_buffer(make->arena, bias, make->err), make->err);
    return layer;
}

int32_t *random_ids(tg_arena *arena, int64_t count, int vocabulary, tg_error *err) {
    int32_t *ids = tg_arena_alloc(arena, count * sizeof *ids, err);
    uint64_t seed = 2;
    for (int64_t i = 0; ids && i < count; i++)
        ids[i] = (int32_t)random_between(&seed, 0, vocabulary - 1);
    return ids;
}
