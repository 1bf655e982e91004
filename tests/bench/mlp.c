/* Times one call of a tiny MLP, where the cost of a run counts for more than the arithmetic. */
#include "mlp.h"
#include "common/engine.h"
#include "timing.h"
#include "weights.h"

static tg_graph *trace_mlp(weight_maker *make) {
    tg_trace *trace = tg_trace_new(make->err);
    tg_var x = tg_input(trace, "x", TG_F32, TG_SHAPE(tg_batch(trace), MLP_INPUTS));
    for (int i = 0; i < MLP_LAYERS; i++) {
        const tg_tree *layer = random_biased_matrix(make, MLP_WIDTHS[i + 1], MLP_WIDTHS[i]);
        x = tg_linear(i ? tg_relu(x) : x, layer, "");
    }
    tg_output(trace, "y", x);
    return tg_trace_finish(trace, make->err);
}

static void run_calls(void *runner, tg_error *err) {
    for (int call = 0; call < MLP_CALLS; call++)
        tg_run(runner, err);
}

int main(int argc, char **argv) {
    engine_options engine = {.device.threads = 1};
    timing how = {.repetitions = 3};
    const char *format = "f32";
    int rows = 1;
    const option options[] = {
        {"--batch", "N", "rows in a call (default: 1)", .integer = &rows, .min = 1, .max = 1e6},
        {"--format", "NAME", "of the weights (default: f32)", .text = &format},
        DEVICE_OPTIONS(how, engine.device),
        TIMING_OPTIONS(how),
        {0},
    };
    const command program = {"bench_mlp", "[OPTION]...",
                             "Prints the microseconds of a call of an MLP 32-64-64-8, by default "
                             "on one thread.",
                             options};
    if (parse_command_line(&program, argc, argv))
        usage_error(&program, "it takes only options");

    tg_error err = {0};
    tg_arena *arena = tg_arena_new(NULL, &err);
    weight_maker make = {arena, weight_format_named(&program, format), 1, &err};
    tg_graph *graph = trace_mlp(&make);
    tg_runner *runner =
        engine_start(arena, &engine, graph, &(tg_runner_options){.profile = how.profile}, &err);
    tg_graph_free(graph);

    const tg_tensor *x = random_floats(&make, TG_VIEW(NULL, TG_F32, rows, MLP_INPUTS), 0, 1);
    float *y = tg_arena_alloc(arena, sizeof *y * rows * MLP_OUTPUTS, &err);
    tg_set_input(runner, "x", tg_tensor_view(x, &err), &err);
    tg_set_output(runner, "y", TG_VIEW(y, TG_F32, rows, MLP_OUTPUTS), &err);
    time_works(&how, &(work){"call", run_calls, runner, MLP_CALLS, MICROSECONDS, runner}, 1, &err);
    tg_arena_free(arena);
    return exit_status(&program, &err);
}
