/* What each tier gives the matrix multiplication driver. */
#ifndef TGI_CPU_GEMM_KERNELS_H
#define TGI_CPU_GEMM_KERNELS_H

#include "cpu/cpu.h"
#include "cpu/gemm/layout.h"

/* Every tile's height divides this, and blocks of rows start at its multiples. */
enum { TGI_ROW_MULTIPLE = 12 };
enum { TGI_MAX_UPCOMING = 2 };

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
    /* The next block's weights, to prefetch meanwhile: so many bytes of each panel. */
    const char *ahead;
    int64_t ahead_bytes, ahead_stride;
    /* The block's part of f32 matrices that a formula is about to use, to prefetch as well. */
    int upcoming_count;
    tgi_tile upcoming[TGI_MAX_UPCOMING];
} tgi_gemm_block;

typedef void tgi_gemm_multiply(const tgi_gemm_block *block);
/* Rewrites `depth` values of k of one panel in a wider format. */
typedef void tgi_gemm_expand(tgi_weight_format format, const char *from, char *to, int64_t depth);
/* Rounds `rows` of f32 x, with a step of 1, to rows that take `stride` bytes each. */
typedef void tgi_gemm_round(const tgi_tile *x, int64_t rows, int64_t k, int group_size, char *to,
                            int64_t stride);

/* How to multiply x in one form. */
typedef struct tgi_gemm_method {
    tgi_gemm_round *round;
    tgi_gemm_multiply *multiply; /* from packed panels */
    tgi_gemm_expand *expand;     /* to at most a line for each k */
    tgi_gemm_multiply *multiply_expanded;
    /* Only for f32: a [m, k] times b [k, n] in place, with the bits that `multiply` gives. */
    void (*multiply_tiny)(const tgi_tile *a, const tgi_tile *b, float *result, int64_t m, int64_t n,
                          int64_t k);
    int64_t stream_rows; /* up to this many rows read each line once, and need no blocks */
    int64_t direct_rows; /* for more than this, it pays to expand 16-bit or 4-bit weights */
    int64_t panels;      /* of a block: as many as a tile is wide, and at most TGI_BLOCK_PANELS */
    int64_t depth;       /* the most in a block: a multiple of TGI_MAX_GROUP */
} tgi_gemm_method;

enum {
    TGI_BLOCK_PANELS = 2,
    TGI_BLOCK_LINES = 1024, /* at least any method's `panels * depth` */
    TGI_GROUP_HEADER = 20,  /* bytes that come with each group of int8 activations */
    TGI_INT8_LIMIT = 112,   /* which leaves room to add a 4-bit code to an activation */
};

/* Packs a panel from `depth` values of k of the first `rows` rows of plain `parts`. */
typedef void tgi_gemm_pack(tgi_weight_format format, const tgi_tile *parts, int64_t rows,
                           int64_t depth, char *to);

typedef struct tgi_gemm_kernels {
    const tgi_gemm_method *f32;  /* it expands all quantized weights */
    const tgi_gemm_method *bf16; /* for bf16 weights; NULL unless it is faster */
    const tgi_gemm_method *int8; /* for more than a row, it expands all but 4 and 8 bits */
    tgi_gemm_pack *pack;
} tgi_gemm_kernels;

extern const tgi_gemm_method tgi_gemm_f32_portable, tgi_gemm_f32_avx2, tgi_gemm_f32_avx512;
extern const tgi_gemm_method tgi_gemm_bf16_avx512;
extern const tgi_gemm_method tgi_gemm_int8_portable, tgi_gemm_int8_avx2, tgi_gemm_int8_avx512;
/* The same bits with half the multiplications, for CPUs with adders to spare. */
extern const tgi_gemm_method tgi_gemm_int8_winograd_avx512;
tgi_gemm_pack tgi_gemm_pack_portable, tgi_gemm_pack_avx2, tgi_gemm_pack_avx512;

/* Of these, only int8 needs the dot product extension. */
extern const tgi_gemm_method tgi_gemm_f32_neon, tgi_gemm_int8_neon;
tgi_gemm_pack tgi_gemm_pack_neon;

#endif
