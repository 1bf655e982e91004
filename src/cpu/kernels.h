/* The CPU's kernels other than matrix products, and the per-tier loops beneath them. */
#ifndef TGI_CPU_KERNELS_H
#define TGI_CPU_KERNELS_H

#include "cpu/attention.h"
#include "cpu/backward.h"
#include "cpu/formula.h"
#include "cpu/rows.h"

extern const tgi_kernel tgi_cpu_map, tgi_cpu_picks, tgi_cpu_window, tgi_cpu_sort, tgi_cpu_blend,
    tgi_cpu_iota;
extern const tgi_kernel tgi_cpu_rope, tgi_cpu_cumsum, tgi_cpu_arg_reduce, tgi_cpu_random_bits;
extern const tgi_kernel tgi_cpu_attention, tgi_cpu_cache_append;

/* The operands of an attention node, or of its backward node. */
tgi_attention tgi_attention_of(const tgi_call *call);

typedef void tgi_range_task(void *context, int64_t begin, int64_t end);

/*
 * Runs `task` over ranges that cover 0 to `count`, on several threads if that pays. `cost` is the
 * work in one item, where copying an element counts 1.
 */
void tgi_cpu_split(const tgi_cpu *cpu, int64_t count, int64_t cost, tgi_range_task *task,
                   void *context);

/* The same, but each range has `bytes` of the call's scratch to itself, a multiple of 64. */
typedef void tgi_scratch_task(void *context, int64_t begin, int64_t end, void *scratch);
void tgi_cpu_split_scratch(const tgi_call *call, int64_t count, int64_t cost, size_t bytes,
                           tgi_scratch_task *task, void *context);
/* The scratch that it needs. */
size_t tgi_cpu_scratch_size(const tgi_call *call, int64_t count, size_t bytes);

/* Between views of one dtype and shape, on several threads if that pays. */
void tgi_cpu_copy(const tgi_cpu *cpu, const tg_view *to, const tg_view *from);
/* A tier's `copy`, but for the transposes that its wider vectors do faster. */
void tgi_copy_any_tile(const tgi_tile *to, const tgi_tile *from, size_t size, int64_t rows,
                       int64_t columns);

typedef enum tgi_reduction {
    TGI_REDUCE_SUM,
    TGI_REDUCE_MAX,
    TGI_REDUCE_MIN,
    TGI_REDUCE_PRODUCT
} tgi_reduction;

/* As a back end's `choose`, for reductions and running sums; NULL for any other node. */
const tgi_kernel *tgi_reduce_choose(const tgi_cpu *cpu, const tg_op *op, tg_dtype dtype);

enum { TGI_BLEND_BYTES = 64 };

/* A blend node on one block: x [size, inner] gives [places, inner]. */
typedef struct tgi_blending {
    const char *x;
    const int64_t *indices;
    const float *weights;
    char *result;
    int64_t width; /* of an element: 1 for u8, or 4 for f32 */
    int64_t size, places, taps, inner;
    int64_t columns; /* `inner`, or more to fill TGI_BLEND_BYTES */
} tgi_blending;

typedef struct tgi_vector_kernels {
    const tgi_tile_ops *tile_ops;
    const tgi_loops *loops; /* NULL on the portable tier */
    /* `size` is that of an element. */
    void (*copy)(const tgi_tile *to, const tgi_tile *from, size_t size, int64_t rows,
                 int64_t columns);

    void (*blend)(const tgi_blending *job, int64_t begin, int64_t end);

    const tgi_row_kernels *rows, *rows_of_doubles; /* the second comes with `loops` */
    void (*rope)(float *to, const float *x, const float *cosines, const float *sines, int64_t pairs,
                 bool interleaved);

    /* Sums and extremes of `count` elements, at least 1: of a row, or of each column. */
    float (*reduce_row)(tgi_reduction kind, const float *x, int64_t count);
    void (*reduce_columns)(tgi_reduction kind, float *to, const float *x, int64_t stride,
                           int64_t count, int64_t columns);
    int64_t (*find_in_row)(tgi_reduction kind, const float *x, int64_t count);
    void (*find_in_columns)(tgi_reduction kind, int64_t *to, const float *x, int64_t stride,
                            int64_t count, int64_t columns);

    void (*attend)(const tgi_attention *attention, const tgi_attention_part *part);
    void (*attend_merge)(const tgi_attention *attention, const tgi_attention_part *part,
                         int64_t chunk_count);

    const tgi_backward_kernels *backward;
    tgi_updater *update, *update_doubles; /* the second comes with `loops` */
} tgi_vector_kernels;

extern const tgi_vector_kernels tgi_vector_portable, tgi_vector_neon, tgi_vector_avx2,
    tgi_vector_avx512;

#endif
