/* See base/system.h. */
#ifndef TGI_BASE_POSIX_SYSTEM_H
#define TGI_BASE_POSIX_SYSTEM_H

#include <pthread.h>
#include <stdbool.h>
#include <sys/random.h>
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

static inline double tgi_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static inline bool tgi_entropy(void *bytes, size_t size) {
    return !getentropy(bytes, size);
}

#define TGI_SEPARATORS "/"

static inline size_t tgi_root_length(const char *path) {
    return *path == '/';
}

#endif
