#include "support/support.h"

#include "common/sample.h"

#include <math.h>

enum { TOKENS = 5, DRAWS = 20000 };

/* How often each token is drawn from probabilities of 0.1, 0.4, 0, 0.3 and 0.2. */
static tg_view shares(tg_arena *arena, sampling settings) {
    const float logits[TOKENS] = {logf(1), logf(4), -INFINITY, logf(3), logf(2)};
    tg_error err = {0};
    double *counts = tg_arena_alloc(arena, TOKENS * sizeof *counts, &err);
    sampler *chooser = sampler_new(arena, settings, TOKENS, &err);
    for (int i = 0; i < DRAWS; i++)
        counts[sample(chooser, logits, &err)] += 1.0 / DRAWS;
    assert_ok(&err);
    return TG_VIEW(counts, TG_F64, TOKENS);
}

static void draws_follow_the_filters(void **state) {
    assert_values(shares(*state, (sampling){1, 0, 1}), 0.01, 0.1, 0.4, 0, 0.3, 0.2);
    assert_values(shares(*state, (sampling){0.5, 0, 1}), 0.01, 1 / 30.0, 16 / 30.0, 0, 0.3,
                  4 / 30.0);
    assert_values(shares(*state, (sampling){1, 2, 1}), 0.01, 0, 4 / 7.0, 0, 3 / 7.0, 0);
    assert_values(shares(*state, (sampling){1, 0, 0.75}), 0.01, 0, 4 / 9.0, 0, 3 / 9.0, 2 / 9.0);
    /* Top-p sees the probabilities that top-k leaves: 4/9 + 3/9 reaches 0.75. */
    assert_values(shares(*state, (sampling){1, 3, 0.75}), 0.01, 0, 4 / 7.0, 0, 3 / 7.0, 0);
}

static void extreme_settings_are_greedy(void **state) {
    assert_values(shares(*state, (sampling){0, 0, 1}), 1e-9, 0, 1, 0, 0, 0);
    assert_values(shares(*state, (sampling){1e-300, 0, 1}), 1e-9, 0, 1, 0, 0, 0);
    assert_values(shares(*state, (sampling){1, 1, 1}), 1e-9, 0, 1, 0, 0, 0);
    assert_values(shares(*state, (sampling){1, 99, 0}), 1e-9, 0, 1, 0, 0, 0);
}

static void the_first_of_equal_logits_wins(void **state) {
    tg_error err = {0};
    sampler *chooser = sampler_new(*state, (sampling){0}, TOKENS, &err);
    assert_int_equal(sample(chooser, (const float[]){1, 2, 7, 7, 7}, &err), 2);
}

static void broken_logits_are_an_error(void **state) {
    tg_error err = {0};
    sampler *chooser = sampler_new(*state, (sampling){0}, TOKENS, &err);
    sample(chooser, (const float[]){1, 2, 3, NAN, 0}, &err);
    assert_error(&err, TG_ERROR_FORMAT, "not finite");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(draws_follow_the_filters),
        arena_test(extreme_settings_are_greedy),
        arena_test(the_first_of_equal_logits_wins),
        arena_test(broken_logits_are_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
