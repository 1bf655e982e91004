/* What each tier gives the matrix multiplication driver. */
#ifndef TGI_CPU_GEMM_KERNELS_H
#define TGI_CPU_GEMM_KERNELS_H

#include "cpu/cpu.h"
#include "cpu/gemm/layout.h"

/* Every tile's height divides this, and blocks of rows start at its multiples. */
enum { TGI_ROW_MULTIPLE = 12 };

/*
 * Multiplies `rows` of x by `panels` of a weight, over `depth` values of k from `first` on, and
 * adds that to `sums` unless `first` is 0. Each sum takes its terms in the order of k, so its bits
 * do not depend on how the work is cut.
 */
typedef struct tgi_gemm_block {
    const char *x;            /* at k = 0 */
    int64_t x_stride, x_step; /* in bytes; only f32 has a step */
    int64_t rows;
    int64_t first, depth;
    tgi_weight_format format;
    const char *weights; /* at k = `first` */
    int64_t panels;
    int64_t panel_stride, line_stride; /* in bytes; only dense weights have a line stride */
    float *sums;                       /* whole panels are written */
    int64_t sums_stride;
} tgi_gemm_block;

typedef void tgi_gemm_multiply(const tgi_gemm_block *block);
/* Rewrites `depth` values of k of one panel in a wider format. */
typedef void tgi_gemm_expand(tgi_weight_format format, const char *from, char *to, int64_t depth);
/* Rounds `rows` of f32 x, with a step of 1, to rows that take `stride` bytes each. */
typedef void tgi_gemm_round(const tgi_tile *x, int64_t rows, int64_t k, int group_size, char *to,
                            int64_t stride);

typedef struct tgi_gemm_sizes {
    int64_t tile_rows;   /* up to this many rows use each weight once */
    int64_t direct_rows; /* for more than this, it pays to expand the weights first */
    int64_t depth;       /* of a block; a multiple of TGI_MAX_GROUP */
} tgi_gemm_sizes;

/* For x in f32 or bf16. */
typedef struct tgi_float_kernels {
    tgi_gemm_sizes sizes;
    tgi_gemm_multiply *multiply;      /* f32 x, dense weights */
    tgi_gemm_multiply *multiply_bf16; /* both bf16; needs `has_bf16` */
    tgi_gemm_round *round_bf16;
    tgi_gemm_expand *expand; /* any format to f32 */
} tgi_float_kernels;

/* For x in int8, with an f32 scale and an f32 sum for each group. */
typedef struct tgi_integer_kernels {
    tgi_gemm_sizes sizes;
    tgi_gemm_multiply *multiply;          /* 4 or 8 bits; any width for one row */
    tgi_gemm_multiply *multiply_expanded; /* what `expand` made of the block's format */
    tgi_gemm_round *round;
    tgi_gemm_expand *expand; /* to 8 bits, with f32 scales */
} tgi_integer_kernels;

enum { TGI_GROUP_HEADER = 2 * sizeof(float) };

/* Packs a panel from `depth` values of k of the first `rows` rows of plain `parts`. */
typedef void tgi_gemm_pack(tgi_weight_format format, const tgi_tile *parts, int64_t rows,
                           int64_t depth, char *to);

typedef struct tgi_gemm_kernels {
    const tgi_float_kernels *floats;
    const tgi_integer_kernels *integers;
    tgi_gemm_pack *pack;
} tgi_gemm_kernels;

extern const tgi_float_kernels tgi_float_kernels_portable, tgi_float_kernels_avx2,
    tgi_float_kernels_avx512;
extern const tgi_integer_kernels tgi_integer_kernels_portable, tgi_integer_kernels_avx2,
    tgi_integer_kernels_avx512;
tgi_gemm_pack tgi_gemm_pack_portable, tgi_gemm_pack_avx2, tgi_gemm_pack_avx512;

#endif
