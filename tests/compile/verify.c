#include "compile/verify.h"

#include "graph/trace.h"

static void verify_facts(tg_trace *scratch, const tg_graph *graph, const tg_node *node) {
    const tg_fact **inputs = tgi_trace_alloc(scratch, (size_t)node->input_count, sizeof *inputs);
    tg_fact *outputs = tgi_trace_alloc(scratch, (size_t)node->output_count, sizeof *outputs);
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = tg_graph_fact(graph, node->inputs[i]);
    const tg_inference inference = {node->op,          scratch, node->attrs,       inputs,
                                    node->input_count, outputs, node->output_count};
    const bool fits = !node->op->infer || node->op->infer(&inference, &scratch->error);
    assert_ok(&scratch->error);
    assert_true(fits);
    for (int i = 0; i < node->output_count; i++) {
        const tg_fact *fact = &node->outputs[i].fact;
        if (node->op->infer) {
            assert_int_equal(fact->dtype, outputs[i].dtype);
            assert_true(tgi_shape_equal(&fact->shape, &outputs[i].shape));
        }
        bool batched = false;
        for (int axis = 0; axis < fact->shape.rank; axis++)
            batched = batched || tgi_dim_is_batched(fact->shape.dims[axis]);
        assert_int_equal(fact->batched, batched);
        assert_int_equal(fact->constant != NULL, node->op == &tgi_op_constant);
    }
}

/* Returns how many the node has. */
static int verify_successors(const tg_graph *graph, int index) {
    const tg_node *node = tg_graph_node_at(graph, index);
    int count = 0;
    for (int slot = 0; slot < node->output_count; slot++) {
        tg_inlet last = {index, INT32_MAX};
        for (int i = 0; i < node->outputs[slot].successor_count; i++, count++) {
            const tg_inlet next = node->outputs[slot].successors[i];
            assert_true(next.node > last.node || (next.node == last.node && next.slot > last.slot));
            const tg_node *reader = tg_graph_node_at(graph, next.node);
            assert_in_range(next.slot, 0, reader->input_count - 1);
            assert_true(tgi_outlet_equal(reader->inputs[next.slot], (tg_outlet){index, slot}));
            last = next;
        }
    }
    return count;
}

static bool is_root(const tgi_program *program, int index) {
    bool found = index < program->input_count || tgi_node_is_effect(&program->nodes[index]);
    for (int i = 0; i < program->output_count; i++)
        found = found || program->outputs[i].outlet.node == index;
    for (int i = 0; i < program->assignment_count; i++)
        found = found || program->assignments[i].state == index ||
                program->assignments[i].value.node == index;
    return found;
}

void verify_graph(const tg_graph *graph) {
    const tgi_program *program = graph->program;
    tg_error error = {0};
    tg_trace *scratch = tgi_trace_new(tgi_graph_allocator(graph), program->dims, &error);
    assert_ok(&error);
    int unlisted_edges = 0;
    for (int index = 0; index < program->node_count; index++) {
        const tg_node *node = &program->nodes[index];
        assert_int_equal(node->op == &tgi_op_input, index < program->input_count);
        assert_true(node->op != &tgi_op_param || graph->bindings[index]);
        for (int i = 0; i < node->input_count; i++)
            assert_true(node->inputs[i].node < index && tg_graph_fact(graph, node->inputs[i]));
        verify_facts(scratch, graph, node);
        const int successors = verify_successors(graph, index);
        assert_true(successors || is_root(program, index));
        unlisted_edges += node->input_count - successors;
        for (int i = 0; i < node->op->attr_count; i++)
            if (node->op->attrs[i].type == TG_ATTR_GRAPH)
                verify_graph(node->attrs[i].graph);
    }
    assert_int_equal(unlisted_edges, 0);
    for (int i = 0; i < program->output_count; i++)
        assert_non_null(tg_graph_fact(graph, program->outputs[i].outlet));
    tg_trace_free(scratch);
}
