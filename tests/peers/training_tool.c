/* Trains one of a few models, for test_training.py. */
#include "common/engine.h"
#include "models/byte_gpt.h"

#include <string.h>

/* A scalar whose gradient differs from element to element. */
static tg_var scalar_of(tg_var y) {
    return tg_sum(tg_sin(y), TG_ALL_AXES);
}

static tg_var optional(tg_trace *t, const tg_tree *model, const char *path) {
    return tg_tree_kind(model, path) ? tg_param_at(t, model, "%s", path) : tg_none();
}

static tg_var recurrent_loss(bool is_lstm, tg_var x, const tg_tree *model) {
    const tg_recurrent_options first = {optional(x.trace, model, "hidden"),
                                        optional(x.trace, model, "cell")};
    const tg_recurrence last = (is_lstm ? tg_lstm : tg_gru)(x, model, "layer", &first);
    /* Each place has a weight of its own, so that a wrong order shows. */
    tg_var loss = scalar_of(tg_cumsum(tg_cumsum(last.outputs, 1), 2));
    loss = tg_add(loss, scalar_of(tg_cumsum(last.hidden, 0)));
    return is_lstm ? tg_add(loss, scalar_of(tg_cumsum(last.cell, 0))) : loss;
}

/* A leaf "shift" is added to the inputs, and so gets their gradient. */
static tg_var loss_of(const char *name, tg_var x, tg_var labels, const tg_tree *model,
                      const tg_loss_options *options) {
    const tg_var shift = optional(x.trace, model, "shift");
    x = tg_is_none(shift) ? x : tg_add(x, shift);
    if (!strcmp(name, "gpt"))
        return tg_cross_entropy(byte_gpt(x, model, tg_none()), labels, options);
    if (!strcmp(name, "linear"))
        return tg_squared_error(tg_linear(x, model, "layer"), labels, options);
    if (!strcmp(name, "cross_entropy"))
        return scalar_of(tg_cross_entropy(x, labels, options));
    if (!strcmp(name, "squared_error"))
        return scalar_of(tg_squared_error(x, labels, options));
    if (!strcmp(name, "binary_cross_entropy"))
        return scalar_of(tg_binary_cross_entropy(x, labels, options));
    if (!strcmp(name, "batch_norm"))
        return scalar_of(tg_batch_norm(x, model, "layer", NULL));
    if (!strcmp(name, "group_norm"))
        return scalar_of(tg_group_norm(x, model, "layer", 2, 1e-5));
    if (!strcmp(name, "lstm") || !strcmp(name, "gru"))
        return recurrent_loss(name[0] == 'l', x, model);
    return tg_trace_fail(x.trace, TG_ERROR_NOT_FOUND, name, "there is no such model");
}

static tg_view batch_at(tg_view batches, int64_t step) {
    const int64_t offset = step * batches.strides[0] * (int64_t)tg_dtype_size(batches.dtype);
    return tg_view_of((char *)batches.data + offset, batches.dtype, batches.rank - 1,
                      batches.shape + 1);
}

/* The first two axes are symbolic, unless `fixed`. */
static tg_var input_like(tg_trace *t, const char *name, tg_view batch, bool fixed) {
    tg_shape shape = {batch.rank};
    for (int axis = 0; axis < batch.rank; axis++)
        shape.dims[axis] = fixed || axis > 1 ? tg_dim_of(batch.shape[axis])
                                             : tg_symbol(t, axis ? "steps" : "batch");
    return tg_input(t, name, batch.dtype, shape);
}

typedef struct request {
    engine_options engine;
    tg_optimizer optimizer;
    tg_loss_options loss;
    bool training, symbolic;
} request;

static void train(tg_arena *arena, const request *job, char **arguments, tg_error *err) {
    const tg_tree *file = tg_load(arena, arguments[1], NULL, err);
    const tg_view inputs = tg_tensor_view(tg_tree_tensor(file, "inputs", err), err);
    const tg_view labels = tg_tensor_view(tg_tree_tensor(file, "labels", err), err);
    tg_tree *model = tg_tree_get(file, "model", err);
    if (err->code)
        return;
    const tg_tree *weights = model;
    uint64_t seed = 0;
    if (!strcmp(arguments[0], "gpt")) {
        model = byte_gpt_init(arena, (byte_gpt_size){2, 32, 4, (int)inputs.shape[2]}, seed, err);
    } else if (job->training) {
        model = tg_tree_copy(arena, weights, err);
        tg_tree_set(model, "layer", tg_batch_norm_init(arena, inputs.shape[2], NULL, err), err);
    }
    tg_tree_load_into(arena, model, weights, err);
    tg_tree_make_mutable(arena, model, err);
    const tg_tree *state = tg_optimizer_init(arena, &job->optimizer, model, err);

    tg_trace *t = tg_trace_new(err);
    const tg_var x = input_like(t, "inputs", batch_at(inputs, 0), !job->symbolic);
    const tg_var y = input_like(t, "labels", batch_at(labels, 0), !job->symbolic);
    const tg_var loss = loss_of(arguments[0], x, y, model, &job->loss);
    tg_optimizer_step(t, &job->optimizer, state, model, tg_grad(loss, model));
    tg_output(t, "loss", loss);
    tg_graph *graph = tg_trace_finish(t, err);
    tg_runner *runner = engine_start(arena, &job->engine, graph, NULL, err);
    tg_graph_free(graph);

    for (int64_t step = 0; step < inputs.shape[0] && !err->code; step++) {
        tg_set_input(runner, "inputs", batch_at(inputs, step), err);
        tg_set_input(runner, "labels", batch_at(labels, step), err);
        tg_run(runner, err);
        printf("%.17g\n", tg_view_get(tg_get_output(runner, "loss", err), 0));
    }
    tg_save(model, arguments[2], err);
}

int main(int argc, char **argv) {
    request job = {0};
    tg_optimizer *optimizer = &job.optimizer;
    tg_parameter_group groups[2] = {{.no_decay = true}};
    optimizer->groups = groups;
    int method = 0, decay = 0, warmup = 0, steps = 0, reduction = 0, ignored = -1;
    const option options[] = {
        {"--method", "N", "a tg_optimizer_method", .integer = &method, .max = 2},
        {"--rate", "X", "", .number = &optimizer->learning_rate, .max = 1},
        {"--weight-decay", "X", "", .number = &optimizer->weight_decay, .max = 1},
        {"--momentum", "X", "", .number = &optimizer->momentum, .max = 1},
        {"--nesterov", NULL, "", .flag = &optimizer->nesterov},
        {"--clip", "X", "", .number = &optimizer->clip_norm, .max = 1e6},
        {"--accumulate", "N", "", .integer = &optimizer->accumulate, .max = 100},
        {"--group", "PATTERN", "what has no weight decay", .text = &groups[0].pattern},
        {"--group-rate", "X", "", .number = &groups[0].learning_rate, .max = 1},
        {"--decay", "N", "a tg_schedule_decay", .integer = &decay, .max = 2},
        {"--warmup", "N", "", .integer = &warmup, .max = 1e6},
        {"--steps", "N", "of the schedule", .integer = &steps, .max = 1e6},
        {"--floor", "X", "", .number = &optimizer->schedule.floor, .max = 1},
        {"--reduction", "N", "a tg_reduction", .integer = &reduction, .max = 2},
        {"--ignore", "LABEL", "", .integer = &ignored, .max = 1e6},
        {"--training", NULL, "batch norm uses the batch's statistics", .flag = &job.training},
        {"--symbolic", NULL, "trace two axes of the inputs as symbols", .flag = &job.symbolic},
        {"--device", "NAME", "", .text = &job.engine.device.name},
        {0},
    };
    const command program = {"training_tool", "[OPTION]... MODEL IN OUT",
                             "Reads `model`, and batches of `inputs` and `labels`. Prints each "
                             "batch's loss, and saves the trained model.",
                             options};
    if (parse_command_line(&program, argc, argv) != 3)
        usage_error(&program, "name a model and two files");
    optimizer->method = (tg_optimizer_method)method;
    optimizer->schedule =
        (tg_schedule){warmup, (tg_schedule_decay)decay, steps, optimizer->schedule.floor};
    job.loss.reduction = (tg_reduction)reduction;
    job.loss.ignored = ignored < 0 ? tg_none() : tg_number(ignored);

    tg_error err = {0};
    tg_arena *arena = tg_arena_new(NULL, &err);
    train(arena, &job, argv, &err);
    tg_arena_free(arena);
    return exit_status(&program, &err);
}
