#include "support/reload.h"

#include "support/shorthand.h"

#include <string.h>

char *saved_bytes(tg_arena *owner, const tg_graph *graph, size_t *size) {
    tg_error error = {0};
    const char *path = scratch_path("saved.tgraph");
    tg_graph_save(graph, path, &error);
    assert_ok(&error);
    return read_file(owner, path, size);
}

tg_graph *reloaded(const tg_graph *graph, const tg_graph_load_options *options) {
    tg_error error = {0};
    tg_arena *scratch = tg_arena_new(NULL, &error);
    size_t sizes[2] = {0};
    const char *first = saved_bytes(scratch, graph, &sizes[0]);
    tg_graph *loaded = tg_graph_load(scratch_path("saved.tgraph"), options, &error);
    assert_ok(&error);
    assert_true(tg_graph_equal(graph, loaded));
    for (int i = 0; i < tg_graph_node_count(graph); i++) {
        assert_string_equal(tg_graph_node_at(loaded, i)->name, tg_graph_node_at(graph, i)->name);
        assert_int_equal(!tg_graph_binding(loaded, i), !tg_graph_binding(graph, i));
    }
    const char *second = saved_bytes(scratch, loaded, &sizes[1]);
    assert_int_equal(sizes[0], sizes[1]);
    assert_memory_equal(first, second, sizes[0]);
    tg_arena_free(scratch);
    return loaded;
}
