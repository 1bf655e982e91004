/* Quantized weights as f32, rounded as their format's own decoding is. Compiled once per tier. */
#include "cpu/gemm/panel.h"

#include <math.h>

typedef float slab_factors[TGI_SLAB_FIELDS * TGI_PANEL];

typedef int16_t vec_pairs __attribute__((vector_size(sizeof(vec))));

/* An 8-bit float's fields go straight into those of an f32, which is then this much too small. */
static const float EXPONENT_GAP = 0x1p120F;

/* Byte `i` of each word, short of the gap. Two bytes share each step but the last. */
VEC_INLINE vec float_code(vec_uint words, int i) {
    const vec_uint pairs = (vec_uint)((vec_pairs)(i % 2 ? words : words << 8) >> 4);
    return (vec)(i < 2 ? (pairs & 0x87f087f0U) << 16 : pairs & 0x87f00000U);
}

/* One vector of a run. */
VEC_INLINE void dequantize_run(const tgi_weight_format *format, const char *codes, int64_t run,
                               const float *factors, float *to) {
    const bool is_e2m1 = format->entry->levels && format->quant.bits == 4;
    const int zero = is_e2m1 ? 16 : format->entry->zero;
    const vec scale = vec_load(factors);
    const vec bias = format->fields == 2 ? vec_load(factors + TGI_PANEL) : vec_zero();
    KEEP_LOOP
    for (int quad = 0; quad < TGI_RUN_QUADS; quad++, to += (int64_t)4 * TGI_PANEL) {
        const vec_uint plain = load_quad(codes, format->quant.bits, run, quad);
        const vec_uint words = is_e2m1 ? integers_of_e2m1(plain) : plain;
        VEC_UNROLL
        for (int i = 0; i < 4; i++)
            vec_store(to + (int64_t)i * TGI_PANEL,
                      vec_from_int((vec_int)byte_of_words(words, i) - zero) * scale + bias);
    }
}

VEC_INLINE void dequantize_float_run(const char *codes, int64_t run, const float *factors,
                                     float *to) {
    const vec scale = vec_load(factors);
    KEEP_LOOP
    for (int quad = 0; quad < TGI_RUN_QUADS; quad++, to += (int64_t)4 * TGI_PANEL) {
        const vec_uint words = load_quad(codes, 8, run, quad);
        VEC_UNROLL
        for (int i = 0; i < 4; i++)
            vec_store(to + (int64_t)i * TGI_PANEL, float_code(words, i) * EXPONENT_GAP * scale);
    }
}

void TGI_TIERED(tgi_gemm_dequantize)(const tgi_weight_format *format, const char *from, char *to,
                                     int64_t depth) {
    const bool has_float_codes = tgi_has_float_codes(format);
    float *values = (float *)to;
    for (int64_t left = depth; left > 0; left -= TGI_SLAB) {
        const int64_t slab = tgi_min(TGI_SLAB, left);
        const char *codes = from + tgi_factor_bytes(format, slab);
        _Alignas(TGI_ALIGNMENT) slab_factors factors;
        TGI_TIERED(tgi_gemm_read_factors)
        (format, from, slab, format->entry->levels && !has_float_codes, factors);
        for (int64_t run = 0; run < slab / TGI_RUN; run++, values += (int64_t)TGI_RUN * TGI_PANEL) {
            const float *group = factors + tgi_field_count(format, run * TGI_RUN) * TGI_PANEL;
            KEEP_LOOP
            for (int64_t column = 0; column < TGI_PANEL; column += VEC_LANES) {
                if (has_float_codes)
                    dequantize_float_run(codes + column * 4, run, group + column, values + column);
                else
                    dequantize_run(format, codes + column * 4, run, group + column,
                                   values + column);
            }
        }
        from += tgi_panel_bytes(format, slab);
    }
}

enum { ROW_VECTORS = VEC_IS_TUNED && PANEL_VECTORS >= MAX_VECTORS ? MAX_VECTORS : 2 };

/* Some columns of one group. The gap is closed either by `scales` or else apart from them. */
VEC_INLINE void add_float_group(const float *x, const char *codes, int64_t size, const vec *scales,
                                bool apart, vec *sums) {
    KEEP_LOOP
    for (int64_t k = 0; k < size; k += 4, codes += TGI_LINE) {
        vec_uint words[ROW_VECTORS];
        VEC_UNROLL
        for (int64_t v = 0; v < ROW_VECTORS; v++)
            words[v] = load_quad(codes + v * sizeof(vec), 8, 0, 0);
        VEC_UNROLL
        for (int i = 0; i < 4; i++) {
            VEC_UNROLL
            for (int64_t v = 0; v < ROW_VECTORS; v++) {
                const vec code = float_code(words[v], i);
                const vec weight = (apart ? code * EXPONENT_GAP : code) * scales[v];
                sums[v] = vec_fma(weight, vec_broadcast(x[k + i]), sums[v]);
            }
        }
    }
}

/* Some columns of one slab. */
VEC_INLINE void add_float_codes(const tgi_gemm_block *block, const float *x, const char *codes,
                                const float *factors, int64_t depth, vec *sums) {
    const int64_t size = block->format.quant.group_size;
    for (int64_t k = 0; k < depth; k += size, factors += TGI_PANEL) {
        vec scales[ROW_VECTORS], merged[ROW_VECTORS], largest = vec_zero();
        VEC_UNROLL
        for (int64_t v = 0; v < ROW_VECTORS; v++) {
            scales[v] = vec_load(factors + v * VEC_LANES);
            merged[v] = scales[v] * EXPONENT_GAP;
            largest = vec_max(merged[v], largest);
        }
        if (vec_mask_bits(vec_equal(largest, vec_broadcast(INFINITY))))
            add_float_group(x + k, codes + k * TGI_PANEL, size, scales, true, sums);
        else
            add_float_group(x + k, codes + k * TGI_PANEL, size, merged, false, sums);
    }
}

void TGI_TIERED(tgi_gemm_multiply_float_codes)(const tgi_gemm_block *block) {
    const tgi_weight_format *format = &block->format;
    tgi_gemm_block part = *block;
    for (int64_t panel = 0; panel < block->panels; panel++) {
        const char *from = block->weights + panel * block->panel_stride;
        for (int64_t done = 0; done < block->depth; done += TGI_SLAB) {
            const int64_t slab = tgi_min(TGI_SLAB, block->depth - done);
            float *factors = (float *)block->spare;
            TGI_TIERED(tgi_gemm_read_factors)(format, from, slab, false, factors);
            part.first = block->first + done;
            KEEP_LOOP
            for (int64_t column = 0; column < TGI_PANEL;
                 column += (int64_t)ROW_VECTORS * VEC_LANES) {
                float *to = block->sums + panel * TGI_PANEL + column;
                vec sums[1][MAX_VECTORS];
                load_sums(&part, to, 1, false, ROW_VECTORS, sums);
                add_float_codes(block, (const float *)block->x + part.first,
                                from + tgi_factor_bytes(format, slab) + column * 4,
                                factors + column, slab, sums[0]);
                store_sums(&part, to, 1, false, ROW_VECTORS, sums);
            }
            from += tgi_panel_bytes(format, slab);
        }
    }
}
