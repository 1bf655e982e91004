/*
 * The joined step runs where the map did. That is safe since a map with terms has a new buffer for
 * its result, and no step before the commit overwrites what an earlier one of its graph reads.
 */
#include "compile/emit.h"
#include "cpu/convolution/sweep.h"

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

/* The stages of a `tgi_finish`, in order. */
typedef enum stage { START, BIAS, RESIDUAL, SCALE, SHIFT, LOW, HIGH, GATE, NO_STAGE } stage;

/* What a term is, that applies `op` to the value so far and to the view `index`. */
static stage take_operand(tgi_sweep *sweep, tgi_elementwise_id op, int index) {
    const tg_view *view = sweep->views[index];
    tgi_finish *how = &sweep->finish;
    bool is_per_channel = true;
    for (int axis = 0; axis < 3; axis++)
        is_per_channel &= view->shape[axis] == 1 || !view->strides[axis];
    if (view->dtype != TG_F32 || !view->data)
        return NO_STAGE;
    if (op == TGI_ADD && view->strides[3] == 1) {
        if (is_per_channel && !how->bias) {
            how->bias = view->data;
            return BIAS;
        }
        sweep->residual = index;
        return RESIDUAL;
    }
    const float value = *(const float *)view->data;
    if (!is_per_channel || view->strides[3] || isnan(value))
        return NO_STAGE;
    const stage found = op == TGI_MUL       ? SCALE
                        : op == TGI_ADD     ? SHIFT
                        : op == TGI_MAXIMUM ? LOW
                        : op == TGI_MINIMUM ? HIGH
                                            : NO_STAGE;
    float *const fields[] = {&how->scale, &how->shift, &how->low, &how->high};
    if (found != NO_STAGE)
        *fields[found - SCALE] = value;
    return found;
}

bool tgi_match_finish(tgi_sweep *sweep) {
    const tgi_formula *formula = sweep->formula;
    sweep->finish = TGI_PLAIN_FINISH;
    stage reached = START;
    /* The registers of the value so far, and of the sum. */
    for (int i = 0, last = 0, sum = 0; i < formula->term_count; i++) {
        const tgi_term *term = &formula->terms[i];
        const int other = term->operands[term->operands[0] == last];
        if (term->dtype != TG_F32 || term->operands[term->operands[0] != last] != last)
            return false;
        stage found = NO_STAGE;
        if (term->op == TGI_RELU) {
            sweep->finish.low = 0;
            found = LOW;
        } else if (term->op == TGI_MUL && other == sum) {
            sweep->finish.gates = true;
            found = GATE;
        } else if (term->arity == 2 && other && other < formula->input_count) {
            found = take_operand(sweep, term->op, other);
        }
        if (found <= reached || found == NO_STAGE)
            return false;
        reached = found;
        last = formula->input_count + i;
        sum = found <= RESIDUAL ? last : sum;
    }
    return true;
}
