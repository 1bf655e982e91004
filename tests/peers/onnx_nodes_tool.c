/*
 * Runs ONNX models for test_onnx_nodes.py, or with an argument lists the supported operators.
 *
 * A request on stdin is the line "SAMPLES COUNT PATH" and COUNT inputs, which serve as samples too
 * if SAMPLES is 1. The reply is the line "CODE COUNT MESSAGE" and COUNT outputs. A tensor is the
 * line "DTYPE RANK SIZE... NAME" and its bytes.
 */
#include <tgraph/tgraph.h>

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { LINE_BYTES = 4096, MAX_INPUTS = 64, SECONDS_FOR_A_MODEL = 60 };

static char *read_line(tg_arena *arena, tg_error *err) {
    char *line = tg_arena_alloc(arena, LINE_BYTES, err);
    if (!line || !fgets(line, LINE_BYTES, stdin))
        exit(line ? EXIT_SUCCESS : EXIT_FAILURE);
    line[strcspn(line, "\n")] = '\0';
    return line;
}

static size_t bytes_of(tg_view view) {
    return (size_t)tg_view_count(view) * tg_dtype_size(view.dtype);
}

static tg_onnx_sample read_input(tg_arena *arena, tg_error *err) {
    char *name = read_line(arena, err);
    char *rest = name + strcspn(name, " ");
    *rest++ = '\0';
    tg_dtype dtype = TG_BOOL;
    while (dtype < TG_F64 && strcmp(tg_dtype_name(dtype), name) != 0)
        dtype++;
    int64_t shape[TG_MAX_RANK] = {0};
    const int rank = (int)strtol(rest, &rest, 10);
    for (int axis = 0; axis < rank; axis++)
        shape[axis % TG_MAX_RANK] = strtoll(rest, &rest, 10);
    tg_view values = tg_view_of(NULL, dtype, rank, shape);
    values.data = tg_arena_alloc(arena, bytes_of(values), err);
    if (!values.data || fread(values.data, 1, bytes_of(values), stdin) != bytes_of(values))
        exit(EXIT_FAILURE);
    return (tg_onnx_sample){rest + 1, values};
}

static void write_output(const char *name, tg_view values) {
    printf("%s %d", tg_dtype_name(values.dtype), values.rank);
    for (int axis = 0; axis < values.rank; axis++)
        printf(" %" PRId64, values.shape[axis]);
    printf(" %s\n", name);
    if (bytes_of(values))
        fwrite(values.data, 1, bytes_of(values), stdout);
}

static void serve(tg_arena *arena, tg_device *device) {
    tg_error err = {0};
    char *path = read_line(arena, &err);
    const bool gives_samples = strtol(path, &path, 10);
    const int count = (int)strtol(path, &path, 10);
    tg_onnx_sample inputs[MAX_INPUTS];
    if (count > MAX_INPUTS)
        exit(EXIT_FAILURE);
    for (int i = 0; i < count; i++)
        inputs[i] = read_input(arena, &err);

    alarm(SECONDS_FOR_A_MODEL);
    const tg_onnx_options options = {.samples = inputs, .sample_count = gives_samples ? count : 0};
    tg_graph *graph = tg_onnx_import(path + 1, &options, &err);
    tg_plan *plan = tg_compile(graph, &(tg_compile_options){.device = device}, &err);
    tg_runner *runner = tg_runner_new(plan, NULL, &err);
    for (int i = 0; i < count; i++)
        tg_set_input(runner, inputs[i].input, inputs[i].values, &err);
    const int output_count = tg_run(runner, &err) ? tg_graph_output_count(graph) : 0;
    alarm(0);

    for (char *end = strchr(err.message, '\n'); end; end = strchr(end, '\n'))
        *end = ' ';
    printf("%d %d %s\n", (int)err.code, output_count, err.code ? err.message : "");
    for (int i = 0; i < output_count; i++)
        write_output(tg_graph_output_at(graph, i)->name, tg_get_output_at(runner, i, &err));
    fflush(stdout);
    tg_runner_free(runner);
    tg_plan_free(plan);
    tg_graph_free(graph);
}

int main(int argc, char **argv) {
    (void)argv;
    for (int i = 0; argc > 1 && tg_onnx_operator_at(i); i++)
        puts(tg_onnx_operator_at(i));
    tg_error err = {0};
    tg_arena *arena = tg_arena_new(NULL, &err);
    tg_device *device = tg_device_new(NULL, &err);
    while (argc == 1 && !err.code) {
        serve(arena, device);
        tg_arena_reset(arena);
    }
    tg_device_free(device);
    tg_arena_free(arena);
    if (err.code)
        fprintf(stderr, "%s\n", err.message);
    return err.code != TG_OK;
}
