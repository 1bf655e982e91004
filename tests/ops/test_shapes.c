#include "ops/harness.h"

static tg_var matrix(void) {
    return given("i16[2,3] 1 2 3 4 5 6");
}

static void reshaping(void) {
    const tg_var x = matrix();
    expect(tg_reshape(x, TG_SHAPE(3, -1)), "i16[3,2] 1 2 3 4 5 6");
    expect(tg_reshape(x, TG_SHAPE(-1, tg_var_dim(x, 0))), "i16[3,2] 1 2 3 4 5 6");
    expect(tg_flatten(x, 0, -1), "i16[6] 1 2 3 4 5 6");
    expect(tg_expand_dims(x, -1), "i16[2,3,1] 1 2 3 4 5 6");
    expect(tg_squeeze(tg_expand_dims(x, 1), -2), "i16[2,3] 1 2 3 4 5 6");
    expect(tg_reshape(given("f32[1,1] 7"), TG_SCALAR), "f32[] 7");
    expect(tg_reshape(given("f32[0,6]"), TG_SHAPE(2, -1)), "f32[2,0]");
}

static void transposing_and_broadcasting(void) {
    const tg_var x = given("f32[2,1,3] 1 2 3 4 5 6");
    expect(tg_transpose(x, TG_ALL_AXES), "f32[3,1,2] 1 4 2 5 3 6");
    expect(tg_transpose(x, TG_AXES(1, -1, 0)), "f32[1,3,2] 1 4 2 5 3 6");
    expect(tg_swap_axes(x, 0, 1), "f32[1,2,3] 1 2 3 4 5 6");
    expect(tg_broadcast(x, TG_SHAPE(1, 2, 2, 3)), "f32[1,2,2,3] 1 2 3 1 2 3 4 5 6 4 5 6");
    expect(tg_broadcast(x, TG_SHAPE(2, 0, 3)), "f32[2,0,3]");
}

/* Python's rule, for one bound. */
static int64_t clamp(int64_t bound, int64_t size, bool down) {
    bound += bound < 0 ? size : 0;
    return bound < 0 ? -down : bound >= size ? size - down : bound;
}

static void expect_slice(tg_var x, int64_t size, int64_t start, int64_t stop, int64_t step) {
    const bool down = step < 0;
    const int64_t end = down && stop == TG_END ? -1 : clamp(stop, size, down);
    tg_view wanted = array("i64[5]");
    wanted.shape[0] = 0;
    for (int64_t i = clamp(start, size, down); down ? i > end : i < end; i += step)
        ((int64_t *)wanted.data)[wanted.shape[0]++] = i;
    expect_close(tg_slice(x, 0, start, stop, step), wanted, 0);
}

static void expect_every_slice(const char *text, int64_t size) {
    const int64_t bounds[] = {INT64_MIN, -7, -2, 0, 1, 5, TG_END};
    const int64_t steps[] = {-2, -1, 1, 3};
    const tg_var x = given(text);
    for (size_t start = 0; start < COUNT(bounds); start++)
        for (size_t stop = 0; stop < COUNT(bounds); stop++)
            for (size_t step = 0; step < COUNT(steps); step++)
                expect_slice(x, size, bounds[start], bounds[stop], steps[step]);
}

static void slices_follow_python(void) {
    expect_every_slice("i64[5] 0 1 2 3 4", 5);
}

static void slices_of_nothing(void) {
    expect_every_slice("i64[0]", 0);
}

static void cutting(void) {
    const tg_var x = matrix();
    expect(tg_slice(x, 1, 1, TG_END, INT64_MAX), "i16[2,1] 2 5");
    expect(tg_slice(x, 0, -1, TG_END, INT64_MIN), "i16[1,3] 4 5 6");
    expect(tg_sub(tg_slice(x, 1, 1, TG_END, 1), tg_slice(x, 1, 0, -1, 1)), "i16[2,2] 1 1 1 1");
    expect(tg_narrow(x, -1, TG_DIM(-2), TG_DIM(2)), "i16[2,2] 2 3 5 6");
    expect(tg_index(x, 1, -1), "i16[2] 3 6");
    expect(tg_flip(x, 1), "i16[2,3] 3 2 1 6 5 4");
    expect(tg_flip(given("f32[0,2]"), 0), "f32[0,2]");
    tg_var parts[2];
    tg_split(given("f32[4] 1 2 3 4"), 0, parts, 2);
    expect(parts[0], "f32[2] 1 2");
    expect(parts[1], "f32[2] 3 4");
}

static void joining(void) {
    const tg_var x = matrix();
    const tg_var parts[] = {x, given("i16[2,0]"), given("f32[2,1] 0.5 1.5")};
    expect(tg_concat(parts, 3, -1), "f32[2,4] 1 2 3 0.5 4 5 6 1.5");
    const tg_var rows[] = {given("u8[2] 1 2"), given("u8[2] 3 4")};
    expect(tg_stack(rows, 2, 0), "u8[2,2] 1 2 3 4");
    expect(tg_stack(rows, 2, -1), "u8[2,2] 1 3 2 4");
    expect(tg_stack(rows, 1, 0), "u8[1,2] 1 2");
    expect(tg_pad(x, 1, TG_DIM(1), TG_DIM(0), tg_number(-1)), "i16[2,4] -1 1 2 3 -1 4 5 6");
    expect(tg_pad(rows[0], 0, TG_DIM(1), tg_var_dim(x, 1), given("u8[] 9")), "u8[6] 9 1 2 9 9 9");
}

static void making_values(void) {
    const tg_dim three = tg_var_dim(matrix(), 1);
    expect(tg_full(trace, TG_F16, TG_SHAPE(1, three), 1.5), "f16[1,3] 1.5 1.5 1.5");
    expect(tg_iota(trace, TG_F32, three), "f32[3] 0 1 2");
    expect(tg_iota(trace, TG_U8, TG_DIM(0)), "u8[0]");
    expect(tg_dim_to_var(trace, tg_dim_sub(three, TG_DIM(10))), "i64[] -7");
}

static void assert_same_var(tg_var a, tg_var b) {
    assert_memory_equal(&a.outlet, &b.outlet, sizeof a.outlet);
}

static void what_changes_nothing_adds_no_node(void **state) {
    (void)state;
    begin_symbolic_trace();
    const tg_var x = matrix();
    assert_same_var(tg_reshape(x, TG_SHAPE(tg_var_dim(x, 0), -1)), x);
    assert_same_var(tg_broadcast(x, tg_var_shape(x)), x);
    assert_same_var(tg_transpose(x, TG_AXES(0, -1)), x);
    assert_same_var(tg_cast(x, TG_I16), x);
    assert_same_var(tg_slice(x, 0, 0, TG_END, 1), x);
    assert_ok(tg_trace_error(trace));
    end_trace();
}

static void sizes_are_64_bits(void **state) {
    (void)state;
    begin_trace();
    const tg_var x = tg_flatten(tg_input(trace, "x", TG_U8, TG_SHAPE(1 << 30, 2)), 0, 1);
    assert_int_equal(tg_var_dim(x, 0).value, 2147483648);
    end_trace();
}

static void errors(void **state) {
    (void)state;
    const tg_code shape = TG_ERROR_SHAPE;
    tg_var parts[2];
    assert_refused(tg_reshape(matrix(), TG_SHAPE(4)), shape,
                   "reshape: [4] holds another number of elements: i16[2,3]");
    assert_refused(tg_reshape(matrix(), TG_SHAPE(4, -1)), shape, "the -1 of [4,-1]: i16[2,3]");
    assert_refused(tg_reshape(matrix(), TG_SHAPE(-1, -1)), shape, "no single size");
    assert_refused(tg_reshape(given("f32[0]"), TG_SHAPE(0, -1)), shape, "no single size");
    assert_refused(tg_reshape(matrix(), TG_SHAPE(-2, -3)), shape, "negative");
    assert_refused(tg_reshape(matrix(), TG_SHAPE(2, 3, 1, 1, 1, 1, 1, 1, 2)), TG_ERROR_LIMIT,
                   "rank");
    assert_refused(tg_flatten(matrix(), 1, 0), TG_ERROR_ARGUMENT, "axis 1 is after axis 0");
    assert_refused(tg_squeeze(matrix(), 0), shape, "squeeze: the size of axis 0 is not 1");
    assert_refused(tg_expand_dims(matrix(), 3), shape, "cannot add axis 3");
    assert_refused(tg_expand_dims(given("u8[1,1,1,1,1,1,1,1]"), 0), TG_ERROR_LIMIT, "rank");
    assert_refused(tg_transpose(matrix(), TG_AXES(0, 0)), shape, "each axis once");
    assert_refused(tg_swap_axes(matrix(), 0, -3), shape, "there is no axis -3: i16[2,3]");
    assert_refused(tg_broadcast(matrix(), TG_SHAPE(3)), shape, "cannot broadcast to [3]");
    assert_refused(tg_slice(matrix(), 0, 0, 1, 0), TG_ERROR_ARGUMENT, "the step is 0");
    assert_refused(tg_narrow(matrix(), 1, TG_DIM(2), TG_DIM(2)), shape, "length 2 from 2");
    assert_refused(tg_narrow(matrix(), 1, TG_DIM(-4), TG_DIM(1)), shape, "no range");
    assert_refused(tg_index(matrix(), 0, 2), shape, "index: axis 0 has no index 2");
    assert_refused(tg_split(matrix(), 1, parts, 2), shape, "axis 1 has no 2 equal parts");
    assert_refused(tg_concat((tg_var[]){matrix(), given("i16[2,2]")}, 2, 0), shape,
                   "concat: the sizes of axis 1 differ: i16[2,3], i16[2,2]");
    assert_refused(tg_stack((tg_var[]){matrix(), given("i16[2,2]")}, 2, 0), shape,
                   "stack: shapes differ: i16[2,3], i16[2,2]");
    assert_refused(tg_pad(matrix(), 0, TG_DIM(-1), TG_DIM(0), tg_number(0)), TG_ERROR_ARGUMENT,
                   "negative");
    assert_refused(tg_full(trace, TG_U8, TG_SCALAR, -1), shape, "full: u8 cannot hold");
    assert_run_fails(tg_index(matrix(), 0, 2), shape, "n2");
    assert_run_fails(tg_index(given("f32[0]"), 0, -1), shape, "n0");
    assert_run_fails(tg_reshape(matrix(), TG_SHAPE(4, -1)), shape, "n2");
}

static tg_var first_part(tg_var x) {
    tg_var parts[2];
    tg_split(x, 1, parts, 2);
    return parts[0];
}

static tg_dim below_zero(void) {
    return tg_dim_sub(tg_var_dim(matrix(), 0), TG_DIM(5));
}

static tg_var required_empty(tg_var x) {
    x = tg_neg(x);
    tg_require_equal(trace, tg_var_dim(x, 0), TG_DIM(0));
    return x;
}

static tg_var turned_by(tg_var frequencies) {
    return tg_rope(fixed("f32[1,1,1,4]"), fixed("i32[1] 0"),
                   &(tg_rope_options){.frequencies = frequencies});
}

static void guards_name_their_op(void **state) {
    (void)state;
    const tg_code shape = TG_ERROR_SHAPE;
    assert_run_fails(first_part(matrix()), shape, "split requires");
    assert_run_fails(tg_squeeze(matrix(), 0), shape, "squeeze requires");
    assert_run_fails(tg_top_k(matrix(), 4, 1).values, shape, "top_k requires 4 <= ");
    assert_run_fails(tg_reshape(matrix(), TG_SHAPE(4, -1)), shape, "reshape requires");
    assert_run_fails(tg_stack((tg_var[]){matrix(), given("i16[2,2]")}, 2, 0), shape,
                     "stack requires");
    assert_run_fails(tg_greater(matrix(), given("i16[2,2]")), shape, "greater requires");
    assert_run_fails(tg_einsum("ij,jk", (tg_var[]){matrix(), matrix()}, 2), shape,
                     "einsum requires");
    assert_run_fails(tg_matmul(given("f32[2,1,1]"), given("f32[3,1,1]")), shape, "matmul requires");
    assert_run_fails(tg_scatter(matrix(), given("i64[3,1] 0 0 0"), tg_number(0), 1), shape,
                     "scatter requires");
    assert_run_fails(tg_pad(fixed("f32[9]"), 0, below_zero(), TG_DIM(0), tg_number(0)), shape,
                     "pad requires");
    assert_run_fails(tg_random_uniform(tg_random_key(trace, 0), TG_F32, TG_SHAPE(below_zero())),
                     shape, "random_uniform requires");
    assert_run_fails(turned_by(given("f64[3]")), shape, "rope requires");
    assert_run_fails(required_empty(matrix()), shape, "the graph requires");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        op_test(reshaping),
        op_test(transposing_and_broadcasting),
        op_test(slices_follow_python),
        op_test(slices_of_nothing),
        op_test(cutting),
        op_test(joining),
        op_test(making_values),
        cmocka_unit_test(what_changes_nothing_adds_no_node),
        cmocka_unit_test(sizes_are_64_bits),
        cmocka_unit_test(errors),
        cmocka_unit_test(guards_name_their_op),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
