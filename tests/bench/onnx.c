/* Times an ONNX file on given inputs: from opening it to the first result, and then each run. */
#include "common/clock.h"
#include "timing.h"

#include <stdio.h>
#include <string.h>
#include <tgraph/tgraph.h>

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

static tg_runner *open_model(const char *path, const tg_device_options *options, bool profile,
                             tg_error *err) {
    tg_graph *graph = tg_onnx_import(path, NULL, err);
    tg_device *device = tg_device_new(options, err);
    tg_plan *plan = tg_compile(graph, &(tg_compile_options){.device = device}, err);
    tg_runner *runner = tg_runner_new(plan, &(tg_runner_options){.profile = profile}, err);
    tg_plan_free(plan);
    tg_device_free(device);
    tg_graph_free(graph);
    return runner;
}

static void run_once(void *runner, tg_error *err) {
    tg_run(runner, err);
}

int main(int argc, char **argv) {
    tg_device_options device = {0};
    timing how = {.repetitions = 3};
    const option options[] = {DEVICE_OPTIONS(how, device), TIMING_OPTIONS(how), {0}};
    const command program = {"bench_onnx", "[OPTION]... FILE.onnx [NAME=FILE.npy]...",
                             "Prints milliseconds: from opening the model to its first result, "
                             "then of a run.",
                             options};
    const int count = parse_command_line(&program, argc, argv) - 1;
    if (count < 0)
        usage_error(&program, "name an ONNX file");

    tg_error err = {0};
    tg_arena *arena = tg_arena_new(NULL, &err);
    const tg_view *inputs = load_inputs(arena, argv + 1, count, &err);
    const double started = seconds_now();
    tg_runner *runner = open_model(argv[0], &device, how.profile, &err);
    for (int i = 0; i < count && !err.code; i++)
        tg_set_input(runner, argv[1 + i], inputs[i], &err);
    if (tg_run(runner, &err) && !how.turns)
        printf("open %.3f\n", (seconds_now() - started) * 1e3);

    time_works(&how, &(work){"run", run_once, runner, 1, MILLISECONDS, runner}, 1, &err);
    tg_runner_free(runner);
    tg_arena_free(arena);
    return exit_status(&program, &err);
}
