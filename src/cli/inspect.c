/* `inspect`, and what it shows of graphs and pipelines. */
#include "inspect.h"

#include "inputs.h"
#include "tally.h"

#include <inttypes.h>
#include <string.h>

static const char *const format_names[] = {[FILE_TREE] = "tree",
                                           [FILE_NPY] = "npy",
                                           [FILE_ONNX] = "onnx",
                                           [FILE_GRAPH] = "graph",
                                           [FILE_PIPELINE] = "pipeline"};

typedef struct port {
    const char *name;
    const tg_fact *fact;
    bool has_default;
} port;

typedef struct port_list {
    const char *label, *key; /* in text, and in JSON */
    port *items;
    int count;
} port_list;

typedef struct overview {
    port_list ports[3];
    tg_summary weights;
    size_t node_count;
    tally *ops;
    size_t op_count;
} overview;

/* Counts nodes, those of branches and loops too. The library limits how deep they nest. */
static size_t list_ops(const tg_graph *graph, tally *ops, size_t count) {
    for (int i = 0; i < tg_graph_node_count(graph); i++) {
        const tg_node *node = tg_graph_node_at(graph, i);
        if (ops)
            ops[count] = (tally){node->op->name, 1, 1};
        count++;
        for (int attr = 0; attr < node->op->attr_count; attr++)
            if (node->op->attrs[attr].type == TG_ATTR_GRAPH)
                count = list_ops(node->attrs[attr].graph, ops, count);
    }
    return count;
}

static port_list new_list(request *job, const char *label, const char *key, int room) {
    return (port_list){label, key,
                       tg_arena_alloc(job->arena, (size_t)room * sizeof(port), job->err)};
}

static overview survey(request *job, const tg_graph *graph) {
    port_list inputs = new_list(job, "input", "inputs", tg_graph_input_count(graph));
    port_list outputs = new_list(job, "output", "outputs", tg_graph_output_count(graph));
    port_list states = new_list(job, "state", "states", tg_graph_node_count(graph));
    const size_t node_count = list_ops(graph, NULL, 0);
    tally *ops = tg_arena_alloc(job->arena, node_count * sizeof *ops, job->err);
    if (job->err->code)
        return (overview){0};
    for (const tg_port *own; (own = tg_graph_input_at(graph, inputs.count));)
        inputs.items[inputs.count++] = (port){own->name, tg_graph_fact(graph, own->outlet),
                                              tg_graph_binding(graph, own->outlet.node) != NULL};
    for (const tg_port *own; (own = tg_graph_output_at(graph, outputs.count));)
        outputs.items[outputs.count++] = (port){own->name, tg_graph_fact(graph, own->outlet)};
    for (int i = 0; i < tg_graph_node_count(graph); i++) {
        const tg_node *node = tg_graph_node_at(graph, i);
        if (is_state(node))
            states.items[states.count++] = (port){node->name, &node->outputs->fact};
    }
    return (overview){{inputs, outputs, states},
                      summarize_weights(job, graph),
                      node_count,
                      ops,
                      merge_tallies(ops, list_ops(graph, ops, 0))};
}

static void print_stages(request *job, const model *opened) {
    for (int i = 0; i < opened->stages->stage_count; i++) {
        const tg_stage *stage = tg_pipeline_stage_at(opened->pipeline, i);
        const tg_stage_outputs *outputs = &opened->stages->stages[i];
        const char *inputs = "", *facts = "";
        for (const char *const *input = stage->inputs; input && *input; input++)
            inputs = list_with(job, inputs, *input);
        for (int slot = 0; slot < outputs->count; slot++)
            facts = list_with(job, facts, fact_text(job, &outputs->tensors[slot].fact));
        print_line(job, "stage     %s = %s(%s)%s%s", stage->name, stage->type, inputs,
                   *facts ? ": " : "", facts);
    }
}

static void print_overview(request *job, const model *opened, const overview *found) {
    if (opened->stages)
        print_stages(job, opened);
    for (const port_list *list = found->ports; list < found->ports + COUNT(found->ports); list++)
        for (const port *own = list->items; own < list->items + list->count; own++)
            print_line(job, "%-9s %s: %s%s", list->label, own->name, fact_text(job, own->fact),
                       own->has_default ? ", with a default" : "");
    const tg_metadata *entry = NULL;
    for (int i = 0; (entry = tg_graph_metadata_at(opened->graph, i)); i++)
        print_line(job, "metadata  %s: %.200s", entry->name,
                   entry->count == 1 ? entry->values[0] : text_of(job, "%d values", entry->count));
    print_line(job, "weights   %s", summary_text(job, found->weights));
    print_line(job, "nodes     %zu", found->node_count);
    for (size_t i = 0; i < found->op_count; i++)
        print_line(job, "%9" PRId64 " %s", found->ops[i].count, found->ops[i].name);
    if (job->nodes)
        tg_graph_print(opened->graph, stdout, job->err);
}

static json_t *fact_json(request *job, const tg_fact *fact) {
    json_t *shape = json_array();
    for (const tg_dim *dim = fact->shape.dims; dim < fact->shape.dims + fact->shape.rank; dim++)
        append_json(job, shape,
                    tg_dim_is_known(*dim) ? json_integer(dim->value)
                                          : text_json(dim_text(job, *dim)));
    return json_pack("{ss so}", "dtype", tg_dtype_name(fact->dtype), "shape", shape);
}

static json_t *ports_json(request *job, const port_list *list) {
    json_t *ports = json_array();
    for (const port *own = list->items; own < list->items + list->count; own++) {
        json_t *entry = fact_json(job, own->fact);
        set_json(job, entry, "name", text_json(own->name));
        if (own->has_default)
            set_json(job, entry, "default", json_true());
        append_json(job, ports, entry);
    }
    return ports;
}

static json_t *stages_json(request *job, const model *opened) {
    json_t *stages = json_array();
    for (int i = 0; i < opened->stages->stage_count; i++) {
        const tg_stage *stage = tg_pipeline_stage_at(opened->pipeline, i);
        json_t *inputs = json_array(), *outputs = json_array();
        for (const char *const *input = stage->inputs; input && *input; input++)
            append_json(job, inputs, text_json(*input));
        for (int slot = 0; slot < opened->stages->stages[i].count; slot++)
            append_json(job, outputs,
                        fact_json(job, &opened->stages->stages[i].tensors[slot].fact));
        append_json(job, stages,
                    json_pack("{so so so so}", "name", text_json(stage->name), "type",
                              text_json(stage->type), "inputs", inputs, "outputs", outputs));
    }
    return stages;
}

static void print_overview_json(request *job, const model *opened, const overview *found) {
    json_t *report = json_pack("{ss}", "format", format_names[opened->kind]);
    if (opened->stages)
        set_json(job, report, "stages", stages_json(job, opened));
    for (const port_list *list = found->ports; list < found->ports + COUNT(found->ports); list++)
        set_json(job, report, list->key, ports_json(job, list));
    set_json(job, report, "weights", summary_json(found->weights));
    json_t *ops = json_object();
    for (size_t i = 0; i < found->op_count; i++)
        set_json(job, ops, found->ops[i].name, json_integer(found->ops[i].count));
    set_json(job, report, "ops", ops);
    print_json_up_to(job, report, "graph");
    if (tg_graph_print_json(opened->graph, stdout, job->err))
        puts("}");
}

void inspect_command(request *job) {
    const model opened = open_and_fix(job);
    if (job->err->code)
        return;
    if (opened.tree) {
        inspect_tree(job, opened.tree, format_names[opened.kind]);
    } else if (job->dot) {
        tg_graph_print_dot(opened.graph, stdout, job->err);
    } else {
        const overview found = survey(job, opened.graph);
        if (!job->err->code)
            (job->json ? print_overview_json : print_overview)(job, &opened, &found);
    }
}
