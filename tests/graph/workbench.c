#include "graph/workbench.h"

#include <stdlib.h>
#include <string.h>

tg_arena *arena;
tg_error err;
tg_trace *trace;
static uint64_t seed;

const char *const tiers[3] = {"portable", "avx2", "avx512"};

int workbench_setup(void **state) {
    (void)state;
    err = (tg_error){0};
    seed = 1;
    arena = tg_arena_new(NULL, &err);
    trace = tg_trace_new(&err);
    return (int)err.code;
}

int workbench_teardown(void **state) {
    (void)state;
    tg_trace_free(trace);
    tg_arena_free(arena);
    assert_ok(&err);
    return 0;
}

static void free_device(void *device) {
    tg_device_free(device);
}

tg_graph *keep_graph(tg_graph *graph) {
    assert_true(tg_arena_defer(arena, free_graph, graph, NULL));
    return graph;
}

tg_graph *finish(void) {
    tg_graph *graph = tg_trace_finish(trace, &err);
    trace = tg_trace_new(NULL);
    return keep_graph(graph);
}

tg_device *cpu(const char *tier, int threads) {
    tg_device *device =
        tg_device_new(&(tg_device_options){.threads = threads, .max_tier = tier}, &err);
    tg_arena_defer(arena, free_device, device, &err);
    assert_ok(&err);
    return device;
}

tg_runner *runner_with(const tg_graph *graph, tg_compile_options options) {
    tg_plan *plan = tg_compile(graph, &options, &err);
    tg_runner *runner = tg_runner_new(plan, &(tg_runner_options){.profile = true}, &err);
    tg_plan_free(plan);
    tg_arena_defer(arena, free_runner, runner, &err);
    assert_ok(&err);
    return runner;
}

tg_runner *runner_for(const tg_graph *graph) {
    return runner_with(graph, (tg_compile_options){0});
}

tg_view run_on(tg_runner *runner, tg_view input) {
    tg_set_input_at(runner, 0, input, &err);
    tg_run(runner, &err);
    const tg_view result = tg_get_output_at(runner, 0, &err);
    assert_ok(&err);
    return result;
}

tg_view output(const tg_runner *runner, const char *name) {
    const tg_view result = tg_get_output(runner, name, &err);
    assert_ok(&err);
    return result;
}

tg_view keep_view(tg_view view) {
    const tg_view copy = tg_tensor_view(tg_tensor_constant(arena, view, &err), &err);
    assert_ok(&err);
    return copy;
}

const char *steps_of(const tg_runner *runner) {
    static char text[4096];
    size_t count = 0;
    const tg_profile_entry *steps = tg_runner_profile(runner, &count);
    text[0] = 0;
    for (size_t i = 0; i < count; i++)
        snprintf(text + strlen(text), sizeof text - strlen(text), "%s%s", i ? " | " : "",
                 steps[i].ops);
    return text;
}

const char *printed(bool (*print)(const tg_graph *, FILE *, tg_error *), const tg_graph *graph) {
    FILE *file = fopen(scratch_path("printed"), "w+b");
    assert_non_null(file);
    print(graph, file, &err);
    const size_t size = (size_t)ftell(file);
    char *text = tg_arena_alloc(arena, size + 1, &err);
    assert_ok(&err);
    rewind(file);
    text[fread(text, 1, size, file)] = '\0';
    fclose(file);
    return text;
}

tg_view random_values(tg_view info) {
    return random_view(arena, &seed, info);
}

tg_tensor *random_tensor(tg_view info) {
    return tg_tensor_constant(arena, random_values(info), &err);
}

void put(tg_tree *tree, const char *path, tg_tensor *tensor) {
    tg_tree_set(tree, path, tg_parameter(arena, tensor, &err), &err);
    assert_ok(&err);
}

bool infer_like_input(const tg_inference *inference, tg_error *error) {
    (void)error;
    for (int i = 0; i < inference->output_count; i++)
        inference->outputs[i] = *inference->inputs[0];
    return true;
}
