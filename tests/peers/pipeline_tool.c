/* pipeline_tool PIPELINE INPUT.npy OUTPUT.npy RUNS: saves the first output, and prints the median
 * of the runs' milliseconds. With more than one run it lists the steps too. */
#include <stdio.h>
#include <stdlib.h>
#include <tgraph/tgraph.h>
#include <time.h>

enum { MOST_RUNS = 1000 };

static double milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static int compare_times(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv) {
    const long runs = argc == 5 ? strtol(argv[4], NULL, 10) : 0;
    if (runs < 1 || runs > MOST_RUNS)
        return 2;
    tg_error err = {0};
    tg_arena *arena = tg_arena_new(NULL, &err);
    tg_pipeline *pipeline = tg_pipeline_load(argv[1], NULL, &err);
    tg_graph *graph = tg_pipeline_graph(pipeline, &err);
    tg_device *device = tg_device_new(&(tg_device_options){.name = getenv("TGRAPH_DEVICE")}, &err);
    tg_plan *plan = tg_compile(graph, &(tg_compile_options){device}, &err);
    tg_runner *runner = tg_runner_new(plan, &(tg_runner_options){.profile = runs > 1}, &err);
    tg_set_input_at(runner, 0, tg_tensor_view(tg_load_npy(arena, argv[2], &err), &err), &err);
    double times[MOST_RUNS];
    for (long i = 0; i < runs; i++) {
        const double start = milliseconds();
        tg_run(runner, &err);
        times[i] = milliseconds() - start;
    }
    qsort(times, (size_t)runs, sizeof *times, compare_times);
    printf("%.3f\n", times[runs / 2]);
    size_t count = 0;
    const tg_profile_entry *steps = err.code ? NULL : tg_runner_profile(runner, &count);
    for (size_t i = 0; runs > 1 && i < count; i++)
        printf("%8.3f %s (%s)\n", steps[i].seconds * 1e3 / (double)runs, steps[i].ops,
               steps[i].kernel);
    if (!tg_save_npy(tg_get_output_at(runner, 0, &err), argv[3], &err))
        fprintf(stderr, "%s\n", err.message);
    tg_runner_free(runner);
    tg_plan_free(plan);
    tg_device_free(device);
    tg_graph_free(graph);
    tg_pipeline_free(pipeline);
    tg_arena_free(arena);
    return err.code != TG_OK;
}
