/* Checks the CPU's kernels against the reference ones, on every tier and at several thread counts.
 */
#ifndef TESTS_CPU_HARNESS_H
#define TESTS_CPU_HARNESS_H

#include "support/support.h"

enum { MAX_CASE_INPUTS = 8, MAX_CASE_OUTPUTS = 8 };

/* Writes the outputs, from the first on. `inputs` holds a Var for each of the case's inputs. */
typedef void case_builder(tg_trace *trace, const tg_var *inputs, const void *context,
                          tg_var *outputs);

typedef struct kernel_case {
    case_builder *build;
    const void *context;
    tg_view inputs[MAX_CASE_INPUTS]; /* up to the first that has no dtype */
    const char *kernel; /* part of the name of a kernel that must run; default: any tuned one */
    double tolerance;   /* as in `assert_close` */
    tg_precision precision;
} kernel_case;

/* Copies in the arena. */
typedef struct case_outputs {
    int count;
    tg_view views[MAX_CASE_OUTPUTS];
} case_outputs;

/*
 * The `max_tier` name of each tier that this machine has; NULL past the last. Under emulation,
 * TGRAPH_TEST_TIER names the best, which is then the only one.
 */
const char *tier_at(int index);

/* Runs a case on one tier and checks that its kernel ran. With no `tier`, runs the reference. */
#define run_case(...) run_case_at(__VA_ARGS__, HERE)
case_outputs run_case_at(tg_arena *arena, const kernel_case *test, const char *tier, int threads,
                         place where);

/* Each tier is close to the reference, and gives the same bits on 1, 2 and 5 threads. */
#define assert_matches_reference(arena, ...) check_matches_reference(arena, __VA_ARGS__, HERE)
void check_matches_reference(tg_arena *arena, const kernel_case *test, place where);

/* `length` elements of `view` from `start`, along one axis. */
tg_view narrow_view(tg_view view, int axis, int64_t start, int64_t length);

#endif
