/*
 * Streams a sound file through log-mel, two convolutions and a GRU, as a live program would stream
 * its microphone. The weights are random, so the classes mean nothing: this shows the plumbing.
 */
#include "common/engine.h"
#include "common/graphs.h"
#include "common/sound.h"

#include <inttypes.h>
#include <stdio.h>

enum { BANDS = 40, WIDTH = 64, CLASSES = 8, STRIDE = 2 };

static tg_tree *random_weights(tg_arena *arena, tg_error *err) {
    uint64_t seed = 1;
    const tg_init_options lively = {.deviation = 0.3};
    tg_tree *model = tg_record(arena, err);
    tg_tree_set(model, "first",
                tg_convolution_init(arena, &seed, BANDS, WIDTH, TG_SHAPE(5), NULL, NULL, err), err);
    tg_tree_set(model, "second",
                tg_convolution_init(arena, &seed, WIDTH, WIDTH, TG_SHAPE(3), NULL, NULL, err), err);
    tg_tree_set(model, "gru", tg_gru_init(arena, &seed, WIDTH, WIDTH, NULL, err), err);
    tg_tree_set(model, "head", tg_linear_init(arena, &seed, WIDTH, CLASSES, &lively, err), err);
    return tg_tree_snapshot(arena, model, err); /* constant weights are packed once */
}

/* It is written for a whole recording, and knows nothing of chunks. */
static tg_graph *trace_network(const tg_tree *model, tg_error *err) {
    tg_trace *trace = tg_trace_new(err);
    tg_use(trace, "model", model);
    tg_var x = tg_input(trace, "mel", TG_F32, TG_SHAPE(1, BANDS, tg_symbol(trace, "frames")));
    x = tg_relu(tg_convolution(x, model, "first",
                               &(tg_convolution_options){.stride = {STRIDE}, .padding = {2}}));
    x = tg_add(x,
               tg_relu(tg_convolution(x, model, "second",
                                      &(tg_convolution_options){.dilation = {2}, .padding = {2}})));
    x = tg_gru(tg_swap_axes(x, 1, 2), model, "gru", NULL).outputs;          /* [1, steps, WIDTH] */
    tg_output(trace, "logits", tg_squeeze(tg_linear(x, model, "head"), 0)); /* [steps, CLASSES] */
    return tg_trace_finish(trace, err);
}

/* From "sound" to each step's best chance, "result.0", and its class, "result.1". */
static tg_graph *build_pipeline(const tg_graph *network, int rate, int hop, tg_error *err) {
    const tg_stage stages[] = {
        {"sound", "source", NULL, TG_OPTIONS({"outputs", .text = "f32[1,time]"})},
        {"mel", "log_mel", TG_NAMES("sound"),
         TG_OPTIONS({"rate", rate}, {"hop", hop}, {"size", 3 * hop}, {"bands", BANDS})},
        {"network", "model", TG_NAMES("mel"), TG_OPTIONS({"graph", .text = "network"})},
        {"chances", "softmax", TG_NAMES("network")},
        {"best", "top_k", TG_NAMES("chances"), TG_OPTIONS({"k", 1})},
        {"result", "sink", TG_NAMES("best.0", "best.1")},
    };
    return wire_stages(stages, sizeof stages / sizeof *stages,
                       TG_RESOURCES({"network", .graph = network}), err);
}

static void stream_file(tg_arena *arena, const engine_options *engine, sound_file sound, int steps,
                        tg_error *err) {
    const int hop = (sound.rate + 99) / 100;
    const int64_t chunk = (int64_t)steps * STRIDE * hop;
    const double step_seconds = (double)STRIDE * hop / sound.rate;
    tg_graph *network = trace_network(random_weights(arena, err), err);
    tg_graph *whole = build_pipeline(network, sound.rate, hop, err);
    tg_graph *streamed = tg_stream(whole, "time", chunk, NULL, err);
    tg_runner *runner = engine_start(arena, engine, streamed, NULL, err);
    tg_set_state(runner, "stream", tg_graph_make_state(arena, streamed, "stream", NULL, err), err);
    tg_runner_reserve(runner, TG_SIZES({"time", chunk}), err);
    const int64_t delay = tg_stream_describe(streamed, "result.0", err).delay;
    float *samples = tg_arena_alloc(arena, sizeof *samples * (size_t)chunk, err);
    tg_graph_free(streamed);
    tg_graph_free(whole);
    tg_graph_free(network);
    if (err->code)
        return;
    fprintf(stderr,
            "Chunks of %" PRId64 " samples, and a delay of %.0f ms. The weights are random, so "
            "the classes mean nothing.\n",
            chunk, 1e3 * (double)delay * step_seconds);

    /* The file's end gives a short chunk and then empty ones, which is how a stream ends too. */
    int64_t step = 0;
    do {
        const int64_t count = sound_read(sound, samples, chunk, err);
        tg_set_input(runner, "sound", TG_VIEW(samples, TG_F32, 1, count), err);
        tg_run(runner, err);
        const tg_view chances = tg_stream_output(runner, "result.0", err);
        const tg_view classes = tg_stream_output(runner, "result.1", err);
        for (int64_t i = 0; !err->code && i < classes.shape[0]; i++)
            printf("%8.2f s  class %.0f  %5.1f%%\n", (double)step++ * step_seconds,
                   tg_view_get(classes, i), 100 * tg_view_get(chances, i));
    } while (tg_stream_continues(runner, err));
}

int main(int argc, char **argv) {
    engine_options engine = {.device.threads = 1};
    int steps = 4;
    bool is_exact = false;
    const option options[] = {
        {"--steps", "N", "steps of 20 ms in a chunk (default: 4)", .integer = &steps, .min = 1,
         .max = 1e4},
        {"--exact", NULL, "with TG_PRECISION_EXACT", .flag = &is_exact},
        {"--device", "NAME", "where to run (default: cpu)", .text = &engine.device.name},
        {0},
    };
    const command program = {"listen", "[OPTION]... FILE",
                             "Streams a WAV file through a network with random weights, and prints "
                             "a class for every 20 ms.",
                             options};
    if (parse_command_line(&program, argc, argv) != 1)
        usage_error(&program, "name one sound file");
    engine.bits = is_exact ? BITS_EXACT : 0;

    tg_error err = {0};
    tg_arena *arena = tg_arena_new(NULL, &err);
    const sound_file sound = sound_open(arena, argv[0], &err);
    if (!err.code)
        stream_file(arena, &engine, sound, steps, &err);
    tg_arena_free(arena);
    return exit_status(&program, &err);
}
