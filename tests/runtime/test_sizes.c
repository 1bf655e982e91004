/* Sizes that come from values. */
#include "support/support.h"

static void assert_dim(tg_dim dim, const char *expected) {
    char text[100];
    tg_dim_format(dim, text, sizeof text);
    assert_string_equal(text, expected);
}

static void shape_arithmetic_folds(void **state) {
    (void)state;
    tg_error err = {0};
    tg_trace *t = tg_trace_new(&err);
    const tg_var n = tg_dim_to_var(t, tg_symbol(t, "n"));
    const tg_var late = tg_input(t, "late", TG_I64, TG_SCALAR);
    const tg_var sizes = tg_stack((tg_var[]){n, tg_scalar(t, TG_I64, 6), late}, 3, 0);
    assert_dim(tg_dim_from_var(tg_product(tg_slice(sizes, 0, 0, 2, 1), TG_ALL_AXES)), "6*n");
    assert_dim(tg_dim_from_var(tg_take(sizes, tg_scalar(t, TG_I32, -2), 0)), "6");
    assert_dim(tg_dim_from_var(tg_where(tg_equal(n, tg_number(-1)), late, tg_cast(n, TG_I32))),
               "n");
    assert_dim(tg_dim_from_var(tg_cast(tg_sqrt(tg_scalar(t, TG_F32, 64)), TG_I64)), "8");
    assert_dim(tg_dim_from_var(late), "?0");
    assert_dim(tg_dim_from_var(tg_add(late, tg_number(1))), "?0+1");
    assert_dim(tg_dim_from_var(tg_cast(tg_sqrt(n), TG_I64)), "?1");
    assert_ok(tg_trace_error(t));
    tg_dim_from_var(tg_sqrt(n));
    assert_null(tg_trace_finish(t, &err));
    assert_int_not_equal(err.code, TG_OK);
}

/* Dimensions divide by 0 in their own way, so the divisor is odd. */
static tg_var divide(tg_var a, tg_var b) {
    return tg_floor_div(a, tg_add(tg_add(b, b), tg_number(1)));
}

static tg_var random_arithmetic(uint64_t *seed, tg_var a, tg_var b, tg_var c) {
    static tg_var (*const binaries[])(tg_var, tg_var) = {
        tg_add,     tg_sub,   tg_mul,       divide,  tg_mod,        tg_minimum,
        tg_maximum, tg_equal, tg_not_equal, tg_less, tg_less_equal,
    };
    const int64_t choice = random_between(seed, 0, COUNT(binaries) + 3);
    if (choice < (int64_t)COUNT(binaries))
        return tg_cast(binaries[choice](a, b), TG_I64);
    if (choice % 4 == 0)
        return tg_where(tg_not(tg_or(tg_cast(a, TG_BOOL), tg_less(b, c))), b, c);
    return choice % 4 == 1 ? tg_abs(a) : choice % 4 == 2 ? tg_neg(a) : tg_mul(a, tg_number(-3));
}

static void a_size_equals_the_value_that_it_came_from(void **state) {
    (void)state;
    uint64_t seed = 1;
    int symbolic = 0;
    for (int round = 0; round < 300; round++) {
        tg_error err = {0};
        tg_trace *t = tg_trace_new(&err);
        const tg_dim m = tg_symbol(t, "m"), n = tg_symbol(t, "n");
        tg_input(t, "x", TG_U8, TG_SHAPE(m, n));
        tg_var pool[8] = {tg_dim_to_var(t, m), tg_dim_to_var(t, n), tg_scalar(t, TG_I64, 3),
                          tg_scalar(t, TG_I64, -2)};
        for (int i = 4; i < 8; i++) {
            const tg_var a = pool[i - 1], b = pool[random_between(&seed, 0, i - 1)];
            pool[i] = random_arithmetic(&seed, a, b, pool[random_between(&seed, 0, 3)]);
        }
        const tg_var value = tg_abs(pool[7]);
        const tg_dim size = tg_dim_from_var(value);
        char text[2];
        tg_dim_format(size, text, sizeof text);
        symbolic += *text != '?';
        tg_output(t, "value", value);
        tg_output(t, "size", tg_dim_to_var(t, size));
        tg_graph *graph = tg_trace_finish(t, &err);
        tg_plan *plan = tg_compile(graph, NULL, &err);
        tg_runner *runner = tg_runner_new(plan, NULL, &err);
        for (int sizes = 0; sizes < 25; sizes++) {
            tg_set_input(runner, "x", TG_VIEW((uint8_t[16]){0}, TG_U8, sizes / 5, sizes % 5), &err);
            tg_run(runner, &err);
            assert_ok(&err);
            assert_same_bits(tg_get_output(runner, "size", &err),
                             tg_get_output(runner, "value", &err));
        }
        tg_runner_free(runner);
        tg_plan_free(plan);
        tg_graph_free(graph);
    }
    assert_true(symbolic > 200);
}

/* Repeats x as often as its first element says, and then keeps as many as their sum says. */
static tg_var stretch(tg_var x) {
    const tg_var kept = tg_mul(x, tg_number(2));
    const tg_dim repeats = tg_dim_from_var(tg_index(x, 0, 0));
    const tg_var wide = tg_flatten(tg_broadcast(kept, TG_SHAPE(repeats, tg_var_dim(x, 0))), 0, 1);
    const tg_dim length = tg_dim_from_var(tg_floor_div(tg_sum(wide, TG_ALL_AXES), tg_number(4)));
    return tg_add(tg_cumsum(tg_narrow(wide, 0, TG_DIM(0), length), 0), tg_max(kept, TG_ALL_AXES));
}

static tg_graph *trace_stretch(tg_allocator allocator, tg_error *err) {
    tg_trace *t = tg_trace_new_with(&(tg_trace_options){allocator}, err);
    const tg_var y = stretch(tg_input(t, "x", TG_I64, TG_SHAPE(tg_symbol(t, "n"))));
    const tg_var runs = tg_state(t, TG_I64, TG_SCALAR, "count.runs");
    tg_assign(runs, tg_add(runs, tg_number(1)));
    tg_output(t, "y", y);
    return tg_trace_finish(t, err);
}

static tg_view run_on(tg_runner *runner, const int64_t *x, int count, tg_error *err) {
    tg_set_input(runner, "x", TG_VIEW(x, TG_I64, count), err);
    tg_run(runner, err);
    return tg_get_output(runner, "y", err);
}

static void values_outlive_a_workspace_that_grows_within_a_run(void **state) {
    tg_error err = {0};
    counting_allocator counter = {0};
    tg_graph *graph = trace_stretch(allocator_of(&counter), &err);
    for (int reference = 0; reference < 2; reference++) {
        tg_plan *plan = tg_compile(graph, &(tg_compile_options){.reference = reference}, &err);
        tg_runner *runner = tg_runner_new(plan, NULL, &err);
        tg_tree *count = tg_graph_make_state(*state, graph, "count", NULL, &err);
        tg_set_state(runner, "count", count, &err);
        assert_values(run_on(runner, (int64_t[]){2, 1}, 2, &err), 0, 8, 10, 14);
        assert_int_equal(run_on(runner, (int64_t[]){0, 1}, 2, &err).shape[0], 0);
        const tg_view large = run_on(runner, (int64_t[]){3000, -2998}, 2, &err);
        assert_ok(&err);
        assert_int_equal(large.shape[0], 3000);
        assert_true(tg_view_get(large, 2999) == 1500 * 4 + 6000);

        const int64_t allocations = counter.calls;
        assert_values(run_on(runner, (int64_t[]){2, 0, 0}, 3, &err), 0, 8, 8);
        assert_values(run_on(runner, (int64_t[]){2, 0, 0}, 3, &err), 0, 8, 8);
        assert_int_equal(counter.calls, allocations);

        run_on(runner, (int64_t[]){-1, 0}, 2, &err);
        assert_error(&err, TG_ERROR_SHAPE, "the size -1 is negative");
        run_on(runner, (int64_t[]){1, 9}, 2, &err);
        assert_error(&err, TG_ERROR_SHAPE, "requires ?1 <= ");
        run_on(runner, (int64_t[]){INT64_MAX, 0}, 2, &err);
        assert_int_not_equal(err.code, TG_OK);
        err = (tg_error){0};
        assert_values(tg_tensor_view(tg_tree_tensor(count, "runs", &err), &err), 0, 5);

        int64_t buffer[3];
        tg_set_output(runner, "y", TG_VIEW(buffer, TG_I64, 3), &err);
        run_on(runner, (int64_t[]){2, 0}, 2, &err);
        assert_error(&err, TG_ERROR_SHAPE, "is i64[2], but its buffer is i64[3]");
        run_on(runner, (int64_t[]){2, 1}, 2, &err);
        assert_values(TG_VIEW(buffer, TG_I64, 3), 0, 8, 10, 14);
        assert_ok(&err);
        tg_runner_free(runner);
        tg_plan_free(plan);
    }
    tg_graph_free(graph);
}

static void reserving_covers_bound_sizes(void **state) {
    tg_error err = {0};
    counting_allocator counter = {0};
    tg_graph *graph = trace_stretch(allocator_of(&counter), &err);
    tg_plan *plan = tg_compile(graph, NULL, &err);
    tg_runner *runner = tg_runner_new(plan, NULL, &err);
    tg_set_state(runner, "count", tg_graph_make_state(*state, graph, "count", NULL, &err), &err);
    tg_runner_reserve(runner, TG_SIZES({"n", 2}, {"?0", 3000}, {"?1", 3000}), &err);
    const int64_t allocations = counter.calls;
    assert_values(run_on(runner, (int64_t[]){2, 1}, 2, &err), 0, 8, 10, 14);
    assert_int_equal(run_on(runner, (int64_t[]){3000, -2998}, 2, &err).shape[0], 3000);
    assert_int_equal(counter.calls, allocations);
    assert_ok(&err);
    tg_runner_free(runner);
    tg_plan_free(plan);
    tg_graph_free(graph);
}

static void each_call_binds_its_own_sizes_and_has_a_gradient(void **state) {
    (void)state;
    tg_error err = {0};
    tg_trace *t = tg_trace_new(&err);
    const tg_var values = tg_input(t, "values", TG_F32, TG_SHAPE(4));
    const tg_dim length = tg_dim_from_var(tg_input(t, "length", TG_I32, TG_SCALAR));
    tg_output(t, "sum", tg_sum(tg_square(tg_narrow(values, 0, TG_DIM(0), length)), TG_ALL_AXES));
    tg_graph *inner = tg_trace_finish(t, &err);

    t = tg_trace_new(&err);
    const tg_var x = tg_input(t, "x", TG_F32, TG_SHAPE(4));
    const tg_var lengths = tg_input(t, "lengths", TG_I32, TG_SHAPE(2));
    tg_var sums[2];
    for (int i = 0; i < 2; i++)
        tg_call(t, inner, (tg_var[]){x, tg_index(lengths, 0, i)}, 2, &sums[i], 1);
    tg_output(t, "slope", tg_grad_var(tg_add(sums[0], sums[1]), x));
    tg_graph *graph = tg_trace_finish(t, &err);
    tg_plan *plan = tg_compile(graph, NULL, &err);
    tg_runner *runner = tg_runner_new(plan, NULL, &err);
    const float given[] = {1, 2, 3, 4};
    const int32_t counts[] = {1, 3};
    tg_set_input(runner, "x", TG_VIEW(given, TG_F32, 4), &err);
    tg_set_input(runner, "lengths", TG_VIEW(counts, TG_I32, 2), &err);
    tg_run(runner, &err);
    assert_values(tg_get_output(runner, "slope", &err), 0, 4, 4, 6, 0);
    assert_ok(&err);
    tg_runner_free(runner);
    tg_plan_free(plan);
    tg_graph_free(graph);
    tg_graph_free(inner);
}

static void stretch_branch(tg_trace *trace, void *x, tg_var *results) {
    (void)trace;
    results[0] = stretch(*(tg_var *)x);
}

static void a_size_cannot_be_bound_in_a_branch_or_used_early(void **state) {
    (void)state;
    tg_error err = {0};
    tg_trace *t = tg_trace_new(&err);
    tg_var x = tg_input(t, "x", TG_I64, TG_SHAPE(2));
    tg_var y;
    tg_cond(tg_any(x, TG_ALL_AXES), stretch_branch, stretch_branch, &x, &y, 1);
    assert_null(tg_trace_finish(t, &err));
    assert_error(&err, TG_ERROR_UNSUPPORTED, "within a branch");

    t = tg_trace_new(&err);
    const tg_dim own = tg_symbol(t, "own");
    const tg_var size = tg_sum(tg_iota(t, TG_I64, own), TG_ALL_AXES);
    tg_apply(t, tg_op_find("bind_size"), &(tg_attr){.dims = TG_SHAPE(own)}, &size, 1, NULL, 0);
    tg_graph *graph = tg_trace_finish(t, &err);
    assert_null(tg_compile(graph, NULL, &err));
    assert_error(&err, TG_ERROR_SHAPE, "used before the run has computed it");
    tg_graph_free(graph);
}

static void stretch_twice(tg_allocator allocator, void *arena, tg_error *err) {
    tg_graph *graph = trace_stretch(allocator, err);
    tg_plan *plan = tg_compile(graph, NULL, err);
    tg_runner *runner = tg_runner_new(plan, NULL, err);
    tg_set_state(runner, "count", tg_graph_make_state(arena, graph, "count", NULL, err), err);
    const bool is_ready = !err->code;
    run_on(runner, (int64_t[]){3000, -2998}, 2, err);
    if (is_ready)
        assert_values(run_on(runner, (int64_t[]){2, 1}, 2, &(tg_error){0}), 0, 8, 10, 14);
    tg_runner_free(runner);
    tg_plan_free(plan);
    tg_graph_free(graph);
}

static void any_allocation_can_fail(void **state) {
    assert_true(fail_each_allocation(stretch_twice, *state) > 20);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shape_arithmetic_folds),
        cmocka_unit_test(a_size_equals_the_value_that_it_came_from),
        arena_test(values_outlive_a_workspace_that_grows_within_a_run),
        arena_test(reserving_covers_bound_sizes),
        cmocka_unit_test(each_call_binds_its_own_sizes_and_has_a_gradient),
        cmocka_unit_test(a_size_cannot_be_bound_in_a_branch_or_used_early),
        arena_test(any_allocation_can_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
