/* The samples that run, stream and train. */
#include "samples.h"
#include "scaffold.h"

/* running.md */

static void runs(void **state) {
    tg_error err = {0};
    const tg_graph *graph = trace_classifier(*state, make_classifier(*state));
    const tg_view images = RANDOM(*state, 32, 784);
    const float *pixels = images.data;
#include "running.tg_get_output.inc"
    assert_ok(&err);
    assert_same_bits(logits, run_graph(*state, graph, &images, "logits"));
    tg_runner_free(runner);
    tg_plan_free(plan);
}

static void chooses_a_device(void **state) {
    tg_error err = {0};
    const tg_graph *graph = trace_classifier(*state, make_classifier(*state));
#include "running.max_tier.inc"
    assert_ok(&err);
    assert_plan_classifies(*state, plan, graph);
    tg_plan_free(plan);
}

/* From `input` [batch], or [batch, width] if that is not 0, to twice that as `output`. */
static tg_graph *trace_doubling(tg_arena *arena, const char *input, const char *output, int width) {
    tg_trace *t = tg_trace_new(NULL);
    const tg_shape shape = width ? TG_SHAPE(tg_batch(t), width) : TG_SHAPE(tg_batch(t));
    tg_output(t, output, tg_mul(tg_input(t, input, TG_F32, shape), tg_number(2)));
    return finish_trace(arena, t);
}

static void works_in_place(void **state) {
    tg_error err = {0};
    tg_runner *runner = make_runner(*state, trace_doubling(*state, "x", "y", 0), NULL);
    float samples[] = {1, 2, 3};
    const int count = COUNT(samples);
#include "running.tg_runner_reserve.inc"
    assert_ok(&err);
    assert_values(TG_VIEW(samples, TG_F32, count), 0, 2, 4, 6);
}

static void profiles(void **state) {
    tg_error err = {0};
    tg_plan *plan = tg_compile(trace_classifier(*state, make_classifier(*state)), NULL, &err);
    const float *pixels = RANDOM(*state, 32, 784).data;
    start_capture();
#include "running.tg_runner_profile.inc"
    assert_non_null(strstr(end_capture(), " s  fc2  project"));
    assert_ok(&err);
    assert_int_equal(steps[0].calls, 1);
    tg_runner_free(runner);
    tg_plan_free(plan);
}

/* backends.md */

/* The CPU is a device like any other. */
static void stays_on_the_device(void **state) {
    tg_arena *arena = *state;
    tg_error err = {0};
    tg_device *gpu = tg_device_new(NULL, &err);
    tg_runner *encoder =
        make_runner(arena, trace_doubling(arena, "x", "hidden", 512), &(tg_compile_options){gpu});
    tg_runner *decoder =
        make_runner(arena, trace_doubling(arena, "hidden", "y", 512), &(tg_compile_options){gpu});
    const tg_view x = RANDOM(arena, 32, 512);
    tg_set_input(encoder, "x", x, &err);
#include "backends.tg_device_alloc.inc"
    assert_ok(&err);
    assert_true(tg_view_get(tg_get_output(decoder, "y", &err), 9999) == 4 * tg_view_get(x, 9999));
    tg_device_free(gpu);
}

/* streaming.md */

enum { SAMPLES = 1500 };
static float streamed_values[SAMPLES];
static int64_t streamed_count;

static void use(tg_view piece) {
    assert_true(streamed_count + tg_view_count(piece) <= SAMPLES);
    for (int64_t i = 0; i < tg_view_count(piece); i++)
        streamed_values[streamed_count++] = (float)tg_view_get(piece, i);
}

static void streams(void **state) {
    tg_arena *arena = *state;
    tg_error err = {0};
    tg_trace *t = tg_trace_new(&err);
    const tg_var x = tg_input(t, "x", TG_F32, TG_SHAPE(1, tg_symbol(t, "time")));
    const tg_var frames = tg_convolve(tg_expand_dims(x, 1), tg_constant(t, RANDOM(arena, 3, 1, 9)),
                                      &(tg_convolution_options){.stride = {4}, .padding = {4}});
    tg_output(t, "y", tg_swap_axes(frames, 1, 2));
    const tg_graph *graph = finish_trace(arena, t);
    const tg_view sound = RANDOM(arena, 1, SAMPLES);
    write_file("sound", sound.data, SAMPLES * sizeof(float));
    FILE *file = fopen("sound", "rb");
    assert_non_null(file);
#include "streaming.tg_stream_continues.inc"
    fclose(file);
    assert_ok(&err);
    assert_close(TG_VIEW(streamed_values, TG_F32, 1, streamed_count / 3, 3),
                 run_graph(arena, graph, &sound, "y"), 1e-5);
    tg_runner_free(run);
    tg_plan_free(plan);
    tg_graph_free(streamed);
}

/* training.md */

static void trains(void **state) {
    tg_arena *arena = *state;
    tg_error err = {0};
#include "training.tg_optimizer_init.inc"
    assert_ok(&err);
    const tg_view batch[] = {RANDOM(arena, 2, 784), TG_VIEW(((int32_t[]){3, 7}), TG_I32, 2)};
    const double first = tg_view_get(run_graph(arena, keep_graph(arena, step), batch, "loss"), 0);
    assert_true(tg_view_get(run_graph(arena, step, batch, "loss"), 0) < first);
}

static void drops_out(void **fixture) {
    tg_arena *arena = *fixture;
    tg_error err = {0};
    tg_tree *state = tg_record(arena, &err), *model = tg_record(arena, &err);
    tg_tree_set(model, "training", tg_mode(arena, true, &err), &err);
    tg_trace *t = tg_trace_new(&err);
    tg_var x = tg_full(t, TG_F32, TG_SHAPE(10000), 1);
#include "training.tg_dropout.inc"
    assert_ok(&err);
    assert_values(value_of(arena, tg_mean(tg_equal(x, tg_number(0)), TG_ALL_AXES)), 0.01, 0.1);
    tg_trace_free(t);
}

static void sets_up_an_optimizer(void **state) {
    tg_error err = {0};
#include "training.clip_norm.inc"
    const tg_tree *model = make_layers(*state, TG_NAMES("norm1", "head"), 2, 2);
    const tg_tree *moments = tg_optimizer_init(*state, &adamw, model, &err);
    assert_ok(&err);
    tg_trace *t = tg_trace_new(&err);
    const tg_var y = tg_linear(tg_constant(t, FLOATS(1, 2)), model, "head");
    const tg_update update =
        tg_optimizer_step(t, &adamw, moments, model, tg_grad(tg_sum(y, TG_ALL_AXES), model));
    assert_values(value_of(*state, update.learning_rate), 1e-9, 3e-3 / 100);
    tg_trace_free(t);
}

static void checkpoints(void **fixture) {
    tg_arena *arena = *fixture;
    tg_error err = {0};
    tg_tree *model = make_layers(arena, TG_NAMES("fc"), 2, 2);
    tg_tree *moments = tg_optimizer_init(arena, &(tg_optimizer){0}, model, &err);
#include "training.resume.inc"
    const tg_tree *saved = tg_load(arena, "run.safetensors", NULL, &err);
    assert_ok(&err);
    assert_true(tg_tree_same_structure(saved, state, &err));
    assert_same_bits(values_at(saved, "model.fc.weight"), values_at(model, "fc.weight"));
}

static void adapts(void **state) {
    tg_arena *arena = *state;
    tg_error err = {0};
    const tg_tree *model = make_layers(arena, TG_NAMES("a.q_proj", "a.k_proj", "a.v_proj"), 16, 16);
#include "training.tg_lora_attach.inc"
    assert_ok(&err);
    assert_int_equal(tg_tree_summary(tuned, &err).trainable, 2 * 2 * 8 * 16);
    assert_close(values_at(plain, "a.v_proj.weight"), values_at(model, "a.v_proj.weight"), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(runs),
        arena_test(chooses_a_device),
        arena_test(works_in_place),
        arena_test(profiles),

        arena_test(stays_on_the_device),
        arena_test(streams),
        arena_test(trains),
        arena_test(drops_out),
        arena_test(sets_up_an_optimizer),
        arena_test(checkpoints),
        arena_test(adapts),
    };
    return cmocka_run_group_tests(tests, enter_sample_folder, NULL);
}
