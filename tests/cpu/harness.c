#include "harness.h"

#include "tensor/view.h"

#include <stdio.h>
#include <stdlib.h>

#if defined(__aarch64__)
static const char *const tiers[] = {"portable", "neon"};
#else
static const char *const tiers[] = {"portable", "avx2", "avx512"};
#endif

static bool machine_has(const char *tier) {
    tg_error err = {0};
    tg_device *device = tg_device_new(&(tg_device_options){.threads = 1, .max_tier = tier}, &err);
    assert_ok(&err);
    const bool has = strstr(tg_device_description(device), tier);
    tg_device_free(device);
    return has;
}

const char *tier_at(int index) {
    static int count;
    const char *only = getenv("TGRAPH_TEST_TIER");
    if (only)
        return index ? NULL : only;
    if (!count) {
        for (size_t i = 0; i < COUNT(tiers); i++)
            if (machine_has(tiers[i]))
                count++;
            else
                print_message("Skipping the %s tier, which this machine lacks.\n", tiers[i]);
    }
    return index < count ? tiers[index] : NULL;
}

static int input_count(const kernel_case *test) {
    int count = 0;
    while (count < MAX_CASE_INPUTS && test->inputs[count].dtype)
        count++;
    return count;
}

static tg_graph *trace_case(const kernel_case *test, int *output_count, tg_error *err) {
    tg_trace *trace = tg_trace_new(err);
    tg_var inputs[MAX_CASE_INPUTS] = {0}, outputs[MAX_CASE_OUTPUTS] = {0};
    char name[32];
    for (int i = 0; i < input_count(test); i++) {
        tg_shape shape = {.rank = test->inputs[i].rank};
        for (int axis = 0; axis < shape.rank; axis++)
            shape.dims[axis] = tg_dim_of(test->inputs[i].shape[axis]);
        snprintf(name, sizeof name, "input%d", i);
        inputs[i] = tg_input(trace, name, test->inputs[i].dtype, shape);
    }
    test->build(trace, inputs, test->context, outputs);
    for (int i = 0; i < MAX_CASE_OUTPUTS && outputs[i].trace; i++) {
        snprintf(name, sizeof name, "output%d", i);
        tg_output(trace, name, outputs[i]);
        ++*output_count;
    }
    return tg_trace_finish(trace, err);
}

static bool has_kernel(const tg_runner *runner, const char *name) {
    size_t count = 0;
    const tg_profile_entry *steps = tg_runner_profile(runner, &count);
    for (size_t i = 0; i < count; i++)
        if (name ? strstr(steps[i].kernel, name) != NULL
                 : strcmp(steps[i].kernel, "reference") != 0)
            return true;
    return false;
}

static tg_view keep(tg_arena *arena, tg_view view, tg_error *err) {
    tg_view copy = view;
    copy.data = tg_arena_alloc(arena, tgi_view_bytes(&view), err);
    tg_view_copy(copy, view, err);
    return copy;
}

case_outputs run_case_at(tg_arena *arena, const kernel_case *test, const char *tier, int threads,
                         place where) {
    tg_error err = {0};
    case_outputs outputs = {0};
    tg_graph *graph = trace_case(test, &outputs.count, &err);
    tg_device *device =
        tg_device_new(&(tg_device_options){.threads = threads, .max_tier = tier}, &err);
    const tg_compile_options options = {
        .device = device, .precision = test->precision, .reference = !tier};
    tg_plan *plan = tg_compile(graph, &options, &err);
    tg_runner *runner = tg_runner_new(plan, NULL, &err);
    for (int i = 0; i < input_count(test); i++)
        tg_set_input_at(runner, i, test->inputs[i], &err);
    tg_run(runner, &err);
    for (int i = 0; i < outputs.count; i++)
        outputs.views[i] = keep(arena, tg_get_output_at(runner, i, &err), &err);
    if (!err.code && tier && !has_kernel(runner, test->kernel))
        (void)tg_fail(&err, TG_ERROR_NOT_FOUND, "no %s kernel ran on %s",
                      test->kernel ? test->kernel : "tuned", tier);
    tg_runner_free(runner);
    tg_plan_free(plan);
    tg_device_free(device);
    tg_graph_free(graph);
    check_ok(&err, where);
    assert_true(outputs.count > 0);
    return outputs;
}

void check_matches_reference(tg_arena *arena, const kernel_case *test, place where) {
    static const int thread_counts[] = {1, 2, 5};
    static char label[512]; /* a failure's place names the tier and the threads */
    const case_outputs expected = run_case_at(arena, test, NULL, 1, where);
    for (int tier = 0; tier_at(tier); tier++) {
        case_outputs alone = {0};
        for (size_t turn = 0; turn < COUNT(thread_counts); turn++) {
            snprintf(label, sizeof label, "(%s, %d threads) %s", tier_at(tier), thread_counts[turn],
                     where.file);
            const place at = {label, where.line};
            const case_outputs actual =
                run_case_at(arena, test, tier_at(tier), thread_counts[turn], at);
            alone = turn ? alone : actual;
            for (int i = 0; i < expected.count; i++)
                if (turn)
                    check_same_bits(actual.views[i], alone.views[i], at);
                else
                    check_close(actual.views[i], expected.views[i], test->tolerance, at);
        }
    }
}

tg_view narrow_view(tg_view view, int axis, int64_t start, int64_t length) {
    view.data = tgi_view_at(&view, start * view.strides[axis]);
    view.shape[axis] = length;
    return view;
}
