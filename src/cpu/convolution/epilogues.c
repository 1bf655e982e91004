/*
 * The joined step runs where the map did. That is safe since a map with terms has a new buffer for
 * its result, and no step before the commit overwrites what an earlier one of its graph reads.
 */
#include "compile/emit.h"
#include "cpu/convolution/convolution.h"

typedef struct buffer_use {
    int reads;
    tgi_step *reader; /* the last */
} buffer_use;

static bool takes_epilogue(const tgi_step *step) {
    const tgi_window_kind kind = tgi_window_kind_of(step->op);
    return !step->formula && (kind <= TGI_CONVOLUTION_TRANSPOSED || kind == TGI_MAX_POOL);
}

/* Makes input `own` the first, and the first take its place. */
static void swap_inputs(tgi_formula *formula, int own) {
    formula->input_dtypes[own] = formula->input_dtypes[0];
    formula->input_dtypes[0] = TG_F32;
    for (tgi_term *term = formula->terms; term < formula->terms + formula->term_count; term++)
        for (int i = 0; i < term->arity; i++)
            if (!term->operands[i] || term->operands[i] == own)
                term->operands[i] ^= (uint8_t)own;
}

/* A step that has been taken in gets a negative count of results. */
static void join(tgi_pool *pool, tgi_step *window, tgi_step *map, tg_error *err) {
    int own = 0;
    while (own < map->operand_count && map->operands[own] != window->results[0])
        own++;
    if (map->kind != TGI_STEP_MAP || !map->formula->term_count || own == map->operand_count)
        return;
    tgi_step joined = *window;
    joined.operand_count += map->operand_count - 1;
    joined.operands =
        tgi_pool_alloc(pool, (size_t)joined.operand_count, sizeof *joined.operands, err);
    joined.ops = tgi_pool_format(pool, err, "%s+%s", window->ops, map->ops);
    tgi_formula *formula = tgi_pool_copy(pool, map->formula, 1, sizeof *formula, err);
    if (!joined.operands || !joined.ops || !formula)
        return;
    for (int i = 0; i < joined.operand_count; i++) {
        const int input = i - window->operand_count + 1;
        joined.operands[i] =
            input < 1 ? window->operands[i] : map->operands[input == own ? 0 : input];
    }
    swap_inputs(formula, own);
    joined.formula = formula;
    joined.results = map->results;
    *map = joined;
    window->result_count = -1;
}

static void drop_joined_steps(tgi_schedule *schedule, tgi_pool *pool, tg_error *err) {
    tgi_step *steps = schedule->steps.items;
    int *places = tgi_pool_alloc(pool, schedule->steps.count + 1, sizeof *places, err);
    if (!places)
        return;
    for (size_t at = 0; at < schedule->steps.count; at++) {
        places[at + 1] = places[at] + (steps[at].result_count >= 0);
        steps[places[at]] = steps[at];
    }
    schedule->first_commit = (size_t)places[schedule->first_commit];
    schedule->steps.count = (size_t)places[schedule->steps.count];
    for (size_t at = 0; at < schedule->steps.count; at++)
        steps[at].target = places[steps[at].target];
}

bool tgi_merge_epilogues(tgi_schedule *schedule, const tgi_target *target, tg_error *err) {
    (void)target;
    tgi_step *const steps = schedule->steps.items;
    size_t first = 0;
    while (first < schedule->steps.count && !takes_epilogue(&steps[first]))
        first++;
    if (first == schedule->steps.count)
        return true;
    tgi_pool pool = {.allocator = schedule->pool.allocator};
    buffer_use *uses = tgi_pool_alloc(&pool, schedule->buffers.count, sizeof *uses, err);
    for (size_t at = first; uses && at < schedule->steps.count; at++) {
        for (int i = 0; i < steps[at].operand_count; i++) {
            uses[steps[at].operands[i]->buffer].reads++;
            uses[steps[at].operands[i]->buffer].reader = &steps[at];
        }
    }
    /* Backwards, so that of two which feed one map, the earlier stays where it is. */
    for (size_t at = schedule->steps.count; uses && at-- > first;) {
        const int buffer = takes_epilogue(&steps[at]) ? steps[at].results[0]->buffer : -1;
        if (buffer >= 0 && uses[buffer].reads == 1 &&
            uses[buffer].reader < steps + schedule->first_commit &&
            schedule->buffers.items[buffer].kind == TGI_BUFFER_WORK)
            join(&schedule->pool, &steps[at], uses[buffer].reader, err);
    }
    drop_joined_steps(schedule, &pool, err);
    tgi_pool_clear(&pool);
    return !err->code;
}
