#include "support/shorthand.h"

#include "base/cores.h"
#include "base/system.h"
#include "base/threads.h"

#include <fenv.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#ifndef _WIN32
#include <sys/wait.h>
#endif

enum { MAX_TASKS = 100, MAX_WORKERS = 16 };

/* Its fields are not atomic, so that ThreadSanitizer sees any missing order. */
typedef struct tally {
    int runs[MAX_TASKS];
    int by_worker[MAX_WORKERS];
} tally;

static void count_task(void *context, int64_t task, int worker) {
    tally *counts = context;
    counts->runs[task]++;
    counts->by_worker[worker]++;
}

static bool runs_each_once(tgi_threads *pool, int count) {
    tally counts = {0};
    tgi_parallel(pool, count, count_task, &counts);
    int total = 0;
    for (int worker = 0; worker < tgi_threads_count(pool); worker++)
        total += counts.by_worker[worker];
    for (int task = 0; task < MAX_TASKS; task++)
        if (counts.runs[task] != (task < count))
            return false;
    return total == count;
}

static tgi_threads *new_pool(int count) {
    tg_error err = {0};
    tgi_threads *pool = tgi_threads_new(&(tg_allocator){0}, count, &err);
    assert_ok(&err);
    return pool;
}

static void pause_for(long microseconds) {
    nanosleep(&(struct timespec){.tv_nsec = 1000 * microseconds}, NULL);
}

static void every_task_runs_once(void **state) {
    (void)state;
    assert_true(runs_each_once(NULL, 7));
    static const int sizes[] = {1, 2, 5, MAX_WORKERS};
    uint64_t seed = 1;
    for (size_t i = 0; i < COUNT(sizes); i++) {
        tgi_threads *pool = new_pool(sizes[i]);
        for (int turn = 0; turn < 5000; turn++) {
            assert_true(runs_each_once(pool, (int)random_between(&seed, 0, MAX_TASKS)));
            if (turn % 100 == 0) /* about when workers fall asleep */
                pause_for((long)random_between(&seed, 300, 800));
        }
        tgi_threads_free(pool);
    }
}

static bool rounds_up(void) {
    volatile float one = 1, tiny = 1e-20F;
    volatile float sum = one + tiny;
    return sum > 1;
}

typedef struct meeting {
    atomic_int arrived;
    bool rounds_up[2];
    bool blocks_signals[2];
} meeting;

/* Neither of two tasks ends until both have begun. */
static void meet(void *context, int64_t task, int worker) {
    meeting *both = context;
    (void)task;
#ifndef _WIN32
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    both->blocks_signals[worker] = sigismember(&blocked, SIGINT);
#endif
    both->rounds_up[worker] = rounds_up();
    both->arrived++;
    while (both->arrived < 2)
        pause_for(50);
}

static void workers_wake_with_signals_blocked_and_the_default_mode(void **state) {
    (void)state;
    if (tgi_affinity_cores() < 2)
        skip();
    tgi_threads *pool = new_pool(2);
    for (int turn = 0; turn < 3; turn++) {
        meeting both = {0};
        fesetround(FE_UPWARD);
        tgi_parallel(pool, 2, meet, &both);
        fesetround(FE_TONEAREST);
        assert_false(both.rounds_up[1]);
#ifndef _WIN32
        assert_true(both.blocks_signals[1]);
        assert_false(both.blocks_signals[0]);
#endif
        pause_for(5000);
    }
    tgi_threads_free(pool);
}

static void the_callers_mode_is_restored(void **state) {
    (void)state;
    fesetround(FE_UPWARD);
    const uint64_t saved = tgi_float_mode_enter();
    const bool inside = rounds_up();
    tgi_float_mode_leave(saved);
    const bool outside = rounds_up();
    fesetround(FE_TONEAREST);
    assert_false(inside);
    assert_true(outside);
}

typedef struct sharing {
    tgi_threads *pool;
    atomic_int failures;
} sharing;

static void nest(void *context, int64_t task, int worker) {
    sharing *shared = context;
    (void)task, (void)worker;
    shared->failures += !runs_each_once(shared->pool, 9);
}

static void *call_repeatedly(void *context) {
    sharing *shared = context;
    for (int turn = 0; turn < 1000; turn++)
        tgi_parallel(shared->pool, 4, nest, shared);
    return NULL;
}

static void a_busy_pool_leaves_the_caller_to_work_alone(void **state) {
    (void)state;
    sharing shared = {.pool = new_pool(3)};
    pthread_t other;
    assert_int_equal(pthread_create(&other, NULL, call_repeatedly, &shared), 0);
    call_repeatedly(&shared);
    pthread_join(other, NULL);
    assert_int_equal(shared.failures, 0);
    tgi_threads_free(shared.pool);
}

#ifndef _WIN32
static void a_forked_child_runs_and_frees(void **state) {
    (void)state;
    tgi_threads *pool = new_pool(4);
    for (long pause = 0; pause <= 5000; pause += 2500) {
        assert_true(runs_each_once(pool, 50));
        pause_for(pause);
        const pid_t child = fork();
        if (!child) {
            const bool ran = runs_each_once(pool, 50) && runs_each_once(pool, 3);
            tgi_threads_free(pool);
            _exit(!ran);
        }
        int status = -1;
        assert_int_equal(waitpid(child, &status, 0), child);
        assert_int_equal(status, 0);
    }
    tgi_threads_free(pool);
}
#endif

#if defined(__linux__)
static void threads_start_late_and_follow_the_affinity_mask(void **state) {
    (void)state;
    const int before = threads_in_process();
    tgi_threads *pool = new_pool(MAX_WORKERS);
    assert_true(runs_each_once(pool, 1));
    assert_true(threads_in_process() <= before);

    cpu_set_t all, one;
    assert_int_equal(sched_getaffinity(0, sizeof all, &all), 0);
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    const int cores = tgi_usable_cores();
    const bool ran = runs_each_once(pool, 50);
    assert_int_equal(sched_setaffinity(0, sizeof all, &all), 0);
    assert_int_equal(cores, 1);
    assert_true(ran);
    assert_true(threads_in_process() <= before);
    tgi_threads_free(pool);
}
#endif

#ifndef _WIN32
static int quota_for(const char *membership) {
    write_text(scratch_path("membership"), membership);
    return tgi_quota_cores(scratch_path("membership"), scratch_path("groups"));
}

static void cgroup_quotas_limit_the_cores(void **state) {
    (void)state;
    static const char *const folders[] = {"groups", "groups/a", "groups/a/b", "groups/cpu",
                                          "groups/cpu/job"};
    for (size_t i = 0; i < COUNT(folders); i++)
        assert_int_equal(mkdir(scratch_path(folders[i]), 0700), 0);
    assert_int_equal(tgi_quota_cores(scratch_path("missing"), scratch_path("groups")), INT_MAX);

    write_text(scratch_path("groups/a/b/cpu.max"), "max 100000\n");
    assert_int_equal(quota_for("0::/a/b\n"), INT_MAX);
    write_text(scratch_path("groups/a/cpu.max"), "250000 100000\n");
    assert_int_equal(quota_for("0::/a/b\n"), 3);
    write_text(scratch_path("groups/a/b/cpu.max"), "1000 100000\n");
    assert_int_equal(quota_for("0::/a/b\n"), 1);
    write_text(scratch_path("groups/cpu.max"), "800000 100000\n");
    assert_int_equal(quota_for("0::/\n"), 8);

    write_text(scratch_path("groups/cpu/job/cpu.cfs_quota_us"), "-1\n");
    write_text(scratch_path("groups/cpu/job/cpu.cfs_period_us"), "50000\n");
    assert_int_equal(quota_for("3:cpu,cpuacct:/job\n"), INT_MAX);
    write_text(scratch_path("groups/cpu/job/cpu.cfs_quota_us"), "100000\n");
    assert_int_equal(quota_for("4:memory:/x\n3:cpuacct,cpu:/job\n"), 2);
    assert_int_equal(quota_for("4:cpuset:/job\nnonsense\n"), INT_MAX);
    write_text(scratch_path("groups/cpu/cpu.cfs_quota_us"), "400000\n");
    write_text(scratch_path("groups/cpu/cpu.cfs_period_us"), "100000\n");
    assert_int_equal(quota_for("3:cpu:/docker/seen/only/by/the/host\n"), 4);
}
#endif

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_task_runs_once),
        cmocka_unit_test(workers_wake_with_signals_blocked_and_the_default_mode),
        cmocka_unit_test(the_callers_mode_is_restored),
        cmocka_unit_test(a_busy_pool_leaves_the_caller_to_work_alone),
        posix_test(a_forked_child_runs_and_frees),
#if defined(__linux__)
        cmocka_unit_test(threads_start_late_and_follow_the_affinity_mask),
#endif
        posix_test(cgroup_quotas_limit_the_cores),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
