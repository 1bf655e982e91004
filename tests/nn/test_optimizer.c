/* tests/peers/test_training.py compares the methods with PyTorch's. */
#include "support/support.h"

#include <math.h>

static tg_tensor *put(tg_arena *arena, tg_tree *model, const char *path, tg_dtype dtype,
                      tg_kind kind) {
    tg_error err = {0};
    uint64_t seed = 0;
    tg_tensor *ones = tg_tensor_uniform(arena, &seed, TG_VIEW(NULL, dtype, 1), 1, 1, &err);
    tg_tree_set(model, path, tg_leaf_node(arena, (tg_leaf){kind, .tensor = ones}, &err), &err);
    assert_ok(&err);
    return ones;
}

static double value_at(const tg_tree *tree, const char *path) {
    return tg_view_get(tg_tensor_view(tg_tree_tensor(tree, path, NULL), NULL), 0);
}

#define assert_near(actual, expected) assert_true(fabs((actual) - (expected)) < 1e-6)

/* The loss is the sum over all paths, so each gives a gradient of 1. */
static tg_graph *trace_step(const tg_optimizer *optimizer, const tg_tree *state,
                            const tg_tree *model, tg_error *err) {
    tg_trace *t = tg_trace_new(err);
    const tg_flat flat = tg_tree_flatten(tg_trace_arena(t), model, err);
    tg_var loss = tg_scalar(t, TG_F32, 0);
    for (size_t i = 0; i < flat.count; i++)
        loss =
            tg_add(loss, tg_sum(tg_cast(tg_param(t, flat.leaves[i].tensor), TG_F32), TG_ALL_AXES));
    tg_optimizer own = *optimizer;
    if (!tg_is_none(own.schedule.factor))
        own.schedule.factor = tg_rsqrt(tg_add(tg_param_at(t, state, "step"), tg_number(1)));
    const tg_update update = tg_optimizer_step(t, &own, state, model, tg_grad(loss, model));
    tg_output(t, "rate", update.learning_rate);
    tg_output(t, "norm", update.gradient_norm);
    return tg_trace_finish(t, err);
}

typedef struct outcome {
    tg_tree *state;
    double rate, norm; /* of the last step */
} outcome;

static outcome train(tg_arena *arena, const tg_optimizer *optimizer, const tg_tree *model,
                     int steps) {
    tg_error err = {0};
    tg_tree *state = tg_optimizer_init(arena, optimizer, model, &err);
    tg_graph *graph = trace_step(optimizer, state, model, &err);
    tg_plan *plan = tg_compile(graph, NULL, &err);
    tg_runner *runner = tg_runner_new(plan, NULL, &err);
    while (steps--)
        tg_run(runner, &err);
    const outcome result = {state, tg_view_get(tg_get_output(runner, "rate", &err), 0),
                            tg_view_get(tg_get_output(runner, "norm", &err), 0)};
    tg_runner_free(runner);
    tg_plan_free(plan);
    tg_graph_free(graph);
    assert_ok(&err);
    return result;
}

static void only_trainable_tensors_have_state_and_a_tie_has_one(void **state) {
    tg_arena *arena = *state;
    tg_error err = {0};
    tg_tree *model = tg_record(arena, &err);
    tg_tensor *tied = put(arena, model, "embed", TG_F32, TG_PARAMETER);
    tg_tree_set(model, "head", tg_parameter(arena, tied, &err), &err);
    put(arena, model, "frozen", TG_F32, TG_PARAMETER);
    put(arena, model, "buffer", TG_F32, TG_BUFFER);
    tg_tree_freeze(model, "frozen", &err);
    const tg_tensor *dense = tg_tensor_mutable(arena, TG_VIEW(NULL, TG_F32, 2, 64), &err);
    tg_tree_set(model, "codes", tg_quantize_tensor(arena, dense, (tg_quant){0}, &err), &err);
    assert_ok(&err);

    const tg_parameter_group groups[] = {{"head", .learning_rate = 0.125}, {"**", 9}, {0}};
    const outcome last =
        train(arena, &(tg_optimizer){TG_SGD, .momentum = 0.5, .groups = groups}, model, 1);
    assert_int_equal(tg_tree_summary(last.state, &err).leaves, 2);
    assert_near(value_at(last.state, "momentum.embed"), 2);
    assert_near(last.norm, 2);
    assert_near(value_at(model, "embed"), 0.75);
    assert_near(value_at(model, "frozen"), 1);
    assert_near(value_at(model, "buffer"), 1);
}

/* The gradients are constant, so three updates in one run must equal three runs. */
static void updates_in_one_trace_follow_each_other(void **state) {
    const tg_optimizer optimizers[] = {{.learning_rate = 0.1, .weight_decay = 0.1},
                                       {TG_SGD, 0.01, .momentum = 0.5, .accumulate = 2}};
    for (size_t i = 0; i < COUNT(optimizers); i++) {
        tg_error err = {0};
        tg_tree *models[2];
        for (int j = 0; j < 2; j++)
            put(*state, models[j] = tg_record(*state, &err), "w", TG_BF16, TG_PARAMETER);
        const tg_tree *expected = train(*state, &optimizers[i], models[0], 3).state;
        const tg_tree *moments = tg_optimizer_init(*state, &optimizers[i], models[1], &err);
        tg_trace *t = tg_trace_new(&err);
        const tg_tree *gradients = tg_grad(tg_param_at(t, models[1], "w"), models[1]);
        for (int j = 0; j < 3; j++)
            tg_optimizer_step(t, &optimizers[i], moments, models[1], gradients);
        tg_graph *graph = tg_trace_finish(t, &err);
        tg_plan *plan = tg_compile(graph, NULL, &err);
        tg_runner *runner = tg_runner_new(plan, NULL, &err);
        tg_run(runner, &err);
        tg_runner_free(runner);
        tg_plan_free(plan);
        tg_graph_free(graph);
        const tg_flat flat = tg_tree_flatten(*state, expected, &err);
        assert_ok(&err);
        assert_near(value_at(models[1], "w"), value_at(models[0], "w"));
        for (size_t j = 0; j < flat.count; j++)
            assert_near(value_at(moments, flat.paths[j]), value_at(expected, flat.paths[j]));
    }
}

/* One update is a fortieth of the distance to the next bf16. */
static void narrow_weights_lose_no_update(void **state) {
    tg_tree *model = tg_record(*state, NULL);
    put(*state, model, "narrow", TG_BF16, TG_PARAMETER);
    put(*state, model, "wide", TG_F32, TG_PARAMETER);
    const outcome last = train(*state, &(tg_optimizer){.learning_rate = 1e-4}, model, 200);
    assert_int_equal(tg_tensor_info(tg_tree_tensor(last.state, "variance.narrow", NULL)).dtype,
                     TG_F32);
    assert_true(fabs(value_at(model, "narrow") - 0.98) < 0.002);
    assert_true(value_at(model, "narrow") + value_at(last.state, "remainder.narrow") ==
                value_at(model, "wide"));
    assert_int_equal(tg_tree_kind(last.state, "remainder.wide"), TG_NO_KIND);
}

static void a_model_may_be_one_leaf(void **state) {
    tg_tree *holder = tg_record(*state, NULL);
    const tg_tree *model = tg_parameter(*state, put(*state, holder, "x", TG_F64, TG_ARRAY), NULL);
    train(*state, &(tg_optimizer){0}, model, 3);
    assert_near(value_at(model, ""), 0.997);
}

static void schedules(void **state) {
    tg_tree *model = tg_record(*state, NULL);
    put(*state, model, "x", TG_F32, TG_PARAMETER);
    tg_optimizer sgd = {TG_SGD, 0.5, .schedule = {4, TG_DECAY_COSINE, 8, 0.2}};
    const double rates[] = {0.125, 0.25, 0.375, 0.5, 0.5, 0.44142136, 0.3, 0.15857864, 0.1, 0.1};
    for (int step = 0; step < (int)COUNT(rates); step++)
        assert_near(train(*state, &sgd, model, step + 1).rate, rates[step]);
    sgd.schedule = (tg_schedule){.factor = tg_number(1)};
    assert_near(train(*state, &sgd, model, 4).rate, 0.25);
}

static void what_is_no_gradient_is_refused(void **state) {
    tg_error err = {0};
    tg_tree *model = tg_record(*state, &err);
    const tg_tensor *weight = put(*state, model, "weight", TG_F32, TG_PARAMETER);
    put(*state, model, "bias", TG_F32, TG_PARAMETER);
    const tg_tree *moments = tg_optimizer_init(*state, NULL, model, &err);
    tg_tree *frozen = tg_tree_copy(*state, model, &err);
    tg_tree_freeze(frozen, "bias", &err);
    tg_trace *t = tg_trace_new(&err);
    tg_optimizer_step(t, NULL, moments, model, tg_grad(tg_param(t, weight), frozen));
    assert_null(tg_trace_finish(t, &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "in bias: the gradients hold none for it");
    t = tg_trace_new(&err);
    tg_optimizer_step(t, NULL, moments, model, model);
    assert_null(tg_trace_finish(t, &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "the gradients hold the weight itself");
}

static void errors(void **state) {
    tg_arena *arena = *state;
    tg_error err = {0};
    tg_tree *model = tg_record(arena, &err);
    assert_null(tg_optimizer_init(arena, NULL, model, &err));
    assert_error(&err, TG_ERROR_NOT_FOUND, "no parameter to train");
    put(arena, model, "fc.weight", TG_F32, TG_PARAMETER);
    const struct {
        tg_optimizer optimizer;
        const char *message;
    } cases[] = {
        {{.learning_rate = -1}, "learning_rate must be at least 0"},
        {{.clip_norm = NAN}, "clip_norm"},
        {{.beta2 = 1}, "beta2 must be at least 0 and below 1"},
        {{.momentum = 0.9}, "for SGD"},
        {{.method = 9}, "9 is no method"},
        {{.schedule = {.decay = TG_DECAY_COSINE}}, "needs more steps"},
        {{.schedule = {.steps = 10}}, "needs a kind of decay"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        assert_null(tg_optimizer_init(arena, &cases[i].optimizer, model, &err));
        assert_error(&err, TG_ERROR_ARGUMENT, cases[i].message);
    }
    const tg_parameter_group typo[] = {{"fc|**.bais"}, {0}};
    assert_null(tg_optimizer_init(arena, &(tg_optimizer){.groups = typo}, model, &err));
    assert_error(&err, TG_ERROR_NOT_FOUND, "\"**.bais\" selects no");
    assert_null(tg_optimizer_init(arena, NULL, tg_tree_snapshot(arena, model, &err), &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "fc.weight: a parameter in training must be a mutable");

    const tg_tree *other = tg_optimizer_init(arena, &(tg_optimizer){TG_SGD}, model, &err);
    assert_null(trace_step(&(tg_optimizer){0}, other, model, &err));
    assert_error(&err, TG_ERROR_NOT_FOUND, "momentum.fc.weight is missing");
    assert_null(trace_step(&(tg_optimizer){0}, NULL, model, &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "state is NULL");
    assert_false(tg_is_none(tg_optimizer_step(NULL, NULL, NULL, NULL, NULL).learning_rate));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        arena_test(only_trainable_tensors_have_state_and_a_tie_has_one),
        arena_test(updates_in_one_trace_follow_each_other),
        arena_test(narrow_weights_lose_no_update),
        arena_test(a_model_may_be_one_leaf),
        arena_test(schedules),
        arena_test(what_is_no_gradient_is_refused),
        arena_test(errors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
