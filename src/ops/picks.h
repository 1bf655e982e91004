/* The loops of take, gather, scatter and their sums, over any strides. A back end can share them
 * out. */
#ifndef TGI_OPS_PICKS_H
#define TGI_OPS_PICKS_H

#include "ops/common.h"

typedef enum tgi_picking { TGI_PICK_READ, TGI_PICK_WRITE, TGI_PICK_ADD } tgi_picking;
enum { TGI_PLAIN, TGI_INDEXED, TGI_PLACES, TGI_PICK_VIEWS };

/* Each plain element meets the indexed one that lies its place further along the axis. */
typedef struct tgi_picks {
    tgi_picking picking;           /* adding takes elements of 4 or 8 bytes */
    int64_t size, stride;          /* of the axis, in the indexed view */
    int64_t first, end;            /* whole rows at other places than these are passed over */
    tg_view views[TGI_PICK_VIEWS]; /* of one shape, and of rank 2 or more */
} tgi_picks;

/* For a node of `op`. `source` is what it reads from, or the values that it writes. */
void tgi_picks_of(tgi_picks *picks, const tg_op *op, int axis, const tg_view *source,
                  const tg_view *indices, const tg_view *result);
/* `tgi_move_picks`, which fails at a bad index. */
bool tgi_run_picks(const tgi_picks *picks, tg_error *err);
/* Whether one index picks each row, which lies densely on both sides. Integers add one by one. */
bool tgi_picks_rows(const tgi_picks *picks);
/* Goes in row-major order. Returns NULL, or else the bad index at which it stopped. */
const int64_t *tgi_move_picks(const tgi_picks *picks);

/* `count` indices from `start`, which wrap. */
void tgi_count_up(int64_t *to, uint64_t start, int64_t count);

#endif
