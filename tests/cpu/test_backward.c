/* The kernels of gradients, against their decompositions. */
#include "harness.h"

#include "ops/backward.h"
#include "support/weights.h"

#include <math.h>
#include <string.h>

static tg_view floats(tg_arena *arena, tg_view info) {
    static uint64_t seed = 1;
    return random_view(arena, &seed, info);
}

static tg_view indices(tg_arena *arena, tg_view info, int64_t low, int64_t high) {
    uint64_t seed = 2;
    const tg_view view = random_view(arena, &seed, info);
    for (int64_t i = 0; i < tg_view_count(view); i++)
        ((int64_t *)view.data)[i] = random_between(&seed, low, high);
    return view;
}

/* The gradients of the first `count` inputs, for the cotangent `g` of `y`. */
static void pull_back(tg_var y, tg_var g, const tg_var *inputs, int count, tg_var *outputs) {
    const tg_var total = tg_sum(tg_mul(y, g), TG_ALL_AXES);
    for (int i = 0; i < count; i++)
        outputs[i] = tg_grad_var(total, inputs[i]);
}

enum { IS_CENTRED = 1, OF_PARAMETERS = 2 };

static void build_norm(tg_trace *trace, const tg_var *in, const void *context, tg_var *outputs) {
    (void)trace;
    const int kind = *(const int *)context;
    const tg_var y = kind & IS_CENTRED ? tg_normalize_layer(in[0], in[1], in[2], 1e-5)
                                       : tg_normalize_rms(in[0], in[1], 1e-5);
    pull_back(y, in[3], in, kind & OF_PARAMETERS ? 2 + (kind & IS_CENTRED) : 1, outputs);
}

static void norms(void **state) {
    static const int64_t shapes[][2] = {{1, 1}, {3, 7}, {0, 5}, {33, 64}, {70, 211}};
    for (size_t i = 0; i < COUNT(shapes); i++) {
        for (int kind = 0; kind < 4; kind++) {
            const tg_view x = TG_VIEW(NULL, TG_F32, 2, shapes[i][0], shapes[i][1]);
            const tg_view row = TG_VIEW(NULL, TG_F32, shapes[i][1]);
            assert_matches_reference(*state,
                                     &(kernel_case){build_norm,
                                                    &kind,
                                                    {floats(*state, x), floats(*state, row),
                                                     floats(*state, row), floats(*state, x)},
                                                    "norm_backward",
                                                    2e-5});
        }
    }
}

static void build_loss(tg_trace *trace, const tg_var *in, const void *context, tg_var *outputs) {
    (void)trace, (void)context;
    const tg_var logits = tg_mul(in[0], tg_number(30));
    outputs[0] = tg_cross_entropy(logits, in[1], &(tg_loss_options){.reduction = TG_REDUCE_NONE});
    pull_back(outputs[0], in[2], &logits, 1, outputs + 1);
    outputs[2] = tg_grad_var(tg_cross_entropy(logits, in[1], NULL), logits);
}

static void cross_entropy(void **state) {
    static const int64_t sizes[] = {1, 10, 64, 2500};
    for (size_t i = 0; i < COUNT(sizes); i++) {
        const tg_view logits = floats(*state, TG_VIEW(NULL, TG_F32, 3, 7, sizes[i]));
        const tg_view labels = indices(*state, TG_VIEW(NULL, TG_I64, 3, 7), 0, sizes[i] - 1);
        ((int64_t *)labels.data)[0] = TG_IGNORED_LABEL;
        ((float *)logits.data)[0] = NAN;
        ((float *)logits.data)[sizes[i]] = -INFINITY;
        ((float *)logits.data)[2 * sizes[i]] = NAN;
        assert_matches_reference(
            *state, &(kernel_case){build_loss,
                                   NULL,
                                   {logits, labels, floats(*state, TG_VIEW(NULL, TG_F32, 3, 7))},
                                   "cross_entropy",
                                   1e-5});
    }
}

static void build_gelu(tg_trace *trace, const tg_var *in, const void *context, tg_var *outputs) {
    (void)trace, (void)context;
    const tg_var x = tg_mul(in[0], tg_number(16));
    pull_back(tg_gelu(x), tg_number(1), &x, 1, outputs);
}

static void gelu(void **state) {
    const tg_view x = floats(*state, TG_VIEW(NULL, TG_F32, 5001));
    assert_matches_reference(*state, &(kernel_case){build_gelu, NULL, {x}, "map", 3e-7});
}

static void build_take(tg_trace *trace, const tg_var *in, const void *axis, tg_var *outputs) {
    (void)trace;
    pull_back(tg_take(in[0], in[1], *(const int *)axis), in[2], in, 1, outputs);
}

static void take(void **state) {
    for (int axis = 0; axis < 3; axis++) {
        const tg_view x = floats(*state, TG_VIEW(NULL, TG_F32, 9, 50, 75));
        int64_t shape[] = {9, 50, 75};
        shape[axis] = 40;
        const tg_view places =
            indices(*state, TG_VIEW(NULL, TG_I64, 40), -x.shape[axis], x.shape[axis] - 1);
        assert_matches_reference(
            *state, &(kernel_case){build_take,
                                   &axis,
                                   {x, places, floats(*state, tg_view_of(NULL, TG_F32, 3, shape))},
                                   "picks",
                                   1e-6});
    }
}

typedef struct attention_case {
    int64_t heads, kv_heads, tokens, keys, size, value_size;
    bool has_positions, has_mask, has_bias;
    tg_dtype dtype;
} attention_case;

static void build_attention(tg_trace *trace, const tg_var *in, const void *context,
                            tg_var *outputs) {
    const attention_case *own = context;
    tg_var inputs[8] = {in[0], in[1], in[2]};
    int count = 3;
    const bool has[] = {own->has_positions, own->has_mask, own->has_bias};
    for (int i = 0; i < 3; i++)
        if (has[i])
            inputs[count++] = in[4 + i];
    const tg_attr attrs[] = {
        {.real = 0.3},       {.integer = has[0]}, {.integer = has[1]},
        {.integer = has[2]}, {.integer = has[2]},
    };
    tg_apply(trace, &tgi_op_attention, attrs, inputs, count, &inputs[count], 1);
    inputs[count + 1] = in[3];
    tg_apply(trace, &tgi_op_attention_backward, attrs, inputs, count + 2, outputs, 3 + has[2]);
}

static kernel_case attention_inputs(tg_arena *arena, const attention_case *own) {
    const int64_t heads = own->heads, tokens = own->tokens, keys = own->keys;
    return (kernel_case){
        build_attention,
        own,
        {floats(arena, TG_VIEW(NULL, TG_F32, 2, heads, tokens, own->size)),
         floats(arena, TG_VIEW(NULL, own->dtype, 2, own->kv_heads, keys, own->size)),
         floats(arena, TG_VIEW(NULL, own->dtype, 2, own->kv_heads, keys, own->value_size)),
         floats(arena, TG_VIEW(NULL, TG_F32, 2, heads, tokens, own->value_size)),
         indices(arena, TG_VIEW(NULL, TG_I64, 2, tokens), -2, keys + 1),
         floats(arena, TG_VIEW(NULL, TG_BOOL, 2, heads, tokens, keys)),
         floats(arena, TG_VIEW(NULL, TG_F32, 2, heads, tokens, keys))},
        "attention_backward",
        2e-5};
}

static void attention(void **state) {
    static const attention_case cases[] = {
        {1, 1, 1, 1, 1, 1, false, false, false, TG_F32},
        {2, 2, 64, 64, 32, 32, true, false, false, TG_F32},
        {6, 2, 37, 70, 24, 40, false, false, false, TG_F32},
        {4, 1, 33, 45, 80, 5, true, true, true, TG_F32},
        {2, 2, 5, 3, 8, 8, false, true, false, TG_F32},
        {2, 1, 9, 100, 7, 9, false, false, true, TG_BF16},
        {2, 2, 40, 33, 16, 16, true, false, true, TG_F16},
        {2, 1, 0, 4, 8, 8, true, false, false, TG_F32},
        {2, 1, 3, 0, 8, 8, false, false, false, TG_F32},
        {0, 1, 3, 4, 8, 8, false, false, false, TG_F32},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        const kernel_case test = attention_inputs(*state, &cases[i]);
        assert_matches_reference(*state, &test);
    }
}

static void a_key_that_is_not_seen_spreads_nothing(void **state) {
    const attention_case own = {1, 1, 4, 6, 3, 3, true, true, false, TG_F32};
    const kernel_case test = attention_inputs(*state, &own);
    for (int64_t row = 0; row < 8; row++)
        ((bool *)test.inputs[5].data)[row * 6 + 1] = false;
    ((float *)test.inputs[1].data)[3] = INFINITY;
    ((float *)test.inputs[2].data)[4] = NAN;
    assert_matches_reference(*state, &test);
    const case_outputs outputs = run_case(*state, &test, tier_at(0), 1);
    for (int i = 0; i < outputs.count; i++)
        for (int64_t j = 0; j < tg_view_count(outputs.views[i]); j++)
            assert_true(isfinite(tg_view_get(outputs.views[i], j)));
}

static void build_live(tg_trace *trace, const tg_var *in, const void *context, tg_var *outputs) {
    (void)trace, (void)context;
    pull_back(tg_project(in[0], (tg_weight){in[1]}), in[2], in, 2, outputs);
}

static void weights_in_training(void **state) {
    static const int64_t shapes[][3] = {
        {301, 141, 160}, {256, 50, 32}, {20, 100, 33}, {1100, 9, 160}, {1025, 130, 32}};
    for (size_t i = 0; i < COUNT(shapes); i++) {
        const int64_t rows = shapes[i][0], n = shapes[i][1], k = shapes[i][2];
        assert_matches_reference(*state,
                                 &(kernel_case){build_live,
                                                NULL,
                                                {floats(*state, TG_VIEW(NULL, TG_F32, rows, k)),
                                                 floats(*state, TG_VIEW(NULL, TG_F32, n, k)),
                                                 floats(*state, TG_VIEW(NULL, TG_F32, rows, n))},
                                                "gemm",
                                                3e-5});
    }
}

typedef struct weight_case {
    tg_quant quant;
    const tg_tensor *parts[3];
} weight_case;

static void build_projection(tg_trace *trace, const tg_var *in, const void *context,
                             tg_var *outputs) {
    const weight_case *own = context;
    tg_var parts[3] = {0};
    for (int i = 0; i < 3 && own->parts[i]; i++)
        parts[i] = tg_param(trace, own->parts[i]);
    const tg_var y = tg_project(in[0], (tg_weight){parts[0], parts[1], parts[2], own->quant});
    pull_back(y, tg_mul(in[1], tg_number(0.05)), in, 1, outputs);
}

static void check_projection(tg_arena *arena, weight_case own, int64_t rows, int64_t n, int64_t k) {
    kernel_case test = {build_projection,
                        &own,
                        {floats(arena, TG_VIEW(NULL, TG_F32, rows, k)),
                         floats(arena, TG_VIEW(NULL, TG_F32, rows, n))},
                        "gemm transposed",
                        1e-5,
                        TG_PRECISION_EXACT};
    assert_matches_reference(arena, &test);
    test.precision = TG_PRECISION_DEFAULT;
    test.tolerance = 1e-2;
    assert_matches_reference(arena, &test);
}

static void frozen_dense_weights(void **state) {
    static const tg_dtype dtypes[] = {TG_F32, TG_BF16, TG_F16};
    static const int64_t shapes[][3] = {{1, 1, 1}, {3, 0, 5}, {7, 291, 301}, {270, 33, 65}};
    for (size_t i = 0; i < COUNT(dtypes) * COUNT(shapes); i++) {
        const int64_t *shape = shapes[i / COUNT(dtypes)];
        const tg_view values =
            floats(*state, TG_VIEW(NULL, dtypes[i % COUNT(dtypes)], shape[1], shape[2]));
        check_projection(*state, (weight_case){.parts = {tg_tensor_constant(*state, values, NULL)}},
                         shape[0], shape[1], shape[2]);
    }
}

static void weights_of_every_format(void **state) {
    static const char *const names[] = {"weight", "scales", "biases"};
    static const int affine_bits[] = {2, 3, 4, 5, 6, 8};
    uint64_t seed = 3;
    for (int i = -(int)COUNT(affine_bits); i <= TG_QUANT_Q6_K; i += 1 + (i == -1)) {
        const int64_t n = i % 3 ? 45 : 270, k = i < 0 ? 320 : 512;
        weight_case own = {i < 0 ? (tg_quant){TG_QUANT_AFFINE, affine_bits[-1 - i], 64}
                                 : (tg_quant){(tg_quant_mode)i}};
        const tg_tree *layer =
            random_quantized(*state, &seed, own.quant, TG_VIEW(NULL, TG_F16, n, k));
        for (int part = 0; part < 3; part++)
            own.parts[part] = tg_tree_tensor(layer, names[part], NULL);
        check_projection(*state, own, 3, n, k);
        /* Mutable parts are packed on the way. */
        own.parts[0] = tg_tensor_mutable(*state, tg_tensor_view(own.parts[0], NULL), NULL);
        check_projection(*state, own, 1, n, k);
    }
}

/* With `is_joined`, the maps are assigned to states, and else they are outputs. */
static void run_updates(tg_arena *arena, const char *tier, int threads, tg_dtype dtype,
                        bool is_joined, tg_view *results) {
    tg_error err = {0};
    uint64_t seed = 4;
    tg_trace *t = tg_trace_new(&err);
    tg_tensor *states[3];
    tg_var old[3];
    for (int i = 0; i < 3; i++) {
        const tg_view values = random_view(arena, &seed, TG_VIEW(NULL, dtype, 37, 1001));
        states[i] = tg_tensor_mutable(arena, values, &err);
        old[i] = tg_param(t, states[i]);
    }
    const tg_var g = old[2];
    const tg_var variance = tg_add(tg_square(old[0]), tg_mul(tg_square(g), tg_number(0.1)));
    const tg_var shared = tg_sub(tg_number(3), tg_div(tg_sub(g, old[1]), tg_number(7)));
    const tg_var next[] = {
        variance, tg_sub(tg_div(shared, tg_sqrt(variance)), tg_mul(tg_add(shared, shared), g))};
    for (int i = 0; i < 2; i++) {
        if (is_joined)
            tg_assign(old[i], next[i]);
        else
            tg_output(t, i ? "weight" : "variance", next[i]);
    }
    tg_graph *graph = tg_trace_finish(t, &err);
    tg_device *device =
        tg_device_new(&(tg_device_options){.threads = threads, .max_tier = tier}, &err);
    tg_plan *plan = tg_compile(graph, &(tg_compile_options){.device = device}, &err);
    tg_runner *runner = tg_runner_new(plan, NULL, &err);
    tg_run(runner, &err);
    for (int i = 0; i < 2; i++) {
        results[i] = tg_tensor_view(states[i], &err);
        if (!is_joined)
            tg_view_copy(results[i], tg_get_output_at(runner, i, &err), &err);
    }
    assert_ok(&err);
    size_t count = 0;
    assert_string_equal(tg_runner_profile(runner, &count)->kernel, is_joined ? "update" : "map");
    assert_int_equal(count, is_joined ? 1 : 2);
    tg_runner_free(runner);
    tg_plan_free(plan);
    tg_device_free(device);
    tg_graph_free(graph);
}

static void joined_updates_give_the_bits_of_their_maps(void **state) {
    for (int tier = 0; tier_at(tier); tier++) {
        const tg_dtype widest = strcmp(tier_at(tier), "portable") ? TG_F64 : TG_F32;
        for (tg_dtype dtype = TG_F32; dtype <= widest; dtype++) {
            tg_view joined[2], apart[2];
            run_updates(*state, tier_at(tier), 3, dtype, true, joined);
            run_updates(*state, tier_at(tier), 1, dtype, false, apart);
            for (int i = 0; i < 2; i++)
                assert_same_bits(joined[i], apart[i]);
        }
    }
}

/* A map may take the end of a ragged row twice, but not where it writes what it reads. */
static void a_ragged_state_is_updated_once(void **state) {
    const tg_view values = random_view(*state, &(uint64_t){1}, TG_VIEW(NULL, TG_F32, 41, 37));
    tg_error err = {0};
    tg_tensor *weight = tg_tensor_mutable(*state, values, &err);
    tg_trace *t = tg_trace_new(&err);
    const tg_var old = tg_param(t, weight);
    tg_assign(old, tg_add(old, tg_iota(t, TG_F32, TG_DIM(37))));
    tg_graph *graph = tg_trace_finish(t, &err);
    tg_runner *runner = tg_runner_from_graph(graph, NULL, &err);
    tg_run(runner, &err);
    for (int i = 0; i < 41 * 37; i++)
        ((float *)values.data)[i] += (float)(i % 37);
    assert_same_bits(tg_tensor_view(weight, &err), values);
    tg_runner_free(runner);
    tg_graph_free(graph);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(norms),
        arena_test(cross_entropy),
        arena_test(gelu),
        arena_test(take),
        arena_test(attention),
        arena_test(a_key_that_is_not_seen_spreads_nothing),
        arena_test(weights_in_training),
        arena_test(frozen_dense_weights),
        arena_test(weights_of_every_format),
        arena_test(joined_updates_give_the_bits_of_their_maps),
        arena_test(a_ragged_state_is_updated_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
