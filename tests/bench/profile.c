#include "profile.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

profile profile_start(const tg_runner *runner, tg_error *err) {
    if (!runner)
        return (profile){0};
    size_t count = 0;
    const tg_profile_entry *steps = tg_runner_profile(runner, &count);
    tg_profile_entry *before = malloc(count * sizeof *before);
    if (before)
        memcpy(before, steps, count * sizeof *before);
    else
        tg_fail(err, TG_ERROR_MEMORY, "out of memory");
    return (profile){runner, before};
}

static int slowest_first(const void *left, const void *right) {
    const tg_profile_entry *a = left, *b = right;
    return (a->seconds < b->seconds) - (a->seconds > b->seconds);
}

void profile_finish(profile *self, double seconds) {
    if (!self->before)
        return;
    size_t count = 0, kinds = 0;
    const tg_profile_entry *steps = tg_runner_profile(self->runner, &count);
    tg_profile_entry *sums = self->before; /* a sum only overwrites steps that have been read */
    for (size_t i = 0; i < count; i++) {
        tg_profile_entry step = steps[i];
        step.calls -= self->before[i].calls;
        step.seconds -= self->before[i].seconds;
        size_t kind = 0;
        while (kind < kinds && (strcmp(sums[kind].ops, step.ops) != 0 ||
                                strcmp(sums[kind].kernel, step.kernel) != 0))
            kind++;
        if (kind == kinds) {
            sums[kinds++] = step;
        } else {
            sums[kind].calls += step.calls;
            sums[kind].seconds += step.seconds;
        }
    }
    qsort(sums, kinds, sizeof *sums, slowest_first);
    fprintf(stderr, "  share    calls   us/call  ops (kernel); %zu steps\n", count);
    for (size_t i = 0; i < kinds && sums[i].calls; i++)
        fprintf(stderr, "%6.1f%% %8lld %9.2f  %s (%s)\n", 100 * sums[i].seconds / seconds,
                (long long)sums[i].calls, 1e6 * sums[i].seconds / (double)sums[i].calls,
                sums[i].ops, sums[i].kernel);
    free(self->before);
    *self = (profile){0};
}
