#include "gpu/weights.h"

#include "gpu/shared.h"
#include "graph/dim.h"
#include "ops/backward.h"

_Static_assert((int)TGI_SLAB_COLUMNS == TGI_MAX_BLOCK, "a slab's row has one pair of factors");

enum { UPLOAD_CHUNK = 8 << 20 };

static int float_type(tg_dtype dtype) {
    return dtype == TG_F32    ? TGI_AS_F32
           : dtype == TG_F16  ? TGI_AS_F16
           : dtype == TG_BF16 ? TGI_AS_BF16
                              : TGI_AS_NOTHING;
}

tgi_slab_format tgi_slab_format_of(tg_quant quant, tg_dtype last_part) {
    if (!quant.bits)
        return (tgi_slab_format){float_type(last_part)};
    const tgi_format *table = tgi_format_of(quant.mode);
    const tg_dtype dtype = tgi_quant_dtype(quant, last_part);
    const int field_types[] = {[TGI_CODING_FLOAT] = float_type(dtype),
                               [TGI_CODING_E8M0] = TGI_AS_E8M0,
                               [TGI_CODING_E4M3] = TGI_AS_E4M3,
                               [TGI_CODING_FACTORED] = TGI_AS_INTEGER};
    tgi_slab_format format = {.codes = !table->levels                     ? TGI_AS_INTEGER
                                       : table->levels == tgi_e2m1_levels ? TGI_AS_E2M1
                                       : table->levels == tgi_e4m3_levels ? TGI_AS_E4M3
                                                                          : TGI_AS_NOTHING,
                              .bits = quant.bits,
                              .group_size = quant.group_size,
                              .zero = table->zero,
                              .fields = field_types[table->scale],
                              .has_bias = table->bias != TGI_CODING_NONE,
                              .scale_zero = table->scale_zero,
                              .field_size = (int)tgi_field_size(table->scale, dtype)};
    const int numbers = 1 + format.has_bias;
    format.pair_size = numbers * format.field_size;
    format.factors_at = TGI_PLANE_SIZE(format.bits) +
                        TGI_SLAB_ROWS * TGI_SLAB_COLUMNS / format.group_size * format.pair_size;
    format.size =
        format.factors_at + (format.fields == TGI_AS_INTEGER ? TGI_SLAB_ROWS * 2 * numbers : 0);
    return format;
}

void tgi_define_slab_format(tgi_writer *writer, const char *name, tgi_slab_format format) {
    tgi_write(writer, "#define %s %d, %d, %d, %d, %d, %d, %d, %d, %d, %d, %d\n", name, format.codes,
              format.bits, format.group_size, format.zero, format.fields, format.has_bias,
              format.scale_zero, format.field_size, format.pair_size, format.factors_at,
              format.size);
}

static int64_t matrix_size(tgi_slab_format format, int64_t n, int64_t k) {
    return tgi_ceil_div(n, TGI_SLAB_ROWS) * tgi_ceil_div(k, TGI_SLAB_COLUMNS) * format.size;
}

int64_t tgi_expert_size(const tgi_call *call) {
    const tg_quant quant = tgi_weight_quant(call->attrs);
    const tg_view *stack = call->operands[2];
    return quant.bits ? matrix_size(tgi_slab_format_at(quant, call->step->operands + 2),
                                    stack->shape[1], call->operands[0]->shape[2])
                      : stack->strides[0] * (int64_t)tg_dtype_size(stack->dtype);
}

/* Packs bands: the slabs of 8 rows. The matrices of a stack start on bands of their own. */
typedef struct packer {
    tg_quant quant;
    tg_dtype dtype;
    tgi_slab_format format;
    int64_t n, k, bands, band_size;
    /* What lies in host memory, from this band on. */
    int64_t first_band;
    const void *parts[TGI_MAX_PARTS];
    uint8_t *slabs;
} packer;

static packer packer_for(tg_quant quant, const tg_view *codes, tg_dtype last_part) {
    packer self = {quant, tgi_quant_dtype(quant, last_part), tgi_slab_format_of(quant, last_part),
                   codes->shape[codes->rank - 2],
                   tgi_quant_weight_count(quant, codes->shape[codes->rank - 1])};
    self.bands = (codes->rank == 3 ? codes->shape[0] : 1) * tgi_ceil_div(self.n, TGI_SLAB_ROWS);
    self.band_size = matrix_size(self.format, 1, self.k);
    return self;
}

static int64_t first_row_of(const packer *self, int64_t band) {
    const int64_t matrix_bands = tgi_ceil_div(self->n, TGI_SLAB_ROWS);
    return band / matrix_bands * self->n + band % matrix_bands * TGI_SLAB_ROWS;
}

static inline void pack_plane(const uint8_t *codes, int skipped, int width, int row,
                              uint8_t *plane) {
    for (int unit = 0; unit < TGI_SLAB_COLUMNS / TGI_UNIT; unit++, codes += TGI_UNIT) {
        uint16_t pairs[TGI_UNIT / 2];
        memcpy(pairs, codes, sizeof pairs);
        uint32_t word = 0;
#pragma GCC unroll 8
        for (int quad = 0; quad < 8; quad++) {
            const int first = quad % 2 * 8 + quad / 2;
            const uint32_t four = pairs[first] | (uint32_t)pairs[first + 4] << 16;
            const int shift = TGI_QUAD_SHIFT(width, quad);
            word = (shift ? word : 0) | (four >> skipped & ((1U << width) - 1) * 0x01010101U)
                                            << shift;
            memcpy(plane + TGI_QUAD_OFFSET(width, row, unit, quad), &word, sizeof word);
        }
    }
}

/* A constant width makes the packing several times quicker. */
static void pack_codes(const uint8_t *codes, int bits, int row, uint8_t *slab) {
    const int low = TGI_LOW_BITS(bits);
    if (low == 8)
        pack_plane(codes, 0, 8, row, slab);
    else if (low == 4)
        pack_plane(codes, 0, 4, row, slab);
    else
        pack_plane(codes, 0, 2, row, slab);
    if (bits - low == 2)
        pack_plane(codes, low, 2, row, slab + TGI_PLANE_SIZE(low));
    else if (bits - low == 1)
        pack_plane(codes, low, 1, row, slab + TGI_PLANE_SIZE(low));
}

static void pack_row(const packer *self, int64_t first, int count, int row, uint8_t *slab) {
    const tgi_slab_format format = self->format;
    tgi_field_buffer buffer;
    tgi_quant_split(self->quant, self->parts, self->dtype, first, count, tgi_fields_in(&buffer));
    memset(buffer.codes + count, 0, (size_t)(TGI_SLAB_COLUMNS - count));
    pack_codes(buffer.codes, format.bits, row, slab);

    const uint8_t *const fields[] = {(uint8_t *)buffer.scales, (uint8_t *)buffer.biases};
    const uint16_t *const factors[] = {buffer.scale_factors, buffer.bias_factors};
    const int numbers = format.has_bias ? 2 : 1;
    const int pairs_at =
        TGI_PLANE_SIZE(format.bits) + row * TGI_SLAB_COLUMNS / format.group_size * format.pair_size;
    for (int i = 0; i < numbers; i++) {
        for (int group = 0; group < count / format.group_size; group++)
            for (int byte = 0; byte < format.field_size; byte++)
                slab[pairs_at + group * format.pair_size + i * format.field_size + byte] =
                    fields[i][group * format.field_size + byte];
        if (format.fields == TGI_AS_INTEGER)
            memcpy(&slab[format.factors_at + (row * numbers + i) * 2], factors[i], 2);
    }
}

static void pack_band(void *context, int64_t task, int worker) {
    const packer *self = context;
    const int64_t start = first_row_of(self, self->first_band + task);
    const int64_t rows = first_row_of(self, self->first_band + task + 1) - start;
    const int64_t first = (start - first_row_of(self, self->first_band)) * self->k;
    uint8_t *slab = memset(self->slabs + task * self->band_size, 0, (size_t)self->band_size);
    (void)worker;
    for (int64_t k = 0; k < self->k; k += TGI_SLAB_COLUMNS, slab += self->format.size)
        for (int row = 0; row < rows; row++)
            pack_row(self, first + row * self->k + k, (int)tgi_min(self->k - k, TGI_SLAB_COLUMNS),
                     row, slab);
}

typedef struct slab_recipe {
    tgi_recipe recipe;
    packer packer;
} slab_recipe;

/* A piece at a time, so that a weight still in its file is never whole in host memory. */
static void upload_slabs(const tgi_recipe *recipe, tg_device *device, char *address,
                         tg_error *err) {
    packer self = ((const slab_recipe *)recipe)->packer;
    if (!recipe->size)
        return;
    const int64_t most = tgi_min(tgi_ceil_div(UPLOAD_CHUNK, self.band_size), self.bands);
    tgi_pool pool = {.allocator = device->allocator};
    self.slabs = tgi_pool_alloc(&pool, (size_t)most, (size_t)self.band_size, err);
    int64_t row_sizes[TGI_MAX_PARTS];
    void *parts[TGI_MAX_PARTS];
    for (int i = 0; i < recipe->count; i++) {
        row_sizes[i] = tgi_quant_part_bytes(self.quant, i, self.dtype, self.k);
        self.parts[i] = parts[i] =
            tgi_pool_alloc(&pool, (size_t)most * TGI_SLAB_ROWS, (size_t)row_sizes[i], err);
    }
    for (; !err->code && self.first_band < self.bands; self.first_band += most) {
        const int64_t bands = tgi_min(most, self.bands - self.first_band);
        const int64_t first = first_row_of(&self, self.first_band);
        const int64_t rows = first_row_of(&self, self.first_band + bands) - first;
        for (int i = 0; i < recipe->count; i++)
            if (tgi_tensor_read_bytes(recipe->parts[i], (size_t)(first * row_sizes[i]), parts[i],
                                      (size_t)(rows * row_sizes[i]), err))
                tgi_quant_check_numbers(self.quant, i, parts[i], rows * row_sizes[i], err);
        if (err->code)
            break;
        tgi_parallel(device->threads, bands, pack_band, &self);
        device->backend->remote->upload(device, NULL, address + self.first_band * self.band_size,
                                        self.slabs, (size_t)(bands * self.band_size), err);
    }
    tgi_pool_clear(&pool);
}

static bool pack_on_host(const tg_kernel_call *call, tg_error *err) {
    packer self = packer_for(tgi_weight_quant(call->attrs), &call->inputs[0],
                             call->inputs[call->input_count - 1].dtype);
    for (int i = 0; i < call->input_count; i++)
        self.parts[i] = call->inputs[i].data;
    self.slabs = call->outputs[0].data;
    tgi_parallel(NULL, self.bands, pack_band, &self);
    (void)err;
    return true;
}

static const tg_op pack_op = {.name = "pack_weight", .kernel = pack_on_host};

static tg_dim ceil_div(tg_dim size, int64_t by) {
    return tg_dim_div(tg_dim_add(size, tg_dim_of(by - 1)), tg_dim_of(by));
}

static tg_shape shape_of_slabs(tg_quant quant, const tgi_value *const *parts) {
    tg_shape shape = parts[0]->shape;
    tg_dim *sizes = shape.dims + shape.rank - 2;
    sizes[0] = ceil_div(sizes[0], TGI_SLAB_ROWS);
    sizes[1] = ceil_div(sizes[1], tgi_quant_part_length(quant, TGI_CODES, TGI_SLAB_COLUMNS));
    shape.dims[shape.rank++] = tg_dim_of(tgi_slab_format_at(quant, parts).size);
    return shape;
}

static const tgi_value *emit_constant(tgi_emitter *emitter, tg_quant quant,
                                      const tg_tensor *const *tensors, const tg_shape *shape) {
    const int count = tgi_quant_part_count(quant);
    const tg_view codes = tg_tensor_info(tensors[0]);
    const packer self = packer_for(quant, &codes, tg_tensor_info(tensors[count - 1]).dtype);
    const uint64_t variant = (uint64_t)quant.mode << 16 | quant.group_size << 8 | quant.bits;
    const slab_recipe wanted = {
        {tensors, count, variant, (size_t)(self.bands * self.band_size), upload_slabs}, self};
    const tgi_value *slabs =
        tgi_emit_buffer(emitter, (tgi_buffer){.kind = TGI_BUFFER_CONSTANT}, TG_U8, shape, NULL);
    if (!emitter->err->code)
        emitter->schedule->buffers.items[slabs->buffer].resident =
            tgi_resident_from(emitter->target->device, &wanted.recipe, emitter->err);
    return slabs;
}

static const tgi_value *emit_host_step(tgi_emitter *emitter, tg_quant quant,
                                       const tgi_value **parts, const tg_shape *shape) {
    const tg_attr attrs[] = {[TGI_WEIGHT_MODE].integer = quant.mode,
                             [TGI_WEIGHT_BITS].integer = quant.bits,
                             [TGI_WEIGHT_GROUP_SIZE].integer = quant.group_size};
    const tgi_value *slabs = tgi_emit_work(emitter, TG_U8, shape);
    tgi_emit_step(emitter, (tgi_step){.kind = TGI_STEP_NODE,
                                      .op = &pack_op,
                                      .attrs = tgi_pool_copy(&emitter->schedule->pool, attrs, 1,
                                                             sizeof attrs, emitter->err),
                                      .operands = parts,
                                      .operand_count = tgi_quant_part_count(quant),
                                      .results = &slabs,
                                      .result_count = 1,
                                      .kernel = &tgi_reference_kernel,
                                      .ops = pack_op.name});
    return slabs;
}

static void pack_weight(tgi_emitter *emitter, tg_quant quant, const tgi_value **parts) {
    if (!quant.bits || emitter->err->code)
        return;
    const int count = tgi_quant_part_count(quant);
    const tg_tensor *tensors[TGI_MAX_PARTS] = {0};
    bool is_constant = true;
    for (int i = 0; i < count; i++)
        is_constant = is_constant && (tensors[i] = parts[i]->constant);
    const tg_shape shape = shape_of_slabs(quant, parts);
    const tgi_value *slabs = is_constant ? emit_constant(emitter, quant, tensors, &shape)
                                         : emit_host_step(emitter, quant, parts, &shape);
    for (int i = 0; i < count; i++) {
        tgi_value view = *parts[i];
        view.buffer = slabs->buffer;
        view.offset = tg_dim_of(0);
        parts[i] = tgi_emit_view(emitter, view);
        if (is_constant && !emitter->err->code)
            emitter->schedule->values.items[parts[i]->index]->constant = tensors[i];
    }
}

static void pack_weights_of(tgi_emitter *emitter, const tgi_step *step) {
    for (int i = 0; step->kind == TGI_STEP_PROJECT && i < step->result_count; i++)
        for (int j = 0; j < step->projections[i].product_count; j++)
            pack_weight(emitter, step->projections[i].products[j].quant,
                        step->operands + step->projections[i].products[j].operand);
    const tg_op *const by_first_part[] = {&tgi_op_dequantize, &tgi_op_lookup,
                                          &tgi_op_project_gathered};
    for (size_t i = 0; i < TGI_COUNT(by_first_part) && !tgi_runs_on_host(step); i++)
        if (step->op == by_first_part[i])
            pack_weight(emitter, tgi_weight_quant(step->attrs), step->operands + i);
    if (step->op == &tgi_op_project_transposed && !tgi_runs_on_host(step))
        pack_weight(emitter, tgi_weight_quant(step->attrs), step->operands + 1);
}

bool tgi_gpu_pack_weights(tgi_schedule *schedule, const tgi_target *target, tg_error *err) {
    const tg_allocator *allocator = &schedule->pool.allocator;
    const size_t count = schedule->steps.count;
    size_t *places = tgi_alloc(allocator, count + 1, sizeof *places, err);
    if (!places)
        return false;
    tgi_step *steps = schedule->steps.items;
    memset(&schedule->steps, 0, sizeof schedule->steps);
    for (size_t at = 0; !err->code && at < count; at++) {
        tgi_emitter emitter = {schedule, target, err, steps[at].name};
        pack_weights_of(&emitter, &steps[at]);
        if (!err->code && TGI_PUSH(allocator, &schedule->steps, steps[at], err))
            tgi_gpu_split_norm_backward(&emitter);
        if (err->code)
            tgi_step_blame(&steps[at], err);
        places[at + 1] = schedule->steps.count;
    }
    schedule->first_commit = places[schedule->first_commit];
    for (size_t at = 0; !err->code && at < schedule->steps.count; at++)
        schedule->steps.items[at].target = (int)places[schedule->steps.items[at].target];
    tgi_free(allocator, steps);
    tgi_free(allocator, places);
    return !err->code;
}
