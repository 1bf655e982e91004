/* Branches and loops join the one list of steps, so they share its memory plan and packed weights.
 */
#include "compile/lower.h"

static const tgi_value **inputs_of(tgi_lowering *self, const tg_node *node) {
    const tgi_value **inputs =
        tgi_emit_alloc(self->emitter, (size_t)node->input_count, sizeof *inputs);
    for (int i = 0; inputs && i < node->input_count; i++)
        inputs[i] = tgi_lowered(self, node->inputs[i]);
    return inputs;
}

static void set_target_to_next_step(tgi_emitter *emitter, int step) {
    if (!emitter->err->code)
        emitter->schedule->steps.items[step].target = (int)emitter->schedule->steps.count;
}

/* The values of the graph's outputs; NULL after an error. */
static const tgi_value **lower_body(tgi_emitter *emitter, const tg_node *node, int attr,
                                    const tgi_value *const *inputs) {
    const tg_graph *body = node->attrs[attr].graph;
    const tgi_value **outputs =
        tgi_emit_alloc(emitter, (size_t)tg_graph_output_count(body), sizeof *outputs);
    tgi_lower_graph(emitter, body, inputs, outputs);
    emitter->name = node->name;
    return emitter->err->code ? NULL : outputs;
}

static int emit_test(tgi_emitter *emitter, const tg_node *node, const tgi_value **flag) {
    return tgi_emit_step(emitter, (tgi_step){.kind = TGI_STEP_BRANCH,
                                             .operands = flag,
                                             .operand_count = 1,
                                             .ops = node->op->name});
}

static void lower_branch(tgi_emitter *emitter, const tg_node *node, int attr,
                         const tgi_value *const *inputs, const tgi_value **results) {
    const tgi_step entry = {.op = node->op, .attrs = node->attrs + attr, .ops = node->op->name};
    const int check = tgi_entered_branch(&entry)->guard_count ? tgi_emit_step(emitter, entry) : -1;
    const tgi_value **own = lower_body(emitter, node, attr, inputs);
    for (int i = 0; own && i < node->output_count; i++)
        tgi_emit_copy(emitter, results[i], own[i]);
    if (check >= 0)
        set_target_to_next_step(emitter, check);
}

static const tgi_value *emit_like(tgi_emitter *emitter, const tg_fact *fact) {
    return tgi_emit_work(emitter, fact->dtype, &fact->shape);
}

void tgi_lower_cond(tgi_lowering *self, const tg_node *node, const tgi_value **results) {
    tgi_emitter *emitter = self->emitter;
    const tgi_value **inputs = inputs_of(self, node);
    if (!inputs)
        return;
    for (int i = 0; i < node->output_count; i++)
        results[i] = emit_like(emitter, &node->outputs[i].fact);
    const int test = emit_test(emitter, node, inputs);
    lower_branch(emitter, node, 0, inputs + 1, results);
    const int jump = tgi_emit_step(emitter, (tgi_step){.kind = TGI_STEP_JUMP, .ops = "cond"});
    set_target_to_next_step(emitter, test);
    lower_branch(emitter, node, 1, inputs + 1 + tg_graph_input_count(node->attrs[0].graph),
                 results);
    set_target_to_next_step(emitter, jump);
}

/* A loop's first results are its carries, and stand for its first inputs from now on. */
static void start_carries(tgi_emitter *emitter, const tgi_value **inputs, const tgi_value **results,
                          int count) {
    for (int i = 0; i < count; i++)
        inputs[i] = results[i] = tgi_emit_clone(emitter, inputs[i]);
}

/* A step may give back a view of a carry, which must be read before any carry is overwritten. */
static void pass_carries(tgi_emitter *emitter, const tgi_value **carries, const tgi_value **next,
                         int count) {
    for (int i = 0; i < count; i++)
        for (int j = 0; j < count && next[i] != carries[i]; j++)
            if (next[i]->buffer == carries[j]->buffer)
                next[i] = tgi_emit_clone(emitter, next[i]);
    for (int i = 0; i < count; i++)
        if (next[i] != carries[i])
            tgi_emit_copy(emitter, carries[i], next[i]);
}

/* The jump names what the loop uses of the workspace, which keeps that live for the next turn. */
static void close_loop(tgi_lowering *self, const tg_node *node, const tgi_value **results,
                       int head) {
    tgi_emitter *emitter = self->emitter;
    const int count = node->input_count + node->output_count;
    tgi_step jump = {.kind = TGI_STEP_JUMP, .target = head, .ops = node->op->name};
    jump.operands = tgi_emit_alloc(emitter, (size_t)count, sizeof *jump.operands);
    for (int i = 0; jump.operands && i < count; i++) {
        const tgi_value *value = i < node->input_count ? tgi_lowered(self, node->inputs[i])
                                                       : results[i - node->input_count];
        if (value && tgi_buffer_of(emitter->schedule, value)->kind == TGI_BUFFER_WORK)
            jump.operands[jump.operand_count++] = value;
    }
    tgi_emit_step(emitter, jump);
}

void tgi_lower_while(tgi_lowering *self, const tg_node *node, const tgi_value **results) {
    tgi_emitter *emitter = self->emitter;
    const int count = node->output_count;
    const tgi_value **inputs = inputs_of(self, node);
    if (!inputs)
        return;
    start_carries(emitter, inputs, results, count);
    const int head = (int)emitter->schedule->steps.count;
    const tgi_value **flag = lower_body(emitter, node, 0, inputs);
    if (!flag)
        return;
    const int test = emit_test(emitter, node, flag);
    const int first_capture = tg_graph_input_count(node->attrs[0].graph);
    memmove(inputs + count, inputs + first_capture,
            (size_t)(node->input_count - first_capture) * sizeof *inputs);
    const tgi_value **next = lower_body(emitter, node, 1, inputs);
    if (next)
        pass_carries(emitter, results, next, count);
    close_loop(self, node, results, head);
    set_target_to_next_step(emitter, test);
}

/* How far the schedule had got at some point. */
typedef struct mark {
    size_t steps, values, buffers;
} mark;

static mark mark_of(const tgi_schedule *schedule) {
    return (mark){schedule->steps.count, schedule->values.count, schedule->buffers.count};
}

/* A device's kernels may be chosen for where their operands lie. */
static bool may_move_values(const tgi_emitter *emitter) {
    return !emitter->err->code && !emitter->target->reference && !emitter->schedule->is_remote;
}

/*
 * Whether the body has done with `carry` when it first writes `buffer`, or maps one to the other.
 * Only maps and projections qualify, since other steps may repeat, or be joined to later ones.
 */
static bool is_dead_by_write(const tgi_schedule *schedule, size_t first, const tgi_value *carry,
                             int buffer) {
    bool is_written = false;
    for (size_t at = first; at < schedule->steps.count; at++) {
        const tgi_step *step = &schedule->steps.items[at];
        if (step->kind != TGI_STEP_MAP && step->kind != TGI_STEP_PROJECT)
            return false;
        bool writes = false;
        for (int i = 0; i < step->result_count; i++)
            writes = writes || step->results[i]->buffer == buffer;
        const bool is_in_place = !is_written && step->kind == TGI_STEP_MAP &&
                                 step->formula->term_count &&
                                 tgi_shape_equal(&step->results[0]->shape, &carry->shape);
        is_written = is_written || writes;
        for (int i = 0; is_written && i < step->operand_count; i++)
            if (step->operands[i]->buffer == carry->buffer &&
                !(is_in_place && step->operands[i] == carry))
                return false;
    }
    return true;
}

/* Has the body write the next value of a carry straight over it, where that changes no result. */
static void write_carries_in_place(tgi_emitter *emitter, mark body, const tgi_value **carries,
                                   const tgi_value **next, int count) {
    const tgi_schedule *schedule = emitter->schedule;
    for (int i = 0; i < count && may_move_values(emitter); i++) {
        const int from = next[i]->buffer;
        bool fits = (size_t)from >= body.buffers &&
                    tgi_buffer_of(schedule, next[i])->kind == TGI_BUFFER_WORK &&
                    tgi_fills_buffer(schedule, next[i]);
        for (int j = 0; j < count; j++)
            fits = fits && next[j]->buffer != carries[i]->buffer;
        if (!fits || !is_dead_by_write(schedule, body.steps, carries[i], from))
            continue;
        for (size_t at = body.values; at < schedule->values.count; at++)
            if (schedule->values.items[at]->buffer == from)
                schedule->values.items[at]->buffer = carries[i]->buffer;
        next[i] = carries[i];
    }
}

static tgi_value element_of(const tgi_value *whole) {
    tgi_value element = *whole;
    element.shape.rank--;
    memmove(element.shape.dims, whole->shape.dims + 1, (TG_MAX_RANK - 1) * sizeof(tg_dim));
    memmove(element.strides, whole->strides + 1, (TG_MAX_RANK - 1) * sizeof(tg_dim));
    return element;
}

/* Makes `cursor`, a view within the first element of `whole`, move on with each turn. */
static void add_cursor(tgi_emitter *emitter, tgi_step *head, const tgi_value *whole,
                       const tgi_value *cursor) {
    tgi_value track = *whole;
    track.shape.rank = 1;
    track.offset = cursor->offset;
    head->operands[head->operand_count++] = tgi_emit_view(emitter, track);
    head->results[head->result_count++] = cursor;
}

/*
 * What the body gets for a sequence's element. A dense one is left in place: the new buffer is
 * never written, and only marks the views that `add_cursors` is to move.
 */
static const tgi_value *take_element(tgi_emitter *emitter, const tgi_value *element) {
    return may_move_values(emitter) && tgi_value_has_layout(element, TGI_DENSE)
               ? tgi_emit_work(emitter, element->dtype, &element->shape)
               : tgi_emit_clone(emitter, element);
}

/* Makes a cursor of each view of `stand_in` among the values before `end`. */
static void add_cursors(tgi_emitter *emitter, tgi_step *head, const tgi_value *whole,
                        const tgi_value *stand_in, size_t end) {
    const int buffer = stand_in->buffer;
    for (size_t at = (size_t)stand_in->index; at < end; at++) {
        tgi_value *view = emitter->schedule->values.items[at];
        if (view->buffer != buffer)
            continue;
        view->buffer = whole->buffer;
        view->offset = tg_dim_add(view->offset, whole->offset);
        add_cursor(emitter, head, whole, view);
    }
}

/* The body's inputs and the sequences' elements, and the node's results and their elements. */
typedef struct scan_views {
    const tgi_value **inputs, **elements, **results, **places;
} scan_views;

/* Gives the head, at `start`, the cursors that it moves on each turn. */
static void fill_head(tgi_lowering *self, const tg_node *node, mark start,
                      const scan_views *views) {
    tgi_emitter *emitter = self->emitter;
    const tgi_schedule *schedule = emitter->schedule;
    const int carries = (int)node->attrs[TGI_SCAN_CARRIES].integer;
    const int arguments = carries + (int)node->attrs[TGI_SCAN_SEQUENCES].integer;
    const size_t end = schedule->values.count;
    const tgi_value **lists = tgi_emit_alloc(emitter, 2 * (end - start.values), sizeof *lists);
    if (!lists)
        return;
    tgi_step *head = &schedule->steps.items[start.steps];
    head->operands = lists;
    head->results = lists + (end - start.values);
    for (int i = carries; i < arguments; i++) {
        const tgi_value *whole = tgi_lowered(self, node->inputs[i]);
        add_cursor(emitter, head, whole, views->elements[i]);
        if (may_move_values(emitter) && tgi_value_has_layout(views->elements[i], TGI_DENSE))
            add_cursors(emitter, head, whole, views->inputs[i], end);
    }
    for (int i = carries; i < node->output_count; i++)
        if (views->places[i])
            add_cursor(emitter, head, views->results[i], views->places[i]);
}

void tgi_lower_scan(tgi_lowering *self, const tg_node *node, const tgi_value **results) {
    tgi_emitter *emitter = self->emitter;
    tgi_schedule *schedule = emitter->schedule;
    const int carries = (int)node->attrs[TGI_SCAN_CARRIES].integer;
    const int arguments = carries + (int)node->attrs[TGI_SCAN_SEQUENCES].integer;
    const int first_history = node->output_count - carries;
    const tgi_value **inputs = inputs_of(self, node);
    const tgi_value **elements = tgi_emit_alloc(emitter, (size_t)arguments, sizeof *elements);
    const tgi_value **places = tgi_emit_alloc(emitter, (size_t)node->output_count, sizeof *places);
    if (!places)
        return;
    start_carries(emitter, inputs, results, carries);
    const mark start = mark_of(schedule);
    tgi_emit_step(emitter, (tgi_step){.kind = TGI_STEP_SCAN, .ops = node->op->name});
    for (int i = carries; i < arguments; i++) {
        elements[i] = tgi_emit_view(emitter, element_of(inputs[i]));
        inputs[i] = take_element(emitter, elements[i]);
    }
    const mark body = mark_of(schedule);
    const tgi_value **next = lower_body(emitter, node, TGI_SCAN_STEP, inputs);
    if (!next)
        return;
    for (int i = carries; i < node->output_count; i++) {
        if (!tgi_outlet_is_used(self->graph->program, node, i))
            continue;
        results[i] = emit_like(emitter, &node->outputs[i].fact);
        places[i] = tgi_emit_view(emitter, element_of(results[i]));
        tgi_emit_copy(emitter, places[i], i < first_history ? next[i] : results[i - first_history]);
    }
    write_carries_in_place(emitter, body, results, next, carries);
    pass_carries(emitter, results, next, carries);
    close_loop(self, node, results, (int)start.steps);
    set_target_to_next_step(emitter, (int)start.steps);

    fill_head(self, node, start, &(scan_views){inputs, elements, results, places});
}
