/*
 * The sizes that a run must evaluate, and when it can. Stage 0 has what follows from the inputs and
 * the state, and each step that binds a symbol starts another.
 */
#include "compile/schedule.h"

#include <stdlib.h>

typedef struct collector {
    tgi_schedule *schedule;
    bool *seen;  /* by expression */
    int *latest; /* the stage of the last symbol to be bound in what was just collected */
    int *value_stages;
    int *guard_stages; /* -1 for one that is left to the branches that need it */
    tg_error *err;
} collector;

static bool was_seen(const collector *self, tg_dim dim) {
    return tgi_dim_index(dim) >= 0 && self->seen[tgi_dim_index(dim)];
}

static void add(const collector *self, tg_dim dim, int stage) {
    tgi_schedule *schedule = self->schedule;
    self->seen[tgi_dim_index(dim)] =
        TGI_PUSH(&schedule->pool.allocator, &schedule->expressions, dim, self->err);
    schedule->expression_stages[tgi_dim_index(dim)] = stage;
}

static void collect_symbols(const collector *self, const tgi_value *value) {
    for (const tg_dim *dim = value->shape.dims; dim < value->shape.dims + value->shape.rank; dim++)
        if (tgi_dim_symbol_name(*dim) && !was_seen(self, *dim))
            add(self, *dim, 0);
}

static void collect_bound_symbol(const collector *self, const tgi_step *step) {
    const tg_dim symbol = step->attrs[0].dims.dims[0];
    if (was_seen(self, symbol))
        tg_fail(self->err, TG_ERROR_SHAPE, "the symbol %s is bound twice",
                tgi_dim_symbol_name(symbol));
    add(self, symbol, ++self->schedule->last_stage);
}

static bool check_bound(const void *context, tg_dim symbol, tgi_range *range, tg_error *err) {
    const collector *self = context;
    *range = (tgi_range){0, 0};
    *self->latest = (int)tgi_max(*self->latest, tgi_stage_of(self->schedule, symbol));
    return was_seen(self, symbol) ||
           tg_fail(err, TG_ERROR_SHAPE, "no input or state has an axis whose size is the symbol %s",
                   tgi_dim_symbol_name(symbol));
}

/* Returns the latest of `stage` and their stages. */
static int collect(const collector *self, const tg_dim *dims, int count, int stage) {
    for (int i = 0; i < count && !self->err->code; i++) {
        tgi_range unused;
        *self->latest = 0;
        if (dims[i].form && !was_seen(self, dims[i]) &&
            tgi_dim_check(self->schedule->graph->program->dims, dims[i], self->err) &&
            tgi_dim_evaluate(dims[i], check_bound, self, &unused, self->err))
            add(self, dims[i], *self->latest);
        if (!self->err->code)
            stage = (int)tgi_max(stage, tgi_stage_of(self->schedule, dims[i]));
    }
    return stage;
}

static int collect_value(const collector *self, const tgi_value *value) {
    int stage = collect(self, &tgi_buffer_of(self->schedule, value)->bytes, 1, 0);
    stage = collect(self, value->shape.dims, value->shape.rank, stage);
    stage = collect(self, value->strides, value->shape.rank, stage);
    return collect(self, &value->offset, 1, stage);
}

static int collect_guard(const collector *self, const tgi_guard *guard, int stage) {
    return collect(self, (const tg_dim[]){guard->a, guard->b}, 2, stage);
}

static int collect_branch(const collector *self, const tgi_program *branch) {
    const tgi_program *program = self->schedule->graph->program;
    int stage = 0;
    for (int i = 0; branch && i < branch->guard_count; i++) {
        const tgi_guard *same =
            bsearch(&branch->guards[i], program->guards, (size_t)program->guard_count, sizeof *same,
                    tgi_guard_compare);
        if (same && same->is_of_body)
            self->guard_stages[same - program->guards] = -1;
        stage = collect_guard(self, &branch->guards[i], stage);
    }
    return stage;
}

static int collect_step(const collector *self, const tgi_step *step) {
    const int *stages = self->value_stages;
    int64_t stage = collect_branch(self, tgi_entered_branch(step));
    for (int i = 0; i < step->operand_count; i++)
        stage = tgi_max(stage, stages[step->operands[i]->index]);
    for (int i = 0; i < step->result_count; i++)
        stage = tgi_max(stage, stages[step->results[i]->index]);
    for (int i = 0; step->op && !tgi_binds_size(step) && i < step->op->attr_count; i++)
        if (step->op->attrs[i].type == TG_ATTR_DIMS)
            stage = collect(self, step->attrs[i].dims.dims, step->attrs[i].dims.rank, (int)stage);
    return (int)stage;
}

static void collect_all(const collector *self) {
    tgi_schedule *schedule = self->schedule;
    const tgi_program *program = schedule->graph->program;
    for (int i = 0; i < program->input_count; i++)
        collect_symbols(self, schedule->inputs[i]);
    for (size_t i = 0; i < schedule->states.count; i++)
        collect_symbols(self, schedule->states.items[i].value);
    for (size_t i = 0; i < schedule->steps.count; i++)
        if (tgi_binds_size(&schedule->steps.items[i]))
            collect_bound_symbol(self, &schedule->steps.items[i]);
    for (int i = 0; i < program->guard_count; i++)
        self->guard_stages[i] = collect_guard(self, &program->guards[i], 0);
    for (size_t i = 0; i < schedule->values.count; i++)
        self->value_stages[i] = collect_value(self, schedule->values.items[i]);

    int ports = 0;
    for (int i = 0; i < program->input_count; i++)
        ports |= self->value_stages[schedule->inputs[i]->index];
    for (size_t i = 0; i < schedule->states.count; i++)
        ports |= self->value_stages[schedule->states.items[i].value->index];
    bool is_early = ports;
    int stage = 0;
    for (size_t i = 0; i < schedule->steps.count; i++) {
        is_early |= collect_step(self, &schedule->steps.items[i]) > stage;
        stage += tgi_binds_size(&schedule->steps.items[i]);
    }
    if (is_early)
        tg_fail(self->err, TG_ERROR_SHAPE, "a size is used before the run has computed it");
}

static void start_lists(const collector *self, tgi_staged *lists, size_t count) {
    const size_t stages = (size_t)self->schedule->last_stage + 1;
    lists->first = tgi_pool_alloc(&self->schedule->pool, stages + count, sizeof(int), self->err);
    if (lists->first)
        lists->next = (int *)memset(lists->first, -1, stages * sizeof(int)) + stages;
}

static void prepend(const tgi_staged *lists, int stage, size_t index) {
    lists->next[index] = lists->first[stage];
    lists->first[stage] = (int)index;
}

/* So that a run pays for each stage only what belongs to it. */
static void list_by_stage(const collector *self) {
    tgi_schedule *schedule = self->schedule;
    const tgi_program *program = schedule->graph->program;
    start_lists(self, &schedule->staged.expressions, schedule->expressions.count);
    start_lists(self, &schedule->staged.values, schedule->values.count);
    start_lists(self, &schedule->staged.buffers, schedule->buffers.count);
    start_lists(self, &schedule->staged.outputs, (size_t)program->output_count);
    start_lists(self, &schedule->staged.guards, (size_t)program->guard_count);
    if (self->err->code)
        return;
    for (size_t i = schedule->expressions.count; i--;)
        prepend(&schedule->staged.expressions,
                tgi_stage_of(schedule, schedule->expressions.items[i]), i);
    for (size_t i = schedule->values.count; i--;)
        prepend(&schedule->staged.values, self->value_stages[i], i);
    for (size_t i = schedule->buffers.count; i--;)
        prepend(&schedule->staged.buffers, tgi_stage_of(schedule, schedule->buffers.items[i].bytes),
                i);
    for (size_t i = (size_t)program->output_count; i--;)
        prepend(&schedule->staged.outputs, self->value_stages[schedule->outputs[i]->index], i);
    for (size_t i = (size_t)program->guard_count; i--;)
        if (self->guard_stages[i] >= 0)
            prepend(&schedule->staged.guards, self->guard_stages[i], i);
}

bool tgi_find_stages(tgi_schedule *schedule, tg_error *err) {
    tgi_pool *pool = &schedule->pool;
    schedule->expression_limit = tgi_dims_count(schedule->graph->program->dims);
    schedule->expression_stages =
        tgi_pool_alloc(pool, schedule->expression_limit, sizeof(int), err);
    tgi_pool scratch = {.allocator = pool->allocator};
    collector self = {.schedule = schedule, .latest = &(int){0}, .err = err};
    self.value_stages = tgi_pool_alloc(&scratch, schedule->values.count, sizeof(int), err);
    self.guard_stages =
        tgi_pool_alloc(&scratch, (size_t)schedule->graph->program->guard_count, sizeof(int), err);
    self.seen = tgi_pool_alloc(&scratch, schedule->expression_limit, sizeof(bool), err);
    if (self.seen) {
        collect_all(&self);
        list_by_stage(&self);
    }
    tgi_pool_clear(&scratch);
    return !err->code;
}
