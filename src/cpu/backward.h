/* The CPU's kernels for training, and the per-tier loops beneath them. */
#ifndef TGI_CPU_BACKWARD_H
#define TGI_CPU_BACKWARD_H

#include "cpu/cpu.h"

extern const tgi_kernel tgi_cpu_attention_backward, tgi_cpu_norm_backward;
extern const tgi_kernel tgi_cpu_cross_entropy; /* and its gradient */

/* As a back end's `merge_steps`: joins the maps that update states of one shape. */
bool tgi_cpu_merge_updates(struct tgi_schedule *schedule, const struct tgi_target *target,
                           tg_error *err);

typedef struct tgi_norm_row {
    float *of_x;
    float *of_weight, *of_bias; /* whole vectors that are added to, unless NULL */
    const float *x, *weight, *cotangent;
    int64_t count;
    float epsilon;
    bool is_centred;
} tgi_norm_row;

/* An update runs on blocks of this many bytes, which stay in registers between instructions. */
enum { TGI_UPDATE_BLOCK = 512, TGI_MAX_INSTRUCTIONS = 64 };

/* What becomes of the held block `a`, given the instruction's operand `b`. */
typedef enum tgi_opcode {
    TGI_DO_LOAD,
    TGI_DO_STORE, /* to the operand */
    TGI_DO_ADD,
    TGI_DO_MUL,
    TGI_DO_SUB,
    TGI_DO_SUB_FROM, /* b - a */
    TGI_DO_DIV,
    TGI_DO_DIV_INTO, /* b / a */
    TGI_DO_SQUARE,
    TGI_DO_SQRT,
} tgi_opcode;

typedef struct tgi_instruction {
    char *operand;
    int32_t mask; /* on the block's offset: all ones for an array, and 0 for one block */
    tgi_opcode opcode;
} tgi_instruction;

/* From byte `begin` to `end`, which are multiples of TGI_UPDATE_BLOCK. */
typedef void tgi_updater(const tgi_instruction *program, int count, int64_t begin, int64_t end);
tgi_updater tgi_update_doubles;

typedef struct tgi_backward_kernels {
    void (*norm)(const tgi_norm_row *row);
    /* to = x * factor + addend, where `addend` may be NULL and either may be `to`. */
    void (*scale)(float *to, const float *x, float factor, const float *addend, int64_t count);
    /*
     * Turns one query's scores, times `scale`, into weights, and the weights' gradients in `slopes`
     * into the scores'. It sees `count` keys, and the rest of `width`, whole vectors, become zeros.
     */
    void (*weigh_keys)(float *scores, float *slopes, float scale, int64_t count, int64_t width);
} tgi_backward_kernels;

extern const tgi_backward_kernels tgi_backward_portable, tgi_backward_neon, tgi_backward_avx2;

#endif
