/* The loops of a sort node, lane by lane, so that a back end can share them out. */
#ifndef TGI_OPS_RANKING_H
#define TGI_OPS_RANKING_H

#include "ops/common.h"

enum { TGI_SORT_AXIS, TGI_SORT_DESCENDING, TGI_SORT_LENGTH };

/* The node: the first `length` elements of a sort. */
tg_ranked tgi_sort_first(tg_var x, int axis, bool descending, tg_dim length);

/* Dense x [outer, size, inner] gives values and indices [outer, length, inner]. */
typedef struct tgi_ranking {
    const char *x;
    char *values;
    int64_t *indices;
    tg_dtype dtype;
    bool descending;
    int64_t size, length, inner, lanes;
} tgi_ranking;

tgi_ranking tgi_ranking_of(const tg_attr *attrs, const tg_view *x, const tg_view *values,
                           const tg_view *indices);
size_t tgi_ranking_scratch_size(const tgi_ranking *job);
/* `context` is a `tgi_ranking`. */
void tgi_rank_lanes(void *context, int64_t begin, int64_t end, void *scratch);

#endif
