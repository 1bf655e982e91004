/* Times large trees and graphs, to show whether cost grows in proportion to size. */
#include "safety/scale.h"
#include "common/options.h"

#include <math.h>
#include <string.h>

static void print_phase(const char *phase, double seconds) {
    if (isnan(seconds))
        printf("  %s refused", phase);
    else
        printf("  %s %.3f", phase, seconds);
    fflush(stdout);
}

int main(int argc, char **argv) {
    int size = 100000;
    const char *only = NULL;
    const option options[] = {{"--size", "N",
                               "leaves of a tree, or nodes of a graph (default: 100000)",
                               .integer = &size, .min = 1, .max = 1e7},
                              {"--case", "NAME", "only this one", .text = &only},
                              {0}};
    const command program = {"bench_scale", "[OPTION]...",
                             "Prints the processor seconds of each phase, on a 256 KiB stack.",
                             options};
    if (parse_command_line(&program, argc, argv))
        usage_error(&program, "it takes only options");

    scale_job job = {.report = print_phase};
    bool found = false;
    for (const scale_case *which = scale_cases; which->name && !job.err.code; which++) {
        if (only && strcmp(only, which->name) != 0)
            continue;
        found = true;
        printf("%-14s", which->name);
        run_scale_case(which, size, &job);
        printf("\n");
    }
    if (!found)
        usage_error(&program, "there is no such case");
    return exit_status(&program, &job.err);
}
