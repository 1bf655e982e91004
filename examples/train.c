/* Trains a small GPT from scratch, to predict the next byte of a file. */
#include "common/training.h"
#include "models/byte_gpt.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

typedef struct request {
    const char *file;
    byte_gpt_size size;
    training_options how;
    engine_options engine;
} request;

static tg_view read_bytes(tg_arena *arena, const char *path, tg_error *err) {
    struct stat status = {0};
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        tg_fail(err, TG_ERROR_IO, "%s is not a regular file", path);
    const size_t size = (size_t)status.st_size;
    char *bytes = tg_arena_alloc(arena, size + 1, err);
    FILE *file = bytes ? fopen(path, "rb") : NULL;
    if (!file || fread(bytes, 1, size, file) != size)
        tg_fail(err, TG_ERROR_IO, "cannot read %s: %s", path, strerror(errno));
    if (file)
        fclose(file);
    return TG_VIEW(bytes, TG_U8, status.st_size);
}

static tg_var loss_of(tg_trace *t, const tg_tree *model, tg_var key) {
    tg_var bytes, labels;
    next_token_inputs(t, &bytes, &labels);
    return tg_cross_entropy(byte_gpt(bytes, model, key), labels, NULL);
}

/* The forward pass, the backward pass and the update are one graph. */
static tg_graph *trace_step(const tg_tree *state, const tg_optimizer *adamw, tg_error *err) {
    tg_trace *t = tg_trace_new(err);
    tg_use(t, "state", state);
    const tg_tree *model = tg_subtree(t, state, "model");
    tg_var loss = loss_of(t, model, tg_random_next(t, state, "random"));
    tg_optimizer_step(t, adamw, tg_subtree(t, state, "optimizer"), model, tg_grad(loss, model));
    tg_output(t, "loss", loss);
    return tg_trace_finish(t, err);
}

/* A copy has its own mode flag but the same tensors, so this graph sees every update. */
static tg_graph *trace_evaluation(tg_arena *arena, const tg_tree *model, tg_error *err) {
    tg_tree *copy = tg_tree_copy(arena, model, err);
    tg_tree_set_training(copy, NULL, false, err);
    tg_trace *t = tg_trace_new(err);
    tg_output(t, "loss", loss_of(t, copy, tg_none()));
    return tg_trace_finish(t, err);
}

static void train(tg_arena *arena, const request *job, tg_error *err) {
    const tg_optimizer adamw = {
        .learning_rate = job->how.learning_rate,
        .weight_decay = 0.1,
        .beta2 = 0.99,
        .clip_norm = 1,
        .schedule = training_schedule(&job->how),
        .groups = (tg_parameter_group[]){{"**.bias|**.norm*", .no_decay = true}, {0}},
    };
    lesson course = {.text = read_bytes(arena, job->file, err), .state = tg_record(arena, err)};
    tg_tree *model = byte_gpt_init(arena, job->size, job->how.seed, err);
    tg_tree_set(course.state, "optimizer", tg_optimizer_init(arena, &adamw, model, err), err);
    tg_tree_set(course.state, "random", tg_random_init(arena, job->how.seed, err), err);
    tg_tree_set(course.state, "model", model, err);
    course.step = trace_step(course.state, &adamw, err);
    course.evaluation = trace_evaluation(arena, model, err);
    if (err->code == TG_OK)
        fprintf(stderr, "%lld parameters, %lld bytes of text\n",
                (long long)tg_tree_summary(model, err).trainable, (long long)course.text.shape[0]);

    const double loss = run_training(arena, &job->how, &job->engine, course, err);
    if (err->code == TG_OK)
        printf("held-out loss: %.4f\n", loss);
}

int main(int argc, char **argv) {
    request job = {
        .size = {.layers = 4, .width = 128, .heads = 4},
        .how = {.steps = 500, .batch = 16, .tokens = 128, .learning_rate = 3e-3},
    };
    job.how.curve = "loss.svg";
    const option options[] = {
        TRAINING_OPTIONS(job.how, "500", "16", "0.003"),
        {"--layers", "N", "(default: 4)", .integer = &job.size.layers, .min = 1, .max = 1000},
        {"--width", "N", "(default: 128)", .integer = &job.size.width, .min = 1, .max = 65536},
        {"--heads", "N", "(default: 4)", .integer = &job.size.heads, .min = 1, .max = 1024},
        {"--dropout", "P", "(default: 0)", .number = &job.size.dropout, .max = 0.9},
        ENGINE_DEVICE_OPTIONS(job.engine),
        {0},
    };
    const command program = {"train", "[OPTION]... FILE",
                             "Trains a small GPT on the bytes of FILE, but for its last tenth,\n"
                             "and ends with the loss on that tenth, in nats for each byte.",
                             options};
    if (parse_command_line(&program, argc, argv) != 1)
        usage_error(&program, "name one file to learn from");
    if (job.size.width % job.size.heads)
        usage_error(&program, "--heads must divide --width");
    job.file = argv[0];
    job.size.context = job.how.tokens;

    tg_error err = {0};
    tg_arena *arena = tg_arena_new(NULL, &err);
    train(arena, &job, &err);
    tg_arena_free(arena);
    return exit_status(&program, &err);
}
