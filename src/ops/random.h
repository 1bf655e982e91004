/* The generator of random bits, and keys for graphs whose callers supply none. */
#ifndef TGI_OPS_RANDOM_H
#define TGI_OPS_RANDOM_H

#include <tgraph/op.h>

/* Writes `count` words. Words 2i and 2i + 1 come from `counter + i`. */
void tgi_threefry(const uint32_t key[2], uint64_t counter, uint32_t *words, int64_t count);

extern const tg_op tgi_op_fresh_key;

/* A key that the system draws anew each time the node runs. */
tg_var tgi_fresh_key(tg_trace *trace);

#endif
