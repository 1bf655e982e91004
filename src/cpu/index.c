/* Reading and writing at run-time indices, sorting and counting: their loops, shared among threads.
 */
#include "ops/index.h"
#include "cpu/kernels.h"
#include "ops/picks.h"
#include "ops/ranking.h"

/* The work on an element, as `tgi_cpu_split` counts it. */
enum { PICK_COST = 3, SCAN_COST = 2, SORT_COST = 32 };
/* An axis with this many items for each thread shares out evenly enough. */
enum { ITEMS_PER_THREAD = 4 };
/* Rows this long repay each thread for going through all the indices. */
enum { LONG_ROW = 32 };

typedef struct picking {
    tgi_picks picks;
    int axis;      /* that is shared out, or -1 */
    int64_t share; /* or else, how many of the places each item has */
    atomic_bool failed;
} picking;

static void pick_range(void *context, int64_t begin, int64_t end) {
    picking *job = context;
    tgi_picks part = job->picks;
    if (job->axis < 0) {
        part.first = begin * job->share;
        part.end = end * job->share;
    }
    for (int i = 0; job->axis >= 0 && i < TGI_PICK_VIEWS; i++)
        part.views[i] = tgi_view_narrow(&part.views[i], job->axis, begin, end - begin);
    if (tgi_move_picks(&part))
        job->failed = true;
}

/* No two threads may write along one lane: its updates must come in their order. */
static int axis_to_share(const tgi_picks *picks, int threads) {
    const tg_view *indexed = &picks->views[TGI_INDEXED];
    const bool writes = picks->picking != TGI_PICK_READ,
               shares_places = writes && tgi_picks_rows(picks);
    int best = -1;
    int64_t longest = shares_places ? ITEMS_PER_THREAD * threads - 1 : 1;
    for (int axis = 0; axis < indexed->rank - shares_places; axis++) {
        if ((!writes || indexed->strides[axis]) && indexed->shape[axis] > longest) {
            best = axis;
            longest = indexed->shape[axis];
            if (longest >= (int64_t)ITEMS_PER_THREAD * threads)
                break;
        }
    }
    return best;
}

static bool run_picks(const tgi_call *call, tg_error *err) {
    static const uint64_t zero;
    const tgi_cpu *cpu = tgi_cpu_of(call->device);
    const tg_op *op = call->step->op;
    const tg_view *x = call->operands[0], *result = call->results[0];
    picking job = {.failed = false};
    tgi_picks_of(&job.picks, op, (int)call->attrs[0].integer,
                 call->operands[call->step->operand_count > 2 ? 2 : 0], call->operands[1], result);
    if (job.picks.picking != TGI_PICK_READ) {
        const tg_view start = tgi_view_broadcast(
            op == &tgi_op_take_transposed ? &(tg_view){(void *)&zero, x->dtype} : x, result);
        tgi_cpu_copy(cpu, result, &start);
    }
    const tg_view *plain = job.picks.views;
    const bool by_rows = tgi_picks_rows(&job.picks);
    const int threads = tgi_threads_count(call->device->threads);
    job.axis = axis_to_share(&job.picks, threads);
    const int64_t count = job.axis >= 0 ? plain->shape[job.axis]
                          : by_rows && plain->shape[plain->rank - 1] >= LONG_ROW ? threads
                                                                                 : 1;
    job.share = job.picks.size / count + 1;
    tgi_cpu_split(cpu, count, tgi_view_count(plain) / count * (by_rows ? 1 : PICK_COST), pick_range,
                  &job);
    /* Alone, it meets the same bad index whatever the threads. */
    return !job.failed || tgi_run_picks(&job.picks, err);
}

const tgi_kernel tgi_cpu_picks = {.name = "picks", .operand_layout = TGI_STRIDED, .run = run_picks};

static bool run_window(const tgi_call *call, tg_error *err) {
    const tgi_cpu *cpu = tgi_cpu_of(call->device);
    const tg_view *x = call->operands[0], *result = call->results[0];
    const tg_view *update = call->step->operand_count > 2 ? call->operands[2] : NULL;
    tg_view window = update ? *result : *x;
    if (!tgi_narrow_to_window(&window, (int)call->attrs[0].integer, call->operands[1],
                              update ? update : result, err))
        return false;
    tgi_cpu_copy(cpu, result, update ? x : &window);
    if (update)
        tgi_cpu_copy(cpu, &window, update);
    return true;
}

const tgi_kernel tgi_cpu_window = {
    .name = "window", .operand_layout = TGI_STRIDED, .run = run_window};

static tgi_ranking ranking_of(const tgi_call *call) {
    return tgi_ranking_of(call->attrs, call->operands[0], call->results[0], call->results[1]);
}

static size_t sort_scratch_size(const tgi_call *call) {
    const tgi_ranking job = ranking_of(call);
    return tgi_cpu_scratch_size(call, job.lanes, tgi_ranking_scratch_size(&job));
}

static bool run_sort(const tgi_call *call, tg_error *err) {
    (void)err;
    tgi_ranking job = ranking_of(call);
    tgi_cpu_split_scratch(call, job.lanes, job.size * SCAN_COST + job.length * SORT_COST,
                          tgi_ranking_scratch_size(&job), tgi_rank_lanes, &job);
    return true;
}

const tgi_kernel tgi_cpu_sort = {
    .name = "sort", .scratch_size = sort_scratch_size, .run = run_sort};

static void count_range(void *context, int64_t begin, int64_t end) {
    const tgi_call *call = context;
    tgi_count_up((int64_t *)call->results[0]->data + begin,
                 (uint64_t)call->attrs[0].dims.dims[0].value + (uint64_t)begin, end - begin);
}

static bool run_iota(const tgi_call *call, tg_error *err) {
    (void)err;
    tgi_cpu_split(tgi_cpu_of(call->device), call->results[0]->shape[0], 1, count_range,
                  (void *)call);
    return true;
}

const tgi_kernel tgi_cpu_iota = {.name = "iota", .run = run_iota};
