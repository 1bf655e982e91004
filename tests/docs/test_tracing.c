/* The samples that build trees and graphs. */
#include "samples.h"
#include "scaffold.h"

#include <math.h>

static void every_sample_has_a_scaffold(void **state) {
    (void)state;
    if (strcmp(UNCHECKED_SAMPLES, "") != 0)
        fail_msg("no file in tests/docs includes the samples at%s", UNCHECKED_SAMPLES);
}

/* README.md */

void classify(const float *pixels, int images, float *logits, tg_error *err);
#include "README.classify.h"

static void readme_classifies(void **state) {
    tg_error err = {0};
    const tg_tree *model = make_classifier(*state);
    const tg_view pixels = RANDOM(*state, 3, 784);
    float logits[3][10];
    tg_save(model, "model.safetensors", &err);
    classify(pixels.data, 3, logits[0], &err);
    assert_ok(&err);
    assert_same_bits(TG_VIEW(logits, TG_F32, 3, 10), classifier_logits(*state, model, pixels));
}

static void readme_trains(void **state) {
    const tg_tree *model = make_classifier(*state);
    const tg_optimizer adamw = {0};
    const tg_tree *moments = tg_optimizer_init(*state, &adamw, model, NULL);
    tg_trace *t = tg_trace_new(NULL);
    const tg_var x = tg_constant(t, RANDOM(*state, 4, 784)), labels = tg_iota(t, TG_I32, TG_DIM(4));
#include "README.tg_optimizer_step.inc"
    tg_output(t, "loss", loss);
    const tg_graph *step = finish_trace(*state, t);
    const double first = tg_view_get(run_graph(*state, step, NULL, "loss"), 0);
    assert_true(tg_view_get(run_graph(*state, step, NULL, "loss"), 0) < first);
}

/* trees.md */

static void builds_a_tree(void **state) {
    tg_arena *arena = *state;
    tg_error err = {0};
    tg_tensor *weight = tg_tensor_constant(arena, RANDOM(arena, 2, 3), &err);
    start_capture();
#include "trees.tg_tree_print.inc"
    assert_non_null(strstr(end_capture(), "fc.weight"));
    assert_ok(&err);
    assert_int_equal(tg_tree_kind(model, "training"), TG_MODE);
}

#include "trees.print_leaf.h"

static void visits(void **state) {
    tg_error err = {0};
    const tg_tree *model = make_layers(*state, TG_NAMES("fc"), 3, 2);
    start_capture();
#include "trees.print_leaf.inc"
    assert_string_equal(end_capture(), "fc.weight: 24 bytes\nfc.bias: 8 bytes\n");
    assert_ok(&err);
}

#include "trees.tg_tree_map.h"

static void maps(void **state) {
    tg_arena *arena = *state;
    tg_error err = {0};
    const tg_tree *weights = make_layers(arena, TG_NAMES("fc"), 3, 1);
    tg_trace *trace = tg_trace_new(&err);
    const tg_tree *gradients = tg_grad(tg_param_at(trace, weights, "fc.bias"), weights);
#include "trees.tg_tree_map.inc"
    assert_ok(&err);
    assert_values(value_of(arena, tg_param_at(trace, updated, "fc.bias")), 1e-6,
                  tg_view_get(values_at(weights, "fc.bias"), 0) - 0.01);
    tg_trace_free(trace);
}

static void loads_a_struct(void **state) {
    tg_arena *arena = *state;
    tg_error err = {0};
    const tg_tree *saved = make_layers(arena, TG_NAMES("layers.0", "layers.1", "layers.2"), 3, 3);
    tg_save(tg_tree_without(arena, saved, "layers.1.bias", &err), "mlp.safetensors", &err);
#include "trees.tg_struct_view.inc"
    assert_ok(&err);
    assert_null(layers[1].bias);
    assert_same_bits(tg_tensor_view(layers[2].weight, &err), values_at(saved, "layers.2.weight"));
}

/* tracing.md */

static void traces(void **state) {
    tg_error err = {0};
    const tg_tree *model = tg_tree_snapshot(*state, make_classifier(*state), &err);
#include "tracing.tg_gelu.inc"
    assert_ok(&err);
    assert_true(tg_graph_equal(keep_graph(*state, graph), trace_classifier(*state, model)));
}

static void guards(void **state) {
    tg_error err = {0};
    tg_trace *t = tg_trace_new(&err);
#include "tracing.tg_require_at_most.inc"
    tg_runner *runner = make_runner(*state, finish_trace(*state, t), NULL);
    static const int32_t text[4096] = {5, 6, 7};
    tg_set_input(runner, "ids", TG_VIEW(text, TG_I32, 1, 3), &err);
    tg_run(runner, &err);
    assert_values(tg_get_output(runner, "targets", &err), 0, 6, 7);

    static const char expected[] =
#include "tracing.requires.text"
        ;
    tg_set_input(runner, "ids", TG_VIEW(text, TG_I32, 1, 4096), &err);
    tg_run(runner, &err);
    char line[sizeof expected];
    snprintf(line, sizeof line, "%.*s", (int)strcspn(expected, "\n"), expected);
    assert_error(&err, TG_ERROR_SHAPE, line);
}

static void takes_a_size_from_values(void **state) {
    tg_trace *t = tg_trace_new(NULL);
    const tg_var scores = tg_input(t, "scores", TG_F32, TG_SHAPE(4));
#include "tracing.tg_dim_from_var.inc"
    const tg_view given = FLOATS(0.25f, 0.75f, 0, 1);
    assert_values(run_graph(*state, finish_trace(*state, t), &given, "best"), 0, 1, 0.75);
}

static void keeps_state(void **state) {
    tg_arena *arena = *state;
    tg_error err = {0};
    tg_trace *t = tg_trace_new(&err);
#include "tracing.tg_assign.inc"
    assert_ok(&err);
    tg_runner *runner = make_runner(arena, keep_graph(arena, graph), NULL);
    tg_set_state(runner, "sums", sums, &err);
    tg_set_input(runner, "x", FLOATS(1, 2, 3, 4), &err);
    tg_run(runner, &err);
    tg_run(runner, &err);
    assert_ok(&err);
    assert_values(values_at(sums, "total"), 0, 2, 4, 6, 8);

    static const char listing[] =
#include "tracing.assign.text"
        ;
    start_capture();
    tg_graph_print(graph, stdout, &err);
    assert_string_equal(end_capture(), listing);
}

#include "tracing.tg_cond.h"

static void branches(void **state) {
    tg_trace *t = tg_trace_new(NULL);
    assert_values(value_of(*state, limit(tg_constant(t, FLOATS(1, -4)))), 0, 0.5, -2);
    assert_values(value_of(*state, limit(tg_constant(t, FLOATS(1, -1)))), 0, 1, -1);
    tg_trace_free(t);
}

/* ops.md */

#include "ops.cube_op.h"

static void applies_an_op(void **state) {
    tg_trace *t = tg_trace_new(NULL);
    tg_var x = tg_constant(t, FLOATS(2, -3));
#include "ops.cube_op.inc"
    assert_values(value_of(*state, cubed), 0, 8, -27);
    tg_trace_free(t);
}

/* transforms.md */

static void differentiates(void **state) {
    const tg_tree *model = make_classifier(*state);
    tg_trace *t = tg_trace_new(NULL);
    const tg_var x = tg_constant(t, RANDOM(*state, 1, 784)), labels = tg_iota(t, TG_I32, TG_DIM(1));
#include "transforms.tg_grad_var.inc"
    const tg_var is_label = tg_equal(tg_iota(t, TG_I32, TG_DIM(10)), labels);
    const tg_view expected =
        value_of(*state, tg_sub(tg_softmax(tg_squeeze(mlp(x, model), 0), 0), is_label));
    const tg_graph *graph = finish_trace(*state, t);
    assert_close(run_graph(*state, graph, NULL, "by_bias"), expected, 1e-5);
    assert_int_equal(tg_view_count(run_graph(*state, graph, NULL, "saliency")), 784);
}

#include "transforms.tg_checkpoint.h"

static void checkpoints(void **state) {
    tg_tree *layer = make_layers(*state, TG_NAMES("fc1", "fc2"), 4, 4);
    tg_trace *t = tg_trace_new(NULL);
    tg_var x = tg_constant(t, RANDOM(*state, 2, 4));
    const tg_view expected = value_of(*state, tg_add(x, mlp(x, layer)));
#include "transforms.tg_checkpoint.inc"
    assert_close(value_of(*state, x), expected, 1e-6);
    tg_trace_free(t);
}

#include "transforms.tg_vmap.h"

static void maps_examples(void **state) {
    tg_tree *model = make_classifier(*state);
    tg_trace *t = tg_trace_new(NULL);
    const tg_var images = tg_constant(t, RANDOM(*state, 3, 784));
    const tg_var labels = tg_iota(t, TG_I32, TG_DIM(3));
#include "transforms.tg_vmap.inc"
    const tg_tree *of_all = tg_grad(tg_cross_entropy(mlp(images, model), labels, NULL), model);
    assert_close(value_of(*state, tg_mean(each, TG_AXES(0))),
                 value_of(*state, tg_param_at(t, of_all, "fc2.weight")), 1e-5);
    tg_trace_free(t);
}

#include "transforms.tg_scan.h"

static void scans(void **state) {
    tg_trace *t = tg_trace_new(NULL);
    const tg_var samples = tg_constant(t, FLOATS(1, 0, 1));
#include "transforms.tg_scan.inc"
    assert_values(value_of(*state, out[1]), 1e-6, 1, 0.9, 1.81);
    tg_trace_free(t);
}

#include "transforms.tg_plan_cache_new.h"

static void caches_plans(void **state) {
    tg_error err = {0};
    const tg_tree *model = make_classifier(*state);
#include "transforms.tg_plan_cache_new.inc"
    tg_plan_free(plan);
    tg_plan_free(tg_plan_cache_get(cache, model, &err));
    assert_ok(&err);
    assert_int_equal(tg_plan_cache_get_usage(cache).hits, 1);
    tg_plan_cache_free(cache);
}

/* convolution.md */

static void convolves(void **state) {
    tg_arena *arena = *state;
    tg_error err = {0};
    tg_tree *model = tg_record(arena, &err);
    tg_tree_set(model, "conv1",
                tg_convolution_init(arena, &(uint64_t){1}, 3, 8, TG_SHAPE(7, 7), NULL, NULL, &err),
                &err);
    tg_tree_set(model, "bn1", tg_batch_norm_init(arena, 8, NULL, &err), &err);
    assert_ok(&err);
    tg_trace *t = tg_trace_new(&err);
    tg_var x = tg_constant(t, RANDOM(arena, 2, 3, 16, 16));
#include "convolution.tg_max_pool.inc"
    const tg_view pooled = value_of(arena, x);
    assert_int_equal(tg_view_count(pooled), 2 * 8);
    assert_true(tg_view_get(pooled, 0) > 0);
    tg_trace_free(t);
}

/* surgery.md */

static void cuts_a_graph(void **state) {
    tg_error err = {0};
    const char *layer = "layers.11.mlp.down_proj";
    const tg_tree *model = make_layers(*state, TG_NAMES(layer), 4, 2);
    tg_trace *t = tg_trace_new(&err);
    const tg_var inner =
        tg_linear(tg_input(t, "x", TG_F32, TG_SHAPE(tg_batch(t), 4)), model, layer);
    tg_output(t, "inner", inner);
    tg_output(t, "y", tg_exp(inner));
    const tg_graph *graph = finish_trace(*state, t);
#include "surgery.tg_graph_subgraph.inc"
    assert_ok(&err);
    tg_graph_free(fixed);
    const tg_view x = RANDOM(*state, 1, 4);
    assert_close(run_graph(*state, keep_graph(*state, features), &x, layer),
                 run_graph(*state, graph, &x, "inner"), 1e-6);
}

#include "surgery.tg_graph_rewrite.h"

static void rewrites(void **state) {
    tg_error err = {0};
    tg_trace *t = tg_trace_new(&err);
    const tg_var x = tg_input(t, "x", TG_F32, TG_SHAPE(1));
    tg_output(t, "y", tg_mul(x, tg_sigmoid(x)));
    const tg_graph *graph = finish_trace(*state, t);
#include "surgery.tg_graph_rewrite.inc"
    assert_ok(&err);
    assert_int_equal(tg_graph_node_count(keep_graph(*state, fused)), 2);
    const tg_view one = FLOATS(1);
    assert_values(run_graph(*state, fused, &one, "y"), 1e-6, 1 / (1 + exp(-1)));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_sample_has_a_scaffold),
        arena_test(readme_classifies),
        arena_test(readme_trains),
        arena_test(builds_a_tree),
        arena_test(visits),
        arena_test(maps),
        arena_test(loads_a_struct),
        arena_test(traces),
        arena_test(guards),
        arena_test(takes_a_size_from_values),
        arena_test(keeps_state),
        arena_test(branches),
        arena_test(applies_an_op),
        arena_test(differentiates),
        arena_test(checkpoints),
        arena_test(maps_examples),
        arena_test(scans),
        arena_test(caches_plans),
        arena_test(convolves),
        arena_test(cuts_a_graph),
        arena_test(rewrites),
    };
    return cmocka_run_group_tests(tests, enter_sample_folder, NULL);
}
