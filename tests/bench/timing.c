#include "timing.h"

#include "common/clock.h"
#include "profile.h"

#include <stdio.h>
#include <string.h>

static const double REPETITION_SECONDS = 0.1;

/* Seconds for one unit. It adds the time that it took to `total`. */
static double repeat(const work *job, double *total, tg_error *err) {
    const double started = seconds_now();
    double seconds = 0, runs = 0;
    while (seconds < REPETITION_SECONDS && !err->code) {
        job->run(job->context, err);
        runs++;
        seconds = seconds_now() - started;
    }
    *total += seconds;
    return seconds / (runs * job->units);
}

static void print_repetitions(const timing *how, const work *job, tg_error *err) {
    job->run(job->context, err); /* warms up */
    if (err->code)
        return;
    profile before = profile_start(how->profile ? job->runner : NULL, err);
    double total = 0;
    printf("%s", job->name);
    for (int repetition = 0; repetition < how->repetitions && !err->code; repetition++) {
        const double seconds = repeat(job, &total, err);
        if (job->shown == PER_SECOND)
            printf(" %.2f", 1 / seconds);
        else
            printf(" %.3f", seconds * (job->shown == MILLISECONDS ? 1e3 : 1e6));
    }
    printf("\n");
    fflush(stdout);
    profile_finish(&before, total);
}

static void take_turns(const work *works, int count, tg_error *err) {
    char name[64];
    while (!err->code && fgets(name, sizeof name, stdin)) {
        name[strcspn(name, "\n")] = '\0';
        int i = 0;
        while (i < count && strcmp(works[i].name, name) != 0)
            i++;
        if (i == count) {
            tg_fail(err, TG_ERROR_NOT_FOUND, "there is no work called '%s'", name);
            return;
        }
        double total = 0;
        const double seconds = repeat(&works[i], &total, err);
        if (!err->code)
            printf("%.6g\n", seconds);
        fflush(stdout);
    }
}

void time_works(const timing *how, const work *works, int count, tg_error *err) {
    if (how->turns)
        take_turns(works, count, err);
    else
        for (int i = 0; i < count && how->repetitions && !err->code; i++)
            print_repetitions(how, &works[i], err);
}

static void run_once(void *runner, tg_error *err) {
    tg_run(runner, err);
}

void time_opening_and_runs(const timing *how, tg_runner *runner, double opened, tg_error *err) {
    if (tg_run(runner, err) && !how->turns)
        printf("open %.3f\n", (seconds_now() - opened) * 1e3);
    time_works(how, &(work){"run", run_once, runner, 1, MILLISECONDS, runner}, 1, err);
}
