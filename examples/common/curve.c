#include "common/curve.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

/* The picture, and the frame of the plot within it. */
enum { WIDTH = 720, HEIGHT = 400, LEFT = 60, RIGHT = 690, TOP = 40, BOTTOM = 350 };

typedef struct axis {
    double low, high, tick;
} axis;

/* Covers `low` to `high` with a few ticks of 1, 2 or 5 times a power of ten. */
static axis axis_over(double low, double high, double least_tick) {
    const double rough = fmax((high - low) / 8, least_tick);
    const double power = pow(10, floor(log10(rough))), ratio = rough / power;
    const double tick = power * (ratio <= 1 ? 1 : ratio <= 2 ? 2 : ratio <= 5 ? 5 : 10);
    low = floor(low / tick) * tick;
    return (axis){low, fmax(ceil(high / tick) * tick, low + tick), tick};
}

static double place(axis along, double value, double start, double end) {
    return start + (value - along.low) / (along.high - along.low) * (end - start);
}

static void draw_axes(FILE *file, axis x, axis y) {
    for (int i = 0; i <= lround((x.high - x.low) / x.tick); i++)
        fprintf(file, "<text x='%.1f' y='%d' text-anchor='middle'>%.0f</text>\n",
                place(x, i * x.tick, LEFT, RIGHT), BOTTOM + 18, i * x.tick);
    for (int i = 0; i <= lround((y.high - y.low) / y.tick); i++) {
        const double value = y.low + i * y.tick, height = place(y, value, BOTTOM, TOP);
        fprintf(file, "<path d='M%d %.1fH%d' stroke='#ddd'/>", LEFT, height, RIGHT);
        fprintf(file, "<text x='%d' y='%.1f' text-anchor='end'>%g</text>\n", LEFT - 8, height + 4,
                value);
    }
    fprintf(file, "<text x='%d' y='%d' text-anchor='middle'>step</text>\n", (LEFT + RIGHT) / 2,
            HEIGHT - 10);
    fprintf(file, "<text x='%d' y='%d'>loss, in nats</text>\n", LEFT, TOP - 16);
}

static void draw_line(FILE *file, axis x, axis y, const losses *points, int steps, bool held_out) {
    const char *colour = held_out ? "#d55e00" : "#0072b2";
    fprintf(file, "<text x='%d' y='%d' text-anchor='end' fill='%s'>%s</text>\n",
            held_out ? RIGHT : RIGHT - 80, TOP - 16, colour, held_out ? "held out" : "training");
    fprintf(file, "<polyline fill='none' stroke='%s' stroke-width='%d' points='", colour,
            held_out ? 2 : 1);
    for (int step = 0; step <= steps; step++) {
        const double loss = held_out ? points[step].held_out : points[step].training;
        if (isfinite(loss))
            fprintf(file, "%.1f,%.1f ", place(x, step, LEFT, RIGHT), place(y, loss, BOTTOM, TOP));
    }
    fputs("'/>\n", file);
}

void curve_save(const char *path, const losses *points, int steps, tg_error *err) {
    if (err->code)
        return;
    FILE *file = fopen(path, "w");
    if (!file) {
        tg_fail(err, TG_ERROR_IO, "cannot write %s: %s", path, strerror(errno));
        return;
    }
    float low = INFINITY, high = 0;
    for (int step = 0; step <= steps; step++) {
        low = fminf(low, fminf(points[step].training, points[step].held_out));
        high = fmaxf(high, fmaxf(points[step].training, points[step].held_out));
    }
    const axis x = axis_over(0, steps, 1), y = axis_over(fminf(low, high), high, 0.001);
    fprintf(file,
            "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 %d %d' font-family='sans-serif' "
            "font-size='13'>\n<rect width='100%%' height='100%%' fill='white'/>\n",
            WIDTH, HEIGHT);
    draw_axes(file, x, y);
    draw_line(file, x, y, points, steps, false);
    draw_line(file, x, y, points, steps, true);
    fputs("</svg>\n", file);
    const bool failed = ferror(file);
    if (fclose(file) || failed)
        tg_fail(err, TG_ERROR_IO, "cannot write %s: %s", path, strerror(errno));
}
