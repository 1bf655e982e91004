/* Timing a piece of work: the options, the loop and the output that all the programs share. */
#ifndef BENCH_TIMING_H
#define BENCH_TIMING_H

#include "common/options.h"

#include <tgraph/run.h>

typedef struct timing {
    int repetitions;
    bool profile;
    /* Lets a driver interleave several programs, each of which keeps its model loaded. */
    bool turns;
} timing;

/* clang-format off */
#define TIMING_OPTIONS(how)                                                                        \
    {"--repetitions", "N", "(default: 3)", .integer = &(how).repetitions, .max = 1e6},             \
    {"--turns", NULL, "for each name on a line of input, time that work once and print the "       \
     "seconds for one unit", .flag = &(how).turns}

#define CPU_OPTIONS(device)                                                                        \
    {"--tier", "NAME", "the highest CPU tier to use", .text = &(device).max_tier},                 \
    {"--threads", "N", "threads that work on a run", .integer = &(device).threads, .min = 1,       \
     .max = 1024}

#define DEVICE_OPTIONS(how, device)                                                                \
    {"--device", "NAME", "(default: cpu)", .text = &(device).name},                                \
    CPU_OPTIONS(device),                                                                           \
    {"--profile", NULL, "show where the time goes", .flag = &(how).profile}
/* clang-format on */

typedef enum figure { PER_SECOND, MILLISECONDS, MICROSECONDS } figure;

typedef struct work {
    const char *name;
    void (*run)(void *context, tg_error *err);
    void *context;
    double units; /* tokens, calls or bytes in one `run` */
    figure shown;
    const tg_runner *runner; /* for the profile, or NULL */
} work;

/*
 * Prints a line for each of `works`: its name, then a figure for each repetition. A repetition
 * calls `run` for a tenth of a second or more.
 */
void time_works(const timing *how, const work *works, int count, tg_error *err);

#define OPENING_AND_RUNS                                                                           \
    "Prints milliseconds: from opening the model to its first result, then of a run."

/* Does that, for a model that was opened at the time `opened` and has its inputs. */
void time_opening_and_runs(const timing *how, tg_runner *runner, double opened, tg_error *err);

#endif
