/* Convolutions with too few outputs in a group to fill a vector, as others that have enough. */
#ifndef TGI_COMPILE_NARROW_WINDOWS_H
#define TGI_COMPILE_NARROW_WINDOWS_H

#include "compile/channels_last.h"

/* Adds a node of `tgi_channels_last_ops`, or else such a stand-in for it. It may change `attrs`. */
tg_var tgi_apply_window(tgi_window_kind kind, tg_attr *attrs, const tg_var *operands);

#endif
