/* Where a runner's time went between two moments. */
#ifndef BENCH_PROFILE_H
#define BENCH_PROFILE_H

#include <tgraph/run.h>

typedef struct profile {
    const tg_runner *runner;
    tg_profile_entry *before;
} profile;

/* With a NULL runner, it does nothing and neither does `profile_finish`. */
profile profile_start(const tg_runner *runner, tg_error *err);

/* Prints each kind of step's share of `seconds` to stderr, and frees the profile. */
void profile_finish(profile *self, double seconds);

#endif
