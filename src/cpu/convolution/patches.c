/*
 * Convolution as matrix products, on the GEMM's tiles. A row is the patch of x at one place, or for
 * Winograd one point of a tile. Rows are gathered a block at a time, and never leave the cache.
 */
#include "cpu/convolution/sweep.h"
#include "cpu/kernels.h"

enum {
    STRIP = TGI_BLOCK_PANELS * TGI_PANEL,
    TILE_ROWS = TGI_ROW_MULTIPLE / 2,
    LINE_FLOATS = TGI_ALIGNMENT / sizeof(float),
    /* Blocks are small if the filters can stay in L2 beside them, and otherwise fill most of it. */
    RESIDENT_BYTES = 640 << 10,
    SMALL_BLOCK_BYTES = 256 << 10,
    SMALL_BLOCK_ROWS = 96,
    BLOCK_BYTES = 768 << 10,
    BLOCK_ROWS = 264,
    RUN_TILES = 8, /* that go through the formula together */
    GRADIENT_ROWS = 576,
    GRADIENT_PLACES = 128,
    /* A small weight's gradient is summed in parts, which hold this many floats between them. */
    MAX_PARTS = 16,
    PARTS_FLOATS = 512 << 10,
};

static tgi_gemm_block plain_block(const void *x, int64_t x_stride, int64_t rows, int64_t depth) {
    return (tgi_gemm_block){.x = x,
                            .x_stride = x_stride * 4,
                            .x_step = 4,
                            .rows = rows,
                            .depth = depth,
                            .line_stride = TGI_LINE,
                            .sums_stride = STRIP};
}

/* With `ahead` set, that follows the last of the weights. */
void tgi_sweep_multiply(const tgi_sweep *sweep, tgi_gemm_block block) {
    const tgi_gemm_method *method = sweep->cpu->gemm->f32;
    const int64_t end = block.first + block.depth;
    const int64_t depth = tgi_ceil_div(block.depth, block.depth / (method->depth + 1) + 1);
    block.format.dtype = TG_F32;
    block.ahead_stride = block.panel_stride;
    for (int64_t panel = 0; panel < block.panels; panel += method->panels) {
        tgi_gemm_block part = block;
        part.panels = tgi_min(method->panels, block.panels - panel);
        part.sums += panel * TGI_PANEL;
        part.weights += panel * block.panel_stride;
        do {
            part.depth = tgi_min(depth, end - part.first);
            const bool is_last = part.first + part.depth == end;
            const char *next = part.weights + part.depth * block.line_stride;
            part.ahead = is_last && block.ahead ? block.ahead + panel * block.panel_stride : next;
            part.ahead_bytes = block.ahead || !is_last ? depth * TGI_LINE : 0;
            part.upcoming_count = is_last && !panel ? block.upcoming_count : 0;
            method->multiply(&part);
            part.weights = next;
            part.first += part.depth;
        } while (part.first < end);
    }
}

/* An odd number of cache lines, which keeps rows out of each other's sets. */
static int64_t padded(int64_t floats) {
    return tgi_round_up(floats, LINE_FLOATS) | LINE_FLOATS;
}

static const float *pixel_at(const tgi_sweep *sweep, int64_t image, int64_t row, int64_t column,
                             const float *outside) {
    const int64_t height = sweep->axes[0].length, width = sweep->axes[1].length;
    if (row < 0 || row >= height || column < 0 || column >= width)
        return outside;
    return sweep->x + ((image * height + row) * width + column) * sweep->channels;
}

/* Moves on to the next of `width` columns, `height` rows and any number of images. */
typedef struct cursor {
    int64_t image, row, column;
} cursor;

static cursor cursor_at(int64_t index, int64_t height, int64_t width) {
    return (cursor){index / width / height, index / width % height, index % width};
}

static void advance(cursor *at, int64_t height, int64_t width) {
    if (++at->column < width)
        return;
    at->column = 0;
    if (++at->row == height)
        *at = (cursor){at->image + 1};
}

/* Images of a few channels have such short runs that a call would cost more than the copy. */
static void copy_run(float *to, const float *from, size_t bytes) {
    typedef struct half {
        float values[8];
    } half;
    if (bytes < sizeof(half) || bytes > 2 * sizeof(half)) {
        memmove(to, from, bytes);
        return;
    }
    *(half *)to = *(const half *)from;
    ((half *)(to + bytes / sizeof *to))[-1] = ((const half *)(from + bytes / sizeof *to))[-1];
}

static void gather_patches(const tgi_sweep *sweep, int64_t first, int64_t count, float *to,
                           int64_t stride) {
    const tgi_sweep_axis down = sweep->axes[0], across = sweep->axes[1];
    const int64_t inputs = sweep->inputs;
    const int64_t tap_stride = across.dilation * sweep->channels,
                  reach = (across.taps - 1) * across.dilation;
    cursor at = cursor_at(first, down.places, across.places);
    for (; count > 0; count--, to += stride, advance(&at, down.places, across.places)) {
        const int64_t left = at.column * across.stride - across.padding;
        const bool is_one_run = tap_stride == inputs && left >= 0 && left + reach < across.length;
        const int64_t run = is_one_run ? across.taps : 1;
        const size_t bytes = (size_t)(run * inputs) * sizeof *to;
        for (int64_t tap = 0; tap < across.taps; tap += run) {
            const int64_t column = left + tap * across.dilation;
            const bool is_inside = column >= 0 && column < across.length;
            int64_t row = at.row * down.stride - down.padding;
            int64_t offset =
                ((at.image * down.length + row) * across.length + column) * sweep->channels;
            float *next = to + tap * inputs;
            for (int64_t i = 0; i < down.taps; i++, row += down.dilation) {
                if (is_inside && (uint64_t)row < (uint64_t)down.length)
                    copy_run(next, sweep->x + offset, bytes);
                else
                    memset(next, 0, bytes);
                offset += down.dilation * across.length * sweep->channels;
                next += across.taps * inputs;
            }
        }
    }
}

/* Forward. */

/* How the rows are cut, and where a worker keeps them. Sizes count floats. */
typedef struct job {
    const tgi_sweep *sweep;
    int64_t grid[2]; /* the rows of an image */
    int64_t rows, points, depth, row_stride;
    int64_t blocks, strips;
    bool is_pointwise; /* so x has the rows already */
} job;

/* Each worker's memory starts with this. */
typedef struct header {
    _Alignas(TGI_ALIGNMENT) int64_t gathered; /* the group and block that it holds */
} header;

static job describe(const tgi_sweep *sweep) {
    job self = {.sweep = sweep, .points = tgi_point_count(sweep), .is_pointwise = true};
    for (int i = 0; i < 2; i++) {
        const tgi_sweep_axis *axis = &sweep->axes[i];
        self.grid[i] = tgi_ceil_div(axis->places, tgi_max(sweep->tile, 1));
        self.is_pointwise &=
            axis->taps == 1 && axis->stride == 1 && !axis->padding && axis->places == axis->length;
    }
    if (sweep->tile && tgi_is_line(sweep)) {
        self.grid[0] = sweep->axes[0].places;
        self.grid[1] = tgi_line_tiles(sweep->axes[1].places, sweep->tile, sweep->axes[1].dilation);
    }
    self.rows = sweep->batch * self.grid[0] * self.grid[1];
    self.depth = sweep->inputs * (sweep->tile ? 1 : tgi_tap_count(sweep));
    self.row_stride = padded(self.depth);
    self.strips = tgi_ceil_div(sweep->outputs, STRIP);
    return self;
}

static int64_t row_bytes(const job *self) {
    return self->points * (self->row_stride + STRIP) * 4;
}

/* For Winograd: zeros to read as padding, or else a run of tiles. */
static int64_t spare_floats(const tgi_sweep *sweep) {
    return tgi_max(padded(sweep->inputs), (int64_t)sweep->tile * sweep->tile * RUN_TILES * STRIP);
}

size_t tgi_patches_workspace_size(const tgi_sweep *sweep) {
    const job self = describe(sweep);
    const int64_t each = row_bytes(&self);
    const int64_t block = tgi_min(self.rows * each, BLOCK_BYTES + each * 3 * TILE_ROWS);
    return sizeof(header) +
           (size_t)(spare_floats(sweep) * 4 + block + self.points * 4 * TGI_ALIGNMENT);
}

/* The first place of a tile of a line. */
static int64_t line_start(const tgi_sweep *sweep, int64_t tile) {
    const int64_t phase = tile % sweep->axes[1].dilation;
    return (tile - phase) * sweep->tile + phase;
}

static void gather_tiles(const job *self, const tgi_sweep *group, int64_t first, int64_t count,
                         float *zeros, float *to, int64_t point_stride) {
    const int m = group->tile;
    memset(zeros, 0, (size_t)group->inputs * sizeof *zeros);
    cursor at = cursor_at(first, self->grid[0], self->grid[1]);
    for (int64_t tile = 0; tile < count; tile++, advance(&at, self->grid[0], self->grid[1])) {
        const float *pixels[TGI_MAX_WINOGRAD_POINTS], **next = pixels;
        if (tgi_is_line(group)) {
            const tgi_sweep_axis *down = &group->axes[0], *across = &group->axes[1];
            const int64_t left = line_start(group, at.column) - across->padding;
            for (int i = 0; i < TGI_LINE_POINTS; i++)
                pixels[i] = pixel_at(group, at.image, at.row * down->stride - down->padding,
                                     left + i * across->dilation, zeros);
            group->loops->line_to_points(pixels, group->inputs, to + tile * self->row_stride,
                                         point_stride);
            continue;
        }
        for (int row = 0; row < m + 2; row++)
            for (int column = 0; column < m + 2; column++)
                *next++ = pixel_at(group, at.image, at.row * m + row - group->axes[0].padding,
                                   at.column * m + column - group->axes[1].padding, zeros);
        group->loops->to_points(m, pixels, group->inputs, to + tile * self->row_stride,
                                point_stride);
    }
}

/* Some rows and outputs, whose sums are ready. */
typedef struct strip {
    int64_t first, rows, channel, channels;
    float *sums;
    int64_t point_stride;
} strip;

static void finish_tiles(const job *self, const strip *done, float *pixels) {
    const tgi_sweep *sweep = self->sweep;
    const int64_t m = sweep->tile, height = sweep->axes[0].places, width = sweep->axes[1].places;
    const int64_t pixel = tgi_round_up(done->channels, TGI_PANEL),
                  row_stride = RUN_TILES * m * pixel;
    for (int64_t tile = 0, run = 0; tile < done->rows; tile += run) {
        const cursor at = cursor_at(done->first + tile, self->grid[0], self->grid[1]);
        run = tgi_min(RUN_TILES, tgi_min(done->rows - tile, self->grid[1] - at.column));
        for (int64_t i = 0; i < run; i++)
            sweep->loops->from_points(sweep->tile, done->sums + (tile + i) * STRIP,
                                      done->point_stride, pixel, pixels + i * m * pixel,
                                      row_stride);
        for (int64_t row = 0; row < m && at.row * m + row < height; row++)
            tgi_sweep_finish(sweep, (tgi_tile){pixels + row * row_stride, pixel, 1},
                             (at.image * height + at.row * m + row) * width + at.column * m,
                             tgi_min(run * m, width - at.column * m), done->channel,
                             done->channels);
    }
}

static void finish_lines(const job *self, const strip *done, float *pixels) {
    const tgi_sweep *sweep = self->sweep;
    const int64_t width = sweep->axes[1].places, dilation = sweep->axes[1].dilation;
    const int64_t run = dilation > 1 ? 1 : sweep->tile;
    for (int64_t tile = 0; tile < done->rows; tile++) {
        const int64_t line = (done->first + tile) / self->grid[1];
        int64_t place = line_start(sweep, (done->first + tile) % self->grid[1]);
        sweep->loops->line_from_points(sweep->tile, done->sums + tile * STRIP, done->point_stride,
                                       tgi_round_up(done->channels, TGI_PANEL), pixels, STRIP);
        for (int64_t i = 0; i < sweep->tile && place < width; i += run, place += run * dilation)
            tgi_sweep_finish(sweep, (tgi_tile){pixels + i * STRIP, STRIP, 1}, line * width + place,
                             tgi_min(run, width - place), done->channel, done->channels);
    }
}

static void expect_views(const tgi_sweep *sweep, const strip *at, tgi_gemm_block *block) {
    for (int i = 0; sweep->is_flat && !sweep->tile && i < sweep->formula->input_count; i++) {
        const tg_view *view = sweep->views[i];
        if (view->dtype == TG_F32 && view->strides[3] == 1 && view->strides[2] &&
            block->upcoming_count < TGI_MAX_UPCOMING)
            block->upcoming[block->upcoming_count++] =
                tgi_sweep_tile(sweep, view, at->first, at->channel);
    }
}

static int64_t block_top(const job *self, int64_t block) {
    return block == self->blocks ? self->rows
                                 : self->rows / TILE_ROWS * block / self->blocks * TILE_ROWS;
}

/*
 * The first pixel of the rows' patches, if they can be read where they are: at each tap, rows must
 * be one stride apart. So it is within a length, or for a window of one. Else NULL.
 */
static const float *patches_in_place(const job *self, const strip *at) {
    const tgi_sweep *sweep = self->sweep;
    const tgi_sweep_axis *down = &sweep->axes[0], *across = &sweep->axes[1];
    if (self->is_pointwise)
        return sweep->x + at->first * sweep->channels;
    const cursor start = cursor_at(at->first, down->places, across->places);
    const int64_t row = start.row * down->stride - down->padding;
    const int64_t left = start.column * across->stride - across->padding;
    const int64_t reach = (at->rows - 1) * across->stride + (across->taps - 1) * across->dilation;
    return !sweep->tile && down->taps == 1 && across->taps && sweep->inputs >= TGI_PANEL &&
                   start.column + at->rows <= across->places && left + reach < across->length
               ? pixel_at(sweep, start.image, row, left, NULL)
               : NULL;
}

/* A task is one strip of outputs for one block. A worker's tasks mostly share their block. */
static void multiply_strip(void *context, int64_t task, int worker) {
    const job *self = context;
    const tgi_sweep *sweep = self->sweep;
    const int64_t unit = task / self->strips, block = unit % self->blocks;
    const int64_t group = unit / self->blocks, output = task % self->strips * STRIP;
    strip at = {.first = block_top(self, block),
                .rows = block_top(self, block + 1) - block_top(self, block),
                .channel = group * sweep->outputs + output,
                .channels = tgi_min(STRIP, sweep->outputs - output)};
    header *own = (header *)(sweep->workspaces + worker * sweep->workspace_size);
    float *spare = (float *)(own + 1), *rows = spare + spare_floats(sweep);
    const int64_t point_stride = padded(at.rows * self->row_stride);
    at.point_stride = padded(at.rows * STRIP);
    at.sums = rows + self->points * point_stride;

    tgi_gemm_block product = plain_block(rows, self->row_stride, at.rows, self->depth);
    const float *in_place = patches_in_place(self, &at);
    /* From the end of one tap's inputs to the next tap. */
    const int64_t gap = sweep->axes[1].dilation * sweep->channels - sweep->inputs;
    const int64_t pieces = in_place && gap ? sweep->axes[1].taps : self->points;
    if (in_place) {
        product.x = (const char *)(in_place + group * sweep->inputs);
        product.x_stride = sweep->axes[1].stride * sweep->channels * 4;
        product.depth /= pieces;
    } else if (own->gathered != unit) {
        tgi_sweep part = *sweep;
        part.x += group * sweep->inputs;
        own->gathered = unit;
        if (sweep->tile)
            gather_tiles(self, &part, at.first, at.rows, spare, rows, point_stride);
        else
            gather_patches(&part, at.first, at.rows, rows, self->row_stride);
    }
    product.panels = tgi_ceil_div(at.channels, TGI_PANEL);
    product.panel_stride = tgi_filter_panel_size(sweep) * 4;
    const char *const first_strip =
        (const char *)sweep->filters +
        group * tgi_ceil_div(sweep->outputs, TGI_PANEL) * product.panel_stride;
    product.weights = first_strip + output / TGI_PANEL * product.panel_stride;
    const char *const next_strip = output + STRIP < sweep->outputs
                                       ? product.weights + TGI_BLOCK_PANELS * product.panel_stride
                                       : first_strip;
    expect_views(sweep, &at, &product);
    product.sums = at.sums;
    for (int64_t left = pieces; left--;) {
        product.ahead = left ? product.weights + product.depth * TGI_LINE : next_strip;
        tgi_sweep_multiply(sweep, product);
        if (!left)
            break;
        product.x += (in_place ? gap : point_stride) * 4;
        product.first += in_place ? product.depth : 0;
        product.sums += in_place ? 0 : at.point_stride;
        product.weights = product.ahead;
        product.upcoming_count = 0;
    }
    if (sweep->tile)
        (tgi_is_line(sweep) ? finish_lines : finish_tiles)(self, &at, spare);
    else
        tgi_sweep_finish(sweep, (tgi_tile){at.sums, STRIP, 1}, at.first, at.rows, at.channel,
                         at.channels);
}

void tgi_patches_convolve(const tgi_sweep *sweep) {
    job self = describe(sweep);
    const int64_t threads = tgi_threads_count(sweep->cpu->device.threads);
    const bool is_resident = tgi_filters_size(sweep) * 4 <= RESIDENT_BYTES * sweep->groups;
    const int64_t tallest =
        tgi_min((is_resident ? SMALL_BLOCK_BYTES : BLOCK_BYTES) / row_bytes(&self),
                is_resident ? SMALL_BLOCK_ROWS : BLOCK_ROWS);
    const int64_t strips = sweep->groups * self.strips;
    self.blocks = tgi_max(tgi_ceil_div(self.rows, tgi_max(tallest, TILE_ROWS)),
                          tgi_ceil_div(2 * threads, strips));
    if (self.blocks > 1 && strips % threads)
        self.blocks = tgi_round_up(self.blocks, threads);
    self.blocks = tgi_max(1, tgi_min(self.blocks, self.rows / TILE_ROWS));
    for (int64_t i = 0; i < threads; i++)
        ((header *)(sweep->workspaces + i * sweep->workspace_size))->gathered = -1;
    tgi_sweep_share(sweep, (double)self.rows * (double)tgi_filters_size(sweep),
                    self.blocks * strips, multiply_strip, &self);
}

/* The weight's gradient: the transpose of the patches, times y. */

static int64_t weight_size(const tgi_sweep *sweep) {
    return sweep->groups * sweep->outputs * sweep->inputs * tgi_tap_count(sweep);
}

size_t tgi_patches_parts_size(const tgi_sweep *sweep) {
    return (size_t)padded(tgi_min(MAX_PARTS * weight_size(sweep), PARTS_FLOATS)) * sizeof(float);
}

size_t tgi_patches_gradient_workspace_size(const tgi_sweep *sweep) {
    const int64_t taps = tgi_tap_count(sweep);
    const int64_t rows = padded(tgi_min(taps * sweep->inputs, tgi_max(taps, GRADIENT_ROWS)));
    return (size_t)(rows * STRIP + GRADIENT_PLACES * (rows + STRIP)) * sizeof(float);
}

typedef struct gradient_job {
    const tgi_sweep *sweep;
    int64_t inputs; /* of a task */
    int64_t parts;
    float *sums; /* of each part, laid out like the weight */
} gradient_job;

/* A task has one part of the places, some inputs with all their taps, and a strip of outputs. */
static void sum_over_places(void *context, int64_t task, int worker) {
    const gradient_job *self = context;
    const tgi_sweep *sweep = self->sweep;
    const cursor at = cursor_at(task / sweep->groups, tgi_ceil_div(sweep->inputs, self->inputs),
                                tgi_ceil_div(sweep->outputs, STRIP));
    const int64_t group = task % sweep->groups, part = at.image, input = at.row * self->inputs;
    const int64_t output = group * sweep->outputs + at.column * STRIP;
    const int64_t outputs = tgi_min(STRIP, sweep->outputs - at.column * STRIP);
    tgi_sweep narrow = *sweep;
    narrow.x += group * sweep->inputs + input;
    narrow.inputs = tgi_min(self->inputs, sweep->inputs - input);

    const int64_t taps = tgi_tap_count(sweep), stride = padded(taps * narrow.inputs);
    float *sums = (float *)(sweep->workspaces + worker * sweep->workspace_size);
    float *panels = sums + stride * STRIP, *patches = panels + (int64_t)GRADIENT_PLACES * STRIP;
    /* A block that starts at 1 adds to its sums. */
    tgi_gemm_block product = plain_block(patches - stride, 1, taps * narrow.inputs, 0);
    product.first = 1;
    product.x_step = stride * 4;
    product.weights = (const char *)panels;
    product.panels = tgi_ceil_div(outputs, TGI_PANEL);
    product.panel_stride = (int64_t)GRADIENT_PLACES * TGI_LINE;
    product.sums = memset(sums, 0, (size_t)stride * STRIP * sizeof *sums);
    const int64_t y_stride = sweep->groups * sweep->outputs, places = tgi_place_count(sweep);
    const int64_t end = places * (part + 1) / self->parts;
    for (int64_t place = places * part / self->parts; place < end; place += GRADIENT_PLACES) {
        product.depth = tgi_min(GRADIENT_PLACES, end - place);
        gather_patches(&narrow, place, product.depth, patches, stride);
        for (int64_t i = 0; i < outputs; i += TGI_PANEL) {
            const tgi_tile y = {(float *)sweep->views[1]->data + place * y_stride + output + i, 1,
                                y_stride};
            sweep->cpu->gemm->pack(&(tgi_weight_format){.dtype = TG_F32}, &y,
                                   tgi_min(TGI_PANEL, outputs - i), product.depth,
                                   (char *)(panels + i * GRADIENT_PLACES));
        }
        tgi_sweep_multiply(sweep, product);
    }
    float *to = self->sums + part * weight_size(sweep) + (output * sweep->inputs + input) * taps;
    for (int64_t j = 0; j < narrow.inputs; j++)
        for (int64_t i = 0; i < outputs; i++)
            for (int64_t tap = 0; tap < taps; tap++)
                to[(i * sweep->inputs + j) * taps + tap] =
                    sums[(tap * narrow.inputs + j) * STRIP + i];
}

/* The parts follow from the sizes alone, so the threads change no bit. */
void tgi_patches_weight_gradient(const tgi_sweep *sweep, float *parts) {
    const int64_t size = weight_size(sweep), places = tgi_place_count(sweep);
    float *result = sweep->views[0]->data;
    gradient_job self = {sweep, .parts = 1, .sums = result};
    while (self.parts < MAX_PARTS && 2 * self.parts * size <= PARTS_FLOATS &&
           2 * self.parts * GRADIENT_PLACES <= places) {
        self.parts *= 2;
        self.sums = parts;
    }
    const int64_t others = self.parts * sweep->groups * tgi_ceil_div(sweep->outputs, STRIP);
    const int64_t cuts = tgi_ceil_div(tgi_threads_count(sweep->cpu->device.threads), others);
    self.inputs = tgi_max(1, tgi_min(GRADIENT_ROWS / tgi_tap_count(sweep), sweep->inputs / cuts));
    tgi_sweep_share(sweep, (double)places * (double)size,
                    others * tgi_ceil_div(sweep->inputs, self.inputs), sum_over_places, &self);
    if (self.parts > 1)
        sweep->cpu->vector->reduce_columns(TGI_REDUCE_SUM, result, parts, size, self.parts, size);
}
