#include "ops/harness.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_PORTS = 256 };
typedef enum operand_form { KNOWN, SYMBOLIC, CONSTANT } operand_form;

typedef struct expectation {
    int output;
    tg_view values; /* without a dtype, the next output holds them */
    double tolerance;
    place where;
} expectation;

tg_arena *arena;
tg_trace *trace;
tg_precision precision;

static struct {
    operand_form form;
    uint64_t seed;
    tg_view inputs[MAX_PORTS];
    expectation expectations[MAX_PORTS];
    int input_count, output_count, expectation_count;
} sheet;

static void begin(operand_form form) {
    tg_error err = {0};
    memset(&sheet, 0, sizeof sheet);
    sheet.form = form;
    precision = TG_PRECISION_DEFAULT;
    arena = tg_arena_new(NULL, &err);
    trace = tg_trace_new(&err);
    assert_ok(&err);
}

void begin_trace(void) {
    begin(KNOWN);
}

void begin_symbolic_trace(void) {
    begin(SYMBOLIC);
}

void end_trace(void) {
    tg_trace_free(trace);
    tg_arena_free(arena);
    trace = NULL;
    arena = NULL;
}

static tg_view parse_type(const char *text, char **rest) {
    const size_t length = strcspn(text, "[");
    tg_dtype dtype = TG_BOOL;
    while (dtype < TG_F64 && strncmp(text, tg_dtype_name(dtype), length) != 0)
        dtype++;
    int64_t shape[TG_MAX_RANK];
    int rank = 0;
    for (*rest = (char *)text + length + 1; **rest != ']'; *rest += **rest == ',')
        shape[rank++] = strtoll(*rest, rest, 10);
    ++*rest;
    return tg_view_of(NULL, dtype, rank, shape);
}

tg_view array(const char *text) {
    char *rest = NULL;
    const tg_view info = parse_type(text, &rest);
    const tg_view result = random_view(arena, &sheet.seed, info);
    if (!*rest)
        return result;
    tg_view parsed = info;
    parsed.dtype = tg_dtype_is_float(info.dtype) ? TG_F64 : TG_U64;
    parsed = random_view(arena, &sheet.seed, parsed);
    for (int64_t i = 0; i < tg_view_count(info); i++) {
        assert_true(*rest);
        if (parsed.dtype == TG_F64)
            ((double *)parsed.data)[i] = strtod(rest, &rest);
        else
            ((uint64_t *)parsed.data)[i] = strtoull(rest, &rest, 0);
    }
    assert_false(*rest);
    assert_true(tg_view_copy(result, parsed, NULL));
    return result;
}

static tg_var operand(tg_view values, bool may_be_symbolic) {
    if (sheet.form == CONSTANT)
        return tg_constant(trace, values);
    char name[32];
    tg_shape shape = {.rank = values.rank};
    for (int axis = 0; axis < values.rank; axis++) {
        snprintf(name, sizeof name, "n%lld", (long long)values.shape[axis]);
        shape.dims[axis] = sheet.form == SYMBOLIC && may_be_symbolic && values.shape[axis] != 1
                               ? tg_symbol(trace, name)
                               : tg_dim_of(values.shape[axis]);
    }
    assert_true(sheet.input_count < MAX_PORTS);
    snprintf(name, sizeof name, "input%d", sheet.input_count);
    sheet.inputs[sheet.input_count++] = values;
    return tg_input(trace, name, values.dtype, shape);
}

tg_var given_view(tg_view values) {
    return operand(values, true);
}

tg_var given(const char *text) {
    return operand(array(text), true);
}

tg_var fixed_view(tg_view values) {
    return operand(values, false);
}

tg_var fixed(const char *text) {
    return operand(array(text), false);
}

static int add_output(tg_var var) {
    char name[32];
    snprintf(name, sizeof name, "output%d", sheet.output_count);
    tg_output(trace, name, var);
    return sheet.output_count++;
}

void expect_at(tg_var var, tg_view values, double tolerance, place where) {
    assert_true(sheet.expectation_count < MAX_PORTS);
    sheet.expectations[sheet.expectation_count++] =
        (expectation){add_output(var), values, tolerance, where};
    check_ok(tg_trace_error(trace), where);
}

void expect_alike_at(tg_var var, tg_var other, double tolerance, place where) {
    expect_at(var, (tg_view){0}, tolerance, where);
    add_output(other);
    check_ok(tg_trace_error(trace), where);
}

static void check_expectation(const tg_runner *runner, const expectation *e) {
    static const double tolerances[] = {[TG_F32] = 2e-6, [TG_F64] = 1e-14};
    const tg_view actual = tg_get_output_at(runner, e->output, NULL);
    const tg_view wanted =
        e->values.dtype ? e->values : tg_get_output_at(runner, e->output + 1, NULL);
    if (actual.dtype != wanted.dtype || !tg_dtype_is_float(wanted.dtype))
        check_same_bits(actual, wanted, e->where);
    else
        check_close(actual, wanted, e->tolerance < 0 ? tolerances[wanted.dtype] : e->tolerance,
                    e->where);
}

static void run_and_check(const tg_graph *graph, bool reference, tg_error *err) {
    tg_plan *plan = tg_compile(
        graph, &(tg_compile_options){.reference = reference, .precision = precision}, err);
    tg_runner *runner = tg_runner_new(plan, NULL, err);
    for (int i = 0; i < sheet.input_count; i++)
        tg_set_input_at(runner, i, sheet.inputs[i], err);
    /* The second run finds the workspace dirty. */
    for (int run = 0; run < 2 && tg_run(runner, err); run++)
        for (int i = 0; i < sheet.expectation_count; i++)
            check_expectation(runner, &sheet.expectations[i]);
    tg_runner_free(runner);
    tg_plan_free(plan);
}

static tg_graph *finish(place where) {
    tg_error err = {0};
    tg_graph *graph = tg_trace_finish(trace, &err);
    trace = NULL;
    check_ok(&err, where);
    return graph;
}

void run_op_test(void **state) {
    const op_test_body *body = *state;
    for (operand_form form = KNOWN; form <= CONSTANT; form++) {
        begin(form);
        body->build();
        assert_true(sheet.expectation_count);
        tg_graph *graph = finish(HERE);
        tg_error err = {0};
        run_and_check(graph, true, &err);
        run_and_check(graph, false, &err);
        assert_ok(&err);
        tg_graph_free(graph);
        end_trace();
    }
}

void check_refused(tg_code code, const char *text, place where) {
    tg_error err = *tg_trace_error(trace);
    check_error(&err, code, text, where);
    end_trace();
}

void check_run_fails(tg_var var, tg_code code, const char *text, place where) {
    add_output(var);
    tg_graph *graph = finish(where);
    for (int reference = 0; reference < 2; reference++) {
        tg_error err = {0};
        run_and_check(graph, reference, &err);
        check_error(&err, code, text, where);
    }
    tg_graph_free(graph);
    end_trace();
}
