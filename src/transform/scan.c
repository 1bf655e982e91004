/* A loop along sequences. */
#include "transform/transform.h"

typedef struct layout {
    const tg_graph *step;
    int carries, sequences;
    int arguments; /* both of those; the captures follow */
    int results;   /* of the step, carries included; the carries' histories follow */
} layout;

static layout layout_of(const tg_attr *attrs) {
    const int carries = (int)attrs[TGI_SCAN_CARRIES].integer;
    const int sequences = (int)attrs[TGI_SCAN_SEQUENCES].integer;
    const tg_graph *step = attrs[TGI_SCAN_STEP].graph;
    return (layout){step, carries, sequences, carries + sequences, tg_graph_output_count(step)};
}

static bool check_sequences(const tg_inference *inference, layout scan, tg_dim *length,
                            tg_error *err) {
    for (int i = scan.carries; i < scan.arguments; i++) {
        tg_fact element = *inference->inputs[i];
        if (!element.shape.rank)
            return tgi_refuse(err, "a sequence is a scalar");
        if (i == scan.carries)
            *length = element.shape.dims[0];
        if (!tgi_unify(inference->trace, length, element.shape.dims[0]))
            return tgi_refuse(err, "the sequences differ in length");
        tgi_shape_remove(&element.shape, 0);
        if (!tgi_body_takes(inference->trace, scan.step, i, &(const tg_fact *){&element}, 1))
            return tgi_refuse(err, "the step does not fit the node");
    }
    return true;
}

static bool infer_scan(const tg_inference *inference, tg_error *err) {
    const int64_t carries = inference->attrs[TGI_SCAN_CARRIES].integer;
    const int64_t sequences = inference->attrs[TGI_SCAN_SEQUENCES].integer;
    if (carries < 0 || sequences < 1 || sequences > inference->input_count - carries)
        return tg_fail(err, TG_ERROR_ARGUMENT, "it needs its carries and at least one sequence");
    const layout scan = layout_of(inference->attrs);
    const tg_fact *const *inputs = inference->inputs;
    if (tg_graph_input_count(scan.step) != inference->input_count || scan.results < carries ||
        inference->output_count != scan.results + carries ||
        !tgi_body_takes(inference->trace, scan.step, 0, inputs, scan.carries) ||
        !tgi_body_takes(inference->trace, scan.step, scan.arguments, inputs + scan.arguments,
                        inference->input_count - scan.arguments))
        return tgi_refuse(err, "the step does not fit the node");
    tg_dim length = tg_dim_of(0);
    if (!check_sequences(inference, scan, &length, err) ||
        !tgi_infer_carries(inference, scan.step, scan.carries, err))
        return false;
    for (int i = scan.carries; i < inference->output_count; i++) {
        tg_fact *stack = &inference->outputs[i];
        *stack = i < scan.results ? *tgi_result_fact(scan.step, i) : *inputs[i - scan.results];
        if (stack->shape.rank == TG_MAX_RANK)
            return tg_fail(err, TG_ERROR_LIMIT, "a stack's rank is above %d", TG_MAX_RANK);
        tgi_shape_insert(&stack->shape, 0, length);
    }
    return true;
}

static tg_var in_direction(tg_var sequence, bool reverse) {
    return reverse ? tg_flip(sequence, 0) : sequence;
}

/* Gives all the node's outputs, histories too; NULL after an error. */
static tg_var *add_scan(tg_trace *trace, tgi_application step, int carries, bool reverse) {
    int count = step.input_count;
    tg_fact *facts = tgi_facts_of(trace, "scan", step.inputs, count);
    for (int i = carries; facts && i < count; i++) {
        if (!facts[i].shape.rank)
            tg_trace_fail(trace, TG_ERROR_SHAPE, "scan", "input %d is a scalar, and no sequence",
                          i + 1);
        else
            tgi_shape_remove(&facts[i].shape, 0);
    }
    const tgi_body body = tgi_trace_body(trace, "scan", step.function, step.context,
                                         (tgi_signature){facts, count, step.output_count});
    tg_var *inputs = tgi_with_captures(trace, step.inputs, &count, &body, 1);
    tg_var *outputs = tgi_new_vars(trace, step.output_count + carries);
    if (!outputs)
        return NULL;
    for (int i = carries; i < step.input_count; i++)
        inputs[i] = in_direction(inputs[i], reverse);
    const tg_attr attrs[] = {[TGI_SCAN_STEP] = {.graph = body.graph},
                             [TGI_SCAN_CARRIES] = {.integer = carries},
                             [TGI_SCAN_SEQUENCES] = {.integer = step.input_count - carries}};
    tg_apply(trace, &tgi_op_scan, attrs, inputs, count, outputs, step.output_count + carries);
    for (int i = carries; i < step.output_count + carries; i++)
        outputs[i] = in_direction(outputs[i], reverse);
    return tgi_trace_ok(trace) ? outputs : NULL;
}

/*
 * The gradient is a scan in reverse, which computes each step again from its history. It carries
 * the cotangents of the carries and the sums for the captures. Its sequences are the histories, the
 * old sequences and the cotangents of the stacks.
 */
typedef struct reversal {
    const tg_backward *backward;
    layout scan;
    const bool *varies; /* by node of the step, whose inputs come first */
    bool *wanted;       /* by input: the reverse scan gives its gradient */
} reversal;

/* Marks the node `to` if `from` holds floats and is marked. True if the mark is new. */
static bool pass_mark(const tg_graph *step, bool *marks, tg_outlet from, int to) {
    if (marks[to] || !marks[from.node] || !tg_dtype_is_float(tg_graph_fact(step, from)->dtype))
        return false;
    return marks[to] = true;
}

/* The step's nodes that depend on a wanted input, after any number of turns. */
static const bool *find_varying(tg_trace *trace, const tg_backward *backward, layout scan) {
    const tgi_program *program = scan.step->program;
    bool *varies = tgi_trace_alloc(trace, (size_t)program->node_count, sizeof *varies);
    if (!varies)
        return NULL;
    memcpy(varies, backward->wanted, (size_t)backward->input_count * sizeof *varies);
    for (bool has_spread = true; has_spread;) {
        for (int node = 0; node < program->node_count; node++)
            for (int i = 0; i < tgi_sloped_inputs(&program->nodes[node]); i++)
                pass_mark(scan.step, varies, program->nodes[node].inputs[i], node);
        has_spread = false;
        for (int i = 0; i < scan.carries; i++)
            has_spread |= pass_mark(scan.step, varies, program->outputs[i].outlet, i);
    }
    return varies;
}

static bool is_sequence(layout scan, int input) {
    return input >= scan.carries && input < scan.arguments;
}

/* It leaves its gradients in the node's, where they show which inputs have any. */
static void step_backward(tg_trace *trace, void *context, const tg_var *arguments,
                          tg_var *results) {
    const reversal *self = context;
    const layout scan = self->scan;
    const int count = self->backward->input_count;
    tg_var *inputs = tgi_new_vars(trace, 2 * count + self->backward->output_count);
    if (!inputs)
        return;
    tg_var *carried = inputs + count;
    tg_var *cotangents = carried + count;
    tg_var *gradients = self->backward->gradients;
    for (int i = 0; i < count; i++)
        if (self->wanted[i] && !is_sequence(scan, i))
            carried[i] = *arguments++;
    for (int i = 0; i < count; i++)
        inputs[i] = i < scan.arguments ? *arguments++ : self->backward->inputs[i];
    for (int i = 0; i < self->backward->output_count; i++)
        if (i < scan.carries || !tg_is_none(self->backward->cotangents[i]))
            cotangents[i] = i < scan.carries ? carried[i] : *arguments++;
    tgi_pull_back_through(trace, tgi_graph_on(scan.step, inputs), self->varies, cotangents,
                          gradients);
    for (int i = 0; i < count; i++)
        if (self->wanted[i] && !is_sequence(scan, i))
            *results++ = tgi_or_zeros(
                tgi_add_gradients(gradients[i],
                                  i < scan.carries ? cotangents[scan.results + i] : carried[i]),
                inputs[i]);
    for (int i = scan.carries; i < scan.arguments; i++)
        if (self->wanted[i])
            *results++ = tgi_or_zeros(gradients[i], inputs[i]);
}

/* Gives what it carries, and then its stacks; NULL after an error. */
static const tg_var *add_reverse_scan(tg_trace *trace, reversal *self) {
    const tg_backward *backward = self->backward;
    const layout scan = self->scan;
    tg_var *inputs = tgi_new_vars(trace, 2 * backward->input_count + backward->output_count);
    if (!inputs)
        return NULL;
    tgi_application step = {step_backward, self, inputs};
    for (int i = 0; i < backward->input_count; i++) {
        step.output_count += self->wanted[i];
        if (self->wanted[i] && i < scan.carries)
            inputs[step.input_count++] = tgi_or_zeros(backward->cotangents[i], backward->inputs[i]);
        /* Many small terms would be lost in a 16-bit sum. */
        if (self->wanted[i] && i >= scan.arguments)
            inputs[step.input_count++] = tg_full(trace, tgi_wide(tg_var_dtype(backward->inputs[i])),
                                                 tg_var_shape(backward->inputs[i]), 0);
    }
    const int carries = step.input_count;
    for (int i = 0; i < scan.arguments; i++)
        inputs[step.input_count++] =
            i < scan.carries ? backward->outputs[scan.results + i] : backward->inputs[i];
    for (int i = scan.carries; i < backward->output_count; i++)
        if (!tg_is_none(backward->cotangents[i]))
            inputs[step.input_count++] = backward->cotangents[i];
    return add_scan(trace, step, carries, true);
}

/* A carry that a step gives a gradient must pass it on to earlier steps. True if one is new. */
static bool want_more_carries(const reversal *self) {
    bool has_more = false;
    for (int i = 0; i < self->scan.carries; i++)
        if (!self->wanted[i] && !tg_is_none(self->backward->gradients[i]))
            has_more = self->wanted[i] = true;
    return has_more;
}

static bool scan_gradient(const tg_backward *backward) {
    tg_trace *trace = backward->inputs[0].trace;
    const layout scan = layout_of(backward->attrs);
    const int count = backward->input_count;
    reversal self = {backward, scan, find_varying(trace, backward, scan)};
    self.wanted = tgi_trace_alloc(trace, (size_t)count, sizeof(bool));
    if (!self.varies || !self.wanted)
        return true;
    for (int i = 0; i < count; i++)
        self.wanted[i] =
            self.varies[i] && (i >= scan.carries || !tg_is_none(backward->cotangents[i]) ||
                               !tg_is_none(backward->cotangents[scan.results + i]));
    const tg_var *carried = NULL;
    do
        carried = add_reverse_scan(trace, &self);
    while (carried && want_more_carries(&self));
    const tg_var *stacks = carried;
    for (int i = 0; carried && i < count; i++)
        stacks += self.wanted[i] && !is_sequence(scan, i);
    for (int i = 0; carried && i < count; i++) {
        if (!self.wanted[i])
            continue;
        const tg_var found = is_sequence(scan, i) ? *stacks++ : *carried++;
        if (i < scan.carries || !tg_is_none(backward->gradients[i]))
            backward->gradients[i] = found;
    }
    return true;
}

static void step_mapped(tg_trace *trace, void *context, const tg_var *arguments, tg_var *results) {
    const tg_batching *batching = context;
    const layout scan = layout_of(batching->attrs);
    tg_var *inputs = tgi_new_vars(trace, batching->input_count);
    bool *mapped = tgi_trace_alloc(trace, (size_t)batching->input_count, sizeof *mapped);
    if (!mapped)
        return;
    for (int i = 0; i < batching->input_count; i++) {
        inputs[i] = i < scan.arguments ? arguments[i] : batching->inputs[i];
        mapped[i] = i < scan.carries || batching->mapped[i];
    }
    tgi_map_graph(trace, scan.step, inputs, mapped, batching->size, results);
}

static bool batch_scan(const tg_batching *batching) {
    tg_trace *trace = batching->inputs[0].trace;
    const layout scan = layout_of(batching->attrs);
    tg_var *inputs = tgi_new_vars(trace, scan.arguments);
    for (int i = 0; inputs && i < scan.arguments; i++) {
        const tg_var input = batching->inputs[i];
        inputs[i] = i < scan.carries      ? tgi_stacked(input, batching->mapped[i], batching->size)
                    : batching->mapped[i] ? tg_swap_axes(input, 0, 1)
                                          : input;
    }
    const tgi_application step = {step_mapped, (void *)batching, inputs, scan.arguments,
                                  scan.results};
    const tg_var *outputs = add_scan(trace, step, scan.carries, false);
    for (int i = 0; outputs && i < batching->output_count; i++)
        batching->outputs[i] = i < scan.carries ? outputs[i] : tg_swap_axes(outputs[i], 0, 1);
    return true;
}

static const tg_attr_spec scan_attrs[] = {
    [TGI_SCAN_STEP] = {"step", TG_ATTR_GRAPH},
    [TGI_SCAN_CARRIES] = {"carries", TG_ATTR_INT},
    [TGI_SCAN_SEQUENCES] = {"sequences", TG_ATTR_INT},
};

const tg_op tgi_op_scan = {.name = "scan",
                           TGI_ATTRS(scan_attrs),
                           TGI_INPUTS(1, -1),
                           .flags = TGI_OP_CONTROL,
                           .infer = infer_scan,
                           .gradient = scan_gradient,
                           .batch = batch_scan};

void tg_scan(tg_function *step, void *context, const tg_var *inputs, int input_count,
             tg_var *outputs, int output_count, const tg_scan_options *options) {
    const int carries = options ? options->carries : 0;
    tg_trace *trace = tgi_any_trace(inputs, input_count);
    tgi_check_call(trace, "scan", inputs, input_count, outputs, output_count);
    const bool fits = carries >= 0 && carries < input_count && carries <= output_count;
    if (!fits)
        tg_trace_fail(trace, TG_ERROR_ARGUMENT, "scan",
                      "%d carries need as many outputs, and as many inputs and a sequence",
                      carries);
    const tgi_application application = {step, context, inputs, input_count, output_count};
    const tg_var *all =
        fits ? add_scan(trace, application, carries, options && options->reverse) : NULL;
    for (int i = 0; all && i < output_count; i++)
        outputs[i] = all[i];
    tgi_fail_outputs(trace, outputs, output_count);
}
