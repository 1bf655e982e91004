/* Steps move, and states are updated in place, without a change to any result. */
#include "graph/workbench.h"

enum { SIDE = 20, STATES = 4, POOL = 14 };

static const char *const names[STATES] = {"a", "b", "c", "d"};

static tg_var square_state(int index) {
    return tg_state(trace, TG_F32, TG_SHAPE(SIDE, SIDE), "state.%s", names[index]);
}

static void a_chain_of_updates_copies_nothing(void **state) {
    (void)state;
    const tg_var g = tg_softmax(tg_input(trace, "x", TG_F32, TG_SHAPE(SIDE, SIDE)), -1);
    const tg_var mean = square_state(0), weight = square_state(1);
    const tg_var next = tg_add(mean, g);
    tg_assign(mean, next);
    tg_assign(weight, tg_sub(weight, next));
    tg_output(trace, "y", tg_max(weight, TG_KEEP_AXES(0)));
    const char *steps = steps_of(runner_for(finish()));
    assert_string_equal(steps, "softmax | max | add, sub");
}

static void an_input_updates_a_state_in_place(void **state) {
    (void)state;
    const tg_var weight = square_state(0);
    tg_assign(weight, tg_sub(weight, tg_input(trace, "x", TG_F32, TG_SHAPE(SIDE, SIDE))));
    tg_output(trace, "y", tg_max(weight, TG_KEEP_AXES(0)));
    assert_string_equal(steps_of(runner_for(finish())), "max | sub");
}

static void a_reduction_follows_its_operand(void **state) {
    (void)state;
    const tg_var large = tg_exp(tg_input(trace, "x", TG_F32, TG_SHAPE(SIDE, SIDE)));
    tg_output(trace, "y", tg_softmax(large, -1));
    tg_output(trace, "z", tg_sum(large, TG_KEEP_AXES(0)));
    assert_string_equal(steps_of(runner_for(finish())), "exp | sum | softmax");
}

static void a_stencil_reads_the_old_state(void **state) {
    (void)state;
    const tg_var field = square_state(0);
    const tg_var image = tg_reshape(field, TG_SHAPE(1, 1, SIDE, SIDE));
    tg_output(trace, "y", tg_input(trace, "x", TG_F32, TG_SHAPE(1)));
    const tg_pool_options around = {.window = {3, 3}, .stride = {1, 1}, .padding = {1, 1}};
    tg_assign(field, tg_reshape(tg_neg(tg_max_pool(image, &around)), TG_SHAPE(SIDE, SIDE)));
    assert_string_equal(steps_of(runner_for(finish())), "max_pool | copy | neg");
}

static tg_var random_node(uint64_t *seed, const tg_var *pool, int count) {
    const tg_var a = pool[random_between(seed, 0, count - 1)];
    const tg_var b = pool[random_between(seed, 0, count - 1)];
    switch (random_between(seed, 0, 6)) {
    case 0:
        return tg_transpose(a, TG_ALL_AXES);
    case 1:
        return tg_add(a, tg_slice(b, 0, 1, 2, 1));
    case 2:
        return tg_sub(a, tg_mean(b, TG_KEEP_AXES(1)));
    case 3:
        return tg_concat((tg_var[]){tg_slice(a, 1, 5, SIDE, 1), tg_slice(b, 1, 0, 5, 1)}, 2, 1);
    case 4:
        return tg_flip(a, 1);
    default:
        return tg_sin(tg_sub(a, b));
    }
}

/* The input is a view of the first state, which a run overwrites. */
static tg_tree *after_two_runs(const tg_graph *graph, uint64_t seed, bool reference) {
    tg_runner *runner = runner_with(graph, (tg_compile_options){.reference = reference});
    tg_tree *tree = tg_graph_make_state(arena, graph, "state", NULL, &err);
    for (int i = 0; i < STATES; i++)
        tg_view_copy(values_at(tree, names[i]),
                     random_view(arena, &seed, TG_VIEW(NULL, TG_F32, SIDE, SIDE)), &err);
    tg_set_state(runner, "state", tree, &err);
    for (int run = 0; run < 2; run++)
        run_on(runner, values_at(tree, names[0]));
    return tree;
}

static void every_op_sees_the_old_states(void **state) {
    (void)state;
    for (uint64_t seed = 1, round = 0; round < 300; round++) {
        tg_var pool[POOL] = {[STATES] = tg_input(trace, "x", TG_F32, TG_SHAPE(SIDE, SIDE))};
        for (int i = 0; i < POOL; i++)
            if (i != STATES)
                pool[i] = i < STATES ? square_state(i) : random_node(&seed, pool, i);
        for (int i = 0; i < STATES; i++)
            tg_assign(pool[i], pool[random_between(&seed, 0, POOL - 1)]);
        tg_output(trace, "y", pool[random_between(&seed, 0, POOL - 1)]);
        const tg_graph *graph = finish();
        const tg_tree *actual = after_two_runs(graph, seed, false);
        const tg_tree *expected = after_two_runs(graph, seed, true);
        for (int i = 0; i < STATES; i++)
            assert_close(values_at(actual, names[i]), values_at(expected, names[i]), 1e-4);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workbench_test(a_chain_of_updates_copies_nothing),
        workbench_test(an_input_updates_a_state_in_place),
        workbench_test(a_reduction_follows_its_operand),
        workbench_test(a_stencil_reads_the_old_state),
        workbench_test(every_op_sees_the_old_states),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
