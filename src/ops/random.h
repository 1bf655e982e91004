/* Keys for graphs whose callers supply none. */
#ifndef TGI_OPS_RANDOM_H
#define TGI_OPS_RANDOM_H

#include <tgraph/op.h>

extern const tg_op tgi_op_fresh_key;

/* A key that the system draws anew each time the node runs. */
tg_var tgi_fresh_key(tg_trace *trace);

#endif
