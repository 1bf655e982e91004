/* `quantize` and `convert`. */
#include "harness.h"

#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#ifndef _WIN32
#include <sys/wait.h>
#endif

static void assert_holds(tg_arena *arena, const char *path, const tg_tree *expected) {
    tg_error err = {0};
    const tg_tree *actual = tg_load(arena, path, NULL, &err);
    const tg_difference difference = tg_tree_difference(arena, actual, expected, &err);
    const tg_flat flat = tg_tree_flatten(arena, expected, &err);
    assert_ok(&err);
    if (difference.message)
        fail_msg("%s", difference.message);
    for (size_t i = 0; i < flat.count; i++)
        assert_same_bits(values_at(actual, flat.paths[i]), values_at(expected, flat.paths[i]));
}

static double error_of_first_layer(tg_arena *arena, const tg_tree *tree, tg_quant quant) {
    const tg_quantized *layer =
        tg_quantize_tensor(arena, tg_tree_tensor(tree, "fc1.weight", NULL), quant, NULL);
    const tg_view decoded = tg_tensor_view(tg_dequantize(arena, layer, NULL), NULL);
    const tg_view dense = values_at(tree, "fc1.weight");
    double change = 0, whole = 0;
    for (int64_t i = 0; i < tg_view_count(dense); i++) {
        change = hypot(change, tg_view_get(dense, i) - tg_view_get(decoded, i));
        whole = hypot(whole, tg_view_get(dense, i));
    }
    return change / whole;
}

static void test_a_tree_is_quantized_as_the_library_does(void **state) {
    tg_arena *arena = *state;
    tg_error err = {0};
    tg_tree *tree = make_mlp(arena);
    tg_tree_set(tree, "tied", tg_tree_get(tree, "fc1", &err), &err);
    tg_save(tree, "dense.safetensors", &err);
    assert_ok(&err);

    const outcome result =
        tgraph(0, "quantize", "dense.safetensors", "new/q.safetensors", "--json");
    assert_string_equal(result.errors, "tgraph: quantized 1 of 1: fc1\n");
    assert_true(fabs(number_at(parse_output(result), "layers/0/error") -
                     error_of_first_layer(arena, tree, (tg_quant){0})) < 1e-9);
    assert_holds(arena, "new/q.safetensors",
                 tg_quantize(arena, tree, NULL, (tg_quant){0}, NULL, NULL));

    tgraph(0, "quantize", "dense.safetensors", "q.safetensors", "--select", "tied", "--bits", "6");
    tree = tg_quantize(arena, tree, "tied", (tg_quant){.bits = 6}, NULL, NULL);
    assert_holds(arena, "q.safetensors", tree);
    assert_has(tgraph(0, "quantize", "q.safetensors", "q.safetensors", "--mode", "mxfp4").out,
               "  fc2\n1 layer quantized");
    assert_holds(arena, "q.safetensors",
                 tg_quantize(arena, tree, NULL, (tg_quant){TG_QUANT_MXFP4}, NULL, NULL));

    refuses(5, "no layer to quantize", "quantize", "q.safetensors", "no");
    refuses(6, "groups of 64", "quantize", "dense.safetensors", "no", "--select", "fc2");
    refuses(3, "fc9", "quantize", "dense.safetensors", "no", "--select", "fc9");
    refuses(5, "no width of 7 bits", "quantize", "dense.safetensors", "no", "--bits", "7");
    refuses(5, "q4_k", "quantize", "dense.safetensors", "no", "--mode", "q4_k");
    assert_int_not_equal(access("no", F_OK), 0);
}

static void test_a_folder_gets_its_config_and_tokenizer(void **state) {
    assert_int_equal(mkdir("dense", 0700), 0);
    assert_true(tg_save(make_mlp(*state), "dense/model.safetensors", NULL));
    write_text("dense/config.json", "{\"width\": 64}");
    write_text("dense/tokenizer.json", "words");
    tgraph(0, "quantize", "dense", "small", "--bits", "8", "--group-size", "32");
    assert_int_equal(count_entries("small"), 3);
    json_t *config = json_load_file("small/config.json", 0, NULL);
    assert_true(number_at(config, "quantization/bits") == 8 && number_at(config, "width") == 64);
    json_decref(config);

    tgraph(0, "quantize", "dense", "dense");
    assert_has(tgraph(0, "quantize", "dense", "mixed", "--group-size", "32").errors,
               "did not write the config.json");
    char *words = read_text("dense/tokenizer.json");
    assert_string_equal(words, "words");
    free(words);
    write_text("small/model.safetensors.index.json", "{}");
    refuses(2, "holds shards", "convert", "dense", "small");
}

static void test_a_graph_is_quantized(void **state) {
    const tg_tree *tree = make_mlp(*state);
    const tg_quant quant = {.bits = 8, .group_size = 32};
    uint64_t seed = 2;
    save_array("x.npy", random_view(*state, &seed, TG_VIEW(NULL, TG_F32, 3, 64)));
    save_mlp(tree, "mlp.tgraph");
    save_mlp(tg_quantize(*state, tree, NULL, quant, NULL, NULL), "traced.tgraph");
    const outcome result = tgraph(0, "quantize", "mlp.tgraph", "mlp.tgraph", "--bits", "8",
                                  "--group-size", "32", "--json");
    assert_has(result.errors, "quantized 2 of 2: model.fc2");
    assert_true(fabs(number_at(parse_output(result), "layers/0/error") -
                     error_of_first_layer(*state, tree, quant)) < 1e-9);
    tgraph(0, "run", "mlp.tgraph", "--input", "x=x.npy", "--output", "actual");
    tgraph(0, "run", "traced.tgraph", "--input", "x=x.npy", "--output", "expected");
    assert_same_bits(load_array(*state, "actual/y.npy"), load_array(*state, "expected/y.npy"));
}

static void test_trees_and_arrays_convert(void **state) {
    const tg_tree *tree = make_mlp(*state);
    assert_true(tg_save(tree, "a.safetensors", NULL));
    tgraph(0, "convert", "a.safetensors", "a.safetensors");
    assert_holds(*state, "a.safetensors", tree);
    tgraph(0, "convert", "a.safetensors", "half.safetensors", "--dtype", "bf16");
    assert_holds(*state, "half.safetensors", tg_tree_cast(*state, tree, NULL, TG_BF16, NULL));
    tgraph(0, "convert", "a.safetensors", "bias.npy", "--select", "fc1.bias");
    tgraph(0, "convert", "bias.npy", "bias.safetensors");
    assert_same_bits(values_at(tg_load(*state, "bias.safetensors", NULL, NULL), "array"),
                     values_at(tree, "fc1.bias"));
    tgraph(0, "quantize", "a.safetensors", "q.safetensors", "--bits", "8", "--group-size", "32");
    tgraph(0, "convert", "q.safetensors", "fc2.npy", "--select", "fc2");
    assert_close(load_array(*state, "fc2.npy"), values_at(tree, "fc2.weight"), 0.01);

    refuses(2, "choose one with --select", "convert", "a.safetensors", "all.npy");
    refuses(5, "cannot write this as .gguf", "convert", "a.safetensors", "a.gguf");
    refuses(2, "a part of itself", "convert", "a.safetensors", "./a.safetensors", "--select",
            "fc1");
    assert_holds(*state, "a.safetensors", tree);
}

static void test_graphs_convert(void **state) {
    const tg_tree *tree = make_mlp(*state);
    save_mlp(tree, "g.tgraph");
    tgraph(0, "convert", "g.tgraph", "g.tgraph", "--size", "batch=2");
    assert_has(tgraph(0, "inspect", "g.tgraph").out, "y: f32[2,8]");
    tgraph(0, "convert", "g.tgraph", "w.npy", "--weights", "--select", "model.fc2");
    assert_same_bits(load_array(*state, "w.npy"), values_at(tree, "fc2.weight"));
    refuses(2, "a part of itself", "convert", "g.tgraph", "g.tgraph", "--weights");
    refuses(2, "add --weights", "convert", "g.tgraph", "h.tgraph", "--dtype", "f16");
    refuses(5, "cannot write this as .onnx", "convert", "g.tgraph", "g.onnx");
}

#ifndef _WIN32
/* Wherever the signal lands among the files, all are written. */
static void test_an_interrupt_waits_for_the_files(void **state) {
    enum { OUTPUTS = 200 };
    tg_trace *t = tg_trace_new(NULL);
    for (int i = 0; i < OUTPUTS; i++) {
        char name[16];
        snprintf(name, sizeof name, "%d", i);
        tg_output(t, name, tg_scalar(t, TG_F32, i));
    }
    save_trace(t, "many.tgraph");
    signal(SIGINT, SIG_DFL);
    const pid_t child = start_tgraph(WORDS("run", "many.tgraph", "--output", "many"), CAPTURED);
    for (siginfo_t ended = {0}; count_entries("many") <= 0 && !ended.si_pid; usleep(100))
        waitid(P_PID, (id_t)child, &ended, WEXITED | WNOHANG | WNOWAIT);
    kill(child, SIGINT);
    const outcome result = finish_tgraph(child);
    assert_true(result.status == -SIGINT || (!result.status && !*result.errors));
    assert_int_equal(count_entries("many"), OUTPUTS);
    assert_values(load_array(*state, "many/199.npy"), 0, 199);
}
#endif

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(test_a_tree_is_quantized_as_the_library_does),
        arena_test(test_a_folder_gets_its_config_and_tokenizer),
        arena_test(test_a_graph_is_quantized),
        arena_test(test_trees_and_arrays_convert),
        arena_test(test_graphs_convert),
        posix_arena_test(test_an_interrupt_waits_for_the_files),
    };
    return cmocka_run_group_tests(tests, enter_scratch_folder, free_outcomes);
}
