/* Devices: where plans run. */
#ifndef TGRAPH_DEVICE_H
#define TGRAPH_DEVICE_H

#include "arena.h"

TG_BEGIN_DECLS

/** Plans and threads may share a device. */
typedef struct tg_device tg_device;

typedef struct tg_device_options {
    /** "cpu", the default, "cuda", "metal" or "opencl". An index may follow: "cuda:1". */
    const char *name;
    /**
     * CPU threads that work on a run, the caller's included; at most 1024. Default: as many as the
     * process may use.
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

/** A back end that this build lacks, or a missing driver or card, is TG_ERROR_DEVICE. */
TG_API tg_device *tg_device_new(const tg_device_options *options, tg_error *err);
/** Its plans and its memory from `tg_device_alloc` stay usable. */
TG_API void tg_device_free(tg_device *device);

/** Text for people, such as "cpu (avx512, 8 threads)". It lives as long as the device. */
TG_API const char *tg_device_description(const tg_device *device);

typedef struct tg_device_info {
    char name[24];   /**< for `tg_device_options`, such as "cuda:0" */
    char model[104]; /**< as its driver calls it; empty for the CPU */
    uint64_t memory; /**< bytes of its own; 0 for the CPU */
    void *reserved[4];
} tg_device_info;

/**
 * Describes this machine's devices, the CPU first, without opening them. It fills up to `capacity`
 * entries and returns how many there are. A back end whose driver is missing or fails has none.
 */
TG_API int tg_device_list(tg_device_info *devices, int capacity, tg_error *err);

/**
 * `size` uninitialised bytes of the device's memory, which live until the arena is reset. They are
 * for `tg_set_device_input` and `tg_set_device_output`. On CUDA the result is a device pointer, and
 * on OpenCL only a number to which offsets may be added.
 */
TG_API void *tg_device_alloc(tg_arena *arena, tg_device *device, size_t size, tg_error *err);

TG_END_DECLS
#endif
