/*
 * A row is a patch, or for Winograd one point of a tile. Rows are gathered a block at a time, and
 * never leave the cache.
 */
#include "cpu/convolution/patches.h"

enum {
    TILE_ROWS = TGI_ROW_MULTIPLE / 2,
    /* Blocks are small if the filters can stay in L2 beside them, and otherwise fill most of it. */
    RESIDENT_BYTES = 640 << 10,
    SMALL_BLOCK_BYTES = 256 << 10,
    SMALL_BLOCK_ROWS = 96,
    BLOCK_BYTES = 768 << 10,
    BLOCK_ROWS = 264,
    STREAMED_INPUTS = 256,
    RUN_TILES = 8, /* that go through the formula together */
};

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
    self.row_stride = tgi_padded_floats(self.depth);
    self.strips = tgi_ceil_div(sweep->outputs, TGI_STRIP);
    return self;
}

static int64_t row_bytes(const job *self) {
    return self->points * (self->row_stride + TGI_STRIP) * 4;
}

/* For Winograd: zeros to read as padding, or else a run of tiles. */
static int64_t spare_floats(const tgi_sweep *sweep) {
    return tgi_max(tgi_padded_floats(sweep->inputs),
                   (int64_t)sweep->tile * sweep->tile * RUN_TILES * TGI_STRIP);
}

size_t tgi_patches_workspace_size(const tgi_sweep *sweep) {
    const job self = describe(sweep);
    const int64_t each = row_bytes(&self);
    const int64_t block = tgi_min(self.rows * each, BLOCK_BYTES + each * 3 * TILE_ROWS);
    return sizeof(header) +
           (size_t)(spare_floats(sweep) * 4 + block + self.points * 4 * TGI_ALIGNMENT);
}

/* The first place of a tile, along the width. */
static int64_t line_start(const tgi_sweep *sweep, int64_t tile) {
    const int64_t phase = tile % sweep->axes[1].dilation;
    return (tile - phase) * sweep->tile + phase;
}

/* Of `count` floats that are `stride` apart. */
static bool are_finite(const float *values, int64_t count, int64_t stride) {
    for (int64_t i = 0; i < count; i++)
        if (!isfinite(values[i * stride]))
            return false;
    return true;
}

/* Some rows and outputs. */
typedef struct strip {
    const tgi_sweep *group; /* whose x starts at the group's inputs */
    int64_t first, rows, channel, channels;
    float *sums;
    int64_t point_stride;
    /*
     * A value that is not finite would spoil all of Winograd's tile. Its pixel is then read as
     * zeros, and only the windows that hold it give NaN.
     */
    bool is_careful;
} strip;

static void gather_tiles(const job *self, const strip *part, float *zeros, float *to,
                         int64_t point_stride) {
    const tgi_sweep *group = part->group;
    const tgi_sweep_axis *down = &group->axes[0], *across = &group->axes[1];
    const int m = group->tile;
    memset(zeros, 0, (size_t)group->inputs * sizeof *zeros);
    tgi_cursor at = tgi_cursor_at(part->first, self->grid[0], self->grid[1]);
    for (int64_t tile = 0; tile < part->rows; tile++, to += self->row_stride) {
        const float *pixels[TGI_MAX_WINOGRAD_POINTS], **next = pixels;
        const int64_t top = at.row * (tgi_is_line(group) ? down->stride : m) - down->padding;
        const int64_t left = line_start(group, at.column) - across->padding;
        const int64_t rows = tgi_is_line(group) ? 1 : m + 2;
        for (int64_t row = 0; row < rows; row++)
            for (int64_t i = 0; i < (rows > 1 ? rows : TGI_LINE_POINTS); i++)
                *next++ =
                    tgi_pixel_at(group, at.image, top + row, left + i * across->dilation, zeros);
        for (const float **own = pixels; part->is_careful && own < next; own++)
            *own = are_finite(*own, group->inputs, 1) ? *own : zeros;
        if (tgi_is_line(group))
            group->loops->line_to_points(pixels, group->inputs, to, point_stride);
        else
            group->loops->to_points(m, pixels, group->inputs, to, point_stride);
        tgi_cursor_advance(&at, self->grid[0], self->grid[1]);
    }
}

static void finish_places(const strip *done, float *pixels, int64_t stride, int64_t place,
                          int64_t places) {
    const tgi_sweep *sweep = done->group;
    const tgi_sweep_axis *down = &sweep->axes[0], *across = &sweep->axes[1];
    for (int64_t i = 0; done->is_careful && i < places; i++) {
        const tgi_cursor at = tgi_cursor_at(place + i, down->places, across->places);
        for (int64_t tap = 0; tap < tgi_tap_count(sweep); tap++) {
            const float *pixel = tgi_pixel_at(
                sweep, at.image, at.row * down->stride + tap / across->taps - down->padding,
                at.column + tap % across->taps * across->dilation - across->padding, NULL);
            if (!pixel || are_finite(pixel, sweep->inputs, 1))
                continue;
            for (int64_t channel = 0; channel < done->channels; channel++)
                pixels[i * stride + channel] = NAN;
            break;
        }
    }
    tgi_sweep_finish(sweep, (tgi_tile){pixels, stride, 1}, place, places, done->channel,
                     done->channels);
}

static void finish_tiles(const job *self, const strip *done, float *pixels) {
    const tgi_sweep *sweep = self->sweep;
    const int64_t m = sweep->tile, height = sweep->axes[0].places, width = sweep->axes[1].places;
    const int64_t pixel = tgi_round_up(done->channels, TGI_PANEL / 2),
                  row_stride = RUN_TILES * m * pixel;
    for (int64_t tile = 0, run = 0; tile < done->rows; tile += run) {
        const tgi_cursor at = tgi_cursor_at(done->first + tile, self->grid[0], self->grid[1]);
        run = tgi_min(RUN_TILES, tgi_min(done->rows - tile, self->grid[1] - at.column));
        for (int64_t i = 0; i < run; i++)
            sweep->loops->from_points(sweep->tile, done->sums + (tile + i) * TGI_STRIP,
                                      done->point_stride, pixel, pixels + i * m * pixel,
                                      row_stride);
        for (int64_t row = 0; row < m && at.row * m + row < height; row++)
            finish_places(done, pixels + row * row_stride, pixel,
                          (at.image * height + at.row * m + row) * width + at.column * m,
                          tgi_min(run * m, width - at.column * m));
    }
}

static void finish_lines(const job *self, const strip *done, float *pixels) {
    const tgi_sweep *sweep = self->sweep;
    const int64_t width = sweep->axes[1].places, dilation = sweep->axes[1].dilation;
    const int64_t run = dilation > 1 ? 1 : sweep->tile;
    for (int64_t tile = 0; tile < done->rows; tile++) {
        const int64_t line = (done->first + tile) / self->grid[1];
        int64_t place = line_start(sweep, (done->first + tile) % self->grid[1]);
        sweep->loops->line_from_points(
            sweep->tile, done->sums + tile * TGI_STRIP, done->point_stride,
            tgi_round_up(done->channels, TGI_PANEL / 2), pixels, TGI_STRIP);
        for (int64_t i = 0; i < sweep->tile && place < width; i += run, place += run * dilation)
            finish_places(done, pixels + i * TGI_STRIP, TGI_STRIP, line * width + place,
                          tgi_min(run, width - place));
    }
}

/*
 * Each input reaches every output of its points, so one output tells. And the first, second and
 * last points along a side read all of that side between them.
 */
static bool has_finite_points(const job *self, const strip *at) {
    const int64_t side = tgi_is_line(at->group) ? TGI_LINE_POINTS : at->group->tile + 2;
    for (int64_t point = 0; point < self->points; point++)
        if ((point + 1) % side < 3 && (point / side + 1) % side < 3 &&
            !are_finite(at->sums + point * at->point_stride, at->rows, TGI_STRIP))
            return false;
    return true;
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
    const tgi_sweep *sweep = at->group;
    const tgi_sweep_axis *down = &sweep->axes[0], *across = &sweep->axes[1];
    if (self->is_pointwise)
        return sweep->x + at->first * sweep->channels;
    const tgi_cursor start = tgi_cursor_at(at->first, down->places, across->places);
    const int64_t row = start.row * down->stride - down->padding;
    const int64_t left = start.column * across->stride - across->padding;
    const int64_t reach = (at->rows - 1) * across->stride + (across->taps - 1) * across->dilation;
    return down->taps == 1 && across->taps && sweep->inputs >= TGI_PANEL &&
                   start.column + at->rows <= across->places && left + reach < across->length
               ? tgi_pixel_at(sweep, start.image, row, left, NULL)
               : NULL;
}

/* `product` has the rows. It runs in `pieces`: Winograd's points, or taps that lie apart. */
static void multiply_pieces(const job *self, const strip *at, tgi_gemm_block product,
                            int64_t pieces, int64_t x_gap) {
    const tgi_sweep *sweep = self->sweep;
    const int64_t output = at->channel % sweep->outputs;
    product.panels = tgi_ceil_div(at->channels, TGI_PANEL);
    product.idle_columns = -at->channels & (TGI_PANEL - 1);
    product.panel_stride = tgi_filter_panel_size(sweep) * 4;
    const char *const first_strip =
        (const char *)sweep->filters + at->channel / sweep->outputs *
                                           tgi_ceil_div(sweep->outputs, TGI_PANEL) *
                                           product.panel_stride;
    product.weights = first_strip + output / TGI_PANEL * product.panel_stride;
    const char *const next_strip = output + TGI_STRIP < sweep->outputs
                                       ? product.weights + TGI_BLOCK_PANELS * product.panel_stride
                                       : first_strip;
    expect_views(sweep, at, &product);
    /* Few weights stay in cache, and x then comes faster than the CPU would fetch it. */
    if (self->is_pointwise && self->strips * sweep->groups == 1 && product.depth <= STREAMED_INPUTS)
        product.ahead_bytes = product.rows * product.x_stride;
    product.sums = at->sums;
    for (;;) {
        product.ahead = --pieces ? product.weights + product.depth * TGI_LINE : next_strip;
        tgi_sweep_multiply(sweep, product);
        if (!pieces)
            return;
        product.x += x_gap * 4;
        product.first += sweep->tile ? 0 : product.depth;
        product.sums += sweep->tile ? at->point_stride : 0;
        product.weights = product.ahead;
        product.upcoming_count = 0;
    }
}

/* `rows` are a worker's room for the block, and hold it already if `is_gathered`. */
static void convolve_patches(const job *self, const strip *at, float *rows, bool is_gathered) {
    const tgi_sweep *sweep = self->sweep;
    const float *in_place = patches_in_place(self, at);
    /* From the end of one tap's inputs to the next tap. */
    const int64_t gap = sweep->axes[1].dilation * sweep->channels - sweep->inputs;
    const int64_t pieces = in_place && gap ? sweep->axes[1].taps : 1;
    if (!in_place && !is_gathered)
        tgi_gather_patches(at->group, at->first, at->rows, rows, self->row_stride);
    multiply_pieces(
        self, at,
        tgi_plain_block(in_place ? in_place : rows,
                        in_place ? sweep->axes[1].stride * sweep->channels : self->row_stride,
                        at->rows, self->depth / pieces),
        pieces, gap);
    finish_places(at, at->sums, TGI_STRIP, at->first, at->rows);
}

/* A task is one strip of outputs for one block. A worker's tasks mostly share their block. */
static void multiply_strip(void *context, int64_t task, int worker) {
    const job *self = context;
    tgi_sweep sweep = *self->sweep;
    const int64_t unit = task / self->strips, block = unit % self->blocks;
    const int64_t group = unit / self->blocks, output = task % self->strips * TGI_STRIP;
    sweep.x += group * sweep.inputs;
    strip at = {&sweep, block_top(self, block), block_top(self, block + 1) - block_top(self, block),
                group * sweep.outputs + output, tgi_min(TGI_STRIP, sweep.outputs - output)};
    header *own = (header *)(sweep.workspaces + worker * sweep.workspace_size);
    float *spare = (float *)(own + 1), *rows = spare + spare_floats(&sweep);
    const int64_t point_stride = tgi_padded_floats(at.rows * self->row_stride);
    const bool is_gathered = own->gathered == unit;
    at.point_stride = tgi_padded_floats(at.rows * TGI_STRIP);
    at.sums = rows + self->points * point_stride;
    own->gathered = unit;
    if (!sweep.tile) {
        convolve_patches(self, &at, rows, is_gathered);
        return;
    }
    for (;; at.is_careful = true, own->gathered = -1) {
        if (!is_gathered || at.is_careful)
            gather_tiles(self, &at, spare, rows, point_stride);
        multiply_pieces(self, &at, tgi_plain_block(rows, self->row_stride, at.rows, self->depth),
                        self->points, point_stride);
        if (at.is_careful || has_finite_points(self, &at))
            break;
    }
    (tgi_is_line(&sweep) ? finish_lines : finish_tiles)(self, &at, spare);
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
    tgi_window_share(sweep->cpu, (double)self.rows * (double)tgi_filters_size(sweep),
                     self.blocks * strips, multiply_strip, &self);
}
