/* `bench` and `compare`. */
#include "harness.h"

static void test_bench_reports_times(void **state) {
    save_mlp(make_mlp(*state), "mlp.tgraph");
    const json_t *report =
        tgraph_json(0, "bench", "mlp.tgraph", "--size", "batch=5", "--runs", "7", "--profile");
    assert_true(number_at(report, "runs") == 7 && number_at(report, "inputs/x/0") == 5);
    assert_true(number_at(report, "min_ms") <= number_at(report, "median_ms"));
    assert_true(number_at(report, "median_ms") <= number_at(report, "max_ms"));
    assert_true(number_at(report, "first_result_ms") > number_at(report, "open_ms"));
    assert_has(text_at(report, "profile/nodes/0/name"), "fc1");
    assert_has(text_at(report, "profile/nodes/0/ops"), "project");
    assert_true(number_at(report, "profile/nodes/0/calls") == 1);
    assert_true(number_at(report, "profile/kernels/0/steps") == 2);
    assert_int_equal(json_array_size(json_at(report, "profile/ops")), 2);

    const outcome text = tgraph(0, "bench", "mlp.tgraph", "--runs", "2", "--profile");
    assert_has(text.errors, "assuming batch=1");
    assert_has(text.out, "2 runs)");
    assert_has(text.out, "fc2");
}

static void test_generated_integers_are_valid(void **state) {
    tg_trace *t = tg_trace_new(NULL);
    const tg_dim tokens = tg_symbol(t, "tokens");
    const tg_dim capacity = tg_symbol(t, "past + 1");
    const tg_var ids = tg_input(t, "ids", TG_I32, TG_SHAPE(1, tokens));
    const tg_var types = tg_input(t, "types", TG_I64, TG_SHAPE(1, tokens));
    const tg_var positions = tg_input(t, "positions", TG_I64, TG_SHAPE(tokens));
    const tg_var mask = tg_input(t, "mask", TG_I64, TG_SHAPE(tg_dim_add(tokens, tg_dim_of(2))));
    uint64_t seed = 1;
    const tg_var words = tg_constant(t, random_view(*state, &seed, TG_VIEW(NULL, TG_F32, 3, 4)));
    const tg_var one_row = tg_constant(t, random_view(*state, &seed, TG_VIEW(NULL, TG_F32, 1, 4)));
    const tg_var x = tg_add(tg_lookup((tg_weight){words}, ids), tg_take(one_row, types, 0));
    const tg_var cache = tg_state(t, TG_F32, TG_SHAPE(1, 1, capacity, 4), "cache");
    tg_output(t, "cache",
              tg_cache_append(cache, tg_reshape(x, TG_SHAPE(1, 1, tokens, 4)), positions));
    /* In range only if the mask is all ones. */
    tg_output(t, "seen", tg_take(one_row, tg_mul(tg_sub(mask, tg_number(1)), tg_number(9)), 0));
    save_trace(t, "text.tgraph");
    const json_t *report =
        tgraph_json(0, "bench", "text.tgraph", "--size", "tokens=9", "--runs", "1");
    assert_true(number_at(report, "inputs/mask/0") == 11);
    tgraph(0, "compare", "text.tgraph", "--size", "tokens=9", "--size", "past + 1=4");
}

static void test_an_exported_decoder_starts_with_no_past(void **state) {
    (void)state;
    tg_trace *t = tg_trace_new(NULL);
    const tg_var parts[] = {tg_input(t, "past", TG_F32, TG_SHAPE(tg_symbol(t, "past_length"))),
                            tg_input(t, "new", TG_F32, TG_SHAPE(tg_symbol(t, "length")))};
    const tg_var mask = tg_input(t, "mask", TG_F32, TG_SHAPE(tg_symbol(t, "past_length + 1")));
    tg_output(t, "y", tg_mul(tg_concat(parts, 2, 0), mask));
    save_trace(t, "decoder.tgraph");
    assert_has(tgraph(0, "compare", "decoder.tgraph").errors,
               "past_length=0, length=1, past_length + 1=1");
}

/* Only the layer "middle", amid `depth` other nodes on each side, depends on the precision. */
static void save_chain(tg_arena *arena, int depth) {
    tg_error err = {0};
    tg_tree *model = tg_record(arena, &err);
    tg_tree *quantized = tg_quantize(arena, make_mlp(arena), "fc1", (tg_quant){0}, NULL, &err);
    tg_tree_set(model, "middle", tg_tree_get(quantized, "fc1", &err), &err);
    tg_trace *t = tg_trace_new(&err);
    assert_ok(&err);
    tg_use(t, "model", model);
    tg_var x = tg_input(t, "x", TG_F32, TG_SHAPE(4, 64));
    tg_output(t, "same", tg_abs(x));
    for (int i = 0; i < 2 * depth; i++)
        x = tg_add(i == depth ? tg_linear(x, model, "middle") : x, tg_number(i % 2 ? 1 : -1));
    tg_output(t, "y", x);
    save_trace(t, "chain.tgraph");
}

static void test_compare_finds_the_first_node(void **state) {
    save_chain(*state, 1500);
    const json_t *report = tgraph_json(1, "compare", "chain.tgraph", "--tolerance", "1e-4");
    assert_string_equal(text_at(report, "first/op"), "project");
    assert_has(text_at(report, "first/name"), "middle");
    assert_true(json_is_true(json_at(report, "results/0/agrees")));
    assert_true(json_is_false(json_at(report, "results/1/agrees")));
    assert_true(number_at(report, "compiles") <= 34);

    save_chain(*state, 2);
    assert_has(tgraph(1, "compare", "chain.tgraph", "--tolerance", "1e-4").out,
               "they part at node %");
    assert_has(tgraph(0, "compare", "chain.tgraph", "--tolerance", "0.1").out, "they agree");
    report = tgraph_json(0, "compare", "chain.tgraph", "--precision", "reference", "--precision",
                         "exact", "--tier", "portable");
    assert_string_equal(text_at(report, "sides/0/precision"), "reference");
    assert_has(text_at(report, "sides/1/device"), "portable");
    assert_true(number_at(report, "compiles") == 2);
}

static void test_both_sides_start_from_the_same_weights(void **state) {
    tg_error err = {0};
    tg_tree *model = make_mlp(*state);
    tg_tree_make_mutable(*state, model, &err);
    tg_trace *t = tg_trace_new(&err);
    assert_ok(&err);
    tg_use(t, "model", model);
    const tg_var bias = tg_param_at(t, model, "fc1.bias");
    tg_assign(bias, tg_add(bias, tg_number(1)));
    tg_output(t, "y", tg_exp(bias));
    save_trace(t, "step.tgraph");
    assert_has(tgraph(0, "compare", "step.tgraph").out, "state     model.fc1.bias");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(test_bench_reports_times),
        arena_test(test_generated_integers_are_valid),
        arena_test(test_an_exported_decoder_starts_with_no_past),
        arena_test(test_compare_finds_the_first_node),
        arena_test(test_both_sides_start_from_the_same_weights),
    };
    return cmocka_run_group_tests(tests, enter_scratch_folder, free_outcomes);
}
