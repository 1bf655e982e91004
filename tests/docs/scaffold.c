#include "scaffold.h"

#include "onnx/builder.h"

#include <sys/stat.h>
#include <unistd.h>

int enter_sample_folder(void **state) {
    (void)state;
    return chdir(scratch_path(""));
}

static int real_stdout;

void start_capture(void) {
    FILE *file = fopen(scratch_path("captured"), "wb");
    assert_non_null(file);
    fflush(stdout);
    real_stdout = dup(fileno(stdout));
    assert_true(dup2(fileno(file), fileno(stdout)) >= 0);
    fclose(file);
}

const char *end_capture(void) {
    static char text[4096];
    fflush(stdout);
    assert_true(dup2(real_stdout, fileno(stdout)) >= 0);
    close(real_stdout);
    FILE *file = fopen(scratch_path("captured"), "r");
    assert_non_null(file);
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    fclose(file);
    return text;
}

tg_tree *make_layers(tg_arena *arena, const char *const *paths, int64_t inputs, int64_t outputs) {
    tg_error err = {0};
    uint64_t seed = 1;
    tg_tree *model = tg_record(arena, &err);
    for (; *paths; paths++)
        tg_tree_set(model, *paths, tg_linear_init(arena, &seed, inputs, outputs, NULL, &err), &err);
    assert_ok(&err);
    return model;
}

tg_tree *make_classifier(tg_arena *arena) {
    tg_error err = {0};
    tg_tree *model = make_layers(arena, TG_NAMES("fc1"), 784, 64);
    tg_tree_set(model, "fc2", tg_linear_init(arena, &(uint64_t){2}, 64, 10, NULL, &err), &err);
    assert_ok(&err);
    return model;
}

tg_graph *trace_classifier(tg_arena *arena, const tg_tree *model) {
    model = tg_tree_snapshot(arena, model, NULL);
    tg_trace *t = tg_trace_new(NULL);
    tg_use(t, "model", model);
    const tg_var x = tg_input(t, "x", TG_F32, TG_SHAPE(tg_batch(t), 784));
    tg_output(t, "logits", tg_linear(tg_gelu(tg_linear(x, model, "fc1")), model, "fc2"));
    return finish_trace(arena, t);
}

tg_view classifier_logits(tg_arena *arena, const tg_tree *model, tg_view x) {
    return run_graph(arena, trace_classifier(arena, model), &x, "logits");
}

void assert_plan_classifies(tg_arena *arena, const tg_plan *plan, const tg_graph *graph) {
    tg_error err = {0};
    const tg_view x = RANDOM(arena, 2, 784);
    tg_runner *runner = tg_runner_new(plan, NULL, &err);
    tg_set_input(runner, "x", x, &err);
    tg_run(runner, &err);
    const tg_view logits = tg_get_output(runner, "logits", &err);
    assert_ok(&err);
    assert_close(logits, run_graph(arena, graph, &x, "logits"), 1e-4);
    tg_runner_free(runner);
}

void make_folder(const char *path) {
    mkdir(path, 0700);
}

void save_language_model(tg_arena *arena) {
    tg_error err = {0};
    make_folder("SmolLM2-135M");
    write_text("SmolLM2-135M/config.json", "{\"model_type\": \"llama\"}");
    tg_save(make_layers(arena, TG_NAMES("mlp.up_proj", "mlp.down_proj"), 64, 64),
            "SmolLM2-135M/model.safetensors", &err);
    assert_ok(&err);
}

void save_onnx_layer(tg_arena *arena, const char *name) {
    onnx_save(name, onnx_model(17, JOIN(onnx_input("x", TG_F32, "batch,64"),
                                        onnx_initializer("fc.weight", RANDOM(arena, 64, 8)),
                                        onnx_node("MatMul", "x,fc.weight", "y", NOTHING),
                                        onnx_output("y", TG_F32, NULL))));
}

tg_view run_graph(tg_arena *arena, const tg_graph *graph, const tg_view *inputs,
                  const char *output) {
    tg_error err = {0};
    tg_runner *runner = make_runner(arena, graph, NULL);
    for (int i = 0; i < tg_graph_input_count(graph); i++)
        tg_set_input_at(runner, i, inputs[i], &err);
    tg_run(runner, &err);
    const tg_view values = tg_get_output(runner, output, &err);
    assert_ok(&err);
    return values;
}

tg_graph *keep_graph(tg_arena *arena, tg_graph *graph) {
    assert_non_null(graph);
    assert_true(tg_arena_defer(arena, free_graph, graph, NULL));
    return graph;
}

tg_graph *finish_trace(tg_arena *arena, tg_trace *trace) {
    tg_error err = {0};
    tg_graph *graph = tg_trace_finish(trace, &err);
    assert_ok(&err);
    return keep_graph(arena, graph);
}
