/* Graphs made from other graphs. */
#include "graph/workbench.h"
#include "support/reload.h"

#include <math.h>
#include <string.h>

#define NAMES(...) (const char *[]){__VA_ARGS__}, TG_COUNT_OF(const char *, __VA_ARGS__)

static tg_graph *kept(tg_graph *graph) {
    assert_ok(&err);
    tg_graph_free(reloaded(graph, NULL));
    return keep_graph(graph);
}

static int count_of(const char *op, const tg_graph *graph) {
    int count = 0;
    for (const char *at = printed(tg_graph_print, graph); strstr(at, op); at = strstr(at, op) + 1)
        count++;
    return count;
}

static tg_var named(const char *name, tg_var x, double factor) {
    tg_scope_begin(trace, "%s", name);
    x = tg_mul(x, tg_number(factor));
    tg_scope_end(trace);
    return x;
}

/* y = 2 * (x * a) * b + shift, and the state counts 3 * x. */
static tg_graph *chain(tg_tree **model) {
    *model = tg_record(arena, &err);
    put(*model, "a", tg_tensor_constant(arena, FLOATS(10), &err));
    put(*model, "b", tg_tensor_constant(arena, FLOATS(100), &err));
    put(*model, "unread", tg_tensor_constant(arena, FLOATS(0), &err));
    tg_use(trace, "model", *model);
    const tg_var x = tg_input(trace, "x", TG_F32, TG_SHAPE(tg_batch(trace)));
    const tg_var shift = tg_input(trace, "shift", TG_F32, TG_SHAPE(tg_symbol(trace, "n")));
    tg_require_at_most(trace, tg_batch(trace), tg_dim_of(3));
    const tg_var middle = named("middle", tg_mul(x, tg_param_at(trace, *model, "a")), 2);
    tg_output(trace, "y",
              tg_add(tg_mul(middle, tg_param_at(trace, *model, "b")), tg_sum(shift, TG_ALL_AXES)));
    const tg_var count = tg_state(trace, TG_F32, TG_SHAPE(tg_batch(trace)), "state.count");
    const tg_var next = tg_add(count, named("thrice", x, 3));
    tg_assign(count, next);
    tg_output(trace, "count", next);
    const tg_graph *graph = keep_graph(tg_graph_with_default(
        finish(), "shift", tg_tensor_constant(arena, FLOATS(1, 4), &err), &err));
    return kept(tg_graph_with_metadata(graph, &(tg_metadata){"labels", NAMES("cat")}, 1, &err));
}

static tg_runner *runner_with_state(const tg_graph *graph) {
    tg_runner *runner = runner_for(graph);
    tg_set_state(runner, "state",
                 tg_graph_make_state(arena, graph, "state", TG_SIZES({"batch", 2}), &err), &err);
    return runner;
}

static void assert_keeps_its_surroundings(const tg_graph *graph, const tg_tree *model) {
    assert_string_equal(tg_graph_metadata(graph, "labels")->values[0], "cat");
    kept(tg_graph_rebind(graph, "model", model, &err));
}

static void outlets_are_found_by_name(void **state) {
    (void)state;
    tg_tree *model = NULL;
    const tg_graph *graph = chain(&model);
    tg_outlet outlet = {0};
    assert_true(tg_graph_find(graph, "shift", &outlet, &err) && outlet.node == 1);
    assert_true(tg_graph_find(graph, "y", &outlet, &err));
    assert_int_equal(outlet.node, tg_graph_output_at(graph, 0)->outlet.node);
    assert_true(tg_graph_find(graph, "model.b", &outlet, &err));
    assert_ptr_equal(tg_graph_binding(graph, outlet.node), tg_tree_tensor(model, "b", &err));
    assert_true(tg_graph_find(graph, "middle", &outlet, &err));
    assert_string_equal(tg_graph_node_at(graph, outlet.node)->op->name, "mul");
    assert_true(tg_graph_find(graph, "%3.0", &outlet, &err) && outlet.node == 3);
    const char *missing[] = {"", "model", "%", "%3.", "%3.1", "%3x", "%999", "%99999999999", ".0"};
    for (size_t i = 0; i < COUNT(missing); i++) {
        assert_false(tg_graph_find(graph, missing[i], &outlet, &err));
        assert_error(&err, TG_ERROR_NOT_FOUND, "no input, output, path or node");
    }
}

static void a_subgraph_has_what_it_needs(void **state) {
    (void)state;
    tg_tree *model = NULL;
    const tg_graph *graph = chain(&model);
    const tg_graph *front = kept(tg_graph_subgraph(graph, NULL, 0, NAMES("middle"), &err));
    assert_int_equal(tg_graph_input_count(front), 1);
    assert_int_equal(count_of("state", front) + count_of("model.b", front), 0);
    assert_int_equal(count_of("require batch <= 3", front), 1);
    assert_values(run_on(runner_for(front), FLOATS(1, 2)), 0, 20, 40);
    assert_keeps_its_surroundings(front, model);

    const tg_graph *back = kept(tg_graph_subgraph(graph, NAMES("middle"), NAMES("y"), &err));
    assert_int_equal(tg_graph_input_count(back), 2);
    assert_string_equal(tg_graph_input_at(back, 1)->name, "shift");
    assert_values(run_on(runner_for(back), FLOATS(1, 2)), 0, 105, 205);
    assert_keeps_its_surroundings(back, model);

    tg_runner *counter =
        runner_with_state(kept(tg_graph_subgraph(graph, NAMES("thrice"), NAMES("count"), &err)));
    run_on(counter, FLOATS(1, 2));
    assert_values(run_on(counter, FLOATS(1, 2)), 0, 2, 4);

    const tg_graph *opened =
        kept(tg_graph_subgraph(graph, NAMES("state.count"), NAMES("count"), &err));
    assert_int_equal(count_of("assign", opened), 0);
    const tg_graph *alone = kept(tg_graph_subgraph(graph, NULL, 0, NAMES("shift"), &err));
    assert_int_equal(count_of("require", alone), 0);

    tg_graph_subgraph(graph, NAMES("x", "%0"), NAMES("y"), &err);
    assert_error(&err, TG_ERROR_ARGUMENT, "the outlet of an earlier input");
    tg_graph_subgraph(graph, NULL, 0, NAMES("z"), &err);
    assert_error(&err, TG_ERROR_NOT_FOUND, "\"z\"");
}

static void an_input_stays_where_only_it_gives_a_size(void **state) {
    (void)state;
    const tg_var x = tg_input(trace, "x", TG_F32, TG_SHAPE(tg_batch(trace), 2));
    tg_output(trace, "y", tg_neg(named("flat", tg_flatten(x, 0, 1), 2)));
    const tg_graph *graph = finish();
    assert_int_equal(
        tg_graph_input_count(kept(tg_graph_subgraph(graph, NAMES("flat"), NAMES("y"), &err))), 2);
    graph = kept(tg_graph_fix_symbols(graph, TG_SIZES({"batch", 1}), &err));
    assert_values(
        run_on(runner_for(kept(tg_graph_subgraph(graph, NAMES("flat"), NAMES("y"), &err))),
               FLOATS(1, 2)),
        0, -1, -2);
}

static void sizes_that_a_run_binds_are_kept_where_needed(void **state) {
    (void)state;
    const tg_var lengths = tg_input(trace, "lengths", TG_I64, TG_SHAPE(tg_batch(trace)));
    const tg_dim total = tg_dim_from_var(tg_sum(lengths, TG_ALL_AXES));
    const tg_dim longest = tg_dim_from_var(tg_max(lengths, TG_ALL_AXES));
    tg_require_at_most(trace, total, tg_dim_of(10));
    tg_output(trace, "all", tg_neg(named("steps", tg_iota(trace, TG_F32, total), 2)));
    tg_output(trace, "longest", tg_iota(trace, TG_F32, longest));
    const tg_graph *graph = keep_graph(reloaded(finish(), NULL));
    assert_values(run_on(runner_for(graph), INDICES(1, 2)), 0, 0, -2, -4);

    const tg_graph *part = kept(tg_graph_subgraph(graph, NULL, 0, NAMES("longest"), &err));
    assert_int_equal(count_of("bind_size", part), 1);
    assert_int_equal(count_of("<= 10", part), 0);
    assert_values(run_on(runner_for(part), INDICES(2, 2, 2, 2, 2, 2)), 0, 0, 1);
    part = kept(tg_graph_subgraph(graph, NAMES("steps"), NAMES("all"), &err));
    assert_int_equal(count_of("bind_size", part), 0);
    assert_values(run_on(runner_for(part), FLOATS(5)), 0, -5);
    part = kept(tg_graph_fix_symbols(graph, TG_SIZES({"batch", 2}), &err));
    assert_values(run_on(runner_for(part), INDICES(1, 1)), 0, 0, -2);
    tg_graph_fix_symbols(graph, TG_SIZES({"?0", 2}), &err);
    assert_error(&err, TG_ERROR_NOT_FOUND, "the symbol ?0");
}

static void symbols_are_fixed(void **state) {
    (void)state;
    tg_tree *model = NULL;
    const tg_graph *graph = chain(&model);
    const tg_graph *fixed = kept(tg_graph_fix_symbols(graph, TG_SIZES({"batch", 2}), &err));
    assert_int_equal(count_of("batch", fixed), 0);
    assert_int_equal(count_of("f32[n] = input", fixed), 1);
    assert_values(run_on(runner_with_state(fixed), FLOATS(1, 2)), 0, 2005, 4005);
    assert_keeps_its_surroundings(fixed, model);
    tg_graph_fix_symbols(graph, TG_SIZES({"batch", 4}), &err);
    assert_error(&err, TG_ERROR_SHAPE, "4 must be at most 3");
    tg_graph_fix_symbols(graph, TG_SIZES({"n", 3}), &err);
    assert_error(&err, TG_ERROR_SHAPE, "the default of shift must be f32[3], not f32[2]");
    tg_graph_fix_symbols(graph, TG_SIZES({"n", -1}), &err);
    assert_error(&err, TG_ERROR_ARGUMENT, "negative");
}

static void times_tensor(tg_trace *t, void *tensor, const tg_var *inputs, tg_var *outputs) {
    outputs[0] = tg_mul(inputs[0], tg_param(t, tensor));
}

static void a_node_is_replaced(void **state) {
    (void)state;
    tg_tree *model = NULL;
    const tg_graph *graph = chain(&model);
    tg_outlet middle = {0};
    tg_graph_find(graph, "middle", &middle, &err);
    const tg_graph *changed = kept(
        tg_graph_replace(graph, middle.node, times_tensor, tg_tree_tensor(model, "a", &err), &err));
    assert_values(run_on(runner_with_state(changed), FLOATS(1, 2)), 0, 10005, 20005);
    put(model, "a", tg_tensor_constant(arena, FLOATS(2), &err));
    changed = kept(tg_graph_rebind(changed, "model", model, &err));
    assert_values(run_on(runner_with_state(changed), FLOATS(1, 2)), 0, 405, 805);

    tg_graph_replace(graph, middle.node, times_tensor, random_tensor(TG_VIEW(NULL, TG_F32, 1, 1)),
                     &err);
    assert_error(&err, TG_ERROR_SHAPE,
                 "mul in middle: it gives f32[batch] but was rewritten to f32[1,batch]");
    tg_graph_replace(graph, 0, times_tensor, NULL, &err);
    assert_error(&err, TG_ERROR_ARGUMENT, "is a source");
    tg_graph_replace(graph, -1, times_tensor, NULL, &err);
    assert_error(&err, TG_ERROR_NOT_FOUND, "no node -1");
}

/* exp(neg(x)) becomes x times a tensor. */
static bool fuse(void *tensor, const tg_rewrite_site *site) {
    if (site->node->op != tg_op_find("exp"))
        return false;
    const tg_node *before = tg_graph_node_at(site->graph, site->node->inputs[0].node);
    if (before->op != tg_op_find("neg"))
        return false;
    const tg_outlet x = before->inputs[0];
    times_tensor(site->trace, tensor, &site->earlier[x.node][x.slot], site->outputs);
    return true;
}

static void decay(tg_trace *t, void *context, const tg_var *inputs, tg_var *outputs) {
    (void)t, (void)context;
    outputs[0] = tg_exp(tg_neg(inputs[0]));
}

static void is_small(tg_trace *t, void *limit, const tg_var *inputs, tg_var *outputs) {
    (void)t;
    outputs[0] = tg_less(inputs[0], *(const tg_var *)limit);
}

static void checkpointed(tg_trace *t, void *x, tg_var *results) {
    (void)t;
    tg_checkpoint(decay, NULL, x, 1, results, 1);
}

static void unchanged(tg_trace *t, void *x, tg_var *results) {
    (void)t;
    results[0] = *(const tg_var *)x;
}

static tg_graph *nested(void) {
    tg_var x = tg_input(trace, "x", TG_F32, TG_SHAPE(1));
    tg_var limit = tg_mul(x, tg_number(5));
    tg_while(is_small, decay, &limit, &x, 1);
    tg_cond(tg_less(limit, x), checkpointed, unchanged, &x, &x, 1);
    tg_scan(decay, NULL, (tg_var[]){x, tg_iota(trace, TG_F32, tg_dim_of(2))}, 2, &x, 1,
            &(tg_scan_options){.carries = 1});
    tg_output(trace, "y", tg_exp(tg_neg(x)));
    return finish();
}

static bool keep_all(void *context, const tg_rewrite_site *site) {
    if (context)
        tg_trace_fail(site->trace, TG_ERROR_UNSUPPORTED, "my pass", "it gives up");
    return false;
}

static void a_pass_reaches_into_branches_and_loops(void **state) {
    (void)state;
    const tg_graph *graph = nested();
    assert_true(tg_graph_equal(graph, kept(tg_graph_rewrite(graph, keep_all, NULL, &err))));
    const tg_graph *fused =
        kept(tg_graph_rewrite(graph, fuse, tg_tensor_constant(arena, FLOATS(2), &err), &err));
    assert_int_equal(count_of("exp", fused) + count_of("neg", fused), 0);
    assert_values(run_on(runner_for(fused), FLOATS(1)), 0, 128);
    tg_graph_rewrite(graph, keep_all, &err, &err);
    assert_error(&err, TG_ERROR_UNSUPPORTED, "my pass: it gives up");
}

static void inner_layer(tg_trace *t, void *model, const tg_var *inputs, tg_var *outputs) {
    (void)t;
    outputs[0] = tg_linear(inputs[0], model, "inner");
}

static tg_tree *small_model(void) {
    tg_tree *model = tg_record(arena, &err);
    tg_tensor *table = random_tensor(TG_VIEW(NULL, TG_F32, 10, 64));
    put(model, "embed.weight", table);
    put(model, "head.weight", table);
    put(model, "inner.weight", random_tensor(TG_VIEW(NULL, TG_BF16, 64, 64)));
    put(model, "inner.bias", random_tensor(TG_VIEW(NULL, TG_F32, 64)));
    put(model, "narrow.weight", random_tensor(TG_VIEW(NULL, TG_F32, 3, 10)));
    return model;
}

static tg_graph *graph_of(tg_tree *model) {
    tg_use(trace, "model", model);
    tg_var x =
        tg_embedding(tg_input(trace, "ids", TG_I64, TG_SHAPE(tg_batch(trace))), model, "embed");
    tg_checkpoint(inner_layer, model, &x, 1, &x, 1);
    tg_output(trace, "y", tg_linear(tg_linear(x, model, "head"), model, "narrow"));
    return finish();
}

typedef struct reports {
    int count, most;
    char paths[100];
    double errors[2];
} reports;

static bool note_layer(void *context, const tg_quantize_report *layer) {
    reports *seen = context;
    assert_int_equal(layer->index, seen->count);
    assert_int_equal(layer->count, 2);
    const size_t length = strlen(seen->paths);
    snprintf(seen->paths + length, sizeof seen->paths - length, "%s ", layer->path);
    seen->errors[seen->count++] = layer->relative_error;
    return seen->count <= seen->most;
}

static void quantizing_a_graph_is_like_quantizing_its_tree(void **state) {
    (void)state;
    tg_tree *model = small_model();
    const tg_graph *dense = graph_of(model);
    const tg_quant quant = {.bits = 4};
    reports seen = {.most = 2};
    const tg_quantize_options options = {note_layer, &seen};
    const tg_graph *graph = kept(tg_graph_quantize(dense, NULL, quant, &options, &err));
    assert_string_equal(seen.paths, "model.embed model.inner ");
    tg_tree *quantized = tg_quantize(arena, model, NULL, quant, NULL, &err);
    const tg_view expected = run_on(runner_for(graph_of(quantized)), INDICES(1, 9));
    assert_same_bits(run_on(runner_for(graph), INDICES(1, 9)), expected);

    tg_tree *tree = tg_graph_tree(arena, graph, "model", &err);
    assert_ptr_equal(tg_tree_tensor(tree, "embed.scales", &err),
                     tg_tree_tensor(tree, "head.scales", &err));
    assert_same_bits(run_on(runner_for(graph_of(tree)), INDICES(1, 9)), expected);
    kept(tg_graph_rebind(graph, "model", quantized, &err));

    const tg_view before = values_at(model, "embed.weight");
    const tg_view after =
        tg_tensor_view(tg_dequantize(arena, tg_tree_get(tree, "embed", &err), &err), &err);
    double change = 0;
    double norm = 0;
    for (int64_t i = 0; i < tg_view_count(before); i++) {
        change += pow(tg_view_get(before, i) - tg_view_get(after, i), 2);
        norm += pow(tg_view_get(before, i), 2);
    }
    assert_true(change > 0 && fabs(seen.errors[0] - sqrt(change / norm)) < 1e-12);

    seen = (reports){.most = 0};
    tg_graph_quantize(dense, NULL, quant, &options, &err);
    assert_error(&err, TG_ERROR_CANCELLED, "cancelled");
    tree = tg_graph_tree(arena, kept(tg_graph_quantize(dense, "*.head", quant, NULL, &err)),
                         "model", &err);
    assert_true(tg_tree_kind(tree, "embed.quant") && !tg_tree_kind(tree, "inner.quant"));
    tg_graph_quantize(dense, "model.narrow", quant, NULL, &err);
    assert_error(&err, TG_ERROR_SHAPE, "cannot quantize model.narrow: the rows of f32[3,10]");
    tg_graph_quantize(dense, "inner", quant, NULL, &err);
    assert_error(&err, TG_ERROR_NOT_FOUND, "\"inner\" selects no dense weight");
}

static void only_weights_that_nothing_needs_dense_are_quantized(void **state) {
    (void)state;
    const tg_view info = TG_VIEW(NULL, TG_F64, 2, 64);
    tg_tree *model = tg_record(arena, &err);
    const char *paths[] = {"table", "summed.weight", "live.weight", "crowded.weight"};
    for (size_t i = 0; i < COUNT(paths); i++)
        put(model, paths[i], i == 2 ? tg_tensor_mutable(arena, info, &err) : random_tensor(info));
    put(model, "crowded.scales", random_tensor(info));
    tg_use(trace, "", model);
    const tg_var ids = tg_input(trace, "ids", TG_I64, TG_SHAPE(1));
    for (size_t i = 0; i < COUNT(paths); i++)
        tg_output(trace, paths[i],
                  tg_lookup((tg_weight){tg_param_at(trace, model, "%s", paths[i])}, ids));
    tg_output(trace, "pathless", tg_lookup((tg_weight){tg_param(trace, random_tensor(info))}, ids));
    tg_output(trace, "sum", tg_sum(tg_param_at(trace, model, "summed.weight"), TG_ALL_AXES));
    const tg_graph *dense = finish();
    const tg_quant quant = {.bits = 8};
    const tg_graph *graph = kept(tg_graph_quantize(dense, NULL, quant, NULL, &err));
    assert_int_equal(count_of("bits=8", graph), 2);
    assert_int_equal(tg_tree_kind(tg_graph_tree(arena, graph, NULL, &err), "table.quant"),
                     TG_STATIC);
    assert_close(run_on(runner_for(graph), INDICES(1)), run_on(runner_for(dense), INDICES(1)),
                 0.01);
    const char *reasons[][2] = {{"summed", "sum needs its weight dense"},
                                {"live", "mutable"},
                                {"crowded", "the path crowded.scales"}};
    for (size_t i = 0; i < COUNT(reasons); i++) {
        tg_graph_quantize(dense, reasons[i][0], quant, NULL, &err);
        assert_error(&err, TG_ERROR_ARGUMENT, reasons[i][1]);
    }
}

static void operate(tg_allocator allocator, void *context, tg_error *error) {
    const tg_graph_load_options options = {allocator};
    tg_graph *graphs[7];
    graphs[0] = tg_graph_load(scratch_path("chain.tgraph"), &options, error);
    graphs[1] = tg_graph_subgraph(graphs[0], NAMES("middle"), NAMES("y", "count"), error);
    graphs[2] = tg_graph_fix_symbols(graphs[0], TG_SIZES({"batch", 2}), error);
    graphs[3] = tg_graph_load(scratch_path("nested.tgraph"), &options, error);
    graphs[4] = tg_graph_rewrite(graphs[3], fuse, context, error);
    graphs[5] = tg_graph_load(scratch_path("model.tgraph"), &options, error);
    graphs[6] = tg_graph_quantize(graphs[5], "model.embed|model.inner", (tg_quant){0}, NULL, error);
    for (size_t i = 0; i < COUNT(graphs); i++)
        tg_graph_free(graphs[i]);
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    tg_tree *model = NULL;
    tg_graph_save(chain(&model), scratch_path("chain.tgraph"), &err);
    tg_graph_save(nested(), scratch_path("nested.tgraph"), &err);
    tg_graph_save(graph_of(small_model()), scratch_path("model.tgraph"), &err);
    assert_true(fail_each_allocation(operate, tg_tensor_constant(arena, FLOATS(2), &err)) > 100);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workbench_test(outlets_are_found_by_name),
        workbench_test(a_subgraph_has_what_it_needs),
        workbench_test(an_input_stays_where_only_it_gives_a_size),
        workbench_test(sizes_that_a_run_binds_are_kept_where_needed),
        workbench_test(symbols_are_fixed),
        workbench_test(a_node_is_replaced),
        workbench_test(a_pass_reaches_into_branches_and_loops),
        workbench_test(quantizing_a_graph_is_like_quantizing_its_tree),
        workbench_test(only_weights_that_nothing_needs_dense_are_quantized),
        workbench_test(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
