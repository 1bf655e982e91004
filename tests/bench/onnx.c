/* Times an ONNX file on given inputs: from opening it to the first result, and then each run. */
#include "common/clock.h"
#include "common/engine.h"
#include "timing.h"

#include <string.h>

/* Each of `inputs` is NAME=FILE.npy, and is cut at the sign. */
static tg_view *load_inputs(tg_arena *arena, char **inputs, int count, tg_error *err) {
    tg_view *values = tg_arena_alloc(arena, count * sizeof *values, err);
    for (int i = 0; i < count && !err->code; i++) {
        char *sign = strchr(inputs[i], '=');
        if (!sign) {
            tg_fail(err, TG_ERROR_ARGUMENT, "'%s' is not NAME=FILE.npy", inputs[i]);
            break;
        }
        *sign = '\0';
        values[i] = tg_tensor_view(tg_load_npy(arena, sign + 1, err), err);
    }
    return values;
}

int main(int argc, char **argv) {
    engine_options engine = {0};
    timing how = {.repetitions = 3};
    const option options[] = {DEVICE_OPTIONS(how, engine.device), TIMING_OPTIONS(how), {0}};
    const command program = {"bench_onnx", "[OPTION]... FILE.onnx [NAME=FILE.npy]...",
                             OPENING_AND_RUNS, options};
    const int count = parse_command_line(&program, argc, argv) - 1;
    if (count < 0)
        usage_error(&program, "name an ONNX file");

    tg_error err = {0};
    tg_arena *arena = tg_arena_new(NULL, &err);
    const tg_view *inputs = load_inputs(arena, argv + 1, count, &err);
    const double started = seconds_now();
    tg_graph *graph = tg_onnx_import(argv[0], NULL, &err);
    tg_runner *runner =
        engine_start(arena, &engine, graph, &(tg_runner_options){.profile = how.profile}, &err);
    tg_graph_free(graph);
    for (int i = 0; i < count && !err.code; i++)
        tg_set_input(runner, argv[1 + i], inputs[i], &err);
    time_opening_and_runs(&how, runner, started, &err);
    tg_arena_free(arena);
    return exit_status(&program, &err);
}
