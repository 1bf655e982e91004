/* Times an encoder of the BERT family: from its folder to the first result, and then each run. */
#include "models/bert.h"
#include "common/clock.h"
#include "timing.h"
#include "weights.h"

/* Every vocabulary has this many tokens. */
enum { VOCABULARY = 30000 };

static tg_runner *open_encoder(tg_arena *arena, const engine_options *engine, bool profile,
                               tg_error *err) {
    const bert model = bert_load(arena, engine->folder, engine->bits, err);
    tg_trace *trace = tg_trace_new(err);
    tg_use(trace, "model", model.weights);
    const tg_shape shape = TG_SHAPE(tg_batch(trace), tg_symbol(trace, "tokens"));
    const tg_var ids = tg_input(trace, "ids", TG_I32, shape);
    const tg_var mask = tg_input(trace, "mask", TG_BOOL, shape);
    tg_output(trace, "hidden", bert_encode(&model, ids, mask));
    tg_graph *graph = tg_trace_finish(trace, err);
    tg_runner *runner =
        engine_start(arena, engine, graph, &(tg_runner_options){.profile = profile}, err);
    tg_graph_free(graph);
    return runner;
}

int main(int argc, char **argv) {
    engine_options engine = {0};
    timing how = {.repetitions = 3};
    int batch = 1, tokens = 16;
    const option options[] = {
        {"--batch", "N", "texts in a run (default: 1)", .integer = &batch, .min = 1, .max = 1e4},
        {"--tokens", "N", "in each text (default: 16)", .integer = &tokens, .min = 1, .max = 1e4},
        {"--bits", "N", "quantize while loading (default: as stored)", .integer = &engine.bits,
         .min = 2, .max = 8},
        {"--fast", NULL, "with TG_PRECISION_FAST", .flag = &engine.is_fast},
        DEVICE_OPTIONS(how, engine.device),
        TIMING_OPTIONS(how),
        {0},
    };
    const command program = {"bench_bert", "[OPTION]... FOLDER", OPENING_AND_RUNS, options};
    if (parse_command_line(&program, argc, argv) != 1)
        usage_error(&program, "name one model folder");
    engine.folder = argv[0];

    tg_error err = {0};
    tg_arena *arena = tg_arena_new(NULL, &err);
    const int count = batch * tokens;
    const int32_t *ids = random_ids(arena, count, VOCABULARY, &err);
    bool *mask = tg_arena_alloc(arena, count * sizeof *mask, &err);
    for (int i = 0; mask && i < count; i++)
        mask[i] = true;

    const double started = seconds_now();
    tg_runner *runner = open_encoder(arena, &engine, how.profile, &err);
    tg_set_input(runner, "ids", TG_VIEW(ids, TG_I32, batch, tokens), &err);
    tg_set_input(runner, "mask", TG_VIEW(mask, TG_BOOL, batch, tokens), &err);
    time_opening_and_runs(&how, runner, started, &err);
    tg_arena_free(arena);
    return exit_status(&program, &err);
}
