/* What the passes that join steps share. A step that has been taken in loses its kernel. */
#ifndef TGI_GPU_CUDA_MERGE_H
#define TGI_GPU_CUDA_MERGE_H

#include "compile/emit.h"
#include "gpu/cuda/tuned.h"

typedef struct tgi_buffer_use {
    int reads, writes;
    tgi_step *reader, *writer; /* the last of each */
    bool becomes_bf16;
} tgi_buffer_use;

typedef struct tgi_merger {
    tgi_emitter emitter;
    tgi_schedule *schedule;
    const tgi_target *target;
    tgi_buffer_use *uses;
    size_t first; /* branches name their targets by index, so no step before this may go */
} tgi_merger;

/* Whether the value's buffer only passes from one step to one other. */
bool tgi_is_private(const tgi_merger *self, const tgi_value *value);
bool tgi_overwrites_operand(const tgi_step *writer, const tgi_step *reader);
/* Whether either writes a buffer that the other uses. */
bool tgi_steps_conflict(const tgi_step *a, const tgi_step *b);
const char *tgi_join_ops(tgi_merger *self, const char *first, const char *second);

/* Makes the last of `members` a step with the operands and results of all, in their order. */
void tgi_join_steps(tgi_merger *self, tgi_step *const *members, int count, const tgi_kernel *kernel,
                    void *prepared);

/* The passes. */

/* Gives projections by f32 weights in training their kernel, and that the map which follows. */
void tgi_adopt_dense_projections(tgi_merger *self);
/* Spares gradients the copies and additions that follow their kernels. */
void tgi_forward_gradients(tgi_merger *self);
/* Lets sums over rows, such as the gradients of weights, wait for others to share a launch. */
void tgi_gather_sums(tgi_merger *self);
/* Joins neighbouring maps over dense arrays, such as an optimizer's. */
void tgi_batch_maps(tgi_merger *self);

#endif
