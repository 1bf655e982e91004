/* The tuned kernels, which are offered ahead of the shared ones. */
#ifndef TGI_GPU_CUDA_TUNED_H
#define TGI_GPU_CUDA_TUNED_H

#include "compile/schedule.h"
#include "gpu/cuda/driver.h"
#include "gpu/cuda/kernels/cuda_abi.h"

extern const char tgi_source_cuda_abi[], tgi_source_cuda_warp[], tgi_source_cuda_tf32[];

static inline bool tgi_cuda_is_tuned_for(const tgi_cuda *cuda) {
    return cuda->architecture >= 80;
}

/* NULL leaves the node to its shared kernel, or its decomposition. */
typedef const tgi_kernel *tgi_cuda_offer(const tg_attr *attrs, const tg_fact *const *inputs);
tgi_cuda_offer tgi_cuda_offer_project, tgi_cuda_offer_gathered, tgi_cuda_offer_matmul,
    tgi_cuda_offer_attention, tgi_cuda_offer_wide_attention, tgi_cuda_offer_transposed,
    tgi_cuda_offer_attention_backward, tgi_cuda_offer_norm, tgi_cuda_offer_convolution;

/* Prepares `step` for the shared kernel that it would have had, and hands it over to that. */
bool tgi_cuda_hand_over(const tgi_preparation *preparation, tgi_step *step,
                        const tgi_kernel *shared, tg_error *err);

static inline tgi_strided tgi_strided_of(const tg_view *view) {
    tgi_strided array = {tgi_address_of(view->data)};
    for (int axis = 0; axis < view->rank; axis++)
        array.strides[axis] = view->strides[axis];
    return array;
}

static inline bool tgi_may_be_at_most(tg_dim size, int64_t limit) {
    return size.form || size.value <= limit;
}

static inline bool tgi_may_exceed(tg_dim size, int64_t limit) {
    return size.form || size.value > limit;
}

/* Joins steps that one launch can do, as the backend's `merge_steps`. What follows serves it. */
bool tgi_cuda_merge_steps(tgi_schedule *schedule, const tgi_target *target, tg_error *err);

/*
 * Whether the tuned kernel will run a project step. It can then also take x from before an RMS
 * norm: the step gets the norm's attributes, and its weight as a last operand.
 */
bool tgi_cuda_runs_project(const tg_device *device, tg_precision precision, const tgi_step *step);
/* Whether it also rounds x to bf16, at least for many rows, so that x may come as that. */
bool tgi_cuda_takes_bf16(const tg_device *device, tg_precision precision, const tgi_step *step);
/* Whether the tuned kernel will run an attention step. Both kernels can give f32 results as bf16.
 */
bool tgi_cuda_runs_attention(tg_precision precision, const tgi_step *step);

/* One result of a place step: its source, turned if there are cosines, and stored or appended. */
typedef struct tgi_placing {
    int source, cosines, positions; /* operands, or -1; the sines follow the cosines */
    bool is_interleaved;
} tgi_placing;

/*
 * An attention step may get these operands after its positions. For one token a row it then does
 * the work of the place step before it: f32 rows, a rope of whole heads by halves, and both
 * appends.
 */
enum {
    TGI_NEW_QUERIES = 4,
    TGI_NEW_KEYS,
    TGI_NEW_VALUES,
    TGI_COSINES,
    TGI_SINES,
    TGI_PLACING_OPERANDS
};

/* Whoever makes a place step sets its `prepared` to this. */
typedef struct tgi_place {
    tgi_placing placings[TGI_MAX_PLACINGS];
    bool leaves_lone_token;                     /* to the attention step */
    tgi_gpu_function *one_head, *several_heads; /* for each thread */
} tgi_place;

extern const tgi_kernel tgi_cuda_place;

#endif
