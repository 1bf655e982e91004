/*
 * Sums, extremes and their indices. A reduction is a series of passes, each of which shrinks one
 * run of adjacent axes by a fixed factor, so that the order of additions follows from the shape
 * alone.
 */
#include "cpu/kernels.h"

enum { ROW_CHUNK = 4096, COLUMN_CHUNK = 128, COLUMN_BLOCK = 512 };

/* Reduces each `chunk` of the middle axis of `from [outer, count, inner]`. */
typedef struct pass {
    const tgi_vector_kernels *vector;
    tgi_reduction kind;
    const float *from;
    void *to;
    int64_t outer, count, inner;
    bool along_rows;
    int64_t chunk, chunks;
} pass;

/* The axes that remain to be reduced, as a bit set, and the sizes so far. */
typedef struct progress {
    unsigned axes;
    unsigned units; /* the axes whose size is 1 in every run, and so cannot pick an algorithm */
    int rank;
    int64_t shape[TG_MAX_RANK];
} progress;

static progress progress_of(const tgi_call *call, unsigned axes) {
    const tg_dim *dims = call->step->operands[0]->shape.dims;
    progress left = {.axes = axes, .rank = call->operands[0]->rank};
    for (int axis = 0; axis < left.rank; axis++) {
        left.shape[axis] = call->operands[0]->shape[axis];
        if (tg_dim_is_known(dims[axis]) && dims[axis].value == 1)
            left.units |= 1U << axis;
    }
    return left;
}

static progress progress_of_reduction(const tgi_call *call) {
    unsigned axes = 0;
    for (int i = 0; i < call->attrs[0].dims.rank; i++)
        axes |= 1U << call->attrs[0].dims.dims[i].value;
    return progress_of(call, axes);
}

static bool has_axis(unsigned axes, int axis) {
    return axes >> axis & 1;
}

/* Plans a pass over the last run of axes in `left`, and takes its effect off `left`. */
static pass next_pass(progress *left) {
    pass next = {.outer = 1, .count = 1, .inner = 1, .along_rows = true};
    int end = left->rank; /* of the axes yet to be looked at */
    for (; end > 0 && !has_axis(left->axes, end - 1); end--) {
        next.inner *= left->shape[end - 1];
        next.along_rows &= has_axis(left->units, end - 1);
    }
    const int last = end > 0 ? end - 1 : 0;
    for (; end > 0 && has_axis(left->axes | left->units, end - 1); end--) {
        next.count *= left->shape[end - 1];
        left->shape[end - 1] = 1;
        left->axes &= ~(1U << (end - 1));
        left->units |= 1U << (end - 1);
    }
    for (int axis = 0; axis < end; axis++)
        next.outer *= left->shape[axis];
    next.chunk = next.along_rows ? ROW_CHUNK : COLUMN_CHUNK;
    next.chunks = tgi_ceil_div(next.count, next.chunk);
    if (next.chunks > 1) {
        left->shape[last] = next.chunks;
        left->axes |= 1U << last;
        left->units &= ~(1U << last);
    }
    return next;
}

static int64_t blocks_of(const pass *job) {
    return tgi_ceil_div(job->inner, COLUMN_BLOCK);
}

static void run_pass(const tgi_call *call, pass *job, tgi_range_task *task) {
    const tgi_cpu *cpu = tgi_cpu_of(call->device);
    job->vector = cpu->vector;
    tgi_cpu_split(cpu, job->outer * job->chunks * blocks_of(job),
                  tgi_min(job->count, job->chunk) * tgi_min(job->inner, COLUMN_BLOCK), task, job);
}

static void reduce_blocks(void *context, int64_t begin, int64_t end) {
    const pass *job = context;
    const int64_t blocks = blocks_of(job);
    for (int64_t index = begin; index < end; index++) {
        const int64_t row = index / blocks, column = index % blocks * COLUMN_BLOCK;
        const int64_t first = row % job->chunks * job->chunk;
        const int64_t count = tgi_min(job->chunk, job->count - first);
        const float *from =
            job->from + (row / job->chunks * job->count + first) * job->inner + column;
        float *to = (float *)job->to + row * job->inner + column;
        if (job->along_rows)
            *to = job->vector->reduce_row(job->kind, from, count);
        else
            job->vector->reduce_columns(job->kind, to, from, job->inner, count,
                                        tgi_min(COLUMN_BLOCK, job->inner - column));
    }
}

/* Passes write to the two halves of the scratch in turn, and the first writes the most. */
static size_t reduce_scratch_size(const tgi_call *call) {
    progress left = progress_of_reduction(call);
    const pass first = next_pass(&left);
    return 2 * (size_t)(first.outer * first.chunks * first.inner) * sizeof(float);
}

static tgi_reduction kind_of(const tg_op *op) {
    if (op == &tgi_op_sum)
        return TGI_REDUCE_SUM;
    return op == &tgi_op_max || op == &tgi_op_argmax ? TGI_REDUCE_MAX : TGI_REDUCE_MIN;
}

static bool run_reduce(const tgi_call *call, tg_error *err) {
    (void)err;
    if (!tgi_view_count(call->operands[0])) {
        memset(call->results[0]->data, 0, tgi_view_bytes(call->results[0]));
        return true;
    }
    const size_t half = reduce_scratch_size(call) / 2;
    progress left = progress_of_reduction(call);
    const float *from = call->operands[0]->data;
    for (size_t turn = 0; !turn || left.axes; turn++) {
        pass job = next_pass(&left);
        job.kind = kind_of(call->step->op);
        job.from = from;
        from = job.to =
            left.axes ? (char *)call->scratch + turn % 2 * half : call->results[0]->data;
        run_pass(call, &job, reduce_blocks);
    }
    return true;
}

static void find_blocks(void *context, int64_t begin, int64_t end) {
    const pass *job = context;
    const int64_t blocks = blocks_of(job);
    for (int64_t index = begin; index < end; index++) {
        const int64_t row = index / blocks, column = index % blocks * COLUMN_BLOCK;
        const float *from = job->from + row * job->count * job->inner + column;
        int64_t *to = (int64_t *)job->to + row * job->inner + column;
        if (job->inner == 1)
            *to = job->vector->find_in_row(job->kind, from, job->count);
        else
            job->vector->find_in_columns(job->kind, to, from, job->inner, job->count,
                                         tgi_min(COLUMN_BLOCK, job->inner - column));
    }
}

static bool run_arg_reduce(const tgi_call *call, tg_error *err) {
    (void)err;
    progress left = progress_of(call, 1U << call->attrs[0].integer);
    pass job = next_pass(&left);
    job.kind = kind_of(call->step->op);
    job.from = call->operands[0]->data;
    job.to = call->results[0]->data;
    job.chunk = job.count;
    job.chunks = 1;
    run_pass(call, &job, find_blocks);
    return true;
}

const tgi_kernel tgi_cpu_reduce = {
    .name = "reduce", .scratch_size = reduce_scratch_size, .run = run_reduce};
const tgi_kernel tgi_cpu_arg_reduce = {.name = "arg_reduce", .run = run_arg_reduce};
