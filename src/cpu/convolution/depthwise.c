/* Windows that keep the channels apart: depthwise convolution, pooling, and their gradients. */
#include "cpu/convolution/sweep.h"

/* Counts the taps of `place` that meet x, of which `*first` is the first. */
static int64_t clip_taps(const tgi_sweep_axis *axis, int64_t place, int64_t *first) {
    const int64_t start = place * axis->stride - axis->padding;
    const int64_t end =
        tgi_min(axis->taps, tgi_ceil_div(tgi_max(axis->length - start, 0), axis->dilation));
    *first = tgi_ceil_div(tgi_max(-start, 0), axis->dilation);
    return tgi_max(end - *first, 0);
}

/* One row of y. `whole` has the channels, the weights, y, and x at the start of an image. */
static void slide_row(const tgi_sweep *sweep, const tgi_slide *whole, int64_t row) {
    const tgi_sweep_axis *down = &sweep->axes[0], *across = &sweep->axes[1];
    const int64_t row_stride = across->length * sweep->channels;
    tgi_slide run = *whole;
    run.place_stride = across->stride * sweep->channels;
    run.tap_strides[0] = down->dilation * row_stride;
    run.tap_strides[1] = across->dilation * sweep->channels;
    int64_t first[2];
    run.taps[0] = clip_taps(down, row, &first[0]);
    for (int64_t place = 0; place < across->places; place += run.places) {
        const int64_t left = place * across->stride - across->padding;
        run.taps[1] = clip_taps(across, place, &first[1]);
        run.places = tgi_max(tgi_places_inside(across, place), 1);
        int64_t offset = 0;
        if (run.taps[0] && run.taps[1]) {
            offset = (row * down->stride - down->padding) * row_stride + left * sweep->channels +
                     first[0] * run.tap_strides[0] + first[1] * run.tap_strides[1];
            if (whole->weights)
                run.weights = whole->weights + first[0] * run.weight_strides[0] +
                              first[1] * run.weight_strides[1];
        }
        run.x = whole->x + offset;
        run.y = whole->y + place * run.y_stride;
        if (whole->gradient)
            run.gradient = whole->gradient + offset;
        sweep->loops->slide(&run);
    }
}

static int64_t image_size(const tgi_sweep *sweep) {
    return sweep->axes[0].length * sweep->axes[1].length * sweep->channels;
}

static void share(const tgi_sweep *sweep, int64_t count, tgi_task *task) {
    const double operations = (double)(tgi_place_count(sweep) * sweep->channels);
    tgi_window_share(sweep->cpu, operations * (double)tgi_tap_count(sweep) * TGI_SLIDING_COST,
                     count, task, sweep);
}

size_t tgi_depthwise_workspace_size(const tgi_sweep *sweep) {
    const tgi_sweep_axis *across = &sweep->axes[1];
    return (size_t)tgi_max(across->places * sweep->channels, across->taps * TGI_PANEL) *
           sizeof(float);
}

/* As `slide_row`. False unless the window is small, and its middle row is in x. */
static bool slide_small_row(const tgi_sweep *sweep, const tgi_slide *whole, int64_t row) {
    const tgi_sweep_axis *down = &sweep->axes[0], *across = &sweep->axes[1];
    if (!sweep->loops->slide_small || !whole->weights || down->taps != 3 || across->taps != 3 ||
        across->dilation != 1 || across->stride > 2)
        return false;
    tgi_small_slide run = {.length = across->length,
                           .channels = sweep->channels,
                           .places = across->places,
                           .stride = across->stride,
                           .padding = across->padding,
                           .weights = whole->weights,
                           .y = whole->y,
                           .finish = whole->finish};
    for (int tap = 0; tap < 3; tap++) {
        const int64_t own = row * down->stride + tap * down->dilation - down->padding;
        if (own >= 0 && own < down->length)
            run.rows[tap] = whole->x + own * across->length * sweep->channels;
    }
    if (run.rows[1])
        sweep->loops->slide_small(&run);
    return run.rows[1];
}

static void make_row(void *context, int64_t task, int worker) {
    const tgi_sweep *sweep = context;
    const int64_t height = sweep->axes[0].places, width = sweep->axes[1].places;
    const bool is_final = sweep->has_finish && !sweep->residual && sweep->is_flat;
    const tgi_slide whole = {
        .channels = sweep->channels,
        .x = sweep->x + task / height * image_size(sweep),
        .weights = sweep->filters,
        .panel_stride = tgi_filter_panel_size(sweep),
        .weight_strides = {sweep->axes[1].taps * TGI_PANEL, TGI_PANEL},
        .y = is_final ? tgi_sweep_tile(sweep, sweep->views[0], task * width, 0).data
                      : (void *)(sweep->workspaces + worker * sweep->workspace_size),
        .y_stride = sweep->channels,
        .finish = is_final ? &sweep->finish : &TGI_PLAIN_FINISH};
    if (!slide_small_row(sweep, &whole, task % height))
        slide_row(sweep, &whole, task % height);
    if (!is_final)
        tgi_sweep_finish(sweep, (tgi_tile){whole.y, whole.y_stride, 1}, task * width, width, 0,
                         sweep->channels);
}

void tgi_depthwise_slide(const tgi_sweep *sweep) {
    share(sweep, sweep->batch * sweep->axes[0].places, make_row);
}

/* For one row of taps and a panel of channels, each image of y is a window over that of x. */
static void sum_over_places(void *context, int64_t task, int worker) {
    const tgi_sweep *sweep = context;
    tgi_sweep swapped = *sweep;
    for (int i = 0; i < 2; i++) {
        const tgi_sweep_axis *axis = &sweep->axes[i];
        swapped.axes[i] = (tgi_sweep_axis){axis->length,   axis->taps,   axis->places,
                                           axis->dilation, axis->stride, axis->padding};
    }
    const int64_t row = task % sweep->axes[0].taps, taps = sweep->axes[1].taps;
    const int64_t channel = task / sweep->axes[0].taps * TGI_PANEL, window = tgi_tap_count(sweep);
    tgi_slide whole = {.channels = tgi_min(TGI_PANEL, sweep->channels - channel),
                       .weight_strides = {sweep->axes[1].places * sweep->channels, sweep->channels},
                       .y = (float *)(sweep->workspaces + worker * sweep->workspace_size),
                       .y_stride = TGI_PANEL};
    float *to = (float *)sweep->views[0]->data + channel * window + row * taps;
    for (int64_t image = 0; image < sweep->batch; image++) {
        whole.x = sweep->x + image * image_size(sweep) + channel;
        whole.weights = (const float *)sweep->views[1]->data +
                        image * sweep->axes[0].places * whole.weight_strides[0] + channel;
        slide_row(&swapped, &whole, row);
        for (int64_t i = 0; i < whole.channels; i++)
            for (int64_t tap = 0; tap < taps; tap++)
                to[i * window + tap] += whole.y[tap * TGI_PANEL + i];
    }
}

void tgi_depthwise_weight_gradient(const tgi_sweep *sweep) {
    memset(sweep->views[0]->data, 0, tgi_view_bytes(sweep->views[0]));
    share(sweep, sweep->axes[0].taps * tgi_ceil_div(sweep->channels, TGI_PANEL), sum_over_places);
}

/* Windows overlap, so a task has a panel of the channels of a whole image. */
static void route_image(void *context, int64_t task, int worker) {
    (void)worker;
    const tgi_sweep *sweep = context;
    const int64_t panels = tgi_ceil_div(sweep->channels, TGI_PANEL);
    const int64_t image = task / panels, channel = task % panels * TGI_PANEL;
    const int64_t offset = image * image_size(sweep) + channel, height = sweep->axes[0].places;
    float *gradient = (float *)sweep->views[0]->data + offset;
    tgi_slide whole = {.channels = tgi_min(TGI_PANEL, sweep->channels - channel),
                       .x = sweep->x + offset,
                       .y_stride = sweep->channels,
                       .gradient = gradient};
    for (int64_t pixel = 0; pixel < image_size(sweep); pixel += sweep->channels)
        memset(gradient + pixel, 0, (size_t)whole.channels * sizeof *gradient);
    for (int64_t row = 0; row < height; row++) {
        whole.y = (float *)sweep->views[1]->data + channel +
                  (image * height + row) * sweep->axes[1].places * sweep->channels;
        slide_row(sweep, &whole, row);
    }
}

void tgi_depthwise_pool_gradient(const tgi_sweep *sweep) {
    share(sweep, sweep->batch * tgi_ceil_div(sweep->channels, TGI_PANEL), route_image);
}
