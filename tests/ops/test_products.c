#include "ops/harness.h"

static void matrices_and_vectors(void) {
    const tg_var a = given("f32[2,3] 1 2 3 4 5 6");
    const tg_var b = given("f32[3,2] 1 0 0 1 2 -1");
    const tg_var v = given("f32[3] 1 1 2");
    expect(tg_matmul(a, b), "f32[2,2] 7 -1 16 -1");
    expect(tg_matmul(a, v), "f32[2] 9 21");
    expect(tg_matmul(v, b), "f32[2] 5 -1");
    expect(tg_matmul(v, v), "f32[] 6");
    expect(tg_matmul(tg_cast(a, TG_BF16), tg_cast(b, TG_BF16)), "bf16[2,2] 7 -1 16 -1");
    expect(tg_matmul(a, tg_cast(b, TG_F64)), "f64[2,2] 7 -1 16 -1");
}

static void leading_axes_broadcast(void) {
    const tg_var rows = given("f32[2,1,1,2] 1 2 3 4");
    const tg_var columns = given("f32[3,2,1] 1 0 0 1 1 1");
    expect(tg_matmul(rows, columns), "f32[2,3,1,1] 1 2 3 3 4 7");
    expect(tg_matmul(rows, given("f32[2,1] 1 10")), "f32[2,1,1,1] 21 43");
    expect(tg_matmul(given("f32[2] 5 7"), columns), "f32[3,1] 5 7 12");
}

static void empty_products(void) {
    expect_alike(tg_matmul(given("f32[16,0]"), given("f32[0,16]")),
                 tg_full(trace, TG_F32, TG_SHAPE(16, 16), 0), 0);
    expect(tg_matmul(given("f32[0,2]"), given("f32[2]")), "f32[0]");
}

static void integer_products_are_exact(void) {
    expect(tg_matmul(given("u8[4] 255 255 254 255"), given("i8[4,2] -128 127 -128 127 -128 127 "
                                                           "-127 126")),
           "i64[2] -130177 129158");
    expect(tg_matmul(given("i64[2] 4294967297 1"), given("i64[2] 1073741825 1")),
           "i64[] 4611686023796097026");
    const tg_var a = given("i32[11,5]");
    const tg_var b = given("i32[5,131]");
    expect_alike(tg_matmul(a, b), tg_sum(tg_mul(tg_expand_dims(a, 2), b), TG_AXES(1)), 0);
}

#define EINSUM(equation, ...)                                                                      \
    tg_einsum(equation, (tg_var[]){__VA_ARGS__}, sizeof((tg_var[]){__VA_ARGS__}) / sizeof(tg_var))

static void einsum_of_one_operand(void) {
    const tg_var x = given("f32[2,2] 1 2 3 4");
    expect(EINSUM("ba", x), "f32[2,2] 1 3 2 4");
    expect(EINSUM("ii", x), "f32[] 5");
    expect(EINSUM("ii->i", x), "f32[2] 1 4");
    expect(EINSUM("i j -> j", x), "f32[2] 4 6");
    expect(EINSUM("iji->ji", given("i8[2,3,2] 0 1 2 3 4 5 6 7 8 9 10 11")), "i8[3,2] 0 7 2 9 4 11");
    expect(EINSUM("iii", given("i8[2,2,2] 100 1 2 3 4 5 6 100")), "i64[] 200");
}

static void einsum_of_several(void) {
    const tg_var a = given("f32[4,2,3]");
    const tg_var b = given("f32[4,3,5]");
    const tg_var c = given("f32[5]");
    const tg_var product = tg_matmul(a, b);
    expect_alike(EINSUM("bij,bjk->bik", a, b), product, 1e-6);
    expect_alike(EINSUM("...ij,...jk", a, b), product, 1e-6);
    expect_alike(EINSUM("bij,bjk->ki", a, b),
                 tg_transpose(tg_sum(product, TG_AXES(0)), TG_ALL_AXES), 1e-6);
    expect_alike(EINSUM("k,bij,bjk->bi", c, a, b), tg_matmul(product, c), 1e-6);
    /* From left to right, the first product would take 4 TB. */
    const tg_var tall = tg_broadcast(given("f32[] 1"), TG_SHAPE(1 << 20, 2));
    expect(tg_max(EINSUM("ij,kj,k->i", tall, tall,
                         tg_broadcast(given("f32[] 0.5"), TG_SHAPE(1 << 20))),
                  TG_ALL_AXES),
           "f32[] 1048576");
    expect(EINSUM("i,j", given("i8[2] 1 2"), given("i8[2] 3 4")), "i8[2,2] 3 4 6 8");
    expect(EINSUM("...i,...i", given("f16[2,1,2] 1 2 3 4"), given("f16[3,2] 1 0 0 1 1 1")),
           "f16[2,3] 1 2 3 3 4 7");
    expect(EINSUM("i,i", given("f32[1] 2"), given("f32[3] 1 2 3")), "f32[] 12");
    expect(EINSUM(",i", given("f32[] 2"), given("f32[2] 1 2")), "f32[2] 2 4");
}

static void errors(void **state) {
    (void)state;
    const tg_code shape = TG_ERROR_SHAPE;
    const tg_code argument = TG_ERROR_ARGUMENT;
    assert_refused(tg_matmul(given("f16[4,2,3]"), given("f16[2,3]")), shape,
                   "matmul: inner sizes differ: f16[4,2,3], f16[2,3]");
    assert_refused(tg_matmul(given("f32[2,1,1]"), given("f32[3,1,1]")), shape, "do not broadcast");
    assert_refused(tg_matmul(given("f32[]"), given("f32[1]")), shape, "scalar");
    assert_refused(EINSUM("ij", given("f32[2]")), shape,
                   "einsum: \"ij\": a term does not fit its operand: f32[2]");
    assert_refused(EINSUM("i,i", given("f32[2]"), given("f32[3]")), shape, "two sizes");
    assert_refused(EINSUM("ii", given("f32[1,3]")), shape, "two sizes");
    assert_refused(EINSUM("i,i", given("f32[2]")), argument, "number of terms");
    assert_refused(EINSUM("i", given("f32[2]"), given("f32[2]")), argument, "number of terms");
    assert_refused(EINSUM("i->j", given("f32[2]")), argument, "the result's subscripts");
    assert_refused(EINSUM("i->ii", given("f32[2]")), argument, "the result's subscripts");
    assert_refused(EINSUM("i-i", given("f32[2]")), argument, "expected \"->\"");
    assert_refused(EINSUM("......", given("f32[2]")), argument, "only letters");
    assert_refused(EINSUM("...->", given("f32[2]")), argument, "lacks");
    assert_refused(EINSUM("abcde,fghij", given("u8[1,1,1,1,1]"), given("u8[1,1,1,1,1]")), argument,
                   "too many axes");
    assert_refused(EINSUM(NULL, given("f32[2]")), argument, "NULL");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        op_test(matrices_and_vectors),  op_test(leading_axes_broadcast),
        op_test(empty_products),        op_test(integer_products_are_exact),
        op_test(einsum_of_one_operand), op_test(einsum_of_several),
        cmocka_unit_test(errors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
