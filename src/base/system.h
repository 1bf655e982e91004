/* Locks and the clock. */
#ifndef TGI_BASE_SYSTEM_H
#define TGI_BASE_SYSTEM_H

#include <pthread.h>
#include <time.h>

typedef pthread_mutex_t tgi_mutex;

static inline void tgi_mutex_init(tgi_mutex *mutex) {
    pthread_mutex_init(mutex, NULL);
}
static inline void tgi_mutex_destroy(tgi_mutex *mutex) {
    pthread_mutex_destroy(mutex);
}
static inline void tgi_lock(tgi_mutex *mutex) {
    pthread_mutex_lock(mutex);
}
static inline void tgi_unlock(tgi_mutex *mutex) {
    pthread_mutex_unlock(mutex);
}

/* Monotonic, from an arbitrary start. */
static inline double tgi_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

#endif
