/* Times a step of LoRA training on a language model whose weights are frozen. */
#include "architectures.h"
#include "timing.h"

#include <math.h>

typedef struct benchmark {
    architecture size;
    const weight_format *format;
    int batch, tokens, rank;
    engine_options engine;
    timing how;
} benchmark;

static tg_graph *trace_step(tg_arena *arena, const benchmark *job, tg_error *err) {
    const tg_optimizer adamw = {.weight_decay = 0.01, .clip_norm = 1};
    weight_maker make = {arena, job->format, 1, err};
    language_model model =
        model_over(arena, &job->size, random_weights(&make, &job->size, job->tokens), err);
    model.weights = tg_lora_attach(arena, model.weights, model.matrices,
                                   &(tg_lora_options){.rank = job->rank}, err);
    model.cache.disabled = true;
    const tg_tree *moments = tg_optimizer_init(arena, &adamw, model.weights, err);
    tg_trace *t = tg_trace_new(err);
    if (!t)
        return NULL;
    tg_use(t, "model", model.weights);
    const tg_shape shape = TG_SHAPE(tg_batch(t), tg_symbol(t, "tokens"));
    const tg_var hidden =
        model.body(&model, tg_input(t, "ids", TG_I32, shape), tg_iota(t, TG_I32, shape.dims[1]));
    const tg_var loss =
        tg_cross_entropy(model.head(&model, hidden), tg_input(t, "labels", TG_I32, shape), NULL);
    tg_optimizer_step(t, &adamw, moments, model.weights, tg_grad(loss, model.weights));
    tg_output(t, "loss", loss);
    return tg_trace_finish(t, err);
}

static void step(void *runner, tg_error *err) {
    tg_run(runner, err);
    if (!isfinite(tg_view_get(tg_get_output(runner, "loss", err), 0)))
        tg_fail(err, TG_ERROR_FORMAT, "the loss is not finite");
}

static void run(tg_arena *arena, const benchmark *job, tg_error *err) {
    tg_graph *graph = trace_step(arena, job, err);
    tg_runner *runner = engine_start(arena, &job->engine, graph,
                                     &(tg_runner_options){.profile = job->how.profile}, err);
    tg_graph_free(graph);
    int32_t *ids = random_ids(arena, job->batch * job->tokens + 1, job->size.vocabulary, err);
    if (!ids)
        return;
    tg_set_input(runner, "ids", TG_VIEW(ids, TG_I32, job->batch, job->tokens), err);
    tg_set_input(runner, "labels", TG_VIEW(ids + 1, TG_I32, job->batch, job->tokens), err);
    time_works(&job->how, &(work){"step", step, runner, 1, MILLISECONDS, runner}, 1, err);
}

int main(int argc, char **argv) {
    benchmark job = {.batch = 4, .tokens = 128, .rank = 8, .how.repetitions = 3};
    const char *format = "affine4";
    const option options[] = {
        {"--format", "NAME", "of the weights (default: affine4)", .text = &format},
        LAYERS_OPTION(job.size),
        {"--batch", "N", "(default: 4)", .integer = &job.batch, .min = 1, .max = 1024},
        {"--tokens", "N", "(default: 128)", .integer = &job.tokens, .min = 1, .max = 1e6},
        {"--rank", "N", "of each adapter (default: 8)", .integer = &job.rank, .min = 1,
         .max = 4096},
        DEVICE_OPTIONS(job.how, job.engine.device),
        TIMING_OPTIONS(job.how),
        {0},
    };
    const command program = {
        "bench_lora", "[OPTION]... 135M|1B|0.5B|GPT-2",
        "Prints the milliseconds of an AdamW step on adapters for every matrix of every block.",
        options};
    parse_architecture(&program, argc, argv, &job.size);
    job.format = weight_format_named(&program, format);

    tg_error err = {0};
    tg_arena *arena = tg_arena_new(NULL, &err);
    run(arena, &job, &err);
    tg_arena_free(arena);
    return exit_status(&program, &err);
}
