/*
 * The gradients of attention. A task takes one query head, and works out the scores again for a
 * block of queries at a time. Heads that share keys leave their parts, which are then added in
 * order.
 */
#include "cpu/gemm/lines.h"
#include "cpu/kernels.h"
#include "ops/backward.h"

#include <math.h>

enum { QUERIES, KEYS, VALUES, BIAS };
enum { BLOCK = TGI_PANEL /* queries */, SHARED_WORK = 1 << 16 /* multiplications */ };

/* Sizes and offsets are in floats. */
typedef struct job {
    const tgi_call *call;
    const tgi_cpu *cpu;
    tgi_attention attention;
    int64_t keys, size, value_size; /* rounded up to whole panels */
    int64_t score_stride;
    int64_t part; /* the gradients of one head's keys, then of its values */
    int64_t room; /* of a worker */
    float *parts; /* of every head, if they share keys */
} job;

typedef struct head {
    const job *job;
    int64_t batch, index;
    tgi_lines keys_across, values_across; /* transposed */
    float *keys, *of_keys, *of_values;
    float *queries, *cotangents, *of_queries, *scores, *slopes; /* of the current block */
} head;

static job job_of(const tgi_call *call) {
    job self = {call, tgi_cpu_of(call->device), tgi_attention_of(call)};
    self.keys = tgi_round_up(call->operands[KEYS]->shape[2], TGI_PANEL);
    self.size = tgi_round_up(call->operands[KEYS]->shape[3], TGI_PANEL);
    self.value_size = tgi_round_up(call->operands[VALUES]->shape[3], TGI_PANEL);
    self.score_stride = self.keys + TGI_ATTENTION_PAD;
    self.part = self.keys * (self.size + self.value_size);
    self.room = 3 * self.part + BLOCK * (2 * self.size + self.value_size + 2 * self.score_stride);
    self.parts = (float *)call->scratch;
    return self;
}

static int64_t shared_floats(const job *self) {
    const int64_t *shape = self->attention.queries->shape;
    return self->attention.group == 1 ? 0 : shape[0] * shape[1] * self->part;
}

static size_t scratch_size(const tgi_call *call) {
    const job self = job_of(call);
    return sizeof(float) *
           (size_t)(shared_floats(&self) + tgi_threads_count(call->device->threads) * self.room);
}

static tgi_tile rows_from(const tg_view *view, int64_t batch, int64_t index, int64_t token) {
    return (tgi_tile){tgi_view_at(view, tgi_head_offset(view, batch, index, token)),
                      view->strides[2], view->strides[3]};
}

static void widen(const head *in, float *to, int64_t stride, const tg_view *view, int64_t index,
                  int64_t token, int64_t rows) {
    const tgi_formula cast = {1, view->dtype != TG_F32, {view->dtype}, {{TGI_CAST, TG_F32, 1}}};
    const tgi_tile from = rows_from(view, in->batch, index, token);
    tgi_cpu_formula(in->job->cpu, &cast, &from, &(tgi_tile){to, stride, 1}, rows, view->shape[3]);
}

static void store_scaled(const job *self, tgi_tile to, float *from, int64_t stride, float factor,
                         int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row++)
        self->cpu->vector->backward->scale((float *)to.data + row * to.row_stride,
                                           from + row * stride, factor, NULL, columns);
}

/* The values pass through the room for the keys. A key that is not seen must not spread a NaN. */
static void load_entries(const head *in) {
    static const tgi_formula finite_part = {2,
                                            3,
                                            {TG_F32, TG_F32},
                                            {{TGI_SUB, TG_F32, 2, {0, 0}},
                                             {TGI_IS_NAN, TG_BOOL, 1, {2}},
                                             {TGI_WHERE, TG_F32, 3, {3, 1, 0}}}};
    const job *self = in->job;
    const int64_t count = self->attention.keys->shape[2];
    for (int i = VALUES; i >= KEYS; i--) {
        const tg_view *view = self->call->operands[i];
        const int64_t stride = i == KEYS ? self->size : self->value_size;
        widen(in, in->keys, stride, view, in->index / self->attention.group, 0, count);
        tgi_pack_transposed(self->cpu, in->keys, stride, count, view->shape[3],
                            i == KEYS ? &in->keys_across : &in->values_across);
    }
    float zero = 0;
    const tgi_tile inputs[] = {{in->keys, 0, 1}, {&zero}};
    if (self->attention.positions || self->attention.mask)
        tgi_cpu_formula(self->cpu, &finite_part, inputs, inputs, 1, count * self->size);
}

/* Scales the scores and applies the mask and the bias, unless there is neither. */
static bool adjust_scores(const head *in, int64_t top, int64_t rows, int64_t reach) {
    static const tgi_formula adjusted = {5,
                                         3,
                                         {TG_F32, TG_F32, TG_F32, TG_BOOL, TG_F32},
                                         {{TGI_MUL, TG_F32, 2, {0, 1}},
                                          {TGI_ADD, TG_F32, 2, {5, 2}},
                                          {TGI_WHERE, TG_F32, 3, {3, 6, 4}}}};
    const tgi_attention *attention = &in->job->attention;
    if (!attention->mask && !attention->bias)
        return false;
    float scale = attention->scale, zero = 0, unseen = -INFINITY;
    uint8_t seen = 1;
    tgi_tile inputs[] = {
        {in->scores, in->job->score_stride, 1}, {&scale}, {&zero}, {&seen}, {&unseen}};
    if (attention->bias)
        inputs[2] = rows_from(attention->bias, in->batch, in->index, top);
    if (attention->mask)
        inputs[3] = rows_from(attention->mask, in->batch, in->index, top);
    tgi_cpu_formula(in->job->cpu, &adjusted, inputs, inputs, rows, reach);
    return true;
}

/* The block's rows of `x` times the first `width` columns of transposed entries. */
static void score(const head *in, float *to, float *x, int64_t stride, int64_t rows, int64_t depth,
                  tgi_lines across, int64_t width) {
    across.panels = width / TGI_PANEL;
    tgi_multiply_lines(in->job->cpu->gemm->f32, &(tgi_tile){x, stride, 1}, rows, depth, &across,
                       &(tgi_tile){to, in->job->score_stride}, false);
}

/* `x` [rows, depth] times `matrix` [depth, width], which is row-major, as `sums` are. */
static void mix(const head *in, float *sums, tgi_tile x, int64_t rows, int64_t depth,
                const float *matrix, int64_t width, const tgi_tile *upcoming) {
    const tgi_lines lines = {
        matrix, width / TGI_PANEL, TGI_LINE, width * 4, {upcoming[0], upcoming[1]}};
    tgi_multiply_lines(in->job->cpu->gemm->f32, &x, rows, depth, &lines, &(tgi_tile){sums, width},
                       sums != in->of_queries);
}

/* The rows of `view` that the query head `ahead` of this one uses, for prefetching; or none. */
static tgi_tile rows_ahead(const head *in, const tg_view *view, int64_t ahead, int64_t token) {
    const int64_t heads = in->job->attention.queries->shape[1];
    const int64_t batch = in->batch + (in->index + ahead) / heads;
    if (batch == view->shape[0] || view->dtype != TG_F32)
        return (tgi_tile){0};
    return rows_from(view, batch, (in->index + ahead) % heads * view->shape[1] / heads, token);
}

/* A head's rows lie far apart, so the CPU would not fetch them before they are wanted. */
static void list_upcoming(const head *in, int64_t end, tgi_tile tiles[3][TGI_MAX_UPCOMING]) {
    const tgi_call *call = in->job->call;
    const bool is_last = end == call->operands[QUERIES]->shape[2];
    tiles[QUERIES][0] = rows_ahead(in, call->operands[QUERIES], is_last, is_last ? 0 : end);
    tiles[QUERIES][1] =
        rows_ahead(in, call->operands[call->step->operand_count - 1], is_last, is_last ? 0 : end);
    for (int i = KEYS; is_last && i <= VALUES; i++) {
        tiles[i][0] = rows_ahead(in, call->results[i], 0, 0);
        tiles[i][1] = rows_ahead(in, call->operands[i], 1, 0);
    }
}

static void differentiate_block(const head *in, int64_t top, int64_t rows) {
    const job *self = in->job;
    const tgi_call *call = self->call;
    const tgi_attention *attention = &self->attention;
    const int64_t stride = self->score_stride, size = attention->keys->shape[3];
    int64_t reach = 0;
    for (int64_t row = 0; row < rows; row++)
        reach = tgi_max(reach, tgi_keys_in_reach(attention, in->batch, top + row));
    const int64_t width = tgi_round_up(reach, TGI_PANEL);
    widen(in, in->queries, self->size, attention->queries, in->index, top, rows);
    widen(in, in->cotangents, self->value_size, call->operands[call->step->operand_count - 1],
          in->index, top, rows);
    score(in, in->scores, in->queries, self->size, rows, size, in->keys_across, width);
    score(in, in->slopes, in->cotangents, self->value_size, rows, attention->values->shape[3],
          in->values_across, width);
    const float scale = adjust_scores(in, top, rows, reach) ? 1 : attention->scale;
    for (int64_t row = 0; row < rows; row++)
        self->cpu->vector->backward->weigh_keys(
            in->scores + row * stride, in->slopes + row * stride, scale,
            tgi_keys_in_reach(attention, in->batch, top + row),
            call->step->result_count > BIAS ? self->keys : width);
    tgi_tile upcoming[3][TGI_MAX_UPCOMING] = {0};
    list_upcoming(in, top + rows, upcoming);
    mix(in, in->of_queries, (tgi_tile){in->slopes, stride, 1}, rows, reach, in->keys, self->size,
        upcoming[QUERIES]);
    mix(in, in->of_keys, (tgi_tile){in->slopes, 1, stride}, reach, rows, in->queries, self->size,
        upcoming[KEYS]);
    mix(in, in->of_values, (tgi_tile){in->scores, 1, stride}, reach, rows, in->cotangents,
        self->value_size, upcoming[VALUES]);
    store_scaled(self, rows_from(call->results[QUERIES], in->batch, in->index, top), in->of_queries,
                 self->size, attention->scale, rows, size);
    if (call->step->result_count > BIAS)
        store_scaled(self, rows_from(call->results[BIAS], in->batch, in->index, top), in->slopes,
                     stride, 1, rows, attention->keys->shape[2]);
}

/* `index` counts the key heads of the whole batch. */
static void store_part(const job *self, float *part, int64_t index) {
    const int64_t *shape = self->attention.keys->shape;
    const int64_t batch = index / shape[1], own = index % shape[1];
    store_scaled(self, rows_from(self->call->results[KEYS], batch, own, 0), part, self->size,
                 self->attention.scale, shape[2], shape[3]);
    store_scaled(self, rows_from(self->call->results[VALUES], batch, own, 0),
                 part + self->keys * self->size, self->value_size, 1, shape[2],
                 self->attention.values->shape[3]);
}

static void differentiate_head(void *context, int64_t task, int worker) {
    const job *self = context;
    const int64_t *shape = self->attention.queries->shape;
    float *room = self->parts + shared_floats(self) + worker * self->room;
    head in = {self, task / shape[1], task % shape[1]};
    in.keys_across = (tgi_lines){room, 0, self->size * TGI_LINE, TGI_LINE};
    in.values_across =
        (tgi_lines){room + self->keys * self->size, 0, self->value_size * TGI_LINE, TGI_LINE};
    in.keys = room + self->part;
    in.of_keys =
        self->attention.group == 1 ? in.keys + self->part : self->parts + task * self->part;
    in.of_values = in.of_keys + self->keys * self->size;
    in.queries = room + 3 * self->part;
    in.of_queries = in.queries + BLOCK * self->size;
    in.cotangents = in.of_queries + BLOCK * self->size;
    in.scores = in.cotangents + BLOCK * self->value_size;
    in.slopes = in.scores + BLOCK * self->score_stride;
    memset(in.of_keys, 0, (size_t)self->part * sizeof(float));
    load_entries(&in);
    for (int64_t top = 0; top < shape[2]; top += BLOCK)
        differentiate_block(&in, top, tgi_min(BLOCK, shape[2] - top));
    if (self->attention.group == 1)
        store_part(self, in.of_keys, task);
}

/* A key head may have no query heads at all. */
static void add_parts(void *context, int64_t task, int worker) {
    const job *self = context;
    const int64_t group = self->attention.group;
    float *total = self->parts + shared_floats(self) + worker * self->room;
    memset(total, 0, (size_t)self->part * sizeof(float));
    self->cpu->vector->reduce_columns(TGI_REDUCE_SUM, total,
                                      self->parts + task * group * self->part, self->part, group,
                                      self->part);
    store_part(self, total, task);
}

static bool run(const tgi_call *call, tg_error *err) {
    (void)err;
    job self = job_of(call);
    const int64_t *shape = self.attention.queries->shape;
    const double work = (double)(shape[0] * shape[1] * shape[2]) * (double)self.part;
    tgi_threads *threads = work < SHARED_WORK ? NULL : call->device->threads;
    tgi_parallel(threads, shape[0] * shape[1], differentiate_head, &self);
    if (self.attention.group != 1)
        tgi_parallel(threads, shape[0] * self.attention.keys->shape[1], add_parts, &self);
    return true;
}

const tgi_kernel tgi_cpu_attention_backward = {.name = "attention_backward",
                                               .operand_layout = TGI_STRIDED,
                                               .result_layout = TGI_ROWS,
                                               .scratch_size = scratch_size,
                                               .run = run};
