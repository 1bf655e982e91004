/* Loss curves, as SVG. */
#ifndef EXAMPLES_CURVE_H
#define EXAMPLES_CURVE_H

#include <tgraph/base.h>

/* The losses after some number of steps. One that was not measured is NaN. */
typedef struct losses {
    float training, held_out;
} losses;

/* Draws `points[0]` to `points[steps]`. */
void curve_save(const char *path, const losses *points, int steps, tg_error *err);

#endif
