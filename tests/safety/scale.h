/* Large trees, graphs and ONNX models, taken through all that can be done with them. */
#ifndef TESTS_SAFETY_SCALE_H
#define TESTS_SAFETY_SCALE_H

#include "support/support.h"

#include <time.h>

typedef struct scale_job {
    /* Gets the processor time of each phase; NULL for none. A phase past a limit gets NaN. */
    void (*report)(const char *phase, double seconds);
    tg_error err;

    int size; /* leaves, or repeated parts of a graph */
    tg_arena *arena;
    clock_t start;
} scale_job;

typedef struct scale_case {
    const char *name;
    void (*run)(scale_job *job);
    int part_size; /* about how many nodes a part has, with its gradient and bodies */
} scale_case;

/* It ends with a zeroed entry. */
extern const scale_case scale_cases[];

/* Runs with about `size` leaves or nodes, on a small stack. A wrong result is an error. */
void run_scale_case(const scale_case *which, int size, scale_job *job);

#endif
