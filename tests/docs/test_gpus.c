/* The samples that open a GPU. */
#include "samples.h"
#include "scaffold.h"

static void skip_without(const tg_device *gpu, const tg_error *err) {
    if (!gpu && err->code == TG_ERROR_DEVICE) {
        print_message("Only compiled: %s\n", err->message);
        skip();
    }
    assert_ok(err);
}

static void compiles_for_a_gpu(void **state) {
    tg_error err = {0};
    const tg_graph *graph = trace_classifier(*state, make_classifier(*state));
#include "backends.tg_device_new.inc"
    skip_without(gpu, &err);
    assert_plan_classifies(*state, plan, graph);
    tg_plan_free(plan);
    tg_device_free(gpu);
}

static void opens_metal(void **state) {
    (void)state;
    tg_error err = {0};
#include "metal.tg_device_new.inc"
    skip_without(gpu, &err);
    assert_non_null(strstr(tg_device_description(gpu), "metal"));
    tg_device_free(gpu);
}

int main(void) {
    const struct CMUnitTest tests[] = {arena_test(compiles_for_a_gpu),
                                       cmocka_unit_test(opens_metal)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
