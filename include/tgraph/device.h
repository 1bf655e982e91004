/* Devices: where plans run. */
#ifndef TGRAPH_DEVICE_H
#define TGRAPH_DEVICE_H

#include "base.h"

TG_BEGIN_DECLS

/** Plans and threads may share a device. It lives until its last plan is freed. */
typedef struct tg_device tg_device;

typedef struct tg_device_options {
    /** "cpu", the default, "cuda" or "opencl". An index may follow: "cuda:1". */
    const char *name;
    /** Threads that work on a run, the caller's included. Default: as many as the process may use.
     */
    int threads;
    /**
     * The highest CPU tier to use, in the order "portable", "neon", "avx2", "avx512". Default: the
     * best that the CPU has.
     */
    const char *max_tier;
    tg_allocator allocator;
    void *reserved[4];
} tg_device_options;

TG_API tg_device *tg_device_new(const tg_device_options *options, tg_error *err);
TG_API void tg_device_free(tg_device *device);

/** Text for people, such as "cpu (avx512, 8 threads)". It lives as long as the device. */
TG_API const char *tg_device_description(const tg_device *device);

TG_END_DECLS
#endif
