#include "harness.h"

#define INPUT "--input", "scores=scores.npy"

static void write_files(void) {
    write_text("labels.txt", "ant\nbee\ncat\n");
    write_text("app.json",
               "{\"resources\": {\"names\": \"labels.txt\"}, \"stages\": ["
               "{\"name\": \"scores\", \"type\": \"source\", \"outputs\": \"f32[batch,3]\"},"
               "{\"name\": \"top\", \"type\": \"top_k\", \"inputs\": \"scores\", \"k\": 2},"
               "{\"name\": \"best\", \"type\": \"sink\", \"inputs\": [\"top.0\", \"top.1\"],"
               " \"labels\": \"names\"}]}");
    save_array("scores.npy", TG_VIEW(((float[]){2, 1, 3}), TG_F32, 1, 3));
}

static void test_inspect_shows_the_stages(void **state) {
    (void)state;
    write_files();
    assert_has(tgraph(0, "inspect", "app.json").out, "top = top_k(scores): f32[batch,2], i");
    const json_t *report = tgraph_json(0, "inspect", "app.json");
    assert_string_equal(text_at(report, "stages/2/inputs/1"), "top.1");
    assert_string_equal(text_at(report, "outputs/1/name"), "best.1");
}

static void test_labels_are_shown_and_survive_conversion(void **state) {
    (void)state;
    write_files();
    assert_has(tgraph(0, "run", "app.json", INPUT).out, "[1,2] 2 (cat) 0 (ant)\n");
    write_text("other.txt", "one\r\ntwo\r\nthree\r\n");
    tgraph(0, "convert", "app.json", "moved/app.json", "--resource", "names=other.txt");
    tgraph(0, "convert", "moved/app.json", "app.tgraph");
    assert_string_equal(text_at(tgraph_json(0, "run", "app.tgraph", INPUT), "outputs/1/labels/0"),
                        "three");
    refuses(2, "--resource is for pipelines", "run", "app.tgraph", "--resource", "names=other.txt");
}

static void test_every_problem_gets_a_line(void **state) {
    (void)state;
    write_text("bad.json", "{\"stages\": ["
                           "{\"name\": \"a\", \"type\": \"softmax\", \"inputs\": \"nowhere\"},"
                           "{\"name\": \"b\", \"type\": \"magic\"}]}");
    const outcome result = tgraph(4, "inspect", "bad.json");
    assert_has(result.errors, "nowhere");
    assert_has(result.errors, "\ntgraph: b: ");
    assert_has(result.errors, "problems\n");
}

static void test_an_index_of_shards_is_no_pipeline(void **state) {
    tg_error err = {0};
    tg_tree *tree = tg_record(*state, &err);
    tg_tree_set(tree, "w", tg_tree_get(make_mlp(*state), "fc1.bias", &err), &err);
    tg_save(tree, "shard.safetensors", &err);
    assert_ok(&err);
    write_text("shards.json", "{\"weight_map\": {\"w\": \"shard.safetensors\"}}");
    assert_has(tgraph(0, "inspect", "shards.json").out, "f32[32]");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(test_inspect_shows_the_stages),
        arena_test(test_labels_are_shown_and_survive_conversion),
        arena_test(test_every_problem_gets_a_line),
        arena_test(test_an_index_of_shards_is_no_pipeline),
    };
    return cmocka_run_group_tests(tests, enter_scratch_folder, free_outcomes);
}
