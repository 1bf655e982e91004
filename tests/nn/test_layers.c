#include "ops/harness.h"

#include <math.h>

static tg_tree *model;

static void put(const char *path, const char *text) {
    tg_error err = {0};
    tg_tensor *tensor = tg_tensor_constant(arena, array(text), &err);
    tg_tree_set(model, path, tg_parameter(arena, tensor, &err), &err);
    assert_ok(&err);
}

static const tg_tree *new_model(void) {
    model = tg_record(arena, NULL);
    put("block.full.weight", "f32[2,3] 1 2 3 4 5 6");
    put("block.full.bias", "f16[2] 10 20");
    put("block.plain.weight", "f32[1,3] 1 1 1");
    tg_tree_set(model, "block.plain.bias", tg_optional(arena, NULL, NULL), NULL);
    put("block.norm.weight", "bf16[2] 1 2");
    put("block.norm.bias", "f32[2] 10 20");
    put("block.odd.weight", "f32[2,3]");
    put("block.odd.bias", "f32[1]");
    put("block.codes.weight", "u32[1,4]");
    put("block.codes.scales", "f32[1,1]");
    put("block.codes.biases", "f32[1,1]");
    return model;
}

static const tg_tree *block(void) {
    return tg_subtree(trace, new_model(), "block");
}

static void dense_layers(void) {
    tg_use(trace, "model", new_model());
    const tg_var x = given("f32[2,3] 1 0 0 0 1 1");
    expect(tg_linear(x, model, "block.full"), "f32[2,2] 11 24 15 31");
    expect(tg_linear(tg_cast(x, TG_BF16), model, "block.full"), "bf16[2,2] 11 24 15 31");
    const tg_tree *plain = tg_subtree(trace, model, "block.plain");
    expect(tg_linear(x, plain, NULL), "f32[2,1] 1 2");
    expect(tg_linear(x, plain, ""), "f32[2,1] 1 2");
    expect(tg_embedding(given("i32[1,2] 1 0"), model, "block.full"), "f32[1,2,3] 4 5 6 1 2 3");
    const tg_var row = given("f16[2] 3 4");
    expect(tg_rms_norm(row, model, "block.norm", 3.5), "f16[2] 0.75 2");
    expect(tg_layer_norm(row, model, "block.norm", 0.75), "f16[2] 9.5 21");
}

static void quantized_layers(void) {
    precision = TG_PRECISION_EXACT;
    const int widths[] = {2, 3, 4, 5, 6, 8};
    for (size_t i = 0; i < COUNT(widths); i++) {
        tg_error err = {0};
        const tg_tensor *dense = tg_tensor_constant(arena, array("f32[5,64]"), &err);
        const tg_quantized *layer =
            tg_quantize_tensor(arena, dense, (tg_quant){.bits = widths[i], .group_size = 32}, &err);
        const tg_var matrix = tg_param(trace, tg_dequantize(arena, layer, &err));
        assert_ok(&err);
        const tg_var x = given("f32[3,64]");
        const tg_var ids = given("i32[2] 4 0");
        expect_alike(tg_linear(x, layer, ""), tg_matmul(x, tg_swap_axes(matrix, 0, 1)), 1e-5);
        expect_alike(tg_embedding(ids, layer, ""), tg_take(matrix, ids, 0), 0);
        expect_alike(tg_weight_values(tg_weight_at(trace, layer, "")), matrix, 0);
    }
}

static void heads(void) {
    const tg_var x = given("i32[1,2,4] 1 2 3 4 5 6 7 8");
    expect(tg_split_heads(x, 2), "i32[1,2,2,2] 1 2 5 6 3 4 7 8");
    expect_alike(tg_merge_heads(tg_split_heads(x, 2)), x, 0);
}

static void nodes_are_named_by_the_whole_path(void **state) {
    (void)state;
    begin_trace();
    tg_scope_begin(trace, "outer");
    const tg_var y = tg_linear(given("f32[3]"), block(), "full");
    tg_output(trace, "y", y);
    tg_output(trace, "after", tg_neg(y));
    tg_scope_end(trace);
    tg_error err = {0};
    tg_graph *graph = tg_trace_finish(trace, &err);
    trace = NULL;
    assert_ok(&err);
    assert_string_equal(tg_graph_node_at(graph, tg_graph_output_at(graph, 0)->outlet.node)->name,
                        "block.full");
    assert_string_equal(tg_graph_node_at(graph, tg_graph_output_at(graph, 1)->outlet.node)->name,
                        "outer");
    tg_graph_free(graph);
    end_trace();
}

/* Self-attention with zero queries, so that each token gives the mean of the values it sees. */
static tg_graph *running_mean_graph(tg_error *err) {
    tg_trace *t = tg_trace_new(err);
    const tg_dim tokens = tg_symbol(t, "tokens");
    const tg_var x = tg_input(t, "x", TG_F32, TG_SHAPE(tg_batch(t), 1, tokens, 1));
    const tg_var positions = tg_input(t, "positions", TG_I32, TG_SHAPE(tg_batch(t), tokens));
    const tg_var queries = tg_full(t, TG_F32, tg_var_shape(x), 0);
    tg_output(
        t, "y",
        tg_cached_attention(queries, x, x, positions, 0, &(tg_cache_options){.dtype = TG_F16}));
    return tg_trace_finish(t, err);
}

static tg_view step(tg_runner *runner, int64_t tokens, const float *x, const int32_t *positions,
                    tg_error *err) {
    tg_set_input(runner, "x", TG_VIEW(x, TG_F32, 2, 1, tokens, 1), err);
    tg_set_input(runner, "positions", TG_VIEW(positions, TG_I32, 2, tokens), err);
    tg_run(runner, err);
    return tg_get_output(runner, "y", err);
}

static void the_cache_carries_over_and_rewinds(void **state) {
    for (int reference = 0; reference < 2; reference++) {
        tg_error err = {0};
        tg_graph *graph = running_mean_graph(&err);
        tg_plan *plan = tg_compile(graph, &(tg_compile_options){.reference = reference}, &err);
        tg_runner *runner = tg_runner_new(plan, NULL, &err);
        tg_tree *cache = tg_graph_make_state(*state, graph, "cache",
                                             TG_SIZES({"batch", 2}, {"capacity", 4}), &err);
        tg_set_state(runner, "cache", cache, &err);
        const tg_view unused = {&(float){NAN}, TG_F32, 4, {2, 1, 4, 1}};
        tg_tensor_write(tg_tree_tensor(cache, "0.keys", &err), unused, &err);
        tg_tensor_write(tg_tree_tensor(cache, "0.values", &err), unused, &err);
        assert_ok(&err);

        assert_values(step(runner, 2, (float[]){2, 4, 10, 20}, (int32_t[]){0, 1, 0, 1}, &err), 1e-6,
                      2, 3, 10, 15);
        assert_values(step(runner, 1, (float[]){9, 30}, (int32_t[]){2, 1}, &err), 1e-6, 5, 20);
        step(runner, 1, (float[]){1, 1}, (int32_t[]){3, 4}, &err);
        assert_error(&err, TG_ERROR_INDEX, "position 4 is outside a cache of capacity 4");
        assert_values(step(runner, 1, (float[]){1, 5}, (int32_t[]){3, 2}, &err), 1e-6, 4, 15);
        tg_runner_free(runner);
        tg_plan_free(plan);
        tg_graph_free(graph);
    }
}

static void a_disabled_cache_is_causal_attention(void) {
    const tg_var x = given("f32[2,2,5,4]"), positions = tg_iota(trace, TG_I32, tg_var_dim(x, 2));
    const tg_cache_options none = {.scale = 0.3, .disabled = true};
    expect_alike(tg_cached_attention(x, x, x, positions, 0, &none),
                 tg_attention(x, x, x, &(tg_attention_options){0.3, .positions = positions}), 1e-6);
}

static void a_cache_takes_a_mask_and_a_bias(void **state) {
    for (int disabled = 0; disabled < 2; disabled++) {
        tg_error err = {0};
        tg_trace *t = tg_trace_new(&err);
        const tg_var x = tg_input(t, "x", TG_F32, TG_SHAPE(1, 1, 3, 1));
        const tg_dim keys = TG_DIM(disabled ? 3 : 5);
        const tg_var slots = tg_iota(t, TG_F32, keys);
        /* The keys weigh 1, 0 and 3. */
        const tg_cache_options cache = {.capacity = keys,
                                        .disabled = disabled,
                                        .mask = tg_not_equal(slots, tg_number(1)),
                                        .bias = tg_log1p(slots)};
        tg_output(t, "y",
                  tg_cached_attention(tg_mul(x, tg_number(0)), x, x, tg_iota(t, TG_I32, TG_DIM(3)),
                                      0, &cache));
        tg_graph *graph = tg_trace_finish(t, &err);
        tg_runner *runner = tg_runner_from_graph(graph, NULL, &err);
        if (!disabled)
            tg_set_state(runner, "cache", tg_graph_make_state(*state, graph, "cache", NULL, &err),
                         &err);
        const float values[] = {4, 100, 8};
        tg_set_input(runner, "x", TG_VIEW(values, TG_F32, 1, 1, 3, 1), &err);
        tg_run(runner, &err);
        assert_ok(&err);
        assert_values(tg_get_output(runner, "y", &err), 1e-6, 4, 4, 7);
        tg_runner_free(runner);
        tg_graph_free(graph);
    }
}

static void one_position_does_not_serve_several_tokens(void **state) {
    (void)state;
    const char *text = "must have one for each token of f32[1,1,3,2]";
    assert_refused(tg_rope(given("f32[1,1,3,2]"), tg_number(5), NULL), TG_ERROR_SHAPE, text);
    assert_refused(tg_cached_attention(given("f32[1,1,3,2]"), given("f32[1,1,3,2]"),
                                       given("f32[1,1,3,2]"), given("i32[1,1] 0"), 0, NULL),
                   TG_ERROR_SHAPE, text);
}

static void a_missing_path_shows_what_is_there(void **state) {
    const tg_code code = TG_ERROR_NOT_FOUND;
    assert_refused(
        tg_subtree(trace, block(), "ful.weight"), code,
        "block.ful.weight is missing from the tree; block has full, plain, norm, odd, codes");
    assert_refused(tg_subtree(trace, new_model(), "full"), code, "tree; its top level has block");
    assert_refused(tg_linear(given("f32[3]"), block(), "full.weight"), code,
                   "; block.full.weight has no parts");
    tg_tree *many = tg_list(*state, NULL);
    for (int i = 0; i < 1000; i++)
        tg_tree_append(many, tg_record(*state, NULL), NULL);
    tg_trace *t = tg_trace_new(NULL);
    tg_subtree(t, many, "1000");
    tg_error err = {0};
    tg_trace_finish(t, &err);
    assert_error(&err, code, ", 53, ...");
}

static const tg_tree *quantized_block(void) {
    new_model();
    put("block.table.weight", "f32[2,64]");
    return tg_quantize(arena, model, "block.table", (tg_quant){0}, NULL, NULL);
}

static void codes_are_not_taken_for_a_weight(void **state) {
    (void)state;
    assert_refused(tg_param_at(trace, quantized_block(), "block.table.weight"), TG_ERROR_ARGUMENT,
                   "\"block.table\" is quantized");
    assert_refused(
        tg_param_at(trace, tg_subtree(trace, quantized_block(), "block.table"), "weight"),
        TG_ERROR_ARGUMENT, "tg_weight_at");
}

static void errors(void **state) {
    (void)state;
    const tg_code shape = TG_ERROR_SHAPE;
    assert_refused(tg_linear(given("f32[3]"), block(), "gone"), TG_ERROR_NOT_FOUND, "block.gone");
    assert_refused(tg_rms_norm(given("f32[3]"), block(), "", 0), TG_ERROR_NOT_FOUND,
                   "block.weight");
    assert_refused(tg_linear(given("f32[4]"), block(), "full"), shape,
                   "project in block.full: inner sizes differ: f32[4], f32[2,3]");
    assert_refused(tg_linear(given("f32[3]"), block(), "odd"), shape,
                   "linear in block.odd: the bias must be f32[2], not f32[1]");
    assert_refused(tg_linear(given("f32[32]"), block(), "codes"), TG_ERROR_FORMAT,
                   "block.codes: the quantization format is unknown");
    assert_refused(tg_layer_norm(given("f32[3]"), block(), "norm", 0), shape,
                   "layer_norm in block.norm: the weight");
    assert_refused(tg_linear(given("f32[3]"), NULL, "full"), TG_ERROR_ARGUMENT, "NULL");
    assert_refused(tg_split_heads(given("f32[1,2,5]"), 2), shape, "into 2 heads: f32[1,2,5]");
    assert_refused(tg_merge_heads(given("f32[1,2,5]")), shape, "merge_heads");
    assert_refused(tg_output(trace, "y", tg_linear(tg_none(), block(), "full")), TG_ERROR_ARGUMENT,
                   "");
    const tg_var none = tg_none();
    assert_false(tg_is_none(tg_cached_attention(none, none, none, none, 0, NULL)));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        op_test(dense_layers),
        op_test(quantized_layers),
        op_test(heads),
        cmocka_unit_test(nodes_are_named_by_the_whole_path),
        arena_test(the_cache_carries_over_and_rewinds),
        op_test(a_disabled_cache_is_causal_attention),
        arena_test(a_cache_takes_a_mask_and_a_bias),
        cmocka_unit_test(one_position_does_not_serve_several_tokens),
        arena_test(a_missing_path_shows_what_is_there),
        cmocka_unit_test(codes_are_not_taken_for_a_weight),
        cmocka_unit_test(errors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
