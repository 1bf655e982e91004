/* Times a ResNet: from its folder to the first result, and then each run. */
#include "models/resnet.h"
#include "common/clock.h"
#include "common/engine.h"
#include "timing.h"
#include "weights.h"

int main(int argc, char **argv) {
    engine_options engine = {0};
    timing how = {.repetitions = 3};
    int batch = 1, side = 224;
    const option options[] = {
        {"--batch", "N", "images in a run (default: 1)", .integer = &batch, .min = 1, .max = 1e4},
        {"--side", "N", "of an image (default: 224)", .integer = &side, .min = 1, .max = 1e4},
        {"--fast", NULL, "with TG_PRECISION_FAST", .flag = &engine.is_fast},
        DEVICE_OPTIONS(how, engine.device),
        TIMING_OPTIONS(how),
        {0},
    };
    const command program = {"bench_resnet", "[OPTION]... FOLDER", OPENING_AND_RUNS, options};
    if (parse_command_line(&program, argc, argv) != 1)
        usage_error(&program, "name one model folder");

    tg_error err = {0};
    tg_arena *arena = tg_arena_new(NULL, &err);
    const tg_tensor *images = random_floats(&(weight_maker){arena, .seed = 1, .err = &err},
                                            TG_VIEW(NULL, TG_F32, batch, 3, side, side), 0, 2);

    const double started = seconds_now();
    const resnet model = resnet_load(arena, argv[0], &err);
    tg_trace *trace = tg_trace_new(&err);
    tg_use(trace, "model", model.weights);
    const tg_var input =
        tg_input(trace, "images", TG_F32, TG_SHAPE(tg_batch(trace), 3, side, side));
    tg_output(trace, "logits", resnet_classify(&model, input));
    tg_graph *graph = tg_trace_finish(trace, &err);
    tg_runner *runner =
        engine_start(arena, &engine, graph, &(tg_runner_options){.profile = how.profile}, &err);
    tg_graph_free(graph);
    tg_set_input(runner, "images", tg_tensor_view(images, &err), &err);
    time_opening_and_runs(&how, runner, started, &err);
    tg_arena_free(arena);
    return exit_status(&program, &err);
}
