/* Turning plain weights into panels. Compiled once per tier. */
#include "cpu/gemm/panel.h"

typedef uint16_t vec_halves __attribute__((vector_size(sizeof(vec) / 2)));

/* `stride` is in bytes. Only a whole vector of words may be misaligned. */
VEC_INLINE void transpose_square(const char *from, int64_t stride, int64_t rows, int64_t words,
                                 char *to) {
    vec square[VEC_LANES];
    VEC_UNROLL
    for (int64_t i = 0; i < VEC_LANES; i++) {
        if (i >= rows)
            square[i] = vec_zero();
        else if (words == VEC_LANES)
            square[i] = (vec)load_words(from + i * stride);
        else
            square[i] = vec_load_part((const float *)(from + i * stride), words);
    }
    vec_transpose(square);
    VEC_UNROLL
    for (int64_t i = 0; i < VEC_LANES; i++)
        if (i < words)
            store_words(to + i * TGI_LINE, (vec_uint)square[i]);
}

/* Makes a line of each of the first `words` words of the rows. */
static void transpose_words(const char *from, int64_t stride, int64_t rows, int64_t words,
                            char *to) {
    for (int64_t row = 0; row < TGI_PANEL; row += VEC_LANES) {
        const char *top = row < rows ? from + row * stride : from;
        int64_t word = 0;
        for (; row + VEC_LANES <= rows && word + VEC_LANES <= words; word += VEC_LANES)
            transpose_square(top + word * 4, stride, VEC_LANES, VEC_LANES,
                             to + word * TGI_LINE + row * 4);
        for (; word < words; word += VEC_LANES)
            transpose_square(top + word * 4, stride, rows - row, tgi_min(VEC_LANES, words - word),
                             to + word * TGI_LINE + row * 4);
    }
}

/* One line of elements of `size` bytes, which lie `stride` elements apart. */
VEC_INLINE void gather_line(const char *from, int64_t stride, int64_t rows, int64_t size,
                            char *to) {
    if (rows < TGI_PANEL)
        memset(to, 0, TGI_PANEL * size);
    KEEP_LOOP
    for (int64_t row = 0; row < rows; row++)
        memcpy(to + row * size, from + row * stride * size, size);
}

static void pack_words(const tgi_tile *from, int64_t rows, int64_t words, char *to) {
    if (from->step == 1) {
        transpose_words(from->data, from->row_stride * 4, rows, words, to);
        return;
    }
    for (int64_t word = 0; word < words; word++, to += TGI_LINE) {
        const float *line = (const float *)from->data + word * from->step;
        if (from->row_stride != 1) {
            gather_line((const char *)line, from->row_stride, rows, 4, to);
            continue;
        }
        VEC_UNROLL
        for (int64_t row = 0; row < TGI_PANEL; row += VEC_LANES) {
            vec values = vec_zero();
            if (row + VEC_LANES <= rows)
                values = vec_load(line + row);
            else if (row < rows)
                values = vec_load_part(line + row, rows - row);
            store_words(to + row * 4, (vec_uint)values);
        }
    }
}

static void separate_halves(char *line) {
    vec_halves halves[2][PANEL_VECTORS];
    VEC_UNROLL
    for (int v = 0; v < PANEL_VECTORS; v++) {
        const vec_uint words = load_words(line + v * sizeof(vec));
        halves[0][v] = __builtin_convertvector(words, vec_halves);
        halves[1][v] = __builtin_convertvector(words >> 16, vec_halves);
    }
    memcpy(line, halves, TGI_LINE);
}

static void pack_halves(tg_dtype dtype, const tgi_tile *from, int64_t rows, int64_t depth,
                        char *to) {
    const int64_t lines = from->step == 1 ? depth / 2 / VEC_LANES * VEC_LANES : 0;
    transpose_words(from->data, from->row_stride * 2, rows, lines, to);
    for (int64_t line = 0; dtype == TG_F16 && line < lines; line++)
        separate_halves(to + line * TGI_LINE);
    memset(to + lines * TGI_LINE, 0, ((depth + 1) / 2 - lines) * TGI_LINE);
    for (int64_t k = 2 * lines; k < depth; k++)
        for (int64_t row = 0; row < rows; row++)
            ((uint16_t *)to)[tgi_dense_place(dtype, row, k)] =
                ((const uint16_t *)from->data)[row * from->row_stride + k * from->step];
}

/* One code in each byte, from lines that hold each column's plain bit stream. */
VEC_INLINE vec_uint quad_of_stream(const char *stream, int bits, int quad) {
    const int64_t line = quad * 4 * bits / 32;
    const int shift = quad * 4 * bits % 32;
    vec_uint field = load_words(stream + line * TGI_LINE) >> shift;
    if (shift + 4 * bits > 32)
        field |= load_words(stream + (line + 1) * TGI_LINE) << (32 - shift);
    const uint32_t two = (1U << 2 * bits) - 1;
    const uint32_t one = 0x00010001U * ((1U << bits) - 1);
    field = (field & two) | (field >> 2 * bits & two) << 16;
    return (field & one) | (field >> bits & one) << 8;
}

VEC_INLINE void cut_into_planes(int bits, const char *stream, char *to) {
    KEEP_LOOP
    for (int64_t byte = 0; byte < TGI_LINE; byte += sizeof(vec)) {
        vec_uint lines[8] = {0};
        VEC_UNROLL
        for (int quad = 0; quad < TGI_CHUNK_QUADS; quad++) {
            const vec_uint codes = quad_of_stream(stream + byte, bits, quad);
            VEC_UNROLL
            for (int power = 0; power < 4; power++) {
                const tgi_plane plane = tgi_plane_of(bits, 1 << power, quad);
                if (bits >> power & 1)
                    lines[plane.line] |= (codes >> plane.low & plane.mask) << plane.shift;
            }
        }
        VEC_UNROLL
        for (int64_t line = 0; line < bits; line++)
            store_words(to + line * TGI_LINE + byte, lines[line]);
    }
}

static void pack_chunk(int bits, const char *stream, char *to) {
    if (bits == 8)
        memcpy(to, stream, (size_t)8 * TGI_LINE);
    VEC_UNROLL
    for (int known = 2; known <= 6; known++)
        if (bits == known)
            cut_into_planes(known, stream, to);
}

static void pack_codes(tgi_weight_format format, const tgi_tile *parts, int64_t rows, int64_t depth,
                       char *to) {
    enum { STRETCH = 512 }; /* whole groups, and whole vectors of words at any width */
    _Alignas(TGI_ALIGNMENT) char streams[STRETCH * TGI_PANEL];
    const int64_t chunk_bytes = (int64_t)format.bits * TGI_LINE;
    const int64_t size = tgi_weight_float_size(format);
    const char *stream = streams;
    for (int64_t k = 0; k < depth; k += format.group_size) {
        if (k % STRETCH == 0) {
            tgi_tile codes = parts[0];
            codes.data = (uint32_t *)codes.data + tgi_weight_elements(format, 0, k) * codes.step;
            pack_words(&codes, rows, tgi_weight_elements(format, 0, tgi_min(STRETCH, depth - k)),
                       streams);
            stream = streams;
        }
        for (int i = 0; i < format.group_size; i += TGI_CHUNK) {
            pack_chunk(format.bits, stream, to);
            stream += chunk_bytes;
            to += chunk_bytes;
        }
        for (int part = 1; part < TGI_WEIGHT_PARTS; part++, to += TGI_PANEL * size) {
            const char *from = (const char *)parts[part].data +
                               tgi_group_count(format, k) * parts[part].step * size;
            if (size == 4)
                gather_line(from, parts[part].row_stride, rows, 4, to);
            else
                gather_line(from, parts[part].row_stride, rows, 2, to);
        }
    }
}

void TGI_TIERED(tgi_gemm_pack)(tgi_weight_format format, const tgi_tile *parts, int64_t rows,
                               int64_t depth, char *to) {
    if (format.bits)
        pack_codes(format, parts, rows, depth, to);
    else if (format.dtype == TG_F32)
        pack_words(parts, rows, depth, to);
    else
        pack_halves(format.dtype, parts, rows, depth, to);
}
