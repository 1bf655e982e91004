#include "support/support.h"

static void scale(tg_trace *trace, void *context, const tg_tree *model) {
    (void)context;
    tg_error err = {0};
    const tg_var weight = tg_param_at(trace, model, "weight");
    const bool training = tg_tree_static(model, "training", &err).boolean;
    tg_output(trace, "y", tg_mul(weight, tg_number(training ? 2 : 1)));
}

static tg_tree *model_of(tg_arena *arena, float weight) {
    tg_error err = {0};
    tg_tree *model = tg_record(arena, &err);
    tg_tensor *tensor = tg_tensor_mutable(arena, TG_VIEW(&weight, TG_F32, 1), &err);
    tg_tree_set(model, "weight", tg_parameter(arena, tensor, &err), &err);
    tg_tree_set(model, "training", tg_mode(arena, false, &err), &err);
    assert_ok(&err);
    return model;
}

static void check_get(tg_plan_cache *cache, const tg_tree *model, double value, int traces,
                      int compiles) {
    tg_error err = {0};
    tg_plan *plan = tg_plan_cache_get(cache, model, &err);
    tg_runner *runner = tg_runner_new(plan, NULL, &err);
    tg_run(runner, &err);
    assert_values(tg_get_output(runner, "y", &err), 0, value);
    assert_ok(&err);
    assert_int_equal(tg_plan_cache_get_usage(cache).traces, traces);
    assert_int_equal(tg_plan_cache_get_usage(cache).compiles, compiles);
    tg_runner_free(runner);
    tg_plan_free(plan);
}

static void structure_retraces_once_and_weights_never_do(void **state) {
    tg_error err = {0};
    tg_plan_cache *cache = tg_plan_cache_new(scale, NULL, NULL, &err);
    tg_tree *model = model_of(*state, 3);
    check_get(cache, model, 3, 1, 1);
    tg_tensor_write(tg_tree_tensor(model, "weight", &err), TG_VIEW(&(float){4}, TG_F32, 1), &err);
    check_get(cache, model, 4, 1, 1);
    for (int round = 0; round < 2; round++) {
        tg_tree_set_training(model, NULL, true, &err);
        check_get(cache, model, 8, 2, 2);
        tg_tree_set_training(model, NULL, false, &err);
        check_get(cache, model, 4, 2, 2);
    }
    check_get(cache, model_of(*state, 5), 5, 2, 3);
    check_get(cache, tg_tree_snapshot(*state, model, &err), 4, 2, 4);
    tg_tree_freeze(model, "weight", &err);
    check_get(cache, model, 4, 3, 5);
    check_get(cache, model, 4, 3, 5);
    assert_int_equal(tg_plan_cache_get_usage(cache).hits, 5);
    assert_int_equal(tg_plan_cache_get_usage(cache).plans, 3);
    assert_ok(&err);
    tg_plan_cache_free(cache);
}

static void the_plan_unused_for_longest_goes(void **state) {
    tg_error err = {0};
    tg_plan_cache *cache = tg_plan_cache_new(scale, NULL, &(tg_plan_cache_options){2}, &err);
    tg_tree *models[] = {model_of(*state, 1), model_of(*state, 2), model_of(*state, 3)};
    tg_tree_freeze(models[1], NULL, &err);
    tg_tree_set_training(models[2], NULL, true, &err);
    check_get(cache, models[0], 1, 1, 1);
    check_get(cache, models[1], 2, 2, 2);
    check_get(cache, models[0], 1, 2, 2);
    check_get(cache, models[2], 6, 3, 3);
    check_get(cache, models[0], 1, 3, 3);
    check_get(cache, models[1], 2, 4, 4);
    assert_null(tg_plan_cache_get(cache, tg_record(*state, &err), &err));
    assert_error(&err, TG_ERROR_NOT_FOUND, "weight");
    assert_int_equal(tg_plan_cache_get_usage(cache).evictions, 2);
    assert_int_equal(tg_plan_cache_get_usage(cache).plans, 2);
    tg_plan_cache_free(cache);
}

static void get_three(tg_allocator allocator, void *models, tg_error *err) {
    const tg_plan_cache_options options = {.allocator = allocator};
    tg_plan_cache *cache = tg_plan_cache_new(scale, NULL, &options, err);
    for (int i = 0; i < 3; i++)
        tg_plan_free(tg_plan_cache_get(cache, ((tg_tree **)models)[i / 2], err));
    tg_plan_cache_free(cache);
}

static void each_allocation_may_fail(void **state) {
    tg_tree *models[] = {model_of(*state, 1), model_of(*state, 2)};
    assert_true(fail_each_allocation(get_three, models) > 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(structure_retraces_once_and_weights_never_do),
        arena_test(the_plan_unused_for_longest_goes),
        arena_test(each_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
