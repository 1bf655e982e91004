/* Random graphs. `test_compile_random FIRST COUNT` tries other seeds, and prints a lone one. */
#include "compile/random_graph.h"
#include "compile/schedule.h"
#include "compile/verify.h"
#include "graph/workbench.h"
#include "support/reload.h"

#include <stdlib.h>

static uint64_t first_seed = 1, seed_count = 150, current_seed;

static tg_graph *graph_of_seed(tg_allocator allocator) {
    tg_arena_reset(arena);
    tg_graph *graph = keep_graph(random_graph(arena, current_seed, allocator, &err));
    assert_ok(&err);
    if (seed_count == 1)
        tg_graph_print(graph, stdout, &err);
    return graph;
}

/* A kernel may write its results in any order, so only an update in place may read one. */
static void verify_steps(const tg_graph *graph, const tgi_target *target) {
    tgi_schedule schedule = {0};
    assert_true(tgi_schedule_build(&schedule, graph, target, &err));
    for (size_t at = 0; at < schedule.first_commit; at++) {
        const tgi_step *step = &schedule.steps.items[at];
        for (int i = 0; i < step->result_count; i++)
            for (int j = step->kernel->in_place; j < step->operand_count; j++)
                assert_int_not_equal(step->results[i]->buffer, step->operands[j]->buffer);
    }
    tgi_schedule_clear(&schedule);
}

static void every_pass_leaves_a_sound_graph(void **state) {
    (void)state;
    tgi_pass *const passes[] = {tgi_simplify, tgi_hoist_slices, tgi_fold, tgi_optimize};
    int changed[COUNT(passes)] = {0};
    for (current_seed = first_seed; current_seed < first_seed + seed_count; current_seed++) {
        const tg_graph *graph = graph_of_seed((tg_allocator){0});
        const tgi_target target = {.device = cpu(NULL, 1)};
        verify_graph(graph);
        verify_steps(graph, &target);
        assert_true(
            tg_graph_equal(graph, keep_graph(tgi_rewrite(graph, &(tgi_rewriting){0}, &err))));
        for (size_t i = 0; i < COUNT(passes); i++) {
            const tg_graph *next = keep_graph(passes[i](graph, &target, &err));
            assert_ok(&err);
            verify_graph(next);
            changed[i] += !tg_graph_equal(graph, next);
            graph = next;
        }
    }
    for (size_t i = 0; i < COUNT(passes); i++)
        assert_true(seed_count < 100 || changed[i] > 0);
    current_seed = 0;
}

/* Runs twice, so that the second run reads what the first assigned. Gives the state's leaves. */
static tg_flat run_twice(tg_runner *runner, const tg_graph *graph, const tg_symbol_size *sizes) {
    uint64_t seed = current_seed;
    tg_tree *state = tg_graph_make_state(arena, graph, "state", sizes, NULL);
    if (state)
        tg_set_state(runner, "state", state, &err);
    for (int turn = 0; turn < 2; turn++) {
        for (int i = 0; i < tg_graph_input_count(graph); i++) {
            const tg_fact *fact = tg_graph_fact(graph, tg_graph_input_at(graph, i)->outlet);
            const int rank = fact->shape.rank;
            const int64_t shape[] = {sizes[0].value, sizes[1].value,
                                     fact->shape.dims[rank - 1].value};
            const tg_view info = tg_view_of(NULL, fact->dtype, rank, shape + 3 - rank);
            tg_set_input_at(runner, i, random_operand(arena, &seed, info), &err);
        }
        tg_run(runner, &err);
        assert_ok(&err);
    }
    return state ? tg_tree_flatten(arena, state, &err) : (tg_flat){0};
}

static void compare(tg_view actual, tg_view expected, bool bitwise) {
    assert_ok(&err);
    assert_int_equal(actual.dtype, expected.dtype);
    if (bitwise)
        assert_same_bits(actual, expected);
    else
        assert_close(actual, expected, 1e-3);
}

enum { RUNNERS = 1 + 2 * COUNT(tiers) };

/* The reference comes first, and then each tier with one thread and with three. */
static void compare_runners(tg_runner *const *runners, const tg_graph *graph,
                            const tg_symbol_size *sizes) {
    tg_flat states[RUNNERS];
    for (int i = 0; i < RUNNERS; i++) {
        states[i] = run_twice(runners[i], graph, sizes);
        const bool bitwise = i % 2 == 0;
        const int other = bitwise && i ? i - 1 : 0;
        for (int j = 0; i && j < tg_graph_output_count(graph); j++)
            compare(tg_get_output_at(runners[i], j, &err),
                    tg_get_output_at(runners[other], j, &err), bitwise);
        for (size_t j = 0; i && j < states[i].count && j < states[other].count; j++)
            compare(tg_tensor_view(states[i].leaves[j].tensor, &err),
                    tg_tensor_view(states[other].leaves[j].tensor, &err), bitwise);
    }
}

static void plans_agree_with_the_reference_and_stay_in_their_reserve(void **state) {
    (void)state;
    static const int64_t sizes[][2] = {{2, 3}, {0, 2}, {1, 1}, {3, 0}, {4, 9}, {1, 5}};
    static counting_allocator counter;
    tg_device *devices[RUNNERS];
    for (int i = 0; i < RUNNERS; i++)
        devices[i] = tg_device_new(
            &(tg_device_options){.max_tier = tiers[i ? (i - 1) / 2 : 0], .threads = i % 2 ? 1 : 3},
            &err);
    for (current_seed = first_seed; current_seed < first_seed + seed_count; current_seed++) {
        const tg_graph *graph = graph_of_seed(allocator_of(&counter));
        tg_runner *runners[RUNNERS];
        for (int i = 0; i < RUNNERS; i++) {
            runners[i] = runner_with(graph, (tg_compile_options){.device = devices[i],
                                                                 .precision = TG_PRECISION_EXACT,
                                                                 .reference = i == 0});
            tg_runner_reserve(runners[i], TG_SIZES({"batch", 4}, {"tokens", 9}, {"length", 9}),
                              &err);
        }
        const int64_t allocations = counter.calls;
        for (size_t i = 0; i < COUNT(sizes); i++)
            compare_runners(
                runners, graph,
                TG_SIZES({"batch", sizes[i][0]}, {"tokens", sizes[i][1]}, {"length", sizes[i][1]}));
        assert_int_equal(counter.calls, allocations);
    }
    for (int i = 0; i < RUNNERS; i++)
        tg_device_free(devices[i]);
    current_seed = 0;
}

static void a_file_gives_the_same_graph_and_results(void **state) {
    (void)state;
    const tg_symbol_size *sizes = TG_SIZES({"batch", 2}, {"tokens", 3}, {"length", 3});
    for (current_seed = first_seed; current_seed < first_seed + seed_count; current_seed++) {
        const tg_graph *graph = graph_of_seed((tg_allocator){0});
        if (current_seed % 2)
            graph = keep_graph(
                random_transformed_graph(arena, current_seed, false, (tg_allocator){0}, &err));
        const tg_graph *loaded = keep_graph(reloaded(graph, NULL));
        verify_graph(loaded);
        tg_runner *runners[] = {runner_for(graph), runner_for(loaded)};
        const tg_flat states[] = {run_twice(runners[0], graph, sizes),
                                  run_twice(runners[1], loaded, sizes)};
        for (int i = 0; i < tg_graph_output_count(graph); i++)
            compare(tg_get_output_at(runners[1], i, &err), tg_get_output_at(runners[0], i, &err),
                    true);
        assert_int_equal(states[0].count, states[1].count);
        for (size_t i = 0; i < states[0].count && i < states[1].count; i++)
            compare(tg_tensor_view(states[1].leaves[i].tensor, &err),
                    tg_tensor_view(states[0].leaves[i].tensor, &err), true);
    }
    current_seed = 0;
}

static void transforms_agree_with_the_reference_and_with_other_spellings(void **state) {
    (void)state;
    static const int64_t sizes[][2] = {{2, 3}, {0, 2}, {1, 0}};
    tg_device *device = tg_device_new(&(tg_device_options){.threads = 1}, &err);
    for (current_seed = first_seed; current_seed < first_seed + seed_count; current_seed++) {
        tg_arena_reset(arena);
        const tg_graph *graphs[3];
        tg_runner *runners[3];
        for (int i = 0; i < 3; i++) {
            graphs[i] = i == 1 ? graphs[0]
                               : keep_graph(random_transformed_graph(arena, current_seed, i == 2,
                                                                     (tg_allocator){0}, &err));
            assert_ok(&err);
            if (seed_count == 1 && i != 1)
                tg_graph_print(graphs[i], stdout, &err);
            runners[i] = runner_with(
                graphs[i], (tg_compile_options){device, TG_PRECISION_EXACT, .reference = i == 0});
        }
        for (size_t at = 0; at < COUNT(sizes); at++) {
            for (int i = 0; i < 3; i++) {
                run_twice(runners[i], graphs[i],
                          TG_SIZES({"batch", sizes[at][0]}, {"tokens", sizes[at][1]},
                                   {"length", sizes[at][1]}));
                for (int j = 0; i && j < tg_graph_output_count(graphs[i]); j++)
                    compare(tg_get_output_at(runners[i], j, &err),
                            tg_get_output_at(runners[0], j, &err), false);
            }
        }
    }
    tg_device_free(device);
    current_seed = 0;
}

static void trace_and_compile(tg_allocator allocator, void *has_transforms, tg_error *error) {
    tg_arena_reset(arena);
    tg_graph *graph = *(const bool *)has_transforms
                          ? random_transformed_graph(arena, current_seed, false, allocator, error)
                          : random_graph(arena, current_seed, allocator, error);
    tg_plan_free(tg_compile(graph, NULL, error));
    /* The failure must not stick to the graph. */
    tg_error again = {0};
    if (graph && error->code)
        tg_plan_free(tg_compile(graph, NULL, &again));
    tg_graph_free(graph);
    tg_arena_reset(arena);
    assert_ok(&again);
}

static void each_allocation_may_fail(void **state) {
    (void)state;
    for (current_seed = first_seed; current_seed <= first_seed + seed_count / 30; current_seed++)
        assert_true(fail_each_allocation(trace_and_compile, &(bool){current_seed % 3 == 0}) > 20);
    current_seed = 0;
}

static int name_failed_seed(void **state) {
    if (current_seed)
        print_error("at seed %llu\n", (unsigned long long)current_seed);
    return workbench_teardown(state);
}
#define seeded_test(function)                                                                      \
    cmocka_unit_test_setup_teardown(function, workbench_setup, name_failed_seed)

int main(int argc, char **argv) {
    if (argc == 3) {
        first_seed = strtoull(argv[1], NULL, 10);
        seed_count = strtoull(argv[2], NULL, 10);
    }
    const struct CMUnitTest tests[] = {
        seeded_test(every_pass_leaves_a_sound_graph),
        seeded_test(plans_agree_with_the_reference_and_stay_in_their_reserve),
        seeded_test(transforms_agree_with_the_reference_and_with_other_spellings),
        seeded_test(a_file_gives_the_same_graph_and_results),
        seeded_test(each_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
