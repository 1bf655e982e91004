/* What the operators of attention share. */
#ifndef TGI_ONNX_HEADS_H
#define TGI_ONNX_HEADS_H

#include "onnx/maths.h"

enum { BATCH, HEADS, TOKENS, SIZE };

/* `x [batch, tokens, heads * size]` as [batch, tokens, heads, size]. */
tg_var tgi_onnx_split_heads(const tgi_onnx_call *call, const char *role, tg_var x, int64_t heads);
tg_var tgi_onnx_over_root_of_size(tg_var x, tg_dim size);

#endif
