/* The two collective nodes. */
#include <limits.h>
#include <tgraph/distributed.h>
#include <tgraph/tgraph.h>

enum { COMMUNICATOR, ROOT };

static const tg_op sum_op;
static const tg_op broadcast_op;

static bool is_running(void) {
    int started = 0;
    int ended = 0;
    MPI_Initialized(&started);
    MPI_Finalized(&ended);
    return started && !ended;
}

static bool check(int status, tg_error *err) {
    char text[MPI_MAX_ERROR_STRING] = "";
    if (status != MPI_SUCCESS)
        MPI_Error_string(status, text, &(int){0});
    return status == MPI_SUCCESS || tg_fail(err, TG_ERROR_IO, "MPI failed: %s", text);
}

static MPI_Datatype summed_type(tg_dtype dtype) {
    return dtype == TG_F32   ? MPI_FLOAT
           : dtype == TG_F64 ? MPI_DOUBLE
           : dtype == TG_I64 ? MPI_INT64_T
           : dtype == TG_U64 ? MPI_UINT64_T
                             : MPI_DATATYPE_NULL;
}

static bool infer(const tg_inference *node, tg_error *err) {
    node->outputs[0] = *node->inputs[0];
    return node->op != &sum_op || summed_type(node->inputs[0]->dtype) != MPI_DATATYPE_NULL ||
           tg_fail(err, TG_ERROR_SHAPE, "it adds only f32, f64, i64 and u64");
}

/* Processes that disagree would otherwise hang, or mix unrelated values. */
static bool check_agreement(const tg_kernel_call *call, MPI_Comm communicator, tg_error *err) {
    const int64_t count = tg_view_count(call->inputs[0]);
    const int64_t root = call->op == &sum_op ? -1 : call->attrs[ROOT].integer;
    const int64_t dtype = call->inputs[0].dtype;
    int64_t most[] = {count, -count, dtype, -dtype, root, -root};
    if (!check(MPI_Allreduce(MPI_IN_PLACE, most, 6, MPI_INT64_T, MPI_MAX, communicator), err))
        return false;
    if (most[0] != -most[1])
        return tg_fail(err, TG_ERROR_SHAPE, "the processes have from %lld to %lld elements",
                       (long long)-most[1], (long long)most[0]);
    return (most[2] == -most[3] && most[4] == -most[5]) ||
           tg_fail(err, TG_ERROR_SHAPE, "the processes differ in the collective, dtype or root");
}

/* MPI counts in ints, so a large tensor goes in pieces. */
static bool exchange(const tg_kernel_call *call, MPI_Comm communicator, tg_error *err) {
    const tg_view *x = call->inputs;
    const int size = (int)tg_dtype_size(x->dtype);
    const int64_t piece = INT_MAX / size;
    if (call->op == &broadcast_op)
        tg_view_copy(call->outputs[0], *x, err);
    for (int64_t first = 0, total = tg_view_count(*x); !err->code && first < total;
         first += piece) {
        const int count = (int)(total - first < piece ? total - first : piece);
        char *result = (char *)call->outputs->data + first * size;
        check(call->op == &sum_op ? MPI_Allreduce((char *)x->data + first * size, result, count,
                                                  summed_type(x->dtype), MPI_SUM, communicator)
                                  : MPI_Bcast(result, count * size, MPI_BYTE,
                                              (int)call->attrs[ROOT].integer, communicator),
              err);
    }
    return !err->code;
}

static bool kernel(const tg_kernel_call *call, tg_error *err) {
    if (!is_running())
        return tg_fail(err, TG_ERROR_ARGUMENT, "MPI has been finalized");
    MPI_Comm communicator = MPI_Comm_f2c((MPI_Fint)call->attrs[COMMUNICATOR].integer);
    /* The default handler would end the process. */
    MPI_Errhandler callers;
    MPI_Comm_get_errhandler(communicator, &callers);
    MPI_Comm_set_errhandler(communicator, MPI_ERRORS_RETURN);
    const bool done = check_agreement(call, communicator, err) && exchange(call, communicator, err);
    MPI_Comm_set_errhandler(communicator, callers);
    MPI_Errhandler_free(&callers);
    return done;
}

/* That of the sum of every process's loss. */
static bool gradient(const tg_backward *node) {
    MPI_Comm communicator = MPI_Comm_f2c((MPI_Fint)node->attrs[COMMUNICATOR].integer);
    const tg_var total = tg_mpi_sum(node->cotangents[0], communicator);
    int rank = 0;
    MPI_Comm_rank(communicator, &rank);
    /* It selects, so that every process traces the same nodes for a later derivative. */
    const bool keeps = node->op == &sum_op || rank == node->attrs[ROOT].integer;
    node->gradients[0] = tg_where(tg_scalar(total.trace, TG_BOOL, keeps), total, tg_number(0));
    return true;
}

static bool batch(const tg_batching *node) {
    tg_apply(node->inputs->trace, node->op, node->attrs, node->inputs, 1, node->outputs, 1);
    return true;
}

static const tg_attr_spec specs[] = {{"communicator", TG_ATTR_INT}, {"root", TG_ATTR_INT}};

#define COLLECTIVE                                                                                 \
    .min_inputs = 1, .max_inputs = 1, .flags = TG_OP_EFFECT | TG_OP_TRANSIENT, .infer = infer,     \
    .kernel = kernel, .gradient = gradient, .batch = batch
static const tg_op sum_op = {"mpi_sum", specs, 1, COLLECTIVE};
static const tg_op broadcast_op = {"mpi_broadcast", specs, 2, COLLECTIVE};

/* The number of processes; 0, and the trace fails, if there are none to ask. */
static int process_count(const char *op, tg_var x, MPI_Comm communicator) {
    int count = 0;
    if (is_running() && communicator != MPI_COMM_NULL)
        MPI_Comm_size(communicator, &count);
    else
        tg_trace_fail(x.trace, TG_ERROR_ARGUMENT, op, "it needs MPI_Init, and a communicator");
    return count;
}

static tg_var apply(const tg_op *op, tg_var x, MPI_Comm communicator, int root) {
    const int count = process_count(op->name, x, communicator);
    if (root < 0 || root >= count)
        return tg_trace_fail(x.trace, TG_ERROR_ARGUMENT, op->name,
                             "none of the %d processes has the rank %d", count, root);
    const tg_attr attrs[] = {{.integer = MPI_Comm_c2f(communicator)}, {.integer = root}};
    tg_apply(x.trace, op, attrs, &x, 1, &x, 1);
    return x;
}

static bool is_half(tg_var x) {
    return tg_var_dtype(x) == TG_F16 || tg_var_dtype(x) == TG_BF16;
}

/* A sum over no axes only widens integers. */
static tg_var wide_sum(tg_var x, MPI_Comm communicator) {
    return apply(&sum_op, is_half(x) ? tg_cast(x, TG_F32) : tg_sum(x, (tg_axes){0}), communicator,
                 0);
}

tg_var tg_mpi_sum(tg_var x, MPI_Comm communicator) {
    const tg_var total = wide_sum(x, communicator);
    return is_half(x) ? tg_cast(total, tg_var_dtype(x)) : total;
}

tg_var tg_mpi_mean(tg_var x, MPI_Comm communicator) {
    const int count = process_count("mpi_mean", x, communicator);
    const tg_var mean = tg_div(wide_sum(x, communicator), tg_number(count));
    return is_half(x) ? tg_cast(mean, tg_var_dtype(x)) : mean;
}

tg_var tg_mpi_broadcast(tg_var x, MPI_Comm communicator, int root) {
    return apply(&broadcast_op, x, communicator, root);
}
