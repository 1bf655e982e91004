/* From a plain weight to the panels that a sweep reads. */
#include "cpu/convolution/patches.h"

enum { WINOGRAD_TAPS = 9, PRODUCTS_PER_MOVE = 32 };

/* For m = 2 and then 4, what each of three taps gives to each point. loops.c has the points. */
static const float taps_to_points[4 + 6][3] = {
    {1, 0, 0},
    {0.5F, 0.5F, 0.5F},
    {0.5F, -0.5F, 0.5F},
    {0, 0, 1},
    {0.25F, 0, 0},
    {-1 / 6.0F, -1 / 6.0F, -1 / 6.0F},
    {-1 / 6.0F, 1 / 6.0F, -1 / 6.0F},
    {1 / 24.0F, 1 / 12.0F, 1 / 6.0F},
    {1 / 24.0F, -1 / 12.0F, 1 / 6.0F},
    {0, 0, 1},
};

static int64_t panel_count(const tgi_sweep *sweep) {
    return sweep->groups * tgi_ceil_div(sweep->outputs, TGI_PANEL);
}

int64_t tgi_filters_size(const tgi_sweep *sweep) {
    return panel_count(sweep) * tgi_filter_panel_size(sweep);
}

size_t tgi_filters_workspace_size(const tgi_sweep *sweep) {
    return sweep->tile ? (size_t)sweep->inputs * WINOGRAD_TAPS * TGI_LINE : 0;
}

typedef struct arranging {
    const tgi_sweep *sweep;
    const tg_view *weight;
    float *filters;
} arranging;

/* A row of the table goes on as a geometric series, but for infinity's. */
static float line_factor(int point, int tap, int64_t taps) {
    if (point == TGI_LINE_POINTS - 1)
        return tap == taps - 1 ? 1 : 0;
    const float *row = taps_to_points[4 + point];
    float factor = row[0];
    for (; tap > 0; tap--)
        factor *= row[1] / row[0];
    return factor;
}

/* All the lines of a tap count as one long line. */
static void transform_taps(const tgi_sweep *sweep, const float *taps, float *points) {
    const int side = sweep->tile + 2;
    const int64_t count = tgi_tap_count(sweep);
    const float(*along)[3] = taps_to_points + (sweep->tile == 2 ? 0 : 4);
    float factors[TGI_MAX_WINOGRAD_POINTS][WINOGRAD_TAPS];
    for (int point = 0; point < tgi_point_count(sweep); point++)
        for (int tap = 0; tap < count; tap++)
            factors[point][tap] = tgi_is_line(sweep)
                                      ? line_factor(point, tap, count)
                                      : along[point / side][tap / 3] * along[point % side][tap % 3];
    tgi_sweep_multiply(sweep, (tgi_gemm_block){.x = (const char *)factors,
                                               .x_stride = sizeof *factors,
                                               .x_step = sizeof(float),
                                               .rows = tgi_point_count(sweep),
                                               .depth = count,
                                               .weights = (const char *)taps,
                                               .panels = sweep->inputs,
                                               .panel_stride = TGI_LINE,
                                               .line_stride = sweep->inputs * TGI_LINE,
                                               .sums = points,
                                               .sums_stride = sweep->inputs * TGI_PANEL});
}

static void arrange_panel(void *context, int64_t panel, int worker) {
    const arranging *job = context;
    const tgi_sweep *sweep = job->sweep;
    const int64_t *strides = job->weight->strides;
    const int64_t each = tgi_ceil_div(sweep->outputs, TGI_PANEL), output = panel % each * TGI_PANEL;
    const bool is_swapped = sweep->is_transposed && !sweep->is_depthwise;
    const int64_t start =
        panel / each * (is_swapped ? sweep->inputs : sweep->outputs) * strides[0] +
        output * strides[is_swapped];
    float *const to = job->filters + panel * tgi_filter_panel_size(sweep);
    float *const taps =
        sweep->tile ? (float *)(sweep->workspaces + worker * sweep->workspace_size) : to;
    const tgi_sweep_axis *down = &sweep->axes[0], *across = &sweep->axes[1];
    for (int64_t tap = 0; tap < tgi_tap_count(sweep); tap++) {
        const int64_t row = down->first_tap + tap / across->taps * down->tap_step;
        const int64_t column = across->first_tap + tap % across->taps * across->tap_step;
        const tgi_tile plain = {(float *)job->weight->data + start + row * strides[2] +
                                    column * strides[3],
                                strides[is_swapped], strides[!is_swapped]};
        sweep->cpu->gemm->pack(&(tgi_weight_format){.dtype = TG_F32}, &plain,
                               tgi_min(TGI_PANEL, sweep->outputs - output), sweep->inputs,
                               (char *)(taps + tap * sweep->inputs * TGI_PANEL));
    }
    if (sweep->tile)
        transform_taps(sweep, taps, to);
}

void tgi_filters_arrange(const tgi_sweep *whole, const tg_view *weight, float *filters) {
    tgi_sweep phase;
    for (int64_t i = 0; tgi_sweep_phase(whole, i, &phase); i++, filters += tgi_filters_size(&phase))
        if (tgi_filters_size(&phase))
            tgi_window_share(phase.cpu, (double)tgi_filters_size(&phase) * PRODUCTS_PER_MOVE,
                             panel_count(&phase), arrange_panel,
                             &(arranging){&phase, weight, filters});
}
