/* Reading single rows of a packed weight, for lookups and as its plain bytes. */
#include "cpu/gemm/packed.h"

/* One column's `count` codes, a byte for each. */
static void read_codes(int bits, const char *lines, int64_t count, uint8_t *codes) {
    for (int64_t run = 0; run < count / TGI_RUN; run++) {
        uint32_t quads[TGI_RUN_QUADS] = {0};
        for (int power = 0; power < 4; power++) {
            for (int quad = 0; bits >> power & 1 && quad < TGI_RUN_QUADS; quad++) {
                const tgi_plane plane = tgi_plane_of(bits, 1 << power, run, quad);
                uint32_t word = 0;
                memcpy(&word, lines + plane.line * TGI_LINE, sizeof word);
                quads[quad] |= (word >> plane.run_shift >> plane.shift & plane.mask) << plane.low;
            }
        }
        memcpy(codes + run * TGI_RUN, quads, TGI_RUN);
    }
}

static void read_factored(const tgi_weight_format *format, const char *slab, int64_t column,
                          tgi_fields fields) {
    const int64_t count = tgi_field_count(format, TGI_SLAB);
    uint8_t bytes[TGI_SLAB_FIELDS] = {0};
    read_codes(format->entry->field_bits,
               slab + (int64_t)format->fields * TGI_PANEL * 2 + column * 4, count, bytes);
    for (int64_t i = 0; i < format->fields; i++) {
        memcpy(i ? fields.bias_factors : fields.scale_factors, slab + (i * TGI_PANEL + column) * 2,
               2);
        uint8_t *to = i ? fields.biases : fields.scales;
        for (int64_t field = i; field < count; field += format->fields)
            *to++ = bytes[field];
    }
}

static void read_factors(const tgi_weight_format *format, const char *slab, int64_t column,
                         int64_t depth, tgi_fields fields) {
    if (format->entry->scale == TGI_CODING_FACTORED) {
        read_factored(format, slab, column, fields);
        return;
    }
    const int64_t size = tgi_field_size(format->entry->scale, format->dtype);
    char *to[2] = {fields.scales, fields.biases};
    for (int64_t i = 0; i < tgi_field_count(format, depth); i++) {
        char **next = &to[i & (format->fields - 1)];
        memcpy(*next, slab + (i * TGI_PANEL + column) * size, (size_t)size);
        *next += size;
    }
}

/* One row of the slab at `first`, or of as many values of a dense weight. */
typedef struct place {
    const char *slab;
    int64_t column, depth;
} place;

/* `row` counts through all the matrices. */
static place place_of(const tgi_packed *packed, int64_t row, int64_t first) {
    const int64_t own = row % packed->n;
    const int64_t panel = row / packed->n * tgi_ceil_div(packed->n, TGI_PANEL) + own / TGI_PANEL;
    return (place){packed->panels + panel * tgi_panel_bytes(&packed->format, packed->k) +
                       tgi_panel_bytes(&packed->format, first),
                   own % TGI_PANEL, tgi_min(TGI_SLAB, packed->k - first)};
}

static void read_fields(const tgi_weight_format *format, place at, tgi_fields fields) {
    read_factors(format, at.slab, at.column, at.depth, fields);
    read_codes(format->quant.bits, at.slab + tgi_factor_bytes(format, at.depth) + at.column * 4,
               at.depth, fields.codes);
}

static void read_dense(tg_dtype dtype, place at, void *to) {
    for (int64_t k = 0; k < at.depth; k++) {
        const int64_t index = tgi_dense_place(dtype, at.column, k);
        if (dtype == TG_F32)
            ((float *)to)[k] = ((const float *)at.slab)[index];
        else
            ((uint16_t *)to)[k] = ((const uint16_t *)at.slab)[index];
    }
}

void tgi_packed_decode(const tgi_packed *packed, int64_t row, float *values) {
    const tgi_weight_format *format = &packed->format;
    for (int64_t first = 0; first < packed->k; first += TGI_SLAB) {
        const place at = place_of(packed, row, first);
        if (format->quant.bits) {
            tgi_field_buffer buffer;
            read_fields(format, at, tgi_fields_in(&buffer));
            tgi_fields_decode(format->quant, tgi_fields_in(&buffer), format->dtype, at.depth,
                              values + first);
        } else if (format->dtype == TG_F32) {
            read_dense(TG_F32, at, values + first);
        } else {
            uint16_t halves[TGI_SLAB];
            read_dense(format->dtype, at, halves);
            tgi_convert(values + first, TG_F32, 1, halves, format->dtype, 1, at.depth);
        }
    }
}

static void read_part(const tgi_weight_format *format, int part, place at, void *to) {
    tgi_field_buffer buffer;
    tgi_fields fields = tgi_fields_in(&buffer);
    if (!format->quant.bits) {
        read_dense(format->dtype, at, to);
    } else if (part == TGI_CODES) {
        float unwanted[2][TGI_SLAB / TGI_MIN_GROUP];
        read_fields(format, at, fields);
        tgi_quant_join(format->quant, (void *[]){to, unwanted[0], unwanted[1]}, format->dtype, 0,
                       at.depth, fields);
    } else {
        *(part == TGI_SCALES ? &fields.scales : &fields.biases) = to;
        read_factors(format, at.slab, at.column, at.depth, fields);
    }
}

/* Copies plain bytes from `offset` to the end of a slab of one row, and returns how many. */
static int64_t read_slab(const tgi_packed *packed, int64_t offset, char *to, int64_t size) {
    const tgi_weight_format *format = &packed->format;
    const int64_t rows = packed->matrices * packed->n;
    int part = 0;
    for (; offset >= rows * tgi_weight_bytes(format, part, packed->k); part++)
        offset -= rows * tgi_weight_bytes(format, part, packed->k);
    const int64_t row_bytes = tgi_weight_bytes(format, part, packed->k);
    const int64_t slab_bytes = tgi_weight_bytes(format, part, TGI_SLAB);
    const int64_t slab = offset % row_bytes / slab_bytes;
    float plain[TGI_SLAB];
    read_part(format, part, place_of(packed, offset / row_bytes, slab * TGI_SLAB), plain);
    const int64_t skipped = offset % row_bytes % slab_bytes;
    size = tgi_min(size, tgi_min(slab_bytes, row_bytes - slab * slab_bytes) - skipped);
    memcpy(to, (const char *)plain + skipped, size);
    return size;
}

bool tgi_packed_read(tgi_source *source, uint64_t offset, void *to, size_t size, tg_error *err) {
    (void)err;
    for (int64_t done = 0; done < (int64_t)size;)
        done += read_slab((const tgi_packed *)source, (int64_t)offset + done, (char *)to + done,
                          (int64_t)size - done);
    return true;
}
