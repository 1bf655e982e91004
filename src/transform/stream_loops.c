/* The rules of the ops that carry something from each position to the next. */
#include "transform/stream_rules.h"

/* As `tgi_stream_begin`, for an op that must see each position once. */
static tgi_flow *begin_in_turn(tgi_streamer *self, int slot, const tgi_flow *x) {
    tgi_flow *y = tgi_stream_begin(self, slot, x->lead);
    if (y)
        y->lead = y->chunk - y->delay;
    if (x->axis > x->place)
        tgi_stream_refuse(self, "it works along an axis that holds more than the sequence");
    return y;
}

/* The total is as exact as the kernel's own, or a long stream would drift from the whole. */
void tgi_stream_cumsum(tgi_streamer *self) {
    tgi_flow *x = self->inputs[0], *y = self->outputs;
    if (!tgi_stream_runs_along(self, 0, self->node->attrs[0].integer)) {
        tgi_stream_locally(self);
    } else if (begin_in_turn(self, 0, x)) {
        const tg_dtype dtype = tg_var_dtype(x->var), exact = tgi_exact(dtype);
        const tg_var total = tgi_stream_state(self, exact, tgi_flow_shape(y, 1, true));
        const tg_var terms = tg_cast(tgi_flow_zero_padded(self, x, tgi_span_of(y), false), exact);
        const tg_var sums = tg_add(total, tg_cumsum(terms, y->axis));
        tgi_stream_keep(total, tgi_stream_narrow(sums, y->axis, y->chunk - 1, 1));
        y->var = tg_cast(sums, dtype);
    }
}

typedef struct gated_step {
    const tg_graph *step;
    const tg_var *operands; /* the old node's */
    int carries, arguments;
    bool is_gated; /* a further sequence says whether the step counts */
} gated_step;

static void run_step(tg_trace *trace, void *context, const tg_var *arguments, tg_var *results) {
    const gated_step *self = context;
    const int count = tg_graph_input_count(self->step);
    tg_var *inputs = tgi_new_vars(trace, count);
    if (!inputs)
        return;
    for (int i = 0; i < count; i++)
        inputs[i] = i < self->arguments ? arguments[i] : self->operands[i];
    tgi_replay(trace, self->step, inputs, results, NULL, NULL);
    for (int i = 0; self->is_gated && i < self->carries; i++) {
        const tg_var next = results[i];
        const tg_var gated = tg_where(arguments[self->arguments], next, arguments[i]);
        /* A stack that is a carry too takes the gated one, so that all stays one fused step. */
        results[i] = gated;
        for (int j = self->carries; j < tg_graph_output_count(self->step); j++)
            if (tgi_outlet_equal(results[j].outlet, next.outlet))
                results[j] = gated;
    }
}

void tgi_stream_scan(tgi_streamer *self) {
    const tg_node *node = self->node;
    const int carries = (int)node->attrs[TGI_SCAN_CARRIES].integer;
    gated_step step = {node->attrs[TGI_SCAN_STEP].graph, tgi_stream_operands(self), carries,
                       carries + (int)node->attrs[TGI_SCAN_SEQUENCES].integer};
    const int count = tg_graph_output_count(step.step);
    for (int i = 0; i < node->input_count; i++)
        if (i >= carries && i < step.arguments ? !tgi_stream_runs_along(self, i, 0)
                                               : self->inputs[i]->chunk)
            tgi_stream_refuse(self, "only a loop along the sequence can stream");
    const tgi_flow *last = tgi_stream_last_operand(self), *y = NULL;
    tg_var *operands = tgi_stream_operands(self),
           *results = tgi_new_vars(self->trace, count + carries);
    for (int i = carries; results && i < node->output_count; i++)
        y = begin_in_turn(self, i, last);
    if (!y)
        return;
    const tgi_span span = tgi_span_of(y);
    const tg_var starts = tg_less_equal(self->run, tgi_stream_number(self, y->delay / y->chunk));
    tg_var *states = results + count;
    for (int i = 0; i < carries; i++) {
        states[i] = tgi_stream_state(self, tg_var_dtype(operands[i]), tg_var_shape(operands[i]));
        operands[i] = tg_where(starts, operands[i], states[i]);
        step.is_gated |= y->delay % y->chunk || tgi_outlet_is_used(self->graph->program, node, i);
    }
    for (int i = carries; i < step.arguments; i++)
        operands[i] = tgi_stream_operand_window(self, self->inputs[i], span, true);
    tgi_flow turns = *y;
    turns.shape.rank = 1;
    operands[step.arguments] = tgi_flow_inside(self, &turns, span);
    tg_scan(run_step, &step, operands, step.arguments + step.is_gated, results, count,
            &(tg_scan_options){.carries = carries});
    for (int i = 0; i < count; i++) {
        self->outputs[i].var = results[i];
        if (i < carries) {
            tgi_stream_keep(states[i], results[i]);
            self->outputs[i].end = &self->outputs[i];
            if (tgi_outlet_is_used(self->graph->program, node, i))
                tgi_flow_await(self, y);
        }
    }
}
