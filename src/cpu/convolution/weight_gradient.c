/* The weight's gradient: the transpose of the patches, times y. */
#include "cpu/convolution/patches.h"
#include "cpu/kernels.h"

enum {
    GRADIENT_ROWS = 576,
    GRADIENT_PLACES = 128,
    /* A small weight's gradient is summed in parts, which hold this many floats between them. */
    MAX_PARTS = 16,
    PARTS_FLOATS = 512 << 10,
};

static int64_t weight_size(const tgi_sweep *sweep) {
    return sweep->groups * sweep->outputs * sweep->inputs * tgi_tap_count(sweep);
}

size_t tgi_patches_parts_size(const tgi_sweep *sweep) {
    return (size_t)tgi_padded_floats(tgi_min(MAX_PARTS * weight_size(sweep), PARTS_FLOATS)) *
           sizeof(float);
}

size_t tgi_patches_gradient_workspace_size(const tgi_sweep *sweep) {
    const int64_t taps = tgi_tap_count(sweep);
    const int64_t rows =
        tgi_padded_floats(tgi_min(taps * sweep->inputs, tgi_max(taps, GRADIENT_ROWS)));
    return (size_t)(rows * TGI_STRIP + GRADIENT_PLACES * (rows + TGI_STRIP)) * sizeof(float);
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
    const tgi_cursor at =
        tgi_cursor_at(task / sweep->groups, tgi_ceil_div(sweep->inputs, self->inputs),
                      tgi_ceil_div(sweep->outputs, TGI_STRIP));
    const int64_t group = task % sweep->groups, part = at.image, input = at.row * self->inputs;
    const int64_t output = group * sweep->outputs + at.column * TGI_STRIP;
    const int64_t outputs = tgi_min(TGI_STRIP, sweep->outputs - at.column * TGI_STRIP);
    tgi_sweep narrow = *sweep;
    narrow.x += group * sweep->inputs + input;
    narrow.inputs = tgi_min(self->inputs, sweep->inputs - input);

    const int64_t taps = tgi_tap_count(sweep), stride = tgi_padded_floats(taps * narrow.inputs);
    float *sums = (float *)(sweep->workspaces + worker * sweep->workspace_size);
    float *panels = sums + stride * TGI_STRIP,
          *patches = panels + (int64_t)GRADIENT_PLACES * TGI_STRIP;
    /* A block that starts at 1 adds to its sums. */
    tgi_gemm_block product = tgi_plain_block(patches - stride, 1, taps * narrow.inputs, 0);
    product.first = 1;
    product.x_step = stride * 4;
    product.weights = (const char *)panels;
    product.panels = tgi_ceil_div(outputs, TGI_PANEL);
    product.idle_columns = -outputs & (TGI_PANEL - 1);
    product.panel_stride = (int64_t)GRADIENT_PLACES * TGI_LINE;
    product.sums = memset(sums, 0, (size_t)stride * TGI_STRIP * sizeof *sums);
    const int64_t y_stride = sweep->groups * sweep->outputs, places = tgi_place_count(sweep);
    const int64_t end = places * (part + 1) / self->parts;
    for (int64_t place = places * part / self->parts; place < end; place += GRADIENT_PLACES) {
        product.depth = tgi_min(GRADIENT_PLACES, end - place);
        tgi_gather_patches(&narrow, place, product.depth, patches, stride);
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
                    sums[(tap * narrow.inputs + j) * TGI_STRIP + i];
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
    const int64_t others = self.parts * sweep->groups * tgi_ceil_div(sweep->outputs, TGI_STRIP);
    const int64_t cuts = tgi_ceil_div(tgi_threads_count(sweep->cpu->device.threads), others);
    self.inputs = tgi_max(1, tgi_min(GRADIENT_ROWS / tgi_tap_count(sweep), sweep->inputs / cuts));
    tgi_window_share(sweep->cpu, (double)places * (double)size,
                     others * tgi_ceil_div(sweep->inputs, self.inputs), sum_over_places, &self);
    if (self.parts > 1)
        sweep->cpu->vector->reduce_columns(TGI_REDUCE_SUM, result, parts, size, self.parts, size);
}
