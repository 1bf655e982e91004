/*
 * The work is a list of panels: those of every output, for each block of rows, for each matrix of
 * the batch. A task takes a run of that list, in spans whose sums stay in cache for the formula.
 */
#include "cpu/gemm/driver.h"

enum {
    STRIP_PANELS = TGI_BLOCK_PANELS,
    BLOCK_ROWS = 22 * TGI_ROW_MULTIPLE,
    SHORTEST_BLOCK = 2 * TGI_ROW_MULTIPLE,
    PASS_ROWS = 4 * BLOCK_ROWS, /* that are rounded at once */
    SPAN_SUMS = 2048,           /* a span of few rows has this many sums, or else one strip */
    IN_PLACE_ROWS = 12,         /* for more, it pays to pack a weight that has lines already */

    /* Estimates in nanoseconds. They decide how work is shared, and so change no result. */
    SHORTEST_TASK = 2000,
    USUAL_TASK = 10000,
    TASKS_PER_THREAD = 32,
    BYTES_PER_NANOSECOND = 20,
    FLOAT_PRODUCTS_PER_NANOSECOND = 50,
    INTEGER_PRODUCTS_PER_NANOSECOND = 150,
    ROUNDINGS_PER_NANOSECOND = 4,
};

/* Each worker's scratch, in bytes. */
typedef struct workspace {
    int64_t sums;  /* for each product */
    int64_t strip; /* for packed weights, and as much again for expanded ones */
    int64_t size;
} workspace;

typedef struct pass {
    const tgi_gemm *gemm;
    int64_t top, rows;
    unsigned roundings; /* a bit for each one in use */
    char *rounded[TGI_ROUNDING_COUNT];
    workspace workspace;
    char *workspaces;

    int64_t panels; /* of all the outputs */
    int64_t block_rows, blocks;
    int64_t unit;  /* panels that stay together */
    int64_t units; /* in a block */
    int64_t batches, tasks;
} pass;

/* Some rows of some panels of one output. */
typedef struct span {
    const pass *pass;
    int64_t offsets[3]; /* of the matrices within the batch, in elements */
    int64_t top, rows;
    int64_t panel, panels;
    char *workspace;
    int upcoming_count; /* for the last product, as in a block */
    tgi_tile upcoming[TGI_MAX_UPCOMING];
} span;

const tgi_formula tgi_gemm_copy = {.input_count = 1, .input_dtypes = {TG_F32}};

static bool is_integer(tgi_rounding rounding) {
    return rounding >= TGI_ROUND_INT8_32;
}

static int group_size_of(tgi_rounding rounding) {
    return is_integer(rounding) ? 32 << (rounding - TGI_ROUND_INT8_32) : 0;
}

tgi_rounding tgi_gemm_rounding(const tgi_cpu *cpu, tgi_weight_format format,
                               tg_precision precision) {
    if (precision == TG_PRECISION_EXACT)
        return TGI_ROUND_NONE;
    if (format.bits)
        return (tgi_rounding)(TGI_ROUND_INT8_32 + format.group_size / 64);
    return format.dtype == TG_BF16 && cpu->gemm->bf16 ? TGI_ROUND_BF16 : TGI_ROUND_NONE;
}

/* The spare cache line keeps the rows of a bf16 tile out of each other's cache sets. */
static int64_t rounded_stride(tgi_rounding rounding, int64_t k) {
    if (is_integer(rounding))
        return k + k / group_size_of(rounding) * TGI_GROUP_HEADER;
    return tgi_round_up(2 * k, TGI_ALIGNMENT) | TGI_ALIGNMENT;
}

static int64_t rounded_bytes(const tgi_gemm *gemm, tgi_rounding rounding) {
    return tgi_round_up(tgi_min(gemm->rows, PASS_ROWS) * rounded_stride(rounding, gemm->k),
                        TGI_ALIGNMENT);
}

static unsigned roundings_of(const tgi_gemm *gemm) {
    unsigned roundings = 0;
    for (int i = 0; i < gemm->output_count; i++)
        for (int j = 0; j < gemm->outputs[i].weight_count; j++)
            roundings |= 1U << gemm->outputs[i].weights[j].rounding;
    return roundings & ~(1U << TGI_ROUND_NONE);
}

static workspace workspace_of(const tgi_gemm *gemm) {
    const int64_t sums =
        tgi_max(SPAN_SUMS, tgi_min(gemm->rows, BLOCK_ROWS) * STRIP_PANELS * TGI_PANEL);
    const int64_t strip =
        tgi_min(TGI_BLOCK_LINES, tgi_round_up(gemm->k, 2) * TGI_BLOCK_PANELS) * TGI_LINE;
    return (workspace){sums * 4, strip, sums * 4 * TGI_MAX_PRODUCTS + 2 * strip};
}

size_t tgi_gemm_scratch_size(const tgi_gemm *gemm) {
    int64_t size = workspace_of(gemm).size * tgi_threads_count(gemm->cpu->device.threads);
    for (unsigned left = roundings_of(gemm); left; left &= left - 1)
        size += rounded_bytes(gemm, (tgi_rounding)__builtin_ctz(left));
    return (size_t)size;
}

static tgi_tile tile_at(tgi_tile tile, tg_dtype dtype, int64_t offset, int64_t row,
                        int64_t column) {
    offset += row * tile.row_stride + column * tile.step;
    tile.data = (char *)tile.data + offset * (dtype == TG_F32 ? 4 : (int64_t)tg_dtype_size(dtype));
    return tile;
}

/* Multiplying one weight. */

static const tgi_gemm_method *method_of(const tgi_gemm *gemm, tgi_rounding rounding) {
    const tgi_gemm_kernels *kernels = gemm->cpu->gemm;
    if (is_integer(rounding))
        return kernels->int8;
    return rounding == TGI_ROUND_BF16 ? kernels->bf16 : kernels->f32;
}

static bool should_expand(const tgi_gemm_method *method, const tgi_gemm_weight *weight,
                          int64_t rows) {
    const tgi_weight_format format = weight->format;
    if (is_integer(weight->rounding))
        return format.bits != 8 && rows > (format.bits == 4 ? method->direct_rows : 1);
    return format.bits || (method->expand && format.dtype != TG_F32 && rows > method->direct_rows);
}

/* As few blocks as the method allows, of nearly one depth. */
static int64_t block_depth(const tgi_gemm_method *method, tgi_weight_format format, int64_t k) {
    if (k <= method->depth)
        return k;
    return tgi_round_up(tgi_ceil_div(k, tgi_ceil_div(k, method->depth)),
                        format.bits ? format.group_size : TGI_CHUNK);
}

static void point_at_x(const span *at, tgi_rounding rounding, tgi_gemm_block *block) {
    const tgi_gemm *gemm = at->pass->gemm;
    block->x_step = gemm->x.step * 4;
    if (rounding == TGI_ROUND_NONE) {
        block->x_stride = gemm->x.row_stride * 4;
        block->x = (const char *)gemm->x.data + at->offsets[0] * 4 + at->top * block->x_stride;
    } else {
        block->x_stride = rounded_stride(rounding, gemm->k);
        block->x = at->pass->rounded[rounding] + (at->top - at->pass->top) * block->x_stride;
    }
}

static tgi_tile plain_part(const span *at, const tgi_gemm_weight *weight, int part, int64_t row,
                           int64_t k) {
    tgi_tile tile = weight->parts[part];
    const int64_t offset = at->offsets[1] + row * tile.row_stride +
                           tgi_weight_elements(weight->format, part, k) * tile.step;
    tile.data = (char *)tile.data + offset * tgi_weight_element_size(weight->format, part);
    return tile;
}

/* Gives `block` its weights from `panel` on, packing them into `spare` if they need it. */
static void point_at_weights(const span *at, const tgi_gemm_weight *weight, int64_t n,
                             int64_t panel, char *spare, tgi_gemm_block *block) {
    const tgi_gemm *gemm = at->pass->gemm;
    const tgi_weight_format format = weight->format;
    const int64_t row = panel * TGI_PANEL;
    block->format = format;
    block->line_stride = TGI_LINE;
    if (weight->panels) {
        block->panel_stride = tgi_panel_bytes(format, gemm->k);
        block->weights =
            weight->panels + panel * block->panel_stride + tgi_panel_bytes(format, block->first);
        return;
    }
    /* f32 with adjacent columns already has lines, which few rows had better read in place. */
    if (!format.bits && format.dtype == TG_F32 && weight->parts[0].row_stride == 1 &&
        row + block->panels * TGI_PANEL <= n && at->rows <= IN_PLACE_ROWS) {
        block->weights = plain_part(at, weight, 0, row, block->first).data;
        block->panel_stride = TGI_LINE;
        block->line_stride = weight->parts[0].step * 4;
        return;
    }
    block->weights = spare;
    block->panel_stride = tgi_panel_bytes(format, block->depth);
    for (int64_t i = 0; i < block->panels; i++) {
        tgi_tile parts[TGI_WEIGHT_PARTS];
        for (int part = 0; part < tgi_weight_part_count(format); part++)
            parts[part] = plain_part(at, weight, part, row + i * TGI_PANEL, block->first);
        gemm->cpu->gemm->pack(format, parts, tgi_min(TGI_PANEL, n - row - i * TGI_PANEL),
                              block->depth, spare + i * block->panel_stride);
    }
}

/* `panels` are what is left of the packed weight, from the block's own on. */
static void point_ahead(int64_t k, int64_t depth, int64_t panels, tgi_gemm_block *block) {
    const int64_t left = k - block->first - block->depth;
    if (!left && panels < 2 * block->panels)
        return;
    block->ahead = block->weights + tgi_panel_bytes(block->format, block->depth) +
                   (left ? 0 : (block->panels - 1) * block->panel_stride);
    block->ahead_bytes = tgi_panel_bytes(block->format, left ? tgi_min(left, depth) : depth);
    block->ahead_stride = block->panel_stride;
}

static void multiply_expanded(const tgi_gemm_method *method, char *spare, tgi_gemm_block *block) {
    const int64_t stride = tgi_round_up(block->depth, 2) * TGI_LINE;
    for (int64_t i = 0; i < block->panels; i++)
        method->expand(block->format, block->weights + i * block->panel_stride, spare + i * stride,
                       block->depth);
    block->weights = spare;
    block->panel_stride = stride;
    method->multiply_expanded(block);
}

static void multiply_span(const span *at, const tgi_gemm_weight *weight, int64_t n,
                          const tgi_tile *sums) {
    const tgi_gemm *gemm = at->pass->gemm;
    const workspace *room = &at->pass->workspace;
    char *spare = at->workspace + TGI_MAX_PRODUCTS * room->sums;
    const tgi_gemm_method *method = method_of(gemm, weight->rounding);
    const bool expands = should_expand(method, weight, at->rows);
    const bool streams = weight->panels && !expands && at->rows <= method->stream_rows;
    const int64_t panels = streams ? at->panels : method->panels;
    const int64_t depth = streams ? gemm->k : block_depth(method, weight->format, gemm->k);
    tgi_gemm_block block;
    block.rows = at->rows;
    block.sums_stride = sums->row_stride;
    point_at_x(at, weight->rounding, &block);
    for (int64_t panel = 0; panel < at->panels; panel += panels) {
        block.panels = tgi_min(panels, at->panels - panel);
        block.sums = (float *)sums->data + panel * TGI_PANEL;
        for (block.first = 0; block.first < gemm->k; block.first += depth) {
            block.depth = tgi_min(depth, gemm->k - block.first);
            point_at_weights(at, weight, n, at->panel + panel, spare, &block);
            block.ahead = block.x;
            block.ahead_bytes = block.ahead_stride = 0;
            if (weight->panels && !streams)
                point_ahead(gemm->k, depth, tgi_ceil_div(n, TGI_PANEL) - at->panel - panel, &block);
            block.upcoming_count = block.first + depth >= gemm->k ? at->upcoming_count : 0;
            for (int i = 0; i < block.upcoming_count; i++)
                block.upcoming[i] = tile_at(at->upcoming[i], TG_F32, 0, 0, panel * TGI_PANEL);
            if (expands)
                multiply_expanded(method, spare + room->strip, &block);
            else
                method->multiply(&block);
        }
    }
    for (int64_t row = 0; !gemm->k && row < at->rows; row++)
        memset((float *)sums->data + row * sums->row_stride, 0, at->panels * TGI_LINE);
}

static void expect(span *at, const tgi_tile *tile, tg_dtype dtype) {
    if (dtype == TG_F32 && tile->step == 1 && tile->row_stride &&
        at->upcoming_count < TGI_MAX_UPCOMING)
        at->upcoming[at->upcoming_count++] = *tile;
}

static void run_span(span *at, const tgi_gemm_output *output) {
    const int64_t column = at->panel * TGI_PANEL;
    const int64_t width = at->panels * TGI_PANEL;
    const tgi_formula *formula = output->formula;
    const tgi_tile result = tile_at(output->result, output->dtype, at->offsets[2], at->top, column);
    at->upcoming_count = 0;
    if (!formula->term_count && result.step == 1 && column + width <= output->n) {
        multiply_span(at, &output->weights[0], output->n, &result);
        return;
    }
    tgi_tile inputs[TGI_MAX_FORMULA_INPUTS];
    for (int i = output->weight_count; i < formula->input_count; i++) {
        const tg_view *extra = output->extras[i - output->weight_count];
        inputs[i] = tile_at(tgi_tile_of(extra), extra->dtype, 0, at->top, column);
    }
    for (int i = 0; i < output->weight_count; i++) {
        if (i == output->weight_count - 1 && at->rows > TGI_ROW_MULTIPLE) {
            expect(at, &result, output->dtype);
            for (int j = output->weight_count; j < formula->input_count; j++)
                expect(at, &inputs[j], formula->input_dtypes[j]);
        }
        inputs[i] = (tgi_tile){at->workspace + i * at->pass->workspace.sums, width, 1};
        multiply_span(at, &output->weights[i], output->n, &inputs[i]);
    }
    tgi_cpu_formula(at->pass->gemm->cpu, formula, inputs, &result, at->rows,
                    tgi_min(width, output->n - column));
}

/* Sharing the work. */

/* Panels `first` to `end` of a block, counted through all the outputs. */
static void run_panels(const pass *work, int64_t batch, int64_t block, int64_t first, int64_t end,
                       int worker) {
    const tgi_gemm *gemm = work->gemm;
    span at = {.pass = work,
               .top = work->top + block * work->block_rows,
               .rows = tgi_min(work->block_rows, work->rows - block * work->block_rows),
               .workspace = work->workspaces + worker * work->workspace.size};
    for (int i = 0; gemm->batch_rank && i < 3; i++)
        at.offsets[i] = tgi_view_offset(gemm->batch_views[i], gemm->batch_rank, batch);
    const int64_t longest =
        STRIP_PANELS * tgi_max(1, SPAN_SUMS / (STRIP_PANELS * TGI_PANEL) / at.rows);
    for (int i = 0; i < gemm->output_count; i++) {
        const int64_t panels = tgi_ceil_div(gemm->outputs[i].n, TGI_PANEL);
        const int64_t stop = tgi_min(end, panels);
        for (at.panel = tgi_max(first, 0); at.panel < stop; at.panel += at.panels) {
            at.panels = tgi_min(longest, stop - at.panel);
            run_span(&at, &gemm->outputs[i]);
        }
        first -= panels;
        end -= panels;
    }
}

/* Where part `index` starts, if `total` is cut into `parts` that differ by at most one. */
static int64_t share(int64_t total, int64_t parts, int64_t index) {
    return total / parts * index + total % parts * index / parts;
}

static void multiply_task(void *context, int64_t task, int worker) {
    const pass *work = context;
    const int64_t total = work->batches * work->blocks * work->units;
    const int64_t end = share(total, work->tasks, task + 1);
    for (int64_t next = share(total, work->tasks, task); next < end;) {
        const int64_t block = next / work->units;
        const int64_t first = next % work->units;
        const int64_t count = tgi_min(work->units - first, end - next);
        run_panels(work, block / work->blocks, block % work->blocks, first * work->unit,
                   (first + count) * work->unit, worker);
        next += count;
    }
}

static void round_rows(const pass *work, int64_t first, int64_t end) {
    const tgi_gemm *gemm = work->gemm;
    const tgi_tile x = tile_at(gemm->x, TG_F32, 0, work->top + first, 0);
    for (unsigned left = work->roundings; left; left &= left - 1) {
        const tgi_rounding rounding = (tgi_rounding)__builtin_ctz(left);
        const int64_t stride = rounded_stride(rounding, gemm->k);
        method_of(gemm, rounding)
            ->round(&x, end - first, gemm->k, group_size_of(rounding),
                    work->rounded[rounding] + first * stride, stride);
    }
}

static void round_task(void *context, int64_t task, int worker) {
    (void)worker;
    const pass *work = context;
    const int64_t total = tgi_ceil_div(work->rows, TGI_ROW_MULTIPLE);
    round_rows(work, share(total, work->tasks, task) * TGI_ROW_MULTIPLE,
               tgi_min(work->rows, share(total, work->tasks, task + 1) * TGI_ROW_MULTIPLE));
}

/* As many for each thread, unless there is too little to share. */
static int64_t task_count(double nanoseconds, int64_t threads) {
    if (threads == 1 || nanoseconds < 2 * SHORTEST_TASK)
        return 1;
    if (nanoseconds < (double)threads * SHORTEST_TASK)
        return (int64_t)(nanoseconds / SHORTEST_TASK);
    const double each = nanoseconds / (double)(threads * USUAL_TASK);
    return threads * (each < TASKS_PER_THREAD ? (int64_t)each + 1 : TASKS_PER_THREAD);
}

static double estimate_time(const pass *work) {
    const tgi_gemm *gemm = work->gemm;
    const double products = (double)work->rows * (double)gemm->k * TGI_PANEL;
    double time = 0;
    for (int i = 0; i < gemm->output_count; i++) {
        for (int j = 0; j < gemm->outputs[i].weight_count; j++) {
            const tgi_gemm_weight *weight = &gemm->outputs[i].weights[j];
            const double panel =
                (double)(tgi_panel_bytes(weight->format, gemm->k) + work->rows * TGI_LINE) *
                    (1.0 / BYTES_PER_NANOSECOND) +
                products * (is_integer(weight->rounding) ? 1.0 / INTEGER_PRODUCTS_PER_NANOSECOND
                                                         : 1.0 / FLOAT_PRODUCTS_PER_NANOSECOND);
            time += panel * (double)tgi_ceil_div(gemm->outputs[i].n, TGI_PANEL);
        }
    }
    return time * (double)work->batches;
}

/* Prefers tall blocks and whole strips, and gives them up as far as the threads need. */
static void cut_work(pass *work, int64_t threads) {
    const int64_t wanted = tgi_min(work->tasks, 4 * threads);
    const int64_t strips = work->batches * tgi_ceil_div(work->panels, STRIP_PANELS);
    const int64_t blocks =
        tgi_max(tgi_ceil_div(work->rows, BLOCK_ROWS),
                tgi_min(tgi_ceil_div(wanted, strips), work->rows / SHORTEST_BLOCK));
    work->block_rows = tgi_round_up(tgi_ceil_div(work->rows, blocks), TGI_ROW_MULTIPLE);
    work->blocks = tgi_ceil_div(work->rows, work->block_rows);
    work->unit = strips * work->blocks >= 8 * threads ? STRIP_PANELS : 1;
    work->units = tgi_ceil_div(work->panels, work->unit);
    work->tasks = tgi_min(work->tasks, work->batches * work->blocks * work->units);
}

static void run_pass(pass *work) {
    const tgi_gemm *gemm = work->gemm;
    tgi_threads *threads = gemm->cpu->device.threads;
    const int thread_count = tgi_threads_count(threads);
    if (work->roundings) {
        const double time = (double)(work->rows * gemm->k) / ROUNDINGS_PER_NANOSECOND;
        work->tasks =
            tgi_min(task_count(time, thread_count), tgi_ceil_div(work->rows, TGI_ROW_MULTIPLE));
        if (work->tasks == 1)
            round_rows(work, 0, work->rows);
        else
            tgi_parallel(threads, work->tasks, round_task, work);
    }
    work->tasks = thread_count > 1 ? task_count(estimate_time(work), thread_count) : 1;
    if (work->tasks == 1 && work->batches == 1 && work->rows <= BLOCK_ROWS) {
        work->block_rows = work->rows;
        run_panels(work, 0, 0, 0, work->panels, 0);
        return;
    }
    cut_work(work, thread_count);
    tgi_parallel(work->tasks > 1 ? threads : NULL, work->tasks, multiply_task, work);
}

void tgi_gemm_run(const tgi_gemm *gemm, void *scratch) {
    pass work;
    work.gemm = gemm;
    work.roundings = roundings_of(gemm);
    work.workspace = workspace_of(gemm);
    work.workspaces = scratch;
    for (unsigned left = work.roundings; left; left &= left - 1) {
        const tgi_rounding rounding = (tgi_rounding)__builtin_ctz(left);
        work.rounded[rounding] = work.workspaces;
        work.workspaces += rounded_bytes(gemm, rounding);
    }
    work.batches = 1;
    for (int axis = 0; axis < gemm->batch_rank; axis++)
        work.batches *= gemm->batch_views[2]->shape[axis];
    work.panels = 0;
    for (int i = 0; i < gemm->output_count; i++)
        work.panels += tgi_ceil_div(gemm->outputs[i].n, TGI_PANEL);
    if (!work.panels || !work.batches)
        return;
    for (work.top = 0; work.top < gemm->rows; work.top += work.rows) {
        work.rows = tgi_min(work.roundings ? PASS_ROWS : gemm->rows, gemm->rows - work.top);
        run_pass(&work);
    }
}
