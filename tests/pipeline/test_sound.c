#include "pipeline/harness.h"

#include <math.h>

enum { SAMPLES = 57 };

static double sample_at(tg_view sound, int64_t row, int64_t at) {
    at = at < 0 ? -at : at;
    return tg_view_get(sound, row * SAMPLES + (at < SAMPLES ? at : 2L * (SAMPLES - 1) - at));
}

static void check_spectrum(tg_view sound, tg_stft_options how, tg_view real, tg_view imaginary) {
    const int64_t margin = how.uncentered ? 0 : how.size / 2, bins = how.size / 2 + 1;
    const int64_t frames = (SAMPLES + 2 * margin - how.size) / how.hop + 1 - how.drop_last;
    assert_int_equal(real.shape[1], bins);
    assert_int_equal(real.shape[2], frames);
    for (int64_t i = 0; i < 2 * bins * frames; i++) {
        double sums[2] = {0};
        for (int64_t tap = 0; tap < how.window; tap++) {
            const int64_t at = tap + (how.size - how.window) / 2;
            const double value =
                pow(sin(M_PI * (double)tap / (double)how.window), 2) *
                sample_at(sound, i / frames / bins, i % frames * how.hop + at - margin);
            const int64_t turns = i / frames % bins * at;
            sums[0] += value * cos(2 * M_PI * (double)turns / (double)how.size);
            sums[1] -= value * sin(2 * M_PI * (double)turns / (double)how.size);
        }
        assert_true(fabs(tg_view_get(real, i) - sums[0]) < 1e-5);
        assert_true(fabs(tg_view_get(imaginary, i) - sums[1]) < 1e-5);
    }
}

static void the_stft_is_a_windowed_fourier_sum(void **state) {
    static const tg_stft_options cases[] = {
        {16, 4, 16},
        {15, 4, 10},
        {16, 5, 11, .uncentered = true},
        {16, 3, 16, .drop_last = true},
        {16, 12, 16, .drop_last = true},
        {16, 4, 16, .uncentered = true, .drop_last = true},
    };
    uint64_t seed = 1;
    const tg_view sound = random_view(*state, &seed, TG_VIEW(NULL, TG_F32, 2, SAMPLES));
    for (size_t i = 0; i < COUNT(cases); i++) {
        tg_error err = {0};
        tg_trace *t = tg_trace_new(&err);
        const tg_spectrum spectrum = tg_stft(
            tg_input(t, "x", TG_F32, TG_SHAPE(tg_batch(t), tg_symbol(t, "samples"))), &cases[i]);
        tg_output(t, "real", spectrum.real);
        tg_output(t, "imaginary", spectrum.imaginary);
        tg_graph *graph = tg_trace_finish(t, &err);
        tg_plan *plan = tg_compile(graph, NULL, &err);
        tg_runner *runner = tg_runner_new(plan, NULL, &err);
        tg_set_input(runner, "x", sound, &err);
        tg_run(runner, &err);
        assert_ok(&err);
        check_spectrum(sound, cases[i], tg_get_output_at(runner, 0, &err),
                       tg_get_output_at(runner, 1, &err));
        tg_runner_free(runner);
        tg_plan_free(plan);
        tg_graph_free(graph);
    }
}

static void a_tone_lands_in_its_band_and_silence_on_the_floor(void **state) {
    tg_error err = {0};
    tg_trace *t = tg_trace_new(&err);
    const tg_var tone = tg_sin(tg_mul(tg_iota(t, TG_F32, TG_DIM(1600)), tg_number(M_PI / 8)));
    const tg_var loudest = tg_index(tg_argmax(tg_log_mel(tone, NULL), 0), 0, 5);
    /* 1 kHz is mel 15 of 45.25, which 81 steps divide. */
    assert_values(tg_tensor_view(tg_eval(*state, loudest, &err), &err), 0, 26);
    const tg_var quiet = tg_log_mel(tg_full(t, TG_F32, TG_SHAPE(160 + 41), 0),
                                    &(tg_mel_options){.stft.drop_last = true, .bands = 2});
    assert_values(tg_tensor_view(tg_eval(*state, quiet, &err), &err), 1e-6, -10, -10);
    tg_trace_free(t);
}

static tg_runner *resampler(tg_arena *arena, int rate, int new_rate) {
    char text[400];
    snprintf(text, sizeof text,
             "{'stages': [{'name': 'x', 'type': 'source', 'outputs': 'f32[samples]'},"
             "{'name': 'r', 'type': 'resample', 'inputs': 'x', 'rate': %d, 'new_rate': %d},"
             "{'name': 'y', 'type': 'sink', 'inputs': 'r'}]}",
             rate, new_rate);
    return make_runner(arena, graph_of(arena, pipeline_of(arena, text, NULL)), NULL);
}

/* Tones up to 80% of the lower rate's limit pass, and those from 104% vanish. */
static void resampling_keeps_low_tones_and_drops_high_ones(void **state) {
    static const int rates[][2] = {{44100, 16000}, {48000, 16000}, {8000, 16000}, {11025, 16000}};
    static const double shares[] = {0, 0.1, 0.8, 1.04, 2};
    enum { LENGTH = 2003, MARGIN = 80 };
    static float tone[LENGTH];
    for (size_t i = 0; i < COUNT(rates); i++) {
        const int rate = rates[i][0], new_rate = rates[i][1];
        tg_runner *runner = resampler(*state, rate, new_rate);
        for (size_t j = 0; j < COUNT(shares) && (shares[j] < 1 || new_rate < rate); j++) {
            const double pace = M_PI * shares[j] * fmin(rate, new_rate);
            for (int at = 0; at < LENGTH; at++)
                tone[at] = (float)cos(pace * at / rate);
            const tg_view result = run_on(runner, TG_VIEW(tone, TG_F32, LENGTH));
            assert_int_equal(result.shape[0], (LENGTH * new_rate + rate - 1) / rate);
            for (int at = MARGIN; at < result.shape[0] - MARGIN; at++) {
                const double expected = shares[j] < 1 ? cos(pace * at / new_rate) : 0;
                assert_true(fabs(tg_view_get(result, at) - expected) < 2e-4);
            }
        }
        assert_int_equal(run_on(runner, TG_VIEW(tone, TG_F32, 0)).shape[0], 0);
        assert_int_equal(run_on(runner, TG_VIEW(tone, TG_F32, 1)).shape[0],
                         (new_rate + rate - 1) / rate);
    }
}

static void trace_resampling(tg_allocator allocator, void *context, tg_error *err) {
    const int64_t *rates = context;
    tg_trace *t = tg_trace_new_with(&(tg_trace_options){allocator}, err);
    tg_output(t, "y", tg_resample(tg_input(t, "x", TG_F16, TG_SHAPE(2, 9)), rates[0], rates[1]));
    tg_graph_free(tg_trace_finish(t, err));
}

static void resampling_fails_cleanly(void **state) {
    (void)state;
    fail_each_allocation(trace_resampling, (int64_t[]){3, 2});
    tg_error err = {0};
    trace_resampling((tg_allocator){0}, (int64_t[]){44101, 16000}, &err);
    assert_error(&err, TG_ERROR_LIMIT, "common divisor");
    trace_resampling((tg_allocator){0}, (int64_t[]){0, 16000}, &err);
    assert_error(&err, TG_ERROR_ARGUMENT, "the rates");
}

static void bad_sound_and_options_are_named(void **state) {
    (void)state;
    static const struct {
        tg_dtype dtype;
        int64_t samples;
        tg_mel_options options;
        tg_code code;
        const char *text;
    } cases[] = {
        {TG_I16, 800, {{0}}, TG_ERROR_SHAPE, "sound must be floats"},
        {TG_F32, 200, {{0}}, TG_ERROR_SHAPE, "f32[1,200]"},
        {TG_F32, 800, {.stft.window = 401}, TG_ERROR_ARGUMENT, "the window"},
        {TG_F32, 800, {.stft.size = 1 << 20}, TG_ERROR_ARGUMENT, "8192"},
        {TG_F32, 800, {.stft.hop = -1}, TG_ERROR_ARGUMENT, "hop"},
        {TG_F32, 800, {.high = 8001}, TG_ERROR_ARGUMENT, "rate / 2"},
        {TG_F32, 800, {.bands = -1}, TG_ERROR_ARGUMENT, "bands"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        tg_error err = {0};
        tg_trace *t = tg_trace_new(&err);
        tg_log_mel(tg_input(t, "x", cases[i].dtype, TG_SHAPE(cases[i].samples)), &cases[i].options);
        assert_null(tg_trace_finish(t, &err));
        assert_error(&err, cases[i].code, cases[i].text);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(the_stft_is_a_windowed_fourier_sum),
        arena_test(a_tone_lands_in_its_band_and_silence_on_the_floor),
        arena_test(resampling_keeps_low_tones_and_drops_high_ones),
        cmocka_unit_test(resampling_fails_cleanly),
        cmocka_unit_test(bad_sound_and_options_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
