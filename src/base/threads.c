/*
 * A job's tasks are dealt out in consecutive shares, one for each thread, so that a thread streams
 * through memory and meets the same data in each run. Whoever runs out takes from the others.
 */
#include "base/threads.h"

#include "base/cores.h"
#include "base/os.h"

#include <string.h>

/* Two cache lines, since CPUs fetch them in pairs. */
enum { APART = 2 * TGI_ALIGNMENT };

/* A waiting thread spins, then offers its core to others, then sleeps. */
static const double spin_seconds = 100e-6;
static const double awake_seconds = 500e-6;

/* Only a thread that has claimed a task may read the fields after `unclaimed`. */
typedef struct share {
    _Atomic int64_t unclaimed;
    int64_t end;
    tgi_task *task;
    void *context;
    int share_count;
} share;

typedef struct member {
    _Alignas(TGI_ALIGNMENT) share share;
    _Alignas(TGI_ALIGNMENT) atomic_bool asleep;
    tgi_threads *pool;
    tgi_os_thread thread;
    tgi_mutex lock;
    tgi_os_condition wake;
} member;

struct tgi_threads {
    tg_allocator allocator;
    int count;
    atomic_bool stopping;
    char apart_from_caller[APART];

    atomic_bool busy; /* guards the next two */
    int running;      /* members, the caller included; 0 until there is work to share */
    int process;      /* in which the workers run */
    atomic_int sleepers;
    char apart_from_workers[APART];

    _Atomic int64_t finished;
    member members[]; /* the first is the caller */
};

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

typedef struct patience {
    unsigned turns;
    double since;
} patience;

/* One turn of a wait. False once it is time to sleep. */
static bool wait_awake(patience *state) {
    relax();
    if (++state->turns % 32)
        return true;
    const double now = tgi_seconds();
    if (state->turns == 32)
        state->since = now;
    if (now - state->since > spin_seconds)
        tgi_os_yield();
    return now - state->since < awake_seconds;
}

static bool has_tasks(share *from) {
    return atomic_load_explicit(&from->unclaimed, memory_order_relaxed) > 0;
}

/* Runs what is left of a share. If that is anything, sets `share_count` to the job's. */
static int64_t drain(share *from, int worker, int *share_count) {
    int64_t done = 0;
    while (has_tasks(from)) {
        const int64_t left = atomic_fetch_sub_explicit(&from->unclaimed, 1, memory_order_acquire);
        if (left <= 0)
            break;
        *share_count = from->share_count;
        from->task(from->context, from->end - left, worker);
        done++;
    }
    return done;
}

static void sleep_until_needed(member *self) {
    tgi_threads *pool = self->pool;
    tgi_lock(&self->lock);
    self->asleep = true;
    pool->sleepers++;
    while (self->asleep && !has_tasks(&self->share) && !pool->stopping)
        tgi_os_wait(&self->wake, &self->lock);
    pool->sleepers--;
    self->asleep = false;
    tgi_unlock(&self->lock);
}

static void wake(member *sleeper) {
    tgi_lock(&sleeper->lock);
    sleeper->asleep = false;
    tgi_unlock(&sleeper->lock);
    tgi_os_signal(&sleeper->wake);
}

static TGI_OS_THREAD_MAIN work(void *argument) {
    member *self = argument;
    tgi_threads *pool = self->pool;
    const int worker = (int)(self - pool->members);
    tgi_float_mode_enter();
    patience waiting = {0};
    while (!pool->stopping) {
        if (has_tasks(&self->share)) {
            int share_count = worker + 1;
            for (int i = 0; i < share_count; i++) {
                share *next = &pool->members[(worker + i) % share_count].share;
                const int64_t done = drain(next, worker, &share_count);
                if (done)
                    atomic_fetch_add_explicit(&pool->finished, done, memory_order_release);
            }
        } else if (wait_awake(&waiting)) {
            continue;
        } else {
            sleep_until_needed(self);
        }
        waiting = (patience){0};
    }
    return 0;
}

static bool start_worker(tgi_threads *pool, member *worker) {
    worker->pool = pool;
    if (!tgi_os_condition_init(&worker->wake))
        return false;
    tgi_mutex_init(&worker->lock);
    if (tgi_os_start(&worker->thread, work, worker))
        return true;
    tgi_mutex_destroy(&worker->lock);
    tgi_os_condition_destroy(&worker->wake);
    return false;
}

/* Workers inherit the caller's affinity, and more of them than it has cores would only queue. */
static void start_workers(tgi_threads *pool) {
    const int64_t wanted = tgi_min(pool->count, tgi_affinity_cores());
    pool->process = tgi_os_process();
    pool->running = 1;
    while (pool->running < wanted && start_worker(pool, &pool->members[pool->running]))
        pool->running++;
}

/*
 * A forked child has no workers, so its caller ends up taking every share. Only the locks are
 * unsafe there, which is why nothing else pays for asking.
 */
static void wake_workers(tgi_threads *pool, int share_count) {
    for (int i = 1; i < share_count && pool->running > 1; i++) {
        if (!pool->members[i].asleep)
            continue;
        if (pool->process == tgi_os_process())
            wake(&pool->members[i]);
        else
            pool->running = 1;
    }
}

static void run_shared(tgi_threads *pool, int64_t count, tgi_task *task, void *context) {
    int share_count = (int)tgi_min(pool->running, count);
    const int64_t each = count / share_count, spare = count % share_count;
    atomic_store_explicit(&pool->finished, 0, memory_order_relaxed);
    for (int i = share_count - 1; i >= 0; i--) {
        share *to = &pool->members[i].share;
        to->end = each * (i + 1) + tgi_min(i + 1, spare);
        to->task = task;
        to->context = context;
        to->share_count = share_count;
        atomic_store_explicit(&to->unclaimed, each + (i < spare), memory_order_release);
    }
    /* A write, so that a worker about to sleep either is counted here or sees its share. */
    if (atomic_fetch_add(&pool->sleepers, 0))
        wake_workers(pool, share_count);

    int64_t left = count;
    for (int i = 0; i < share_count; i++)
        left -= drain(&pool->members[i].share, 0, &share_count);
    patience waiting = {0};
    while (atomic_load_explicit(&pool->finished, memory_order_acquire) != left)
        if (!wait_awake(&waiting))
            tgi_os_nap();
}

void tgi_parallel(tgi_threads *threads, int64_t count, tgi_task *task, void *context) {
    if (threads && threads->count > 1 && count > 1 &&
        !atomic_exchange_explicit(&threads->busy, true, memory_order_acquire)) {
        if (!threads->running)
            start_workers(threads);
        const bool shares = threads->running > 1;
        if (shares)
            run_shared(threads, count, task, context);
        atomic_store_explicit(&threads->busy, false, memory_order_release);
        if (shares)
            return;
    }
    for (int64_t i = 0; i < count; i++)
        task(context, i, 0);
}

tgi_threads *tgi_threads_new(const tg_allocator *allocator, int count, tg_error *err) {
    count = (int)tgi_max(count, 1);
    const size_t size = sizeof(tgi_threads) + (size_t)count * sizeof(member);
    tgi_threads *threads = tgi_alloc_aligned(allocator, size, err);
    if (!threads)
        return NULL;
    memset(threads, 0, size);
    threads->allocator = *allocator;
    threads->count = count;
    return threads;
}

void tgi_threads_free(tgi_threads *threads) {
    if (!threads)
        return;
    if (threads->running > 1 && threads->process == tgi_os_process()) {
        threads->stopping = true;
        for (int i = 1; i < threads->running; i++)
            wake(&threads->members[i]);
        for (int i = 1; i < threads->running; i++) {
            tgi_os_join(threads->members[i].thread);
            tgi_os_condition_destroy(&threads->members[i].wake);
            tgi_mutex_destroy(&threads->members[i].lock);
        }
    }
    const tg_allocator allocator = threads->allocator;
    tgi_free_aligned(&allocator, threads);
}

int tgi_threads_count(const tgi_threads *threads) {
    return threads ? threads->count : 1;
}
