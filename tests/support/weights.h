/* Random weights in any quantized format. It needs no test library, so benchmarks can use it. */
#ifndef TESTS_SUPPORT_WEIGHTS_H
#define TESTS_SUPPORT_WEIGHTS_H

#include <tgraph/tgraph.h>

/*
 * A quantized layer that stands for weights of the shape of `info`, whose rows are whole blocks:
 * a multiple of 256 suits every format. Affine scales take the dtype of `info`. Codes and small
 * scale fields take every value that is a number, and no weight's size is above 2. NULL on failure.
 */
tg_quantized *random_quantized(tg_arena *arena, uint64_t *seed, tg_quant quant, tg_view info);

#endif
