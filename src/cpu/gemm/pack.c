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

static __attribute__((noinline)) void transpose_edge(const char *from, int64_t stride, int64_t rows,
                                                     int64_t words, char *to) {
    transpose_square(from, stride, rows, words, to);
}

/* Makes a line of each of the first `words` words of the rows. */
static __attribute__((noinline)) void transpose_words(const char *from, int64_t stride,
                                                      int64_t rows, int64_t words, char *to) {
    for (int64_t row = 0; row < TGI_PANEL; row += VEC_LANES) {
        const char *top = row < rows ? from + row * stride : from;
        int64_t word = 0;
        for (; row + VEC_LANES <= rows && word + VEC_LANES <= words; word += VEC_LANES)
            transpose_square(top + word * 4, stride, VEC_LANES, VEC_LANES,
                             to + word * TGI_LINE + row * 4);
        for (; word < words; word += VEC_LANES)
            transpose_edge(top + word * 4, stride, rows - row, tgi_min(VEC_LANES, words - word),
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

static __attribute__((noinline)) void pack_words(const tgi_tile *from, int64_t rows, int64_t words,
                                                 char *to) {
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
        TUNED_UNROLL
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
    TUNED_UNROLL
    for (int v = 0; v < PANEL_VECTORS; v++) {
        const vec_uint words = load_words(line + v * sizeof(vec));
        halves[0][v] = __builtin_convertvector(words, vec_halves);
        halves[1][v] = __builtin_convertvector(words >> 16, vec_halves);
    }
    memcpy(line, halves, TGI_LINE);
}

/* From two k whose columns are adjacent. */
static void pair_lines(tg_dtype dtype, const uint16_t *from, int64_t step, char *to) {
    for (int64_t i = 0; i < 2; i++) {
        vec_prefetch(from + i * step + (int64_t)TGI_BLOCK_PANELS * TGI_PANEL);
        if (dtype == TG_F16)
            memcpy(to + i * TGI_LINE / 2, from + i * step, TGI_LINE / 2);
    }
    for (int64_t i = 0; dtype == TG_BF16 && i < TGI_PANEL; i += VEC_LANES)
        store_words(to + i * 4, (vec_uint)vec_load_bf16(from + i) >> 16 |
                                    (vec_uint)vec_load_bf16(from + step + i));
}

static void pack_halves(tg_dtype dtype, const tgi_tile *from, int64_t rows, int64_t depth,
                        char *to) {
    int64_t lines = from->step == 1 ? depth / 2 / VEC_LANES * VEC_LANES : 0;
    transpose_words(from->data, from->row_stride * 2, rows, lines, to);
    for (int64_t line = 0; dtype == TG_F16 && line < lines; line++)
        separate_halves(to + line * TGI_LINE);
    for (; from->row_stride == 1 && rows == TGI_PANEL && lines < depth / 2; lines++)
        pair_lines(dtype, (const uint16_t *)from->data + 2 * lines * from->step, from->step,
                   to + lines * TGI_LINE);
    memset(to + lines * TGI_LINE, 0, ((depth + 1) / 2 - lines) * TGI_LINE);
    for (int64_t k = 2 * lines; k < depth; k++)
        for (int64_t row = 0; row < rows; row++)
            ((uint16_t *)to)[tgi_dense_place(dtype, row, k)] =
                ((const uint16_t *)from->data)[row * from->row_stride + k * from->step];
}

/* Quantized weights are packed once, at the pace of memory, so AVX-512 leaves them to AVX2. */
#if defined(TGI_BUILD_AVX512)
#define pack_slabs tgi_gemm_pack_avx2
#else

/* From lines that hold each column's plain bit stream, to a line for each of `count` quads. */
static void widen_stream(int bits, const char *stream, int64_t count, char *to) {
    const uint32_t two = (1U << 2 * bits) - 1;
    const uint32_t one = 0x00010001U * ((1U << bits) - 1);
    for (int64_t quad = 0; quad < count; quad++, to += TGI_LINE) {
        const char *line = stream + quad * bits / 8 * TGI_LINE;
        const int shift = (int)(quad * bits % 8) * 4;
        ACROSS_PANEL
        for (int64_t byte = 0; byte < TGI_LINE; byte += sizeof(vec)) {
            vec_uint field = load_words(line + byte) >> shift;
            if (shift + 4 * bits > 32)
                field |= load_words(line + TGI_LINE + byte) << (32 - shift);
            field = (field & two) | (field >> 2 * bits & two) << 16;
            store_words(to + byte, (field & one) | (field >> bits & one) << 8);
        }
    }
}

/* One vector of a run. */
VEC_INLINE void cut_run(int bits, const char *quads, int64_t run, char *to) {
    VEC_UNROLL
    for (int width = 1; width <= 4; width *= 2) {
        vec_uint words = {0};
        VEC_UNROLL
        for (int quad = 0; quad < TGI_RUN_QUADS; quad++) {
            if (!(bits & width))
                continue;
            const tgi_plane plane = tgi_plane_of(bits, width, run, quad);
            char *line = to + plane.line * TGI_LINE;
            const vec_uint part = load_quad(quads, 8, run, quad) >> plane.low & plane.mask;
            words = plane.shift ? words | part << plane.shift : part;
            if (plane.shift + width == 8 || quad == TGI_RUN_QUADS - 1)
                store_words(line,
                            plane.run_shift ? load_words(line) | words << TGI_RUN_QUADS : words);
        }
    }
}

/* `quads` has a line for each four of the `count` codes. */
static __attribute__((noinline)) void cut_into_planes(int bits, const char *quads, int64_t count,
                                                      char *to) {
    if (bits == 8)
        memcpy(to, quads, (size_t)count * TGI_PANEL);
    VEC_UNROLL
    for (int known = 2; known <= 6; known++) {
        if (bits != known)
            continue;
        KEEP_LOOP
        for (int64_t run = 0; run < count / TGI_RUN; run++) {
            KEEP_LOOP
            for (int64_t byte = 0; byte < TGI_LINE; byte += sizeof(vec))
                cut_run(known, quads + byte, run, to + byte);
        }
    }
}

/* A line for each group's scale, and one for any bias. Elements have `size` bytes. */
static __attribute__((noinline)) void pack_fields(const tgi_tile *fields, int count, int64_t size,
                                                  int64_t rows, int64_t groups, char *to) {
    for (int64_t group = 0; group < groups; group++) {
        for (int i = 0; i < count; i++, to += TGI_PANEL * size) {
            const char *from = (const char *)fields[i].data + group * fields[i].step * size;
            if (size == 4)
                gather_line(from, fields[i].row_stride, rows, 4, to);
            else if (size == 2)
                gather_line(from, fields[i].row_stride, rows, 2, to);
            else
                gather_line(from, fields[i].row_stride, rows, 1, to);
        }
    }
}

typedef char slab_lines[TGI_SLAB / 4 * TGI_LINE];

/* A slab of a format whose parts are a bit stream of codes, and then its fields. */
static void pack_streams(const tgi_weight_format *format, const tgi_tile *parts, int64_t rows,
                         int64_t depth, char *to) {
    const int bits = format->quant.bits;
    char *codes = to + tgi_factor_bytes(format, depth);
    _Alignas(TGI_ALIGNMENT) slab_lines stream, quads;
    pack_fields(parts + TGI_SCALES, format->fields,
                tgi_field_size(format->entry->scale, format->dtype), rows,
                depth / format->quant.group_size, to);
    pack_words(&parts[TGI_CODES], rows, depth * bits / 32, bits == 8 ? codes : stream);
    if (bits == 8)
        return;
    widen_stream(bits, stream, depth / 4, quads);
    cut_into_planes(bits, quads, depth, codes);
}

/* The fields of one row's blocks in a slab. */
typedef struct split_row {
    _Alignas(4) uint8_t codes[TGI_SLAB];
    uint8_t fields[2][TGI_SLAB_FIELDS / 2]; /* scales and biases: 16 bytes or 8 halves of each */
    uint8_t paired[TGI_SLAB_FIELDS];
    uint16_t factors[2];
} split_row;

static void split_blocks(const tgi_format *entry, const uint8_t *bytes, int64_t step,
                         int64_t blocks, split_row *row) {
    uint8_t adjacent[2 * TGI_SLAB];
    for (int64_t i = 0; step != 1 && i < blocks * entry->block_bytes; i++)
        adjacent[i] = bytes[i * step];
    const tgi_fields fields = {row->codes, row->fields[0], row->fields[1], &row->factors[0],
                               &row->factors[1]};
    entry->move_blocks(TGI_SPLIT, step == 1 ? (uint8_t *)bytes : adjacent, fields, blocks);
    for (int64_t i = 0; entry->bias == TGI_CODING_FACTORED && i < TGI_SLAB_FIELDS / 2; i++) {
        row->paired[2 * i] = row->fields[0][i];
        row->paired[2 * i + 1] = row->fields[1][i];
    }
}

/* `count` codes of each row, which are a byte each. */
static void pack_bytes(int bits, const uint8_t *first_row, int64_t rows, int64_t count, char *to) {
    _Alignas(TGI_ALIGNMENT) slab_lines quads;
    transpose_words((const char *)first_row, sizeof(split_row), rows, count / 4, quads);
    cut_into_planes(bits, quads, count, to);
}

/* A slab of a format whose one part is blocks. */
static void pack_blocks(const tgi_weight_format *format, const tgi_tile *part, int64_t rows,
                        int64_t depth, char *to) {
    enum { ROW_HALVES = sizeof(split_row) / 2 };
    const tgi_format *entry = format->entry;
    const int64_t blocks = depth / entry->block_size;
    split_row split[TGI_PANEL];
    for (int64_t row = 0; row < rows; row++)
        split_blocks(entry, (const uint8_t *)part->data + row * part->row_stride, part->step,
                     blocks, &split[row]);
    const bool is_factored = entry->scale == TGI_CODING_FACTORED;
    tgi_tile halves[2];
    for (int i = 0; i < 2; i++)
        halves[i] =
            (tgi_tile){is_factored ? (void *)&split->factors[i] : split->fields[i], ROW_HALVES, 1};
    pack_fields(halves, format->fields, 2, rows, blocks, to);
    if (is_factored)
        pack_bytes(entry->field_bits, entry->bias ? split->paired : split->fields[0], rows,
                   tgi_field_count(format, depth), to + (int64_t)format->fields * TGI_PANEL * 2);
    pack_bytes(format->quant.bits, split->codes, rows, depth, to + tgi_factor_bytes(format, depth));
}

static void pack_slabs(const tgi_weight_format *format, const tgi_tile *parts, int64_t rows,
                       int64_t depth, char *to) {
    const int count = tgi_quant_part_count(format->quant);
    tgi_tile slab[TGI_MAX_PARTS] = {parts[0], parts[0], parts[0]};
    int64_t slab_bytes[TGI_MAX_PARTS];
    for (int part = 0; part < count; part++) {
        slab[part] = parts[part];
        slab_bytes[part] = tgi_weight_bytes(format, part, TGI_SLAB) * parts[part].step;
    }
    for (int64_t i = 0; i * TGI_SLAB < depth; i++) {
        for (int part = 0; part < count; part++)
            slab[part].data = (char *)parts[part].data + i * slab_bytes[part];
        (format->entry->move_blocks ? pack_blocks : pack_streams)(
            format, slab, rows, tgi_min(TGI_SLAB, depth - i * TGI_SLAB),
            to + tgi_panel_bytes(format, i * TGI_SLAB));
    }
}

#endif

void TGI_TIERED(tgi_gemm_pack)(const tgi_weight_format *format, const tgi_tile *parts, int64_t rows,
                               int64_t depth, char *to) {
    if (format->quant.bits)
        pack_slabs(format, parts, rows, depth, to);
    else if (format->dtype == TG_F32)
        pack_words(parts, rows, depth, to);
    else
        pack_halves(format->dtype, parts, rows, depth, to);
}
