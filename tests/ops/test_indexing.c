#include "ops/harness.h"

static tg_var matrix(void) {
    return given("f32[2,3] 1 2 3 4 5 6");
}

static void taking(void) {
    const tg_var x = matrix();
    expect(tg_take(x, given("i32[3] 1 -2 1"), 0), "f32[3,3] 4 5 6 1 2 3 4 5 6");
    expect(tg_take(x, given("u8[2,1] 2 0"), -1), "f32[2,2,1] 3 1 6 4");
    expect(tg_take(x, given("u64[] 1"), 1), "f32[2] 2 5");
    expect(tg_take(x, tg_number(-1), 0), "f32[3] 4 5 6");
    expect(tg_take(given("i8[0,2]"), given("i64[0]"), 0), "i8[0,2]");
}

static void gathering(void) {
    const tg_var x = matrix();
    expect(tg_gather(x, given("i64[2,2] 2 0 -1 1"), 1), "f32[2,2] 3 1 6 5");
    expect(tg_gather(x, given("i64[1,3] 1 0 1"), 0), "f32[1,3] 4 2 6");
    expect(tg_gather(x, given("i64[1,1] 1"), 1), "f32[2,1] 2 5");
    expect(tg_gather(given("u8[1,3] 7 8 9"), given("i8[2,1] 2 0"), 1), "u8[2,1] 9 7");
}

static void scattering(void) {
    const tg_var x = matrix();
    const tg_var indices = given("i32[2,2] 0 0 -1 1");
    const tg_var updates = given("f32[2,2] 10 20 30 40");
    expect(tg_scatter(x, indices, updates, 1), "f32[2,3] 20 2 3 4 40 30");
    expect(tg_scatter_add(x, indices, updates, 1), "f32[2,3] 31 2 3 4 45 36");
    expect(tg_scatter(x, given("i32[1,1] 1"), tg_number(0), 0), "f32[2,3] 1 2 3 0 0 0");
    expect(tg_scatter_add(x, given("i32[0,3]"), tg_number(1), 0), "f32[2,3] 1 2 3 4 5 6");
    const tg_var zeros = tg_full(trace, TG_I64, TG_SHAPE(1000), 0);
    expect(tg_scatter_add(given("bf16[2] 0 0"), zeros, tg_number(1), 0), "bf16[2] 1000 0");
    expect(tg_scatter_add(given("i16[2] 1 1"), zeros, tg_number(-1), 0), "i16[2] -999 1");
}

static void windows(void) {
    const tg_var x = matrix();
    expect(tg_dynamic_slice(x, 1, given("i32[] 1"), tg_var_dim(x, 0)), "f32[2,2] 2 3 5 6");
    expect(tg_dynamic_slice(x, 0, given("i32[] -1"), TG_DIM(1)), "f32[1,3] 4 5 6");
    expect(tg_dynamic_slice(x, 1, given("i32[] 3"), TG_DIM(0)), "f32[2,0]");
    expect(tg_dynamic_update(x, 1, given("u8[] 2"), given("i32[2,1] 8 9")), "f32[2,3] 1 2 8 4 5 9");
}

static void indices_out_of_range_fail_the_run(void **state) {
    (void)state;
    const tg_code index = TG_ERROR_INDEX;
    const char *past_end = "index 3 is out of range for an axis of size 3";
    assert_run_fails(tg_take(matrix(), given("i32[1] 3"), 1), index, past_end);
    assert_run_fails(tg_take(matrix(), given("i32[1] -3"), 0), index, "index -3");
    assert_run_fails(tg_take(matrix(), given("u64[1] 0xffffffffffffffff"), 0), index, "range");
    assert_run_fails(tg_take(given("f32[0,2]"), given("i32[1] 0"), 0), index, "size 0");
    assert_run_fails(tg_gather(matrix(), given("i32[1,1] 3"), 1), index, past_end);
    assert_run_fails(tg_scatter(matrix(), given("i32[1,1] 3"), tg_number(0), 1), index, past_end);
    assert_run_fails(tg_scatter_add(matrix(), given("i64[1,1] -4"), tg_number(0), 1), index, "-4");
    assert_run_fails(tg_dynamic_slice(matrix(), 1, given("i32[] 2"), TG_DIM(2)), index,
                     "2 elements from index 2");
    assert_run_fails(tg_dynamic_slice(matrix(), 1, given("i64[] 0x7fffffffffffffff"), TG_DIM(2)),
                     index, "out of range");
    assert_run_fails(tg_dynamic_update(matrix(), 1, given("i32[] -1"), given("f32[2,2]")), index,
                     "from index -1");
}

static void errors(void **state) {
    (void)state;
    const tg_code shape = TG_ERROR_SHAPE;
    assert_refused(tg_take(matrix(), given("f32[1]"), 0), shape, "take: indices must be integers");
    assert_refused(tg_take(matrix(), given("bool[2]"), 0), shape, "indices must be integers");
    assert_refused(tg_take(matrix(), given("u8[1,1,1,1,1,1,1,1]"), 0), TG_ERROR_LIMIT, "rank");
    assert_refused(tg_gather(matrix(), given("i64[2]"), 0), shape, "gather: ranks differ");
    assert_refused(tg_gather(matrix(), given("i64[2,2]"), 0), shape, "do not broadcast");
    assert_refused(tg_scatter(matrix(), given("i64[2,2]"), given("f32[3]"), 1), shape,
                   "scatter: the updates must broadcast to [2,2]: f32[3]");
    assert_refused(tg_dynamic_slice(matrix(), 0, given("i64[2]"), TG_DIM(1)), shape, "scalar");
    assert_refused(tg_dynamic_slice(matrix(), 0, given("i64[]"), TG_DIM(3)), shape, "length");
    assert_refused(tg_dynamic_update(matrix(), 0, given("i64[]"), given("f32[1,2]")), shape,
                   "other axes");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        op_test(taking),
        op_test(gathering),
        op_test(scattering),
        op_test(windows),
        cmocka_unit_test(indices_out_of_range_fail_the_run),
        cmocka_unit_test(errors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
