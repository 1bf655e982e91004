#include "cpu/gemm/packed.h"

#include "graph/dim.h"

/* Plain bytes that one task reads and packs: few enough for L2, enough to be worth a file read. */
enum { PIECE_BYTES = 256 << 10 };
/* Of the rows of a band: even, since two may share a line, and enough for writes to stream. */
enum { BAND_MULTIPLE = 8 };

tgi_weight_format tgi_weight_format_of(tg_quant quant, tg_dtype dtype) {
    if (!quant.bits)
        return (tgi_weight_format){.dtype = dtype};
    const tgi_format *entry = tgi_format_of(quant.mode);
    tgi_weight_format format = {tgi_quant_dtype(quant, dtype), quant, entry, entry->bias ? 2 : 1};
    const int64_t count = tgi_field_count(&format, TGI_SLAB);
    const int64_t bytes = entry->scale == TGI_CODING_FACTORED
                              ? count * entry->field_bits / 8 + (int64_t)format.fields * 2
                              : count * tgi_field_size(entry->scale, format.dtype);
    format.factor_bytes = (int)bytes * TGI_PANEL;
    return format;
}

static void destroy(tgi_source *source) {
    tgi_heap_free(source);
}

static const tgi_source_type packed_type = {.read = tgi_packed_read, .destroy = destroy};

typedef struct packing {
    const tgi_cpu *cpu;
    tgi_weight_format format;
    const tg_tensor *parts[TGI_MAX_PARTS];
    int part_count;
    int64_t matrices, n, k;

    tgi_packed *packed;
    tg_tensor *transpose; /* [k, n], if the weight is read from that */
    int64_t panels, piece_panels, band_rows;
    char *buffers; /* a piece or a band for each worker */
    int64_t buffer_bytes;
    atomic_bool failed;
    tg_error *err; /* for the first task that fails */
} packing;

static void fail(packing *job, const tg_error *err) {
    if (!atomic_exchange(&job->failed, true))
        *job->err = *err;
}

/* Both count through all the matrices. */
static int64_t first_row_of(const packing *job, int64_t panel) {
    const int64_t each = tgi_ceil_div(job->n, TGI_PANEL);
    return panel / each * job->n + panel % each * TGI_PANEL;
}

static void pack_piece(void *context, int64_t piece, int worker) {
    packing *job = context;
    const tgi_weight_format *format = &job->format;
    const int64_t panel_bytes = tgi_panel_bytes(format, job->k);
    const int64_t first = piece * job->piece_panels;
    const int64_t end = tgi_min(first + job->piece_panels, job->panels);
    const int64_t top = first_row_of(job, first);
    char *buffer = job->buffers + worker * job->buffer_bytes;
    tgi_tile parts[TGI_MAX_PARTS] = {0};
    tg_error err = {0};
    for (int part = 0; part < job->part_count; part++) {
        const int64_t bytes = tgi_weight_bytes(format, part, job->k);
        parts[part] = (tgi_tile){buffer, tgi_weight_elements(format, part, job->k), 1};
        const int64_t size = (first_row_of(job, end) - top) * bytes;
        if (atomic_load(&job->failed) ||
            !tgi_tensor_read_bytes(job->parts[part], top * bytes, buffer, size, &err) ||
            !tgi_quant_check_numbers(format->quant, part, buffer, size, &err)) {
            fail(job, &err);
            return;
        }
        buffer += job->piece_panels * TGI_PANEL * bytes;
    }
    for (int64_t panel = first; panel < end; panel++) {
        const int64_t rows = first_row_of(job, panel + 1) - first_row_of(job, panel);
        job->cpu->gemm->pack(format, parts, rows, job->k,
                             job->packed->panels + panel * panel_bytes);
        for (int part = 0; part < job->part_count; part++)
            parts[part].data =
                (char *)parts[part].data + rows * tgi_weight_bytes(format, part, job->k);
    }
}

/* A band of rows of the transpose gives some lines of every panel. */
static void pack_band(void *context, int64_t band, int worker) {
    packing *job = context;
    const tgi_weight_format *format = &job->format;
    const int64_t size = tgi_weight_bytes(format, 0, 1), top = band * job->band_rows;
    const int64_t depth = tgi_min(job->band_rows, job->k - top);
    char *buffer = job->buffers + worker * job->buffer_bytes;
    tg_error err = {0};
    if (atomic_load(&job->failed) || !tgi_tensor_read_bytes(job->transpose, top * job->n * size,
                                                            buffer, depth * job->n * size, &err)) {
        fail(job, &err);
        return;
    }
    char *lines = job->packed->panels + tgi_panel_bytes(format, top);
    for (int64_t row = 0; row < job->n; row += TGI_PANEL, lines += tgi_panel_bytes(format, job->k))
        job->cpu->gemm->pack(format, &(tgi_tile){buffer + row * size, 1, job->n},
                             tgi_min(TGI_PANEL, job->n - row), depth, lines);
}

/* Returns the number of tasks. */
static int64_t cut_work(packing *job) {
    const int64_t panel_bytes = tgi_panel_bytes(&job->format, job->k);
    job->panels = job->matrices * tgi_ceil_div(job->n, TGI_PANEL);
    if (!job->format.quant.bits && job->matrices == 1 && job->parts[0]->info.shape[0] == job->n)
        job->transpose = tgi_tensor_transpose_of(job->parts[0]);
    if (job->transpose) {
        const int64_t row_bytes = tgi_weight_bytes(&job->format, 0, job->n);
        job->band_rows =
            tgi_min(job->k, tgi_round_up(tgi_ceil_div(PIECE_BYTES, row_bytes), BAND_MULTIPLE));
        job->buffer_bytes = job->band_rows * row_bytes;
        return tgi_ceil_div(job->k, job->band_rows);
    }
    job->piece_panels = tgi_min(job->panels, tgi_ceil_div(PIECE_BYTES, panel_bytes));
    job->buffer_bytes = job->piece_panels * panel_bytes;
    return tgi_ceil_div(job->panels, job->piece_panels);
}

static tgi_source *pack_weight(void *context, tg_error *err) {
    packing *job = context;
    const tg_device *device = &job->cpu->device;
    const int64_t tasks = cut_work(job);
    job->err = err;
    tgi_threads *threads = tasks > 1 ? device->threads : NULL;
    job->packed = tgi_heap_alloc(
        job->parts[0]->heap,
        sizeof(tgi_packed) + job->panels * tgi_panel_bytes(&job->format, job->k), err);
    job->buffers =
        tgi_alloc_aligned(&device->allocator, job->buffer_bytes * tgi_threads_count(threads), err);
    if (job->packed && job->buffers) {
        *job->packed = (tgi_packed){.source = {.type = &packed_type, .references = 1},
                                    .format = job->format,
                                    .matrices = job->matrices,
                                    .n = job->n,
                                    .k = job->k};
        tgi_parallel(threads, tasks, job->transpose ? pack_band : pack_piece, job);
    }
    tgi_tensor_release(job->transpose);
    tgi_free_aligned(&device->allocator, job->buffers);
    if (!err->code)
        return &job->packed->source;
    tgi_heap_free(job->packed);
    return NULL;
}

static bool is_dense_constant(const tgi_value *value) {
    if (!value->constant || !tgi_view_count(&value->constant->info))
        return false;
    int64_t stride = 1;
    for (int axis = value->shape.rank - 1; axis >= 0; axis--) {
        const tg_dim size = value->shape.dims[axis];
        if (size.form || (size.value != 1 && !tgi_dim_is(value->strides[axis], stride)))
            return false;
        stride *= size.value;
    }
    return true;
}

/* False if the weight cannot be packed. */
static bool describe(packing *job, const tgi_value *const *parts) {
    job->part_count = tgi_quant_part_count(job->format.quant);
    for (int part = 0; part < job->part_count; part++) {
        if (!is_dense_constant(parts[part]))
            return false;
        job->parts[part] = parts[part]->constant;
    }
    const tg_shape *shape = &parts[0]->shape;
    job->matrices = shape->rank == 3 ? shape->dims[0].value : 1;
    job->n = shape->dims[shape->rank - 2].value;
    job->k = shape->dims[shape->rank - 1].value;
    if (job->format.quant.bits)
        job->k = tgi_quant_weight_count(job->format.quant, job->k);
    /* A stack that needs no padding is one tall matrix. */
    if (job->n % TGI_PANEL == 0) {
        job->n *= job->matrices;
        job->matrices = 1;
    }
    return job->matrices <= UINT16_MAX && job->k <= UINT32_MAX;
}

/* One tensor can be several weights, through reshapes or in several formats. */
static uint64_t variant_of(const packing *job) {
    const tg_quant quant = job->format.quant;
    return (uint64_t)job->matrices << 48 | (uint64_t)job->k << 16 | (uint64_t)quant.mode << 8 |
           (uint64_t)(quant.group_size | quant.bits);
}

tgi_packed *tgi_packed_make(const tgi_cpu *cpu, tgi_weight_format format,
                            const tgi_value *const *parts, tg_error *err) {
    packing job = {.cpu = cpu, .format = format};
    if (!describe(&job, parts))
        return NULL;
    return (tgi_packed *)tgi_tensor_form(job.parts, job.part_count, &packed_type, variant_of(&job),
                                         pack_weight, &job, err);
}

tgi_packed *tgi_packed_find(tgi_weight_format format, const tgi_value *const *parts) {
    packing job = {.format = format};
    if (!describe(&job, parts))
        return NULL;
    return (tgi_packed *)tgi_tensor_find_form(job.parts, job.part_count, &packed_type,
                                              variant_of(&job));
}
