/* A device's workers cost nothing while idle, and a run does without those that cannot start. */
#include "safety/child.h"
#include "safety/models.h"

#include "base/cores.h"

#include <pthread.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>

enum { ROWS = 1024 };

static tg_view x;
static float expected[ROWS][WIDTH];

static tg_graph *prepare(void) {
    tg_graph *graph = keep_graph(small_graph(small_weights(), (tg_allocator){0}, &err));
    x = random_values(TG_VIEW(NULL, TG_F32, ROWS, WIDTH));
    compute(graph, &(tg_compile_options){.device = cpu(NULL, 1)}, x, expected[0], &err);
    assert_ok(&err);
    return graph;
}

static void *do_nothing(void *context) {
    return context;
}

static void run_without_threads(const void *graph, tg_error *error) {
    static float y[ROWS][WIDTH];
    pthread_t thread;
    if (!give_up_root() || setrlimit(RLIMIT_NPROC, &(struct rlimit){0, 0}) ||
        !pthread_create(&thread, NULL, do_nothing, NULL))
        tg_fail(error, TG_ERROR_UNSUPPORTED, "this system does not limit threads");
    tg_device *device = tg_device_new(&(tg_device_options){.threads = 4}, error);
    for (int turn = 0; turn < 2; turn++)
        compute(graph, &(tg_compile_options){.device = device}, x, y[0], error);
    tg_device_free(device);
    if (memcmp((void *)y, (void *)expected, sizeof y) != 0)
        tg_fail(error, TG_ERROR_SHAPE, "the result is wrong");
}

static void the_caller_works_alone_if_no_thread_starts(void **state) {
    (void)state;
    const tg_error error = in_child(run_without_threads, prepare());
    assert_ok(&error);
}

static double processor_seconds_asleep(void) {
    const clock_t start = clock();
    nanosleep(&(struct timespec){.tv_nsec = 200000000}, NULL);
    return (double)(clock() - start) / CLOCKS_PER_SEC;
}

/* A worker that never slept would use all of each period, or on a busy machine a good part. */
static void an_idle_device_uses_no_processor(void **state) {
    (void)state;
    tg_runner *runner = runner_with(prepare(), (tg_compile_options){.device = cpu(NULL, 4)});
    assert_same_bits(run_on(runner, x), TG_VIEW(expected, TG_F32, ROWS, WIDTH));
#ifdef __linux__
    /* A run that had become too small to share out would prove nothing. */
    assert_true(tgi_affinity_cores() == 1 || threads_in_process() > 1);
#endif
    for (int periods = 0; processor_seconds_asleep() > 0.001; periods++)
        assert_true(periods < 10);
    assert_same_bits(run_on(runner, x), TG_VIEW(expected, TG_F32, ROWS, WIDTH));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workbench_test(the_caller_works_alone_if_no_thread_starts),
        workbench_test(an_idle_device_uses_no_processor),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
