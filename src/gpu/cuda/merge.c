/*
 * Joins steps before memory is planned. A launch costs microseconds however little it does, and a
 * decode step is mostly such launches.
 */
#include "gpu/cuda/merge.h"

#include "graph/dim.h"

/* How far ahead of its reader a norm may be. */
enum { NORM_REACH = 16 };

static void count_uses(const tgi_merger *self) {
    const tgi_schedule *schedule = self->schedule;
    memset(self->uses, 0, schedule->buffers.count * sizeof *self->uses);
    for (size_t at = 0; at < schedule->steps.count; at++) {
        tgi_step *step = &schedule->steps.items[at];
        const bool is_kept = step->kernel || at < self->first;
        for (int i = 0; is_kept && i < step->operand_count; i++) {
            self->uses[step->operands[i]->buffer].reads++;
            self->uses[step->operands[i]->buffer].reader = step;
        }
        for (int i = 0; is_kept && i < step->result_count; i++) {
            self->uses[step->results[i]->buffer].writes++;
            self->uses[step->results[i]->buffer].writer = step;
        }
    }
}

bool tgi_is_private(const tgi_merger *self, const tgi_value *value) {
    const tgi_buffer_use *use = &self->uses[value->buffer];
    return self->schedule->buffers.items[value->buffer].kind == TGI_BUFFER_WORK &&
           use->reads == 1 && use->writes == 1;
}

static bool is_among(const tgi_value *value, const tgi_value *const *values, int count) {
    for (int i = 0; i < count; i++)
        if (values[i]->buffer == value->buffer)
            return true;
    return false;
}

bool tgi_overwrites_operand(const tgi_step *writer, const tgi_step *reader) {
    for (int i = 0; i < reader->operand_count; i++)
        if (is_among(reader->operands[i], writer->results, writer->result_count))
            return true;
    return false;
}

const char *tgi_join_ops(tgi_merger *self, const char *first, const char *second) {
    return tgi_pool_format(&self->schedule->pool, self->emitter.err, "%s+%s", first, second);
}

bool tgi_steps_conflict(const tgi_step *a, const tgi_step *b) {
    for (int i = 0; i < a->result_count; i++)
        if (is_among(a->results[i], b->results, b->result_count))
            return true;
    return tgi_overwrites_operand(a, b) || tgi_overwrites_operand(b, a);
}

void tgi_join_steps(tgi_merger *self, tgi_step *const *members, int count, const tgi_kernel *kernel,
                    void *prepared) {
    tgi_step joined = {.kind = TGI_STEP_NODE,
                       .kernel = kernel,
                       .name = members[0]->name,
                       .ops = count == 1
                                  ? members[0]->ops
                                  : tgi_pool_format(&self->schedule->pool, self->emitter.err,
                                                    "%s and %d more", members[0]->ops, count - 1),
                       .prepared = prepared,
                       .kernel_name = kernel->name};
    size_t operand_count = 0;
    for (int i = 0; i < count; i++)
        operand_count += (size_t)members[i]->operand_count;
    joined.operands = tgi_emit_alloc(&self->emitter, operand_count, sizeof *joined.operands);
    joined.results = tgi_emit_alloc(&self->emitter, (size_t)count, sizeof *joined.results);
    if (!joined.results)
        return;
    for (int i = 0; i < count; i++) {
        for (int j = 0; j < members[i]->operand_count; j++)
            joined.operands[joined.operand_count++] = members[i]->operands[j];
        joined.results[joined.result_count++] = members[i]->results[0];
        members[i]->kernel = NULL;
    }
    *members[count - 1] = joined;
}

static bool is_whole_matrix(const tgi_value *view, const tgi_value *rows) {
    return tgi_dim_is(view->offset, 0) && tgi_value_has_layout(view, TGI_DENSE) &&
           tgi_value_has_layout(rows, TGI_DENSE) &&
           tg_dim_equal(view->shape.dims[1], rows->shape.dims[rows->shape.rank - 1]) &&
           tg_dim_equal(tg_shape_count(view->shape), tg_shape_count(rows->shape));
}

static void merge_norm(tgi_merger *self, tgi_step *norm) {
    if (norm->op != &tgi_op_rms_norm || tgi_runs_on_host(norm) ||
        !tgi_is_private(self, norm->results[0]))
        return;
    const tgi_value *weight = norm->operands[1];
    tgi_step *project = self->uses[norm->results[0]->buffer].reader;
    tgi_value x = *norm->operands[0];
    if (project - norm > NORM_REACH || x.dtype != TG_F32 || !tgi_dim_is(weight->offset, 0) ||
        !tgi_cuda_runs_project(self->target->device, self->target->precision, project) ||
        project->operands[0]->buffer != norm->results[0]->buffer ||
        !is_whole_matrix(project->operands[0], norm->results[0]) ||
        !tgi_value_reshape(&x, &project->operands[0]->shape) || !tgi_value_has_layout(&x, TGI_ROWS))
        return;
    for (const tgi_step *between = norm + 1; between < project; between++)
        if (tgi_overwrites_operand(between, norm))
            return;
    const int count = project->operand_count;
    const tgi_value **operands =
        tgi_emit_alloc(&self->emitter, (size_t)count + 1, sizeof *operands);
    if (!operands)
        return;
    memcpy(operands, project->operands, (size_t)count * sizeof *operands);
    operands[0] = tgi_emit_view(&self->emitter, x);
    operands[count] = weight;
    project->operands = operands;
    project->operand_count++;
    project->attrs = norm->attrs;
    project->ops = tgi_join_ops(self, norm->ops, project->ops);
    norm->kernel = NULL;
}

/* A place step in the making. */
typedef struct placer {
    tgi_place place;
    const tgi_value *operands[4 * TGI_MAX_PLACINGS], *results[TGI_MAX_PLACINGS];
    int operand_count, result_count;
} placer;

static int add_operand(placer *group, const tgi_value *value) {
    group->operands[group->operand_count] = value;
    return group->operand_count++;
}

static bool is_narrow_float(const tgi_value *value) {
    return tg_dtype_is_float(value->dtype) && value->dtype != TG_F64;
}

static bool is_written(const placer *group, const tgi_value *value) {
    return is_among(value, group->results, group->result_count);
}

/* The placing whose result is `value`, if that is read just once; else -1. */
static int find_placing(const tgi_merger *self, const placer *group, const tgi_value *value) {
    for (int i = 0; i < group->result_count; i++)
        if (group->results[i] == value && tgi_is_private(self, value))
            return i;
    return -1;
}

static int add_placing(placer *group, const tgi_value *source) {
    if (group->result_count == TGI_MAX_PLACINGS || is_written(group, source))
        return -1;
    group->place.placings[group->result_count] = (tgi_placing){add_operand(group, source), -1, -1};
    return group->result_count++;
}

static int continue_placing(const tgi_merger *self, placer *group, const tgi_value *source) {
    const int index = find_placing(self, group, source);
    return index >= 0 ? index : add_placing(group, source);
}

static int add_rope(placer *group, const tgi_step *step) {
    if (is_written(group, step->operands[1]) || is_written(group, step->operands[2]))
        return -1;
    const int index = add_placing(group, step->operands[0]);
    if (index >= 0) {
        group->place.placings[index].is_interleaved = step->attrs[0].integer;
        group->place.placings[index].cosines = add_operand(group, step->operands[1]);
        add_operand(group, step->operands[2]);
    }
    return index;
}

static int add_append(const tgi_merger *self, placer *group, const tgi_step *step) {
    const tgi_value *cache = step->operands[0];
    if (is_written(group, cache) || is_among(cache, group->operands, group->operand_count) ||
        is_among(cache, step->operands + 1, 1))
        return -1;
    const int index = continue_placing(self, group, step->operands[1]);
    if (index >= 0)
        group->place.placings[index].positions = add_operand(group, step->operands[2]);
    return index;
}

static bool is_cast_from_f32(const tgi_step *step) {
    return step->kind == TGI_STEP_MAP && step->operand_count == 1 &&
           step->operands[0]->dtype == TG_F32 && step->operands[0]->shape.rank == 4 &&
           step->formula->term_count == 1 && step->formula->terms[0].op == TGI_CAST;
}

static bool add_step(const tgi_merger *self, placer *group, const tgi_step *step) {
    if (!step->kernel || tgi_runs_on_host(step) || step->result_count != 1 ||
        !is_narrow_float(step->results[0]))
        return false;
    const int index = step->op == &tgi_op_rope           ? add_rope(group, step)
                      : step->op == &tgi_op_cache_append ? add_append(self, group, step)
                      : is_cast_from_f32(step) ? continue_placing(self, group, step->operands[0])
                                               : -1;
    if (index >= 0)
        group->results[index] = step->results[0];
    return index >= 0;
}

/* Joins the ropes, their casts and the cache appends that follow each other from `first` on. */
static void merge_placings(tgi_merger *self, tgi_step *first) {
    tgi_pool *pool = &self->schedule->pool;
    tg_error *err = self->emitter.err;
    const tgi_step *end = self->schedule->steps.items + self->schedule->first_commit;
    placer group = {0};
    int count = 0;
    bool is_all_casts = true;
    for (; first + count < end && add_step(self, &group, first + count); count++)
        is_all_casts = is_all_casts && first[count].kind == TGI_STEP_MAP;
    if (count < 2 || is_all_casts)
        return;
    const char *ops = first->ops;
    for (int i = 1; !err->code && i < count; i++) {
        ops = tgi_join_ops(self, ops, first[i].ops);
        first[i].kernel = NULL;
    }
    const size_t size = sizeof(tgi_value *);
    const tgi_step merged = {
        .kind = TGI_STEP_NODE,
        .operands = tgi_pool_copy(pool, group.operands, (size_t)group.operand_count, size, err),
        .operand_count = group.operand_count,
        .results = tgi_pool_copy(pool, group.results, (size_t)group.result_count, size, err),
        .result_count = group.result_count,
        .kernel = &tgi_cuda_place,
        .name = first[count - 1].name,
        .ops = ops,
        .prepared = tgi_pool_copy(pool, &group.place, 1, sizeof group.place, err),
        .kernel_name = tgi_cuda_place.name,
    };
    if (!err->code)
        *first = merged;
}

static bool is_f32_rows(const tgi_value *value) {
    return value->dtype == TG_F32 && tgi_value_has_layout(value, TGI_ROWS);
}

/* Gives `attention` the operands from TGI_NEW_QUERIES on, if `step` is a place step that suits. */
static void share_placings(tgi_merger *self, const tgi_step *step, tgi_step *attention) {
    if (step->kernel != &tgi_cuda_place || step->result_count != 3 ||
        !tgi_cuda_runs_attention(self->target->precision, attention) ||
        attention->operand_count != TGI_NEW_QUERIES ||
        !tgi_is_private(self, attention->operands[0]))
        return;
    tgi_place *place = step->prepared;
    const tgi_value *operands[TGI_PLACING_OPERANDS] = {0};
    memcpy(operands, attention->operands, TGI_NEW_QUERIES * sizeof *operands);
    const tgi_value *positions = operands[TGI_NEW_QUERIES - 1];
    for (int i = 0; i < 3; i++) {
        const tgi_placing *own = &place->placings[i];
        int role = 0; /* queries, keys or values */
        while (role < 3 && operands[role] != step->results[i])
            role++;
        if (role == 3 || own->is_interleaved || (own->cosines >= 0) != (role < 2) ||
            (role && (own->positions < 0 || step->operands[own->positions] != positions)) ||
            !is_f32_rows(step->operands[own->source]))
            return;
        operands[TGI_NEW_QUERIES + role] = step->operands[own->source];
        for (int j = 0; role < 2 && j < 2; j++) {
            const tgi_value *angles = step->operands[own->cosines + j];
            if ((operands[TGI_COSINES + j] && operands[TGI_COSINES + j] != angles) ||
                !is_f32_rows(angles) ||
                !tgi_dim_is(angles->shape.dims[2], operands[1]->shape.dims[3].value / 2))
                return;
            operands[TGI_COSINES + j] = angles;
        }
    }
    const tg_dim group = tg_dim_div(operands[0]->shape.dims[1], operands[1]->shape.dims[1]);
    const tgi_value **kept =
        tgi_pool_copy(&self->schedule->pool, operands, 1, sizeof operands, self->emitter.err);
    if (!kept || tgi_may_exceed(group, TGI_TILE))
        return;
    attention->operands = kept;
    attention->operand_count = TGI_PLACING_OPERANDS;
    place->leaves_lone_token = true;
}

/* What would only be rounded to bf16 is written as that. */
static void narrow_results(const tgi_merger *self) {
    const tgi_schedule *schedule = self->schedule;
    const tg_device *device = self->target->device;
    const tg_precision precision = self->target->precision;
    for (size_t at = 0; at < schedule->steps.count; at++) {
        const tgi_step *step = &schedule->steps.items[at];
        if (!tgi_cuda_takes_bf16(device, precision, step) ||
            !tgi_is_private(self, step->operands[0]))
            continue;
        tgi_buffer_use *use = &self->uses[step->operands[0]->buffer];
        use->becomes_bf16 = tgi_cuda_runs_project(device, precision, use->writer) ||
                            tgi_cuda_runs_attention(precision, use->writer);
    }
    for (size_t i = 0; i < schedule->values.count; i++)
        if (self->uses[schedule->values.items[i]->buffer].becomes_bf16)
            schedule->values.items[i]->dtype = TG_BF16;
}

static void drop_merged_steps(const tgi_merger *self) {
    tgi_schedule *schedule = self->schedule;
    const size_t first_commit = schedule->first_commit;
    size_t kept = self->first;
    for (size_t at = kept; at < schedule->steps.count; at++) {
        if (schedule->steps.items[at].kernel)
            schedule->steps.items[kept++] = schedule->steps.items[at];
        else if (at < first_commit)
            schedule->first_commit--;
    }
    schedule->steps.count = kept;
}

static void merge_norms_and_placings(tgi_merger *self) {
    const tgi_schedule *schedule = self->schedule;
    for (size_t at = self->first; !self->emitter.err->code && at < schedule->first_commit; at++) {
        merge_norm(self, &schedule->steps.items[at]);
        merge_placings(self, &schedule->steps.items[at]);
    }
}

static void narrow_and_share(tgi_merger *self) {
    const tgi_schedule *schedule = self->schedule;
    narrow_results(self);
    for (size_t at = self->first + 1; at < schedule->first_commit; at++)
        share_placings(self, &schedule->steps.items[at - 1], &schedule->steps.items[at]);
}

bool tgi_cuda_merge_steps(tgi_schedule *schedule, const tgi_target *target, tg_error *err) {
    static void (*const passes[])(tgi_merger *) = {
        tgi_adopt_dense_projections, tgi_forward_gradients, tgi_gather_sums,
        merge_norms_and_placings,    narrow_and_share,      tgi_batch_maps};
    if (!tgi_gpu_pack_weights(schedule, target, err))
        return false;
    if (target->reference || !tgi_cuda_is_tuned_for(tgi_cuda_of(target->device)))
        return true;
    const tg_allocator *allocator = &schedule->pool.allocator;
    tgi_merger self = {{schedule, target, err, ""},
                       schedule,
                       target,
                       tgi_alloc(allocator, schedule->buffers.count, sizeof *self.uses, err),
                       tgi_first_straight_step(schedule)};
    for (size_t i = 0; !err->code && i < TGI_COUNT(passes); i++) {
        count_uses(&self);
        passes[i](&self);
        drop_merged_steps(&self);
    }
    tgi_free(allocator, self.uses);
    return !err->code;
}
