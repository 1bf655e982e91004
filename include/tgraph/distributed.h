/*
 * Collectives over MPI, as graph ops. They are a library of their own, libtgraph-mpi.
 *
 * Every process of the communicator must run the same collectives in the same order, which is the
 * order of tracing. A run calls MPI from the thread that called `tg_run`, and waits for the others.
 * The communicator must outlive the plan. A failure of MPI fails the run, and never aborts.
 */
#ifndef TGRAPH_DISTRIBUTED_H
#define TGRAPH_DISTRIBUTED_H

#include "trace.h"

#include <mpi.h>

TG_BEGIN_DECLS

/** Over all processes. As in `tg_sum`, 16-bit floats add up in f32 and integers in 64 bits. */
TG_API tg_var tg_mpi_sum(tg_var x, MPI_Comm communicator);
TG_API tg_var tg_mpi_mean(tg_var x, MPI_Comm communicator);
/** The `x` of the process of rank `root`. */
TG_API tg_var tg_mpi_broadcast(tg_var x, MPI_Comm communicator, int root);

/*
 * The same for each Var and each mutable tensor of a tree, with one message for each dtype.
 * Constant tensors stay as they are. The new tree lives as long as the trace, and is NULL if that
 * has failed.
 */

TG_API tg_tree *tg_mpi_sum_tree(tg_trace *trace, const tg_tree *tree, MPI_Comm communicator);
TG_API tg_tree *tg_mpi_mean_tree(tg_trace *trace, const tg_tree *tree, MPI_Comm communicator);
TG_API tg_tree *tg_mpi_broadcast_tree(tg_trace *trace, const tg_tree *tree, MPI_Comm communicator,
                                      int root);

TG_END_DECLS
#endif
