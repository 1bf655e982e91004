/* Reducing rows or columns of any dtype, on one thread. */
#ifndef TGI_CPU_FOLD_H
#define TGI_CPU_FOLD_H

#include "cpu/kernels.h"

/* The most that one row, or one row of the columns, may take in the dtype of the work. */
enum { TGI_FOLD_ROW_BYTES = 16384, TGI_FOLD_COLUMNS = 1024 };

typedef struct tgi_folding {
    const tgi_cpu *cpu;
    tgi_reduction kind;
    tg_dtype from_dtype, work_dtype, to_dtype;
    const char *limit; /* the end of what may be read */
} tgi_folding;

/*
 * These reduce `count` elements, at least 1: of consecutive rows, or of columns. A tier without
 * `loops` takes only f32, and no product.
 */
void tgi_fold_rows(const tgi_folding *how, char *to, const char *from, int64_t rows, int64_t count);
void tgi_fold_columns(const tgi_folding *how, char *to, const char *from, int64_t stride,
                      int64_t count, int64_t columns);

#endif
