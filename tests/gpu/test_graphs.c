/* Random graphs. `test_gpu_graphs FIRST COUNT` tries other seeds. */
#include "compile/random_graph.h"
#include "gpu/harness.h"

#include <stdlib.h>

static uint64_t first_seed = 1, seed_count;

/* A run with the shapes of the last is recorded, and the next replayed. Gives the state's leaves.
 */
static tg_flat run_thrice(tg_arena *arena, tg_runner *runner, const tg_graph *graph,
                          const int64_t sizes[2], uint64_t seed) {
    tg_error err = {0};
    tg_tree *state = tg_graph_make_state(
        arena, graph, "state",
        TG_SIZES({"batch", sizes[0]}, {"tokens", sizes[1]}, {"length", sizes[1]}), NULL);
    if (state)
        tg_set_state(runner, "state", state, &err);
    for (int turn = 0; turn < 3; turn++) {
        for (int i = 0; i < tg_graph_input_count(graph); i++) {
            const tg_fact *fact = tg_graph_fact(graph, tg_graph_input_at(graph, i)->outlet);
            const int rank = fact->shape.rank;
            const int64_t shape[] = {sizes[0], sizes[1], fact->shape.dims[rank - 1].value};
            const tg_view info = tg_view_of(NULL, fact->dtype, rank, shape + 3 - rank);
            tg_set_input_at(runner, i, random_operand(arena, &seed, info), &err);
        }
        tg_run(runner, &err);
    }
    const tg_flat leaves = state ? tg_tree_flatten(arena, state, &err) : (tg_flat){0};
    assert_ok(&err);
    return leaves;
}

static void compare(tg_arena *arena, const tg_graph *graph, tg_precision precision, uint64_t seed) {
    static const int64_t sizes[][2] = {{2, 3}, {0, 2}, {1, 1}, {3, 0}, {4, 9}};
    const double tolerance = precision == TG_PRECISION_EXACT ? 1e-3 : 3e-2;
    tg_error err = {0};
    tg_plan *plan = compile_on_gpu(graph, &(tg_compile_options){.precision = precision}, &err);
    tg_runner *own = tg_runner_new(plan, NULL, &err);
    tg_runner *reference = runner_on(arena, graph, NULL, &err);
    tg_plan_free(plan);
    assert_ok(&err);
    for (size_t at = 0; at < COUNT(sizes); at++) {
        const tg_flat state = run_thrice(arena, own, graph, sizes[at], seed);
        const tg_flat wanted = run_thrice(arena, reference, graph, sizes[at], seed);
        for (int i = 0; i < tg_graph_output_count(graph); i++)
            assert_close(tg_get_output_at(own, i, &err), tg_get_output_at(reference, i, &err),
                         tolerance);
        for (size_t i = 0; i < state.count && i < wanted.count; i++)
            assert_close(tg_tensor_view(state.leaves[i].tensor, &err),
                         tg_tensor_view(wanted.leaves[i].tensor, &err), tolerance);
        assert_ok(&err);
    }
    tg_runner_free(own);
}

static void plans_agree_with_the_reference(void **state) {
    const uint64_t count = seed_count ? seed_count : is_thorough ? 20 : 2;
    for (uint64_t seed = first_seed; seed < first_seed + count; seed++) {
        tg_error err = {0};
        const tg_allocator allocator = {0};
        print_message("Seed %llu\n", (unsigned long long)seed);
        tg_graph *graph = seed % 2 ? random_transformed_graph(*state, seed, false, allocator, &err)
                                   : random_graph(*state, seed, allocator, &err);
        assert_ok(&err);
        compare(*state, graph, TG_PRECISION_EXACT, seed);
        compare(*state, graph, TG_PRECISION_DEFAULT, seed);
        tg_graph_free(graph);
        tg_arena_reset(*state);
    }
}

int main(int argc, char **argv) {
    if (argc == 3) {
        first_seed = strtoull(argv[1], NULL, 10);
        seed_count = strtoull(argv[2], NULL, 10);
    }
    const struct CMUnitTest tests[] = {arena_test(plans_agree_with_the_reference)};
    return run_gpu_tests(tests);
}
