#include "transform/uses.h"

#include "transform/transform.h"

tgi_bodies tgi_bodies_of(const tg_node *node) {
    const tg_op *op = node->op;
    if (op == &tgi_op_checkpoint)
        return (tgi_bodies){.count = 1};
    if (op == &tgi_op_scan) {
        const int count =
            (int)(node->attrs[TGI_SCAN_CARRIES].integer + node->attrs[TGI_SCAN_SEQUENCES].integer);
        return (tgi_bodies){1, count, {count}};
    }
    if (op != &tgi_op_cond && op != &tgi_op_while)
        return (tgi_bodies){0};
    const int inputs = tg_graph_input_count(node->attrs[0].graph);
    return op == &tgi_op_cond ? (tgi_bodies){2, 0, {1, 1 + inputs}}
                              : (tgi_bodies){2, node->output_count, {node->output_count, inputs}};
}

int tgi_weight_slot(const tg_op *op) {
    if (op == &tgi_op_project || op == &tgi_op_project_transposed || op == &tgi_op_lookup)
        return 1;
    return op == &tgi_op_project_gathered ? 2 : op == &tgi_op_dequantize ? 0 : -1;
}

/* A graph, and for a body the way out of it. */
typedef struct level {
    const tg_graph *graph;
    const struct level *outer;
    const tg_outlet *captures;
    int argument_count;
} level;

static void report(const level *at, tg_outlet outlet, const tg_node *reader, int slot,
                   tgi_use_visitor *visitor, void *context) {
    for (; at->outer && outlet.node >= at->argument_count &&
           outlet.node < at->graph->program->input_count;
         at = at->outer)
        outlet = at->captures[outlet.node - at->argument_count];
    if (at->graph->program->nodes[outlet.node].op == &tgi_op_param)
        visitor(context, at->graph->bindings[outlet.node], reader, slot);
}

static void visit(const level *at, tgi_use_visitor *visitor, void *context) {
    const tgi_program *program = at->graph->program;
    for (const tg_node *node = program->nodes; node < program->nodes + program->node_count;
         node++) {
        const tgi_bodies bodies = tgi_bodies_of(node);
        for (int i = 0; i < (bodies.count ? bodies.first_capture[0] : node->input_count); i++)
            report(at, node->inputs[i], node, i, visitor, context);
        for (int i = 0; i < bodies.count; i++)
            visit(&(level){node->attrs[i].graph, at, node->inputs + bodies.first_capture[i],
                           bodies.argument_count},
                  visitor, context);
    }
    for (int i = 0; i < program->output_count; i++)
        report(at, program->outputs[i].outlet, NULL, 0, visitor, context);
    for (int i = 0; i < program->assignment_count; i++)
        report(at, program->assignments[i].value, NULL, 0, visitor, context);
}

void tgi_visit_uses(const tg_graph *graph, tgi_use_visitor *visitor, void *context) {
    visit(&(level){graph}, visitor, context);
}
