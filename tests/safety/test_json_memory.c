/* jansson takes its memory from `malloc`. When that fails, so does the call, and says why. */
#include "safety/models.h"

#include <errno.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

static tg_allocator current;

/* Whether memory stays short after a failure, as it does under a cap. */
static bool lasts, has_failed;

static void *allocate(size_t size) {
    void *block = lasts && has_failed ? NULL : current.reallocate(current.context, NULL, size);
    has_failed = has_failed || !block;
    errno = block ? errno : ENOMEM;
    return block;
}

static void release(void *block) {
    current.reallocate(current.context, block, 0);
}

typedef struct trial {
    void (*work)(tg_error *error);
} trial;

static void in_jansson(tg_allocator allocator, void *context, tg_error *error) {
    current = allocator;
    has_failed = false;
    json_set_alloc_funcs(allocate, release);
    ((const trial *)context)->work(error);
    json_set_alloc_funcs(malloc, free);
}

static void check(void (*work)(tg_error *error)) {
    for (int turn = 0; turn < 2; turn++) {
        lasts = turn;
        assert_true(fail_each_allocation(in_jansson, &(trial){work}) > 5);
    }
}

/* Its lexer's buffer grows at 16 bytes and at each doubling: within a token, or at its last byte.
 */
static void parse_tokens_of_every_length(tg_error *error) {
    tg_pipeline *pipeline = tg_pipeline_load(scratch_path("tokens.json"), NULL, error);
    tg_pipeline_free(pipeline);
}

static void a_token_may_end_where_memory_does(void **state) {
    (void)state;
    for (int length = 12; length < 70; length += length % 16 == 2 ? 10 : 1) {
        char text[256];
        snprintf(text, sizeof text, "{\"stages\": [{\"name\": \"%0*d\", \"type\": \"sink\"}]}",
                 length, 0);
        write_text(scratch_path("tokens.json"), text);
        check(parse_tokens_of_every_length);
        snprintf(text, sizeof text,
                 "{\"stages\": [{\"name\": \"a\", \"type\": \"top_k\", \"k\": 1.%0*d}]}", length,
                 0);
        write_text(scratch_path("tokens.json"), text);
        check(parse_tokens_of_every_length);
    }
}

static void save_and_load_tree(tg_error *error) {
    tg_tree *tree = small_weights();
    tg_tree_set(tree, "name",
                tg_static_field(arena, (tg_static){TG_STATIC_STRING, .string = "caf\u00e9"}, &err),
                &err);
    tg_save(tree, scratch_path("model.safetensors"), error);
    const tg_tree *loaded = tg_load(arena, scratch_path("model.safetensors"), NULL, error);
    assert_true(error->code || tg_tree_same_structure(tree, loaded, &err));
}

static void load_shards_and_write_config(tg_error *error) {
    const tg_tree *loaded =
        tg_load(arena, scratch_path("model.safetensors.index.json"), NULL, error);
    tg_save_mlx_config(tg_quantize(arena, loaded, NULL, (tg_quant){0}, NULL, error),
                       scratch_path("config.json"), scratch_path("written.json"), error);
}

static void trees(void **state) {
    (void)state;
    check(save_and_load_tree);
    write_text(scratch_path("config.json"), "{\"model_type\": \"small\", \"rms_norm_eps\": 1e-05}");
    write_text(scratch_path("model.safetensors.index.json"),
               "{\"weight_map\": {\"first.weight\": \"model.safetensors\","
               "\"second.weight\": \"model.safetensors\"}}");
    check(load_shards_and_write_config);
}

static void save_and_load_graph(tg_error *error) {
    const tg_graph *graph = keep_graph(small_graph(small_weights(), (tg_allocator){0}, &err));
    tg_graph_save(graph, scratch_path("graph"), error);
    tg_graph *loaded = tg_graph_load(scratch_path("graph"), NULL, error);
    assert_true(error->code || tg_graph_equal(graph, loaded));
    tg_graph_free(loaded);
}

static void wire_and_save_pipeline(tg_error *error) {
    tg_pipeline *pipeline = tg_pipeline_load(scratch_path("pipeline.json"), NULL, error);
    tg_graph_free(tg_pipeline_graph(pipeline, error));
    tg_pipeline_save(pipeline, scratch_path("written.json"), error);
    tg_pipeline_free(pipeline);
}

static void graphs_and_pipelines(void **state) {
    (void)state;
    check(save_and_load_graph);
    write_text(scratch_path("labels.json"), "[\"cat\", \"dog\"]");
    write_text(scratch_path("pipeline.json"),
               "{\"resources\": {\"names\": \"labels.json\"}, \"stages\": ["
               "{\"name\": \"x\", \"type\": \"source\", \"outputs\": \"f32[2]\"},"
               "{\"name\": \"y\", \"type\": \"sink\", \"inputs\": \"x\", \"labels\": \"names\"}]}");
    check(wire_and_save_pipeline);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workbench_test(a_token_may_end_where_memory_does),
        workbench_test(trees),
        workbench_test(graphs_and_pipelines),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
