#include "support/weights.h"

#include "tensor/format.h"
#include "tensor/tensor.h"

static uint32_t next(uint64_t *seed) {
    *seed = *seed * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(*seed >> 32);
}

/* Of either sign, and from half of `most` up to it. */
static float next_float(uint64_t *seed, float most) {
    const uint32_t bits = next(seed);
    return tgi_f32_from_bits((bits & 0x807fffffU) | tgi_f32_bits(0.5F)) * most;
}

static void fill_codes(uint64_t *seed, tg_quant quant, uint8_t *codes, int64_t count) {
    const uint32_t mask = ((1U << quant.bits) - 1) * 0x01010101U;
    for (int64_t i = 0; i < count; i += 4)
        memcpy(codes + i, &(uint32_t){next(seed) & mask}, 4);
    for (int64_t i = 0; quant.mode == TG_QUANT_MXFP8 && i < count; i++)
        codes[i] -= (codes[i] & 0x7f) == 0x7f; /* NaN */
}

/* Fills the scales or the biases of `count` weights, with sizes of at most `most`. */
static void fill_groups(uint64_t *seed, tg_quant quant, tgi_coding coding, float most,
                        tg_dtype dtype, int64_t count, uint8_t *fields, uint16_t *factors) {
    const int range = 1 << tgi_format_of(quant.mode)->field_bits;
    for (int64_t i = 0; coding && i < count / quant.group_size; i++) {
        if (coding == TGI_CODING_FLOAT)
            tgi_convert(fields + i * tgi_field_size(coding, dtype), dtype, 1,
                        &(float){next_float(seed, most)}, TG_F32, 1, 1);
        else if (coding == TGI_CODING_E8M0)
            fields[i] = (uint8_t)((tgi_f32_bits(most) >> 23) - next(seed) % 4);
        else if (coding == TGI_CODING_E4M3)
            fields[i] = (uint8_t)(next(seed) % 35); /* up to 0.156 */
        else
            fields[i] = (uint8_t)(next(seed) % (uint32_t)range);
    }
    for (int64_t i = 0; coding == TGI_CODING_FACTORED && i < count / TGI_MAX_BLOCK; i++)
        factors[i] = tgi_f32_to_f16(next_float(seed, most / (float)range));
}

static void fill(uint64_t *seed, tg_quant quant, void *const *parts, tg_dtype dtype,
                 int64_t count) {
    const tgi_format *format = tgi_format_of(quant.mode);
    const int top_code = (1 << quant.bits) - 1;
    const float top = format->levels ? -format->levels[top_code - (quant.mode == TG_QUANT_MXFP8)]
                                     : (float)(top_code - format->zero);
    for (int64_t first = 0; first < count; first += TGI_FIELD_BATCH) {
        tgi_field_buffer buffer;
        const tgi_fields fields = tgi_fields_in(&buffer);
        const int64_t length = tgi_min(TGI_FIELD_BATCH, count - first);
        fill_codes(seed, quant, fields.codes, length);
        fill_groups(seed, quant, format->scale, 1 / top, dtype, length, fields.scales,
                    fields.scale_factors);
        fill_groups(seed, quant, format->bias, 0.5F, dtype, length, fields.biases,
                    fields.bias_factors);
        tgi_quant_join(quant, parts, dtype, first, length, fields);
    }
}

tg_quantized *random_quantized(tg_arena *arena, uint64_t *seed, tg_quant quant, tg_view info) {
    tg_error err = {0};
    const int64_t k = info.shape[info.rank - 1];
    if (!tgi_quant_resolve(&quant, &err) || k % tgi_quant_block_size(quant))
        return NULL;
    const tg_dtype dtype = tgi_quant_dtype(quant, info.dtype);
    tg_tree *layer = tg_record(arena, &err);
    void *parts[TGI_MAX_PARTS] = {0};
    for (int part = 0; part < tgi_quant_part_count(quant); part++) {
        tg_view own = info;
        own.dtype = tgi_quant_part_dtype(quant, part, dtype);
        own.shape[own.rank - 1] = tgi_quant_part_length(quant, part, k);
        tg_tensor *tensor =
            tgi_arena_adopt(arena, tgi_tensor_new(tgi_arena_heap(arena), &own, false, &err), &err);
        if (!tg_tree_set(layer, tgi_part_names[part], tg_buffer(arena, tensor, &err), &err))
            return NULL;
        parts[part] = tensor->data;
    }
    fill(seed, quant, parts, dtype, tgi_view_count(&info));
    const tg_static format = {TG_STATIC_QUANT, .quant = quant};
    return tg_tree_set(layer, "quant", tg_static_field(arena, format, &err), &err) ? layer : NULL;
}
