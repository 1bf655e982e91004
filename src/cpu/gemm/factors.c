/* A slab's scales and biases, from any coding to f32. Compiled once per tier. */
#include "cpu/gemm/panel.h"

/* Scales are often subnormal here, and some CPUs are slow to multiply a subnormal f32. */
VEC_INLINE vec from_e4m3(vec_uint bytes) {
    const vec normal = (vec)(((bytes & 0x7f) << 20) + (120U << 23));
    return (vec)((vec_uint)vec_min(normal, normal + normal - 0x1p-6F) | (bytes >> 7) << 31);
}

/* Field number `index`, counted through all the columns. */
VEC_INLINE vec load_field(tgi_coding coding, tg_dtype dtype, const char *from, int64_t index) {
    if (coding == TGI_CODING_FLOAT)
        return vec_load_as(from + index * (dtype == TG_F32 ? 4 : 2), dtype);
    const vec_uint bytes = load_low_bytes(from + index);
    if (coding == TGI_CODING_E4M3)
        return from_e4m3(bytes);
    return vec_max((vec)(bytes << 23), vec_broadcast(0x1p-127F));
}

/* `shift` is what a bias gains in scales, or else what a scale is multiplied by. */
VEC_INLINE void read_plain(tgi_coding coding, tg_dtype dtype, bool has_biases, const char *from,
                           int64_t fields, float shift, float *to) {
    const vec shifts = vec_broadcast(shift);
    const int64_t step = (int64_t)(1 + has_biases) * TGI_PANEL;
    for (int64_t first = 0; first < fields * TGI_PANEL; first += step) {
        ACROSS_PANEL
        for (int64_t column = 0; column < TGI_PANEL; column += VEC_LANES) {
            const int64_t i = first + column;
            const vec scale = load_field(coding, dtype, from, i);
            vec_store(to + i, coding == TGI_CODING_FLOAT ? scale : scale * shifts);
            if (has_biases)
                vec_store(to + i + TGI_PANEL,
                          vec_fma(scale, shifts, load_field(coding, dtype, from, i + TGI_PANEL)));
        }
    }
}

VEC_INLINE void read_factored(int bits, bool has_biases, const char *from, int64_t fields,
                              float zero, float centre, float *to) {
    const char *codes = from + (int64_t)(1 + has_biases) * TGI_PANEL * 2;
    KEEP_LOOP
    for (int64_t column = 0; column < TGI_PANEL; column += VEC_LANES) {
        const vec factor = vec_load_f16((const uint16_t *)from + column);
        const vec other = has_biases ? -vec_load_f16((const uint16_t *)from + TGI_PANEL + column)
                                     : factor * -zero;
        KEEP_LOOP
        for (int64_t run = 0; run < fields / TGI_RUN; run++) {
            vec_uint quads[TGI_RUN_QUADS];
            VEC_UNROLL
            for (int quad = 0; quad < TGI_RUN_QUADS; quad++)
                quads[quad] = held(load_quad(codes + column * 4, bits, run, quad));
            vec value = vec_zero();
            TUNED_UNROLL
            for (int i = 0; i < TGI_RUN; i++) {
                const vec field = vec_from_int((vec_int)byte_of_words(quads[i / 4], i % 4));
                if (!has_biases)
                    value = vec_fma(field, factor, other);
                else if (i % 2)
                    value = vec_fma(value, vec_broadcast(centre), field * other);
                else
                    value = field * factor;
                vec_store(to + (run * TGI_RUN + i) * TGI_PANEL + column, value);
            }
        }
    }
}

VEC_INLINE void read_with(bool has_biases, const tgi_weight_format *format, const char *slab,
                          int64_t fields, float centre, float *to) {
    const tgi_format *entry = format->entry;
    const float zero = (float)entry->scale_zero;
    if (entry->scale == TGI_CODING_FLOAT && format->dtype == TG_F16)
        read_plain(TGI_CODING_FLOAT, TG_F16, has_biases, slab, fields, centre, to);
    else if (entry->scale == TGI_CODING_FLOAT && format->dtype == TG_BF16)
        read_plain(TGI_CODING_FLOAT, TG_BF16, has_biases, slab, fields, centre, to);
    else if (entry->scale == TGI_CODING_FLOAT)
        read_plain(TGI_CODING_FLOAT, TG_F32, has_biases, slab, fields, centre, to);
    else if (entry->field_bits == 6)
        read_factored(6, has_biases, slab, fields, zero, centre, to);
    else
        read_factored(has_biases ? 4 : 8, has_biases, slab, fields, zero, centre, to);
}

void TGI_TIERED(tgi_gemm_read_factors)(const tgi_weight_format *format, const char *slab,
                                       int64_t depth, bool for_integers, float *to) {
    const int64_t fields = tgi_field_count(format, depth);
    const float centre = for_integers ? (float)(1 << (format->quant.bits - 1)) : 0;
    const float unit = for_integers ? 0.5F : 1;
    if (format->entry->scale == TGI_CODING_E8M0)
        read_plain(TGI_CODING_E8M0, TG_U8, false, slab, fields, unit, to);
    else if (format->entry->scale == TGI_CODING_E4M3)
        read_plain(TGI_CODING_E4M3, TG_U8, false, slab, fields, unit, to);
    else if (format->fields == 2)
        read_with(true, format, slab, fields, centre, to);
    else
        read_with(false, format, slab, fields, centre, to);
}
