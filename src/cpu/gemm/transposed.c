/*
 * x times a weight [n, k] itself, from the panels that its projections use. A task takes one slab
 * of k for some rows of x. It expands and transposes a block of the weight at a time, in cache.
 */
#include "cpu/gemm/transposed.h"

#include "cpu/gemm/lines.h"
#include "cpu/gemm/weight.h"
#include "cpu/kernels.h"

enum {
    DEPTH = 8 * TGI_PANEL, /* rows of the weight in a block */
    SLAB_PANELS = TGI_SLAB / TGI_PANEL,
    BLOCK_ROWS = 22 * TGI_ROW_MULTIPLE,
    SHORTEST_BLOCK = 4 * TGI_ROW_MULTIPLE,
    TASKS_PER_THREAD = 3,
    SHARED_WORK = 1 << 18, /* the fewest multiplications that are worth other threads */
    PAD = TGI_ALIGNMENT / sizeof(float), /* keeps rows out of each other's cache sets */
};

typedef struct workspace {
    _Alignas(TGI_ALIGNMENT) float packed[TGI_SLAB * TGI_PANEL], expanded[TGI_SLAB * TGI_PANEL];
    float lines[SLAB_PANELS][DEPTH * TGI_PANEL];
    uint16_t rounded[BLOCK_ROWS][DEPTH + 2 * PAD];
    float sums[BLOCK_ROWS][TGI_SLAB + PAD];
} workspace;

typedef struct job {
    const tgi_call *call;
    const tgi_cpu *cpu;
    const tgi_gemm_method *method;
    tgi_gemm_weight weight;
    int64_t rows, n, k;
    int64_t block_rows, blocks;
} job;

/* A line of f32 for each of `width` k from `first`, of the panel that starts at row `top`. */
static const float *expand_slab(const job *self, workspace *room, int64_t top, int64_t first,
                                int64_t width) {
    const tgi_weight_format *format = &self->weight.format;
    const char *slab = (const char *)room->packed;
    if (self->weight.panels) {
        slab = self->weight.panels + top / TGI_PANEL * tgi_panel_bytes(format, self->k) +
               tgi_panel_bytes(format, first);
    } else {
        tgi_tile parts[TGI_MAX_PARTS];
        for (int i = 0; i < tgi_quant_part_count(format->quant); i++) {
            parts[i] = self->weight.parts[i];
            parts[i].data = (char *)parts[i].data + top * tgi_weight_bytes(format, i, self->k) +
                            tgi_weight_bytes(format, i, first);
        }
        self->cpu->gemm->pack(format, parts, tgi_min(TGI_PANEL, self->n - top), width,
                              (char *)room->packed);
    }
    if (!format->quant.bits && format->dtype == TG_F32)
        return (const float *)slab;
    self->cpu->gemm->f32->expand(format, slab, (char *)room->expanded, width);
    return room->expanded;
}

/* Fills `room->lines` from `depth` rows of the weight, in the form that the method takes. */
static void load_block(const job *self, workspace *room, int64_t top, int64_t depth, int64_t first,
                       int64_t width) {
    for (int64_t row = 0; row < depth; row += TGI_PANEL)
        tgi_pack_transposed(
            self->cpu, expand_slab(self, room, top + row, first, width), TGI_PANEL, width,
            TGI_PANEL,
            &(tgi_lines){room->lines[0] + row * TGI_PANEL, .panel_stride = sizeof room->lines[0]});
    for (int64_t i = 0; self->method->round && i * TGI_PANEL < width; i++)
        self->method->expand(&(tgi_weight_format){.dtype = TG_F32}, (char *)room->lines[i],
                             (char *)room->lines[i], depth);
}

static void multiply_task(void *context, int64_t task, int worker) {
    const job *self = context;
    workspace *room = (workspace *)self->call->scratch + worker;
    const int64_t row = task % self->blocks * self->block_rows;
    const int64_t rows = tgi_min(self->block_rows, self->rows - row);
    const int64_t first = task / self->blocks * TGI_SLAB,
                  width = tgi_min(TGI_SLAB, self->k - first);
    const int64_t panels = tgi_ceil_div(width, TGI_PANEL), strip = self->method->panels;
    for (int64_t top = 0; top < self->n; top += DEPTH) {
        const int64_t depth = tgi_min(DEPTH, self->n - top);
        float *values = (float *)self->call->operands[0]->data + row * self->n + top;
        tgi_tile x = {values, self->n, 1};
        load_block(self, room, top, depth, first, width);
        if (self->method->round) {
            self->method->round(&(tgi_rows){values, self->n}, 0, rows, depth,
                                (tgi_rounding){TGI_ROUND_BF16}, (char *)room->rounded,
                                sizeof room->rounded[0]);
            x = (tgi_tile){room->rounded, TGI_COUNT(room->rounded[0]), 1};
        }
        for (int64_t panel = 0; panel < panels; panel += strip) {
            const int64_t column = panel * TGI_PANEL;
            const tgi_lines lines = {room->lines[panel], tgi_min(strip, panels - panel),
                                     sizeof room->lines[0], TGI_LINE};
            tgi_multiply_lines(self->method, &x, rows, depth, &lines,
                               &(tgi_tile){room->sums[0] + column, TGI_COUNT(room->sums[0])},
                               top > 0);
        }
    }
    float *result = (float *)self->call->results[0]->data + row * self->k + first;
    self->cpu->vector->copy(&(tgi_tile){result, self->k, 1},
                            &(tgi_tile){room->sums, TGI_COUNT(room->sums[0]), 1}, sizeof(float),
                            rows, width);
}

static bool run(const tgi_call *call, tg_error *err) {
    (void)err;
    const tg_view *result = call->results[0];
    job self = {call, tgi_cpu_of(call->device), .n = call->operands[1]->shape[0],
                .k = result->shape[result->rank - 1]};
    if (!self.n)
        memset(result->data, 0, tgi_view_bytes(result));
    tgi_weight_describe(call->step->prepared, call->operands + 1, &self.weight);
    self.method = self.weight.rounding.kind ? self.cpu->gemm->bf16 : self.cpu->gemm->f32;
    self.rows = tgi_view_count(result) / self.k;
    const double work = (double)(self.rows + TGI_ROW_MULTIPLE) * (double)(self.n * self.k);
    tgi_threads *threads = work < SHARED_WORK ? NULL : call->device->threads;
    const int64_t slabs = self.n ? tgi_ceil_div(self.k, TGI_SLAB) : 0;
    const int64_t wanted = 1 + (tgi_threads_count(threads) - 1) * (int64_t)TASKS_PER_THREAD;
    const int64_t blocks =
        tgi_max(tgi_ceil_div(self.rows, BLOCK_ROWS),
                tgi_min(tgi_ceil_div(wanted * TGI_SLAB, self.k), self.rows / SHORTEST_BLOCK));
    self.block_rows = tgi_round_up(tgi_ceil_div(self.rows, blocks), TGI_ROW_MULTIPLE);
    self.blocks = tgi_ceil_div(self.rows, self.block_rows);
    tgi_parallel(threads, slabs * self.blocks, multiply_task, &self);
    return true;
}

/* Groups of codes run along k, so int8 has no use here. Where a projection rounds, bf16 serves. */
static bool prepare(const tgi_preparation *preparation, tgi_step *step, tg_error *err) {
    if (!tgi_weight_prepare_only(preparation, step, 1, err))
        return false;
    tgi_prepared_weight *weight = step->prepared;
    const bool rounds = weight->rounding.kind && tgi_cpu_of(preparation->device)->gemm->bf16;
    weight->rounding = (tgi_rounding){rounds ? TGI_ROUND_BF16 : TGI_ROUND_NONE};
    step->kernel_name = rounds ? "gemm transposed bf16" : "gemm transposed f32";
    return true;
}

static size_t scratch_size(const tgi_call *call) {
    return sizeof(workspace) * (size_t)tgi_threads_count(call->device->threads);
}

const tgi_kernel tgi_project_transposed_kernel = {.name = "gemm transposed",
                                                  .prepare = prepare,
                                                  .release = tgi_weight_release_only,
                                                  .scratch_size = scratch_size,
                                                  .run = run};
