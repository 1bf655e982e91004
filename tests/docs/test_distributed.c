/* The sample of distributed.md, as two processes. */
#include "samples.h"
#include "scaffold.h"

#include <tgraph/distributed.h>

static void averages_gradients(void **state) {
    int rank = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    const tg_tree *model = make_layers(*state, TG_NAMES("fc"), 1, 1);
    const tg_optimizer adamw = {0};
    const tg_tree *moments = tg_optimizer_init(*state, &adamw, model, NULL);
    tg_trace *t = tg_trace_new(NULL);
    const tg_var loss = tg_linear(tg_constant(t, FLOATS(rank ? 3 : 1)), model, "fc");
#include "distributed.tg_mpi_mean_tree.inc"
    assert_true(tg_run(make_runner(*state, finish_trace(*state, t), NULL), NULL));
    assert_values(values_at(moments, "momentum.fc.weight"), 1e-6, 0.1 * 2);
}

int main(void) {
    int level = 0;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &level);
    const struct CMUnitTest tests[] = {arena_test(averages_gradients)};
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    MPI_Finalize();
    return failures;
}
