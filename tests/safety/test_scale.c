/* Large trees and graphs, on a small stack. bench_scale times the same cases. */
#include "safety/scale.h"

static void works_on_a_small_stack(void **state) {
    (void)state;
    for (const scale_case *which = scale_cases; which->name; which++) {
        scale_job job = {0};
        run_scale_case(which, 30000, &job);
        if (job.err.code)
            fail_msg("%s: %s", which->name, job.err.message);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(works_on_a_small_stack)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
