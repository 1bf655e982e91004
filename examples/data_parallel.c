/*
 * Data-parallel training: mpirun -n 2 build/examples/data_parallel
 * Each process takes a share of every batch, so any number of them gives the same losses.
 */
#include <math.h>
#include <stdio.h>
#include <tgraph/distributed.h>
#include <tgraph/tgraph.h>

enum { BATCH = 240, STEPS = 200 };

static const tg_optimizer adamw = {.learning_rate = 0.01};

static tg_tree *make_model(tg_arena *arena, int rank, tg_error *err) {
    uint64_t seed = (uint64_t)rank;
    tg_tree *model = tg_record(arena, err);
    tg_tree_set(model, "fc1", tg_linear_init(arena, &seed, 1, 32, NULL, err), err);
    tg_tree_set(model, "fc2", tg_linear_init(arena, &seed, 32, 1, NULL, err), err);

    /* All start from the weights of the first. */
    tg_trace *t = tg_trace_new(err);
    tg_tree *firsts = tg_eval_tree(arena, tg_mpi_broadcast_tree(t, model, MPI_COMM_WORLD, 0), err);
    tg_tree_load_into(arena, model, firsts, err);
    tg_trace_free(t);
    return model;
}

static tg_graph *trace_step(const tg_tree *model, const tg_tree *moments, tg_error *err) {
    tg_trace *t = tg_trace_new(err);
    const tg_var x = tg_input(t, "x", TG_F32, TG_SHAPE(tg_batch(t), 1));
    const tg_var y = tg_linear(tg_tanh(tg_linear(x, model, "fc1")), model, "fc2");
    const tg_var errors = tg_square(tg_sub(y, tg_sin(x)));
    /* Shares may be unequal, so each is divided by the size of the whole batch. */
    const tg_var loss = tg_div(tg_sum(errors, TG_ALL_AXES), tg_number(BATCH));
    tg_optimizer_step(t, &adamw, moments, model,
                      tg_mpi_sum_tree(t, tg_grad(loss, model), MPI_COMM_WORLD));
    tg_output(t, "loss", tg_mpi_sum(loss, MPI_COMM_WORLD));
    return tg_trace_finish(t, err);
}

int main(int argc, char **argv) {
    int rank = 0;
    int processes = 1;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &(int){0});
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &processes);

    tg_error err = {0};
    tg_arena *arena = tg_arena_new(NULL, &err);
    const tg_tree *model = make_model(arena, rank, &err);
    tg_graph *graph = trace_step(model, tg_optimizer_init(arena, &adamw, model, &err), &err);
    tg_runner *runner = tg_runner_from_graph(graph, NULL, &err);
    for (int step = 0; step <= STEPS && !err.code; step++) {
        float x[BATCH];
        int count = 0;
        for (int i = rank; i < BATCH; i += processes)
            x[count++] = 3 * sinf((float)(step * BATCH + i));
        tg_set_input(runner, "x", TG_VIEW(x, TG_F32, count, 1), &err);
        if (tg_run(runner, &err) && rank == 0 && step % 50 == 0)
            printf("step %3d: loss %.3f\n", step,
                   tg_view_get(tg_get_output(runner, "loss", &err), 0));
    }
    tg_runner_free(runner);
    tg_graph_free(graph);
    tg_arena_free(arena);
    if (err.code) {
        fprintf(stderr, "process %d: %s\n", rank, err.message);
        MPI_Abort(MPI_COMM_WORLD, 1); /* the others would wait for this one */
    }
    MPI_Finalize();
    return 0;
}
