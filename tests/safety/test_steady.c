/* A process that goes on for long does not grow. */
#include "safety/meter.h"
#include "safety/models.h"

enum { LONGEST = 48 };

/* The sum of 0 to n - 1, where n is how many of x are positive; and state that counts the runs. */
static tg_graph *counting_graph(tg_allocator allocator, tg_tensor *runs) {
    tg_trace *t = tg_trace_new_with(&(tg_trace_options){allocator}, &err);
    const tg_var x = tg_input(t, "x", TG_F32, TG_SHAPE(tg_batch(t), tg_symbol(t, "length")));
    const tg_dim n =
        tg_dim_from_var(tg_sum(tg_cast(tg_greater(x, tg_number(0)), TG_I64), TG_ALL_AXES));
    tg_output(t, "y", tg_sum(tg_iota(t, TG_I64, n), TG_ALL_AXES));
    tg_assign(tg_param(t, runs), tg_add(tg_param(t, runs), tg_number(1)));
    return tg_trace_finish(t, &err);
}

static void a_million_runs_of_varying_sizes(void **state) {
    (void)state;
    enum { RUNS = 1000000, SETTLED = 10000 };
    meter memory = {0};
    tg_tensor *runs = tg_tensor_mutable(arena, INDICES(0), &err);
    tg_graph *graph = counting_graph(metered(&memory), runs);
    tg_plan *plan = tg_compile(graph, NULL, &err);
    tg_runner *runner = tg_runner_new(plan, NULL, &err);
    float x[2 * 2 * LONGEST] = {0};
    for (int i = 0; i < 2 * LONGEST; i++)
        x[i] = 1;
    uint64_t seed = 1;
    meter settled = {0};
    for (int turn = 0; turn < RUNS; turn++) {
        const int64_t rows = random_between(&seed, 0, 2),
                      length = random_between(&seed, 0, LONGEST);
        const int64_t n = random_between(&seed, 0, rows * length);
        const tg_view y =
            run_on(runner, TG_VIEW(&x[(int64_t)2 * LONGEST - n], TG_F32, rows, length));
        assert_int_equal(*(const int64_t *)y.data, n * (n - 1) / 2);
        settled = turn < SETTLED ? memory : settled;
    }
    assert_int_equal(memory.used, settled.used);
    assert_int_equal(memory.peak, settled.peak);
    assert_values(tg_tensor_view(runs, &err), 0, RUNS);
    tg_runner_free(runner);
    tg_plan_free(plan);
    tg_graph_free(graph);
    assert_int_equal(memory.used, 0);
}

static void trace_gradient(tg_trace *t, const tg_graph *graph, int64_t rows) {
    const tg_var x = tg_pad(tg_input(t, "x", TG_F32, TG_SHAPE(tg_batch(t), WIDTH)), 0, TG_DIM(0),
                            TG_DIM(rows), tg_number(0));
    tg_var y;
    tg_call(t, graph, &x, 1, &y, 1);
    tg_output(t, "y", tg_grad_var(tg_sum(y, TG_ALL_AXES), x));
}

/* What is made from a graph that stays, and then freed, leaves nothing behind in it. */
static void graphs_and_plans_come_and_go(void **state) {
    (void)state;
    meter memory = {0}, settled = {0};
    tg_arena *own = tg_arena_new(&(tg_arena_options){metered(&memory)}, &err);
    tg_save(small_weights(), scratch_path("weights"), &err);
    tg_graph *graph =
        small_graph(tg_load(own, scratch_path("weights"), NULL, &err), metered(&memory), &err);
    tg_graph *counting = counting_graph(metered(&memory), tg_tensor_mutable(own, INDICES(0), &err));
    const tg_compile_options options = {.device = cpu(NULL, 1)};
    for (int turn = 1; turn <= 300; turn++) {
        tg_trace *t = tg_trace_new_with(&(tg_trace_options){metered(&memory)}, &err);
        trace_gradient(t, graph, turn);
        tg_graph *made[] = {
            tg_trace_finish(t, &err),
            tg_graph_clone(counting),
            tg_graph_fix_symbols(counting, TG_SIZES({"length", turn}), &err),
            tg_graph_fix_symbols(graph, TG_SIZES({"batch", turn}), &err),
            tg_stream(graph, "batch", 1 + turn % 4, NULL, &err),
            tg_graph_quantize(graph, NULL, (tg_quant){0}, NULL, &err),
        };
        for (size_t i = 0; i < COUNT(made); i++) {
            tg_plan_free(tg_compile(made[i], &options, &err));
            tg_graph_free(made[i]);
        }
        assert_ok(&err);
        settled = turn <= 5 ? memory : settled;
    }
    assert_int_equal(memory.used, settled.used);
    tg_graph_free(counting);
    tg_graph_free(graph);
    tg_arena_free(own);
    assert_int_equal(memory.used, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workbench_test(a_million_runs_of_varying_sizes),
        workbench_test(graphs_and_plans_come_and_go),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
