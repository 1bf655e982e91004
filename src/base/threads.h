/* A pool of threads that runs numbered tasks. Its workers are in the mode of float_mode.h. */
#ifndef TGI_BASE_THREADS_H
#define TGI_BASE_THREADS_H

#include "base/float_mode.h"
#include "base/memory.h"

typedef struct tgi_threads tgi_threads;

/* How many threads this process can keep busy, by its affinity mask and CPU quota. */
int tgi_usable_cores(void);

/*
 * `count` includes the caller. No thread starts until there is work to share, and then no more than
 * the affinity mask has cores.
 */
tgi_threads *tgi_threads_new(const tg_allocator *allocator, int count, tg_error *err);
void tgi_threads_free(tgi_threads *threads);
int tgi_threads_count(const tgi_threads *threads);

/* `worker` is below `tgi_threads_count`, and no two tasks of one call have it at the same time. */
typedef void tgi_task(void *context, int64_t task, int worker);

/*
 * Runs tasks 0 to `count` - 1 and returns when all are done. The caller works too, and works alone
 * if `threads` is NULL, the pool is busy, or the process has forked. Alone, it takes no lock and
 * makes no system call. Each thread starts on its own run of consecutive tasks.
 */
void tgi_parallel(tgi_threads *threads, int64_t count, tgi_task *task, void *context);

#endif
