#include "harness.h"

#include "ops/formulas.h"
#include "tensor/view.h"

#include <float.h>
#include <math.h>

static const float specials[] = {0,       -0.0F,    1,        -1,        0.5F,  -0.5F,  1.5F,
                                 -2.5F,   88.7F,    -88.7F,   -103,      200,   -200,   1e-40F,
                                 FLT_MIN, FLT_MAX,  -FLT_MAX, 8388609,   65520, 1e-7F,  3e9F,
                                 NAN,     INFINITY, 65504,    -INFINITY, 1e20F, -1e-20F};
static const tg_dtype floats[] = {TG_F32, TG_F16, TG_BF16, TG_F64};

typedef struct function {
    const char *name;
    tg_var (*unary)(tg_var);
    double ulps;
    double growth; /* further ulps for each unit of |log(result)|, where an exponent is rounded */
    tg_var (*binary)(tg_var, tg_var);
} function;

static const function functions[] = {
    {"neg", tg_neg},
    {"abs", tg_abs},
    {"sign", tg_sign},
    {"square", tg_square},
    {"floor", tg_floor},
    {"ceil", tg_ceil},
    {"round", tg_round},
    {"reciprocal", tg_reciprocal},
    {"sqrt", tg_sqrt},
    {"relu", tg_relu},
    {"is_nan", tg_is_nan},
    {"is_inf", tg_is_inf},
    {"log1p", tg_log1p, 2},
    {"expm1", tg_expm1, 2},
    {"tan", tg_tan, 3},
    {"rsqrt", tg_rsqrt, 1},
    {"exp", tg_exp, 1},
    {"log", tg_log, 1},
    {"sin", tg_sin, 2},
    {"cos", tg_cos, 2},
    {"tanh", tg_tanh, 2},
    {"erf", tg_erf, 2},
    {"sigmoid", tg_sigmoid, 2},
    {"silu", tg_silu, 3},
    {"gelu", tg_gelu, 5, 1},
    {"gelu_tanh", tg_gelu_tanh, 3, 2},
    {"mod", .binary = tg_mod},
    {"floor_div", .binary = tg_floor_div},
    {"atan2", .ulps = 2, .binary = tg_atan2},
    {"pow", .ulps = 2, .binary = tg_pow},
};

static void build_function(tg_trace *trace, const tg_var *inputs, const void *context,
                           tg_var *outputs) {
    (void)trace;
    const function *f = context;
    outputs[0] = f->unary ? f->unary(inputs[0]) : f->binary(inputs[0], inputs[1]);
}

static tg_view converted(tg_arena *arena, tg_view from, tg_dtype dtype) {
    tg_view info = from;
    info.dtype = dtype;
    const tg_view to = random_view(arena, &(uint64_t){0}, info);
    assert_true(tg_view_copy(to, from, NULL));
    return to;
}

/* The special values, then floats of every size, then many of the sizes that models meet. */
static tg_view sweep(tg_arena *arena) {
    enum { LENGTH = 60001 };
    uint64_t seed = 1;
    const tg_view x = random_view(arena, &seed, TG_VIEW(NULL, TG_F32, LENGTH));
    float *data = x.data;
    for (int i = 0; i < LENGTH; i++)
        data[i] = i % 4 ? data[i] * (i % 4 == 1 ? 100.0F : (float)(i % 16))
                        : tgi_f32_from_bits((uint32_t)random_bits(&seed));
    memcpy(data, specials, sizeof specials);
    return x;
}

/* The same in f64: every digit is used, and the sizes reach its own limits. */
static tg_view wide_sweep(tg_arena *arena) {
    const tg_view x = converted(arena, sweep(arena), TG_F64);
    double *data = x.data;
    uint64_t seed = 5;
    for (int64_t i = COUNT(specials); i < x.shape[0]; i++) {
        const uint64_t bits = random_bits(&seed);
        data[i] *= (i % 8 == 1 ? 7.5 : 1) + (double)(bits >> 11) * 0x1p-70;
        if (i % 8 == 0)
            memcpy(&data[i], &bits, sizeof bits);
    }
    return x;
}

static bool is_within_ulps(const function *f, tg_dtype dtype, double actual, double expected) {
    if (isnan(expected) || isinf(expected) || f->ulps == 0)
        return isnan(expected) ? isnan(actual) : actual == expected;
    if (signbit(actual) != signbit(expected))
        return false;
    const double epsilon = dtype == TG_F64 ? DBL_EPSILON : FLT_EPSILON;
    const double least = dtype == TG_F64 ? DBL_MIN : FLT_MIN, size = fmax(fabs(expected), least);
    /* A factor that is subnormal has lost digits before it is multiplied by x. */
    const double largest_x = dtype == TG_F64 ? 1024 : 128;
    const double lost = size < largest_x * least && f->ulps >= 3 ? largest_x * least * epsilon : 0;
    /* The reference's sigmoid overflows on its way to a subnormal result. */
    if (dtype == TG_F64 && expected == 0 && fabs(actual) < largest_x * least)
        return true;
    /* In f64 the reference has errors of its own, and rounds its exponents too. */
    const double growth = f->growth * fmax(-log(size), 0);
    const double ulps = dtype == TG_F64 ? f->ulps + 1 + 3 * growth : f->ulps + growth;
    return fabs(actual - expected) <= ulps * epsilon * size + lost;
}

static void check_ulps(tg_arena *arena, const function *f, tg_view a, tg_view b) {
    const kernel_case test = {build_function, f, {a, b}, "map"};
    const tg_view expected = run_case(arena, &test, NULL, 1).views[0];
    for (int tier = 0; tier_at(tier); tier++) {
        const tg_view actual = run_case(arena, &test, tier_at(tier), 2).views[0];
        for (int64_t i = 0; i < tg_view_count(actual); i++)
            if (!is_within_ulps(f, a.dtype, tg_view_get(actual, i), tg_view_get(expected, i)))
                fail_msg("%s(%.17g, %.17g) in %s on %s is %.17g, expected %.17g", f->name,
                         tg_view_get(a, a.rank > 1 ? i / b.shape[0] : i),
                         tg_view_get(b, i % b.shape[0]), tg_dtype_name(a.dtype), tier_at(tier),
                         tg_view_get(actual, i), tg_view_get(expected, i));
    }
}

/* MinGW's f64 functions are off by ten ulps or more for large angles and large whole powers. */
static bool has_sound_reference(const function *f, tg_dtype dtype) {
#ifdef __MINGW32__
    if (dtype == TG_F64 &&
        (f->unary == tg_sin || f->unary == tg_cos || f->unary == tg_tan || f->binary == tg_pow)) {
        print_message("Skipping %s in f64, for which MinGW is no reference.\n", f->name);
        return false;
    }
#endif
    (void)f, (void)dtype;
    return true;
}

static void functions_are_right_to_a_few_ulps(void **state) {
    const tg_view sweeps[] = {sweep(*state), wide_sweep(*state)};
    for (const tg_view *x = sweeps; x < sweeps + COUNT(sweeps); x++) {
        const int64_t length = x->shape[0] - 3;
        for (const function *f = functions; f < functions + COUNT(functions); f++) {
            if (!has_sound_reference(f, x->dtype))
                continue;
            for (int shift = 0; shift < (f->binary ? 4 : 1); shift++)
                check_ulps(*state, f, narrow_view(*x, 0, 0, length),
                           narrow_view(*x, 0, shift, length));
            if (f->binary)
                check_ulps(*state, f, TG_VIEW(x->data, x->dtype, 200, 1),
                           TG_VIEW(x->data, x->dtype, 200));
        }
    }
}

static void whole_powers_are_exact(void **state) {
    static const function power = {"pow", .binary = tg_pow};
    static const float bases[] = {-10, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10};
    static const float exponents[] = {0, 1, 2, 3, 4, 5, 6, 7};
    for (tg_dtype dtype = TG_F32; dtype <= TG_F64; dtype++) {
        check_ulps(*state, &power,
                   converted(*state, TG_VIEW(bases, TG_F32, COUNT(bases), 1), dtype),
                   converted(*state, TG_VIEW(exponents, TG_F32, COUNT(exponents)), dtype));
        check_ulps(*state, &power, converted(*state, sweep(*state), dtype),
                   converted(*state, TG_VIEW(exponents + 1, TG_F32, 1), dtype));
    }
}

static void build_fixed_power(tg_trace *trace, const tg_var *inputs, const void *context,
                              tg_var *outputs) {
    (void)trace;
    outputs[0] = tg_pow(inputs[0], tg_number(*(const double *)context));
}

static void fixed_powers_keep_the_special_values(void **state) {
    static const double exponents[] = {-2, -1, -0.5, 0, 0.5, 1, 1.5, 2, 3, 4};
    for (size_t i = 0; i < COUNT(exponents); i++)
        assert_matches_reference(*state,
                                 &(kernel_case){build_fixed_power,
                                                &exponents[i],
                                                {TG_VIEW(specials, TG_F32, COUNT(specials))},
                                                "map",
                                                3e-7});
}

static void build_arithmetic(tg_trace *trace, const tg_var *inputs, const void *context,
                             tg_var *outputs) {
    static tg_var (*const ops[])(tg_var, tg_var) = {tg_add,     tg_sub,     tg_mul, tg_div,
                                                    tg_minimum, tg_maximum, tg_mod, tg_floor_div};
    (void)trace, (void)context;
    for (size_t i = 0; i < COUNT(ops); i++)
        outputs[i] = ops[i](inputs[0], inputs[1]);
}

static void build_logic(tg_trace *trace, const tg_var *inputs, const void *context,
                        tg_var *outputs) {
    (void)trace, (void)context;
    const tg_var a = inputs[0], b = inputs[1], a_is_set = tg_cast(a, TG_BOOL);
    outputs[0] = tg_equal(a, b);
    outputs[1] = tg_and(tg_not_equal(a, b), a_is_set);
    outputs[2] = tg_or(tg_less(a, b), tg_is_nan(b));
    outputs[3] = tg_xor(tg_less_equal(a, b), tg_not(a_is_set));
    outputs[4] = tg_where(tg_greater(a, b), a, tg_neg(b));
    outputs[5] = tg_cast(tg_greater_equal(a, b), tg_var_dtype(a));
    outputs[6] = tg_where(tg_greater(a, tg_number(0)), a, tg_mul(a, tg_number(0.25)));
    outputs[7] = tg_where(tg_greater(a, tg_number(0)), a, tg_mul(a, tg_number(2)));
}

static void every_pair_of_special_values_is_exact(void **state) {
    const int64_t count = COUNT(specials);
    for (size_t i = 0; i < COUNT(floats); i++) {
        kernel_case test = {build_arithmetic, .kernel = "map"};
        test.inputs[0] = converted(*state, TG_VIEW(specials, TG_F32, count, 1), floats[i]);
        test.inputs[1] = converted(*state, TG_VIEW(specials, TG_F32, count), floats[i]);
        assert_matches_reference(*state, &test);
        test.build = build_logic;
        assert_matches_reference(*state, &test);
    }
}

static void build_named(tg_trace *trace, const tg_var *inputs, const void *context,
                        tg_var *outputs) {
    const tg_op *op = context;
    tg_apply(trace, op, NULL, inputs, op->min_inputs, outputs, 1);
}

/* The ends of every dtype, and shifts that are too long, against each other. */
static void integer_ops_are_exact(void **state) {
    int64_t values[64] = {3, -3, 7, -7, 31, 32, 33, 63, 64, 100, -100, 1000003, -1000003, 9, 17, 0};
    for (int i = 0; i < 48; i++) {
        static const int bits[] = {0, 7, 8, 15, 16, 31, 32, 63};
        const uint64_t near = ((uint64_t)1 << bits[i / 6]) + (uint64_t)(i % 3) - 1;
        values[16 + i] = (int64_t)(i % 6 < 3 ? near : -near);
    }
    for (tg_dtype dtype = TG_BOOL; dtype <= TG_U64; dtype++) {
        const tg_view a = converted(*state, TG_VIEW(values, TG_I64, 64, 1), dtype);
        const tg_view b = converted(*state, TG_VIEW(values + 1, TG_I64, 63), dtype);
        for (tgi_elementwise_id id = TGI_NEG; id < TGI_ELEMENTWISE_COUNT; id++) {
            if (!(tgi_elementwise_traits(id) &
                  (dtype == TG_BOOL ? TGI_TAKES_BOOLS : TGI_TAKES_INTEGERS)))
                continue;
            const kernel_case test = {build_named, tgi_elementwise_op(id), {a, b}, "map"};
            const tg_view expected = run_case(*state, &test, NULL, 1).views[0];
            for (int tier = 0; tier_at(tier); tier++)
                assert_same_bits(run_case(*state, &test, tier_at(tier), 1).views[0], expected);
        }
    }
}

static void build_casts(tg_trace *trace, const tg_var *inputs, const void *context,
                        tg_var *outputs) {
    static const tg_dtype dtypes[] = {TG_BOOL, TG_I32, TG_I64, TG_F16, TG_BF16, TG_F32, TG_F64};
    (void)trace, (void)context;
    for (size_t i = 0; i < COUNT(dtypes); i++)
        outputs[i] = tg_cast(inputs[0], dtypes[i]);
    outputs[COUNT(dtypes)] = tg_cast(tg_cast(tg_cast(inputs[0], TG_F16), TG_BF16), TG_F32);
}

static void build_integer_casts(tg_trace *trace, const tg_var *inputs, const void *context,
                                tg_var *outputs) {
    (void)trace, (void)context;
    for (tg_dtype dtype = TG_I8; dtype <= TG_U64; dtype++)
        *outputs++ = tg_cast(inputs[0], dtype);
}

static void casts_are_exact(void **state) {
    const tg_view x = narrow_view(sweep(*state), 0, 0, 3001);
    for (tg_dtype dtype = TG_BOOL; dtype <= TG_F64; dtype++) {
        kernel_case test = {build_casts, NULL, {converted(*state, x, dtype)}, "map"};
        assert_matches_reference(*state, &test);
        test.build = build_integer_casts;
        assert_matches_reference(*state, &test);
    }
}

/* Mixes floats, integers and bools, over operands that lie every way. */
static void build_chain(tg_trace *trace, const tg_var *inputs, const void *context,
                        tg_var *outputs) {
    (void)trace, (void)context;
    const tg_var x = inputs[0], transposed = tg_swap_axes(inputs[1], 1, 2);
    const tg_var row = tg_index(tg_index(x, 0, 0), 0, 0);
    const tg_var column = tg_slice(x, 2, 0, 1, 1), reversed = tg_flip(x, 2);
    tg_var y = tg_sub(tg_mul(tg_add(x, transposed), row), tg_mul(column, tg_number(3)));
    const tg_var whole = tg_add(tg_cast(tg_mul(y, tg_number(10)), TG_I32), inputs[2]);
    y = tg_where(tg_less(whole, tg_number(50)), y, tg_cast(whole, tg_var_dtype(x)));
    outputs[0] = tg_where(inputs[3], tg_maximum(y, reversed), column);
    outputs[1] = tg_swap_axes(tg_mul(x, row), 0, 2);
    outputs[2] = tg_broadcast(tg_neg(column), tg_var_shape(x));
    outputs[3] = tg_stack((tg_var[]){tg_abs(x), tg_sub(x, column)}, 2, 3);
    outputs[4] = tg_stack((tg_var[]){tg_less(x, row), tg_not(tg_equal(x, column))}, 2, 3);
    outputs[5] = tg_cast(tg_broadcast(column, tg_var_shape(x)), TG_BF16);
}

static void chains_take_any_layout(void **state) {
    static const int64_t shapes[][3] = {{1, 1, 1},   {2, 3, 5},    {1, 6, 32},   {3, 17, 33},
                                        {1, 700, 3}, {1, 2, 4211}, {2, 130, 150}};
    static const tg_dtype dtypes[] = {TG_F32, TG_F16, TG_BF16, TG_F64, TG_I16};
    uint64_t seed = 2;
    for (size_t i = 0; i < COUNT(shapes) * COUNT(dtypes); i++) {
        const int64_t *n = shapes[i / COUNT(dtypes)];
        const tg_dtype dtype = dtypes[i % COUNT(dtypes)];
        const kernel_case test = {
            build_chain,
            NULL,
            {random_view(*state, &seed, TG_VIEW(NULL, dtype, n[0], n[1], n[2])),
             random_view(*state, &seed, TG_VIEW(NULL, dtype, n[0], n[2], n[1])),
             random_view(*state, &seed, TG_VIEW(NULL, TG_I32, n[1], 1)),
             random_view(*state, &seed, TG_VIEW(NULL, TG_BOOL, n[0], 1, n[2]))},
            "map"};
        assert_matches_reference(*state, &test);
    }
}

static void build_short_rows(tg_trace *trace, const tg_var *inputs, const void *context,
                             tg_var *outputs) {
    (void)trace, (void)context;
    const tg_var x = inputs[0], row = inputs[1];
    outputs[0] = tg_mul(tg_sub(x, row), tg_number(3));
    outputs[1] = tg_where(inputs[2], x, tg_flip(row, 0));
    outputs[2] = tg_broadcast(row, tg_var_shape(x));
    outputs[3] = tg_concat(TG_VARS(tg_add(x, row), x), 1);
}

static void short_rows_run_in_groups(void **state) {
    static const int64_t shapes[][2] = {{128, 2}, {4099, 3}, {301, 21}, {200, 63}, {130, 65}};
    static const tg_dtype dtypes[] = {TG_F32, TG_BF16, TG_F64, TG_I8};
    uint64_t seed = 3;
    for (size_t i = 0; i < COUNT(shapes) * COUNT(dtypes); i++) {
        const int64_t *n = shapes[i / COUNT(dtypes)];
        const tg_dtype dtype = dtypes[i % COUNT(dtypes)];
        const kernel_case test = {build_short_rows,
                                  NULL,
                                  {random_view(*state, &seed, TG_VIEW(NULL, dtype, n[0], n[1])),
                                   random_view(*state, &seed, TG_VIEW(NULL, dtype, n[1])),
                                   random_view(*state, &seed, TG_VIEW(NULL, TG_BOOL, n[1]))},
                                  "map"};
        assert_matches_reference(*state, &test);
    }
}

static void build_long_chain(tg_trace *trace, const tg_var *inputs, const void *context,
                             tg_var *outputs) {
    (void)trace, (void)context;
    outputs[0] = inputs[0];
    for (int i = 1; i < 60; i++)
        outputs[0] = (i % 3 ? tg_add : tg_mod)(outputs[0], inputs[i % MAX_CASE_INPUTS]);
}

static void the_longest_chains_fit(void **state) {
    static const tg_dtype dtypes[] = {TG_F32, TG_F16, TG_F64};
    uint64_t seed = 3;
    for (size_t i = 0; i < COUNT(dtypes); i++) {
        kernel_case test = {build_long_chain, .kernel = "map"};
        for (int input = 0; input < MAX_CASE_INPUTS; input++)
            test.inputs[input] =
                random_view(*state, &seed, TG_VIEW(NULL, dtypes[i], input % 2 ? 9 : 1, 301));
        assert_matches_reference(*state, &test);
        /* Columns take the most room beside the shortest rows that count as long. */
        for (int input = 0; input < MAX_CASE_INPUTS; input++)
            test.inputs[input] =
                random_view(*state, &seed, TG_VIEW(NULL, dtypes[i], 70, input ? 1 : 128));
        assert_matches_reference(*state, &test);
    }
}

static void build_copies(tg_trace *trace, const tg_var *inputs, const void *context,
                         tg_var *outputs) {
    (void)trace, (void)context;
    const tg_var x = inputs[0];
    outputs[0] = tg_transpose(x, TG_ALL_AXES);
    outputs[1] = tg_transpose(x, TG_AXES(1, 0, 2));
    outputs[2] = tg_transpose(x, TG_AXES(0, 2, 1));
    outputs[3] = tg_slice(x, 2, -1, TG_END, -2);
    outputs[4] = tg_concat((tg_var[]){x, tg_flip(x, 1)}, 2, 2);
    outputs[5] = tg_broadcast(tg_slice(x, 2, 0, 1, 1), tg_var_shape(x));
    outputs[6] = tg_flip(x, 2);
    outputs[7] = tg_pad(x, 2, TG_DIM(3), TG_DIM(300), tg_number(0));
}

static void copies_move_elements_of_every_size(void **state) {
    static const int64_t shapes[][3] = {{2, 3, 4}, {3, 64, 32},  {17, 67, 83}, {1, 1001, 3},
                                        {5, 9, 7}, {3001, 5, 3}, {2, 5, 301}};
    static const tg_dtype dtypes[] = {TG_U8, TG_BF16, TG_I32, TG_F32, TG_I64};
    uint64_t seed = 4;
    for (size_t i = 0; i < COUNT(shapes) * COUNT(dtypes); i++) {
        const tg_view info =
            tg_view_of(NULL, dtypes[i % COUNT(dtypes)], 3, shapes[i / COUNT(dtypes)]);
        assert_matches_reference(
            *state, &(kernel_case){build_copies, NULL, {random_view(*state, &seed, info)}});
    }
}

static void an_elements_bits_do_not_depend_on_its_place(void **state) {
    const tg_view x = narrow_view(sweep(*state), 0, COUNT(specials), 100);
    for (int tier = 0; tier_at(tier); tier++) {
        for (const function *f = functions; f->unary; f++) {
            kernel_case test = {build_function, f, {x}, "map"};
            const tg_view all = run_case(*state, &test, tier_at(tier), 1).views[0];
            test.inputs[0] = narrow_view(x, 0, 13, 7);
            assert_same_bits(run_case(*state, &test, tier_at(tier), 1).views[0],
                             narrow_view(all, 0, 13, 7));
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(functions_are_right_to_a_few_ulps),
        arena_test(every_pair_of_special_values_is_exact),
        arena_test(whole_powers_are_exact),
        arena_test(fixed_powers_keep_the_special_values),
        arena_test(integer_ops_are_exact),
        arena_test(casts_are_exact),
        arena_test(chains_take_any_layout),
        arena_test(short_rows_run_in_groups),
        arena_test(the_longest_chains_fit),
        arena_test(copies_move_elements_of_every_size),
        arena_test(an_elements_bits_do_not_depend_on_its_place),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
