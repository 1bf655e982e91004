/* Pipeline files, label lists, and the graph files that pipelines read and become. */
#include "harness.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static const char classifier[] =
    "{'resources': {'net': 'net.tgraph', 'names': 'names.txt'}, 'stages': [\r\n"
    "{'name': 'x', 'type': 'source', 'outputs': 'f32[batch,2]'},\r\n"
    "{'name': 'net', 'type': 'model', 'inputs': 'x', 'graph': 'net'},\r\n"
    "{'name': 'top', 'type': 'top_k', 'inputs': 'net', 'k': 2},\r\n"
    "{'name': 'best', 'type': 'sink', 'inputs': ['top.0', 'top.1'], 'labels': 'names'}]}";
static const float pair[] = {1, 2};

static void write_resources(tg_arena *arena) {
    tg_error err = {0};
    tg_graph_save(small_model(arena, 1, NULL), scratch_path("net.tgraph"), &err);
    assert_ok(&err);
    json_file("names.txt", "a\nb\nsum\n");
}

static void files_in_and_one_file_out(void **state) {
    tg_error err = {0};
    write_resources(*state);
    tg_graph_save(graph_of(*state, pipeline_of(*state, classifier, NULL)), scratch_path("whole"),
                  &err);
    assert_false(remove(scratch_path("net.tgraph")));
    const tg_graph *whole =
        kept_graph(*state, tg_graph_load(scratch_path("whole"), NULL, &err), &err);
    assert_values(run_on(make_runner(*state, whole, NULL), TG_VIEW(pair, TG_F32, 1, 2)), 0, 3, 2);
    assert_string_equal(tg_graph_metadata(whole, "best.labels")->values[2], "sum");
    assert_non_null(
        tg_tree_tensor(tg_graph_tree(*state, whole, "net", &err), "model.fc.weight", &err));
}

static void resources_are_overridden(void **state) {
    tg_error err = {0};
    tg_graph_save(small_model(*state, 5, NULL), scratch_path("other.onnx"), &err);
    const tg_graph *graph =
        graph_of(*state, pipeline_of(*state, classifier,
                                     TG_RESOURCES({"net", scratch_path("other.onnx")},
                                                  {"names", .labels = TG_NAMES("p", "q", "r")})));
    assert_values(run_on(make_runner(*state, graph, NULL), TG_VIEW(pair, TG_F32, 1, 2)), 0, 15, 10);
    assert_string_equal(tg_graph_metadata(graph, "best.labels")->values[0], "p");
    for (int i = 0; i < 2; i++) {
        const tg_pipeline_options typo = {.resources =
                                              TG_RESOURCES({i ? "nett" : "f32[batch,2]", "x"})};
        assert_null(tg_pipeline_load(scratch_path("pipeline.json"), &typo, &err));
        assert_error(&err, TG_ERROR_NOT_FOUND, "has no resource");
    }
}

static void paths_survive_other_folders(void **state) {
    tg_error err = {0};
    char before[4096];
    write_resources(*state);
    json_file("near.json", classifier);
    assert_non_null(getcwd(before, sizeof before));
    assert_false(chdir(scratch_path("")) || mkdir("below", 0700));
    const tg_pipeline *near =
        kept_pipeline(*state, tg_pipeline_load("near.json", NULL, &err), &err);
    tg_pipeline_save(near, "below/far.json", &err);
    const tg_pipeline *far =
        kept_pipeline(*state, tg_pipeline_load("below/far.json", NULL, &err), &err);
    assert_false(remove("below/far.json") || remove("below") || chdir(before));
    assert_true(tg_pipeline_equal(near, far));
    assert_non_null(graph_of(*state, far));
}

static void pipelines_clone_compare_and_write_back(void **state) {
    static const char text[] =
        "{\n  'resources': {\n    'net': '../net.onnx',\n    'names': ['a \\'b\\'', 'кот'],\n"
        "    'host': null\n  },\n  'stages': [\n"
        "    {'name': 'x', 'type': 'source', 'outputs': 'f32[2]', 'callback': 'host'},\n"
        "    {'name': 'n', 'type': 'normalize', 'inputs': ['x', 'y.1'], 'mean': [0.1, -3], "
        "'scale': 0.00392156862745098, 'channels_last': true, 'unknown': 1}\n  ]\n}\n";
    tg_error err = {0};
    tg_pipeline *pipeline = pipeline_of(*state, text, NULL);
    tg_pipeline *clone = kept_pipeline(*state, tg_pipeline_clone(pipeline, &err), &err);
    assert_true(tg_pipeline_equal(pipeline, clone));
    assert_true(tg_pipeline_save(clone, scratch_path("saved.json"), &err));
    char written[2][sizeof text + 1] = {{0}};
    for (int i = 0; i < 2; i++) {
        FILE *file = fopen(scratch_path(i ? "saved.json" : "pipeline.json"), "rb");
        assert_true(file && fread(written[i], 1, sizeof text, file) && !fclose(file));
    }
    assert_string_equal(written[0], written[1]);

    static const char *const changes[][2] = {
        {"net.onnx", "met.onnx"}, {"'a ", "'b "},  {"'host':", "'hose':"}, {"'x', 't", "'z', 't"},
        {"'source", "'sourze"},   {"y.1", "y.2"},  {"-3", "-4"},           {"f32", "f16"},
        {"unknown", "unknowm"},   {": 1}", ": 2}"}};
    for (size_t i = 0; i < COUNT(changes); i++) {
        char changed[sizeof text];
        memcpy(changed, text, sizeof text);
        memcpy(strstr(changed, changes[i][0]), changes[i][1], strlen(changes[i][1]));
        assert_false(tg_pipeline_equal(pipeline, pipeline_of(*state, changed, NULL)));
    }
    tg_pipeline_set_resource(clone, &(tg_resource){"host", .callback = never_called}, &err);
    assert_false(tg_pipeline_equal(pipeline, clone));
    assert_null(tg_pipeline_resource_at(pipeline, 2)->callback);
}

static void broken_pipeline_files_are_named(void **state) {
    static const char *const cases[][2] = {
        {"", "is empty"},
        {"{'stages': [],}", "line 1, column 15"},
        {"<html>", "an HTML page"},
        {"[]", "a list \"stages\""},
        {"{'stages': [], 'resource': {}}", "nothing else"},
        {"{'stages': [], 'resources': {'net': 1}}", "\"net\" must be a path"},
        {"{'stages': [{'name': 'a', 'type': 'b'}, {'name': 'a'}]}", "stage 2: it needs a \"name\""},
        {"{'stages': [{'name': 'a', 'type': 'b', 'inputs': [1]}]}", "must be text"},
        {"{'stages': [{'name': 'a', 'type': 'b', 'k': ['1']}]}", "\"k\" must be"},
        {"{'stages': [{'name': 'a', 'type': 'b', 'k': 1, 'k': 2}]}", "duplicate"},
    };
    tg_error err = {0};
    for (size_t i = 0; i < COUNT(cases); i++) {
        assert_null(tg_pipeline_load(json_file("broken.json", cases[i][0]), NULL, &err));
        assert_non_null(strstr(err.message, "broken.json"));
        assert_error(&err, TG_ERROR_FORMAT, cases[i][1]);
    }
    write_file(scratch_path("wide.json"), "\xFF\xFE{\0}\0", 6);
    assert_null(tg_pipeline_load(scratch_path("wide.json"), NULL, &err));
    assert_error(&err, TG_ERROR_FORMAT, "UTF-16");
    assert_non_null(pipeline_of(*state, "\xEF\xBB\xBF{'stages': []}", NULL));
}

static void label_lists_as_people_save_them(void **state) {
    static const char *const lists[] = {"a, b\n\nкот", "\357\273\277a, b\r\n\r\nкот\r\n",
                                        "a, b\r\rкот\r", "a, b \t\n \nкот\n\n \n"};
    write_resources(*state);
    const tg_pipeline *pipeline = pipeline_of(*state, classifier, NULL);
    for (size_t i = 0; i < COUNT(lists); i++) {
        json_file("names.txt", lists[i]);
        const tg_metadata *labels = tg_graph_metadata(graph_of(*state, pipeline), "best.labels");
        assert_int_equal(labels->count, 3);
        for (int line = 0; line < 3; line++)
            assert_string_equal(labels->values[line], TG_NAMES("a, b", "", "кот")[line]);
    }
    static const struct {
        const char bytes[32];
        size_t size;
        const char *cause;
    } broken[] = {
        {"\xFF\xFE"
         "a\0\n\0",
         6, "UTF-16"},
        {"a\ncaf\xE9\nb", 8, "names.txt, line 2: a name or string is not UTF-8"},
        {"version https://git-lfs", 23, "a Git LFS pointer"},
        {"title\na\nb\nc", 11, "4 labels, for 3 classes"},
        {"", 0, "holds no list of labels"},
    };
    for (size_t i = 0; i < COUNT(broken); i++) {
        tg_error err = {0};
        write_file(scratch_path("names.txt"), broken[i].bytes, broken[i].size);
        assert_null(tg_pipeline_graph(pipeline, &err));
        assert_error(&err, err.code, broken[i].cause);
    }
}

static void labels_may_be_a_json_list(void **state) {
    tg_error err = {0};
    write_resources(*state);
    const tg_pipeline *pipeline = pipeline_of(
        *state, classifier, TG_RESOURCES({"names", json_file("names.json", "['a',\n'b',\n'c']")}));
    assert_string_equal(tg_graph_metadata(graph_of(*state, pipeline), "best.labels")->values[1],
                        "b");
    json_file("names.json", "{'0': 'a'}");
    assert_null(tg_pipeline_graph(pipeline, &err));
    assert_error(&err, TG_ERROR_FORMAT, "names.json holds no list of labels");
}

static void use_every_call(tg_allocator allocator, void *context, tg_error *err) {
    const tg_pipeline_options options = {allocator,
                                         TG_RESOURCES({"host", .callback = never_called})};
    tg_pipeline *loaded = tg_pipeline_load(scratch_path("all.json"), &options, err);
    tg_pipeline *pipeline = tg_pipeline_clone(loaded, err);
    tg_pipeline_free(loaded);
    if (context)
        tg_pipeline_add_stage(pipeline, context, err);
    tg_pipeline_save(pipeline, scratch_path("again.json"), err);
    tg_arena *arena = tg_arena_new(&(tg_arena_options){allocator}, err);
    const tg_pipeline_report *report = tg_pipeline_check(arena, pipeline, err);
    tg_pipeline_free(pipeline);
    if (report)
        assert_int_equal(report->problem_count, context != NULL);
    tg_arena_free(arena);
}

static void each_allocation_may_fail(void **state) {
    write_resources(*state);
    json_file(
        "all.json",
        "{'resources': {'net': 'net.tgraph', 'names': 'names.txt', 'list': ['a']}, 'stages': ["
        "{'name': 'x', 'type': 'source', 'outputs': 'u8[h,w,3], f32[n]'},"
        "{'name': 'small', 'type': 'resize', 'inputs': 'x', 'shorter': 4, 'crop': 3},"
        "{'name': 'part', 'type': 'crop', 'inputs': 'small', 'size': 2},"
        "{'name': 'floats', 'type': 'normalize', 'inputs': 'part', 'mean': [1, 2, 3]},"
        "{'name': 'mel', 'type': 'log_mel', 'inputs': 'x.1', 'size': 32},"
        "{'name': 'mean', 'type': 'pool', 'inputs': 'mel'},"
        "{'name': 'host', 'type': 'callback', 'inputs': ['mean', 'floats'], 'outputs': 'f32[n,2]', "
        "'callback': 'host'},"
        "{'name': 'net', 'type': 'model', 'inputs': 'host', 'graph': 'net'},"
        "{'name': 'top', 'type': 'top_k', 'inputs': 'net', 'k': 2},"
        "{'name': 'best', 'type': 'sink', 'inputs': 'top.1', 'labels': 'names'}]}");
    assert_true(fail_each_allocation(use_every_call, NULL) > 50);
    assert_true(fail_each_allocation(use_every_call, &(tg_stage){"bad", "stft", TG_NAMES("x")}) >
                50);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(files_in_and_one_file_out),
        arena_test(resources_are_overridden),
        arena_test(paths_survive_other_folders),
        arena_test(pipelines_clone_compare_and_write_back),
        arena_test(broken_pipeline_files_are_named),
        arena_test(label_lists_as_people_save_them),
        arena_test(labels_may_be_a_json_list),
        arena_test(each_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
