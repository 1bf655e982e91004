/* Elementwise steps and copies: cuts views of any strides into tiles. */
#include "cpu/kernels.h"

#include <stdlib.h>

enum { LEAST_BLOCK = 4096, LARGEST_BLOCK = 32768, BLOCKS_PER_THREAD = 8, TRANSPOSED_SIDE = 64 };

typedef struct map_job {
    const tgi_cpu *cpu;
    const tgi_formula *formula;
    int view_count;
    int64_t interleaved; /* how many outer places take turns at each band of rows */
    int64_t block_rows, block_columns, row_blocks, column_blocks;
    tg_view views[1 + TGI_MAX_FORMULA_INPUTS]; /* the result, then the inputs */
} map_job;

static void swap_axes(map_job *job, int a, int b) {
    for (tg_view *view = job->views; view < job->views + job->view_count; view++) {
        const int64_t size = view->shape[a], stride = view->strides[a];
        view->shape[a] = view->shape[b];
        view->strides[a] = view->strides[b];
        view->shape[b] = size;
        view->strides[b] = stride;
    }
}

/* Where the last two axes make a tiny tile, the longest axis gives the rows instead. */
static void lengthen_tiny_tiles(map_job *job) {
    enum { TINY = 48 };
    const int64_t *shape = job->views[0].shape;
    const int rows = job->views[0].rank - 2;
    int longest = rows;
    for (int axis = 0; axis < rows && shape[rows] * shape[rows + 1] < TINY; axis++)
        longest = shape[axis] > shape[longest] ? axis : longest;
    if (shape[longest] < TINY || longest == rows)
        return;
    swap_axes(job, longest, rows);
    job->interleaved = tgi_view_count(job->views) / (shape[rows] * shape[rows + 1]);
}

/* Puts the axes in the order in which the result lies in memory, and leaves two or more. */
static void order_axes(map_job *job) {
    const int64_t *strides = job->views[0].strides;
    for (int axis = 1; axis < job->views[0].rank; axis++)
        for (int at = axis; at > 0 && llabs(strides[at - 1]) < llabs(strides[at]); at--)
            swap_axes(job, at - 1, at);
    tgi_views_simplify(job->views, job->view_count);
    if (job->views[0].rank > 1) {
        lengthen_tiny_tiles(job);
        return;
    }
    for (tg_view *view = job->views; view < job->views + job->view_count; view++) {
        view->rank = 2;
        view->shape[1] = view->shape[0];
        view->strides[1] = view->strides[0];
        view->shape[0] = 1;
    }
}

/* If an input is transposed, makes its consecutive axis the rows of the tiles. */
static bool align_with_transposed_input(map_job *job) {
    const int last = job->interleaved > 1 ? 0 : job->views[0].rank - 1;
    for (const tg_view *view = job->views + 1; view < job->views + job->view_count; view++) {
        for (int axis = 0; axis < last && llabs(view->strides[last]) > 1; axis++) {
            if (view->strides[axis] == 1) {
                swap_axes(job, axis, last - 1);
                return true;
            }
        }
    }
    return false;
}

/*
 * Short rows would leave vectors half empty. If each tile is dense or repeats one row, groups of
 * rows run as one, beside copies of the repeated rows. It returns how many rows it did.
 */
static int64_t run_joined_rows(const map_job *job, const tgi_tile *tiles, int64_t rows,
                               int64_t columns) {
    enum { GROUP = 32, LEAST_GROUPS = 4, ROOM = 8192 };
    _Alignas(TGI_ALIGNMENT) char copies[ROOM];
    tgi_tile joined[1 + TGI_MAX_FORMULA_INPUTS];
    if (rows < (int64_t)GROUP * LEAST_GROUPS || columns % (GROUP / 2) == 0)
        return 0;
    int64_t used = 0;
    for (int i = 0; i < job->view_count; i++) {
        const tgi_tile *tile = &tiles[i];
        joined[i] = (tgi_tile){tile->data, tile->row_stride * GROUP, tile->step};
        if (tile->row_stride == tile->step * columns)
            continue;
        const int64_t size = tgi_size_of(job->views[i].dtype);
        joined[i] = (tgi_tile){copies + used, 0, 1};
        used += GROUP * columns * size;
        if (tile->row_stride || used > ROOM)
            return 0;
        job->cpu->vector->copy(&(tgi_tile){joined[i].data, columns, 1}, tile, (size_t)size, GROUP,
                               columns);
    }
    tgi_cpu_formula(job->cpu, job->formula, joined + 1, joined, rows / GROUP, GROUP * columns);
    return rows & -GROUP;
}

static void map_blocks(void *context, int64_t begin, int64_t end) {
    const map_job *job = context;
    const int outer_rank = job->views[0].rank - 2;
    const int64_t *shape = job->views[0].shape + outer_rank;
    for (int64_t block = begin; block < end; block++) {
        const int64_t turn = block % job->interleaved, place = block / job->interleaved;
        const int64_t band = place / job->column_blocks, outer = band / job->row_blocks + turn;
        const int64_t row = band % job->row_blocks * job->block_rows;
        const int64_t column = place % job->column_blocks * job->block_columns;
        tgi_tile tiles[1 + TGI_MAX_FORMULA_INPUTS];
        for (int i = 0; i < job->view_count; i++) {
            const tg_view *view = &job->views[i];
            const int64_t *strides = view->strides + outer_rank;
            const int64_t offset =
                tgi_view_offset(view, outer_rank, outer) + row * strides[0] + column * strides[1];
            tiles[i] = (tgi_tile){tgi_view_at(view, offset), strides[0], strides[1]};
        }
        const int64_t rows = tgi_min(job->block_rows, shape[0] - row);
        const int64_t columns = tgi_min(job->block_columns, shape[1] - column);
        const int64_t done = run_joined_rows(job, tiles, rows, columns);
        for (int i = 0; done && done < rows && i < job->view_count; i++)
            tiles[i] = tgi_tile_from(&tiles[i], job->views[i].dtype, done, 0);
        tgi_cpu_formula(job->cpu, job->formula, tiles + 1, tiles, rows - done, columns);
    }
}

static void map(const tgi_cpu *cpu, const tgi_formula *formula, const tg_view *const *inputs,
                const tg_view *result) {
    const int64_t count = tgi_view_count(result);
    if (!count)
        return;
    map_job job; /* not zeroed, since most of its views go unused */
    job.cpu = cpu;
    job.interleaved = 1;
    job.formula = formula;
    job.view_count = 1 + formula->input_count;
    job.views[0] = *result;
    for (int i = 0; i < formula->input_count; i++)
        job.views[1 + i] = *inputs[i];
    order_axes(&job);
    const int64_t tallest = align_with_transposed_input(&job) ? TRANSPOSED_SIDE : 1;
    /* A large block spreads the cost of starting the formula. */
    const int64_t share = count / BLOCKS_PER_THREAD / tgi_threads_count(cpu->device.threads);
    const int64_t elements =
        tallest > 1 ? LEAST_BLOCK : tgi_max(LEAST_BLOCK, tgi_min(share, LARGEST_BLOCK));

    const int64_t *shape = job.views[0].shape + job.views[0].rank - 2;
    job.block_columns = tgi_min(shape[1], elements / tgi_min(shape[0], tallest) & -TRANSPOSED_SIDE);
    job.block_rows = tgi_min(shape[0], elements / job.block_columns);
    job.row_blocks = tgi_ceil_div(shape[0], job.block_rows);
    job.column_blocks = tgi_ceil_div(shape[1], job.block_columns);
    const int64_t blocks = count / (shape[0] * shape[1]) * job.row_blocks * job.column_blocks;
    tgi_cpu_split(cpu, blocks, count / blocks * tgi_max(formula->term_count, 1), map_blocks, &job);
}

void tgi_cpu_copy(const tgi_cpu *cpu, const tg_view *to, const tg_view *from) {
    map(cpu, &(tgi_formula){.input_count = 1, .input_dtypes = {from->dtype}}, &from, to);
}

static bool run_map(const tgi_call *call, tg_error *err) {
    (void)err;
    map(tgi_cpu_of(call->device), call->step->formula, call->operands, call->results[0]);
    return true;
}

const tgi_kernel tgi_cpu_map = {
    .name = "map", .operand_layout = TGI_STRIDED, .result_layout = TGI_STRIDED, .run = run_map};
