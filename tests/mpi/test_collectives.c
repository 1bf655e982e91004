/* Runs as two processes. */
#include "support/shorthand.h"

#include <tgraph/distributed.h>

static int rank;

static void sums_means_and_broadcasts(void **state) {
    tg_trace *t = tg_trace_new(NULL);
    const tg_var own = tg_add(tg_iota(t, TG_F32, TG_DIM(2)), tg_number(100 * rank + 100));
    assert_values(value_of(*state, tg_mpi_sum(own, MPI_COMM_WORLD)), 0, 300, 302);
    assert_values(value_of(*state, tg_mpi_sum(tg_cast(own, TG_U8), MPI_COMM_WORLD)), 0, 300, 302);
    assert_values(value_of(*state, tg_mpi_sum(own, MPI_COMM_SELF)), 0, 100 * rank + 100,
                  100 * rank + 101);
    const tg_view mean = value_of(*state, tg_mpi_mean(tg_cast(own, TG_BF16), MPI_COMM_WORLD));
    assert_int_equal(mean.dtype, TG_BF16);
    assert_values(mean, 0, 150, 151);
    const tg_var second = tg_mpi_broadcast(own, MPI_COMM_WORLD, 1);
    assert_values(value_of(*state, second), 0, 200, 201);
    assert_values(value_of(*state, tg_grad_var(tg_sum(second, TG_ALL_AXES), own)), 0, 2 * rank,
                  2 * rank);
    tg_trace_free(t);
}

static tg_var loss_of(const tg_tree *model, tg_var x) {
    return tg_mean(tg_square(tg_linear(tg_gelu(tg_linear(x, model, "in")), model, "in")),
                   TG_ALL_AXES);
}

static void shared_gradients_equal_those_of_the_joined_batch(void **state) {
    tg_arena *arena = *state;
    tg_error err = {0};
    uint64_t seed = 1;
    tg_tree *model = tg_record(arena, &err);
    tg_tree_set(model, "in", tg_linear_init(arena, &seed, 5, 5, NULL, &err), &err);
    tg_tree_set(model, "tied", tg_tree_get(model, "in", &err), &err);
    tg_tree_set(model, "still", tg_norm_init(arena, 3, NULL, &err), &err);
    tg_tree_freeze(model, "still", &err);
    tg_trace *t = tg_trace_new(&err);
    const tg_var batch = tg_constant(t, random_view(arena, &seed, TG_VIEW(NULL, TG_F32, 2, 4, 5)));
    const tg_tree *own = tg_grad(loss_of(model, tg_index(batch, 0, rank)), model);
    const tg_tree *shared = tg_eval_tree(arena, tg_mpi_mean_tree(t, own, MPI_COMM_WORLD), &err);
    const tg_tree *joined = tg_eval_tree(arena, tg_grad(loss_of(model, batch), model), &err);
    assert_true(tg_tree_same_structure(shared, model, &err));
    const tg_flat flats[] = {tg_tree_flatten(arena, shared, &err),
                             tg_tree_flatten(arena, joined, &err)};
    assert_ok(&err);
    for (size_t i = 0; i < flats[0].count; i++)
        assert_close(tg_tensor_view(flats[0].leaves[i].tensor, &err),
                     tg_tensor_view(flats[1].leaves[i].tensor, &err), 1e-6);
    tg_trace_free(t);
}

static void disagreement_is_an_error_on_every_process(void **state) {
    tg_error err = {0};
    tg_trace *t = tg_trace_new(&err);
    tg_eval(*state, tg_mpi_sum(tg_iota(t, TG_F32, TG_DIM(2 + rank)), MPI_COMM_WORLD), &err);
    assert_error(&err, TG_ERROR_SHAPE, "the processes have from 2 to 3 elements");
    tg_eval(*state, tg_mpi_broadcast(tg_scalar(t, TG_F32, 1), MPI_COMM_WORLD, rank), &err);
    assert_error(&err, TG_ERROR_SHAPE, "differ in the collective, dtype or root");
    tg_mpi_broadcast(tg_scalar(t, TG_F32, 1), MPI_COMM_WORLD, 2);
    assert_null(tg_trace_finish(t, &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "none of the 2 processes has the rank 2");
}

/* Its communicator would mean nothing to the process that loads it. */
static void a_graph_with_collectives_is_not_saved(void **state) {
    (void)state;
    tg_error err = {0};
    tg_trace *t = tg_trace_new(&err);
    tg_output(t, "y", tg_mpi_sum(tg_scalar(t, TG_F32, 1), MPI_COMM_WORLD));
    tg_graph *graph = tg_trace_finish(t, &err);
    tg_graph_save(graph, scratch_path("collective"), &err);
    assert_error(&err, TG_ERROR_UNSUPPORTED, "the mpi_sum belongs to this process");
    tg_graph_free(graph);
}

static void mpi_must_be_running(void **state) {
    (void)state;
    tg_error err = {0};
    tg_trace *t = tg_trace_new(&err);
    tg_mpi_mean(tg_scalar(t, TG_F32, 1), MPI_COMM_WORLD);
    assert_null(tg_trace_finish(t, &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "it needs MPI_Init");
}

int main(int argc, char **argv) {
    const struct CMUnitTest outside[] = {cmocka_unit_test(mpi_must_be_running)};
    const struct CMUnitTest tests[] = {
        arena_test(sums_means_and_broadcasts),
        arena_test(shared_gradients_equal_those_of_the_joined_batch),
        arena_test(disagreement_is_an_error_on_every_process),
        arena_test(a_graph_with_collectives_is_not_saved),
    };
    int failures = cmocka_run_group_tests(outside, NULL, NULL);
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &(int){0});
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    failures += cmocka_run_group_tests(tests, NULL, NULL);
    MPI_Finalize();
    return failures + cmocka_run_group_tests(outside, NULL, NULL);
}
