#include "support/shorthand.h"

#include "base/file.h"

#include <stdlib.h>
#include <string.h>

tg_view values_at(const tg_tree *tree, const char *path) {
    tg_error err = {0};
    const tg_view values = tg_tensor_view(tg_tree_tensor(tree, path, &err), &err);
    assert_ok(&err);
    return values;
}

tg_view value_of(tg_arena *arena, tg_var var) {
    tg_error err = {0};
    const tg_view values = tg_tensor_view(tg_eval(arena, var, &err), &err);
    assert_ok(&err);
    return values;
}

void write_text(const char *path, const char *text) {
    write_file(path, text, strlen(text));
}

char *read_file(tg_arena *arena, const char *path, size_t *size) {
    tg_error err = {0};
    char *bytes = tgi_file_read_all(&(tg_allocator){0}, path, 1 << 28, size, &err);
    tg_arena_defer(arena, free, bytes, &err);
    assert_ok(&err);
    return bytes;
}

void free_graph(void *graph) {
    tg_graph_free(graph);
}

void free_runner(void *runner) {
    tg_runner_free(runner);
}

tg_runner *make_runner(tg_arena *arena, const tg_graph *graph, const tg_compile_options *options) {
    tg_error err = {0};
    tg_plan *plan = tg_compile(graph, options, &err);
    tg_runner *runner = tg_runner_new(plan, NULL, &err);
    tg_plan_free(plan);
    tg_arena_defer(arena, free_runner, runner, &err);
    assert_ok(&err);
    return runner;
}
