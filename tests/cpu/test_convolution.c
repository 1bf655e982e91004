/* The kernels of convolution and pooling, against their decompositions. */
#include "harness.h"

#include "tensor/view.h"

#include <math.h>

typedef struct layer {
    int64_t x[4], weight[4]; /* a length has a last size of 0 */
    tg_convolution_options options;
    const char *kernel;
} layer;

static const layer layers[] = {
    {{2, 3, 17, 15}, {40, 3, 7, 7}, {{2, 2}, {3, 3}}, "patches"},
    {{2, 3, 4, 2}, {40, 3, 3, 9}, {.padding = {4, 11}}, "patches"},
    {{2, 70, 5, 6}, {97, 70, 1, 1}, .kernel = "patches"},
    {{1, 600, 3, 3}, {5, 600, 1, 1}, {{2, 2}}, "patches"},
    {{3, 6, 9, 8}, {9, 2, 2, 3}, {{1, 2}, {4, 0}, {3, 2}, 3}, "patches"},
    {{1, 18, 3, 3}, {6, 9, 1, 1}, {.groups = 2}, "patches"},
    {{2, 20, 7, 9}, {20, 4, 3, 3}, {{2, 2}, {1, 1}, .groups = 5}, "depthwise"},
    {{2, 7, 6, 5}, {21, 1, 2, 3}, {.padding = {0, 3}, .groups = 7}, "depthwise"},
    {{2, 19, 5, 6},
     {19, 3, 4, 6},
     {{2, 3}, {1, 4}, .transposed = true, .output_padding = {1, 2}},
     "patches"},
    {{2, 6, 9}, {6, 1, 200}, {{50}, .transposed = true}, "patches"},
    {{2, 5, 7, 6}, {3, 5, 4, 2}, {.same_size = true}, "patches"},
    {{2, 4, 150}, {8, 1, 5}, {{3}, {2}, {2}, 4}, "patches"},
    {{2, 33, 400}, {7, 33, 5}, {.padding = {2}}, "patches"},
    {{2, 64, 700}, {6, 32, 3}, {{2}, {9}, {5}, 2}, "patches"},
    {{1, 32, 300}, {32, 5, 7}, {{3}, {2}, .transposed = true}, "patches"},
    {{1, 32, 3, 200}, {4, 32, 1, 2}, {{2, 1}, {1, 0}}, "patches"},
    {{2, 19, 10, 37}, {70, 19, 3, 3}, {.padding = {1, 1}}, "winograd 4x4"},
    {{2, 67, 1, 37}, {70, 67, 1, 3}, {.padding = {0, 1}}, "winograd line"},
    {{1, 64, 3, 41}, {64, 64, 1, 4}, {{2, 1}, {1, 2}, {1, 3}}, "winograd line"},
    {{2, 128, 1, 47}, {130, 64, 1, 5}, {.padding = {0, 7}, {1, 4}, .groups = 2}, "winograd line"},
    {{3, 32, 9, 7}, {34, 16, 3, 3}, {.padding = {0, 1}, .groups = 2}, "winograd 2x2"},
    {{1, 16, 9, 9}, {16, 17, 3, 3}, {.transposed = true}, "winograd 4x4"},
    {{2, 51, 9, 12}, {51, 1, 3, 3}, {.padding = {1, 1}, .groups = 51}, "depthwise"},
    {{1, 19, 8, 17}, {19, 1, 7, 7}, {.padding = {3, 9}, .groups = 19}, "depthwise"},
    {{2, 20, 8, 9}, {20, 1, 3, 3}, {{2, 2}, {4, 4}, {2, 1}, 20}, "depthwise"},
    {{1, 9, 3, 8}, {9, 1, 3, 3}, {{1, 2}, .groups = 9}, "depthwise"},
    {{1, 9, 4, 3}, {9, 1, 6, 6}, {{2, 2}, {1, 3}, .groups = 9, .transposed = true}, "depthwise"},
    {{2, 5, 6, 9}, {5, 1, 2, 3}, {{2, 3}, {5, 7}, {2, 1}, 5}, "depthwise"},
    {{2, 6, 4, 5}, {6, 4, 3, 4}, {{2, 3}, {1, 2}, .groups = 2, .transposed = true}, "depthwise"},
    {{2, 6, 4, 5}, {6, 9, 3, 4}, {{2, 3}, {1, 2}, .groups = 2, .transposed = true}, "patches"},
    {{1, 3, 4, 3}, {3, 2, 5, 1}, {{4, 2}, {3}, {6}, .transposed = true, .output_padding = {3, 1}}},
    {{2, 20, 7}, {20, 1, 4}, {{2}, {1}, .groups = 20, .transposed = true}, "depthwise"},
    {{2, 3, 9, 37}, {3, 1, 3, 3}, {.padding = {1, 1}, .groups = 3}, "planes"},
    {{1, 2, 300, 70}, {2, 1, 5, 4}, {{2, 2}, {7, 0}, .groups = 2}, "planes"},
    {{1, 2, 7, 90}, {2, 1, 2, 5}, {{1, 2}, {0, 2}, .groups = 2}, "planes"},
    {{2, 1, 3500}, {1, 1, 31}, {.padding = {1200}}, "planes"},
    {{2, 2, 2101}, {2, 1, 3}, {{2}, .groups = 2}, "planes"},
};

static tg_view random_floats(tg_arena *arena, const int64_t *shape, uint64_t seed) {
    return random_view(arena, &seed, tg_view_of(NULL, TG_F32, shape[3] ? 4 : 3, shape));
}

typedef struct variant {
    const layer *layer;
    tg_view constant; /* the weight, unless it is an input */
} variant;

static void convolve(tg_trace *trace, const tg_var *inputs, const void *context, tg_var *outputs) {
    const variant *own = context;
    const tg_var x = inputs[0];
    const tg_var weight = own->constant.dtype ? tg_constant(trace, own->constant) : inputs[1];
    const tg_var y = outputs[0] = tg_convolve(x, weight, &own->layer->options);
    if (own->constant.dtype)
        return;
    const tg_var loss = tg_mul(tg_sum(tg_square(y), TG_ALL_AXES), tg_number(1.0 / 128));
    outputs[1] = tg_grad_var(loss, x);
    outputs[2] = tg_grad_var(loss, weight);
}

static void results_and_gradients_match_the_reference(void **state) {
    for (const layer *own = layers; own < layers + COUNT(layers); own++) {
        const tg_view x = random_floats(*state, own->x, 1);
        const tg_view weight = random_floats(*state, own->weight, 2);
        assert_matches_reference(
            *state, &(kernel_case){convolve, &(variant){own}, {x, weight}, own->kernel, 1e-4});
        assert_matches_reference(
            *state, &(kernel_case){convolve, &(variant){own, weight}, {x}, own->kernel, 1e-4});
    }
}

static layer random_layer(uint64_t *seed) {
    static const int64_t sides[][3] = {{1, 3, 35}, {1, 65, 2}, {2, 3, 1}, {18, 1, 1}, {1, 17, 16}};
    const int64_t *side = sides[random_bits(seed) % COUNT(sides)]; /* groups, inputs, outputs */
    const bool transposed = random_bits(seed) % 2, suits_winograd = side[1] == 17;
    layer own = {{random_between(seed, 1, 3), side[0] * side[1]},
                 {side[0] * side[2 - transposed], side[1 + transposed]},
                 {.groups = side[0], .transposed = transposed}};
    for (int i = 0; i < 2; i++) {
        own.x[2 + i] = random_between(seed, 7, 13);
        own.weight[2 + i] = suits_winograd ? 3 : random_between(seed, 1, 4);
        own.options.stride[i] = suits_winograd ? 1 : random_between(seed, 1, 3);
        own.options.dilation[i] = suits_winograd ? 1 : random_between(seed, 1, 2);
        own.options.padding[i] = random_between(seed, 0, 3);
    }
    return own;
}

static void random_layers_match_the_reference(void **state) {
    uint64_t seed = 1;
    for (int i = 0; i < 30; i++) {
        const layer own = random_layer(&seed);
        const tg_view x = random_floats(*state, own.x, seed);
        const tg_view weight = random_floats(*state, own.weight, seed + 1);
        assert_matches_reference(
            *state, &(kernel_case){convolve, &(variant){&own}, {x, weight}, "window", 1e-4});
    }
}

static void an_image_has_the_same_bits_in_any_batch(void **state) {
    for (const layer *own = layers; own < layers + COUNT(layers); own++) {
        const variant fixed = {own, random_floats(*state, own->weight, 2)};
        kernel_case test = {convolve, &fixed, {random_floats(*state, own->x, 1)}};
        const tg_view all = run_case(*state, &test, tier_at(0), 2).views[0];
        test.inputs[0] = narrow_view(test.inputs[0], 0, own->x[0] - 1, 1);
        assert_same_bits(run_case(*state, &test, tier_at(0), 2).views[0],
                         narrow_view(all, 0, own->x[0] - 1, 1));
    }
}

static void exact_precision_keeps_an_infinity_within_its_windows(void **state) {
    const layer wide = {{1, 16, 12, 12}, {16, 16, 3, 3}};
    const variant fixed = {&wide, random_floats(*state, wide.weight, 2)};
    const tg_view x = random_floats(*state, wide.x, 1);
    ((float *)x.data)[40] = INFINITY;
    assert_matches_reference(
        *state, &(kernel_case){convolve, &fixed, {x}, "patches", 1e-5, TG_PRECISION_EXACT});
}

static void a_nan_stays_within_its_windows(void **state) {
    uint64_t seed = 4;
    for (const layer *own = layers; own < layers + COUNT(layers); own++) {
        const variant fixed = {own, random_floats(*state, own->weight, 2)};
        const bool is_winograd = own->kernel && strstr(own->kernel, "winograd");
        for (int turn = 0; turn < (is_winograd ? 8 : 1); turn++) {
            const tg_view x = random_floats(*state, own->x, 1);
            ((float *)x.data)[turn == 1 ? 0 : random_between(&seed, 0, tgi_view_count(&x) - 1)] =
                NAN;
            assert_matches_reference(*state,
                                     &(kernel_case){convolve, &fixed, {x}, own->kernel, 1e-4});
        }
    }
}

/* The first five are done in one pass, and the others only look so. */
static tg_var apply_epilogue(int kind, tg_var y, tg_var bias, tg_var other) {
    const tg_var sum = tg_add(bias, y), zero = tg_number(0), one = tg_number(1);
    const tg_var gate = tg_clip(tg_add(tg_mul(sum, tg_number(0.2)), tg_number(0.5)), zero, one);
    const tg_var results[] = {tg_clip(sum, tg_number(-0.5), one),
                              tg_relu(tg_add(other, sum)),
                              tg_add(y, other),
                              gate,
                              tg_mul(gate, sum),
                              tg_mul(gate, y),
                              tg_add(tg_relu(sum), other),
                              tg_add(tg_add(y, other), bias),
                              tg_maximum(tg_minimum(y, zero), one),
                              tg_maximum(sum, tg_number(NAN)),
                              tg_mul(y, bias),
                              tg_mul(sum, tg_relu(other))};
    return results[kind];
}

typedef struct finishing {
    const layer *layer;
    int kind;
} finishing;

static void finish(tg_trace *trace, const tg_var *inputs, const void *context, tg_var *outputs) {
    (void)trace;
    const finishing *own = context;
    const tg_var y = tg_convolve(inputs[0], inputs[1], &own->layer->options);
    const tg_var bias = tg_var_rank(y) == 4 ? tg_expand_dims(inputs[2], 1) : inputs[2];
    outputs[0] =
        apply_epilogue(own->kind, y, bias,
                       tg_convolve(tg_neg(inputs[0]), tg_abs(inputs[1]), &own->layer->options));
}

static void epilogues_match_the_reference(void **state) {
    static const layer own[] = {
        {{2, 3, 5, 6}, {70, 3, 1, 1}},
        {{2, 19, 4, 11}, {19, 1, 3, 3}, {.padding = {1, 1}, .groups = 19}},
        {{2, 5, 9}, {5, 5, 4}, {{2}, .transposed = true}},
        {{2, 3, 5, 40}, {3, 1, 3, 3}, {{1, 2}, {1, 1}, .groups = 3}},
    };
    for (int i = 0; i < 12 * (int)COUNT(own); i++) {
        const finishing test = {&own[i / 12], i % 12};
        uint64_t seed = 3;
        const tg_view x = random_floats(*state, test.layer->x, 1);
        ((float *)x.data)[7] = NAN;
        assert_matches_reference(
            *state, &(kernel_case){finish,
                                   &test,
                                   {x, random_floats(*state, test.layer->weight, 2),
                                    random_view(*state, &seed,
                                                TG_VIEW(NULL, TG_F32, test.layer->weight[0], 1))},
                                   NULL,
                                   1e-5});
    }
}

static void pool(tg_trace *trace, const tg_var *inputs, const void *options, tg_var *outputs) {
    (void)trace;
    /* Rounding makes ties. */
    const tg_var x = tg_round(tg_mul(inputs[0], tg_number(3)));
    outputs[0] = tg_neg(tg_max_pool(x, options));
    outputs[1] = tg_average_pool(x, options);
    for (int i = 0; i < 2; i++)
        outputs[2 + i] = tg_grad_var(tg_sum(tg_square(outputs[i]), TG_ALL_AXES), x);
}

static void pooling_matches_the_reference(void **state) {
    static const tg_pool_options options[] = {
        {{2, 2}},
        {{3, 3}, {2, 2}, {1, 1}, .round_up = true},
        {{4, 3}, {1, 1}, {2, 1}, .exclude_padding = true},
    };
    for (size_t i = 0; i < COUNT(options); i++) {
        const tg_view x = random_floats(*state, (const int64_t[]){2, i ? 37 : 1, 8, 13}, i);
        ((float *)x.data)[30] = NAN;
        assert_matches_reference(*state, &(kernel_case){pool, &options[i], {x}, "window", 1e-5});
        const tg_view wide = random_floats(*state, (const int64_t[]){2, 3, 9, 45}, i);
        ((float *)wide.data)[50] = NAN;
        assert_matches_reference(*state, &(kernel_case){pool, &options[i], {wide}, "planes", 1e-5});
    }
}

static tg_var convolve_alike(tg_var x, tg_var weight) {
    return tg_convolve(x, weight, &(tg_convolution_options){.same_size = true});
}

/* Between its convolutions is each kind of node that follows their layout. */
static void network(tg_trace *trace, const tg_var *inputs, const void *context, tg_var *outputs) {
    (void)trace, (void)context;
    const tg_var x = inputs[0], weight = inputs[1], by_channel = inputs[2], by_row = inputs[3];
    tg_var y = tg_relu(tg_add(x, tg_mul(by_channel, convolve_alike(x, weight))));
    y = tg_sub(tg_sub(by_row, convolve_alike(y, weight)), convolve_alike(tg_neg(y), weight));
    y = tg_sub(y, tg_mean(y, TG_KEEP_AXES(0, 2, 3)));
    y = tg_concat((tg_var[]){tg_slice(y, 1, 2, TG_END, 1), tg_slice(x, 1, 0, 2, 1)}, 2, 1);
    y = tg_take(y, tg_floor_div(tg_iota(x.trace, TG_I64, tg_dim_of(9)), tg_number(2)), 2);
    outputs[0] = tg_max(tg_flatten(tg_flip(y, 3), 2, 3), TG_AXES(1));
    outputs[1] = tg_greater(convolve_alike(y, weight), tg_number(100));
    outputs[2] = tg_grad_var(tg_mean(tg_square(y), TG_ALL_AXES), weight);
}

static void nodes_between_convolutions_follow_their_layout(void **state) {
    uint64_t seed = 1;
    assert_matches_reference(
        *state, &(kernel_case){network,
                               NULL,
                               {random_view(*state, &seed, TG_VIEW(NULL, TG_F32, 2, 5, 6, 7)),
                                random_view(*state, &seed, TG_VIEW(NULL, TG_F32, 5, 5, 3, 3)),
                                random_view(*state, &seed, TG_VIEW(NULL, TG_F32, 5, 1, 1)),
                                random_view(*state, &seed, TG_VIEW(NULL, TG_F32, 6, 1))},
                               "patches",
                               1e-4});
}

static void tokens_stay_in_the_layout_that_their_convolution_gave(void **state) {
    (void)state;
    tg_error err = {0};
    tg_trace *trace = tg_trace_new(&err);
    const tg_var inputs[] = {tg_input(trace, "x", TG_F32, TG_SHAPE(1, 3, 4, 5)),
                             tg_input(trace, "weight", TG_F32, TG_SHAPE(8, 3, 1, 1)),
                             tg_input(trace, "positions", TG_F32, TG_SHAPE(20, 8))};
    const tg_var flat = tg_flatten(tg_convolve(inputs[0], inputs[1], NULL), 2, 3);
    tg_output(trace, "y", tg_add(tg_swap_axes(flat, 1, 2), inputs[2]));
    tg_graph *graph = tg_trace_finish(trace, &err);
    tg_runner *runner = tg_runner_from_graph(graph, NULL, &err);
    assert_ok(&err);
    size_t steps = 0;
    const tg_profile_entry *entries = tg_runner_profile(runner, &steps);
    assert_non_null(strstr(entries[steps - 1].ops, "add")); /* and no copy follows it */
    tg_runner_free(runner);
    tg_graph_free(graph);
}

static void convolve_turn(tg_trace *trace, void *weight, const tg_var *in, tg_var *out) {
    (void)trace;
    out[0] = convolve_alike(tg_tanh(convolve_alike(tg_add(in[0], in[1]), *(const tg_var *)weight)),
                            *(const tg_var *)weight);
}

static void recur(tg_trace *trace, const tg_var *inputs, const void *context, tg_var *outputs) {
    (void)trace, (void)context;
    const tg_var start[] = {tg_relu(convolve_alike(inputs[0], inputs[1])), inputs[2]};
    tg_scan(convolve_turn, (void *)&inputs[1], start, 2, outputs, 1, &(tg_scan_options){1});
}

static void joined_steps_keep_a_loop_whole(void **state) {
    uint64_t seed = 1;
    assert_matches_reference(
        *state, &(kernel_case){recur,
                               NULL,
                               {random_view(*state, &seed, TG_VIEW(NULL, TG_F32, 1, 2, 4, 4)),
                                random_view(*state, &seed, TG_VIEW(NULL, TG_F32, 2, 2, 3, 3)),
                                random_view(*state, &seed, TG_VIEW(NULL, TG_F32, 3))},
                               "patches",
                               1e-4});
}

static tg_graph *trace_unit(tg_allocator allocator, const tg_tensor *weight, tg_error *err) {
    tg_trace *trace = tg_trace_new_with(&(tg_trace_options){allocator}, err);
    const tg_shape shape =
        TG_SHAPE(tg_batch(trace), 16, tg_symbol(trace, "height"), tg_symbol(trace, "width"));
    const tg_var x = tg_input(trace, "x", TG_F32, shape);
    const tg_var filters = tg_param(trace, weight);
    const tg_var y = tg_relu(tg_convolve(x, filters, NULL));
    tg_output(trace, "y", tg_convolve(y, filters, &(tg_convolution_options){{2, 2}}));
    return tg_trace_finish(trace, err);
}

static void one_plan_serves_every_size(void **state) {
    static const int64_t sizes[][4] = {
        {1, 16, 5, 5}, {3, 16, 30, 21}, {2, 16, 6, 40}, {0, 16, 9, 9}};
    tg_error err = {0};
    const tg_view weight = random_floats(*state, (const int64_t[]){16, 16, 3, 3}, 1);
    tg_graph *graph = trace_unit((tg_allocator){0}, tg_tensor_constant(*state, weight, &err), &err);
    tg_runner *runners[2];
    for (int i = 0; i < 2; i++) {
        tg_plan *plan = tg_compile(graph, &(tg_compile_options){.reference = i}, &err);
        runners[i] = tg_runner_new(plan, NULL, &err);
        tg_plan_free(plan);
    }
    for (size_t at = 0; at < COUNT(sizes); at++) {
        tg_view results[2];
        for (int i = 0; i < 2; i++) {
            tg_set_input(runners[i], "x", random_floats(*state, sizes[at], at), &err);
            tg_run(runners[i], &err);
            results[i] = tg_get_output(runners[i], "y", &err);
        }
        assert_ok(&err);
        assert_close(results[0], results[1], 1e-4);
    }
#ifndef tg_compile /* as for a GPU, whose steps differ */
    size_t steps = 0;
    tg_runner_profile(runners[0], &steps);
    assert_int_equal(steps, 4); /* the layout changes at both ends, and ReLU has no step */
#endif
    tg_runner_free(runners[0]);
    tg_runner_free(runners[1]);
    tg_graph_free(graph);
}

static void a_transformer_after_a_convolution_keeps_its_layout(void **state) {
    tg_error err = {0};
    uint64_t seed = 1;
    const tg_tree *stem = tg_convolution_init(*state, &seed, 8, 32, TG_SHAPE(3), NULL, NULL, &err);
    const tg_tree *linear = tg_linear_init(*state, &seed, 32, 32, NULL, &err);
    tg_trace *trace = tg_trace_new(&err);
    tg_var x = tg_input(trace, "x", TG_F32, TG_SHAPE(2, 8, 34));
    x = tg_swap_axes(tg_convolution(x, stem, NULL, NULL), 1, 2);
    for (int block = 0; block < 3; block++)
        x = tg_add(x, tg_linear(tg_normalize_layer(x, tg_none(), tg_none(), 1e-5), linear, NULL));
    tg_output(trace, "y", x);
    tg_graph *graph = tg_trace_finish(trace, &err);
    const tg_view input = random_view(*state, &seed, TG_VIEW(NULL, TG_F32, 2, 8, 34));
    tg_runner *runners[2];
    for (int i = 0; i < 2; i++) {
        runners[i] = tg_runner_from_graph(graph, &(tg_compile_options){.reference = i}, &err);
        tg_set_input(runners[i], "x", input, &err);
        tg_run(runners[i], &err);
    }
    assert_ok(&err);
    assert_close(tg_get_output(runners[0], "y", &err), tg_get_output(runners[1], "y", &err), 1e-4);
    size_t steps = 0;
    tg_runner_profile(runners[0], &steps);
    assert_true(steps <= 2 + 3 * 2); /* a block is a norm and a projection */
    tg_runner_free(runners[0]);
    tg_runner_free(runners[1]);
    tg_graph_free(graph);
}

static void compile_unit(tg_allocator allocator, void *values, tg_error *err) {
    tg_arena *arena = tg_arena_new(&(tg_arena_options){.allocator = allocator}, err);
    const tg_tensor *weight = tg_tensor_constant(arena, *(const tg_view *)values, err);
    tg_graph *graph = trace_unit(allocator, weight, err);
    tg_plan *plan = tg_compile(graph, NULL, err);
    /* The filters now stand in for the weight. */
    const tg_view again = tg_tensor_view(weight, err);
    if (!err->code)
        assert_same_bits(again, *(const tg_view *)values);
    tg_plan_free(plan);
    tg_graph_free(graph);
    tg_arena_free(arena);
}

static void each_allocation_may_fail(void **state) {
    tg_view weight = random_floats(*state, (const int64_t[]){16, 16, 3, 3}, 1);
    assert_true(fail_each_allocation(compile_unit, &weight) > 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(results_and_gradients_match_the_reference),
        arena_test(random_layers_match_the_reference),
        arena_test(an_image_has_the_same_bits_in_any_batch),
        arena_test(exact_precision_keeps_an_infinity_within_its_windows),
        arena_test(a_nan_stays_within_its_windows),
        arena_test(epilogues_match_the_reference),
        arena_test(pooling_matches_the_reference),
        arena_test(nodes_between_convolutions_follow_their_layout),
        arena_test(tokens_stay_in_the_layout_that_their_convolution_gave),
        arena_test(joined_steps_keep_a_loop_whole),
        arena_test(one_plan_serves_every_size),
        arena_test(a_transformer_after_a_convolution_keeps_its_layout),
        arena_test(each_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
