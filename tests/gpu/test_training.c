/* Training on a GPU. The thorough cases of single nodes are borrowed from tests/cpu. */
#include "gpu/harness.h"
#include "gpu/training_graph.h"
#include "support/shorthand.h"
#include "support/weights.h"

#include <float.h>
#include <math.h>
#include <string.h>

static tg_view floats(tg_arena *arena, tg_view info) {
    static uint64_t seed = 1;
    return random_view(arena, &seed, info);
}

static tg_view indices(tg_arena *arena, uint64_t seed, tg_view info, int64_t low, int64_t high) {
    const tg_view view = random_view(arena, &seed, info);
    for (int64_t i = 0; i < tg_view_count(view); i++)
        ((int64_t *)view.data)[i] = random_between(&seed, low, high);
    return view;
}

typedef struct lesson {
    int layers;
    int64_t width, heads, batch, tokens;
    tg_precision precision;
    double tolerance;
} lesson;

/* The model after four steps. With `stumbles`, a step fails before each. */
static tg_tree *train(tg_arena *arena, lesson size, tg_device *device, bool stumbles) {
    tg_error err = {0};
    const training_step step = make_training_step(arena, size.layers, size.width, size.heads);
    const tg_compile_options options = {.device = device, .precision = size.precision};
    tg_plan *plan = tg_compile(step.graph, &options, &err);
    tg_runner *runner = tg_runner_new(plan, NULL, &err);
    tg_plan_free(plan);
    tg_arena_defer(arena, free_runner, runner, &err);
    const tg_view info = TG_VIEW(NULL, TG_I64, size.batch, size.tokens);
    for (uint64_t turn = 0; turn < 4; turn++) {
        const tg_view labels = indices(arena, 9 + turn, info, 0, TRAINED_CLASSES - 1);
        tg_set_input(runner, "ids", indices(arena, turn, info, 0, TRAINED_CLASSES - 1), &err);
        tg_set_input(runner, "labels", labels, &err);
        for (int i = 0; stumbles && turn != 1 && i < 2; i++) {
            assert_ok(&err);
            ((int64_t *)labels.data)[1] = TRAINED_CLASSES;
            assert_false(tg_run(runner, &err));
            assert_error(&err, TG_ERROR_INDEX, "index 50 is out of range");
        }
        ((int64_t *)labels.data)[1] = TG_IGNORED_LABEL;
        tg_run(runner, &err);
    }
    assert_ok(&err);
    assert_true(!device || !count_host_steps(runner));
    return step.model;
}

static void check_training(tg_arena *arena, lesson size) {
    static const char *const paths[] = {"table.weight",       "blocks.0.norm.weight",
                                        "blocks.0.norm.bias", "blocks.0.qkv.weight",
                                        "blocks.0.up.bias",   "blocks.0.down.weight"};
    const tg_tree *first = train(arena, size, gpu, false), *again = train(arena, size, gpu, true);
    size.precision = TG_PRECISION_EXACT;
    const tg_tree *expected = train(arena, size, NULL, false);
    for (size_t i = 0; i < COUNT(paths); i++) {
        const tg_view actual = tg_tensor_view(tg_tree_tensor(first, paths[i], NULL), NULL);
        assert_close(actual, tg_tensor_view(tg_tree_tensor(expected, paths[i], NULL), NULL),
                     size.tolerance);
        assert_same_bits(tg_tensor_view(tg_tree_tensor(again, paths[i], NULL), NULL), actual);
    }
}

static void steps_match_the_cpu_and_repeat_bit_for_bit(void **state) {
    check_training(*state, (lesson){1, 32, 2, 2, 19, TG_PRECISION_DEFAULT, 1e-5});
}

static void larger_steps_do_so_at_each_precision(void **state) {
    only_if_thorough();
    check_training(*state, (lesson){4, 128, 4, 16, 128, TG_PRECISION_DEFAULT, 1e-5});
    check_training(*state, (lesson){2, 128, 2, 3, 150, TG_PRECISION_FAST, 2e-3});
    check_training(*state, (lesson){1, 90, 3, 3, 41, TG_PRECISION_DEFAULT, 1e-5});
    check_training(*state, (lesson){1, 512, 4, 2, 70, TG_PRECISION_DEFAULT, 2e-5});
    check_training(*state, (lesson){1, 64, 2, 2, 70, TG_PRECISION_EXACT, 1e-5});
}

enum { USES_POSITIONS = 1, USES_MASK = 2, USES_BIAS = 4 };

static void build_attention(tg_trace *trace, const tg_var *in, const void *context,
                            tg_var *outputs) {
    const int uses = *(const int *)context;
    (void)trace;
    const tg_attention_options options = {.positions = uses & USES_POSITIONS ? in[4] : tg_none(),
                                          .mask = uses & USES_MASK ? in[5] : tg_none(),
                                          .bias = uses & USES_BIAS ? tg_swap_axes(in[6], 2, 3)
                                                                   : tg_none()};
    outputs[3] = tg_attention(in[0], in[1], in[2], &options);
    for (int i = 0; i < 3; i++)
        outputs[i] = tg_grad_var(tg_sum(tg_mul(outputs[3], in[3]), TG_ALL_AXES), in[i]);
}

static kernel_case attention_case(tg_arena *arena, size_t index, const int *uses) {
    /* Heads, key heads, tokens, keys and size. */
    static const int64_t sizes[][5] = {
        {4, 2, 150, 170, 32}, {2, 2, 70, 33, 64}, {3, 1, 9, 100, 128}, {1, 1, 65, 65, 48}};
    const int64_t *size = sizes[index];
    const tg_view queries = TG_VIEW(NULL, TG_F32, 2, size[0], size[2], size[4]);
    const tg_view keys = TG_VIEW(NULL, TG_F32, 2, size[1], size[3], size[4]);
    return (kernel_case){
        build_attention,
        uses,
        {floats(arena, queries), floats(arena, keys), floats(arena, keys), floats(arena, queries),
         indices(arena, index, TG_VIEW(NULL, TG_I64, 2, size[2]), -2, size[3] - 2),
         floats(arena, TG_VIEW(NULL, TG_BOOL, 2, 1, index % 2 ? 1 : size[2], size[3])),
         floats(arena, TG_VIEW(NULL, TG_F32, 1, size[0], size[3], size[2]))},
        NULL,
        1e-5};
}

/* The last key of the first head must be hidden, and an early value may be seen. */
static void check_hidden_key(tg_arena *arena, const kernel_case *test) {
    const int64_t *shape = test->inputs[1].shape;
    ((float *)test->inputs[1].data)[shape[2] * shape[3] - 1] = INFINITY;
    ((float *)test->inputs[2].data)[shape[2] * shape[3] - 2] = NAN;
    assert_gpu_matches(arena, test);
    ((float *)test->inputs[2].data)[7 * shape[3]] = -INFINITY;
    assert_close(run_on_gpu(arena, test).views[3], run_reference(arena, test).views[3], 1e-5);
}

static void attention_and_its_gradients_hide_what_is_not_seen(void **state) {
    only_if_thorough();
    for (size_t i = 0; i < 4; i++) {
        int uses = 0;
        const kernel_case test = attention_case(*state, i, &uses);
        assert_gpu_matches(*state, &test);
        uses = USES_POSITIONS;
        check_hidden_key(*state, &test);
    }
}

static void they_take_masks_and_biases(void **state) {
    static const int uses[] = {USES_MASK | USES_BIAS, USES_MASK, USES_POSITIONS | USES_BIAS,
                               USES_POSITIONS | USES_MASK | USES_BIAS};
    only_if_thorough();
    for (size_t i = 0; i < COUNT(uses); i++) {
        const kernel_case test = attention_case(*state, i, &uses[i]);
        const int64_t *shape = test.inputs[5].shape;
        bool *mask = test.inputs[5].data;
        for (int64_t row = 0; row < shape[2]; row++)
            mask[(row + 1) * shape[3] - 1] = false;
        /* The last row sees nothing, and the first query only what a bias has all but hidden. */
        memset(mask + (2 * shape[2] - 1) * shape[3], 0, (size_t)shape[3]);
        for (int64_t key = 0; key < shape[3]; key++)
            ((float *)test.inputs[6].data)[key * test.inputs[6].shape[3]] = -FLT_MAX;
        check_hidden_key(*state, &test);
    }
}

static void build_products(tg_trace *trace, const tg_var *in, const void *context,
                           tg_var *outputs) {
    (void)trace, (void)context;
    outputs[0] = tg_project(in[0], (tg_weight){in[1]});
    outputs[1] = tg_matmul(in[2], in[1]);
    outputs[2] = tg_matmul(tg_swap_axes(in[2], 0, 1), in[0]);
    outputs[3] = tg_sum(in[2], TG_AXES(0));
}

static tg_view positive_matrix(tg_arena *arena, int64_t rows, int64_t columns) {
    const tg_view view = floats(arena, TG_VIEW(NULL, TG_F32, rows, columns));
    for (int64_t i = 0; i < rows * columns; i++)
        ((float *)view.data)[i] += 1.5F;
    return view;
}

/* Factors of one sign show a sum that is cut off, and not rounded. */
static void products_keep_the_precision_of_f32_and_its_infinities(void **state) {
    static const int64_t sizes[][3] = {{70, 33, 45}, {3000, 300, 64}, {40, 8, 5000}, {1, 130, 4}};
    only_if_thorough();
    for (size_t i = 0; i < COUNT(sizes); i++) {
        const int64_t m = sizes[i][0], n = sizes[i][1], k = sizes[i][2];
        const tg_view x = positive_matrix(*state, m, k);
        assert_true(tg_view_copy(narrow_view(narrow_view(x, 0, 0, 1), 1, 1, 1),
                                 TG_VIEW(&(float){INFINITY}, TG_F32, 1, 1), NULL));
        const kernel_case test = {build_products,
                                  NULL,
                                  {x, positive_matrix(*state, n, k), positive_matrix(*state, m, n)},
                                  NULL,
                                  3e-6};
        assert_gpu_matches(*state, &test);
    }
}

static void build_scatters(tg_trace *trace, const tg_var *in, const void *context,
                           tg_var *outputs) {
    (void)trace, (void)context;
    outputs[0] = tg_scatter_add(in[0], in[1], in[2], 1);
    outputs[1] = tg_scatter(in[0], in[1], in[2], 1);
    outputs[2] = tg_scatter_add(in[0], tg_slice(in[1], 2, 0, 1, 1), in[2], 1);
}

static void scatters_take_updates_in_order_however_many(void **state) {
    static const int64_t counts[] = {5, 33, 4500};
    for (size_t i = 0; i < COUNT(counts); i++) {
        const tg_view places = TG_VIEW(NULL, TG_I64, 1 + (i < 2), counts[i], 2);
        const tg_view x = floats(*state, TG_VIEW(NULL, TG_F32, places.shape[0], 90, 2));
        assert_gpu_matches(
            *state, &(kernel_case){build_scatters,
                                   NULL,
                                   {x, indices(*state, i, places, -90, 89),
                                    floats(*state, tg_view_of(NULL, TG_F32, 3, places.shape))},
                                   "scatter",
                                   1e-5});
    }
}

static void build_frozen(tg_trace *trace, const tg_var *in, const void *model, tg_var *outputs) {
    tg_use(trace, "model", model);
    const tg_var y = tg_linear(in[0], model, "layer");
    outputs[0] = tg_grad_var(tg_sum(tg_mul(y, in[1]), TG_ALL_AXES), in[0]);
}

static void check_frozen(tg_arena *arena, tg_quant quant, int64_t rows, int64_t n, int64_t k) {
    uint64_t seed = 3;
    tg_tree *model = tg_record(arena, NULL);
    assert_true(tg_tree_set(
        model, "layer", random_quantized(arena, &seed, quant, TG_VIEW(NULL, TG_F16, n, k)), NULL));
    kernel_case test = {
        build_frozen,
        model,
        {floats(arena, TG_VIEW(NULL, TG_F32, rows, k)),
         scaled_view(arena, &seed, TG_VIEW(NULL, TG_F32, rows, n), 1 / sqrt((double)n))},
        "transposed",
        1e-5,
        TG_PRECISION_EXACT};
    const tg_view expected = run_reference(arena, &test).views[0];
    assert_close(run_on_gpu(arena, &test).views[0], expected, 1e-5);
    test.precision = TG_PRECISION_DEFAULT;
    assert_close(run_on_gpu(arena, &test).views[0], expected, 1e-2);
}

static void gradients_pass_through_quantized_weights(void **state) {
    check_frozen(*state, (tg_quant){TG_QUANT_AFFINE, 4, 64}, 3, 45, 320);
    for (int mode = 1; is_thorough && mode <= TG_QUANT_Q6_K; mode++)
        check_frozen(*state, (tg_quant){(tg_quant_mode)mode}, mode % 2 ? 3 : 70, 45, 512);
    if (is_thorough)
        check_frozen(*state, (tg_quant){TG_QUANT_AFFINE, 4, 64}, 2, 2100, 2112);
}

static void build_unit(tg_trace *trace, const tg_var *in, const void *context, tg_var *outputs) {
    (void)trace, (void)context;
    const tg_var y = tg_convolve(in[0], in[1], &(tg_convolution_options){{2, 1}, {1, 1}});
    outputs[0] = tg_max_pool(y, &(tg_pool_options){{2, 2}});
    for (int i = 0; i < 2; i++)
        outputs[1 + i] = tg_grad_var(tg_sum(tg_mul(outputs[0], in[2]), TG_ALL_AXES), in[i]);
}

static void a_convolution_and_its_pooling_train(void **state) {
    assert_gpu_matches(*state, &(kernel_case){build_unit,
                                              NULL,
                                              {floats(*state, TG_VIEW(NULL, TG_F32, 4, 3, 12, 12)),
                                               floats(*state, TG_VIEW(NULL, TG_F32, 7, 3, 3, 3)),
                                               floats(*state, TG_VIEW(NULL, TG_F32, 4, 7, 3, 6))},
                                              "convolution",
                                              1e-5});
}

static void take_turn(tg_trace *trace, void *key, const tg_var *in, tg_var *out) {
    (void)trace;
    out[0] = out[1] =
        tg_add(tg_mul(in[0], tg_random_uniform(*(tg_var *)key, TG_F32, TG_SHAPE(5))), in[1]);
}

static void a_scan_follows_its_inputs_and_their_length(void **state) {
    tg_error err = {0};
    tg_trace *trace = tg_trace_new(&err);
    tg_var key = tg_input(trace, "key", TG_U32, TG_SHAPE(2)), results[2];
    const tg_var x = tg_input(trace, "x", TG_F32, TG_SHAPE(tg_symbol(trace, "length"), 5));
    tg_scan(take_turn, &key, (tg_var[]){tg_index(x, 0, 0), x}, 2, results, 2,
            &(tg_scan_options){1});
    tg_output(trace, "y", results[1]);
    const tg_graph *graph = graph_of(*state, trace, &err);
    tg_runner *runners[] = {runner_on(*state, graph, gpu, &err),
                            runner_on(*state, graph, NULL, &err)};
    for (uint32_t turn = 0; turn < 6; turn++) {
        const tg_view values = floats(*state, TG_VIEW(NULL, TG_F32, turn < 3 ? 7 : 4, 5));
        const uint32_t words[] = {turn, 1};
        for (int i = 0; i < 2; i++) {
            tg_set_input(runners[i], "key", TG_VIEW(words, TG_U32, 2), &err);
            tg_set_input(runners[i], "x", values, &err);
            tg_run(runners[i], &err);
        }
        assert_ok(&err);
        assert_same_bits(tg_get_output(runners[0], "y", NULL),
                         tg_get_output(runners[1], "y", NULL));
    }
    assert_int_equal(count_host_steps(runners[0]), 0);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        arena_test(steps_match_the_cpu_and_repeat_bit_for_bit),
        arena_test(larger_steps_do_so_at_each_precision),
        arena_test(attention_and_its_gradients_hide_what_is_not_seen),
        arena_test(they_take_masks_and_biases),
        arena_test(products_keep_the_precision_of_f32_and_its_infinities),
        arena_test(scatters_take_updates_in_order_however_many),
        arena_test(gradients_pass_through_quantized_weights),
        arena_test(a_convolution_and_its_pooling_train),
        arena_test(a_scan_follows_its_inputs_and_their_length),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return run_gpu_tests(tests);
}
