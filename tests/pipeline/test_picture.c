#include "harness.h"

#include <math.h>

static double filter_at(tg_resize_filter filter, double x) {
    x = fabs(x);
    if (filter == TG_BILINEAR)
        return fmax(1 - x, 0);
    if (x < 1)
        return (1.5 * x - 2.5) * x * x + 1;
    return x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

/* A plain sum over the whole of one axis of [batch, height, width, channels]. */
static tg_view scale_plainly(tg_arena *arena, tg_view x, int axis, int64_t scaled,
                             tg_resize_filter filter, bool rounds) {
    const int64_t length = x.shape[axis], inner = x.strides[axis];
    int64_t shape[] = {x.shape[0], x.shape[1], x.shape[2], x.shape[3]};
    shape[axis] = scaled;
    const int64_t count = tg_view_count(x) / length * scaled;
    double *values = tg_arena_alloc(arena, (size_t)count * sizeof *values, NULL);
    const double step = (double)length / (double)scaled;
    for (int64_t i = 0; i < count; i++) {
        const double centre = ((double)(i / inner % scaled) + 0.5) * step - 0.5;
        double total = 0;
        for (int64_t j = 0; j < length; j++) {
            const double share = filter_at(filter, ((double)j - centre) / fmax(step, 1));
            values[i] +=
                share * tg_view_get(x, (i / inner / scaled * length + j) * inner + i % inner);
            total += share;
        }
        values[i] /= total;
        values[i] = rounds ? fmin(fmax(floor(values[i] + 0.5), 0), 255) : values[i];
    }
    return tg_view_of(values, TG_F64, 4, shape);
}

static tg_var any_picture(tg_dtype dtype, int64_t channels) {
    tg_trace *t = tg_trace_new(NULL);
    return tg_input(t, "x", dtype,
                    TG_SHAPE(tg_batch(t), tg_symbol(t, "height"), tg_symbol(t, "width"),
                             channels ? tg_dim_of(channels) : tg_symbol(t, "channels")));
}

static tg_runner *runner_for(tg_arena *arena, tg_var result) {
    tg_error err = {0};
    tg_output(result.trace, "y", result);
    return make_runner(arena, kept_graph(arena, tg_trace_finish(result.trace, &err), &err), NULL);
}

static void resizing_is_the_plain_sum_at_any_size(void **state) {
    uint64_t seed = 3;
    for (int turn = 0; turn < 12; turn++) {
        tg_resize_options how = {.filter = (tg_resize_filter)(turn % 2)};
        if (turn / 2 % 2)
            how.shorter = random_between(&seed, 1, 20);
        for (int axis = 0; !how.shorter && axis < 2; axis++)
            how.size[axis] = random_between(&seed, 1, 40);
        const int64_t channels = (int64_t[]){3, 1, 0}[turn / 4];
        tg_runner *runner = runner_for(*state, tg_resize(any_picture(TG_F32, channels), &how));
        for (int run = 0; run < 6; run++) {
            const int64_t height = random_between(&seed, 1, run % 2 ? 90 : 9),
                          width = random_between(&seed, 1, run % 3 ? 90 : 9);
            const int64_t least = height < width ? height : width;
            const tg_view x = random_view(
                *state, &seed,
                TG_VIEW(NULL, TG_F32, 1 + run / 4, height, width, channels ? channels : 2));
            tg_view expected =
                scale_plainly(*state, x, 2, how.shorter ? width * how.shorter / least : how.size[1],
                              how.filter, false);
            expected = scale_plainly(*state, expected, 1,
                                     how.shorter ? height * how.shorter / least : how.size[0],
                                     how.filter, false);
            assert_close(run_on(runner, x), expected, 1e-5);
        }
    }
}

static void bytes_are_rounded_and_clipped_after_each_pass(void **state) {
    uint64_t seed = 4;
    uint8_t pixels[23 * 31 * 3];
    for (size_t i = 0; i < sizeof pixels; i++)
        pixels[i] = random_bits(&seed) % 2 ? 255 : 0;
    const tg_view x = TG_VIEW(pixels, TG_U8, 1, 23, 31, 3);
    const tg_view ours =
        run_on(runner_for(*state, tg_resize(any_picture(TG_U8, 3),
                                            &(tg_resize_options){{37, 43}, 0, TG_BICUBIC})),
               x);
    const tg_view expected = scale_plainly(
        *state, scale_plainly(*state, x, 2, 43, TG_BICUBIC, true), 1, 37, TG_BICUBIC, true);
    assert_int_equal(ours.dtype, TG_U8);
    /* A sum that lies halfway may go either way. */
    double differences = 0;
    for (int64_t i = 0; i < tg_view_count(expected); i++) {
        const double difference = fabs(tg_view_get(ours, i) - tg_view_get(expected, i));
        assert_true(difference <= 1);
        differences += difference;
    }
    assert_true(differences < 0.01 * (double)tg_view_count(expected));
}

static void a_crop_within_a_resize_is_the_crop_after_it(void **state) {
    uint64_t seed = 5;
    tg_resize_options how = {.shorter = 21, TG_BICUBIC};
    const tg_crop_options crop = {{18, 7}};
    tg_runner *after = runner_for(*state, tg_crop(tg_resize(any_picture(TG_F32, 3), &how), &crop));
    how.crop = crop;
    tg_runner *within = runner_for(*state, tg_resize(any_picture(TG_F32, 3), &how));
    for (int run = 0; run < 20; run++) {
        const int64_t height = random_between(&seed, 2, 150), width = random_between(&seed, 2, 150);
        const tg_view x =
            random_view(*state, &seed, TG_VIEW(NULL, TG_F32, 1 + run % 2, height, width, 3));
        assert_close(run_on(within, x), run_on(after, x), 1e-5);
    }
}

static void odd_margins_round_as_torchvision_or_down(void **state) {
    const uint8_t row[] = {0, 1, 2, 3, 4, 5, 6, 7};
    for (int down = 0; down < 2; down++) {
        tg_runner *runner =
            runner_for(*state, tg_crop(any_picture(TG_U8, 1), &(tg_crop_options){{1, 1}, down}));
        for (int spare = 0; spare < 8; spare++)
            assert_values(run_on(runner, TG_VIEW(row, TG_U8, 1, 1, spare + 1, 1)), 0,
                          (down ? floor : nearbyint)(spare / 2.0));
    }
}

static void pictures_that_do_not_fit_fail_the_run(void **state) {
    tg_error err = {0};
    const uint8_t pixels[9] = {0};
    tg_runner *runner =
        runner_for(*state, tg_crop(any_picture(TG_U8, 1), &(tg_crop_options){{3, 4}}));
    tg_set_input_at(runner, 0, TG_VIEW(pixels, TG_U8, 1, 3, 3, 1), &err);
    assert_false(tg_run(runner, &err));
    assert_error(&err, TG_ERROR_SHAPE, "crop");
    runner =
        runner_for(*state, tg_resize(any_picture(TG_U8, 1), &(tg_resize_options){.shorter = 2}));
    tg_set_input_at(runner, 0, TG_VIEW(pixels, TG_U8, 1, 0, 3, 1), &err);
    assert_false(tg_run(runner, &err));
    assert_error(&err, TG_ERROR_SHAPE, "resize");
}

static void normalising_puts_a_batch_and_the_channels_first(void **state) {
    const uint8_t pixels[] = {0, 51, 255, 102};
    const tg_var x = tg_input(tg_trace_new(NULL), "x", TG_U8, TG_SHAPE(1, 2, 2));
    const tg_picture_options how = {(double[]){0.5, 0}, (double[]){0.5, 2}, 2};
    const tg_view y =
        run_on(runner_for(*state, tg_normalize_picture(x, &how)), TG_VIEW(pixels, TG_U8, 1, 2, 2));
    assert_close(y, TG_VIEW(((float[]){-1, 1, 0.1F, 0.2F}), TG_F32, 1, 2, 1, 2), 1e-6);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(resizing_is_the_plain_sum_at_any_size),
        arena_test(bytes_are_rounded_and_clipped_after_each_pass),
        arena_test(a_crop_within_a_resize_is_the_crop_after_it),
        arena_test(odd_margins_round_as_torchvision_or_down),
        arena_test(pictures_that_do_not_fit_fail_the_run),
        arena_test(normalising_puts_a_batch_and_the_channels_first),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
