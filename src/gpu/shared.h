/* The host side of the shared kernels. */
#ifndef TGI_GPU_SHARED_H
#define TGI_GPU_SHARED_H

#include "compile/emit.h"
#include "gpu/gpu.h"

#include "gpu/kernels/arguments.h"

extern const tgi_kernel tgi_gpu_iota, tgi_gpu_gather, tgi_gpu_cache_append, tgi_gpu_reduce,
    tgi_gpu_rows, tgi_gpu_rope, tgi_gpu_lookup, tgi_gpu_project, tgi_gpu_gathered, tgi_gpu_matmul,
    tgi_gpu_attention, tgi_gpu_random_bits, tgi_gpu_dynamic, tgi_gpu_scatter, tgi_gpu_gradients,
    tgi_gpu_transposed, tgi_gpu_convolution, tgi_gpu_pooling, tgi_gpu_sort, tgi_gpu_cumsum;

/* A norm_backward step may get this operand too, which it adds to the gradient of x. */
enum { TGI_NORM_ADDEND = 3 };

/* If the last step is a norm_backward, this gives the sums over its rows steps of their own. */
void tgi_gpu_split_norm_backward(tgi_emitter *emitter);

/* The kernel `lookup` for a step whose weight starts at `operand`. */
tgi_gpu_function *tgi_gpu_compile_lookup(const tgi_preparation *preparation, const tgi_step *step,
                                         int operand, tg_error *err);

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

/* The kernels' name of the widest type to add or multiply a dtype in. */
static inline const char *tgi_gpu_total_type(tg_dtype dtype) {
    return tg_dtype_is_float(dtype) ? "widest_real" : "uint64_t";
}

/* The least power of two that is `count` or more, up to the size of a group. */
int64_t tgi_lanes_for(int64_t count);

/* Simplifies `count` views of one shape, and describes them for `locate`. */
void tgi_describe_walk(tg_view *views, int count, tgi_walk *walk, tgi_strides *strides);

/* The addresses and rows of x and of a result, which may lack the last axis. */
tgi_rows_arguments tgi_describe_rows(const tg_view *result, const tg_view *x);

/* All the arguments of a softmax, a norm or a norm_backward. */
tgi_rows_arguments tgi_describe_norm(const tgi_call *call);
/* Launches the step's one kernel, with `lanes` threads for each row. */
bool tgi_launch_rows(const tgi_call *call, tgi_rows_arguments arguments, tg_error *err);
/* The macros that kernels/gradients.cl needs. */
void tgi_gpu_define_norm(tgi_writer *writer, const tgi_step *step);

/* All the arguments of a convolution or of one of its gradients, but for the chunks. */
tgi_convolution_arguments tgi_describe_convolution(const tgi_call *call);
/* Long sums with few results, as in a weight's gradient, are cut into up to `wanted` chunks. */
void tgi_cut_convolution(tgi_convolution_arguments *own, int64_t wanted);
/* Adds their sums, with the kernel of a step that `tgi_gpu_convolution` has prepared. */
bool tgi_add_convolution_chunks(const tgi_call *call, const tgi_step *shared,
                                const tgi_convolution_arguments *own, tg_error *err);

/* A dense array as a matrix with the same last axis. */
tg_view tgi_rows_of(const tg_view *view);

/* A view of rank 2 or 3 has no heads. */
tgi_strides4 tgi_strides4_of(const tg_view *view);

#endif
