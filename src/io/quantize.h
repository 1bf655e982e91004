/* Quantizing one weight. */
#ifndef TGI_IO_QUANTIZE_H
#define TGI_IO_QUANTIZE_H

#include "tensor/format.h"
#include "tensor/tensor.h"

#include <tgraph/quantize.h>

/* Fills the defaults of `quant`, and refuses a format that cannot be made. */
bool tgi_quantize_resolve(tg_quant *quant, tg_error *err);
/* Whether a weight of that dtype and shape can have the format. */
bool tgi_quantize_check(const tg_view *info, tg_quant quant, tg_error *err);
/* Makes the `parts` of a checked weight. If `options` has a report, it gives that `layer`, and
 * counts it. */
bool tgi_quantize_weight(tg_arena *arena, const tg_tensor *weight, tg_quant quant,
                         tg_tensor **parts, const tg_quantize_options *options,
                         tg_quantize_report *layer, tg_error *err);
/* Gives `layer` those parts, and their format. */
bool tgi_set_quantized_parts(tg_arena *arena, tg_tree *layer, tg_tensor *const *parts,
                             tg_quant quant, tg_error *err);

#endif
