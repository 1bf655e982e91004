/*
 * The memory plan. Buffers that are never live together share a slot, and a slot is as large as its
 * largest buffer, so one plan holds for all sizes and a new shape only moves offsets.
 */
#include "compile/schedule.h"

/* Sizes are compared as if every symbol had this value. */
enum { TYPICAL_SYMBOL = 64, MAX_CANDIDATES = 64 };

/* A buffer that takes a slot many times its size would make a large one need a new slot. */
enum { MAX_WASTE = 8 };

typedef struct slot {
    int index;
    int64_t size;
} slot;

typedef struct planner {
    tgi_schedule *schedule;
    size_t *last_use;   /* by buffer */
    int64_t *slot_size; /* by buffer: that of its slot, once it has one */
    slot *free_slots;
    int free_count;
} planner;

static bool typical_size(const void *context, tg_dim symbol, tgi_range *range, tg_error *err) {
    (void)context, (void)symbol, (void)err;
    *range = (tgi_range){TYPICAL_SYMBOL, TYPICAL_SYMBOL};
    return true;
}

int64_t tgi_typical_bytes(const tgi_buffer *buffer) {
    tgi_range bytes;
    return tgi_dim_evaluate(buffer->bytes, typical_size, NULL, &bytes, NULL) ? bytes.high
                                                                             : INT64_MAX;
}

/* The tightest fit, or else the largest. Among equals the last freed, which is still in cache. */
static bool fits_better(int64_t size, int64_t best, int64_t wanted) {
    return best >= wanted ? size >= wanted && size < best : size > best;
}

static void place(planner *self, int index) {
    tgi_buffer *buffer = &self->schedule->buffers.items[index];
    const bool needs_slot = buffer->kind == TGI_BUFFER_WORK || buffer->kind == TGI_BUFFER_OUTPUT ||
                            (buffer->kind == TGI_BUFFER_INPUT && self->schedule->is_remote);
    if (!needs_slot || buffer->slot >= 0)
        return;
    const int64_t wanted = tgi_typical_bytes(buffer);
    slot chosen = {self->schedule->slot_count, 0};
    int best = self->free_count - 1;
    for (int i = best - 1; i >= 0 && i >= self->free_count - MAX_CANDIDATES; i--)
        if (fits_better(self->free_slots[i].size, self->free_slots[best].size, wanted))
            best = i;
    if (best >= 0 && self->free_slots[best].size / MAX_WASTE <= wanted) {
        chosen = self->free_slots[best];
        for (self->free_count--; best < self->free_count; best++)
            self->free_slots[best] = self->free_slots[best + 1];
    } else {
        self->schedule->slot_count++;
    }
    buffer->slot = chosen.index;
    self->slot_size[index] = tgi_max(chosen.size, wanted);
}

static int buffer_used(const tgi_step *step, int i) {
    return (i < step->operand_count ? step->operands[i] : step->results[i - step->operand_count])
        ->buffer;
}

static void assign_slots(planner *self) {
    const tgi_schedule *schedule = self->schedule;
    const tgi_step *steps = schedule->steps.items;
    for (size_t i = 0; i < schedule->buffers.count; i++)
        schedule->buffers.items[i].slot = -1;
    for (int i = 0; i < schedule->graph->program->input_count; i++)
        place(self, schedule->inputs[i]->buffer);
    for (size_t at = 0; at < schedule->steps.count; at++)
        for (int i = 0; i < steps[at].operand_count + steps[at].result_count; i++)
            self->last_use[buffer_used(&steps[at], i)] = at;
    for (size_t at = 0; at < schedule->steps.count; at++) {
        const int count = steps[at].operand_count + steps[at].result_count;
        for (int i = 0; i < count; i++)
            place(self, buffer_used(&steps[at], i));
        for (int i = 0; i < count; i++) {
            const int index = buffer_used(&steps[at], i);
            const tgi_buffer *buffer = &schedule->buffers.items[index];
            if (buffer->kind != TGI_BUFFER_WORK || self->last_use[index] != at)
                continue;
            self->free_slots[self->free_count++] = (slot){buffer->slot, self->slot_size[index]};
            self->last_use[index] = SIZE_MAX;
        }
    }
}

bool tgi_plan_memory(tgi_schedule *schedule, tg_error *err) {
    tgi_pool pool = {.allocator = schedule->pool.allocator};
    const size_t count = schedule->buffers.count;
    planner self = {.schedule = schedule};
    self.last_use = tgi_pool_alloc(&pool, count, sizeof *self.last_use, err);
    self.slot_size = tgi_pool_alloc(&pool, count, sizeof *self.slot_size, err);
    self.free_slots = tgi_pool_alloc(&pool, count, sizeof *self.free_slots, err);
    if (self.free_slots)
        assign_slots(&self);
    tgi_pool_clear(&pool);
    return !err->code;
}
