/* tests/peers/test_training.py compares values and gradients with PyTorch's. */
#include "ops/harness.h"

static const tg_loss_options each = {TG_REDUCE_NONE};

static void cross_entropy_values(void) {
    const tg_var logits = given("f32[4,2] 0 0  1e8 1e8  -inf 3  nan nan");
    const tg_var labels = given("i32[4] 0 1 1 -100");
    expect(tg_cross_entropy(logits, labels, &each), "f32[4] 0.69314718 0.69314718 0 0");
    const tg_var mean = tg_cross_entropy(logits, labels, NULL);
    expect(mean, "f32[] 0.46209812");
    expect(tg_mul(tg_grad_var(mean, logits), tg_number(6)), "f32[4,2] -1 1  1 -1  0 0  0 0");
    const tg_loss_options padded = {TG_REDUCE_SUM, .ignored = tg_number(0)};
    expect(tg_cross_entropy(logits, labels, &padded), "f32[] 0.69314718");
    expect(tg_cross_entropy(given("bf16[2] 0 0"), given("u8[] 1"), NULL), "f32[] 0.69314718");
}

static void a_mean_over_nothing_is_zero(void) {
    const tg_var logits = given("f32[2,3]");
    const tg_var loss = tg_cross_entropy(logits, given("i64[2] -100 -100"), NULL);
    expect(loss, "f32[] 0");
    expect(tg_grad_var(loss, logits), "f32[2,3] 0 0 0 0 0 0");
    expect(tg_cross_entropy(given("f32[0,3]"), given("i64[0]"), NULL), "f32[] 0");
    expect(tg_squared_error(given("f32[0]"), given("f32[0]"), NULL), "f32[] 0");
}

static void cross_entropy_has_second_derivatives(void) {
    const tg_var logits = given("f64[2] 0 0");
    const tg_var slope = tg_grad_var(tg_cross_entropy(logits, given("i32[] 0"), NULL), logits);
    expect(tg_grad_var(tg_index(slope, 0, 0), logits), "f64[2] 0.25 -0.25");
}

static void losses_of_elements(void) {
    expect(tg_squared_error(given("f16[2] 1 300"), given("i32[2] 3 0"), NULL), "f32[] 45002");
    const tg_var logits = given("f32[4] 0 1000 -1000 1000");
    const tg_var losses = tg_binary_cross_entropy(logits, given("bool[4] 1 1 1 0"), &each);
    expect(losses, "f32[4] 0.69314718 0 1000 1000");
    expect(tg_grad_var(tg_sum(losses, TG_ALL_AXES), logits), "f32[4] -0.5 0 -1 1");
}

static tg_var gradient_alone(const char *labels) {
    const tg_var logits = given("f32[2,3]");
    return tg_grad_var(tg_cross_entropy(logits, given(labels), NULL), logits);
}

static void bad_labels_fail_the_run(void **state) {
    (void)state;
    const char *const labels[] = {"i32[2] 0 3", "i64[2] -1 0", "i8[2] 0 -3",
                                  "u64[2] 0 18446744073709551516"};
    for (size_t i = 0; i < COUNT(labels); i++) {
        assert_run_fails(tg_cross_entropy(given("f32[2,3]"), given(labels[i]), NULL),
                         TG_ERROR_INDEX, "out of range");
        assert_run_fails(gradient_alone(labels[i]), TG_ERROR_INDEX, "out of range");
    }
}

static void errors(void **state) {
    (void)state;
    assert_refused(tg_cross_entropy(given("f32[2,3]"), given("f32[2]"), NULL), TG_ERROR_SHAPE,
                   "the labels must be integers: f32[2]");
    assert_refused(tg_cross_entropy(given("f32[2,3]"), given("i32[2,1]"), NULL), TG_ERROR_SHAPE,
                   "one for each row of the logits");
    assert_refused(tg_cross_entropy(tg_none(), given("i32[2]"), NULL), TG_ERROR_ARGUMENT, "");
    assert_refused(tg_squared_error(given("f32[4,1]"), given("f32[4]"), NULL), TG_ERROR_SHAPE,
                   "the targets must be f32[4,1], not f32[4]");
    assert_refused(tg_squared_error(given("f32[4]"), tg_number(0), NULL), TG_ERROR_ARGUMENT,
                   "squared_error: the targets must be a Var");
    assert_refused(tg_cross_entropy(given("f32[4]"), tg_none(), NULL), TG_ERROR_ARGUMENT,
                   "the labels must be a Var");
    assert_refused(tg_binary_cross_entropy(given("f32[4]"), given("f32[4]"), &(tg_loss_options){7}),
                   TG_ERROR_ARGUMENT, "7 is no reduction");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        op_test(cross_entropy_values),
        op_test(a_mean_over_nothing_is_zero),
        op_test(cross_entropy_has_second_derivatives),
        op_test(losses_of_elements),
        cmocka_unit_test(bad_labels_fail_the_run),
        cmocka_unit_test(errors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
