#include "ops/elementwise.h"
#include "ops/harness.h"

#include <string.h>

#include <math.h>

static void float_functions(void) {
    const tg_var x = given("f32[4] -1.5 0 0.5 2");
    expect(tg_neg(x), "f32[4] 1.5 0 -0.5 -2");
    expect(tg_abs(x), "f32[4] 1.5 0 0.5 2");
    expect(tg_sign(x), "f32[4] -1 0 1 1");
    expect(tg_square(x), "f32[4] 2.25 0 0.25 4");
    expect(tg_floor(x), "f32[4] -2 0 0 2");
    expect(tg_ceil(x), "f32[4] -1 0 1 2");
    expect(tg_round(given("f32[5] -1.5 0.5 1.5 2.5 2.6")), "f32[5] -2 0 2 2 3");
    expect(tg_reciprocal(x), "f32[4] -0.6666667 inf 2 0.5");
    expect(tg_sqrt(x), "f32[4] nan 0 0.7071068 1.4142136");
    expect(tg_rsqrt(x), "f32[4] nan inf 1.4142136 0.7071068");
    expect(tg_exp(x), "f32[4] 0.2231302 1 1.6487213 7.3890561");
    expect(tg_expm1(x), "f32[4] -0.7768698 0 0.6487213 6.3890561");
    expect(tg_log(x), "f32[4] nan -inf -0.6931472 0.6931472");
    expect(tg_log1p(x), "f32[4] nan 0 0.4054651 1.0986123");
    expect(tg_sin(x), "f32[4] -0.9974950 0 0.4794255 0.9092974");
    expect(tg_cos(x), "f32[4] 0.0707372 1 0.8775826 -0.4161468");
    expect(tg_tan(x), "f32[4] -14.1014199 0 0.5463025 -2.1850399");
    expect(tg_tanh(x), "f32[4] -0.9051483 0 0.4621172 0.9640276");
    expect(tg_erf(x), "f32[4] -0.9661051 0 0.5204999 0.9953223");
    expect(tg_sigmoid(x), "f32[4] 0.1824255 0.5 0.6224593 0.8807971");
    expect(tg_relu(x), "f32[4] 0 0 0.5 2");
    expect(tg_silu(x), "f32[4] -0.2736383 0 0.3112297 1.7615942");
    expect(tg_gelu(x), "f32[4] -0.1002108 0 0.3457312 1.9544997");
    expect(tg_gelu_tanh(x), "f32[4] -0.1004284 0 0.3457140 1.9545977");
}

static void float_pairs(void) {
    const tg_var a = given("f32[4] 7 -7 7 -7");
    const tg_var b = given("f32[4] 2 2 -2 -2");
    expect(tg_add(a, b), "f32[4] 9 -5 5 -9");
    expect(tg_sub(a, b), "f32[4] 5 -9 9 -5");
    expect(tg_mul(a, b), "f32[4] 14 -14 -14 14");
    expect(tg_div(a, b), "f32[4] 3.5 -3.5 -3.5 3.5");
    expect(tg_floor_div(a, b), "f32[4] 3 -4 -4 3");
    expect(tg_mod(a, b), "f32[4] 1 1 -1 -1");
    expect(tg_pow(a, b), "f32[4] 49 49 0.02040816 0.02040816");
    expect(tg_atan2(a, b), "f32[4] 1.2924967 -1.2924967 1.8490960 -1.8490960");
    expect(tg_minimum(a, b), "f32[4] 2 -7 -2 -7");
    expect(tg_maximum(a, b), "f32[4] 7 2 7 -2");
    expect(tg_clip(a, tg_number(-3), b), "f32[4] 2 -3 -2 -3");
    expect(tg_floor_div(given("f64[2] 1 1"), given("f64[2] 0.1 0")), "f64[2] 9 inf");
    /* The reciprocal shows the sign of a zero. */
    expect(tg_reciprocal(tg_floor_div(given("f32[4] -1 -0 0 -0"), given("f32[4] -3 3 -3 inf"))),
           "f32[4] inf -inf -inf -inf");
}

static void nan_and_infinity(void) {
    const tg_var x = given("f32[4] nan inf -inf 1");
    const tg_var zero = tg_number(0);
    expect(tg_is_nan(x), "bool[4] 1 0 0 0");
    expect(tg_is_inf(x), "bool[4] 0 1 1 0");
    expect(tg_is_nan(given("i32[1] -1")), "bool[1] 0");
    expect(tg_relu(x), "f32[4] nan inf 0 1");
    expect(tg_sign(x), "f32[4] nan 1 -1 1");
    expect(tg_maximum(x, zero), "f32[4] nan inf 0 1");
    expect(tg_minimum(zero, x), "f32[4] nan 0 -inf 0");
    expect(tg_equal(x, x), "bool[4] 0 1 1 1");
    expect(tg_not_equal(x, x), "bool[4] 1 0 0 0");
    expect(tg_greater_equal(x, zero), "bool[4] 0 1 0 1");
    expect(tg_where(tg_is_nan(x), zero, x), "f32[4] 0 inf -inf 1");
    expect(tg_sigmoid(given("f32[2] -1000 1000")), "f32[2] 0 1");
    expect(tg_gelu_tanh(given("f32[2] -1000 1000")), "f32[2] 0 1000");
}

static void other_floats_round_once(void) {
    expect(tg_add(given("bf16[2] 256 256"), given("bf16[2] 1 3")), "bf16[2] 256 260");
    expect(tg_mul(given("f16[2] 300 0.5"), tg_number(300)), "f16[2] inf 150");
    expect(tg_exp(given("f64[] 1")), "f64[] 2.718281828459045");
    expect(tg_cast(tg_cast(given("f64[] 0.1"), TG_F32), TG_F64), "f64[] 0.10000000149011612");
}

static void signed_integers(void) {
    const tg_var a = given("i32[5] 7 -7 7 -7 5");
    const tg_var b = given("i32[5] 2 2 -2 -2 0");
    expect(tg_floor_div(a, b), "i32[5] 3 -4 -4 3 0");
    expect(tg_mod(a, b), "i32[5] 1 1 -1 -1 0");
    expect(tg_div(a, b), "f32[5] 3.5 -3.5 -3.5 3.5 inf");
    expect(tg_pow(a, b), "i32[5] 49 49 0 0 1");
    expect(tg_pow(given("i8[2] -1 1"), tg_number(-3)), "i8[2] -1 1");
    expect(tg_sign(b), "i32[5] 1 1 -1 -1 0");
    expect(tg_relu(a), "i32[5] 7 0 7 0 5");
    expect(tg_round(a), "i32[5] 7 -7 7 -7 5");
    expect(tg_minimum(a, b), "i32[5] 2 -7 -2 -7 0");
    expect(tg_less(a, b), "bool[5] 0 1 0 1 0");
    expect(tg_sqrt(given("i16[] 9")), "f32[] 3");
}

static void integers_wrap(void) {
    const tg_var lowest = given("i64[] 0x8000000000000000");
    expect(tg_floor_div(lowest, tg_number(-1)), "i64[] 0x8000000000000000");
    expect(tg_mod(lowest, tg_number(-1)), "i64[] 0");
    expect(tg_abs(lowest), "i64[] 0x8000000000000000");
    expect(tg_neg(lowest), "i64[] 0x8000000000000000");
    expect(tg_sub(lowest, tg_number(1)), "i64[] 0x7fffffffffffffff");
    expect(tg_square(given("i8[] 12")), "i8[] -112");
    const tg_var highest = given("u64[] 0xffffffffffffffff");
    expect(tg_add(highest, tg_number(2)), "u64[] 1");
    expect(tg_floor_div(highest, tg_number(2)), "u64[] 0x7fffffffffffffff");
    expect(tg_mod(highest, tg_number(10)), "u64[] 5");
    expect(tg_greater(highest, tg_number(1)), "bool[] 1");
    expect(tg_maximum(highest, tg_number(1)), "u64[] 0xffffffffffffffff");
    expect(tg_pow(given("u8[] 3"), tg_number(6)), "u8[] 217");
}

static void bits_and_bools(void) {
    const tg_var p = given("bool[4] 0 0 1 1");
    const tg_var q = given("bool[4] 0 1 0 1");
    expect(tg_not(p), "bool[4] 1 1 0 0");
    expect(tg_and(p, q), "bool[4] 0 0 0 1");
    expect(tg_or(p, q), "bool[4] 0 1 1 1");
    expect(tg_xor(p, q), "bool[4] 0 1 1 0");
    expect(tg_add(p, q), "bool[4] 0 1 1 1");
    expect(tg_less_equal(p, q), "bool[4] 1 1 0 1");
    expect(tg_add(p, tg_number(1)), "i64[4] 1 1 2 2");
    expect(tg_not(given("u8[] 5")), "u8[] 250");
    expect(tg_xor(given("i16[] -1"), tg_number(6)), "i16[] -7");
    const tg_var counts = given("i8[5] 0 1 8 100 -1");
    expect(tg_shift_left(given("i8[] -3"), counts), "i8[5] -3 -6 0 0 0");
    expect(tg_shift_right(given("i8[] -3"), counts), "i8[5] -3 -2 -1 -1 -1");
    expect(tg_shift_right(given("u64[] -1"), given("u64[2] 63 64")), "u64[2] 1 0");
}

static void casts_saturate_floats_and_wrap_integers(void) {
    const tg_var x = given("f32[5] -1.9 1.9 300 -inf nan");
    expect(tg_cast(x, TG_I8), "i8[5] -1 1 127 -128 0");
    expect(tg_cast(x, TG_U8), "u8[5] 0 1 255 0 0");
    expect(tg_cast(x, TG_BOOL), "bool[5] 1 1 1 1 1");
    expect(tg_cast(given("i32[2] 300 -1"), TG_U8), "u8[2] 44 255");
}

static void promotion(void) {
    expect(tg_add(given("u8[] 200"), given("i8[] -1")), "i16[] 199");
    expect(tg_add(given("u32[] 1"), given("i8[] -2")), "i64[] -1");
    expect(tg_add(given("u16[] 1"), given("i64[] -2")), "i64[] -1");
    expect(tg_add(given("u64[] 1"), given("i8[] -2")), "f64[] -1");
    expect(tg_add(given("bool[] 1"), given("u16[] 2")), "u16[] 3");
    expect(tg_add(given("i64[] 1"), given("f16[] 2")), "f16[] 3");
    expect(tg_add(given("bf16[] 1"), given("f16[] 2")), "f32[] 3");
    expect(tg_div(given("i32[] 1"), tg_number(0.5)), "f32[] 2");
    expect(tg_where(given("i32[2] 5 0"), tg_number(0.5), tg_number(2)), "f32[2] 0.5 2");
}

static void broadcasting(void) {
    const tg_var column = given("i32[2,1] 10 20");
    const tg_var row = given("i32[3] 1 2 3");
    expect(tg_add(column, row), "i32[2,3] 11 12 13 21 22 23");
    expect(tg_where(given("bool[3] 1 0 1"), column, row), "i32[2,3] 10 2 10 20 2 20");
    expect(tg_add(given("f32[0,1]"), given("f32[3]")), "f32[0,3]");
    const tg_var many = given("i32[2,301]");
    expect_alike(tg_sub(tg_add(many, column), many), tg_broadcast(column, tg_var_shape(many)), 0);
}

static void runs_on_plain_arrays(void **state) {
    (void)state;
    const int16_t a[] = {1, -5, 3};
    const int16_t b[] = {2, -6, 3};
    bool less[3];
    tgi_elementwise_run(TGI_LESS, TG_I16, (const void *[]){a, b}, TG_BOOL, less, 3);
    assert_values(TG_VIEW(less, TG_BOOL, 3), 0, 1, 0, 0);
    for (tgi_elementwise_id id = 0; id < TGI_ELEMENTWISE_COUNT; id++)
        assert_int_equal(tgi_elementwise_id_of(tgi_elementwise_op(id)), id);
    assert_int_equal(tgi_elementwise_id_of(tg_op_find("sum")), TGI_ELEMENTWISE_COUNT);
}

static void errors(void **state) {
    (void)state;
    const tg_code shape = TG_ERROR_SHAPE;
    assert_refused(tg_add(given("f32[2]"), given("f32[3]")), shape,
                   "add: shapes do not broadcast: f32[2], f32[3]");
    assert_refused(tg_add(given("f32[2]"), given("i32[3]")), TG_ERROR_SHAPE,
                   "add: shapes do not broadcast: f32[2], i32[3]");
    assert_refused(tg_greater(given("f32[2]"), given("f32[3]")), shape,
                   "greater: shapes do not broadcast: f32[2], f32[3]");
    assert_refused(tg_mul(given("i32[2]"), tg_number(0.5)), shape,
                   "mul: i32 cannot hold the number 0.5");
    assert_refused(tg_add(given("u8[2]"), tg_number(256)), shape, "u8 cannot hold the number 256");
    assert_refused(tg_less(given("u8[2]"), tg_number(-1)), shape, "u8 cannot hold the number -1");
    assert_refused(tg_add(given("i64[2]"), tg_number(0x1p63)), shape, "i64 cannot hold");
    assert_refused(tg_add(given("i64[2]"), tg_number(NAN)), shape, "i64 cannot hold");
    assert_refused(tg_and(given("bool[2]"), tg_number(2)), shape, "bool cannot hold the number 2");
    assert_refused(tg_not(given("f32[2]")), shape, "not: not defined for f32");
    assert_refused(tg_neg(given("bool[2]")), shape, "neg: not defined for bool");
    assert_refused(tg_cast(given("f32[2]"), TG_NO_DTYPE), TG_ERROR_ARGUMENT, "dtype");
    assert_refused(tg_add(given("f32[2]"), tg_none()), TG_ERROR_ARGUMENT, "add");
    assert_refused(tg_mul(given("f32[2]"), tg_add(tg_number(1), tg_number(2))), TG_ERROR_ARGUMENT,
                   "mul");
    assert_run_fails(tg_add(given("f32[2]"), given("f32[3]")), shape, "n2");
}

/* Numbers share a Var's bits with none and with a failure, and must never pass for either. */
static void every_number_keeps_its_value(void) {
    const uint64_t bits[] = {0,           1,         UINT32_MAX, 1ULL << 63, 0xfff0ULL << 48,
                             ~0ULL << 32, UINT64_MAX};
    for (size_t i = 0; i < COUNT(bits); i++) {
        const tg_view value = random_view(arena, &(uint64_t){0}, tg_view_of(NULL, TG_F64, 0, NULL));
        memcpy(value.data, &bits[i], sizeof bits[i]);
        const tg_var number = tg_number(*(const double *)value.data);
        assert_false(tg_is_none(number));
        expect_close(tg_mul(given("f64[] 1"), number), value, 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        op_test(every_number_keeps_its_value),
        op_test(float_functions),
        op_test(float_pairs),
        op_test(nan_and_infinity),
        op_test(other_floats_round_once),
        op_test(signed_integers),
        op_test(integers_wrap),
        op_test(bits_and_bools),
        op_test(casts_saturate_floats_and_wrap_integers),
        op_test(promotion),
        op_test(broadcasting),
        cmocka_unit_test(runs_on_plain_arrays),
        cmocka_unit_test(errors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
