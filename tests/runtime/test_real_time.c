/* A reserved run on one thread makes no allocation, lock or system call. */
#include "runtime/tiny_llama.h"

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer) ||                         \
    __has_feature(memory_sanitizer)
#define SANITIZED
#endif
#endif

#if defined(__linux__) && defined(__GLIBC__) && !defined(SANITIZED)
#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* How a child ends. */
enum { CLEAN, ALLOCATED, LOCKED, CALLED_SYSTEM, RUN_FAILED, NO_FILTER };

static volatile bool is_watching;

static void report(int outcome) {
    if (is_watching)
        syscall(SYS_exit_group, outcome);
}

/* These replace the C library's functions for the whole program, and for that library too. */
#define INTERPOSE(outcome, result, name, parameters, arguments)                                    \
    result name parameters {                                                                       \
        static result(*real) parameters;                                                           \
        report(outcome);                                                                           \
        if (!real)                                                                                 \
            *(void **)&real = dlsym(RTLD_NEXT, #name);                                             \
        return real arguments;                                                                     \
    }
/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
INTERPOSE(ALLOCATED, void *, malloc, (size_t size), (size))
INTERPOSE(ALLOCATED, void *, calloc, (size_t count, size_t size), (count, size))
INTERPOSE(ALLOCATED, void *, realloc, (void *block, size_t size), (block, size))
INTERPOSE(ALLOCATED, void *, aligned_alloc, (size_t unit, size_t size), (unit, size))
INTERPOSE(ALLOCATED, int, posix_memalign, (void **to, size_t unit, size_t size), (to, unit, size))
INTERPOSE(LOCKED, int, pthread_mutex_lock, (pthread_mutex_t * lock), (lock))
INTERPOSE(LOCKED, int, pthread_mutex_trylock, (pthread_mutex_t * lock), (lock))
INTERPOSE(LOCKED, int, pthread_rwlock_rdlock, (pthread_rwlock_t * lock), (lock))
INTERPOSE(LOCKED, int, pthread_rwlock_wrlock, (pthread_rwlock_t * lock), (lock))
INTERPOSE(LOCKED, int, pthread_spin_lock, (pthread_spinlock_t * lock), (lock))
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

static void on_system_call(int signal_number) {
    (void)signal_number;
    report(CALLED_SYSTEM);
}

static bool allow_only_exit(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
    };
    const struct sock_fprog program = {COUNT(rules), rules};
    return !sigaction(SIGSYS, &(struct sigaction){.sa_handler = on_system_call}, NULL) &&
           !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) &&
           !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
}

static tg_runner *runner;
static tg_tree *caches[3]; /* by batch size, less one */

static int outcome_of(void (*work)(void)) {
    const pid_t child = fork();
    assert_true(child >= 0);
    if (!child) {
        if (!allow_only_exit())
            _exit(NO_FILTER);
        is_watching = true;
        work();
        report(err.code ? RUN_FAILED : CLEAN);
    }
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFEXITED(status));
    if (WEXITSTATUS(status) == NO_FILTER) {
        print_message("skipped: this system does not let a process filter its calls\n");
        skip();
    }
    return WEXITSTATUS(status);
}

static void run_several_shapes(void) {
    static const int shapes[][2] = {{1, 1}, {1, 64}, {3, 64}, {2, 7}, {3, 1}, {1, 2}};
    for (size_t i = 0; i < COUNT(shapes); i++) {
        tg_set_state(runner, "cache", caches[shapes[i][0] - 1], &err);
        set_tokens(runner, (passage[]){{0, 250}, {1, 0}, {2, 9}}, shapes[i][0], shapes[i][1], &err);
        tg_run(runner, &err);
        tg_get_output(runner, "logits", &err);
    }
}

static void start(const tg_graph *graph, const char *tier) {
    tg_plan *plan = tg_compile(graph, &(tg_compile_options){.device = cpu(tier, 1)}, &err);
    tg_runner_free(runner);
    runner = tg_runner_new(plan, NULL, &err);
    tg_plan_free(plan);
    assert_ok(&err);
}

static void start_llama(const tg_graph *graph, const char *tier) {
    start(graph, tier);
    for (int i = 0; i < 3; i++)
        caches[i] = new_cache(runner, graph, i + 1);
}

static void a_reserved_model_runs_clean(void **state) {
    (void)state;
    for (weight_format format = 0; format < FORMATS; format++) {
        const tg_graph *graph = tiny_llama(format, format != BF16_WEIGHTS);
        for (size_t tier = 0; tier < COUNT(tiers); tier++) {
            start_llama(graph, tiers[tier]);
            tg_runner_reserve(runner,
                              TG_SIZES({"batch", 3}, {"tokens", 64}, {"capacity", CAPACITY}), &err);
            assert_int_equal(outcome_of(run_several_shapes), CLEAN);
        }
    }
}

static void run_on_inputs_that_need_a_copy(void) {
    float samples[8] = {0};
    tg_view strided = TG_VIEW(samples, TG_F32, 4);
    strided.strides[0] = 2;
    run_on(runner, run_on(runner, strided));
    tg_set_output(runner, "y", TG_VIEW(samples, TG_F32, 8), &err);
    run_on(runner, TG_VIEW(samples, TG_F32, 8));
}

static void copies_of_inputs_are_reserved_too(void **state) {
    (void)state;
    tg_output(trace, "y", tg_tanh(tg_input(trace, "x", TG_F32, TG_SHAPE(tg_batch(trace)))));
    start(finish(), NULL);
    tg_runner_reserve(runner, TG_SIZES({"batch", 8}), &err);
    assert_int_equal(outcome_of(run_on_inputs_that_need_a_copy), CLEAN);
}

static void stream_to_the_end(void) {
    static float samples[2][640];
    int64_t left = 10 * 640 + 77;
    do {
        tg_view chunk = TG_VIEW(samples, TG_F32, 2, 640);
        chunk.shape[1] = left < 640 ? left : 640;
        left -= chunk.shape[1];
        run_on(runner, chunk);
        tg_stream_output(runner, "y", &err);
    } while (tg_stream_continues(runner, &err));
}

static void a_reserved_stream_runs_clean(void **state) {
    (void)state;
    uint64_t seed = 1;
    const tg_var sound =
        tg_input(trace, "x", TG_F32, TG_SHAPE(tg_batch(trace), tg_symbol(trace, "time")));
    const tg_var frames = tg_swap_axes(tg_log_mel(sound, NULL), 1, 2);
    tg_output(trace, "y",
              tg_gru(frames, tg_gru_init(arena, &seed, 80, 8, NULL, &err), "", NULL).outputs);
    const tg_graph *streamed = keep_graph(tg_stream(finish(), "time", 640, NULL, &err));
    start(streamed, NULL);
    const tg_symbol_size *sizes = TG_SIZES({"batch", 2}, {"time", 640});
    tg_set_state(runner, "stream", tg_graph_make_state(arena, streamed, "stream", sizes, &err),
                 &err);
    tg_runner_reserve(runner, sizes, &err);
    assert_int_equal(outcome_of(stream_to_the_end), CLEAN);
}

static void view_a_tensor(void) {
    values_at(caches[0], "0.keys");
}

static void call_the_system(void) {
    syscall(SYS_getppid);
}

static void each_detector_fires(void **state) {
    (void)state;
    start_llama(tiny_llama(F32_WEIGHTS, true), NULL);
    assert_int_equal(outcome_of(run_several_shapes), ALLOCATED);
    assert_int_equal(outcome_of(view_a_tensor), LOCKED);
    assert_int_equal(outcome_of(call_the_system), CALLED_SYSTEM);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workbench_test(each_detector_fires),
        workbench_test(a_reserved_model_runs_clean),
        workbench_test(copies_of_inputs_are_reserved_too),
        workbench_test(a_reserved_stream_runs_clean),
    };
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    tg_runner_free(runner);
    return failures;
}
#else
static void a_reserved_model_runs_clean(void **state) {
    (void)state;
    print_message("skipped: it needs Linux, glibc and no sanitizer\n");
    skip();
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_reserved_model_runs_clean)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
#endif
