#include "support/support.h"

#include "tensor/format.h"

#include <float.h>
#include <math.h>

static const int widths[] = {2, 3, 4, 5, 6, 8};

static void codes_are_one_little_endian_bit_stream(void **state) {
    (void)state;
    uint64_t seed = 1;
    for (size_t w = 0; w < COUNT(widths); w++) {
        const int bits = widths[w];
        uint8_t codes[96];
        uint32_t expected[25] = {0};
        for (int i = 0; i < 96; i++) {
            codes[i] = (uint8_t)random_between(&seed, 0, (1 << bits) - 1);
            for (int bit = 0; bit < bits; bit++)
                expected[(i * bits + bit) / 32] |= (codes[i] >> bit & 1U) << (i * bits + bit) % 32;
        }
        uint32_t words[25] = {0};
        uint8_t unpacked[96];
        tgi_codes_pack(bits, codes, words, 96);
        assert_memory_equal(words, expected, sizeof words);
        tgi_codes_unpack(bits, words, unpacked, 96);
        assert_memory_equal(unpacked, codes, sizeof codes);
    }
}

static void the_far_end_is_exact_and_ties_round_to_even(void **state) {
    (void)state;
    const tg_quant quant = {.bits = 4, .group_size = 32};
    const float values[64] = {15, 14, 13, 12, 11, 10, 9, 8, 14.5F, 13.5F, [32] = -30};
    uint32_t words[8];
    float scales[2];
    float biases[2];
    assert_true(tgi_quant_encode(quant, values, words, scales, biases, TG_F32, 64));
    assert_values(TG_VIEW(scales, TG_F32, 2), 0, -1, 2);
    assert_values(TG_VIEW(biases, TG_F32, 2), 0, 15, -30);
    assert_int_equal(words[0], 0x76543210);
    assert_int_equal(words[1], 0xffffff20);
    assert_int_equal(words[4], 0xfffffff0);
}

static void values_come_back_within_a_step(void **state) {
    enum { LENGTH = 128 * 35 };
    static float decoded[LENGTH], scales[LENGTH / 32], biases[LENGTH / 32];
    static uint32_t words[LENGTH / 4];
    uint64_t seed = 1;
    float *values = random_view(*state, &seed, TG_VIEW(NULL, TG_F32, LENGTH)).data;
    for (int i = 0; i < 256; i++)
        values[i] = i < 128 ? 0 : 0.75F;
    for (size_t w = 0; w < COUNT(widths); w++) {
        for (tg_quant quant = {0, widths[w], 32}; quant.group_size <= 128; quant.group_size *= 2) {
            assert_true(tgi_quant_encode(quant, values, words, scales, biases, TG_F32, LENGTH));
            tgi_quant_decode(quant, words, scales, biases, TG_F32, decoded, LENGTH);
            assert_memory_equal(decoded, values, 256 * sizeof(float));
            for (int i = 0; i < LENGTH; i++)
                assert_true(fabsf(decoded[i] - values[i]) <= fabsf(scales[i / quant.group_size]));
        }
    }
}

static void what_is_not_finite_is_refused(void **state) {
    (void)state;
    const tg_quant quant = {.bits = 8, .group_size = 32};
    const float bad[] = {NAN, INFINITY, -INFINITY, -FLT_MAX};
    uint32_t words[8];
    float scale = 0;
    float bias = 0;
    for (int i = 0; i < 32; i++) {
        float values[32] = {0};
        values[(i + 1) % 32] = FLT_MAX;
        assert_true(tgi_quant_encode(quant, values, words, &scale, &bias, TG_F32, 32));
        values[i] = bad[i % 4];
        assert_false(tgi_quant_encode(quant, values, words, &scale, &bias, TG_F32, 32));
    }
}

static void any_bytes_split_and_join_exactly(void **state) {
    enum { FIRST = 256, LENGTH = 768 };
    uint64_t seed = 1;
    for (tg_quant_mode mode = 0; tgi_format_of(mode); mode++) {
        const tgi_format *format = tgi_format_of(mode);
        tg_quant quant = {mode};
        assert_true(tgi_quant_resolve(&quant, NULL));
        void *parts[TGI_MAX_PARTS], *joined[TGI_MAX_PARTS];
        for (int part = 0; part < TGI_MAX_PARTS; part++) {
            parts[part] = tg_arena_alloc(*state, 2048, NULL);
            joined[part] = memset(tg_arena_alloc(*state, 2048, NULL), 0xa5, 2048);
            for (int i = 0; i < 2048; i++)
                ((uint8_t *)parts[part])[i] = (uint8_t)random_bits(&seed);
        }
        tgi_field_buffer buffer;
        memset(&buffer, 0xff, sizeof buffer);
        const tgi_fields fields = tgi_fields_in(&buffer);
        tgi_quant_split(quant, (const void *const *)parts, TG_F16, FIRST, LENGTH, fields);
        for (int i = 0; i < LENGTH; i++)
            assert_int_equal(fields.codes[i] >> quant.bits, 0);
        for (int i = 0; format->field_bits && i < LENGTH / quant.group_size; i++)
            assert_int_equal(((uint8_t *)fields.scales)[i] >> format->field_bits, 0);
        tgi_quant_join(quant, joined, TG_F16, FIRST, LENGTH, fields);
        for (int part = 0; part < tgi_quant_part_count(quant); part++) {
            const int64_t start = tgi_quant_part_bytes(quant, part, TG_F16, FIRST);
            const int64_t size = tgi_quant_part_bytes(quant, part, TG_F16, LENGTH);
            const uint8_t *bytes = (uint8_t *)joined[part] + start;
            assert_memory_equal(bytes, (uint8_t *)parts[part] + start, size);
            assert_true(bytes[-1] == 0xa5 && bytes[size] == 0xa5);
        }
    }
}

static void formats_and_parts_are_checked(void **state) {
    (void)state;
    tg_error err = {0};
    tg_quant quant = {0};
    assert_true(tgi_quant_resolve(&quant, &err));
    assert_true(quant.bits == 4 && quant.group_size == 64);
    assert_false(tgi_quant_resolve(&(tg_quant){.bits = 7}, &err));
    assert_error(&err, TG_ERROR_UNSUPPORTED, "no width of 7 bits");
    assert_false(tgi_quant_resolve(&(tg_quant){.group_size = 96}, &err));
    assert_error(&err, TG_ERROR_UNSUPPORTED, "not 96");
    assert_false(tgi_quant_resolve(&(tg_quant){.mode = (tg_quant_mode)99}, &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "not a quantization mode");

    const tg_view codes = TG_VIEW(NULL, TG_U32, 3, 16);
    const tg_view scales = TG_VIEW(NULL, TG_F16, 3, 2);
    const tg_view wrong[] = {TG_VIEW(NULL, TG_F16, 3, 4), TG_VIEW(NULL, TG_F16, 2, 2),
                             TG_VIEW(NULL, TG_U8, 3, 2), TG_VIEW(NULL, TG_F16, 6)};
    assert_true(tgi_quant_check_parts(quant, (tg_view[]){codes, scales, scales}, &err));
    for (size_t i = 0; i < COUNT(wrong); i++) {
        assert_false(tgi_quant_check_parts(quant, (tg_view[]){codes, wrong[i], wrong[i]}, &err));
        assert_error(&err, TG_ERROR_SHAPE, "not 4-bit codes in groups of 64");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(codes_are_one_little_endian_bit_stream),
        cmocka_unit_test(the_far_end_is_exact_and_ties_round_to_even),
        arena_test(values_come_back_within_a_step),
        cmocka_unit_test(what_is_not_finite_is_refused),
        arena_test(any_bytes_split_and_join_exactly),
        cmocka_unit_test(formats_and_parts_are_checked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
