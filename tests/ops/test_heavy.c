/* The ops behind the layers. */
#include "ops/harness.h"
#include "support/weights.h"

#include <math.h>

static void dense_weights(void) {
    const tg_weight weight = {.values = given("bf16[2,3] 1 2 3 4 5 6")};
    expect(tg_project(given("f32[2,1,3] 1 0 0 0 1 -1"), weight), "f32[2,1,2] 1 4 -1 -1");
    expect(tg_project(given("f16[3] 1 1 1"), weight), "f16[2] 6 15");
    expect(tg_project(given("f64[3] 1 1 1"), weight), "f64[2] 6 15");
    expect(tg_lookup(weight, given("i32[2,1] -1 0")), "f32[2,1,3] 4 5 6 1 2 3");
    expect(tg_lookup((tg_weight){given("f64[2,1] 0.1 0.2")}, given("u8[] 1")), "f64[1] 0.2");
    expect(tg_weight_values(weight), "f32[2,3] 1 2 3 4 5 6");
}

/* Two rows of 32 codes: 0 to 7 four times over, and all 15. */
static tg_weight four_bit_weight(void) {
    return (tg_weight){fixed("u32[2,4] 0x76543210 0x76543210 0x76543210 0x76543210 -1 -1 -1 -1"),
                       fixed("f16[2,1] 0.5 -2"),
                       fixed("f16[2,1] -1 31"),
                       {.group_size = 32}};
}

static void quantized_weights(void) {
    const tg_weight weight = four_bit_weight();
    const tg_var matrix = tg_weight_values(weight);
    expect(tg_slice(matrix, 1, 6, 9, 1), "f32[2,3] 2 2.5 -1 1 1 1");
    expect_alike(tg_lookup(weight, given("i32[2] 1 0")), tg_flip(matrix, 0), 0);
    const tg_var large = tg_broadcast(given("f32[] 4096"), TG_SHAPE(1, 32));
    expect_close(tg_project(large, weight), array("f32[1,2] 98304 131072"), 1e-4);
}

static void every_format_serves_every_op(void) {
    precision = TG_PRECISION_EXACT;
    uint64_t seed = 1;
    const tg_var x = tg_constant(trace, random_view(arena, &seed, TG_VIEW(NULL, TG_F32, 2, 512)));
    for (tg_quant_mode mode = 0; tg_quant_mode_name(mode); mode++) {
        const tg_quantized *layer =
            random_quantized(arena, &seed, (tg_quant){mode}, TG_VIEW(NULL, TG_F16, 3, 512));
        const tg_var matrix = tg_param(trace, tg_dequantize(arena, layer, NULL));
        const tg_weight weight = tg_weight_at(trace, layer, NULL);
        expect_alike(tg_weight_values(weight), matrix, 0);
        expect_alike(tg_lookup(weight, given("i32[3] 2 1 0")), tg_flip(matrix, 0), 0);
        expect_alike(tg_project(x, weight), tg_project(x, (tg_weight){matrix}), 1e-4);

        const tg_quantized *experts =
            random_quantized(arena, &seed, (tg_quant){mode}, TG_VIEW(NULL, TG_F16, 3, 2, 512));
        const tg_weight dense = {tg_param(trace, tg_dequantize(arena, experts, NULL))};
        const tg_var indices = given("i32[2,2] 2 0 1 1");
        expect_alike(tg_project_gathered(x, tg_weight_at(trace, experts, NULL), indices),
                     tg_project_gathered(x, dense, indices), 1e-4);
    }
}

static void gathered_projections(void) {
    const tg_weight experts = {.values = fixed("f32[3,2,2] 1 0 0 1 0 1 1 0 2 2 3 3")};
    const tg_var indices = given("i32[2,2] 0 -1 1 0");
    expect(tg_project_gathered(given("f32[2,2] 1 2 3 4"), experts, indices),
           "f32[2,2,2] 1 2 6 9 4 3 3 4");
    expect(tg_project_gathered(given("f16[2,2,2] 1 2 3 4 5 6 7 8"), experts, indices),
           "f16[2,2,2] 1 2 14 21 6 5 7 8");
    expect(tg_project_gathered(given("f32[2] 1 2"), experts, given("u8[1] 1")), "f32[1,2] 2 1");
    expect(tg_project_gathered(given("f32[0,2]"), experts, given("i32[0,2]")), "f32[0,2,2]");
}

static void norms(void) {
    const tg_var x = given("f32[2,2] 3 4 0 0");
    const tg_var weight = fixed("f16[2] 1 2");
    expect(tg_normalize_rms(x, weight, 3.5), "f32[2,2] 0.75 2 0 0");
    expect(tg_normalize_rms(given("f16[2] 300 -300"), tg_none(), 0), "f16[2] 1 -1");
    expect(tg_normalize_layer(x, weight, given("f32[2] 10 20"), 0.75), "f32[2,2] 9.5 21 10 20");
    expect(tg_normalize_layer(given("f64[2] 1 5"), tg_none(), tg_none(), 0), "f64[2] -1 1");
    const tg_var copies = tg_broadcast(given("f32[] 1234"), TG_SHAPE(256));
    expect_alike(tg_normalize_layer(copies, tg_none(), tg_none(), 1e-5),
                 tg_full(trace, TG_F32, TG_SHAPE(256), 0), 0);
}

static void rotations(void) {
    const tg_var x = given("f32[1,1,2,5] 1 2 3 4 5 1 2 3 4 5");
    const tg_var positions = given("i32[2] 0 1");
    expect(tg_rope(x, positions, &(tg_rope_options){.dims = 4, .base = 100}),
           "f32[1,1,2,5] 1 2 3 4 5 -1.9841106 1.5906747 2.4623779 4.1796835 5");
    const tg_rope_options neighbours = {
        .dims = 4, .interleaved = true, .frequencies = given("f64[2] 1.5707963 3.1415927")};
    expect(tg_rope(x, positions, &neighbours), "f32[1,1,2,5] 1 2 3 4 5 -2 1 -3 -4 5");
    expect(tg_rope(fixed("bf16[2,1,1,2] 1 0 1 0"), given("i64[2,1] 0 2"), NULL),
           "bf16[2,1,1,2] 1 0 -0.4161468 0.9092974");
}

static void equal_rows_turn_alike(void) {
    const tg_shape shape = TG_SHAPE(2, 4, 1, 128);
    const tg_var row = fixed("f32[1,1,1,128]");
    const tg_var offset = given("i32[1] 5");
    expect_alike(tg_rope(tg_broadcast(row, shape), offset, NULL),
                 tg_broadcast(tg_rope(row, offset, NULL), shape), 0);
}

static void attention_weighs_values(void) {
    const tg_var queries = given("f32[1,1,2,4] 2 0 0 0 0 0 0 0");
    const tg_var keys = given("f32[1,1,3,4] 1 0 0 0 0 1 0 0 0 0 1 0");
    const tg_var values = given("f32[1,1,3,1] 3 6 9");
    expect(tg_attention(queries, keys, values, NULL), "f32[1,1,2,1] 4.9074740 6");
    expect(tg_attention(queries, keys, values, &(tg_attention_options){.causal = true}),
           "f32[1,1,2,1] 3.8068243 6");
    const tg_attention_options placed = {.scale = 100, .positions = given("u8[2] 200 1")};
    expect(tg_attention(queries, keys, values, &placed), "f32[1,1,2,1] 3 4.5");
    const tg_attention_options biased = {.bias = given("f64[2,3] -1 0 0 -inf -inf 0")};
    expect(tg_attention(tg_cast(queries, TG_F16), keys, values, &biased), "f16[1,1,2,1] 6 9");
    expect(tg_attention(queries, given("f32[1,1,0,4]"), given("f32[1,1,0,1]"), NULL),
           "f32[1,1,2,1] 0 0");
}

static void heads_share_keys_in_groups(void) {
    const tg_var queries = given("f32[2,6,3,8]");
    const tg_var keys = given("f16[2,2,5,8]");
    const tg_var values = given("f16[2,2,5,7]");
    const tg_var owners = given("i32[6] 0 0 0 1 1 1");
    const tg_var scores = tg_matmul(queries, tg_swap_axes(tg_take(keys, owners, 1), 2, 3));
    expect_alike(tg_attention(queries, keys, values, &(tg_attention_options){.scale = 1}),
                 tg_matmul(tg_softmax(scores, -1), tg_take(values, owners, 1)), 2e-6);
}

static void what_is_not_seen_has_no_effect(void) {
    const tg_var queries = given("f32[1,1,3,1] 0 0 0");
    const tg_var keys = given("f32[1,1,4,1] 1 1 1 nan");
    const tg_var values = given("f32[1,1,4,3] 1 2 3 3 4 5 nan inf -inf nan nan inf");
    const tg_attention_options masked = {.mask = given("bool[3,4] 1 1 0 0 0 0 0 0 1 0 1 0")};
    expect(tg_attention(queries, keys, values, &masked), "f32[1,1,3,3] 2 3 4 0 0 0 nan inf -inf");
    const tg_attention_options placed = {.positions = given("i64[1,3] -1 1 3")};
    expect(tg_attention(queries, keys, values, &placed), "f32[1,1,3,3] 0 0 0 2 3 4 nan nan nan");
    const tg_attention_options both = {.mask = given("bool[4] 0 1 0 0"), .causal = true};
    expect(tg_attention(queries, keys, values, &both), "f32[1,1,3,3] 3 4 5 3 4 5 3 4 5");
}

static tg_var zeroed_cache(void) {
    return tg_param(trace, tg_tensor_mutable(arena, TG_VIEW(NULL, TG_F16, 2, 2, 3, 1), NULL));
}

static void appending(void) {
    expect(tg_cache_append(zeroed_cache(), given("f32[2,2,2,1] 1 2 3 4 5 6 7 8"),
                           given("i32[2,2] 0 1 2 0")),
           "f16[2,2,3,1] 1 2 0 3 4 0 6 0 5 8 0 7");
}

static void run_errors(void **state) {
    (void)state;
    assert_run_fails(tg_cache_append(zeroed_cache(), given("f32[2,2,1,1]"), given("i32[1] 3")),
                     TG_ERROR_INDEX, "position 3 is outside a cache of capacity 3");
    assert_run_fails(tg_cache_append(zeroed_cache(), given("f32[2,2,1,1]"), given("i32[1] -1")),
                     TG_ERROR_INDEX, "position -1");
    assert_run_fails(tg_lookup(four_bit_weight(), given("i32[1] 2")), TG_ERROR_INDEX,
                     "index 2 is out of range for an axis of size 2");
    const char *experts = "f32[3,2,4]";
    assert_run_fails(
        tg_project_gathered(given("f32[4]"), (tg_weight){given(experts)}, given("i32[2] 0 3")),
        TG_ERROR_INDEX, "index 3 is out of range for an axis of size 3");
}

static tg_var project_with(tg_quant quant) {
    tg_weight weight = four_bit_weight();
    weight.quant = quant;
    return tg_project(given("f32[32]"), weight);
}

static tg_var attend_with(const char *keys, tg_attention_options options) {
    return tg_attention(given("f32[1,4,2,8]"), given(keys), given(keys), &options);
}

static void errors(void **state) {
    (void)state;
    const tg_code shape = TG_ERROR_SHAPE;
    const char *keys = "f32[1,2,3,8]";
    assert_refused(tg_project(given("f32[2]"), (tg_weight){given("f32[2,3]")}), shape,
                   "project: inner sizes differ: f32[2], f32[2,3]");
    assert_refused(tg_project(given("f32[2]"), (tg_weight){given("u32[2,2]")}), shape,
                   "without scales");
    assert_refused(tg_project(given("i32[2]"), four_bit_weight()), shape, "x must be floats");
    assert_refused(tg_project(given("f32[4]"), four_bit_weight()), shape,
                   "inner sizes differ: the codes stand for f32[2,32]");
    assert_refused(project_with((tg_quant){TG_QUANT_Q4_0}), TG_ERROR_ARGUMENT,
                   "a weight that is q4_0 has neither scales nor biases");
    assert_refused(
        tg_project(given("f32[32]"), (tg_weight){given("u8[2,17]"), .quant = {TG_QUANT_Q4_0}}),
        shape, "not rows of u8 in q4_0 blocks of 18 bytes");
    assert_refused(tg_project_gathered(given("f32[32]"), four_bit_weight(), given("i32[1]")), shape,
                   "a stack of matrices");
    assert_refused(
        tg_project_gathered(given("f32[3,4]"), (tg_weight){given("f32[3,2,4]")}, given("i32[2,2]")),
        shape, "x must be [..., k] or [..., chosen, k]");
    assert_refused(project_with((tg_quant){0}), shape, "not 4-bit codes in groups of 64");
    assert_refused(project_with((tg_quant){.bits = 7}), TG_ERROR_UNSUPPORTED, "7 bits");
    assert_refused(tg_normalize_rms(given("f32[2]"), given("f32[1]"), 0), shape, "the weight");
    assert_refused(tg_normalize_rms(given("f32[2]"), tg_none(), NAN), TG_ERROR_ARGUMENT, "epsilon");
    assert_refused(tg_rope(given("f32[1,1,1,3]"), given("i32[1]"), NULL), shape, "even");
    assert_refused(tg_rope(given("f32[1,1,2,4]"), given("i32[3]"), NULL), shape,
                   "rope: the positions must have one for each token");
    assert_refused(attend_with("f32[1,3,3,8]", (tg_attention_options){0}), shape, "must divide");
    assert_refused(attend_with("f32[1,2,3,4]", (tg_attention_options){0}), shape, "last axis");
    assert_refused(attend_with(keys, (tg_attention_options){.mask = given("f32[3]")}), shape,
                   "the mask must be bools");
    assert_refused(attend_with(keys, (tg_attention_options){.bias = given("f32[2]")}), shape,
                   "the bias must broadcast to [1,4,2,3]: f32[2]");
    assert_refused(tg_cache_append(zeroed_cache(), given("f32[2,1,1,1]"), given("i32[1]")), shape,
                   "like the cache");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        op_test(dense_weights),
        op_test(quantized_weights),
        op_test(every_format_serves_every_op),
        op_test(gathered_projections),
        op_test(norms),
        op_test(rotations),
        op_test(equal_rows_turn_alike),
        op_test(attention_weighs_values),
        op_test(heads_share_keys_in_groups),
        op_test(what_is_not_seen_has_no_effect),
        op_test(appending),
        cmocka_unit_test(run_errors),
        cmocka_unit_test(errors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
