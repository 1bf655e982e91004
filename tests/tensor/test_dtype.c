#include "support/support.h"

#include "tensor/view.h"

#include <math.h>

static double half_value(uint16_t bits, tg_dtype dtype) {
    const int fraction_bits = dtype == TG_F16 ? 10 : 7;
    const int bias = dtype == TG_F16 ? 15 : 127;
    const int exponent = (bits & 0x7fff) >> fraction_bits;
    const int fraction = (bits & ((1 << fraction_bits) - 1)) + (exponent ? 1 << fraction_bits : 0);
    return ldexp(bits >> 15 ? -fraction : fraction,
                 (exponent ? exponent : 1) - bias - fraction_bits);
}

static uint16_t narrowed(const void *value, tg_dtype from, tg_dtype to) {
    uint16_t bits = 0;
    tgi_convert(&bits, to, 1, value, from, 1, 1);
    return bits;
}

/* Every finite value, and both sides of the tie above it. The last tie borders on infinity. */
static void check_every_half(tg_dtype dtype, uint16_t infinity) {
    for (uint16_t bits = 0; bits < infinity; bits++) {
        float wide = 0;
        tgi_convert(&wide, TG_F32, 1, &bits, dtype, 1, 1);
        assert_true(wide == half_value(bits, dtype));
        assert_int_equal(narrowed(&(float){-wide}, TG_F32, dtype), bits | 0x8000);
        const double tie = (wide + half_value(bits + 1, dtype)) / 2;
        assert_int_equal(narrowed(&tie, TG_F64, dtype), bits + (bits & 1));
        assert_int_equal(narrowed(&(float){(float)tie}, TG_F32, dtype), bits + (bits & 1));
        assert_int_equal(narrowed(&(double){nextafter(tie, 0)}, TG_F64, dtype), bits);
        assert_int_equal(narrowed(&(double){nextafter(tie, INFINITY)}, TG_F64, dtype), bits + 1);
    }
    assert_int_equal(narrowed(&(double){1e300}, TG_F64, dtype), infinity);
    assert_int_equal(narrowed(&(float){INFINITY}, TG_F32, dtype), infinity);
    const float barely_nan = tgi_f32_from_bits(0x7f800001);
    const uint16_t specials[] = {infinity, infinity | 0x8000, narrowed(&barely_nan, TG_F32, dtype)};
    assert_values(TG_VIEW(specials, dtype, 3), 0, INFINITY, -INFINITY, NAN);
}

static void halves_round_once_to_nearest_even(void **state) {
    (void)state;
    check_every_half(TG_F16, 0x7c00);
    check_every_half(TG_BF16, 0x7f80);
}

static tg_view converted(tg_view values, tg_dtype dtype) {
    static uint64_t storage[16];
    const tg_view result = tg_view_of(storage, dtype, values.rank, values.shape);
    assert_true(tg_view_copy(result, values, NULL));
    return result;
}

static void floats_truncate_and_saturate(void **state) {
    (void)state;
    const double values[] = {-1e30, -1.9, -0.0, 1.9, 300, INFINITY, NAN};
    const tg_view view = TG_VIEW(values, TG_F64, 7);
    assert_values(converted(view, TG_I8), 0, -128, -1, 0, 1, 127, 127, 0);
    assert_values(converted(view, TG_U8), 0, 0, 0, 0, 1, 255, 255, 0);
    assert_values(converted(view, TG_BOOL), 0, 1, 1, 0, 1, 1, 1, 1);
    const int64_t wide[] = {INT64_MIN, -1, 0, 1, 300, INT64_MAX, 0};
    assert_same_bits(converted(view, TG_I64), TG_VIEW(wide, TG_I64, 7));
}

static void integers_wrap(void **state) {
    (void)state;
    const int32_t values[] = {-1, 256, 200};
    assert_values(converted(TG_VIEW(values, TG_I32, 3), TG_U8), 0, 255, 0, 200);
    assert_values(converted(TG_VIEW(values, TG_I32, 3), TG_I8), 0, -1, 0, -56);
    assert_values(converted(TG_VIEW(values, TG_I32, 3), TG_BOOL), 0, 1, 1, 1);
}

static void wide_integers_round_once(void **state) {
    (void)state;
    const int64_t past_tie = ((int64_t)1 << 60) + ((int64_t)1 << 36) + 1;
    const int64_t values[] = {past_tie, -past_tie, past_tie - 1, INT64_MIN};
    assert_values(converted(TG_VIEW(values, TG_I64, 4), TG_F32), 0, 0x1.000002p60, -0x1.000002p60,
                  0x1p60, -0x1p63);
    assert_values(converted(TG_VIEW(values, TG_I64, 1), TG_F64), 0, 0x1.000001p60);
    assert_values(converted(TG_VIEW(&(uint64_t){UINT64_MAX}, TG_U64, 1), TG_F32), 0, 0x1p64);
}

static void every_pair_converts_dense_and_strided(void **state) {
    uint64_t seed = 1;
    const tg_view numbers = random_view(*state, &seed, TG_VIEW(NULL, TG_U8, 300));
    for (tg_dtype from = TG_I8; from <= TG_F64; from++) {
        const tg_view source = random_view(*state, &seed, TG_VIEW(NULL, from, 300));
        assert_true(tg_view_copy(source, numbers, NULL));
        for (tg_dtype to = TG_I8; to <= TG_F64; to++) {
            tg_view destination = random_view(*state, &seed, TG_VIEW(NULL, to, 600));
            destination.shape[0] = 300;
            for (; destination.strides[0] <= 2; destination.strides[0]++) {
                assert_true(tg_view_copy(destination, source, NULL));
                assert_close(destination, numbers, 0);
            }
        }
    }
}

static void what_is_no_dtype_has_no_name_or_size(void **state) {
    (void)state;
    assert_string_equal(tg_dtype_name(TG_BF16), "bf16");
    assert_string_equal(tg_dtype_name((tg_dtype)99), "?");
    assert_int_equal(tg_dtype_size((tg_dtype)-1), 0);
    assert_false(tg_dtype_is_float((tg_dtype)99));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(halves_round_once_to_nearest_even),
        cmocka_unit_test(floats_truncate_and_saturate),
        cmocka_unit_test(integers_wrap),
        cmocka_unit_test(wide_integers_round_once),
        arena_test(every_pair_converts_dense_and_strided),
        cmocka_unit_test(what_is_no_dtype_has_no_name_or_size),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
