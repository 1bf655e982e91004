/* The CUDA device and its queues. */
#ifndef TGI_GPU_CUDA_DRIVER_H
#define TGI_GPU_CUDA_DRIVER_H

#include "base/library.h"
#include "gpu/cuda/api.h"
#include "gpu/gpu.h"

typedef struct tgi_cuda {
    tgi_gpu gpu;
    tgi_library *cu_library, *nvrtc_library, *lt_library;
    tgi_cu cu;
    tgi_nvrtc nvrtc;
    tgi_lt lt;
    /* The device's lock guards these two until cuBLASLt has been tried. */
    bool has_tried_lt;
    tgi_lt_handle lt_handle;

    int driver_version; /* 12030 is 12.3 */
    int handle;
    int architecture;    /* 90 is sm_90 */
    bool has_warpgroups; /* the products of sm_90a, which no later architecture has */
    bool uses_gemm;      /* only tests set it, until that kernel is known to be faster */
    int multiprocessors;
    int shared_bytes; /* the most that one block can have */
    tgi_cu_context context;
    tgi_cu_stream transfers; /* for copies outside any queue */
} tgi_cuda;

enum { TGI_CUDA_COUNTERS = 1024 };

typedef struct tgi_cuda_queue {
    tgi_queue shared;
    tgi_cuda *cuda;
    tgi_cu_stream stream;
    tgi_cu_event event; /* marks a place in the user's stream */
    tgi_fault *fault;   /* as the host sees it */
    void *counters;     /* of 32 bits, on the device; a kernel finds them 0 and leaves them so */
    bool follows_kernel;
} tgi_cuda_queue;

static inline tgi_cuda *tgi_cuda_of(const tg_device *device) {
    return (tgi_cuda *)device;
}

static inline tgi_cuda_queue *tgi_cuda_queue_of(tgi_queue *queue) {
    return (tgi_cuda_queue *)queue;
}

/* Fails with "cannot `action`: <the driver's words>" unless `status` is 0. */
bool tgi_cuda_check(const tgi_cuda *cuda, unsigned status, const char *action, tg_error *err);

/* Driver calls go between these two, which leave the thread's own context as it was. */
bool tgi_cuda_enter(const tgi_cuda *cuda, tg_error *err);
void tgi_cuda_leave(const tgi_cuda *cuda);

/* Opens the newest release of a toolkit library, such as "nvrtc", that suits driver and card. */
tgi_library *tgi_cuda_open_toolkit(const tgi_cuda *cuda, const char *name,
                                   const tgi_import *imports, size_t count, void *functions,
                                   tg_error *err);

typedef struct tgi_cuda_launch {
    tgi_gpu_function *function;
    int64_t blocks;
    int threads;
    size_t shared_bytes;
    const void *arguments; /* the kernel's one struct */
    int cluster;           /* blocks in each; 0 for none */
} tgi_cuda_launch;

/* The kernel may start while the one before it runs, so it must call `await_inputs`. */
bool tgi_cuda_run(tgi_queue *queue, tgi_cuda_launch launch, tg_error *err);

extern const tgi_remote tgi_cuda_remote;

/* The compiler, for `tgi_gpu_driver`. */
bool tgi_cuda_open_compiler(tgi_cuda *cuda, tg_error *err);
tgi_gpu_module *tgi_cuda_compile(tgi_gpu *gpu, const char *source, tg_error *err);
tgi_gpu_function *tgi_cuda_find(tgi_gpu *gpu, tgi_gpu_module *module, const char *name,
                                tg_error *err);
void tgi_cuda_free_module(tgi_gpu *gpu, tgi_gpu_module *module);

#endif
