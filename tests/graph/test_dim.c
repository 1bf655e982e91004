/* Symbolic dimensions against plain integers. */
#include "graph/graph.h"
#include "graph/workbench.h"

enum { SYMBOLS = 3, HIGHEST = 3, POINTS = 64 };

static const char *const names[SYMBOLS] = {"a", "b", "batch"};

/* An expression, and its value at each choice of symbols from 0 to HIGHEST. */
typedef struct sample {
    tg_dim dim;
    int64_t values[POINTS];
    bool defined[POINTS]; /* no divisor is 0 there */
} sample;

static int64_t symbol_at(int point, int symbol) {
    return point >> 2 * symbol & HIGHEST;
}

static int64_t plain(int op, int64_t a, int64_t b) {
    const int64_t results[] = {
        a + b, a - b, a * b, tgi_min(a, b), tgi_max(a, b), b ? (a - ((a % b) + b) % b) / b : 0,
    };
    return results[op];
}

static sample random_sample(uint64_t *seed, int depth) {
    static tg_dim (*const ops[])(tg_dim, tg_dim) = {tg_dim_add, tg_dim_sub, tg_dim_mul,
                                                    tg_dim_min, tg_dim_max, tg_dim_div};
    sample made;
    if (!depth || random_bits(seed) % 5 == 0) {
        const int symbol = (int)random_between(seed, -2, SYMBOLS - 1);
        const int64_t number = random_between(seed, -3, 6);
        made.dim = symbol < 0 ? tg_dim_of(number) : tg_symbol(trace, names[symbol]);
        for (int point = 0; point < POINTS; point++) {
            made.values[point] = symbol < 0 ? number : symbol_at(point, symbol);
            made.defined[point] = true;
        }
        return made;
    }
    const int op = (int)random_between(seed, 0, COUNT(ops) - 1);
    const sample a = random_sample(seed, depth - 1);
    const sample b = random_sample(seed, depth - 1);
    made.dim = ops[op](a.dim, b.dim);
    for (int point = 0; point < POINTS; point++) {
        made.values[point] = plain(op, a.values[point], b.values[point]);
        made.defined[point] =
            a.defined[point] && b.defined[point] && (ops[op] != tg_dim_div || b.values[point]);
    }
    return made;
}

static bool lookup(const void *ranges, tg_dim symbol, tgi_range *range, tg_error *error) {
    (void)error;
    for (int i = 0; i < SYMBOLS; i++)
        if (!strcmp(names[i], tgi_dim_symbol_name(symbol)))
            *range = ((const tgi_range *)ranges)[i];
    return true;
}

/* Each symbol ranges from its value at `low` to that at `high`. */
static tgi_range evaluate(tg_dim dim, int low, int high) {
    tgi_range ranges[SYMBOLS];
    for (int i = 0; i < SYMBOLS; i++)
        ranges[i] = (tgi_range){symbol_at(low, i), symbol_at(high, i)};
    tgi_range range = {0};
    assert_true(tgi_dim_evaluate(dim, lookup, ranges, &range, &err));
    return range;
}

static void values_and_bounds_match_plain_integers(void **state) {
    (void)state;
    uint64_t seed = 1;
    for (int turn = 0; turn < 3000; turn++) {
        const sample x = random_sample(&seed, 3);
        for (int point = 0; point < POINTS; point++) {
            const tgi_range exact = evaluate(x.dim, point, point);
            assert_int_equal(exact.low, exact.high);
            if (x.defined[point])
                assert_int_equal(exact.low, x.values[point]);
            const int noise = (int)random_between(&seed, 0, POINTS - 1);
            const tgi_range bounds = evaluate(x.dim, point & noise, point | noise);
            assert_true(bounds.low <= exact.low && exact.low <= bounds.high);
        }
    }
}

static void what_is_proved_is_true(void **state) {
    (void)state;
    uint64_t seed = 2;
    int proofs = 0;
    for (int turn = 0; turn < 10000; turn++) {
        const tg_dim a = random_sample(&seed, 3).dim;
        const tg_dim b = random_sample(&seed, 2).dim;
        const bool at_most = tgi_dim_at_most(a, b);
        const bool differs = tgi_dim_differs(a, b);
        proofs += at_most && a.form && b.form;
        for (int point = 0; (at_most || differs) && point < POINTS; point++) {
            const int64_t gap = evaluate(b, point, point).low - evaluate(a, point, point).low;
            assert_true((!at_most || gap >= 0) && (!differs || gap != 0));
        }
    }
    assert_true(proofs > 200);
}

static const char *text_of(tg_dim dim) {
    static char text[100];
    tg_dim_format(dim, text, sizeof text);
    return text;
}

static void shapes_simplify(void **state) {
    (void)state;
    const tg_dim n = tg_symbol(trace, "n");
    const tg_dim m = tg_symbol(trace, "m");
    const tg_dim next = tg_dim_add(n, TG_DIM(1));
    const tg_dim odd = tg_dim_add(n, next);
    assert_string_equal(text_of(odd), "2*n+1");
    assert_string_equal(text_of(tg_dim_sub(next, n)), "1");
    assert_string_equal(text_of(tg_dim_div(odd, TG_DIM(2))), "n");
    assert_string_equal(text_of(tg_dim_div(next, TG_DIM(2))), "div(n+1,2)");
    assert_string_equal(text_of(tg_dim_div(tg_dim_mul(m, next), next)), "m");
    assert_string_equal(text_of(tg_dim_max(n, next)), "n+1");
    assert_string_equal(text_of(tg_dim_div(n, TG_DIM(0))), "0");
    assert_true(tg_dim_equal(tg_dim_min(n, m), tg_dim_min(m, n)));
    assert_true(tg_dim_equal(tg_dim_mul(m, next), tg_dim_add(m, tg_dim_mul(n, m))));
    assert_true(tgi_dim_at_most(tg_dim_div(n, m), n));
    assert_true(tgi_dim_at_most(tg_dim_min(n, m), tg_dim_max(m, TG_DIM(3))));
    assert_false(tgi_dim_at_most(n, m));
    char cut[3];
    assert_int_equal(tg_dim_format(odd, cut, sizeof cut), 5);
    assert_string_equal(cut, "2*");
}

static void assert_past_limit(tg_dim dim) {
    assert_false(tg_dim_is_known(dim));
    assert_false(tg_dim_equal(dim, dim));
    tg_input(trace, "x", TG_F32, TG_SHAPE(tg_dim_max(tg_dim_mul(dim, TG_DIM(0)), TG_DIM(1))));
    assert_null(finish());
    assert_error(&err, TG_ERROR_LIMIT, "overflows, is too complex or mixes");
}

static tg_dim sum_of_symbols(int count) {
    tg_dim sum = tg_dim_of(0);
    for (int i = 0; i < count; i++)
        sum = tg_dim_add(sum, tg_symbol(trace, (const char[]){(char)('a' + i), 0}));
    return sum;
}

static void limits_are_errors(void **state) {
    (void)state;
    assert_past_limit(tg_dim_add(TG_DIM(INT64_MAX), TG_DIM(1)));
    assert_past_limit(tg_dim_div(TG_DIM(INT64_MIN), TG_DIM(-1)));
    assert_past_limit(tg_dim_mul(tg_dim_mul(tg_batch(trace), TG_DIM(INT64_MAX)), TG_DIM(2)));
    assert_true(tg_dim_equal(tg_dim_add(sum_of_symbols(16), TG_DIM(0)), sum_of_symbols(16)));
    assert_past_limit(sum_of_symbols(17));
    tg_dim power = tg_batch(trace);
    for (int i = 1; i < 9; i++)
        power = tg_dim_mul(power, tg_batch(trace));
    assert_past_limit(power);
    tg_dim deep = tg_batch(trace);
    for (int i = 0; i < 1000; i++)
        deep = tg_dim_div(deep, tg_dim_add(deep, TG_DIM(3)));
    assert_past_limit(deep);

    tg_trace *other = tg_trace_new(&err);
    assert_past_limit(tg_dim_add(tg_batch(trace), tg_batch(other)));
    tg_input(trace, "x", TG_F32, TG_SHAPE(tg_batch(other)));
    tg_trace_free(other);
    assert_null(finish());
    assert_error(&err, TG_ERROR_ARGUMENT, "belongs to another trace");
}

static void drop_results(tg_allocator allocator, void *context, tg_error *error) {
    (void)context;
    tg_trace *t = tg_trace_new_with(&(tg_trace_options){allocator}, error);
    const tg_dim batch = tg_batch(t);
    for (int i = 0; i < 100; i++)
        tg_dim_add(batch, TG_DIM(i));
    tg_graph_free(tg_trace_finish(t, error));
}

static void a_dropped_result_still_reports_memory(void **state) {
    (void)state;
    assert_true(fail_each_allocation(drop_results, NULL) > 10);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workbench_test(values_and_bounds_match_plain_integers),
        workbench_test(what_is_proved_is_true),
        workbench_test(shapes_simplify),
        workbench_test(limits_are_errors),
        workbench_test(a_dropped_result_still_reports_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
