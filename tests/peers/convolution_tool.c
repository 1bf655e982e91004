/* Trains a small CNN with AdamW, for test_convolution.py. */
#include "common/engine.h"

enum { WIDTH = 16, CLASSES = 10 };

static const tg_convolution_options padded = {.padding = {1, 1}};
static const tg_convolution_options depthwise = {{2, 2}, {1, 1}, .groups = WIDTH};
static const tg_convolution_options spreading = {{2, 2}, .transposed = true};

static tg_tree *cnn_init(tg_arena *arena, tg_error *err) {
    uint64_t seed = 0;
    const tg_shape window = TG_SHAPE(3, 3);
    const tg_init_options no_bias = {.no_bias = true};
    tg_tree *model = tg_record(arena, err);
    tg_tree_set(model, "stem",
                tg_convolution_init(arena, &seed, 3, WIDTH, window, &padded, &no_bias, err), err);
    tg_tree_set(model, "norm", tg_batch_norm_init(arena, WIDTH, NULL, err), err);
    tg_tree_set(model, "residual",
                tg_convolution_init(arena, &seed, WIDTH, WIDTH, window, &padded, NULL, err), err);
    tg_tree_set(model, "down",
                tg_convolution_init(arena, &seed, WIDTH, WIDTH, window, &depthwise, NULL, err),
                err);
    tg_tree_set(model, "up",
                tg_convolution_init(arena, &seed, WIDTH, 4, TG_SHAPE(2, 2), &spreading, NULL, err),
                err);
    tg_tree_set(model, "head", tg_linear_init(arena, &seed, 64, CLASSES, NULL, err), err);
    return model;
}

static tg_var cnn(tg_var x, const tg_tree *model) {
    const tg_pool_options halve = {.window = {2, 2}};
    x = tg_batch_norm(tg_convolution(x, model, "stem", &padded), model, "norm", NULL);
    x = tg_max_pool(tg_relu(x), &halve); /* [batch, WIDTH, 8, 8] */
    x = tg_relu(tg_add(x, tg_convolution(x, model, "residual", &padded)));
    x = tg_convolution(tg_silu(tg_convolution(x, model, "down", &depthwise)), model, "up",
                       &spreading);
    return tg_linear(tg_flatten(tg_average_pool(x, &halve), 1, 3), model, "head");
}

static void train(tg_arena *arena, const engine_options *engine, const char *path, tg_error *err) {
    const tg_tree *file = tg_load(arena, path, NULL, err);
    const tg_tensor *images = tg_tree_tensor(file, "images", err);
    tg_tree *model = cnn_init(arena, err);
    tg_tree_load_into(arena, model, tg_tree_get(file, "model", err), err);
    const tg_optimizer adamw = {.learning_rate = 3e-3, .weight_decay = 0.1};
    const tg_tree *state = tg_optimizer_init(arena, &adamw, model, err);

    tg_trace *trace = tg_trace_new(err);
    const tg_var step = tg_input(trace, "step", TG_I64, TG_SCALAR);
    const tg_var logits = cnn(tg_take(tg_param(trace, images), step, 0), model);
    const tg_var labels = tg_take(tg_param_at(trace, file, "labels"), step, 0);
    const tg_var loss = tg_cross_entropy(logits, labels, NULL);
    tg_optimizer_step(trace, &adamw, state, model, tg_grad(loss, model));
    tg_output(trace, "loss", loss);
    tg_graph *graph = tg_trace_finish(trace, err);
    tg_runner *runner = engine_start(arena, engine, graph, NULL, err);
    tg_graph_free(graph);

    for (int64_t i = 0; !err->code && i < tg_tensor_info(images).shape[0]; i++) {
        tg_set_input(runner, "step", tg_view_of(&i, TG_I64, 0, NULL), err);
        if (tg_run(runner, err))
            printf("%.9g\n", tg_view_get(tg_get_output(runner, "loss", err), 0));
    }
}

int main(int argc, char **argv) {
    engine_options engine = {0};
    const option options[] = {{"--device", "NAME", "", .text = &engine.device.name}, {0}};
    const command program = {
        "convolution_tool", "[OPTION]... FILE",
        "Reads `model`, and batches of `images` and `labels`. Prints each batch's loss.", options};
    if (parse_command_line(&program, argc, argv) != 1)
        usage_error(&program, "name one file");
    tg_error err = {0};
    tg_arena *arena = tg_arena_new(NULL, &err);
    train(arena, &engine, argv[0], &err);
    tg_arena_free(arena);
    return exit_status(&program, &err);
}
