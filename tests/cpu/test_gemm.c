/* Matmul, projections and lookups, through compiled plans. */
#include "harness.h"

#include "support/shorthand.h"
#include "support/weights.h"

#include <math.h>
#include <string.h>

static const tg_quant four_bits = {.bits = 4, .group_size = 64};

static tg_view random_floats(tg_arena *arena, uint64_t *seed, int64_t rows, int64_t columns) {
    return random_view(arena, seed, TG_VIEW(NULL, TG_F32, rows, columns));
}

/* Bit i of `context` says that input i comes transposed. */
static void build_matmul(tg_trace *trace, const tg_var *inputs, const void *context,
                         tg_var *outputs) {
    (void)trace;
    const int transposed = context ? *(const int *)context : 0;
    outputs[0] = tg_matmul(transposed & 1 ? tg_swap_axes(inputs[0], -1, -2) : inputs[0],
                           transposed & 2 ? tg_swap_axes(inputs[1], -1, -2) : inputs[1]);
}

static tg_view random_batch(tg_arena *arena, uint64_t *seed, int64_t outer, int64_t inner,
                            int64_t rows, int64_t columns, bool transposed) {
    return random_view(arena, seed,
                       TG_VIEW(NULL, TG_F32, outer, inner, transposed ? columns : rows,
                               transposed ? rows : columns));
}

static void matmul_matches_with_any_batch_and_transposes(void **state) {
    /* m, k, n, then the two batch sizes of a and those of b. */
    static const int64_t cases[][7] = {
        {1, 1, 1, 1, 1, 1, 1},     {1, 700, 1, 2, 3, 2, 1},   {3, 5, 4, 2, 3, 1, 3},
        {4, 90, 3, 1, 1, 2, 2},    {77, 601, 1, 1, 2, 1, 2},  {45, 33, 7, 3, 2, 3, 1},
        {1, 530, 131, 2, 3, 1, 1}, {7, 64, 128, 1, 3, 2, 3},  {283, 41, 70, 1, 1, 1, 1},
        {5, 19, 33, 2, 4, 2, 1},   {13, 1029, 65, 1, 1, 1, 1}};
    uint64_t seed = 1;
    for (size_t i = 0; i < COUNT(cases); i++) {
        const int64_t *size = cases[i];
        for (int turn = 0; turn < 4; turn++) {
            const tg_view a =
                random_batch(*state, &seed, size[3], size[4], size[0], size[1], turn & 1);
            const tg_view b =
                random_batch(*state, &seed, size[5], size[6], size[1], size[2], turn & 2);
            assert_matches_reference(*state,
                                     &(kernel_case){build_matmul, &turn, {a, b}, "gemm", 5e-5});
            tg_arena_reset(*state);
        }
    }
}

static void matmul_matches_in_every_dtype(void **state) {
    static const int64_t sizes[][3] = {{1, 20000, 1},  {3, 8200, 2}, {70, 99, 1}, {1, 300, 200},
                                       {205, 260, 67}, {300, 3, 3},  {11, 0, 9},  {5, 47, 48}};
    static const struct {
        tg_dtype dtype;
        double tolerance;
    } kinds[] = {{TG_F32, 1e-4}, {TG_F64, 1e-12}, {TG_BF16, 1e-2},
                 {TG_F16, 1e-3}, {TG_I64, 0},     {TG_U8, 0}};
    uint64_t seed = 8;
    for (size_t i = 0; i < COUNT(kinds) * COUNT(sizes); i++) {
        const int64_t *size = sizes[i % COUNT(sizes)], m = size[0], k = size[1], n = size[2];
        const tg_dtype dtype = kinds[i / COUNT(sizes)].dtype;
        for (int turn = 0; turn < 4; turn++) {
            tg_view a = TG_VIEW(NULL, dtype, 2, turn & 1 ? k : m, turn & 1 ? m : k);
            tg_view b = TG_VIEW(NULL, dtype, turn & 2 ? n : k, turn & 2 ? k : n);
            if (turn == 3)
                b = TG_VIEW(NULL, dtype, 2, n, k);
            a = random_view(*state, &seed, a);
            b = random_view(*state, &seed, b);
            assert_matches_reference(
                *state,
                &(kernel_case){
                    build_matmul, &turn, {a, b}, "gemm", kinds[i / COUNT(sizes)].tolerance});
            tg_arena_reset(*state);
        }
    }
}

static void build_strided_matmul(tg_trace *trace, const tg_var *inputs, const void *context,
                                 tg_var *outputs) {
    (void)trace, (void)context;
    const tg_var row = tg_broadcast(tg_slice(inputs[1], 0, 0, 1, 1), tg_var_shape(inputs[1]));
    outputs[0] = tg_matmul(tg_flip(inputs[0], 1), tg_slice(inputs[1], 1, -1, TG_END, -2));
    outputs[1] = tg_matmul(tg_slice(inputs[0], 0, 1, TG_END, 3), tg_flip(inputs[1], 0));
    outputs[2] = tg_matmul(inputs[0], row);
}

static void matmul_takes_negative_and_zero_strides(void **state) {
    uint64_t seed = 2;
    const tg_view a = random_floats(*state, &seed, 23, 37),
                  b = random_floats(*state, &seed, 37, 131);
    assert_matches_reference(*state,
                             &(kernel_case){build_strided_matmul, NULL, {a, b}, "gemm", 1e-5});
}

/* These sizes take the tiny, the swapped, the in-place and the packing paths. */
static void a_product_does_not_depend_on_the_other_rows(void **state) {
    uint64_t seed = 3;
    for (int64_t k = 29; k < 600; k += 540) {
        const tg_view a = random_floats(*state, &seed, 50, k),
                      b = random_floats(*state, &seed, k, 70);
        for (int tier = 0; tier_at(tier); tier++) {
            kernel_case test = {build_matmul, NULL, {a, b}, "gemm"};
            const tg_view all = run_case(*state, &test, tier_at(tier), 1).views[0];
            for (int64_t m = 1; m < 50; m *= 3) {
                for (int64_t n = 1; n < 70; n *= 4) {
                    test.inputs[0] = a;
                    test.inputs[1] = narrow_view(b, 1, 3, n);
                    const tg_view rows = run_case(*state, &test, tier_at(tier), 1).views[0];
                    /* A few columns are dot products, which add in another order. */
                    if (n > 8)
                        assert_same_bits(rows, narrow_view(all, 1, 3, n));
                    test.inputs[0] = narrow_view(a, 0, 2, m);
                    assert_same_bits(run_case(*state, &test, tier_at(tier), 1).views[0],
                                     narrow_view(rows, 0, 2, m));
                }
            }
        }
    }
}

/* Finishes and compiles `trace`. The arena frees the runner. */
static tg_runner *runner_of(tg_arena *arena, tg_trace *trace, const char *tier,
                            tg_precision precision, tg_error *err) {
    tg_graph *graph = tg_trace_finish(trace, err);
    const tg_device_options options = {.max_tier = tier, .threads = 2};
    tg_device *device = tg_device_new(&options, err);
    tg_plan *plan = tg_compile(graph, &(tg_compile_options){device, precision}, err);
    tg_runner *runner = tg_runner_new(plan, NULL, err);
    tg_plan_free(plan);
    tg_device_free(device);
    tg_graph_free(graph);
    return tg_arena_defer(arena, free_runner, runner, err) ? runner : NULL;
}

static void empty_products_are_zeros_or_empty(void **state) {
    for (int64_t n = 2; n <= 64; n *= 2) {
        tg_error err = {0};
        tg_trace *trace = tg_trace_new(&err);
        const tg_var a = tg_input(trace, "a", TG_F32, TG_SHAPE(n, 0));
        const tg_var b = tg_input(trace, "b", TG_F32, TG_SHAPE(0, n));
        tg_output(trace, "zeros", tg_matmul(a, b));
        tg_output(trace, "empty", tg_matmul(b, tg_input(trace, "v", TG_F32, TG_SHAPE(n))));
        tg_runner *runner = runner_of(*state, trace, NULL, TG_PRECISION_DEFAULT, &err);
        uint64_t seed = 4;
        const tg_view dirty = random_floats(*state, &seed, n, n);
        static const float zeros[64 * 64];
        tg_set_input(runner, "a", TG_VIEW(zeros, TG_F32, n, 0), &err);
        tg_set_input(runner, "b", TG_VIEW(zeros, TG_F32, 0, n), &err);
        tg_set_input(runner, "v", TG_VIEW(zeros, TG_F32, n), &err);
        tg_set_output(runner, "zeros", dirty, &err);
        tg_run(runner, &err);
        const tg_view empty = tg_get_output(runner, "empty", &err);
        assert_ok(&err);
        assert_same_bits(dirty, TG_VIEW(zeros, TG_F32, n, n));
        assert_same_bits(empty, TG_VIEW(zeros, TG_F32, 0));
    }
}

/* Adds a layer of random weights, of `dtype` or quantized from it. */
static void add_layer(tg_arena *arena, tg_tree *model, const char *name, tg_view info,
                      const tg_quant *quant, tg_error *err) {
    uint64_t seed = (uint64_t)name[0];
    tg_arena *spare = tg_arena_new(NULL, NULL);
    const tg_view values = random_view(spare, &seed, info);
    tg_tensor *dense = tg_tensor_constant(quant ? spare : arena, values, err);
    tg_tree *layer = !quant        ? tg_record(arena, err)
                     : quant->mode ? random_quantized(arena, &seed, *quant, info)
                                   : tg_quantize_tensor(arena, dense, *quant, err);
    if (!quant)
        tg_tree_set(layer, "weight", tg_parameter(arena, dense, err), err);
    tg_tree_set(model, name, layer, err);
    tg_arena_free(spare);
}

static void build_block(tg_trace *trace, const tg_var *inputs, const void *context,
                        tg_var *outputs) {
    const tg_tree *model = context;
    const tg_var x = inputs[0];
    tg_use(trace, "model", model);
    const tg_var gate = tg_silu(tg_linear(x, model, "gate"));
    outputs[0] = tg_mul(gate, tg_linear(x, model, "up"));
    outputs[1] = tg_add(x, tg_linear(x, model, "square"));
    outputs[2] = tg_project(x, (tg_weight){.values = inputs[1]});
    outputs[3] = tg_project(x, (tg_weight){.values = tg_swap_axes(inputs[2], 0, 1)});
}

static void a_block_of_layers_matches(void **state) {
    tg_error err = {0};
    tg_tree *model = tg_record(*state, &err);
    add_layer(*state, model, "gate", TG_VIEW(NULL, TG_F16, 99, 128), &four_bits, &err);
    add_layer(*state, model, "up", TG_VIEW(NULL, TG_BF16, 99, 128), NULL, &err);
    add_layer(*state, model, "square", TG_VIEW(NULL, TG_F32, 128, 128),
              &(tg_quant){.bits = 6, .group_size = 32}, &err);
    assert_ok(&err);
    uint64_t seed = 5;
    for (int64_t tokens = 1; tokens < 100; tokens *= 7) {
        const tg_view x = random_view(*state, &seed, TG_VIEW(NULL, TG_F32, 2, tokens, 128));
        const tg_view halves = random_view(*state, &seed, TG_VIEW(NULL, TG_F16, 37, 128));
        const tg_view transposed = random_floats(*state, &seed, 128, 70);
        assert_matches_reference(
            *state,
            &(kernel_case){
                build_block, model, {x, halves, transposed}, "gemm", 1e-4, TG_PRECISION_EXACT});
    }
}

static void build_small_layer(tg_trace *trace, const tg_var *inputs, const void *model,
                              tg_var *outputs) {
    tg_use(trace, "model", model);
    const tg_var y = tg_add(inputs[1], tg_linear(inputs[0], model, "first"));
    outputs[0] = tg_relu(y);
    outputs[1] = tg_add(tg_linear(tg_abs(inputs[0]), model, "first"), inputs[1]);
}

/* Two rows take a short way, and three do not. */
static void a_small_layer_has_the_bits_of_a_larger_batch(void **state) {
    uint64_t seed = 6;
    tg_tree *model = tg_record(*state, NULL);
    add_layer(*state, model, "first", TG_VIEW(NULL, TG_F32, 21, 9), NULL, NULL);
    const tg_view x = random_floats(*state, &seed, 3, 9);
    const tg_view addends[] = {random_floats(*state, &seed, 3, 21),
                               random_floats(*state, &seed, 1, 21),
                               random_floats(*state, &seed, 3, 1)};
    memcpy(addends[0].data, (const float[]){NAN, INFINITY, -INFINITY}, 3 * sizeof(float));
    for (int tier = 0; tier_at(tier); tier++) {
        for (const tg_view *addend = addends; addend < addends + COUNT(addends); addend++) {
            const kernel_case all = {build_small_layer, model, {x, *addend}, "gemm"};
            const kernel_case two = {
                build_small_layer,
                model,
                {narrow_view(x, 0, 0, 2), narrow_view(*addend, 0, 0, addend->shape[0] > 1 ? 2 : 1)},
                "gemm"};
            const case_outputs expected = run_case(*state, &all, tier_at(tier), 1);
            const case_outputs actual = run_case(*state, &two, tier_at(tier), 1);
            for (int i = 0; i < 2; i++)
                assert_same_bits(actual.views[i], narrow_view(expected.views[i], 0, 0, 2));
        }
    }
}

static void build_lookup(tg_trace *trace, const tg_var *inputs, const void *context,
                         tg_var *outputs) {
    tg_use(trace, "model", context);
    outputs[0] = tg_embedding(inputs[0], context, "table");
    if (!tg_is_none(inputs[1]))
        outputs[1] = tg_linear(inputs[1], context, "table");
}

static void check_lookup(tg_arena *arena, tg_dtype dtype, int64_t k, const tg_quant *quant) {
    int64_t ids[90];
    for (int64_t i = 0; i < 90; i++)
        ids[i] = i - 45;
    tg_error err = {0};
    uint64_t seed = 6;
    tg_tree *model = tg_record(arena, &err);
    add_layer(arena, model, "table", TG_VIEW(NULL, dtype, 45, k), quant, &err);
    assert_ok(&err);
    kernel_case test = {build_lookup, model, {TG_VIEW(ids, TG_I64, 2, 45)}, "lookup"};
    assert_matches_reference(arena, &test);
    const tg_view plain = run_case(arena, &test, tier_at(0), 1).views[0];
    test.inputs[1] = random_floats(arena, &seed, 1, k);
    test.kernel = "lookup packed";
    assert_same_bits(run_case(arena, &test, tier_at(0), 2).views[0], plain);
}

static void lookup_gives_the_same_rows_plain_and_packed(void **state) {
    check_lookup(*state, TG_F32, 515, NULL);
    check_lookup(*state, TG_F16, 33, NULL);
    check_lookup(*state, TG_BF16, 1025, NULL);
    check_lookup(*state, TG_BF16, 576, &four_bits);
    check_lookup(*state, TG_F32, 96, &(tg_quant){0, 3, 32});
    check_lookup(*state, TG_F16, 640, &(tg_quant){0, 8, 128});
    check_lookup(*state, TG_F32, 272, &(tg_quant){TG_QUANT_NVFP4});
    for (tg_quant_mode mode = TG_QUANT_MXFP4; tg_quant_mode_name(mode); mode++)
        check_lookup(*state, TG_F32, 512, &(tg_quant){mode});
}

/* The inputs are x, indices, and perhaps a stack of weights that comes transposed. */
static void build_gathered(tg_trace *trace, const tg_var *inputs, const void *context,
                           tg_var *outputs) {
    tg_use(trace, "model", context);
    const tg_weight experts = tg_is_none(inputs[2])
                                  ? tg_weight_at(trace, context, "experts")
                                  : (tg_weight){.values = tg_swap_axes(inputs[2], 1, 2)};
    outputs[0] = tg_project_gathered(inputs[0], experts, inputs[1]);
}

/* The same, by projecting onto every expert and then choosing. */
static void build_all_experts(tg_trace *trace, const tg_var *inputs, const void *context,
                              tg_var *outputs) {
    tg_use(trace, "model", context);
    tg_weight all = tg_weight_at(trace, context, "experts");
    const tg_dim experts = tg_var_dim(all.values, 0), n = tg_var_dim(all.values, 1);
    tg_var *parts[] = {&all.values, &all.scales, &all.biases};
    for (size_t i = 0; i < COUNT(parts) && !tg_is_none(*parts[i]); i++)
        *parts[i] = tg_flatten(*parts[i], 0, 1);
    const tg_dim rows = tg_var_dim(inputs[1], 0), chosen = tg_var_dim(inputs[1], 1);
    const tg_var places =
        tg_broadcast(tg_reshape(inputs[1], TG_SHAPE(rows, chosen, 1)), TG_SHAPE(rows, chosen, n));
    outputs[0] =
        tg_gather(tg_reshape(tg_project(inputs[0], all), TG_SHAPE(rows, experts, n)), places, 1);
}

/* Half of them pick the last expert, which so gets several blocks, and none picks the first. */
static tg_view random_choices(tg_arena *arena, uint64_t *seed, int64_t rows, int64_t experts) {
    int64_t *indices = tg_arena_alloc(arena, rows * 3 * sizeof *indices, NULL);
    for (int64_t i = 0; i < rows * 3; i++)
        indices[i] = random_bits(seed) % 2 ? -1 : random_between(seed, 1, experts - 1);
    return TG_VIEW(indices, TG_I64, rows, 3);
}

static void a_gathered_product_has_the_bits_of_a_plain_one(void **state) {
    static const struct {
        tg_dtype dtype;
        int64_t n;
        tg_quant quant;
    } stacks[] = {{TG_F32, 45},
                  {TG_BF16, 64},
                  {TG_F16, 70, {0, 4}},
                  {TG_F32, 96, {TG_QUANT_MXFP4}},
                  {TG_F32, 33, {TG_QUANT_MXFP8}},
                  {TG_F32, 7, {TG_QUANT_Q6_K}}};
    uint64_t seed = 7;
    for (size_t i = 0; i < COUNT(stacks); i++) {
        tg_error err = {0};
        const tg_quant *quant =
            stacks[i].quant.mode || stacks[i].quant.bits ? &stacks[i].quant : NULL;
        tg_tree *model = tg_record(*state, &err);
        add_layer(*state, model, "experts", TG_VIEW(NULL, stacks[i].dtype, 5, stacks[i].n, 256),
                  quant, &err);
        assert_ok(&err);
        for (int64_t rows = 1; rows <= 400; rows *= 20) {
            kernel_case test = {.context = model,
                                .inputs = {random_floats(*state, &seed, rows, 256),
                                           random_choices(*state, &seed, rows, 5)},
                                .kernel = "x packed"};
            /* Every third row is coarse, and takes a second product. */
            float *x = test.inputs[0].data;
            for (int64_t row = 0; x && row < rows; row += 3)
                x[row * 256 + row % 256] = 1000;
            for (int tier = 0; tier_at(tier); tier++) {
                test.build = build_gathered;
                const tg_view gathered = run_case(*state, &test, tier_at(tier), 1 + tier).views[0];
                test.build = build_all_experts;
                assert_same_bits(gathered, run_case(*state, &test, tier_at(tier), 2).views[0]);
            }
        }
        tg_arena_reset(*state);
    }
}

static void each_choice_may_have_its_own_x_and_experts_may_be_inputs(void **state) {
    uint64_t seed = 8;
    const tg_tree *model = tg_record(*state, NULL);
    for (int64_t rows = 1; rows < 100; rows *= 7) {
        const tg_view x = random_view(*state, &seed, TG_VIEW(NULL, TG_F32, rows, 3, 41));
        const tg_view experts = random_view(*state, &seed, TG_VIEW(NULL, TG_F32, 4, 41, 70));
        const tg_view indices = random_choices(*state, &seed, rows, 4);
        assert_matches_reference(
            *state, &(kernel_case){build_gathered, model, {x, indices, experts}, "gemm", 1e-5});
    }
}

/* An embedding and the projection that is tied to it. */
static tg_trace *trace_tied(const tg_tree *model, tg_allocator allocator, tg_error *err) {
    tg_trace *trace = tg_trace_new_with(&(tg_trace_options){allocator}, err);
    tg_use(trace, "model", model);
    const tg_var ids = tg_input(trace, "ids", TG_I64, TG_SHAPE(tg_batch(trace)));
    tg_output(trace, "logits", tg_linear(tg_embedding(ids, model, "table"), model, "table"));
    return trace;
}

static bool run_id(tg_runner *runner, int64_t id, tg_error *err) {
    return tg_set_input(runner, "ids", TG_VIEW(&id, TG_I64, 1), err) && tg_run(runner, err);
}

static void lookup_refuses_an_index_out_of_range(void **state) {
    tg_error err = {0};
    tg_tree *model = tg_record(*state, &err);
    add_layer(*state, model, "table", TG_VIEW(NULL, TG_F32, 45, 64), &four_bits, &err);
    tg_runner *runner =
        runner_of(*state, trace_tied(model, (tg_allocator){0}, &err), NULL, 0, &err);
    assert_ok(&err);
    assert_false(run_id(runner, 45, &err));
    assert_error(&err, TG_ERROR_INDEX, "45");
    assert_false(run_id(runner, -46, &err));
    assert_error(&err, TG_ERROR_INDEX, "-46");
    assert_false(run_id(runner, INT64_MIN, &err));
    assert_error(&err, TG_ERROR_INDEX, "index");
    assert_true(run_id(runner, -45, &err));
}

static void a_gathered_product_refuses_an_index_out_of_range(void **state) {
    static const float x[64];
    tg_error err = {0};
    tg_tree *model = tg_record(*state, &err);
    add_layer(*state, model, "experts", TG_VIEW(NULL, TG_F32, 3, 8, 64), &four_bits, &err);
    tg_trace *trace = tg_trace_new(&err);
    const tg_var inputs[] = {tg_input(trace, "x", TG_F32, TG_SHAPE(64)),
                             tg_input(trace, "ids", TG_I64, TG_SHAPE(1)), tg_none()};
    tg_var product;
    build_gathered(trace, inputs, model, &product);
    tg_output(trace, "product", product);
    tg_runner *runner = runner_of(*state, trace, NULL, 0, &err);
    tg_set_input(runner, "x", TG_VIEW(x, TG_F32, 64), &err);
    assert_ok(&err);
    assert_false(run_id(runner, 3, &err));
    assert_error(&err, TG_ERROR_INDEX, "3");
    assert_false(run_id(runner, -4, &err));
    assert_error(&err, TG_ERROR_INDEX, "-4");
    assert_true(run_id(runner, -3, &err));
}

static void weights_are_held_once_by_any_number_of_plans(void **state) {
    for (int quantized = 0; quantized < 2; quantized++) {
        tg_error err = {0};
        tg_arena *weights = tg_arena_new(NULL, &err);
        tg_tree *model = tg_record(weights, &err);
        add_layer(weights, model, "table", TG_VIEW(NULL, TG_BF16, 1024, 512),
                  quantized ? &four_bits : NULL, &err);
        const size_t before = tg_arena_get_usage(weights).used;
        for (int tier = 0; tier_at(tier); tier++) {
            for (tg_precision precision = 0; precision <= TG_PRECISION_FAST; precision++) {
                tg_trace *trace = trace_tied(model, (tg_allocator){0}, &err);
                run_id(runner_of(*state, trace, tier_at(tier), precision, &err), 7, &err);
                assert_ok(&err);
                assert_in_range(tg_arena_get_usage(weights).used, before - 2048, before + 2048);
            }
        }
        tg_arena_free(weights);
    }
}

static void pack_and_run(tg_allocator allocator, void *context, tg_error *err) {
    (void)context;
    tg_arena *arena = tg_arena_new(&(tg_arena_options){.allocator = allocator}, err);
    tg_tree *model = tg_record(arena, err);
    add_layer(arena, model, "table", TG_VIEW(NULL, TG_F32, 40, 64), &four_bits, err);
    tg_graph *graph = tg_trace_finish(trace_tied(model, allocator, err), err);
    tg_device *device = tg_device_new(&(tg_device_options){.allocator = allocator}, err);
    tg_plan *plan = tg_compile(graph, &(tg_compile_options){.device = device}, err);
    tg_runner *runner = tg_runner_new(plan, NULL, err);
    run_id(runner, 3, err);
    tg_runner_free(runner);
    tg_plan_free(plan);
    tg_device_free(device);
    tg_graph_free(graph);
    tg_arena_free(arena);
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    assert_true(fail_each_allocation(pack_and_run, NULL) > 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(matmul_matches_with_any_batch_and_transposes),
        arena_test(matmul_matches_in_every_dtype),
        arena_test(matmul_takes_negative_and_zero_strides),
        arena_test(a_product_does_not_depend_on_the_other_rows),
        arena_test(empty_products_are_zeros_or_empty),
        arena_test(a_block_of_layers_matches),
        arena_test(a_small_layer_has_the_bits_of_a_larger_batch),
        arena_test(lookup_gives_the_same_rows_plain_and_packed),
        arena_test(lookup_refuses_an_index_out_of_range),
        arena_test(a_gathered_product_has_the_bits_of_a_plain_one),
        arena_test(each_choice_may_have_its_own_x_and_experts_may_be_inputs),
        arena_test(a_gathered_product_refuses_an_index_out_of_range),
        arena_test(weights_are_held_once_by_any_number_of_plans),
        cmocka_unit_test(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
