/* Times one chunk of an ONNX model that is streamed along its axis "time". */
#include "common/engine.h"
#include "timing.h"

enum { CALLS = 100 };

/* As a program would: it sets the input, runs, takes the output and asks whether to go on. */
typedef struct feed {
    tg_runner *runner;
    tg_view input; /* [1, features, time] */
    int64_t chunk, fed;
    tg_view piece;
} feed;

static bool run_chunk(feed *self, tg_error *err) {
    tg_view chunk = self->input;
    const int64_t left = chunk.shape[2] - self->fed;
    chunk.shape[2] = left < self->chunk ? left : self->chunk;
    chunk.data = (float *)chunk.data + self->fed;
    self->fed += chunk.shape[2];
    tg_set_input(self->runner, "x", chunk, err);
    tg_run(self->runner, err);
    self->piece = tg_stream_output(self->runner, "y", err);
    return tg_stream_continues(self->runner, err);
}

static void run_calls(void *context, tg_error *err) {
    feed *self = context;
    for (int call = 0; call < CALLS; call++) {
        self->fed = 0;
        run_chunk(self, err);
    }
}

static void save_result(tg_arena *arena, feed *self, const tg_graph *streamed, const char *path,
                        tg_error *err) {
    const int axis = tg_stream_describe(streamed, "y", err).axis;
    bool continues = run_chunk(self, err);
    tg_view whole = self->piece;
    whole.shape[axis] = tg_stream_length(streamed, "y", self->input.shape[2], err);
    whole = tg_view_of(NULL, TG_F32, whole.rank, whole.shape);
    whole.data = tg_arena_alloc(arena, (size_t)tg_view_count(whole) * sizeof(float), err);
    for (tg_view place = whole; !err->code; continues = run_chunk(self, err)) {
        place.shape[axis] = self->piece.shape[axis];
        tg_view_copy(place, self->piece, err);
        place.data = (float *)place.data + place.shape[axis] * place.strides[axis];
        if (!continues)
            break;
    }
    tg_save_npy(whole, path, err);
}

int main(int argc, char **argv) {
    engine_options engine = {.device.threads = 1};
    timing how = {.repetitions = 3};
    const char *result = NULL;
    int chunk = 8;
    const option options[] = {
        {"--chunk", "N", "(default: 8)", .integer = &chunk, .min = 1, .max = 1e6},
        {"--result", "FILE",
         "stream all of the input and write the output to this .npy file, in "
         "place of timing",
         .text = &result},
        DEVICE_OPTIONS(how, engine.device),
        TIMING_OPTIONS(how),
        {0},
    };
    const command program = {"bench_stream", "[OPTION]... MODEL.onnx INPUT.npy",
                             "Prints the microseconds of a chunk, by default on one thread. The "
                             "model takes x [1, features, time] and gives y.",
                             options};
    if (parse_command_line(&program, argc, argv) != 2)
        usage_error(&program, "name a model and its input");

    tg_error err = {0};
    tg_arena *arena = tg_arena_new(NULL, &err);
    tg_graph *graph = tg_onnx_import(argv[0], NULL, &err);
    tg_graph *streamed = tg_stream(graph, "time", chunk, NULL, &err);
    feed self = {
        engine_start(arena, &engine, streamed, &(tg_runner_options){.profile = how.profile}, &err),
        tg_tensor_view(tg_load_npy(arena, argv[1], &err), &err), chunk};
    tg_set_state(self.runner, "stream", tg_graph_make_state(arena, streamed, "stream", NULL, &err),
                 &err);
    if (self.input.dtype != TG_F32 || self.input.rank != 3 || self.input.shape[2] < chunk)
        tg_fail(&err, TG_ERROR_SHAPE, "the input must be f32 [1, features, a chunk or more]");
    if (!tg_stream_describe(streamed, "y", &err).chunk)
        tg_fail(&err, TG_ERROR_SHAPE, "the output must be a sequence");
    if (result) {
        save_result(arena, &self, streamed, result, &err);
    } else {
        /* Like its peer, it is timed on a chunk that is row-major already. */
        self.input.shape[2] = chunk;
        self.input = tg_tensor_view(tg_tensor_constant(arena, self.input, &err), &err);
        time_works(&how, &(work){"chunk", run_calls, &self, CALLS, MICROSECONDS, self.runner}, 1,
                   &err);
    }
    tg_graph_free(streamed);
    tg_graph_free(graph);
    tg_arena_free(arena);
    return exit_status(&program, &err);
}
