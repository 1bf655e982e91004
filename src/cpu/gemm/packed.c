#include "cpu/gemm/packed.h"

#include "graph/dim.h"

/* Plain bytes that one task reads and packs: few enough for L2, enough to be worth a file read. */
enum { PIECE_BYTES = 256 << 10 };

static int64_t plain_bytes(tgi_weight_format format, int part, int64_t k) {
    return tgi_weight_elements(format, part, k) * tgi_weight_element_size(format, part);
}

/* One column's codes, a byte for each. */
static void read_chunk(int bits, const char *chunk, uint8_t *codes) {
    uint32_t quads[TGI_CHUNK_QUADS] = {0};
    for (int width = 1; width <= 8; width *= 2) {
        for (int quad = 0; bits & width && quad < TGI_CHUNK_QUADS; quad++) {
            const tgi_plane plane = tgi_plane_of(bits, width, quad);
            uint32_t word = 0;
            memcpy(&word, chunk + (int64_t)plane.line * TGI_LINE, sizeof word);
            quads[quad] |= (word >> plane.shift & plane.mask) << plane.low;
        }
    }
    memcpy(codes, quads, TGI_CHUNK);
}

static void read_dense(tg_dtype dtype, const char *panel, int64_t column, int64_t first,
                       int64_t count, char *to) {
    for (int64_t i = 0; i < count; i++) {
        const int64_t place = tgi_dense_place(dtype, column, first + i);
        if (dtype == TG_F32)
            memcpy(to + i * 4, panel + place * 4, 4);
        else
            memcpy(to + i * 2, panel + place * 2, 2);
    }
}

static const char *panel_of(const tgi_packed *packed, int64_t row) {
    return packed->panels + row / TGI_PANEL * tgi_panel_bytes(packed->format, packed->k);
}

/* Part 1 is the scales, and part 2 the biases. */
static const char *factor_of(tgi_weight_format format, const char *group, int part,
                             int64_t column) {
    return group + tgi_group_code_bytes(format) +
           ((int64_t)(part - 1) * TGI_PANEL + column) * tgi_weight_float_size(format);
}

/* Copies the plain elements of `part` for `count` values of k, which are whole groups if any. */
static void read_part(const tgi_packed *packed, int part, int64_t row, int64_t first, int64_t count,
                      void *to) {
    const tgi_weight_format format = packed->format;
    const int64_t column = row % TGI_PANEL;
    if (!format.bits) {
        read_dense(format.dtype, panel_of(packed, row), column, first, count, to);
        return;
    }
    for (int64_t k = 0; k < count; k += format.group_size) {
        const char *group = panel_of(packed, row) + tgi_panel_bytes(format, first + k);
        void *plain = (char *)to + plain_bytes(format, part, k);
        if (part) {
            memcpy(plain, factor_of(format, group, part, column), tgi_weight_float_size(format));
            continue;
        }
        uint8_t codes[TGI_MAX_GROUP];
        for (int64_t i = 0; i < format.group_size / TGI_CHUNK; i++)
            read_chunk(format.bits, group + i * format.bits * TGI_LINE + column * 4,
                       codes + i * TGI_CHUNK);
        tgi_codes_pack(format.bits, codes, plain, format.group_size);
    }
}

static float load_float(const char *from, tg_dtype dtype) {
    if (dtype == TG_F32)
        return *(const float *)from;
    const uint16_t bits = *(const uint16_t *)from;
    return dtype == TG_F16 ? tgi_f16_to_f32(bits) : tgi_bf16_to_f32(bits);
}

void tgi_packed_decode(const tgi_packed *packed, int64_t row, float *values) {
    const tgi_weight_format format = packed->format;
    const char *from = panel_of(packed, row);
    const int64_t column = row % TGI_PANEL;
    for (int64_t k = 0; !format.bits && k < packed->k; k++)
        values[k] = load_float(from + tgi_dense_place(format.dtype, column, k) *
                                          tgi_weight_float_size(format),
                               format.dtype);
    for (int64_t k = 0; format.bits && k < packed->k; k += format.group_size) {
        const char *group = from + tgi_panel_bytes(format, k);
        const float scale = load_float(factor_of(format, group, 1, column), format.dtype);
        const float bias = load_float(factor_of(format, group, 2, column), format.dtype);
        for (int64_t i = 0; i < format.group_size / TGI_CHUNK; i++, values += TGI_CHUNK) {
            uint8_t codes[TGI_CHUNK];
            read_chunk(format.bits, group + i * format.bits * TGI_LINE + column * 4, codes);
            for (int j = 0; j < TGI_CHUNK; j++)
                values[j] = (float)codes[j] * scale + bias;
        }
    }
}

/* Copies plain bytes from `offset` to the end of a stretch of one row, and returns how many. */
static int64_t read_stretch(const tgi_packed *packed, int64_t offset, char *to, int64_t size) {
    enum { STRETCH = 8 * TGI_MAX_GROUP };
    const tgi_weight_format format = packed->format;
    int part = 0;
    for (; offset >= packed->n * plain_bytes(format, part, packed->k); part++)
        offset -= packed->n * plain_bytes(format, part, packed->k);
    const int64_t row_bytes = plain_bytes(format, part, packed->k);
    const int64_t first = offset % row_bytes / plain_bytes(format, part, STRETCH) * STRETCH;
    const int64_t count = tgi_min(STRETCH, packed->k - first);
    uint32_t plain[STRETCH];
    read_part(packed, part, offset / row_bytes, first, count, plain);
    const int64_t skipped = offset % row_bytes - plain_bytes(format, part, first);
    size = tgi_min(size, plain_bytes(format, part, count) - skipped);
    memcpy(to, (const char *)plain + skipped, size);
    return size;
}

static bool read_plain(tgi_source *source, uint64_t offset, void *to, size_t size, tg_error *err) {
    (void)err;
    for (int64_t done = 0; done < (int64_t)size;)
        done += read_stretch((const tgi_packed *)source, (int64_t)offset + done, (char *)to + done,
                             (int64_t)size - done);
    return true;
}

static void destroy(tgi_source *source) {
    tgi_heap_free(source);
}

static const tgi_source_type packed_type = {.read = read_plain, .destroy = destroy};

typedef struct packing {
    const tgi_cpu *cpu;
    tgi_weight_format format;
    const tg_tensor *parts[TGI_WEIGHT_PARTS];
    int64_t n, k;

    tgi_packed *packed;
    int64_t piece_rows, piece_bytes;
    char *buffers; /* a piece for each worker */
    atomic_bool failed;
    tg_error *err; /* for the first task that fails */
} packing;

static void pack_piece(void *context, int64_t piece, int worker) {
    packing *job = context;
    const tgi_weight_format format = job->format;
    const int64_t top = piece * job->piece_rows;
    const int64_t rows = tgi_min(job->piece_rows, job->n - top);
    char *buffer = job->buffers + worker * job->piece_bytes;
    tgi_tile parts[TGI_WEIGHT_PARTS] = {0};
    tg_error err = {0};
    for (int part = 0; part < tgi_weight_part_count(format); part++) {
        const int64_t bytes = plain_bytes(format, part, job->k);
        parts[part] = (tgi_tile){buffer, tgi_weight_elements(format, part, job->k), 1};
        if (atomic_load(&job->failed) ||
            !tgi_tensor_read_bytes(job->parts[part], top * bytes, buffer, rows * bytes, &err)) {
            if (!atomic_exchange(&job->failed, true))
                *job->err = err;
            return;
        }
        buffer += job->piece_rows * bytes;
    }
    for (int64_t row = 0; row < rows; row += TGI_PANEL) {
        job->cpu->gemm->pack(format, parts, tgi_min(TGI_PANEL, rows - row), job->k,
                             job->packed->panels +
                                 (top + row) / TGI_PANEL * tgi_panel_bytes(format, job->k));
        for (int part = 0; part < tgi_weight_part_count(format); part++)
            parts[part].data =
                (char *)parts[part].data + TGI_PANEL * plain_bytes(format, part, job->k);
    }
}

static tgi_source *pack_weight(void *context, tg_error *err) {
    packing *job = context;
    const tg_device *device = &job->cpu->device;
    const int64_t panel_bytes = tgi_panel_bytes(job->format, job->k);
    const int64_t panels = tgi_ceil_div(job->n, TGI_PANEL);
    const int64_t piece_panels = tgi_min(panels, tgi_ceil_div(PIECE_BYTES, panel_bytes));
    const int64_t pieces = tgi_ceil_div(panels, piece_panels);
    tgi_threads *threads = pieces > 1 ? device->threads : NULL;
    job->piece_rows = piece_panels * TGI_PANEL;
    job->piece_bytes = piece_panels * panel_bytes;
    job->err = err;
    job->packed =
        tgi_heap_alloc(job->parts[0]->heap, sizeof(tgi_packed) + panels * panel_bytes, err);
    job->buffers = tgi_alloc_aligned(
        &device->allocator, job->piece_bytes * (threads ? tgi_threads_count(threads) : 1), err);
    if (job->packed && job->buffers) {
        *job->packed = (tgi_packed){.source = {.type = &packed_type, .references = 1},
                                    .format = job->format,
                                    .n = job->n,
                                    .k = job->k};
        tgi_parallel(threads, pieces, pack_piece, job);
    }
    tgi_free_aligned(&device->allocator, job->buffers);
    if (!err->code)
        return &job->packed->source;
    tgi_heap_free(job->packed);
    return NULL;
}

tgi_weight_format tgi_weight_format_of(tg_quant quant, const tgi_value *const *parts) {
    if (!quant.bits)
        return (tgi_weight_format){.dtype = parts[0]->dtype};
    return (tgi_weight_format){parts[1]->dtype, quant.bits, quant.group_size};
}

static bool is_constant_matrix(const tgi_value *value) {
    if (!value->constant || value->shape.rank != 2 || !tgi_view_count(&value->constant->info))
        return false;
    const tg_dim *sizes = value->shape.dims;
    return !sizes[0].form && !sizes[1].form &&
           (sizes[0].value == 1 || tgi_dim_is(value->strides[0], sizes[1].value)) &&
           (sizes[1].value == 1 || tgi_dim_is(value->strides[1], 1));
}

/* False if the weight cannot be packed. */
static bool describe(packing *job, const tgi_value *const *parts) {
    for (int part = 0; part < tgi_weight_part_count(job->format); part++) {
        if (!is_constant_matrix(parts[part]))
            return false;
        job->parts[part] = parts[part]->constant;
    }
    job->n = parts[0]->shape.dims[0].value;
    job->k = parts[0]->shape.dims[1].value;
    if (job->format.bits)
        job->k = job->k / job->format.bits * TGI_CHUNK;
    return true;
}

/* One tensor can be several weights, through reshapes or at several widths. */
static uint64_t variant_of(const packing *job) {
    return (uint64_t)job->k << 12 | (uint64_t)job->format.group_size << 4 | job->format.bits;
}

tgi_packed *tgi_packed_make(const tgi_cpu *cpu, tgi_weight_format format,
                            const tgi_value *const *parts, tg_error *err) {
    packing job = {.cpu = cpu, .format = format};
    if (!describe(&job, parts))
        return NULL;
    return (tgi_packed *)tgi_tensor_form(job.parts, tgi_weight_part_count(format), &packed_type,
                                         variant_of(&job), pack_weight, &job, err);
}

tgi_packed *tgi_packed_find(tgi_weight_format format, const tgi_value *const *parts) {
    packing job = {.format = format};
    if (!describe(&job, parts))
        return NULL;
    return (tgi_packed *)tgi_tensor_find_form(job.parts, tgi_weight_part_count(format),
                                              &packed_type, variant_of(&job));
}
