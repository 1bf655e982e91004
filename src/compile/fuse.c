#include "compile/fuse.h"

const tgi_kernel *tgi_graph_kernel(const tg_graph *graph, const tgi_target *target,
                                   const tg_node *node) {
    const tg_fact *facts[TGI_MAX_KERNEL_INPUTS];
    for (int i = 0; i < node->input_count && i < TGI_MAX_KERNEL_INPUTS; i++)
        facts[i] = tg_graph_fact(graph, node->inputs[i]);
    return tgi_choose_kernel(target, node, facts);
}

static int find_input(const tgi_group *group, tg_outlet outlet) {
    for (int i = 0; i < group->input_count; i++)
        if (tgi_outlet_equal(group->inputs[i], outlet))
            return i;
    return -1;
}

/* The group whose members are all that read the node, if it has the node's shape. */
static tgi_group *sole_reader(const tg_node *nodes, tgi_group *const *groups, int index) {
    const tg_node_output *output = &nodes[index].outputs[0];
    tgi_group *group = output->successor_count ? groups[output->successors[0].node] : NULL;
    for (int i = 0; group && i < output->successor_count; i++) {
        const int reader = output->successors[i].node;
        if (groups[reader] != group || nodes[reader].op == &tgi_op_project)
            return NULL;
    }
    return group && tgi_shape_equal(&output->fact.shape, &nodes[group->root].outputs[0].fact.shape)
               ? group
               : NULL;
}

static bool add_member(tgi_group *group, const tg_node *nodes, int index) {
    if (group->member_count == TGI_MAX_FORMULA_TERMS)
        return false;
    tgi_group grown = *group;
    const int replaced = find_input(&grown, (tg_outlet){index, 0});
    if (replaced >= 0)
        grown.inputs[replaced] = grown.inputs[--grown.input_count];
    for (int slot = 0; slot < nodes[index].input_count; slot++) {
        if (find_input(&grown, nodes[index].inputs[slot]) >= 0)
            continue;
        if (grown.input_count == TGI_MAX_FORMULA_INPUTS)
            return false;
        grown.inputs[grown.input_count++] = nodes[index].inputs[slot];
    }
    grown.members[grown.member_count++] = index;
    *group = grown;
    return true;
}

static bool add_product(tgi_group *group, const tg_node *nodes, int index,
                        const tgi_kernel *kernel) {
    if (group->product_count == TGI_MAX_PRODUCTS ||
        (group->product_count &&
         (kernel != group->project_kernel ||
          !tgi_outlet_equal(nodes[group->inputs[0].node].inputs[0], nodes[index].inputs[0]))))
        return false;
    const tg_outlet product = {index, 0};
    const int place = group->member_count ? find_input(group, product) : group->input_count++;
    group->inputs[place] = group->inputs[group->product_count];
    group->inputs[group->product_count++] = product;
    group->project_kernel = kernel;
    return true;
}

tgi_group **tgi_find_groups(const tg_graph *graph, const tgi_target *target, const bool *exported,
                            tgi_pool *pool, tg_error *err) {
    const tg_node *nodes = graph->program->nodes;
    tgi_group **groups =
        tgi_pool_alloc(pool, (size_t)graph->program->node_count, sizeof *groups, err);
    for (int i = graph->program->node_count - 1; groups && !target->reference && i >= 0; i--) {
        const tgi_kernel *kernel =
            nodes[i].op == &tgi_op_project ? tgi_graph_kernel(graph, target, &nodes[i]) : NULL;
        if (!kernel && tgi_elementwise_id_of(nodes[i].op) == TGI_ELEMENTWISE_COUNT)
            continue;
        tgi_group *group = exported[i] ? NULL : sole_reader(nodes, groups, i);
        while (!group ||
               !(kernel ? add_product(group, nodes, i, kernel) : add_member(group, nodes, i))) {
            group = tgi_pool_alloc(pool, 1, sizeof *group, err);
            if (!group)
                return NULL;
            group->root = i;
        }
        groups[i] = group;
    }
    return groups;
}

static uint8_t register_of(const tgi_group *group, tg_outlet outlet) {
    for (int i = 0; i < group->member_count; i++)
        if (group->members[i] == outlet.node)
            return (uint8_t)(group->input_count + group->member_count - 1 - i);
    return (uint8_t)find_input(group, outlet);
}

void tgi_group_formula(const tg_graph *graph, const tgi_group *group, tgi_formula *formula) {
    *formula = (tgi_formula){.input_count = group->input_count, .term_count = group->member_count};
    for (int i = 0; i < group->input_count; i++)
        formula->input_dtypes[i] = tg_graph_fact(graph, group->inputs[i])->dtype;
    for (int i = 0; i < group->member_count; i++) {
        const tg_node *node = &graph->program->nodes[group->members[group->member_count - 1 - i]];
        tgi_term *term = &formula->terms[i];
        *term = (tgi_term){.op = tgi_elementwise_id_of(node->op),
                           .dtype = node->outputs[0].fact.dtype,
                           .arity = (uint8_t)node->input_count};
        for (int slot = 0; slot < node->input_count; slot++)
            term->operands[slot] = register_of(group, node->inputs[slot]);
    }
}
