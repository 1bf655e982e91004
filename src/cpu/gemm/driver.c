/*
 * The work is a list of panels: those of every output, for each block of rows, for each matrix of
 * the batch. A task takes a run of that list, in spans whose sums stay in cache for the formula.
 * With routes, a block also ends wherever the rows go on to another matrix.
 */
#include "cpu/gemm/forms.h"

enum {
    STRIP_PANELS = TGI_BLOCK_PANELS,
    BLOCK_ROWS = 22 * TGI_ROW_MULTIPLE,
    SHORTEST_BLOCK = 2 * TGI_ROW_MULTIPLE,
    PASS_ROWS = 2 * BLOCK_ROWS, /* that are rounded at once */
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
    int64_t size;  /* which ends with room for the sums of a span's remainders */
} workspace;

typedef struct pass {
    const tgi_gemm *gemm;
    int64_t top, rows;
    tgi_forms forms;
    workspace workspace;
    char *workspaces;

    int64_t panels; /* of all the outputs */
    int64_t block_rows, blocks;
    int16_t block_tops[PASS_ROWS + 1]; /* only with routes */
    int64_t unit;                      /* panels that stay together */
    int64_t units;                     /* in a block */
    int64_t batches, tasks;
} pass;

/* Some rows of some panels of one output. */
typedef struct span {
    const pass *pass;
    int64_t offsets[3]; /* of the matrices within the batch, in elements */
    int64_t matrix;     /* of a stack */
    int64_t top, rows;
    int64_t panel, panels;
    char *workspace;
    int upcoming_count; /* for the last product, as in a block */
    tgi_tile *upcoming; /* apart, since clearing it would show in the time of a small layer */
} span;

const tgi_formula tgi_gemm_copy = TGI_COPY_FORMULA(TG_F32);

static workspace workspace_of(const tgi_gemm *gemm, const tgi_forms *forms) {
    const int64_t sums =
        tgi_max(SPAN_SUMS, tgi_min(gemm->rows, BLOCK_ROWS) * STRIP_PANELS * TGI_PANEL);
    const int64_t strip =
        tgi_min(TGI_BLOCK_LINES, tgi_round_up(gemm->k, 2) * TGI_BLOCK_PANELS) * TGI_LINE;
    return (workspace){
        sums * 4, strip,
        tgi_max((sums * TGI_MAX_PRODUCTS + SPAN_SUMS) * 4 + 2 * strip, forms->spare_size)};
}

size_t tgi_gemm_scratch_size(const tgi_gemm *gemm) {
    tgi_forms forms;
    tgi_forms_place(gemm, tgi_min(gemm->rows, PASS_ROWS), NULL, &forms);
    return (size_t)(forms.size +
                    workspace_of(gemm, &forms).size * tgi_threads_count(gemm->cpu->device.threads));
}

static tgi_tile tile_at(tgi_tile tile, tg_dtype dtype, int64_t offset, int64_t row,
                        int64_t column) {
    offset += row * tile.row_stride + column * tile.step;
    tile.data = (char *)tile.data + offset * (dtype == TG_F32 ? 4 : (int64_t)tg_dtype_size(dtype));
    return tile;
}

/* Multiplying one weight. */

static bool should_expand(const tgi_gemm_method *method, const tgi_gemm_block *block) {
    const tgi_weight_format *format = &block->format;
    if (!method->expand)
        return false;
    if (format->quant.bits)
        return block->rows > 1 || !tgi_has_float_codes(format);
    const tg_dtype own = block->rounding.kind == TGI_ROUND_BF16 ? TG_BF16 : TG_F32;
    return format->dtype != own && block->rows > method->direct_rows;
}

/* Dense weights take as few blocks as the method allows, of nearly one depth. */
static int64_t block_depth(const tgi_gemm_method *method, const tgi_weight_format *format,
                           int64_t k) {
    if (k <= method->depth)
        return k;
    if (format->quant.bits)
        return method->depth / TGI_SLAB * TGI_SLAB;
    return tgi_round_up(tgi_ceil_div(k, tgi_ceil_div(k, method->depth)), TGI_PANEL);
}

static void point_at_x(const span *at, const tgi_form *copy, tgi_gemm_block *block) {
    const pass *work = at->pass;
    block->rounding = copy ? copy->rounding : (tgi_rounding){TGI_ROUND_NONE};
    if (copy) {
        block->x_step = 4;
        block->x_stride = copy->stride;
        block->x = copy->rows + (at->top - work->top) * copy->stride;
    } else {
        const tgi_rows x = tgi_rows_of(work->gemm);
        block->x_step = work->gemm->x.step * 4;
        block->x_stride = x.stride * 4;
        block->x = (const char *)(tgi_row_at(&x, at->top) + at->offsets[0]);
    }
}

static tgi_tile plain_part(const span *at, const tgi_gemm_weight *weight, int part, int64_t row,
                           int64_t k) {
    const tgi_weight_format *format = &weight->format;
    const tgi_gemm_routes *routes = at->pass->gemm->routes;
    const tg_dtype dtype = format->quant.bits
                               ? tgi_quant_part_dtype(format->quant, part, format->dtype)
                               : format->dtype;
    return tile_at(weight->parts[part], dtype,
                   routes ? at->matrix * routes->matrix_strides[part] : at->offsets[1], row,
                   tgi_weight_elements(format, part, k));
}

/* Gives `block` its weights from `panel` on, packing them into `spare` if they need it. */
static void point_at_weights(const span *at, const tgi_gemm_weight *weight, int64_t n,
                             int64_t panel, char *spare, tgi_gemm_block *block) {
    const tgi_gemm *gemm = at->pass->gemm;
    const tgi_weight_format *format = &weight->format;
    const int64_t row = panel * TGI_PANEL;
    block->line_stride = TGI_LINE;
    if (weight->panels) {
        panel += at->matrix * tgi_ceil_div(n, TGI_PANEL);
        block->panel_stride = tgi_panel_bytes(format, gemm->k);
        block->weights =
            weight->panels + panel * block->panel_stride + tgi_panel_bytes(format, block->first);
        return;
    }
    /* f32 with adjacent columns already has lines, which few rows had better read in place. */
    if (!format->quant.bits && format->dtype == TG_F32 && !block->rounding.kind &&
        weight->parts[0].row_stride == 1 && row + block->panels * TGI_PANEL <= n &&
        at->rows <= IN_PLACE_ROWS) {
        block->weights = plain_part(at, weight, 0, row, block->first).data;
        block->panel_stride = TGI_LINE;
        block->line_stride = weight->parts[0].step * 4;
        return;
    }
    block->weights = spare;
    block->panel_stride = tgi_panel_bytes(format, block->depth);
    const int part_count = tgi_quant_part_count(format->quant);
    for (int64_t i = 0; i < block->panels; i++) {
        tgi_tile parts[TGI_MAX_PARTS];
        for (int part = 0; part < part_count; part++)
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
    block->ahead = block->weights + tgi_panel_bytes(&block->format, block->depth) +
                   (left ? 0 : (block->panels - 1) * block->panel_stride);
    block->ahead_bytes = tgi_panel_bytes(&block->format, left ? tgi_min(left, depth) : depth);
    block->ahead_stride = block->panel_stride;
}

static void multiply_expanded(const tgi_gemm_method *method, tgi_gemm_block *block) {
    const int64_t stride = tgi_round_up(block->depth, 2) * TGI_LINE;
    for (int64_t i = 0; i < block->panels; i++)
        method->expand(&block->format, block->weights + i * block->panel_stride,
                       block->spare + i * stride, block->depth);
    block->weights = block->spare;
    block->panel_stride = stride;
    method->multiply_expanded(block);
}

static void multiply_as(const span *at, const tgi_gemm_weight *weight, const tgi_form *copy,
                        int64_t n, const tgi_tile *sums) {
    const tgi_gemm *gemm = at->pass->gemm;
    const workspace *room = &at->pass->workspace;
    char *spare = at->workspace + TGI_MAX_PRODUCTS * room->sums;
    tgi_gemm_block block;
    block.format = weight->format;
    block.rows = at->rows;
    block.sums_stride = sums->row_stride;
    block.spare = spare + room->strip;
    point_at_x(at, copy, &block);
    const tgi_gemm_method *method = tgi_method_of(gemm, block.rounding);
    const bool expands = should_expand(method, &block);
    const bool is_direct = weight->panels && !expands;
    const bool is_narrow = is_direct && weight->format.dtype == TG_F32 &&
                           at->rows > method->stream_rows && at->rows <= method->narrow_rows;
    const bool streams =
        is_direct && at->rows <= (is_narrow ? method->tall_rows : method->stream_rows);
    const int64_t panels = is_narrow ? 1 : streams ? at->panels : method->panels;
    const int64_t depth = streams ? gemm->k : block_depth(method, &weight->format, gemm->k);
    for (int64_t panel = 0; panel < at->panels; panel += panels) {
        block.panels = tgi_min(panels, at->panels - panel);
        block.idle_columns = tgi_max((at->panel + panel + block.panels) * TGI_PANEL - n, 0);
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
                multiply_expanded(method, &block);
            else
                method->multiply(&block);
        }
    }
    for (int64_t row = 0; !gemm->k && row < at->rows; row++)
        memset((float *)sums->data + row * sums->row_stride, 0, at->panels * TGI_LINE);
}

/* For a span of up to TGI_ROW_MULTIPLE rows. */
static void repair_rows(const span *at, const tgi_gemm_weight *weight, const tgi_form *copy,
                        int64_t n, const tgi_tile *sums) {
    const uint8_t *repairs = copy->repairs + (at->top - at->pass->top);
    const int64_t width = at->panels * TGI_PANEL;
    float *coarse[TGI_ROW_MULTIPLE];
    int64_t count = 0;
    span some = *at;
    some.rows = 1;
    for (int64_t row = 0; row < at->rows; row++, some.top++) {
        const tgi_tile own = tile_at(*sums, TG_F32, 0, row, 0);
        if (repairs[row] == TGI_REPAIR_COARSE)
            coarse[count++] = own.data;
        else if (repairs[row])
            multiply_as(&some, weight, NULL, n, &own);
    }
    if (!count)
        return;
    float *rest = (float *)(at->workspace + at->pass->workspace.size) - SPAN_SUMS;
    some.top = at->top;
    some.rows = count;
    multiply_as(&some, weight, &(tgi_form){copy->rounding, copy->stride, copy->remainders}, n,
                &(tgi_tile){rest, width, 1});
    for (int64_t i = 0; i < count; i++)
        for (int64_t j = 0; j < at->panels * TGI_PANEL; j++)
            coarse[i][j] += rest[i * width + j];
}

static void multiply_span(const span *at, const tgi_gemm_weight *weight, int64_t n,
                          const tgi_tile *sums) {
    const tgi_form *copy = tgi_forms_find(&at->pass->forms, weight->rounding);
    multiply_as(at, weight, copy, n, sums);
    for (int64_t row = 0; copy && copy->has_repairs && row < at->rows; row += TGI_ROW_MULTIPLE) {
        span some = *at;
        some.top += row;
        some.rows = tgi_min(TGI_ROW_MULTIPLE, at->rows - row);
        some.upcoming_count = 0;
        const tgi_tile own = tile_at(*sums, TG_F32, 0, row, 0);
        repair_rows(&some, weight, copy, n, &own);
    }
}

static void run_routed_span(const span *at, const tgi_gemm_output *output) {
    const int64_t column = at->panel * TGI_PANEL;
    const int64_t width = at->panels * TGI_PANEL;
    const int64_t *offsets = at->pass->gemm->routes->result_offsets + at->top;
    multiply_span(at, &output->weights[0], output->n, &(tgi_tile){at->workspace, width, 1});
    for (int64_t row = 0; row < at->rows; row++)
        memcpy((float *)output->result.data + offsets[row] + column,
               (float *)at->workspace + row * width, tgi_min(width, output->n - column) * 4);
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
        /* A bias is as far from the cache as its weights are. */
        if (!inputs[i].row_stride && inputs[i].step && extra->dtype == TG_F32)
            for (int64_t j = 0; j < width; j += TGI_ALIGNMENT / 4)
                __builtin_prefetch((const float *)inputs[i].data + j);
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

/* Within the pass. */
static int64_t block_top(const pass *work, int64_t block) {
    if (work->gemm->routes)
        return work->block_tops[block];
    return tgi_min(block * work->block_rows, work->rows);
}

/* Panels `first` to `end` of a block, counted through all the outputs. */
static void run_panels(const pass *work, int64_t batch, int64_t block, int64_t first, int64_t end,
                       int worker) {
    const tgi_gemm *gemm = work->gemm;
    tgi_tile upcoming[TGI_MAX_UPCOMING];
    span at = {.pass = work,
               .upcoming = upcoming,
               .top = work->top + block_top(work, block),
               .rows = block_top(work, block + 1) - block_top(work, block),
               .workspace = work->workspaces + worker * work->workspace.size};
    if (gemm->routes)
        at.matrix = gemm->routes->matrices[at.top];
    for (int i = 0; gemm->batch_rank && i < 3; i++)
        at.offsets[i] = tgi_view_offset(gemm->batch_views[i], gemm->batch_rank, batch);
    const int64_t longest =
        STRIP_PANELS * tgi_max(1, SPAN_SUMS / (STRIP_PANELS * TGI_PANEL) / tgi_max(at.rows, 1));
    for (int i = 0; i < gemm->output_count; i++) {
        const int64_t panels = tgi_ceil_div(gemm->outputs[i].n, TGI_PANEL);
        const int64_t stop = tgi_min(end, panels);
        for (at.panel = tgi_max(first, 0); at.panel < stop; at.panel += at.panels) {
            at.panels = tgi_min(longest, stop - at.panel);
            if (gemm->routes)
                run_routed_span(&at, &gemm->outputs[i]);
            else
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

static void round_rows(pass *work, int64_t first, int64_t end, int worker) {
    tgi_forms_fill(work->gemm, &work->forms, work->top, first, end,
                   (float *)(work->workspaces + worker * work->workspace.size));
}

/* The pieces that can be rounded apart. */
static int64_t rounding_units(const pass *work) {
    return work->gemm->routes ? work->blocks : tgi_ceil_div(work->rows, TGI_ROW_MULTIPLE);
}

static void round_task(void *context, int64_t task, int worker) {
    pass *work = context;
    const int64_t first = share(rounding_units(work), work->tasks, task);
    const int64_t end = share(rounding_units(work), work->tasks, task + 1);
    if (!work->gemm->routes)
        round_rows(work, first * TGI_ROW_MULTIPLE, tgi_min(work->rows, end * TGI_ROW_MULTIPLE),
                   worker);
    for (int64_t block = first; work->gemm->routes && block < end; block++)
        round_rows(work, block_top(work, block), block_top(work, block + 1), worker);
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
    const int64_t matrices = gemm->routes ? work->blocks : 1;
    double time = 0;
    for (int i = 0; i < gemm->output_count; i++) {
        for (int j = 0; j < gemm->outputs[i].weight_count; j++) {
            const tgi_gemm_weight *weight = &gemm->outputs[i].weights[j];
            const double panel = (double)(matrices * tgi_panel_bytes(&weight->format, gemm->k) +
                                          work->rows * TGI_LINE) *
                                     (1.0 / BYTES_PER_NANOSECOND) +
                                 products * (weight->rounding.kind == TGI_ROUND_INT8
                                                 ? 1.0 / INTEGER_PRODUCTS_PER_NANOSECOND
                                                 : 1.0 / FLOAT_PRODUCTS_PER_NANOSECOND);
            time += panel * (double)tgi_ceil_div(gemm->outputs[i].n, TGI_PANEL);
        }
    }
    return time * (double)work->batches;
}

static void cut_at_routes(pass *work) {
    const int64_t *matrices = work->gemm->routes->matrices + work->top;
    work->blocks = 0;
    for (int64_t row = 0, top = 0; row < work->rows; row++) {
        if (!row || matrices[row] != matrices[top] || row - top == BLOCK_ROWS) {
            top = row;
            work->block_tops[work->blocks++] = (int16_t)top;
        }
    }
    work->block_tops[work->blocks] = (int16_t)work->rows;
}

/* Whether the first weight has tiles that are slower on half a strip, and rows enough to notice. */
static bool needs_strips(const pass *work) {
    const tgi_gemm_method *method =
        tgi_method_of(work->gemm, work->gemm->outputs->weights->rounding);
    return method->panels == STRIP_PANELS && work->rows > method->stream_rows;
}

/* Prefers tall blocks and whole strips, and gives them up as far as the threads need. */
static void cut_work(pass *work, int64_t threads) {
    const int64_t strips = work->batches * tgi_ceil_div(work->panels, STRIP_PANELS);
    const int64_t wanted = tgi_min(work->tasks, (strips % threads ? 4 : 2) * threads);
    if (!work->gemm->routes) {
        /* A result that outweighs its weight is shared by rows, as the steps that read it are. */
        const int64_t least = work->rows > 2 * work->gemm->k ? tgi_min(threads, wanted) : 1;
        const int64_t blocks = tgi_max(
            tgi_ceil_div(work->rows, BLOCK_ROWS),
            tgi_min(tgi_max(least, tgi_ceil_div(wanted, strips)), work->rows / SHORTEST_BLOCK));
        work->block_rows = tgi_round_up(tgi_ceil_div(work->rows, blocks), TGI_ROW_MULTIPLE);
        work->blocks = tgi_ceil_div(work->rows, work->block_rows);
    }
    const int64_t pieces = strips * work->blocks;
    const bool is_even = pieces % threads == 0 || pieces >= 2 * threads;
    work->unit = pieces >= 8 * threads || (is_even && needs_strips(work)) ? STRIP_PANELS : 1;
    work->units = tgi_ceil_div(work->panels, work->unit);
    work->tasks = tgi_min(work->tasks, work->batches * work->blocks * work->units);
}

static void round_pass(pass *work, tgi_threads *threads) {
    for (int i = 0; i < work->forms.count; i++)
        atomic_init(&work->forms.items[i].has_repairs, false);
    const double time = (double)(work->rows * work->gemm->k) / ROUNDINGS_PER_NANOSECOND;
    work->tasks = tgi_min(task_count(time, tgi_threads_count(threads)), rounding_units(work));
    if (work->tasks == 1 && !work->gemm->routes)
        round_rows(work, 0, work->rows, 0);
    else
        tgi_parallel(threads, work->tasks, round_task, work);
}

static void run_pass(pass *work) {
    const tgi_gemm *gemm = work->gemm;
    tgi_threads *threads = gemm->cpu->device.threads;
    const int thread_count = tgi_threads_count(threads);
    if (gemm->routes)
        cut_at_routes(work);
    if (work->forms.count)
        round_pass(work, threads);
    work->tasks = thread_count > 1 ? task_count(estimate_time(work), thread_count) : 1;
    if (work->tasks == 1 && work->batches == 1 && work->rows <= BLOCK_ROWS && !gemm->routes) {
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
    tgi_forms_place(gemm, tgi_min(gemm->rows, PASS_ROWS), scratch, &work.forms);
    work.workspace = workspace_of(gemm, &work.forms);
    work.workspaces = (char *)scratch + work.forms.size;
    work.batches = 1;
    for (int axis = 0; axis < gemm->batch_rank; axis++)
        work.batches *= gemm->batch_views[2]->shape[axis];
    work.panels = 0;
    for (int i = 0; i < gemm->output_count; i++)
        work.panels += tgi_ceil_div(gemm->outputs[i].n, TGI_PANEL);
    if (!work.panels || !work.batches)
        return;
    for (work.top = 0; work.top < gemm->rows; work.top += work.rows) {
        work.rows = tgi_min(work.forms.count ? PASS_ROWS : gemm->rows, gemm->rows - work.top);
        run_pass(&work);
    }
}
