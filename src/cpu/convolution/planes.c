/*
 * Depthwise convolution and pooling of images whose channels are not last. Vectors lie along the
 * width, so a slide takes a tile's columns for its channels and its rows for its places. It makes
 * every column, and the epilogue reads those that the stride picks.
 */
#include "cpu/convolution/sweep.h"
#include "cpu/kernels.h"
#include "graph/dim.h"

enum { TILE_COLUMNS = 1024, TILE_PLACES = 4096, LINE_PARTS = 4 };
enum { MOST_TAPS = 1024, LEAST_WIDTH = 32, FEW_CHANNELS = 8 };

bool tgi_planes_suit(tgi_window_kind kind, const tg_attr *attrs, const tg_fact *const *inputs) {
    const tg_dim *x = inputs[0]->shape.dims, *taps = attrs[TGI_WINDOW_TAPS].dims.dims;
    if (kind == TGI_CONVOLUTION) {
        const tg_dim *weight = inputs[1]->shape.dims;
        if (!tg_dim_equal(weight[0], x[1]) || !tgi_dim_is(weight[1], 1))
            return false;
        taps = weight + 2;
    } else if (kind != TGI_MAX_POOL) {
        return false;
    }
    for (int i = 0; i < 2; i++)
        if (taps[i].form || taps[i].value < 1 || taps[i].value > MOST_TAPS ||
            attrs[TGI_WINDOW_DILATION].dims.dims[i].value > 1 ||
            attrs[TGI_WINDOW_STRIDE].dims.dims[i].value > 2)
            return false;
    return taps[0].value * taps[1].value <= MOST_TAPS &&
           (x[3].form ? !x[1].form && x[1].value <= FEW_CHANNELS : x[3].value >= LEAST_WIDTH);
}

typedef struct job {
    const tgi_call *call;
    tgi_sweep_axis axes[2];
    int64_t sides[2], tiles[2]; /* of a tile of y, and of a plane in tiles */
    int own_operands;
} job;

static job describe(const tgi_call *call) {
    job self = {call, .own_operands = call->step->op == &tgi_op_max_pool ? 1 : 2};
    for (int i = 1; i >= 0; i--) {
        self.axes[i] =
            tgi_axis_of(call->attrs, i, self.own_operands > 1 ? call->operands[1]->shape : NULL);
        const int64_t places = self.axes[i].places = call->results[0]->shape[2 + i];
        self.axes[i].length = call->operands[0]->shape[2 + i];
        self.tiles[i] =
            tgi_ceil_div(tgi_max(places, 1),
                         i ? TILE_COLUMNS : TILE_PLACES / tgi_max(self.sides[1], LEAST_WIDTH));
        self.sides[i] = tgi_ceil_div(places, self.tiles[i]);
    }
    return self;
}

/* With strides of 2, and one side of the window as long as it can be. */
typedef struct workspace {
    float sums[2 * TILE_PLACES];
    float weights[MOST_TAPS][TGI_PANEL];
    float padded[];
} workspace;

static size_t workspace_size(const job *self) {
    const int64_t down = self->axes[0].taps, across = self->axes[1].taps + LINE_PARTS;
    const int64_t padded = 4L * TILE_PLACES +
                           2 * (down * TILE_COLUMNS + across * (TILE_PLACES / LEAST_WIDTH)) +
                           down * across;
    return sizeof(workspace) + (size_t)tgi_round_up(padded, TGI_ALIGNMENT) * sizeof(float);
}

static size_t scratch_size(const tgi_call *call) {
    const job self = describe(call);
    return workspace_size(&self) * (size_t)tgi_threads_count(call->device->threads);
}

static tgi_tile plane_at(const tg_view *view, int64_t plane, const int64_t *corner) {
    return (tgi_tile){tgi_view_at(view, tgi_view_offset(view, 2, plane) +
                                            corner[0] * view->strides[2] +
                                            corner[1] * view->strides[3]),
                      view->strides[2], view->strides[3]};
}

/* `sides` elements of x from `corner`, which are copied unless they all lie within it. */
static tgi_tile read_window(const job *self, int64_t plane, const int64_t *corner,
                            const int64_t *sides, float *padded) {
    int64_t first[2], counts[2];
    for (int i = 0; i < 2; i++) {
        first[i] = tgi_max(corner[i], 0);
        counts[i] = tgi_min(corner[i] + sides[i], self->axes[i].length) - first[i];
    }
    const bool is_empty = counts[0] < 1 || counts[1] < 1;
    const tgi_tile inside =
        is_empty ? (tgi_tile){0} : plane_at(self->call->operands[0], plane, first);
    if (counts[0] == sides[0] && counts[1] == sides[1])
        return inside;
    const tgi_vector_kernels *vector = tgi_cpu_of(self->call->device)->vector;
    float fill = self->own_operands > 1 ? 0 : -INFINITY;
    const tgi_tile whole = {padded, sides[1], 1};
    vector->copy(&whole, &(tgi_tile){&fill}, sizeof fill, 1, sides[0] * sides[1]);
    if (!is_empty)
        vector->copy(&(tgi_tile){padded + (first[0] - corner[0]) * sides[1] + first[1] - corner[1],
                                 sides[1], 1},
                     &inside, sizeof fill, counts[0], counts[1]);
    return whole;
}

static void make_tile(void *context, int64_t task, int worker) {
    const job *self = context;
    const tgi_call *call = self->call;
    const tgi_cpu *cpu = tgi_cpu_of(call->device);
    workspace *room = (workspace *)((char *)call->scratch + worker * workspace_size(self));
    int64_t plane = task, origin[2], counts[2], corner[2], sides[2];
    for (int i = 1; i >= 0; plane /= self->tiles[i--]) {
        const tgi_sweep_axis *axis = &self->axes[i];
        origin[i] = plane % self->tiles[i] * self->sides[i];
        counts[i] = tgi_min(self->sides[i], axis->places - origin[i]);
        corner[i] = origin[i] * axis->stride - axis->padding;
        sides[i] = (counts[i] - 1) * axis->stride + axis->taps;
    }
    const int64_t taps = self->axes[1].taps, window = self->axes[0].taps * taps;
    /* One row is cut into several places, whose sums do not wait for each other. */
    const int64_t parts = counts[0] == 1 ? LINE_PARTS : 1;
    const int64_t width = tgi_ceil_div(sides[1] - taps + 1, parts);
    sides[1] = width * parts + taps - 1;
    const tgi_tile x = read_window(self, plane, corner, sides, room->padded);
    tgi_slide slide = {.places = counts[0] * parts,
                       .channels = width,
                       .taps = {self->axes[0].taps, taps},
                       .x = x.data,
                       .place_stride = parts > 1 ? width : self->axes[0].stride * x.row_stride,
                       .tap_strides = {x.row_stride, 1},
                       .weight_strides = {taps * TGI_PANEL, TGI_PANEL},
                       .y = room->sums,
                       .y_stride = width};
    if (self->own_operands > 1) {
        float *own =
            (float *)call->operands[1]->data + plane % call->operands[0]->shape[1] * window;
        cpu->vector->copy(&(tgi_tile){room->weights, TGI_PANEL, 1}, &(tgi_tile){own, 1, 0},
                          sizeof *own, window, TGI_PANEL);
        slide.weights = room->weights[0];
    }
    /* With the rows of taps innermost, neighbouring places share what they load. */
    if (slide.weights && slide.taps[0] > 1) {
        int64_t *const pairs[] = {slide.taps, slide.tap_strides, slide.weight_strides};
        for (size_t i = 0; i < TGI_COUNT(pairs); i++) {
            const int64_t first = pairs[i][0];
            pairs[i][0] = pairs[i][1];
            pairs[i][1] = first;
        }
    }
    tgi_window_loops_of(cpu)->slide(&slide);

    const tgi_formula *formula = call->step->formula ? call->step->formula : &tgi_gemm_copy;
    tgi_tile inputs[TGI_MAX_FORMULA_INPUTS];
    inputs[0] = (tgi_tile){room->sums, width, self->axes[1].stride};
    for (int i = 1; i < formula->input_count; i++)
        inputs[i] = plane_at(call->operands[self->own_operands + i - 1], plane, origin);
    const tgi_tile result = plane_at(call->results[0], plane, origin);
    tgi_cpu_formula(cpu, formula, inputs, &result, counts[0], counts[1]);
}

static bool run(const tgi_call *call, tg_error *err) {
    (void)err;
    const job self = describe(call);
    const tg_view *result = call->results[0];
    const double taps = (double)(self.axes[0].taps * self.axes[1].taps);
    tgi_window_share(
        tgi_cpu_of(call->device), (double)tgi_view_count(result) * taps * TGI_SLIDING_COST,
        result->shape[0] * result->shape[1] * self.tiles[0] * self.tiles[1], make_tile, &self);
    return true;
}

const tgi_kernel tgi_planes_kernel = {.name = "planes", .scratch_size = scratch_size, .run = run};
