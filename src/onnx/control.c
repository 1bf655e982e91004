/* If, Loop and Scan. Each subgraph is lowered once, as a body, which is then replayed. */
#include "onnx/importer.h"
#include "transform/transform.h"

enum { MAX_UNROLLED_TURNS = 1024 };

typedef struct subgraph {
    const tgi_onnx_call *call;
    const tgi_onnx_graph *graph;
    tgi_body body;
} subgraph;

static subgraph subgraph_of(const tgi_onnx_call *call, const char *name, int inputs, int outputs) {
    const tgi_onnx_attribute *attribute = tgi_onnx_attribute_of(call, name);
    const tgi_onnx_graph *graph = attribute ? attribute->graph : NULL;
    if (!graph || graph->input_count != inputs || graph->output_count < outputs)
        tgi_onnx_fail(call, "%s must be a graph of %d inputs and %d outputs", name, inputs,
                      outputs);
    return (subgraph){call, tgi_onnx_ok(call) ? graph : NULL};
}

static void lower_subgraph(tg_trace *trace, void *context, const tg_var *inputs, tg_var *outputs) {
    (void)trace;
    const subgraph *own = context;
    tgi_onnx_lower_subgraph(own->call, own->graph, inputs, outputs);
}

/* The results of the body on `arguments`; NULL after an error. */
static tg_var *replay(const subgraph *own, const tg_var *arguments) {
    tg_trace *trace = own->call->trace;
    int count = tg_graph_input_count(own->body.graph) - own->body.capture_count;
    const tg_var *inputs = tgi_with_captures(trace, arguments, &count, &own->body, 1);
    tg_var *results = tgi_new_vars(trace, own->graph->output_count);
    if (results)
        tgi_replay(trace, own->body.graph, inputs, results, NULL, NULL);
    return tgi_trace_ok(trace) ? results : NULL;
}

static tg_var as_flag(tg_var value) {
    return tg_reshape(tg_cast(value, TG_BOOL), TG_SCALAR);
}

static bool is_always(tg_var flag, bool value) {
    tg_dim told;
    return tgi_onnx_tell(flag, &told) && tgi_dim_is(told, value);
}

/* Results whose sizes differ between the branches are padded to the larger, and cut afterwards. */
static void run_branch(const subgraph *own, const subgraph *other, tg_var *outputs) {
    const tg_var *results = replay(own, NULL);
    for (int i = 0; results && i < own->call->output_count; i++) {
        const tg_shape *wanted = &tgi_result_fact(other->body.graph, i)->shape;
        outputs[i] = results[i];
        for (int axis = 0; axis < wanted->rank; axis++) {
            const tg_dim size = tg_var_dim(outputs[i], axis);
            outputs[i] =
                tg_pad(outputs[i], axis, tg_dim_of(0),
                       tg_dim_sub(tg_dim_max(size, wanted->dims[axis]), size), tg_number(0));
        }
    }
}

static void run_then(tg_trace *trace, void *context, tg_var *outputs) {
    (void)trace;
    run_branch(context, (const subgraph *)context + 1, outputs);
}

static void run_else(tg_trace *trace, void *context, tg_var *outputs) {
    (void)trace;
    run_branch((const subgraph *)context + 1, context, outputs);
}

static void choose(const tgi_onnx_call *call, tg_var flag, subgraph *branches) {
    tg_trace *trace = call->trace;
    for (subgraph *own = branches; own < branches + 2; own++)
        own->body = tgi_trace_body(trace, "If", lower_subgraph, own,
                                   (tgi_signature){.result_count = own->graph->output_count});
    for (int i = 0; tgi_onnx_ok(call) && i < call->output_count; i++)
        if (tgi_result_fact(branches[0].body.graph, i)->shape.rank !=
            tgi_result_fact(branches[1].body.graph, i)->shape.rank) {
            tgi_onnx_prefer_samples(call, flag);
            tgi_onnx_need_sizes(call, "the branches give different ranks");
        }
    tg_cond(flag, run_then, run_else, branches, call->outputs, call->output_count);
    for (int i = 0; tgi_onnx_ok(call) && i < call->output_count; i++) {
        const tg_shape *a = &tgi_result_fact(branches[0].body.graph, i)->shape;
        const tg_shape *b = &tgi_result_fact(branches[1].body.graph, i)->shape;
        for (int axis = 0; axis < a->rank; axis++) {
            const tg_var size = tg_where(flag, tg_dim_to_var(trace, a->dims[axis]),
                                         tg_dim_to_var(trace, b->dims[axis]));
            call->outputs[i] =
                tg_narrow(call->outputs[i], axis, tg_dim_of(0), tg_dim_from_var(size));
        }
    }
}

static void lower_if(const tgi_onnx_call *call) {
    subgraph branches[] = {subgraph_of(call, "then_branch", 0, call->output_count),
                           subgraph_of(call, "else_branch", 0, call->output_count)};
    const tg_var flag = as_flag(call->inputs[0]);
    if (!branches[0].graph || !branches[1].graph)
        return;
    if (!is_always(flag, true) && !is_always(flag, false)) {
        choose(call, flag, branches);
        return;
    }
    const tgi_onnx_graph *taken = branches[is_always(flag, false)].graph;
    tg_var *results = tgi_new_vars(call->trace, taken->output_count);
    if (!results)
        return;
    tgi_onnx_lower_subgraph(call, taken, NULL, results);
    memcpy(call->outputs, results, (size_t)call->output_count * sizeof *results);
}

/* The body takes the turn, a flag and the carries. It gives a flag, carries, and what is stacked.
 */
typedef struct loop {
    subgraph own;
    int carries;
    tg_var limit; /* or none */
    bool heeds_flag;
} loop;

/* The flag that a turn gets is always true, and saying so shows a loop that never stops early. */
static void lower_turn(tg_trace *trace, void *context, const tg_var *arguments, tg_var *results) {
    const loop *self = context;
    tg_var *inputs = tgi_pool_copy(&trace->pool, arguments, (size_t)self->carries + 2,
                                   sizeof(tg_var), &trace->error);
    if (!inputs)
        return;
    inputs[1] = tg_scalar(trace, TG_BOOL, 1);
    tgi_onnx_lower_subgraph(self->own.call, self->own.graph, inputs, results);
    results[0] = self->heeds_flag ? as_flag(results[0]) : inputs[1];
}

static void goes_on(tg_trace *trace, void *context, const tg_var *values, tg_var *flag) {
    (void)trace;
    const loop *self = context;
    *flag =
        tg_is_none(self->limit) ? values[1] : tg_and(values[1], tg_less(values[0], self->limit));
}

static void while_turn(tg_trace *trace, void *context, const tg_var *values, tg_var *next) {
    (void)trace;
    const loop *self = context;
    const tg_var *results = replay(&self->own, values);
    next[0] = tg_add(values[0], tg_number(1));
    if (results)
        memcpy(next + 1, results, ((size_t)self->carries + 1) * sizeof *next);
}

/* Its inputs are the carries and then the turn. */
static void scan_turn(tg_trace *trace, void *context, const tg_var *inputs, tg_var *outputs) {
    const loop *self = context;
    tg_var *arguments = tgi_new_vars(trace, self->carries + 2);
    if (!arguments)
        return;
    arguments[0] = inputs[self->carries];
    arguments[1] = tg_scalar(trace, TG_BOOL, 1);
    memcpy(arguments + 2, inputs, (size_t)self->carries * sizeof *inputs);
    const tg_var *results = replay(&self->own, arguments);
    if (results)
        memcpy(outputs, results + 1, ((size_t)self->own.graph->output_count - 1) * sizeof *results);
}

typedef enum shape_change { NONE, POSSIBLE, CERTAIN } shape_change;

static shape_change change_of_shapes(const loop *self, const tg_var *values) {
    shape_change change = NONE;
    for (int i = 0; i < self->carries; i++) {
        const tg_shape before = tg_var_shape(values[2 + i]);
        const tg_shape *after = &tgi_result_fact(self->own.body.graph, 1 + i)->shape;
        if (before.rank != after->rank)
            return CERTAIN;
        for (int axis = 0; axis < before.rank; axis++)
            if (tgi_dim_differs(before.dims[axis], after->dims[axis]))
                return CERTAIN;
        change = tgi_shape_equal(&before, after) ? change : POSSIBLE;
    }
    return change;
}

static void unroll(const loop *self, tg_var *values, int turns, tg_var *outputs) {
    tg_trace *trace = self->own.call->trace;
    const int stacks = self->own.graph->output_count - 1 - self->carries;
    tg_var *results = tgi_new_vars(trace, self->own.graph->output_count);
    tg_var *stacked = tgi_trace_alloc(trace, (size_t)stacks * (size_t)turns, sizeof *stacked);
    for (int turn = 0; stacked && tgi_trace_ok(trace) && turn < turns; turn++) {
        values[0] = tg_scalar(trace, TG_I64, turn);
        lower_turn(trace, (void *)self, values, results);
        if (!is_always(results[0], true))
            tgi_onnx_refuse(self->own.call, "a loop whose values change shape cannot stop early");
        memcpy(values + 2, results + 1, (size_t)self->carries * sizeof *values);
        for (int i = 0; i < stacks; i++)
            stacked[(size_t)i * (size_t)turns + (size_t)turn] = results[1 + self->carries + i];
    }
    memcpy(outputs, values + 2, (size_t)self->carries * sizeof *values);
    for (int i = 0; stacked && i < stacks; i++)
        outputs[self->carries + i] = tg_stack(stacked + (size_t)i * (size_t)turns, turns, 0);
}

/* A loop that may stop early and stacks results runs twice: first only to count its turns. */
static void run_loop(loop *self, tg_var *values, tg_var *outputs) {
    const tgi_onnx_call *call = self->own.call;
    const int count = self->own.graph->output_count - 1;
    const tg_tensor *flag = tgi_result_fact(self->own.body.graph, 0)->constant;
    const bool is_counted = !tg_is_none(self->limit) && is_always(values[1], true) && flag &&
                            *(const uint8_t *)flag->data;
    tg_var turns = is_counted ? tg_maximum(self->limit, tg_number(0)) : tg_none();
    tg_dim told = {0};
    const bool is_told = is_counted && tgi_onnx_tell(turns, &told);
    const shape_change change = change_of_shapes(self, values);
    if (change && is_told && tg_dim_is_known(told) && told.value &&
        told.value <= MAX_UNROLLED_TURNS) {
        unroll(self, values, (int)told.value, outputs);
        return;
    }
    if (change == CERTAIN)
        tgi_onnx_need_sizes(call, "a value changes its shape from turn to turn");
    if (!is_counted || (!is_told && count == self->carries)) {
        tg_var *last = tgi_pool_copy(&call->trace->pool, values, (size_t)self->carries + 2,
                                     sizeof *last, &call->trace->error);
        if (!last)
            return;
        tg_while(goes_on, while_turn, self, last, self->carries + 2);
        memcpy(outputs, last + 2, (size_t)self->carries * sizeof *last);
        if (count == self->carries)
            return;
        turns = last[0];
    }
    values[2 + self->carries] = tg_iota(call->trace, TG_I64, tg_dim_from_var(turns));
    tg_scan(scan_turn, self, values + 2, self->carries + 1, outputs, count,
            &(tg_scan_options){.carries = self->carries});
}

static void lower_loop(const tgi_onnx_call *call) {
    tg_trace *trace = call->trace;
    const int carries = (int)tgi_max(call->input_count - 2, 0);
    const tg_var limit = tgi_onnx_input(call, 0);
    const tg_var flag = tgi_onnx_input(call, 1);
    loop self = {
        subgraph_of(call, "body", carries + 2, 1 + (int)tgi_max(carries, call->output_count)),
        carries, tg_is_none(limit) ? limit : tg_reshape(tg_cast(limit, TG_I64), TG_SCALAR),
        !tg_is_none(flag)};
    if (tg_is_none(limit) && tg_is_none(flag))
        tgi_onnx_fail(call, "it has neither a count nor a condition, so it never ends");
    tg_var *values = tgi_new_vars(trace, carries + 3);
    tg_var *outputs = self.own.graph ? tgi_new_vars(trace, self.own.graph->output_count) : NULL;
    if (!outputs)
        return;
    values[0] = tg_scalar(trace, TG_I64, 0);
    values[1] = self.heeds_flag ? as_flag(flag) : tg_scalar(trace, TG_BOOL, 1);
    for (int i = 0; i < carries; i++)
        values[2 + i] = call->inputs[2 + i];
    const tg_fact *facts = tgi_facts_of(trace, "Loop", values, carries + 2);
    self.own.body =
        tgi_trace_body(trace, "Loop", lower_turn, &self,
                       (tgi_signature){facts, carries + 2, self.own.graph->output_count});
    if (tgi_onnx_ok(call))
        run_loop(&self, values, outputs);
    memcpy(call->outputs, outputs, (size_t)call->output_count * sizeof *outputs);
}

typedef struct scan {
    subgraph own;
    int carries;
} scan;

static int64_t setting(const tgi_onnx_call *call, const char *name, int index) {
    const tgi_onnx_integers list = tgi_onnx_integer_list(call, name);
    return index < list.count ? list.items[index] : 0;
}

static void run_scan(tg_trace *trace, void *context, const tg_var *given, tg_var *outputs) {
    scan *self = context;
    const tgi_onnx_call *call = self->own.call;
    const tgi_onnx_graph *graph = self->own.graph;
    tg_var *inputs = tgi_pool_copy(&trace->pool, given, (size_t)graph->input_count, sizeof *given,
                                   &trace->error);
    for (int i = self->carries; inputs && i < graph->input_count; i++) {
        const int64_t axis = setting(call, "scan_input_axes", i - self->carries);
        inputs[i] = tgi_move_axis(inputs[i], tgi_onnx_axis(call, axis, tg_var_rank(inputs[i])), 0);
        if (setting(call, call->opset < 9 ? "directions" : "scan_input_directions",
                    i - self->carries))
            inputs[i] = tg_flip(inputs[i], 0);
    }
    if (inputs)
        tg_scan(lower_subgraph, &self->own, inputs, graph->input_count, outputs,
                graph->output_count, &(tg_scan_options){.carries = self->carries});
    for (int i = self->carries; tgi_onnx_ok(call) && i < graph->output_count; i++) {
        if (setting(call, "scan_output_directions", i - self->carries))
            outputs[i] = tg_flip(outputs[i], 0);
        const int64_t axis = setting(call, "scan_output_axes", i - self->carries);
        outputs[i] =
            tgi_move_axis(outputs[i], 0, tgi_onnx_axis(call, axis, tg_var_rank(outputs[i])));
    }
}

/* Opset 8 starts with the lengths of the sequences, and has a batch axis before all others. */
static void lower_scan(const tgi_onnx_call *call) {
    const bool is_batched = call->opset < 9;
    const tg_var *inputs = call->inputs + is_batched;
    const int count = call->input_count - is_batched;
    const int64_t sequences = tgi_onnx_integer(call, "num_scan_inputs", 0);
    if (sequences < 1 || sequences > count) {
        tgi_onnx_fail(call, "num_scan_inputs must be from 1 to %d", count);
        return;
    }
    if (is_batched && !tg_is_none(call->inputs[0]))
        tgi_onnx_refuse(call, "sequence_lens is not supported");
    const int carries = count - (int)sequences;
    scan self = {subgraph_of(call, "body", count, (int)tgi_max(carries, call->output_count)),
                 carries};
    tg_var *outputs =
        self.own.graph ? tgi_new_vars(call->trace, self.own.graph->output_count) : NULL;
    if (!outputs || !tgi_check_operands(call->trace, "Scan", inputs, count))
        return;
    if (is_batched)
        tg_scan(run_scan, &self, inputs, count, outputs, self.own.graph->output_count, NULL);
    else
        run_scan(call->trace, &self, inputs, outputs);
    memcpy(call->outputs, outputs, (size_t)call->output_count * sizeof *outputs);
}

TGI_ONNX_FAMILY(tgi_onnx_control) = {
    {"If", lower_if, 1},
    {"Loop", lower_loop, 0},
    {"Scan", lower_scan, 0},
    {0},
};
