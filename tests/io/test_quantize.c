#include "files.h"
#include "support/weights.h"

#include <tgraph/struct.h>

#include <math.h>

#define QUANTIZED(format) "{weight:buffer scales:buffer biases:buffer quant:" format " } "

static const tg_quant usual;

static tg_tensor *zeros(tg_arena *arena, int64_t rows, int64_t columns, tg_error *err) {
    return tg_tensor_mutable(arena, TG_VIEW(NULL, TG_F32, rows, columns), err);
}

static tg_tree *add(tg_arena *arena, tg_tree *tree, const char *path, tg_tensor *tensor,
                    tg_error *err) {
    tree = tree ? tree : tg_record(arena, err);
    tg_tree_set(tree, path, tg_parameter(arena, tensor, err), err);
    return tree;
}

static tg_tree *make_model(tg_arena *arena, tg_error *err) {
    tg_tree *model = add(arena, NULL, "a.weight", zeros(arena, 2, 128, err), err);
    add(arena, model, "b.weight", zeros(arena, 2, 64, err), err);
    add(arena, model, "b.bias", zeros(arena, 1, 64, err), err);
    add(arena, model, "odd.weight", zeros(arena, 2, 96, err), err);
    return add(arena, model, "norm.weight",
               tg_tensor_mutable(arena, TG_VIEW(NULL, TG_F32, 64), err), err);
}

static void long_weights_of_every_float_dtype_come_back_close(void **state) {
    uint64_t seed = 1;
    tg_error err = {0};
    for (tg_dtype dtype = TG_F16; dtype <= TG_F64; dtype++) {
        const tg_view values = random_view(*state, &seed, TG_VIEW(NULL, dtype, 3, 181, 128));
        const tg_quantized *layer = tg_quantize_tensor(
            *state, tg_tensor_constant(*state, values, &err), (tg_quant){.bits = 6}, &err);
        const tg_view decoded = tg_tensor_view(tg_dequantize(*state, layer, &err), &err);
        assert_ok(&err);
        assert_int_equal(values_at(layer, "scales").dtype, dtype == TG_F64 ? TG_F32 : dtype);
        assert_int_equal(values_at(layer, "weight").shape[2], 24);
        assert_close(decoded, values, 2.0 / 63);
    }
    const tg_quantized *empty = tg_quantize_tensor(*state, zeros(*state, 3, 0, &err), usual, &err);
    assert_same_bits(tg_tensor_view(tg_dequantize(*state, empty, &err), &err),
                     TG_VIEW(NULL, TG_F32, 3, 0));
}

static void no_pattern_takes_what_fits_and_shares_the_rest(void **state) {
    tg_error err = {0};
    const tg_tree *model = make_model(*state, &err);
    const tg_tree *mixed = tg_quantize(*state, model, "a", (tg_quant){.bits = 8}, NULL, &err);
    mixed = tg_quantize(*state, mixed, NULL, usual, NULL, &err);
    assert_ok(&err);
    assert_string_equal(describe(mixed),
                        "{a:" QUANTIZED("8x64") "b:{weight:buffer bias:parameter scales:buffer "
                                                "biases:buffer quant:4x64 } odd:{weight:parameter "
                                                "} norm:{weight:parameter } }");
    assert_ptr_equal(tg_tree_tensor(mixed, "b.bias", &err), tg_tree_tensor(model, "b.bias", &err));
    assert_int_equal(tg_tree_kind(model, "a.weight"), TG_PARAMETER);
    assert_non_null(tg_quantize(*state, mixed, "b.weight", usual, NULL, &err));
    assert_null(tg_quantize(*state, mixed, "a", usual, NULL, &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "a.weight: it is already quantized, to affine, 8 bits");
}

static void a_pattern_gets_all_that_it_asks_for_or_an_error(void **state) {
    tg_error err = {0};
    tg_tree *model = make_model(*state, &err);
    assert_null(tg_quantize(*state, model, "**.weight", usual, NULL, &err));
    assert_error(&err, TG_ERROR_SHAPE, "odd.weight: the rows of f32[2,96] do not divide");
    assert_null(tg_quantize(*state, model, "a|norm", usual, NULL, &err));
    assert_error(&err, TG_ERROR_NOT_FOUND, "\"norm\" selects no layer");
    assert_null(tg_quantize(*state, model, "a", (tg_quant){.bits = 7}, NULL, &err));
    assert_error(&err, TG_ERROR_UNSUPPORTED, "7 bits");

    add(*state, model, "a.scales", zeros(*state, 1, 1, &err), &err);
    assert_int_equal(tg_tree_kind(tg_quantize(*state, model, NULL, usual, NULL, &err), "a.scales"),
                     TG_PARAMETER);
    assert_null(tg_quantize(*state, model, "a", usual, NULL, &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "has a field scales");

    const tg_leaf var = {TG_PARAMETER, .var = tg_number(1)};
    tg_tree_set(model, "b.weight", tg_leaf_node(*state, var, &err), &err);
    assert_null(tg_quantize(*state, model, "b", usual, NULL, &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "b.weight: it holds a Var");
}

static void ties_hold(void **state) {
    tg_error err = {0};
    tg_tensor *shared = zeros(*state, 2, 64, &err);
    tg_tree *model = add(*state, NULL, "embed.weight", shared, &err);
    add(*state, model, "head.weight", shared, &err);
    const tg_tree *result = tg_quantize(*state, model, "head", usual, NULL, &err);
    assert_string_equal(describe(result),
                        "{embed:" QUANTIZED("4x64") "head:" QUANTIZED("4x64") "}");
    assert_ptr_equal(values_at(result, "embed.weight").data, values_at(result, "head.weight").data);
    assert_ptr_equal(values_at(result, "embed.scales").data, values_at(result, "head.scales").data);
    assert_ptr_equal(values_at(result, "embed.biases").data, values_at(result, "head.biases").data);

    add(*state, model, "table", shared, &err);
    result = tg_quantize(*state, model, NULL, usual, NULL, &err);
    assert_ptr_equal(tg_tree_tensor(result, "head.weight", &err), shared);
    assert_null(tg_quantize(*state, model, "head", usual, NULL, &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "head.weight: it is tied to table");
}

typedef struct linear {
    tg_tensor *weight, *scales;
} linear;
TG_STRUCT(linear_type, linear, TG_FIELD(linear, weight, TG_AS_PARAMETER),
          TG_OPTIONAL_FIELD(linear, scales, TG_AS_BUFFER));

static void a_struct_can_be_the_layer(void **state) {
    tg_error err = {0};
    linear layer = {zeros(*state, 2, 64, &err)};
    const tg_tree view = tg_struct_view(&linear_type, &layer);
    assert_string_equal(describe(tg_quantize(*state, &view, NULL, usual, NULL, &err)),
                        "{weight:buffer scales:buffer biases:buffer quant:4x64 }");
}

static void bad_weights_are_named(void **state) {
    tg_error err = {0};
    const tg_tree *model = make_model(*state, &err);
    ((float *)values_at(model, "b.weight").data)[77] = NAN;
    assert_null(tg_quantize(*state, model, NULL, usual, NULL, &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "cannot quantize b.weight: it holds a NaN");
    assert_null(tg_quantize_tensor(
        *state, tg_tensor_mutable(*state, TG_VIEW(NULL, TG_I8, 64), &err), usual, &err));
    assert_error(&err, TG_ERROR_SHAPE, "i8[64] is not of a float dtype");
    assert_null(tg_dequantize(*state, model, &err));
    assert_error(&err, TG_ERROR_NOT_FOUND, "quant");
    tg_tree *layer = tg_quantize_tensor(*state, zeros(*state, 2, 64, &err), usual, &err);
    assert_null(
        tg_dequantize(*state, add(*state, layer, "scales", zeros(*state, 1, 1, &err), &err), &err));
    assert_error(&err, TG_ERROR_SHAPE, "not 4-bit codes");
}

static void the_dense_model_is_never_held(void **state) {
    tg_error err = {0};
    const char *path = scratch_path("dense");
    tg_save(add(*state, NULL, "weight", zeros(*state, 1024, 1024, &err), &err), path, &err);
    tg_arena *arena = tg_arena_new(NULL, &err);
    tg_quantize(arena, tg_load(arena, path, NULL, &err), NULL, usual, NULL, &err);
    assert_ok(&err);
    assert_true(tg_arena_get_usage(arena).peak < 1 << 20);
    tg_arena_free(arena);
}

static void quantize_and_back(tg_allocator allocator, void *context, tg_error *err) {
    (void)context;
    tg_arena *arena = tg_arena_new(&(tg_arena_options){allocator}, err);
    const tg_tree *result = tg_quantize(arena, make_model(arena, err), "a|b", usual, NULL, err);
    tg_dequantize(arena, tg_tree_get(result, "a", err), err);
    tg_arena_free(arena);
}

static void failed_allocations_leak_nothing(void **state) {
    (void)state;
    assert_true(fail_each_allocation(quantize_and_back, NULL) > 30);
}

static void every_format_is_saved_whole(void **state) {
    tg_error err = {0};
    uint64_t seed = 1;
    for (tg_quant_mode mode = 0; tg_quant_mode_name(mode); mode++) {
        const tg_quantized *layer =
            random_quantized(*state, &seed, (tg_quant){mode}, TG_VIEW(NULL, TG_BF16, 2, 130, 256));
        tg_save(layer, scratch_path("layer"), &err);
        const tg_tree *again = tg_load(*state, scratch_path("layer"), NULL, &err);
        assert_true(tg_tree_hash(layer, &err) == tg_tree_hash(again, &err));
        assert_int_equal(tg_tree_summary(again, &err).quantized, 2 * 130 * 256);
        assert_same_bits(tg_tensor_view(tg_dequantize(*state, again, &err), &err),
                         tg_tensor_view(tg_dequantize(*state, layer, &err), &err));
        assert_ok(&err);
    }
}

static void float_modes_keep_what_they_can_hold_and_refuse_the_rest(void **state) {
    tg_error err = {0};
    float values[64] = {6, -4, 3, -2, 1.5F, 1, -0.5F, [32] = -768, 64};
    const tg_view view = TG_VIEW(values, TG_F32, 2, 32);
    for (tg_quant_mode mode = TG_QUANT_MXFP4; mode <= TG_QUANT_NVFP4; mode++) {
        const tg_quantized *layer = tg_quantize_tensor(
            *state, tg_tensor_constant(*state, view, &err), (tg_quant){mode}, &err);
        assert_int_equal(tg_tree_count(layer, NULL), 3);
        assert_same_bits(tg_tensor_view(tg_dequantize(*state, layer, &err), &err), view);
    }
    values[0] = 2700;
    const tg_tensor *large = tg_tensor_constant(*state, view, &err);
    assert_null(tg_quantize_tensor(*state, large, (tg_quant){TG_QUANT_NVFP4}, &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "a range too wide for nvfp4");
    assert_null(tg_quantize_tensor(*state, large, (tg_quant){TG_QUANT_MXFP4, 4, 64}, &err));
    assert_error(&err, TG_ERROR_UNSUPPORTED, "takes groups of 32, not 64");
    assert_null(tg_quantize_tensor(*state, large, (tg_quant){TG_QUANT_Q8_0}, &err));
    assert_error(&err, TG_ERROR_UNSUPPORTED, "q8_0 weights can be loaded, run and saved, but not");
}

static void a_nan_byte_reads_as_nan_and_is_not_compiled(void **state) {
    static const struct {
        tg_quant_mode mode;
        uint8_t byte;
        const char *part;
    } cases[] = {{TG_QUANT_MXFP8, 0x7f, "weight"}, {TG_QUANT_MXFP8, 0xff, "weight"},
                 {TG_QUANT_MXFP8, 0xff, "scales"}, {TG_QUANT_MXFP4, 0xff, "scales"},
                 {TG_QUANT_NVFP4, 0x7f, "scales"}, {TG_QUANT_NVFP4, 0xff, "scales"}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        tg_error err = {0};
        tg_tree *layer =
            tg_quantize_tensor(*state, zeros(*state, 3, 64, &err), (tg_quant){cases[i].mode}, &err);
        const tg_tensor *part = tg_tensor_mutable(*state, values_at(layer, cases[i].part), &err);
        const tg_view bytes = tg_tensor_view(part, &err);
        ((uint8_t *)bytes.data)[tg_tensor_bytes(part) - 1] = cases[i].byte;
        tg_tree_set(layer, cases[i].part,
                    tg_buffer(*state, tg_tensor_constant(*state, bytes, &err), &err), &err);
        const tg_view values = tg_tensor_view(tg_dequantize(*state, layer, &err), &err);
        assert_true(tg_view_get(values, 0) == 0 && isnan(tg_view_get(values, 3 * 64 - 1)));

        tg_trace *trace = tg_trace_new(&err);
        tg_use(trace, "layer", layer);
        tg_output(trace, "y", tg_linear(tg_input(trace, "x", TG_F32, TG_SHAPE(64)), layer, NULL));
        tg_graph *graph = tg_trace_finish(trace, &err);
        assert_ok(&err);
        assert_null(tg_compile(graph, NULL, &err));
        assert_error(&err, TG_ERROR_FORMAT, "holds a NaN");
        tg_graph_free(graph);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(a_nan_byte_reads_as_nan_and_is_not_compiled),
        arena_test(every_format_is_saved_whole),
        arena_test(float_modes_keep_what_they_can_hold_and_refuse_the_rest),
        arena_test(long_weights_of_every_float_dtype_come_back_close),
        arena_test(no_pattern_takes_what_fits_and_shares_the_rest),
        arena_test(a_pattern_gets_all_that_it_asks_for_or_an_error),
        arena_test(ties_hold),
        arena_test(a_struct_can_be_the_layer),
        arena_test(bad_weights_are_named),
        arena_test(the_dense_model_is_never_held),
        cmocka_unit_test(failed_allocations_leak_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
