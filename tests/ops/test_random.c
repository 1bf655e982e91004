#include "ops/common.h"
#include "ops/harness.h"
#include "ops/random.h"

static void assert_block(uint32_t key_low, uint32_t key_high, uint64_t counter, uint32_t low,
                         uint32_t high) {
    uint32_t words[2];
    tgi_threefry((const uint32_t[]){key_low, key_high}, counter, words, 2);
    assert_int_equal(words[0], low);
    assert_int_equal(words[1], high);
}

/* The known answers that the authors of Threefry publish with Random123. */
static void threefry_gives_the_known_answers(void **state) {
    (void)state;
    assert_block(0, 0, 0, 0x6b200159, 0x99ba4efe);
    assert_block(UINT32_MAX, UINT32_MAX, UINT64_MAX, 0x1cb996fc, 0xbb002be7);
    assert_block(0x13198a2e, 0x03707344, 0x85a308d3243f6a88, 0xc4923a9c, 0x483df7a0);
}

static void blocks_follow_their_counters(void **state) {
    (void)state;
    const uint64_t first = UINT32_MAX - 5;
    uint32_t words[76];
    tgi_threefry((const uint32_t[]){1, 2}, first, words, COUNT(words));
    for (size_t i = 0; i < COUNT(words); i += 2)
        assert_block(1, 2, first + i / 2, words[i], words[i + 1]);
}

static void bits_are_a_function_of_the_key(void) {
    const tg_var key = given("u32[2] 0 0");
    expect(tg_random_key(trace, 0x500000007), "u32[2] 7 5");
    expect(tg_random_bits(key, TG_SHAPE(tg_var_dim(key, 0))), "u32[2] 0x6b200159 0x99ba4efe");
    expect(tg_random_bits(key, TG_SCALAR), "u32[] 0x6b200159");
    expect(tg_random_uniform(key, TG_F32, TG_SHAPE(2)), "f32[2] 0x0.6b2001p0 0x0.99ba4ep0");
    expect(tg_random_uniform(key, TG_BF16, TG_SHAPE(2)), "bf16[2] 0x0.6bp0 0x0.99p0");
    expect(tg_random_uniform(key, TG_F64, TG_SCALAR), "f64[] 0x0.6b20015999ba48p0");
    tg_var keys[3];
    tg_random_split(key, keys, 3);
    expect(tg_any(tg_equal(keys[1], keys[2]), TG_ALL_AXES), "bool[] 0");
}

/* With this many draws, each bound is some four standard errors or more. */
static void draws_have_their_distributions(void) {
    const tg_var key = given("u32[2] 1 2");
    const tg_shape shape = TG_SHAPE(20000, tg_var_dim(key, 0));
    for (tg_dtype dtype = TG_F16; dtype <= TG_F64; dtype++) {
        const tg_var uniform = tg_cast(tg_random_uniform(key, dtype, shape), TG_F32);
        expect(tg_less(tg_max(uniform, TG_ALL_AXES), tg_number(1)), "bool[] 1");
        expect_close(tg_mean(uniform, TG_ALL_AXES), array("f32[] 0.5"), 0.006);
        const tg_var normal = tg_cast(tg_random_normal(key, dtype, shape), TG_F32);
        expect_close(tg_mean(normal, TG_ALL_AXES), array("f32[] 0"), 0.02);
        expect_close(tg_variance(normal, TG_ALL_AXES), array("f32[] 1"), 0.015);
        expect_close(tg_mean(tg_less(normal, tg_number(-1)), TG_ALL_AXES), array("f32[] 0.1587"),
                     0.007);
    }
    const tg_var logits = tg_log(given("f32[4] 0 0.1 0.2 0.7"));
    const tg_var drawn = tg_random_categorical(key, tg_broadcast(logits, TG_SHAPE(20000, 1, 4)));
    const tg_var shares = tg_mean(tg_equal(drawn, tg_iota(trace, TG_I64, TG_DIM(4))), TG_AXES(0));
    expect_close(shares, array("f32[4] 0 0.1 0.2 0.7"), 0.01);
    expect(tg_index(shares, 0, 0), "f32[] 0");
}

static void errors(void **state) {
    (void)state;
    assert_refused(tg_random_bits(given("i32[2]"), TG_SCALAR), TG_ERROR_SHAPE,
                   "a key must be u32[2]: i32[2]");
    assert_refused(tg_random_uniform(given("u32[2]"), TG_I32, TG_SCALAR), TG_ERROR_ARGUMENT,
                   "random_uniform: i32 is not a float dtype");
    assert_refused(tg_random_normal(given("u32[2]"), TG_F32, TG_SHAPE(-1)), TG_ERROR_SHAPE,
                   "negative");
    assert_refused(tg_random_categorical(given("u32[2]"), given("f32[]")), TG_ERROR_SHAPE,
                   "logits must be floats of rank 1 or more");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threefry_gives_the_known_answers),
        cmocka_unit_test(blocks_follow_their_counters),
        op_test(bits_are_a_function_of_the_key),
        op_test(draws_have_their_distributions),
        cmocka_unit_test(errors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
