/* Projections, lookups and matmul. */
#include "gpu/harness.h"
#include "support/weights.h"

#include <math.h>
#include <stdio.h>

typedef struct format {
    tg_dtype dtype;
    int bits, group_size;
} format;

static const format formats[] = {{TG_F32},        {TG_BF16, 4, 64}, {TG_F16},
                                 {TG_F16, 8, 32}, {TG_BF16},        {TG_F32, 3, 128},
                                 {TG_F16, 2, 64}, {TG_BF16, 5, 32}, {TG_BF16, 6, 64},
                                 {TG_F16, 4, 32}, {TG_BF16, 8, 64}, {TG_F32, 4, 128}};
enum { EVERY_WIDTH = 10 }; /* this many formats have all dtypes and widths */

/* Its products with a random x are below 1 or so. */
static void add_layer(tg_arena *arena, tg_tree *model, const char *name, format f, int64_t n,
                      int64_t k) {
    tg_error err = {0};
    tg_arena *spare = tg_arena_new(NULL, &err);
    const tg_view values = scaled_view(spare, &(uint64_t){(uint64_t)name[0]},
                                       TG_VIEW(NULL, f.dtype, n, k), 1 / sqrt((double)k));
    tg_tensor *dense = tg_tensor_constant(f.bits ? spare : arena, values, &err);
    const tg_quant quant = {.bits = f.bits, .group_size = f.group_size};
    tg_tree *layer =
        f.bits ? tg_quantize_tensor(arena, dense, quant, &err) : tg_record(arena, &err);
    if (!f.bits)
        tg_tree_set(layer, "weight", tg_parameter(arena, dense, &err), &err);
    tg_tree_set(model, name, layer, &err);
    tg_arena_free(spare);
    assert_ok(&err);
}

/* Inputs are x, a residual and a bias. There is an output for each kind of layer in the model. */
static void build_layers(tg_trace *trace, const tg_var *inputs, const void *context,
                         tg_var *outputs) {
    const tg_tree *model = context;
    const tg_var x = inputs[0];
    (void)trace;
    if (tg_tree_kind(model, "gate"))
        *outputs++ = tg_mul(tg_silu(tg_linear(x, model, "gate")), tg_linear(x, model, "up"));
    if (tg_tree_kind(model, "plain"))
        *outputs++ = tg_linear(x, model, "plain");
    if (tg_tree_kind(model, "down"))
        *outputs = tg_add(tg_add(tg_linear(x, model, "down"), inputs[2]), inputs[1]);
}

/* `row_counts` descend, and end with 0. Rounding x to 8 bits moves a product by 0.002 or so. */
static void check_layers(tg_arena *arena, const tg_tree *model, int64_t n, int64_t k,
                         const int64_t *row_counts, const char *label) {
    uint64_t seed = 1;
    const tg_view x = random_view(arena, &seed, TG_VIEW(NULL, TG_F32, row_counts[0], k));
    const tg_view residual = random_view(arena, &seed, TG_VIEW(NULL, TG_F32, row_counts[0], n));
    kernel_case test = {
        build_layers, model, {x, residual, random_view(arena, &seed, TG_VIEW(NULL, TG_F32, n))}};
    const case_outputs expected = run_reference(arena, &test);
    for (const int64_t *rows = row_counts; *rows; rows++) {
        test.inputs[0] = narrow_view(x, 0, 0, *rows);
        test.inputs[1] = narrow_view(residual, 0, 0, *rows);
        for (test.precision = 0; test.precision <= TG_PRECISION_FAST; test.precision++) {
            static char text[200];
            snprintf(text, sizeof text, "(%s, %d x %d x %d, precision %d) %s", label, (int)*rows,
                     (int)k, (int)n, test.precision, __FILE__);
            const place where = {text, __LINE__};
            const case_outputs actual = run_on_gpu_at(arena, &test, where);
            for (int i = 0; i < expected.count; i++)
                check_close(actual.views[i], narrow_view(expected.views[i], 0, 0, *rows),
                            test.precision == TG_PRECISION_EXACT ? 1e-5 : 1e-2, where);
        }
    }
}

static void check_format(tg_arena *arena, format f, int64_t n, int64_t k,
                         const int64_t *row_counts) {
    tg_tree *model = tg_record(arena, NULL);
    static const char *const names[] = {"gate", "up", "plain", "down"};
    for (size_t i = 0; i < COUNT(names); i++)
        add_layer(arena, model, names[i], f, i == 2 ? n / 3 + 1 : n, k);
    char label[64];
    snprintf(label, sizeof label, "%s, %d bits", tg_dtype_name(f.dtype), f.bits);
    check_layers(arena, model, n, k, row_counts, label);
    tg_arena_reset(arena);
}

/* Two formats share each kernel, which halves the compiling. */
static void every_width_projects(void **state) {
    for (int i = 0; i < EVERY_WIDTH; i += 2) {
        tg_tree *model = tg_record(*state, NULL);
        add_layer(*state, model, "gate", formats[i], 67, 384);
        add_layer(*state, model, "up", formats[i + 1], 67, 384);
        check_layers(*state, model, 67, 384, (const int64_t[]){70, 3, 1, 0}, "two formats");
    }
}

static void projections_match_at_odd_sizes(void **state) {
    /* n, then k for a dense weight, and in groups for a quantized one. */
    static const int64_t sizes[][3] = {
        {1, 1, 1}, {5, 7, 2}, {131, 33, 3}, {64, 64, 8}, {9, 1029, 37}};
    static const int64_t row_counts[] = {130, 17, 9, 8, 2, 1, 0};
    for (size_t i = 0; i < (is_thorough ? COUNT(formats) : 1); i++) {
        const format f = formats[i];
        for (size_t j = 0; j < COUNT(sizes); j++)
            check_format(*state, f, sizes[j][0], f.bits ? sizes[j][2] * f.group_size : sizes[j][1],
                         row_counts);
    }
}

static void projections_match_at_the_sizes_of_models(void **state) {
    static const int64_t sizes[][2] = {
        {1536, 576}, {576, 1536}, {4864, 896}, {1024, 4096}, {256, 14336}};
    only_if_thorough();
    for (size_t i = 0; i < COUNT(formats); i++) {
        for (size_t j = 0; j < COUNT(sizes); j++)
            if (!formats[i].bits || sizes[j][1] % formats[i].group_size == 0)
                check_format(*state, formats[i], sizes[j][0], sizes[j][1],
                             (const int64_t[]){j ? 9 : 300, 4, 1, 0});
    }
    for (int i = 0; i < 2; i++) {
        tg_tree *model = tg_record(*state, NULL);
        add_layer(*state, model, "plain", formats[i ? 1 : 4], 49152, 576);
        check_layers(*state, model, 49152, 576, (const int64_t[]){9, 1, 0}, "a vocabulary");
    }
}

/* Inputs are x, a transposed weight, a column and a mask. */
static void build_live_weight(tg_trace *trace, const tg_var *inputs, const void *context,
                              tg_var *outputs) {
    (void)trace, (void)context;
    const tg_weight weight = {.values = tg_swap_axes(inputs[1], 0, 1)};
    const tg_var y = tg_mul(tg_project(inputs[0], weight), inputs[2]);
    outputs[0] = tg_cast(tg_where(inputs[3], y, tg_number(0)), TG_F16);
}

static void weights_may_be_inputs_and_epilogues_mix_dtypes(void **state) {
    uint64_t seed = 2;
    for (int64_t rows = 3; rows < 100; rows *= 11) {
        const kernel_case test = {build_live_weight,
                                  NULL,
                                  {random_view(*state, &seed, TG_VIEW(NULL, TG_F32, rows, 45)),
                                   random_view(*state, &seed, TG_VIEW(NULL, TG_BF16, 45, 71)),
                                   random_view(*state, &seed, TG_VIEW(NULL, TG_F32, rows, 1)),
                                   random_view(*state, &seed, TG_VIEW(NULL, TG_BOOL, 71))},
                                  .tolerance = 0x1p-10,
                                  .precision = TG_PRECISION_EXACT};
        assert_gpu_matches(*state, &test);
    }
}

static void build_lookup(tg_trace *trace, const tg_var *inputs, const void *context,
                         tg_var *outputs) {
    (void)trace;
    outputs[0] = tg_embedding(inputs[0], context, "table");
}

static void lookups_are_exact(void **state) {
    static const int64_t ids[] = {0, 36, -1, -37, 5, 5};
    for (size_t i = 0; i < COUNT(formats); i++) {
        tg_tree *model = tg_record(*state, NULL);
        add_layer(*state, model, "table", formats[i], 37, formats[i].bits ? 384 : 301);
        assert_gpu_matches(*state,
                           &(kernel_case){build_lookup, model, {TG_VIEW(ids, TG_I64, 2, 3)}});
    }
}

/* Inputs are x [rows, k], ids, x for each chosen expert, and the chosen. */
static void build_every_use(tg_trace *trace, const tg_var *inputs, const void *context,
                            tg_var *outputs) {
    const tg_weight stack = tg_weight_at(trace, context, "stack");
    outputs[0] = tg_embedding(inputs[1], context, "matrix");
    outputs[1] = tg_weight_values(tg_weight_at(trace, context, "matrix"));
    outputs[2] = tg_linear(inputs[0], context, "matrix");
    outputs[3] = tg_add(tg_project_gathered(inputs[0], stack, inputs[3]),
                        tg_project_gathered(inputs[2], stack, inputs[3]));
}

static void check_every_use(tg_arena *arena, const tg_tree *model, int64_t k, int64_t rows) {
    static const int64_t ids[] = {0, 18, -1, -19, 9};
    static const int64_t chosen[] = {2, 0, -1, 1, 1, 1, -3, 2, 0, 0, 1, 2, 2, 1, 0, 2, 0, 1};
    uint64_t seed = 4;
    const kernel_case test = {build_every_use,
                              model,
                              {scaled_view(arena, &seed, TG_VIEW(NULL, TG_F32, rows, k), 0.05),
                               TG_VIEW(ids, TG_I64, COUNT(ids)),
                               scaled_view(arena, &seed, TG_VIEW(NULL, TG_F32, rows, 2, k), 0.05),
                               TG_VIEW(chosen, TG_I64, rows, 2)},
                              .precision = TG_PRECISION_EXACT};
    const case_outputs expected = run_reference(arena, &test);
    const case_outputs actual = run_on_gpu(arena, &test);
    assert_int_equal(actual.count, 4);
    for (int i = 0; i < actual.count; i++)
        if (i < 2)
            assert_same_bits(actual.views[i], expected.views[i]);
        else
            assert_close(actual.views[i], expected.views[i], 1e-5);
}

/* Without `is_thorough`, these have every type of code and of field between them. */
static void every_format_serves_every_op(void **state) {
    const unsigned few = 1 << TG_QUANT_MXFP8 | 1 << TG_QUANT_NVFP4 | 1 << TG_QUANT_Q5_K;
    for (tg_quant_mode mode = 0; tg_quant_mode_name(mode); mode++) {
        if (!is_thorough && !(few >> mode & 1))
            continue;
        const int64_t k = mode < TG_QUANT_Q2_K ? 320 : 512;
        uint64_t seed = mode;
        tg_tree *model = tg_record(*state, NULL);
        tg_tree_set(model, "matrix",
                    random_quantized(*state, &seed, (tg_quant){mode}, TG_VIEW(NULL, TG_F16, 19, k)),
                    NULL);
        tg_tree_set(
            model, "stack",
            random_quantized(*state, &seed, (tg_quant){mode}, TG_VIEW(NULL, TG_F16, 3, 11, k)),
            NULL);
        check_every_use(*state, model, k, 1);
        check_every_use(*state, model, k, 9);
    }
}

static void build_dense_experts(tg_trace *trace, const tg_var *inputs, const void *context,
                                tg_var *outputs) {
    (void)trace, (void)context;
    outputs[0] = tg_project_gathered(inputs[0], (tg_weight){inputs[1]}, inputs[2]);
}

static void dense_experts_are_gathered(void **state) {
    uint64_t seed = 5;
    static const int64_t chosen[] = {2, 0, -2, 1};
    assert_gpu_matches(*state,
                       &(kernel_case){build_dense_experts,
                                      NULL,
                                      {random_view(*state, &seed, TG_VIEW(NULL, TG_F32, 2, 21)),
                                       random_view(*state, &seed, TG_VIEW(NULL, TG_F16, 3, 13, 21)),
                                       TG_VIEW(chosen, TG_I64, 2, 2)},
                                      .tolerance = 1e-5});
}

static void project_by_input(tg_trace *trace, void *context, tg_var *results) {
    const tg_var *inputs = context;
    (void)trace;
    results[0] = tg_project(inputs[0], (tg_weight){inputs[1], .quant = {TG_QUANT_Q4_0}});
}

static void project_the_negative(tg_trace *trace, void *context, tg_var *results) {
    const tg_var *inputs = context;
    project_by_input(trace, (tg_var[]){tg_neg(inputs[0]), inputs[1]}, results);
}

static void build_live_codes(tg_trace *trace, const tg_var *inputs, const void *context,
                             tg_var *outputs) {
    (void)trace, (void)context;
    tg_cond(inputs[2], project_by_input, project_the_negative, (void *)inputs, outputs, 1);
}

/* The steps that pack them go into each branch. */
static void quantized_weights_may_be_inputs(void **state) {
    uint64_t seed = 6;
    for (uint8_t choice = 0; choice < 2; choice++) {
        const tg_tree *layer = random_quantized(*state, &seed, (tg_quant){TG_QUANT_Q4_0},
                                                TG_VIEW(NULL, TG_F16, 13, 96));
        const kernel_case test = {build_live_codes,
                                  NULL,
                                  {random_view(*state, &seed, TG_VIEW(NULL, TG_F32, 2, 96)),
                                   tg_tensor_view(tg_tree_tensor(layer, "weight", NULL), NULL),
                                   TG_VIEW(&choice, TG_BOOL, 1)},
                                  .precision = TG_PRECISION_EXACT};
        assert_close(run_case_at(*state, &test, tier_at(0), 1, HERE).views[0],
                     run_reference(*state, &test).views[0], 1e-5);
    }
}

static void build_matmuls(tg_trace *trace, const tg_var *inputs, const void *context,
                          tg_var *outputs) {
    (void)trace, (void)context;
    const tg_var a = inputs[0], b = inputs[1];
    outputs[0] = tg_matmul(a, b);
    outputs[1] = tg_matmul(tg_swap_axes(b, -1, -2), tg_swap_axes(a, -1, -2));
    outputs[2] = tg_matmul(a, tg_swap_axes(a, -1, -2));
    outputs[3] = tg_matmul(tg_flip(a, -1), tg_slice(b, -1, -1, TG_END, -2));
}

static void matmul_takes_any_batch_and_strides(void **state) {
    /* m, k, n, then the two batch sizes of a and those of b. The last two are thorough. */
    static const int64_t cases[][7] = {{1, 1, 1, 1, 1, 1, 1},      {1, 700, 1, 2, 3, 2, 1},
                                       {3, 5, 4, 2, 3, 1, 3},      {77, 301, 1, 1, 2, 1, 2},
                                       {45, 33, 67, 3, 2, 3, 1},   {9, 0, 2, 1, 1, 1, 1},
                                       {512, 64, 512, 1, 6, 1, 6}, {300, 1024, 520, 1, 1, 1, 1}};
    uint64_t seed = 3;
    for (size_t i = 0; i < COUNT(cases) - (is_thorough ? 0 : 2); i++) {
        const int64_t *n = cases[i];
        const kernel_case test = {
            build_matmuls,
            NULL,
            {scaled_view(*state, &seed, TG_VIEW(NULL, TG_F32, n[3], n[4], n[0], n[1]), 0.2),
             random_view(*state, &seed, TG_VIEW(NULL, TG_F32, n[5], n[6], n[1], n[2]))},
            .tolerance = 1e-5};
        assert_gpu_matches(*state, &test);
    }
}

static void a_nan_byte_is_not_compiled(void **state) {
    static const uint32_t codes[4] = {0};
    static const uint8_t scale = 0xff;
    tg_error err = {0};
    tg_trace *trace = tg_trace_new(&err);
    const tg_weight weight = {
        tg_param(trace, tg_tensor_constant(*state, TG_VIEW(codes, TG_U32, 1, 4), &err)),
        tg_param(trace, tg_tensor_constant(*state, TG_VIEW(&scale, TG_U8, 1, 1), &err)),
        .quant = {TG_QUANT_MXFP4}};
    tg_output(trace, "y", tg_project(tg_input(trace, "x", TG_F32, TG_SHAPE(32)), weight));
    tg_graph *graph = tg_trace_finish(trace, &err);
    assert_ok(&err);
    assert_null(tg_compile(graph, &(tg_compile_options){gpu}, &err));
    assert_error(&err, TG_ERROR_FORMAT, "holds a NaN");
    tg_graph_free(graph);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(every_width_projects),
        arena_test(projections_match_at_odd_sizes),
        arena_test(projections_match_at_the_sizes_of_models),
        arena_test(weights_may_be_inputs_and_epilogues_mix_dtypes),
        arena_test(lookups_are_exact),
        arena_test(every_format_serves_every_op),
        arena_test(dense_experts_are_gathered),
        arena_test(a_nan_byte_is_not_compiled),
        arena_test(quantized_weights_may_be_inputs),
        arena_test(matmul_takes_any_batch_and_strides),
    };
    return run_gpu_tests(tests);
}
