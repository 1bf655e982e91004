/* Random weights in any format, made quickly. */
#ifndef BENCH_WEIGHTS_H
#define BENCH_WEIGHTS_H

#include "common/options.h"

#include <tgraph/tgraph.h>

typedef struct weight_format {
    const char *name;
    tg_dtype dtype; /* of a dense matrix, or else 0 */
    tg_quant quant;
} weight_format;

/* The format called `name`. If there is none, it lists them and exits. */
const weight_format *weight_format_named(const command *program, const char *name);

typedef struct weight_maker {
    tg_arena *arena;
    const weight_format *format;
    uint64_t seed;
    tg_error *err;
} weight_maker;

/* Values for the dtype and shape of `info`, within `spread` of `centre`. */
tg_tensor *random_floats(weight_maker *make, tg_view info, float centre, float spread);

/* A layer. Dense and affine weights have a variance near 1 / columns; the others are larger. */
tg_tree *random_matrix(weight_maker *make, int64_t rows, int64_t columns);

/* `count` such matrices in one layer, or with 0 just the matrix. */
tg_tree *random_stack(weight_maker *make, int64_t count, int64_t rows, int64_t columns);

/* A matrix with a bias. */
tg_tree *random_biased_matrix(weight_maker *make, int64_t rows, int64_t columns);

/* `count` token ids below `vocabulary`. */
int32_t *random_ids(tg_arena *arena, int64_t count, int vocabulary, tg_error *err);

#endif
