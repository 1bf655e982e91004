#include "ops/harness.h"

static void sums_and_products(void) {
    const tg_var x = given("f32[2,2,3] 1 2 3 4 5 6 7 8 9 10 11 12");
    expect(tg_sum(x, TG_ALL_AXES), "f32[] 78");
    expect(tg_sum(x, TG_AXES(-1, 0)), "f32[2] 30 48");
    expect(tg_sum(x, TG_KEEP_AXES(1)), "f32[2,1,3] 5 7 9 17 19 21");
    expect(tg_product(x, TG_AXES(2)), "f32[2,2] 6 120 504 1320");
    expect(tg_mean(x, TG_AXES(0, 1)), "f32[3] 5.5 6.5 7.5");
    expect(tg_variance(x, TG_AXES(0, 1)), "f32[3] 11.25 11.25 11.25");
    expect(tg_sum(given("f64[] 3"), TG_ALL_AXES), "f64[] 3");
    expect(tg_sum(given("f32[2] 1 2"), tg_axes_of(0, NULL, false)), "f32[2] 1 2");
    expect(tg_sum(x, tg_all_axes(true)), "f32[1,1,1] 78");
    expect(tg_cumsum(x, 1), "f32[2,2,3] 1 2 3 5 7 9 7 8 9 17 19 21");
}

static void integers_widen(void) {
    const tg_var x = given("i8[3] 100 100 -3");
    expect(tg_sum(x, TG_ALL_AXES), "i64[] 197");
    expect(tg_product(x, TG_ALL_AXES), "i64[] -30000");
    expect(tg_cumsum(x, 0), "i64[3] 100 200 197");
    expect(tg_index(tg_cumsum(given("f64[4] -1e308 0 1e308 1e308"), 0), 0, -1), "f64[] 1e308");
    expect(tg_mean(x, TG_ALL_AXES), "f32[] 65.666667");
    expect(tg_sum(given("u8[2] 255 255"), TG_ALL_AXES), "u64[] 510");
    expect(tg_sum(given("bool[3] 1 0 1"), TG_ALL_AXES), "i64[] 2");
    expect(tg_sum(given("i64[2] 9007199254740992 1"), TG_ALL_AXES), "i64[] 9007199254740993");
    const tg_var truths = given("f32[3,2] 0 0 0 nan -1 2");
    expect(tg_any(truths, TG_AXES(1)), "bool[3] 0 1 1");
    expect(tg_all(truths, TG_AXES(1)), "bool[3] 0 0 1");
}

static void narrow_floats_accumulate_wide(void) {
    const tg_var ones = tg_broadcast(given("bf16[] 1"), TG_SHAPE(70000));
    expect(tg_sum(ones, TG_ALL_AXES), "bf16[] 70144");
    expect(tg_mean(ones, TG_ALL_AXES), "bf16[] 1");
    expect(tg_index(tg_cumsum(ones, 0), 0, -1), "bf16[] 70144");
    expect(tg_mean(tg_cast(ones, TG_F16), TG_ALL_AXES), "f16[] 1");
}

static void empty_axes(void) {
    const tg_var x = given("f32[2,0]");
    expect(tg_sum(x, TG_AXES(1)), "f32[2] 0 0");
    expect(tg_sum(x, TG_AXES(0)), "f32[0]");
    expect(tg_product(x, TG_AXES(1)), "f32[2] 1 1");
    expect(tg_mean(x, TG_ALL_AXES), "f32[] nan");
    expect(tg_max(x, TG_AXES(0)), "f32[0]");
    expect(tg_any(x, TG_ALL_AXES), "bool[] 0");
    expect(tg_all(x, TG_ALL_AXES), "bool[] 1");
    expect(tg_logsumexp(x, TG_AXES(1)), "f32[2] -inf -inf");
    expect(tg_softmax(x, 1), "f32[2,0]");
    expect(tg_cumsum(x, 1), "f32[2,0]");
    expect(tg_sort(x, 1, false).indices, "i64[2,0]");
}

static void extremes(void) {
    const tg_var x = given("f32[4] 3 nan 1 5");
    expect(tg_max(x, TG_ALL_AXES), "f32[] nan");
    expect(tg_min(x, TG_ALL_AXES), "f32[] nan");
    expect(tg_argmax(x, 0), "i64[] 1");
    expect(tg_argmin(x, 0), "i64[] 1");
    const tg_var ties = given("i16[2,3] -4 7 7 -4 -9 8");
    expect(tg_argmax(ties, 1), "i64[2] 1 2");
    expect(tg_argmin(ties, 0), "i64[3] 0 1 0");
    expect(tg_min(ties, TG_KEEP_AXES(0, 1)), "i16[1,1] -9");
    expect(tg_max(given("u64[2] 1 0xffffffffffffffff"), TG_ALL_AXES), "u64[] -1");
    expect(tg_argmax(given("f32[3] -inf -0 0"), 0), "i64[] 1");
    expect(tg_max(given("bf16[2,2,2] 1 2 3 4 8 7 6 5"), TG_AXES(0, 2)), "bf16[2] 8 6");
}

static void exponentials(void) {
    const tg_var x = given("f32[2,2] 1000 1001 -inf 0");
    expect(tg_softmax(x, -1), "f32[2,2] 0.2689414 0.7310586 0 1");
    expect(tg_softmax(x, 0), "f32[2,2] 1 1 0 0");
    expect(tg_log_softmax(x, 1), "f32[2,2] -1.3132617 -0.3132617 -inf 0");
    expect(tg_logsumexp(x, TG_AXES(1)), "f32[2] 1001.3132617 0");
    expect(tg_logsumexp(given("f32[2,2] -inf -inf inf 1"), TG_AXES(1)), "f32[2] -inf inf");
    expect(tg_softmax(given("f16[2] 3 3"), 0), "f16[2] 0.5 0.5");
    expect(tg_softmax(given("i32[2] 3 3"), 0), "f32[2] 0.5 0.5");
    expect(tg_softmax(given("f64[2] 0 1"), 0), "f64[2] 0.2689414213699951 0.7310585786300049");
}

static void sorting(void) {
    const tg_var x = given("f32[6] 2 nan -1 2 -inf inf");
    const tg_ranked up = tg_sort(x, 0, false);
    expect(up.values, "f32[6] -inf -1 2 2 inf nan");
    expect(up.indices, "i64[6] 4 2 0 3 5 1");
    expect(tg_sort(x, 0, true).indices, "i64[6] 1 5 0 3 2 4");
    expect(tg_top_k(x, 3, 0).indices, "i64[3] 1 5 0");
    expect(tg_top_k(x, 0, 0).values, "f32[0]");
    const tg_var columns = given("i8[3,2] 1 -5 3 -7 2 -6");
    expect(tg_top_k(columns, 2, 0).values, "i8[2,2] 3 -5 2 -6");
}

/* Many ties, against a counting sort. */
static void long_sorts_are_stable(void) {
    enum { LENGTH = 1001 };
    const tg_view values = array("u8[1001]");
    tg_view order = array("i64[1001]");
    int64_t *next = order.data;
    for (int value = 255; value >= 0; value--)
        for (int i = 0; i < LENGTH; i++)
            if (((uint8_t *)values.data)[i] == value)
                *next++ = i;
    const tg_var x = given_view(values);
    expect_close(tg_sort(x, 0, true).indices, order, 0);
    order.shape[0] = 37;
    expect_close(tg_top_k(x, 37, 0).indices, order, 0);
}

static void errors(void **state) {
    assert_refused(tg_scalar(given("i32[] 1").trace, TG_I32, 0.5), TG_ERROR_SHAPE,
                   "hold the number 0.5");
    (void)state;
    assert_refused(tg_sum(given("f32[2]"), TG_AXES(1)), TG_ERROR_SHAPE,
                   "sum: there is no axis 1: f32[2]");
    assert_refused(tg_mean(given("f32[2]"), TG_AXES(0, -1)), TG_ERROR_ARGUMENT, "distinct");
    assert_refused(tg_max(given("f32[0]"), TG_ALL_AXES), TG_ERROR_SHAPE, "max: axis 0 is empty");
    assert_refused(tg_argmin(given("f32[0]"), 0), TG_ERROR_SHAPE, "argmin: axis 0 is empty");
    assert_refused(tg_top_k(given("f32[2]"), 3, 0), TG_ERROR_SHAPE, "does not have 3 elements");
    assert_refused(tg_sort(given("f32[]"), 0, false), TG_ERROR_SHAPE, "sort: there is no axis 0");
    assert_run_fails(tg_max(given("f32[0]"), TG_ALL_AXES), TG_ERROR_SHAPE, "n0");
    assert_run_fails(tg_top_k(given("f32[2]"), 3, 0).values, TG_ERROR_SHAPE, "n2");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        op_test(sums_and_products),
        op_test(integers_widen),
        op_test(narrow_floats_accumulate_wide),
        op_test(empty_axes),
        op_test(extremes),
        op_test(exponentials),
        op_test(sorting),
        op_test(long_sorts_are_stable),
        cmocka_unit_test(errors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
