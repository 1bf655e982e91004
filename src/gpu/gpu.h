/*
 * What a GPU driver gives the shared layer, and what it gets.
 *
 * A driver defines a `tgi_backend`. Its device starts with a `tgi_gpu` and its queue with a
 * `tgi_queue`. Its `map` is `tgi_gpu_map`, and its `choose` offers any tuned kernels of its own and
 * otherwise returns `tgi_gpu_choose`. Its `merge_steps` is, or starts with, `tgi_gpu_pack_weights`.
 *
 * Every source is compiled after the driver's prelude, kernels/abi.h and kernels/common.cl. The
 * dialect is what C, CUDA C++, OpenCL C 1.2 and Metal share, with the usual maths functions for
 * float and double, and these names, which the prelude defines:
 *
 *   int8_t ... uint64_t, INFINITY, NAN
 *   KERNEL(name, type)      heads a kernel, whose one argument is `const type args`
 *   POINTER(type, field)    the `GLOBAL type *` for the address `args.field`
 *   GROUP_INDEX             int64_t; the grid has one dimension
 *   THREAD_INDEX            int, within the group
 *   SHARED                  declares an array that the group shares
 *                           (these five only in a kernel's own body)
 *   FUNCTION                heads any other function
 *   GLOBAL, LOCAL, PRIVATE  what a pointer points into: device, SHARED or the thread's memory
 *   ARGS                    the same for a pointer into `args`
 *   BARRIER()               waits for the group, and orders its SHARED and GLOBAL memory
 *   CLAIM(flag)             atomically sets a `GLOBAL int32_t *` from 0 to 1; true if this did so
 *   HAS_F64                 1 or 0
 *   f32_bits(float), f32_from_bits(uint32_t)
 *   f16_to_f32(uint16_t), f32_to_f16(float), which rounds to nearest even
 *
 * The compiler must keep IEEE semantics: no fast maths, and no fusing of a multiply with an add
 * (NVRTC: --fmad=false), since kernels write `fma` where they want it.
 */
#ifndef TGI_GPU_GPU_H
#define TGI_GPU_GPU_H

#include "base/system.h"
#include "base/table.h"
#include "compile/backend.h"
#include "gpu/kernels/abi.h"
#include "gpu/weights.h"

typedef struct tgi_gpu tgi_gpu;
/* A driver's compiled source, and one kernel in it. */
typedef struct tgi_gpu_module tgi_gpu_module;
typedef struct tgi_gpu_function tgi_gpu_function;

enum { TGI_GPU_MAX_ADDRESSES = 16, TGI_GPU_MAX_ARGUMENT_SIZE = 832 };

typedef struct tgi_launch {
    tgi_gpu_function *function;
    int64_t groups; /* of TGI_GROUP_SIZE threads; from 1 to the device's `max_groups` */
    /* A struct that starts with `address_count` of `tgi_address`. Unused ones are 0. */
    const void *arguments;
    size_t size;
    int address_count;
} tgi_launch;

typedef struct tgi_gpu_driver {
    const char *prelude;
    /* These two are called under the device's lock, on any thread. `source` is whole. */
    tgi_gpu_module *(*compile)(tgi_gpu *gpu, const char *source, tg_error *err);
    tgi_gpu_function *(*find)(tgi_gpu *gpu, tgi_gpu_module *module, const char *name,
                              tg_error *err);
    void (*free_function)(tgi_gpu *gpu, tgi_gpu_function *function); /* optional */
    void (*free_module)(tgi_gpu *gpu, tgi_gpu_module *module);
    /* Copies the arguments. Threads may launch one function on several queues at once. */
    bool (*launch)(tgi_queue *queue, const tgi_launch *launch, tg_error *err);
} tgi_gpu_driver;

struct tgi_gpu {
    tg_device device;
    /* The driver sets these two. Shared kernels use at most 32 KiB of SHARED memory. */
    int64_t max_groups;
    bool has_f64;

    const tgi_gpu_driver *driver;
    tgi_mutex lock; /* guards what follows */
    TGI_ARRAY(struct tgi_gpu_compiled) compiled;
    tgi_table by_source;
};

struct tgi_queue {
    /*
     * The device address of a zeroed `tgi_fault`. Only a kernel that fails touches it, so it may
     * lie in mapped host memory.
     */
    void *fault;
};

static inline tgi_gpu *tgi_gpu_of(tg_device *device) {
    return (tgi_gpu *)device;
}

static inline tgi_address tgi_address_of(const void *data) {
    return (tgi_address)(uintptr_t)data;
}

/* The first call of a driver's `open`. Even if it fails, `tgi_gpu_close` undoes it. */
bool tgi_gpu_open(tgi_gpu *gpu, const tgi_gpu_driver *driver, const tg_device_options *options,
                  tg_error *err);
/* Frees the modules too, so call it while the driver still can. */
void tgi_gpu_close(tgi_gpu *gpu);

bool tgi_gpu_out_of_memory(const tg_device *device, uint64_t needed, uint64_t left, tg_error *err);

/* For a driver that counts its own memory. Fails unless one more buffer of `size` bytes fits. */
bool tgi_gpu_has_room(const tg_device *device, uint64_t size, uint64_t largest, uint64_t left,
                      tg_error *err);

/* The `allocate_host` and `release_host` of a driver that pins no memory. */
void *tgi_gpu_allocate_host(tg_device *device, size_t size, tg_error *err);
void tgi_gpu_release_host(tg_device *device, void *memory);

/* For `finish`: fails as `fault` says, if it was raised. The driver then zeroes the record. */
bool tgi_gpu_check_fault(const tgi_fault *fault, int *step, tg_error *err);

/*
 * The kernel `name` of the source that is `parts`, which end with NULL, joined. A device compiles
 * each distinct source once, and keeps it. For `prepare`, never for `run`.
 *
 * A file that a meson.build adds to `kernel_sources` is `const char tgi_source_<its stem>[]`.
 */
tgi_gpu_function *tgi_gpu_compile(tg_device *device, const char *const *parts, const char *name,
                                  tg_error *err);

/* Launches on the call's queue. It does nothing for no groups, and refuses too many. */
bool tgi_gpu_launch(const tgi_call *call, const tgi_launch *launch, tg_error *err);

/* Room for any one formula, with the code that loads its inputs. */
enum { TGI_GPU_TEXT_SIZE = 16384 };

/*
 * Writes `FUNCTION type_R name(type_A r0, type_B r1, ...)`, where A, B and R are dtype names.
 * kernels/common.cl has those types, which are as stored: `type_bf16` is 16 bits, `type_bool` 8.
 * A formula with no terms returns its first input.
 */
void tgi_gpu_write_formula(tgi_writer *writer, const char *name, const tgi_formula *formula);

/* The shared kernels. */
extern const tgi_kernel tgi_gpu_map;
const tgi_kernel *tgi_gpu_choose(const tg_device *device, const tg_op *op, const tg_attr *attrs,
                                 const tg_fact *const *inputs, int input_count);

/*
 * For a tuned kernel that leaves some calls to a shared one, whose layouts it must then keep to.
 * The first, called from its `prepare`, gives a copy of `step` that `shared` has prepared. It lies
 * in the plan's pool and needs no release. Shared kernels for projections, lookup, matmul, norms,
 * softmax, rope, cache_append and attention use no scratch.
 */
const tgi_step *tgi_gpu_prepare_fallback(const tgi_preparation *preparation, const tgi_step *step,
                                         const tgi_kernel *shared, tg_error *err);
bool tgi_gpu_run_fallback(const tgi_step *fallback, const tgi_call *call, tg_error *err);

extern const tgi_backend tgi_cuda_backend, tgi_metal_backend, tgi_opencl_backend;

#endif
