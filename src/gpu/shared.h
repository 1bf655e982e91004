/* The host side of the shared kernels. */
#ifndef TGI_GPU_SHARED_H
#define TGI_GPU_SHARED_H

#include "gpu/gpu.h"

#include "gpu/kernels/arguments.h"

extern const tgi_kernel tgi_gpu_iota, tgi_gpu_gather, tgi_gpu_cache_append, tgi_gpu_reduce,
    tgi_gpu_rows, tgi_gpu_rope, tgi_gpu_lookup, tgi_gpu_project, tgi_gpu_gathered, tgi_gpu_matmul,
    tgi_gpu_attention;

/* Compiles `name` from `definitions`, then the files `helpers`, which may be "", and `source`. */
tgi_gpu_function *tgi_gpu_compile_shared(const tgi_preparation *preparation,
                                         const char *definitions, const char *helpers,
                                         const char *source, const char *name, tg_error *err);

/*
 * Writes the function `formula`, and macros for its RESULT type and its INPUTS: `product_count` of
 * PRODUCT(i), then INPUT(type, i) from 0 again. It refuses f64 on a device that has none.
 */
bool tgi_gpu_define_formula(tgi_writer *writer, const tgi_gpu *gpu, const tgi_formula *formula,
                            int product_count, tg_error *err);

/* Launches with the struct `arguments`, whose addresses come before the field `first_number`. */
#define TGI_LAUNCH(call, function, groups, arguments, first_number, err)                           \
    tgi_gpu_launch(                                                                                \
        call,                                                                                      \
        &(tgi_launch){function, groups, &(arguments), sizeof(arguments),                           \
                      offsetof(__typeof__(arguments), first_number) / sizeof(tgi_address)},        \
        err)

static inline int64_t tgi_groups_for(int64_t threads) {
    return tgi_ceil_div(threads, TGI_GROUP_SIZE);
}

/* The least power of two that is `count` or more, up to the size of a group. */
int64_t tgi_lanes_for(int64_t count);

/* Simplifies `count` views of one shape, and describes them for `locate`. */
void tgi_describe_walk(tg_view *views, int count, tgi_walk *walk, tgi_strides *strides);

/* A view of rank 2 or 3 has no heads. */
tgi_strides4 tgi_strides4_of(const tg_view *view);

#endif
