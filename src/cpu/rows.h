/* The per-tier loops of the norms and of softmax. */
#ifndef TGI_CPU_ROWS_H
#define TGI_CPU_ROWS_H

#include "cpu/cpu.h"

typedef struct tgi_norm {
    const void *weight;
    const void *bias; /* NULL for an RMS norm */
    int64_t masks[2]; /* on their indices: all ones, or 0 where one vector repeats */
    double epsilon;
} tgi_norm;

/* `to` may be `x`. */
typedef void tgi_row_kernel(void *to, const void *x, int64_t count, const tgi_norm *norm);

/* The logarithm of a row's sum of exponentials is the sum of these two. */
typedef struct tgi_log_total {
    double peak, rest;
} tgi_log_total;

/* For rows of one dtype. */
typedef struct tgi_row_kernels {
    tgi_row_kernel *normalize, *softmax, *log_softmax;
    tgi_log_total (*log_total)(const void *x, int64_t count);
} tgi_row_kernels;

/* As `tgi_tuned_loops`, these serve every tier but the portable one. */
extern const tgi_row_kernels tgi_rows_of_doubles;

/* As a back end's `choose`, for the norms and softmax; NULL for any other node. */
const tgi_kernel *tgi_rows_choose(const tgi_cpu *cpu, const tg_op *op, tg_dtype dtype);

#endif
