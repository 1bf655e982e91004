/* `tg_stream`: the walk over the graph, and the clock that tells where in the stream a run is. */
#include "transform/stream.h"

#include <inttypes.h>
#include <tgraph/stream.h>

enum { LARGEST_CHUNK = 1 << 28 };

bool tgi_stream_refuse(tgi_streamer *self, const char *cause) {
    const tg_node *node = self->node;
    const tg_fact *fact =
        node->input_count ? tg_graph_fact(self->graph, node->inputs[0]) : &node->outputs[0].fact;
    tg_trace_fail(self->trace, TG_ERROR_UNSUPPORTED, node->op->name,
                  "cannot stream along %s, as %s: %s", tgi_dim_symbol_name(self->symbol), cause,
                  node->input_count || node->output_count ? tgi_fact_name(fact).text : "");
    return false;
}

/* Whether the symbol is in the node's shapes, attributes or subgraphs. Widens the chunk to suit. */
static bool survey(tgi_streamer *self, const tg_node *node, bool only_subgraphs) {
    bool found = false;
    for (int i = 0; i < node->op->attr_count + node->output_count; i++) {
        const int slot = i - node->op->attr_count;
        const tg_attr_type type = slot < 0 ? node->op->attrs[i].type : TG_ATTR_DIMS;
        for (int j = 0; type == TG_ATTR_GRAPH && j < tg_graph_node_count(node->attrs[i].graph); j++)
            found |= survey(self, tg_graph_node_at(node->attrs[i].graph, j), false);
        if (type != TG_ATTR_DIMS || only_subgraphs)
            continue;
        const tg_shape *shape = slot < 0 ? &node->attrs[i].dims : &node->outputs[slot].fact.shape;
        for (int axis = 0; axis < shape->rank; axis++) {
            found |= tgi_stream_mentions(self, shape->dims[axis]);
            tgi_stream_widen_chunk(self, shape->dims[axis]);
        }
    }
    return found;
}

typedef struct opening {
    tgi_streamer streamer;
    int depth;
} opening;

/* An op without a rule streams as its decomposition does. */
static bool open_node(void *context, tg_trace *trace, const tg_node *node, const tg_var *inputs,
                      tg_var *outputs) {
    (void)trace;
    opening *self = context;
    if (!node->op->decompose || tgi_stream_has_rule(node->op) || self->depth == TGI_MAX_NESTING ||
        !survey(&self->streamer, node, false))
        return false;
    self->depth++;
    node->op->decompose(inputs, node->input_count, node->attrs, outputs);
    self->depth--;
    return true;
}

/* The runs so far and the length so far are the first two states. Gives the latter's old value. */
static tg_var start_clock(tgi_streamer *self) {
    tg_trace *trace = self->trace;
    tg_scope_begin(trace, "a chunk");
    tg_require_at_most(trace, self->symbol, (tg_dim){self->chunk});
    tg_scope_end(trace);
    self->run = tg_state(trace, TG_I64, TG_SCALAR, "%s.runs", self->state);
    const tg_var received = tg_state(trace, TG_I64, TG_SCALAR, "%s.length", self->state);
    self->length = tg_add(received, tg_dim_to_var(trace, self->symbol));
    tg_assign(self->run, tg_add(self->run, tg_number(1)));
    tg_assign(received, self->length);
    return received;
}

static void add_node(tgi_streamer *self, tgi_flow **flows, int index) {
    tg_trace *trace = self->trace;
    const tg_node *node = self->node = tg_graph_node_at(self->graph, index);
    self->inputs = tgi_trace_alloc(trace, (size_t)node->input_count, sizeof(tgi_flow *));
    self->outputs = flows[index] =
        tgi_trace_alloc(trace, (size_t)node->output_count + 1, sizeof(tgi_flow));
    if (!self->outputs)
        return;
    for (int i = 0; i < node->input_count; i++)
        self->inputs[i] = &flows[node->inputs[i].node][node->inputs[i].slot];
    const bool is_source = tgi_op_is_source(node->op), is_input = node->op == &tgi_op_input;
    tg_scope_begin(trace, "%s", node->name);
    if (tgi_node_is_effect(node))
        tgi_stream_refuse(self, "its effect would happen for each chunk");
    /* In the new graph, the symbol is the size of one chunk. */
    if (survey(self, node, !is_source) && !is_input)
        tgi_stream_refuse(self, "the sequence or its length is used within it");
    if (is_source)
        self->outputs->var = tgi_trace_add_source(
            trace, node->op, node->name, node->outputs[0].fact, self->graph->bindings[index]);
    if (!is_source || is_input)
        tgi_stream_node(self);
    tg_scope_end(trace);
}

static void add_guard(tgi_streamer *self, tgi_guard guard) {
    tg_trace *trace = self->trace;
    if (!tgi_stream_mentions(self, guard.a) && !tgi_stream_mentions(self, guard.b)) {
        tgi_trace_add_guard(trace, guard);
        return;
    }
    const tg_dim gain = tgi_stream_growth(self, tg_dim_sub(guard.b, guard.a));
    if (guard.is_equality ? tgi_dim_is(gain, 0) : tgi_dim_at_most((tg_dim){0}, gain))
        (void)TGI_PUSH(&trace->allocator, &self->checks, guard, &trace->error);
    else
        tg_trace_fail(trace, TG_ERROR_UNSUPPORTED, guard.origin,
                      "cannot stream along %s, as it limits that, or ties it to another size",
                      tgi_dim_symbol_name(self->symbol));
}

static bool infer_end(const tg_inference *inference, tg_error *err) {
    *inference->outputs = (tg_fact){TG_BOOL};
    return (tgi_guard_fact(inference->trace, inference->inputs[0], TG_BOOL, TG_SCALAR) &&
            tgi_guard_fact(inference->trace, inference->inputs[1], TG_I64, TG_SCALAR)) ||
           tgi_refuse(err, "needs a bool and an i64 scalar");
}

static bool run_end(const tg_kernel_call *call, tg_error *err) {
    *(uint8_t *)call->outputs->data = true;
    return *(const uint8_t *)call->inputs[0].data ||
           tg_fail(err, TG_ERROR_SHAPE, "the stream ended at a length of %" PRId64 ", but %s",
                   *(const int64_t *)call->inputs[1].data, call->attrs->string);
}

static const tg_attr_spec end_attrs[] = {{"objection", TG_ATTR_STRING}};

const tg_op tgi_op_stream_end = {.name = "stream_end",
                                 TGI_ATTRS(end_attrs),
                                 TGI_INPUTS(2, 2),
                                 .infer = infer_end,
                                 .kernel = run_end};

static tg_var checked(tg_var holds, tg_var length, const char *objection) {
    return tg_apply_var(&tgi_op_stream_end, &(tg_attr){.string = objection},
                        (tg_var[]){holds, length}, 2);
}

typedef struct ending {
    const tgi_streamer *streamer;
    tg_var received, expected; /* before this run: the length, and that of whole chunks */
} ending;

static void after_end(tg_trace *trace, void *context, tg_var *done) {
    (void)trace;
    const ending *clock = context;
    const tgi_streamer *self = clock->streamer;
    const tg_var is_late =
        tg_and(tg_less(clock->received, clock->expected), tg_less(clock->received, self->length));
    *done = checked(tg_not(is_late), clock->received,
                    "more input followed; only the last chunk may be short");
    for (size_t i = 0; i < self->checks.count; i++) {
        const tgi_guard *check = &self->checks.items[i];
        tgi_name text;
        tgi_writer writer = tgi_writer_on(text.text, sizeof text.text);
        tgi_write(&writer, "%s needs ", check->origin);
        tgi_write_guard(&writer, check);
        const tg_var holds = (check->is_equality ? tg_equal : tg_less_equal)(
            tgi_stream_value(self, check->a), tgi_stream_value(self, check->b));
        *done = tg_and(*done, checked(tg_or(holds, is_late), self->length, text.text));
    }
    *done = tg_and(*done, tg_less_equal(tgi_stream_number(self, self->ready), self->run));
    for (size_t i = 0; i < self->awaited.count; i++) {
        const tgi_flow *flow = &self->awaited.items[i];
        *done = tg_and(*done, tg_less_equal(tgi_stream_value(self, flow->length),
                                            tgi_flow_position(self, flow, -flow->lead)));
    }
}

static void before_end(tg_trace *trace, void *context, tg_var *done) {
    (void)context;
    *done = tg_scalar(trace, TG_BOOL, 0);
}

/* An output is one chunk, as early as it can be. Gives the shape that describes it. */
static tg_shape add_output(tgi_streamer *self, const char *name, tgi_flow *y) {
    tg_shape layout = {TGI_LAYOUT_RANK};
    if (y->axis > y->place || tg_is_none(y->var))
        tg_trace_fail(self->trace, TG_ERROR_UNSUPPORTED, name,
                      "this output cannot be put together from chunks");
    if (!y->chunk) {
        tg_output(self->trace, name, y->var);
        return layout;
    }
    tgi_flow sent = *y;
    sent.delay = tgi_max(y->ready * y->chunk, y->chunk - y->lead);
    sent.lead = y->chunk - sent.delay;
    tg_output(self->trace, name, tgi_flow_window(self, y, tgi_span_of(&sent)));
    tgi_flow_await(self, &sent);
    layout.dims[TGI_LAYOUT_AXIS].value = y->axis;
    layout.dims[TGI_LAYOUT_CHUNK].value = y->chunk;
    layout.dims[TGI_LAYOUT_DELAY].value = sent.delay;
    layout.dims[TGI_LAYOUT_LENGTH] = tg_dim_max(y->length, (tg_dim){0});
    return layout;
}

static void add_outputs(tgi_streamer *self, tgi_flow **flows, tg_var received) {
    tg_trace *trace = self->trace;
    const tgi_program *program = self->graph->program;
    tg_shape *layouts = tgi_trace_alloc(trace, (size_t)program->output_count, sizeof *layouts);
    for (int i = 0; layouts && i < program->output_count; i++) {
        const tg_port *port = &program->outputs[i];
        layouts[i] = add_output(self, port->name, &flows[port->outlet.node][port->outlet.slot]);
    }
    /* As the shape of an empty tensor, a layout costs a run nothing and survives any pass or file.
     */
    for (int i = 0; layouts && i < program->output_count; i++)
        tg_output(
            trace,
            tgi_pool_format(&trace->pool, &trace->error, "%s.layout", program->outputs[i].name),
            tg_full(trace, TG_BOOL, layouts[i], 0));
    const tg_var chunk = tgi_stream_number(self, self->chunk);
    ending clock = {self, received, tg_mul(self->run, chunk)};
    tg_var done = tg_none();
    tg_cond(tg_less(self->length, tg_add(clock.expected, chunk)), after_end, before_end, &clock,
            &done, 1);
    tg_output(trace, "stream.runs", tg_assigned(self->run));
    tg_output(trace, "stream.length", self->length);
    tg_output(trace, TGI_STREAM_DONE_NAME, done);
}

static void check_chunk(tgi_streamer *self, int64_t chunk) {
    const tgi_program *program = self->graph->program;
    const char *symbol = tgi_dim_symbol_name(self->symbol);
    bool is_given = false;
    for (int i = 0; i < program->node_count; i++)
        is_given |= survey(self, &program->nodes[i], false) && i < program->input_count;
    for (int i = 0; i < program->guard_count; i++)
        tgi_stream_widen_chunk(self, tg_dim_sub(program->guards[i].a, program->guards[i].b));
    tg_error *err = &self->trace->error;
    const int64_t unit = self->chunk, below = tgi_max(chunk / unit, 1) * unit;
    if (!is_given)
        tg_fail(err, TG_ERROR_NOT_FOUND, "tg_stream: no input has a size \"%s\"", symbol);
    else if (program->assignment_count)
        tg_fail(err, TG_ERROR_UNSUPPORTED, "tg_stream: %s would be assigned for each chunk",
                program->assignments->name);
    else if (chunk % unit)
        tg_fail(err, TG_ERROR_SHAPE,
                "tg_stream: the strides need a chunk that is a multiple of %" PRId64
                ", such as %" PRId64 " or %" PRId64 ", not %" PRId64,
                unit, below, below + unit, chunk);
    self->chunk = chunk;
}

static void stream_graph(tgi_streamer *self) {
    tg_trace *trace = self->trace;
    const tgi_program *program = self->graph->program;
    tgi_flow **flows = tgi_trace_alloc(trace, (size_t)program->node_count, sizeof(tgi_flow *));
    const tg_var received = start_clock(self);
    for (int i = 0; tgi_trace_ok(trace) && i < program->node_count; i++)
        add_node(self, flows, i);
    if (!tgi_trace_ok(trace))
        return;
    for (int i = 0; i < program->guard_count; i++)
        add_guard(self, program->guards[i]);
    for (int i = 0; i < program->path_count; i++)
        tgi_trace_add_path(trace, program->paths[i].path,
                           flows[program->paths[i].node]->var.outlet.node);
    add_outputs(self, flows, received);
}

tg_graph *tg_stream(const tg_graph *graph, const char *symbol, int64_t chunk,
                    const tg_stream_options *options, tg_error *err) {
    TGI_ENTER(err, NULL);
    if (!TGI_REQUIRE(graph, err) || !TGI_REQUIRE(symbol, err))
        return NULL;
    const char *state = options && options->state ? options->state : "stream";
    if (chunk < 1 || chunk > LARGEST_CHUNK || !*state)
        tg_fail(err, TG_ERROR_ARGUMENT,
                "%s: it needs a chunk from 1 to %d, and a name for the state", __func__,
                LARGEST_CHUNK);
    tg_trace *trace = tgi_trace_new(tgi_graph_allocator(graph), graph->program->dims, err);
    if (!trace)
        return NULL;
    trace->merges_equal_nodes = true;
    tgi_streamer self = {trace, .state = state, .symbol = tg_symbol(trace, symbol), .chunk = 1};
    opening opener = {self};
    tg_graph *opened = tgi_rewrite(
        graph, &(tgi_rewriting){.intercept = open_node, .context = &opener}, &trace->error);
    self.graph = opened;
    if (opened) {
        check_chunk(&self, chunk);
        stream_graph(&self);
    }
    tgi_free(&trace->allocator, self.checks.items);
    tgi_free(&trace->allocator, self.awaited.items);
    tg_graph *streamed = tgi_finish_like(trace, opened, err);
    tg_graph_free(opened);
    return streamed;
}
