/* The optimizations really happen, as the profile shows, and change no result. */
#include "compile/passes.h"
#include "compile/verify.h"
#include "graph/workbench.h"
#include "ops/common.h"

enum { WIDTH = 8 };

static tg_var rows(void) {
    return tg_input(trace, "x", TG_F32, TG_SHAPE(tg_batch(trace), WIDTH));
}

static tg_var projected(tg_var x) {
    return tg_project(
        x, (tg_weight){tg_param(trace, random_tensor(TG_VIEW(NULL, TG_F32, WIDTH, WIDTH)))});
}

static const tg_graph *assert_steps(const char *expected) {
    const tg_graph *graph = finish();
    tg_runner *runner = runner_for(graph);
    tg_runner *reference = runner_with(graph, (tg_compile_options){.reference = true});
    assert_string_equal(steps_of(runner), expected);
    const tg_view x = random_values(TG_VIEW(NULL, TG_F32, 5, WIDTH));
    run_on(runner, x);
    run_on(reference, x);
    for (int i = 0; i < tg_graph_output_count(graph); i++)
        assert_close(tg_get_output_at(runner, i, &err), tg_get_output_at(reference, i, &err), 1e-5);
    return graph;
}

static void chains_fuse_and_equal_nodes_merge(void **state) {
    (void)state;
    const tg_var x = rows();
    tg_output(trace, "y", tg_mul(tg_tanh(tg_add(x, x)), tg_tanh(tg_add(x, x))));
    assert_steps("add+tanh+mul");

    const tg_var shared = tg_exp(rows());
    tg_output(trace, "shared", shared);
    tg_output(trace, "y", tg_neg(shared));
    assert_steps("exp | neg");
}

static void a_long_chain_is_cut_into_formulas(void **state) {
    (void)state;
    tg_var x = rows();
    for (int i = 0; i < 30; i++)
        x = tg_sin(tg_add(x, tg_number(i)));
    tg_output(trace, "y", x);
    const tg_graph *graph = finish();
    size_t count = 0;
    tg_runner_profile(runner_for(graph), &count);
    assert_in_range(count, 3, 5);
    const tg_view values = random_values(TG_VIEW(NULL, TG_F32, 3, WIDTH));
    assert_close(run_on(runner_for(graph), values),
                 run_on(runner_with(graph, (tg_compile_options){.reference = true}), values), 1e-4);
}

static void views_copy_nothing(void **state) {
    (void)state;
    const tg_var cube = tg_reshape(rows(), TG_SHAPE(-1, 2, 4));
    tg_output(trace, "y", tg_abs(tg_slice(tg_swap_axes(cube, 0, 2), 0, -1, TG_END, -2)));
    assert_steps("abs");
}

static void projections_share_x_and_take_epilogues(void **state) {
    (void)state;
    const tg_var x = rows();
    const tg_var gated = tg_mul(tg_silu(projected(x)), projected(x));
    tg_output(trace, "y", tg_add(projected(gated), x));
    tg_output(trace, "z", projected(x));
    assert_steps("project+project+silu+mul, project | project+add");

    const tg_var matrix = tg_param(trace, random_tensor(TG_VIEW(NULL, TG_F32, WIDTH, 3)));
    tg_output(trace, "y", tg_relu(tg_matmul(rows(), matrix)));
    assert_steps("project+relu");

    const tg_var cube = tg_abs(tg_reshape(rows(), TG_SHAPE(-1, 1, WIDTH)));
    const tg_var bias = tg_param(trace, random_tensor(TG_VIEW(NULL, TG_F32, WIDTH)));
    const tg_var flat = tg_add(projected(tg_flatten(cube, 0, 1)), bias);
    tg_output(trace, "y", tg_relu(tg_reshape(flat, tg_var_shape(cube))));
    assert_steps("abs | project+add+relu");
}

static void a_matmuls_constant_is_held_once_and_reads_as_it_was(void **state) {
    (void)state;
    enum { K = 2100, N = 70 };
    for (int turn = 0; turn < 3; turn++) {
        const tg_view values = random_values(TG_VIEW(NULL, turn ? TG_BF16 : TG_F32, K, N));
        const tg_view x = random_values(TG_VIEW(NULL, turn == 1 ? TG_BF16 : TG_F32, 3, K));
        const tg_tensor *matrix = tg_tensor_constant(arena, values, &err);
        const size_t bytes = tg_tensor_bytes(matrix);
        const tg_var input = tg_input(trace, "x", x.dtype, TG_SHAPE(3, K));
        tg_output(trace, "y", tg_matmul(input, tg_param(trace, matrix)));
        const tg_graph *graph = finish();

        const size_t before = tg_arena_get_usage(arena).used;
        tg_runner *runner = runner_for(graph);
        const size_t compiled = tg_arena_get_usage(arena).used;
        /* A matrix that is widened keeps its own bytes too. */
        assert_true(turn == 2 || compiled < before + bytes / 2);
        const tgi_target target = {.device = cpu(NULL, 1)};
        const tg_graph *first = keep_graph(tgi_optimize(graph, &target, &err));
        const tg_graph *second = keep_graph(tgi_optimize(graph, &target, &err));
        for (int i = 1; i < tg_graph_node_count(first); i++)
            assert_ptr_equal(first->bindings[i], second->bindings[i]);

        const tg_view read = random_values(values);
        tg_tensor_read(matrix, read, &err);
        assert_same_bits(read, values);
        char part[1000];
        tgi_tensor_read_bytes(matrix, 12345, part, sizeof part, &err);
        assert_memory_equal(part, (const char *)values.data + 12345, sizeof part);
        assert_close(run_on(runner, x),
                     run_on(runner_with(graph, (tg_compile_options){.reference = true}), x),
                     turn == 1 ? 1e-2 : 1e-4);
    }
}

static void compile_matmul(tg_allocator allocator, void *values, tg_error *error) {
    tg_arena *own = tg_arena_new(&(tg_arena_options){.allocator = allocator}, error);
    tg_trace *t = tg_trace_new(error);
    const tg_tensor *matrix = tg_tensor_constant(own, *(tg_view *)values, error);
    if (matrix)
        tg_output(t, "y",
                  tg_matmul(tg_input(t, "x", TG_F32, TG_SHAPE(1, 40)), tg_param(t, matrix)));
    tg_graph *graph = tg_trace_finish(t, error);
    tg_plan_free(tg_compile(graph, NULL, error));
    tg_graph_free(graph);
    tg_arena_free(own);
}

static void transposing_a_constant_may_run_out_of_memory(void **state) {
    (void)state;
    tg_view values = random_values(TG_VIEW(NULL, TG_F32, 40, 50));
    assert_true(fail_each_allocation(compile_matmul, &values) > 6);
}

static void a_projection_that_reads_another_gets_its_own_step(void **state) {
    (void)state;
    const tg_var x = rows();
    const tg_var first = projected(x);
    tg_output(trace, "first", first);
    tg_output(trace, "second", tg_add(projected(x), tg_flip(first, 1)));
    tg_output(trace, "third", tg_add(projected(x), first));
    assert_steps("project | copy | project+add, project+add");
}

static void only_constants_fold(void **state) {
    (void)state;
    const tg_view values = random_values(TG_VIEW(NULL, TG_F32, WIDTH));
    const tg_var fixed = tg_param(trace, tg_tensor_constant(arena, values, &err));
    const tg_var live = tg_param(trace, tg_tensor_mutable(arena, values, &err));
    tg_output(trace, "y", tg_add(tg_add(rows(), tg_exp(tg_cumsum(fixed, 0))), tg_sin(live)));
    assert_steps("sin | add+add");
}

static void folding_keeps_to_its_budget_and_keeps_rounding(void **state) {
    (void)state;
    const tg_var huge = tg_full(trace, TG_F32, TG_SHAPE(1 << 20, 1 << 20), 1);
    tg_output(trace, "y", tg_sum(tg_exp(huge), TG_ALL_AXES));
    assert_string_equal(steps_of(runner_for(finish())), "exp | sum");

    const tg_var x = tg_input(trace, "x", TG_F64, TG_SHAPE(1));
    tg_output(trace, "y", tg_cast(tg_cast(x, TG_F32), TG_F64));
    assert_values(run_on(runner_for(finish()), TG_VIEW(&(double){0.1}, TG_F64, 1)), 0,
                  0.10000000149011612);
}

static int count_of(const tg_graph *graph, const tg_op *op) {
    int count = 0;
    for (int i = 0; i < tg_graph_node_count(graph); i++) {
        const tg_node *node = tg_graph_node_at(graph, i);
        count += node->op == op;
        for (int j = 0; j < node->op->attr_count; j++)
            if (node->op->attrs[j].type == TG_ATTR_GRAPH)
                count += count_of(node->attrs[j].graph, op);
    }
    return count;
}

/* Two `side` x `side` matrices, which take a few nodes and no weights. */
static tg_var grown(tg_trace *t, int64_t side) {
    tg_var x = tg_iota(t, TG_F32, TG_DIM(1024));
    while (tg_var_dim(x, 0).value < 2 * side * side)
        x = tg_concat(TG_VARS(x, x), 0);
    return tg_reshape(x, TG_SHAPE(2, side, side));
}

static void largest_of_many(tg_trace *t, void *context, tg_var *result) {
    (void)context;
    *result = tg_max(grown(t, 1024), TG_ALL_AXES);
}

static void an_iota_is_folded_unless_it_is_huge(void **state) {
    (void)state;
    const tgi_target target = {.device = cpu(NULL, 1)};
    tg_output(trace, "long", tg_iota(trace, TG_F32, TG_DIM(1 << 20)));
    tg_output(trace, "huge", tg_iota(trace, TG_F32, TG_DIM((1 << 20) + 1)));
    assert_int_equal(count_of(keep_graph(tgi_optimize(finish(), &target, &err)), &tgi_op_iota), 1);
}

static void folding_keeps_to_a_budget_of_work_that_branches_share(void **state) {
    (void)state;
    const tgi_target target = {.device = cpu(NULL, 1)};
    const tg_var small = grown(trace, 32), large = grown(trace, 1024);
    tg_output(trace, "small", tg_matmul(small, small));
    tg_output(trace, "large", tg_matmul(large, large));
    assert_int_equal(count_of(keep_graph(tgi_optimize(finish(), &target, &err)), &tgi_op_matmul),
                     1);

    /* Each branch writes 24 MB, so the third is the first that does not fit. */
    for (int i = 0; i < 2; i++) {
        const tg_var flag = tg_input(trace, i ? "a" : "b", TG_BOOL, TG_SCALAR);
        tg_var result;
        tg_cond(flag, largest_of_many, largest_of_many, NULL, &result, 1);
        tg_output(trace, i ? "y" : "z", result);
    }
    assert_int_equal(count_of(keep_graph(tgi_optimize(finish(), &target, &err)), &tgi_op_max), 2);
}

static bool projects_batches(const tg_graph *graph) {
    const tgi_target target = {.device = cpu(NULL, 1)};
    graph = keep_graph(tgi_optimize(graph, &target, &err));
    verify_graph(graph);
    bool found = false;
    for (int i = 0; i < tg_graph_node_count(graph); i++) {
        const tg_node *node = tg_graph_node_at(graph, i);
        found = found || (node->op == &tgi_op_project && node->outputs[0].fact.batched);
    }
    return found;
}

static void slices_move_before_the_work(void **state) {
    (void)state;
    for (int keeps_all = 0; keeps_all < 2; keeps_all++) {
        const tg_var x = rows();
        const tg_var y = tg_add(projected(tg_normalize_rms(x, tg_none(), 1e-5)), x);
        tg_output(trace, "last", tg_index(y, 0, -1));
        if (keeps_all)
            tg_output(trace, "all", y);
        const tg_graph *graph =
            assert_steps(keeps_all ? "rms_norm | project+add | copy" : "rms_norm | project+add");
        assert_int_equal(projects_batches(graph), keeps_all);
    }
}

static void a_cache_is_appended_to_in_place_unless_its_old_value_is_read(void **state) {
    (void)state;
    for (int reads_old = 0; reads_old < 2; reads_old++) {
        const tg_var entry = tg_input(trace, "x", TG_F32, TG_SHAPE(1, 1, 1, 1));
        const tg_var cache = tg_state(trace, TG_F32, TG_SHAPE(1, 1, 3, 1), "cache");
        const tg_var position = tg_constant(trace, TG_VIEW(&(int64_t){1}, TG_I64, 1, 1));
        const tg_var updated = tg_cache_append(cache, entry, position);
        tg_output(trace, "y", tg_neg(reads_old ? cache : updated));
        const tg_graph *graph = finish();
        tg_runner *runner = runner_for(graph);
        assert_string_equal(steps_of(runner),
                            reads_old ? "copy | cache_append | neg | copy" : "cache_append | neg");
        const tg_tree *tree = tg_graph_make_state(arena, graph, "cache", NULL, &err);
        tg_set_state(runner, "cache", tree, &err);
        assert_values(run_on(runner, TG_VIEW(&(float){5}, TG_F32, 1, 1, 1, 1)), 0, 0,
                      reads_old ? 0 : -5, 0);
        assert_values(values_at(tree, ""), 0, 0, 5, 0);
    }
}

static void an_append_rounds_its_entries_unless_others_read_them_too(void **state) {
    (void)state;
    for (int is_shared = 0; is_shared < 2; is_shared++) {
        const tg_var x = tg_input(trace, "x", TG_F32, TG_SHAPE(1, 1, 4, 1));
        const tg_var cache = tg_state(trace, TG_F16, TG_SHAPE(1, 1, 4, 1), "cache");
        const tg_var slots = tg_constant(trace, TG_VIEW(((int64_t[]){2, 3, 0, 2}), TG_I64, 1, 4));
        const tg_var entries = tg_cast(x, TG_F16);
        const tg_var updated = tg_cache_append(cache, entries, slots);
        tg_output(trace, "y", is_shared ? tg_add(updated, entries) : tg_neg(updated));
        const tg_graph *graph = finish();
        tg_runner *runner = runner_for(graph);
        assert_string_equal(steps_of(runner),
                            is_shared ? "cast | cache_append | add" : "cache_append | neg");
        const tg_tree *tree = tg_graph_make_state(arena, graph, "cache", NULL, &err);
        tg_set_state(runner, "cache", tree, &err);
        run_on(runner, TG_VIEW(((float[]){1, 2, 2049, 4}), TG_F32, 1, 1, 4, 1));
        assert_values(values_at(tree, ""), 0, 2048, 0, 4, 2);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workbench_test(chains_fuse_and_equal_nodes_merge),
        workbench_test(a_long_chain_is_cut_into_formulas),
        workbench_test(views_copy_nothing),
        workbench_test(projections_share_x_and_take_epilogues),
        workbench_test(a_matmuls_constant_is_held_once_and_reads_as_it_was),
        workbench_test(transposing_a_constant_may_run_out_of_memory),
        workbench_test(a_projection_that_reads_another_gets_its_own_step),
        workbench_test(only_constants_fold),
        workbench_test(folding_keeps_to_its_budget_and_keeps_rounding),
        workbench_test(an_iota_is_folded_unless_it_is_huge),
        workbench_test(folding_keeps_to_a_budget_of_work_that_branches_share),
        workbench_test(slices_move_before_the_work),
        workbench_test(a_cache_is_appended_to_in_place_unless_its_old_value_is_read),
        workbench_test(an_append_rounds_its_entries_unless_others_read_them_too),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
