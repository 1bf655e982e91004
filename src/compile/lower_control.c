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
    const tgi_value **own = lower_body(emitter, node, attr, inputs);
    for (int i = 0; own && i < node->output_count; i++)
        tgi_emit_copy(emitter, results[i], own[i]);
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
        if (value && emitter->schedule->buffers.items[value->buffer].kind == TGI_BUFFER_WORK)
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

/* Adds `whole` to the head of a scan, and gives the view of it that moves with each turn. */
static const tgi_value *add_cursor(tgi_emitter *emitter, tgi_step *head, const tgi_value *whole) {
    tgi_value element = *whole;
    element.shape.rank--;
    memmove(element.shape.dims, whole->shape.dims + 1, (TG_MAX_RANK - 1) * sizeof(tg_dim));
    memmove(element.strides, whole->strides + 1, (TG_MAX_RANK - 1) * sizeof(tg_dim));
    head->operands[head->operand_count++] = whole;
    return head->results[head->result_count++] = tgi_emit_view(emitter, element);
}

/* Only copies touch a cursor, since a view made from one would not move with it. */
void tgi_lower_scan(tgi_lowering *self, const tg_node *node, const tgi_value **results) {
    tgi_emitter *emitter = self->emitter;
    const int carries = (int)node->attrs[TGI_SCAN_CARRIES].integer;
    const int sequences = (int)node->attrs[TGI_SCAN_SEQUENCES].integer;
    const int first_history = node->output_count - carries;
    const size_t most = (size_t)sequences + (size_t)node->output_count;
    const tgi_value **inputs = inputs_of(self, node);
    tgi_step head = {.kind = TGI_STEP_SCAN, .ops = node->op->name};
    head.operands = tgi_emit_alloc(emitter, most, sizeof *head.operands);
    head.results = tgi_emit_alloc(emitter, most, sizeof *head.results);
    if (!head.results)
        return;
    start_carries(emitter, inputs, results, carries);
    for (int i = carries; i < carries + sequences; i++)
        inputs[i] = add_cursor(emitter, &head, inputs[i]);
    for (int i = carries; i < node->output_count; i++) {
        if (!tgi_is_used(self, node, i))
            continue;
        results[i] = emit_like(emitter, &node->outputs[i].fact);
        if (!emitter->err->code)
            add_cursor(emitter, &head, results[i]);
    }
    const int at = tgi_emit_step(emitter, head);
    for (int i = carries; i < carries + sequences; i++)
        inputs[i] = tgi_emit_clone(emitter, inputs[i]);
    const tgi_value **next = lower_body(emitter, node, TGI_SCAN_STEP, inputs);
    if (!next)
        return;
    const tgi_value **cursor = head.results + sequences;
    for (int i = carries; i < node->output_count; i++)
        if (results[i])
            tgi_emit_copy(emitter, *cursor++,
                          i < first_history ? next[i] : results[i - first_history]);
    pass_carries(emitter, results, next, carries);
    close_loop(self, node, results, at);
    set_target_to_next_step(emitter, at);
}
