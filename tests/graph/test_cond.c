#include "graph/workbench.h"

#include <string.h>

typedef struct captured {
    tg_var x;
    tg_tree *model;
    int number;
} captured;

static captured begin(void) {
    return (captured){.x = tg_input(trace, "x", TG_F32, TG_SHAPE(2))};
}

static tg_var is_positive(tg_var x, int index) {
    return tg_greater(tg_index(x, 0, index), tg_number(0));
}

static tg_var choose(tg_var predicate, tg_branch *if_true, tg_branch *if_false, captured *context) {
    tg_var result;
    tg_cond(predicate, if_true, if_false, context, &result, 1);
    return result;
}

static void keep(tg_trace *t, void *context, tg_var *results) {
    (void)t;
    results[0] = ((captured *)context)->x;
}

static void linear(tg_trace *t, void *context, tg_var *results) {
    (void)t;
    const captured *outer = context;
    results[0] = tg_linear(outer->x, outer->model, "fc");
}

static void inner_choice(tg_trace *t, void *context, tg_var *results) {
    (void)t;
    captured inner = *(captured *)context;
    inner.x = tg_neg(inner.x);
    results[0] = choose(is_positive(inner.x, 1), linear, keep, &inner);
}

static tg_tree *layer_of(float scale) {
    tg_tree *model = tg_record(arena, &err);
    const float swap[] = {0, scale, scale, 0};
    put(model, "fc.weight", tg_tensor_constant(arena, TG_VIEW(swap, TG_F32, 2, 2), &err));
    return model;
}

static void branches_nest_and_capture_weights(void **state) {
    (void)state;
    captured context = begin();
    context.model = layer_of(10);
    tg_use(trace, "model", context.model);
    tg_output(trace, "y", choose(is_positive(context.x, 0), inner_choice, keep, &context));
    const tg_graph *graph = finish();
    tg_runner *runner = runner_for(graph);
    assert_values(run_on(runner, FLOATS(1, -2)), 0, 20, -10);
    assert_values(run_on(runner, FLOATS(1, 2)), 0, -1, -2);
    assert_values(run_on(runner, FLOATS(-1, 2)), 0, -1, 2);
    size_t count = 0;
    int packed_calls = 0;
    for (const tg_profile_entry *step = tg_runner_profile(runner, &count); count--; step++)
        packed_calls += strstr(step->kernel, "packed") ? (int)step->calls : 0;
    assert_int_equal(packed_calls, 1);
    assert_non_null(strstr(printed(tg_graph_print, graph), "\n      if_true:\n"));
    assert_non_null(strstr(printed(tg_graph_print_dot, graph), "subgraph cluster_4"));

    graph = keep_graph(tg_graph_rebind(graph, "model", layer_of(3), &err));
    assert_values(run_on(runner_for(graph), FLOATS(1, -2)), 0, 6, -3);
}

static void bad_index(tg_trace *t, void *context, tg_var *results) {
    (void)context;
    results[0] = tg_take(tg_constant(t, FLOATS(1)), tg_constant(t, INDICES(0, 7)), 0);
}

static void only_the_branch_taken_can_fail(void **state) {
    (void)state;
    captured context = begin();
    tg_output(trace, "y", choose(is_positive(context.x, 0), keep, bad_index, &context));
    tg_runner *runner = runner_for(finish());
    assert_values(run_on(runner, FLOATS(1, 2)), 0, 1, 2);
    tg_set_input(runner, "x", FLOATS(0, 2), &err);
    tg_run(runner, &err);
    assert_error(&err, TG_ERROR_INDEX, "7");
}

/* It folds to a table too large to be part of the program. */
static void table_sum(tg_trace *t, void *context, tg_var *results) {
    const captured *outer = context;
    const tg_var table = tg_add(tg_iota(t, TG_F32, TG_DIM(1000)), tg_number(outer->number));
    results[0] = tg_take(table, tg_cast(outer->x, TG_I64), 0);
}

static void branches_that_differ_only_in_folded_values_stay_apart(void **state) {
    (void)state;
    captured context = begin();
    const tg_var predicate = is_positive(context.x, 0);
    tg_var parts[2];
    for (int i = 0; i < 2; i++) {
        context.number = 100 * (i + 1);
        parts[i] = choose(predicate, table_sum, keep, &context);
    }
    tg_output(trace, "y", tg_concat(parts, 2, 0));
    assert_values(run_on(runner_for(finish()), FLOATS(1, 2)), 0, 101, 102, 201, 202);
}

static void misbehave(tg_trace *t, void *context, tg_var *results) {
    captured *outer = context;
    if (outer->number == 0)
        results[0] = tg_index(outer->x, 0, 0);
    else if (outer->number == 1)
        tg_assign(tg_state(t, TG_F32, TG_SHAPE(2), "s"), outer->x);
    else if (outer->number == 2)
        results[0] = choose(is_positive(outer->x, 0), misbehave, keep, outer);
}

static void bad_branches_are_refused(void **state) {
    (void)state;
    static const struct {
        tg_code code;
        const char *text;
    } errors[] = {
        {TG_ERROR_SHAPE, "result 1 is f32[] in one branch and f32[2] in the other"},
        {TG_ERROR_ARGUMENT, "a transformed function cannot call it"},
        {TG_ERROR_LIMIT, "nest more than 32 deep"},
        {TG_ERROR_ARGUMENT, "a function gave no Var as result 1"},
    };
    for (int i = 0; i < (int)COUNT(errors); i++) {
        captured context = begin();
        context.number = i;
        choose(is_positive(context.x, 0), misbehave, keep, &context);
        assert_null(finish());
        assert_error(&err, errors[i].code, errors[i].text);
    }
    captured context = begin();
    choose(context.x, keep, keep, &context);
    assert_null(finish());
    assert_error(&err, TG_ERROR_SHAPE, "the predicate must be one bool");
}

static void add_both(tg_trace *t, void *operands, tg_var *results) {
    (void)t;
    results[0] = tg_sum(tg_add(((tg_var *)operands)[0], ((tg_var *)operands)[1]), TG_ALL_AXES);
}

static void add_first(tg_trace *t, void *operands, tg_var *results) {
    (void)t;
    results[0] = tg_sum(*(tg_var *)operands, TG_ALL_AXES);
}

static void run_unequal(tg_graph *graph, bool flag) {
    static const float values[] = {1, 2, 3};
    tg_plan *plan = tg_compile(graph, NULL, &err);
    tg_runner *runner = tg_runner_new(plan, NULL, &err);
    tg_set_input(runner, "flag", tg_view_of(&flag, TG_BOOL, 0, NULL), &err);
    tg_set_input(runner, "a", TG_VIEW(values, TG_F32, 3), &err);
    tg_set_input(runner, "b", TG_VIEW(values, TG_F32, 2), &err);
    if (tg_run(runner, &err))
        assert_values(tg_get_output(runner, "y", &err), 0, 6);
    tg_runner_free(runner);
    tg_plan_free(plan);
}

static void only_the_branch_taken_needs_its_guards(void **state) {
    (void)state;
    for (int is_required = 0; is_required < 2; is_required++) {
        tg_trace *t = tg_trace_new(&err);
        const tg_dim m = tg_symbol(t, "m"), n = tg_symbol(t, "n");
        tg_var operands[] = {tg_input(t, "a", TG_F32, TG_SHAPE(m)),
                             tg_input(t, "b", TG_F32, TG_SHAPE(n))};
        tg_var y;
        tg_cond(tg_input(t, "flag", TG_BOOL, TG_SCALAR), add_both, add_first, operands, &y, 1);
        if (is_required)
            tg_require_equal(t, m, n);
        tg_output(t, "y", y);
        tg_graph *graphs[3] = {tg_trace_finish(t, &err)};
        tg_graph_save(graphs[0], scratch_path("cond"), &err);
        graphs[1] = tg_graph_load(scratch_path("cond"), NULL, &err);
        graphs[2] = tg_graph_fix_symbols(graphs[0], TG_SIZES({"m", 3}), &err);
        assert_ok(&err);
        for (size_t i = 0; i < COUNT(graphs); i++) {
            run_unequal(graphs[i], true);
            assert_error(&err, TG_ERROR_SHAPE, "requires");
            run_unequal(graphs[i], false);
            if (is_required)
                assert_error(&err, TG_ERROR_SHAPE, "requires");
            assert_ok(&err);
            tg_graph_free(graphs[i]);
        }
    }
}

static void require_alike(tg_trace *t, void *operands, tg_var *results) {
    tg_require_equal(t, tg_var_dim(((tg_var *)operands)[0], 0),
                     tg_var_dim(((tg_var *)operands)[1], 0));
    add_first(t, operands, results);
}

static void a_requirement_is_not_left_to_the_other_branch(void **state) {
    (void)state;
    tg_trace *t = tg_trace_new(&err);
    tg_var operands[] = {tg_input(t, "a", TG_F32, TG_SHAPE(tg_symbol(t, "m"))),
                         tg_input(t, "b", TG_F32, TG_SHAPE(tg_symbol(t, "n")))};
    tg_var y;
    tg_cond(tg_input(t, "flag", TG_BOOL, TG_SCALAR), add_both, require_alike, operands, &y, 1);
    tg_output(t, "y", y);
    tg_graph *graph = tg_trace_finish(t, &err);
    run_unequal(graph, false);
    assert_error(&err, TG_ERROR_SHAPE, "requires");
    tg_graph_free(graph);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_requirement_is_not_left_to_the_other_branch),
        cmocka_unit_test(only_the_branch_taken_needs_its_guards),
        workbench_test(branches_nest_and_capture_weights),
        workbench_test(only_the_branch_taken_can_fail),
        workbench_test(branches_that_differ_only_in_folded_values_stay_apart),
        workbench_test(bad_branches_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
