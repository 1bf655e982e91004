/* What each tier gives the matrix multiplication driver. */
#ifndef TGI_CPU_GEMM_KERNELS_H
#define TGI_CPU_GEMM_KERNELS_H

#include "cpu/cpu.h"
#include "cpu/gemm/layout.h"

/* Every wide tile's height divides this, and blocks of rows start at its multiples. */
enum { TGI_ROW_MULTIPLE = 12 };
enum { TGI_MAX_UPCOMING = 2 };

enum {
    TGI_INT8_LIMIT = 112,  /* which leaves room to add a 4-bit code to an activation */
    TGI_WIDEST_GROUP = 64, /* the most int8 activations that share a scale */
};

typedef enum tgi_rounding_kind { TGI_ROUND_NONE, TGI_ROUND_BF16, TGI_ROUND_INT8 } tgi_rounding_kind;

/* The form that x takes. The last two are 0 but for int8. */
typedef struct tgi_rounding {
    tgi_rounding_kind kind;
    int16_t group_size;
    int16_t code_bits; /* `tgi_integer_bits` of the weights that it meets */
} tgi_rounding;

/* A group of one run has fine enough steps without; see activations.h. */
static inline bool tgi_has_outlier(int64_t group_size) {
    return group_size > TGI_RUN;
}

/* What comes with each group of a row in int8, and with each that has an outlier. */
typedef struct tgi_group_header {
    float scale; /* NaN unless the values are finite */
    float sum;   /* of the rounded values, so that their errors cancel against the bias */
    uint32_t start;
    uint32_t winograd_start; /* less the row's own term */
} tgi_group_header;

typedef struct tgi_outlier {
    uint32_t quad;
    int8_t excess[4];
} tgi_outlier;

enum { TGI_GROUP_HEADER = sizeof(tgi_group_header), TGI_OUTLIER = sizeof(tgi_outlier) };

/* What `k` values of one row take in int8. */
static inline int64_t tgi_int8_bytes(tgi_rounding rounding, int64_t k) {
    const int64_t each = TGI_GROUP_HEADER + tgi_has_outlier(rounding.group_size) * TGI_OUTLIER;
    return k + (k >> __builtin_ctz((unsigned)rounding.group_size)) * each;
}

/* Rows of f32, with a step of 1. */
typedef struct tgi_rows {
    const float *data;
    int64_t stride;
    const int64_t *offsets; /* of each row; if NULL, rows are `stride` apart */
} tgi_rows;

static inline const float *tgi_row_at(const tgi_rows *rows, int64_t row) {
    return rows->data + (rows->offsets ? rows->offsets[row] : row * rows->stride);
}

/*
 * Multiplies `rows` of x by `panels` of a weight, over `depth` values of k from `first` on, and
 * adds that to `sums` unless `first` is 0. Each sum takes its terms in the order of k, so its bits
 * do not depend on how the work is cut.
 */
typedef struct tgi_gemm_block {
    const char *x;            /* at k = 0 */
    int64_t x_stride, x_step; /* in bytes; only f32 has a step */
    tgi_rounding rounding;
    int64_t rows;
    int64_t first, depth;
    tgi_weight_format format;
    const char *weights; /* at k = `first` */
    int64_t panels;
    int64_t idle_columns;              /* of the last panel, whose sums need not be written */
    int64_t panel_stride, line_stride; /* in bytes; only dense weights have a line stride */
    float *sums;                       /* has room for whole panels */
    int64_t sums_stride;
    char *spare; /* a line for each k of each panel, up to TGI_BLOCK_LINES */
    /* The next block's weights, to prefetch meanwhile: so many bytes of each panel. */
    const char *ahead;
    int64_t ahead_bytes, ahead_stride;
    /* The block's part of f32 matrices that a formula is about to use, to prefetch as well. */
    int upcoming_count;
    tgi_tile upcoming[TGI_MAX_UPCOMING];
} tgi_gemm_block;

typedef void tgi_gemm_multiply(const tgi_gemm_block *block);
/* Rewrites `depth` values of k of one panel in the format of x. */
typedef void tgi_gemm_expand(const tgi_weight_format *format, const char *from, char *to,
                             int64_t depth);
/* Rounds `rows` of x, from `first` on, to rows that take `stride` bytes each. */
typedef void tgi_gemm_round(const tgi_rows *x, int64_t first, int64_t rows, int64_t k,
                            tgi_rounding rounding, char *to, int64_t stride);

/* How to multiply x in one form. */
typedef struct tgi_gemm_method {
    tgi_gemm_round *round;
    tgi_gemm_multiply *multiply; /* from packed panels */
    tgi_gemm_expand *expand;     /* to at most a line for each k; NULL if `multiply` sees to it */
    tgi_gemm_multiply *multiply_expanded;
    bool sums_in_16_bits; /* only for int8: a group of codes below 8 bits must then fit them */
    int64_t tile_rows;    /* only for int8: that are interleaved */
    int64_t stream_rows;  /* up to this many rows read each line once, and need no blocks */
    int64_t direct_rows;  /* for more than this, it pays to expand dense weights of another dtype */
    int64_t narrow_rows;  /* up to this many rows take packed f32 weights one panel at a time */
    int64_t tall_rows;    /* and up to this many of those read each line once */
    int64_t panels;       /* of a block: as many as a tile is wide, and at most TGI_BLOCK_PANELS */
    int64_t depth;        /* the most in a block: at least TGI_SLAB */
} tgi_gemm_method;

enum {
    TGI_BLOCK_PANELS = 2,
    TGI_BLOCK_LINES = 1024, /* at least any method's `panels * depth` */
};

/* Packs a panel from `depth` values of k of the first `rows` rows of plain `parts`. */
typedef void tgi_gemm_pack(const tgi_weight_format *format, const tgi_tile *parts, int64_t rows,
                           int64_t depth, char *to);

enum { TGI_WIDE_STRIP = 64 };

/* Adds x [rows, depth] times `lines` to `sums`, in the order of k. Elements take 64 bits. */
typedef struct tgi_wide_block {
    tgi_tile x, lines;
    int64_t rows, depth, columns;
    uint64_t *sums; /* its rows and those of `lines` are whole strips, whatever the columns */
    bool is_integer;
} tgi_wide_block;

/* `x` has any float `dtype`, and `y` the wide one. */
typedef double tgi_gemm_dot(const char *x, const char *y, int64_t count, tg_dtype dtype);

/* Products that need no panels. */
typedef struct tgi_plain_products {
    /* f32 a [m, k] times b [k, n], with the bits that panels give. */
    void (*multiply_tiny)(const tgi_tile *a, const tgi_tile *b, float *result, int64_t m, int64_t n,
                          int64_t k);
    tgi_gemm_dot *dot;
    void (*multiply_wide)(const tgi_wide_block *block);
} tgi_plain_products;

typedef struct tgi_gemm_kernels {
    const tgi_gemm_method *f32;
    const tgi_gemm_method *bf16; /* for bf16 and f32 weights; NULL unless it is faster */
    const tgi_gemm_method *int8;
    tgi_gemm_pack *pack;
    const tgi_plain_products *plain;
} tgi_gemm_kernels;

extern const tgi_gemm_method tgi_gemm_f32_portable, tgi_gemm_f32_avx2, tgi_gemm_f32_avx512;
extern const tgi_gemm_method tgi_gemm_bf16_avx512;
extern const tgi_gemm_method tgi_gemm_int8_portable, tgi_gemm_int8_avx2, tgi_gemm_int8_avx512;
/* The same bits with half the multiplications, for CPUs with adders to spare. */
extern const tgi_gemm_method tgi_gemm_int8_winograd_avx512;
tgi_gemm_pack tgi_gemm_pack_portable, tgi_gemm_pack_avx2, tgi_gemm_pack_avx512;

extern const tgi_plain_products tgi_plain_products_portable, tgi_plain_products_avx2,
    tgi_plain_products_avx512, tgi_plain_products_neon;

/* Of these, only int8 needs the dot product extension. */
extern const tgi_gemm_method tgi_gemm_f32_neon, tgi_gemm_int8_neon;
tgi_gemm_pack tgi_gemm_pack_neon;

#endif
