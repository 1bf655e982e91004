/* Tracing, reading, comparing, printing and changing graphs. */
#include "graph/workbench.h"

#include <string.h>

static tg_var vector(const char *name) {
    return tg_input(trace, name, TG_F32, TG_SHAPE(tg_symbol(trace, "n")));
}

static void assert_refused(tg_code code, const char *text) {
    assert_null(finish());
    assert_error(&err, code, text);
}

static void facts_and_successors_can_be_read(void **state) {
    (void)state;
    const tg_var x = tg_input(trace, "x", TG_F32, TG_SHAPE(tg_batch(trace), 4));
    tg_exp(x);
    const tg_ranked sorted = tg_sort(tg_mul(x, x), 1, false);
    assert_true(tg_var_is_batched(tg_flatten(x, 0, 1)));
    assert_false(tg_var_is_batched(tg_sum(x, TG_AXES(0))));
    tg_output(trace, "order", sorted.indices);
    tg_output(trace, "sum", tg_add(sorted.values, tg_number(2)));
    const tg_graph *graph = finish();
    assert_int_equal(tg_graph_node_count(graph), 5);
    const tg_node_output *input = tg_graph_node_at(graph, 0)->outputs;
    assert_true(input->fact.batched);
    assert_int_equal(input->successor_count, 2);
    assert_memory_equal(input->successors, ((tg_inlet[]){{1, 0}, {1, 1}}), 2 * sizeof(tg_inlet));
    const tg_node *sort = tg_graph_node_at(graph, 2);
    assert_int_equal(sort->output_count, 2);
    assert_int_equal(sort->outputs[0].successor_count, 1);
    assert_int_equal(sort->outputs[1].successor_count, 0);
    char text[32];
    tg_fact_format(tg_graph_fact(graph, tg_graph_output_at(graph, 0)->outlet), text, sizeof text);
    assert_string_equal(text, "i64[batch,4]");
    assert_values(tg_tensor_view(tg_graph_fact(graph, (tg_outlet){3, 0})->constant, &err), 0, 2);
    assert_null(tg_graph_node_at(graph, 5));
    assert_null(tg_graph_fact(graph, (tg_outlet){2, 2}));
    assert_null(tg_graph_input_at(graph, -1));
    assert_null(tg_graph_output_at(NULL, 0));
}

static void guards_are_checked_before_a_run(void **state) {
    (void)state;
    const tg_var x = vector("x");
    const tg_var y = tg_input(trace, "y", TG_F32, TG_SHAPE(tg_symbol(trace, "m")));
    tg_require_at_most(trace, tg_var_dim(x, 0), TG_DIM(2));
    tg_scope_begin(trace, "block.%d", 3);
    tg_output(trace, "sum", tg_add(x, y));
    tg_runner *runner = runner_for(finish());
    tg_set_input(runner, "x", FLOATS(1, 2), &err);
    tg_set_input(runner, "y", FLOATS(1), &err);
    tg_run(runner, &err);
    assert_error(&err, TG_ERROR_SHAPE, "add in block.3 requires ");
    tg_set_input(runner, "x", FLOATS(1, 2, 3), &err);
    tg_set_input(runner, "y", FLOATS(1, 2, 3), &err);
    tg_run(runner, &err);
    assert_error(&err, TG_ERROR_SHAPE, "requires n <= 2, but these are 3 and 2");
    tg_set_input(runner, "y", FLOATS(5), &err);
    assert_values(run_on(runner, FLOATS(1)), 0, 6);

    tg_require_equal(trace, tg_dim_add(tg_batch(trace), TG_DIM(1)), TG_DIM(0));
    assert_refused(TG_ERROR_SHAPE, "batch+1 must be equal to 0");
    tg_output(trace, "y", tg_iota(trace, TG_F32, tg_symbol(trace, "free")));
    assert_null(tg_compile(finish(), NULL, &err));
    assert_error(&err, TG_ERROR_SHAPE, "the symbol free");
}

static void errors_name_their_cause(void **state) {
    (void)state;
    const tg_var x = tg_input(trace, "x", TG_F32, TG_SHAPE(tg_batch(trace), 3));
    tg_scope_begin(trace, "fc");
    tg_exp(tg_matmul(x, tg_full(trace, TG_F32, TG_SHAPE(4, 2), 1)));
    tg_scope_end(trace);
    assert_non_null(strstr(tg_trace_error(trace)->message, "f32[batch,3]"));
    assert_int_equal(tg_var_rank(x), 0);
    assert_refused(TG_ERROR_SHAPE, "matmul in fc: ");
    vector("x"), vector("y"), vector("x");
    assert_refused(TG_ERROR_ARGUMENT, "\"x\" is declared twice");
    tg_output(trace, "y", tg_none());
    assert_refused(TG_ERROR_ARGUMENT, "\"y\" is not a Var of this trace");
    tg_assign(vector("x"), vector("y"));
    assert_refused(TG_ERROR_ARGUMENT, "not the input x");
    tg_assign(tg_state(trace, TG_F32, TG_SHAPE(2), "s"), tg_scalar(trace, TG_F32, 0));
    assert_refused(TG_ERROR_SHAPE, "s is f32[2], but the value is f32[]");
    tg_state(trace, TG_F32, TG_SCALAR, "s"), tg_state(trace, TG_F32, TG_SCALAR, "s");
    assert_refused(TG_ERROR_ARGUMENT, "have the path s");
    tg_param_at(trace, tg_record(arena, &err), "layers.%d", 1);
    assert_refused(TG_ERROR_NOT_FOUND, "layers.1 is missing");
    tg_input(trace, "x", TG_F32, TG_SHAPE(-1));
    assert_refused(TG_ERROR_SHAPE, "f32[-1] has a negative size");
    tg_scope_end(trace);
    assert_refused(TG_ERROR_ARGUMENT, "no scope has begun");

    tg_trace *other = tg_trace_new(&err);
    tg_add(vector("x"), tg_scalar(other, TG_F32, 1));
    assert_refused(TG_ERROR_ARGUMENT, "another trace");
    assert_null(tg_trace_finish(other, &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "another trace");
    assert_null(tg_trace_finish(NULL, &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "the trace is NULL");
}

/* The same program whatever `reversed` is. */
static tg_graph *trace_in_order(bool reversed, double number) {
    tg_tree *tree = tg_record(arena, &err);
    put(tree, "w", random_tensor(TG_VIEW(NULL, TG_F32, 1)));
    tg_tensor *counters[2];
    for (int i = 0; i < 2; i++)
        counters[i] = tg_tensor_mutable(arena, TG_VIEW(NULL, TG_F32, 1), &err);
    const tg_var x = vector("x");
    tg_var parts[2];
    for (int turn = 0; turn < 2; turn++) {
        const int i = reversed ? 1 - turn : turn;
        tg_use(trace, i ? "b" : "a", tree);
        tg_param(trace, counters[i]);
        tg_require_at_most(trace, tg_var_dim(x, 0), TG_DIM(8 + i));
        tg_scope_begin(trace, "turn %d", turn);
        parts[i] = i ? tg_add(x, tg_number(number)) : tg_mul(x, tg_param_at(trace, tree, "w"));
        tg_assign(tg_state(trace, TG_F32, tg_var_shape(x), "state.%d", i), parts[i]);
    }
    for (int i = 0; i < 2; i++)
        tg_assign(tg_param(trace, counters[i]), tg_full(trace, TG_F32, TG_SHAPE(1), i));
    tg_output(trace, "y", tg_sub(parts[0], parts[1]));
    return finish();
}

static void equality_ignores_order_bindings_and_scopes(void **state) {
    (void)state;
    const tg_graph *graph = trace_in_order(false, 0.0);
    const tg_graph *same = trace_in_order(true, 0.0);
    const tg_graph *other = trace_in_order(false, -0.0);
    assert_ok(&err);
    assert_true(tg_graph_equal(graph, same));
    assert_int_equal(tg_graph_fingerprint(graph), tg_graph_fingerprint(same));
    assert_false(tg_graph_equal(graph, other));
    assert_int_not_equal(tg_graph_fingerprint(graph), tg_graph_fingerprint(other));
    assert_true(tg_graph_equal(keep_graph(tg_graph_clone(graph)), graph));
    assert_false(tg_graph_equal(graph, NULL));
}

static void names_are_printed_as_plain_text(void **state) {
    (void)state;
    const tg_var x = tg_input(trace, "a\"b\\", TG_F32, TG_SHAPE(tg_symbol(trace, "<n>")));
    tg_require_at_most(trace, tg_var_dim(x, 0), TG_DIM(9));
    tg_scope_begin(trace, "line\n&\033[2J\xc3\xa9");
    const tg_var y = tg_mul(x, tg_number(0.5));
    tg_assign(tg_state(trace, TG_F32, tg_var_shape(x), "%%s"), y);
    tg_output(trace, "\"];", y);
    const tg_graph *graph = finish();
    assert_string_equal(printed(tg_graph_print, graph),
                        "require <n> <= 9\n"
                        "%0: f32[<n>] = input a\"b\\\n"
                        "%1: f32[<n>] = state %s\n"
                        "%2: f32[] = constant 0.5\n"
                        "%3: f32[<n>] = mul(%0, %2)  # line\\x0a&\\x1b[2J\xc3\xa9\n"
                        "assign %s = %3\n"
                        "output \"]; = %3\n");
    assert_string_equal(printed(tg_graph_print_dot, graph),
                        "digraph {\n"
                        "  g0n0 [shape=ellipse, label=\"input\\na\\\"b\\\\\"];\n"
                        "  g0n1 [shape=ellipse, label=\"state\\n%s\"];\n"
                        "  g0n2 [shape=ellipse, label=\"constant 0.5\"];\n"
                        "  g0n3 [shape=box, label=\"mul\\nline\\\\x0a&amp;\\\\x1b[2J\xc3\xa9\"];\n"
                        "  g0n0 -> g0n3 [label=\"f32[<n>]\"];\n"
                        "  g0n2 -> g0n3 [label=\"f32[]\"];\n"
                        "  g0n3 -> g0n1 [style=dashed, constraint=false];\n"
                        "  g0o0 [shape=plaintext, label=\"\\\"];\"];\n"
                        "  g0n3 -> g0o0 [label=\"f32[<n>]\"];\n"
                        "}\n");
    write_file(scratch_path("read-only"), "", 0);
    FILE *unwritable = fopen(scratch_path("read-only"), "rb");
    assert_false(tg_graph_print(graph, unwritable, &err));
    fclose(unwritable);
    assert_error(&err, TG_ERROR_IO, "cannot write");
}

static tg_tree *tied_model(tg_view values) {
    tg_tree *model = tg_record(arena, &err);
    tg_tensor *weight = tg_tensor_constant(arena, values, &err);
    put(model, "in", weight);
    put(model, "out", weight);
    return model;
}

static void rebinding_keeps_the_program(void **state) {
    (void)state;
    const tg_tree *model = tied_model(FLOATS(2));
    tg_use(trace, "model", model);
    const tg_var scaled = tg_mul(vector("x"), tg_param_at(trace, model, "in"));
    tg_output(trace, "y", tg_add(scaled, tg_param_at(trace, model, "out")));
    const tg_graph *graph = finish();
    assert_int_equal(tg_graph_node_count(graph), 4);
    tg_tree *next = tied_model(FLOATS(10));
    const tg_graph *rebound = keep_graph(tg_graph_rebind(graph, "model", next, &err));
    assert_true(tg_graph_equal(graph, rebound));
    assert_ptr_equal(tg_graph_binding(rebound, 1), tg_tree_tensor(next, "in", &err));
    assert_values(run_on(runner_for(rebound), FLOATS(3)), 0, 40);
    assert_values(run_on(runner_for(graph), FLOATS(3)), 0, 8);

    assert_null(tg_graph_rebind(graph, "mode", next, &err));
    assert_error(&err, TG_ERROR_NOT_FOUND, "under \"mode\"");
    assert_null(tg_graph_rebind(graph, "model", tied_model(FLOATS(1, 2)), &err));
    assert_error(&err, TG_ERROR_SHAPE, "model.in must be f32[1], not f32[2]");
    put(next, "out", tg_tensor_constant(arena, FLOATS(1), &err));
    assert_null(tg_graph_rebind(graph, "model", next, &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "model.out is tied to model.in");
    tg_tree_remove(next, "out", &err);
    assert_null(tg_graph_rebind(graph, "model", next, &err));
    assert_error(&err, TG_ERROR_NOT_FOUND, "model.out");
}

static void rebinding_refuses_what_the_program_would_ignore(void **state) {
    (void)state;
    tg_tree *model = tied_model(FLOATS(2));
    put(model, "spare", tg_tensor_constant(arena, FLOATS(1), &err));
    tg_use(trace, "model", model);
    tg_output(trace, "y", tg_mul(vector("x"), tg_param_at(trace, model, "in")));
    const tg_graph *graph = keep_graph(tg_graph_with_output(finish(), "x", (tg_outlet){0}, &err));
    assert_non_null(keep_graph(tg_graph_rebind(graph, "model", model, &err)));
    put(model, "fc.bias", tg_tensor_constant(arena, FLOATS(1), &err));
    assert_null(tg_graph_rebind(graph, "model", model, &err));
    assert_error(&err, TG_ERROR_NOT_FOUND, "model.fc.bias was not in the tree that was traced");
}

static void defaults_and_outputs_can_be_added(void **state) {
    (void)state;
    tg_output(trace, "y", tg_square(tg_neg(vector("x"))));
    const tg_graph *plain = finish();
    const tg_tensor *value = tg_tensor_constant(arena, FLOATS(2, 3), &err);
    const tg_graph *graph = keep_graph(tg_graph_with_default(plain, "x", value, &err));
    graph = keep_graph(tg_graph_with_output(graph, "inner", (tg_outlet){1, 0}, &err));
    tg_runner *runner = runner_for(graph);
    tg_run(runner, &err);
    assert_values(output(runner, "inner"), 0, -2, -3);
    assert_values(run_on(runner, FLOATS(5)), 0, 25);
    tg_run(runner_for(keep_graph(tg_graph_with_default(graph, "x", NULL, &err))), &err);
    assert_error(&err, TG_ERROR_ARGUMENT, "the input \"x\" is not set");

    assert_null(tg_graph_with_default(plain, "z", value, &err));
    assert_error(&err, TG_ERROR_NOT_FOUND, "no input \"z\"; it has \"x\"");
    assert_null(tg_graph_with_default(plain, "x", random_tensor(TG_VIEW(NULL, TG_I32, 2)), &err));
    assert_error(&err, TG_ERROR_SHAPE, "x must be f32[n], not i32[2]");
    assert_null(tg_graph_with_output(plain, "y", (tg_outlet){1, 0}, &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "declared twice");
    assert_null(tg_graph_with_output(plain, "z", (tg_outlet){1, 1}, &err));
    assert_error(&err, TG_ERROR_NOT_FOUND, "no outlet 1 of node 1");
}

static void adding_an_output_renumbers_nothing(void **state) {
    (void)state;
    tg_var nameless[3];
    for (int i = 0; i < 3; i++)
        nameless[i] = tg_param(trace, tg_tensor_mutable(arena, FLOATS(1), &err));
    tg_assign(nameless[0], tg_exp(nameless[2]));
    tg_assign(nameless[1], tg_sin(nameless[1]));
    tg_assign(nameless[2], tg_cos(nameless[2]));
    const tg_graph *graph = finish();
    const tg_graph *more = keep_graph(tg_graph_with_output(graph, "y", (tg_outlet){2, 0}, &err));
    for (int i = 0; i < tg_graph_node_count(graph); i++)
        assert_ptr_equal(tg_graph_node_at(more, i)->op, tg_graph_node_at(graph, i)->op);
}

static void vars_can_be_computed_while_tracing(void **state) {
    (void)state;
    tg_tensor *counter = tg_tensor_mutable(arena, FLOATS(1, 2), &err);
    const tg_var doubled = tg_mul(tg_param(trace, counter), tg_number(2));
    tg_assign(tg_param(trace, counter), doubled);
    assert_values(tg_tensor_view(tg_eval(arena, doubled, &err), &err), 0, 2, 4);
    assert_values(tg_tensor_view(counter, &err), 0, 1, 2);

    tg_tree *tree = tg_record(arena, &err);
    const tg_var vars[] = {doubled, tg_neg(doubled), doubled};
    for (int i = 0; i < 3; i++)
        tg_tree_set(tree, (const char[]){(char)('a' + i), 0},
                    tg_leaf_node(arena, (tg_leaf){.kind = TG_PARAMETER, .var = vars[i]}, &err),
                    &err);
    put(tree, "d", counter);
    const tg_tree *computed = tg_eval_tree(arena, tree, &err);
    assert_values(values_at(computed, "b"), 0, -2, -4);
    assert_ptr_equal(tg_tree_tensor(computed, "a", &err), tg_tree_tensor(computed, "c", &err));
    assert_ptr_equal(tg_tree_tensor(computed, "d", &err), counter);
    assert_int_equal(tg_tree_kind(computed, "a"), TG_PARAMETER);

    assert_null(tg_eval(arena, tg_exp(vector("x")), &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "depends on the input \"x\"");
    assert_null(tg_eval(arena, tg_take(doubled, tg_constant(trace, INDICES(2)), 0), &err));
    assert_error(&err, TG_ERROR_INDEX, "take");
    assert_null(tg_eval(arena, tg_none(), &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "no Var");
    assert_non_null(finish());
}

static void change_a_graph(tg_allocator allocator, void *model, tg_error *error) {
    tg_trace *t = tg_trace_new_with(&(tg_trace_options){allocator}, error);
    tg_use(t, "model", model);
    const tg_var weight = tg_exp(tg_param_at(t, model, "in"));
    tg_output(t, "y", tg_mul(tg_input(t, "x", TG_F32, TG_SHAPE(tg_batch(t))), weight));
    const tg_tensor *value = tg_trace_error(t)->code ? NULL : tg_eval(arena, weight, error);
    tg_graph *graphs[4] = {tg_trace_finish(t, error)};
    graphs[1] = tg_graph_rebind(graphs[0], "model", model, error);
    graphs[2] = tg_graph_with_default(graphs[1], "x", value, error);
    graphs[3] = tg_graph_with_output(graphs[2], "z", (tg_outlet){2, 0}, error);
    for (int i = 0; i < 4; i++)
        tg_graph_free(graphs[i]);
}

static void each_allocation_may_fail(void **state) {
    (void)state;
    assert_true(fail_each_allocation(change_a_graph, tied_model(FLOATS(1))) > 30);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workbench_test(facts_and_successors_can_be_read),
        workbench_test(guards_are_checked_before_a_run),
        workbench_test(errors_name_their_cause),
        workbench_test(equality_ignores_order_bindings_and_scopes),
        workbench_test(names_are_printed_as_plain_text),
        workbench_test(rebinding_keeps_the_program),
        workbench_test(rebinding_refuses_what_the_program_would_ignore),
        workbench_test(defaults_and_outputs_can_be_added),
        workbench_test(adding_an_output_renumbers_nothing),
        workbench_test(vars_can_be_computed_while_tracing),
        workbench_test(each_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
