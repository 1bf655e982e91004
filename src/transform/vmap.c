/* Mapping a function over examples: its graph is traced again, each node by its batch rule. */
#include "transform/transform.h"

typedef struct mapping {
    const tg_graph *graph;
    bool *mapped; /* by node */
    tg_dim size;
} mapping;

static tg_fact *example_facts(tg_trace *trace, const tg_var *inputs, const bool *mapped,
                              int count) {
    tg_fact *facts = tgi_facts_of(trace, "vmap", inputs, count);
    for (int i = 0; facts && i < count; i++)
        if (mapped[i])
            tgi_shape_remove(&facts[i].shape, 0);
    return facts;
}

static void map_function(tg_trace *trace, tgi_application application, const bool *mapped,
                         tg_dim size, tg_var *outputs) {
    int count = application.input_count;
    const tgi_signature signature = {example_facts(trace, application.inputs, mapped, count), count,
                                     application.output_count};
    const tgi_body body =
        tgi_trace_body(trace, "vmap", application.function, application.context, signature);
    const tg_var *inputs = tgi_with_captures(trace, application.inputs, &count, &body, 1);
    bool *all_mapped = tgi_trace_alloc(trace, (size_t)count, sizeof *all_mapped);
    if (!all_mapped)
        return;
    memcpy(all_mapped, mapped, (size_t)application.input_count * sizeof *mapped);
    /* A decomposition that leads back to its own op must meet the limit on nesting. */
    trace->body_depth++;
    tgi_map_graph(trace, body.graph, inputs, all_mapped, size, outputs);
    trace->body_depth--;
}

static void apply_to_example(tg_trace *trace, void *context, const tg_var *examples,
                             tg_var *outputs) {
    const tg_batching *batching = context;
    tg_var *inputs = tgi_new_vars(trace, batching->input_count);
    for (int i = 0; inputs && i < batching->input_count; i++)
        inputs[i] = batching->mapped[i] ? *examples++ : batching->inputs[i];
    tg_apply(trace, batching->op, batching->attrs, inputs, batching->input_count, outputs,
             batching->output_count);
}

static void map_by_loop(tg_trace *trace, const tg_batching *batching) {
    tg_var *sequences = tgi_new_vars(trace, batching->input_count);
    int count = 0;
    for (int i = 0; sequences && i < batching->input_count; i++)
        if (batching->mapped[i])
            sequences[count++] = batching->inputs[i];
    tg_scan(apply_to_example, (void *)batching, sequences, count, batching->outputs,
            batching->output_count, NULL);
}

static void apply_rule(tg_trace *trace, const tg_node *node, const tg_batching *batching) {
    if (node->op->batch && node->op->batch(batching))
        return;
    if (!node->op->decompose) {
        map_by_loop(trace, batching);
        return;
    }
    const tgi_application decomposition = {tgi_run_decomposition, (void *)node, batching->inputs,
                                           node->input_count, node->output_count};
    map_function(trace, decomposition, batching->mapped, batching->size, batching->outputs);
}

static bool map_node(void *context, tg_trace *trace, int index, const tg_var *inputs,
                     tg_var *outputs) {
    const mapping *self = context;
    const tg_node *node = tg_graph_node_at(self->graph, index);
    bool *mapped = tgi_trace_alloc(trace, (size_t)node->input_count, sizeof *mapped);
    if (!mapped)
        return true;
    for (int i = 0; i < node->input_count; i++) {
        mapped[i] = self->mapped[node->inputs[i].node];
        self->mapped[index] = self->mapped[index] || mapped[i];
    }
    if (!self->mapped[index])
        return false;
    for (int i = 0; i < node->output_count; i++)
        if (node->outputs[i].fact.shape.rank == TG_MAX_RANK)
            tg_trace_fail(trace, TG_ERROR_LIMIT, node->op->name,
                          "vmap would raise its rank above %d", TG_MAX_RANK);
    if (tgi_trace_ok(trace))
        apply_rule(trace, node,
                   &(tg_batching){node->op, node->attrs, inputs, node->input_count, mapped,
                                  self->size, outputs, node->output_count});
    for (int i = 0; tgi_trace_ok(trace) && i < node->output_count; i++) {
        tg_fact stacked = node->outputs[i].fact;
        tgi_shape_insert(&stacked.shape, 0, self->size);
        tgi_check_replacement(trace, node, &stacked, outputs[i]);
    }
    return true;
}

void tgi_map_graph(tg_trace *trace, const tg_graph *graph, const tg_var *inputs, const bool *mapped,
                   tg_dim size, tg_var *outputs) {
    const tgi_program *program = graph->program;
    mapping self = {graph, tgi_trace_alloc(trace, (size_t)program->node_count, sizeof(bool)), size};
    if (!self.mapped)
        return;
    /* Inputs are the first nodes. */
    memcpy(self.mapped, mapped, (size_t)program->input_count * sizeof *mapped);
    tgi_replay(trace, graph, inputs, outputs, map_node, &self);
    for (int i = 0; i < program->output_count; i++)
        outputs[i] = tgi_stacked(outputs[i], self.mapped[program->outputs[i].outlet.node], size);
}

/* Moves each mapped axis to the front, and gives their one size. */
static tg_dim lead_with_examples(tg_trace *trace, const int *axes, tg_var *inputs, bool *mapped,
                                 int count) {
    tg_dim size = tg_dim_of(0);
    tg_var first = tg_none();
    for (int i = 0; i < count; i++) {
        int axis = axes ? axes[i] : 0;
        mapped[i] = axis != TG_UNMAPPED;
        if (!mapped[i] || !tgi_operand_axis("vmap", inputs[i], &axis))
            continue;
        if (tg_is_none(first)) {
            first = inputs[i];
            size = tg_var_dim(first, axis);
        }
        if (!tgi_unify(trace, &size, tg_var_dim(inputs[i], axis)))
            tgi_fail_pair("vmap", "the mapped axes differ in size", first, inputs[i]);
        inputs[i] = tgi_move_axis(inputs[i], axis, 0);
    }
    if (tg_is_none(first))
        tg_trace_fail(trace, TG_ERROR_ARGUMENT, "vmap", "no input is mapped");
    return size;
}

void tg_vmap(tg_function *function, void *context, const tg_var *inputs, int input_count,
             tg_var *outputs, int output_count, const tg_vmap_options *options) {
    const tg_vmap_options defaults = {0};
    options = options ? options : &defaults;
    tg_trace *trace = tgi_any_trace(inputs, input_count);
    tgi_check_call(trace, "vmap", inputs, input_count, outputs, output_count);
    tg_var *leading = tgi_with_captures(trace, inputs, &input_count, NULL, 0);
    bool *mapped = tgi_trace_alloc(trace, (size_t)input_count, sizeof *mapped);
    if (mapped) {
        const tg_dim size =
            lead_with_examples(trace, options->input_axes, leading, mapped, input_count);
        map_function(trace,
                     (tgi_application){function, context, leading, input_count, output_count},
                     mapped, size, outputs);
    }
    for (int i = 0; tgi_trace_ok(trace) && options->output_axes && i < output_count; i++) {
        int axis = options->output_axes[i];
        if (tgi_operand_axis("vmap", outputs[i], &axis))
            outputs[i] = tgi_move_axis(outputs[i], 0, axis);
    }
    tgi_fail_outputs(trace, outputs, output_count);
}

tg_var tg_vmap_var(tg_function *function, void *context, const tg_var *inputs, int count,
                   const tg_vmap_options *options) {
    tg_var output = tg_none();
    tg_vmap(function, context, inputs, count, &output, 1, options);
    return output;
}
