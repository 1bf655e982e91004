/* Pipelines that work: blocks, models and callbacks. */
#include "harness.h"

#include <math.h>
#include <stdio.h>

static const float pair[] = {1, 2};

static void stages_in_any_order_become_one_graph(void **state) {
    tg_error err = {0};
    const tg_resource resources[] = {{"net", .graph = small_model(*state, 1, NULL)},
                                     {"names", .labels = TG_NAMES("a", "b", "sum")},
                                     {0}};
    tg_pipeline *pipeline = kept_pipeline(
        *state, tg_pipeline_new(&(tg_pipeline_options){.resources = resources}, &err), &err);
    const tg_stage stages[] = {
        {"best", "sink", TG_NAMES("top.1", "top"), TG_OPTIONS({"labels", .text = "names"})},
        {"top", "top_k", TG_NAMES("chances"), TG_OPTIONS({"k", 2})},
        {"logits", "sink", TG_NAMES("net.0")},
        {"chances", "softmax", TG_NAMES("net")},
        {"net", "model", TG_NAMES("x"), TG_OPTIONS({"graph", .text = "net"})},
        {"x", "source", NULL, TG_OPTIONS({"outputs", .text = "f32[rows, 2]"})},
    };
    for (size_t i = 0; i < COUNT(stages); i++)
        tg_pipeline_add_stage(pipeline, &stages[i], &err);
    const tg_pipeline_report *report = tg_pipeline_check(*state, pipeline, &err);
    assert_ok(&err);
    assert_int_equal(report->problem_count, 0);
    assert_true(tg_graph_equal(report->graph, graph_of(*state, pipeline)));
    assert_string_equal(tg_graph_metadata(report->graph, "best.labels")->values[2], "sum");

    const tg_stage_outputs *net = &report->stages[4], *top = &report->stages[1];
    assert_int_equal(net->count, 1);
    assert_int_equal(net->tensors->successor_count, 2);
    assert_memory_equal(net->tensors->successors, ((tg_inlet[]){{2, 0}, {3, 0}}),
                        2 * sizeof(tg_inlet));
    assert_int_equal(top->count, 2);
    assert_int_equal(top->tensors[0].successors->slot, 1);
    char fact[32];
    tg_fact_format(&top->tensors[1].fact, fact, sizeof fact);
    assert_string_equal(fact, "i64[rows,2]");

    tg_runner *runner = make_runner(*state, report->graph, NULL);
    assert_values(run_on(runner, TG_VIEW(pair, TG_F32, 1, 2)), 0, 2, 1);
    assert_values(tg_get_output(runner, "best.1", &err), 1e-6, 0.665241, 0.244728);
    assert_values(tg_get_output(runner, "logits", &err), 0, 1, 2, 3);
}

static void sources_and_sinks_keep_their_order(void **state) {
    const tg_graph *graph = graph_of(
        *state, pipeline_of(*state,
                            "{'stages': [{'name': 'z', 'type': 'sink', 'inputs': 'b.1'},"
                            "{'name': 'a', 'type': 'source', 'outputs': 'bool[]'},"
                            "{'name': 'b', 'type': 'source', 'outputs': 'u8[n], bf16[n,0]'},"
                            "{'name': 'y', 'type': 'sink', 'inputs': 'a'}]}",
                            NULL));
    const char *const inputs[] = {"a", "b.0", "b.1"};
    for (int i = 0; i < 3; i++)
        assert_string_equal(tg_graph_input_at(graph, i)->name, inputs[i]);
    assert_string_equal(tg_graph_output_at(graph, 0)->name, "z");
    assert_int_equal(tg_graph_fact(graph, tg_graph_output_at(graph, 0)->outlet)->dtype, TG_BF16);
}

static tg_view run_block(tg_arena *arena, const char *block, const char *source, tg_view x,
                         tg_view mask) {
    char text[512];
    snprintf(text, sizeof text,
             "{'stages': [{'name': 'x', 'type': 'source', 'outputs': '%s'},"
             "{'name': 'b', 'inputs': ['x'%s], %s}, {'name': 'y', 'type': 'sink', 'inputs': 'b'}]}",
             source, mask.data ? ", 'x.1'" : "", block);
    tg_runner *runner = make_runner(arena, graph_of(arena, pipeline_of(arena, text, NULL)), NULL);
    if (mask.data)
        tg_set_input_at(runner, 1, mask, NULL);
    return run_on(runner, x);
}

static void pooling_and_l2_normalising(void **state) {
    const float values[] = {-3, -4, -1, -8, NAN, 9};
    const tg_view x = TG_VIEW(values, TG_F32, 1, 3, 2), two = TG_VIEW(values, TG_F32, 1, 2, 2);
    const int64_t seen[] = {1, 1, 0}, unseen[] = {0, 0, 0};
    const tg_view mask = TG_VIEW(seen, TG_I64, 1, 3), none = {0};
    const char *masked = "f32[batch,n,2], i64[batch,n]", *plain = "f32[batch,n,2]";
    assert_values(run_block(*state, "'type': 'pool'", masked, x, mask), 0, -2, -6);
    assert_values(run_block(*state, "'type': 'pool', 'mode': 'max', 'axis': -2", masked, x, mask),
                  0, -1, -4);
    assert_values(run_block(*state, "'type': 'pool'", masked, x, TG_VIEW(unseen, TG_I64, 1, 3)), 0,
                  0, 0);
    assert_values(run_block(*state, "'type': 'pool', 'mode': 'first'", plain, x, none), 0, -3, -4);
    assert_values(run_block(*state, "'type': 'pool', 'mode': 'first'", masked, x,
                            TG_VIEW(((const int64_t[]){0, 1, 1}), TG_I64, 1, 3)),
                  0, -1, -8);
    assert_values(run_block(*state, "'type': 'pool', 'axis': 2", plain, two, none), 0, -3.5, -4.5);
    assert_values(
        run_block(*state, "'type': 'l2_normalize'", "f32[2]", TG_VIEW(values, TG_F32, 2), none),
        1e-7, -0.6, -0.8);
    assert_values(
        run_block(*state, "'type': 'l2_normalize'", "i64[3]", TG_VIEW(unseen, TG_I64, 3), none), 0,
        0, 0, 0);
    assert_values(run_block(*state, "'type': 'softmax', 'axis': 0", plain, two, none), 0, 1, 1, 1,
                  1);
}

static tg_var sound_of(tg_trace *t) {
    return tg_input(t, "x", TG_F32, TG_SHAPE(tg_symbol(t, "n")));
}

static void check_block(tg_arena *arena, const char *block, const char *source, tg_view x,
                        tg_var expected) {
    tg_error err = {0};
    tg_output(expected.trace, "y", expected);
    const tg_graph *graph = kept_graph(arena, tg_trace_finish(expected.trace, &err), &err);
    assert_same_bits(run_block(arena, block, source, x, (tg_view){0}),
                     run_on(make_runner(arena, graph, NULL), x));
}

static void options_reach_their_functions(void **state) {
    uint64_t seed = 2;
    const tg_view sound = random_view(*state, &seed, TG_VIEW(NULL, TG_F32, 99));
    check_block(*state, "'type': 'stft', 'size': 16, 'hop': 3, 'window': 9, 'uncentered': true",
                "f32[n]", sound,
                tg_stft(sound_of(tg_trace_new(NULL)), &(tg_stft_options){16, 3, 9, true}).real);
    check_block(
        *state,
        "'type': 'log_mel', 'size': 32, 'hop': 8, 'drop_last': true, 'bands': 5, 'rate': 8000,"
        "'low': 90, 'high': 3000, 'floor': 2, 'htk': true, 'natural_log': true",
        "f32[n]", sound,
        tg_log_mel(
            sound_of(tg_trace_new(NULL)),
            &(tg_mel_options){{32, 8, .drop_last = true}, 5, 8000, 90, 3000, 2, true, true}));
    const tg_view picture = random_view(*state, &seed, TG_VIEW(NULL, TG_U8, 9, 12, 2));
    tg_var x[3];
    for (int i = 0; i < 3; i++)
        x[i] = tg_input(tg_trace_new(NULL), "x", TG_U8, TG_SHAPE(9, 12, 2));
    check_block(
        *state,
        "'type': 'resize', 'shorter': 6, 'filter': 'bicubic', 'crop': [3, 5], 'round_down': true",
        "u8[9,12,2]", picture,
        tg_resize(x[0], &(tg_resize_options){.shorter = 6, TG_BICUBIC, {{3, 5}, true}}));
    check_block(*state, "'type': 'crop', 'size': 2", "u8[9,12,2]", picture,
                tg_crop(x[1], &(tg_crop_options){{2, 2}}));
    check_block(*state,
                "'type': 'normalize', 'mean': [1, 2], 'deviation': [3, 4], 'scale': 5, "
                "'channels_last': true",
                "u8[9,12,2]", picture,
                tg_normalize_picture(
                    x[2], &(tg_picture_options){(double[]){1, 2}, (double[]){3, 4}, 2, 5, true}));
}

static const char two_models[] =
    "{'stages': [{'name': 'x', 'type': 'source', 'outputs': 'f32[1,2], f32[2,2]'},"
    "{'name': 'one', 'type': 'model', 'inputs': 'x.0', 'graph': 'first'},"
    "{'name': 'two', 'type': 'model', 'inputs': 'x.1', 'graph': 'second'},"
    "{'name': 'y', 'type': 'sink', 'inputs': ['one', 'two']}]}";

static tg_runner *runner_of_two(tg_arena *arena, const tg_graph *graph) {
    static const float rows[] = {1, 2, 3, 4};
    tg_runner *runner = make_runner(arena, graph, NULL);
    tg_set_input_at(runner, 1, TG_VIEW(rows, TG_F32, 2, 2), NULL);
    return runner;
}

static void weights_keep_paths_under_their_stage(void **state) {
    tg_error err = {0};
    tg_tree *tripling = NULL;
    small_model(*state, 3, &tripling);
    const tg_graph *tagged =
        kept_graph(*state,
                   tg_graph_with_metadata(small_model(*state, 2, NULL),
                                          &(tg_metadata){"licence", TG_NAMES("MIT"), 1}, 1, &err),
                   &err);
    const tg_graph *graph =
        graph_of(*state, pipeline_of(*state, two_models,
                                     TG_RESOURCES({"first", .graph = small_model(*state, 1, NULL)},
                                                  {"second", .graph = tagged})));
    assert_non_null(tg_graph_metadata(graph, "two.licence"));
    const tg_tensor *weight =
        tg_tree_tensor(tg_graph_tree(*state, graph, NULL, &err), "two.model.fc.weight", &err);
    assert_values(tg_tensor_view(weight, &err), 0, 2, 0, 0, 2, 2, 2);
    graph = kept_graph(*state, tg_graph_rebind(graph, "one.model", tripling, &err), &err);
    tg_runner *runner = runner_of_two(*state, graph);
    assert_values(run_on(runner, TG_VIEW(pair, TG_F32, 1, 2)), 0, 3, 6, 9);
    assert_values(tg_get_output(runner, "y.1", &err), 0, 2, 4, 6, 6, 8, 14);
}

static void the_whole_graph_is_quantized_by_path(void **state) {
    tg_error err = {0};
    uint64_t seed = 6;
    tg_tree *tree = tg_record(*state, &err);
    const tg_view weight = random_view(*state, &seed, TG_VIEW(NULL, TG_F32, 8, 64));
    tg_tree_set(tree, "fc.weight",
                tg_parameter(*state, tg_tensor_constant(*state, weight, &err), &err), &err);
    tg_trace *t = tg_trace_new(&err);
    tg_use(t, "model", tree);
    tg_output(t, "y", tg_linear(tg_input(t, "x", TG_F32, TG_SHAPE(64)), tree, "fc"));
    const tg_graph *dense = graph_of(
        *state,
        pipeline_of(
            *state,
            "{'resources': {'names': ['a']}, 'stages': ["
            "{'name': 'x', 'type': 'source', 'outputs': 'f32[64]'},"
            "{'name': 'net', 'type': 'model', 'inputs': 'x', 'graph': 'net'},"
            "{'name': 'y', 'type': 'sink', 'inputs': 'net', 'labels': 'names'}]}",
            TG_RESOURCES({"net", .graph = kept_graph(*state, tg_trace_finish(t, &err), &err)})));
    const tg_graph *small = kept_graph(
        *state, tg_graph_quantize(dense, "net.model.fc", (tg_quant){.bits = 8}, NULL, &err), &err);
    assert_non_null(
        tg_tree_tensor(tg_graph_tree(*state, small, "net", &err), "model.fc.scales", &err));
    assert_non_null(tg_graph_metadata(small, "y.labels"));
    const tg_view x = random_view(*state, &seed, TG_VIEW(NULL, TG_F32, 64));
    assert_close(run_on(make_runner(*state, small, NULL), x),
                 run_on(make_runner(*state, dense, NULL), x), 0.05);
}

/* Gives `x` plus its default input times the count of earlier runs, once for each of its slots. */
static tg_graph *counting_model(tg_arena *arena) {
    tg_error err = {0};
    tg_trace *t = tg_trace_new(&err);
    const tg_var x = tg_input(t, "x", TG_F32, TG_SHAPE(tg_batch(t), 2));
    const tg_var step = tg_input(t, "step", TG_F32, TG_SCALAR);
    const tg_var runs = tg_state(t, TG_F32, TG_SHAPE(tg_symbol(t, "slots")), "memory.runs");
    tg_assign(runs, tg_add(runs, step));
    const tg_dim kept = tg_dim_from_var(tg_cast(tg_max(x, TG_ALL_AXES), TG_I64));
    const tg_var flat = tg_narrow(tg_flatten(x, 0, 1), 0, TG_DIM(0), kept);
    tg_output(t, "y", tg_add(flat, tg_sum(runs, TG_ALL_AXES)));
    const tg_graph *graph = kept_graph(arena, tg_trace_finish(t, &err), &err);
    const tg_tensor *one = tg_tensor_constant(arena, tg_view_of(pair, TG_F32, 0, NULL), &err);
    return kept_graph(arena, tg_graph_with_default(graph, "step", one, &err), &err);
}

static void models_share_no_symbol_and_no_state(void **state) {
    tg_error err = {0};
    const tg_graph *model = counting_model(*state);
    const tg_graph *graph = graph_of(
        *state, pipeline_of(*state, two_models,
                            TG_RESOURCES({"first", .graph = model}, {"second", .graph = model})));
    const tg_symbol_size *sizes = TG_SIZES({"one.slots", 10}, {"two.slots", 100});
    tg_runner *runner = runner_of_two(*state, graph);
    tg_set_state(runner, "one", tg_graph_make_state(*state, graph, "one", sizes, &err), &err);
    tg_set_state(runner, "two.memory",
                 tg_graph_make_state(*state, graph, "two.memory", sizes, &err), &err);
    assert_ok(&err);
    assert_values(run_on(runner, TG_VIEW(pair, TG_F32, 1, 2)), 0, 1, 2);
    assert_values(run_on(runner, TG_VIEW(pair, TG_F32, 1, 2)), 0, 11, 12);
    assert_values(tg_get_output(runner, "y.1", &err), 0, 101, 102, 103, 104);
}

typedef struct host {
    float next;
    char log[64];
    bool refuses;
} host;

static bool produce(void *context, const tg_view *inputs, int input_count, const tg_view *outputs,
                    int output_count, tg_error *err) {
    (void)inputs;
    host *self = context;
    assert_int_equal(input_count, 0);
    assert_int_equal(output_count, 1);
    const float values[] = {self->next, self->next + 1};
    self->next += 2;
    return !self->refuses && tg_view_copy(outputs[0], TG_VIEW(values, TG_F32, 1, 2), err);
}

static bool split_ends(void *context, const tg_view *inputs, int input_count,
                       const tg_view *outputs, int output_count, tg_error *err) {
    (void)context, (void)input_count, (void)output_count;
    *(int32_t *)outputs[0].data = (int32_t)tg_view_get(inputs[0], 0);
    *(double *)outputs[1].data = tg_view_get(inputs[0], 2);
    return *(double *)outputs[1].data < 9 || tg_fail(err, TG_ERROR_LIMIT, "too loud");
}

static bool consume(void *context, const tg_view *inputs, int input_count, const tg_view *outputs,
                    int output_count, tg_error *err) {
    (void)outputs, (void)err;
    host *self = context;
    const size_t length = strlen(self->log);
    snprintf(self->log + length, sizeof self->log - length, "%g ", tg_view_get(inputs[0], 0));
    return input_count == 1 && !output_count;
}

static tg_graph *hosted_graph(tg_arena *arena, host *self) {
    return graph_of(
        arena,
        pipeline_of(
            arena,
            "{'stages': [{'name': 'last', 'type': 'sink', 'inputs': 'ends.1', 'callback': 'log'},"
            "{'name': 'first', 'type': 'sink', 'inputs': 'x', 'callback': 'log'},"
            "{'name': 'ends', 'type': 'callback', 'inputs': 'net', 'outputs': 'i32[], f64[1]', "
            "'callback': 'split'},"
            "{'name': 'net', 'type': 'model', 'inputs': 'x', 'graph': 'net'},"
            "{'name': 'x', 'type': 'source', 'outputs': 'f32[1,2]', 'callback': 'sensor'}]}",
            TG_RESOURCES({"log", .callback = consume, self}, {"split", .callback = split_ends},
                         {"sensor", .callback = produce, self},
                         {"net", .graph = small_model(arena, 1, NULL)})));
}

static void callbacks_run_each_time_and_sinks_in_order(void **state) {
    tg_error err = {0};
    host self = {0};
    tg_runner *runner = make_runner(*state, hosted_graph(*state, &self), NULL);
    assert_true(tg_run(runner, &err) && tg_run(runner, &err));
    assert_string_equal(self.log, "1 0 5 2 ");
    assert_false(tg_run(runner, &err));
    assert_error(&err, TG_ERROR_LIMIT, "too loud");
    self.refuses = true;
    assert_false(tg_run(runner, &err));
    assert_error(&err, TG_ERROR_CANCELLED, "\"sensor\" returned false");
    assert_string_equal(self.log, "1 0 5 2 ");
}

static void a_graph_with_a_callback_is_not_saved(void **state) {
    tg_error err = {0};
    host self = {0};
    assert_false(tg_graph_save(hosted_graph(*state, &self), scratch_path("hosted"), &err));
    assert_error(&err, TG_ERROR_UNSUPPORTED, "callback in x");
    assert_false(tg_is_graph_file(scratch_path("hosted")));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(stages_in_any_order_become_one_graph),
        arena_test(sources_and_sinks_keep_their_order),
        arena_test(pooling_and_l2_normalising),
        arena_test(options_reach_their_functions),
        arena_test(weights_keep_paths_under_their_stage),
        arena_test(the_whole_graph_is_quantized_by_path),
        arena_test(models_share_no_symbol_and_no_state),
        arena_test(callbacks_run_each_time_and_sinks_in_order),
        arena_test(a_graph_with_a_callback_is_not_saved),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
