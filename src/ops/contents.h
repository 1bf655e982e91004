/* The elements of small Vars, as far as tracing can tell them. */
#ifndef TGI_OPS_CONTENTS_H
#define TGI_OPS_CONTENTS_H

#include "ops/common.h"

enum { TGI_MAX_CONTENTS = 64 };

typedef struct tgi_contents {
    tg_view values;     /* `data` is NULL unless all are constant */
    const tg_dim *dims; /* of integers and bools; see `tgi_dim_is_valid` */
} tgi_contents;

/* Valid while the trace is. NULL if the Var is large or has a symbolic shape, or after an error. */
const tgi_contents *tgi_contents_of(tg_var var);

#endif
