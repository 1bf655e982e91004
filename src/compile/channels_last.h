/*
 * The nodes of ops/convolution.h on images [batch, height, width, channels]. Weights keep their
 * layout, and the attribute TGI_WINDOW_SIZE is the result's whole shape. A back end that wants
 * these has `choose` accept each node in both forms. With one kernel for both, it is given only
 * this form. With two, a node stays as it is unless its x has its channels last already.
 */
#ifndef TGI_COMPILE_CHANNELS_LAST_H
#define TGI_COMPILE_CHANNELS_LAST_H

#include "compile/passes.h"
#include "ops/convolution.h"

typedef enum tgi_window_kind {
    TGI_CONVOLUTION,
    TGI_CONVOLUTION_TRANSPOSED,
    TGI_CONVOLUTION_WEIGHT_GRADIENT,
    TGI_MAX_POOL,
    TGI_MAX_POOL_GRADIENT,
    TGI_WINDOW_KIND_COUNT
} tgi_window_kind;

extern const tg_op tgi_channels_last_ops[TGI_WINDOW_KIND_COUNT];

/* Of a node in either form; TGI_WINDOW_KIND_COUNT for any other. */
tgi_window_kind tgi_window_kind_of(const tg_op *op);

/* Gives those nodes that form, and the nodes between them too, so that transposes cancel. */
tgi_pass tgi_move_channels_last;

#endif
