/* What runs a formula, and the per-tier loops beneath that. */
#ifndef TGI_CPU_FORMULA_H
#define TGI_CPU_FORMULA_H

#include "cpu/cpu.h"
#include "tensor/steps.h"

/* A way through rows of f32, in bytes. */
typedef struct tgi_track {
    char *data;
    int64_t step; /* to the next vector, or 0 to repeat one */
    int64_t skip; /* from the end of a row to the next */
} tgi_track;

/* An op on rows of `bytes`, whole vectors. The operands past its arity repeat its last. */
typedef void tgi_tile_op(const tgi_track *result, const tgi_track *a, const tgi_track *b,
                         const tgi_track *c, int64_t rows, int64_t bytes);

/*
 * Converts between f32 and bool, f16, bf16 or f32, with a step of 1 on both sides. The rows on the
 * f32 side are whole vectors, which widening fills up with zeros.
 */
typedef void tgi_tile_conversion(const tgi_tile *to, const tgi_tile *from, tg_dtype dtype,
                                 int64_t rows, int64_t columns);

typedef struct tgi_tile_ops {
    int64_t lanes;
    /* Fills a vector with each of `count` floats. */
    void (*repeat)(float *to, const float *from, int64_t stride, int64_t count);
    tgi_tile_conversion *widen, *narrow;
    tgi_tile_op *to_bool, *to_f16, *to_bf16; /* these round, and give f32 again */
    tgi_tile_op *by_id[TGI_ELEMENTWISE_COUNT];
} tgi_tile_ops;

/*
 * An op that writes whole vectors, at least one, until it reaches `end`. Steps are in bytes, and
 * 0 repeats a vector. A truth is an integer of the operands' size.
 */
typedef void tgi_loop(char *to, const char *end, const char *a, int64_t a_step, const char *b,
                      int64_t b_step);

/* Reduces groups of TGI_REDUCER_GROUP vectors, at least one, to one vector. */
enum { TGI_REDUCER_GROUP = 4 };
typedef void tgi_reducer(char *to, const char *from, const char *end);

/* Adds a row to `sums` and rounds those into `to`, for a multiple of four columns. */
typedef void tgi_accumulator(float *to, const float *from, double *sums, int64_t count);

/* Other dtypes are rare, so all the tuned tiers of an architecture share one set of loops. */
enum { TGI_MAX_LOOP_BYTES = 32 };
typedef struct tgi_loops {
    int64_t vector_bytes;
    tgi_loop *(*find)(tgi_elementwise_id op, tg_dtype dtype); /* NULL if there is none */
    tgi_reducer *(*find_reducer)(tgi_loop *loop);             /* of the commonest ops; else NULL */
    tgi_stepper *step;
    tgi_accumulator *accumulate;
    void (*threefry)(const uint32_t key[2], uint64_t counter, uint32_t *words, int64_t count);
} tgi_loops;

extern const tgi_loops tgi_tuned_loops;
extern tgi_reducer *const tgi_total_of_doubles, *const tgi_greatest_of_doubles;
tgi_stepper tgi_tuned_step;
tgi_accumulator tgi_accumulate;
extern tgi_loop *const tgi_loops_of_doubles[TGI_ELEMENTWISE_COUNT];

enum { TGI_MAX_REGISTERS = TGI_MAX_FORMULA_INPUTS + TGI_MAX_FORMULA_TERMS };
/* With a block's other data, this fits L1. */
enum { TGI_FORMULA_WORKSPACE = 32768 };

enum { TGI_HELD_AS_F32 = 1 << TG_BOOL | 1 << TG_F16 | 1 << TG_BF16 | 1 << TG_F32 };
static inline bool tgi_is_held_as_f32(tg_dtype dtype) {
    return TGI_HELD_AS_F32 >> dtype & 1;
}

/* The part of `tile` from `row` and `column` on. */
static inline tgi_tile tgi_tile_from(const tgi_tile *tile, tg_dtype dtype, int64_t row,
                                     int64_t column) {
    const int64_t size = tgi_size_of(dtype);
    return (tgi_tile){(char *)tile->data + (row * tile->row_stride + column * tile->step) * size,
                      tile->row_stride, tile->step};
}

/* `tgi_cpu_formula` for any dtypes and ops. */
void tgi_cpu_mixed_formula(const tgi_cpu *cpu, const tgi_formula *formula, const tgi_tile *inputs,
                           const tgi_tile *result, int64_t rows, int64_t columns);
/* A formula of one cast, or of none. */
void tgi_cpu_cast(const tgi_cpu *cpu, const tgi_tile *to, tg_dtype to_dtype, const tgi_tile *from,
                  tg_dtype from_dtype, int64_t rows, int64_t columns);
/* As `tgi_convert` with strides of 1, and faster. */
void tgi_cpu_convert(const tgi_cpu *cpu, void *to, tg_dtype to_dtype, const void *from,
                     tg_dtype from_dtype, int64_t count);

#endif
