/*
 * Sums, products and extremes. A reduction is a series of passes, each of which shrinks one
 * run of adjacent axes by a fixed factor, so that the order of additions follows from the shape
 * alone.
 */
#include "cpu/fold.h"
#include "ops/common.h"

enum { COLUMN_CHUNK = 128 };

/* Reduces each `chunk` of the middle axis of `from [outer, count, inner]`. */
typedef struct pass {
    tgi_folding how;
    const char *from;
    char *to;
    int64_t outer, count, inner;
    bool along_rows;
    int64_t chunk, chunks;
} pass;

/* The axes that remain to be reduced, as a bit set, and the sizes so far. */
typedef struct progress {
    unsigned axes;
    unsigned units; /* the axes whose size is 1 in every run, and so cannot pick an algorithm */
    int64_t size;   /* of an element, as it is worked on */
    int rank;
    int64_t shape[TG_MAX_RANK];
} progress;

static tg_dtype work_dtype(tg_dtype dtype) {
    return dtype == TG_F16 || dtype == TG_BF16 ? TG_F32 : dtype;
}

static progress progress_of(const tgi_call *call) {
    const tg_dim *dims = call->step->operands[0]->shape.dims;
    progress left = {.size = tgi_size_of(work_dtype(call->results[0]->dtype)),
                     .rank = call->operands[0]->rank};
    for (int i = 0; i < call->attrs[0].dims.rank; i++)
        left.axes |= 1U << call->attrs[0].dims.dims[i].value;
    for (int axis = 0; axis < left.rank; axis++) {
        left.shape[axis] = call->operands[0]->shape[axis];
        if (tg_dim_is_known(dims[axis]) && dims[axis].value == 1)
            left.units |= 1U << axis;
    }
    return left;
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
    next.chunk = next.along_rows ? TGI_FOLD_ROW_BYTES / left->size : COLUMN_CHUNK;
    next.chunks = tgi_ceil_div(next.count, next.chunk);
    if (next.chunks > 1) {
        left->shape[last] = next.chunks;
        left->axes |= 1U << last;
        left->units &= ~(1U << last);
    }
    return next;
}

static int64_t blocks_of(const pass *job) {
    return tgi_ceil_div(job->inner, TGI_FOLD_COLUMNS);
}

static void reduce_blocks(void *context, int64_t begin, int64_t end) {
    const pass *job = context;
    const int64_t blocks = blocks_of(job);
    const int64_t from_size = tgi_size_of(job->how.from_dtype);
    const int64_t to_size = tgi_size_of(job->how.to_dtype);
    const int64_t width = tgi_round_up(tgi_ceil_div(job->inner, blocks), 16);
    const int64_t together = job->along_rows && job->chunks == 1 ? end - begin : 1;
    for (int64_t index = begin; index < end; index += together) {
        const int64_t row = index / blocks, column = index % blocks * width;
        const int64_t first = row % job->chunks * job->chunk;
        const int64_t count = tgi_min(job->chunk, job->count - first);
        const char *from =
            job->from +
            ((row / job->chunks * job->count + first) * job->inner + column) * from_size;
        char *to = job->to + (row * job->inner + column) * to_size;
        if (job->along_rows)
            tgi_fold_rows(&job->how, to, from, together, count);
        else
            tgi_fold_columns(&job->how, to, from, job->inner, count,
                             tgi_min(width, job->inner - column));
    }
}

/* Passes write to the two halves of the scratch in turn, and the first writes the most. */
static size_t scratch_size(const tgi_call *call) {
    progress left = progress_of(call);
    const pass first = next_pass(&left);
    return left.axes ? 2 * (size_t)(first.outer * first.chunks * first.inner * left.size) : 0;
}

static tgi_reduction kind_of(const tg_op *op) {
    if (op == &tgi_op_sum || op == &tgi_op_product)
        return op == &tgi_op_sum ? TGI_REDUCE_SUM : TGI_REDUCE_PRODUCT;
    return op == &tgi_op_max ? TGI_REDUCE_MAX : TGI_REDUCE_MIN;
}

static bool run(const tgi_call *call, tg_error *err) {
    (void)err;
    const tg_view *x = call->operands[0], *result = call->results[0];
    tgi_folding how = {tgi_cpu_of(call->device), kind_of(call->step->op), x->dtype,
                       work_dtype(result->dtype)};
    if (!tgi_view_count(x)) {
        const bool identity = how.kind == TGI_REDUCE_PRODUCT;
        tgi_convert(result->data, result->dtype, 1, &identity, TG_BOOL, 0, tgi_view_count(result));
        return true;
    }
    progress left = progress_of(call);
    const char *from = x->data;
    for (size_t turn = 0; !turn || left.axes; turn++) {
        pass job = next_pass(&left);
        how.to_dtype = left.axes ? how.work_dtype : result->dtype;
        how.limit =
            from + (size_t)(job.outer * job.count * job.inner) * tg_dtype_size(how.from_dtype);
        job.how = how;
        job.from = from;
        job.to = left.axes ? call->scratch : result->data;
        if (left.axes && turn % 2)
            job.to += scratch_size(call) / 2;
        tgi_cpu_split(how.cpu, job.outer * job.chunks * blocks_of(&job),
                      tgi_min(job.count, job.chunk) * tgi_min(job.inner, TGI_FOLD_COLUMNS),
                      reduce_blocks, &job);
        from = job.to;
        how.from_dtype = how.work_dtype;
    }
    return true;
}

const tgi_kernel *tgi_reduce_choose(const tgi_cpu *cpu, const tg_op *op, tg_dtype dtype) {
    static const tgi_kernel plain = {.name = "reduce", .scratch_size = scratch_size, .run = run};
    static const tgi_kernel casting = {
        .name = "reduce", .casts_first = true, .scratch_size = scratch_size, .run = run};
    if (op == &tgi_op_cumsum)
        return &tgi_cpu_cumsum;
    if (op == &tgi_op_argmax || op == &tgi_op_argmin)
        return dtype != TG_U64 ? &tgi_cpu_arg_reduce : NULL;
    if (op != &tgi_op_sum && op != &tgi_op_product && op != &tgi_op_max && op != &tgi_op_min)
        return NULL;
    if (cpu->vector->loops)
        return &casting;
    return dtype == TG_F32 && op != &tgi_op_product ? &plain : NULL;
}
