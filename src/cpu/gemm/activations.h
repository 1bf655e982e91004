/*
 * Activations in int8. The rows of a tile are interleaved, so that it reads one stream. Each group
 * has every row's header, then for each chunk every row's 32 bytes.
 *
 * Real activations have outliers, which would make the steps of a whole group coarse. So the quad
 * that holds a group's peak may reach twice as far as the others: what is past the limit goes in
 * the header, and takes one more dot product.
 */
#ifndef TGI_CPU_GEMM_ACTIVATIONS_H
#define TGI_CPU_GEMM_ACTIVATIONS_H

#include "cpu/gemm/dot.h"
#include "cpu/gemm/panel.h"

#if defined(TGI_BUILD_AVX512) || defined(TGI_BUILD_NEON)
enum { TILE_ROWS = 6 };
#elif defined(TGI_BUILD_AVX2)
enum { TILE_ROWS = 4 };
#else
enum { TILE_ROWS = 2 };
#endif

/* The first quads of each half of a chunk take Winograd's inner product; see integer_tiles.c. */
enum { HALF_QUADS = TGI_CHUNK_QUADS / 2, WINOGRAD_QUADS = HALF_QUADS - 1 };

typedef struct group_header {
    float scale;
    /* Of the rounded values, so that their errors cancel against the bias. NaN unless finite. */
    float sum;
    uint32_t row_term; /* negated */
    uint32_t peak;     /* a quad of the group */
    int8_t excess[4];
} group_header;
_Static_assert(sizeof(group_header) == TGI_GROUP_HEADER, "the driver sizes rows by this");

tgi_gemm_round TGI_TIERED(tgi_gemm_round_int8);

#endif
