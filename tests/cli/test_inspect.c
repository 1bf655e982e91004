#include "harness.h"

#include <string.h>

/* Quotes, an escape sequence, a line break, C1's CSI, and a mark that reverses text. */
#define ODD_NAME                                                                                   \
    "a\"]; <b>&\\\x1b[2J\n\xc2\x9b\xe2\x80\xae \xd0\xb6" /* NOLINT(misc-misleading-*) */

static void assert_plain(const char *text) {
    assert_null(strchr(text, '\x1b'));
    assert_null(strstr(text, "\xc2\x9b"));
    assert_null(strstr(text, "[2J\n"));
}

static void test_a_tree(void **state) {
    tg_error err = {0};
    tg_tree *tree = tg_quantize(*state, make_mlp(*state), "fc1", (tg_quant){0}, NULL, &err);
    tg_tensor *tied = tg_tree_tensor(tree, "fc2.weight", &err);
    tg_tree_set(tree, ODD_NAME, tg_parameter(*state, tied, &err), &err);
    const tg_static sizes = {TG_STATIC_INTS, .array = {7, .integers = (int64_t[7]){4, 5}}};
    tg_tree_set(tree, "sizes", tg_static_field(*state, sizes, &err), &err);
    tg_save(tree, "tree.safetensors", &err);
    assert_ok(&err);

    const char *text = tgraph(0, "inspect", "tree.safetensors").out;
    assert_plain(text);
    assert_has(text, "\\x1b[2J\\x0a\\xc2\\x9b\\xe2\\x80\\xae \xd0\xb6");
    assert_has(text, "f32[8,32], tied to fc2.weight");
    assert_has(text, "affine, 4 bits, groups of 64");
    assert_has(text, "[4, 5, 0, 0, 0, 0, ... 7 in all]");
    assert_has(text, "5 tensors, 288 parameters, 2048 quantized weights, 2.4 kB\n");

    const outcome json = tgraph(0, "inspect", "tree.safetensors", "--json");
    assert_plain(json.out);
    const json_t *report = parse_output(json);
    assert_string_equal(text_at(report, "tree/6/path"), ODD_NAME);
    assert_string_equal(text_at(report, "tree/6/tied_to"), "fc2.weight");
    assert_true(number_at(report, "tree/7/value/1") == 5);
    assert_true(number_at(report, "weights/bytes") == 2432);

    const char *dot = tgraph(0, "inspect", "tree.safetensors", "--dot").out;
    assert_plain(dot);
    assert_has(dot, "[label=\"a\\\"]; <b>&amp;\\\\\\\\x1b[2J");
    assert_has(dot, "n0 -> n1;");
}

static void test_an_array(void **state) {
    (void)state;
    save_array("array.npy", TG_VIEW(((int16_t[]){1, 2}), TG_I16, 2, 1));
    assert_has(tgraph(0, "inspect", "array.npy").out, "i16[2,1]");
    assert_string_equal(text_at(tgraph_json(0, "inspect", "array.npy"), "format"), "npy");
}

static void test_a_graph(void **state) {
    save_mlp(make_mlp(*state), "mlp.tgraph");
    const char *text = tgraph(0, "inspect", "mlp.tgraph").out;
    assert_has(text, "input     x: f32[batch,64]\noutput    y: f32[batch,8]\n");
    assert_has(text, "3 tensors, 2336 parameters, 9.3 kB");
    assert_has(text, " 2 project\n");
    assert_has(tgraph(0, "inspect", "mlp.tgraph", "--nodes", "--size", "batch=3").out,
               "f32[3,32] = tanh(");
    assert_has(tgraph(0, "inspect", "mlp.tgraph", "--weights").out, "model.fc1.bias");
    const json_t *report = tgraph_json(0, "inspect", "mlp.tgraph");
    assert_string_equal(text_at(report, "inputs/0/shape/0"), "batch");
    assert_true(number_at(report, "ops/project") == 2);
    assert_true(json_array_size(json_at(report, "graph/nodes")) > 5);
    refuses(6, "no symbol \"rows\"", "inspect", "mlp.tgraph", "--size", "rows=3");
}

static void test_a_graphs_names_stay_text(void **state) {
    (void)state;
    tg_trace *t = tg_trace_new(NULL);
    tg_scope_begin(t, "%s", ODD_NAME);
    const tg_var x = tg_input(t, ODD_NAME, TG_F32, TG_SHAPE(tg_symbol(t, ODD_NAME)));
    tg_output(t, ODD_NAME, tg_exp(x));
    tg_scope_end(t);
    save_trace(t, "odd.tgraph");
    assert_plain(tgraph(0, "inspect", "odd.tgraph", "--nodes").out);
    assert_plain(tgraph(0, "inspect", "odd.tgraph", "--dot").out);
    assert_plain(tgraph(0, "inspect", "odd.tgraph", "--json").out);
    assert_plain(tgraph(0, "compare", "odd.tgraph").out);
    assert_plain(tgraph(6, "run", "odd.tgraph").errors);
    const outcome timed = tgraph(0, "bench", "odd.tgraph", "--profile", "--runs", "1");
    assert_plain(timed.out);
    assert_plain(timed.errors);
    assert_string_equal(text_at(tgraph_json(0, "inspect", "odd.tgraph"), "outputs/0/name"),
                        ODD_NAME);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(test_a_tree),
        arena_test(test_an_array),
        arena_test(test_a_graph),
        arena_test(test_a_graphs_names_stay_text),
    };
    return cmocka_run_group_tests(tests, enter_scratch_folder, free_outcomes);
}
