/* Times the language models of examples/models on a prompt and on decoding. */
#include "architectures.h"
#include "timing.h"

#include <math.h>
#include <stdio.h>

/* A long prompt goes in this many tokens at a time, as in the examples. */
enum { CHUNK = 512 };

typedef struct benchmark {
    architecture size;
    const weight_format *format;
    const char *load, *save;
    int prompt, tokens, depth, batch;
    engine_options engine;
    timing how;

    tg_runner *runner;
    int capacity;
    int32_t *ids, *positions; /* [batch, capacity] */
} benchmark;

/* Gives each sequence its `count` tokens from position `first`. */
static void feed(const benchmark *job, int first, int count, tg_error *err) {
    for (int done = 0; done < count; done += CHUNK) {
        const int tokens = count - done < CHUNK ? count - done : CHUNK;
        const int64_t offset = (int64_t)(first + done) * job->batch;
        for (int i = 0; i < job->batch * tokens; i++)
            job->positions[i] = first + done + i % tokens;
        const tg_view ids = TG_VIEW(job->ids + offset, TG_I32, job->batch, tokens);
        tg_set_input(job->runner, "ids", ids, err);
        tg_set_input(job->runner, "positions", TG_VIEW(job->positions, TG_I32, job->batch, tokens),
                     err);
        tg_run(job->runner, err);
    }
    const float *logits = tg_get_output(job->runner, "logits", err).data;
    if (logits && !isfinite(logits[0]))
        tg_fail(err, TG_ERROR_FORMAT, "the logits are not finite");
}

static void run_prompt(void *context, tg_error *err) {
    const benchmark *job = context;
    feed(job, job->depth, job->prompt, err);
}

static void run_decode(void *context, tg_error *err) {
    const benchmark *job = context;
    for (int token = 0; token < job->tokens; token++)
        feed(job, job->depth + token, 1, err);
}

static void start(tg_arena *arena, benchmark *job, tg_tree *weights, tg_error *err) {
    const language_model model = model_over(arena, &job->size, weights, err);
    tg_graph *graph = language_model_trace(&model, err);
    const tg_runner_options options = {.profile = job->how.profile};
    job->runner = engine_start(arena, &job->engine, graph, &options, err);
    const tg_symbol_size *sizes = TG_SIZES({"batch", job->batch}, {"capacity", job->capacity});
    tg_set_state(job->runner, "cache", tg_graph_make_state(arena, graph, "cache", sizes, err), err);
    tg_graph_free(graph);

    const int64_t count = (int64_t)job->batch * job->capacity;
    job->ids = random_ids(arena, count, job->size.vocabulary, err);
    job->positions = tg_arena_alloc(arena, count * sizeof *job->positions, err);
    if (job->depth && !err->code)
        feed(job, 0, job->depth, err);
}

static void run(tg_arena *arena, benchmark *job, tg_error *err) {
    job->capacity = job->depth + (job->prompt > job->tokens ? job->prompt : job->tokens);
    weight_maker make = {arena, job->format, 1, err};
    tg_tree *weights = job->load ? tg_load(arena, job->load, NULL, err)
                                 : random_weights(&make, &job->size, job->capacity);
    if (job->save) {
        tg_save(weights, job->save, err);
        return;
    }
    start(arena, job, weights, err);

    const double batch = job->batch;
    work works[2];
    int count = 0;
    if (job->prompt)
        works[count++] =
            (work){"prompt", run_prompt, job, batch * job->prompt, PER_SECOND, job->runner};
    if (job->tokens)
        works[count++] =
            (work){"decode", run_decode, job, batch * job->tokens, PER_SECOND, job->runner};
    time_works(&job->how, works, count, err);
}

int main(int argc, char **argv) {
    benchmark job = {.prompt = 512, .tokens = 128, .batch = 1, .how.repetitions = 3};
    const char *format = NULL;
    int bits = 4;
    const option options[] = {
        {"--format", "NAME", "of the weights; a wrong name lists them", .text = &format},
        {"--bits", "N", "short for affineN, or for bf16 if 16 (default: 4)", .integer = &bits,
         .min = 2, .max = 16},
        LAYERS_OPTION(job.size),
        {"--prompt", "N", "tokens in the prompt (default: 512)", .integer = &job.prompt,
         .max = 1e6},
        {"--tokens", "N", "tokens to decode (default: 128)", .integer = &job.tokens, .max = 1e6},
        {"--depth", "N", "tokens in the cache before each (default: 0)", .integer = &job.depth,
         .max = 1e6},
        {"--batch", "N", "sequences that run together; all their tokens count (default: 1)",
         .integer = &job.batch, .min = 1, .max = 1024},
        {"--save", "FILE", "write the random weights, and time nothing", .text = &job.save},
        {"--load", "FILE", "use the weights that --save wrote", .text = &job.load},
        DEVICE_OPTIONS(job.how, job.engine.device),
        TIMING_OPTIONS(job.how),
        {0},
    };
    const command program = {"bench_llama", "[OPTION]... 135M|1B|0.5B|GPT-2|MoE",
                             "Prints tokens per second, once for each repetition.", options};
    parse_architecture(&program, argc, argv, &job.size);
    char by_bits[16];
    snprintf(by_bits, sizeof by_bits, "%s%d", bits == 16 ? "bf" : "affine", bits);
    job.format = weight_format_named(&program, format ? format : by_bits);

    tg_error err = {0};
    tg_arena *arena = tg_arena_new(NULL, &err);
    run(arena, &job, &err);
    tg_arena_free(arena);
    return exit_status(&program, &err);
}
