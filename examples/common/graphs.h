/* Short forms for what several programs do with graphs. */
#ifndef EXAMPLES_GRAPHS_H
#define EXAMPLES_GRAPHS_H

#include <tgraph/tgraph.h>

/* The graph of a pipeline with these stages and resources. */
static inline tg_graph *wire_stages(const tg_stage *stages, size_t count,
                                    const tg_resource *resources, tg_error *err) {
    tg_pipeline *pipeline = tg_pipeline_new(&(tg_pipeline_options){.resources = resources}, err);
    for (size_t i = 0; i < count; i++)
        tg_pipeline_add_stage(pipeline, &stages[i], err);
    tg_graph *graph = tg_pipeline_graph(pipeline, err);
    tg_pipeline_free(pipeline);
    return graph;
}

/* The width of a graph's first output, [batch, width]; 0 if there is no graph. */
static inline int64_t output_width(const tg_graph *graph) {
    return graph ? tg_graph_fact(graph, tg_graph_output_at(graph, 0)->outlet)->shape.dims[1].value
                 : 0;
}

#endif
