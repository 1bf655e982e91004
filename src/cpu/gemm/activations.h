/*
 * Activations in int8. The rows of a tile are interleaved, so that it reads one stream. Each group
 * has every row's header, then for each run every row's 16 bytes, then any outliers.
 *
 * Real activations have outliers, which would make the steps of a whole group coarse. So the
 * quad that holds the peak may reach twice as far as the others: what is past the limit is kept
 * apart, and takes one more dot product.
 *
 * A group's dot product starts from a value that takes half their range off all the codes. That is
 * all that a format without biases needs, and it lets a whole group add up in 16 bits.
 */
#ifndef TGI_CPU_GEMM_ACTIVATIONS_H
#define TGI_CPU_GEMM_ACTIVATIONS_H

#include "cpu/gemm/panel.h"

#if defined(TGI_BUILD_AVX512) || defined(TGI_BUILD_NEON)
enum { TILE_ROWS = 6 };
#elif defined(TGI_BUILD_AVX2)
enum { TILE_ROWS = 4 };
#else
enum { TILE_ROWS = 2 };
#endif

/* The first quads of each two runs take Winograd's inner product; see integer_tiles.c. */
enum { WINOGRAD_QUADS = TGI_RUN_QUADS - 1 };

tgi_gemm_round TGI_TIERED(tgi_gemm_round_int8);

#endif
