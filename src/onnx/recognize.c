#include "onnx/recognize.h"

#include "onnx/patterns/match.h"

/* A pattern is tried at the last of its nodes. The others are dropped, once nothing reads them. */
static const struct {
    const char *last_op;
    tgi_onnx_pattern *fuse;
} patterns[] = {
    {"mul", tgi_fuse_activation},   {"div", tgi_fuse_activation},   {"mul", tgi_fuse_norm},
    {"div", tgi_fuse_norm},         {"add", tgi_fuse_shifted_norm}, {"add", tgi_fuse_rope},
    {"matmul", tgi_fuse_attention},
};

static tg_graph *recognize_body(const tg_graph *body, const tgi_target *target, tg_error *err) {
    (void)target;
    return tgi_onnx_recognize(body, err);
}

static bool rewrite_node(void *context, tg_trace *trace, int index, const tg_var *inputs,
                         tg_var *outputs) {
    tgi_matcher *in = context;
    const tg_node *node = &in->graph->program->nodes[index];
    in->trace = trace;
    for (int i = 0; i < node->input_count; i++)
        in->first_outlets[node->inputs[i].node] =
            (tg_outlet){inputs[i].outlet.node, inputs[i].outlet.slot - node->inputs[i].slot};
    for (size_t i = 0; i < TGI_COUNT(patterns); i++) {
        if (strcmp(patterns[i].last_op, node->op->name) != 0)
            continue;
        outputs[0] = patterns[i].fuse(in, (tg_outlet){index, 0});
        if (!tg_is_none(outputs[0]))
            return true;
    }
    return tgi_apply_with_bodies(trace, node, inputs, outputs, recognize_body, NULL);
}

tg_graph *tgi_onnx_recognize(const tg_graph *graph, tg_error *err) {
    if (!graph)
        return NULL;
    const tg_allocator *allocator = tgi_graph_allocator(graph);
    bool *exported = tgi_find_exported(graph, err);
    tgi_matcher in = {.graph = graph, .exported = exported};
    in.first_outlets =
        tgi_alloc(allocator, (size_t)graph->program->node_count, sizeof(tg_outlet), err);
    /* Merging lets all layers share what is derived from one mask. */
    const tgi_rewriting rewriting = {
        .rule = rewrite_node, .context = &in, .merges_equal_nodes = true};
    tg_graph *result = in.first_outlets ? tgi_rewrite(graph, &rewriting, err) : NULL;
    tgi_free(allocator, in.first_outlets);
    tgi_free(allocator, exported);
    return result;
}
