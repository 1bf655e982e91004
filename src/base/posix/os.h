/* See base/os.h. */
#ifndef TGI_BASE_POSIX_OS_H
#define TGI_BASE_POSIX_OS_H

#include "base/system.h"

#include <locale.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>
#ifdef __APPLE__
#include <xlocale.h>
#endif

typedef pthread_t tgi_os_thread;
#define TGI_OS_THREAD_MAIN void *

/* The host's signals are not for this thread. */
static inline bool tgi_os_start(tgi_os_thread *thread, void *(*run)(void *), void *argument) {
    sigset_t all, saved;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved);
    const bool started = !pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    return started;
}
static inline void tgi_os_join(tgi_os_thread thread) {
    pthread_join(thread, NULL);
}

typedef pthread_cond_t tgi_os_condition;

static inline bool tgi_os_condition_init(tgi_os_condition *condition) {
    return !pthread_cond_init(condition, NULL);
}
static inline void tgi_os_condition_destroy(tgi_os_condition *condition) {
    pthread_cond_destroy(condition);
}
static inline void tgi_os_wait(tgi_os_condition *condition, tgi_mutex *mutex) {
    pthread_cond_wait(condition, mutex);
}
static inline void tgi_os_signal(tgi_os_condition *condition) {
    pthread_cond_signal(condition);
}

static inline void tgi_os_yield(void) {
    sched_yield();
}
static inline void tgi_os_nap(void) {
    nanosleep(&(struct timespec){.tv_nsec = 10000}, NULL);
}

/* macOS refuses to read or write 2 GB at once. */
static inline size_t tgi_os_transfer_size(size_t size) {
    return size < 1 << 30 ? size : 1 << 30;
}

static inline int tgi_os_process(void) {
    return getpid();
}

typedef locale_t tgi_os_locale;

/*
 * Any other locale is left alone, since threads share the result of `localeconv`, and would spoil
 * it for each other if their locales differed.
 */
static inline tgi_os_locale tgi_os_narrow_decimal_point(void) {
    const bool is_narrow = snprintf(NULL, 0, "%.1f", 0.0) == 3;
    const tgi_os_locale plain = is_narrow ? NULL : newlocale(LC_ALL_MASK, "C", NULL);
    return plain ? uselocale(plain) : NULL;
}
static inline void tgi_os_restore_locale(tgi_os_locale saved) {
    if (saved)
        freelocale(uselocale(saved));
}

static inline void tgi_os_prefer_huge_pages(void *block, size_t size) {
#ifdef MADV_HUGEPAGE
    madvise(block, size, MADV_HUGEPAGE);
#else
    (void)block, (void)size;
#endif
}

#endif
