/*
 * Moves steps once they are lowered. Only those after the last branch or loop move, so that no
 * jump's target changes.
 */
#include "compile/emit.h"

/* A step runs early if it reads this many times what it writes. */
enum { SHRINKAGE = 4 };

size_t tgi_first_straight_step(const tgi_schedule *schedule) {
    int64_t first = 0;
    for (size_t at = 0; at < schedule->first_commit; at++)
        if (!schedule->steps.items[at].kernel)
            first = tgi_max(first, tgi_max((int64_t)at + 1, schedule->steps.items[at].target));
    return (size_t)first;
}

/* Sorts the steps by `ranks`, which are below `limit`, and keeps the order of equals. */
static void sort_steps(tgi_schedule *schedule, const size_t *ranks, size_t limit, tgi_pool *pool,
                       tg_error *err) {
    const size_t count = schedule->steps.count;
    const tgi_step *old = tgi_pool_copy(pool, schedule->steps.items, count, sizeof *old, err);
    size_t *places = tgi_pool_alloc(pool, limit + 1, sizeof *places, err);
    if (!places)
        return;
    for (size_t at = 0; at < count; at++)
        places[ranks[at] + 1]++;
    for (size_t rank = 0; rank < limit; rank++)
        places[rank + 1] += places[rank];
    for (size_t at = 0; at < count; at++)
        schedule->steps.items[places[ranks[at]]++] = old[at];
}

static double work_bytes(const tgi_schedule *schedule, const tgi_value *const *values, int count) {
    double bytes = 0;
    for (int i = 0; i < count; i++) {
        const tgi_buffer *buffer = tgi_buffer_of(schedule, values[i]);
        if (buffer->kind == TGI_BUFFER_WORK || buffer->kind == TGI_BUFFER_OUTPUT)
            bytes += (double)tgi_typical_bytes(buffer);
    }
    return bytes;
}

static bool shrinks(const tgi_schedule *schedule, const tgi_step *step) {
    return !step->kernel->in_place && !(step->op && step->op->flags & TG_OP_EFFECT) &&
           work_bytes(schedule, step->operands, step->operand_count) >
               SHRINKAGE * work_bytes(schedule, step->results, step->result_count);
}

/* So the gradient of a weight is taken while its operands are in cache, and then frees them. */
static void hoist_reductions(tgi_schedule *schedule, size_t first, tgi_pool *pool, tg_error *err) {
    size_t *ranks = tgi_pool_alloc(pool, schedule->steps.count, sizeof *ranks, err);
    size_t *written_at = tgi_pool_alloc(pool, schedule->buffers.count, sizeof *written_at, err);
    if (!written_at)
        return;
    for (size_t at = 0; at < schedule->steps.count; at++) {
        const tgi_step *step = &schedule->steps.items[at];
        const bool moves = at >= first && at < schedule->first_commit && shrinks(schedule, step);
        size_t rank = moves ? first : at;
        for (int i = 0; i < step->operand_count; i++)
            if (written_at[step->operands[i]->buffer] > rank)
                rank = written_at[step->operands[i]->buffer];
        for (int i = 0; i < step->result_count; i++)
            if (written_at[step->results[i]->buffer] < rank)
                written_at[step->results[i]->buffer] = rank;
        ranks[at] = rank;
    }
    sort_steps(schedule, ranks, schedule->steps.count, pool, err);
}

/* What is known of a buffer, going from the last step to the first. */
typedef struct later_use {
    size_t copy;         /* the commit step that copies all of it to a state, or 0 */
    bool is_read_early;  /* before the commit */
    bool is_read_late;   /* by a step that has moved into the commit */
    bool lives_in_state; /* the one that `copy` wrote */
} later_use;

static const tgi_value *state_for(const tgi_schedule *schedule, const later_use *use) {
    return schedule->steps.items[use->copy].results[0];
}

static bool reads_input(const tgi_schedule *schedule, const tgi_step *step) {
    for (int i = 0; i < step->operand_count; i++)
        if (tgi_buffer_of(schedule, step->operands[i])->kind == TGI_BUFFER_INPUT)
            return true;
    return false;
}

static bool can_write_state(const tgi_schedule *schedule, const tgi_step *step,
                            const later_use *uses) {
    if (step->kind != TGI_STEP_MAP)
        return false;
    const later_use *use = &uses[step->results[0]->buffer];
    if (!use->copy || use->is_read_early || use->lives_in_state ||
        !tgi_fills_buffer(schedule, step->results[0]))
        return false;
    const int state = state_for(schedule, use)->buffer;
    for (int i = 0; i < step->operand_count; i++)
        if (step->operands[i]->buffer == state && !tgi_fills_buffer(schedule, step->operands[i]))
            return false;
    return !uses[state].is_read_late;
}

/*
 * A map cannot fail, so one whose result only becomes a state runs in the commit, and writes that
 * state. Such maps keep their order, and come before the copies that remain.
 *
 * An input may be a view of any state. On the host the runner then copies it, if the state is known
 * to change early. Elsewhere a map that reads an input must not wait for the commit.
 */
static void update_in_place(tgi_schedule *schedule, bool is_on_host, size_t first, tgi_pool *pool,
                            tg_error *err) {
    enum { EARLY, IN_PLACE, COPIED, DROPPED };
    const tgi_step *steps = schedule->steps.items;
    size_t *ranks = tgi_pool_alloc(pool, schedule->steps.count, sizeof *ranks, err);
    later_use *uses = tgi_pool_alloc(pool, schedule->buffers.count, sizeof *uses, err);
    if (!uses)
        return;
    for (size_t at = schedule->first_commit; at < schedule->steps.count; at++) {
        const tgi_value *source = steps[at].operands[0];
        ranks[at] = COPIED;
        if (tgi_buffer_of(schedule, source)->kind == TGI_BUFFER_WORK &&
            tgi_fills_buffer(schedule, source))
            uses[source->buffer].copy = at;
    }
    size_t moved = 0;
    bool needs_inputs = false; /* a later map does, in the commit */
    for (size_t at = schedule->first_commit; at-- > first;) {
        const bool reads = reads_input(schedule, &steps[at]);
        const bool moves = (is_on_host || !reads) && can_write_state(schedule, &steps[at], uses);
        for (int i = 0; i < steps[at].operand_count; i++) {
            uses[steps[at].operands[i]->buffer].is_read_late |= moves;
            uses[steps[at].operands[i]->buffer].is_read_early |= !moves;
        }
        if (!moves)
            continue;
        later_use *use = &uses[steps[at].results[0]->buffer];
        needs_inputs |= reads;
        const tgi_buffer *state = tgi_buffer_of(schedule, state_for(schedule, use));
        schedule->states.items[state->port].changes_early |= needs_inputs;
        use->lives_in_state = true;
        ranks[at] = IN_PLACE;
        ranks[use->copy] = DROPPED;
        moved++;
    }
    if (!moved)
        return;
    for (size_t i = 0; i < schedule->values.count; i++) {
        tgi_value *value = schedule->values.items[i];
        if (uses[value->buffer].lives_in_state)
            value->buffer = state_for(schedule, &uses[value->buffer])->buffer;
    }
    sort_steps(schedule, ranks, DROPPED + 1, pool, err);
    schedule->first_commit -= moved;
    schedule->steps.count -= moved;
}

bool tgi_reorder_steps(tgi_schedule *schedule, const tgi_target *target, tg_error *err) {
    if (target->reference)
        return true;
    tgi_pool pool = {.allocator = schedule->pool.allocator};
    const size_t first = tgi_first_straight_step(schedule);
    hoist_reductions(schedule, first, &pool, err);
    update_in_place(schedule, !target->device->backend->remote, first, &pool, err);
    tgi_pool_clear(&pool);
    return !err->code;
}
