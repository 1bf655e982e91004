/* Times a whole AdamW step, and what it takes to get from a model to its first one. */
#include "common/engine.h"
#include "models/byte_gpt.h"
#include "support/support.h"
#include "timing.h"

#include <math.h>
#include <string.h>

enum { PIXELS = 784, HIDDEN = 256, CLASSES = 10 };

/* Steps take these many batches in turn. */
enum { BATCHES = 8 };

typedef struct training {
    engine_options engine;
    bool is_gpt;
    byte_gpt_size size;
    int batch;
    tg_optimizer adamw;
    tg_tree *model, *state;
    tg_view inputs[BATCHES], labels[BATCHES];
    tg_runner *runner;
    int64_t steps;
} training;

static void make_model(tg_arena *arena, training *self, tg_error *err) {
    uint64_t seed = 1;
    if (self->is_gpt) {
        self->model = byte_gpt_init(arena, self->size, seed, err);
    } else {
        self->model = tg_record(arena, err);
        tg_tree_set(self->model, "fc1", tg_linear_init(arena, &seed, PIXELS, HIDDEN, NULL, err),
                    err);
        tg_tree_set(self->model, "fc2", tg_linear_init(arena, &seed, HIDDEN, CLASSES, NULL, err),
                    err);
    }
    self->state = tg_optimizer_init(arena, &self->adamw, self->model, err);
}

static tg_view random_integers(tg_arena *arena, uint64_t *seed, tg_view like, int count) {
    const tg_view values = random_view(arena, seed, like);
    for (int64_t i = 0; i < tg_view_count(values); i++)
        ((int32_t *)values.data)[i] = (int32_t)random_between(seed, 0, count - 1);
    return values;
}

static void make_batches(tg_arena *arena, training *self) {
    uint64_t seed = 2;
    const tg_view bytes = TG_VIEW(NULL, TG_I32, self->batch, self->size.context);
    for (int i = 0; i < BATCHES; i++) {
        if (self->is_gpt) {
            self->inputs[i] = random_integers(arena, &seed, bytes, BYTE_VALUES);
            self->labels[i] = random_integers(arena, &seed, bytes, BYTE_VALUES);
        } else {
            self->inputs[i] = random_view(arena, &seed, TG_VIEW(NULL, TG_F32, self->batch, PIXELS));
            self->labels[i] =
                random_integers(arena, &seed, TG_VIEW(NULL, TG_I32, self->batch), CLASSES);
        }
    }
}

static tg_graph *trace_step(const training *self, tg_error *err) {
    tg_trace *t = tg_trace_new(err);
    tg_use(t, "model", self->model);
    tg_use(t, "optimizer", self->state);
    const tg_shape rows =
        self->is_gpt ? TG_SHAPE(tg_batch(t), self->size.context) : TG_SHAPE(tg_batch(t));
    tg_var logits;
    if (self->is_gpt) {
        logits = byte_gpt(tg_input(t, "inputs", TG_I32, rows), self->model, tg_none());
    } else {
        const tg_var x = tg_input(t, "inputs", TG_F32, TG_SHAPE(tg_batch(t), PIXELS));
        logits = tg_linear(tg_relu(tg_linear(x, self->model, "fc1")), self->model, "fc2");
    }
    const tg_var loss = tg_cross_entropy(logits, tg_input(t, "labels", TG_I32, rows), NULL);
    tg_optimizer_step(t, &self->adamw, self->state, self->model, tg_grad(loss, self->model));
    tg_output(t, "loss", loss);
    return tg_trace_finish(t, err);
}

static tg_runner *start(tg_arena *arena, const training *self, bool profile, tg_error *err) {
    tg_graph *graph = trace_step(self, err);
    tg_runner *runner =
        engine_start(arena, &self->engine, graph, &(tg_runner_options){.profile = profile}, err);
    tg_graph_free(graph);
    return runner;
}

static void step_on(tg_runner *runner, training *self, tg_error *err) {
    const int64_t turn = self->steps++ % BATCHES;
    tg_set_input(runner, "inputs", self->inputs[turn], err);
    tg_set_input(runner, "labels", self->labels[turn], err);
    tg_run(runner, err);
    if (!isfinite(tg_view_get(tg_get_output(runner, "loss", err), 0)))
        tg_fail(err, TG_ERROR_FORMAT, "the loss is not finite");
}

static void step(void *context, tg_error *err) {
    training *self = context;
    step_on(self->runner, self, err);
}

/* Traces, differentiates, makes a device, compiles, takes one step, and frees it all. */
static void first_step(void *context, tg_error *err) {
    tg_arena *arena = tg_arena_new(NULL, err);
    step_on(start(arena, context, false, err), context, err);
    tg_arena_free(arena);
}

int main(int argc, char **argv) {
    training job = {.size = {4, 128, 4, 128}, .adamw = {.weight_decay = 0.01}};
    timing how = {.repetitions = 3};
    const option options[] = {
        {"--batch", "N", "(default: 64 for mlp, 16 for gpt)", .integer = &job.batch, .min = 1,
         .max = 1e6},
        {"--layers", "N", "(default: 4)", .integer = &job.size.layers, .min = 1, .max = 1e3},
        {"--width", "N", "(default: 128)", .integer = &job.size.width, .min = 1, .max = 1e5},
        {"--heads", "N", "(default: 4)", .integer = &job.size.heads, .min = 1, .max = 1e3},
        {"--tokens", "N", "(default: 128)", .integer = &job.size.context, .min = 1, .max = 1e6},
        {"--clip", "NORM", "clip the gradients", .number = &job.adamw.clip_norm, .max = 1e6},
        {"--fast", NULL, "with TG_PRECISION_FAST", .flag = &job.engine.is_fast},
        DEVICE_OPTIONS(how, job.engine.device),
        TIMING_OPTIONS(how),
        {0},
    };
    const command program = {
        "bench_train", "[OPTION]... mlp|gpt",
        "Prints the milliseconds of an AdamW `step` of an MLP 784-256-10 or a GPT over bytes,\n"
        "and of a `start`: tracing, differentiating, compiling and the first step.",
        options};
    const int count = parse_command_line(&program, argc, argv);
    job.is_gpt = count == 1 && !strcmp(argv[0], "gpt");
    if (count != 1 || (!job.is_gpt && strcmp(argv[0], "mlp") != 0))
        usage_error(&program, "name one model");
    job.batch = job.batch ? job.batch : job.is_gpt ? 16 : 64;

    tg_error err = {0};
    tg_arena *arena = tg_arena_new(NULL, &err);
    make_model(arena, &job, &err);
    if (!err.code)
        make_batches(arena, &job);
    job.runner = start(arena, &job, how.profile, &err);
    const work works[] = {
        {"step", step, &job, 1, MILLISECONDS, job.runner},
        {"start", first_step, &job, 1, MILLISECONDS},
    };
    time_works(&how, works, 2, &err);
    tg_arena_free(arena);
    return exit_status(&program, &err);
}
