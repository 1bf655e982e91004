/* Each transform, on every op. */
#include "cases.h"
#include "support/reload.h"

#include <math.h>
#include <string.h>

enum { EXAMPLES = 3 };

/* Fixed numbers of no pattern, in the shape of `like`. */
static tg_var pattern(tg_var like, double phase) {
    const tg_shape shape = tg_var_shape(like);
    const tg_var steps = tg_iota(trace, TG_F64, tg_shape_count(shape));
    return tg_reshape(tg_sin(tg_add(tg_square(steps), tg_number(phase))), shape);
}

static tg_var weighed_sum(tg_var y, double phase) {
    return tg_sum(tg_mul(y, pattern(y, phase)), TG_ALL_AXES);
}

typedef struct traced_case {
    int count;
    tg_view values[MAX_OPERANDS];
    tg_var x[MAX_OPERANDS], y;
} traced_case;

static traced_case trace_case(const op_case *own) {
    traced_case traced = {.count = operand_count(own)};
    for (int i = 0; i < traced.count; i++) {
        traced.values[i] = operand_values(own, i);
        traced.x[i] = operand_var(own, i, traced.values[i]);
    }
    traced.y = build_case(own, traced.x);
    return traced;
}

static bool is_varied(const traced_case *traced, int i) {
    return traced->values[i].dtype == TG_F64;
}

/* A scalar that depends on the gradients of `loss`, whose own gradient is of the next order. */
static tg_var next_order(const traced_case *traced, tg_var loss) {
    tg_var total = tg_scalar(trace, TG_F64, 0);
    for (int i = 0; i < traced->count; i++)
        if (is_varied(traced, i))
            total = tg_add(total, weighed_sum(tg_grad_var(loss, traced->x[i]), i + 2));
    return total;
}

static tg_graph *finish(const op_case *own) {
    tg_error err = {0};
    tg_graph *graph = tg_trace_finish(trace, &err);
    trace = NULL;
    if (err.code)
        fail_msg("%s: %s", own->name, err.message);
    return graph;
}

static double run_for(tg_runner *runner, int output, int64_t element) {
    tg_error err = {0};
    tg_run(runner, &err);
    const double value = tg_view_get(tg_get_output_at(runner, output, &err), element);
    assert_ok(&err);
    return value;
}

static void compare_with_differences(const op_case *own, int order) {
    const double step = 1e-6;
    begin_symbolic_trace();
    const traced_case traced = trace_case(own);
    tg_var loss = weighed_sum(traced.y, 1);
    for (int i = 1; i < order; i++)
        loss = next_order(&traced, tg_add(loss, tg_square(loss)));
    tg_output(trace, "loss", loss);
    for (int i = 0; i < traced.count; i++)
        tg_output(trace, (char[]){(char)('a' + i), 0},
                  is_varied(&traced, i) ? tg_grad_var(loss, traced.x[i]) : traced.x[i]);
    tg_error err = {0};
    tg_graph *graph = finish(own);
    tg_plan *plan = tg_compile(graph, NULL, &err);
    tg_runner *runner = tg_runner_new(plan, NULL, &err);
    for (int i = 0; i < traced.count; i++)
        tg_set_input_at(runner, i, traced.values[i], &err);
    assert_ok(&err);
    for (int i = 0; i < traced.count; i++) {
        const int64_t count = is_varied(&traced, i) ? tg_view_count(traced.values[i]) : 0;
        for (int64_t j = 0; j < count; j += 1 + count / 16) {
            double *value = (double *)traced.values[i].data + j;
            const double middle = *value;
            const double gradient = run_for(runner, 1 + i, j);
            *value = middle + step;
            const double above = run_for(runner, 0, 0);
            *value = middle - step;
            const double slope = (above - run_for(runner, 0, 0)) / (2 * step);
            *value = middle;
            if (!(fabs(gradient - slope) <= 1e-6 * (1 + fabs(slope))))
                fail_msg("%s, order %d, operand %d, element %d: %g against a slope of %g",
                         own->name, order, i, (int)j, gradient, slope);
        }
    }
    tg_runner_free(runner);
    tg_plan_free(plan);
    tg_graph_free(graph);
    end_trace();
}

static void gradients_of_two_orders_match_finite_differences(void **state) {
    (void)state;
    op_case own;
    for (size_t i = 0; case_at(i, &own); i++)
        for (int order = 1; !own.has_no_gradient && order <= 2; order++)
            compare_with_differences(&own, order);
}

static void a_missing_gradient_is_an_error(void **state) {
    (void)state;
    op_case own;
    for (size_t i = 0; case_at(i, &own); i++) {
        if (!own.has_no_gradient)
            continue;
        begin_trace();
        const traced_case traced = trace_case(&own);
        tg_grad_var(weighed_sum(traced.y, 1), traced.x[1]);
        check_refused(TG_ERROR_UNSUPPORTED, "it has no gradient", HERE);
    }
}

static op_case current;

/* The change of the loss along a direction is the same forwards and backwards. */
static void jvp_agrees_with_vjp(void) {
    const traced_case traced = trace_case(&current);
    const tg_var y = tg_cast(traced.y, TG_F64);
    tg_var inputs[MAX_OPERANDS];
    tg_var tangents[MAX_OPERANDS];
    int count = 0;
    for (int i = 0; i < traced.count; i++) {
        inputs[count] = traced.x[i];
        tangents[count] = pattern(traced.x[i], i + 2);
        count += is_varied(&traced, i);
    }
    tg_var change;
    tg_jvp(inputs, tangents, count, &y, &change, 1);
    expect_alike(weighed_sum(change, 1), next_order(&traced, weighed_sum(y, 1)), 1e-11);
}

static void run_case(tg_trace *t, void *with_gradient, const tg_var *x, tg_var *y) {
    (void)t;
    y[0] = build_case(&current, x);
    for (int i = 0; with_gradient && i < operand_count(&current); i++)
        if (tg_var_dtype(x[i]) == TG_F64)
            y[0] = tg_add(y[0], weighed_sum(tg_grad_var(weighed_sum(y[0], 1), x[i]), 2));
}

/* Examples differ, yet indices stay in range: floats are scaled, and the rest rotated. */
static tg_var example_of(int operand, tg_view values, int example) {
    const tg_view own = random_view(arena, &(uint64_t){0}, values);
    const int64_t count = tg_view_count(values);
    for (int64_t i = 0; i < count; i++) {
        double value = tg_view_get(values, (i + example) % count);
        if (tg_dtype_is_float(values.dtype))
            value *= 1 - 0.1 * example;
        else if (count == 1 && example % 2)
            value = !value;
        const tg_view element = tg_view_of((char *)own.data + i * (int64_t)tg_dtype_size(own.dtype),
                                           own.dtype, 0, NULL);
        tg_view_copy(element, tg_view_of(&value, TG_F64, 0, NULL), NULL);
    }
    return operand_var(&current, operand, own);
}

static unsigned mapped_operands;
static bool maps_gradient;

static void vmap_equals_a_loop(void) {
    const int count = operand_count(&current);
    void *with_gradient = maps_gradient ? &current : NULL;
    tg_var examples[EXAMPLES][MAX_OPERANDS] = {0};
    tg_var inputs[MAX_OPERANDS];
    int axes[MAX_OPERANDS];
    for (int i = 0; i < count; i++) {
        const tg_view values = operand_values(&current, i);
        const bool is_mapped = mapped_operands >> i & 1;
        tg_var column[EXAMPLES];
        for (int e = 0; e < EXAMPLES; e++)
            column[e] = examples[e][i] = is_mapped || !e ? example_of(i, values, e) : column[0];
        axes[i] = is_mapped ? (i + (int)mapped_operands) % (values.rank + 1) : TG_UNMAPPED;
        inputs[i] = is_mapped ? tg_stack(column, EXAMPLES, axes[i]) : column[0];
    }
    tg_var looped[EXAMPLES];
    for (int e = 0; e < EXAMPLES; e++)
        run_case(trace, with_gradient, examples[e], &looped[e]);
    tg_var mapped;
    tg_vmap(run_case, with_gradient, inputs, count, &mapped, 1,
            &(tg_vmap_options){axes, (const int[]){-1}});
    expect_alike(mapped, tg_stack(looped, EXAMPLES, -1), 1e-11);
}

static void run_current(void (*build)(void)) {
    run_op_test(&(void *){&(op_test_body){build}});
}

static void forward_mode_is_the_transpose(void **state) {
    (void)state;
    for (size_t i = 0; case_at(i, &current); i++)
        if (!current.has_no_gradient)
            run_current(jvp_agrees_with_vjp);
}

static void mapping_any_operands_equals_a_loop(void **state) {
    (void)state;
    for (size_t i = 0; case_at(i, &current); i++) {
        const unsigned all = (1U << operand_count(&current)) - 1;
        for (mapped_operands = 1; mapped_operands <= all; mapped_operands++) {
            const bool is_one = !(mapped_operands & (mapped_operands - 1));
            maps_gradient = mapped_operands == all && !current.has_no_gradient && !current.op &&
                            !strchr(current.operands[0], '=');
            if (is_one || mapped_operands == all || all < 8)
                run_current(vmap_equals_a_loop);
        }
    }
}

static void mark_ops(const tg_graph *graph, bool *seen) {
    for (int node = 0; node < tg_graph_node_count(graph); node++)
        for (int i = 0; tg_op_at(i); i++)
            seen[i] = seen[i] || tg_op_at(i) == tg_graph_node_at(graph, node)->op;
}

/* An op that only gradients emit is differentiated and mapped as part of those. */
static void the_cases_use_every_op(void **state) {
    (void)state;
    bool seen[512] = {0};
    op_case own;
    for (size_t i = 0; case_at(i, &own); i++) {
        begin_trace();
        const traced_case traced = trace_case(&own);
        tg_output(trace, "y", traced.y);
        if (!own.has_no_gradient)
            tg_output(trace, "gradients", next_order(&traced, weighed_sum(traced.y, 1)));
        tg_graph *graph = finish(&own);
        mark_ops(graph, seen);
        tg_graph_free(graph);
        end_trace();
    }
    for (int i = 0; tg_op_at(i); i++)
        if (tg_op_at(i)->infer && !(tg_op_at(i)->flags & TG_OP_EFFECT) && !seen[i] &&
            tg_op_at(i) != tg_op_find("stream_end")) /* no builder makes that */
            fail_msg("no case uses %s", tg_op_at(i)->name);
}

static tg_runner *run_once(const tg_graph *graph, const traced_case *traced) {
    tg_error err = {0};
    tg_plan *plan = tg_compile(graph, NULL, &err);
    tg_runner *runner = tg_runner_new(plan, NULL, &err);
    tg_plan_free(plan);
    for (int i = 0; i < traced->count; i++)
        tg_set_input_at(runner, i, traced->values[i], &err);
    tg_run(runner, &err);
    assert_ok(&err);
    return runner;
}

static void a_file_gives_the_same_graph_and_results(void **state) {
    (void)state;
    op_case own;
    for (size_t i = 0; case_at(i, &own); i++) {
        begin_symbolic_trace();
        const traced_case traced = trace_case(&own);
        tg_output(trace, "y", traced.y);
        if (!own.has_no_gradient)
            tg_output(trace, "gradients", next_order(&traced, weighed_sum(traced.y, 1)));
        tg_graph *graph = finish(&own);
        tg_graph *loaded = reloaded(graph, NULL);
        tg_runner *runners[] = {run_once(graph, &traced), run_once(loaded, &traced)};
        for (int j = 0; j < tg_graph_output_count(graph); j++)
            assert_same_bits(tg_get_output_at(runners[1], j, NULL),
                             tg_get_output_at(runners[0], j, NULL));
        tg_runner_free(runners[0]);
        tg_runner_free(runners[1]);
        tg_graph_free(loaded);
        tg_graph_free(graph);
        end_trace();
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_cases_use_every_op),
        cmocka_unit_test(a_file_gives_the_same_graph_and_results),
        cmocka_unit_test(gradients_of_two_orders_match_finite_differences),
        cmocka_unit_test(a_missing_gradient_is_an_error),
        cmocka_unit_test(forward_mode_is_the_transpose),
        cmocka_unit_test(mapping_any_operands_equals_a_loop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
