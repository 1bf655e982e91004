/* What the tests of pipelines share. The arena frees all that these make. */
#ifndef TESTS_PIPELINE_HARNESS_H
#define TESTS_PIPELINE_HARNESS_H

#include "support/shorthand.h"

#include <string.h>

static inline void free_pipeline(void *pipeline) {
    tg_pipeline_free(pipeline);
}

static inline tg_graph *kept_graph(tg_arena *arena, tg_graph *graph, tg_error *err) {
    tg_arena_defer(arena, free_graph, graph, err);
    assert_ok(err);
    return graph;
}

static inline tg_pipeline *kept_pipeline(tg_arena *arena, tg_pipeline *pipeline, tg_error *err) {
    tg_arena_defer(arena, free_pipeline, pipeline, err);
    assert_ok(err);
    return pipeline;
}

/* Runs on the first input, and gives the first output. */
static inline tg_view run_on(tg_runner *runner, tg_view input) {
    tg_error err = {0};
    tg_set_input_at(runner, 0, input, &err);
    tg_run(runner, &err);
    assert_ok(&err);
    return tg_get_output_at(runner, 0, &err);
}

/* Writes `text` with each ' as ", and gives the file's path. */
static inline const char *json_file(const char *name, const char *text) {
    char json[4096];
    const size_t size = strlen(text);
    assert_true(size < sizeof json);
    for (size_t i = 0; i < size; i++)
        json[i] = (char)(text[i] == '\'' ? '"' : text[i]);
    const char *path = scratch_path(name);
    write_file(path, json, size);
    return path;
}

static inline tg_pipeline *pipeline_of(tg_arena *arena, const char *text,
                                       const tg_resource *resources) {
    tg_error err = {0};
    const tg_pipeline_options options = {.resources = resources};
    return kept_pipeline(arena, tg_pipeline_load(json_file("pipeline.json", text), &options, &err),
                         &err);
}

static inline tg_graph *graph_of(tg_arena *arena, const tg_pipeline *pipeline) {
    tg_error err = {0};
    return kept_graph(arena, tg_pipeline_graph(pipeline, &err), &err);
}

static inline bool never_called(void *context, const tg_view *inputs, int input_count,
                                const tg_view *outputs, int output_count, tg_error *err) {
    (void)context, (void)inputs, (void)input_count, (void)outputs, (void)output_count;
    return tg_fail(err, TG_ERROR_ARGUMENT, "it was called");
}

/* `x [batch, 2]` gives `gain` times (x0, x1, x0 + x1). It has a weight that it does not read. */
static inline tg_graph *small_model(tg_arena *arena, float gain, tg_tree **tree) {
    tg_error err = {0};
    const float values[] = {gain, 0, 0, gain, gain, gain};
    tg_tree *model = tg_record(arena, &err);
    for (int i = 0; i < 2; i++)
        tg_tree_set(model, i ? "unread" : "fc.weight",
                    tg_parameter(arena,
                                 tg_tensor_constant(arena, TG_VIEW(values, TG_F32, 3, 2), &err),
                                 &err),
                    &err);
    tg_trace *t = tg_trace_new(&err);
    tg_use(t, "model", model);
    tg_output(t, "y", tg_linear(tg_input(t, "x", TG_F32, TG_SHAPE(tg_batch(t), 2)), model, "fc"));
    if (tree)
        *tree = model;
    return kept_graph(arena, tg_trace_finish(t, &err), &err);
}

#endif
