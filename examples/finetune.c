/* Trains LoRA adapters on a quantized language model, through the code that `generate` runs. */
#include "common/text_file.h"
#include "common/training.h"
#include "common/vocabulary.h"
#include "models/adapters.h"

#include <string.h>
#include <unistd.h>

typedef struct request {
    const char *file, *encoding, *output, *layers;
    int rank;
    training_options how;
    engine_options engine;
} request;

/* With an optimizer, a training step; without one, an evaluation. */
static tg_graph *trace_loss(const language_model *model, const tg_optimizer *adamw,
                            const tg_tree *state, tg_error *err) {
    tg_trace *t = tg_trace_new(err);
    if (!t)
        return NULL;
    tg_use(t, "model", model->weights);
    tg_var ids, labels;
    next_token_inputs(t, &ids, &labels);
    tg_var hidden = model->body(model, ids, tg_iota(t, TG_I32, tg_var_dim(ids, 1)));
    tg_var loss = tg_cross_entropy(model->head(model, hidden), labels, NULL);
    if (adamw)
        tg_optimizer_step(t, adamw, state, model->weights, tg_grad(loss, model->weights));
    tg_output(t, "loss", loss);
    return tg_trace_finish(t, err);
}

static language_model adapted_model(tg_arena *arena, const request *job, const model_files *files,
                                    tg_error *err) {
    engine_options engine = job->engine;
    language_model model = language_model_open(arena, files, &engine, err);
    if (engine.bits == BITS_AS_STORED && !tg_tree_summary(model.weights, err).quantized) {
        engine.bits = 4;
        model = language_model_open(arena, files, &engine, err);
    }
    if (job->how.tokens > model.context)
        tg_fail(err, TG_ERROR_LIMIT, "--tokens is past the model's context of %d", model.context);

    const char *layers = job->layers ? job->layers : model.matrices;
    const tg_lora_options lora = {.rank = job->rank, .seed = (uint64_t)job->how.seed};
    model.weights = tg_lora_attach(arena, model.weights, layers, &lora, err);
    model.cache.disabled = true;
    return model;
}

static void finetune(tg_arena *arena, const request *job, tg_error *err) {
    const tg_optimizer adamw = {
        .learning_rate = job->how.learning_rate,
        .clip_norm = 1,
        .schedule = training_schedule(&job->how),
    };
    const char *text = read_text(arena, job->file, job->encoding, err);
    const model_files files = model_files_open(arena, job->engine.folder, err);
    const tg_tokens tokens = tg_encode(arena, tokenizer_load(arena, &files, err), text,
                                       text ? strlen(text) : 0, NULL, err);
    const language_model model = adapted_model(arena, job, &files, err);

    lesson course = {TG_VIEW(tokens.ids, TG_I32, (int64_t)tokens.count), tg_record(arena, err)};
    tg_tree *adapters = adapters_of(arena, &model, err);
    tg_tree *moments = tg_optimizer_init(arena, &adamw, model.weights, err);
    tg_tree_set(course.state, "adapters", adapters, err);
    tg_tree_set(course.state, "optimizer", moments, err);
    course.step = trace_loss(&model, &adamw, moments, err);
    course.evaluation = trace_loss(&model, NULL, NULL, err);
    /* The adapters change nothing yet. This finds a path that cannot be written, before the work.
     */
    if (access(job->output, F_OK) != 0 && tg_save(adapters, job->output, err))
        remove(job->output);
    if (err->code == TG_OK)
        fprintf(stderr, "%lld parameters in training, %lld tokens of text\n",
                (long long)tg_tree_summary(adapters, err).trainable,
                (long long)course.text.shape[0]);

    const double loss = run_training(arena, &job->how, &job->engine, course, err);
    if (tg_save(adapters, job->output, err))
        printf("saved %s, for generate --lora\nheld-out loss: %.4f\n", job->output, loss);
}

int main(int argc, char **argv) {
    request job = {
        .rank = 8,
        .how = {.steps = 100, .batch = 4, .tokens = 128, .learning_rate = 5e-4},
    };
    job.how.curve = "loss.svg";
    const option options[] = {
        ENGINE_OPTIONS(job.engine),
        TRAINING_OPTIONS(job.how, "100", "4", "0.0005"),
        {"--rank", "N", "of each adapter (default: 8)", .integer = &job.rank, .min = 1,
         .max = 4096},
        {"--layers", "PATTERN", "what gets adapters, such as '**.q_proj' (default: all blocks)",
         .text = &job.layers},
        {"--output", "FILE", "where to save them (default: adapter.safetensors)",
         .text = &job.output},
        {"--encoding", "NAME", "of FILE (default: UTF-8, or UTF-16 with a byte-order mark)",
         .text = &job.encoding},
        {0},
    };
    const command program = {
        "finetune", "--model PATH [OPTION]... FILE",
        "Trains LoRA adapters on the text in FILE, but for its last tenth, and ends with the loss\n"
        "on that tenth. Without --bits, a model that is stored dense is quantized to 4 bits.",
        options};
    if (parse_command_line(&program, argc, argv) != 1)
        usage_error(&program, "name one text file to learn from");
    engine_check(&program, &job.engine);
    job.file = argv[0];
    if (!job.output) {
        job.output = "adapter.safetensors";
        if (access(job.output, F_OK) == 0)
            usage_error(&program, "%s exists: to replace it, name it with --output", job.output);
    }

    tg_error err = {0};
    tg_arena *arena = tg_arena_new(NULL, &err);
    finetune(arena, &job, &err);
    tg_arena_free(arena);
    return exit_status(&program, &err);
}
